"""`power` of integers and floats, `cbrt` and `hypot`. Small constant exponents become multiplications."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from plait.elementary import coefficients
from plait.elementary.exponential import LN2, LN2_PARTS, nearest_exponent, small_exp_of_sum
from plait.elementary.floats import (
    absolute,
    choose,
    equal,
    fma,
    for_width,
    format_of,
    horner,
    is_positive_normal,
    isnan,
    polynomial,
    power_of_two,
    shift_right,
    signbit,
    sqrt,
)
from plait.elementary.logarithm import decompose
from plait.ir.expression import Expr, apply, cast, constant, libm, rarely, select

T = TypeVar("T")

# An exponent of more bits than this overflows any base but 0, 1 and -1.
_USUAL_EXPONENT_BITS = 6
# Every factor may add a rounding error, so a plain product is within the bound up to this exponent.
_LARGEST_PLAIN_EXPONENT = 4
# Up to this one, products that carry their errors are cheaper than a logarithm and an exponential.
_LARGEST_COMPENSATED_EXPONENT = 32
# The part of y log(x) that is computed in plain precision may be this large before its error shows.
_LARGEST_PLAIN_PART = 0.25


class _Pair(NamedTuple):
    """A number held as a sum, in which `low` is about a rounding error of `high`."""

    high: Expr
    low: Expr


def _by_squaring(base: T, exponent: int, multiply: Callable[[T, T], T]) -> T:
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, base)
    return result


def _multiply(x: Expr, y: Expr) -> Expr:
    return apply("multiply", x, y)


def integer_power(x: Expr, y: Expr) -> Expr:
    """Wraps as repeated multiplication does. The exponent must not be negative."""
    if y.is_constant:
        return _by_squaring(x, y.value, _multiply) if y.value > 0 else constant(1, x.dtype)
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    base, exponent = cast(x, unsigned), cast(y, unsigned)
    steps = max(_USUAL_EXPONENT_BITS, 8 * unsigned.itemsize // 3 - 1)
    products: list[Expr] = []
    for step in range(steps):
        factor = select(equal(exponent & (1 << step), 0), 1, base)
        products.append(products[-1] * factor if products else factor)
        base = base * base
    # By now an even base has become 0. An odd one has become 1 + excess, where 2**(steps + 2) divides the excess,
    # so its cube wraps to 0 and the binomial series for the rest of the exponent ends after three terms.
    rest, excess = shift_right(exponent, steps), base - 1
    series = 1 + excess * (rest + excess * shift_right(rest, 1) * ((rest - 1) | 1))
    whole = products[-1] * select(equal(base, 0), cast(equal(rest, 0), unsigned), series)
    return cast(rarely(exponent >= 1 << _USUAL_EXPONENT_BITS, whole, products[_USUAL_EXPONENT_BITS - 1]), x.dtype)


def _plain_power(x: Expr, exponent: float) -> Expr:
    """For a small exponent that is whole or half way between two that are."""
    whole, has_root = int(abs(exponent)), exponent % 1 != 0
    base = absolute(x) if has_root else x
    factors = [_by_squaring(base, whole, _multiply)] if whole else []
    if has_root:
        # Unlike sqrt, a power takes -0.0 to 0.0 and -inf to inf.
        factors.append(sqrt(select(equal(x, -math.inf), math.inf, x + 0.0)))
    product = factors[0] * factors[1] if len(factors) == 2 else factors[0]
    if exponent > 0:
        return product
    if exponent >= -1:
        return 1 / product
    # The product may leave the normal range although its reciprocal is still a number.
    slow = 1 / (factors[-1] if has_root else base)
    for _ in range(whole if has_root else whole - 1):
        slow = slow / base
    return rarely(~is_positive_normal(absolute(product)), slow, 1 / product)


def _plus_cross_terms(total: Expr, x: _Pair, y: _Pair) -> Expr:
    """Adds what the low parts contribute to a product. A constant low part is zero."""
    for high, low in [(x.high + x.high, x.low)] if x is y else [(x.high, y.low), (y.high, x.low)]:
        total = total if low.is_constant else fma(high, low, total)
    return total


def _multiply_pairs(x: _Pair, y: _Pair) -> _Pair:
    high = x.high * y.high
    return _Pair(high, _plus_cross_terms(fma(x.high, y.high, -high), x, y))


def _compensated_power(x: Expr, exponent: int) -> Expr:
    base = _Pair(x, constant(0, x.dtype))
    if exponent < 0:
        inverse = 1 / x
        base = _Pair(inverse, fma(-inverse, x, 1) * inverse)
    # The last product rounds only once, so it overflows only if the power does.
    count = abs(exponent)
    left = _by_squaring(base, count - 1 if count % 2 else count // 2, _multiply_pairs)
    right = base if count % 2 else left
    low = _plus_cross_terms(constant(0, x.dtype), left, right)
    # The error of a zero or an infinity means nothing, and may be NaN.
    return fma(left.high, right.high, select((absolute(low) > 0) & (absolute(low) < math.inf), low, -0.0))


def _constant_power(x: Expr, exponent: float) -> Expr | None:
    """The powers that need no logarithm, nor an fma. As in NumPy, x ** 0.5 is sqrt(x) even for -0.0 and -inf."""
    if exponent == 0:
        return constant(1, x.dtype)
    if exponent == 0.5:
        return sqrt(x)
    is_plain = (exponent % 1 == 0 and abs(exponent) <= _LARGEST_PLAIN_EXPONENT) or abs(exponent) in (0.5, 1.5, 2.5)
    return _plain_power(x, exponent) if is_plain else None


def _extended_log(x: Expr) -> tuple[_Pair, Expr]:
    """log(x) for a positive normal x, and the small part of it whose rounding errors are not accounted for."""
    k, m = decompose(x)
    f = m - 1
    # log(m) = 2 atanh(s), for s = f / (2 + f). The residual of that quotient is exact.
    inverse = 1 / (m + 1)
    s = f * inverse
    square, doubled = s * s, s + s
    s_error = fma(-s, f, f - doubled) * inverse
    series = (s * square) * polynomial(square, for_width(coefficients.LOG_FOR_POWER, x))
    ln2_high, ln2_low = for_width(LN2_PARTS, x)
    leading = fma(k, ln2_high, doubled)
    lost = fma(k, ln2_high, -leading) + doubled
    rest = series + fma(s_error, fma(square, 2, 2), fma(k, ln2_low, lost))
    high = leading + rest
    return _Pair(high, (leading - high) + rest), series


def _general_power(x: Expr, y: Expr) -> Expr:
    """exp(y log |x|) in extra precision. Zeros, negative bases and NaN are mended inline, and the rest go to libm."""
    form, magnitude = format_of(x), absolute(x)
    logarithm, plain_part = _extended_log(magnitude)
    high, low = _multiply_pairs(logarithm, _Pair(y, constant(0, x.dtype)))
    k, rounded = nearest_exponent(high, form.bias)
    ln2_high, ln2_low = for_width(LN2_PARTS, x)
    usual = small_exp_of_sum(fma(k, -ln2_high, high), fma(k, -ln2_low, low)) * power_of_two(rounded)
    is_in_range = (absolute(high) < (form.bias - 2) * LN2) & (absolute(y * plain_part) < _LARGEST_PLAIN_PART)

    is_zero, has_nan = equal(x, 0), isnan(x) | isnan(y)
    is_whole = equal(apply("trunc", y), y)
    is_odd = is_whole & ~equal(apply("trunc", y * 0.5), y * 0.5)
    mended = select(is_zero, choose(y < 0, math.inf, 0, x.dtype), usual)
    mended = select(signbit(x) & is_odd, -mended, mended)
    mended = select(has_nan | ((x < 0) & ~is_whole), math.nan, mended)
    mended = select(equal(x, 1) | equal(y, 0), 1, mended)
    is_mended = is_zero | has_nan | (is_positive_normal(magnitude) & is_in_range)
    return rarely(~(is_positive_normal(x) & is_in_range), rarely(~is_mended, libm("pow", x, y), mended), usual)


def power(x: Expr, y: Expr) -> Expr:
    if y.is_constant:
        if (simple := _constant_power(x, y.value)) is not None:
            return simple
        if y.value % 1 == 0 and abs(y.value) <= _LARGEST_COMPENSATED_EXPONENT:
            return _compensated_power(x, int(y.value))
    return _general_power(x, y)


def power_without_fma(x: Expr, y: Expr) -> Expr:
    simple = _constant_power(x, y.value) if y.is_constant else None
    return libm("pow", x, y) if simple is None else simple


def cbrt(x: Expr) -> Expr:
    """Takes out a power of 8, and refines a rough root by Halley's method, each step of which triples its digits."""
    form, magnitude = format_of(x), absolute(x)
    is_subnormal = magnitude < form.smallest_normal
    k, m = decompose(select(is_subnormal, magnitude * 2.0**form.fraction, magnitude))
    k = k - choose(is_subnormal, form.fraction, 0, x.dtype)
    third, rounded = nearest_exponent(k, form.bias, scale=1 / 3)
    cube = m * power_of_two(fma(third, -3, k) + (form.rounder + form.bias))
    root = horner(cube, for_width(coefficients.CUBE_ROOT, x))
    for _ in range(form.width // 32):
        residual = fma(root * root, root, -cube)
        root = fma(-root, residual / fma(cube, 3, residual + residual), root)
    return select((magnitude > 0) & (magnitude < math.inf), apply("copysign", root * power_of_two(rounded), x), x)


def hypot(x: Expr, y: Expr) -> Expr:
    """Scales the sides only when the sum of their squares overflows, or is so small that one of them lost bits."""
    form = format_of(x)
    total = fma(x, x, y * y)
    step = 2.0 ** (form.bias * 3 // 4)
    scale, unscale = choose(total > 1, 1 / step, step, x.dtype), choose(total > 1, step, 1 / step, x.dtype)
    slow = sqrt(fma(x * scale, x * scale, (y * scale) * (y * scale))) * unscale
    slow = select(equal(absolute(x), math.inf) | equal(absolute(y), math.inf), math.inf, slow)
    return rarely(~is_positive_normal(total), slow, sqrt(total))
