"""Stops a repeated kernel from streaming through values that are all the same, as an unweighted graph's are.

`data[start + j]` becomes `data[start * varies + j]`, where `varies` is 0 or 1. With 0 every row reads the first few
values, which stay in cache, and the same code serves both cases.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

import numpy as np

from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.combiner import ANY
from plait.ir.expression import BOOL, FALSE, INT64, ONE, TRUE, ZERO, Expr, Variable, apply, bitcast, cast, walk
from plait.ir.rewrite import Substitution
from plait.schedule.rows.inspections import Inspector, starting_at, with_inspections

_SAMPLES = 64


def skip_equal_values(program: ir.Program) -> ir.Program:
    indexing = cache(lambda: {each for load in ir.accesses(program.body) for at in load.args for each in at.buffers})
    return with_inspections(program, lambda kernel, inspector: _improved(kernel, inspector, indexing()))


def may_vary(values: Buffer, inspector: Inspector) -> Expr:
    """False only for an array that has elements, all with the same bits."""
    return inspector.once(values, partial(_inspection, values)).load()


def mask_and_values(term: Expr) -> tuple[Expr, Expr] | None:
    """The condition and the load, if the term is their product."""
    for one, other in (term.args, term.args[::-1]) if term.op == "multiply" else ():
        condition = one.args[0] if one.op == "cast" else one
        if condition.dtype == BOOL and other.op == "load" and len(other.args) == 1 and len(other.buffers) == 2:
            return condition, other
    return None


def _improved(kernel: ir.For, inspector: Inspector, indexing: set[Buffer]) -> ir.Body | None:
    streamed = [
        load.value
        for loop in ir.every_statement([kernel])
        if isinstance(loop, ir.For) and loop.stop.buffers
        for store in _plain_stores(loop)
        if mask_and_values(store.values[0]) is None  # these are counted instead
        for load in ir.loads(store)
        if len(load.args) == 1 and load.args[0].buffers and slope(load.args[0], loop.variable) is ONE
    ]
    opening: ir.Body = []
    factors: dict[Buffer, Variable] = {}
    for buffer in dict.fromkeys(streamed):
        if buffer not in indexing and inspector.is_steady([buffer]):
            factors[buffer] = Variable("varies", INT64, ZERO, ONE)
            opening.append(ir.Let(factors[buffer], cast(may_vary(buffer, inspector), INT64)))
    return [*opening, _rewritten(kernel, factors)] if factors else None


def _plain_stores(loop: ir.For) -> list[ir.Store]:
    """Those that make all their loads on every trip from 0, so that no row starts before its array does."""
    stores = [each for each in loop.body if isinstance(each, ir.Store) and each.where is TRUE]
    plain = [each for each in stores if not any(node.op == "branch" for node in walk(each.expressions()))]
    return plain if loop.generated and loop.start is ZERO else []


def _rewritten(statement: ir.Statement, factors: dict[Buffer, Variable]) -> ir.Statement:
    statement = statement.map_blocks(lambda block: [_rewritten(each, factors) for each in block])
    if not isinstance(statement, ir.For):
        return statement
    entry, plain = statement.variable, _plain_stores(statement)

    def load(buffer: Buffer, place: Expr) -> Expr:
        return buffer.load((place - entry) * factors[buffer] + entry if slope(place, entry) is ONE else place)

    change = Substitution(loads={buffer: partial(load, buffer) for buffer in factors})
    return replace(statement, body=[each.map_expressions(change) if each in plain else each for each in statement.body])


def _inspection(buffer: Buffer) -> tuple[ir.Body, ir.Body, Buffer]:
    """A few samples settle it for most arrays that vary."""
    varies, bits = Buffer("varies", BOOL), np.dtype(f"i{buffer.dtype.itemsize}")

    def compare(count: Expr, step: Expr) -> ir.For:
        position = index.axis(count)
        pair = [buffer.load(place) for place in (position * step, ZERO)]
        differs = apply("not_equal", *(bitcast(each, bits) if each.dtype.kind == "f" else each for each in pair))
        return ir.For([ir.Store((varies,), (), (differs,), ANY)], position, ZERO, count, step is ONE, generated=True)

    samples = compare(ZERO + _SAMPLES, index.divide(buffer.size, _SAMPLES)[0])
    body = [ir.Store((varies,), (), (FALSE,)), samples, ir.If(~varies.load(), [compare(buffer.size, ONE)])]
    return starting_at(varies, TRUE), [ir.If(buffer.size > _SAMPLES * _SAMPLES, body)], varies
