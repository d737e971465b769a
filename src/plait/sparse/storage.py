"""Sparse tensors as levels over ordinary arrays, after TACO. A level maps each position of the one above to its own.

A dense level has every coordinate. A compressed one has a segment of coordinates for each parent, and a singleton
has one. A compressed level with singletons below it repeats its coordinates, which is how COO is spelled.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from plait.graph.builder import Graph
from plait.graph.placeholders import Placeholder
from plait.graph.values import Array
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.combiner import ADD, ANY
from plait.ir.expression import (
    FALSE,
    INT32,
    INT64,
    ONE,
    TRUE,
    UINT64,
    ZERO,
    DType,
    Expr,
    all_of,
    apply,
    branch,
    cast,
    constant,
    require,
    select,
)
from plait.library.coordinates import any_outside
from plait.library.loops import Carried
from plait.library.segments import Segments

DENSE, COMPRESSED, SINGLETON = "dense", "compressed", "singleton"
_SAMPLES, _SCATTER = 24, 2_654_435_761
_PERIOD = 12  # rows: a multiple of the usual numbers of unknowns at a node, and of nodes along an aggregate


def malformed() -> ValueError:
    return ValueError("the sparse matrix is malformed: its index arrays do not fit its shape")


class Format(NamedTuple):
    """For each level its kind, its axis, and how far one step of its coordinate moves along that axis."""

    kinds: tuple[str, ...]
    axes: tuple[int, ...]
    scales: Shape

    @classmethod
    def of(cls, kinds: Sequence[str], axes: Sequence[int], block: Sequence[Expr] = ()) -> Format:
        """With a `block`, the given levels find blocks, and dense levels below them find the elements of each."""
        inside = range(len(block))
        scales = [block[axis] if block else ONE for axis in axes] + [ONE] * len(block)
        return cls((*kinds, *[DENSE] * len(block)), (*axes, *inside), tuple(scales))

    @classmethod
    def listing(cls, axes: Sequence[int], *, by_rows: bool = False) -> Format:
        """COO, or `by_rows` a list of the other coordinates for each index of the first axis: CSR for a matrix."""
        kinds = [DENSE] * by_rows + [COMPRESSED] + [SINGLETON] * len(axes)
        return cls.of(kinds[: len(axes)], axes)

    def extents(self, shape: Shape) -> list[Expr]:
        spans, result = list(shape), []
        for axis, scale in zip(self.axes, self.scales):
            result.append(index.divide(spans[axis], scale)[0])
            spans[axis] = scale
        return result

    def coordinates(self, indices: Sequence[Expr]) -> list[Expr]:
        rests, result = list(indices), []
        for axis, scale in zip(self.axes, self.scales):
            whole, rests[axis] = (rests[axis], ZERO) if scale is ONE else index.divide(rests[axis], scale)
            result.append(whole)
        return result

    def indices(self, coordinates: Sequence[Expr]) -> list[Expr]:
        result = [ZERO] * len(set(self.axes))
        for axis, scale, coordinate in zip(self.axes, self.scales, coordinates):
            result[axis] += scale * coordinate
        return result


@dataclass(frozen=True)
class Level:
    extent: Expr
    coordinates: Array | None = None
    segments: Segments | None = None


class Pattern:
    """Which entries are stored. What is learnt about it is worked out once, where it is made, not in a loop.

    `ordered` says whether coordinates rise within a segment, and `unique` whether no entry is stored twice. None
    means that nobody has looked. Pointers are always valid; coordinates are once it is `checked`.
    """

    is_thin = False  # whether it is known to have at most one entry in a row

    def __init__(
        self,
        levels: Sequence[Level],
        placeholder: Placeholder,
        *,
        checked: bool,
        ordered: bool | None,
        unique: bool | None,
    ) -> None:
        self.levels, self.placeholder, self.checked, self.ordered, self.unique = (
            tuple(levels),
            placeholder,
            checked,
            ordered,
            unique,
        )
        placeholder.trusted.update(level.coordinates.buffer for level in levels if level.coordinates is not None)

    def positions_before(self, position: Expr, depth: int = 1) -> Expr:
        """How many entries lie before a position of the level at this depth."""
        for level in self.levels[depth:]:
            if level.segments is not None:
                position = level.segments.start(position)
            elif level.coordinates is None:
                position = position * level.extent
        return position

    @property
    def size(self) -> Expr:
        """How many entries are stored."""
        size = ONE
        for level in self.levels:
            size = size * level.extent if level.coordinates is None else level.coordinates.size
        return size

    @property
    def is_wide(self) -> bool:
        return any(level.coordinates is not None and level.coordinates.dtype == INT64 for level in self.levels)

    def coordinate(self, graph: Graph, level: Level, position: Expr) -> Expr:
        """For one pass, a test as each is loaded costs a few percent, and a pass of its own would cost a third."""
        assert level.coordinates is not None
        if graph.certain_since() > self.placeholder.label:
            self.check(graph)
        coordinate = cast(level.coordinates.at(position), INT64)
        if self.checked:
            return coordinate
        if Pattern not in graph.notes:
            graph.notes[Pattern] = graph.failure(malformed())
        return require(cast(coordinate, UINT64) < cast(level.extent, UINT64), coordinate, graph.notes[Pattern])

    def check(self, graph: Graph) -> None:
        if not self.checked:
            self.checked = True
            with graph.at(self.placeholder):
                listed = [(at.coordinates, at.extent) for at in self.levels if at.coordinates is not None]
                for outside in [any_outside(graph, *level) for level in listed]:
                    graph.check(~outside, malformed())

    def is_canonical(self, graph: Graph) -> bool:
        """Whether it is ordered and unique. Where that is not known, it is guessed."""
        if None in (self.ordered, self.unique) and False not in (self.ordered, self.unique):
            number = graph.notes["patterns"] = graph.notes.get("patterns", 0) + 1  # so that one does not condemn all
            has_failed = any(
                kind.startswith("canonical") for kind in graph.facts.doubts
            )  # the next failure is the last
            with graph.at(self.placeholder):
                kind = (
                    "canonical"
                    if has_failed and f"canonical {number}" not in graph.facts.doubts
                    else f"canonical {number}"
                )
                holds = graph.guess(kind, lambda: self._rises(graph))
            self.ordered, self.unique = self.ordered or holds, self.unique or holds
        return bool(self.ordered and self.unique)

    def is_unique(self, graph: Graph) -> bool:
        return bool(self.unique) or self.is_canonical(graph)

    def rows_repeat(self, graph: Graph) -> Expr:
        """Whether most of a sample of rows have the length and the span of the row a period later."""
        coordinates, rows = self.levels[-1].coordinates, self.levels[-1].segments
        if coordinates is None or rows is None:
            return FALSE

        def repeats(sample: Expr) -> Expr:
            row = index.divide(sample * _SCATTER, index.maximum(rows.count - _PERIOD, 1))[1]
            spans = (
                coordinates.at(rows.start(r + 1) - 1) - coordinates.at(rows.start(r)) for r in (row, row + _PERIOD)
            )
            is_alike = (rows.length(row) > 1) & apply("equal", rows.length(row), rows.length(row + _PERIOD))
            return cast(branch(is_alike, apply("equal", *spans), FALSE), INT64)

        votes = Carried(graph, ZERO)
        with graph.loop(
            graph.let(select(rows.count > 8 * _SAMPLES, _SAMPLES, 0), extent=True), generated=True
        ) as sample:
            votes.set(votes.get() + repeats(sample))
        return votes.get() * 2 > _SAMPLES

    def _rises(self, graph: Graph) -> Expr:
        """Counting the falls of the flat array, and those between segments, needs no loop over short rows."""
        [(coordinates, segments)] = [(at.coordinates, at.segments) for at in self.levels if at.coordinates is not None]
        assert segments is not None

        def falls(position: Expr, inside: Expr = TRUE) -> Expr:
            return cast(inside & (coordinates.at(position) <= coordinates.at(position - 1)), segments.pointers.dtype)

        def at_start(row: Expr) -> Expr:
            """Clamped rather than masked, as masked gathers take twice as long."""
            start = segments.start(row)
            place = apply("maximum", apply("minimum", start, coordinates.size - 1), 1)
            return falls(place, apply("equal", place, start) & (segments.length(row) > 0))

        everywhere = graph.reduce((), coordinates.shape, lambda p: branch(index.less(0, p), falls(p), 0), ADD)
        self.check(graph)
        between = graph.reduce(
            (), [graph.let(select(coordinates.size > 1, segments.count, 0), extent=True)], at_start, ADD
        )
        return graph.let(~(everywhere.at() > between.at()))


def checked_segments(graph: Graph, pointers: Array, count: Expr, room: Expr) -> Segments:
    """Segments from a user's pointers, into an array with `room` elements. SciPy lets the last few go unused."""
    graph.check(index.equal(pointers.size, count + 1), malformed())
    falls = graph.reduce((), [count], lambda i: pointers.at(i + 1) < pointers.at(i), ANY)
    first, last = (graph.let(cast(pointers.at(end), INT64)) for end in (ZERO, count))
    graph.check(~graph.let(falls.at()) & index.equal(first, 0) & (last <= room), malformed())
    total = room if graph.guess("pruned", lambda: last >= room) else graph.let(last, extent=True)
    return Segments(pointers, count, total, graph.placeholder())


