"""`array.flat`, for subscripts and as an array. To iterate it is left to Python."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Composite, Value, as_scalar
from plait.ir.expression import BOOL, serials
from plait.library.arguments import as_array
from plait.library.indexing import get_item, select_elements, set_item
from plait.library.selecting import cycled
from plait.library.tables import attribute, method
from plait.library.views import flattened, ravel, with_rank


class Flat(Composite):
    type = np.flatiter

    def __init__(self, base: Array) -> None:
        self.base, self.elements, self.serial = base, flattened(with_rank(base, 1)), next(serials)

    @property
    def signature(self) -> object:
        return self.type

    def parts(self, graph: Any) -> tuple[Value, ...]:
        return (self.base,)

    def from_parts(self, graph: Any, parts: tuple[Value, ...]) -> Flat:
        return Flat(*parts)

    def maker(self) -> Callable[..., Any]:
        return operator.attrgetter("flat")


attribute("flat", Array)(lambda graph, a: Flat(a))
method("__array__", Flat)(lambda graph, flat: ravel(graph, flat.base))


def _checked(key: Value) -> Value:
    number = as_scalar(key)
    plain = (
        isinstance(key, slice)
        or (isinstance(key, Array) and key.rank == 1)
        or (number is not None and number.dtype != BOOL)
    )
    if not plain:
        raise Refusal("`flat` is supported with an integer, a slice or a vector as its subscript")
    return key


@method("__getitem__", Flat)
def read(graph: Graph, flat: Flat, key: Value) -> Value:
    found = get_item(graph, flat.elements, _checked(key))
    return graph.define(found.shape, found.at) if isinstance(key, slice) else found


@method("__setitem__", Flat)
def write(graph: Graph, flat: Flat, key: Value, value: Value) -> None:
    if as_scalar(value) is None:  # too few values repeat, and too many are cut short
        shape = select_elements(graph, flat.elements, _checked(key)).shape
        if not shape or as_array(graph, value).buffer is flat.base.buffer:
            raise Refusal("this assignment through `flat` is not supported")
        value = cycled(graph, value, flat.base.dtype, shape)
    set_item(graph, flat.elements, _checked(key), value)
