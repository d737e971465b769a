"""Evenly spaced numbers, the grids that are made of them, and window functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar, python_number
from plait.ir import index
from plait.ir.expression import FLOAT64, INT32, INT64, ONE, Expr, apply, cast, part_dtype, select
from plait.library.arguments import as_array, as_dtype, as_extent, as_flag, as_integer
from plait.library.broadcasting import stretch
from plait.library.creation import asarray
from plait.library.indexing import trip_count
from plait.library.joining import concatenate
from plait.library.ranges import arange, as_numbers, linspace
from plait.library.tables import FUNCTIONS, function, function_named, method
from plait.library.ufuncs import as_operand, call_ufunc, result_dtype
from plait.library.views import along_axis, with_rank


@function(np.logspace)
def logspace(
    graph: Graph, start: Value, stop: Value, num: Value = 50, endpoint: Value = True, base: Value = 10.0,
    dtype: Value = None,
) -> Array:  # fmt: skip
    first, last, radix = as_numbers(start, stop, base)
    powers = call_ufunc(graph, np.power, radix, linspace(graph, first, last, num, endpoint))
    return asarray(graph, powers, dtype)


@function(np.geomspace)
def geomspace(
    graph: Graph, start: Value, stop: Value, num: Value = 50, endpoint: Value = True, dtype: Value = None
) -> Array:
    first, last = (graph.let(cast(end.expression, FLOAT64)) for end in as_numbers(start, stop))
    graph.check(
        apply("not_equal", first, 0) & apply("not_equal", last, 0), ValueError("a geometric sequence has no zero")
    )
    sign, closed = apply("sign", first), as_flag(graph, endpoint)
    low, high = (graph.scalar(apply("log10", end / sign)) for end in (first, last))
    exponents = linspace(graph, low, high, num, closed)

    def element(i: Expr) -> Expr:
        value = apply("power", 10.0, exponents.at(i)) * sign
        value = select(index.equal(i, exponents.size - 1), last, value) if closed else value
        return cast(select(index.equal(i, 0), first, value), as_dtype(dtype, FLOAT64))

    return graph.define(exponents.shape, element)


def _is_count(step: Value) -> bool:
    """Whether the step of a slice is imaginary, and so stands for a number of points."""
    scalar = as_scalar(step)
    return scalar is not None and scalar.dtype.kind == "c"


def _count_of(graph: Graph, step: Value) -> Expr:
    size = cast(apply("absolute", as_numbers(step)[0].expression), FLOAT64)
    graph.check(size < 2.0**48, ValueError("the number of points is too large"))
    count = cast(size, INT64)
    return count if count.is_constant else graph.let(count, extent=True)


def _ends(key: slice) -> list[Scalar]:
    return as_numbers(0 if key.start is None else key.start, key.stop, 1 if key.step is None else key.step)


def _grid_line(graph: Graph, key: slice, dtype: np.dtype[np.generic]) -> Array:
    start, stop, step = _ends(key)
    if any(part_dtype(end.dtype) not in (INT32, INT64, FLOAT64) for end in (start, stop, step)):
        raise Refusal("a grid is not supported between narrow numbers")  # which NumPy subtracts in their own dtype
    if all(end.dtype.kind == "i" for end in (start, stop, step)):
        first, last, stride = (as_integer(graph, end) for end in (start, stop, step))
        graph.check(~index.equal(stride, 0), ZeroDivisionError("division by zero"))
        return graph.define([trip_count(graph, first, last, stride)], lambda i: cast(first + i * stride, dtype))
    first, last = cast(start.expression, dtype), cast(stop.expression, dtype)
    if _is_count(step):
        count = _count_of(graph, step)
        stride = (last - first) / cast(index.maximum(count - 1, 1), dtype)
    else:
        stride, count = cast(step.expression, dtype), arange(graph, start, stop, step).size
    return graph.define([count], lambda i: cast(i, dtype) * stride + first)


def _grid(sparse: bool, graph: Graph, owner: Value, key: Value) -> Value:
    keys = key if isinstance(key, tuple) else (key,)
    if not keys or not all(isinstance(each, slice) for each in keys):
        raise Refusal("a grid is supported with slices")
    if isinstance(key, slice) and not _is_count(key.step):
        return arange(graph, *_ends(key))
    dtype = part_dtype(result_dtype(*(end for each in keys for end in _ends(each))))
    if dtype not in (INT64, FLOAT64):
        raise Refusal("a grid is supported in int64 and float64")
    lines = [_grid_line(graph, each, dtype) for each in keys]
    if isinstance(key, slice):
        return lines[0]
    spread = [along_axis(line, axis, len(lines)) for axis, line in enumerate(lines)]
    if sparse:
        return tuple(spread)
    for start, stop, step in (_ends(each) for each in keys if not _is_count(each.step)):
        first, last, stride = (cast(end.expression, FLOAT64) for end in (start, stop, step))
        graph.check((last - first) / stride > -1, ValueError("negative dimensions are not allowed"))
    full = [stretch(graph, each, [line.size for line in lines]) for each in spread]
    return concatenate(graph, [graph.define([ONE, *each.shape], with_rank(each, each.rank + 1).at) for each in full])


method("__getitem__", type(np.mgrid))(functools.partial(_grid, False))
method("__getitem__", type(np.ogrid))(functools.partial(_grid, True))


def _joined(columns: bool, graph: Graph, owner: Value, key: Value) -> Array:
    def operand(item: Value) -> Array | Scalar:
        if not isinstance(item, slice):
            return as_operand(graph, item)
        start, stop, step = _ends(item)
        if _is_count(step):
            return as_array(graph, linspace(graph, start, stop, python_number(_count_of(graph, step))))
        return arange(graph, start, stop, step)

    operands = [operand(item) for item in (key if isinstance(key, tuple) else (key,))]
    dtype = result_dtype(*operands)
    pieces = [with_rank(as_array(graph, each, dtype), 1) for each in operands]
    if columns:
        pieces = [each if each.rank > 1 else along_axis(each, 0, 2) for each in pieces]
    return concatenate(graph, pieces, -columns, dtype=dtype)


method("__getitem__", type(np.r_))(functools.partial(_joined, False))
method("__getitem__", type(np.c_))(functools.partial(_joined, True))


def _window(height: Callable[[Expr, Expr], Expr], graph: Graph, M: Value) -> Array:
    """`height` takes an odd or even number that runs from -span to span, and the span."""
    number = as_scalar(M)
    if number is None or number.dtype.kind not in "iu":
        raise Refusal("the length of a window must be an integer")
    count = index.maximum(as_integer(graph, number), 0)

    def element(i: Expr) -> Expr:
        return select(index.equal(count, 1), 1, height(cast(2 * i + 1 - count, FLOAT64), cast(count - 1, FLOAT64)))

    return graph.define([count], element)


_WINDOWS: dict[object, Callable[[Expr, Expr], Expr]] = {
    np.hanning: lambda n, span: 0.5 + 0.5 * apply("cos", math.pi * n / span),
    np.hamming: lambda n, span: 0.54 + 0.46 * apply("cos", math.pi * n / span),
    np.blackman: lambda n, span: (
        0.42 + 0.5 * apply("cos", math.pi * n / span) + 0.08 * apply("cos", 2 * math.pi * n / span)
    ),
    np.bartlett: lambda n, span: 1 - apply("absolute", n) / span,
}
FUNCTIONS.update({original: functools.partial(_window, height) for original, height in _WINDOWS.items()})


def _frequencies(one_sided: bool, graph: Graph, n: Value, d: Value = 1.0) -> Array:
    [count, spacing] = as_numbers(n, d)
    if count.dtype.kind not in "iu":
        raise Invalid(ValueError("n should be an integer"))
    if spacing.dtype not in (INT64, FLOAT64) or not count.python or graph.facts.decide(count.expression < 0):
        raise Refusal("frequencies are supported for a Python int and a float64 spacing")
    size = as_extent(graph, count.expression)
    period = cast(size, FLOAT64) * cast(spacing.expression, FLOAT64)
    if spacing.python:
        graph.check(apply("not_equal", period, 0), ZeroDivisionError("float division by zero"))
    if one_sided:
        return graph.define([index.divide(size, 2)[0] + 1], lambda i: cast(i, FLOAT64) * (1 / period))
    return graph.define([size], lambda i: cast(select(index.less(2 * i, size), i, i - size), FLOAT64) * (1 / period))


function_named("numpy.fft.fftfreq", "scipy.fft.fftfreq")(functools.partial(_frequencies, False))
function_named("numpy.fft.rfftfreq", "scipy.fft.rfftfreq")(functools.partial(_frequencies, True))