def one_segment(graph: Graph, count: Expr, dtype: DType) -> Segments:
    return Segments(graph.define([constant(2)], lambda k: cast(k * count, dtype)), ONE, count, graph.placeholder())


def first_items(array: Array, count: Expr) -> Array:
    return array if array.shape[0] is count else array.view([count, *array.shape[1:]], lambda *at: at)


def index_dtype(graph: Graph, sizes: Sequence[Expr], *, wide: bool = False) -> DType:
    """The width for the index arrays of a result, which must hold these sizes."""
    fit = all_of(index.less(size, 2**31 - 1) for size in sizes)
    if not wide and graph.facts.example(fit) is not None:
        return INT32 if graph.facts.decide(fit) else INT64
    return INT32 if not wide and graph.guess("narrow", lambda: fit) else INT64


@dataclass(frozen=True)
class Storage:
    """A tensor: its pattern read in a format, and one value for each position of the last level."""

    shape: Shape
    format: Format
    pattern: Pattern
    values: Array

    @property
    def count(self) -> Expr:
        return self.values.size

    def with_values(self, values: Array) -> Storage:
        return replace(self, values=values)

    def transposed(self, axes: Sequence[int]) -> Storage:
        moved = self.format._replace(axes=tuple(axes.index(axis) for axis in self.format.axes))
        return replace(self, shape=tuple(self.shape[axis] for axis in axes), format=moved)

    def indices_at(self, graph: Graph, position: Expr) -> list[Expr]:
        """The indices of the entry at a position."""
        coordinates: list[Expr] = []
        for level in reversed(self.pattern.levels):
            is_first = level is self.pattern.levels[0]
            if level.coordinates is None:
                position, coordinate = (ZERO, position) if is_first else index.divide(position, level.extent)
            else:
                coordinate = self.pattern.coordinate(graph, level, position)
                if level.segments is not None and not is_first:
                    position = level.segments.owners(graph).at(position)
            coordinates.insert(0, coordinate)
        return self.format.indices(coordinates)
