"""`arange` and `linspace`."""

from __future__ import annotations

import math

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.expression import FLOAT16, FLOAT32, FLOAT64, INT64, TRUE, UINT64, Expr, apply, cast, select
from plait.library.arguments import as_array, as_dtype, as_extent, as_flag, as_integer, convert
from plait.library.broadcasting import common_shape, stretch
from plait.library.indexing import trip_count
from plait.library.tables import function
from plait.library.ufuncs import as_operand, call_ufunc, result_dtype


def as_numbers(*values: Value) -> list[Scalar]:
    scalars = [as_scalar(value) for value in values]
    if any(scalar is None for scalar in scalars):
        raise Refusal("the ends of a range must be numbers")
    return [scalar for scalar in scalars if scalar is not None]


def _in_own_dtype(graph: Graph, ufunc: np.ufunc, first: Scalar, second: Scalar, needed: Expr = TRUE) -> Scalar:
    """A step of `arange`'s arithmetic. It reports a Python int that does not fit as a range that is too long."""
    dtype, operands = result_dtype(first, second), [first, second]
    for position, each in enumerate(operands):
        if each.python and dtype.kind in "iu" and dtype != INT64:
            fits = (each.expression >= int(np.iinfo(dtype).min)) & (each.expression <= int(np.iinfo(dtype).max))
            graph.check(fits | ~needed, ValueError("Maximum allowed size exceeded"))
            operands[position] = Scalar(cast(each.expression, dtype), False)
    result: Scalar = call_ufunc(graph, ufunc, *operands)
    return result


def _between_narrow_ends(graph: Graph, start: Scalar, stop: Scalar, step: Scalar, dtype: Value) -> Array:
    """NumPy finds the length and the second element in the ends' own dtypes, where they round or wrap."""
    natural = np.result_type(INT64, start.dtype, stop.dtype, step.dtype)
    wanted = as_dtype(dtype, natural)
    if wanted != natural and wanted not in (FLOAT32, FLOAT64):
        raise Refusal(f"arange is not supported from these ends to {wanted}")
    span = _in_own_dtype(graph, np.subtract, stop, start)
    if start.python and stop.python:
        span = Scalar(span.expression, True)
    working = result_dtype(span, step) if "f" in (span.dtype.kind, step.dtype.kind) else FLOAT64
    ratio = cast(cast(span.expression, working) / cast(step.expression, working), FLOAT64)
    underflows = apply("equal", ratio, 0) & apply("not_equal", span.expression, 0)
    trips = select(underflows, cast(~apply("signbit", ratio), FLOAT64), apply("ceil", ratio))
    graph.check(apply("absolute", trips) < 2.0**48, ValueError("arange: cannot compute length"))
    count = graph.let(cast(apply("maximum", trips, 0), INT64), extent=True)
    second = _in_own_dtype(graph, np.add, start, step, index.less(0, count))
    origin, following = cast(start.expression, wanted), cast(second.expression, wanted)
    return graph.define(
        [count],
        lambda i: select(i < 2, select(i < 1, origin, following), origin + cast(i, wanted) * (following - origin)),
    )


@function(np.arange)
def arange(graph: Graph, start: Value, stop: Value = None, step: Value = 1, dtype: Value = None) -> Array:
    ends = as_numbers(*((0, start) if stop is None else (start, stop)), step)
    if any(end.dtype.kind in "bc" or end.dtype == UINT64 for end in ends):
        raise Refusal("arange is not supported for bool, uint64 or complex ends")
    counts_up = stop is None and step == 1 and ends[1].dtype.kind in "iu"  # from 0, so nothing can wrap
    if not counts_up and any(end.dtype not in (INT64, FLOAT64) for end in ends):
        return _between_narrow_ends(graph, ends[0], ends[1], ends[2], dtype)
    if all(end.dtype.kind in "iu" for end in ends):
        first, last, stride = (as_integer(graph, end) for end in ends)
        wanted = as_dtype(dtype, INT64)
        graph.check(~index.equal(stride, 0), ZeroDivisionError("division by zero"))
        count = trip_count(graph, first, last, stride)
        if wanted.kind == "b":
            raise Refusal("arange is not supported for bool")
        if wanted.kind in "iu":
            for position in (0, 1):  # NumPy converts the first two elements as Python ints
                convert(graph, Scalar(select(index.less(position, count), first + position * stride, 0), True), wanted)
            return graph.define([count], lambda i: cast(first + i * stride, wanted))
    else:
        first, last, stride = (cast(end.expression, FLOAT64) for end in ends)
        wanted = as_dtype(dtype, FLOAT64)
        if wanted.kind != "f":
            raise Refusal("arange with float steps is supported for float results")
        trips = apply("ceil", (last - first) / stride)
        graph.check((apply("absolute", trips) < 2.0**48) & apply("isfinite", stride), None)
        count = cast(apply("maximum", trips, 0), INT64)
        count = count if count.is_constant else graph.let(count, extent=True)
    if wanted == FLOAT16:
        raise Refusal("arange is not supported for float16")
    origin = cast(first, wanted)
    delta = cast(first + stride, wanted) - origin
    return graph.define([count], lambda i: origin + cast(i, wanted) * delta)


@function(np.linspace)
def linspace(
    graph: Graph, start: Value, stop: Value, num: Value = 50, endpoint: Value = True, retstep: Value = False,
    dtype: Value = None,
) -> Value:  # fmt: skip
    operands = [as_operand(graph, end) for end in (start, stop, 0.0)]
    working, ends = result_dtype(*operands), [as_array(graph, end) for end in operands[:2]]
    if working == FLOAT16:
        raise Refusal("linspace is not supported between float16 numbers")
    shape = common_shape(graph, [end.shape for end in ends])
    count, closed = as_extent(graph, as_integer(graph, num)), as_flag(graph, endpoint)
    wanted, divisions = as_dtype(dtype, working), cast(index.maximum(count - int(closed), 1), working)
    starts, stops = (stretch(graph, end, shape) for end in ends)
    spans = graph.define(shape, lambda *at: cast(stops.at(*at), working) - cast(starts.at(*at), working))
    steps = graph.define(shape, lambda *at: spans.at(*at) / divisions)

    def element(i: Expr, *at: Expr) -> Expr:
        position, step = cast(i, working), steps.at(*at)
        value = select(apply("equal", step, 0), position / divisions * spans.at(*at), position * step)
        value += cast(starts.at(*at), working)
        if closed:
            value = select(index.equal(i, index.maximum(count - 1, 1)), cast(stops.at(*at), working), value)
        return cast(apply("floor", value) if wanted.kind in "iu" and working.kind == "f" else value, wanted)

    result = graph.define([count, *shape], element)
    if not as_flag(graph, retstep):
        return result
    return result, graph.result(steps) if graph.decide(
        index.less(int(closed), count), "the type of a step"
    ) else math.nan
