"""Keeps in a register what one trip stores and the next one loads, which shortens the chain of a recurrence."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import TRUE, ZERO, Expr
from plait.ir.rewrite import Substitution
from plait.schedule.loops import has_loop, map_loops


def carry_in_registers(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(program, lambda loop: [loop] if loop.generated or loop.independent else _carried(loop, aliases))


def _carried(loop: ir.For, aliases: Aliases) -> ir.Body:
    statements = list(ir.every_statement(loop.body))
    jumps = any(isinstance(each, ir.Jump | ir.Bind) for each in statements)
    if jumps or has_loop(loop.body):
        return [loop]
    inner = {each.variable for each in statements if isinstance(each, ir.Let)}
    earlier, first = Substitution({loop.variable: loop.variable - 1}), Substitution({loop.variable: ZERO})
    body, start = list(loop.body), ir.Body()
    for store in loop.body:
        if not isinstance(store, ir.Store) or store.axes or store.combiner or store.where is not TRUE:
            continue
        [buffer] = store.buffers
        previous = buffer.load(*map(earlier, store.indices))
        alone = sum(not aliases.of(buffer).isdisjoint(each.written()) for each in statements) == 1
        fixed = previous.buffers == {buffer} and inner.isdisjoint(previous.variables)
        if not (
            alone and fixed and loop.variable in previous.variables and _is_loaded_first(previous, store, loop.body)
        ):
            continue
        register = Buffer(f"{buffer.name}_previous", buffer.dtype)
        start += [ir.Declare(register), ir.Store((register,), (), (first(previous),))]
        position = body.index(store)
        body[:position] = [
            replace(each, value=register.load()) if isinstance(each, ir.Let) and each.value is previous else each
            for each in body[:position]
        ]
        body[position : position + 1] = [
            ir.Store((register,), (), store.values),
            replace(store, values=(register.load(),)),
        ]
    return [ir.If(loop.stop > 0, [*start, replace(loop, body=body)])] if start else [loop]


def _is_loaded_first(load: Expr, store: ir.Store, body: ir.Body) -> bool:
    """Whether the first trip is sure to make the load, before the store and before any check that could guard it."""
    for statement in body[: body.index(store)]:
        if isinstance(statement, ir.Let) and statement.value is load:
            return True
        if any(isinstance(each, ir.Return | ir.Check) for each in ir.every_statement([statement])):
            return False
    return False
