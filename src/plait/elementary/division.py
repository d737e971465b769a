"""`floor_divide`, `remainder` and `fmod`, with exactly NumPy's results. An integer divided by zero gives zero."""

from __future__ import annotations

import math

import numpy as np

from plait.elementary.floats import absolute, equal, fma, format_of, from_bits, shift_right, to_bits
from plait.ir.expression import FLOAT32, FLOAT64, Expr, apply, cast, libm, rarely, select


def _is_power_of_two(y: Expr) -> bool:
    return y.is_constant and y.value > 0 and y.value.bit_count() == 1


def _divides_as_floats(y: Expr) -> bool:
    """No vector unit divides integers, but LLVM turns a constant divisor into multiplications."""
    return y.dtype.itemsize < 8 and not y.is_constant


def _quotient_through_floats(x: Expr, y: Expr, rounding: str) -> Expr:
    """The mantissa is wider than the integers, so no quotient rounds as far as the next whole number."""
    dtype = FLOAT64 if x.dtype.itemsize == 4 else FLOAT32
    quotient = apply(rounding, cast(x, dtype) / cast(y, dtype))
    return cast(to_bits(quotient + format_of(quotient).rounder), x.dtype)


def _left_over(x: Expr, y: Expr, quotient: Expr) -> Expr:
    return select(equal(y, 0), 0, apply("subtract", x, apply("multiply", quotient, y)))


def _rounds_down_further(left_over: Expr, y: Expr) -> Expr:
    """Whether a truncated quotient lies above the floor."""
    return ~equal(left_over, 0) & ((left_over ^ y) < 0)


def integer_floor_divide(x: Expr, y: Expr) -> Expr:
    if _is_power_of_two(y):
        return shift_right(x, y.value.bit_length() - 1)
    if _divides_as_floats(y):
        return select(equal(y, 0), 0, _quotient_through_floats(x, y, "floor"))
    if x.dtype.kind == "u":
        return apply("truncated_divide", x, y)
    if y.is_constant and y.value > 0:
        # For negative x, x // y == ~(~x // y), and an unsigned division is the cheaper kind.
        flip, unsigned = shift_right(x, 8 * x.dtype.itemsize - 1), np.dtype(f"u{x.dtype.itemsize}")
        return cast(apply("truncated_divide", cast(x ^ flip, unsigned), y.value), x.dtype) ^ flip
    quotient = apply("truncated_divide", x, y)
    return apply("subtract", quotient, cast(_rounds_down_further(_left_over(x, y, quotient), y), x.dtype))


def integer_remainder(x: Expr, y: Expr) -> Expr:
    if _is_power_of_two(y):
        return x & (int(y.value) - 1)
    if y.is_constant or _divides_as_floats(y):
        return _left_over(x, y, apply("floor_divide", x, y))
    left_over = apply("fmod", x, y)
    if x.dtype.kind == "u":
        return left_over
    return select(_rounds_down_further(left_over, y), apply("add", left_over, y), left_over)


def integer_fmod(x: Expr, y: Expr) -> Expr | None:
    return _left_over(x, y, _quotient_through_floats(x, y, "trunc")) if _divides_as_floats(y) else None


def fmod(x: Expr, y: Expr) -> Expr:
    """While whole numbers are exact, the quotient is right or one too large, and either way the fma is exact."""
    dividend, divisor = absolute(x), absolute(y)
    quotient = apply("trunc", dividend / divisor)
    left_over = fma(-quotient, divisor, dividend)
    left_over = select(dividend < divisor, dividend, select(left_over < 0, left_over + divisor, left_over))
    is_huge = (quotient >= 1 / format_of(x).epsilon) & (divisor > 0)
    return rarely(is_huge, libm("fmod", x, y), apply("copysign", left_over, x))


def _has_wrong_sign(left_over: Expr, y: Expr) -> Expr:
    return ~equal(left_over, 0) & ((y < 0) ^ (left_over < 0))


def remainder(x: Expr, y: Expr) -> Expr:
    left_over = apply("fmod", x, y)
    return apply("copysign", select(_has_wrong_sign(left_over, y), left_over + y, left_over), y)


def floor_divide(x: Expr, y: Expr) -> Expr:
    """Rounds step by step as `npy_divmod` does, which differs from floor(x / y) for 1 // 0.1."""
    left_over = apply("fmod", x, y)
    quotient = (x - left_over) / y
    quotient = select(_has_wrong_sign(left_over, y), quotient - 1, quotient)
    whole = apply("floor", quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    return apply("copysign", select(equal(y, 0), x * math.inf, whole), from_bits(to_bits(x) ^ to_bits(y)))
