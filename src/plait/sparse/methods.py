"""The attributes of SciPy's matrices, and the methods that convert them or change their values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, as_scalar, python_number
from plait.ir import index
from plait.ir.combiner import ADD
from plait.ir.expression import INT64, Expr, cast
from plait.library.arguments import as_axes, as_dtype, as_flag, as_order, as_shape
from plait.library.creation import asarray
from plait.library.protocols import operate, truth
from plait.library.tables import ATTRIBUTES, METHODS, OVERRIDES, attribute, method
from plait.library.ufuncs import call_ufunc
from plait.sparse.assembly import converted
from plait.sparse.conversions import (
    as_format,
    copied,
    has_no_zeros,
    to_array,
    transposed,
    with_data,
    without_zeros,
)
from plait.sparse.dense_matrices import DenseMatrix
from plait.sparse.lazy import Lazy
from plait.sparse.matrix import Matrix, is_index_array, nominal_format
from plait.sparse.storage import Storage

# Those that SciPy has as methods, as they keep zero zero.
_UFUNCS = "sin tan arcsin arctan sinh tanh arcsinh arctanh rint sign expm1 log1p deg2rad rad2deg floor ceil trunc sqrt"
_POSITIONS = {"indices": 0, "indptr": 1, "row": -2, "col": -1, "offsets": 0}
_OWNERS = {
    "indices": "csr csc bsr",
    "indptr": "csr csc bsr",
    "row": "coo",
    "col": "coo",
    "coords": "coo",
    "offsets": "dia",
}

attribute("shape", Matrix)(lambda graph, matrix: tuple(map(python_number, matrix.shape)))
attribute("ndim", Matrix)(lambda graph, matrix: matrix.rank)
attribute("dtype", Matrix)(lambda graph, matrix: matrix.dtype)
attribute("format", Matrix)(lambda graph, matrix: matrix.format)
attribute("data", Matrix)(lambda graph, matrix: matrix.data.get(graph))
OVERRIDES[Matrix, np.shape] = ATTRIBUTES[Matrix, "shape"]


def _require_attribute(matrix: Matrix, name: str) -> None:
    if matrix.format not in _OWNERS.get(name, "").split() or (name == "row" and matrix.rank < 2):
        raise Refusal(f"the attribute {name} of this sparse matrix is not supported")


def _index_array(name: str, graph: Graph, matrix: Matrix) -> Value:
    _require_attribute(matrix, name)
    if name == "offsets":
        graph.placeholder().trusted.add(matrix.arrays.get(graph)[0].buffer)
    return matrix.exposed(graph) if name == "coords" else matrix.exposed(graph)[_POSITIONS[name]]


for _name in _OWNERS:
    ATTRIBUTES[Matrix, _name] = functools.partial(_index_array, _name)


@attribute("blocksize", Matrix)
def _blocksize(graph: Graph, matrix: Matrix) -> Value:
    if not matrix.block:
        raise Invalid(AttributeError("only BSR has a blocksize"))
    return tuple(map(python_number, matrix.block))


@attribute("nnz", Matrix)
@attribute("size", Matrix)
def stored_count(graph: Graph, matrix: Matrix) -> Value:
    source = matrix.now(graph)
    if matrix.format != "dia":
        return python_number(source.storage(graph).count)
    data, [offsets] = source.data.get(graph), source.arrays.get(graph)

    def length(number: Expr) -> Expr:
        offset, width = cast(offsets.at(number), INT64), index.minimum(data.shape[1], matrix.shape[1])
        return index.maximum(index.minimum(matrix.shape[0] + offset, width) - index.maximum(offset, 0), 0)

    return graph.number(graph.reduce((), offsets.shape, length, ADD).at())


@method("__setattr__", Matrix)
def _assign(graph: Graph, matrix: Matrix, name: str, value: Value) -> None:
    if name in ("data", *_POSITIONS) and value is ATTRIBUTES[Matrix, name](graph, matrix):
        return
    if not matrix.is_mutable(graph):
        raise Refusal("a sparse matrix from elsewhere is changed in Python", array_work=False)
    data, arrays = matrix.data.get(graph), list(matrix.arrays.get(graph))
    if name == "data" and isinstance(value, Array) and value.rank == data.rank:
        if value.shape == data.shape or all(map(graph.facts.decide, map(index.equal, value.shape, data.shape))):
            matrix.data, matrix.dtype, matrix.formula = Lazy.ready(value), value.dtype, None
            return
        data = value
    elif name == "coords" and type(value) is tuple and len(value) == matrix.rank and all(map(is_index_array, value)):
        _require_attribute(matrix, name)
        arrays = list(value)
    elif name in _POSITIONS and is_index_array(value):
        old = arrays[_POSITIONS[name]]
        arrays[_POSITIONS[name]] = asarray(graph, value, old.dtype) if matrix.format == "coo" else value
    else:
        raise Refusal(f"the attribute {name} of a sparse matrix is assigned in Python", array_work=False)
    matrix.become(Matrix.holding(graph, matrix.type, matrix.shape, data, arrays))


def _in_place(
    graph: Graph, matrix: Matrix, change: Callable[[Matrix], Storage], is_idle: Callable[[Matrix], bool]
) -> None:
    """SciPy overwrites the arrays. Here they are replaced, which is the same as long as nothing else has them."""
    source, since = matrix.now(graph), graph.certain_since()
    if matrix.format in ("bsr", "dia"):
        raise Refusal(f"{matrix.format.upper()} matrices are changed in place in Python")
    kind, old = (
        f"private at {graph.location}",
        [source.data.get(graph), *(source.arrays.get() if source.arrays.is_made else ())],
    )
    is_new = (
        matrix.is_mutable(graph) and not matrix.is_shared(graph) and min(each.buffer.serial for each in old) > since
    )
    with graph.at(graph.placeholder()):
        storage = change(source) if is_new and kind not in graph.facts.doubts else None
        if storage is None and not is_idle(source):
            raise Refusal("a sparse matrix that shares its arrays is changed in place in Python")
    if storage is not None:
        matrix.become(changed := Matrix.of(graph, matrix.type, storage))
        changed.data.get(graph)
        graph.placeholder().retired = dict.fromkeys((each.buffer for each in old if matrix.format != "coo"), kind)


@method("eliminate_zeros", Matrix)
def _eliminate_zeros(graph: Graph, matrix: Matrix) -> None:
    _in_place(
        graph,
        matrix,
        lambda source: without_zeros(graph, source.storage(graph), expected=True),
        lambda source: has_no_zeros(graph, source.storage(graph).values),
    )


def _canonicalise(unique: bool, graph: Graph, matrix: Matrix) -> None:
    if not unique and matrix.format == "coo":
        raise Invalid(AttributeError("COO has no sort_indices"))
    layout = nominal_format(matrix.format, matrix.rank)
    _in_place(
        graph,
        matrix,
        lambda source: converted(graph, source.storage(graph), layout, unique=unique),
        lambda source: matrix.format != "coo" and source.storage(graph).pattern.is_canonical(graph),
    )


METHODS[Matrix, "sum_duplicates"] = functools.partial(_canonicalise, True)
METHODS[Matrix, "sort_indices"] = functools.partial(_canonicalise, False)
METHODS[Matrix, "copy"] = copied


@method("sorted_indices", Matrix)
def _sorted_indices(graph: Graph, matrix: Matrix) -> Matrix:
    _canonicalise(False, graph, result := copied(graph, matrix))
    return result


@method("transpose", Matrix)
def transpose(graph: Graph, matrix: Matrix, axes: Value = None, copy: Value = False) -> Matrix:
    order = tuple(range(matrix.rank))[::-1] if axes is None else as_axes(graph, axes, matrix.rank)
    if len(order) != matrix.rank or (order == (0, 1) and (matrix.format != "coo" or matrix.is_spmatrix)):
        raise Invalid(ValueError("these axes do not transpose the sparse array"))
    source = copied(graph, matrix) if as_flag(graph, copy) else matrix
    return source if matrix.rank == 1 and matrix.format == "csr" else transposed(graph, source, order)


ATTRIBUTES[Matrix, "T"] = OVERRIDES[Matrix, np.transpose] = transpose


@method("asformat", Matrix)
def _asformat(graph: Graph, matrix: Matrix, format: Value, copy: Value = False) -> Matrix:
    return as_format(graph, matrix, graph.static(format, "the format"), copy=as_flag(graph, copy))


METHODS[Matrix, "tocsr"] = lambda graph, matrix, copy=False: _asformat(graph, matrix, "csr", copy)
METHODS[Matrix, "tocsc"] = lambda graph, matrix, copy=False: _asformat(graph, matrix, "csc", copy)
METHODS[Matrix, "todia"] = lambda graph, matrix, copy=False: _asformat(graph, matrix, "dia", copy)


@method("tocoo", Matrix)
def _tocoo(graph: Graph, matrix: Matrix, copy: Value = None) -> Matrix:
    return _asformat(graph, matrix, "coo", matrix.format in ("csc", "bsr") if copy is None else copy)


@method("tobsr", Matrix)
def _tobsr(graph: Graph, matrix: Matrix, blocksize: Value = None, copy: Value = False) -> Matrix:
    return as_format(graph, matrix, "bsr", copy=as_flag(graph, copy), block=block_of(graph, blocksize))


def block_of(graph: Graph, blocksize: Value) -> tuple[Expr, ...]:
    block = () if blocksize is None else as_shape(graph, graph.static(blocksize, "the block size"))
    if len(block) not in (0, 2):
        raise Invalid(ValueError("a block size is two integers"))
    return block


@method("toarray", Matrix)
def _toarray(graph: Graph, matrix: Matrix, order: Value = None) -> Array:
    return to_array(graph, matrix, None if order is None else as_order(graph, order, matrix.rank))


@method("todense", Matrix)
def _todense(graph: Graph, matrix: Matrix, order: Value = None) -> Value:
    dense = _toarray(graph, matrix, order)
    return DenseMatrix(dense) if matrix.is_spmatrix else dense


@method("astype", Matrix)
def astype(graph: Graph, matrix: Matrix, dtype: Value, casting: Value = "unsafe", copy: Value = True) -> Matrix:
    wanted = as_dtype(dtype, matrix.dtype)
    if casting != "unsafe" or wanted == np.float16:
        raise Refusal("astype of a sparse matrix is not supported with these arguments")
    if wanted == matrix.dtype:
        return copied(graph, matrix) if as_flag(graph, copy) else matrix
    changed = with_data(graph, matrix, lambda data: asarray(graph, data, wanted))
    return with_data(graph, changed, lambda data: data, summed=True)


@method("power", Matrix)
def power(graph: Graph, matrix: Matrix, n: Value, dtype: Value = None) -> Matrix:
    if (exponent := as_scalar(n)) is None:
        raise Refusal("the power of a sparse matrix must be a number")
    graph.check(
        truth(graph, exponent), NotImplementedError("zero power is not supported as it would densify the matrix")
    )
    return with_data(
        graph, matrix, lambda data: operate(operator.pow, graph, asarray(graph, data, dtype), n), summed=True
    )


def _mapped(ufunc: np.ufunc, graph: Graph, matrix: Matrix) -> Matrix:
    def change(data: Array) -> Array:
        values: Array = call_ufunc(graph, ufunc, data)
        if values.dtype == np.float16:
            raise Refusal("SciPy has no sparse float16")
        return values

    return with_data(graph, matrix, change, summed=True)


for _name in _UFUNCS.split():
    METHODS[Matrix, _name] = OVERRIDES[Matrix, getattr(np, _name)] = functools.partial(_mapped, getattr(np, _name))
OVERRIDES[Matrix, np.absolute] = functools.partial(_mapped, np.absolute)


def _part(name: str, graph: Graph, matrix: Matrix) -> Matrix:
    """Its values are a view of the matrix's own."""
    part = functools.partial(ATTRIBUTES[Array, name], graph)
    if matrix.format != "bsr":
        return with_data(graph, matrix, part)
    arrays = [graph.define(each.shape, each.at) for each in matrix.arrays.get(graph)]
    return Matrix.holding(graph, matrix.type, matrix.shape, part(matrix.data.get(graph)), arrays)


for _name in ("real", "imag"):
    ATTRIBUTES[Matrix, _name] = OVERRIDES[Matrix, getattr(np, _name)] = functools.partial(_part, _name)


@method("conj", Matrix)
@method("conjugate", Matrix)
def _conjugate(graph: Graph, matrix: Matrix, copy: Value = True) -> Matrix:
    if matrix.dtype.kind == "c":
        return with_data(graph, matrix, functools.partial(call_ufunc, graph, np.conjugate))
    return copied(graph, matrix) if as_flag(graph, copy) else matrix
