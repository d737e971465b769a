"""The `math` module. Its functions raise where NumPy's give an infinity or NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from plait.elementary.native import call_loop
from plait.graph.builder import Graph
from plait.graph.errors import Refusal, as_the_program_would
from plait.graph.values import Value
from plait.ir import index
from plait.ir.expression import FLOAT64, INT64, Expr, apply, cast, libm, select
from plait.library.arguments import as_integer
from plait.library.numbers import as_number
from plait.library.operations import c_power
from plait.library.tables import FUNCTIONS, function

_LARGEST_COUNTED = 170  # whose factorial a float still holds
_MOST_EXACT_FACTORIALS = 23
_FROM_C = ("lgamma", "tgamma", "remainder", "nextafter")


def _as_float(graph: Graph, value: Value) -> Expr:
    return cast(as_number(graph, value), FLOAT64)


def _math(op: str, arity: int, graph: Graph, *values: Value) -> Value:
    if op == "hypot" and len(values) > arity:
        values = (_math(op, arity, graph, *values[:-1]), values[-1])
    if op == "log" and len(values) == 2:
        top, bottom = (_as_float(graph, _math(op, 1, graph, value)) for value in values)
        graph.check(apply("not_equal", bottom, 0), ZeroDivisionError("float division by zero"))
        return graph.number(top / bottom)
    if len(values) != arity:
        raise Refusal(f"math's {op} is supported with {arity} argument(s)", array_work=False)
    args = [_as_float(graph, value) for value in values]
    result = c_power(*args) if op == "power" else libm(op, *args) if op in _FROM_C else apply(op, *args)
    if op == "tgamma":  # Python's is exact wherever a float holds the factorial
        for n in range(_MOST_EXACT_FACTORIALS):
            result = select(apply("equal", args[0], n + 1), float(math.factorial(n)), result)
    if op in _DOMAINS:
        graph.check(~_DOMAINS[op](*args), ValueError("math domain error"))
    if op in ("exp", "exp2", "expm1", "sinh", "cosh", "power", "lgamma", "tgamma"):
        finite = apply("isfinite", args[0]) & apply("isfinite", args[-1])
        graph.check(~(finite & apply("isinf", result)), OverflowError("math range error"))
    return graph.number(result)


def _outside_power(base: Expr, exponent: Expr) -> Expr:
    fractional = apply("not_equal", apply("floor", exponent), exponent)
    undefined = select(apply("equal", base, 0), exponent < 0, (base < 0) & fractional)
    return undefined & apply("isfinite", base) & apply("isfinite", exponent)


def _is_pole(x: Expr) -> Expr:
    return (x <= 0) & apply("equal", apply("floor", x), x)


def _has_no_remainder(x: Expr, y: Expr) -> Expr:
    return (apply("isinf", x) | apply("equal", y, 0)) & ~apply("isnan", x) & ~apply("isnan", y)


_DOMAINS: dict[str, Callable[..., Expr]] = {  # where each raises
    "sqrt": lambda x: x < 0,
    "log1p": lambda x: x <= -1,
    "arccosh": lambda x: x < 1,
    "arctanh": lambda x: apply("absolute", x) >= 1,
    "power": _outside_power,
    "lgamma": lambda x: _is_pole(x) & apply("isfinite", x),
    "tgamma": _is_pole,
    **dict.fromkeys(("fmod", "remainder"), _has_no_remainder),
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    **dict.fromkeys(("sin", "cos", "tan"), lambda x: apply("isinf", x)),
    **dict.fromkeys(("arcsin", "arccos"), lambda x: apply("absolute", x) > 1),
}
_UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc fabs isnan isinf isfinite"
for _name in (*_UNARY.split(), "degrees", "radians", "asin", "acos", "atan", "asinh", "acosh", "atanh"):
    FUNCTIONS[getattr(math, _name)] = functools.partial(_math, f"arc{_name[1:]}" if _name[0] == "a" else _name, 1)
for _name, _op in {
    "atan2": "arctan2",
    "pow": "power",
    "hypot": "hypot",
    "copysign": "copysign",
    "fmod": "fmod",
    "remainder": "remainder",
    "nextafter": "nextafter",
}.items():
    FUNCTIONS[getattr(math, _name)] = functools.partial(_math, _op, 2)
FUNCTIONS[math.lgamma], FUNCTIONS[math.gamma] = (functools.partial(_math, op, 1) for op in ("lgamma", "tgamma"))


@function(math.modf)
def modf(graph: Graph, x: Value, /) -> tuple[Value, ...]:
    return tuple(graph.number(apply(op, _as_float(graph, x))) for op in ("fractional_part", "trunc"))


@function(math.frexp)
def frexp(graph: Graph, x: Value, /) -> tuple[Value, Value]:
    value = _as_float(graph, x)
    return graph.number(apply("mantissa", value)), graph.number(cast(apply("exponent", value), INT64))


@function(math.isclose)
def isclose(graph: Graph, a: Value, b: Value, *, rel_tol: Value = 1e-9, abs_tol: Value = 0.0) -> Value:
    x, y, relative, absolute = (_as_float(graph, value) for value in (a, b, rel_tol, abs_tol))
    graph.check(~((relative < 0) | (absolute < 0)), ValueError("tolerances must be non-negative"))
    gap = apply("absolute", y - x)
    near = (gap <= apply("absolute", relative * y)) | (gap <= apply("absolute", relative * x)) | (gap <= absolute)
    return graph.number(apply("equal", x, y) | (near & ~apply("isinf", x) & ~apply("isinf", y)))


@function(math.gcd)
def gcd(graph: Graph, a: Value, b: Value, /) -> Value:
    [result] = call_loop("numpy", "gcd", [as_integer(graph, a), as_integer(graph, b)], INT64.char)
    result = graph.let(result)
    graph.check(result >= 0, None)
    return graph.number(result)


@function(math.isqrt)
def isqrt(graph: Graph, n: Value, /) -> Value:
    square = as_integer(graph, n)
    graph.check(index.less_equal(0, square), ValueError("isqrt() argument must be nonnegative"))
    # Rounding the square to a float can only carry its root up to the next whole number.
    root = graph.let(cast(apply("sqrt", cast(square, FLOAT64)), INT64))
    return graph.number(select(apply("multiply", root, root) > square, root - 1, root))


def _of_known_integers(original: Callable[..., int], graph: Graph, *args: Value) -> int:
    known = graph.static(args, f"the argument of {original.__name__}")
    if not all(type(each) is int and each <= _LARGEST_COUNTED for each in known):
        raise Refusal(f"{original.__name__} of large numbers is found in Python", array_work=False)
    with as_the_program_would():
        return original(*known)


for _original in (math.factorial, math.comb, math.perm):
    FUNCTIONS[_original] = functools.partial(_of_known_integers, _original)
