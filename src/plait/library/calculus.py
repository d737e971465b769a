"""Differences, integrals and convolutions, each in the order of operations that NumPy uses."""

from __future__ import annotations

import math

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.combiner import ADD, ANY
from plait.ir.expression import BOOL, FALSE, FLOAT16, FLOAT32, ONE, ZERO, Expr, apply, branch, cast, select
from plait.library.arguments import LONGEST_LITERAL, as_array, as_axes, as_axis, as_order, replaced, require_shape
from plait.library.broadcasting import elementwise, stretch
from plait.library.complex_numbers import conjugate
from plait.library.creation import asarray
from plait.library.indexing import slice_along
from plait.library.joining import concatenate
from plait.library.ranges import as_numbers
from plait.library.reductions import reduce_ufunc
from plait.library.scans import accumulate
from plait.library.striding import flip
from plait.library.tables import FUNCTIONS, function, function_named
from plait.library.ufuncs import as_float, as_operand, call_ufunc, result_dtype
from plait.library.views import along_axis, flattened, with_rank


def _neighbours(graph: Graph, ufunc: np.ufunc, array: Array, axis: int) -> Array:
    later, earlier = slice_along(graph, array, axis, 1, None), slice_along(graph, array, axis, None, -1)
    return as_array(graph, call_ufunc(graph, ufunc, later, earlier))


@function(np.diff)
def diff(graph: Graph, a: Value, n: Value = 1, axis: Value = -1, prepend: Value = ..., append: Value = ...) -> Array:
    array, times = as_array(graph, a), graph.static(n, "the order of a difference")
    if not (isinstance(times, int) and 0 < times <= LONGEST_LITERAL and array.shape):
        raise Refusal("diff is supported with a positive order, on an array with axes")
    axis = as_axis(graph, axis, array.rank)
    pieces = [as_array(graph, piece) for piece in (prepend, array, append) if piece is not ...]
    if len(pieces) > 1:
        layer = replaced(array.shape, axis, ONE)
        array = concatenate(graph, [each if each.shape else stretch(graph, each, layer) for each in pieces], axis)
    for _ in range(times):
        array = _neighbours(graph, np.not_equal if array.dtype == BOOL else np.subtract, array, axis)
    return array


def _areas(graph: Graph, y: Value, x: Value, dx: Value, axis: Value) -> Array:
    heights, widths, number = as_array(graph, y), dx, graph.static(axis, "the axis")
    if not (isinstance(number, int) and -heights.rank <= number < heights.rank):
        raise Refusal("the trapezoidal rule is supported along one axis of an array")
    if x is not None:
        points = as_array(graph, x)
        points = along_axis(points, number % heights.rank, heights.rank) if points.rank == 1 else points
        widths = diff(graph, points, axis=number)
    doubled = call_ufunc(graph, np.multiply, widths, _neighbours(graph, np.add, heights, number))
    return as_array(graph, call_ufunc(graph, np.divide, doubled, 2.0))


@function(np.trapezoid)
def trapezoid(graph: Graph, y: Value, x: Value = None, dx: Value = 1.0, axis: Value = -1) -> Value:
    return reduce_ufunc(graph, np.add, _areas(graph, y, x, dx, axis), axis)


@function_named("scipy.integrate.trapezoid")
def scipy_trapezoid(graph: Graph, y: Value, x: Value = None, dx: Value = 1.0, axis: Value = -1) -> Value:
    """Unlike NumPy's, it sums in the dtype of the heights."""
    heights = as_array(graph, y)
    if heights.dtype.kind not in "fc" or (x is not None and as_array(graph, x).rank != 1):
        raise Refusal("SciPy's trapezoid is supported on floats, with a vector of points")
    return reduce_ufunc(graph, np.add, _areas(graph, heights, x, dx, axis), axis, heights.dtype)


@function_named("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    graph: Graph, y: Value, x: Value = None, dx: Value = 1.0, axis: Value = -1, initial: Value = None
) -> Value:
    heights, start = as_array(graph, y), graph.static(initial, "the initial value")
    if heights.dtype.kind not in "fc" or start not in (None, 0) or (x is not None and as_array(graph, x).rank != 1):
        raise Refusal("cumulative_trapezoid is supported on floats, with a vector of points")
    areas = _areas(graph, heights, x, dx, axis)
    count = heights.shape[as_axis(graph, axis, heights.rank)]
    graph.check(
        index.less(0, count) & index.equal(count if x is None else as_array(graph, x).size, count),
        ValueError("there must be points, and one for each value"),
    )
    return FUNCTIONS[np.cumulative_sum](graph, areas, axis=axis, include_initial=start is not None)


