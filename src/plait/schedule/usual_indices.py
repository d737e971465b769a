"""Spares a vector loop the wrapping, clamping and checking of its gathers and scatters.

The loop goes block by block. A first pass tests that a block's indices are all in range as they stand, and keeps those
that are computed. The vectors then use them plainly, so that `x[i]` and `x[i + 1]` are seen to be neighbours. Any other
block is left to the scalar loop, which the tail needs anyway.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from plait.fusion.costs import cost
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.combiner import ANY
from plait.ir.expression import (
    BOOL,
    FALSE,
    INT64,
    TRUE,
    UINT64,
    ZERO,
    Expr,
    Variable,
    apply,
    cast,
    select,
    terms,
    walk,
)
from plait.ir.rewrite import Copier, Substitution, rebuild
from plait.schedule.blocking import Blocks
from plait.schedule.loops import certain_parts, declared_in, is_straight, map_loops, variables_in

_BLOCK = 256  # trips; one negative index sends them all to the scalar loop
_DEAREST_INDEX = 32  # instructions, which the first pass may repeat
_FURTHEST = 64  # a shift that every integer dtype holds


def assume_usual_indices(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)

    def split(loop: ir.For) -> ir.Body:
        if loop.lanes == 1 or loop.tail > 1 or not (loop.generated and is_straight(loop)) or loop.stop.buffers:
            return [loop]
        indices = _Indices(loop, aliases)
        return [indices.in_blocks() if indices.shifts else loop]

    return map_loops(program, split)


def _is_clamp(part: Expr) -> bool:
    """Whether this is what `library.indexing` makes of an index, to keep it inside its array."""
    return part.op == "cast" and (part.dtype, part.args[0].op, part.args[0].dtype) == (INT64, "minimum", UINT64)


def _signed(value: Expr) -> Expr:
    return value.args[0] if value.op == "cast" and value.args[0].dtype == INT64 else cast(value, INT64)


def _base_and_shift(index: Expr) -> tuple[Expr, int]:
    """An index as the narrowest value that it is a small constant away from."""
    shift = terms(index).get((), 0)
    base = index - shift
    if base.op == "cast" and base.args[0].dtype.kind in "iu" and base.args[0].dtype.itemsize < 8:
        base = base.args[0]
    if not shift and base.op in ("add", "subtract") and base.args[1].is_constant:
        base, shift = base.args[0], base.args[1].value * (1 if base.op == "add" else -1)
    elif not shift and base.op == "add" and base.args[0].is_constant:
        base, shift = base.args[1], base.args[0].value
    return (base, shift) if abs(shift) <= _FURTHEST else (index, 0)


class _Indices:
    def __init__(self, loop: ir.For, aliases: Aliases) -> None:
        self.loop, self.blocks = loop, Blocks(loop, _BLOCK)
        self.shifts: defaultdict[tuple[Expr, Expr], list[int]] = defaultdict(list)  # by base and extent
        self.kept: dict[Expr, Expr] = {}  # for a base that is computed, its place in a buffer
        self.usual: dict[Expr, Expr] = {}
        if not (clamps := list(filter(_is_clamp, certain_parts(loop.body)))):
            return
        self.changing = aliases.of_all(ir.buffers_written(loop.body))
        own, writes = declared_in(loop.body), Counter(buffer for each in loop.body for buffer in each.written())
        stores = (each for each in loop.body if isinstance(each, ir.Store) and not (each.indices or each.combiner))
        self.registers = {each.buffers[0]: each.values[0] for each in stores if each.buffers[0] in own}
        self.registers = {cell: value for cell, value in self.registers.items() if writes[cell] == 1}
        resolved = Substitution()
        resolved.loads = {cell: lambda value=value: resolved(value) for cell, value in self.registers.items()}
        for clamp in clamps:
            self._assume(clamp, resolved)

    def _assume(self, clamp: Expr, resolved: Substitution) -> None:
        wrapped, last = map(_signed, clamp.args[0].args)
        index, extent = wrapped, last + 1
        if wrapped.op == "select" and wrapped is select(wrapped.args[2] < 0, wrapped.args[2] + extent, wrapped.args[2]):
            index = wrapped.args[2]
        base, shift = _base_and_shift(resolved(index))
        if extent.buffers or not variables_in(self.loop).isdisjoint(extent.variables):
            return
        if self.loop.variable not in base.variables or not self.changing.isdisjoint(base.buffers):
            return
        parts = list(walk([base]))
        if any(each.op == "require" or (each.op == "load" and any(at.buffers for at in each.args)) for each in parts):
            return
        if cost([base]) > _DEAREST_INDEX:
            return
        if base.op != "load" and base not in self.kept:
            self.kept[base] = self.blocks.buffer("index", base.dtype).load(self.blocks.place)
        self.shifts[base, extent].append(shift)
        self.usual[clamp] = cast(self.kept.get(base, base), INT64) + shift
        self.usual[cast(wrapped, UINT64) < cast(extent, UINT64)] = TRUE

    def _plain(self, value: Expr) -> Expr:
        if value not in self.usual:
            args = tuple(map(self._plain, value.args)) if value.buffers else value.args
            self.usual[value] = value if args == value.args else rebuild(value, args)
        return self.usual[value]

    def _usual_body(self) -> ir.Body:
        """Registers that only name an index make way for it, so that addresses show their neighbours."""
        names = {cell for cell, value in self.registers.items() if value in self.usual}
        self.usual |= {cell.load(): self.usual[self.registers[cell]] for cell in names}
        body = [each.map_expressions(self._plain) for each in self.loop.body if names.isdisjoint(each.written())]
        return [each for each in body if not (isinstance(each, ir.Store) and _does_nothing(each))]

    def in_blocks(self) -> ir.For:
        loop, unusual, middle = self.loop, Buffer("unusual", BOOL), Variable("usual", INT64, ZERO)
        tests: ir.Body = [ir.Store((at.value,), at.args, (base,)) for base, at in self.kept.items()]
        outside = no_room = FALSE
        for (base, extent), shifts in self.shifts.items():
            limits, top = np.iinfo(base.dtype), extent - 1 - max(shifts)
            highest = apply("minimum", top, limits.max - max(*shifts, 0))  # a shift wraps in a narrow dtype
            outside |= (base < max(-min(shifts), limits.min)) | (base > cast(highest, base.dtype))
            no_room |= top < 0
        tests.append(ir.Store((unusual,), (), (outside,), ANY))
        start, stop = self.blocks.start, self.blocks.stop
        whole_vectors = start + apply("bitwise_and", stop - start, -loop.lanes)
        vectors = replace(loop, start=start, tail=0, repeats=False)
        body = [
            ir.Declare(unusual),
            ir.Store((unusual,), (), (no_room,)),
            Copier({}).statement(replace(vectors, body=tests, stop=whole_vectors)),
            ir.Let(middle, select(unusual.load(), start, whole_vectors)),
            Copier({}).statement(replace(vectors, body=self._usual_body(), stop=middle)),
            replace(loop, start=middle, stop=stop, lanes=1, tail=0, repeats=False),
        ]
        return self.blocks.around(body)


def _does_nothing(store: ir.Store) -> bool:
    return store.combiner == ANY and store.values == (FALSE,)
