"""The functions of `scipy.special`: the error function and its relatives, the logistic ones and the entropies."""

from __future__ import annotations

import math
from typing import NamedTuple

from plait.elementary import coefficients
from plait.elementary.exponential import LN2, LN2_PARTS, nearest_exponent, precise_exp, scaled_expm1, small_expm1
from plait.elementary.floats import (
    Table,
    absolute,
    at_most,
    equal,
    fma,
    for_width,
    format_of,
    from_bits,
    horner,
    isnan,
    polynomial,
    power_of_two,
    sign_bit,
    signbit,
    to_bits,
    with_sign,
)
from plait.elementary.logarithm import log1p, log1p_of_fraction, precise_log
from plait.ir.expression import Expr, apply, rarely, select

# From here on, erf rounds to 1.
_ERF_SATURATES = {32: 3.95, 64: 5.95}


class _Tail(NamedTuple):
    """height exp(-rate a**2) / (1 + a (slope + P(a) / Q(a))), for a = |x|. Height and rate are powers of two."""

    height: float
    rate: float
    slope: float
    top: Table
    bottom: Table


_ERFC = _Tail(1, 1, 1.5, coefficients.ERFC, coefficients.ERFC_DENOMINATOR)
_NDTR = _Tail(0.5, 0.5, 1, coefficients.NDTR, coefficients.NDTR_DENOMINATOR)


def erf(x: Expr) -> Expr:
    """As 1 - exp(-g(|x|)), which serves small and large arguments alike."""
    magnitude = at_most(absolute(x), _ERF_SATURATES[format_of(x).width])
    slope = horner(magnitude, for_width(coefficients.ERF, x))
    if len(bottom := for_width(coefficients.ERF_DENOMINATOR, x)) > 1:
        slope = slope / horner(magnitude, bottom)
    return apply("copysign", scaled_expm1(-fma(magnitude, slope, magnitude)), x)


def _gaussian_tail(x: Expr, tail: _Tail, has_fma: bool) -> Expr:
    """P / Q is only a small correction to the slope, which damps the rounding errors of both polynomials."""
    form, (height, rate, slope, top, bottom) = format_of(x), tail
    # 2**(k + headroom) is normal for every result but zero, and at the clamp it is exactly zero.
    headroom = form.width
    magnitude = at_most(absolute(x), math.sqrt((form.bias + headroom) * LN2 / rate))
    factor = magnitude * -rate
    k, rounded = nearest_exponent(magnitude * factor, form.bias + headroom)
    high, low = for_width(LN2_PARTS, x)
    p, q = polynomial(magnitude, for_width(top, x)), polynomial(magnitude, for_width(bottom, x))
    # The square must not round before the reduction, or the exponential would magnify that error.
    if has_fma:
        r = fma(k, -low, fma(magnitude, factor, k * -high))
        ratio = fma(q, small_expm1(r), q) / fma(magnitude, q + p if slope == 1 else fma(q, slope, p), q)
    else:
        # Products of the leading half of the mantissa are exact.
        leading = from_bits(to_bits(magnitude) & (-1 << (form.fraction // 2 + 1)))
        trailing = magnitude - leading
        r = (leading * leading * -rate - k * high) - (trailing * (magnitude + leading) * rate + k * low)
        ratio = (1 + small_expm1(r)) / ((1 + leading * slope) + (trailing * slope + magnitude * (p / q)))
    return ratio * (height * 2.0**-headroom) * power_of_two(rounded)


def erfc(x: Expr, has_fma: bool = True) -> Expr:
    tail = _gaussian_tail(x, _ERFC, has_fma)
    return select(signbit(x), 2 - tail, tail)


def ndtr(x: Expr, has_fma: bool = True) -> Expr:
    tail = _gaussian_tail(x, _NDTR, has_fma)
    return select(signbit(x), tail, 1 - tail)


def expit(x: Expr) -> Expr:
    decay = precise_exp(-absolute(x))
    return select(signbit(x), decay, 1) / (1 + decay)


def log_expit(x: Expr) -> Expr:
    return select(x < 0, x, -0.0) - log1p_of_fraction(precise_exp(-absolute(x)))


def logit(x: Expr) -> Expr:
    """As log1p of the larger odds less one, which keeps its accuracy near 1/2."""
    lead = fma(x, 2, -1)
    usual = with_sign(log1p(absolute(lead) / at_most(x, 1 - x)), sign_bit(lead))
    # The odds against a subnormal probability overflow, and those against a negative one may round to -1.
    return rarely(x < format_of(x).smallest_normal, precise_log(x), usual)


def _unless_zero_times(x: Expr, y: Expr, logarithm: Expr) -> Expr:
    return select(equal(x, 0) & ~isnan(y), 0, x * logarithm)


def xlogy(x: Expr, y: Expr) -> Expr:
    return _unless_zero_times(x, y, precise_log(y))


def xlog1py(x: Expr, y: Expr) -> Expr:
    return _unless_zero_times(x, y, log1p(y))


def entr(x: Expr) -> Expr:
    # Zero probabilities are common, so they are kept from the logarithm's slow path.
    product = -x * precise_log(select(x > 0, x, 1))
    return select(x < 0, -math.inf, select(equal(x, 0), 0, product))