def _parabola_weights(first: Expr, second: Expr, point: int) -> list[Expr]:
    """Of three neighbours with these gaps between them, for the slope at one of them."""
    span = first + second
    tops = [
        (-(2 * first + second), span, -first),
        (-second, second - first, first),
        (second, -span, 2 * second + first),
    ]
    return [top / bottom for top, bottom in zip(tops[point], (first * span, first * second, second * span))]


_EVEN_WEIGHTS = {0: (-1.5, 2.0, -0.5), 2: (0.5, -2.0, 1.5)}  # at the first and the last point, times the gap


def _slopes(graph: Graph, array: Array, axis: int, spacing: Value, edge_order: int) -> Array:
    step, extent, dtype = as_operand(graph, spacing), array.shape[axis], as_float(array.dtype)
    graph.check(index.less(edge_order, extent), ValueError("the array is too small to calculate a numerical gradient"))
    if isinstance(step, Array):
        if step.rank != 1:
            raise Refusal("gradient is supported with a number or a vector for each axis")
        require_shape(graph, step.shape, [extent], "the coordinates must match the length of their axis")
        working = np.result_type(dtype, as_float(step.dtype))
    else:
        working = dtype if step.python else np.result_type(dtype, step.dtype)
        if step.dtype.kind == "c" or (not step.python and step.dtype.kind != "f" and working != np.float64):
            raise Refusal("gradient is not supported with this dtype of spacing")

    def gap(start: Expr) -> Expr:
        if isinstance(step, Scalar):
            return cast(step.expression, as_float(step.dtype))
        low, high = (cast(step.at(end), as_float(step.dtype)) for end in (start, start + 1))
        return high - low

    # NumPy treats even coordinates as one spacing, and then a NaN does not spoil the slope at its own point.
    uneven = FALSE
    if isinstance(step, Array):
        differs = graph.reduce((), [index.maximum(extent - 1, 0)], lambda i: apply("not_equal", gap(i), gap(ZERO)), ANY)
        uneven = graph.let(differs.at())

    def element(*at: Expr) -> Expr:
        def item(position: Expr) -> Expr:
            return cast(array.at(*replaced(at, axis, position)), dtype)

        def chord(start: Expr, stop: Expr, run: Expr) -> Expr:
            return cast(cast(item(stop) - item(start), working) / cast(run, working), dtype)

        def parabola(start: Expr, point: int) -> Expr:
            weights = _parabola_weights(gap(start), gap(start + 1), point)
            if point in _EVEN_WEIGHTS:
                weights = [select(uneven, own, even / gap(ZERO)) for own, even in zip(weights, _EVEN_WEIGHTS[point])]
            first, second, third = (
                cast(weight, working) * cast(item(start + k), working) for k, weight in enumerate(weights)
            )
            return cast(first + second + third, dtype)

        i, last = at[axis], extent - 1
        inner = branch(uneven, parabola(i - 1, 1), chord(i - 1, i + 1, gap(ZERO) * 2))
        low = chord(ZERO, ONE, gap(ZERO)) if edge_order == 1 else parabola(ZERO, 0)
        high = chord(last - 1, last, gap(last - 1)) if edge_order == 1 else parabola(last - 2, 2)
        return branch(index.less(i, 1), low, branch(index.less(i, last), inner, high))

    return graph.define(array.shape, element, as_order(graph, "K", array))


@function(np.gradient)
def gradient(graph: Graph, f: Value, *varargs: Value, axis: Value = None, edge_order: Value = 1) -> Value:
    array, order = as_array(graph, f), graph.static(edge_order, "the order at the edges")
    axes, spacings = as_axes(graph, axis, array.rank), varargs or (1.0,)
    shared = len(spacings) == 1 and as_scalar(spacings[0]) is not None
    if array.dtype == BOOL or not (shared or len(spacings) == len(axes)) or order not in (1, 2):
        raise Refusal("gradient is supported on numbers, with one spacing or one for each axis")
    results = tuple(_slopes(graph, array, *pair, order) for pair in zip(axes, spacings * len(axes)))
    return results[0] if len(results) == 1 else results


