"""Results that are BSR. A row of blocks is merged, or gathered in a workspace whose slots are whole blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from plait.graph.builder import Element, Graph
from plait.graph.values import Array
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Shape
from plait.ir.combiner import ADD, ANY, Combiner
from plait.ir.expression import BOOL, INT64, TRUE, ZERO, DType, Expr, apply, cast, constant, product, select
from plait.library.loops import Carried, put
from plait.library.segments import Segments
from plait.library.views import flattened
from plait.sparse.appending import Appender, append_rows
from plait.sparse.assembly import add, converted, multiply
from plait.sparse.chunking import Chunks, product_growth
from plait.sparse.merging import Cursor, Place, merge
from plait.sparse.notation import Entry, Index
from plait.sparse.storage import COMPRESSED, DENSE, Format, Level, Pattern, Storage, index_dtype

Operation = Callable[[Expr, Expr], Expr]
_LARGEST_PINNED = 16  # the side of a block up to which a variant is compiled for it
_LARGEST_UNROLLED = 12  # elements: a load of what a masked vector has just stored stalls, which is 3 times slower
_COUNTED = 32  # elements, from which a merge gets no room at first: to count and run again costs less than a copy
_USUAL_FILL = 4  # elements of new blocks for each entry that is put into them, for an estimate


def _rows(storage: Storage) -> Segments:
    assert storage.pattern.levels[1].segments is not None
    return storage.pattern.levels[1].segments


def _block_of(storage: Storage) -> Shape:
    return tuple(level.extent for level in storage.pattern.levels[2:])


def _format(block: Shape) -> Format:
    return Format.of((DENSE, COMPRESSED), (0, 1), block)


def _prepare(graph: Graph, storage: Storage) -> None:
    storage.pattern.check(graph)
    for side in () if graph.facts.general else _block_of(storage):
        if (graph.facts.example(side) or 0) <= _LARGEST_PINNED:
            graph.facts.pin(side)


def _store(
    graph: Graph, target: Array, element: Element, combiner: Combiner | None = None, *, vectors: bool = False
) -> None:
    """Writes a vector with elements that do not read it."""
    size, step = target.size, index.axis(target.size)
    is_short = size.is_constant and size.value <= _LARGEST_UNROLLED and not vectors
    for at in map(constant, range(size.value)) if is_short else [step]:
        over = ((), ()) if is_short else ((step,), (size,))
        graph.emit(ir.Store((target.buffer,), target.locate([at]), (cast(element(at), target.dtype),), combiner, *over))


def _append_unless_zero(graph: Graph, appender: Appender, column: Expr, element: Element) -> None:
    stored = Carried(graph, cast(element(ZERO), BOOL))
    with graph.when(~stored.get()):
        stored.set(graph.reduce((), [appender.span], lambda at: cast(element(at), BOOL), ANY).at())
    appender.append([column, element], stored.get(), is_likely=True)


@contextmanager
def _each_in_row(graph: Graph, storage: Storage, row: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The coordinate and the position of each block, or of each entry if there are no blocks."""
    start = graph.let(_rows(storage).start(row))
    with graph.loop(graph.let(_rows(storage).length(row), extent=True), generated=True) as step:
        column = storage.pattern.coordinate(graph, storage.pattern.levels[1], start + step)
        yield graph.let(column, extent=True), start + step


