"""Operations with exact results that take a few primitives: signs, extrema, classification and scaling."""

from __future__ import annotations

import math

from plait.elementary.floats import absolute, choose, equal, format_of, isnan
from plait.ir.expression import FALSE, FLOAT64, TRUE, Expr, apply, cast, constant, select


def identity(x: Expr) -> Expr:
    return x


def never(x: Expr) -> Expr:
    return FALSE


def always(x: Expr) -> Expr:
    return TRUE


def square(x: Expr) -> Expr:
    return apply("multiply", x, x)


def multiply_then_add(x: Expr, y: Expr, z: Expr) -> Expr:
    return apply("add", apply("multiply", x, y), z)


def reciprocal(x: Expr) -> Expr:
    """NumPy sends integers through float64 too, which decides the reciprocal of zero."""
    return 1 / x if x.dtype.kind == "f" else cast(1 / cast(x, FLOAT64), x.dtype)


def divide(x: Expr, y: Expr) -> Expr | None:
    """x / 2**n -> x * 2**-n, when 2**-n is normal."""
    smallest = format_of(x).smallest_normal
    if y.is_constant and abs(math.frexp(y.value)[0]) == 0.5 and smallest <= abs(y.value) <= 1 / smallest:
        return x * (1 / y)
    return None


def integer_absolute(x: Expr) -> Expr:
    return select(x < 0, apply("negative", x), x)


def sign(x: Expr) -> Expr:
    if x.dtype.kind == "f":
        return select(x > 0, 1, select(x < 0, -1, absolute(x)))
    at_most_one = apply("minimum", x, 1)
    return apply("maximum", at_most_one, -1) if x.dtype.kind == "i" else at_most_one


def _is_number(x: Expr) -> bool:
    return x.is_constant and not math.isnan(x.value)


def _extremum(beats: str, x: Expr, y: Expr) -> Expr:
    """NaN wins, and of two zeros the second does, as in NumPy on x86-64."""
    if _is_number(y):
        return select(apply(beats if y.value else f"{beats}_equal", y, x), y, x)
    ordered = select(apply(beats, x, y), x, y)
    return ordered if _is_number(x) else select(isnan(x), x, ordered)


def maximum(x: Expr, y: Expr) -> Expr:
    return _extremum("greater", x, y)


def minimum(x: Expr, y: Expr) -> Expr:
    return _extremum("less", x, y)


def _extremum_of_numbers(beats: str, x: Expr, y: Expr) -> Expr:
    ordered = select(apply(beats, x, y), x, y)
    return ordered if _is_number(y) else select(isnan(y), x, ordered)


def fmax(x: Expr, y: Expr) -> Expr:
    return _extremum_of_numbers("greater", x, y) if x.dtype.kind == "f" else apply("maximum", x, y)


def fmin(x: Expr, y: Expr) -> Expr:
    return _extremum_of_numbers("less", x, y) if x.dtype.kind == "f" else apply("minimum", x, y)


def isinf(x: Expr) -> Expr:
    return equal(absolute(x), math.inf)


def isfinite(x: Expr) -> Expr:
    return absolute(x) < math.inf


def heaviside(x: Expr, at_zero: Expr) -> Expr:
    return select(equal(x, 0), at_zero, select(isnan(x), x, choose(x > 0, 1, 0, x.dtype)))


def radians(x: Expr) -> Expr:
    """The factor is a quotient in the operand's precision, as it is in NumPy, so the bits agree."""
    return x * (constant(math.pi, x.dtype) / 180)


def degrees(x: Expr) -> Expr:
    return x * (180 / constant(math.pi, x.dtype))


def fractional_part(x: Expr) -> Expr:
    return apply("copysign", select(isinf(x), 0, x - apply("trunc", x)), x)


def bitwise_count(x: Expr) -> Expr:
    return apply("count_ones", apply("absolute", x))
