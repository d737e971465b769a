"""Binary searches in sorted arrays. An array that is not sorted gives some position inside it, as in NumPy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, as_scalar
from plait.ir import index
from plait.ir.combiner import ANY
from plait.ir.expression import FLOAT64, INT64, ZERO, Expr, apply, bitcast, cast, complex_of, select
from plait.library.arguments import as_array, as_flag
from plait.library.broadcasting import elementwise
from plait.library.complex_numbers import imag, real
from plait.library.loops import Carried, each_index, put
from plait.library.tables import function, method
from plait.library.ufuncs import result_dtype


def sorts_before(left: Expr, right: Expr) -> Expr:
    """NumPy's order, in which NaN comes last."""
    if left.dtype.kind == "c":
        raise Refusal("complex numbers are searched in Python")
    if left.dtype.kind != "f":
        return left < right
    return (left < right) | (apply("isnan", right) & ~apply("isnan", left))


def _bit_length(extent: Expr) -> Expr:
    """Read from the exponent of the nearest float."""
    return apply("maximum", apply("right_shift", bitcast(cast(extent, FLOAT64), INT64), 52) - 1022, 0)


def bisect(graph: Graph, table: Array, keys: Array, passes: Callable[[Expr, Expr], Expr]) -> Array:
    """For each key, how many leading entries satisfy `passes(entry, key)`.

    Every key takes the same number of steps, so that no branch depends on data.
    """
    [length] = table.shape
    steps, result = graph.let(_bit_length(length), extent=True), graph.empty(keys.shape, INT64)
    with each_index(graph, keys.shape, independent=True) as at:
        key, lower, upper = graph.let(keys.at(*at)), Carried(graph, ZERO), Carried(graph, length)
        with graph.loop(steps):
            low, high = lower.get(), upper.get()
            middle = apply("right_shift", low + high, 1)
            above = graph.let(passes(table.at(apply("minimum", middle, length - 1)), key) & (low < high))
            lower.set(select(above, middle + 1, low))
            upper.set(select(above, high, middle))
        put(graph, result, at, lower.get())
    return result


@function(np.searchsorted)
@method("searchsorted", Array)
def searchsorted(graph: Graph, a: Value, v: Value, side: Value = "left") -> Value:
    table, keys = as_array(graph, a), as_array(graph, v)
    if table.rank != 1 or side not in ("left", "right"):
        raise Refusal("searchsorted is supported on a vector, from the left or the right")
    dtype = result_dtype(table, keys)

    def passes(entry: Expr, key: Expr) -> Expr:
        entry, key = cast(entry, dtype), cast(key, dtype)
        return sorts_before(entry, key) if side == "left" else ~sorts_before(key, entry)

    return graph.result(bisect(graph, table, keys, passes))


@function(np.interp)
def interp(graph: Graph, x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None) -> Value:
    points, knots, heights = (as_array(graph, value) for value in (x, xp, fp))
    if heights.dtype.kind == "c":
        if any(getattr(end, "dtype", None) == np.complex64 for end in (left, right)):
            raise Refusal("`left` and `right` are not supported as complex64")  # NumPy may drop the imaginary part
        ends = ([None if end is None else part(graph, end) for end in (left, right)] for part in (real, imag))
        parts = (interp(graph, points, knots, part(graph, heights), *own) for part, own in zip((real, imag), ends))
        return elementwise(graph, complex_of, *(as_array(graph, part) for part in parts))
    if knots.rank != 1 or heights.rank != 1:
        raise Invalid(ValueError("the sample points and their values must be vectors"))
    graph.check(index.equal(knots.shape[0], heights.shape[0]), ValueError("fp and xp are not of the same length"))
    if not graph.decide(index.less(1, knots.shape[0]), "whether there is an interval to interpolate in"):
        raise Refusal("interp is supported with at least two sample points")
    last = knots.shape[0] - 1

    def outside(given: Value, end: Expr) -> Expr:
        scalar = as_scalar(given)
        if scalar is None and given is not None:
            raise Refusal("`left` and `right` must be numbers")
        return cast(heights.at(end) if scalar is None else scalar.expression, FLOAT64)

    passed = bisect(graph, knots, points, lambda knot, point: cast(knot, FLOAT64) <= cast(point, FLOAT64))

    def element(*at: Expr) -> Expr:
        point, count = cast(points.at(*at), FLOAT64), passed.at(*at)
        start = apply("minimum", apply("maximum", count - 1, 0), last - 1)
        x0, x1, y0, y1 = (cast(array.at(start + k), FLOAT64) for array in (knots, heights) for k in (0, 1))
        slope = (y1 - y0) / (x1 - x0)
        value = slope * (point - x0) + y0
        # An infinite end gives NaN from one side, so NumPy tries the other, and then a level interval.
        for fallback in (slope * (point - x1) + y1, select(apply("equal", y0, y1), y0, np.nan)):
            value = select(apply("isnan", value), fallback, value)
        value = select(apply("equal", point, x0), y0, value)
        value = select(count > last, select(point > x1, outside(right, last), y1), value)
        return select(apply("isnan", point), point, select(count < 1, outside(left, ZERO), value))

    return graph.result(graph.define(points.shape, element))


@function(np.digitize)
def digitize(graph: Graph, x: Value, bins: Value, right: Value = False) -> Value:
    keys, edges = as_array(graph, x), as_array(graph, bins)
    if edges.rank != 1 or not graph.decide(index.less(0, edges.size), "whether there are bins"):
        raise Refusal("digitize is supported with a vector of edges")
    dtype, is_closed = result_dtype(edges, keys), as_flag(graph, right)

    def edge(i: Expr) -> Expr:
        return cast(edges.at(i), FLOAT64)

    def somewhere(op: str) -> Expr:
        return graph.let(graph.reduce((), [edges.size - 1], lambda i: apply(op, edge(i), edge(i + 1)), ANY).at())

    rises, falls = somewhere("less"), somewhere("greater")
    graph.check(~(rises & falls), ValueError("bins must be monotonically increasing or decreasing"))

    def passes(entry: Expr, key: Expr) -> Expr:
        entry, key = cast(entry, dtype), cast(key, dtype)
        return (sorts_before(entry, key) if is_closed else ~sorts_before(key, entry)) ^ falls

    return graph.result(bisect(graph, edges, keys, passes))
