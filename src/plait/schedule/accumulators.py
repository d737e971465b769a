"""Keeps in a register the element that every trip of an innermost loop combines into, so that lanes can share it."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import Variable
from plait.schedule.loops import declared_in, has_loop, map_loops, variables_in


def accumulate_in_registers(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(program, lambda loop: _promoted(loop, aliases))


def _promoted(loop: ir.For, aliases: Aliases) -> ir.Body:
    updates = [each for each in loop.body if isinstance(each, ir.Store) and each.combiner and each.indices]
    if not (updates and loop.generated and loop.independent) or loop.work is not None or has_loop(loop.body):
        return [loop]
    varying, own, body = variables_in(loop), declared_in(loop.body), list(loop.body)
    read = set().union(*map(ir.buffers_read, ir.every_statement([loop])))
    before: ir.Body = []
    after: ir.Body = []
    for store in updates:
        # The place of a reduction is inside its buffer even if the loop makes no trip.
        is_fixed = all(at.is_constant or (isinstance(at, Variable) and at not in varying) for at in store.indices)
        shared = aliases.of_all(store.buffers)
        writers = (each for each in ir.every_statement(loop.body) if not shared.isdisjoint(each.written()))
        is_alone = shared.isdisjoint(read | own) and all(
            each in updates and each.combiner == store.combiner for each in writers
        )
        if is_fixed and is_alone and not store.scattered and store.combiner is not None:
            totals = tuple(Buffer("total", buffer.dtype) for buffer in store.buffers)
            for total, identity in zip(totals, store.combiner.identity([total.dtype for total in totals])):
                before += [ir.Declare(total), ir.Store((total,), (), (identity,))]
            body[body.index(store)] = replace(store, buffers=totals, indices=())
            after.append(replace(store, values=tuple(total.load() for total in totals)))
    return [*before, replace(loop, body=body), *after]
