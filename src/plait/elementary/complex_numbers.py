"""Operations on complex numbers, in terms of their parts. Arithmetic takes NumPy's own steps, and so has its bits.

The inlined functions hand infinities, NaN and the ends of the range to NumPy's loops, which know C's special cases.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from plait.elementary.exponential import LN2, LOG2_E, precise_exp
from plait.elementary.floats import (
    absolute,
    at_least,
    at_most,
    equal,
    fma,
    format_of,
    is_positive_normal,
    signbit,
    sqrt,
)
from plait.elementary.logarithm import precise_log
from plait.elementary.native import call_loop
from plait.ir.expression import Expr, apply, complex_of, constant, imag, rarely, real, select

_LARGEST_WHOLE_EXPONENT = 99  # up to here NumPy multiplies, and takes no logarithm


def _parts(z: Expr) -> tuple[Expr, Expr]:
    return real(z), imag(z)


def choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return complex_of(*map(partial(select, condition), _parts(then), _parts(otherwise)))


def _by_parts(op: str, *operands: Expr) -> Expr:
    return complex_of(apply(op, *map(real, operands)), apply(op, *map(imag, operands)))


def _scaled(z: Expr, factor: float) -> Expr:
    return complex_of(real(z) * factor, imag(z) * factor)


def multiply(z: Expr, w: Expr) -> Expr:
    """NumPy's loops over arrays fuse one product of each part, where the CPU can."""
    (a, b), (c, d) = _parts(z), _parts(w)
    return complex_of(fma(a, c, -(b * d)), fma(a, d, b * c))


def plain_multiply(z: Expr, w: Expr) -> Expr:
    """With every product rounded, as for scalars."""
    (a, b), (c, d) = _parts(z), _parts(w)
    return complex_of(a * c - b * d, a * d + b * c)


def smith(z: Expr, w: Expr) -> tuple[Expr, Expr, Expr]:
    """The two numerators of z / w and their denominator, scaled by the larger part of w so that nothing overflows."""
    (a, b), (c, d) = _parts(z), _parts(w)
    is_flat = absolute(c) >= absolute(d)
    small, large = select(is_flat, d, c), select(is_flat, c, d)
    ratio = small / large
    tops = select(is_flat, a + b * ratio, a * ratio + b), select(is_flat, b - a * ratio, b * ratio - a)
    return *tops, large + small * ratio


def is_zero(z: Expr) -> Expr:
    return equal(real(z), 0) & equal(imag(z), 0)


def divide(z: Expr, w: Expr) -> Expr:
    first, second, bottom = smith(z, w)
    return choose(is_zero(w), _scaled(z, math.inf), complex_of(first * (1 / bottom), second * (1 / bottom)))


def _reciprocal(z: Expr) -> Expr:
    x, y = _parts(z)
    is_flat = absolute(y) <= absolute(x)
    small, large = select(is_flat, y, x), select(is_flat, x, y)
    ratio = small / large
    bottom = large + small * ratio
    return complex_of(select(is_flat, 1, ratio) / bottom, -select(is_flat, ratio, 1) / bottom)


def whole_power(z: Expr, exponent: int) -> Expr:
    """By squaring, from the lowest bit, as both NumPy and Python do."""
    result = constant(1, z.dtype)
    for bit in f"{exponent:b}"[::-1]:
        result, z = plain_multiply(result, z) if bit == "1" else result, plain_multiply(z, z)
    return result


def _power(z: Expr, w: Expr) -> Expr:
    if not (w.is_constant and w.value in range(1, _LARGEST_WHOLE_EXPONENT + 1)):
        return _by_numpy("power", z, w)
    square = plain_multiply(z, z)
    short = {1: z, 2: square, 3: plain_multiply(z, square)}
    result = short[w.value] if w.value in short else whole_power(z, int(w.value.real))
    return choose(is_zero(z), constant(0, z.dtype), result)


def _in_either_part(op: str, *operands: Expr) -> Expr:
    return apply(op, *map(real, operands)) | apply(op, *map(imag, operands))


def _in_both_parts(op: str, *operands: Expr) -> Expr:
    return apply(op, *map(real, operands)) & apply(op, *map(imag, operands))


def _compare(op: str, z: Expr, w: Expr) -> Expr:
    """By the real parts first."""
    (a, b), (c, d) = _parts(z), _parts(w)
    return (apply(op.removesuffix("_equal"), a, c) & equal(b, b) & equal(d, d)) | (equal(a, c) & apply(op, b, d))