@function(np.ediff1d)
def ediff1d(graph: Graph, ary: Value, to_end: Value = None, to_begin: Value = None) -> Array:
    array = flattened(with_rank(as_array(graph, ary), 1))
    ends = [[] if end is None else [flattened(with_rank(as_array(graph, end), 1))] for end in (to_begin, to_end)]
    pieces = [*ends[0], _neighbours(graph, np.subtract, array, 0), *ends[1]]
    return concatenate(graph, pieces, dtype=array.dtype) if pieces[1:] else pieces[0]


@function(np.unwrap)
def unwrap(graph: Graph, p: Value, discont: Value = None, axis: Value = -1, *, period: Value = 2 * math.pi) -> Array:
    array, [length, *limits] = as_array(graph, p), as_numbers(period, *[discont] * (discont is not None))
    dtype = result_dtype(array, length)
    if dtype.kind != "f" or array.dtype.kind not in "if" or not array.shape or not all(each.python for each in limits):
        raise Refusal("unwrap is supported on real numbers with a result in floats")
    axis, whole = as_axis(graph, axis, array.rank), cast(length.expression, dtype)
    limit = cast(limits[0].expression, dtype) if limits else whole / 2

    def correction(step: Expr) -> Expr:
        step = cast(step, dtype)
        wrapped = apply("remainder", step + whole / 2, whole) - whole / 2
        wrapped = select(apply("equal", wrapped, -whole / 2) & (step > 0), whole / 2, wrapped)
        return select(apply("absolute", step) < limit, 0, wrapped - step)

    totals = accumulate(graph, np.add, elementwise(graph, correction, diff(graph, array, axis=axis)), axis)

    def element(*at: Expr) -> Expr:
        item = cast(array.at(*at), dtype)
        return branch(index.less(at[axis], 1), item, item + totals.at(*replaced(at, axis, at[axis] - 1)))

    return graph.define(array.shape, element, as_order(graph, "K", array))


def _longer_first(graph: Graph, a: Value, v: Value, mode: Value) -> tuple[Array, Array, bool]:
    first, second = as_array(graph, a), as_array(graph, v)
    if first.rank != 1 or second.rank != 1 or mode not in ("valid", "same", "full"):
        raise Refusal("convolve and correlate are supported on vectors, in the modes valid, same and full")
    graph.check(index.less(0, first.size) & index.less(0, second.size), ValueError("an operand is empty"))
    swapped = graph.decide(index.less(first.size, second.size), "which operand is longer")
    return (second, first, True) if swapped else (first, second, False)


def _slide(graph: Graph, signal: Array, window: Array, mode: str) -> Array:
    length, width, dtype = signal.size, window.size, result_dtype(signal, window)
    working = FLOAT32 if dtype == FLOAT16 else dtype
    count, overhang = {
        "valid": (index.maximum(length - width + 1, 0), ZERO),
        "same": (length, index.divide(width, 2)[0]),
        "full": (length + width - 1, width - 1),
    }[mode]

    def term(i: Expr, k: Expr) -> Expr:
        position = i + k - overhang
        value = apply("multiply", cast(signal.at(position), working), cast(window.at(k), working))
        return (
            value if mode == "valid" else branch(index.less_equal(0, position) & index.less(position, length), value, 0)
        )

    return asarray(graph, graph.reduce([count], [width], term, ADD), dtype)


@function(np.convolve)
def convolve(graph: Graph, a: Value, v: Value, mode: Value = "full") -> Array:
    signal, window, _ = _longer_first(graph, with_rank(as_array(graph, a), 1), with_rank(as_array(graph, v), 1), mode)
    return _slide(graph, signal, flip(graph, window), mode)


@function(np.correlate)
def correlate(graph: Graph, a: Value, v: Value, mode: Value = "valid") -> Array:
    signal, window, swapped = _longer_first(graph, a, conjugate(graph, as_array(graph, v)), mode)
    result = _slide(graph, signal, window, mode)
    return graph.define(result.shape, flip(graph, result).at) if swapped else result
