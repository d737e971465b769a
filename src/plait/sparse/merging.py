"""Writes the loop that steps through the coordinates of several compressed levels together.

A merge has no case for each combination of operands. It flags those at the least coordinate and steps by the flags,
so that there is no branch for data to make unpredictable.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from plait.graph.builder import Graph
from plait.ir.expression import FALSE, INT64, ONE, TRUE, UINT64, ZERO, Expr, apply, branch, cast
from plait.library.loops import Carried
from plait.sparse.lattice import UNIVERSAL, Lattice
from plait.sparse.notation import Index
from plait.sparse.storage import Level, Pattern


class Cursor(NamedTuple):
    """A way into a pattern. Operands with one pattern and the same indices share it."""

    pattern: Pattern
    indices: tuple[Index, ...]

    @property
    def level(self) -> Level:
        return self.pattern.levels[len(self.indices) - 1]

    def coordinate(self, graph: Graph, position: Expr, inside: Expr = TRUE) -> Expr:
        return graph.let(branch(inside, self.pattern.coordinate(graph, self.level, position), 0))


class Place(NamedTuple):
    position: Expr
    present: Expr
    is_valid: bool = False  # whether the position can be read even where it is not present


Visit = Callable[[Expr, Mapping[Cursor, Place]], None]


def merge(
    graph: Graph, parents: Mapping[Cursor, Place], lattice: Lattice, extent: Expr, visit: Visit, *, is_innermost: bool
) -> None:
    """Visits, in rising order, the coordinates of the lattice's points below each iterator's parent."""
    steps = _Merge(graph, parents, visit)
    if lattice == UNIVERSAL:
        with graph.loop(extent, generated=True) as coordinate:
            steps.step_from(coordinate)
    elif len(parents) == 1:
        steps.rest_of(*parents)
    elif len(parents) == 2 and is_innermost:
        steps.pair(lattice)
    else:
        with graph.repeat_while(lambda: steps.goes_on(lattice)):
            steps.step_from(None)


class _Merge:
    def __init__(self, graph: Graph, parents: Mapping[Cursor, Place], visit: Visit) -> None:
        self.graph, self.visit, self.cells, self.stops = graph, visit, dict[Cursor, Carried](), dict[Cursor, Expr]()
        self.starts: dict[Cursor, Expr] = {}
        for cursor, parent in parents.items():
            segments = cursor.level.segments
            assert segments is not None
            self.starts[cursor], self.stops[cursor] = (
                graph.let(branch(parent.present, segments.start(parent.position + k), 0)) for k in (ZERO, ONE)
            )
            self.cells[cursor] = Carried(graph, self.starts[cursor])

    def goes_on(self, lattice: Lattice) -> Expr:
        """In sign bits, as LLVM would make a branch of each comparison."""
        left: dict[Hashable, Expr] = {cursor: cell.get() - self.stops[cursor] for cursor, cell in self.cells.items()}
        points = (functools.reduce(operator.and_, (left[k] for k in left if k in point)) for point in lattice)
        return functools.reduce(operator.or_, points) < 0

    def _head(self, cursor: Cursor) -> Expr:
        return cursor.coordinate(self.graph, self.cells[cursor].get())

    def _step(self, coordinate: Expr, present: Mapping[Cursor, Expr], *, is_valid: bool = False) -> None:
        places = {
            cursor: Place(cell.get(), present.get(cursor, FALSE), is_valid) for cursor, cell in self.cells.items()
        }
        for cursor, flag in present.items():
            self.cells[cursor].set(places[cursor].position + cast(flag, INT64))
        self.visit(coordinate, places)

    def step_from(self, universal: Expr | None) -> None:
        """One step, at which any of the iterators may be exhausted."""
        heads = {}
        for cursor, cell in self.cells.items():
            assert cursor.level.segments is not None
            position = cell.get()
            exhausted = apply("right_shift", self.stops[cursor] - 1 - position, 63)  # all ones: after every coordinate
            head = cursor.coordinate(self.graph, position, position < cursor.level.segments.total)
            heads[cursor] = cast(head | exhausted, UINT64)
        lowest = cast(universal, UINT64) if universal is not None else None
        lowest = functools.reduce(functools.partial(apply, "minimum"), heads.values()) if lowest is None else lowest
        flags = {cursor: apply("equal", head, lowest) for cursor, head in heads.items()}
        self._step(cast(lowest, INT64) if universal is None else universal, flags)

    def rest_of(self, cursor: Cursor) -> None:
        """What one iterator has left, when the others have nothing."""
        graph, start = self.graph, self.cells[cursor].get() if len(self.cells) > 1 else self.starts[cursor]
        with graph.loop(graph.let(self.stops[cursor] - start, extent=True), generated=True) as step:
            places = {**dict.fromkeys(self.cells, Place(ZERO, FALSE)), cursor: Place(start + step, TRUE)}
            self.visit(cursor.coordinate(graph, start + step), places)

    def _run(self, leader: Cursor, other: Cursor, comparison: str, present: Mapping[Cursor, Expr]) -> None:
        """Steps for as long as the heads compare so. With nothing to wait for, a step takes a third of the time."""
        graph = self.graph

        def goes_on() -> Expr:
            heads = [each.pattern.coordinate(graph, each.level, self.cells[each].get()) for each in (leader, other)]
            return branch(self.goes_on((frozenset(present),)), apply(comparison, *heads), FALSE)

        with graph.repeat_while(goes_on):
            self._step(self._head(leader), present)

    def pair(self, lattice: Lattice) -> None:
        """Two iterators get a loop for while both last, which tests no bounds. Runs that are likely get their own:
        that of equal patterns, or that before each entry of a thin one.
        """
        first, second = sorted(self.cells, key=lambda cursor: cursor.pattern.is_thin)
        if not second.pattern.is_thin:
            self._run(first, second, "equal", dict.fromkeys(self.cells, TRUE))
        else:
            with self.graph.when(self.goes_on((frozenset([second]),))):
                self._run(first, second, "less", {first: TRUE})
        with self.graph.repeat_while(lambda: self.goes_on((frozenset(self.cells),))):
            one, other = self._head(first), self._head(second)
            self._step(apply("minimum", one, other), {first: one <= other, second: other <= one}, is_valid=True)
        for cursor in self.cells:
            if frozenset([cursor]) in lattice:
                self.rest_of(cursor)
