"""A batch of small matrices as lists of scalar expressions, which is how the factorisations are written.

The expressions speak of one matrix, through the axes of the batch. Each step that `Batch.name` stores is an array over
the batch alone, so the steps fuse into one loop, shrink to registers and run as vectors across the batch. Equal steps
are shared like any equal definitions: `inv(a)` beside `det(a)` factorises once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from plait.elementary.floats import at_least, at_most, from_bits, to_bits
from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import FLOAT16, FLOAT32, FLOAT64, DType, Expr, apply, cast, constant, select
from plait.ir.rewrite import Substitution
from plait.ir.statement import Store
from plait.library.arguments import as_array
from plait.library.broadcasting import stretch

LARGEST_ORDER = 8

Vector = list[Expr]
Matrix = list[Vector]

FLOAT_ZERO, FLOAT_ONE = constant(0, FLOAT64), constant(1, FLOAT64)
_EXPONENT_BITS = 0x7FF << 52


class Batch:
    """Like NumPy, it always works in float64: in float32, a regular matrix could round to a singular one."""

    def __init__(self, graph: Graph, shape: Shape, order: Sequence[int] | None = None) -> None:
        self.graph, self.shape, self.axes = graph, shape, graph.axes(shape)
        self.order = list(range(len(shape)) if order is None else order)

    @classmethod
    def of(cls, graph: Graph, matrices: Array) -> Batch:
        return cls(graph, matrices.shape[:-2], [axis for axis in matrices.order() if axis < matrices.rank - 2])

    def read(self, matrices: Array, rows: int, columns: int) -> Matrix:
        if matrices.dtype == FLOAT16:
            raise Invalid(TypeError("array type float16 is unsupported in linalg"))
        stretched = stretch(self.graph, matrices, (*self.shape, *matrices.shape[-2:]))
        return [
            [cast(stretched.at(*self.axes, constant(row), constant(column)), FLOAT64) for column in range(columns)]
            for row in range(rows)
        ]

    def adopt(self, value: Expr, source: Batch) -> Expr:
        """A value of a batch that broadcasts to this one."""
        if source.shape == self.shape:
            return value
        return stretch(self.graph, source.array(value), self.shape).at(*self.axes)

    def array(self, value: Expr) -> Array:
        return self.graph.define(self.shape, lambda *_: value, self.order)

    def name(self, value: Expr) -> Expr:
        """Stores a step, which keeps expressions shallow and each pass linear in their size."""
        return value if value.op in ("constant", "load") else self.array(value).at(*self.axes)

    def names(self, values: Iterable[Expr]) -> Vector:
        return [self.name(value) for value in values]

    def require(self, condition: Expr, message: str) -> None:
        """One matrix that fails makes the whole batch raise."""
        self.graph.check_each(
            self.shape, lambda *at: Substitution(dict(zip(self.axes, at)))(condition), np.linalg.LinAlgError(message)
        )

    def scalar(self, value: Expr, dtype: DType) -> Value:
        return self.graph.result(self.array(cast(value, dtype)))

    def vector(self, values: Vector, dtype: DType) -> Array:
        return self._assemble([len(values)], values, dtype)

    def matrix(self, rows: Matrix, dtype: DType) -> Array:
        return self._assemble([len(rows), len(rows[0])], [value for row in rows for value in row], dtype)

    def empty(self, extents: Sequence[Expr], dtype: DType) -> Array:
        shape = (*self.shape, *extents)
        return self.graph.empty(shape, dtype, [*self.order, *range(len(self.shape), len(shape))])

    def put(self, target: Array, place: Sequence[Expr], value: Expr) -> None:
        """Fills one place of a new array, which nothing can overlap, so no snapshot is needed."""
        values = (cast(value, target.dtype),)
        self.graph.emit(Store((target.buffer,), target.locate(place), values, None, self.axes, self.shape))

    def _assemble(self, extents: list[int], values: Vector, dtype: DType) -> Array:
        result = self.empty([*map(constant, extents)], dtype)
        for place, value in zip(np.ndindex(*extents), values):
            self.put(result, [*self.axes, *map(constant, place)], value)
        return result


def as_matrices(graph: Graph, value: Value, *, square: bool = True) -> Array:
    array = as_array(graph, value)
    if array.rank < 2:
        raise Invalid(np.linalg.LinAlgError("Array must be at least two-dimensional"))
    if square:
        error = np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
        graph.check(index.equal(*array.shape[-2:]), error)
    return array


def pinned_order(graph: Graph, extent: Expr, largest: int = LARGEST_ORDER) -> int:
    """Compiles the order of a matrix in. Larger matrices are better left to LAPACK."""
    if not graph.decide(index.less(0, extent) & index.less_equal(extent, largest), "the order of a matrix"):
        raise Refusal(f"only matrices of order 1 to {largest} are compiled")
    order = graph.facts.pin(extent)
    if order is None:
        raise Refusal("the order of a matrix depends on data")
    return order


def float_dtype(*arrays: Array) -> DType:
    return FLOAT32 if all(array.dtype == FLOAT32 for array in arrays) else FLOAT64


def identity(order: int) -> Matrix:
    return [[FLOAT_ONE if row == column else FLOAT_ZERO for column in range(order)] for row in range(order)]


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix)]


def multiply_add(left: Expr, right: Expr, addend: Expr) -> Expr:
    return apply("fma", left, right, addend)


def inner_product(left: Vector, right: Vector) -> Expr:
    total = left[0] * right[0]
    for first, second in zip(left[1:], right[1:]):
        total = multiply_add(first, second, total)
    return total


def subtract_products(total: Expr, left: Vector, right: Vector) -> Expr:
    for first, second in zip(left, right):
        total = multiply_add(-first, second, total)
    return total


def exchange(condition: Expr, rows: Matrix, first: int, second: int) -> None:
    """Swaps two rows where the condition holds."""
    pairs = list(zip(rows[first], rows[second]))
    rows[first] = [select(condition, other, one) for one, other in pairs]
    rows[second] = [select(condition, one, other) for one, other in pairs]


def binade(value: Expr) -> Expr:
    """The power of two at or below the magnitude, kept to where both it and its reciprocal are normal numbers."""
    return at_most(at_least(from_bits(to_bits(value) & _EXPONENT_BITS), 2.0**-1022), 2.0**1022)


def reciprocal_of_binade(power: Expr) -> Expr:
    """Negates the exponent, which spares a division."""
    return from_bits((2046 << 52) - to_bits(power))
