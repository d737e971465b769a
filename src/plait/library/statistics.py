"""Statistics built from reductions, including those that skip NaN. None of them warns about an empty slice."""

from __future__ import annotations

import functools
import math

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.expression import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, Expr, all_of, apply, cast, product, select
from plait.library.arguments import as_array, as_axes, as_dtype, as_flag, require_shape
from plait.library.broadcasting import elementwise, stretch
from plait.library.complex_numbers import squared_magnitude
from plait.library.protocols import invoke
from plait.library.reductions import element_count, reduce_extreme, reduce_ufunc
from plait.library.scans import cumulative
from plait.library.tables import FUNCTIONS, METHODS, Definition, function, method
from plait.library.ufuncs import as_float, call_ufunc, into
from plait.library.views import along_axis


def _counted(graph: Graph, array: Array, axis: Value, keepdims: Value, where: Value) -> Array | Expr:
    if where is True:
        return element_count(array, as_axes(graph, axis, array.rank))
    mask = stretch(graph, as_array(graph, where), array.shape)
    return as_array(graph, reduce_ufunc(graph, np.add, mask, axis, keepdims=keepdims))


def _divided(graph: Graph, total: Value, count: Array | Expr, spent: Expr | None = None, least: float = 0) -> Value:
    """NumPy divides by a count in float64, whatever the dtype of the total. With no degree of freedom left after
    those `spent`, it divides by `least`.
    """

    def quotient(item: Expr, number: Expr) -> Expr:
        number = cast(number, FLOAT64)
        if spent is not None:
            number = select(number <= spent, least, number - spent)
        working = np.result_type(item.dtype, FLOAT64)
        return cast(cast(item, working) / cast(number, working), item.dtype)

    return elementwise(graph, quotient, as_array(graph, total), count)


@function(np.mean)
@method("mean", Array, Scalar)
def mean(
    graph: Graph, a: Value, axis: Value = None, dtype: Value = None, out: Value = None, keepdims: Value = False, *,
    where: Value = True,
) -> Value:  # fmt: skip
    array = as_array(graph, a)
    is_half = dtype is None and array.dtype == FLOAT16
    wanted = FLOAT32 if is_half else as_dtype(dtype, as_float(array.dtype))
    total = reduce_ufunc(graph, np.add, array, axis, wanted, keepdims=keepdims, where=where)
    result = _divided(graph, total, _counted(graph, array, axis, keepdims, where))
    return into(
        graph, elementwise(graph, lambda item: cast(item, FLOAT16), as_array(graph, result)) if is_half else result, out
    )


def _spread(
    root: bool, skips_nan: bool, graph: Graph, a: Value, axis: Value = None, dtype: Value = None, out: Value = None,
    ddof: Value = 0, keepdims: Value = False, *, where: Value = True, mean: Value = None, correction: Value = ...,
) -> Value:  # fmt: skip
    """The variance, or its `root`."""
    if correction is not ... and graph.static(ddof, "ddof") != 0:
        raise Invalid(ValueError("ddof and correction can't be provided simultaneously."))
    array, spent = as_array(graph, a), as_scalar(ddof if correction is ... else correction)
    if spent is None or as_dtype(dtype, FLOAT64).kind != "f":
        raise Refusal("a variance is supported in floats, with a number as ddof")
    skips_nan = skips_nan and array.dtype.kind in "fc"
    if skips_nan:
        where = _numbers_in(graph, array, where)
    if mean is None:
        working = as_dtype(dtype, as_float(array.dtype))
        mean = FUNCTIONS[np.mean](graph, array, axis, working, keepdims=axis is not None, where=where)
    elif array.dtype.kind != "f" or as_array(graph, mean).dtype.kind == "c":
        raise Refusal("a variance about a given mean is supported on floats")
    deviations = call_ufunc(graph, np.subtract, array, mean)
    if as_array(graph, deviations).rank != array.rank:
        raise Refusal("the mean has more axes than the array")
    graph.check(all_of(map(index.equal, as_array(graph, deviations).shape, array.shape)), None)
    if skips_nan:  # NumPy works in place, and so in the array's dtype
        deviations = elementwise(graph, lambda item: cast(item, array.dtype), as_array(graph, deviations))
    squares = elementwise(graph, squared_magnitude, as_array(graph, deviations))
    total = reduce_ufunc(graph, np.add, squares, axis, dtype, keepdims=keepdims, where=where)
    count = _counted(graph, array, axis, keepdims, where)
    result = _divided(graph, total, count, cast(spent.expression, FLOAT64), math.nan if skips_nan else 0)
    return into(graph, call_ufunc(graph, np.sqrt, result) if root else result, out)


def _spread_method(root: bool, graph: Graph, *args: Value, **options: Value) -> Value:
    if "correction" in options:
        raise Invalid(TypeError("the methods std and var have no argument 'correction'"))
    return invoke(graph, functools.partial(_spread, root, False), args, options, "a variance")


METHODS.update(
    {
        (owner, name): functools.partial(_spread_method, name == "std")
        for owner in (Array, Scalar)
        for name in ("var", "std")
    }
)
FUNCTIONS[np.var], FUNCTIONS[np.std] = (functools.partial(_spread, root, False) for root in (False, True))
FUNCTIONS[np.nanvar], FUNCTIONS[np.nanstd] = (functools.partial(_spread, root, True) for root in (False, True))