def _extremum(op: str, keeps_nan: bool, z: Expr, w: Expr) -> Expr:
    return choose(_in_either_part("isnan", z if keeps_nan else w) | _compare(op, z, w), z, w)


def _by_numpy(name: str, *operands: Expr) -> Expr:
    return call_loop("numpy", name, operands, operands[0].dtype.char)[0]


def _inlined(name: str, z: Expr) -> Expr:
    """Each part stays one operation until code is generated, which keeps the IR short."""
    return complex_of(*(apply(f"{name}_{part}", *_parts(z)) for part in ("real", "imag")))


# Each of the next functions takes the parts, and returns those of the result and whether they hold.
def _exp(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    size = precise_exp(x)
    return size * apply("cos", y), size * apply("sin", y), (x < (format_of(x).bias - 1) * LN2) & apply("isfinite", y)


def _log(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    large, small = at_least(absolute(x), absolute(y)), at_most(absolute(x), absolute(y))
    total = fma(large, large, small * small)
    is_near_one = (total > 0.5) & (total < 2)
    excess = select(is_near_one, fma(small, small, (large - 1) * (large + 1)), 0)
    size = select(is_near_one, apply("log1p", excess), precise_log(total))
    return 0.5 * size, apply("arctan2", y, x), is_positive_normal(fma(x, x, y * y))


def _sqrt(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    total = fma(x, x, y * y)
    large = sqrt(0.5 * (absolute(x) + sqrt(total)))
    small = absolute(y) / (large + large)
    first, second = select(signbit(x), small, large), select(signbit(x), large, small)
    return first, apply("copysign", second, y), is_positive_normal(total)


def _is_moderate(growing: Expr, turning: Expr) -> Expr:
    return (absolute(growing) < (format_of(growing).bias - 1) * LN2) & apply("isfinite", turning)


def _sinh(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    return apply("sinh", x) * apply("cos", y), apply("cosh", x) * apply("sin", y), _is_moderate(x, y)


def _cosh(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    return apply("cosh", x) * apply("cos", y), apply("sinh", x) * apply("sin", y), _is_moderate(x, y)


def _sin(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    second, first, holds = _sinh(y, x)
    return first, second, holds


def _cos(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    return _cosh(-y, x)


def _part(name: str, number: int, x: Expr, y: Expr) -> Expr:
    *usual, holds = _FUNCTIONS[name](x, y)
    return rarely(~holds, _parts(_by_numpy(name, complex_of(x, y)))[number], usual[number])


_FUNCTIONS = {"exp": _exp, "log": _log, "sqrt": _sqrt, "sinh": _sinh, "cosh": _cosh, "sin": _sin, "cos": _cos}
_LEFT_TO_NUMPY = "sign expm1 log1p tan tanh arcsin arccos arctan arcsinh arccosh arctanh"

# Operations on two floats.
PARTS: dict[str, Callable[..., Expr]] = {
    f"{name}_{part}": partial(_part, name, number)
    for name in _FUNCTIONS
    for number, part in enumerate(("real", "imag"))
}

DEFINITIONS: dict[str, Callable[..., Expr]] = {
    **{op: partial(_by_parts, op) for op in ("add", "subtract", "negative", "rint")},
    **{op: partial(_in_either_part, op) for op in ("isnan", "isinf", "not_equal")},
    **{op: partial(_in_both_parts, op) for op in ("isfinite", "equal")},
    **{op: partial(_compare, op) for op in ("less", "less_equal", "greater", "greater_equal")},
    **{name: partial(_inlined, name) for name in _FUNCTIONS},
    **{name: partial(_by_numpy, name) for name in _LEFT_TO_NUMPY.split()},
    "real": real,
    "imag": imag,
    "positive": lambda z: z,
    "conjugate": lambda z: complex_of(real(z), -imag(z)),
    "absolute": lambda z: apply("hypot", *_parts(z)),
    "multiply": multiply,
    "fma": lambda z, w, total: _by_parts("add", multiply(z, w), total),
    "square": lambda z: multiply(z, z),
    "divide": divide,
    "reciprocal": _reciprocal,
    "power": _power,
    "maximum": partial(_extremum, "greater_equal", True),
    "minimum": partial(_extremum, "less_equal", True),
    "fmax": partial(_extremum, "greater_equal", False),
    "fmin": partial(_extremum, "less_equal", False),
    "exp2": lambda z: _inlined("exp", _scaled(z, LN2)),
    "log2": lambda z: _scaled(_inlined("log", z), LOG2_E),
    "log10": lambda z: _scaled(_inlined("log", z), math.log10(math.e)),
}
