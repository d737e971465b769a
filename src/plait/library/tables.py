"""The tables from NumPy's and Python's own objects to their definitions. Each takes the graph first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from plait.graph.values import Value

Definition = Callable[..., Value]
_Definition = TypeVar("_Definition", bound=Definition)

FUNCTIONS: dict[Any, Definition] = {}
FUNCTIONS_BY_NAME: dict[str, Definition] = {}  # for modules that are too slow to import just to look at them
METHODS: dict[tuple[type, str], Definition] = {}
# By package and class: (facts, class, attribute reader, flag reader) -> composite.
LIFTERS: dict[tuple[str, str], Definition] = {}
OVERRIDES: dict[tuple[type, Any], Definition] = {}  # by the type of the first argument, and the function
ATTRIBUTES: dict[tuple[type, str], Definition] = {}


def _registrar(table: dict[Any, Definition], keys: list[Any]) -> Callable[[_Definition], _Definition]:
    def register(definition: _Definition) -> _Definition:
        table.update(dict.fromkeys(keys, definition))
        return definition

    return register


def function(*originals: Any) -> Callable[[_Definition], _Definition]:
    return _registrar(FUNCTIONS, list(originals))


def function_named(*dotted_names: str) -> Callable[[_Definition], _Definition]:
    return _registrar(FUNCTIONS_BY_NAME, list(dotted_names))


def method(name: str, *owners: type) -> Callable[[_Definition], _Definition]:
    return _registrar(METHODS, [(owner, name) for owner in owners])


def attribute(name: str, *owners: type) -> Callable[[_Definition], _Definition]:
    return _registrar(ATTRIBUTES, [(owner, name) for owner in owners])
