"""What Python's operators mean on SciPy's matrices, by the kind of the other operand."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, as_scalar
from plait.ir.expression import BOOL, FLOAT64
from plait.library.arguments import as_array, as_order, describe
from plait.library.broadcasting import stretch
from plait.library.creation import array as new_array
from plait.library.protocols import OPERATORS, operate, truth, update
from plait.library.tables import METHODS, method
from plait.library.ufuncs import call_ufunc
from plait.sparse import products
from plait.sparse.conversions import copied, entries_of, to_array, with_data
from plait.sparse.dense_matrices import DenseMatrix, plain
from plait.sparse.diagonals import between_diagonals
from plait.sparse.elementwise import against_number, between_sparse, common_dtype, scaled, times_dense
from plait.sparse.matrix import Matrix
from plait.sparse.methods import astype, power

_MIRRORED = {"less": "greater", "greater": "less", "less_equal": "greater_equal", "greater_equal": "less_equal"}


def _operand(graph: Graph, value: Value) -> Value:
    """A sparse matrix, a dense array with axes, or a number."""
    if isinstance(value, Matrix) or as_scalar(value) is not None:
        return value
    if not isinstance(plain(value), Array | list | tuple):
        raise Refusal(f"a sparse matrix is combined with {describe(value)}")
    return graph.result(as_array(graph, plain(value)))


def _dense_result(matrix: Matrix, other: Value, array: Array) -> Value:
    return DenseMatrix(array) if matrix.is_spmatrix or isinstance(other, DenseMatrix) else array


def multiply(graph: Graph, matrix: Matrix, other: Value) -> Value:
    other = _operand(graph, other)
    if isinstance(other, Matrix):
        return between_sparse(graph, "multiply", matrix, other)
    return times_dense(graph, matrix, other) if isinstance(other, Array) else scaled(graph, matrix, other)


def _divide(graph: Graph, matrix: Matrix, other: Value) -> Value:
    other = _operand(graph, other)
    if isinstance(other, Matrix):
        raise Refusal("the quotient of two sparse matrices is dense, and is not supported")
    if isinstance(other, Array):
        return times_dense(graph, matrix, call_ufunc(graph, np.divide, 1, other))
    widened = astype(graph, matrix, FLOAT64, copy=False) if np.can_cast(matrix.dtype, FLOAT64) else matrix
    return scaled(graph, widened, operate(operator.truediv, graph, 1, other))


def _matmul(graph: Graph, first: Value, second: Value) -> Value:
    left, right = _operand(graph, first), _operand(graph, second)
    if isinstance(left, Matrix) and isinstance(right, Matrix):
        return products.between_matrices(graph, left, right)
    matrix, dense = (left, right) if isinstance(left, Matrix) else (right, left)
    if not isinstance(dense, Array):
        raise Invalid(ValueError("Scalar operands are not allowed, use '*' instead"))
    product = products.with_dense(graph, matrix, dense, dense_first=matrix is not left)
    if isinstance(first, DenseMatrix) or isinstance(second, DenseMatrix):
        return DenseMatrix(product) if matrix.is_spmatrix else product
    return product


def _plus_dense(graph: Graph, matrix: Matrix, dense: Array) -> Array:
    source, whole = matrix.now(graph), stretch(graph, dense, matrix.shape)
    with graph.at(graph.placeholder()):
        order = {"csr": "C", "csc": "F"}.get(matrix.format, "K")
        total = new_array(graph, whole, common_dtype(matrix, dense), order=order)
        if as_order(graph, "K", total) not in (as_order(graph, "C", total), as_order(graph, "F", total)):
            raise Refusal("this layout of the dense operand is not supported")
        return entries_of(graph, source).combined_into(graph, total)


def _add(graph: Graph, name: str, first: Value, second: Value) -> Value:
    left, right = _operand(graph, first), _operand(graph, second)
    if isinstance(left, Matrix) and isinstance(right, Matrix):
        if left.format == right.format == "dia":
            return between_diagonals(graph, name, left, right)
        return between_sparse(
            graph, name, *((right, left) if left.format == "dia" and name == "add" else (left, right))
        )
    matrix, other = (left, right) if isinstance(left, Matrix) else (right, left)
    if not isinstance(other, Array):
        error = NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        graph.check(~truth(graph, as_scalar(other)), error)
        return _negative(graph, matrix) if name == "subtract" and matrix is not left else copied(graph, matrix)
    if isinstance(first, list | tuple) or isinstance(second, list | tuple):
        raise Refusal("a list is added to a sparse matrix")
    if name == "add":
        return _dense_result(matrix, None, _plus_dense(graph, matrix, other))
    dense = [to_array(graph, each) if each is matrix else stretch(graph, each, matrix.shape) for each in (left, right)]
    return _dense_result(matrix, None, call_ufunc(graph, np.subtract, *dense))


def compare(name: str, graph: Graph, matrix: Matrix, given: Value) -> Value:
    """A comparison, a maximum or a minimum."""
    other, ufunc = _operand(graph, given), getattr(np, name)
    if isinstance(other, Matrix):
        return between_sparse(graph, name, matrix, other)
    if not isinstance(other, Array):
        return against_number(graph, ufunc, matrix, other)
    if other.rank > 2:
        raise Refusal(f"{name} of a sparse matrix is not supported with more than two axes")
    return _dense_result(matrix, given, call_ufunc(graph, ufunc, to_array(graph, matrix), other))


def _negative(graph: Graph, matrix: Matrix) -> Matrix:
    if matrix.dtype == BOOL:
        raise Invalid(NotImplementedError("negating a boolean sparse array is not supported"))
    return with_data(graph, matrix, functools.partial(call_ufunc, graph, np.negative))


@method("__operate__", Matrix)
def _operate(graph: Graph, python_operator: Any, *operands: Value) -> Value:
    name, is_first = OPERATORS[python_operator], isinstance(operands[0], Matrix)
    matrix, other = (operands[0], operands[-1]) if is_first else operands[::-1]
    if name == "negative":
        return _negative(graph, matrix)
    if name == "absolute":
        return with_data(graph, matrix, functools.partial(call_ufunc, graph, np.absolute), summed=True)
    if name in ("add", "subtract"):
        return _add(graph, name, *operands)
    has_axes = isinstance(_operand(graph, other), Matrix | Array)
    if name == "matmul" or (name == "multiply" and matrix.is_spmatrix and has_axes):
        return _matmul(graph, *operands)
    if name == "multiply" and not isinstance(operands[0], DenseMatrix):
        return multiply(graph, matrix, other)
    if name in (*_MIRRORED, "equal", "not_equal"):
        return compare(name if is_first else _MIRRORED.get(name, name), graph, matrix, other)
    if name == "divide" and is_first:
        return _divide(graph, matrix, other)
    if name == "power" and is_first:
        return (products.matrix_power if matrix.is_spmatrix else power)(graph, matrix, other)
    raise Refusal(f"{name} is not supported on sparse matrices")


@method("__update__", Matrix)
def _update(graph: Graph, python_operator: Any, matrix: Matrix, other: Value) -> Value:
    """Only scaling happens in place."""
    if python_operator not in (operator.mul, operator.truediv) or isinstance(_operand(graph, other), Matrix | Array):
        return _operate(graph, python_operator, matrix, other)
    factor = other if python_operator is operator.mul else operate(operator.truediv, graph, 1.0, other)
    update(operator.mul, graph, matrix.data.get(graph), factor)
    return matrix


@method("dot", Matrix)
def _dot(graph: Graph, matrix: Matrix, other: Value) -> Value:
    if matrix.rank > 2 and getattr(other, "rank", 0) > 1:
        raise Refusal("dot of a sparse array with more than two axes is supported with a vector")
    return scaled(graph, matrix, other) if as_scalar(other) is not None else _matmul(graph, matrix, other)


METHODS[Matrix, "multiply"] = multiply
for _name in ("maximum", "minimum"):
    METHODS[Matrix, _name] = functools.partial(compare, _name)
