"""Loops whose trips depend on each other only through a running total. A team scans a row or a chunk with shuffles,
and a whole vector is summed by chunks, scanned, and filled.
"""

from __future__ import annotations

import functools
from dataclasses import fields, replace
from typing import NamedTuple

from plait.fusion.costs import is_small
from plait.gpu.analysis import Analysis, counted, is_exclusive, loaded_in, may_fail, stores_in, trips
from plait.gpu.batches import BATCH
from plait.gpu.spreading import unflatten
from plait.gpu.statements import WARP, Scan, Serial, Stride, ceiling
from plait.gpu.teams import Team, assign
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import Combiner
from plait.ir.expression import INT64, ONE, ZERO, Expr, Variable, apply, cast, constant, select
from plait.ir.rewrite import Copier, Substitution, substitute
from plait.schedule.loops import declared_in, map_loops

SHORTEST_CHUNK = 2048
MOST_CHUNKS = 8192  # enough to fill a GPU, and few enough for one block to scan their totals
_OPERATIONS = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")


class _Running(NamedTuple):
    """Each trip does `total = operation(total, term)`."""

    total: Buffer
    operation: str
    term: Expr

    @property
    def nothing(self) -> Expr:
        is_sum = self.operation == "add" and self.total.dtype.kind == "f"  # 0.0 would lose the sign of -0.0
        return constant(-0.0, self.total.dtype) if is_sum else Combiner(self.operation).identity([self.total.dtype])[0]


def _as_scan(loop: ir.For) -> Scan:
    return Scan(**{**{field.name: getattr(loop, field.name) for field in fields(loop)}, "independent": False})


def lower_compactions(program: ir.Program) -> ir.Program:
    """Each selected element learns its place from a running count."""

    def lower(statement: ir.Statement) -> ir.Body:
        if not isinstance(statement, ir.Compact):
            return [statement.map_blocks(visit)]
        mask, cursor = statement.mask, Buffer("selected", INT64)
        axes = [counted(extent, [], index.axis(extent), statement) for extent in mask.shape]
        flat = index.axis(mask.size)
        selected = mask.load(*(axis.variable for axis in axes))
        fill: ir.Body = [
            ir.Store((buffer,), (cursor.load(),), (cast(axis.variable, buffer.dtype),))
            for buffer, axis in zip(statement.positions, axes)
        ]
        count = ir.Store((cursor,), (), (cursor.load() + cast(selected, INT64),))
        loop = counted(mask.size, [*unflatten(flat, axes), ir.If(selected, fill), count], flat, statement)
        return [ir.Declare(cursor), ir.Store((cursor,), (), (ZERO,)), _as_scan(loop)]

    def visit(body: ir.Body) -> ir.Body:
        return [new for old in body for new in lower(old)]

    return replace(program, body=visit(program.body))


def find_scans(program: ir.Program) -> ir.Program:
    analysis = Analysis(program)
    return map_loops(program, lambda loop: [_as_scan(loop) if _is_scan(analysis, loop) else loop])


def _is_scan(analysis: Analysis, loop: ir.For) -> bool:
    """Integers are exact in any order. Floats may change theirs in `cumsum`, but not in the user's own loop."""
    straight = all(isinstance(each, ir.Let | ir.Store | ir.Declare) for each in loop.body)
    if loop.independent or not straight or is_small(trips(loop)) or may_fail(loop.body):
        return False
    written = analysis.memory_written(loop.body)
    touched = loaded_in(loop.body) | written
    if not written.isdisjoint(loaded_in(loop.body)) or written & declared_in(loop.body):
        return False
    if any(analysis.aliases.of(buffer) & touched != {buffer} for buffer in written):
        return False
    if not all(is_exclusive(loop, store) for store in stores_in(loop.body) if store.buffers[0] in written):
        return False
    running = _running(analysis, loop)
    if running is None or running.total in loop.stop.buffers or written & loop.stop.buffers:
        return False
    dtype = running.total.dtype
    return dtype.kind in "iu" or (dtype.kind == "f" and dtype.itemsize >= 4 and loop.generated)


