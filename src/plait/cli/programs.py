"""The programs that the demo compiles: ordinary NumPy and SciPy, with nothing written for plait."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait.cli.matrices import Matrix

Array: TypeAlias = NDArray[Any]


def softmax(x: Array) -> Any:
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def great_circle(latitude: Array, longitude: Array) -> Any:
    """Kilometres along each leg of a route that is given in radians."""
    north = np.sin((latitude[1:] - latitude[:-1]) / 2)
    east = np.sin((longitude[1:] - longitude[:-1]) / 2)
    haversine = north**2 + np.cos(latitude[1:]) * np.cos(latitude[:-1]) * east**2
    return 2 * 6371.0 * np.arcsin(np.sqrt(haversine))


def forward_substitution(lower: Array, b: Array) -> Array:
    x = np.empty_like(b)
    for i in range(len(b)):
        total = b[i]
        for j in range(i):
            total -= lower[i, j] * x[j]
        x[i] = total / lower[i, i]
    return x


def residual(matrix: Matrix, x: Array, b: Array) -> Any:
    return b - matrix @ x


def conjugate_gradients(matrix: Matrix, b: Array, tolerance: float, most_steps: int) -> Array:
    x = np.zeros_like(b)
    r = b.copy()
    direction = b.copy()
    squares = r @ r
    goal = tolerance * tolerance * squares
    for _ in range(most_steps):
        image = matrix @ direction
        step = squares / (direction @ image)
        x += step * direction
        r -= step * image
        previous = squares
        squares = r @ r
        if squares <= goal:
            break
        direction = r + (squares / previous) * direction
    return x
