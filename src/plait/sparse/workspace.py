"""A workspace: one row of a reduction whose terms arrive in no order, kept by each task and cleared after each row."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from plait.graph.builder import Graph
from plait.ir import index
from plait.ir.expression import (
    FALSE,
    INT64,
    ONE,
    TRUE,
    ZERO,
    Expr,
    all_of,
    apply,
    bitcast,
    branch,
    cast,
    constant,
    select,
)
from plait.library.loops import Carried, put
from plait.sparse.chunking import Chunks
from plait.sparse.inspection import rows_repeat
from plait.sparse.notation import Access, Entry, Index, Reduce

_MARK = np.dtype(np.uint8)
_EMPTY, _FILLED, _VISITED = (constant(state, _MARK) for state in range(3))
_ALWAYS_DIRECT = 1 << 16
_GOLDEN = constant(0x9E3779B97F4A7C15)


class Workspace:
    """A slot is the coordinate itself, unless the axis is far longer than its operands have entries: then a hash.

    Marks tell which slots are in use. A sum of floats that drops its zeros needs none: an empty slot holds -0.0, which
    adds as nothing, and which no sum gives unless all its terms are -0.0.
    """

    def __init__(self, graph: Graph, reduction: Reduce, along: Index) -> None:
        self.graph, self.reduction, self.index = graph, reduction, along
        operands = [each for each in reduction.walk() if isinstance(each, Access) and along in each.indices]
        most = sum((each.storage.count for each in operands), ZERO)
        is_short = along.extent < most * 8 + _ALWAYS_DIRECT
        self.size, self.hashes = along.extent, None
        if operands and not graph.guess("short axis", lambda: is_short):
            size = Carried(graph, constant(2))
            with graph.repeat_while(lambda: size.get() <= most * 2):
                size.set(size.get() * 2)
            self.hashes = graph.let(~is_short)
            self.size = graph.let(select(self.hashes, size.get(), along.extent), extent=True)
        self.has_marks = not (reduction.drops and reduction.dtype.kind == "f" and self.hashes is None)
        bits = np.dtype(f"i{min(reduction.dtype.itemsize, 8)}")  # floats are kept as bits, which are sooner tested
        self.blank = reduction.identity if self.has_marks else constant(np.iinfo(bits).min, bits)

    def _is_regular(self) -> Expr:
        """Whether it sums products of operands whose rows all repeat, as those of stencils do."""
        operands = [each.storage.pattern for each in self.reduction.walk() if isinstance(each, Access)]
        are_rows = all([level.coordinates is None for level in each.levels] == [True, False] for each in operands)
        if not (self.reduction.over and are_rows and self.hashes is None):
            return FALSE
        return all_of(rows_repeat(self.graph, *pattern.listed) for pattern in dict.fromkeys(operands))

    def allocate(self, chunks: Chunks) -> None:
        self.is_regular = self.graph.let(self._is_regular())
        self._arrays = [chunks.own_arrays(self.size + 1, fill) for fill in (self.blank, _EMPTY, INT64, INT64)]

    def enter(self, task: Expr) -> None:
        self.values, self.marks, self.keys, self.touched = (of_task(task) for of_task in self._arrays)
        self.count = Carried(self.graph, ZERO)

    def _slot(self, coordinate: Expr) -> Expr:
        if self.hashes is None:
            return coordinate
        scrambled = apply("right_shift", apply("multiply", coordinate, _GOLDEN), 24) & (self.size - 1)
        slot = Carried(self.graph, select(self.hashes, scrambled, coordinate))

        def is_taken() -> Expr:
            at = slot.get()
            return branch(self.marks.at(at) > _EMPTY, ~index.equal(self.keys.at(at), coordinate), False)

        with self.graph.repeat_while(is_taken):
            slot.set((slot.get() + 1) & (self.size - 1))
        return slot.get()

    @property
    def can_go_unlisted(self) -> bool:
        """Whether a value alone tells if it is stored. A mask then needs no marks: it clears just what it will read."""
        return self.reduction.drops and self.hashes is None

    def clear(self, slot: Expr) -> None:
        put(self.graph, self.values, [slot], self.blank)

    def add(self, coordinate: Expr, value: Expr, *, listing: bool, by_branch: bool = False) -> None:
        """`by_branch` suits patterns that repeat: a fifth faster there, and half as fast on a graph."""
        graph, slot = self.graph, self._slot(coordinate)
        old = graph.let(self.values.at(slot))
        is_new = graph.let(self.marks.at(slot) < _FILLED if self.has_marks else apply("equal", old, self.blank))

        def note(step: Expr) -> None:
            if self.has_marks:
                put(graph, self.marks, [slot], _FILLED)
            put(graph, self.touched, [count := self.count.get()], slot)
            self.count.set(count + step)

        if by_branch:
            with graph.when(is_new):
                note(ONE)
                put(graph, self.values, [slot], bitcast(self.reduction.identity, old.dtype))
            old = self.values.at(slot)
        elif listing and not self.has_marks:
            value = value + 0.0
        put(graph, self.values, [slot], bitcast(self.reduction.combine(bitcast(old, value.dtype), value), old.dtype))
        if self.hashes is not None:
            put(graph, self.keys, [slot], coordinate)
        if listing and not by_branch:  # last, as loads wait for a store whose address is not known yet
            note(cast(is_new, INT64))

    def _entry(self, slot: Expr, filled: Expr) -> Entry:
        value = self.graph.let(bitcast(self.values.at(slot), self.reduction.dtype))
        return Entry.unless_zero(value) if self.reduction.drops else Entry(value, self.graph.let(filled))

    def locate(self, coordinate: Expr, *, visiting: bool) -> Entry:
        slot = self._slot(coordinate)
        entry = self._entry(slot, self.marks.at(slot) > _EMPTY)
        if visiting and not self.has_marks:  # as a zero, it will be dropped when it is drained
            put(
                self.graph, self.values, [slot], select(apply("equal", self.values.at(slot), self.blank), self.blank, 0)
            )
        elif visiting:
            put(self.graph, self.marks, [slot], select(self.marks.at(slot) > _EMPTY, _VISITED, _EMPTY))
        return entry

    @contextmanager
    def drain(self) -> Iterator[tuple[Expr, Entry, Expr]]:
        """Empties it, giving each coordinate, its entry and whether it was visited. The latest come first, as in
        SciPy, so that a product of products adds in the same order and cancels to the same zeros.
        """
        graph = self.graph
        count = graph.let(self.count.get(), extent=True)
        with graph.loop(count, generated=True) as step:
            slot = graph.let(self.touched.at(count - 1 - step))
            coordinate = slot if self.hashes is None else graph.let(self.keys.at(slot))
            visited = graph.let(self.marks.at(slot) > _FILLED) if self.has_marks else FALSE
            found = coordinate, self._entry(slot, TRUE), visited
            self.clear(slot)
            if self.has_marks:
                put(graph, self.marks, [slot], _EMPTY)
            yield found
        self.count.set(ZERO)
