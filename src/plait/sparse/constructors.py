"""SciPy's constructors: from another matrix, a dense array, a shape, coordinates, or the compressed arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Composite, Value, as_scalar, is_static
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import BOOL, FLOAT64, INT32, INT64, ZERO, DType, Expr, cast, constant
from plait.library.arguments import as_array, as_dtype, as_extent, as_flag, as_shape
from plait.library.creation import array as new_array
from plait.library.reductions import reduce_ufunc
from plait.library.tables import FUNCTIONS
from plait.sparse.assembly import converted, listed
from plait.sparse.conversions import ROWS, as_format, result, with_data
from plait.sparse.dense_matrices import plain
from plait.sparse.entries import Entries
from plait.sparse.lazy import Lazy
from plait.sparse.matrix import CLASSES, Matrix, nominal_format
from plait.sparse.methods import block_of
from plait.sparse.storage import Storage, first_items, index_dtype


def _kept(graph: Graph, value: Value, dtype: DType | None, copy: bool) -> Array:
    return new_array(graph, value, dtype, copy=copy or None)


def _index_arrays(graph: Graph, given: Value, shape: Shape | None, copy: bool) -> list[Array]:
    arrays = [as_array(graph, each, INT64) for each in given]
    if not all(each.rank == 1 and each.dtype.kind in "iu" for each in arrays):
        raise Refusal("the indices of a sparse matrix must be vectors of integers")
    width = index_dtype(graph, shape or (), wide=not all(np.can_cast(each.dtype, INT32) for each in arrays))
    return [_kept(graph, each, width, copy) for each in arrays]


def _past_largest(graph: Graph, indices: Array) -> Expr:
    return as_extent(graph, cast(reduce_ufunc(graph, np.maximum, indices).expression, INT64) + 1)


def _from_coordinates(graph: Graph, kind: Any, data: Array, given: Value, shape: Shape | None, copy: bool) -> Matrix:
    if not isinstance(given, tuple | list) or data.rank != 1 or len(given) != len(shape or given) or not given:
        raise Refusal("coordinates are supported as one vector for each axis")
    arrays = _index_arrays(graph, given, shape, copy)
    arrays = [_kept(graph, each, INT64, False) for each in arrays] if len(arrays) > 2 else arrays
    matrix = Matrix.holding(graph, kind, shape or [_past_largest(graph, each) for each in arrays], data, arrays)
    matrix.storage(graph).pattern.check(graph)
    return matrix


def _from_compressed(graph: Graph, kind: Any, data: Array, given: Value, shape: Shape | None, copy: bool) -> Matrix:
    if (
        data.rank != (3 if kind._format == "bsr" else 1)
        or len(shape or "ij") != 2
        or (shape is None and data.rank == 3)
    ):
        raise Refusal("these compressed arrays are not supported")
    indices, indptr = _index_arrays(graph, given, shape, copy)
    if shape is None:
        shape = (as_extent(graph, indptr.size - 1), _past_largest(graph, indices))[
            :: -1 if kind._format == "csc" else 1
        ]
    matrix = Matrix.holding(graph, kind, shape, data, [indices, indptr])
    known: Matrix | None = graph.recall((Matrix, indices.buffer, indptr.buffer))
    if known is not None and known.format == kind._format and indices.index_map is indptr.index_map is None:
        sizes = zip((*shape, data.size), (*known.shape, indices.size))
        if all(graph.facts.prefer(index.equal(*pair)) for pair in sizes):
            matrix.layout = known.layout
            known.share(graph)
    level = matrix.storage(graph).pattern.levels[1]
    assert level.segments is not None
    matrix.data = Lazy.ready(first_items(data, level.segments.total))
    matrix.arrays = Lazy.ready((first_items(indices, level.segments.total), indptr))
    return matrix


def _from_dense(graph: Graph, like: Matrix, dense: Array, dtype: DType) -> Matrix:
    layout = nominal_format("csc" if like.format == "csc" else "csr", dense.rank)

    def make(graph: Graph) -> Storage:
        order = dense.order() if dense.rank == 2 and like.format != "coo" else range(dense.rank)
        entries = Entries.of_dense(graph, dense, order)
        entries = entries.where(cast(entries.value, BOOL)).with_value(cast(entries.value, dtype))
        storage = listed(graph, entries, ROWS._replace(axes=tuple(order)) if dense.rank == 2 else layout, None)
        return converted(graph, storage, layout)

    return result(graph, like, "csr" if like.format == "bsr" else like.format, dense.shape, dtype, make)


def _empty(graph: Graph, kind: Any, shape: Shape, dtype: DType) -> Matrix:
    width = index_dtype(graph, shape, wide=len(shape) > 2)
    arrays = [graph.empty([ZERO], width) for _ in shape]
    if kind._format != "coo":
        rows = shape[kind._format == "csc"] if len(shape) == 2 else constant(1)
        arrays = [arrays[0], graph.define([rows + 1], lambda _: constant(0, width))]
    return Matrix.holding(graph, kind, shape, graph.empty([ZERO], dtype), arrays)


def _construct(
    kind: Any, graph: Graph, arg1: Value, shape: Value = None, dtype: Value = None, copy: Value = False,
    blocksize: Value = None,
) -> Matrix:  # fmt: skip
    name, family, copy = kind._format, kind.__name__.partition("_")[2], as_flag(graph, copy)
    extents, wanted = (
        None if shape is None else as_shape(graph, shape),
        None if dtype is None else as_dtype(dtype, FLOAT64),
    )
    block = block_of(graph, blocksize)
    if (block and name != "bsr") or wanted == np.float16:
        raise Refusal(f"{kind.__name__} is not supported with these arguments")
    if isinstance(arg1, Matrix):
        if (matrix := as_format(graph, arg1, name, copy=copy and name in ("coo", arg1.format), block=block)) is arg1:
            matrix.share(graph)
        matrix = matrix.alike(kind)
        if wanted is not None and wanted != matrix.dtype:
            matrix = with_data(graph, matrix, lambda data: _kept(graph, data, wanted, False))
    elif name == "dia":
        raise Refusal("DIA matrices are made in compiled code by diags_array, eye_array and spdiags")
    elif isinstance(arg1, tuple) and all(as_scalar(each) is not None for each in arg1) and name != "bsr":
        matrix = _empty(graph, kind, as_shape(graph, arg1), wanted or FLOAT64)
    elif isinstance(arg1, tuple) and len(arg1) == 3 and name != "coo" and not block:
        matrix = _from_compressed(graph, kind, _kept(graph, arg1[0], wanted, copy), arg1[1:], extents, copy)
    elif isinstance(arg1, tuple) and len(arg1) == 2:
        listing = _from_coordinates(
            graph, CLASSES["coo", family], _kept(graph, arg1[0], wanted, copy), arg1[1], extents, copy
        )
        matrix = as_format(graph, listing, name, block=block)
    elif isinstance(plain(arg1), Array | list):
        dense = as_array(graph, plain(arg1))
        if not dense.shape or (dense.rank != 2 and family == "matrix"):
            raise Refusal(f"{kind.__name__} is supported on two axes")
        like = _empty(graph, CLASSES["csr" if name == "bsr" else name, family], (ZERO, ZERO), FLOAT64)
        matrix = as_format(graph, _from_dense(graph, like, dense, wanted or dense.dtype), name, block=block)
    else:
        raise Refusal(f"{kind.__name__} is not supported with these arguments")
    if matrix.rank not in kind._allow_nd:
        raise Invalid(ValueError(f"{kind.__name__} does not take {matrix.rank} axes"))
    if matrix.dtype == np.float16 or (
        extents and not all(map(graph.facts.decide, map(index.equal, extents, matrix.shape)))
    ):
        raise Refusal(f"{kind.__name__} is not supported with this dtype, or with a shape other than its argument's")
    return matrix


def _issparse(graph: Graph, x: Value) -> bool:
    if not (isinstance(x, Array | Composite | list) or is_static(x) or as_scalar(x) is not None):
        raise Refusal("issparse of this value is found in Python", array_work=False)
    return isinstance(x, Matrix)


FUNCTIONS.update({kind: functools.partial(_construct, kind) for kind in CLASSES.values()})
FUNCTIONS[sp.issparse] = _issparse
