"""Access paths and the guards on them, as data, and the Python source that checks them on each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

_TESTS = {
    "is": "{value} is not {expected}",
    "is not": "{value} is {expected}",
    "type": "type({value}) is not {expected}",
    "equals": "{value} is not {expected} and {value} != {expected}",
    "at most": "{value} > {expected}",
    "above": "{value} <= {expected}",
    "length": "len({value}) != {expected}",
    "keys": "tuple({value}) != {expected}",
    "lacks": "{expected} in {value}",
    "has": "{expected} not in {value}",
}


@dataclass(frozen=True)
class Path:
    """How to reach a value from the region's arguments or from a fixed object, with no side effect."""

    parent: Path | None
    step: Literal["argument", "constant", "attribute", "item", "plain"]
    key: Any

    def attribute(self, name: str) -> Path:
        return Path(self, "attribute", name)

    def item(self, key: Any) -> Path:
        return Path(self, "item", key)

    def plain(self) -> Path:
        """The ndarray over the memory of a subclass's array."""
        return Path(self, "plain", None)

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
    """Writes the lines that follow paths and check guards. All that comes from user code goes in as a constant."""

    def __init__(self, arguments: tuple[str, ...]) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self._names = {Path(None, "argument", name): f"a{number}" for number, name in enumerate(arguments)}

    def constant(self, value: Any) -> str:
        self.constants[name := f"c{id(value):x}"] = value
        return name

    def read(self, path: Path) -> str:
        if path.parent is None and path.step == "constant":
            return self.constant(path.key)
        if path not in self._names:
            assert path.parent is not None
            parent, name = self.read(path.parent), f"v{len(self._names)}"
            step = f".{path.key}" if path.step == "attribute" else f"[{self.constant(path.key)}]"
            source = f"{self.constant(np.asarray)}({parent})" if path.step == "plain" else f"{parent}{step}"
            self.lines.append(f"{name} = {source}")
            self._names[path] = name
        return self._names[path]

    def check_like(self, path: Path, example: Any) -> None:
        """Stands in for the native entry's test of an input, where there is no native code."""
        self.check(Guard(path, "type", type(example)))
        if hasattr(example, "dtype"):
            self.check(Guard(path.attribute("dtype"), "equals", example.dtype))
            self.check(Guard(path.attribute("ndim"), "equals", example.ndim))

    def check(self, guard: Guard) -> None:
        expected = self.read(guard.expected) if isinstance(guard.expected, Path) else self.constant(guard.expected)
        test = _TESTS[guard.test].format(value=self.read(guard.path), expected=expected)
        self.lines.append(f"if {test}: return MISS")
