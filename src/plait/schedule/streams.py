"""Tunes loops whose vector widths are settled: float32 sums run in blocks, and rows are fetched ahead."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from plait.fusion.costs import cost
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.chunks import segment_start
from plait.ir.combiner import ADD
from plait.ir.expression import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    Expr,
    Variable,
    cast,
    constant,
    node,
    walk,
)
from plait.ir.rewrite import Copier, rebuild, substitute
from plait.schedule.blocking import Blocks
from plait.schedule.loops import declared_in, map_loops

NARROW_TERMS = 64  # each lane adds this many terms in float32, so the error stays that of a pairwise sum
_COUNT = np.dtype(np.int16)  # holds that many for each of 64 lanes
_BUSY_LOOP = 10  # instructions a vector from which memory sits idle
_ROWS_AHEAD = 48  # gathered rows in flight; 16 left a tenth of the time waiting for memory, and 128 gained nothing
CACHED_BYTES = 1 << 20


def sum_in_blocks(program: ir.Program) -> ir.Program:
    """total += float64(x) becomes a float32 sum for each block, which alone is converted."""
    return map_loops(program, _in_blocks)


def narrow_term(store: ir.Store) -> Expr | None:
    """The term of a wide sum in a dtype that holds a block's total: float32, or an integer for counts and bytes."""
    value = store.values[0]
    if value.op != "cast" or store.combiner != ADD:
        return None
    [term] = value.args
    is_wide = value.dtype in (INT64, UINT64) or (value.dtype, term.dtype) == (INT32, BOOL)
    if is_wide and term.dtype.kind in "biu" and term.dtype.itemsize <= 2:
        return cast(term, _COUNT if term.dtype == BOOL else INT32)
    return term if (value.dtype, term.dtype) == (FLOAT64, FLOAT32) else None


def as_one_block(loop: ir.For) -> tuple[ir.Body, ir.For, ir.Body]:
    """The loop with narrow sums of its own, and the statements that start them and that add them to their totals."""
    own, body = declared_in(loop.body), list(loop.body)
    opening: ir.Body = []
    closing: ir.Body = []
    for position, store in enumerate(body):
        if not isinstance(store, ir.Store) or store.indices or store.buffers[0] in own:
            continue
        if (term := narrow_term(store)) is not None:
            part = Buffer("block_total", term.dtype)
            opening += [ir.Declare(part), ir.Store((part,), (), (constant(0, term.dtype),))]
            body[position] = replace(store, buffers=(part,), values=(term,))
            closing.append(replace(store, values=(cast(part.load(), store.values[0].dtype),)))
    return opening, replace(loop, body=body), closing


def _in_blocks(loop: ir.For) -> ir.Body:
    opening, piece, closing = as_one_block(loop)
    inner_vectors = any(isinstance(each, ir.For) and each.lanes > 1 for each in ir.every_statement(loop.body))
    if not opening or inner_vectors:
        return [loop]
    blocks = Blocks(loop, NARROW_TERMS * loop.lanes)
    return [blocks.around([*opening, blocks.first_pass(piece.body), *closing])]


def prefetch_next_rows(program: ir.Program) -> ir.Program:
    """A kernel that makes several passes over a row would wait for memory in one and leave it idle in the others.
    So its busiest pass asks for the next row of every array that they stream through.
    """
    loops = [each for each in ir.every_statement(program.body) if isinstance(each, ir.For) and each.generated]
    near = declared_in([statement for loop in loops for statement in loop.body])  # rows and blocks are in cache
    return map_loops(program, lambda loop: [_with_prefetches(loop, near)])


def _with_prefetches(loop: ir.For, near: set[object]) -> ir.For:
    """A row of loaded length may have its passes inside blocks and choices, and its start is loaded too."""
    lengths = (each.stop for each in ir.every_statement(loop.body) if isinstance(each, ir.For) and each.stop.buffers)
    start = next((found for each in lengths if (found := segment_start(each, loop.variable)) is not None), None)
    inside = loop.body if start is None else ir.every_statement(loop.body)
    passes = [each for each in inside if isinstance(each, ir.For) and each.lanes > 1 and not each.across]
    if len(passes) < 2 or not loop.generated:
        return loop
    work = [cost(expression for inner in each.body for expression in inner.expressions()) for each in passes]
    busiest = passes[work.index(max(work))]
    streams: dict[Buffer, Expr] = {}
    for each in passes if max(work) >= _BUSY_LOOP else ():
        is_alike = each.stop is busiest.stop or start is not None
        for access in ir.accesses(each.body) if each is not busiest and is_alike else ():
            buffer, offset = access.value, access.value.offset(access.args)
            along = slope(offset, each.variable) is constant(access.dtype.itemsize)
            is_row = not offset.buffers if start is None else access.args == (start + each.variable,)
            if along and buffer not in near and loop.variable in offset.variables and is_row:
                streams[buffer] = substitute(
                    offset, {loop.variable: loop.variable + 1, each.variable: busiest.variable}
                )
    hinted = replace(busiest, body=[*map(ir.Prefetch, streams, streams.values()), *busiest.body])

    def visit(body: ir.Body) -> ir.Body:
        return [hinted if each is busiest else each.map_blocks(visit) for each in body]

    return replace(loop, body=visit(loop.body)) if streams else loop