def _numbers_in(graph: Graph, array: Array, where: Value) -> Value:
    """The mask `where`, less the places of NaN."""
    numbers = elementwise(graph, lambda item: ~apply("isnan", item), array)
    if where is True:
        return numbers
    return call_ufunc(graph, np.bitwise_and, numbers, stretch(graph, as_array(graph, where), array.shape))


@function(np.nanmean)
def nanmean(
    graph: Graph, a: Value, axis: Value = None, dtype: Value = None, out: Value = None, keepdims: Value = False, *,
    where: Value = True,
) -> Value:  # fmt: skip
    array = as_array(graph, a)
    if array.dtype.kind in "fc":
        dtype = as_dtype(dtype, array.dtype)
        if dtype.kind not in "fc":
            raise Invalid(TypeError("If a is inexact, then dtype must be inexact"))
        where = _numbers_in(graph, array, where)
    return mean(graph, array, axis, dtype, out, keepdims, where=where)


def _nan_as(neutral: int, definition: Definition, graph: Graph, a: Value, *args: Value, **options: Value) -> Value:
    array = elementwise(graph, lambda item: select(apply("isnan", item), neutral, item), as_array(graph, a))
    return invoke(graph, definition, (array, *args), options, "a reduction that skips NaN")


FUNCTIONS[np.nansum] = functools.partial(_nan_as, 0, FUNCTIONS[np.sum])
FUNCTIONS[np.nanprod] = functools.partial(_nan_as, 1, FUNCTIONS[np.prod])
FUNCTIONS[np.nancumsum] = functools.partial(_nan_as, 0, functools.partial(cumulative, np.add))
FUNCTIONS[np.nancumprod] = functools.partial(_nan_as, 1, functools.partial(cumulative, np.multiply))
FUNCTIONS[np.nanmax] = functools.partial(reduce_extreme, np.fmax)
FUNCTIONS[np.nanmin] = functools.partial(reduce_extreme, np.fmin)


@function(np.count_nonzero)
def count_nonzero(graph: Graph, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    mask = elementwise(graph, lambda item: cast(item, BOOL), as_array(graph, a))
    return reduce_ufunc(graph, np.add, mask, axis, INT64, keepdims=keepdims)


def _position_among_numbers(
    name: str, graph: Graph, a: Value, axis: Value = None, out: Value = None, *, keepdims: Value = False
) -> Value:
    array = as_array(graph, a)
    if array.dtype.kind == "f":
        found = as_array(graph, reduce_ufunc(graph, np.logical_or, _numbers_in(graph, array, True), axis))
        graph.check_each(found.shape, found.at, ValueError("All-NaN slice encountered"))
        worst = -math.inf if name == "argmax" else math.inf
        array = elementwise(graph, lambda item: select(apply("isnan", item), worst, item), array)
    return FUNCTIONS[getattr(np, name)](graph, array, axis, out, keepdims=keepdims)


FUNCTIONS[np.nanargmax] = functools.partial(_position_among_numbers, "argmax")
FUNCTIONS[np.nanargmin] = functools.partial(_position_among_numbers, "argmin")


@function(np.ptp)
def ptp(graph: Graph, a: Value, axis: Value = None, out: Value = None, keepdims: Value = False) -> Value:
    ends = (reduce_ufunc(graph, ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return call_ufunc(graph, np.subtract, *ends, out=out)


@function(np.average)
def average(
    graph: Graph,
    a: Value,
    axis: Value = None,
    weights: Value = None,
    returned: Value = False,
    *,
    keepdims: Value = False,
) -> Value:
    array = as_array(graph, a)
    axes = as_axes(graph, axis, array.rank)
    if weights is None:
        results = product(extent for number, extent in enumerate(array.shape) if number not in axes)
        graph.check(index.less(0, results), ZeroDivisionError("division by zero"))
        result = mean(graph, array, None if axis is None else axes, keepdims=keepdims)
        scale = graph.define((), lambda: cast(element_count(array, axes), result.dtype))
        return _with_scale(graph, result, scale, returned)
    amounts = as_array(graph, weights)
    transposed = len(axes) == array.rank and list(axes) != sorted(axes)  # which NumPy may apply to the weights
    if amounts.rank == array.rank and not transposed:
        mismatch = TypeError if axis is None else ValueError
        graph.check(all_of(map(index.equal, amounts.shape, array.shape)), mismatch("the weights have the wrong shape"))
    elif axis is not None and len(axes) == 1:
        require_shape(graph, amounts.shape, [array.shape[axes[0]]], "the weights have the wrong shape")
        amounts = along_axis(amounts, axes[0], array.rank)
    else:
        raise Refusal("average is supported with a weight for each element, or for each index of one axis")
    dtype = np.result_type(as_float(array.dtype), amounts.dtype)
    scale = as_array(graph, reduce_ufunc(graph, np.add, amounts, axes, dtype, keepdims=keepdims))
    graph.check_each(scale.shape, lambda *at: cast(scale.at(*at), BOOL), ZeroDivisionError("Weights sum to zero"))
    weighted = call_ufunc(graph, np.multiply, array, amounts, dtype=dtype)
    result = call_ufunc(graph, np.divide, reduce_ufunc(graph, np.add, weighted, axes, keepdims=keepdims), scale)
    return _with_scale(graph, result, scale, returned)


def _with_scale(graph: Graph, result: Value, scale: Array, returned: Value) -> Value:
    if not as_flag(graph, returned):
        return result
    shape = as_array(graph, result).shape
    return result, graph.result(scale if scale.shape == shape else graph.define(shape, stretch(graph, scale, shape).at))
