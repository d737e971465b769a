"""Divides the outermost independent loops into chunks for the thread pool.

The chunks depend only on sizes and the thread count. Whatever several of them combine into gets a private copy for
each, and the copies are combined in order, so a call gives the same bits on every run.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from plait.fusion.costs import cost
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.chunks import WORK_PER_CHUNK, balanced_cut, row_start
from plait.ir.combiner import Combiner
from plait.ir.expression import FALSE, INT64, ONE, ZERO, Expr, Variable, apply, branch, constant, node, select
from plait.ir.rewrite import Copier, Renaming, Substitution, map_body, substitute
from plait.ir.statement import THREAD_COUNT
from plait.schedule.columns import Strips
from plait.schedule.loops import declared_in, has_loop, only_inner_loop, own_indices, variables_in

_CHUNKS_PER_THREAD = 16  # so that a thread that is late or has the long rows holds nobody up
_MOST_CHUNKS = 512
_ALIGNMENT = 64  # chunks of an innermost loop start on a whole vector and their own cache line
_UNKNOWN_TRIPS = 16
_ACCESS_COST = 4
_ROW_COST = 6  # entries: a row's last branch is mispredicted
_LONG_ROW = 64 * WORK_PER_CHUNK
_LARGEST_COPIED = 64  # instructions
_PADDING = 32  # elements between private copies, so that they share no cache line

Shared = dict[tuple[Buffer, ...], Combiner]


def divide_among_threads(program: ir.Program) -> ir.Program:
    return replace(program, body=threaded(program.body))


def threaded(body: ir.Body) -> ir.Body:
    result: ir.Body = []
    for statement in body:
        if isinstance(statement, ir.For) and statement.work is not None:  # sparse kernels cut their own chunks
            result.append(statement)
            continue
        divided = _divide(statement) if isinstance(statement, ir.For) and statement.independent else None
        if isinstance(statement, Strips):
            result += _inside_strips(divided or [statement], statement.stop)
            continue
        if divided and isinstance(statement, ir.For) and (few := _has_few_long_rows(statement)) is not FALSE:
            [copy] = Copier({}).body([statement])
            divided = [ir.If(few, [copy.map_blocks(threaded)], divided)]
        result += divided or [statement.map_blocks(threaded)]
    return result


def _inside_strips(body: ir.Body, count: Expr) -> ir.Body:
    """Where there is only one strip, the threads share its rows."""
    alone = Substitution({THREAD_COUNT: select(count > 1, 1, THREAD_COUNT)})
    return [
        replace(each, body=map_body(threaded(each.body), alone))
        if isinstance(each, Strips)
        else each.map_blocks(lambda block: _inside_strips(block, count))
        for each in body
    ]


def _has_few_long_rows(loop: ir.For) -> Expr:
    """When the threads should share each row rather than the rows. That takes a second copy of the code."""
    passes = [each for each in loop.body if isinstance(each, ir.For)]
    plain = all(each.independent and not has_loop(each.body) and not each.stop.buffers for each in passes)
    size = cost(expression for each in ir.every_statement(loop.body) for expression in each.expressions())
    if not (loop.generated and passes and plain and passes[0].start is ZERO) or size > _LARGEST_COPIED:
        return FALSE
    row = _work(loop.body, frozenset([loop.variable]))
    return (row > _LONG_ROW) & (loop.stop < THREAD_COUNT * 2)


def _work(body: ir.Body, inner: frozenset[Variable], lengths: Mapping[Expr, Expr] = {}) -> Expr:
    """About how many scalar instructions the statements take, in terms of what is known outside them."""
    straight = [each for each in body if not isinstance(each, ir.For)]
    roots = [expression for each in straight for expression in each.expressions()]
    accesses = {load for each in straight for load in ir.loads(each) if load.args}
    stores = sum(isinstance(each, ir.Store) and bool(each.indices) for each in straight)
    total = constant(1 + cost(roots) + _ACCESS_COST * (len(accesses) + stores))
    for statement in body:
        if isinstance(statement, ir.Let | ir.For):
            inner = inner | {statement.variable}
        trips = constant(_UNKNOWN_TRIPS if isinstance(statement, ir.For | ir.Loop) else 1)
        if isinstance(statement, ir.For) and not statement.stop.buffers and inner.isdisjoint(statement.stop.variables):
            trips = statement.stop
        elif isinstance(statement, ir.For) and statement.stop in lengths:
            trips = lengths[statement.stop]
        elif isinstance(statement, ir.For) and statement.stop.op == "minimum" and not statement.stop.buffers:
            first = substitute(statement.stop - statement.start, dict.fromkeys(inner, ZERO))  # a tile: as the first one
            trips = apply("maximum", first, 0)
        for block in statement.blocks():
            total = total + trips * _work(block, inner, lengths)
    return total


def _shared_targets(loop: ir.For) -> Shared | None:
    """What different trips may combine into at the same place; None if that cannot be given private copies."""
    own, shared = declared_in(loop.body), Shared()
    stores = [each for each in ir.every_statement(loop.body) if isinstance(each, ir.Store)]
    loaded = {load.value for each in ir.every_statement(loop.body) for load in ir.loads(each)}
    for buffers in dict.fromkeys(each.buffers for each in stores if each.combiner and each.buffers[0] not in own):
        together = [each for each in stores if each.buffers == buffers]
        if not own_indices(loop, [each.indices for each in together]):
            [combiner, *others] = {each.combiner for each in together}
            if others or combiner is None or not loaded.isdisjoint(buffers):
                return None
            shared[buffers] = combiner
    return shared if all(buffer.is_dense for buffers in shared for buffer in buffers) else None


def _collapsed(loop: ir.For) -> ir.For:
    """Joins outer loops, since the first may be as short as a batch of two. The last two stay, free of divisions."""
    inner = only_inner_loop(loop)
    if inner is None or not inner.independent or inner.across or _shared_targets(loop) != {}:
        return loop
    if not any(isinstance(each, ir.For) and each.independent for each in ir.every_statement(inner.body)):
        return loop  # the inner one may get vectors
    inner = _collapsed(inner)
    if _shared_targets(inner) != {}:
        return loop
    extent = loop.stop * inner.stop
    variable = index.axis(extent, loop.variable.name)
    names = map(ir.Let, (loop.variable, inner.variable), index.divide(variable, inner.stop))
    return replace(loop, body=[*names, *inner.body], variable=variable, stop=extent)


@dataclass(frozen=True)
class _Rows:
    """A loop whose trips walk the consecutive segments of an array. Its chunks get equal numbers of entries."""

    loop: ir.For
    start: Expr
    lengths: dict[Expr, Expr]
    measuring: ir.Body

    @classmethod
    def of(cls, loop: ir.For) -> _Rows | None:
        inside = variables_in(loop) - {loop.variable}
        for inner in (each for each in ir.every_statement(loop.body) if isinstance(each, ir.For)):
            start = row_start(inner.stop, loop.variable) if loop.generated else None
            if start is not None and inside.isdisjoint(start.variables):
                first, last = (substitute(start, {loop.variable: end}) for end in (ZERO, loop.stop))
                mean = Variable("mean_length", INT64, ZERO)
                measured = branch(loop.stop > 0, node("quotient", INT64, (last - first, loop.stop)) + 1, 0)
                return cls(loop, start, {inner.stop: mean}, [ir.Let(mean, measured)])
        return None

    def work_before(self, row: Expr) -> Expr:
        return substitute(self.start, {self.loop.variable: row}) + row * _ROW_COST


def _divide(loop: ir.For) -> ir.Body | None:
    shared, rows = _shared_targets(loop), _Rows.of(loop)
    work = _work([loop], frozenset(), rows.lengths if rows else {})
    if (
        shared is None
        or loop.stop.buffers
        or loop.start is not ZERO
        or loop.stop is ONE  # a single trip is independent whatever it writes, which its pieces would not be
        or (work.is_constant and work.value < 2 * WORK_PER_CHUNK)
    ):
        return None
    loop = loop if rows else _collapsed(loop)
    copies = sum((buffer.size for buffers in shared for buffer in buffers if buffer.shape), ZERO)
    most = apply("minimum", THREAD_COUNT * (_CHUNKS_PER_THREAD if copies is ZERO else 1), _MOST_CHUNKS)
    worthwhile = node("quotient", INT64, (work, WORK_PER_CHUNK + copies * 4 * _ACCESS_COST))
    count = apply("maximum", apply("minimum", apply("minimum", worthwhile, most), loop.stop), 1)
    chunks, size = Variable("chunks", INT64, ONE, constant(_MOST_CHUNKS)), Variable("chunk_size", INT64, ZERO)
    unit = 1 if has_loop(loop.body) and not loop.across else _ALIGNMENT
    units = node("quotient", INT64, (loop.stop + chunks * unit - 1, chunks * unit))
    chunk = index.axis(chunks, "chunk")
    parts = _Chunk(chunk, chunks)
    for buffers, combiner in shared.items():
        (parts.share_array if buffers[0].shape else parts.share_scalar)(buffers, combiner)
    piece = replace(loop, whole=loop.stop, start=chunk * size, stop=apply("minimum", chunk * size + size, loop.stop))
    if rows:
        for end in ("start", "stop"):
            search, cut = balanced_cut(rows.work_before, loop.stop, chunk + (end == "stop"), chunks)
            parts.opening, piece = parts.opening + search, replace(piece, **{end: cut})  # type: ignore[arg-type]
    body = [*parts.opening, parts.renaming(piece), *parts.closing]
    return [
        *(rows.measuring if rows else ()),
        ir.Let(chunks, branch((THREAD_COUNT > 1) & (work > 2 * WORK_PER_CHUNK), count, 1)),
        ir.Let(size, branch(chunks > 1, units * unit, loop.stop)),
        *parts.before,
        ir.For(body, chunk, ZERO, chunks, independent=True, generated=True, work=work, lines=loop.lines),
        *parts.after,
    ]


class _Chunk:
    """The statements around a chunk's loop, and around the launch, that give it private copies."""

    def __init__(self, chunk: Variable, chunks: Variable) -> None:
        self.chunk, self.chunks, self.renaming = chunk, chunks, Renaming()
        self.before: ir.Body = []
        self.opening: ir.Body = []
        self.closing: ir.Body = []
        self.after: ir.Body = []

    def share_scalar(self, cells: tuple[Buffer, ...], combiner: Combiner) -> None:
        partials = [Buffer(f"{cell.name}_by_chunk", cell.dtype, [constant(_MOST_CHUNKS)]) for cell in cells]
        for cell, partial, identity in zip(cells, partials, combiner.identity([cell.dtype for cell in cells])):
            private = Buffer(cell.name, cell.dtype)
            self.renaming.add(cell, private)
            self.before.append(ir.Declare(partial))
            self.opening += [ir.Declare(private), ir.Store((private,), (), (identity,))]
            self.closing.append(ir.Store((partial,), (self.chunk,), (private.load(),)))
        each = index.axis(self.chunks, "chunk")
        combine = ir.Store(cells, (), tuple(partial.load(each) for partial in partials), combiner)
        self.after.append(ir.For([combine], each, ZERO, self.chunks, generated=True))

    def share_array(self, targets: tuple[Buffer, ...], combiner: Combiner) -> None:
        """The first chunk works on the target itself, so a serial run makes no copy."""
        size = targets[0].size
        element, other = index.axis(size), index.axis(self.chunks - 1, "chunk")
        flats, partials = [], []
        for target, identity in zip(targets, combiner.identity([target.dtype for target in targets])):
            partial = Buffer(f"{target.name}_by_chunk", target.dtype, [self.chunks - 1, size + _PADDING])
            private = Buffer(target.name, target.dtype, target.shape, target.order, "reference")
            flat = Buffer(target.name, target.dtype, [size], kind="reference")
            self.renaming.add(target, private)
            self.before.append(ir.Declare(partial))
            fill = ir.Store((partial,), (self.chunk - 1, element), (identity,))
            own = [
                ir.For([fill], element, ZERO, size, independent=True, generated=True),
                _bind(private, partial, partial.offset([self.chunk - 1, ZERO])),
            ]
            self.opening.append(ir.If(self.chunk > 0, own, [_bind(private, target, ZERO)]))
            self.after.append(_bind(flat, target, ZERO))
            flats.append(flat)
            partials.append(partial)
        combine = ir.Store(tuple(flats), (element,), tuple(each.load(other, element) for each in partials), combiner)
        row = ir.For([combine], element, ZERO, size, independent=True, generated=True)
        self.after.append(ir.For(threaded([row]), other, ZERO, self.chunks - 1, generated=True))


def _bind(reference: Buffer, source: Buffer, offset: Expr) -> ir.Bind:
    return ir.Bind((ir.Window(source, offset, reference.shape, reference.strides),), (reference,), reference.serial)
