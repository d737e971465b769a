"""Python's own `complex` at run time, and the `cmath` module. They raise where NumPy gives an infinity or NaN."""

from __future__ import annotations

import cmath
import functools
import math
import sys

from plait.elementary import complex_numbers
from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Value, as_scalar
from plait.ir.expression import COMPLEX128, FLOAT64, Expr, apply, branch, cast, complex_of, constant, imag, real, select
from plait.library.tables import FUNCTIONS, function

OPERATORS = ("add", "subtract", "multiply", "divide", "power", "equal", "not_equal")
_LARGEST_WHOLE_EXPONENT = 100  # up to here Python multiplies
_MIXES_MODES = sys.version_info >= (3, 14)  # a real operand is no longer made complex first


def _divide(graph: Graph, z: Expr, w: Expr) -> Expr:
    graph.check(~complex_numbers.is_zero(w), ZeroDivisionError("complex division by zero"))
    first, second, bottom = complex_numbers.smith(z, w)
    return complex_of(first / bottom, second / bottom)


def _polar_power(z: Expr, w: Expr) -> Expr:
    size, angle, turns = apply("absolute", z), apply("arctan2", imag(z), real(z)), apply("not_equal", imag(w), 0)
    length = apply("power", size, real(w)) / select(turns, apply("exp", angle * imag(w)), 1)
    angle = angle * real(w) + select(turns, imag(w) * apply("log", size), -0.0)
    return complex_of(length * apply("cos", angle), length * apply("sin", angle))


def _power(graph: Graph, z: Expr, w: Expr) -> Expr:
    limit = _LARGEST_WHOLE_EXPONENT
    if w.is_constant and w.value in range(-limit, limit + 1):
        result = complex_numbers.whole_power(z, abs(int(w.value.real)))
        result = graph.let(result if w.value.real > 0 else _divide(graph, constant(1, z.dtype), graph.let(result)))
    else:
        undefined = complex_numbers.is_zero(z) & ((real(w) < 0) | apply("not_equal", imag(w), 0))
        graph.check(~undefined, ZeroDivisionError("zero to a negative or complex power"))
        is_whole = apply("equal", w, cast(apply("rint", real(w)), w.dtype)) & (apply("absolute", real(w)) <= limit)
        result = graph.let(branch(is_whole | complex_numbers.is_zero(z), apply("power", z, w), _polar_power(z, w)))
    graph.check(~apply("isinf", result), OverflowError("complex exponentiation"))
    return result


def binary(graph: Graph, op: str, left: Expr, right: Expr) -> Expr:
    z, w = (cast(cast(each, COMPLEX128 if each.dtype.kind == "c" else FLOAT64), COMPLEX128) for each in (left, right))
    if op not in OPERATORS:
        raise Invalid(TypeError(f"{op} is not supported for complex numbers"))
    if _MIXES_MODES and (left.dtype != right.dtype or op in ("multiply", "divide", "power")):
        raise Refusal("this version of Python has other rules for complex arithmetic", array_work=False)
    if op in ("divide", "power"):
        return (_divide if op == "divide" else _power)(graph, z, w)
    return complex_numbers.plain_multiply(z, w) if op == "multiply" else apply(op, z, w)


def unary(graph: Graph, op: str, z: Expr) -> Expr:
    if op == "invert":
        raise Invalid(TypeError("bad operand type for unary ~: 'complex'"))
    result = apply(op, z)
    if op == "absolute":
        graph.check(~(apply("isfinite", z) & apply("isinf", result)), OverflowError("absolute value too large"))
    return result


def _number(value: Value) -> Expr:
    scalar = as_scalar(value)
    if scalar is None:
        raise Refusal("only numbers are made complex in compiled code", array_work=False)
    return cast(scalar.expression, COMPLEX128)


@function(complex)
def make_complex(graph: Graph, real: Value = 0, imag: Value = None) -> Value:
    if imag is None:
        return graph.number(_number(real))
    if any(getattr(as_scalar(part), "dtype", COMPLEX128).kind == "c" for part in (real, imag)):
        raise Refusal("complex() is supported with one number, or with two real ones", array_work=False)
    return graph.number(complex_of(*(apply("real", _number(part)) for part in (real, imag))))


def _cmath(op: str, graph: Graph, value: Value, /) -> Value:
    z, outside = _number(value), ValueError("math domain error")
    result = graph.let(apply(op, z))
    if op == "log":
        graph.check(~complex_numbers.is_zero(z), outside)
    elif op == "exp":
        graph.check(~(apply("isinf", imag(z)) & (real(z) > -math.inf)), outside)
        graph.check(~(apply("isfinite", z) & apply("isinf", result)), OverflowError("math range error"))
    return graph.number(result)


for _name in ("exp", "log", "sqrt", "isnan", "isinf", "isfinite"):
    FUNCTIONS[getattr(cmath, _name)] = functools.partial(_cmath, _name)


@function(cmath.phase)
def phase(graph: Graph, value: Value, /) -> Value:
    return graph.number(apply("arctan2", imag(_number(value)), real(_number(value))))
