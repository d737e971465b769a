"""Differences, integrals, polynomials and convolutions, each in the order of operations that NumPy uses."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Value, as_scalar
from plait.ir import index
from plait.ir.combiner import ADD
from plait.ir.expression import BOOL, FLOAT16, FLOAT32, ONE, ZERO, Expr, apply, branch, cast, constant
from plait.library.arguments import LONGEST_LITERAL, as_array, as_axes, as_axis, as_order, replaced
from plait.library.broadcasting import stretch
from plait.library.complex_numbers import conjugate
from plait.library.creation import asarray
from plait.library.indexing import slice_along
from plait.library.joining import concatenate
from plait.library.loops import Carried, each_index, put
from plait.library.reductions import reduce_ufunc
from plait.library.tables import function
from plait.library.ufuncs import as_float, call_ufunc, result_dtype
from plait.library.views import along_axis, flip, permute, with_rank

_LONGEST_UNROLLED = 16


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


@function(np.trapezoid)
def trapezoid(graph: Graph, y: Value, x: Value = None, dx: Value = 1.0, axis: Value = -1) -> Value:
    heights, widths, number = as_array(graph, y), dx, graph.static(axis, "the axis")
    if not (isinstance(number, int) and -heights.rank <= number < heights.rank):
        raise Refusal("trapezoid is supported along one axis of an array")
    if x is not None:
        points = as_array(graph, x)
        points = along_axis(points, number % heights.rank, heights.rank) if points.rank == 1 else points
        widths = diff(graph, points, axis=number)
    areas = call_ufunc(graph, np.multiply, widths, _neighbours(graph, np.add, heights, number))
    return reduce_ufunc(graph, np.add, call_ufunc(graph, np.divide, areas, 2.0), number)


def _slopes(graph: Graph, array: Array, axis: int, spacing: Value) -> Array:
    step, extent, dtype = as_scalar(spacing), array.shape[axis], as_float(array.dtype)
    if step is None:
        raise Refusal("gradient is supported with uniform spacing")
    graph.check(index.less(1, extent), ValueError("the array is too small to calculate a numerical gradient"))
    working = dtype if step.python else np.result_type(dtype, step.dtype)
    if not step.python and step.dtype.kind != "f" and working != np.float64:
        raise Refusal("gradient is not supported with this dtype of spacing")
    width = cast(step.expression, working)

    def element(*at: Expr) -> Expr:
        def slope(start: Expr, stop: Expr, run: Expr) -> Expr:
            low, high = (cast(array.at(*replaced(at, axis, end)), dtype) for end in (start, stop))
            return cast(cast(high - low, working) / run, dtype)

        i = at[axis]
        rest = branch(index.less(i, extent - 1), slope(i - 1, i + 1, width * 2), slope(extent - 2, extent - 1, width))
        return branch(index.less(i, 1), slope(ZERO, ONE, width), rest)

    return graph.define(array.shape, element, as_order(graph, "K", array))


@function(np.gradient)
def gradient(graph: Graph, f: Value, *varargs: Value, axis: Value = None) -> Value:
    array = as_array(graph, f)
    axes = as_axes(graph, axis, array.rank)
    spacings = varargs or (1.0,)
    if array.dtype == BOOL or len(spacings) not in (1, len(axes)):
        raise Refusal("gradient is supported on numbers, with one spacing or one for each axis")
    results = tuple(_slopes(graph, array, *pair) for pair in zip(axes, spacings * len(axes)))
    return results[0] if len(results) == 1 else results


@function(np.polyval)
def polyval(graph: Graph, p: Value, x: Value) -> Value:
    coefficients, points = as_array(graph, p), as_array(graph, x)
    if coefficients.rank != 1 or not graph.decide(index.less(0, coefficients.size), "the dtype of a polynomial"):
        raise Refusal("polyval is supported with a vector of coefficients")
    dtype, order = result_dtype(coefficients, points), as_order(graph, "K", points)

    def horner(total: Expr, point: Expr, k: Expr) -> Expr:
        return apply("add", apply("multiply", total, cast(point, dtype)), cast(coefficients.at(k), dtype))

    def unrolled(*at: Expr) -> Expr:
        total = constant(0, dtype)
        for k in range(coefficients.size.value):
            total = horner(total, points.at(*at), constant(k))
        return total

    if coefficients.size.is_constant and coefficients.size.value <= _LONGEST_UNROLLED:
        return graph.result(graph.define(points.shape, unrolled, order))
    result = graph.empty(points.shape, dtype, order)
    points, values = permute(points, order), permute(result, order)
    with each_index(graph, points.shape, independent=True) as at:
        point, total = graph.let(points.at(*at)), Carried(graph, constant(0, dtype))
        with graph.loop(coefficients.size) as k:
            total.set(horner(total.get(), point, k))
        put(graph, values, at, total.get())
    return graph.result(result)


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
