"""Functions that NumPy composes from ufuncs, element by element."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar, is_static
from plait.ir import index
from plait.ir.expression import FLOAT64, Expr, all_of, apply, cast, complex_of, constant, imag, part_dtype, real, select
from plait.library.arguments import as_array, as_flag, as_order
from plait.library.broadcasting import elementwise
from plait.library.creation import asarray
from plait.library.operations import is_known_ufunc
from plait.library.protocols import operate
from plait.library.reductions import reduce_ufunc
from plait.library.tables import FUNCTIONS, function, method
from plait.library.ufuncs import as_float, as_operand, assign, call_ufunc


@method("outer", np.ufunc)
def outer(graph: Graph, ufunc: np.ufunc, A: Value, B: Value, /, *, out: Value = None, dtype: Value = None) -> Value:
    left, right = as_array(graph, A), as_array(graph, B)
    if ufunc.nin != 2 or not is_known_ufunc(ufunc):
        raise Refusal(f"{ufunc.__name__}.outer is not supported")
    spread = left.view([*left.shape, *[constant(1)] * right.rank], lambda *at: at[: left.rank])
    return call_ufunc(graph, ufunc, spread, right, out=out, dtype=dtype)


def _is_infinity(sign: int, graph: Graph, x: Value) -> Value:
    return elementwise(graph, lambda item: apply("equal", cast(item, FLOAT64), sign * math.inf), as_array(graph, x))


FUNCTIONS[np.isposinf], FUNCTIONS[np.isneginf] = functools.partial(_is_infinity, 1), functools.partial(_is_infinity, -1)


@function(np.sinc)
def sinc(graph: Graph, x: Value) -> Value:
    def element(item: Expr) -> Expr:
        angle = cast(item, as_float(item.dtype)) * math.pi
        return select(apply("equal", angle, 0), 1, apply("sin", angle) / angle)

    return elementwise(graph, element, as_array(graph, x))


@function(np.nan_to_num)
def nan_to_num(
    graph: Graph, x: Value, copy: Value = True, nan: Value = 0.0, posinf: Value = None, neginf: Value = None
) -> Value:
    array = as_array(graph, x)
    largest = float(np.finfo(as_float(array.dtype)).max)
    given = (nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)
    fills = [cast(scalar.expression, part_dtype(array.dtype)) for scalar in map(as_scalar, given) if scalar is not None]
    in_place = not as_flag(graph, copy)
    if len(fills) < len(given) or (in_place and not isinstance(x, Array)):
        raise Refusal("nan_to_num is supported with numbers as replacements, and in place only on an array")

    def mended(item: Expr) -> Expr:
        if item.dtype.kind == "c":
            return complex_of(mended(real(item)), mended(imag(item)))
        if item.dtype.kind != "f":
            return item
        return select(apply("isnan", item), fills[0], select(apply("isinf", item), select(item > 0, *fills[1:]), item))

    result = graph.define(array.shape, lambda *at: mended(array.at(*at)), as_order(graph, "K", array))
    if in_place:
        result = assign(graph, array, result) if array.dtype.kind in "fc" else array
    return graph.result(result)


def _or_both_nan(graph: Graph, same: Value, x: Value, y: Value, equal_nan: Value) -> Value:
    if not as_flag(graph, equal_nan):
        return same
    both = call_ufunc(graph, np.bitwise_and, call_ufunc(graph, np.isnan, x), call_ufunc(graph, np.isnan, y))
    return call_ufunc(graph, np.bitwise_or, same, both)


@function(np.isclose)
def isclose(
    graph: Graph, a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False
) -> Value:
    x, y = as_operand(graph, a), as_operand(graph, b)
    y = (
        asarray(graph, y, as_float(y.dtype))
        if isinstance(y, Array)
        else Scalar(cast(y.expression, as_float(y.dtype)), y.python)
    )
    # Python's operators, unlike ufuncs, leave Python numbers free to adopt an array's dtype later.
    distance = operate(abs, graph, operate(operator.sub, graph, x, y))
    relative = operate(operator.mul, graph, as_operand(graph, rtol), operate(abs, graph, y))
    near = call_ufunc(graph, np.less_equal, distance, operate(operator.add, graph, as_operand(graph, atol), relative))
    near = call_ufunc(graph, np.bitwise_and, near, call_ufunc(graph, np.isfinite, y))
    return _or_both_nan(
        graph, call_ufunc(graph, np.bitwise_or, near, call_ufunc(graph, np.equal, x, y)), x, y, equal_nan
    )


def _all(graph: Graph, conditions: Value) -> Value:
    return graph.number(reduce_ufunc(graph, np.logical_and, conditions, None).expression)


@function(np.allclose)
def allclose(
    graph: Graph, a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False
) -> Value:
    return _all(graph, isclose(graph, a, b, rtol, atol, equal_nan))


@function(np.array_equal)
def array_equal(graph: Graph, a1: Value, a2: Value, equal_nan: Value = False) -> Value:
    if isinstance(a1, list | tuple) or isinstance(a2, list | tuple):
        raise Refusal("array_equal is not supported on sequences")  # a ragged one is unequal, not an error
    x, y = as_array(graph, a1), as_array(graph, a2)
    if x.rank != y.rank or not graph.decide(all_of(map(index.equal, x.shape, y.shape)), "whether the shapes are equal"):
        return False
    return _all(graph, _or_both_nan(graph, call_ufunc(graph, np.equal, x, y), x, y, equal_nan))


@function(np.array_equiv)
def array_equiv(graph: Graph, a1: Value, a2: Value) -> Value:
    if isinstance(a1, list | tuple) or isinstance(a2, list | tuple):
        raise Refusal("array_equiv is not supported on sequences")
    x, y = as_array(graph, a1), as_array(graph, a2)
    fits = (index.equal(m, n) | index.equal(m, 1) | index.equal(n, 1) for m, n in zip(x.shape[::-1], y.shape[::-1]))
    return graph.decide(all_of(fits), "whether the shapes broadcast") and _all(graph, call_ufunc(graph, np.equal, x, y))


function(np.fix)(lambda graph, x, out=None: call_ufunc(graph, np.trunc, x, out=out))


@function(np.isscalar)
def isscalar(graph: Graph, element: Value) -> bool:
    if not (is_static(element) or isinstance(element, Array | Scalar | list | tuple)):
        raise Refusal("isscalar is supported on numbers, arrays and sequences", array_work=False)
    return isinstance(element, Scalar) or (is_static(element) and np.isscalar(element))
