"""Functions whose results are positions, or depend on nothing but positions."""

from __future__ import annotations

import functools

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, python_number
from plait.ir import index
from plait.ir.expression import BOOL, FLOAT64, INT64, ZERO, Expr, all_of, apply, cast, product
from plait.library.arguments import as_array, as_dtype, as_integer, as_shape, as_wide_integer
from plait.library.broadcasting import common_shape, elementwise
from plait.library.masks import nonzero
from plait.library.tables import FUNCTIONS, function


@function(np.tri)
def tri(graph: Graph, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Array:
    shape, shift = (
        [index.maximum(as_integer(graph, n), 0) for n in (N, N if M is None else M)],
        as_wide_integer(graph, k),
    )
    return graph.define(shape, lambda i, j: cast(index.less_equal(j - i, shift), as_dtype(dtype, FLOAT64)))


def _triangle(upper: bool, graph: Graph, n: Value, k: Value = 0, m: Value = None) -> tuple[Array, ...]:
    lower = tri(graph, n, m, python_number(as_wide_integer(graph, k) - int(upper)), BOOL)
    return nonzero(graph, elementwise(graph, lambda inside: ~inside if upper else inside, lower))


def _triangle_of(upper: bool, graph: Graph, arr: Value, k: Value = 0) -> tuple[Array, ...]:
    if not isinstance(arr, Array) or arr.rank != 2:
        raise Refusal("the indices of a triangle are supported for a matrix")
    return _triangle(upper, graph, python_number(arr.shape[0]), k, python_number(arr.shape[1]))


for _upper, _plain, _of_array in (
    (False, np.tril_indices, np.tril_indices_from),
    (True, np.triu_indices, np.triu_indices_from),
):
    FUNCTIONS[_plain], FUNCTIONS[_of_array] = (
        functools.partial(_triangle, _upper),
        functools.partial(_triangle_of, _upper),
    )


@function(np.diag_indices)
def diag_indices(graph: Graph, n: Value, ndim: Value = 2) -> tuple[Array, ...]:
    line = graph.define([index.maximum(as_integer(graph, n), 0)], lambda i: i)
    return (line,) * int(graph.static(ndim, "the rank"))


@function(np.diag_indices_from)
def diag_indices_from(graph: Graph, arr: Value) -> tuple[Array, ...]:
    array = as_array(graph, arr)
    error = ValueError("the array must have two or more dimensions, all of equal length")
    if array.rank < 2:
        raise Invalid(error)
    graph.check(all_of(index.equal(extent, array.shape[0]) for extent in array.shape), error)
    return diag_indices(graph, python_number(array.shape[0]), array.rank)


def _as_positions(graph: Graph, value: Value) -> Array:
    array = as_array(graph, value)
    if array.dtype.kind not in "iu":
        raise Refusal("positions must be integers")
    return array


def _extents(graph: Graph, shape: Value, order: Value) -> list[Expr]:
    """From the slowest axis to the fastest."""
    extents = as_shape(graph, shape)
    if order not in ("C", "F") or not extents:
        raise Refusal("flat positions are supported in the orders C and F, for one or more axes")
    size = functools.reduce(lambda total, extent: total * cast(extent, FLOAT64), extents[1:], cast(extents[0], FLOAT64))
    graph.check(size < 2.0**63, ValueError("the shape is too large"))
    return list(extents if order == "C" else extents[::-1])


def _inside(graph: Graph, positions: Array, extent: Expr) -> None:
    def holds(*at: Expr) -> Expr:
        return (cast(positions.at(*at), INT64) >= 0) & (cast(positions.at(*at), INT64) < extent)

    graph.check_each(positions.shape, holds, ValueError("an index is out of bounds for the shape"))


@function(np.ravel_multi_index)
def ravel_multi_index(
    graph: Graph, multi_index: Value, dims: Value, mode: Value = "raise", order: Value = "C"
) -> Value:
    extents = _extents(graph, dims, order)
    if not isinstance(multi_index, tuple | list) or mode not in ("raise", "wrap", "clip"):
        raise Refusal("ravel_multi_index is supported with a tuple of indices and one mode")
    if len(multi_index) != len(extents):
        raise Invalid(ValueError("there must be one index for each axis"))
    arrays = [_as_positions(graph, each) for each in (multi_index if order == "C" else multi_index[::-1])]
    count = product(common_shape(graph, [each.shape for each in arrays]))
    if not graph.decide(index.less(0, count), "whether there are positions"):
        raise Refusal("ravel_multi_index is not supported on empty arrays")
    for array, extent in zip(arrays, extents):
        graph.check(index.less(0, extent), ValueError("the shape has no elements"))
        if mode == "raise":
            _inside(graph, array, extent)

    def flat(*positions: Expr) -> Expr:
        total = ZERO
        for position, extent in zip((cast(each, INT64) for each in positions), extents):
            if mode != "raise":
                clipped = apply("maximum", apply("minimum", position, extent - 1), 0)
                position = clipped if mode == "clip" else apply("remainder", position, extent)
            total = apply("add", apply("multiply", total, extent), position)
        return total

    return elementwise(graph, flat, *arrays)


@function(np.unravel_index)
def unravel_index(graph: Graph, indices: Value, shape: Value, order: Value = "C") -> tuple[Value, ...]:
    positions, extents = _as_positions(graph, indices), _extents(graph, shape, order)
    _inside(graph, positions, product(extents))

    def along(axis: int) -> Value:
        def element(*at: Expr) -> Expr:
            return apply(
                "remainder",
                apply("floor_divide", cast(positions.at(*at), INT64), product(extents[axis + 1 :])),
                extents[axis],
            )

        return graph.result(graph.define(positions.shape, element))

    return tuple(map(along, range(len(extents))))[:: 1 if order == "C" else -1]


@function(np.broadcast_shapes)
def broadcast_shapes(graph: Graph, *args: Value) -> tuple[Value, ...]:
    return tuple(map(python_number, common_shape(graph, [as_shape(graph, shape) for shape in args])))
