"""How the results for chunks combine into a reduction over all rows. This code runs on the workers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Part = tuple[int, tuple[Any, ...]]  # a number of rows, and each tree's state for them

_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add, "nansum": operator.add, "count_nonzero": operator.add, "prod": np.multiply,
    "min": np.minimum, "max": np.maximum, "nanmin": np.fmin, "nanmax": np.fmax,
    "any": np.logical_or, "all": np.logical_and,
}  # fmt: skip
MOMENTS = ("mean", "var", "std")
NAMES = (*_COMBINERS, *MOMENTS)


@dataclass(frozen=True)
class Tree:
    """The state is the reduction of the rows so far. For `var` and `std` it is their mean and variance."""

    name: str
    dtype: np.dtype[Any]
    correction: float = 0  # `ddof`, in rows

    def merge(self, counts: Sequence[int], states: Sequence[Any]) -> Any:
        if self.name in _COMBINERS:
            return functools.reduce(_COMBINERS[self.name], states)
        if self.name == "mean":
            return _average(counts, states)
        # Chan's update: sums of squares would cancel when the mean is large.
        mean = _average(counts, [each for each, _ in states])
        return mean, _average(counts, [variance + np.square(abs(each - mean)) for each, variance in states])

    def finish(self, count: int, state: Any) -> Any:
        if self.name in _COMBINERS:
            return state
        if self.name != "mean":
            state = state[1] * count / max(count - self.correction, 0)
        return (np.sqrt(state) if self.name == "std" else state).astype(self.dtype)


def _average(counts: Sequence[int], values: Sequence[Any]) -> Any:
    """Dividing last keeps the mean of a constant column exact where NumPy's is, and so its variance zero."""
    return sum(np.multiply(np.float64(count), value) for count, value in zip(counts, values)) / sum(counts)


def merge(trees: Sequence[Tree], *parts: Part) -> Part:
    counts = [count for count, _ in parts]
    with np.errstate(all="ignore"):
        return sum(counts), tuple(tree.merge(counts, [part[1][k] for part in parts]) for k, tree in enumerate(trees))


def finish(tree: Tree, position: int, part: Part) -> Any:
    with np.errstate(all="ignore"):
        return tree.finish(part[0], part[1][position])


def part_of(count: int, first: int, results: tuple[Any, ...]) -> Part:
    """A stage returns its arrays, and from position `first` on its states."""
    return count, results[first:]
