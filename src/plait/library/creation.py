"""Functions that make or copy arrays."""

from __future__ import annotations

import functools

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Composite, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.expression import FLOAT64, DType, Expr, apply, cast
from plait.library.arguments import (
    as_array,
    as_dtype,
    as_flag,
    as_integer,
    as_order,
    as_shape,
    convert,
    is_contiguous,
)
from plait.library.broadcasting import stretch
from plait.library.indexing import set_item
from plait.library.tables import FUNCTIONS, function, method
from plait.library.ufuncs import as_operand
from plait.library.views import with_rank


def _filled(graph: Graph, shape: tuple[Expr, ...], value: Value, dtype: DType, order: tuple[int, ...]) -> Array:
    if value is None:
        return graph.empty(shape, dtype, order)
    scalar = as_scalar(value)
    source = stretch(graph, as_array(graph, value, dtype if scalar is not None and scalar.type is int else None), shape)
    return graph.define(shape, lambda *at: cast(source.at(*at), dtype), order)


def _new(value: Value, graph: Graph, shape: Value, dtype: Value = None, order: Value = "C") -> Array:
    extents = as_shape(graph, shape)
    return _filled(graph, extents, value, as_dtype(dtype, FLOAT64), as_order(graph, order, len(extents)))


def _new_like(
    value: Value, graph: Graph, a: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None
) -> Array:
    like = as_array(graph, a)
    extents = like.shape if shape is None else as_shape(graph, shape)
    axes = (
        as_order(graph, order, like)
        if len(extents) == like.rank
        else as_order(graph, order.replace("K", "C"), len(extents))
    )
    return _filled(graph, extents, value, as_dtype(dtype, like.dtype), axes)


for _value, _plain, _like in (
    (None, np.empty, np.empty_like),
    (0, np.zeros, np.zeros_like),
    (1, np.ones, np.ones_like),
):
    FUNCTIONS[_plain], FUNCTIONS[_like] = functools.partial(_new, _value), functools.partial(_new_like, _value)


@function(np.full)
def full(graph: Graph, shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C") -> Array:
    return _new(fill_value, graph, shape, as_dtype(dtype, as_operand(graph, fill_value).dtype), order)


@function(np.full_like)
def full_like(
    graph: Graph, a: Value, fill_value: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None
) -> Array:
    return _new_like(as_operand(graph, fill_value), graph, a, dtype, order, shape=shape)


@method("fill", Array)
def fill(graph: Graph, a: Array, value: Value) -> None:
    if as_scalar(value) is None:
        raise Refusal("fill is supported with a number")
    set_item(graph, a, ..., value)


def _copy(graph: Graph, array: Array, dtype: DType, order: Value) -> Array:
    return graph.define(array.shape, lambda *at: cast(array.at(*at), dtype), as_order(graph, order, array))


@function(np.array)
def array(
    graph: Graph, object: Value, dtype: Value = None, *, copy: Value = True, order: Value = "K", ndmin: Value = 0
) -> Array:
    source = as_array(graph, object, None if dtype is None else as_dtype(dtype, FLOAT64))
    wanted, order = as_dtype(dtype, source.dtype), order or "K"
    if copy is False or isinstance(copy, Scalar):
        raise Refusal("copy=False is not supported")
    may_keep = wanted == source.dtype and (copy is None or not isinstance(object, Array | Composite))
    keeps = may_keep and (order in "KA" or is_contiguous(graph, source, as_order(graph, order, source)))
    result = source if keeps else _copy(graph, source, wanted, order)
    return with_rank(result, graph.static(ndmin, "the rank"))


@function(np.asarray, np.asanyarray)
def asarray(graph: Graph, a: Value, dtype: Value = None, order: Value = None, *, copy: Value = None) -> Array:
    return array(graph, a, dtype, copy=copy, order=order)


def _as_contiguous(order: str, graph: Graph, a: Value, dtype: Value = None) -> Array:
    return with_rank(asarray(graph, a, dtype, order), 1)


FUNCTIONS[np.ascontiguousarray] = functools.partial(_as_contiguous, "C")
FUNCTIONS[np.asfortranarray] = functools.partial(_as_contiguous, "F")
function(np.copy)(lambda graph, a, order="K": array(graph, a, order=order))
method("copy", Array)(lambda graph, a, order="C": array(graph, a, order=order))
method("copy", Scalar)(lambda graph, a: a)


@function(np.astype)
@method("astype", Array, Scalar)
def astype(graph: Graph, x: Value, dtype: Value, order: Value = "K", *, copy: Value = True) -> Value:
    if isinstance(x, Scalar) and not x.python:
        return graph.scalar(cast(x.expression, as_dtype(dtype, FLOAT64)))
    if not isinstance(x, Array):
        raise Refusal("astype needs an array")
    return array(graph, x, as_dtype(dtype, FLOAT64), copy=as_flag(graph, copy) or None, order=order)


def _numpy_scalar(dtype: DType, graph: Graph, value: Value = 0) -> Value:
    if type(value) is int:  # it may be beyond int64
        with as_the_program_would(), np.errstate(all="ignore"):
            value = dtype.type(value)
    scalar = as_scalar(value)
    if scalar is None:
        return graph.result(asarray(graph, value, dtype))
    return graph.scalar(convert(graph, scalar, dtype) if scalar.python else cast(scalar.expression, dtype))


for _code in "?bhilBHILefdFD":
    FUNCTIONS[np.dtype(_code).type] = functools.partial(_numpy_scalar, np.dtype(_code))


@function(np.eye)
def eye(graph: Graph, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Array:
    if isinstance(N, tuple | list):
        raise Invalid(TypeError("a sequence cannot be interpreted as an integer"))
    shape, shift = as_shape(graph, (N, N if M is None else M)), as_integer(graph, k)
    return graph.define(shape, lambda i, j: cast(index.equal(i + shift, j), as_dtype(dtype, FLOAT64)))


function(np.identity)(lambda graph, n, dtype=None: eye(graph, n, dtype=dtype))


@function(np.asarray_chkfinite)
def asarray_chkfinite(graph: Graph, a: Value, dtype: Value = None, order: Value = None) -> Array:
    result = asarray(graph, a, dtype, order)
    graph.check_each(
        result.shape, lambda *at: apply("isfinite", result.at(*at)), ValueError("the array has inf or NaN")
    )
    return result
