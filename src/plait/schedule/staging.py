"""Separates costly arithmetic from the scatter that it feeds.

In one loop, the many scalar updates wait for a long chain such as `log`, and leave the CPU no room to start the next
one. So a block of values is computed first, in whole vectors, and then scattered.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import has_costly_function
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.schedule.blocking import Blocks
from plait.schedule.loops import declared_in, map_loops

_BLOCK = 512
_MOST_STAGED = 4


def stage_scattered_values(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(program, lambda loop: [_in_stages(loop, aliases) or loop])


def _in_stages(loop: ir.For, aliases: Aliases) -> ir.For | None:
    if not (loop.generated and loop.independent) or loop.across or loop.lanes > 1 or loop.work is not None:
        return None
    if not all(isinstance(each, ir.Declare | ir.Store) for each in loop.body):
        return None
    stores = [each for each in loop.body if isinstance(each, ir.Store)]
    scatters = [each for each in stores if each.combiner and any(at.buffers for at in each.indices)]
    if not 0 < sum(len(each.values) for each in scatters) <= _MOST_STAGED:
        return None
    places = {buffer for each in scatters for at in each.indices for buffer in at.buffers}
    if not places.isdisjoint(declared_in(loop.body) | aliases.of_all(ir.buffers_written(loop.body))):
        return None
    if not has_costly_function(value for each in stores for value in each.values):
        return None
    others = set().union(*map(ir.buffers_read, stores), *(each.buffers for each in stores if each not in scatters))
    if not others.isdisjoint(aliases.of_all(ir.buffers_written(scatters))):
        return None
    blocks, computing, scattering = Blocks(loop, _BLOCK), ir.Body(), ir.Body()
    for each in loop.body:
        if isinstance(each, ir.Store) and each in scatters:
            staged = {value: blocks.buffer("staged", value.dtype) for value in dict.fromkeys(each.values)}
            computing += [ir.Store((room,), (blocks.place,), (value,)) for value, room in staged.items()]
            scattering.append(replace(each, values=tuple(staged[value].load(blocks.place) for value in each.values)))
        else:
            computing.append(each)
    return blocks.around([blocks.first_pass(computing), blocks.later_pass(scattering, independent=False)])
