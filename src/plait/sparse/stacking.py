"""Matrices made of others by moving their entries: stacks of blocks, Kronecker products, and `reshape`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Value, supported
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Shape
from plait.ir.expression import FLOAT64, INT64, ZERO, DType, Expr, all_of, apply, cast, constant, product
from plait.library.arguments import as_dtype, as_flag, concatenate, require_shape
from plait.library.reshaping import reshape
from plait.library.segments import Segments
from plait.library.tables import function_named, method
from plait.library.views import flattened
from plait.sparse.assembly import converted
from plait.sparse.conversions import as_format, in_format, to_array
from plait.sparse.entries import Entries
from plait.sparse.lazy import Lazy
from plait.sparse.matrix import CLASSES, Matrix, nominal_format
from plait.sparse.methods import astype
from plait.sparse.storage import Format, Level, Pattern, Storage, index_dtype

Blocks = dict[tuple[int, int], Matrix]


def _matrices(values: Sequence[Value]) -> None:
    if not values or not all(isinstance(each, Matrix) and each.rank == 2 for each in values):
        raise Refusal("only sparse matrices with two axes are supported as blocks or factors")


def _family(matrices: Sequence[Matrix]) -> str:
    return "matrix" if all(each.is_spmatrix for each in matrices) else "array"


def _starts(graph: Graph, blocks: Blocks, axis: int, count: int) -> list[Expr]:
    """Where each row or column of blocks starts along the axis, and last its extent."""
    extents: dict[int, Expr] = {}
    for place, block in blocks.items():
        extent = extents.setdefault(place[axis], block.shape[axis])
        if extent is not block.shape[axis]:
            graph.check(index.less(0, extent) | index.equal(extent, block.shape[axis]), None)  # SciPy may let that be
            require_shape(graph, [block.shape[axis]], [extent], "the blocks have incompatible dimensions")
    return list(itertools.accumulate((extents.get(k, ZERO) for k in range(count)), initial=ZERO))


def _by_rows(graph: Graph, blocks: Blocks, starts: list[list[Expr]], layout: Format, dtype: DType) -> Storage:
    """Each entry's place follows from the pointers of the blocks beside it, so all are copied at once."""
    (major, minor), shape = layout.axes, (starts[0][-1], starts[1][-1])
    parts = {place: in_format(graph, block, layout) for place, block in blocks.items()}
    patterns, total = [each.pattern for each in parts.values()], sum((each.count for each in parts.values()), ZERO)
    wide = any(each.is_wide for each in patterns) or "narrow" in graph.facts.doubts
    width, before = index_dtype(graph, [*shape, total], wide=wide), ZERO
    pointers, columns = graph.empty([shape[major] + 1], width), [graph.empty([total], each) for each in (width, dtype)]

    def store(target: Array, place: Expr, value: Expr, over: Entries) -> None:
        graph.emit(ir.Store((target.buffer,), (place,), (cast(value, target.dtype),), None, over.axes, over.extents))

    for line, (first, stop) in enumerate(itertools.pairwise(starts[major])):
        beside = [(place[minor], part) for place, part in parts.items() if place[major] == line]
        rows = [part.pattern.listed[1] for _, part in beside]
        for number, (column, part) in enumerate(beside):
            entries = Entries.of(graph, part)
            earlier = (each.start(entries.axes[0] + int(k < number)) for k, each in enumerate(rows))
            place, coordinate = sum(earlier, before) + entries.axes[1], entries.indices[minor]
            if len(beside) == 1:
                entries = Entries.of_dense(graph, part.values, [0])
                place = before + entries.axes[0]
                coordinate = part.pattern.coordinate(graph, part.pattern.levels[1], entries.axes[0])
            store(columns[0], place, coordinate + starts[minor][column], entries)
            store(columns[1], place, entries.value, entries)
        lines = Entries.of_dense(graph, pointers.view([stop - first + 1], lambda i: [i]), [0])
        store(pointers, first + lines.axes[0], sum((each.start(lines.axes[0]) for each in rows), before), lines)
        before += sum((part.count for _, part in beside), ZERO)
    segments = Segments(pointers, shape[major], total, graph.placeholder())
    canonical = all(each.ordered and each.unique for each in patterns) or None
    levels = [Level(shape[major]), Level(shape[minor], columns[0], segments)]
    pattern = Pattern(levels, graph.placeholder(), checked=True, ordered=canonical, unique=canonical)
    return Storage(shape, layout, pattern, columns[1])


