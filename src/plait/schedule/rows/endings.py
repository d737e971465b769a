"""Gives vectors to the elementwise work that follows the sums of each sparse row, as in `b - A @ x`.

The rows go block by block. A first loop only keeps their sums, and so starts each row without waiting for the last
one's. A second one finishes them all, with no branch to mispredict.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost
from plait.ir import statement as ir
from plait.schedule.blocking import Blocks
from plait.schedule.loops import has_loop, map_loops

_BLOCK = 256  # rows
_TRIVIAL = 2  # instructions


def split_off_row_endings(program: ir.Program) -> ir.Program:
    return map_loops(program, lambda loop: [_in_blocks(loop) or loop])


def _in_blocks(rows: ir.For) -> ir.For | None:
    if not (rows.generated and rows.independent) or rows.across or rows.lanes > 1 or rows.work is not None:
        return None
    inner = [each for each in ir.every_statement(rows.body) if isinstance(each, ir.For)]
    if not any(each.stop.buffers for each in inner) or any(each.across for each in inner):
        return None
    cut = max(number for number, each in enumerate(rows.body) if has_loop([each])) + 1
    head, ending = rows.body[:cut], rows.body[cut:]
    late = list(ir.every_statement(ending))
    if cost(expression for each in late for expression in each.expressions()) <= _TRIVIAL:
        return None
    named = {each.variable for each in head if isinstance(each, ir.Let)}
    is_plain = all(isinstance(each, ir.Declare | ir.Store | ir.If) for each in late)
    if not is_plain or any(named & ir.variables_read(each) for each in late):
        return None
    touched, written = set().union(*map(ir.buffers_touched, late)), ir.buffers_written(head)
    shared = [each.buffer for each in head if isinstance(each, ir.Declare) and each.buffer in touched]
    if any(each.shape for each in shared):
        return None
    blocks = Blocks(replace(rows, whole=None), _BLOCK)
    kept = {cell: blocks.buffer(cell.name, cell.dtype) for cell in shared if cell in written}
    saving = [ir.Store((sums,), (blocks.place,), (cell.load(),)) for cell, sums in kept.items()]
    restoring = [ir.Store((cell,), (), (sums.load(blocks.place),)) for cell, sums in kept.items()]
    finishing = blocks.later_pass([*map(ir.Declare, shared), *restoring, *ending])
    return blocks.around([blocks.first_pass([*head, *saving]), finishing])
