"""Counts, where a repeated kernel multiplies a matrix of equal values by a mask, as a search of a graph does.

A running count over a block's entries needs no loop for each row, and so no branch to mispredict. A row's sum is then
the value times the difference of two counts.
"""

from __future__ import annotations

from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.chunks import row_start
from plait.ir.combiner import ADD
from plait.ir.expression import BOOL, INT32, INT64, TRUE, ZERO, Expr, Variable, apply, branch, cast, constant
from plait.ir.rewrite import Copier, substitute
from plait.schedule.blocking import Blocks
from plait.schedule.loops import declared_in, has_loop, in_runs, variables_in
from plait.schedule.rows.equal_values import mask_and_values, may_vary
from plait.schedule.rows.inspections import Inspector, improving_rows, starting_at, with_inspections

_BLOCK = 256  # rows
_UNROLLED = 8
_WANTED_SHARE = 3  # counting visits all rows, at a third of the cost of summing one


def count_masked_entries(program: ir.Program) -> ir.Program:
    return with_inspections(program, improving_rows(_counting))


def _counting(rows: ir.For, inspector: Inspector) -> ir.Body | None:
    match [each for each in rows.body if has_loop([each])]:
        case [ir.For([ir.Store((total,), (), (term,), combiner) as store], generated=True) as inner] if combiner == ADD:
            start, factors = row_start(inner.stop, rows.variable), mask_and_values(term)
        case _:
            return None
    if start is None or factors is None or inner.start is not ZERO or factors[1].args != (start + inner.variable,):
        return None
    position, values = Variable("position", INT64, ZERO), factors[1].value
    mask = substitute(factors[0], {inner.variable: position - start})
    wanted = inner.stop.args[0] if inner.stop.op == "select" else TRUE
    inside, written = variables_in(rows), inspector.aliases.of_all(ir.buffers_written(rows.body))
    if mask.variables & inside or (mask.buffers | start.buffers) & written:
        return None
    if (wanted.variables | start.variables) & inside != {rows.variable} or wanted.buffers & declared_in(rows.body):
        return None
    if not inspector.is_steady([values]):
        return None

    def start_of(row: Expr) -> Expr:
        return substitute(start, {rows.variable: row})

    blocks, value = Blocks(replace(rows, whole=None), _BLOCK), values.load(ZERO)
    first, entries = Variable("first_entry", INT64, ZERO), Variable("entries", INT64, ZERO)
    counts, count, entry = Buffer("counts", INT32, [entries + 1]), Buffer("count", INT32), Variable("j", INT64, ZERO)
    step: ir.Body = [
        ir.Store((count,), (), (count.load() + cast(substitute(mask, {position: first + entry}), INT32),)),
        ir.Store((counts,), (entry + 1,), (count.load(),)),
    ]
    found = counts.load(start_of(rows.variable + 1) - first) - counts.load(start - first)
    summing = replace(store, values=(apply("multiply", value, cast(found, total.dtype)),))
    block: ir.Body = [
        ir.Let(first, start_of(blocks.start)),
        ir.Let(entries, start_of(blocks.stop) - first),
        ir.Declare(counts),
        *starting_at(count, constant(0, INT32)),
        ir.Store((counts,), (ZERO,), (count.load(),)),
        *in_runs(ir.For(step, entry, ZERO, entries, generated=True), _UNROLLED),
        blocks.later_pass([summing if each is inner else each for each in rows.body]),
    ]
    is_usable = apply("isfinite", value) if value.dtype.kind == "f" else TRUE  # zero times it must be zero
    suits = branch(~may_vary(values, inspector), is_usable & (values.size < 2**31), constant(False, BOOL))
    tally = Buffer("wanted_rows", INT64)
    tallying = replace(rows, body=[ir.Store((tally,), (), (cast(wanted, INT64),), ADD)], whole=None)
    is_most = tally.load() * _WANTED_SHARE >= rows.stop - rows.start
    choice = ir.If(suits if wanted is TRUE else suits & is_most, [blocks.around(block)], [rows], lines=rows.lines)
    return [choice] if wanted is TRUE else [*starting_at(tally, ZERO), Copier({}).statement(tallying), choice]
