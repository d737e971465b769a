"""Copies that read each axis in a new order: `roll`, `pad`, `tile` and `repeat`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.expression import ONE, ZERO, Expr, all_of, branch, select
from plait.library.arguments import (
    as_array,
    as_axis,
    as_extent,
    as_order,
    as_wide_integer,
    convert,
    replaced,
)
from plait.library.numbers import checked
from plait.library.segments import repeat_each
from plait.library.tables import function, method
from plait.library.views import flat_unless_axis, flattened, regroup, with_rank

# For an index of the result: where each piece of the axis stops, and the index that it reads. The last never stops.
Pieces = Callable[[Expr], list[tuple[Expr, Expr]]]


def _piecewise(
    graph: Graph, array: Array, shape: Sequence[Expr], axes: Sequence[Pieces], order: Sequence[int]
) -> Array:
    """Along the fastest axis each piece has its own load, which stays contiguous; the others just choose an index."""

    def choose(pieces: list[tuple[Expr, Expr]], i: Expr, how: Callable[..., Expr]) -> Expr:
        (stop, value), *rest = pieces
        return how(index.less(i, stop), value, choose(rest, i, how)) if rest else value

    def element(*at: Expr) -> Expr:
        source, fastest = [choose(pieces(i), i, select) for pieces, i in zip(axes, at)], order[-1]
        pieces = axes[fastest](at[fastest])
        loads = [(stop, array.at(*replaced(source, fastest, i))) for stop, i in pieces]
        return choose(loads, at[fastest], branch)

    return graph.define(shape, element if shape else array.at, order)


def _listed(value: Value) -> list[Value]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _count(graph: Graph, value: Value) -> Expr:
    scalar = as_scalar(value)
    if scalar is None or scalar.dtype.kind not in "iu":
        raise Refusal("a shift, a width or a count must be an integer")
    return as_wide_integer(graph, scalar)


def _divisor(graph: Graph, extent: Expr) -> Expr:
    """The extent, for a division whose result goes unused if it is zero."""
    return extent if graph.facts.prefer(index.less(0, extent)) else index.maximum(extent, 1)


def _rolled(graph: Graph, extent: Expr, shift: Expr) -> Pieces:
    if shift.is_constant and graph.facts.prefer(index.less_equal(abs(shift.value), extent)):
        offset = shift + extent if shift.value < 0 else shift
    else:
        offset = graph.let(index.divide(shift, index.maximum(extent, 1))[1], extent=True)
    return lambda i: [(offset, i - offset + extent), (extent, i - offset)]


@function(np.roll)
def roll(graph: Graph, a: Value, shift: Value, axis: Value = None) -> Array:
    array = as_array(graph, a)
    if axis is None:
        return regroup(roll(graph, flattened(array), shift, 0), array.shape)
    shifts = [_count(graph, each) for each in _listed(shift)]
    axes = [as_axis(graph, each, array.rank) for each in _listed(axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise Invalid(ValueError("shift and axis cannot be broadcast together"))
    totals = [ZERO] * array.rank
    for number, amount in zip(axes * len(shifts), shifts * len(axes) if len(shifts) == 1 else shifts):
        totals[number] = checked(graph, "add", totals[number], amount)
    pieces = [_rolled(graph, extent, total) for extent, total in zip(array.shape, totals)]
    return _piecewise(graph, array, array.shape, pieces, as_order(graph, "K", array))


def _pairs(value: Value, rank: int) -> list[list[Value]]:
    """What applies before and after each axis, broadcast from nested sequences."""
    nested = isinstance(value, list | tuple) and all(isinstance(row, list | tuple) for row in value)
    rows = [_listed(row) for row in (value if nested else [value])]
    if len(rows) not in (1, rank) or {len(row) for row in rows} not in ({1}, {2}):
        raise Refusal("pad is supported with a number, a pair, or a pair for each axis")
    return [[row[0], row[-1]] for row in rows] * (rank // len(rows))


def _padded(graph: Graph, mode: str, extent: Expr, before: Expr, after: Expr) -> Pieces:
    end = before + extent
    graph.check(index.less(0, extent) | index.equal(before + after, 0), ValueError("can't extend an empty axis"))
    if mode == "edge":
        return lambda i: [(before, ZERO), (end, i - before), (end, extent - 1)]
    skip = int(mode == "reflect")  # which does not repeat the edge
    if graph.facts.prefer(index.less_equal(before + skip, extent) & index.less_equal(after + skip, extent)):
        if mode == "wrap":
            return lambda i: [(before, i - before + extent), (end, i - before), (end, i - end)]
        return lambda i: [(before, before - i - 1 + skip), (end, i - before), (end, end + extent - i - 1 - skip)]
    period = index.maximum(extent if mode == "wrap" else 2 * (extent - skip), 1)

    def periodic(i: Expr) -> list[tuple[Expr, Expr]]:
        phase = index.divide(i - before, period)[1]
        outside = select(index.less(phase, extent), phase, period - phase - 1 + skip)
        return [(before, outside), (end, i - before), (end, outside)]

    return periodic


@function(np.pad)
def pad(graph: Graph, array: Value, pad_width: Value, mode: Value = "constant", **options: Value) -> Array:
    source = as_array(graph, array)
    fills = options.pop("constant_values", 0) if mode == "constant" else None
    if options or mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or not source.shape:
        raise Refusal("pad is not supported with this mode or these options")
    widths = [[as_extent(graph, _count(graph, each)) for each in pair] for pair in _pairs(pad_width, source.rank)]
    shape = [checked(graph, "add", checked(graph, "add", *pair), extent) for pair, extent in zip(widths, source.shape)]
    order = as_order(graph, "A", source)
    if mode != "constant":
        pieces = [_padded(graph, mode, extent, *pair) for extent, pair in zip(source.shape, widths)]
        return _piecewise(graph, source, shape, pieces, order)
    values = [[_fill_value(graph, each, source) for each in pair] for pair in _pairs(fills, source.rank)]

    def element(*at: Expr) -> Expr:
        inner = [i - before for i, (before, _) in zip(at, widths)]
        value = source.at(*inner)
        for i, (before, _), extent, (low, high) in zip(at, widths, source.shape, values):  # later axes fill corners
            value = branch(index.less(i, before), low, branch(index.less(i, before + extent), value, high))
        return value

    return graph.define(shape, element, order)


def _fill_value(graph: Graph, value: Value, source: Array) -> Expr:
    scalar = as_scalar(value)
    if scalar is None:
        raise Refusal("pad is supported with numbers as constant values")
    if source.dtype.kind == "u" and graph.facts.decide(scalar.expression >= 0) is not True:
        raise Refusal("an unsigned array is padded with a value that may be negative")
    return convert(graph, Scalar(scalar.expression), source.dtype)


def _multiplied(graph: Graph, extent: Expr, count: Expr) -> Expr:
    graph.facts.prefer(index.less_equal(0, count))  # keeps the extent a plain product, whose loop splits evenly
    return as_extent(graph, checked(graph, "multiply", extent, count))


@function(np.tile)
def tile(graph: Graph, A: Value, reps: Value) -> Array:
    counts = [_count(graph, each) for each in _listed(reps)]
    array = with_rank(as_array(graph, A), len(counts))
    counts = [ONE] * (array.rank - len(counts)) + counts
    shape = [_multiplied(graph, *pair) for pair in zip(array.shape, counts)]
    order = as_order(graph, "K", array)
    if order != tuple(sorted(order)) and graph.decide(all_of(index.equal(n, 1) for n in counts), "the memory order"):
        return graph.define(array.shape, array.at, order)
    periods = [None if count is ONE else _divisor(graph, extent) for extent, count in zip(array.shape, counts)]
    return graph.define(
        shape, lambda *at: array.at(*(i if n is None else index.divide(i, n)[1] for i, n in zip(at, periods)))
    )


@function(np.repeat)
@method("repeat", Array)
def repeat(graph: Graph, a: Value, repeats: Value, axis: Value = None) -> Array:
    array, axis = flat_unless_axis(graph, a, axis)
    if as_scalar(repeats) is None:
        return repeat_each(graph, array, as_array(graph, repeats), axis)
    count = _count(graph, repeats)
    total = _multiplied(graph, array.shape[axis], count)
    run = _divisor(graph, count)
    return graph.define(
        replaced(array.shape, axis, total), lambda *at: array.at(*replaced(at, axis, index.divide(at[axis], run)[0]))
    )
