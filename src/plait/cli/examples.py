"""Gives each of the demo's programs its inputs, and says how far rounding alone may move its result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.cli import programs
from plait.cli.matrices import Matrix

# A symmetric matrix's eigenvalues are within its infinity norm, so adding 1.1 times that to the diagonal makes it
# positive definite, with a condition number of at most 2.1 / 0.1. Unshifted, a real matrix may amplify rounding so
# much that two correct runs share no digit.
SHIFT = 1.1
SOLVER_TOLERANCE = 1e-12
SOLVER_STEPS = 200  # that condition number needs at most 70


@dataclass(frozen=True)
class Example:
    """Each element may be off by `tolerance` times `scale`, which defaults to the largest expected magnitude."""

    program: Callable[..., Any]
    inputs: str
    arguments: tuple[Any, ...]
    tolerance: float
    scale: programs.Array | None = None


@dataclass(frozen=True)
class Skipped:
    program: Callable[..., Any]
    reason: str


def dense_examples(random: np.random.Generator) -> Iterator[Example]:
    logits = random.standard_normal((2000, 1000), dtype=np.float32)
    yield Example(programs.softmax, "2,000 x 1,000 float32", (logits,), 1e-5)

    latitude, longitude = random.uniform(-1, 1, (2, 500_000))
    yield Example(programs.great_circle, "500,000 points", (latitude, longitude), 1e-12)

    order = 400
    lower = np.tril(random.uniform(-1, 1, (order, order))) + order * np.eye(order)
    yield Example(programs.forward_substitution, f"a scalar loop, {order} x {order}", (lower, random.random(order)), 0)


def sparse_examples(random: np.random.Generator, matrix: Matrix) -> Iterator[Example | Skipped]:
    if reason := _unsuitable(matrix):
        yield Skipped(programs.residual, reason)
        yield Skipped(programs.conjugate_gradients, reason)
    else:
        matrix = matrix.astype(np.float64)
        yield _residual(random, matrix)
        yield _solve(random, matrix)


def _unsuitable(matrix: Matrix) -> str | None:
    if matrix.dtype.kind == "c":
        return "the matrix is complex, and these programs are written for real ones"
    if not matrix.data.any():
        return "the matrix has no nonzero entries"
    if not np.isfinite(matrix.data).all():
        return "the matrix holds NaN or infinity, so the results could not be compared"
    if np.abs(matrix.data).max() > np.finfo(np.float64).max / (2 * matrix.nnz):
        return "the matrix's values are so large that their sums may overflow"
    return None


def _residual(random: np.random.Generator, matrix: Matrix) -> Example:
    rows, columns = matrix.shape
    x, b = random.uniform(-1, 1, columns), random.uniform(-1, 1, rows)
    # A reordered sum errs in proportion to its terms, not to its result, and rows may differ in size by any factor.
    terms = abs(matrix) @ np.abs(x) + np.abs(b)
    tolerance = (np.diff(matrix.indptr).max() + 2) * np.finfo(np.float64).eps
    return Example(programs.residual, "b - A @ x", (matrix, x, b), float(tolerance), terms)


def _solve(random: np.random.Generator, matrix: Matrix) -> Example | Skipped:
    rows, columns = matrix.shape
    if rows != columns:
        return Skipped(programs.conjugate_gradients, "the matrix is not square")
    if (matrix != matrix.T).nnz:
        return Skipped(programs.conjugate_gradients, "the matrix is not symmetric")
    scaled = matrix.copy()
    scaled.data /= abs(matrix).sum(axis=1).max() or 1.0  # duplicate entries may have cancelled
    system = sp.csr_array(scaled + SHIFT * sp.eye_array(rows))
    arguments = system, random.uniform(-1, 1, rows), SOLVER_TOLERANCE, SOLVER_STEPS
    inputs = f"on A / norm(A) + {SHIFT} I, which is positive definite and well conditioned"
    # The runs may stop a step apart, each within the condition number times the tolerance of the solution.
    return Example(programs.conjugate_gradients, inputs, arguments, 1000 * SOLVER_TOLERANCE)
