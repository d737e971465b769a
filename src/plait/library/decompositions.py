"""LU with partial pivoting, and Cholesky's factorisation, for small matrices. Neither branches on the data."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from plait.elementary.floats import absolute, at_least, at_most, equal, power_of_two, shift_right, sqrt, to_bits
from plait.graph.builder import Graph
from plait.graph.errors import Invalid
from plait.graph.values import Array, Record, Value
from plait.ir import index
from plait.ir.expression import FALSE, FLOAT64, INT32, Expr, all_of, apply, cast, constant, product, select
from plait.library.arguments import SMALL_EXTENT, as_array, as_flag
from plait.library.broadcasting import common_shape, stretch
from plait.library.matrices import (
    FLOAT_ONE,
    FLOAT_ZERO,
    Batch,
    Matrix,
    Vector,
    as_matrices,
    binade,
    exchange,
    float_dtype,
    identity,
    multiply_add,
    pinned_order,
    reciprocal_of_binade,
    subtract_products,
    transposed,
)
from plait.library.tables import function
from plait.library.views import drop_axes, expand_dims


class Elimination:
    """Gaussian elimination, recorded so that it can be replayed on right-hand sides.

    Step k brings the largest entry of column k up by comparing row k with each row below it. `swaps[k]` and
    `multipliers[k]` have an entry for each of those rows, and `upper[k]` is the pivot's row from the diagonal on.
    """

    def __init__(self, graph: Graph, matrices: Array) -> None:
        self.order = pinned_order(graph, matrices.shape[-1])
        self.batch = batch = Batch.of(graph, matrices)
        self.swaps: Matrix = []
        self.multipliers: Matrix = []
        self.upper: Matrix = []
        rows = batch.read(matrices, self.order, self.order)
        while rows:
            swaps = []
            for row in range(1, len(rows)):
                swaps.append(batch.name(absolute(rows[row][0]) > absolute(rows[0][0])))
                exchange(swaps[-1], rows, 0, row)
            top = batch.names(rows[0])
            # With a true division and a rounded product, a row that is a multiple of another cancels to exactly zero
            # far more often than with a reciprocal and a fused product; an equal row always does.
            divisor = select(equal(top[0], 0), 1, top[0])
            is_infinite = apply("isinf", top[0])  # NumPy's OpenBLAS then clears the column, infinities and all
            multipliers = batch.names(select(is_infinite, 0, row[0] / divisor) for row in rows[1:])
            rows = [
                batch.names(entry - multiplier * above for entry, above in zip(row[1:], top[1:]))
                for row, multiplier in zip(rows[1:], multipliers)
            ]
            self.swaps.append(swaps)
            self.multipliers.append(multipliers)
            self.upper.append(top)
        self.pivots = [row[0] for row in self.upper]
        self.regular = all_of(~equal(pivot, 0) for pivot in self.pivots)

    def solve(self, batch: Batch, right: Matrix, columns: Batch | None = None) -> Matrix:
        """The solutions for the columns of `right`, whose batch may be larger than that of the matrices.

        `columns` is that batch with one more axis, if the right-hand sides vary along one.
        """
        names = (columns or batch).names

        def adopted(values: Vector) -> Vector:
            return [batch.adopt(value, self.batch) for value in values]

        unused = FALSE if batch is self.batch else index.equal(product(batch.shape), 0)
        self.batch.require(self.regular | unused, "Singular matrix")
        rows = list(right)
        for step in range(self.order):
            for row, swap in enumerate(adopted(self.swaps[step]), step + 1):
                exchange(swap, rows, step, row)
            rows[step] = names(rows[step])
            for row, multiplier in enumerate(adopted(self.multipliers[step]), step + 1):
                rows[row] = names(multiply_add(-multiplier, *pair) for pair in zip(rows[step], rows[row]))
        for step in reversed(range(self.order)):
            reciprocal, *coefficients = adopted([self.batch.name(1 / self.pivots[step]), *self.upper[step][1:]])
            rows[step] = names(
                subtract_products(total, coefficients, known) * reciprocal for total, *known in zip(*rows[step:])
            )
        return rows

    def determinant(self) -> tuple[Expr, Expr]:
        """A fraction and an exponent of two, since a product of pivots may leave the range of floats on its way."""
        powers = [binade(pivot) for pivot in self.pivots]
        fractions = (pivot * reciprocal_of_binade(power) for pivot, power in zip(self.pivots, powers))
        fraction = functools.reduce(operator.mul, fractions)
        odd = functools.reduce(operator.xor, (swap for swaps in self.swaps for swap in swaps), FALSE)
        biased = functools.reduce(operator.add, (shift_right(to_bits(power), 52) for power in powers))
        exponent = cast(cast(biased, INT32), FLOAT64) - 1023 * self.order
        fraction = select(self.regular, select(odd, -fraction, fraction), 0)
        return self.batch.name(fraction), self.batch.name(exponent)


def _times_power_of_two(value: Expr, exponent: Expr) -> Expr:
    """In two halves, each of which is a normal number."""
    exponent = at_most(at_least(exponent, -2044), 2044)
    half = apply("floor", exponent * 0.5)
    first, second = (power_of_two(part + (1.5 * 2**52 + 1023)) for part in (half, exponent - half))
    return value * first * second


@function(np.linalg.det)
def det(graph: Graph, a: Value) -> Value:
    matrices = as_matrices(graph, a)
    elimination = Elimination(graph, matrices)
    return elimination.batch.scalar(_times_power_of_two(*elimination.determinant()), float_dtype(matrices))


@function(np.linalg.slogdet)
def slogdet(graph: Graph, a: Value) -> Value:
    matrices = as_matrices(graph, a)
    elimination = Elimination(graph, matrices)
    fraction, exponent = elimination.determinant()
    sign = select(equal(fraction, 0), 0, select(fraction < 0, -FLOAT_ONE, FLOAT_ONE))
    logarithm = exponent * math.log(2) + apply("log", absolute(fraction))
    parts = [elimination.batch.scalar(part, float_dtype(matrices)) for part in (sign, logarithm)]
    return Record.of(type(np.linalg.slogdet([[1]])), parts)


@function(np.linalg.inv)
def inv(graph: Graph, a: Value) -> Array:
    matrices = as_matrices(graph, a)
    elimination = Elimination(graph, matrices)
    batch = elimination.batch
    return batch.matrix(elimination.solve(batch, identity(elimination.order)), float_dtype(matrices))


@function(np.linalg.solve)
def solve(graph: Graph, a: Value, b: Value) -> Array:
    matrices, right = as_matrices(graph, a), as_array(graph, b)
    if not right.shape:
        raise Invalid(ValueError("solve: the right-hand side does not have enough dimensions"))
    if right.rank == 1:
        solutions = solve(graph, matrices, expand_dims(graph, right, 1))
        return drop_axes(solutions, [solutions.rank - 1])
    mismatch = ValueError("solve: the operands have a mismatch in their core dimension")
    graph.check(index.equal(right.shape[-2], matrices.shape[-1]), mismatch)
    shape, width = common_shape(graph, [matrices.shape[:-2], right.shape[:-2]]), right.shape[-1]
    elimination, dtype = Elimination(graph, matrices), float_dtype(matrices, right)
    order = elimination.order
    batch = elimination.batch if shape == elimination.batch.shape else Batch(graph, shape)
    if width.is_constant and 0 < width.value <= SMALL_EXTENT:
        return batch.matrix(elimination.solve(batch, batch.read(right, order, width.value)), dtype)

    # Any number of columns: they become the last axis of the batch.
    columns = Batch(graph, (*shape, width), [*batch.order, len(shape)])
    *outer, column = columns.axes
    stretched = stretch(graph, right, (*shape, *right.shape[-2:]))
    entries = [[cast(stretched.at(*outer, constant(row), column), FLOAT64)] for row in range(order)]
    result = batch.empty([constant(order), width], dtype)
    for row, [value] in enumerate(elimination.solve(batch, entries, columns)):
        columns.put(result, [*outer, constant(row), column], value)
    return result


@function(np.linalg.cholesky)
def cholesky(graph: Graph, a: Value, /, *, upper: Value = False) -> Array:
    matrices, is_upper = as_matrices(graph, a), as_flag(graph, upper)
    order, batch = pinned_order(graph, matrices.shape[-1]), Batch.of(graph, matrices)
    entries = batch.read(matrices, order, order)
    entries = transposed(entries) if is_upper else entries
    lower: Matrix = [[] for _ in range(order)]
    squares = []
    for column, known in enumerate(lower):
        squares.append(batch.name(subtract_products(entries[column][column], known, known)))
        root = batch.name(sqrt(squares[-1]))
        reciprocal = batch.name(1 / root)
        for row in range(column + 1, order):
            lower[row].append(batch.name(subtract_products(entries[row][column], lower[row], known) * reciprocal))
        known += [root, *[FLOAT_ZERO] * (order - column - 1)]
    batch.require(all_of(~(square <= 0) for square in squares), "Matrix is not positive definite")
    return batch.matrix(transposed(lower) if is_upper else lower, float_dtype(matrices))
