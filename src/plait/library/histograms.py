"""Histograms: a search for the bin of each element, and a tally."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar, python_number
from plait.ir import index
from plait.ir.combiner import ADD
from plait.ir.expression import (
    FLOAT64,
    INT64,
    Expr,
    apply,
    cast,
    select,
)
from plait.library.arguments import as_array, as_flag, as_integer, require_shape
from plait.library.creation import asarray
from plait.library.ranges import linspace
from plait.library.reductions import reduce_ufunc
from plait.library.scatters import tally
from plait.library.searching import searchsorted, sorts_before
from plait.library.tables import function
from plait.library.ufuncs import as_float, call_ufunc, result_dtype
from plait.library.views import flattened, regroup


def _outer_edges(graph: Graph, data: Array, given: Value) -> tuple[Scalar, Scalar]:
    if given is None:
        if not graph.decide(index.less(0, data.size), "the range of a histogram"):
            return _outer_edges(graph, data, (0, 1))
        return reduce_ufunc(graph, np.minimum, data), reduce_ufunc(graph, np.maximum, data)
    match [as_scalar(end) for end in given] if isinstance(given, tuple | list) else None:
        case [Scalar() as first, Scalar() as last] if all(
            end.python or end.dtype.kind == "f" or data.dtype.kind != "f" for end in (first, last)
        ):
            backwards = call_ufunc(graph, np.greater, first, last).expression
            graph.check(~backwards, ValueError("max must be larger than min in range parameter."))
            return first, last
    raise Refusal("the range of a histogram must be two numbers")


def _widened(graph: Graph, ends: tuple[Scalar, Scalar]) -> list[Scalar]:
    """The ends as floats, half a unit further out if they are equal."""
    same, values = (
        call_ufunc(graph, np.equal, *ends).expression,
        [cast(end.expression, as_float(end.dtype)) for end in ends],
    )
    graph.check(
        apply("isfinite", values[0]) & apply("isfinite", values[1]),
        ValueError("the range of the histogram is not finite"),
    )
    return [
        Scalar(graph.let(select(same, value + margin, value)), end.python)
        for end, value, margin in zip(ends, values, (-0.5, 0.5))
    ]


def _between(graph: Graph, data: Array, first: Scalar, last: Scalar) -> Array:
    sides = call_ufunc(graph, np.greater_equal, data, first), call_ufunc(graph, np.less_equal, data, last)
    return as_array(graph, call_ufunc(graph, np.bitwise_and, *sides))


def _equal_bins(graph: Graph, data: Array, count: Expr, given: Value) -> tuple[Array, Array, Array | None]:
    """The edges, the bin of each element, and which elements are inside."""
    graph.check(index.less(0, count), ValueError("`bins` must be positive, when an integer"))
    count, ends = index.maximum(count, 1), _outer_edges(graph, data, given)
    first, last = _widened(graph, ends)
    dtype = as_float(result_dtype(first, last, data))
    edges: Array = linspace(graph, first, last, python_number(count + 1), dtype=dtype)
    graph.check_each((count,), lambda i: ~(edges.at(i) >= edges.at(i + 1)), ValueError("Too many bins for data range."))
    span, values = call_ufunc(graph, np.subtract, last, first), asarray(graph, data, dtype)
    graph.check(apply("isfinite", span.expression), None)
    fractions = call_ufunc(graph, np.divide, call_ufunc(graph, np.subtract, values, first), span)

    def bin_of(i: Expr) -> Expr:
        """Rounding can put the estimate one bin off, which comparing with the edges mends."""
        scaled = fractions.at(i) * cast(count, fractions.dtype)
        scaled = select(scaled > 0, select(fractions.at(i) < 1, scaled, cast(count, scaled.dtype)), 0)
        guess = apply("minimum", cast(scaled, INT64), count - 1)
        shift = cast(values.at(i) >= edges.at(guess + 1), INT64) - cast(values.at(i) < edges.at(guess), INT64)
        return apply("minimum", apply("maximum", guess + shift, 0), count - 1)

    whole = all(each.dtype.kind != "f" for each in (data, *ends))  # integers compare exactly, beyond 2**53 too
    kept = None if given is None else _between(graph, data, *(ends if whole else (first, last)))
    return edges, graph.define(data.shape, bin_of), kept


def _given_bins(graph: Graph, data: Array, edges: Array) -> tuple[Array, Array, Array]:
    if edges.rank != 1:
        raise Invalid(ValueError("`bins` must be 1d, when an array"))
    if not graph.decide(index.less(1, edges.size), "whether a histogram has bins"):
        raise Refusal("histogram is supported with at least two edges")
    count, dtype = edges.size - 1, result_dtype(data, edges)
    graph.check_each((count,), lambda i: ~(edges.at(i) > edges.at(i + 1)), ValueError("`bins` must increase"))
    passed: Array = searchsorted(graph, edges, data, "right")

    def inside(i: Expr) -> Expr:
        return ~sorts_before(cast(edges.at(count), dtype), cast(data.at(i), dtype)) & (passed.at(i) > 0)

    bins = graph.define(data.shape, lambda i: apply("minimum", apply("maximum", passed.at(i) - 1, 0), count - 1))
    return edges, bins, graph.define(data.shape, inside)


def _bins(graph: Graph, array: Array, bins: Value, given: Value) -> tuple[Array, Array, Array | None]:
    if array.dtype.kind in "bc":
        raise Refusal("histogram is supported on real numbers")
    if as_scalar(bins) is not None or (isinstance(bins, Array) and not bins.shape):
        return _equal_bins(graph, flattened(array), as_integer(graph, bins), given)
    return _given_bins(graph, flattened(array), as_array(graph, bins))


@function(np.histogram_bin_edges)
def histogram_bin_edges(graph: Graph, a: Value, bins: Value = 10, range: Value = None) -> Array:
    return _bins(graph, as_array(graph, a), bins, range)[0]


@function(np.histogram)
def histogram(
    graph: Graph, a: Value, bins: Value = 10, range: Value = None, density: Value = None, weights: Value = None
) -> tuple[Value, Array]:
    array, amounts = as_array(graph, a), None if weights is None else as_array(graph, weights)
    if amounts is not None and amounts.dtype.kind in "bc":
        raise Refusal("histogram is supported with real numbers as weights")
    if amounts is not None:
        require_shape(graph, amounts.shape, array.shape, "weights should have the same shape as a.")
        amounts = flattened(amounts)
        if amounts.dtype.kind != "f":  # NumPy sums whole weights as floats or as integers, which agree up to here
            sizes = graph.reduce((), amounts.shape, lambda i: apply("absolute", cast(amounts.at(i), FLOAT64)), ADD)
            graph.check(graph.let(sizes.at()) <= float(min(np.iinfo(amounts.dtype).max, 2**52)), None)
    edges, numbers, kept = _bins(graph, array, bins, range)
    totals = tally(graph, edges.size - 1, numbers, amounts, kept)
    totals = totals if amounts is None else asarray(graph, totals, amounts.dtype)
    if not as_flag(graph, density):
        return totals, edges
    widths = graph.define(totals.shape, lambda i: cast(edges.at(i + 1) - edges.at(i), FLOAT64))
    heights = call_ufunc(graph, np.divide, totals, widths)
    return call_ufunc(graph, np.divide, heights, reduce_ufunc(graph, np.add, totals)), edges


def _edges_along(graph: Graph, data: Array, bins: Value, given: Value) -> Array:
    if as_scalar(bins) is None:
        return as_array(graph, bins)
    count = as_integer(graph, bins)
    graph.check(index.less(0, count), ValueError("`bins` must be positive, when an integer"))
    first, last = _widened(graph, _outer_edges(graph, data, given))
    return as_array(graph, linspace(graph, first, last, python_number(count + 1)))


@function(np.histogram2d)
def histogram2d(
    graph: Graph, x: Value, y: Value, bins: Value = 10, range: Value = None, *, weights: Value = None
) -> tuple[Array, ...]:
    given = [as_array(graph, each) for each in (x, y, weights) if each is not None]
    counts = bins if isinstance(bins, list | tuple) and len(bins) == 2 else [bins, bins]
    limits = [None, None] if range is None else range
    short_edges = isinstance(bins, Array) and not graph.decide(index.less(2, bins.size), "what the bins are")
    if (
        any(each.rank != 1 or each.dtype.kind in "bc" for each in given)
        or short_edges
        or not isinstance(limits, list | tuple)
        or len(limits) != 2
    ):
        raise Refusal("histogram2d is supported on real vectors, with bins and a range for each")
    for each in given[1:]:
        require_shape(graph, each.shape, given[0].shape, "x, y and the weights must have the same length")
    samples = [asarray(graph, each, result_dtype(*given[:2])) for each in given[:2]]
    (rows, row, in_rows), (columns, column, in_columns) = (
        _given_bins(graph, data, _edges_along(graph, data, *options)) for data, *options in zip(samples, counts, limits)
    )
    height, width = rows.size - 1, columns.size - 1
    cells = graph.define(row.shape, lambda i: row.at(i) * width + column.at(i))
    totals = tally(
        graph, height * width, cells, (*given, None)[2], call_ufunc(graph, np.bitwise_and, in_rows, in_columns)
    )
    return asarray(graph, regroup(totals, [height, width]), FLOAT64), rows, columns