def prefetch_gathered_rows(program: ir.Program) -> ir.Program:
    """The hardware cannot guess which row an index array names next, so each visit asks for one a few visits on."""

    def visit(body: ir.Body, loops: tuple[ir.For, ...], outer: dict[Expr, Expr]) -> ir.Body:
        result: ir.Body = []
        named = dict(outer)  # the indices that registers and variables hold
        for statement in body:
            inner = (*loops, statement) if isinstance(statement, ir.For) else loops
            if isinstance(statement, ir.For) and statement.lanes > 1 and _only_sums(statement):
                # In a loop of their own, the hints cost a small array one test and no registers.
                for needed, hints in _hints(statement.body, inner, named).items():
                    stop = statement.stop + statement.lanes - 1
                    hinting = replace(statement, body=hints, stop=stop, tail=0, repeats=False)
                    result.append(ir.If(needed, [Copier({}).statement(hinting)]))
                result.append(statement)
                continue
            if isinstance(statement, ir.Store) and any(each.lanes > 1 for each in loops):
                result += [ir.If(needed, hints) for needed, hints in _hints([statement], loops, named).items()]
            elif loops and (pair := _named_index(statement)):
                named[pair[0]] = pair[1]
            result.append(statement.map_blocks(partial(visit, loops=inner, outer=named)))
        return result

    return replace(program, body=visit(program.body, (), {}))


def _only_sums(loop: ir.For) -> bool:
    return all(isinstance(each, ir.Store) and each.combiner and not each.indices for each in loop.body)


def _hints(stores: ir.Body, loops: tuple[ir.For, ...], named: dict[Expr, Expr]) -> dict[Expr, ir.Body]:
    """By the condition under which they are worth giving."""
    result: dict[Expr, ir.Body] = {}
    plain = (each for each in stores if not any(part.op == "branch" for part in walk(each.expressions())))
    for load in dict.fromkeys(load for each in plain for load in ir.loads(each)):
        if hint := _row_ahead(load, loops, named):
            result.setdefault(hint[0], []).append(hint[1])
    return result


def _named_index(statement: ir.Statement) -> tuple[Expr, Expr] | None:
    match statement:
        case ir.Store((buffer,), (), (value,), None):
            name = buffer.load()
        case ir.Let(name, value):
            pass
        case _:
            return None
    is_direct = all(load.args for load in ir.loads(statement))
    return (name, value) if value.dtype == INT64 and value.buffers and is_direct else None


def _row_ahead(load: Expr, loops: tuple[ir.For, ...], named: dict[Expr, Expr]) -> tuple[Expr, ir.Prefetch] | None:
    indices = [named.get(at, at) for at in load.args]
    across = next(each for each in loops if each.lanes > 1).variable
    gathered = {name for at in indices if at.buffers and across not in at.variables for name in at.variables}
    if not any(each.variable in gathered for each in loops):
        return None
    walking = max(gathered, key=lambda each: each.serial)  # the innermost loop's variable, or one that follows from it
    offset = load.value.offset(indices)
    if slope(offset, across) is not constant(load.dtype.itemsize):
        return None
    needed = load.value.size * load.dtype.itemsize > CACHED_BYTES
    for buffer in sorted(offset.buffers, key=lambda buffer: buffer.serial):
        needed &= buffer.size > 0
    return needed, ir.Prefetch(load.value, some_trips_later(offset, walking, _ROWS_AHEAD))


def some_trips_later(expression: Expr, walking: Variable, trips: int) -> Expr:
    """The expression some trips later, with no check that could fail and each load kept inside its array."""
    if expression is walking:
        return walking + trips
    if walking not in expression.variables:
        return expression
    if expression.op == "require":
        return some_trips_later(expression.args[1], walking, trips)
    args = tuple(some_trips_later(arg, walking, trips) for arg in expression.args)
    if expression.op == "load":
        ends = (cast(extent - 1, UINT64) for extent in expression.value.shape)
        args = tuple(cast(node("minimum", UINT64, (cast(at, UINT64), end)), INT64) for at, end in zip(args, ends))
    return rebuild(expression, args)
