"""Shrinks an array with an element for each entry to one row, where only one loop over rows makes and uses it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.chunks import segment_start
from plait.ir.combiner import Combiner
from plait.ir.expression import INT64, ZERO, Expr, Variable
from plait.ir.rewrite import relocated, substitute
from plait.schedule.loops import map_loops, variables_in

_SPARE_ELEMENTS = 32  # after the longest row, so that a padded one fits


class RowBuffer(Buffer):
    """It has room for a row and some vectors more."""


def shrink_to_rows(program: ir.Program) -> ir.Program:
    statements = list(ir.every_statement(program.body))
    if not any(isinstance(each, ir.For) and each.stop.buffers for each in statements):
        return program
    mentions = Counter(buffer for each in statements for buffer in ir.buffers_touched(each))
    declared = {each.buffer for each in statements if isinstance(each, ir.Declare) and len(each.buffer.shape) == 1}
    shrunk: set[Buffer] = set()

    def change(rows: ir.For) -> ir.Body:
        inner = [each for each in rows.body if isinstance(each, ir.For) and each.stop.buffers]
        start = segment_start(inner[0].stop, rows.variable) if inner and rows.generated else None
        if start is None or rows.lanes > 1 or rows.across or start.variables & variables_in(rows) != {rows.variable}:
            return [rows]
        inside = Counter(buffer for each in ir.every_statement(rows.body) for buffer in ir.buffers_touched(each))
        private = [each for each in declared & inside.keys() if inside[each] == mentions[each]]
        chosen = [each for each in private if _is_made_by_rows(each, rows, start, inner[0].stop)]
        if not chosen or not start.buffers.isdisjoint(ir.buffers_written(rows.body)):
            return [rows]
        shrunk.update(chosen)
        return _with_row_buffers(rows, sorted(chosen, key=lambda each: each.serial), start, inner[0].stop)

    def undeclared(body: ir.Body) -> ir.Body:
        kept = (each for each in body if not (isinstance(each, ir.Declare) and each.buffer in shrunk))
        return [each.map_blocks(undeclared) for each in kept]

    program = map_loops(program, change)
    return replace(program, body=undeclared(program.body))


def _is_made_by_rows(buffer: Buffer, rows: ir.For, start: Expr, length: Expr) -> bool:
    """Whether each row first writes all its own elements, and touches no others."""
    statements = list(ir.every_statement(rows.body))
    entries = [each for each in statements if isinstance(each, ir.For) and each.stop is length and each.start is ZERO]
    places = {(start + each.variable,) for each in entries}
    if any(buffer in each.handled() for each in statements):
        return False
    if not all(access.args in places for access in ir.accesses(rows.body) if access.value is buffer):
        return False
    first = next(each for each in statements if buffer in ir.buffers_touched(each))
    is_certain = any(first in each.body for each in entries if each in rows.body)
    is_plain = isinstance(first, ir.Store) and first.combiner is None and buffer not in ir.buffers_read(first)
    return is_certain and is_plain and sum(buffer in each.written() for each in statements) == 1


def _with_row_buffers(rows: ir.For, buffers: list[Buffer], start: Expr, length: Expr) -> ir.Body:
    most, longest, row = Buffer("longest", INT64), Variable("longest", INT64, ZERO), Variable("i", INT64, ZERO)
    measure = ir.Store((most,), (), (substitute(length, {rows.variable: row}),), Combiner("maximum"))
    small = {each: RowBuffer(each.name, each.dtype, [longest + _SPARE_ELEMENTS]) for each in buffers}
    places = {old: lambda at, new=new: new.load(at - start) for old, new in small.items()}
    return [
        ir.Declare(most),
        ir.Store((most,), (), (ZERO,)),
        ir.For([measure], row, rows.start, rows.stop, generated=True),
        ir.Let(longest, most.load()),
        *map(ir.Declare, small.values()),
        replace(rows, body=relocated(rows.body, places)),
    ]
