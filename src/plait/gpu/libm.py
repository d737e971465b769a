"""The C library's functions that `elementary` leaves its rare arguments to, for a target that has no C library."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from plait.elementary.floats import absolute, equal, fma, isnan, shift_left, shift_right, signbit, to_bits
from plait.elementary.logarithm import decompose
from plait.elementary.trigonometry import cos, sin
from plait.gpu.errors import Unsupported
from plait.gpu.statements import UINT32
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import FLOAT32, FLOAT64, INT64, UINT64, Expr, Variable, apply, cast, constant, select, serials

Pair = tuple[Expr, Expr]  # a double, and what it leaves over
_LN2 = Fraction(0xB17217F7D1CF79ABC9E3B39803F2F6AF, 1 << 128)
_PRECISION = 1280
_WINDOW = 6  # 32-bit digits of 2 / pi that matter to one argument
_LOW = 0xFFFFFFFF
DIGITS = Buffer("digits", UINT32, [constant(_PRECISION // 32)], kind="reference")


def definition(name: str) -> tuple[list[Variable], ir.Body, Expr]:
    """The arguments, statements and result of a function. One for float32 works in float64."""
    base = name.removesuffix("f")
    if base not in ("sin", "cos", "tan", "pow", "fmod"):
        raise Unsupported(f"the function {name} has no form on a GPU")
    arguments = [Variable("x", FLOAT64 if base == name else FLOAT32) for _ in range(1 + (base in ("pow", "fmod")))]
    x, y, body = cast(arguments[0], FLOAT64), cast(arguments[-1], FLOAT64), ir.Body()
    result = _fmod(x, y, body) if base == "fmod" else _power(x, y, body) if base == "pow" else _circular(base, x, body)
    return arguments, body, cast(result, arguments[0].dtype)


def _named(value: Expr, body: ir.Body) -> Expr:
    body.append(ir.Let(variable := Variable("t", value.dtype), value))
    return variable


def _while(condition: Expr, *body: ir.Statement) -> ir.Statement:
    label = next(serials)
    return ir.Block([ir.Loop([ir.If(~condition, [ir.Jump(label)]), *body])], label)


def _fmod(x: Expr, y: Expr, body: ir.Body) -> Expr:
    """Long division in binary. Each subtraction is of numbers within a factor of two, so it is exact."""
    cells = Buffer("rest", FLOAT64), Buffer("multiple", FLOAT64)
    (rest, multiple), divisor = (cell.load() for cell in cells), absolute(y)
    is_defined = (absolute(x) < math.inf) & (divisor > 0)

    def put(cell: int, value: Expr) -> ir.Statement:
        return ir.Store((cells[cell],), (), (value,))

    taken = put(0, select(rest >= multiple, rest - multiple, rest))
    body += [*map(ir.Declare, cells), put(0, select(is_defined, absolute(x), math.nan)), put(1, divisor)]
    body += [_while(multiple * 2 <= rest, put(1, multiple * 2)), _while(rest >= divisor, taken, put(1, multiple * 0.5))]
    return apply("copysign", rest, x)


@functools.cache
def _two_over_pi() -> int:
    """Its first `_PRECISION` bits, by Machin's formula."""
    one = 1 << _PRECISION + 64

    def arccotangent(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_PRECISION // 4))

    return int((2 * one << _PRECISION) // (16 * arccotangent(5) - 4 * arccotangent(239)))


def two_over_pi_digits() -> list[int]:
    """The contents of `DIGITS`: two before the point, and then the fraction."""
    return [(_two_over_pi() >> _PRECISION - 32 * (k - 1)) & _LOW for k in range(DIGITS.size.value)]


def _circular(name: str, x: Expr, body: ir.Body) -> Expr:
    """Payne and Hanek's reduction: only a window of the bits of 2 / pi bears on x * 2 / pi modulo 4. For |x| > 1."""
    bits = to_bits(absolute(x))
    mantissa = (bits & (1 << 52) - 1) | 1 << 52
    # x is mantissa * 2**(exponent - 1075). The window starts at the bit which that power scales to 2.
    start = _named(apply("maximum", shift_right(bits, 52), 1023) - (1075 + 2 - 64), body)
    digits = [cast(DIGITS.load(cast(shift_right(start, 5), INT64) + k), UINT64) for k in range(_WINDOW + 1)]
    pairs = (shift_left(high, 32) | low for high, low in zip(digits, digits[1:]))  # noqa: RUF007
    window = [shift_right(apply("left_shift", pair, start & 31), 32) for pair in pairs][::-1]
    total = [constant(0, UINT64)] * _WINDOW
    for offset, factor in enumerate((mantissa & _LOW, shift_right(mantissa, 32))):
        carry = constant(0, UINT64)
        for k in range(offset, _WINDOW):
            column = _named(factor * window[k - offset] + total[k] + carry, body)
            total[k], carry = column & _LOW, shift_right(column, 32)
    rounded = total[-1] + (1 << 29)  # the top two bits count quarter turns
    quadrant, turns = shift_right(rounded, 30), cast(cast(rounded & (1 << 30) - 1, INT64) - (1 << 29), FLOAT64)
    exact: Pair = turns * 2.0**-30, constant(0, FLOAT64)
    for k, digit in enumerate(total[-2::-1], start=1):
        exact = _add(exact, (cast(digit, FLOAT64) * 2.0 ** (-30 - 32 * k), constant(0, FLOAT64)), body)
    angle = _multiply(exact, _pair(Fraction(1 << _PRECISION, _two_over_pi())), body)[0]
    sine, cosine = (_named(function(angle).args[-1], body) for function in (sin, cos))  # `rarely`'s usual side
    if name == "tan":
        value = select(equal(quadrant & 1, 0), sine / cosine, -cosine / sine)
    else:
        quadrant = quadrant + (name == "cos")
        value = select(equal(quadrant & 1, 0), sine, cosine)
        value = select(equal(quadrant & 2, 0), value, -value)
    return select(absolute(x) < math.inf, value if name == "cos" else select(signbit(x), -value, value), math.nan)


def _pair(value: Fraction) -> Pair:
    return constant(float(value), FLOAT64), constant(float(value - Fraction(float(value))), FLOAT64)


def _normalised(high: Expr, low: Expr, body: ir.Body) -> Pair:
    total = _named(high + low, body)
    return total, _named(low - (total - high), body)


def _add(x: Pair, y: Pair, body: ir.Body) -> Pair:
    total = x[0] + y[0]
    of_y = total - x[0]
    return _normalised(total, (x[0] - (total - of_y)) + (y[0] - of_y) + (x[1] + y[1]), body)


def _multiply(x: Pair, y: Pair, body: ir.Body) -> Pair:
    high = x[0] * y[0]
    return _normalised(high, fma(x[0], y[1], fma(x[1], y[0], fma(x[0], y[0], -high))), body)


def _power(x: Expr, y: Expr, body: ir.Body) -> Expr:
    """exp(y log |x|), with log(m) = 2 atanh((m - 1) / (m + 1)) in pairs of doubles."""
    size, zero = absolute(x), constant(0, FLOAT64)
    is_tiny = size < 2.0**-1022
    k, m = (_named(part, body) for part in decompose(select(is_tiny, size * 2.0**54, size)))
    divisor = _add((m, zero), _pair(Fraction(1)), body)
    ratio = (m - 1) / divisor[0]
    s = ratio, fma(-ratio, divisor[1], fma(-ratio, divisor[0], m - 1)) / divisor[0]
    square, series = _multiply(s, s, body), (zero, zero)
    for term in reversed(range(14)):
        series = _add(_multiply(series, square, body), _pair(Fraction(2, 2 * term + 1)), body)
    whole = _multiply((select(is_tiny, k - 54, k), zero), _pair(_LN2), body)
    logarithm = _add(whole, _multiply(series, s, body), body)
    high, low = _multiply(logarithm, (y, zero), body)
    near = apply("exp", high)
    is_plain = (size > 0) & (size < math.inf) & (absolute(logarithm[0] * y) < 1000)
    limit = select(equal(size, 1), 1, select((size > 1) ^ (y < 0), constant(math.inf, FLOAT64), zero))
    value = select(is_plain, select(near < math.inf, fma(near, low, near), near), limit)
    is_whole = equal(apply("trunc", y), y)
    value = select(signbit(x) & is_whole & ~equal(apply("trunc", y * 0.5), y * 0.5), -value, value)
    value = select(isnan(x) | isnan(y) | ((x < 0) & (size < math.inf) & ~is_whole), math.nan, value)
    return select(equal(x, 1) | equal(y, 0), 1, value)
