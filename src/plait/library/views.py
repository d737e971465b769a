"""Rearranging an array's axes: permuting, adding, dropping and merging them. A view is a new map of indices."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value
from plait.ir import index
from plait.ir.expression import FLOAT64, ONE, ZERO, Expr, constant
from plait.library.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_order,
    is_contiguous,
)
from plait.library.tables import attribute, function, method


@method("view", Array)
def view(graph: Graph, a: Array, dtype: Value = ...) -> Array:
    if dtype is not ... and as_dtype(dtype, FLOAT64) != a.dtype:
        raise Refusal("a view with another dtype is made in Python")
    return a.view(a.shape, lambda *at: at)


def permute(array: Array, axes: Sequence[int]) -> Array:
    places = [list(axes).index(axis) for axis in range(array.rank)]
    return array.view([array.shape[axis] for axis in axes], lambda *at: [at[place] for place in places])


@function(np.transpose, np.permute_dims)
@attribute("T", Array)
def transpose(graph: Graph, a: Value, axes: Value = None) -> Array:
    array = as_viewable(graph, a)
    order = range(array.rank)[::-1] if axes is None else as_axes(graph, axes, array.rank)
    if len(order) != array.rank:
        raise Invalid(ValueError("axes don't match array"))
    return permute(array, order)


def as_viewable(graph: Graph, value: Value) -> Array:
    if isinstance(value, Scalar) and not value.python:
        raise Refusal("a NumPy scalar is used where an array is expected")  # its methods return scalars
    return as_array(graph, value)


def packed(args: tuple[Value, ...]) -> Value:
    return args[0] if len(args) == 1 else args


method("transpose", Array)(lambda graph, a, *axes: transpose(graph, a, packed(axes) if axes else None))


@function(np.swapaxes)
@method("swapaxes", Array)
def swapaxes(graph: Graph, a: Value, axis1: Value, axis2: Value) -> Array:
    array = as_array(graph, a)
    first, second = as_axis(graph, axis1, array.rank), as_axis(graph, axis2, array.rank)
    return permute(array, [{first: second, second: first}.get(axis, axis) for axis in range(array.rank)])


@function(np.matrix_transpose, np.linalg.matrix_transpose)
@attribute("mT", Array)
def matrix_transpose(graph: Graph, x: Value, /) -> Array:
    array = as_array(graph, x)
    if array.rank < 2:
        raise Invalid(ValueError("matrix transpose with ndim < 2 is undefined"))
    return swapaxes(graph, array, -1, -2)


@function(np.moveaxis)
def moveaxis(graph: Graph, a: Value, source: Value, destination: Value) -> Array:
    array = as_array(graph, a)
    sources, destinations = as_axes(graph, source, array.rank), as_axes(graph, destination, array.rank)
    if len(sources) != len(destinations):
        raise Invalid(ValueError("`source` and `destination` must have the same number of elements"))
    order = [axis for axis in range(array.rank) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return permute(array, order)


@function(np.rollaxis)
def rollaxis(graph: Graph, a: Value, axis: Value, start: Value = 0) -> Array:
    array, before = as_array(graph, a), graph.static(start, "the axis")
    source = as_axis(graph, axis, array.rank)
    before = before if before == array.rank else as_axis(graph, before, array.rank)
    return moveaxis(graph, array, source, before - (source < before))


@function(np.expand_dims)
def expand_dims(graph: Graph, a: Value, axis: Value) -> Array:
    array = as_array(graph, a)
    rank = array.rank + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, extents = as_axes(graph, axis, rank), iter(array.shape)
    return array.view(
        [ONE if number in new else next(extents) for number in range(rank)],
        lambda *at: [position for number, position in enumerate(at) if number not in new],
    )


def with_rank(array: Array, rank: int) -> Array:
    """The array with leading axes of extent 1 added, until it has at least this rank."""
    extra = rank - array.rank
    return array.view([*[ONE] * extra, *array.shape], lambda *at: at[extra:]) if extra > 0 else array


def along_axis(array: Array, axis: int, rank: int) -> Array:
    """All the elements along one axis of an array of this rank."""
    flat = flattened(array)
    return flat.view([flat.size if number == axis else ONE for number in range(rank)], lambda *at: [at[axis]])


def drop_axes(array: Array, axes: Sequence[int]) -> Array:
    """The view at index 0 of these axes."""
    kept = [axis for axis in range(array.rank) if axis not in axes]
    return array.view(
        [array.shape[axis] for axis in kept],
        lambda *at: [at[kept.index(axis)] if axis in kept else ZERO for axis in range(array.rank)],
    )


@function(np.squeeze)
@method("squeeze", Array)
def squeeze(graph: Graph, a: Value, axis: Value = None) -> Array:
    array = as_viewable(graph, a)
    axes = as_axes(graph, axis, array.rank)
    if axis is None:
        axes = tuple(number for number in axes if graph.decide(index.equal(array.shape[number], 1), "the rank"))
    for number in axes:
        graph.check(index.equal(array.shape[number], 1), ValueError("cannot squeeze an axis whose size is not one"))
    return drop_axes(array, axes) if axes else array


def _groups(old: Sequence[Expr], new: Sequence[Expr]) -> list[tuple[slice, slice]]:
    """Cuts both shapes wherever the extents before the cut have the same product, so each part maps on its own."""
    old_products = list(itertools.accumulate(old, operator.mul))
    cuts = [(0, 0)]
    for position, total in enumerate(itertools.accumulate(new, operator.mul), 1):
        if total in old_products[cuts[-1][0] :]:
            cuts.append((old_products.index(total, cuts[-1][0]) + 1, position))
    cuts.append((len(old), len(new)))
    return [(slice(start[0], stop[0]), slice(start[1], stop[1])) for start, stop in itertools.pairwise(cuts)]


def regroup(array: Array, extents: Sequence[Expr]) -> Array:
    """The same elements in row-major order under another shape. It reads rightly, but may be no ndarray view."""
    groups = _groups(array.shape, extents)
    return array.view(
        extents,
        lambda *at: [
            position
            for old, new in groups
            for position in index.delinearize(index.linearize(at[new], extents[new]), array.shape[old])
        ],
    )


def flattened(array: Array) -> Array:
    return array if array.rank == 1 else regroup(array, [array.size])


def flat_unless_axis(graph: Graph, a: Value, axis: Value) -> tuple[Array, int]:
    """The operand and the axis of a function for which `axis=None` means the flattened array."""
    array = with_rank(as_array(graph, a), 1)
    return (flattened(array), 0) if axis is None else (array, as_axis(graph, axis, array.rank))


def _in_order(graph: Graph, array: Array, order: Value) -> Array:
    return permute(array, array.order() if order == "K" else as_order(graph, order, array))


@method("flatten", Array)
def flatten(graph: Graph, a: Array, order: Value = "C") -> Array:
    flat = flattened(_in_order(graph, a, order))
    return graph.define(flat.shape, flat.at)


@function(np.ravel)
@method("ravel", Array)
def ravel(graph: Graph, a: Value, order: Value = "C") -> Array:
    array = _in_order(graph, as_array(graph, a), order)
    return regroup(array, [array.size]) if is_contiguous(graph, array, range(array.rank)) else flatten(graph, array)


def length(graph: Graph, array: Array) -> Expr:
    if not array.shape:
        raise Invalid(TypeError("len() of unsized object"))
    return array.shape[0]


def row(graph: Graph, array: Array, position: Expr | int) -> Value:
    """array[position], for a position known to be inside."""
    first = constant(position) if isinstance(position, int) else position
    return graph.result(array.view(array.shape[1:], lambda *rest: [first, *rest]))
