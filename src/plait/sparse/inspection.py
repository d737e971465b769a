"""Passes that find out what compressed rows are like: valid, in order, or regular."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.graph.builder import Element, Graph
from plait.graph.values import Array
from plait.ir import index
from plait.ir.combiner import ADD, ANY
from plait.ir.expression import FALSE, INT64, ONE, TRUE, ZERO, Expr, apply, branch, cast, select
from plait.library.loops import Carried
from plait.library.segments import Segments

_SAMPLES, _SCATTER = 24, 2_654_435_761
_PERIOD = 12  # rows: a multiple of the usual numbers of unknowns at a node, and of nodes along an aggregate


def malformed() -> ValueError:
    return ValueError("the sparse matrix is malformed: its index arrays do not fit its shape")


class GivenSegments(Segments):
    """Segments from a user's pointers, into an array with `room` elements. SciPy lets the last few go unused.

    The ends are checked at once, and the pointers between them only if something comes to follow those.
    """

    def __init__(self, graph: Graph, pointers: Array, count: Expr, room: Expr) -> None:
        graph.check(index.equal(pointers.size, count + 1), malformed())
        first, last = (graph.let(cast(pointers.at(end), INT64)) for end in (ZERO, count))
        graph.check(index.equal(first, 0) & (last >= 0) & (last <= room), malformed())
        total = room if graph.guess("pruned", lambda: last >= room) else graph.let(last, extent=True)
        super().__init__(pointers, count, total, graph.placeholder())
        self._graph, self.is_checked = graph, False

    def start(self, segment: Expr) -> Expr:
        if not self.is_checked:
            self.is_checked, graph, pointers = True, self._graph, self.pointers
            with graph.at(self.placeholder):
                falls = graph.reduce((), [self.count], lambda i: pointers.at(i + 1) < pointers.at(i), ANY)
                graph.check(~graph.let(falls.at()), malformed())
        return super().start(segment)

    def checked_at(self, shape: Sequence[Expr], segment: Element) -> Segments:
        """The same for work that follows only `segment(*indices)` over a shape, and should cost no more than that."""
        graph, plain = self._graph, Segments(self.pointers, self.count, self.total, self.placeholder)

        def is_wrong(*at: Expr) -> Expr:
            start, stop = plain.start(segment(*at)), plain.start(segment(*at) + 1)
            return (start < 0) | (stop < start) | (stop > self.total)

        graph.check(~graph.let(graph.reduce((), shape, is_wrong, ANY).at() if shape else is_wrong()), malformed())
        return plain


def precedes(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    result = FALSE
    for a, b in zip(first[::-1], second[::-1]):
        result = (a < b) | (apply("equal", a, b) & result)
    return result


def rises(
    graph: Graph, keys: Sequence[Array], segments: Segments, meanwhile: Callable[[], None] = lambda: None
) -> Expr:
    """Whether the keys rise in each segment. Counting all falls, and those between segments, needs no short loops.

    A pass over the keys that is made `meanwhile` fuses with this one.
    """
    size = keys[0].size

    def falls(position: Expr, inside: Expr = TRUE) -> Expr:
        follows = precedes([key.at(position - 1) for key in keys], [key.at(position) for key in keys])
        return cast(inside & ~follows, segments.pointers.dtype)

    def at_start(row: Expr) -> Expr:
        """Clamped rather than masked, as masked gathers take twice as long."""
        start = segments.start(row)
        place = apply("maximum", apply("minimum", start, size - 1), ONE)
        return falls(place, apply("equal", place, start) & (segments.length(row) > 0))

    everywhere = graph.reduce((), [size], lambda p: branch(index.less(0, p), falls(p), 0), ADD)
    meanwhile()
    between = graph.reduce((), [graph.let(select(size > 1, segments.count, 0), extent=True)], at_start, ADD)
    return graph.let(~(everywhere.at() > between.at()))


def rows_repeat(graph: Graph, keys: Sequence[Array], rows: Segments) -> Expr:
    """Whether most of a sample of rows have the length and the span of the row a period later."""

    def span(row: Expr) -> Expr:
        return keys[0].at(rows.start(row + 1) - 1) - keys[0].at(rows.start(row))

    votes, count = Carried(graph, ZERO), graph.let(select(rows.count > 8 * _SAMPLES, _SAMPLES, 0), extent=True)
    with graph.loop(count, generated=True) as sample:
        row = graph.let(index.divide(sample * _SCATTER, index.maximum(rows.count - _PERIOD, 1))[1])
        is_alike = (rows.length(row) > 1) & apply("equal", rows.length(row), rows.length(row + _PERIOD))
        votes.set(votes.get() + cast(branch(is_alike, apply("equal", span(row), span(row + _PERIOD)), FALSE), INT64))
    return votes.get() * 2 > _SAMPLES
