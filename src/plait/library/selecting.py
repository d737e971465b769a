"""Functions that pick elements, or overwrite those picked, by position, by mask or by diagonal."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Scalar, Value
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import BOOL, INT64, ONE, DType, Expr, branch, cast, constant, product, select
from plait.library.arguments import as_array, as_flag, as_wide_integer, replaced
from plait.library.broadcasting import common_shape, stretch
from plait.library.indexing import Selection, as_source, checked_positions, scatter
from plait.library.masks import nonzero
from plait.library.striding import diagonal
from plait.library.tables import function, method
from plait.library.ufuncs import as_operand, assign, into, result_dtype, where
from plait.library.views import flat_unless_axis, flattened, regroup, transpose


@function(np.take)
@method("take", Array)
def take(graph: Graph, a: Value, indices: Value, axis: Value = None, out: Value = None, mode: Value = "raise") -> Value:
    (array, axis), given = flat_unless_axis(graph, a, axis), as_array(graph, indices)
    extent = array.shape[axis]
    if given.dtype.kind not in "iu" or mode not in ("raise", "wrap", "clip"):
        raise Refusal("take is supported with integers as indices")
    if graph.facts.decide(index.less(0, product(array.shape[:axis]))) is False:
        raise Refusal("take is not supported on an empty array")  # NumPy then checks no index

    def inside(*at: Expr) -> Expr:
        position = cast(given.at(*at), INT64)
        if mode == "wrap":
            return index.divide(position, index.maximum(extent, 1))[1]
        return index.maximum(index.minimum(position, extent - 1), 0)

    positions = checked_positions(graph, given if mode == "raise" else graph.define(given.shape, inside), extent)
    stop = axis + given.rank
    result = graph.define(
        [*array.shape[:axis], *given.shape, *array.shape[axis + 1 :]],
        lambda *at: array.at(*at[:axis], positions.at(*at[axis:stop]), *at[stop:]),
    )
    return into(graph, graph.result(result), out)


def _along_axis(graph: Graph, arr: Value, indices: Value, axis: Value) -> Selection:
    if not (isinstance(arr, Array) and isinstance(indices, Array) and arr.shape and indices.dtype != BOOL):
        raise Refusal("indexing along an axis needs an array and an array of integers")
    array, axis = flat_unless_axis(graph, arr, axis)
    if indices.rank != array.rank:
        raise Invalid(ValueError("`indices` and `arr` must have the same number of dimensions"))
    error = IndexError("shape mismatch: indexing arrays could not be broadcast together")
    shape = common_shape(graph, [indices.shape, tuple(replaced(array.shape, axis, ONE))], error)
    positions = checked_positions(graph, stretch(graph, indices, shape), array.shape[axis])
    source = stretch(graph, array, replaced(shape, axis, array.shape[axis]))
    return Selection(source, shape, lambda *at: replaced(at, axis, positions.at(*at)), positions.order())


@function(np.take_along_axis)
def take_along_axis(graph: Graph, arr: Value, indices: Value, axis: Value = -1) -> Array:
    return _along_axis(graph, arr, indices, axis).read(graph)


@function(np.put_along_axis)
def put_along_axis(graph: Graph, arr: Value, indices: Value, values: Value, axis: Value) -> None:
    if axis is None:
        raise Refusal("put_along_axis is supported with an axis")
    selection = _along_axis(graph, arr, indices, axis)
    scatter(graph, selection, as_source(graph, values, arr, len(selection.shape)))


@function(np.compress)
def compress(graph: Graph, condition: Value, a: Value, axis: Value = None, out: Value = None) -> Value:
    mask = as_array(graph, condition)
    if mask.rank != 1:
        raise Invalid(ValueError("condition must be a 1-d array"))
    return take(graph, a, nonzero(graph, mask)[0], axis, out)


method("compress", Array)(lambda graph, a, condition, axis=None, out=None: compress(graph, condition, a, axis, out))


@function(np.flatnonzero)
def flatnonzero(graph: Graph, a: Value) -> Array:
    return nonzero(graph, flattened(as_array(graph, a)))[0]


@function(np.argwhere)
def argwhere(graph: Graph, a: Value) -> Array:
    return transpose(graph, as_array(graph, nonzero(graph, a)))


@function(np.select)
def select_cases(graph: Graph, condlist: Value, choicelist: Value, default: Value = 0) -> Array:
    if not (isinstance(condlist, list | tuple) and isinstance(choicelist, list | tuple)):
        raise Refusal("select is supported with lists of conditions and choices")
    if not condlist or len(condlist) != len(choicelist):
        raise Invalid(ValueError("select needs one choice for each condition, and at least one"))
    masks = [as_array(graph, condition) for condition in condlist]
    if any(mask.dtype != BOOL for mask in masks):
        raise Invalid(TypeError("each condition should be a boolean ndarray"))
    operands = [as_operand(graph, choice) for choice in (*choicelist, default)]
    dtype, choices = result_dtype(*operands), [as_array(graph, operand) for operand in operands]
    if not all(np.can_cast(choice.dtype, dtype, "same_kind") for choice in choices[:-1]):
        raise Refusal("select is not supported with Python ints among unsigned choices")
    shape = common_shape(graph, [each.shape for each in (*masks, *choices)])
    masks, choices = ([stretch(graph, each, shape) for each in arrays] for arrays in (masks, choices))

    def element(*at: Expr) -> Expr:
        *values, value = (cast(choice.at(*at), dtype) for choice in choices)
        for mask, chosen in zip(masks[::-1], values[::-1]):
            value = select(mask.at(*at), chosen, value)
        return value

    return graph.define(shape, element)


@function(np.copyto)
def copyto(graph: Graph, dst: Value, src: Value, casting: Value = "same_kind", where: Value = True) -> None:
    source = as_operand(graph, src)
    weak = isinstance(source, Scalar) and source.python
    if not isinstance(dst, Array) or casting not in ("safe", "same_kind", *["unsafe"] * (not weak)):
        raise Refusal("copyto is not supported with these arguments")
    with as_the_program_would():
        np.copyto(np.zeros(1, dst.dtype), source.dtype.type(0).item() if weak else np.zeros(1, source.dtype), casting)
    assign(graph, dst, as_source(graph, source if weak else as_array(graph, source), dst, dst.rank), where)


def cycled(graph: Graph, values: Value, dtype: DType, shape: Shape) -> Array:
    """The values, repeated as often as it takes to fill the shape."""
    source, size = flattened(as_array(graph, values, dtype)), product(shape)
    if source.size is ONE or graph.facts.prefer(index.equal(source.size, size)):
        return regroup(stretch(graph, source, [size]), shape)
    if not graph.decide(index.less(0, source.size), "whether there are values to put"):
        raise Refusal("there are no values to put")
    return regroup(source.view([size], lambda i: [index.divide(i, source.size)[1]]), shape)


@function(np.putmask)
def putmask(graph: Graph, a: Value, /, mask: Value, values: Value) -> None:
    if not isinstance(a, Array) or (isinstance(values, Array) and not np.can_cast(values.dtype, a.dtype)):
        raise Refusal("putmask needs an array, and values that cast to it safely")
    given = as_array(graph, mask)
    graph.check(index.equal(given.size, a.size), ValueError("putmask: mask and data must be the same size"))
    chosen, source = regroup(given, a.shape), cycled(graph, values, a.dtype, a.shape)
    graph.write(a, a.shape, lambda *at: cast(source.at(*at), a.dtype), where=lambda *at: cast(chosen.at(*at), BOOL))


@function(np.fill_diagonal)
def fill_diagonal(graph: Graph, a: Value, val: Value, wrap: Value = False) -> None:
    if not isinstance(a, Array) or a.rank != 2 or as_flag(graph, wrap):
        raise Refusal("fill_diagonal is supported on a matrix, without wrapping")
    line = a.view([index.minimum(*a.shape)], lambda i: [i, i])
    assign(graph, line, cycled(graph, val, a.dtype, line.shape))


@function(np.diag)
def diag(graph: Graph, v: Value, k: Value = 0) -> Array:
    array = as_array(graph, v)
    if array.rank == 2:
        return diagonal(graph, array, k)
    if array.rank != 1:
        raise Invalid(ValueError("Input must be 1- or 2-d."))
    shift = as_wide_integer(graph, k)
    graph.check(index.less(-(2**31), shift) & index.less(shift, 2**31), None)
    extent = array.size + index.maximum(index.maximum(shift, -shift), 0)
    return graph.define(
        [extent, extent],
        lambda i, j: branch(index.equal(i + shift, j), array.at(i + index.minimum(shift, 0)), constant(0, array.dtype)),
    )


@function(np.tril)
def tril(graph: Graph, m: Value, k: Value = 0) -> Array:
    return _triangle(graph, m, k, index.less_equal)


@function(np.triu)
def triu(graph: Graph, m: Value, k: Value = 0) -> Array:
    return _triangle(graph, m, k, lambda gap, shift: index.less_equal(shift, gap))


def _triangle(graph: Graph, m: Value, k: Value, keeps: Callable[[Expr, Expr], Expr]) -> Array:
    array, shift = as_array(graph, m), as_wide_integer(graph, k)
    if not array.shape:
        raise Invalid(TypeError("a triangle needs an array with axes"))
    mask = graph.define((array.shape * 2)[-2:], lambda i, j: keeps(j - i, shift))  # a vector stands for every row
    return as_array(graph, where(graph, mask, array, Scalar(constant(0, array.dtype))))
