"""Memory-mapped arrays compute as plain ones do, but their views, and some functions' results, are `np.memmap`s too.

Compiled code makes only plain arrays. So it tracks which ones NumPy may have made otherwise, and lets none of them out.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from plait.graph.errors import Refusal
from plait.graph.values import Array, Method, Value
from plait.ir.buffer import Buffer
from plait.library.tables import METHODS

_buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
_REDUCTIONS = ("sum", "prod", "min", "max", "mean", "std", "var", "any", "all")


def gives_plain_arrays(function: Value) -> bool:
    if isinstance(function, Method):
        return any(function.function is METHODS.get((Array, name)) for name in _REDUCTIONS)
    return isinstance(function, np.ufunc) or any(function is getattr(np, name) for name in (*_REDUCTIONS, "where"))


def mark(array: Array) -> Array:
    _buffers.add(array.buffer)
    return array


def _arrays(values: Iterable[Value]) -> Iterator[Array]:
    for value in values:
        if isinstance(value, Array):
            yield value
        elif isinstance(value, tuple | list):
            yield from _arrays(value)


def derived(result: Value, operands: Iterable[Value]) -> Value:
    """The result of a function that may pass on its operands' class, or drop it and keep the memory."""
    if not _buffers or not any(array.buffer in _buffers for array in _arrays(operands)):
        return result
    for array in _arrays([result]):
        mark(array)
    return (
        result.view(result.shape, lambda *at: at) if isinstance(result, Array) and result.index_map is None else result
    )


def require_plain(array: Array) -> None:
    if array.buffer in _buffers:
        raise Refusal("an array that may be a np.memmap is made in Python")