def _listed(graph: Graph, blocks: Blocks, starts: list[list[Expr]], kind: Any, dtype: DType) -> Matrix:
    parts = {place: as_format(graph, block, "coo") for place, block in blocks.items()}
    shape = starts[0][-1], starts[1][-1]
    width = index_dtype(graph, shape)

    def moved(start: Expr, coordinates: Array) -> Array:
        return graph.define(coordinates.shape, lambda p: cast(cast(coordinates.at(p), INT64) + start, width))

    arrays = [
        concatenate(
            graph,
            [moved(starts[axis][at[axis]], _coordinates(graph, part)[axis]) for at, part in parts.items()],
            0,
            width,
        )
        for axis in (0, 1)
    ]
    data = concatenate(graph, [part.data.get(graph) for part in parts.values()], 0, dtype)
    return Matrix.holding(graph, kind, shape, data, arrays)


def _coordinates(graph: Graph, listing: Matrix) -> tuple[Array, ...]:
    """Checked, as one that is out of range might be moved into it."""
    listing.storage(graph).pattern.check(graph)
    return listing.arrays.get(graph)


def _stack(graph: Graph, rows: Value, format: Value = None, dtype: Value = None, family: str | None = None) -> Matrix:
    if not isinstance(rows, list | tuple) or not all(
        isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows
    ):
        raise Refusal("blocks are supported as a list of lists of one length")
    given = {(i, j): block for i, row in enumerate(rows) for j, block in enumerate(row) if block is not None}
    _matrices(list(given.values()))
    blocks, name = {place: block.now(graph) for place, block in given.items()}, graph.static(format, "the format")
    family, formats = family or _family(list(given.values())), {each.format for each in blocks.values()}
    common = supported(np.result_type(*(each.dtype for each in blocks.values())))
    if (wanted := as_dtype(dtype, common)) == np.float16:
        raise Refusal("SciPy has no sparse float16")
    starts = [_starts(graph, blocks, axis, count) for axis, count in enumerate((len(rows), len(rows[0])))]
    is_whole = len(blocks) == len(rows) * len(rows[0])
    keeps_duplicates = is_whole and formats in ({"csr"}, {"csc"}) and name in (None, *formats)
    name = next(iter(formats)) if keeps_duplicates else name
    if name not in ("csr", "csc") or not formats <= {"csr", "csc", "dia"}:
        return as_format(graph, _listed(graph, blocks, starts, CLASSES["coo", family], wanted), name)
    layout, held = nominal_format(name, 2), common if keeps_duplicates else wanted

    def make(graph: Graph) -> Storage:
        storage = _by_rows(graph, blocks, starts, layout, held)
        return storage if keeps_duplicates else converted(graph, storage, layout)

    stacked = Matrix.computed(graph, CLASSES[name, family], (starts[0][-1], starts[1][-1]), held, Lazy(graph, make))
    return astype(graph, stacked, wanted, copy=False)


def _in_a_line(axis: int, graph: Graph, blocks: Value, format: Value = None, dtype: Value = None) -> Matrix:
    if not isinstance(blocks, list | tuple):
        raise Refusal("blocks are supported as a list")
    return _stack(graph, [blocks] if axis else [[block] for block in blocks], format, dtype)


function_named("scipy.sparse.vstack")(functools.partial(_in_a_line, 0))
function_named("scipy.sparse.hstack")(functools.partial(_in_a_line, 1))
function_named("scipy.sparse.bmat")(lambda graph, blocks, format=None, dtype=None: _stack(graph, blocks, format, dtype))
function_named("scipy.sparse.block_array")(
    lambda graph, blocks, *, format=None, dtype=None: _stack(graph, blocks, format, dtype, "array")
)


def _holds(graph: Graph, condition: Expr, what: str) -> bool:
    """Whether it does, if sizes tell; otherwise it is guessed to."""
    answer = graph.facts.decide(condition)
    if answer is None and not graph.guess(f"{what} at {graph.location}", lambda: condition):
        raise Refusal(f"the format of this Kronecker product depends on data: it has not {what}")
    return answer is not False


