"""Copies with elements chosen, removed, added or moved, and writes at flat positions."""

from __future__ import annotations

import functools

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, as_scalar, python_number
from plait.ir import index
from plait.ir.combiner import ANY
from plait.ir.expression import INT64, ONE, TRUE, Expr, all_of, apply, branch, cast, constant, product, select
from plait.library.arguments import as_array, as_axes, as_flag, as_integer, as_order, as_shape, replaced
from plait.library.broadcasting import common_shape, elementwise, stretch
from plait.library.indexing import as_source, checked_positions, set_item, wrap
from plait.library.joining import concatenate
from plait.library.masks import nonzero
from plait.library.repeating import roll
from plait.library.selecting import cycled, diag, flatnonzero, take
from plait.library.tables import function, function_named, method
from plait.library.ufuncs import as_operand, call_ufunc, into, result_dtype
from plait.library.views import flat_unless_axis, flattened, moveaxis, regroup, row, with_rank

_MOST_CHOICES = 64
_FEW_CANDIDATES = 32  # beyond this, NumPy's sorting or its table beats comparing with each


@function(np.choose)
@method("choose", Array)
def choose(graph: Graph, a: Value, choices: Value, out: Value = None, mode: Value = "raise") -> Value:
    picks = as_array(graph, a)
    listed = isinstance(choices, list | tuple) and 0 < len(choices) < _MOST_CHOICES
    if not listed or not np.can_cast(picks.dtype, INT64) or mode not in ("raise", "wrap", "clip"):
        raise Refusal("choose is supported with integers and a list of choices")
    operands, count = [as_operand(graph, choice) for choice in choices], len(choices)
    dtype = result_dtype(*operands)
    arrays = [picks, *(as_array(graph, operand) for operand in operands)]
    shape = common_shape(graph, [each.shape for each in arrays])
    picks, *arrays = (stretch(graph, each, shape) for each in arrays)
    if mode == "raise":
        error = ValueError("invalid entry in choice array")
        graph.check_each(
            shape, lambda *at: (cast(picks.at(*at), INT64) >= 0) & (cast(picks.at(*at), INT64) < count), error
        )

    def element(*at: Expr) -> Expr:
        pick, value = cast(picks.at(*at), INT64), cast(arrays[0].at(*at), dtype)
        pick = apply("remainder", pick, count) if mode == "wrap" else pick
        for number, array in enumerate(arrays[1:], 1):
            value = select(pick >= number, cast(array.at(*at), dtype), value)
        return value

    return into(graph, graph.result(graph.define(shape, element)), out)


@function(np.extract)
def extract(graph: Graph, condition: Value, arr: Value) -> Value:
    return take(graph, arr, flatnonzero(graph, condition))


def _put_flat(graph: Graph, a: Value, positions: Array, values: Value) -> None:
    if not isinstance(a, Array) or not a.shape:
        raise Refusal("elements are put into an array with axes")
    source = cycled(graph, values, a.dtype, positions.shape)
    graph.write(
        a, positions.shape, lambda i: cast(source.at(i), a.dtype), lambda i: index.delinearize(positions.at(i), a.shape)
    )


@function(np.put)
@method("put", Array)
def put(graph: Graph, a: Value, ind: Value, v: Value) -> None:
    given = flattened(as_array(graph, ind))
    if given.dtype.kind != "i":
        raise Refusal("put is supported with signed integers as indices")
    _put_flat(graph, a, checked_positions(graph, given, as_array(graph, a).size), v)


@function(np.place)
def place(graph: Graph, arr: Value, mask: Value, vals: Value) -> None:
    array, given = as_array(graph, arr), as_array(graph, mask)
    if isinstance(vals, Array) and not np.can_cast(vals.dtype, array.dtype):
        raise Refusal("place needs values that cast to the array safely")
    graph.check(index.equal(given.size, array.size), ValueError("place: mask and data must be the same size"))
    _put_flat(graph, arr, flatnonzero(graph, given), vals)


def _one_position(graph: Graph, obj: Value, extent: Expr, *, beyond: int = 0) -> Expr:
    position = as_integer(graph, obj)
    graph.check(
        index.less_equal(-extent, position) & index.less(position, extent + beyond), IndexError("index out of bounds")
    )
    return wrap(graph, position, extent)[0]


def _is_integer(value: Value) -> bool:
    scalar = as_scalar(value)
    return scalar is not None and scalar.dtype.kind == "i"


@function(np.delete)
def delete(graph: Graph, arr: Value, obj: Value, axis: Value = None) -> Array:
    array, axis = flat_unless_axis(graph, arr, axis)
    extent, order = array.shape[axis], as_order(graph, "A", array)
    if _is_integer(obj):
        gap = _one_position(graph, obj, extent)

        def element(*at: Expr) -> Expr:
            return branch(index.less(at[axis], gap), array.at(*at), array.at(*replaced(at, axis, at[axis] + 1)))

        return graph.define(replaced(array.shape, axis, index.maximum(extent - 1, 0)), element, order)
    if as_scalar(obj) is not None or isinstance(obj, tuple) or getattr(obj, "rank", 1) != 1:
        raise Refusal("delete is supported with an integer, a slice or a vector")
    keep = graph.define([extent], lambda _: TRUE)
    set_item(graph, keep, obj, False)
    [kept] = nonzero(graph, keep)
    # Except for a slice or a single index, NumPy indexes with the mask, which lays that axis out first.
    by_mask = not isinstance(obj, slice) and not graph.decide(
        index.equal(as_array(graph, obj).size, 1), "the memory order"
    )
    order = (axis, *(other for other in array.order() if other != axis)) if by_mask else order
    return graph.define(
        replaced(array.shape, axis, kept.size), lambda *at: array.at(*replaced(at, axis, kept.at(at[axis]))), order
    )


