"""The Python objects that the evaluator models, beside the numbers and arrays of the graph."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from plait.capture.paths import Path
from plait.graph.values import Symbolic, Value
from plait.ir.expression import Expr, serials

MISSING: Any = object()


def in_class(kind: type, name: str) -> Any:
    """What the class or a base holds under the name. No code runs."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


@dataclass(frozen=True, eq=False)
class Unread:
    """An argument that nothing has looked at yet, and which therefore has no guard."""

    path: Path


@dataclass(frozen=True, eq=False)
class External(Symbolic):
    """An object from outside the region, guarded by type. Whatever is read from it is read again on each call."""

    object: Any
    path: Path
    is_array: bool = False

    @property
    def type(self) -> type:
        return type(self.object)


class Made:
    """A mutable object made inside the region. `serial` tells whether run-time control flow has begun since.

    Where paths meet, a copy stands for the objects that arrive. Neither may change afterwards, and only the copy may
    be handed to Python.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.serial = next(serials)
        self.is_fixed = False
        self.copied_at: int | None = None  # the scope of the meeting


class LocalList(Made, list[Value]):
    pass


class LocalDict(Made, dict[Any, Value]):
    pass


class Instance(Made, Symbolic):
    """An object of one of the user's classes."""

    def __init__(self, kind: Any, fields: Any = ()) -> None:
        super().__init__()
        self.type, self.fields = kind, dict[str, Value](fields)

    @property
    def is_immutable(self) -> bool:
        return getattr(vars(self.type).get("__dataclass_params__"), "frozen", False)


@dataclass(frozen=True, eq=False)
class Closure:
    """A function defined inside the region."""

    definition: ast.FunctionDef
    parent: Any  # the frame that it was defined in
    defaults: tuple[Value, ...]
    keyword_defaults: dict[str, Value]
    serial: int = field(default_factory=lambda: next(serials))


@dataclass(frozen=True, eq=False)
class Bound:
    function: Value
    receiver: Value


@dataclass(frozen=True, eq=False)
class Either(Symbolic):
    """A value whose type is known only at run time: `tag` is the position of the alternative that it has.

    While it is a number known at compile time, the scalar alternatives hold that number too.
    """

    tag: Expr
    alternatives: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Deferred(Symbolic):
    """A call with no side effect whose result only Python needs, such as an exception or its message."""

    function: Callable[..., Any]
    args: tuple[Value, ...]
