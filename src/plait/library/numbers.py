"""Python's own numbers at run time: checked 64-bit ints, and floats that raise."""

from __future__ import annotations

import functools
import math

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import PYTHON_DTYPES, Array, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.bounds import fits_int64, interval
from plait.ir.expression import (
    BOOL,
    COMPARISONS,
    FLOAT64,
    INT64,
    ONE,
    TRUE,
    ZERO,
    Expr,
    Variable,
    apply,
    cast,
    constant,
    terms,
)
from plait.library import python_complex
from plait.library.arguments import describe
from plait.library.operations import c_power
from plait.library.tables import FUNCTIONS, function, method

_LONGEST_POLYNOMIAL = 12
_LONGEST_LIST = 8  # each length is compiled in
_EXACT_IN_FLOAT = 2**53


def checked(graph: Graph, op: str, left: Expr, right: Expr) -> Expr:
    """add, subtract or multiply on Python ints."""
    result = left + right if op == "add" else left - right if op == "subtract" else left * right
    if not fits_int64(result):
        graph.facts.assume_moderate(result)
    if not fits_int64(result):
        graph.check(~apply(f"{op}_overflows", left, right), None)
    parts = terms(result)
    return result if len(parts) + max(map(len, parts), default=0) <= _LONGEST_POLYNOMIAL else apply(op, left, right)


def _within(value: Expr, limit: int) -> Expr:
    low, high = interval(value)
    return TRUE if -limit <= low and high <= limit else (value >= -limit) & (value <= limit)


def _integer_power(graph: Graph, base: Expr, exponent: Expr) -> Expr:
    if not exponent.is_constant:
        size = apply("power", apply("absolute", cast(base, FLOAT64)), cast(exponent, FLOAT64))
        graph.check(size < 2.0**63 - 2.0**20, None)
        return apply("power", base, exponent)
    if exponent.value < 2:
        return base if exponent.value else ONE
    root = _integer_power(graph, base, index.divide(exponent, 2)[0])
    square = checked(graph, "multiply", root, root)
    return checked(graph, "multiply", square, base) if exponent.value % 2 else square


def compare_integers(op: str, left: Expr, right: Expr) -> Expr:
    if op in ("equal", "not_equal"):
        return index.equal(left, right) if op == "equal" else ~index.equal(left, right)
    rule = index.less_equal if op.endswith("equal") else index.less
    return rule(left, right) if op.startswith("less") else rule(right, left)


def _on_integers(graph: Graph, op: str, left: Expr, right: Expr) -> Expr:
    if op in COMPARISONS:
        return compare_integers(op, left, right)
    if op in ("add", "subtract", "multiply"):
        return checked(graph, op, left, right)
    if op in ("floor_divide", "remainder"):
        for operand in (left, -left, right):
            graph.facts.adopt(index.less_equal(0, operand) if isinstance(operand, Variable) else TRUE)
        graph.check(~index.equal(right, 0), ZeroDivisionError("integer division or modulo by zero"))
        graph.check(~(index.equal(left, -(2**63)) & index.equal(right, -1)), None)
        return index.divide(left, right)[op == "remainder"]
    if op == "divide":
        graph.check(_within(left, _EXACT_IN_FLOAT) & _within(right, _EXACT_IN_FLOAT), None)
    elif op == "power":
        natural = index.less_equal(0, right)
        if graph.facts.decide(natural) is not False:
            graph.check(natural, None)
            return _integer_power(graph, left, right)
    else:
        if op.endswith("shift"):
            graph.check(index.less_equal(0, right), ValueError("negative shift count"))
        if op == "left_shift":
            graph.check(apply("equal", apply("right_shift", apply(op, left, right), right), left), None)
        return apply(op, left, right)
    return _on_floats(graph, op, cast(left, FLOAT64), cast(right, FLOAT64))


def _on_floats(graph: Graph, op: str, left: Expr, right: Expr) -> Expr:
    if op.startswith("bitwise") or op.endswith("shift"):
        raise Invalid(TypeError("unsupported operand type for a bit operation: 'float'"))
    if op in ("divide", "floor_divide", "remainder"):
        graph.check(apply("not_equal", right, 0), ZeroDivisionError("float division by zero"))
    result = apply(op, left, right)
    if op == "power":
        result = c_power(left, right)
        finite = apply("isfinite", left) & apply("isfinite", right)
        graph.check(~((right < 0) & apply("equal", left, 0) & finite), ZeroDivisionError("zero to a negative power"))
        graph.check(~(apply("not_equal", apply("floor", right), right) & (left < 0) & finite), None)  # complex
        graph.check(~(finite & apply("isinf", result)), OverflowError("Numerical result out of range"))
    return result


