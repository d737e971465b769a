"""Operations with exact results that take a few primitives: signs, extrema, classification and scaling."""

from __future__ import annotations

import math

from plait.elementary.floats import (
    absolute,
    at_least,
    at_most,
    choose,
    equal,
    format_of,
    from_bits,
    is_positive_normal,
    isnan,
    power_of_two,
    shift_right,
    to_bits,
)
from plait.ir.expression import FALSE, FLOAT64, TRUE, Expr, Operand, apply, cast, constant, rarely, select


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


def _mantissa_of_normal(x: Expr) -> Expr:
    form = format_of(x)
    return from_bits(to_bits(x) & (form.sign_bit | (1 << form.fraction) - 1) | (form.bias - 1) << form.fraction)


def _exponent_of_normal(x: Expr) -> Expr:
    """The field is written into the mantissa of a large number."""
    form = format_of(x)
    large = from_bits(shift_right(to_bits(absolute(x)), form.fraction) | (form.bias + form.fraction) << form.fraction)
    return large - (2.0**form.fraction + form.bias - 1)


def _by_class(x: Expr, normal: Expr, subnormal: Expr, other: Operand) -> Expr:
    is_subnormal = (absolute(x) > 0) & (absolute(x) < 1)
    return rarely(~is_positive_normal(absolute(x)), select(is_subnormal, subnormal, other), normal)


def mantissa(x: Expr) -> Expr:
    """The first result of `frexp`."""
    return _by_class(x, _mantissa_of_normal(x), _mantissa_of_normal(x / format_of(x).epsilon), x)


def exponent(x: Expr) -> Expr:
    """The second result of `frexp`, as a float."""
    form = format_of(x)
    return _by_class(x, _exponent_of_normal(x), _exponent_of_normal(x / form.epsilon) - form.fraction, 0)


def times_power_of_two(x: Expr, count: Expr) -> Expr:
    """`ldexp`, with a whole float as the count. Only the second product can round."""
    form = format_of(x)
    total = at_most(at_least(exponent(x) + count, -form.bias - form.fraction - 2), form.bias + 2)
    half = apply("floor", total * 0.5)
    first, second = (power_of_two(part + (form.rounder + form.bias)) for part in (half, total - half))
    return mantissa(x) * first * second
