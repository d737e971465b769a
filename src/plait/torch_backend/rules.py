"""The table from ATen's operations to the rules that write them in NumPy.

A rule takes the result, with its dtype and shape, and then the operation's arguments in the order of its schema. It
returns an expression, or one for each result, or named steps of which the last are the results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Rule = Callable[..., str | Sequence[str] | dict[str, str]]
_Rule = TypeVar("_Rule", bound=Rule)

_RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[_Rule], _Rule]:
    """Registers a rule for overloads such as `max.dim`, or for all of an operation's, such as `add` or `prims::add`."""

    def register(function: _Rule) -> _Rule:
        _RULES.update({name if "::" in name else f"aten::{name}": function for name in names.split()})
        return function

    return register


def rule_for(operation: Any) -> Rule | None:
    """No rule writes to an argument or draws random numbers, and so no decomposition that does is ever used."""
    if operation._schema.is_mutable:
        return None
    name = operation._schema.name
    return _RULES.get(f"{name}.{operation._overloadname}") or _RULES.get(name)
