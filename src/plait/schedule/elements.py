"""Keeps in a register what one loop over a segment both makes and uses, so that it needs no array of all elements."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import TRUE
from plait.ir.rewrite import Substitution, map_body


def elements_in_registers(body: ir.Body) -> ir.Body:
    statements = list(ir.every_statement(body))
    made = [
        each for each in statements if isinstance(each, ir.Store) and len(each.indices) == 1 and each.indices[0].buffers
    ]
    if not made:
        return body
    mentions = Counter(buffer for each in statements for buffer in ir.buffers_touched(each))
    declared = {each.buffer for each in statements if isinstance(each, ir.Declare)}
    cells: dict[Buffer, Buffer] = {}

    def visit(block: ir.Body) -> ir.Body:
        block = [each.map_blocks(visit) for each in block]
        for store in [each for each in block if isinstance(each, ir.Store) and each.buffers[0] in candidates]:
            [buffer], inside = store.buffers, list(ir.every_statement(block))
            users = [each for each in inside if buffer in ir.buffers_touched(each)]
            places = {access.args for access in ir.accesses(users) if access.value is buffer}
            is_whole = len(users) == mentions[buffer] and not any(each.handled() for each in users)
            if is_whole and len(places) == 1 and [each for each in users if buffer in each.written()] == users[:1]:
                cell = cells[buffer] = Buffer(buffer.name, buffer.dtype)
                read = Substitution(loads={buffer: lambda _, cell=cell: cell.load()})
                block = [ir.Declare(cell), *map_body([_into(each, buffer, cell) for each in block], read)]
        return block

    def undeclared(block: ir.Body) -> ir.Body:
        return [s.map_blocks(undeclared) for s in block if not (isinstance(s, ir.Declare) and s.buffer in cells)]

    plain = (each for each in made if not (each.combiner or each.scattered or each.axes) and each.where is TRUE)
    candidates = {each.buffers[0] for each in plain} & declared
    return undeclared(visit(body))


def _into(statement: ir.Statement, buffer: Buffer, cell: Buffer) -> ir.Statement:
    is_writer = isinstance(statement, ir.Store) and statement.buffers == (buffer,)
    return replace(statement, buffers=(cell,), indices=()) if is_writer else statement  # type: ignore[call-arg]
