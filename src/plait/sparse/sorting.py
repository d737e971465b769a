"""Puts entries in order: a counting sort by the first key, then a sort within each segment by the others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait.graph.builder import Graph
from plait.ir import index
from plait.ir.combiner import ANY
from plait.ir.expression import (
    FALSE,
    INT64,
    ONE,
    TRUE,
    ZERO,
    DType,
    Expr,
    all_of,
    apply,
    branch,
    cast,
    constant,
    select,
)
from plait.library.loops import Carried, put
from plait.library.segments import Segments
from plait.sparse.appending import Rows, append_entries, changed_if
from plait.sparse.chunking import Chunks
from plait.sparse.entries import Entries
from plait.sparse.inspection import precedes, rises
from plait.sparse.storage import one_segment

Combine = Callable[[Expr, Expr], Expr]
_INSERTION = 24  # segments up to this long get a plain insertion sort


def bucketed(graph: Graph, entries: Entries, width: DType, *, numbered: bool) -> Rows:
    """Groups entries by their first index, keeping their order within a group.

    Unless every index gets a segment, its leading bits do, so that a huge axis costs by its entries alone.
    """
    buckets, shift = entries.shape[0], ZERO
    if not numbered:
        bits, limit = Carried(graph, ZERO), graph.let(entries.before(entries.extents[0]))
        with graph.repeat_while(lambda: apply("right_shift", buckets, bits.get()) > limit):
            bits.set(bits.get() + 1)
        shift = bits.get()
        buckets = graph.let(apply("right_shift", buckets, shift) + 1, extent=True)
    # Threads that share buckets of an entry or two would fight over every cache line.
    chunks = Chunks(graph, entries.extents[0], entries.before, setup=buckets * 2, whole=True)
    places = graph.define([chunks.tasks, buckets], lambda *_: constant(0, width))

    def each_entry(entries: Entries, visit: Callable[[Entries, Expr], None]) -> None:
        """Hands over each entry with the count so far of its bucket in its chunk."""
        with chunks.each_task() as chunk, entries.in_steps(graph, *chunks.span(chunk)) as entry:  # noqa: SIM117
            with graph.when(entry.kept):
                at = [chunk, graph.let(entry.indices[0] if numbered else apply("right_shift", entry.indices[0], shift))]
                place = graph.let(places.at(*at))
                put(graph, places, at, apply("add", place, 1))
                visit(entry, cast(place, INT64))

    each_entry(entries.placed(entries.shape[:1], entries.indices[:1]).with_value(ZERO), lambda *_: None)
    pointers, total = graph.empty([buckets + 1], width), Carried(graph, constant(0, width))
    put(graph, pointers, [ZERO], total.get())
    with graph.loop(buckets, generated=True) as bucket:
        with graph.loop(chunks.tasks, generated=True) as chunk:
            here, start = graph.let(places.at(chunk, bucket)), total.get()
            put(graph, places, [chunk, bucket], start)
            total.set(apply("add", start, here))
        put(graph, pointers, [bucket + 1], total.get())
    count = graph.let(cast(total.get(), INT64), extent=True)
    dtypes = [*[width] * (len(entries.indices) - numbered), entries.value.dtype]
    columns = tuple(graph.empty([count], dtype) for dtype in dtypes)

    def scatter(entry: Entries, place: Expr) -> None:
        for column, item in zip(columns, [*entry.indices[numbered:], entry.value]):
            put(graph, column, [place], cast(item, column.dtype))

    each_entry(entries, scatter)
    return Rows(Segments(pointers, buckets, count, graph.placeholder()), columns, numbered)


def _same_keys(rows: Rows, first: Expr, second: Expr) -> Expr:
    return all_of(apply("equal", key.at(first), key.at(second)) for key in rows.columns[:-1])


def _sort_segments(graph: Graph, rows: Rows, combine: Combine | None) -> Expr:
    """A Shell sort in place. With `combine`, the last of each run of equal keys then gets the value of them all,
    and it returns whether there is any such run.
    """
    segments, columns = rows.segments, rows.columns
    chunks = Chunks(graph, segments.count, segments.start, weight=constant(4))
    repeats = graph.define([chunks.tasks], lambda _: FALSE)
    with chunks.each_task() as chunk, chunks.each_row(chunk) as row:
        start, length = (graph.let(part(row), extent=True) for part in (segments.start, segments.length))
        gaps = Carried(graph, select(length > _INSERTION, length, 2))
        with graph.repeat_while(lambda: gaps.get() > 1):
            gap = graph.let(index.maximum(apply("right_shift", gaps.get() * 7, 4), 1))  # ratios near 2.3 do best
            gaps.set(gap)
            with graph.loop(graph.let(index.maximum(length - gap, 0), extent=True), generated=True) as step:
                held, hole = (
                    [graph.let(each.at(start + gap + step)) for each in columns],
                    Carried(graph, start + gap + step),
                )

                def must_move() -> Expr:
                    other = hole.get() - gap
                    return branch(other >= start, precedes(held[:-1], [key.at(other) for key in columns[:-1]]), FALSE)

                with graph.repeat_while(must_move):
                    at = hole.get()
                    for column in columns:
                        put(graph, column, [at], column.at(at - gap))
                    hole.set(at - gap)
                for column, item in zip(columns, held):
                    put(graph, column, [hole.get()], item)
        if combine is not None:
            with graph.loop(graph.let(index.maximum(length - 1, 0), extent=True), generated=True) as step:
                at, values = start + step + 1, columns[-1]
                with graph.when(_same_keys(rows, at - 1, at)):
                    put(graph, values, [at], combine(values.at(at - 1), values.at(at)))
                    with graph.when(~repeats.at(chunk)):  # the tasks share its cache line
                        put(graph, repeats, [chunk], TRUE)
    return graph.reduce((), repeats.shape, repeats.at, ANY).at()


def _last_of_each_run(graph: Graph, rows: Rows) -> Rows:
    segments = rows.segments
    [row] = graph.axes([segments.count])
    extents = segments.count, segments.length(row)
    axes = graph.axes(extents)
    at = segments.start(row) + axes[1]
    keys = [row] * rows.numbered + [cast(key.at(at), INT64) for key in rows.columns[:-1]]
    kept = ~branch(axes[1] + 1 < extents[1], _same_keys(rows, at, at + 1), FALSE)
    entries = Entries(
        (ONE,) * len(keys), axes, extents, tuple(keys), rows.columns[-1].at(at), segments.start, kept, True
    )
    return append_entries(graph, entries, segments.pointers.dtype, numbered=rows.numbered)


def in_order(graph: Graph, rows: Rows, combine: Combine | None, *, ordered: bool) -> Rows:
    """Sorts each segment in place, and with `combine` joins equal keys. Unless `numbered`, the segments become one.

    Entries often come in order, and more often without duplicates, so each step runs only if it has work to do.
    """
    repeats = Carried(graph, FALSE)
    if combine is not None or not ordered:
        with graph.when(~rises(graph, rows.columns[:-1], rows.segments)):
            repeats.set(_sort_segments(graph, rows, combine))
    whole = one_segment(graph, rows.segments.total, rows.segments.pointers.dtype)
    joined = rows if rows.numbered else replace(rows, segments=whole)
    if combine is None:
        return joined
    return changed_if(graph, repeats.get(), joined, lambda: _last_of_each_run(graph, rows))
