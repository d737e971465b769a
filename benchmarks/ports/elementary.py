"""Math functions for Numba loops.

Numba calls libm one element at a time, which stops a loop from vectorising. These do not.
They are accurate to a few ulps on ordinary finite arguments, and ignore NaN and infinity.
"""

import functools
import math

import numpy as np

from ports.launchers import f32, inline


def polynomial(coefficients, dtype=np.float64):
    """Unrolled, as even and odd halves that run side by side; the constant term comes first."""

    def step(rest, c):
        return inline(lambda x: c + x * rest(x))

    def horner(terms):
        *lower, top = map(dtype, terms)
        return functools.reduce(step, reversed(lower), inline(lambda x: top))

    even, odd = horner(coefficients[::2]), horner(coefficients[1::2])
    return inline(lambda x: even(x * x) + x * odd(x * x))


def fitted(f, lo, hi, degree, dtype=np.float64):
    fit = np.polynomial.Chebyshev.interpolate(f, degree, (lo, hi))
    return polynomial(fit.convert(kind=np.polynomial.Polynomial).coef, dtype)


LN2 = math.log(2)
_exp2_32 = fitted(np.exp2, -0.5, 0.5, 5, f32)
_exp_64 = polynomial([1 / math.factorial(k) for k in range(13)])
_atanh = polynomial([2 / (2 * k + 1) for k in range(10)])
_sin = polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(10)])
_asin = fitted(lambda z: np.arcsin(np.sqrt(z)) / np.sqrt(z), 0, 0.25, 11)
# Hart's rational approximation 5666 (Computer Approximations, 1968) to the normal tail.
_tail_top = polynomial(
    [
        220.206867912376,
        221.213596169931,
        112.079291497871,
        33.912866078383,
        6.37396220353165,
        0.700383064443688,
        0.0352624965998911,
    ]
)
_tail_bottom = polynomial(
    [
        440.413735824752,
        793.826512519948,
        637.333633378831,
        296.564248779674,
        86.7807322029461,
        16.064177579207,
        1.75566716318264,
        0.0883883476483184,
    ]
)


@inline
def exp32(x):
    t = min(max(x * f32(1 / LN2), f32(-126)), f32(126))
    k = np.rint(t)
    return _exp2_32(t - k) * np.int32((np.int32(k) + 127) << 23).view(np.float32)


@inline
def exp64(x):
    x = min(max(x, -700.0), 700.0)
    k = np.rint(x * (1 / LN2))
    return _exp_64(x - k * LN2) * np.int64(np.float64(k + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)


@inline
def log64(x):
    bits = np.float64(x).view(np.int64)
    k = np.int32((bits - 0x3FE6A09E667F3BCD) >> 32) >> 20  # x = m 2^k, with m within a factor sqrt(2) of 1
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    return s * _atanh(s * s) + np.float64(np.int32(k)) * LN2


@inline
def sin64(x):
    k = np.rint(x * (1 / math.pi))
    r = x - k * math.pi
    return (1 - 2 * (k - 2 * np.floor(0.5 * k))) * r * _sin(r * r)


@inline
def asin64(x):
    """For 0 <= x <= 1."""
    far = x > 0.5
    z = 0.5 - 0.5 * x if far else x * x
    y = np.sqrt(z) * _asin(z)
    return math.pi / 2 - 2 * y if far else y


@inline
def ndtr64(x):
    a = abs(x)
    tail = exp64(-0.5 * a * a) * _tail_top(a) / _tail_bottom(a)
    return 1 - tail if x > 0 else tail
