"""Skips the rows of a sparse reduction whose results nobody looks at, as in `(A @ x > 0) & unvisited`."""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost
from plait.fusion.usage import Usage
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, TRUE, Expr, Variable, select
from plait.ir.rewrite import substitute

_CHEAP = 8


def skip_unused_rows(program: ir.Program) -> ir.Program:
    def is_by_rows(statement: ir.Statement) -> bool:
        is_reduction = isinstance(statement, ir.Store) and statement.defines and statement.combiner is not None
        return is_reduction and any(extent.buffers for extent in statement.extents)  # type: ignore[attr-defined]

    if not any(map(is_by_rows, ir.every_statement(program.body))):
        return program
    usage = Usage(program)

    def visit(body: ir.Body) -> ir.Body:
        return [_skipping(each, usage) if is_by_rows(each) else each.map_blocks(visit) for each in body]  # type: ignore[arg-type]

    return replace(program, body=visit(program.body))


def _matters_if(value: Expr, buffer: Buffer) -> Expr:
    """A condition without which the value does not depend on the buffer."""
    held = [arg for arg in value.args if buffer in arg.buffers]
    if len(held) != 1 or value.op in ("load", "branch"):
        return TRUE
    if value.op == "select" and held[0] is not value.args[0]:
        return value.args[0] if held[0] is value.args[1] else ~value.args[0]
    if value.op in ("bitwise_and", "bitwise_or") and value.dtype == BOOL:
        [other] = [arg for arg in value.args if arg is not held[0]]
        return other if value.op == "bitwise_and" else ~other
    return _matters_if(held[0], buffer)


def _skipping(rows: ir.Store, usage: Usage) -> ir.Store:
    buffer, uses = rows.buffers[0], usage.uses[rows.buffers[0]]
    if len(rows.buffers) > 1 or len(uses) != 1 or len(rows.indices) != 1 or not usage.is_value(buffer):
        return rows
    reader, [at] = uses[0].statement, uses[0].load.args
    if not (isinstance(reader, ir.Store) and reader.axes == (at,) and reader.extents == buffer.shape):
        return rows
    if any(buffer in each.buffers for each in reader.expressions()[1:]) or usage.repeats(rows, reader):
        return rows
    wanted = _matters_if(reader.values[0], buffer)
    is_known = wanted.variables <= {at, *ir.variables_read(rows)} - set(rows.axes) | {at}
    if wanted is TRUE or not is_known or cost([wanted]) > _CHEAP or reader.where is not TRUE:
        return rows
    if usage.is_written_between(wanted.buffers, rows, reader) or not isinstance(at, Variable):
        return rows
    wanted = substitute(wanted, {at: rows.indices[0]})
    return replace(rows, extents=tuple(select(wanted, each, 0) if each.buffers else each for each in rows.extents))