def _running(analysis: Analysis, loop: ir.For) -> _Running | None:
    own = declared_in(loop.body)
    carried = {each for each in ir.buffers_written(loop.body) if analysis.is_register(each) and each not in own}
    if len(carried) != 1:
        return None
    [total] = carried
    before = Variable("before", total.dtype)
    variables: dict[Variable, Expr] = {}
    registers: dict[Buffer, Expr] = {total: before}
    for each in loop.body:
        now = Substitution(variables, {b: lambda value=value: value for b, value in registers.items()})
        if isinstance(each, ir.Let):
            variables[each.variable] = now(each.value)
        elif isinstance(each, ir.Store) and analysis.is_register(each.buffers[0]):
            values = each.combiner.combine([b.load() for b in each.buffers], each.values) if each.combiner else None
            registers.update(zip(each.buffers, map(now, values or each.values)))
    after = registers[total]
    if after.op in _OPERATIONS and before in after.args:
        operation, term = after.op, after.args[after.args[0] is before]
    else:
        operation, term = "add", after - before
    return None if before in term.variables or not own.isdisjoint(term.buffers) else _Running(total, operation, term)


def by_team(analysis: Analysis, loop: Scan, team: Team) -> ir.Statement:
    """Every thread ends with the same total."""
    running = _running(analysis, loop)
    assert running is not None
    total, width = running.total, apply("minimum", team.size, WARP)
    first, within = Variable("first"), team.lane & width - 1
    positions = [first + (team.lane - within) * BATCH + width * number + within for number in range(BATCH)]
    terms = [Buffer("term", total.dtype) for _ in positions]
    loads, work = ir.Body(), ir.Body()
    for position, term in zip(positions, terms):
        inside, copier = apply("less", position, loop.stop), Copier({loop.variable: position})
        value = substitute(running.term, {loop.variable: select(inside, position, first)})
        loads += [ir.Declare(term), *assign((term,), (select(inside, value, running.nothing),))]
        copier.buffers[total], copier.change.loads[total] = term, term.load
        work.append(ir.If(inside, copier.body(loop.body)))
    scan = team.scan(terms, total, functools.partial(apply, running.operation), running.nothing)
    return Stride([*loads, *scan, *work], first, loop.start, loop.stop, step=team.size * BATCH, lines=loop.lines)


def in_chunks(analysis: Analysis, loop: Scan) -> ir.Body:
    """Totals each chunk, scans those totals, and runs every chunk from its own start."""
    running = _running(analysis, loop)
    assert running is not None
    total = running.total
    size, count = Variable("chunk_size", INT64, ONE), Variable("chunks", INT64, ZERO)
    chunk, step = index.axis(count, "chunk"), Variable("step", INT64, ZERO)
    sums, starts = (Buffer(name, total.dtype, [count]) for name in ("sums", "starts"))
    length = apply("minimum", size, trips(loop) - chunk * size)

    def piece(body: ir.Body) -> ir.For:
        return counted(length, Copier({loop.variable: loop.start + chunk * size + step}).body(body), step, loop)

    def each_chunk(first: Expr, *body: ir.Statement) -> ir.Statement:
        return Copier({}).statement(
            counted(count, [ir.Declare(total), *assign((total,), (first,)), *body], chunk, loop)
        )

    adding = ir.Store((total,), (), (running.term,), Combiner(running.operation))
    scan: ir.Body = [
        ir.Store((starts,), (chunk,), (total.load(),)),
        ir.Store((total,), (), (apply(running.operation, total.load(), sums.load(chunk)),)),
    ]
    return [
        ir.Let(size, ceiling(index.maximum(trips(loop), 1), MOST_CHUNKS * SHORTEST_CHUNK) * SHORTEST_CHUNK),
        ir.Let(count, ceiling(trips(loop), size)),
        *map(ir.Declare, (sums, starts)),
        each_chunk(running.nothing, piece([adding]), ir.Store((sums,), (chunk,), (total.load(),))),
        Serial([_as_scan(counted(count, scan, chunk, loop))]),
        each_chunk(starts.load(chunk), _as_scan(piece(loop.body))),
    ]
