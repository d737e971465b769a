"""Views that step through a buffer in a new way: repeated, reversed, diagonal, or in overlapping windows."""

from __future__ import annotations

import functools

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid
from plait.graph.values import Array, Value, python_number
from plait.ir import index
from plait.ir.expression import Expr
from plait.library.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_flag,
    as_integer,
    as_shape,
)
from plait.library.broadcasting import stretch
from plait.library.tables import FUNCTIONS, function, method
from plait.library.views import moveaxis, swapaxes


@function(np.broadcast_to)
def broadcast_to(graph: Graph, array: Value, shape: Value) -> Array:
    stretched = stretch(graph, as_array(graph, array), as_shape(graph, shape))
    return stretched.view(stretched.shape, lambda *at: at, writeable=False)


@function(np.flip)
def flip(graph: Graph, m: Value, axis: Value = None) -> Value:
    array = as_array(graph, m)
    axes = as_axes(graph, axis, array.rank)
    return graph.result(
        array.view(array.shape, lambda *at: [array.shape[k] - 1 - i if k in axes else i for k, i in enumerate(at)])
    )


def _flip_along(axis: int, graph: Graph, m: Value) -> Value:
    array = as_array(graph, m)
    if array.rank <= axis:
        raise Invalid(ValueError(f"Input must be >= {axis + 1}-d."))
    return flip(graph, array, axis)


FUNCTIONS[np.flipud], FUNCTIONS[np.fliplr] = functools.partial(_flip_along, 0), functools.partial(_flip_along, 1)


@function(np.rot90)
def rot90(graph: Graph, m: Value, k: Value = 1, axes: Value = (0, 1)) -> Value:
    array, plane = as_array(graph, m), graph.static(axes, "the axis")
    turns = graph.static(python_number(index.divide(as_integer(graph, k), 4)[1]), "the number of turns")
    inside = [axis % array.rank for axis in plane if -array.rank <= axis < array.rank]
    if len(plane) != 2 or len(set(inside)) != 2:
        raise Invalid(ValueError("the axes must be two different axes of the array"))
    flipped = flip(graph, array, [(), plane[1], plane, plane[0]][turns])
    return swapaxes(graph, flipped, *plane) if turns % 2 else flipped


@function(np.diagonal)
@method("diagonal", Array)
def diagonal(graph: Graph, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Array:
    array = as_array(graph, a)
    if array.rank < 2:
        raise Invalid(ValueError("diag requires an array of at least two dimensions"))
    array = moveaxis(graph, array, (axis1, axis2), (-2, -1))
    shift = as_integer(graph, offset)
    row, column = index.maximum(-shift, 0), index.maximum(shift, 0)
    length = index.maximum(index.minimum(array.shape[-2] - row, array.shape[-1] - column), 0)
    return array.view(
        [*array.shape[:-2], length], lambda *at: [*at[:-1], at[-1] + row, at[-1] + column], writeable=False
    )


@function(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    graph: Graph, x: Value, window_shape: Value, axis: Value = None, *, writeable: Value = False
) -> Array:
    array, windows = as_array(graph, x), as_shape(graph, window_shape)
    listed = range(array.rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = [as_axis(graph, number, array.rank) for number in listed]
    if len(axes) != len(windows):
        raise Invalid(ValueError("window_shape and axis must have the same length"))
    extents = list(array.shape)
    for number, window in zip(axes, windows):
        error = ValueError("window shape cannot be larger than input array shape")
        graph.check(index.less_equal(window, extents[number]), error)
        extents[number] = extents[number] - window + 1

    def index_map(*at: Expr) -> list[Expr]:
        indices = list(at[: array.rank])
        for number, shift in zip(axes, at[array.rank :]):
            indices[number] = indices[number] + shift
        return indices

    return array.view([*extents, *windows], index_map, writeable=as_flag(graph, writeable))