def _require_moderate(graph: Graph, shape: Shape) -> None:
    size = functools.reduce(functools.partial(apply, "multiply"), (cast(extent, FLOAT64) for extent in shape))
    graph.check(size < 2.0**48, None)


@function_named("scipy.sparse.kron")
def _kron(graph: Graph, A: Value, B: Value, format: Value = None) -> Matrix:
    _matrices([A, B])
    name, family, dtype = (
        graph.static(format, "the format"),
        _family([A, B]),
        supported(np.result_type(A.dtype, B.dtype)),
    )
    for pair in zip(A.shape, B.shape):
        _require_moderate(graph, pair)
    shape, second = tuple(map(product, zip(A.shape, B.shape))), as_format(graph, B, "coo")
    inner = second.data.get(graph)
    in_blocks = name in (None, "bsr") and not _holds(
        graph, index.less(inner.size * 2, product(B.shape)), "a sparse factor"
    )
    first = as_format(graph, A, "csr", copy=True) if in_blocks else as_format(graph, A, "coo")
    outer, inner = first.storage(graph).values, to_array(graph, second) if in_blocks else inner
    if not _holds(graph, index.less(0, outer.size) & index.less(0, second.data.get(graph).size), "any entries"):
        raise Refusal("a Kronecker product without entries is made in Python")
    data = graph.define(
        [outer.size, *inner.shape],
        lambda p, *at: apply("multiply", cast(outer.at(p), dtype), cast(inner.at(*at), dtype)),
    )
    if in_blocks:
        return Matrix.holding(graph, CLASSES["bsr", family], shape, data, first.arrays.get(graph))
    width = index_dtype(graph, shape)

    def along(near: Array, far: Array, extent: Expr) -> Array:
        return flattened(
            graph.define(
                data.shape, lambda p, q: cast(cast(near.at(p), INT64) * extent + cast(far.at(q), INT64), width)
            )
        )

    arrays = list(map(along, _coordinates(graph, first), _coordinates(graph, second), B.shape))
    return as_format(graph, Matrix.holding(graph, CLASSES["coo", family], shape, flattened(data), arrays), name)


def _quotient(dividend: Expr, divisor: Expr) -> Expr:
    """In floats, which have a vector instruction, and whose quotient rounds to the right side for moderate sizes."""
    return cast(cast(dividend, FLOAT64) / cast(divisor, FLOAT64), INT64)


@method("reshape", Matrix)
def _reshape(graph: Graph, matrix: Matrix, *args: Value, order: Value = "C", copy: Value = False) -> Matrix:
    if order not in ("C", "F") or not args or matrix.format == "bsr":
        raise Refusal("this reshape of a sparse matrix is not supported")
    _require_moderate(graph, matrix.shape)
    graph.check(index.less(0, product(matrix.shape)), None)
    unread = graph.define([product(matrix.shape)], lambda _: constant(0))
    shape = reshape(graph, unread, args[0] if len(args) == 1 else args).shape
    if not shape or (matrix.is_spmatrix and len(shape) != 2):
        raise Refusal("this reshape of a sparse matrix is not supported")
    if len(shape) == matrix.rank and graph.decide(all_of(map(index.equal, shape, matrix.shape)), "the format"):
        return as_format(graph, matrix, None, copy=as_flag(graph, copy))
    listing, step = as_format(graph, matrix, "coo", copy=as_flag(graph, copy)), 1 if order == "C" else -1
    old, width = _coordinates(graph, listing), index_dtype(graph, shape, wide=len(shape) > 2)

    def coordinate(axis: int, position: Expr) -> Expr:
        flat = index.linearize([cast(each.at(position), INT64) for each in old][::step], matrix.shape[::step])
        for _, extent in itertools.takewhile(lambda pair: pair[0] != axis, list(enumerate(shape))[::-step]):
            flat = _quotient(flat, extent)
        is_slowest = axis == range(len(shape))[::step][0]
        return cast(flat if is_slowest else flat - _quotient(flat, shape[axis]) * shape[axis], width)

    arrays = [graph.define(old[0].shape, functools.partial(coordinate, axis)) for axis in range(len(shape))]
    return Matrix.holding(graph, listing.type, shape, listing.data.get(graph), arrays)
