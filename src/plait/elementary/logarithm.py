"""Logarithms, and the inverse hyperbolic functions. Each writes its argument as 2**k (1 + f), with 1 + f near 1."""

from __future__ import annotations

import math
from collections.abc import Callable

from plait.elementary import coefficients
from plait.elementary.exponential import LN2, LOG2_E, precise_exp
from plait.elementary.floats import (
    Table,
    absolute,
    at_least,
    choose,
    equal,
    fma,
    for_width,
    format_of,
    from_bits,
    horner,
    is_positive_normal,
    shift_right,
    sign_bit,
    sqrt,
    to_bits,
    with_sign,
)
from plait.ir.expression import Expr, apply, bitcast, cast, rarely, select

# The bits of sqrt(1 / 2), where the range of the mantissa starts.
_ROOT_HALF = {32: 0x3F3504F3, 64: 0x3FE6A09E667F3BCD}
_LOG10_2_PARTS: Table = {
    32: (0.30102539062500, 4.605038981195214e-06),
    64: (0.30102999566395283, 2.8363394551044964e-14),
}


def decompose(x: Expr) -> tuple[Expr, Expr]:
    """k and m such that x = 2**k m and sqrt(1 / 2) <= m < sqrt(2), for a positive normal x."""
    form = format_of(x)
    start = _ROOT_HALF[form.width]
    if form.width == 32:
        shifted = to_bits(x) - start
        k = cast(shift_right(bitcast(shifted, form.signed), form.fraction), x.dtype)
    else:
        # AVX2 can neither shift nor convert a signed 64-bit integer, so the biased k is written into a mantissa.
        shifted = to_bits(x) + ((form.bias << form.fraction) - start)
        large = (form.bias + form.fraction) << form.fraction
        k = from_bits(shift_right(shifted, form.fraction) | large) - (2.0**form.fraction + form.bias)
    return k, from_bits((shifted & ((1 << form.fraction) - 1)) + start)


def _small_log1p(f: Expr, table: Table = coefficients.LOG_PRECISE) -> Expr:
    """With s = f / (2 + f), it is 2 s + s**3 P(s**2). Writing 2 s as f - s f keeps roundings out of the first term."""
    s = f / (f + 2)
    square = s * s
    return fma(s, fma(square, horner(square, for_width(table, f)), -f), f)


def _at_the_edges(x: Expr) -> Expr:
    """The logarithm of zero, a negative number, infinity or NaN."""
    return select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))


def _logarithm(x: Expr, combine: Callable[[Expr, Expr], Expr], table: Table = coefficients.LOG_PRECISE) -> Expr:
    """combine(k, log(m)). Zeros and NaN are not all that rare, so they do not pay for the subnormal numbers."""

    def of_parts(k: Expr, m: Expr) -> Expr:
        return combine(k, _small_log1p(m - 1, table))

    form = format_of(x)
    k, m = decompose(x * 2.0**form.fraction)
    slow = rarely((x > 0) & (x < form.smallest_normal), of_parts(k - form.fraction, m), _at_the_edges(x))
    return rarely(~is_positive_normal(x), slow, of_parts(*decompose(x)))


def _natural(k: Expr, log_of_mantissa: Expr) -> Expr:
    return fma(k, LN2, log_of_mantissa)


def log(x: Expr) -> Expr:
    return _logarithm(x, _natural, coefficients.LOG)


def precise_log(x: Expr) -> Expr:
    """Leaves room in the error bound for the functions that are built on it."""
    return _logarithm(x, _natural)


def log2(x: Expr) -> Expr:
    return _logarithm(x, lambda k, rest: fma(rest, LOG2_E, k))


def log10(x: Expr) -> Expr:
    """The constant is in two parts so that powers of ten give whole numbers."""
    high, low = for_width(_LOG10_2_PARTS, x)
    return _logarithm(x, lambda k, rest: fma(k, high, fma(rest, math.log10(math.e), k * low)))


def _finite_log1p(x: Expr) -> Expr:
    """For -1 < x < inf. What the sum 1 + x loses is scaled as the mantissa was, and added back."""
    form, total = format_of(x), 1 + x
    k, m = decompose(total)
    # These are the bits of 2**-k, except that the largest k gives -inf.
    scale = at_least(from_bits(to_bits(m) - to_bits(total) + (form.bias << form.fraction)), 0)
    return _natural(k, _small_log1p(fma(x - (total - 1), scale, m - 1)))


def log1p(x: Expr) -> Expr:
    usual = from_bits(to_bits(_finite_log1p(x)) | sign_bit(x))
    return rarely(~is_positive_normal(1 + x), _at_the_edges(1 + x), usual)


def log1p_of_fraction(x: Expr) -> Expr:
    """For 0 <= x <= 1, or NaN."""
    is_upper = x > math.sqrt(2) - 1
    return _small_log1p(select(is_upper, fma(x, 0.5, -0.5), x)) + choose(is_upper, LN2, 0, x.dtype)


def _log_of_sum(x: Expr, y: Expr, excess: Callable[[Expr], Expr]) -> Expr:
    """The larger operand plus excess(-|x - y|). Equal infinities are no distance apart."""
    return select(x > y, x, y) + excess(select(equal(x, y), 0, -absolute(x - y)))


def logaddexp(x: Expr, y: Expr) -> Expr:
    return _log_of_sum(x, y, lambda gap: select(equal(gap, 0), LN2, log1p_of_fraction(precise_exp(gap))))


def logaddexp2(x: Expr, y: Expr) -> Expr:
    return _log_of_sum(x, y, lambda gap: select(equal(gap, 0), 1, log1p_of_fraction(apply("exp2", gap)) * LOG2_E))


def _log1p_or_log_of_double(x: Expr, argument: Expr) -> Expr:
    """log1p(argument), or log(2 x) for an x so large that they agree, as the argument may then have overflowed."""
    is_large = x > 1 / format_of(x).epsilon
    result = _finite_log1p(select(is_large, x, argument)) + choose(is_large, LN2, 0, x.dtype)
    return select(x < math.inf, result, x)


def arcsinh(x: Expr) -> Expr:
    magnitude = absolute(x)
    argument = fma(magnitude, magnitude / (1 + sqrt(fma(x, x, 1))), magnitude)
    return with_sign(_log1p_or_log_of_double(magnitude, argument), sign_bit(x))


def arccosh(x: Expr) -> Expr:
    excess = x - 1
    return select(x < 1, math.nan, _log1p_or_log_of_double(x, excess + sqrt(fma(excess, excess, excess + excess))))


def arctanh(x: Expr) -> Expr:
    magnitude = absolute(x)
    return with_sign(0.5 * log1p((magnitude + magnitude) / (1 - magnitude)), sign_bit(x))
