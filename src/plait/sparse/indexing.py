"""Subscripts of CSR and CSC matrices, and their triangles: filters of the entries, which keep duplicates and zeros."""

from __future__ import annotations

import functools
from dataclasses import replace

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Range, Value, as_scalar
from plait.ir import index
from plait.ir.combiner import ADD
from plait.ir.expression import BOOL, INT64, ONE, Expr, apply, select
from plait.library.arguments import as_array, as_integer, replaced
from plait.library.broadcasting import common_shape, stretch
from plait.library.indexing import checked_positions, slice_range, wrap
from plait.library.masks import nonzero
from plait.library.tables import function_named, method
from plait.library.views import regroup
from plait.sparse.assembly import listed
from plait.sparse.conversions import ROWS, as_format, in_format, result
from plait.sparse.dense_matrices import DenseMatrix
from plait.sparse.entries import Entries, solve
from plait.sparse.matrix import Matrix, nominal_format
from plait.sparse.sorting import bucketed
from plait.sparse.storage import Storage

Key = Range | Array | Expr | None  # None takes the whole axis


def _key(graph: Graph, item: Value, extent: Expr) -> Key:
    outside = IndexError("an index is out of range")
    if isinstance(item, slice):
        return None if item.start is item.stop is item.step is None else slice_range(graph, item, extent)
    if (scalar := as_scalar(item)) is not None and scalar.dtype.kind in "iu":
        position, inside = wrap(graph, as_integer(graph, scalar), extent)
        graph.check(inside, outside)
        return position
    array = as_array(graph, item) if isinstance(item, Array | list) else None
    if array is None or array.rank != 1 or array.dtype.kind not in "biu":
        raise Refusal("this subscript of a sparse matrix is not supported")
    if array.dtype == BOOL:
        graph.check(index.equal(array.size, extent), IndexError("the boolean index has the wrong length"))
        return nonzero(graph, array)[0]
    return checked_positions(graph, array, extent)


def _count(key: Key, extent: Expr) -> Expr:
    return (
        extent if key is None else key.count if isinstance(key, Range) else key.size if isinstance(key, Array) else ONE
    )


def _in_each_pick(graph: Graph, entries: Entries, axis: int, picks: Array) -> Entries:
    """Each entry once for every place at which `picks` has its index along the axis."""
    listing = Entries.of_dense(graph, picks, [0])
    by_index = listing.placed([entries.shape[axis]], [listing.value]).with_value(listing.axes[0])
    places = bucketed(graph, by_index, INT64, numbered=True)
    spread, number = entries.spread(graph, places.segments.length(entries.indices[axis]))
    place = places.columns[0].at(places.segments.start(entries.indices[axis]) + number)
    moved = spread.placed(replaced(entries.shape, axis, picks.size), replaced(entries.indices, axis, place))
    return replace(moved, before=entries.before, is_counted=False)


def _picked(graph: Graph, storage: Storage, keys: list[Key]) -> Storage:
    """`keys` are by axis."""
    major, minor = storage.format.axes
    if keys == [None, None]:
        return storage
    outer, inner = keys[major], keys[minor]

    def row(i: Expr) -> Expr:
        assert outer is not None
        return (
            outer.at(i)
            if isinstance(outer, Array)
            else outer.start + i * outer.step
            if isinstance(outer, Range)
            else outer
        )

    entries = Entries.of(graph, storage) if outer is None else Entries.of_rows(graph, storage, _count(outer, ONE), row)
    if isinstance(inner, Range | Expr):
        span = inner if isinstance(inner, Range) else Range(inner, inner + 1, ONE, ONE)
        column, inside = solve(entries.indices[minor], span.start, span.step, span.count)
        shape, indices = list(entries.shape), list(entries.indices)
        shape[minor], indices[minor] = span.count, column
        entries = entries.where(inside).placed(shape, indices)
    elif inner is not None:
        entries = _in_each_pick(graph, entries, minor, inner)
    picked = listed(graph, entries, storage.format, storage.pattern)
    if isinstance(inner, Array) or (isinstance(inner, Range) and not graph.facts.known(index.less(0, inner.step))):
        picked.pattern.ordered = False
    return picked


