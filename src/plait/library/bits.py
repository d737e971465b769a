"""Bits packed eight to a byte."""

from __future__ import annotations

import functools
import operator

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.expression import BOOL, Expr, apply, cast
from plait.library.arguments import as_array, as_order, replaced
from plait.library.tables import function
from plait.library.views import flat_unless_axis

_BYTE = np.dtype(np.uint8)


def _is_big(bitorder: Value) -> bool:
    if bitorder not in ("big", "little"):
        raise Refusal("the order of bits must be big or little")
    return bool(bitorder == "big")


@function(np.packbits)
def packbits(graph: Graph, a: Value, /, axis: Value = None, bitorder: Value = "big") -> Array:
    if as_array(graph, a).dtype.kind not in "biu":
        raise Invalid(TypeError("Expected an input array of integer or boolean data type"))
    (array, along), big = flat_unless_axis(graph, a, axis), _is_big(bitorder)
    length = array.shape[along]

    def bit(at: tuple[Expr, ...], k: int) -> Expr:
        position = at[along] * 8 + k
        is_set = cast(array.at(*replaced(at, along, index.minimum(position, length - 1))), BOOL)
        return cast(is_set & index.less(position, length), _BYTE) * (1 << (7 - k if big else k))

    return graph.define(
        replaced(array.shape, along, index.divide(length + 7, 8)[0]),
        lambda *at: functools.reduce(operator.or_, (bit(at, k) for k in range(8))),
        as_order(graph, "A", array),
    )


@function(np.unpackbits)
def unpackbits(graph: Graph, a: Value, /, axis: Value = None, *, bitorder: Value = "big") -> Array:
    if as_array(graph, a).dtype != _BYTE:
        raise Invalid(TypeError("Expected an input array of unsigned byte data type"))
    (array, along), big = flat_unless_axis(graph, a, axis), _is_big(bitorder)

    def element(*at: Expr) -> Expr:
        byte, k = index.divide(at[along], 8)
        return apply("right_shift", array.at(*replaced(at, along, byte)), cast(7 - k if big else k, _BYTE)) & 1

    return graph.define(replaced(array.shape, along, array.shape[along] * 8), element, as_order(graph, "A", array))
