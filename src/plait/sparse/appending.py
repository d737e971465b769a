"""Builds a result whose size is not known beforehand, in order and in parallel.

Each chunk of rows appends to its own stretch of a scratch array, whose size is a generous estimate; pages that
nothing touches cost nothing. The stretches are then copied together. A chunk that ran out of room has counted on,
and runs again straight into the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from plait.graph.builder import Graph
from plait.graph.facts import LARGEST_EXTENT
from plait.graph.values import Array
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.chunks import WORK_PER_CHUNK, balanced_cut
from plait.ir.expression import (
    INT64,
    ONE,
    TRUE,
    ZERO,
    DType,
    Expr,
    Variable,
    apply,
    cast,
    constant,
    node,
    product,
    select,
    serials,
)
from plait.ir.rewrite import substitute
from plait.library.loops import Carried, put
from plait.library.segments import Segments, running_totals
from plait.runtime.layout import MAXIMUM_THREADS
from plait.sparse.entries import Entries
from plait.sparse.storage import one_segment

_MOST_CHUNKS = 8192
_ENTRY_COST = 40  # in the scheduler's units, for scalar code that mispredicts at the end of each row


class Chunks:
    """Cuts rows into chunks with about the same number of entries. `setup` is what each costs before its first row."""

    def __init__(
        self, graph: Graph, rows: Expr, before: Callable[[Expr], Expr], *, setup: Expr = ZERO, weight: Expr = ONE,
        per_thread: int = 8,
    ) -> None:  # fmt: skip
        self.graph, self.rows = graph, rows
        self.work = graph.let((before(rows) + rows) * weight * _ENTRY_COST, extent=True)
        on_gpu = ir.THREAD_COUNT > MAXIMUM_THREADS  # where a chunk is one thread of thousands
        grain = select(on_gpu, 32 * _ENTRY_COST, 2 * WORK_PER_CHUNK)
        worthwhile = node("quotient", INT64, (self.work, setup * _ENTRY_COST + grain))
        most = select(ir.THREAD_COUNT > 1, apply("minimum", ir.THREAD_COUNT * per_thread, _MOST_CHUNKS), 1)
        self.count = Variable("chunks", INT64, ONE, constant(_MOST_CHUNKS))
        graph.emit(ir.Let(self.count, apply("maximum", apply("minimum", apply("minimum", worthwhile, most), rows), 1)))
        self.cuts = self.numbers()
        with graph.loop(self.count + 1, generated=True) as chunk:
            search, cut = balanced_cut(lambda row: before(row) + row, rows, chunk, self.count)
            graph.body += search
            put(graph, self.cuts, [chunk], cut)

    def numbers(self) -> Array:
        return self.graph.empty([self.count + 1], INT64)

    def span(self, chunk: Expr) -> tuple[Expr, Expr]:
        """The chunk's first row, and how many it has."""
        first = self.graph.let(self.cuts.at(chunk), extent=True)
        return first, self.graph.let(self.cuts.at(chunk + 1) - first, extent=True)

    @contextmanager
    def each(self) -> Iterator[Expr]:
        """Statements made inside run for each chunk, on any thread."""
        loop = ir.For([], index.axis(self.count, "chunk"), ZERO, self.count, True, True, work=self.work)
        with self.graph.inside(loop.body):
            yield loop.variable
        self.graph.emit(loop)

    @contextmanager
    def each_row(self, chunk: Expr) -> Iterator[Expr]:
        first, count = self.span(chunk)
        with self.graph.loop(count, generated=True) as step:
            yield first + step


@dataclass(frozen=True)
class Rows:
    """Entries in segments: their keys, and last their values. If `numbered`, the segment is one more key, the first."""

    segments: Segments
    columns: tuple[Array, ...]
    numbered: bool


def _point(graph: Graph, references: Sequence[Buffer], arrays: Sequence[Buffer], scope: int) -> None:
    windows = tuple(ir.Window(array, ZERO, each.shape, each.strides) for each, array in zip(references, arrays))
    graph.emit(ir.Bind(windows, tuple(references), scope))


class Appender:
    """Appends to one chunk's stretch, and goes on counting when that is full."""

    def __init__(
        self, graph: Graph, columns: Sequence[Buffer], pointers: Array | None, start: Expr, stop: Expr
    ) -> None:
        self.graph, self.columns, self.pointers, self.stop = graph, columns, pointers, stop
        self.cursor = Carried(graph, start)

    def append(self, items: Sequence[Expr], stored: Expr) -> None:
        """Writes whether or not it is stored, as a branch on that would be unpredictable."""
        at, stored = self.cursor.get(), self.graph.let(stored)
        with self.graph.when(at < self.stop):
            for column, item in zip(self.columns, items):
                self.graph.emit(ir.Store((column,), (at,), (cast(item, column.dtype),)))
        self.cursor.set(at + cast(stored, INT64))

    def end_row(self, row: Expr) -> None:
        if self.pointers is not None:
            put(self.graph, self.pointers, [row + 1], cast(self.cursor.get(), self.pointers.dtype))