def _elements(graph: Graph, storage: Storage, keys: list[Array]) -> Array:
    shape = common_shape(graph, [key.shape for key in keys], IndexError("the index arrays do not match"))
    outer, inner = (stretch(graph, keys[axis], shape) for axis in storage.format.axes)
    pattern = storage.pattern.in_rows(shape, outer.at)
    level = pattern.levels[1]
    segments = level.segments
    assert segments is not None

    def term(*at: Expr) -> Expr:
        position = segments.start(outer.at(*at[:-1])) + at[-1]
        found = apply("equal", pattern.coordinate(graph, level, position), inner.at(*at[:-1]))
        return select(found, storage.values.at(position), 0)

    return graph.reduce(shape, [lambda *at: segments.length(outer.at(*at))], term, ADD)


def _as_vector(graph: Graph, storage: Storage, axis: int) -> Storage:
    entries = Entries.of(graph, storage)
    flat = listed(
        graph, entries.placed([entries.shape[axis]], [entries.indices[axis]]), nominal_format("coo", 1), storage.pattern
    )
    flat.pattern.ordered = flat.pattern.ordered or False
    return flat


@method("__getitem__", Matrix)
def _get_item(graph: Graph, matrix: Matrix, key: Value) -> Value:
    items = list(key) if isinstance(key, tuple) else [key]
    if matrix.format not in ("csr", "csc") or matrix.rank != 2 or not 0 < len(items) <= 2:
        raise Refusal("subscripts are supported on CSR and CSC matrices, with one or two parts")
    keys = [_key(graph, item, extent) for item, extent in zip([*items, slice(None)], matrix.shape)]
    source = matrix.now(graph)
    if all(isinstance(each, Array) for each in keys) or all(isinstance(each, Expr) for each in keys):
        if any(getattr(item, "dtype", None) == BOOL for item in items):
            raise Refusal("a pair of masks is not supported as the subscript of a sparse matrix")
        arrays = [graph.define((), lambda at=each: at) if isinstance(each, Expr) else each for each in keys]
        found = _elements(graph, source.storage(graph), arrays)  # type: ignore[arg-type]
        if found.shape and not graph.decide(index.less(0, found.size), "the type of a subscript's result"):
            raise Refusal("empty index arrays into a sparse matrix are not supported")
        return (
            DenseMatrix(regroup(found, [ONE, found.size]))
            if matrix.is_spmatrix and found.shape
            else graph.result(found)
        )
    if any(isinstance(each, Range) and each.step is not ONE for each in keys[1:]) and isinstance(keys[0], Array):
        raise Refusal("an index array with a stepped slice is not supported on a sparse matrix")
    shape = [_count(each, extent) for each, extent in zip(keys, matrix.shape)]
    kept = [axis for axis, each in enumerate(keys) if not isinstance(each, Expr) or matrix.is_spmatrix]

    def make(graph: Graph) -> Storage:
        picked = _picked(graph, source.storage(graph), keys)
        return picked if len(kept) == 2 else _as_vector(graph, picked, kept[0])

    name = matrix.format if len(kept) == 2 else "coo"
    return result(graph, matrix, name, [shape[axis] for axis in kept], matrix.dtype, make)


def _triangle(side: str, graph: Graph, A: Value, k: Value = 0, format: Value = None) -> Matrix:
    if not isinstance(A, Matrix) or A.rank != 2:
        raise Refusal("tril and triu of scipy.sparse are supported on sparse matrices")
    source, offset = A.now(graph), as_integer(graph, k)

    def make(graph: Graph) -> Storage:
        storage = in_format(graph, source, ROWS) if A.format in ("bsr", "dia") else source.storage(graph)
        entries = Entries.of(graph, storage)
        inside = apply(side, entries.indices[0] + offset, entries.indices[1])
        if format in ("csr", "csc") and storage.pattern.ordered is None:
            storage.pattern.is_canonical(graph)  # cheaper to ask of the whole, and once for all its uses
        return listed(graph, entries.where(inside), storage.format, storage.pattern)

    return as_format(graph, result(graph, A, "coo", A.shape, A.dtype, make), graph.static(format, "the format"))


function_named("scipy.sparse.tril")(functools.partial(_triangle, "greater_equal"))
function_named("scipy.sparse.triu")(functools.partial(_triangle, "less_equal"))