def binary(graph: Graph, op: str, first: Scalar, second: Scalar) -> Value:
    """An operator, named after its ufunc, on two Python numbers."""
    left, right = first.expression, second.expression
    if complex in (first.type, second.type):
        return graph.number(python_complex.binary(graph, op, left, right))
    if left.dtype == right.dtype == BOOL and op.startswith("bitwise"):
        return graph.number(apply(op, left, right))
    if FLOAT64 not in (left.dtype, right.dtype):
        return graph.number(_on_integers(graph, op, cast(left, INT64), cast(right, INT64)))
    for operand in (left, right):
        if op in COMPARISONS and operand.dtype == INT64:
            graph.check(_within(operand, _EXACT_IN_FLOAT), None)
    return graph.number(_on_floats(graph, op, cast(left, FLOAT64), cast(right, FLOAT64)))


def unary(graph: Graph, op: str, operand: Scalar) -> Value:
    if operand.type is complex:
        return graph.number(python_complex.unary(graph, op, operand.expression))
    if operand.dtype == FLOAT64:
        if op == "invert":
            raise Invalid(TypeError("bad operand type for unary ~: 'float'"))
        return graph.number(apply(op, operand.expression))
    value = cast(operand.expression, INT64)
    if op in ("positive", "invert"):
        return graph.number(value if op == "positive" else -value - 1)
    negated = checked(graph, "subtract", ZERO, value)
    return graph.number(negated if op == "negative" else index.maximum(value, negated))


def as_number(graph: Graph, value: Value) -> Expr:
    if isinstance(value, Array) and not value.shape:
        return graph.let(value.at())
    scalar = as_scalar(value)
    if scalar is None:
        raise Refusal(f"{describe(value)} is used as a number", array_work=isinstance(value, Array))
    return scalar.expression


@method("item", Array, Scalar)
def item(graph: Graph, a: Value) -> Value:
    if isinstance(a, Array):
        graph.check(index.equal(a.size, 1), ValueError("can only convert an array of size 1 to a Python scalar"))
        a = graph.scalar(a.at(*[ZERO] * a.rank))
    if a.dtype.kind in "iu":
        return to_integer("trunc", graph, a)
    return graph.number(cast(a.expression, PYTHON_DTYPES[type(a.dtype.type().item())]))


@method("tolist", Array, Scalar)
def tolist(graph: Graph, a: Value) -> Value:
    if not isinstance(a, Array) or not a.shape:
        return item(graph, a)
    if a.rank > 1 or not graph.decide(index.less_equal(a.size, _LONGEST_LIST), "the length of a list"):
        raise Refusal(f"tolist is supported on vectors of up to {_LONGEST_LIST} elements")
    count = graph.static(graph.number(a.size), "the length of a list")
    return [item(graph, graph.scalar(a.at(constant(k)))) for k in range(count)]


def to_integer(rounding: str, graph: Graph, value: Value = 0, /) -> Value:
    number = as_number(graph, value)
    if number.dtype.kind == "f":
        number = cast(apply(rounding, number), FLOAT64)
        graph.check(~apply("isnan", number), ValueError("cannot convert float NaN to integer"))
        graph.check(~apply("isinf", number), OverflowError("cannot convert float infinity to integer"))
        graph.check(apply("absolute", number) < 2.0**63, None)
    elif number.dtype.kind == "u" and number.dtype.itemsize == 8:
        graph.check(number < 2**63, None)
    return graph.number(cast(number, INT64))


for _original, _rounding in {
    int: "trunc",
    math.trunc: "trunc",
    math.floor: "floor",
    math.ceil: "ceil",
    round: "rint",
}.items():
    FUNCTIONS[_original] = functools.partial(to_integer, _rounding)


@function(float)
def to_float(graph: Graph, value: Value = 0.0, /) -> Value:
    if isinstance(value, str):  # such as "inf"
        with as_the_program_would():
            return float(value)
    return graph.number(cast(as_number(graph, value), FLOAT64))
