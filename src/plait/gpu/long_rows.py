"""Rows whose lengths come from data, such as a sparse matrix's. A team suits the average row, and a graph may have rows
a thousand times as long. So the first blocks of the launch search for those, and take each with all their threads.
"""

from __future__ import annotations

from collections.abc import Callable

from plait.gpu.analysis import Analysis, Sums, bound_in, is_known, loaded_in, loops_in, may_fail, trips
from plait.gpu.loops import around
from plait.gpu.statements import BLOCK, MOST_THREADS, THREAD
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import Combiner
from plait.ir.expression import INT64, Expr, Variable, apply, select, serials, walk
from plait.ir.rewrite import Copier, Substitution
from plait.schedule.loops import declared_in

_NEIGHBOURS = 4  # trips that one block looks at; then come the next block's, since long rows often lie together


def row_length(analysis: Analysis, loop: ir.For, body: ir.Body) -> Expr | None:
    """About how long the row of a trip is, if every thread can tell that at any time."""
    changing, inner = analysis.aliases.of_all(ir.buffers_written([loop])) | declared_in(body), bound_in(body)
    named: dict[Variable, Expr] = {}
    for statement in body:
        if isinstance(statement, ir.Let):
            named[statement.variable] = Substitution(named)(statement.value)
        elif isinstance(statement, ir.For) and analysis.can_spread(statement):
            length = Substitution(named)(statement.stop - statement.start)
            if length.op == "select" and changing & length.args[0].buffers:  # some rows are skipped
                length = apply("maximum", *length.args[1:])
            is_fixed = changing.isdisjoint(length.buffers) and inner.isdisjoint(length.variables)
            if length.buffers and is_fixed and not any(each.op == "require" for each in walk([length])):
                return length
        if any(isinstance(each, ir.Jump) for each in ir.every_statement([statement])) or may_fail([statement]):
            break
    return None


def search(
    count: Expr,
    blocks: Expr,
    is_long: Callable[[Expr], Expr],
    take: Callable[[Expr], ir.Body],
    combine: Callable[[Sums], ir.Body],
) -> ir.Body:
    """Each thread looks for its next long trip, and the block takes the first of them. The order is always the same."""
    looked, first = Buffer("looked", INT64), Buffer("first", INT64)
    seen, found, finished = looked.load(), next(serials), next(serials)
    within = seen & _NEIGHBOURS - 1
    mine = (seen - within) * blocks + BLOCK * _NEIGHBOURS + within
    onwards = ir.Store((looked,), (), (seen + MOST_THREADS,))
    look: ir.Body = [ir.If(mine >= count, [ir.Jump(found)]), ir.If(is_long(mine), [ir.Jump(found)]), onwards]
    turn: ir.Body = [
        ir.Block([ir.Loop(look, generated=True)], found),
        ir.Declare(first),
        ir.Store((first,), (), (select(mine < count, mine, count),)),
        *combine({(first,): Combiner("minimum")}),
        ir.If(first.load() >= count, [ir.Jump(finished)]),
        ir.If(apply("equal", mine, first.load()), [onwards]),
        *take(first.load()),
    ]
    return [ir.Declare(looked), ir.Store((looked,), (), (THREAD,)), ir.Block([ir.Loop(turn, generated=True)], finished)]


def apart_from_row(analysis: Analysis, loop: ir.For) -> ir.Body | None:
    """Takes a last step such as `A @ H` out of a loop over rows, so that each of its columns is a trip of its own."""
    if len(loop.body) < 2 or analysis.sums(loop) != {}:
        return None
    *before, last = loop.body
    if not isinstance(last, ir.For) or not analysis.can_spread(last):
        return None
    if not is_known(trips(last), bound_in([loop])) or not any(trips(each).buffers for each in loops_in(last.body)):
        return None
    variables = set().union(*map(ir.variables_read, ir.every_statement([last])))
    if variables & bound_in(before) or declared_in(before) & (loaded_in([last]) | ir.buffers_written([last])):
        return None
    if any(isinstance(each, ir.Jump | ir.Bind) for each in ir.every_statement(loop.body)):
        return None
    return [around([loop], before), Copier({}).statement(around([loop], [last]))]
