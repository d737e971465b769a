"""The functions of `scipy.special` that are not ufuncs, and the normal distribution of `scipy.stats`."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Value
from plait.ir import index
from plait.ir.expression import FLOAT64, INT64, Expr, apply, cast, select
from plait.library.arguments import as_array, as_axes, as_flag
from plait.library.broadcasting import elementwise
from plait.library.creation import asarray
from plait.library.operations import operation_for
from plait.library.reductions import reduce_ufunc
from plait.library.tables import function_named
from plait.library.ufuncs import as_float, call_ufunc
from plait.library.views import drop_axes, with_rank


def _over(graph: Graph, ufunc: np.ufunc, x: Value, axis: Value) -> Value:
    """A reduction that broadcasts against its operand."""
    return reduce_ufunc(graph, ufunc, x, axis, keepdims=axis is not None)


@function_named("scipy.special.softmax")
def softmax(graph: Graph, x: Value, axis: Value = None) -> Value:
    array = as_array(graph, x)
    powers = call_ufunc(graph, np.exp, call_ufunc(graph, np.subtract, array, _over(graph, np.maximum, array, axis)))
    return call_ufunc(graph, np.divide, powers, _over(graph, np.add, powers, axis))


@function_named("scipy.special.log_softmax")
def log_softmax(graph: Graph, x: Value, axis: Value = None) -> Value:
    array = as_array(graph, x)
    top = as_array(graph, _over(graph, np.maximum, array, axis))
    shift = elementwise(graph, lambda item: select(apply("isfinite", item), item, 0), top)
    shifted = call_ufunc(graph, np.subtract, array, shift)
    total = _over(graph, np.add, call_ufunc(graph, np.exp, shifted), axis)
    return call_ufunc(graph, np.subtract, shifted, call_ufunc(graph, np.log, total))


@function_named("scipy.special.logsumexp")
def logsumexp(graph: Graph, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    """The largest terms are counted apart from the sum of the others, which `log1p` then keeps however small it is."""
    given = with_rank(as_array(graph, a), 1)
    array = asarray(graph, given, as_float(given.dtype))
    if array.dtype.kind == "c" or not graph.decide(index.less(0, array.size), "whether logsumexp has terms"):
        raise Refusal("logsumexp is supported on real numbers, of which there must be some")
    axes = as_axes(graph, axis, array.rank)
    top = _over(graph, np.maximum, array, axes)
    others = elementwise(graph, lambda item, high: select(item < high, apply("exp", item - high), 0), array, top)
    rest, ties = (_over(graph, np.add, each, axes) for each in (others, call_ufunc(graph, np.equal, array, top)))

    def combined(high: Expr, total: Expr, count: Expr) -> Expr:
        count = cast(count, high.dtype)
        return select(apply("isfinite", high), apply("log1p", total / count) + apply("log", count) + high, high)

    result = elementwise(graph, combined, top, rest, ties)
    return result if as_flag(graph, keepdims) else graph.result(drop_axes(result, axes))


@function_named("scipy.special.softplus")
def softplus(graph: Graph, x: Value) -> Value:
    return call_ufunc(graph, np.logaddexp, 0, x)


_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# Each takes the standardised point and the scale.
_NORMAL: dict[str, Callable[[Expr, Expr], Expr]] = {
    "pdf": lambda z, scale: apply("exp", -(z * z) / 2) / _ROOT_TWO_PI / scale,
    "logpdf": lambda z, scale: -(z * z) / 2 - math.log(_ROOT_TWO_PI) - apply("log", scale),
    "cdf": lambda z, scale: apply("ndtr", z),
    "sf": lambda z, scale: apply("ndtr", -z),
    "logcdf": lambda z, scale: _special("log_ndtr", z),
    "logsf": lambda z, scale: _special("log_ndtr", -z),
}
_QUANTILE_SIGNS = {"ppf": 1, "isf": -1}


def _special(name: str, x: Expr) -> Expr:
    return operation_for(getattr(sys.modules["scipy.special"], name), [FLOAT64, FLOAT64])(x)[0]


def _normal(name: str, graph: Graph, owner: Value, x: Value, loc: Value = 0, scale: Value = 1) -> Value:
    """A method that all continuous distributions share, for the normal one."""
    arrays = [as_array(graph, each) for each in (x, loc, scale)]
    if getattr(owner, "object", None) is not sys.modules["scipy.stats"].norm or any(
        each.dtype not in (INT64, FLOAT64) for each in arrays
    ):
        raise Refusal(f"{name} is supported for the normal distribution, in float64")

    def element(*items: Expr) -> Expr:
        point, centre, width = (cast(item, FLOAT64) for item in items)
        if name in _QUANTILE_SIGNS:
            value = _QUANTILE_SIGNS[name] * _special("ndtri", point) * width + centre
        else:
            value = _NORMAL[name]((point - centre) / width, width)
        return select(width > 0, value, math.nan)

    return graph.result(asarray(graph, elementwise(graph, element, *arrays), order="C"))


for _name in (*_NORMAL, *_QUANTILE_SIGNS):
    function_named(f"scipy.stats.rv_continuous.{_name}")(functools.partial(_normal, _name))


@function_named("scipy.special.comb")
def comb(graph: Graph, N: Value, k: Value) -> Value:
    total, chosen = as_array(graph, N), as_array(graph, k)
    ways = as_array(graph, call_ufunc(graph, sys.modules["scipy.special"].binom, total, chosen))
    fits = as_array(graph, call_ufunc(graph, np.less_equal, chosen, total))
    return elementwise(graph, lambda way, fit, count: select(fit & (count >= 0), way, 0), ways, fits, chosen)


@function_named("scipy.special.factorial")
def factorial(graph: Graph, n: Value) -> Value:
    array = as_array(graph, n)
    if (
        as_float(array.dtype) != FLOAT64
        or array.dtype.kind == "b"
        or not graph.decide(index.less(0, array.size), "the dtype of a factorial")
    ):
        raise Refusal("factorial is supported on integers and float64, of which there must be some")
    following = elementwise(graph, lambda item: cast(item, FLOAT64) + 1, array)
    values = as_array(graph, call_ufunc(graph, sys.modules["scipy.special"].gamma, following))
    return graph.result(graph.define(array.shape, lambda *at: select(array.at(*at) < 0, 0, values.at(*at))))
