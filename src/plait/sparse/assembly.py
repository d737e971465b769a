"""Stores entries in any format, and so converts between formats."""

from __future__ import annotations

from dataclasses import replace

from plait.elementary.complex_numbers import plain_multiply
from plait.graph.builder import Element, Graph
from plait.graph.values import Array
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.combiner import ADD
from plait.ir.expression import INT64, ONE, TRUE, ZERO, DType, Expr, apply, branch, cast, constant
from plait.library.segments import Segments, running_totals
from plait.sparse.appending import Rows, append_entries
from plait.sparse.entries import Entries
from plait.sparse.sorting import Combine, bucketed, in_order
from plait.sparse.storage import COMPRESSED, DENSE, SINGLETON, Format, Level, Pattern, Storage, index_dtype


def add(first: Expr, second: Expr) -> Expr:
    return apply("add", first, second)


def multiply(first: Expr, second: Expr) -> Expr:
    """As SciPy's kernels do, which round each product of complex parts. So what cancels there cancels here."""
    return plain_multiply(first, second) if first.dtype.kind == "c" else apply("multiply", first, second)


def _is_listed(layout: Format, *, by_rows: bool) -> bool:
    return len(layout.kinds) > by_rows and layout.kinds == Format.listing(layout.axes, by_rows=by_rows).kinds


def _by_levels(entries: Entries, layout: Format) -> Entries:
    return entries.placed(layout.extents(entries.shape), layout.coordinates(entries.indices))


def _width(graph: Graph, entries: Entries, wide: bool) -> DType:
    return index_dtype(
        graph,
        [*entries.shape, graph.let(entries.before(entries.extents[0]))],
        wide=wide or "narrow" in graph.facts.doubts,
    )


def listed(graph: Graph, entries: Entries, layout: Format, like: Pattern | None) -> Storage:
    """Entries whose axes run in the order of the levels. They are as ordered and unique as `like`, or wholly."""
    keyed = _by_levels(entries, layout)
    numbered = layout.kinds[0] == DENSE and keyed.indices[0] is keyed.axes[0] and len(layout.kinds) > 1
    rows = append_entries(graph, keyed, _width(graph, entries, like is not None and like.is_wide), numbered=numbered)
    ordered, unique = (True, True) if like is None else (like.ordered, like.unique)
    return stored(graph, rows, entries.shape, layout, ordered=ordered, unique=unique)


def assembled(
    graph: Graph, entries: Entries, layout: Format, *, wide: bool = False, ordered: bool = False,
    unique: bool | None = False, combine: Combine | None = add,
) -> Storage:  # fmt: skip
    """Entries in any order. `ordered` promises that those with the same first coordinate are in order already.
    Without `combine`, duplicates stay.
    """
    numbered = layout.kinds[0] == DENSE and len(layout.kinds) > 1
    rows = bucketed(graph, _by_levels(entries, layout), _width(graph, entries, wide), numbered=numbered)
    return _sorted(graph, rows, entries.shape, layout, ordered and numbered, unique, combine)


def _sorted(
    graph: Graph, rows: Rows, shape: Shape, layout: Format, ordered: bool, unique: bool | None, combine: Combine | None
) -> Storage:
    rows = in_order(graph, rows, None if unique else combine, ordered=ordered)
    return stored(graph, rows, shape, layout, ordered=True, unique=combine is not None or unique)


def stored(
    graph: Graph, rows: Rows, shape: Shape, layout: Format, *, ordered: bool | None, unique: bool | None
) -> Storage:
    """Rows whose keys are the coordinates of the levels. Unless they just list them, they must be canonical."""
    extents, (*keys, values) = layout.extents(shape), rows.columns
    if _is_listed(layout, by_rows=rows.numbered):
        levels = [Level(extent, key) for extent, key in zip(extents[rows.numbered :], keys)]
        levels = [Level(extents[0])] * rows.numbered + [replace(levels[0], segments=rows.segments), *levels[1:]]
    else:
        keys = [rows.segments.owners(graph) for _ in range(rows.numbered)] + keys
        levels, values = _build_levels(graph, layout, extents, keys, values, rows.segments.pointers.dtype)
    return Storage(
        shape, layout, Pattern(levels, graph.placeholder(), checked=True, ordered=ordered, unique=unique), values
    )


