"""The index arrays of sparse matrices, as users write them in `x[A.indices]` or `np.bincount(A.indices)`.

They hardly ever count from the end or leave their range, so one quick pass spares each use its wrapping and clamping.
"""

from __future__ import annotations

from collections.abc import Iterable

from plait.graph.builder import Graph
from plait.graph.values import Array
from plait.ir import index
from plait.ir.combiner import ANY
from plait.ir.expression import Expr, cast

_KEY = "coordinates"


def note_coordinates(graph: Graph, arrays: Iterable[Array]) -> None:
    graph.notes.setdefault(_KEY, set()).update(array.buffer for array in arrays)


def any_outside(graph: Graph, positions: Array, extent: Expr) -> Expr:
    """It compares in the positions' own width, as wider lanes would halve the speed."""
    last = cast(index.minimum(extent, 2 ** (8 * positions.dtype.itemsize - 1) - 1) - 1, positions.dtype)
    outside = graph.reduce((), positions.shape, lambda *at: (positions.at(*at) < 0) | (positions.at(*at) > last), ANY)
    return graph.let(outside.at())


def guess_inside(graph: Graph, positions: Array, extent: Expr) -> bool:
    """Whether what follows may take all the positions to lie in range(extent)."""
    is_stored = positions.buffer in graph.notes.get(_KEY, ()) and graph.origin(positions.buffer) is None
    return is_stored and graph.guess("coordinates inside", lambda: ~any_outside(graph, positions, extent))
