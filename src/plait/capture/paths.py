"""Access paths and the guards on them, as data, and the steps that check them on each call."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from plait.runtime import Steps

_SIGNS = {"equals": "==", "at most": "<=", "above": ">"}


@dataclass(frozen=True)
class Path:
    """How to reach a value from the region's arguments or from a fixed object, with no side effect."""

    parent: Path | None
    step: Literal["argument", "constant", "attribute", "item", "plain", "flag"]
    key: Any

    def attribute(self, name: str) -> Path:
        return Path(self, "attribute", name)

    def item(self, key: Any) -> Path:
        return Path(self, "item", key)

    def plain(self) -> Path:
        """The ndarray over the memory of a subclass's array."""
        return Path(self, "plain", None)

    def flag(self, name: str) -> Path:
        """Whether the attribute exists and is True."""
        return Path(self, "flag", name)

    @property
    def label(self) -> str:
        """A readable name for the IR."""
        if isinstance(self.key, str) and self.key.isidentifier() and self.key != "cell_contents":
            return self.key
        return "value" if self.parent is None else self.parent.label.strip("_")


def class_path(kind: type, name: str) -> Path:
    return Path(None, "constant", kind).attribute(name)


class Guard(NamedTuple):
    path: Path
    test: str
    expected: Any


class Reader:
    """Adds the steps that follow paths and check guards."""

    def __init__(self, arguments: tuple[str, ...]) -> None:
        self.steps = Steps(len(arguments) - 1)  # the first is the function
        self._registers = {Path(None, "argument", name): number for number, name in enumerate(arguments)}

    def read(self, path: Path) -> int:
        if path.parent is None and path.step == "constant":
            return self.steps.constant(path.key)
        if path not in self._registers:
            assert path.parent is not None
            self._registers[path] = self._follow(self.read(path.parent), path.step, path.key)
        return self._registers[path]

    def _follow(self, parent: int, step: str, key: Any) -> int:
        steps = self.steps
        if step == "plain":
            return steps.converted(np.asarray, parent)
        if step == "flag":
            value = steps.converted(getattr, parent, steps.constant(key), steps.constant(False))
            return steps.converted(operator.is_, value, steps.constant(True))
        return steps.attribute(parent, key) if step == "attribute" else steps.item(parent, key)

    def check_like(self, path: Path, example: Any) -> None:
        """Stands in for the native entry's test of an input, where there is no native code."""
        self.check(Guard(path, "type", type(example)))
        if hasattr(example, "dtype"):
            self.check(Guard(path.attribute("dtype"), "equals", example.dtype))
            self.check(Guard(path.attribute("ndim"), "equals", example.ndim))

    def check(self, guard: Guard) -> None:
        steps, value = self.steps, self.read(guard.path)
        expected = self.read(guard.expected) if isinstance(guard.expected, Path) else steps.constant(guard.expected)
        match guard.test:
            case "is" | "is not":
                steps.require_identity(value, expected, guard.test == "is")
            case "has" | "lacks":
                steps.require_membership(value, expected, guard.test == "has")
            case "type":
                steps.require_type(value, expected)
            case "length":
                steps.require_length(value, guard.expected)
            case "keys":
                steps.require_comparison(steps.converted(tuple, value), "==", expected)
            case _:
                steps.require_comparison(value, _SIGNS[guard.test], expected)