@function(np.insert)
def insert(graph: Graph, arr: Value, obj: Value, values: Value, axis: Value = None) -> Array:
    array, axis = flat_unless_axis(graph, arr, axis)
    if not _is_integer(obj):
        raise Refusal("insert is supported at one index")
    gap = _one_position(graph, obj, array.shape[axis], beyond=1)
    given = as_array(graph, as_source(graph, values, array, array.rank))
    new = moveaxis(graph, with_rank(given, array.rank), 0, axis)
    count = new.shape[axis]
    new = stretch(graph, new, replaced(array.shape, axis, count))

    def element(*at: Expr) -> Expr:
        added, later = (each.at(*replaced(at, axis, at[axis] - shift)) for each, shift in ((new, gap), (array, count)))
        rest = branch(index.less(at[axis], gap + count), cast(added, array.dtype), later)
        return branch(index.less(at[axis], gap), array.at(*at), rest)

    return graph.define(replaced(array.shape, axis, array.shape[axis] + count), element, as_order(graph, "A", array))


@function(np.resize)
def resize(graph: Graph, a: Value, new_shape: Value) -> Array:
    array, shape = as_array(graph, a), as_shape(graph, new_shape)
    flat = cycled(graph, array, array.dtype, (product(shape),))
    return regroup(graph.define(flat.shape, flat.at), shape)


@function(np.diagflat)
def diagflat(graph: Graph, v: Value, k: Value = 0) -> Array:
    return diag(graph, flattened(with_rank(as_array(graph, v), 1)), k)


@function(np.unstack)
def unstack(graph: Graph, x: Value, /, *, axis: Value = 0) -> tuple[Value, ...]:
    array = as_array(graph, x)
    if not array.shape:
        raise Invalid(ValueError("Input array must be at least 1-d."))
    moved = moveaxis(graph, array, axis, 0)
    if not graph.decide(index.less(moved.shape[0], _MOST_CHOICES), "the number of arrays"):
        raise Refusal(f"unstack is supported for fewer than {_MOST_CHOICES} arrays")
    return tuple(
        row(graph, moved, k) for k in range(graph.static(python_number(moved.shape[0]), "the number of arrays"))
    )


@function(np.block)
def block(graph: Graph, arrays: Value) -> Array:
    def leaves(value: Value, depth: int) -> list[tuple[Value, int]]:
        if isinstance(value, tuple) or value == []:
            raise Refusal("block is supported with lists that are not empty")
        return (
            [leaf for item in value for leaf in leaves(item, depth + 1)]
            if isinstance(value, list)
            else [(value, depth)]
        )

    found = leaves(arrays, 0)
    depth = found[0][1]
    if not depth or any(own != depth for _, own in found):
        raise Refusal("block is supported with lists nested to one depth")
    rank = max(depth, *(as_array(graph, leaf).rank for leaf, _ in found))

    def joined(value: Value, axis: int) -> Array:
        if not axis:
            return with_rank(as_array(graph, value), rank)
        return concatenate(graph, [joined(item, axis + 1) for item in value], axis)

    return joined(arrays, -depth)


@function(np.isin)
def isin(
    graph: Graph, element: Value, test_elements: Value, assume_unique: Value = False, invert: Value = False
) -> Array:
    array, candidates = as_array(graph, element), flattened(with_rank(as_array(graph, test_elements), 1))
    if not graph.decide(index.less_equal(candidates.size, _FEW_CANDIDATES), "the number of candidates"):
        raise Refusal(f"isin is supported with up to {_FEW_CANDIDATES} candidates")
    same = call_ufunc(graph, np.equal, array.view([*array.shape, ONE], lambda *at: at[:-1]), candidates)
    if candidates.size.is_constant:  # unrolled, so that the vectors run along the array
        each = [*map(constant, range(candidates.size.value))]
        found = graph.define(array.shape, lambda *at: ~all_of(~same.at(*at, k) for k in each))
    else:
        found = graph.reduce(array.shape, candidates.shape, same.at, ANY)
    return as_array(graph, elementwise(graph, lambda item: ~item, found)) if as_flag(graph, invert) else found


def _shifted(sign: int, graph: Graph, x: Value, axes: Value = None) -> Array:
    array = as_array(graph, x)
    numbers = as_axes(graph, axes, array.rank)
    if not numbers:
        raise Refusal("a spectrum is shifted along one or more axes")
    return roll(
        graph, array, [python_number(sign * index.divide(array.shape[axis], 2)[0]) for axis in numbers], numbers
    )


function_named("numpy.fft.fftshift", "scipy.fft.fftshift")(functools.partial(_shifted, 1))
function_named("numpy.fft.ifftshift", "scipy.fft.ifftshift")(functools.partial(_shifted, -1))
