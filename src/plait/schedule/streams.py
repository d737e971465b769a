"""Tunes loops whose vector widths are settled: float32 sums run in blocks, and rows are fetched ahead."""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.combiner import ADD
from plait.ir.expression import FLOAT32, FLOAT64, ZERO, Expr, apply, cast, constant
from plait.ir.rewrite import substitute
from plait.schedule.loops import declared_in, map_loops

_TRIPS_PER_BLOCK = 64  # each lane adds this many terms in float32, so the error stays that of a pairwise sum
_BUSY_LOOP = 10  # instructions a vector from which memory sits idle
_CACHE_LINE = 64


def sum_in_blocks(program: ir.Program) -> ir.Program:
    """total += float64(x) becomes a float32 sum for each block, which alone is converted."""
    return map_loops(program, _in_blocks)


def _narrow_term(statement: ir.Statement, own: set[object]) -> Expr | None:
    if isinstance(statement, ir.Store) and statement.combiner == ADD and not statement.indices:
        [value] = statement.values
        if value.op == "cast" and (value.dtype, value.args[0].dtype) == (FLOAT64, FLOAT32):
            return None if statement.buffers[0] in own else value.args[0]
    return None


def _in_blocks(loop: ir.For) -> ir.Body:
    own, body = declared_in(loop.body), list(loop.body)
    opening: ir.Body = []
    closing: ir.Body = []
    for position, store in enumerate(body):
        if (term := _narrow_term(store, own)) is not None and isinstance(store, ir.Store):
            part = Buffer("block_total", FLOAT32)
            opening += [ir.Declare(part), ir.Store((part,), (), (constant(0, FLOAT32),))]
            body[position] = replace(store, buffers=(part,), values=(term,))
            closing.append(replace(store, values=(cast(part.load(), FLOAT64),)))
    inner_vectors = any(isinstance(each, ir.For) and each.lanes > 1 for each in ir.every_statement(body))
    if not opening or inner_vectors or loop.stop.buffers:
        return [loop]
    size = _TRIPS_PER_BLOCK * loop.lanes
    count = apply("floor_divide", loop.stop - loop.start + size - 1, size)
    block = index.axis(count, "block")
    start = loop.start + block * size
    piece = replace(loop, body=body, start=start, stop=apply("minimum", start + size, loop.stop))
    return [ir.For([*opening, piece, *closing], block, ZERO, count, generated=True)]


def prefetch_next_rows(program: ir.Program) -> ir.Program:
    """A kernel that makes several passes over a row would wait for memory in one and leave it idle in the others.
    So its busiest pass asks for the next row of every array that they stream through.
    """
    return map_loops(program, lambda loop: [_with_prefetches(loop)])


def _with_prefetches(loop: ir.For) -> ir.For:
    passes = [each for each in loop.body if isinstance(each, ir.For) and each.lanes > 1 and not each.across]
    if len(passes) < 2 or not loop.generated:
        return loop
    work = [cost(expression for inner in each.body for expression in inner.expressions()) for each in passes]
    busiest, own = passes[work.index(max(work))], declared_in(loop.body)
    streams: dict[Buffer, Expr] = {}
    for each in passes if max(work) >= _BUSY_LOOP else ():
        for access in ir.accesses(each.body) if each is not busiest and each.stop is busiest.stop else ():
            buffer, offset = access.value, access.value.offset(access.args)
            along = slope(offset, each.variable) is constant(access.dtype.itemsize)
            if along and buffer not in own and loop.variable in offset.variables and not offset.buffers:
                streams[buffer] = substitute(
                    offset, {loop.variable: loop.variable + 1, each.variable: busiest.variable}
                )
    hints = [
        ir.Prefetch(buffer, offset + ahead)
        for buffer, offset in streams.items()
        for ahead in range(0, busiest.lanes * buffer.dtype.itemsize, _CACHE_LINE)
    ]
    return replace(
        loop, body=[replace(busiest, body=[*hints, *busiest.body]) if each is busiest else each for each in loop.body]
    )
