"""`gammaln` and `digamma` of positive normal numbers. SciPy's own loops take the rest.

Below 8, each is a factor that holds its zeros over a nearly straight line, in which a rational function is only a small
correction. From there on it is Stirling's series.
"""

from __future__ import annotations

import math

from plait.elementary import coefficients
from plait.elementary.floats import Table, at_most, fma, for_width, horner, is_positive_normal, polynomial
from plait.elementary.logarithm import precise_log
from plait.elementary.native import call_loop
from plait.ir.expression import Expr, rarely, select

_ASYMPTOTIC = 8
# Where digamma crosses zero, less one, as the nearest float and the rest.
_ROOT_PARTS: Table = {
    32: (0.4616321325302124, 1.243815006546356e-08),
    64: (0.46163214496836236, -1.5522348162858677e-17),
}


def _corrected(t: Expr, height: float, slope: float, top: Table, bottom: Table) -> Expr:
    return fma(t, slope, height + polynomial(t, for_width(top, t)) / polynomial(t, for_width(bottom, t)))


def _or_from_scipy(name: str, x: Expr, usual: Expr) -> Expr:
    return rarely(~is_positive_normal(x), call_loop("scipy.special", name, [x], x.dtype.char)[0], usual)


def gammaln(x: Expr) -> Expr:
    """Below 1/2, it is gammaln(x + 1) - log(x)."""
    near, is_small, logarithm, inverse = at_most(x, _ASYMPTOTIC), x < 0.5, precise_log(x), 1 / x
    zeros = select(is_small, near, near - 2) * (near - 1)
    line = _corrected(
        select(is_small, near + 0.5, near - 0.5), 1.25, 0.5, coefficients.GAMMALN, coefficients.GAMMALN_DENOMINATOR
    )
    moderate = zeros / line - select(is_small, logarithm, -0.0)
    series = horner(inverse * inverse, for_width(coefficients.STIRLING, x))
    large = fma(x - 0.5, logarithm - 1, fma(inverse, series, (math.log(2 * math.pi) - 1) / 2))
    return _or_from_scipy("gammaln", x, select(x < _ASYMPTOTIC, moderate, large))


def psi(x: Expr) -> Expr:
    """Below 1, it is psi(x + 1) - 1 / x."""
    near, is_small, inverse = at_most(x, _ASYMPTOTIC), x < 1, 1 / x
    t, (high, low) = select(is_small, near, near - 1), for_width(_ROOT_PARTS, x)
    line = _corrected(t, 0.875, 0.3125, coefficients.DIGAMMA, coefficients.DIGAMMA_DENOMINATOR)
    moderate = (t - high - low) / line - select(is_small, inverse, 0)
    series = horner(inverse * inverse, for_width(coefficients.DIGAMMA_SERIES, x))
    return _or_from_scipy(
        "psi", x, select(x < _ASYMPTOTIC, moderate, precise_log(x) - inverse * fma(inverse, series, 0.5))
    )
