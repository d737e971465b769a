"""CSR matrices. A row is a reduction whose extent is loaded, so it fuses with dense work like any other row."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Composite, Value, python_number, supported
from plait.ir import index
from plait.ir.combiner import ADD
from plait.ir.expression import BOOL, INT64, UINT64, ZERO, Expr, apply, cast, require
from plait.library.arguments import require_shape
from plait.library.tables import LIFTERS, attribute, method


@dataclass(frozen=True, eq=False)
class Sparse(Composite):
    type: Any
    shape: tuple[Expr, ...]
    indptr: Array
    indices: Array
    data: Array
    serial: int = -1

    @property
    def dtype(self) -> Any:
        return self.data.dtype


def _lift(facts: Any, kind: type, part: Any) -> Sparse | None:
    arrays, shape = [part(name) for name in ("indptr", "indices", "data")], part("_shape")
    usable = all(isinstance(array, Array) and array.rank == 1 for array in arrays) and len(shape) == 2
    extents = tuple(getattr(extent, "expression", extent) + ZERO for extent in shape)
    return (
        Sparse(kind, extents, *arrays)
        if usable and all(facts.decide(index.less_equal(0, n)) for n in extents)
        else None
    )


@method("__operate__", Sparse)
def _operate(graph: Graph, python_operator: Any, *operands: Value) -> Value:
    if python_operator is not operator.matmul or not isinstance(operands[0], Sparse):
        raise Refusal("this operation on a sparse matrix is not supported")
    return sparse_product(graph, *operands)


LIFTERS["scipy", "csr_array"] = LIFTERS["scipy", "csr_matrix"] = _lift
attribute("shape", Sparse)(lambda graph, matrix: tuple(map(python_number, matrix.shape)))
for _part in ("data", "indices", "indptr"):
    attribute(_part, Sparse)(lambda graph, matrix, part=_part: getattr(matrix, part))


class Rows:
    """Walks the stored entries. Every pointer and index is checked as it is loaded, at a few percent's cost."""

    def __init__(self, graph: Graph, matrix: Sparse) -> None:
        error = ValueError("the sparse matrix is malformed: its index arrays do not fit its shape")
        graph.check(index.equal(matrix.indptr.shape[0], matrix.shape[0] + 1), error)
        graph.check(index.equal(matrix.indices.shape[0], matrix.data.shape[0]), error)
        self.matrix, self.malformed = matrix, graph.failure(error)

    def _pointer(self, row: Expr) -> Expr:
        return cast(self.matrix.indptr.at(row), INT64)

    def length(self, row: Expr) -> Expr:
        start, stop = cast(self._pointer(row), UINT64), cast(self._pointer(row + 1), UINT64)
        ordered = (start <= stop) & (stop <= cast(self.matrix.data.shape[0], UINT64))
        return require(ordered, self._pointer(row + 1) - self._pointer(row), self.malformed)

    def entry(self, row: Expr, number: Expr) -> tuple[Expr, Expr]:
        """The column and the value of a row's entry."""
        position = self._pointer(row) + number
        column = cast(self.matrix.indices.at(position), INT64)
        inside = cast(column, UINT64) < cast(self.matrix.shape[1], UINT64)
        return require(inside, column, self.malformed), self.matrix.data.at(position)


@attribute("nnz", Sparse)
def stored_count(graph: Graph, matrix: Sparse) -> Value:
    graph.check(index.less(ZERO, matrix.indptr.shape[0]), IndexError("the sparse matrix has an empty indptr"))
    return graph.number(cast(matrix.indptr.at(matrix.indptr.shape[0] - 1), INT64))


def sparse_product(graph: Graph, matrix: Sparse, dense: Value) -> Array:
    if not isinstance(dense, Array) or dense.rank not in (1, 2):
        raise Refusal("a sparse matrix is multiplied by something other than a dense vector or matrix")
    require_shape(graph, dense.shape[:1], matrix.shape[1:], "matmul: dimension mismatch")
    dtype, rows = supported(np.result_type(matrix.dtype, dense.dtype)), Rows(graph, matrix)

    def element(row: Expr, *at: Expr) -> Expr:
        column, value = rows.entry(row, at[-1])
        other = cast(dense.at(column, *at[:-1]), dtype)
        return apply("bitwise_and" if dtype == BOOL else "multiply", cast(value, dtype), other)

    return graph.reduce([matrix.shape[0], *dense.shape[1:]], [lambda row, *_: rows.length(row)], element, ADD)
