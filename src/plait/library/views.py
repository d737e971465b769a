"""Views: each is a new map from indices to the same buffer, so none of them moves data."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, python_number
from plait.ir import index
from plait.ir.expression import ONE, TRUE, ZERO, Expr, constant, product, walk
from plait.library.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_extent,
    as_extents,
    as_flag,
    as_integer,
    as_order,
    as_shape,
    is_contiguous,
)
from plait.library.broadcasting import stretch
from plait.library.tables import FUNCTIONS, attribute, function, method


def _shape_of(graph: Graph, value: Value) -> tuple[Expr, ...]:
    return as_array(graph, value).shape


@function(np.shape)
@attribute("shape", Array, Scalar)
def shape(graph: Graph, a: Value) -> tuple[Value, ...]:
    return tuple(map(python_number, _shape_of(graph, a)))


@function(np.ndim)
@attribute("ndim", Array, Scalar)
def ndim(graph: Graph, a: Value) -> int:
    return len(_shape_of(graph, a))


@function(np.size)
@attribute("size", Array, Scalar)
def size(graph: Graph, a: Value, axis: Value = None) -> Value:
    array = as_array(graph, a)
    return python_number(product(array.shape[number] for number in as_axes(graph, axis, array.rank)))


attribute("dtype", Array, Scalar)(lambda graph, a: a.dtype)
attribute("itemsize", Array, Scalar)(lambda graph, a: a.dtype.itemsize)
method("view", Array)(lambda graph, a: a.view(a.shape, lambda *at: at))
attribute("nbytes", Array)(lambda graph, a: python_number(a.size * a.dtype.itemsize))


def permute(array: Array, axes: Sequence[int]) -> Array:
    places = [list(axes).index(axis) for axis in range(array.rank)]
    return array.view([array.shape[axis] for axis in axes], lambda *at: [at[place] for place in places])


@function(np.transpose, np.permute_dims)
@attribute("T", Array)
def transpose(graph: Graph, a: Value, axes: Value = None) -> Array:
    array = _as_viewable(graph, a)
    order = range(array.rank)[::-1] if axes is None else as_axes(graph, axes, array.rank)
    if len(order) != array.rank:
        raise Invalid(ValueError("axes don't match array"))
    return permute(array, order)


def _as_viewable(graph: Graph, value: Value) -> Array:
    if isinstance(value, Scalar) and not value.python:
        raise Refusal("a NumPy scalar is used where an array is expected")  # its methods return scalars
    return as_array(graph, value)


def _packed(args: tuple[Value, ...]) -> Value:
    return args[0] if len(args) == 1 else args


method("transpose", Array)(lambda graph, a, *axes: transpose(graph, a, _packed(axes) if axes else None))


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
    array = _as_viewable(graph, a)
    axes = as_axes(graph, axis, array.rank)
    if axis is None:
        axes = tuple(number for number in axes if graph.decide(index.equal(array.shape[number], 1), "the rank"))
    for number in axes:
        graph.check(index.equal(array.shape[number], 1), ValueError("cannot squeeze an axis whose size is not one"))
    return drop_axes(array, axes) if axes else array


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


def _solve_shape(graph: Graph, extents: list[Expr], size: Expr) -> list[Expr]:
    """Fills in the extent given as -1, and checks that the sizes agree."""
    error = ValueError("cannot reshape the array into this shape")
    unknown = [number for number, extent in enumerate(extents) if graph.facts.decide(index.less(extent, 0))]
    if len(unknown) > 1:
        raise Invalid(ValueError("can only specify one unknown dimension"))
    for number, extent in enumerate(extents):
        if number not in unknown and graph.facts.known(index.less(extent, 0)) is None:
            graph.check(index.less_equal(0, extent), None)  # -1 that comes from data
            extents[number] = as_extent(graph, extent)
    if unknown:
        rest = product(extent for number, extent in enumerate(extents) if number not in unknown)
        graph.check(index.less(0, rest), error)
        extents[unknown[0]] = index.divide(size, rest)[0]
    graph.check(index.equal(product(extents), size), error)
    return extents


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


def _reshapes_in_place(graph: Graph, array: Array, extents: Sequence[Expr]) -> bool:
    """NumPy's rule: wherever memory is not evenly spaced across two axes, the new shape must have a cut too."""
    purpose = "whether a reshape copies"
    strides = array.window().strides
    cuts = list(itertools.accumulate(extents, operator.mul))

    def keeps_spacing(axes: list[int], holds: Value) -> bool:
        for outer, inner in itertools.pairwise(axes):
            before = product(array.shape[: outer + 1])
            if before in cuts or holds(index.equal(strides[outer], strides[inner] * array.shape[inner])):
                continue
            if not any(holds(index.equal(before, cut)) for cut in cuts):
                return False
        return True

    if keeps_spacing([axis for axis in range(array.rank) if array.shape[axis] is not ONE], lambda it: it is TRUE):
        return True
    axes = [axis for axis in range(array.rank) if not graph.decide(index.equal(array.shape[axis], 1), purpose)]
    return keeps_spacing(axes, lambda condition: graph.decide(condition, purpose))


@function(np.reshape)
def reshape(graph: Graph, a: Value, /, shape: Value, order: Value = "C") -> Array:
    array = _as_viewable(graph, a)
    extents = as_extents(graph, shape)
    for old, new in zip(array.shape, extents):  # sizes taken from another array of the same shape
        if new.variables and new.variables.isdisjoint(array.size.variables):
            graph.facts.adopt(index.equal(old, new))
    if array.rank > 1 and len(extents) > 1 and extents[-1].is_constant and extents[-1].value > 0:
        graph.facts.adopt(index.equal(array.shape[-1], extents[-1]))  # the code spells out the length of a row
    for part in walk(
        extents if product(extents) is not array.size else ()
    ):  # n // k in a shape nearly always means that k divides n
        if part.op == "quotient" and part not in walk(array.shape):
            graph.facts.adopt(index.equal(index.divide(*part.args)[1], 0))
    extents = _solve_shape(graph, extents, array.size)
    if order == "A":
        order = "C" if as_order(graph, "A", array) == tuple(range(array.rank)) else "F"
    if order == "F":
        return transpose(graph, _reshape(graph, transpose(graph, array), extents[::-1]))
    if order != "C":
        raise Refusal("this memory order is not supported")
    return _reshape(graph, array, extents)


def _reshape(graph: Graph, array: Array, extents: Sequence[Expr]) -> Array:
    regrouped = regroup(array, extents)
    if _reshapes_in_place(graph, array, extents) or (
        not array.writeable and graph.facts.decide(index.equal(array.size, 0))
    ):
        return regrouped
    return graph.define(extents, regrouped.at)


method("reshape", Array)(lambda graph, a, *shape, order="C": reshape(graph, a, _packed(shape), order))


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
