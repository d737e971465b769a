"""The vocabulary that the definitions share: a float's bits, rounding by addition, clamps and polynomials."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plait.ir.expression import INT32, INT64, UINT64, DType, Expr, Operand, apply, as_expression, bitcast, select

# Coefficients by the width of the dtype in bits, with the constant term first.
Table = Mapping[int, Sequence[float]]

# On Zen 3, Horner's rule is as fast as any other scheme for this many coefficients.
_LONGEST_HORNER = 7


class Format(NamedTuple):
    """An IEEE 754 binary format. `fraction` counts the stored bits of the mantissa."""

    width: int
    fraction: int
    bias: int
    signed: DType
    unsigned: DType

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def epsilon(self) -> float:
        return math.ldexp(1, -self.fraction)

    @property
    def sign_bit(self) -> int:
        return 1 << (self.width - 1)

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, which is left in the low bits of the sum."""
        return math.ldexp(1.5, self.fraction)


_FORMATS = {4: Format(32, 23, 127, INT32, np.dtype(np.uint32)), 8: Format(64, 52, 1023, INT64, UINT64)}


def format_of(x: Expr) -> Format:
    return _FORMATS[x.dtype.itemsize]


def for_width(table: Table, x: Expr) -> Sequence[float]:
    return table[8 * x.dtype.itemsize]


def to_bits(x: Expr) -> Expr:
    """Unsigned, so that arithmetic on the bits is not taken for index algebra."""
    return bitcast(x, format_of(x).unsigned)


def from_bits(bits: Expr) -> Expr:
    return bitcast(bits, np.dtype(f"f{bits.dtype.itemsize}"))


def shift_left(value: Expr, amount: int) -> Expr:
    return apply("left_shift", value, amount)


def shift_right(value: Expr, amount: int) -> Expr:
    return apply("right_shift", value, amount)


def power_of_two(rounded: Expr) -> Expr:
    """The float whose exponent field is the integer in the low bits of `rounded`; see `Format.rounder`."""
    return from_bits(shift_left(to_bits(rounded), format_of(rounded).fraction))


def sign_bit(x: Expr) -> Expr:
    return to_bits(x) & format_of(x).sign_bit


def with_sign(magnitude: Expr, sign: Expr) -> Expr:
    """Negates `magnitude` where `sign`, which is zero or a sign bit, is set."""
    return from_bits(to_bits(magnitude) ^ sign)


def signbit(x: Expr) -> Expr:
    return bitcast(x, format_of(x).signed) < 0


def is_positive_normal(x: Expr) -> Expr:
    """One comparison of the bits, which rules out zeros, subnormals, negative numbers, infinity and NaN."""
    form = format_of(x)
    lowest = 1 << form.fraction
    return bitcast(to_bits(x) + lowest, form.signed) >= 2 * lowest


def absolute(x: Expr) -> Expr:
    return apply("absolute", x)


def sqrt(x: Expr) -> Expr:
    return apply("sqrt", x)


def equal(x: Expr, y: Operand) -> Expr:
    return apply("equal", x, y)


def isnan(x: Expr) -> Expr:
    return apply("not_equal", x, x)


def fma(x: Operand, y: Operand, z: Operand) -> Expr:
    """x * y + z, which rounds twice on a target without the instruction."""
    return apply("fma", x, y, z)


def choose(condition: Expr, then: float, otherwise: float, dtype: DType) -> Expr:
    """One of two numbers."""
    return select(condition, as_expression(then, dtype), otherwise)


def at_most(x: Expr, limit: Operand) -> Expr:
    """The smaller of the two, or `x` if either is NaN. This is one instruction on x86-64."""
    return select(x > limit, limit, x)


def at_least(x: Expr, limit: Operand) -> Expr:
    """The larger of the two, or `x` if either is NaN."""
    return select(x < limit, limit, x)


def horner(x: Expr, coefficients: Sequence[Operand]) -> Expr:
    """A polynomial in the fewest operations, each of which waits for the last."""
    result = as_expression(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """A long polynomial runs its even and odd terms side by side, which halves the wait for one more product."""
    if len(coefficients) <= _LONGEST_HORNER:
        return horner(x, coefficients)
    square = x * x
    return fma(horner(square, coefficients[1::2]), x, horner(square, coefficients[::2]))
