"""The circular functions and their inverses. Only arguments too large to reduce with three parts of pi go to libm."""

from __future__ import annotations

import math
from typing import NamedTuple

from plait.elementary import coefficients
from plait.elementary.floats import (
    Table,
    absolute,
    at_least,
    at_most,
    choose,
    equal,
    fma,
    for_width,
    format_of,
    horner,
    polynomial,
    shift_left,
    sign_bit,
    signbit,
    sqrt,
    to_bits,
    with_sign,
)
from plait.ir.expression import Expr, libm, rarely, select

# Each part is rounded down, because a negative one would turn -0.0 into 0.0.
_PI_PARTS: Table = {
    32: (3.141592502593994, 1.5099578831723193e-07, 1.0780605906948477e-14),
    64: (3.141592653589793, 1.224646799147353e-16, 2.165713347843828e-32),
}
# Below these, the rounding of 1 / pi keeps a reduced argument inside the fitted interval.
_LARGEST_REDUCED = {32: 2.0**16, 64: 2.0**36}


class _Reduced(NamedTuple):
    """What is left of an angle, and a sign bit that is set when an odd number of periods were taken off."""

    angle: Expr
    parity: Expr


def _reduce(x: Expr, period: float, centred: bool = False) -> _Reduced:
    """Takes off the nearest multiple k of period * pi, or if `centred` the nearest k - 1/2."""
    form = format_of(x)
    if centred:
        rounded = fma(x, 1 / (period * math.pi), 0.5) + form.rounder
        multiple = rounded - form.rounder - 0.5
    else:
        rounded = fma(x, 1 / (period * math.pi), form.rounder)
        multiple = rounded - form.rounder
    for part in for_width(_PI_PARTS, x):
        x = fma(multiple, -period * part, x)
    return _Reduced(x, shift_left(to_bits(rounded), form.width - 1))


def _unless_huge(name: str, x: Expr, usual: Expr) -> Expr:
    return rarely(absolute(x) > _LARGEST_REDUCED[format_of(x).width], libm(name, x), usual)


def _sine(reduced: _Reduced) -> Expr:
    angle = with_sign(*reduced)
    square = angle * angle
    # The added zero makes the cube of -0.0 positive, and so the sum is -0.0 again.
    series = fma(fma(angle, square, 0), polynomial(square, for_width(coefficients.SIN, angle)), angle)
    # Rounding must not take it past 1, where arcsin and sqrt(1 - s * s) would give NaN.
    return at_most(at_least(series, -1), 1)


def sin(x: Expr) -> Expr:
    return _unless_huge("sin", x, _sine(_reduce(x, 1)))


def cos(x: Expr) -> Expr:
    return _unless_huge("cos", x, _sine(_reduce(absolute(x), 1, centred=True)))


def _odd_rational(r: Expr, top: Table, bottom: Table) -> Expr:
    square = r * r
    return fma(r * square, horner(square, for_width(top, r)) / horner(square, for_width(bottom, r)), r)


def tan(x: Expr) -> Expr:
    angle, parity = _reduce(absolute(x), 0.5)
    tangent = _odd_rational(angle, coefficients.TAN, coefficients.TAN_DENOMINATOR)
    return _unless_huge("tan", x, with_sign(select(equal(parity, 0), tangent, -1 / tangent), sign_bit(x)))


def _folded_arcsin(magnitude: Expr) -> Expr:
    """arcsin(a) up to a = 1/2, and beyond that arcsin(sqrt((1 - a) / 2)), which is arccos(a) / 2."""
    folded = fma(magnitude, -0.5, 0.5)
    # The two forms cross at 1/2, so minima choose between them. A NaN root, from a > 1, is kept.
    sine, square = at_most(sqrt(folded), magnitude), at_most(folded, magnitude * magnitude)
    return fma(sine * square, polynomial(square, for_width(coefficients.ARCSIN, magnitude)), sine)


def arcsin(x: Expr) -> Expr:
    magnitude = absolute(x)
    angle = _folded_arcsin(magnitude)
    return with_sign(select(magnitude > 0.5, fma(angle, -2, math.pi / 2), angle), sign_bit(x))


def arccos(x: Expr) -> Expr:
    magnitude = absolute(x)
    angle = with_sign(_folded_arcsin(magnitude), sign_bit(x))
    return select(magnitude > 0.5, fma(angle, 2, choose(signbit(x), math.pi, 0, x.dtype)), math.pi / 2 - angle)


def _first_quadrant(ratio: Expr, is_steep: Expr) -> Expr:
    """The angle of a line, from the ratio of its shorter side to its longer."""
    angle = _odd_rational(ratio, coefficients.ARCTAN, coefficients.ARCTAN_DENOMINATOR)
    return select(is_steep, math.pi / 2 - angle, angle)


def arctan(x: Expr) -> Expr:
    magnitude = absolute(x)
    return with_sign(_first_quadrant(at_most(magnitude, 1 / magnitude), magnitude > 1), sign_bit(x))


def arctan2(y: Expr, x: Expr) -> Expr:
    rise, run = absolute(y), absolute(x)
    # Two zeros lie along the axis, and two infinities along the diagonal.
    ratio = select(equal(rise, run), choose(rise > 0, 1, 0, x.dtype), at_most(rise, run) / at_least(run, rise))
    angle = _first_quadrant(ratio, rise > run)
    return with_sign(select(signbit(x), math.pi - angle, angle), sign_bit(y))
