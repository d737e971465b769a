"""Norms of vectors and matrices, apart from those that need singular values."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.expression import FLOAT64, Expr, apply, branch, cast
from plait.library.arguments import as_array, as_axes, as_flag
from plait.library.broadcasting import elementwise
from plait.library.complex_numbers import squared_magnitude
from plait.library.reductions import reduce_ufunc
from plait.library.tables import function
from plait.library.ufuncs import as_float, call_ufunc, uniform_power
from plait.library.views import drop_axes

_OF_MAGNITUDES = {1: np.add, np.inf: np.maximum, -np.inf: np.minimum}


def _of_any_order(graph: Graph, sizes: Array, order: Expr, axis: Value, keepdims: Value) -> Value:
    """A float such as `np.inf` may be known only at run time, so one pass finds the extreme and the sum of powers."""
    power, root = cast(order, sizes.dtype), cast(1 / order, sizes.dtype)
    infinite, counts, sign = apply("isinf", order), apply("equal", order, 0), apply("sign", power)

    def term(size: Expr) -> Expr:
        return branch(infinite | counts, cast(apply("not_equal", size, 0), size.dtype), uniform_power(size, power))

    def finish(extreme: Expr, total: Expr) -> Expr:
        return branch(infinite, extreme * sign, branch(counts, total, uniform_power(total, root)))

    extreme = reduce_ufunc(
        graph, np.maximum, elementwise(graph, lambda size: size * sign, sizes), axis, keepdims=keepdims
    )
    total = reduce_ufunc(graph, np.add, elementwise(graph, term, sizes), axis, keepdims=keepdims)
    return elementwise(graph, finish, as_array(graph, extreme), as_array(graph, total))


def _of_vectors(graph: Graph, array: Array, order: Value, axes: Value, keepdims: Value) -> Value:
    if order is None or (type(order) in (int, float) and order == 2):
        squares = elementwise(graph, lambda item: squared_magnitude(cast(item, as_float(item.dtype))), array)
        return call_ufunc(graph, np.sqrt, reduce_ufunc(graph, np.add, squares, axes, keepdims=keepdims))
    number, sizes = as_scalar(order), _magnitudes(graph, array)
    if number is None or not number.python:
        raise Refusal("the order of a vector norm must be a Python number")
    if not isinstance(order, Scalar) and order in _OF_MAGNITUDES:
        return reduce_ufunc(graph, _OF_MAGNITUDES[order], sizes, axes, keepdims=keepdims)
    return _of_any_order(graph, sizes, cast(number.expression, FLOAT64), axes, keepdims)


def _magnitudes(graph: Graph, array: Array) -> Array:
    if graph.facts.decide(index.less(0, array.size)) is False:
        raise Refusal("this norm is not supported on an empty array")
    return as_array(graph, elementwise(graph, lambda item: apply("absolute", cast(item, as_float(item.dtype))), array))


def _as_order(graph: Graph, order: Value) -> Value:
    return graph.static(order, "the order of a norm") if getattr(order, "type", None) is int else order


@function(np.linalg.norm)
def norm(graph: Graph, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array, order = as_array(graph, x), _as_order(graph, ord)
    axes = as_axes(graph, axis, array.rank)
    if len(axes) == 1 or (order is None and axis is None):
        return _of_vectors(graph, array, order, axis, keepdims)
    if len(axes) != 2:
        raise Invalid(ValueError("Improper number of dimensions to norm."))
    if order is None or order in ("fro", "f"):
        return _of_vectors(graph, array, None, axes, keepdims)
    if order not in (1, -1, np.inf, -np.inf):
        raise Refusal("this norm of a matrix is not supported")
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    sums = reduce_ufunc(graph, np.add, _magnitudes(graph, array), summed, keepdims=True)
    result = reduce_ufunc(graph, np.maximum if order > 0 else np.minimum, sums, compared, keepdims=True)
    return result if as_flag(graph, keepdims) else graph.result(drop_axes(result, axes))


@function(np.linalg.vector_norm)
def vector_norm(graph: Graph, x: Value, /, *, axis: Value = None, keepdims: Value = False, ord: Value = 2) -> Value:
    return _of_vectors(graph, as_array(graph, x), _as_order(graph, ord), axis, keepdims)


@function(np.linalg.matrix_norm)
def matrix_norm(graph: Graph, x: Value, /, *, keepdims: Value = False, ord: Value = "fro") -> Value:
    return norm(graph, x, ord, (-2, -1), keepdims)