def append_rows(
    chunks: Chunks, dtypes: Sequence[DType], room: Callable[[Expr, Expr], Expr],
    fill: Callable[[Expr, Appender], None], *, numbered: bool,
) -> Rows:  # fmt: skip
    """`fill(chunk, appender)` makes a chunk's entries, and `room(first, stop)` estimates how many some rows have."""
    graph, width = chunks.graph, dtypes[0]
    pointers = graph.empty([chunks.rows + 1], width) if numbered else None
    used, starts = chunks.numbers(), graph.empty([constant(2), chunks.count + 1], INT64)
    with graph.loop(chunks.count, generated=True) as each:
        put(graph, used, [each], graph.let(room(chunks.cuts.at(each), chunks.cuts.at(each + 1))))

    def references(size: Expr) -> list[Buffer]:
        return [Buffer(graph.label, dtype, [size], kind="reference") for dtype in dtypes]

    def close_up(chunk: Expr, start: Expr, stop: Expr) -> None:
        source = graph.let(starts.at(ZERO, chunk), extent=True)
        for new, old in zip(target, scratch):
            _move(graph, new, start, stop - start, old, source)
        if pointers is not None:
            first, count = chunks.span(chunk)
            _move(graph, pointers.buffer, first + 1, count, pointers.buffer, first + 1, cast(start - source, width))

    target, scratch = references(constant(LARGEST_EXTENT)), references(constant(LARGEST_EXTENT))
    total, scope = Carried(graph, ZERO), next(serials)
    with graph.loop(constant(2)) as final:
        total.set(ZERO)
        put(graph, starts, [final, ZERO], ZERO)
        with graph.loop(chunks.count, generated=True) as each:
            total.set(total.get() + used.at(each))
            put(graph, starts, [final, each + 1], total.get())
        size = graph.let(total.get(), extent=True)
        _point(graph, scratch + target, target + [graph.empty([size], dtype).buffer for dtype in dtypes], scope)
        with chunks.each() as chunk:
            start, stop = (graph.let(starts.at(final, chunk + k), extent=True) for k in (0, 1))
            fitted = graph.let((final > 0) & (used.at(chunk) <= starts.at(ZERO, chunk + 1) - starts.at(ZERO, chunk)))
            with graph.when(fitted):
                close_up(chunk, start, stop)
            with graph.when(~fitted):
                fill(chunk, appender := Appender(graph, target, pointers, start, stop))
                put(graph, used, [chunk], appender.cursor.get() - start)
    count = graph.let(total.get(), extent=True)
    if width != INT64:
        graph.guess("narrow", lambda: count < 2**31 - 1)
    _point(graph, results := references(count), target, next(serials))
    columns = tuple(Array(each, each.shape) for each in results)
    if pointers is None:
        return Rows(one_segment(graph, count, width), columns, numbered)
    put(graph, pointers, [ZERO], constant(0, width))
    return Rows(Segments(pointers, chunks.rows, count, graph.placeholder()), columns, numbered)


def _move(
    graph: Graph, target: Buffer, start: Expr, count: Expr, source: Buffer, first: Expr, plus: Expr | None = None
) -> None:
    step = index.axis(count)
    item = source.load(first + step) if plus is None else apply("add", source.load(first + step), plus)
    graph.emit(ir.Store((target,), (start + step,), (item,), None, (step,), (count,)))


def _all_entries(graph: Graph, entries: Entries, items: Sequence[Expr], width: DType, *, numbered: bool) -> Rows:
    """Where none is left out and the length of each row is known, each has its place from the start."""
    (row, *inner), (rows, *extents) = entries.axes, entries.extents
    starts = running_totals(graph, rows, lambda i: substitute(product(extents), {row: i}))
    count, place = graph.let(starts.at(rows), extent=True), starts.at(row) + index.linearize(inner, extents)
    if width != INT64:
        graph.guess("narrow", lambda: count < 2**31 - 1)
    columns = tuple(graph.empty([count], item.dtype) for item in items)
    for column, item in zip(columns, items):
        graph.emit(ir.Store((column.buffer,), (place,), (item,), None, entries.axes, entries.extents))
    if not numbered:
        return Rows(one_segment(graph, count, width), columns, numbered)
    pointers = graph.define(starts.shape, lambda i: cast(starts.at(i), width))
    return Rows(Segments(pointers, rows, count, graph.placeholder()), columns, numbered)


def append_entries(graph: Graph, entries: Entries, width: DType, *, numbered: bool) -> Rows:
    """The kept entries, in the order of their axes. If `numbered`, the first index must be the first axis."""
    items = [*(cast(at, width) for at in entries.indices[numbered:]), entries.value]
    if entries.kept is TRUE and all(each.variables.isdisjoint(entries.axes[1:]) for each in entries.extents):
        return _all_entries(graph, entries, items, width, numbered=numbered)
    chunks = Chunks(graph, entries.extents[0], entries.before)

    def fill(chunk: Expr, appender: Appender) -> None:
        with chunks.each_row(chunk) as row:
            with entries.at_step(graph, row) as entry:
                appender.append([*entry.indices[numbered:], entry.value], entry.kept)
            appender.end_row(row)

    dtypes = [item.dtype for item in items]
    return append_rows(
        chunks, dtypes, lambda first, stop: entries.before(stop) - entries.before(first), fill, numbered=numbered
    )
