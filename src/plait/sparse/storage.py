"""Sparse tensors as levels over ordinary arrays, after TACO. A level maps each position of the one above to its own.

A dense level has every coordinate. A compressed one has a segment of coordinates for each parent, and a singleton
has one. A compressed level with singletons below it repeats its coordinates, which is how COO is spelled.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from plait.graph.builder import Element, Graph
from plait.graph.placeholders import Placeholder
from plait.graph.values import Array
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import (
    FALSE,
    INT32,
    INT64,
    ONE,
    UINT64,
    ZERO,
    DType,
    Expr,
    all_of,
    cast,
    constant,
    require,
)
from plait.library.coordinates import any_outside
from plait.library.segments import Segments
from plait.sparse.inspection import GivenSegments, malformed, rises

DENSE, COMPRESSED, SINGLETON = "dense", "compressed", "singleton"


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
    means that nobody has looked. Pointers are valid when followed; coordinates are once it is `checked`.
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

    @property
    def listed(self) -> tuple[list[Array], Segments]:
        """The coordinates and the segments of a pattern that has one compressed level."""
        [segments] = [level.segments for level in self.levels if level.segments is not None]
        return [level.coordinates for level in self.levels if level.coordinates is not None], segments

    def guess_canonical(self, graph: Graph, vouched: Expr = FALSE) -> bool:
        """The test is skipped where it is `vouched` for."""
        number = graph.notes["patterns"] = graph.notes.get("patterns", 0) + 1  # so that one does not condemn all
        kind, doubts = f"canonical {number}", graph.facts.doubts
        if kind not in doubts and any(each.startswith("canonical") for each in doubts):
            kind = "canonical"  # the next failure is the last
        meanwhile = partial(self.check, graph) if vouched is FALSE else lambda: None
        with graph.at(self.placeholder), graph.when(~vouched):
            return graph.guess(kind, lambda: rises(graph, *self.listed, meanwhile))

    def is_canonical(self, graph: Graph) -> bool:
        """Whether it is ordered and unique. Where that is not known, it is guessed."""
        if None in (self.ordered, self.unique) and False not in (self.ordered, self.unique):
            holds = self.guess_canonical(graph)
            self.ordered, self.unique = self.ordered or holds, self.unique or holds
        return bool(self.ordered and self.unique)

    def is_unique(self, graph: Graph) -> bool:
        return bool(self.unique) or self.is_canonical(graph)

    def in_rows(self, shape: Sequence[Expr], row: Element) -> Pattern:
        """The same, for work that visits only `row(*indices)` over a shape. It spares a check of the other rows."""
        segments = self.levels[1].segments
        if not isinstance(segments, GivenSegments) or segments.is_checked:
            return self
        levels = [self.levels[0], replace(self.levels[1], segments=segments.checked_at(shape, row)), *self.levels[2:]]
        return Pattern(levels, self.placeholder, checked=self.checked, ordered=self.ordered, unique=self.unique)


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