class _BlockRow:
    """Blocks lie in the order in which they were first met. Each has `layers`, one for each operand."""

    def __init__(self, chunks: Chunks, columns: Expr, block: Shape, dtype: DType, width: DType, layers: int) -> None:
        self.graph, self.block, self.size, self.layers = chunks.graph, block, product(block), layers
        own, room = chunks.own_arrays, columns * self.size * layers
        self._arrays = own(columns, constant(-1, width)), own(columns, width), own(room, dtype)

    def enter(self, task: Expr) -> None:
        self.slots, self.keys, self.values = (of_task(task) for of_task in self._arrays)
        self.count = Carried(self.graph, ZERO)

    def _at(self, slot: Expr, layer: int, layers: int = 1) -> Array:
        return self.values.view([self.size * layers], lambda at: [(slot * self.layers + layer) * self.size + at])

    def find(self, column: Expr, layer: int = 0) -> Array:
        """The elements of the block in this column, which start as zeros."""
        graph = self.graph
        slot = Carried(graph, cast(self.slots.at(column), INT64))
        with graph.when(slot.get() < 0):
            slot.set(new := self.count.get())
            self.count.set(new + 1)
            put(graph, self.slots, [column], cast(new, self.slots.dtype))
            put(graph, self.keys, [new], cast(column, self.keys.dtype))
            _store(graph, self._at(new, 0, self.layers), lambda _: ZERO)
        return self._at(slot.get(), layer)

    def add(self, storage: Storage, row: Expr, layer: int) -> None:
        """A row of blocks of this size, or else the rows of a CSR matrix that it covers."""
        graph, values = self.graph, storage.values
        if _block_of(storage):
            with _each_in_row(graph, storage, row) as (column, position):
                _store(graph, self.find(column, layer), lambda at: values.at(position * self.size + at), ADD)
            return
        height, breadth = self.block
        with (
            graph.loop(height, generated=True) as line,
            _each_in_row(graph, storage, row * height + line) as (column, position),
        ):
            whole, rest = index.divide(column, breadth)
            target, at = self.find(graph.let(whole), layer), line * breadth + rest
            put(graph, target, [at], apply("add", target.at(at), cast(values.at(position), target.dtype)))

    def drain(self, appender: Appender, operation: Operation | None = None) -> None:
        """An `operation` joins the layers, and then blocks of zeros are dropped."""
        graph = self.graph
        with graph.loop(graph.let(self.count.get(), extent=True), generated=True) as slot:
            column = graph.let(cast(self.keys.at(slot), INT64))
            put(graph, self.slots, [column], constant(-1, self.slots.dtype))
            layers = [self._at(slot, layer) for layer in range(self.layers)]
            if operation is None:
                appender.append([column, layers[0].at], TRUE)
            else:
                _append_unless_zero(graph, appender, column, lambda at: operation(*(each.at(at) for each in layers)))
        self.count.set(ZERO)


class _Kernel:
    """`room_before(row)` estimates how many blocks the earlier rows have. With no `layers` there is no workspace."""

    def __init__(
        self, graph: Graph, shape: Shape, block: Shape, dtype: DType, operands: Sequence[Storage],
        room_before: Callable[[Expr], Expr], layers: int,
    ) -> None:  # fmt: skip
        for each in operands:
            _prepare(graph, each)
        self.shape, self.block, self.room_before = shape, block, room_before
        rows, self.columns = _format(block).extents(shape)[:2]
        wide = any(each.pattern.is_wide for each in operands) or "narrow" in graph.facts.doubts
        self.dtypes = index_dtype(graph, shape, wide=wide), dtype
        setup = self.columns if layers else ZERO
        self.chunks = Chunks(graph, rows, room_before, setup=setup, weight=product(block), in_rounds=True)
        self.workspaces = [_BlockRow(self.chunks, self.columns, block, dtype, self.dtypes[0], layers)] if layers else []

    def run(self, make_row: Callable[..., None]) -> Storage:
        """`make_row(row, appender, *workspaces)` appends a row's blocks, in order unless it has a workspace."""
        chunks, span = self.chunks, product(self.block)

        def fill(task: Expr, chunk: Expr, appender: Appender) -> None:
            for workspace in self.workspaces:
                workspace.enter(task)
            with chunks.each_row(chunk) as row:
                make_row(row, appender, *self.workspaces)
                appender.end_row(row)

        def room_before(row: Expr) -> Expr:
            return self.room_before(row) if self.workspaces else select(span < _COUNTED, self.room_before(row), 0)

        made = append_rows(chunks, self.dtypes, room_before, fill, numbered=True, bounded=False, span=span)
        levels = [Level(chunks.rows), Level(self.columns, made.columns[0], made.segments), *map(Level, self.block)]
        pattern = Pattern(levels, chunks.graph.placeholder(), checked=True, ordered=not self.workspaces, unique=True)
        return Storage(self.shape, _format(self.block), pattern, made.columns[1])


