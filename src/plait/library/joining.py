"""Functions that join arrays, split them, or line their axes up to be joined."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, as_scalar
from plait.ir import index
from plait.ir.estimate import memory_order
from plait.ir.expression import INT64, ONE, Expr, cast
from plait.library import arguments
from plait.library.arguments import (
    LONGEST_LITERAL,
    as_array,
    as_axis,
    as_dtype,
    as_flag,
    as_shape,
    replaced,
    require_shape,
)
from plait.library.broadcasting import common_shape, stretch
from plait.library.indexing import slice_along
from plait.library.tables import FUNCTIONS, function
from plait.library.ufuncs import assign, result_dtype
from plait.library.views import along_axis, expand_dims, flattened, with_rank


def _arrays(graph: Graph, sequence: Value) -> list[Array]:
    if not isinstance(sequence, list | tuple):
        raise Refusal("the arrays to join must be in a list or a tuple")
    if not sequence:
        raise Invalid(ValueError("need at least one array to join"))
    return [as_array(graph, item) for item in sequence]


@function(np.concatenate)
def concatenate(graph: Graph, arrays: Value, /, axis: Value = 0, out: Value = None, *, dtype: Value = None) -> Array:
    pieces = _arrays(graph, arrays)
    if not (out is None or (isinstance(out, Array) and dtype is None)):
        raise Refusal("concatenate is not supported with this output")
    if axis is None:
        if any(as_scalar(item) is not None for item in arrays):
            raise Refusal("concatenate is not supported on numbers")
        pieces, axis = [flattened(piece) for piece in pieces], 0
    first = pieces[0]
    if not first.shape:
        raise Invalid(ValueError("zero-dimensional arrays cannot be concatenated"))
    axis = as_axis(graph, axis, first.rank)
    for piece in pieces[1:]:
        expected = (*first.shape[:axis], *piece.shape[axis : axis + 1], *first.shape[axis + 1 :])
        require_shape(graph, piece.shape, expected, "the arrays must match except along the concatenation axis")
    wanted = as_dtype(dtype, result_dtype(*pieces)) if out is None else out.dtype
    if not all(np.can_cast(piece.dtype, wanted, "same_kind") for piece in pieces):
        raise Invalid(TypeError(f"cannot cast the arrays to {wanted} according to the rule 'same_kind'"))
    # Unlike a ufunc, it counts a broadcast axis as the fastest, rather than as having no say.
    paces = [[pace + (extent is not ONE) for pace, extent in zip(piece.paces(), piece.shape)] for piece in pieces]
    order = memory_order(paces, first.rank)
    result = arguments.concatenate(graph, pieces, axis, wanted, order)
    if out is None:
        return result
    if any(piece.buffer is out.buffer for piece in pieces):
        raise Refusal("the output of concatenate is one of its pieces")  # NumPy copies them one after another
    require_shape(graph, out.shape, result.shape, "Output array is the wrong shape")
    return assign(graph, out, result)


@function(np.stack)
def stack(graph: Graph, arrays: Value, axis: Value = 0, out: Value = None, *, dtype: Value = None) -> Array:
    pieces = _arrays(graph, arrays)
    for piece in pieces[1:]:
        require_shape(graph, piece.shape, pieces[0].shape, "all input arrays must have the same shape")
    axis = as_axis(graph, axis, pieces[0].rank + 1)
    return concatenate(graph, [expand_dims(graph, piece, axis) for piece in pieces], axis, out, dtype=dtype)


def _raised(graph: Graph, array: Array, rank: int) -> Array:
    """`np.atleast_1d` and its relatives, of which the third adds its axis last."""
    return expand_dims(graph, with_rank(array, 2), 2) if array.rank < rank == 3 else with_rank(array, rank)


def _at_least(rank: int, graph: Graph, *arys: Value) -> Value:
    results = tuple(_raised(graph, as_array(graph, value), rank) for value in arys)
    return results[0] if len(results) == 1 else results


for _rank, _original in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    FUNCTIONS[_original] = functools.partial(_at_least, _rank)


@function(np.hstack)
def hstack(graph: Graph, tup: Value, *, dtype: Value = None) -> Array:
    pieces = [with_rank(piece, 1) for piece in _arrays(graph, tup)]
    return concatenate(graph, pieces, int(pieces[0].rank > 1), dtype=dtype)


@function(np.vstack)
def vstack(graph: Graph, tup: Value, *, dtype: Value = None) -> Array:
    return concatenate(graph, [with_rank(piece, 2) for piece in _arrays(graph, tup)], 0, dtype=dtype)


@function(np.dstack)
def dstack(graph: Graph, tup: Value) -> Array:
    return concatenate(graph, [_raised(graph, piece, 3) for piece in _arrays(graph, tup)], 2)


@function(np.column_stack)
def column_stack(graph: Graph, tup: Value) -> Array:
    pieces = _arrays(graph, tup)
    return concatenate(graph, [each if each.rank > 1 else along_axis(each, 0, 2) for each in pieces], 1)


@function(np.append)
def append(graph: Graph, arr: Value, values: Value, axis: Value = None) -> Array:
    return concatenate(graph, _arrays(graph, (arr, values)), axis)


def _split(
    graph: Graph, ary: Value, indices_or_sections: Value, axis: Value = 0, *, evenly: bool = True
) -> list[Array]:
    axis = graph.static(axis, "the axis")
    if not (isinstance(ary, Array) and isinstance(axis, int) and -ary.rank <= axis < ary.rank):
        raise Refusal("a split needs an array and one of its axes")
    if isinstance(indices_or_sections, list | tuple):
        cuts = [None, *indices_or_sections, None]
        return [slice_along(graph, ary, axis, start, stop) for start, stop in itertools.pairwise(cuts)]
    sections = graph.static(indices_or_sections, "the number of sections")
    if not (isinstance(sections, int | np.integer) and 0 < sections <= LONGEST_LITERAL):
        raise Refusal(f"a split is supported at a list of indices, or into 1 to {LONGEST_LITERAL} sections")
    size, spare = index.divide(ary.shape[axis], int(sections))
    if evenly:
        graph.check(index.equal(spare, 0), ValueError("array split does not result in an equal division"))
    starts = [size * k + (0 if evenly else index.minimum(spare, k)) for k in range(sections + 1)]
    return [_section(ary, axis % ary.rank, start, stop) for start, stop in itertools.pairwise(starts)]


def _section(array: Array, axis: int, start: Expr, stop: Expr) -> Array:
    return array.view(replaced(array.shape, axis, stop - start), lambda *at: replaced(at, axis, at[axis] + start))


@function(np.split)
def split(graph: Graph, ary: Value, indices_or_sections: Value, axis: Value = 0) -> list[Array]:
    return _split(graph, ary, indices_or_sections, axis)


@function(np.array_split)
def array_split(graph: Graph, ary: Value, indices_or_sections: Value, axis: Value = 0) -> list[Array]:
    return _split(graph, ary, indices_or_sections, axis, evenly=False)


def _split_along(axis: int, least_rank: int, graph: Graph, ary: Value, indices_or_sections: Value) -> list[Array]:
    rank = as_array(graph, ary).rank
    if rank < least_rank:
        raise Invalid(ValueError(f"this split only works on arrays of {least_rank} or more dimensions"))
    return split(graph, ary, indices_or_sections, min(axis, rank - 1))


FUNCTIONS[np.hsplit] = functools.partial(_split_along, 1, 1)
FUNCTIONS[np.vsplit] = functools.partial(_split_along, 0, 2)
FUNCTIONS[np.dsplit] = functools.partial(_split_along, 2, 3)


def _broadcast(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    shape = common_shape(graph, [array.shape for array in arrays])
    return [stretch(graph, array, shape) for array in arrays]


@function(np.broadcast_arrays)
def broadcast_arrays(graph: Graph, *args: Value) -> tuple[Array, ...]:
    return tuple(_broadcast(graph, [as_array(graph, value) for value in args]))


@function(np.meshgrid)
def meshgrid(graph: Graph, *xi: Value, copy: Value = True, sparse: Value = False, indexing: Value = "xy") -> Value:
    if indexing not in ("xy", "ij") or not as_flag(graph, copy):
        raise Refusal("meshgrid is supported with copies, indexed as 'xy' or 'ij'")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [along_axis(as_array(graph, value), axis, len(xi)) for value, axis in zip(xi, axes)]
    return tuple(
        graph.define(grid.shape, grid.at) for grid in (grids if as_flag(graph, sparse) else _broadcast(graph, grids))
    )


@function(np.indices)
def indices(graph: Graph, dimensions: Value, dtype: Value = None, sparse: Value = False) -> Value:
    wanted = as_dtype(dtype, INT64)
    if not isinstance(dimensions, list | tuple) or not dimensions or wanted.kind == "b":
        raise Refusal("indices is supported for a tuple of extents and a numeric dtype")
    shape = as_shape(graph, dimensions)
    ranges = [graph.define([extent], lambda i: cast(i, wanted)) for extent in shape]
    grids = meshgrid(graph, *ranges, sparse=sparse, indexing="ij")
    return grids if as_flag(graph, sparse) else as_array(graph, grids)
