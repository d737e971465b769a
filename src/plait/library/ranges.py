"""`arange` and `linspace`."""

from __future__ import annotations

import math

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.expression import FLOAT16, FLOAT64, INT64, Expr, apply, cast, select
from plait.library.arguments import as_array, as_dtype, as_extent, as_flag, as_integer, convert
from plait.library.broadcasting import common_shape, stretch
from plait.library.indexing import trip_count
from plait.library.tables import function
from plait.library.ufuncs import as_operand, result_dtype


def as_numbers(*values: Value) -> list[Scalar]:
    scalars = [as_scalar(value) for value in values]
    if any(scalar is None for scalar in scalars):
        raise Refusal("the ends of a range must be numbers")
    return [scalar for scalar in scalars if scalar is not None]


@function(np.arange)
def arange(graph: Graph, start: Value, stop: Value = None, step: Value = 1, dtype: Value = None) -> Array:
    ends = as_numbers(*((0, start) if stop is None else (start, stop)), step)
    if all(end.dtype.kind == "i" for end in ends):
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
    elif all(end.dtype.kind == "i" or end.dtype == FLOAT64 for end in ends):
        first, last, stride = (cast(end.expression, FLOAT64) for end in ends)
        wanted = as_dtype(dtype, FLOAT64)
        if wanted.kind != "f":
            raise Refusal("arange with float steps is supported for float results")
        trips = apply("ceil", (last - first) / stride)
        graph.check((apply("absolute", trips) < 2.0**48) & apply("isfinite", stride), None)
        count = cast(apply("maximum", trips, 0), INT64)
        count = count if count.is_constant else graph.let(count, extent=True)
    else:
        raise Refusal("arange is supported for signed integers and float64")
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