def in_blocks(
    graph: Graph, operands: Sequence[Storage], block: Shape, dtype: DType, operation: Operation | None = None
) -> Storage:
    """Operands are CSR, or have these blocks. One has its duplicates summed. Two are joined by the `operation`."""
    size, indices = product(block), (Index(ZERO), Index(ZERO))

    def room_before(row: Expr) -> Expr:
        blocks = [_rows(each).start(row) for each in operands if _block_of(each)]
        entries = [_rows(each).start(row * block[0]) for each in operands if not _block_of(each)]
        return sum(blocks, ZERO) + index.divide(sum(entries, ZERO) * index.minimum(size, _USUAL_FILL), size)[0]

    def gather_row(row: Expr, appender: Appender, workspace: _BlockRow) -> None:
        for layer, each in enumerate(operands):
            workspace.add(each, row, layer)
        workspace.drain(appender, operation)

    def merge_row(row: Expr, appender: Appender) -> None:
        cursors = [Cursor(each.pattern, indices) for each in operands]

        def visit(column: Expr, places: Mapping[Cursor, Place]) -> None:
            def element(at: Expr) -> Expr:
                assert operation is not None
                found = ((each.values, places[cursor]) for each, cursor in zip(operands, cursors))
                entries = (Entry(values.at(place.position * size + at), place.present) for values, place in found)
                return operation(*(cast(each.or_zero, dtype) for each in entries))

            _append_unless_zero(graph, appender, column, element)

        union = tuple(frozenset([cursor]) for cursor in cursors)
        merge(graph, dict.fromkeys(cursors, Place(row, TRUE)), union, ZERO, visit, is_innermost=True)

    merges = operation is not None and all(_block_of(each) and each.pattern.is_canonical(graph) for each in operands)
    kernel = _Kernel(graph, operands[0].shape, block, dtype, operands, room_before, 0 if merges else len(operands))
    return kernel.run(merge_row if merges else gather_row)


def block_product(graph: Graph, left: Storage, right: Storage, dtype: DType) -> Storage:
    """As in SciPy, whole blocks are multiplied, and none is dropped."""
    (height, inner), (_, breadth) = _block_of(left), _block_of(right)
    growth = graph.let(product_growth([(_rows(right).total, _rows(right).count)]))

    def add_product(target: Array, first: Expr, second: Expr) -> None:
        def term(k: Expr, j: Expr) -> Expr:
            near, far = (first * height + i) * inner + k, (second * inner + k) * breadth + j
            return multiply(cast(left.values.at(near), dtype), cast(right.values.at(far), dtype))

        with graph.loop(height, generated=True) as i:
            line = target.view([breadth], lambda j: [i * breadth + j])
            if inner.is_constant:
                steps = [constant(k) for k in range(inner.value)]
                _store(graph, line, lambda j: functools.reduce(add, (term(k, j) for k in steps)), ADD, vectors=True)
            else:
                with graph.loop(inner, generated=True) as k:
                    _store(graph, line, functools.partial(term, k), ADD)

    def make_row(row: Expr, appender: Appender, workspace: _BlockRow) -> None:
        with _each_in_row(graph, left, row) as (middle, first), _each_in_row(graph, right, middle) as (column, second):
            add_product(workspace.find(column), first, second)
        workspace.drain(appender)

    shape, block = (left.shape[0], right.shape[1]), (height, breadth)
    kernel = _Kernel(graph, shape, block, dtype, [left, right], lambda row: _rows(left).start(row) * growth, 1)
    return kernel.run(make_row)


def transposed_blocks(graph: Graph, storage: Storage) -> Storage:
    """The positions of the blocks are transposed as a CSR matrix's values would be, and the blocks then follow."""
    (height, breadth), old, count = _block_of(storage), storage.pattern, _rows(storage).total
    _prepare(graph, storage)
    outline = Pattern(old.levels[:2], graph.placeholder(), checked=True, ordered=old.ordered, unique=old.unique)
    rows, width = _format(()), _rows(storage).pointers.dtype
    numbered = Storage(
        tuple(each.extent for each in outline.levels), rows, outline, graph.define([count], lambda p: cast(p, width))
    )
    moved = converted(graph, numbered.transposed((1, 0)), rows, unique=False)

    def element(position: Expr, j: Expr, i: Expr) -> Expr:
        return storage.values.at((cast(moved.values.at(position), INT64) * height + i) * breadth + j)

    values, levels = (
        graph.define([moved.count, breadth, height], element),
        [*moved.pattern.levels, Level(breadth), Level(height)],
    )
    pattern = Pattern(levels, graph.placeholder(), checked=True, ordered=True, unique=old.unique or None)
    return Storage(storage.shape[::-1], _format((breadth, height)), pattern, flattened(values))
