"""Repeats a broadcast row, so that costly elementwise work on short rows can fill its vectors.

A buffer holds the row as often as fits a few hundred elements. That many rows at a time then make one flat loop.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost, is_small
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ONE, ZERO, Variable, apply, constant, node, walk
from plait.ir.rewrite import Copier, Substitution, map_body, replacing
from plait.schedule.loops import declared_in, map_loops, merged, only_inner_loop, variables_in
from plait.schedule.tiles import pieces_of

_ELEMENTS, _MOST_ROWS = 512, 64
_COSTLY = 40  # instructions; below that, memory bounds the loop however full its vectors are


def repeat_broadcast_rows(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(program, lambda loop: _with_repeated_rows(loop, aliases) or [loop])


def _with_repeated_rows(rows: ir.For, aliases: Aliases) -> ir.Body | None:
    inner = only_inner_loop(rows)
    if inner is None or is_small(inner.stop) or is_small(rows.stop) or rows.start is not ZERO or rows.stop.buffers:
        return None
    stores = [each for each in inner.body if isinstance(each, ir.Store) and not each.axes]
    if len(stores) + len(declared_in(inner.body)) < len(inner.body) or not (rows.generated and rows.independent):
        return None
    values = [value for each in stores for value in each.values]
    if cost(values, {rows.variable, inner.variable}) < _COSTLY or any(each.op == "branch" for each in walk(values)):
        return None
    broadcast = [load for load in ir.accesses(stores) if load.variables & variables_in(rows) == {inner.variable}]
    changing = aliases.of_all(ir.buffers_written(stores))
    if not broadcast or any(load.buffers & changing or len(load.buffers) > 1 for load in broadcast):
        return None

    height, block, row = Variable("rows", INT64, ONE), Variable("block", INT64, ZERO), Variable("i", INT64, ZERO)
    repeats = {load: Buffer(load.value.name, load.dtype, [height, inner.stop]) for load in broadcast}
    body = map_body(inner.body, replacing({load: each.load(row, inner.variable) for load, each in repeats.items()}))
    body = map_body(body, Substitution({rows.variable: block * height + row}))
    if (flat := merged(replace(rows, body=[replace(inner, body=body)], variable=row, stop=height))) is None:
        return None
    size = height * inner.stop
    flat = replace(flat, stop=apply("minimum", size, rows.stop * inner.stop - block * size))  # as threads expect a tile
    fitting = node("quotient", INT64, (constant(_ELEMENTS), inner.stop))
    filling: ir.Body = [ir.Store((each,), (row, inner.variable), (load,)) for load, each in repeats.items()]
    fill = ir.For([replace(inner, body=filling)], row, ZERO, height, generated=True)
    return [
        ir.Let(height, apply("maximum", apply("minimum", apply("minimum", fitting, _MOST_ROWS), rows.stop), 1)),
        *map(ir.Declare, repeats.values()),
        Copier({}).statement(fill),
        replace(rows, body=[flat], variable=block, stop=pieces_of(rows.stop, height)),
    ]
