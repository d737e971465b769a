"""Eigenvalues of symmetric matrices, and singular values, up to order 3, by Jacobi's rotations.

Rotations keep the vectors orthonormal whatever the gaps between the values, which closed forms do not. A fixed number
of sweeps leaves no branch, so a batch runs as vectors. Errors are a few roundings of the largest value, as in LAPACK.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from plait.elementary.floats import absolute, at_least, sqrt
from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Record, Value
from plait.ir.expression import Expr, all_of, apply, select
from plait.library.arguments import as_flag
from plait.library.matrices import (
    FLOAT_ZERO,
    Batch,
    Matrix,
    Vector,
    as_matrices,
    binade,
    exchange,
    float_dtype,
    identity,
    inner_product,
    multiply_add,
    pinned_order,
    reciprocal_of_binade,
    transposed,
)
from plait.library.tables import function

_LARGEST_ORDER = 3
_SWEEPS = {1: 0, 2: 1, 3: 4}  # by order; four converged for ten million random, graded and clustered matrices
_NEGLIGIBLE = 2.0**-200  # beside a largest entry near 1; squares of anything larger are still normal numbers


def _require_numbers(batch: Batch, matrix: Matrix, message: str) -> None:
    batch.require(all_of(~apply("isnan", entry) for row in matrix for entry in row), message)


def _normalised(batch: Batch, matrix: Matrix) -> tuple[Matrix, Expr]:
    """The matrix over a power of two near its largest entry, so that no square overflows, and that power."""
    entries = dict.fromkeys(entry for row in matrix for entry in row)
    scale = batch.name(binade(functools.reduce(at_least, map(absolute, entries))))
    scaled = dict(zip(entries, batch.names(entry * reciprocal_of_binade(scale) for entry in entries)))
    return [[scaled[entry] for entry in row] for row in matrix], scale


def _sweeps(order: int) -> Iterator[tuple[int, int]]:
    for _ in range(_SWEEPS[order]):
        yield from itertools.combinations(range(order), 2)


def _jacobi_rotation(batch: Batch, first: Expr, second: Expr, coupling: Expr) -> tuple[Expr, Expr, Expr]:
    """Cosine, sine and tangent of the smallest angle that makes [[first, coupling], [coupling, second]] diagonal."""
    gap = (second - first) * 0.5
    radius = sqrt(inner_product([gap, coupling], [gap, coupling]))
    tangent = coupling / (gap + apply("copysign", radius, gap))
    tangent = batch.name(select(absolute(coupling) < _NEGLIGIBLE, 0, tangent))
    cosine = batch.name(1 / sqrt(apply("fma", tangent, tangent, 1)))
    return cosine, batch.name(tangent * cosine), tangent


def _rotated(batch: Batch, cosine: Expr, sine: Expr, first: Vector, second: Vector) -> tuple[Vector, Vector]:
    return (
        batch.names(multiply_add(cosine, one, -sine * other) for one, other in zip(first, second)),
        batch.names(multiply_add(sine, one, cosine * other) for one, other in zip(first, second)),
    )


def _sorted(batch: Batch, rows: Matrix) -> Matrix:
    """The rows in ascending order of their first entries."""
    rows = list(rows)
    for first, second in itertools.combinations(range(len(rows)), 2):
        exchange(batch.name(rows[second][0] < rows[first][0]), rows, first, second)
        rows[first], rows[second] = batch.names(rows[first]), batch.names(rows[second])
    return rows


def _eigenpairs(batch: Batch, symmetric: Matrix) -> tuple[Vector, Matrix]:
    """The eigenvalues in ascending order, and the eigenvectors as rows."""
    order = len(symmetric)
    matrix, scale = _normalised(batch, symmetric)
    vectors = identity(order)
    for p, q in _sweeps(order):
        coupling = matrix[p][q]
        cosine, sine, tangent = _jacobi_rotation(batch, matrix[p][p], matrix[q][q], coupling)
        matrix[p][p] = batch.name(multiply_add(-tangent, coupling, matrix[p][p]))
        matrix[q][q] = batch.name(multiply_add(tangent, coupling, matrix[q][q]))
        matrix[p][q] = matrix[q][p] = FLOAT_ZERO
        for other in set(range(order)) - {p, q}:
            [matrix[p][other]], [matrix[q][other]] = _rotated(
                batch, cosine, sine, [matrix[p][other]], [matrix[q][other]]
            )
            matrix[other][p], matrix[other][q] = matrix[p][other], matrix[q][other]
        vectors[p], vectors[q] = _rotated(batch, cosine, sine, vectors[p], vectors[q])
    pairs = _sorted(batch, [[matrix[k][k], *vectors[k]] for k in range(order)])
    return [pair[0] * scale for pair in pairs], [pair[1:] for pair in pairs]


@function(np.linalg.eigh)
def eigh(graph: Graph, a: Value, UPLO: Value = "L") -> Value:
    if not isinstance(UPLO, str):
        raise Refusal("UPLO must be a string")
    if UPLO.upper() not in ("L", "U"):
        raise Invalid(ValueError("UPLO argument must be 'L' or 'U'"))
    matrices = as_matrices(graph, a)
    order, batch = pinned_order(graph, matrices.shape[-1], _LARGEST_ORDER), Batch.of(graph, matrices)
    entries = batch.read(matrices, order, order)
    lower = entries if UPLO.upper() == "L" else transposed(entries)
    symmetric = [[lower[max(i, j)][min(i, j)] for j in range(order)] for i in range(order)]
    if order > 2:  # below that, LAPACK does not iterate and lets NaN through
        _require_numbers(batch, symmetric, "Eigenvalues did not converge")
    values, vectors = _eigenpairs(batch, symmetric)
    dtype = float_dtype(matrices)
    parts = batch.vector(values, dtype), batch.matrix(transposed(vectors), dtype)
    return Record.of(type(np.linalg.eigh([[1]])), parts)


@function(np.linalg.eigvalsh)
def eigvalsh(graph: Graph, a: Value, UPLO: Value = "L") -> Value:
    return eigh(graph, a, UPLO)[0]


def _orthonormal_basis(batch: Batch, columns: Matrix) -> Matrix:
    """A full basis that starts with the directions of orthogonal columns, given longest first.

    Givens' rotations, unlike dividing each column by its length, also serve columns that are zero or only noise.
    """
    rows = [[*row, *unit] for row, unit in zip(transposed(columns), identity(len(columns[0])))]
    for p, q in itertools.combinations(range(len(rows)), 2):
        if p < len(columns):
            pair = [rows[p][p], rows[q][p]]
            length = batch.name(sqrt(inner_product(pair, pair)))
            vanishes, reciprocal = length < _NEGLIGIBLE, batch.name(1 / length)
            cosine = batch.name(select(vanishes, 1, pair[0] * reciprocal))
            sine = batch.name(select(vanishes, 0, -pair[1] * reciprocal))
            rows[p], rows[q] = _rotated(batch, cosine, sine, rows[p], rows[q])
    if len(rows) == len(columns):  # no rotation has made the last entry of the diagonal positive
        rows[-1] = [select(rows[-1][len(columns) - 1] < 0, -entry, entry) for entry in rows[-1]]
    return [row[len(columns) :] for row in rows]


def _singular_triplets(batch: Batch, columns: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """Left vectors, descending values and right vectors of a matrix with no more columns than rows; vectors are rows.

    The columns themselves are rotated until they are orthogonal. Going through their Gram matrix once and for all
    would lose half the digits of the small values.
    """
    count = len(columns)
    columns, scale = _normalised(batch, columns)
    right = identity(count)
    for p, q in _sweeps(count):
        gram = batch.names(inner_product(columns[i], columns[j]) for i, j in ((p, p), (q, q), (p, q)))
        cosine, sine, _ = _jacobi_rotation(batch, *gram)
        for vectors in (columns, right):
            vectors[p], vectors[q] = _rotated(batch, cosine, sine, vectors[p], vectors[q])
    lengths = batch.names(sqrt(inner_product(column, column)) for column in columns)
    triplets = _sorted(batch, [[-lengths[k], *right[k], *columns[k]] for k in range(count)])
    left = _orthonormal_basis(batch, [triplet[count + 1 :] for triplet in triplets])
    return left, [-triplet[0] * scale for triplet in triplets], [triplet[1 : count + 1] for triplet in triplets]


@function(np.linalg.svd)
def svd(
    graph: Graph, a: Value, full_matrices: Value = True, compute_uv: Value = True, hermitian: Value = False
) -> Value:
    if as_flag(graph, hermitian):
        raise Refusal("svd is not supported with hermitian=True")
    matrices = as_matrices(graph, a, square=False)
    height, width = (pinned_order(graph, extent, _LARGEST_ORDER) for extent in matrices.shape[-2:])
    batch, dtype = Batch.of(graph, matrices), float_dtype(matrices)
    rows = batch.read(matrices, height, width)
    _require_numbers(batch, rows, "SVD did not converge")
    if height >= width:
        left, values, right = _singular_triplets(batch, transposed(rows))
    else:
        right, values, left = _singular_triplets(batch, rows)
    if not as_flag(graph, compute_uv):
        return batch.vector(values, dtype)
    if not as_flag(graph, full_matrices):
        left, right = left[: len(values)], right[: len(values)]
    parts = batch.matrix(transposed(left), dtype), batch.vector(values, dtype), batch.matrix(right, dtype)
    return Record.of(type(np.linalg.svd([[1]])), parts)


@function(np.linalg.svdvals)
def svdvals(graph: Graph, x: Value, /) -> Value:
    return svd(graph, x, compute_uv=False)
