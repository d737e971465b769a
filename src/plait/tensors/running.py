"""Runs one operation on tensors outside `jit`. They have no implementation but the compiler's."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable
from typing import Any, cast

import numpy as np

from plait.driver.jit import wrap


# In a loop, an invalid call compiles to code that raises its error. Elsewhere it is left to Python, which is here.
def _call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    while True:
        return function(*args, **options)


def _call_method(name: str, args: tuple[Any, ...], _: dict[str, Any]) -> Any:
    while True:
        if name == "map":
            return args[0].map(*args[1:])
        if name == "select":
            return args[0].select(*args[1:])
        if name == "combine":
            return args[0].combine(*args[1:])
        return args[0].to_numpy() if name == "to_numpy" else args[0].to_scipy()


@functools.lru_cache(maxsize=512)
def _compiled(caller: Any, _: Hashable) -> Callable[..., Any]:
    """One jitted function for each kind of call, as each keeps only so many variants."""
    return wrap(cast(types.FunctionType, caller), True, None)


def _kind(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_kind, value))
    if isinstance(value, str):
        return value
    if callable(value):
        return getattr(value, "__code__", value)
    return type(value), getattr(value, "_layout", None), getattr(value, "dtype", None), getattr(value, "ndim", None)


def run(operation: Any, *args: Any, **options: Any) -> Any:
    """`operation` is a function that the compiler knows, or the name of a method."""
    compiled = _compiled(
        _call_method if isinstance(operation, str) else _call, _kind([operation, args, [*options.values()]])
    )
    with np.errstate(all="ignore"):
        return compiled(operation, args, options)
