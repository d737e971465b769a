"""`power` of integers and floats. Small constant exponents become multiplications."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from plait.elementary.floats import equal, shift_right
from plait.ir.expression import Expr, apply, cast, constant, rarely, select

T = TypeVar("T")

# An exponent of more bits than this overflows any base but 0, 1 and -1.
_USUAL_EXPONENT_BITS = 6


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
    products = []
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
