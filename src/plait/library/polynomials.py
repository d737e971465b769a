"""Polynomials and orthogonal series, each evaluated in the order of operations that NumPy uses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.expression import FLOAT64, INT64, ONE, ZERO, DType, Expr, apply, branch, cast, constant
from plait.library.arguments import as_array, as_extent, as_flag, as_integer, as_order, concatenate
from plait.library.loops import Carried, each_index, put
from plait.library.scans import accumulate
from plait.library.striding import flip
from plait.library.tables import function, function_named
from plait.library.ufuncs import as_float, as_operand, result_dtype
from plait.library.views import permute

_LONGEST_UNROLLED = 16
State = Sequence[Expr]


def _recurrence(
    graph: Graph, points: Array, dtype: DType, count: Expr, start: Callable[[Expr], State],
    step: Callable[[State, Expr, Expr], State], finish: Callable[[State, Expr], Expr],
) -> Value:  # fmt: skip
    """At each point, `step(state, point, k)` for k below `count`."""
    order = as_order(graph, "K", points)

    def unrolled(*at: Expr) -> Expr:
        point = cast(points.at(*at), dtype)
        state = start(point)
        for k in range(count.value):
            state = step(state, point, constant(k))
        return finish(state, point)

    if count.is_constant and count.value <= _LONGEST_UNROLLED:
        return graph.result(graph.define(points.shape, unrolled, order))
    result = graph.empty(points.shape, dtype, order)
    points, values = permute(points, order), permute(result, order)
    with each_index(graph, points.shape, independent=True) as at:
        point = graph.let(cast(points.at(*at), dtype))
        cells = [Carried(graph, value) for value in start(point)]
        with graph.loop(count) as k:
            for cell, value in zip(cells, step([cell.get() for cell in cells], point, k)):
                cell.set(value)
        put(graph, values, at, finish([cell.get() for cell in cells], point))
    return graph.result(result)


def _as_coefficients(graph: Graph, value: Value, least: int = 1) -> Array:
    array = as_array(graph, value)
    if array.rank != 1 or not graph.decide(index.less_equal(least, array.size), "the degree of a polynomial"):
        raise Refusal(f"this is supported with a vector of {least} or more coefficients")
    return array


def _horner(graph: Graph, highest_first: Array, points: Array, dtype: DType) -> Value:
    def step(state: State, point: Expr, k: Expr) -> State:
        return [apply("add", apply("multiply", state[0], point), cast(highest_first.at(k), dtype))]

    return _recurrence(
        graph, points, dtype, highest_first.size, lambda _: [constant(0, dtype)], step, lambda state, _: state[0]
    )


@function(np.polyval)
def polyval(graph: Graph, p: Value, x: Value) -> Value:
    coefficients, points = _as_coefficients(graph, p), as_array(graph, x)
    return _horner(graph, coefficients, points, result_dtype(coefficients, points))


def _series_dtype(graph: Graph, coefficients: Array, x: Value) -> DType:
    return result_dtype(graph.empty([ZERO], as_float(coefficients.dtype)), as_operand(graph, x))


@function_named("numpy.polynomial.polynomial.polyval")
def power_series(graph: Graph, x: Value, c: Value) -> Value:
    coefficients = _as_coefficients(graph, c)
    return _horner(graph, flip(graph, coefficients), as_array(graph, x), _series_dtype(graph, coefficients, x))


def _clenshaw(is_legendre: bool, graph: Graph, x: Value, c: Value) -> Value:
    coefficients = _as_coefficients(graph, c, 2)
    dtype, last = _series_dtype(graph, coefficients, x), coefficients.size - 1

    def term(position: Expr) -> Expr:
        return cast(coefficients.at(position), dtype)

    def step(state: State, point: Expr, k: Expr) -> State:
        (low, high), degree = state, cast(last - k, FLOAT64)
        if not is_legendre:
            return term(last - 2 - k) - high, low + high * (2 * point)
        return term(last - 2 - k) - high * cast((degree - 1) / degree, dtype), low + high * point * cast(
            (2 * degree - 1) / degree, dtype
        )

    return _recurrence(
        graph,
        as_array(graph, x),
        dtype,
        last - 1,
        lambda _: (term(last - 1), term(last)),
        step,
        lambda state, point: state[0] + state[1] * point,
    )


function_named("numpy.polynomial.chebyshev.chebval")(functools.partial(_clenshaw, False))
function_named("numpy.polynomial.legendre.legval")(functools.partial(_clenshaw, True))


@function(np.polyder)
def polyder(graph: Graph, p: Value, m: Value = 1) -> Array:
    array, times = _as_coefficients(graph, p, 0), graph.static(m, "the order of a derivative")
    if type(times) is not int or not 0 <= times <= _LONGEST_UNROLLED:
        raise Refusal(f"polyder is supported for orders up to {_LONGEST_UNROLLED}")
    dtype = np.result_type(array.dtype, INT64)

    def derived(old: Array) -> Array:
        degree = index.maximum(old.size - 1, 0)
        return graph.define([degree], lambda i: apply("multiply", cast(old.at(i), dtype), cast(degree - i, dtype)))

    return functools.reduce(lambda old, _: derived(old), range(times), array)


@function(np.polyint)
def polyint(graph: Graph, p: Value) -> Array:
    array = _as_coefficients(graph, p, 0)
    dtype = np.result_type(array.dtype, FLOAT64)
    terms = graph.define(array.shape, lambda i: cast(array.at(i), dtype) / cast(array.size - i, dtype))
    return concatenate(graph, [terms, graph.define([ONE], lambda _: constant(0, dtype))], 0, dtype)


@function(np.vander)
def vander(graph: Graph, x: Value, N: Value = None, increasing: Value = False) -> Array:
    points = as_array(graph, x)
    if points.rank != 1:
        raise Invalid(ValueError("x must be a one-dimensional array or sequence."))
    dtype, count = (
        np.result_type(points.dtype, INT64),
        points.size if N is None else as_extent(graph, as_integer(graph, N)),
    )
    # The products start from the points, as 1 times an infinite complex number is NaN.
    factors = graph.define([points.size, index.maximum(count - 1, 0)], lambda i, _: cast(points.at(i), dtype))
    products, one = as_array(graph, accumulate(graph, np.multiply, factors, 1, dtype)), constant(1, dtype)
    powers = graph.define([points.size, count], lambda i, k: branch(index.less(k, 1), one, products.at(i, k - 1)))
    return powers if as_flag(graph, increasing) else graph.define(powers.shape, flip(graph, powers, 1).at)
