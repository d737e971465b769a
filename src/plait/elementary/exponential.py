"""Exponentials and the hyperbolic functions. Each writes its argument as k log(2) + r, for a whole k and a small r.

No result passes through a subnormal number unless it is one, and there is no slow path.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from plait.elementary import coefficients
from plait.elementary.floats import (
    Table,
    absolute,
    at_least,
    at_most,
    fma,
    for_width,
    format_of,
    from_bits,
    horner,
    polynomial,
    power_of_two,
    shift_left,
    sign_bit,
    to_bits,
    with_sign,
)
from plait.ir.expression import Expr, apply, select

LN2 = math.log(2)
LOG2_E = 1 / LN2

# Constants in two parts. The first is short, so that its product with any exponent is exact even without an fma.
LN2_PARTS: Table = {32: (0.693145751953125, 1.4286068203094173e-06), 64: (0.6931471805598903, 5.497923018708371e-14)}
# Here the first part is simply the nearest float.
_LN10_PARTS: Table = {32: (2.3025851249694824, -3.197543673785701e-08), 64: (math.log(10), -2.1707562233822494e-16)}


class Exponent(NamedTuple):
    """A whole number as a float, and the same with an offset in the low bits of `rounded`."""

    value: Expr
    rounded: Expr


def nearest_exponent(x: Expr, offset: int, scale: float = LOG2_E) -> Exponent:
    rounder = format_of(x).rounder + offset
    rounded = x + rounder if scale == 1 else fma(x, scale, rounder)
    return Exponent(rounded - rounder, rounded)


def reduce(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """r, and k + offset as `Exponent.rounded`."""
    k, rounded = nearest_exponent(x, offset)
    high, low = for_width(LN2_PARTS, x)
    return fma(k, -low, fma(k, -high, x)), rounded


def _correction(r: Expr) -> Expr:
    """The c for which expm1(r) = 2 r / (2 - c). One division saves half the terms of a polynomial."""
    square = r * r
    return fma(square, horner(square, [-c for c in for_width(coefficients.EXP_RATIO, r)]), r)


def small_expm1(r: Expr) -> Expr:
    """For |r| <= log(2) / 2, and accurate next to 1."""
    return (r + r) / (2 - _correction(r))


def _precise_small_expm1(r: Expr) -> Expr:
    """Accurate next to r, because only a second-order term carries rounding errors."""
    correction = _correction(r)
    return fma(r, correction / (2 - correction), r)


def small_exp_of_sum(high: Expr, low: Expr) -> Expr:
    """Nearly always correctly rounded, so that a power that a float can hold comes out exactly."""
    r = high + low
    correction = _correction(r)
    return 1 + (high + fma(r, correction / (2 - correction), low))


def _clamp(x: Expr, logarithm_of_two: float) -> Expr:
    """Limits k to twice the bias. At the lower end both factors of `_scale` are then exactly zero."""
    limit = 2 * format_of(x).bias * logarithm_of_two
    return at_most(at_least(x, -limit), limit)


def _scale(value: Expr, rounded: Expr) -> Expr:
    """value * 2**k, given k + 2 * bias."""
    form = format_of(value)
    return apply("scale", value, rounded - (form.rounder + 2 * form.bias), rounded)


def scale(value: Expr, k: Expr, rounded: Expr) -> Expr:
    """With two factors, the last product overflows and underflows as it should. AVX-512 has an instruction instead."""
    form = format_of(value)
    halved = shift_left(to_bits(rounded), form.fraction - 1)
    first = halved & (-1 << form.fraction)
    return value * from_bits(first) * from_bits(halved + halved - first)


def exp(x: Expr) -> Expr:
    r, rounded = reduce(_clamp(x, LN2), 2 * format_of(x).bias)
    return _scale(fma(polynomial(r, for_width(coefficients.EXP, x)), r, 1), rounded)


def precise_exp(x: Expr) -> Expr:
    """Leaves room in the error bound for the functions that are built on it."""
    r, rounded = reduce(_clamp(x, LN2), 2 * format_of(x).bias)
    return _scale(1 + small_expm1(r), rounded)


def exp2(x: Expr) -> Expr:
    x = _clamp(x, 1)
    k, rounded = nearest_exponent(x, 2 * format_of(x).bias, scale=1)
    return _scale(1 + small_expm1((x - k) * LN2), rounded)


def exp10(x: Expr) -> Expr:
    x = _clamp(x, math.log10(2))
    ln10_high, ln10_low = for_width(_LN10_PARTS, x)
    ln2_high, ln2_low = for_width(LN2_PARTS, x)
    high = x * ln10_high
    low = fma(x, ln10_low, fma(x, ln10_high, -high))
    k, rounded = nearest_exponent(high, 2 * format_of(x).bias)
    return _scale(small_exp_of_sum(fma(k, -ln2_high, high), fma(k, -ln2_low, low)), rounded)


def scaled_expm1(x: Expr, shift: int = 0) -> Expr:
    """expm1(x) / 2**shift, where 2**(k - shift) is normal."""
    r, rounded = reduce(x, format_of(x).bias - shift)
    scale = power_of_two(rounded)
    return fma(scale, _precise_small_expm1(r), scale - 2.0**-shift)


def _or_itself_if_tiny(x: Expr, result: Expr) -> Expr:
    """Keeps -0.0, and the last bits of a subnormal number."""
    return select(absolute(x) < format_of(x).epsilon / 4, x, result)


def _just_overflowing(x: Expr, halvings: int = 0) -> float:
    """An argument for which exp(x) / 2**halvings overflows although its power of two does so only just."""
    return (format_of(x).bias + 1.25 + halvings) * LN2


def expm1(x: Expr) -> Expr:
    half = scaled_expm1(at_most(at_least(x, -40), _just_overflowing(x)), 1)
    return _or_itself_if_tiny(x, half + half)


def sinh(x: Expr) -> Expr:
    """With e = expm1(|x|), it is (e + e / (e + 1)) / 2, in which nothing cancels."""
    quarter = scaled_expm1(at_most(absolute(x), _just_overflowing(x, 1)), 2)
    magnitude = fma(quarter, 2, 0.5 * (quarter / (quarter + 0.25)))
    return _or_itself_if_tiny(x, with_sign(magnitude, sign_bit(x)))


def cosh(x: Expr) -> Expr:
    r, rounded = reduce(at_most(absolute(x), _just_overflowing(x, 1)), format_of(x).bias - 2)
    quarter = (1 + small_expm1(r)) * power_of_two(rounded)
    return fma(quarter, 2, 0.125 / quarter)


def tanh(x: Expr) -> Expr:
    """With e = expm1(2 |x|), it is e / (e + 2), and that division does for the one in expm1 too."""
    magnitude = at_most(absolute(x), 20)
    doubled = magnitude + magnitude
    k, rounded = nearest_exponent(doubled, format_of(x).bias - 1)
    # One part of log(2) is enough, since the function flattens faster than k grows.
    r = fma(k, -LN2, doubled)
    half_scale, denominator = power_of_two(rounded), 2 - _correction(r)
    numerator = fma(half_scale - 0.5, denominator, (half_scale + half_scale) * r)
    return with_sign(numerator / (numerator + denominator), sign_bit(x))
