"""A workspace: one row of a reduction whose terms arrive in no order, kept by each chunk and cleared after each row."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from plait.graph.builder import Graph
from plait.ir import index
from plait.ir.expression import INT64, ZERO, Expr, apply, branch, cast, constant, select
from plait.library.loops import Carried, put
from plait.sparse.notation import Access, Entry, Index, Reduce

_MARK = np.dtype(np.uint8)
_EMPTY, _FILLED, _VISITED = (constant(state, _MARK) for state in range(3))
_ALWAYS_DIRECT = 1 << 16
_GOLDEN = constant(0x9E3779B97F4A7C15)


class Workspace:
    """A slot is the coordinate itself, unless the axis is far longer than its operands have entries: then a hash."""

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

    def allocate(self) -> None:
        graph = self.graph
        self.values = graph.define([self.size], lambda _: self.reduction.identity)
        self.marks = graph.define([self.size], lambda _: _EMPTY)
        self.keys, self.touched = graph.empty([self.size], INT64), graph.empty([self.size + 1], INT64)
        self.count = Carried(graph, ZERO)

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
        put(self.graph, self.values, [slot], self.reduction.identity)

    def add(self, coordinate: Expr, value: Expr, *, listing: bool) -> None:
        graph, slot = self.graph, self._slot(coordinate)
        if listing:
            count = self.count.get()
            put(graph, self.touched, [count], slot)
            self.count.set(count + cast(self.marks.at(slot) < _FILLED, INT64))
            put(graph, self.marks, [slot], _FILLED)
        if self.hashes is not None:
            put(graph, self.keys, [slot], coordinate)
        put(graph, self.values, [slot], self.reduction.combine(self.values.at(slot), value))

    def _entry(self, slot: Expr, filled: Expr) -> Entry:
        value = self.graph.let(self.values.at(slot))
        return Entry.unless_zero(value) if self.reduction.drops else Entry(value, self.graph.let(filled))

    def locate(self, coordinate: Expr, *, visiting: bool) -> Entry:
        slot = self._slot(coordinate)
        entry = self._entry(slot, self.marks.at(slot) > _EMPTY)
        if visiting:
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
            found = coordinate, self._entry(slot, _FILLED > _EMPTY), graph.let(self.marks.at(slot) > _FILLED)
            self.clear(slot)
            put(graph, self.marks, [slot], _EMPTY)
            yield found
        self.count.set(ZERO)
