"""Shares the rows of a sparse kernel among threads. The shares depend only on the pattern and the thread count."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from plait.graph.builder import Graph
from plait.graph.values import Array
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.chunks import WORK_PER_CHUNK, balanced_cut
from plait.ir.expression import INT64, ONE, ZERO, DType, Expr, Variable, apply, constant, node, select
from plait.library.loops import put
from plait.runtime.layout import MAXIMUM_THREADS

_MOST_GROWTH = 32  # caps the scratch that a product reserves for each entry of its first operand
_MOST_TASKS = 1 << 17  # which only a GPU reaches
_ENTRY_COST = 40  # in the scheduler's units, for scalar code that mispredicts at the end of each row
_SETUP_SHARE = 32  # a thread gets several tasks only if each has this many entries for every slot that it sets up
_TURNS = 16  # chunks for a thread in a round, where it has too few tasks to even out the work
_ROUND_ENTRIES = 1 << 18  # for each thread: 3 MB, which the last cache holds
_PADDING = 64  # elements between the tasks' own arrays, so that they share no cache line


def _quotient(dividend: Expr, divisor: Expr, most: Expr | int | None = None) -> Expr:
    """At least 1."""
    whole = node("quotient", INT64, (dividend, divisor))
    return apply("maximum", whole if most is None else apply("minimum", whole, most), 1)


def product_growth(picked: Iterable[tuple[Expr, Expr]]) -> Expr:
    """A generous guess at the terms that an entry gives, if it picks rows from factors of these entries and rows."""
    lengths = (_quotient(entries, index.maximum(rows, 1)) + 1 for entries, rows in picked)
    return functools.reduce(lambda a, b: apply("minimum", a * b * 2, _MOST_GROWTH), lengths, ONE)


class Chunks:
    """Cuts rows into chunks with about the same number of entries, which are dealt out in turn to `tasks`. Any thread
    takes any task. Each has `setup` slots of its own to prepare, so the more of those, the fewer the tasks.

    `in_rounds`, the threads meet whenever they have filled the cache. If `whole`, a task is one run of rows.
    """

    def __init__(
        self, graph: Graph, rows: Expr, before: Callable[[Expr], Expr], *, setup: Expr = ZERO, weight: Expr = ONE,
        whole: bool = False, in_rounds: bool = False,
    ) -> None:  # fmt: skip
        self.graph, self.rows, threads = graph, rows, ir.THREAD_COUNT
        self.work = work = graph.let((before(rows) + rows) * weight * _ENTRY_COST, extent=True)
        on_gpu = threads > MAXIMUM_THREADS  # where a task is one thread of thousands
        grain, setup = select(on_gpu, 32 * _ENTRY_COST, 2 * WORK_PER_CHUNK), setup * _ENTRY_COST
        each = ONE if whole else _quotient(work, threads * (select(on_gpu, setup, setup * _SETUP_SHARE) + grain), 8)
        most = select(threads > 1, apply("minimum", apply("minimum", threads * each, _MOST_TASKS), rows), 1)
        self.tasks = self._named(_quotient(work, setup + grain, most), _MOST_TASKS)
        self.turns = self.rounds = ONE
        if in_rounds:
            looseness = 1 if weight is ONE else 4  # a weight is a generous guess
            wanted = _quotient(
                work, threads * (_ROUND_ENTRIES * _ENTRY_COST) * looseness, _quotient(rows, self.tasks * 4)
            )
            self.rounds = self._named(select(on_gpu, 1, wanted), 2**40)
        if setup is not ZERO and not whole:
            wanted = _quotient(threads * select(self.rounds > 2, _TURNS // 4, _TURNS), self.tasks)
            wanted = select(on_gpu | (self.tasks < 2), 1, wanted)
            self.turns = self._named(_quotient(work, grain * self.tasks, wanted), _TURNS * MAXIMUM_THREADS)
        self.per_round = self.tasks * self.turns
        count = self.per_round * self.rounds
        self.cuts = graph.empty([count + 1], INT64)
        with graph.loop(count + 1, generated=True) as chunk:
            search, cut = balanced_cut(lambda row: before(row) + row, rows, chunk, count)
            graph.body += search
            put(graph, self.cuts, [chunk], cut)

    def _named(self, count: Expr, most: int) -> Variable:
        self.graph.emit(ir.Let(variable := Variable("chunks", INT64, ONE, constant(most)), count))
        return variable

    def own_arrays(self, size: Expr, fill: Expr | DType) -> Callable[[Expr], Array]:
        """An array for each task, filled with a value or else unspecified. It lasts from round to round."""
        graph, shape = self.graph, [self.tasks, size + _PADDING]
        arrays = graph.define(shape, lambda *_: fill) if isinstance(fill, Expr) else graph.empty(shape, fill)
        return lambda task: arrays.view([size], lambda at: [task, at])

    def span(self, chunk: Expr) -> tuple[Expr, Expr]:
        """The chunk's first row, and how many it has."""
        first = self.graph.let(self.cuts.at(chunk), extent=True)
        return first, self.graph.let(self.cuts.at(chunk + 1) - first, extent=True)

    @contextmanager
    def each_task(self) -> Iterator[Expr]:
        """Statements made inside run for each task, on any thread."""
        loop = ir.For([], index.axis(self.tasks, "chunk"), ZERO, self.tasks, True, True, work=self.work)
        with self.graph.inside(loop.body):
            yield loop.variable
        self.graph.emit(loop)

    @contextmanager
    def each_chunk(self, task: Expr) -> Iterator[Expr]:
        """The task's chunks, numbered within a round."""
        with nullcontext(ZERO) if self.turns is ONE else self.graph.loop(self.turns, generated=True) as turn:
            yield turn * self.tasks + task

    @contextmanager
    def each_row(self, chunk: Expr) -> Iterator[Expr]:
        first, count = self.span(chunk)
        with self.graph.loop(count, generated=True) as step:
            yield first + step
