"""Skips the rows that a repeated scatter would multiply by zero, as `A.T @ frontier` does most of them.

Zero times infinity is not zero, so an inspection first sees that all values are finite.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import ADD, ANY
from plait.ir.expression import BOOL, FALSE, TRUE, ZERO, Expr, apply, cast, walk
from plait.schedule.rows.inspections import Inspector, improving_rows, starting_at, with_inspections


def skip_zero_rows(program: ir.Program) -> ir.Program:
    return with_inspections(program, improving_rows(_skipping))


def _skipping(rows: ir.For, inspector: Inspector) -> ir.Body | None:
    tests = {each: test for each in rows.body if (test := _matters(each, inspector)) is not None}
    body = [ir.If(tests[each], [each]) if each in tests else each for each in rows.body]
    return [replace(rows, body=body)] if tests else None


def _matters(inner: ir.Statement, inspector: Inspector) -> Expr | None:
    """For a loop that scatters a row's values times one factor, when it may add anything."""
    match inner:
        case ir.For([ir.Store(values=(term,), combiner=combiner, scattered=True)], entry, _, stop, generated=True):
            if combiner != ADD or term.op != "multiply" or not stop.buffers:
                return None
        case _:
            return None
    factor, value = sorted(term.args, key=lambda each: entry in each.variables)
    load = value.args[0] if value.op == "cast" and value.dtype.itemsize >= value.args[0].dtype.itemsize else value
    is_plain = all(each.op not in ("require", "libm") for each in walk([factor]))
    is_at_hand = not any(at.buffers for each in walk([factor]) if each.op == "load" for at in each.args)
    if entry in factor.variables or not (is_plain and is_at_hand) or load.op != "load" or len(load.args) != 1:
        return None
    if not factor.buffers.isdisjoint(inspector.aliases.of_all(ir.buffers_written([inner]))):
        return None
    if load.dtype.kind != "f":
        return cast(factor, BOOL)
    if not inspector.is_steady([load.value]):
        return None
    return cast(factor, BOOL) | inspector.once(load.value, partial(_inspection, load.value)).load()


def _inspection(values: Buffer) -> tuple[ir.Body, ir.Body, Buffer]:
    unbounded, position = Buffer("unbounded", BOOL), index.axis(values.size)
    test = ir.Store((unbounded,), (), (~apply("isfinite", values.load(position)),), ANY)
    search = ir.For([test], position, ZERO, values.size, independent=True, generated=True)
    return starting_at(unbounded, TRUE), [ir.Store((unbounded,), (), (FALSE,)), search], unbounded