def _build_levels(
    graph: Graph, layout: Format, extents: list[Expr], keys: list[Array], values: Array, width: DType
) -> tuple[list[Level], Array]:
    """Level by level, finds each entry's position from its parent's."""
    levels, size, count = [], ONE, values.size
    position: Element = lambda _: ZERO  # noqa: E731
    for number, (kind, extent, key) in enumerate(zip(layout.kinds, extents, keys)):

        def coordinate(p: Expr, key: Array = key) -> Expr:
            return cast(key.at(p), INT64)

        if kind == DENSE:
            levels.append(Level(extent))
            size, position = size * extent, graph.define([count], lambda p: position(p) * extent + coordinate(p)).at  # noqa: B023
        elif kind == SINGLETON:
            levels.append(Level(extent, graph.define([count], lambda p: cast(coordinate(p), width))))
        else:
            repeats = layout.kinds[number + 1 : number + 2] in ((), (SINGLETON,))
            level, position = _compress(graph, extent, size, position, coordinate, count, width, repeats=repeats)
            levels.append(level)
            assert level.segments is not None
            size = level.segments.total
    if layout.kinds[-1] != DENSE:
        return levels, values
    padded = graph.define([size], lambda _: constant(0, values.dtype))
    graph.write(padded, [count], values.at, lambda p: [position(p)])
    return levels, padded


def _compress(
    graph: Graph, extent: Expr, parents: Expr, parent: Element, coordinate: Element, count: Expr, width: DType, *,
    repeats: bool,
) -> tuple[Level, Element]:  # fmt: skip
    """A compressed level, and each entry's position in it. If it `repeats` coordinates, each entry has its own."""

    def opens(p: Expr) -> Expr:
        moved = ~(index.equal(parent(p), parent(p - 1)) & index.equal(coordinate(p), coordinate(p - 1)))
        return ONE if repeats else cast(branch(index.less(0, p), moved, TRUE), INT64)

    ranks = None if repeats else running_totals(graph, count, opens)
    total = count if ranks is None else graph.let(ranks.at(count), extent=True)

    def position(p: Expr) -> Expr:
        return p if ranks is None else ranks.at(p + 1) - 1

    coordinates, lengths = graph.empty([total], width), graph.define([parents], lambda _: ZERO)
    graph.write(
        coordinates, [count], lambda p: cast(coordinate(p), width), None if repeats else lambda p: [position(p)]
    )
    graph.write(lengths, [count], opens, lambda p: [parent(p)], ADD)
    segments = Segments(running_totals(graph, parents, lengths.at, width), parents, total, graph.placeholder())
    return Level(extent, coordinates, segments), position


def converted(graph: Graph, storage: Storage, layout: Format, *, ordered: bool = True, unique: bool = True) -> Storage:
    """The tensor in a format. Only lists by rows may be asked for without being `ordered` or `unique`."""
    pattern, old = storage.pattern, storage.format
    if old == layout and (not (ordered or unique) or (pattern.unique and not ordered) or pattern.is_canonical(graph)):
        return storage
    if old[1:] == layout[1:] and pattern.is_canonical(graph):
        return listed(graph, Entries.of(graph, storage), layout, pattern)
    combine, level = add if unique else None, pattern.levels[-1]
    if old == layout and old.kinds == (DENSE, COMPRESSED):
        assert level.coordinates is not None and level.segments is not None
        pattern.check(graph)
        width = level.segments.pointers.dtype
        keys = graph.define([storage.count], lambda p: cast(level.coordinates.at(p), width))  # type: ignore[union-attr]
        rows = Rows(level.segments, (keys, graph.define([storage.count], storage.values.at)), numbered=True)
        return _sorted(graph, rows, storage.shape, layout, False, pattern.unique, combine)
    # A counting sort is stable, so the rows of a matrix arrive in order in each of its columns.
    transposes = old.kinds == layout.kinds == (DENSE, COMPRESSED) and old.axes != layout.axes
    if transposes and unique and not pattern.unique:
        pattern.is_canonical(graph)
    entries = Entries.of(graph, storage)
    return assembled(
        graph, entries, layout, wide=pattern.is_wide, ordered=transposes, unique=pattern.unique or None, combine=combine
    )
