"""Avoids compaction. Work over the elements that a mask selects runs over the whole mask instead, under it, as long
as it never asks where an element stands among those selected. Any compaction that is still needed becomes a loop.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.usage import Usage
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import ZERO, Expr, cast
from plait.ir.rewrite import Substitution


def mask_instead_of_compacting(program: ir.Program) -> ir.Program:
    usage = Usage(program)
    compactions = [each for each in usage.position if isinstance(each, ir.Compact)]

    def visit(body: ir.Body) -> ir.Body:
        result = []
        for statement in body:
            for compact in compactions:
                if isinstance(statement, ir.Store) and all(len(usage.writes[each]) == 1 for each in compact.positions):
                    statement = _under_mask(statement, compact) or statement
            result.append(statement.map_blocks(visit))
        return result

    return replace(program, body=visit(program.body)) if compactions else program


def _under_mask(store: ir.Store, compact: ir.Compact) -> ir.Store | None:
    count, mask = compact.positions[0].shape[0], compact.mask
    if store.extents.count(count) != 1:
        return None
    number = store.extents.index(count)
    axes = tuple(index.axis(extent) for extent in mask.shape)
    through_positions = {
        buffer: lambda at, buffer=buffer, axis=axis: axis if at is store.axes[number] else buffer.load(at)
        for buffer, axis in zip(compact.positions, axes)
    }
    moved = store.map_expressions(Substitution(loads=through_positions))
    if any(store.axes[number] in expression.variables for expression in moved.expressions()):
        return None
    others = [*store.axes[:number], *store.axes[number + 1 :]]
    one_to_one = all(axis in moved.indices or axis.upper is ZERO for axis in (*axes, *others))
    return replace(
        moved,
        axes=(*store.axes[:number], *axes, *store.axes[number + 1 :]),
        extents=(*store.extents[:number], *mask.shape, *store.extents[number + 1 :]),
        where=moved.where & mask.load(*axes),
        scattered=store.scattered and not one_to_one,
    )


def lower_compactions(program: ir.Program) -> ir.Program:
    def visit(body: ir.Body) -> ir.Body:
        return [
            lowered
            for statement in body
            for lowered in (
                _as_loops(statement) if isinstance(statement, ir.Compact) else [statement.map_blocks(visit)]
            )
        ]

    return replace(program, body=visit(program.body))


def _as_loops(compact: ir.Compact) -> ir.Body:
    """Each position is written and then kept or overwritten, which needs no branch that data decides."""
    axes = [index.axis(extent) for extent in compact.mask.shape]
    cursor = Buffer("selected", compact.positions[0].dtype)
    at: Expr = cursor.load()
    room = at < compact.positions[0].shape[0]
    body: ir.Body = [ir.Store((buffer,), (at,), (axis,), where=room) for buffer, axis in zip(compact.positions, axes)]
    body.append(ir.Store((cursor,), (), (at + cast(compact.mask.load(*axes), at.dtype),)))
    for axis, extent in zip(axes[::-1], compact.mask.shape[::-1]):
        body = [ir.For(body, axis, ZERO, extent, generated=True, lines=compact.lines)]
    return [ir.Declare(cursor), ir.Store((cursor,), (), (ZERO,)), *body]
