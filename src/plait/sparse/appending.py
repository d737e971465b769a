"""Builds a result whose size is not known beforehand, in order and in parallel.

In each round, every chunk of rows appends to its own stretch of a scratch array, whose size is a generous estimate;
pages that nothing touches cost nothing. The stretches are then copied from the cache to the end of the result. A chunk
that ran out of room has counted on, and runs again straight into the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from plait.graph.builder import Element, Graph
from plait.graph.facts import LARGEST_EXTENT
from plait.graph.values import Array
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import (
    FLOAT64,
    INT64,
    ONE,
    TRUE,
    ZERO,
    DType,
    Expr,
    apply,
    cast,
    constant,
    product,
    select,
    serials,
)
from plait.ir.rewrite import substitute
from plait.library.loops import Carried, put
from plait.library.segments import Segments, running_totals
from plait.sparse.chunking import Chunks
from plait.sparse.entries import Entries
from plait.sparse.storage import one_segment


@dataclass(frozen=True)
class Rows:
    """Entries in segments: their keys, and last their values. If `numbered`, the segment is one more key, the first."""

    segments: Segments
    columns: tuple[Array, ...]
    numbered: bool


def _point(graph: Graph, references: Sequence[Buffer], arrays: Sequence[Buffer]) -> None:
    windows = tuple(ir.Window(array, ZERO, each.shape, each.strides) for each, array in zip(references, arrays))
    graph.emit(ir.Bind(windows, tuple(references), next(serials)))


class Appender:
    """Appends to one chunk's stretch. If that has a `stop`, it goes on counting when it is full.

    The last item may be a block of `span` values, given as a function of the place in it.
    """

    def __init__(
        self, graph: Graph, columns: Sequence[Buffer], pointers: Array | None, start: Expr, stop: Expr | None,
        span: Expr,
    ) -> None:  # fmt: skip
        self.graph, self.columns, self.pointers, self.stop = graph, columns, pointers, stop
        self.cursor, self.span = Carried(graph, start), span

    def append(self, items: Sequence[Expr | Element], stored: Expr, *, is_likely: bool = False) -> None:
        """Unless it `is_likely` to be stored, it is written either way, as a branch would be unpredictable."""
        graph, at, stored = self.graph, self.cursor.get(), self.graph.let(stored)
        with graph.when(stored if is_likely else TRUE):
            with graph.when(TRUE if self.stop is None else at < self.stop):
                for column, item in zip(self.columns, items):
                    if isinstance(item, Expr):
                        graph.emit(ir.Store((column,), (at,), (cast(item, column.dtype),)))
                    else:
                        step = index.axis(self.span)
                        graph.emit(
                            ir.Store((column,), (at * self.span + step,), (item(step),), None, (step,), (self.span,))
                        )
            self.cursor.set(at + (1 if is_likely else cast(stored, INT64)))

    def end_row(self, row: Expr) -> None:
        if self.pointers is not None:
            put(self.graph, self.pointers, [row + 1], cast(self.cursor.get(), self.pointers.dtype))


def _references(graph: Graph, like: Sequence[Buffer], sizes: Sequence[Expr] = ()) -> list[Buffer]:
    sizes = sizes or [constant(LARGEST_EXTENT)] * len(like)
    made = [Buffer(graph.label, each.dtype, [size], kind="reference") for each, size in zip(like, sizes)]
    _point(graph, made, like)
    return made


class _Result:
    """Columns that grow by rounds. They get the size that the first foretells, which is exact if it is the last."""

    def __init__(self, graph: Graph, like: Sequence[Buffer], spans: Sequence[Expr]) -> None:
        self.graph, self.columns, self.spans = graph, _references(graph, like), spans
        self.count, self.capacity = Carried(graph, ZERO), Carried(graph, constant(-1))

    def extend(self, count: Expr, done: Expr, rounds: Expr) -> None:
        """Makes room for `count` entries in all, once `done` rounds are."""
        graph, capacity, is_last = self.graph, self.capacity.get(), done >= rounds
        with graph.when((count > capacity) | (is_last & (count * 3 < capacity))):
            margin = select(done > 1, constant(2, FLOAT64), 1.25)
            foretold = cast(cast(count, FLOAT64) * margin * cast(rounds, FLOAT64) / cast(done, FLOAT64), INT64)
            size, kept = (graph.let(each, extent=True) for each in (select(is_last, count, foretold), self.count.get()))
            grown = [graph.empty([size * span], each.dtype).buffer for each, span in zip(self.columns, self.spans)]
            for new, old, span in zip(grown, self.columns, self.spans):
                _move(graph, new, ZERO, kept * span, old, ZERO)
            _point(graph, self.columns, grown)
            self.capacity.set(size)
        self.count.set(count)


def append_rows(
    chunks: Chunks, dtypes: Sequence[DType], room_before: Callable[[Expr], Expr],
    fill: Callable[[Expr, Expr, Appender], None], *, numbered: bool, bounded: bool, span: Expr = ONE,
) -> Rows:  # fmt: skip
    """`fill(task, chunk, appender)` makes a chunk's entries. `room_before(row)` estimates how many the earlier rows
    try to append, and is never too low if they are `bounded`. An entry has `span` values.
    """
    graph, width, per_round = chunks.graph, dtypes[0], chunks.per_round
    pointers = graph.empty([chunks.rows + 1], width) if numbered else None
    spans = [*[ONE] * (len(dtypes) - 1), span]
    used, starts = graph.empty([per_round], INT64), graph.empty([constant(2), per_round + 1], INT64)

    def room(first: Expr, count: Expr) -> Expr:
        return graph.let(room_before(chunks.cuts.at(first + count)) - room_before(chunks.cuts.at(first)))

    def close_up(chunk: Expr, source: Expr, start: Expr, stop: Expr) -> None:
        for new, old, scale in zip(target, scratch, spans):
            _move(graph, new, start * scale, (stop - start) * scale, old, source * scale)
        if pointers is not None:
            first, count = chunks.span(chunk)
            _move(graph, pointers.buffer, first + 1, count, pointers.buffer, first + 1, cast(start - source, width))

    most = Carried(graph, ZERO)
    with graph.loop(chunks.rounds, generated=True) as number:
        most.set(apply("maximum", most.get(), room(number * per_round, per_round)))
    size = graph.let(most.get(), extent=True)
    scratch = [graph.empty([size * scale], dtype).buffer for dtype, scale in zip(dtypes, spans)]
    target, result = _references(graph, scratch), _Result(graph, scratch, spans)
    with graph.loop(chunks.rounds) as number, graph.loop(constant(2)) as final:
        total = Carried(graph, select(final > 0, result.count.get(), 0))
        put(graph, starts, [final, ZERO], total.get())
        with graph.when(final < 1), graph.loop(per_round, generated=True) as chunk:
            put(graph, used, [chunk], room(number * per_round + chunk, ONE))
        with graph.loop(per_round, generated=True) as chunk:  # by itself, so that a GPU can scan it
            total.set(total.get() + used.at(chunk))
            put(graph, starts, [final, chunk + 1], total.get())
        _point(graph, target, scratch)
        with graph.when(final > 0):
            result.extend(total.get(), number + 1, chunks.rounds)
            _point(graph, target, result.columns)
        with chunks.each_task() as task, chunks.each_chunk(task) as each:
            start, stop = (graph.let(starts.at(final, each + k), extent=True) for k in (0, 1))
            source = graph.let(starts.at(ZERO, each), extent=True)
            fitted = graph.let((final > 0) & (TRUE if bounded else stop - start <= starts.at(ZERO, each + 1) - source))
            with graph.when(fitted):
                close_up(number * per_round + each, source, start, stop)
            with graph.when(~fitted):
                appender = Appender(graph, target, pointers, start, None if bounded else stop, span)
                fill(task, number * per_round + each, appender)
                put(graph, used, [each], appender.cursor.get() - start)
    count = graph.let(result.count.get(), extent=True)
    if width != INT64:
        graph.guess("narrow", lambda: count < 2**31 - 1)
    columns = tuple(
        Array(each, each.shape) for each in _references(graph, result.columns, [count * scale for scale in spans])
    )
    if pointers is None:
        return Rows(one_segment(graph, count, width), columns, numbered)
    put(graph, pointers, [ZERO], constant(0, width))
    return Rows(Segments(pointers, chunks.rows, count, graph.placeholder()), columns, numbered)


def changed_if(graph: Graph, condition: Expr, rows: Rows, change: Callable[[], Rows]) -> Rows:
    """The rows as they are, unless the condition holds. `change` keeps the number of segments."""

    def buffers(rows: Rows) -> list[Buffer]:
        return [each.buffer for each in (rows.segments.pointers, *rows.columns)]

    held, count = _references(graph, buffers(rows)), Carried(graph, rows.segments.total)
    with graph.when(condition):
        changed = change()
        _point(graph, held, buffers(changed))
        count.set(changed.segments.total)
    total, segments = graph.let(count.get(), extent=True), rows.segments.count
    sizes = [segments + 1, *[total] * len(rows.columns)]
    pointers, *columns = (Array(each, each.shape) for each in _references(graph, held, sizes))
    return Rows(Segments(pointers, segments, total, graph.placeholder()), tuple(columns), rows.numbered)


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
    chunks = Chunks(graph, entries.extents[0], entries.before, in_rounds=True)

    def fill(_: Expr, chunk: Expr, appender: Appender) -> None:
        with chunks.each_row(chunk) as row:
            with entries.at_step(graph, row) as entry:
                items = [graph.let(item) for item in (*entry.indices[numbered:], entry.value)]
                appender.append(items, entry.kept, is_likely=entries.is_mostly_kept)
            appender.end_row(row)

    dtypes = [item.dtype for item in items]
    return append_rows(chunks, dtypes, entries.before, fill, numbered=numbered, bounded=entries.is_counted)
