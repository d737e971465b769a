"""`np.matrix`, which the `_matrix` classes return from their reductions: enough of it to get back to an array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Composite, Value, as_scalar, python_number
from plait.ir.expression import ONE, serials
from plait.library.protocols import definition_for, operate
from plait.library.tables import ATTRIBUTES, FUNCTIONS, METHODS, OVERRIDES, method
from plait.library.views import flatten, permute, ravel, regroup


class DenseMatrix(Composite):
    type = np.matrix

    def __init__(self, array: Array) -> None:
        self.array, self.serial = array, next(serials)

    @property
    def signature(self) -> object:
        return np.matrix, self.array.dtype

    def parts(self, graph: Graph) -> tuple[Value, ...]:
        return (self.array,)

    def from_parts(self, graph: Graph, parts: tuple[Value, ...]) -> DenseMatrix:
        return DenseMatrix(parts[0])

    def maker(self) -> Callable[..., Any]:
        return lambda array: array.view(np.matrix) if isinstance(array, np.ndarray) else array  # CuPy has no such class


def plain(value: Value) -> Value:
    return value.array if isinstance(value, DenseMatrix) else value


def as_base(graph: Graph, matrix: DenseMatrix) -> Array:
    return matrix.array.view(matrix.array.shape, lambda *at: at)


@method("__operate__", DenseMatrix)
def _operate(graph: Graph, python_operator: Any, *operands: Value) -> Value:
    if isinstance(plain(operands[-1]), Composite):
        return METHODS[type(operands[-1]), "__operate__"](graph, python_operator, *operands)
    has_number = any(as_scalar(each) is not None for each in operands)
    is_product = python_operator in (operator.matmul, operator.pow) or (
        python_operator is operator.mul and not has_number
    )
    if is_product or any(getattr(each, "rank", 0) > 2 for each in operands):
        raise Refusal("this operation on an np.matrix is not supported")
    return DenseMatrix(operate(python_operator, graph, *map(plain, operands)))


def _on_array(
    original: Any, keeps_type: bool, graph: Graph, matrix: DenseMatrix, *args: Value, **options: Value
) -> Value:
    definition = definition_for(original)
    if definition is None or options.keys() - {"dtype"} or any(isinstance(each, Array | Composite) for each in args):
        raise Refusal(f"{original.__name__} of an np.matrix is not supported with these arguments")
    answer = definition(graph, as_base(graph, matrix), *args, **options)
    return DenseMatrix(answer) if keeps_type else answer


for _original in (np.asarray, np.array, np.ravel, np.shape):
    OVERRIDES[DenseMatrix, _original] = functools.partial(_on_array, _original, False)
for _ufunc in (
    np.sqrt,
    np.log,
    np.log1p,
    np.exp,
    np.absolute,
    np.square,
    np.power,
    np.maximum,
    np.minimum,
    np.reciprocal,
):
    OVERRIDES[DenseMatrix, _ufunc] = functools.partial(_on_array, _ufunc, True)


def _reduced(original: Any, graph: Graph, matrix: DenseMatrix, axis: Value = None) -> Value:
    """Along an axis, it stays a matrix."""
    answer = FUNCTIONS[original](graph, matrix.array, axis, keepdims=axis is not None)
    return answer if axis is None else DenseMatrix(answer)


for _name in ("sum", "mean", "max", "min"):
    _original = getattr(np, _name)
    METHODS[DenseMatrix, _name] = OVERRIDES[DenseMatrix, _original] = functools.partial(_reduced, _original)
ATTRIBUTES[DenseMatrix, "A"] = METHODS[DenseMatrix, "getA"] = as_base
ATTRIBUTES[DenseMatrix, "A1"] = METHODS[DenseMatrix, "getA1"] = lambda graph, matrix: ravel(graph, matrix.array)
ATTRIBUTES[DenseMatrix, "T"] = lambda graph, matrix: DenseMatrix(permute(matrix.array, (1, 0)))
ATTRIBUTES[DenseMatrix, "shape"] = lambda graph, matrix: tuple(map(python_number, matrix.array.shape))
ATTRIBUTES[DenseMatrix, "dtype"] = lambda graph, matrix: matrix.array.dtype
for _name, _flat in (("ravel", ravel), ("flatten", flatten)):
    METHODS[DenseMatrix, _name] = lambda graph, matrix, *, flat=_flat: DenseMatrix(
        regroup(flat(graph, matrix.array), [ONE, matrix.array.size])
    )
