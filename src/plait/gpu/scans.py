"""Loops whose trips depend on each other only through a running count: count, scan and fill."""

from __future__ import annotations

from dataclasses import replace

from plait.gpu.analysis import Analysis, counted, is_exclusive, loaded_in, may_fail, stores_in, trips
from plait.gpu.spreading import ceiling, unflatten
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import ADD
from plait.ir.expression import INT64, ONE, ZERO, Expr, Variable, apply, cast, constant
from plait.ir.rewrite import Copier, Substitution
from plait.schedule.loops import declared_in, has_loop

_SHORTEST_CHUNK = 16
_LEVELS = (1 << 16, 1 << 8)  # the most chunks of the loop, and of the scan over their counts


def lower_compactions(program: ir.Program) -> ir.Program:
    """Each selected element learns its place from a running count, which `in_parallel` finds."""

    def lower(statement: ir.Statement) -> ir.Body:
        if not isinstance(statement, ir.Compact):
            return [statement.map_blocks(visit)]
        mask, cursor = statement.mask, Buffer("selected", INT64)
        axes = [counted(extent, [], index.axis(extent), statement) for extent in mask.shape]
        flat, ranks = index.axis(mask.size), Buffer("ranks", INT64, [mask.size])
        names, selected = unflatten(flat, axes), mask.load(*(axis.variable for axis in axes))
        count: ir.Body = [
            *names,
            ir.Store((ranks,), (flat,), (cursor.load(),)),
            ir.Store((cursor,), (), (cursor.load() + cast(selected, INT64),)),
        ]
        fill: ir.Body = [
            ir.Store((buffer,), (ranks.load(flat),), (cast(axis.variable, buffer.dtype),))
            for buffer, axis in zip(statement.positions, axes)
        ]
        return [
            *map(ir.Declare, (cursor, ranks)),
            ir.Store((cursor,), (), (ZERO,)),
            replace(counted(mask.size, count, flat, statement), independent=False),
            Copier({}).statement(counted(mask.size, [*names, ir.If(selected, fill)], flat, statement)),
        ]

    def visit(body: ir.Body) -> ir.Body:
        return [new for old in body for new in lower(old)]

    return replace(program, body=visit(program.body))


def _increment(analysis: Analysis, loop: ir.For) -> tuple[Buffer, Expr] | None:
    """The integer register that the loop carries, and what a trip adds to it. Integer sums are exact in any order."""
    own, stores = declared_in(loop.body), stores_in(loop.body)
    carried = {b for store in stores for b in store.buffers if analysis.is_register(b) and b not in own}
    straight = all(isinstance(each, ir.Let | ir.Store | ir.Declare) for each in loop.body)
    if len(carried) != 1 or not straight or has_loop(loop.body) or may_fail(loop.body):
        return None
    [cursor] = carried
    written = analysis.memory_written(loop.body)
    touched = loaded_in(loop.body) | written
    if cursor.dtype.kind not in "iu" or not written.isdisjoint(loaded_in(loop.body)):
        return None
    if any(analysis.aliases.of(buffer) & touched != {buffer} for buffer in written):
        return None
    if not all(is_exclusive(loop, store) for store in stores if store.buffers[0] in written):
        return None
    before = Variable("before", cursor.dtype)
    variables: dict[Variable, Expr] = {}
    registers: dict[Buffer, Expr] = {cursor: before}
    for each in loop.body:
        now = Substitution(variables, {b: lambda value=value: value for b, value in registers.items()})
        if isinstance(each, ir.Let):
            variables[each.variable] = now(each.value)
        elif isinstance(each, ir.Store) and each.buffers[0] not in written:
            values = each.combiner.combine([b.load() for b in each.buffers], each.values) if each.combiner else None
            registers.update(zip(each.buffers, map(now, values or each.values)))
    after = registers[cursor]
    is_sum = after.op == "add" and before in after.args
    step = after.args[after.args[0] is before] if is_sum else after - before
    return None if before in step.variables or not own.isdisjoint(step.buffers) else (cursor, step)


def in_parallel(analysis: Analysis, loop: ir.For, levels: tuple[int, ...] = _LEVELS) -> ir.Body | None:
    """Sums the increments of each chunk, scans those sums, and runs every chunk from its own starting count."""
    found = _increment(analysis, loop) if levels and loop.whole is None else None
    if found is None:
        return None
    cursor, step = found
    size, count = Variable("chunk_size", INT64, ONE), Variable("chunks", INT64, ZERO)
    chunk, starts = index.axis(count, "chunk"), Buffer("starts", cursor.dtype, [count])
    start = loop.start + chunk * size
    piece = replace(loop, start=start, stop=apply("minimum", start + size, loop.stop), whole=loop.stop)

    def each_chunk(first: Expr, body: ir.Body, *after: ir.Statement) -> ir.Statement:
        own = [ir.Declare(cursor), ir.Store((cursor,), (), (first,)), replace(piece, body=body), *after]
        return Copier({}).statement(counted(count, own, chunk, loop))

    sums = Buffer("sums", cursor.dtype, [count])
    scan: ir.Body = [
        ir.Store((starts,), (chunk,), (cursor.load(),)),
        ir.Store((cursor,), (), (cursor.load() + sums.load(chunk),)),
    ]
    middle = replace(counted(count, scan, chunk, loop), independent=False)
    adding = ir.Store((cursor,), (), (step,), ADD)
    return [
        ir.Let(size, apply("maximum", ceiling(trips(loop), levels[0]), _SHORTEST_CHUNK)),
        ir.Let(count, ceiling(trips(loop), size)),
        *map(ir.Declare, (sums, starts)),
        each_chunk(constant(0, cursor.dtype), [adding], ir.Store((sums,), (chunk,), (cursor.load(),))),
        *(in_parallel(analysis, middle, levels[1:]) or [replace(middle, whole=count)]),
        each_chunk(starts.load(chunk), loop.body),
    ]
