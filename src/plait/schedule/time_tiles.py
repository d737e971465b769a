"""Takes several steps of a stencil in one pass through memory, where its arrays are too large for the caches.

A thread sweeps down a band of rows. Each stage of each step follows the stage before it by as many rows as they reach,
so a version of an array needs only a ring of a few rows. Bands overlap by what the later steps need, and share nothing.
Every element is computed from the same values as before.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from plait.ir import index
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ZERO, Expr, Variable, apply, constant, node, product, serials
from plait.ir.rewrite import Copier, relocated
from plait.schedule.loops import CACHE_LINE
from plait.schedule.stencils import Stage, Stencil, Version
from plait.schedule.tiles import Cut, pieces_of, rounded_up

# Copying rows in and out costs two steps, so arrays that partly fit the last cache gain only from many steps at once.
_CACHED_BYTES, _BYTES_TIMES_STEPS = 8 << 20, 240 << 20
_RING_BYTES = 4 << 20  # for each thread
_NARROWEST_ROW = 1024  # bytes
_FEWEST_STEPS, _MOST_STEPS = 3, 24
_BANDS_PER_THREAD = 2
_OVERLAP = 8  # a band is at least so many times as tall as what it adds on one side


def tile_steps(program: ir.Program) -> ir.Program:
    if not any(isinstance(each, ir.Bind) for each in ir.every_statement(program.body)):
        return program
    aliases = Aliases(program)

    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for each in body:
            if isinstance(each, ir.For) and (each.generated or each.independent):
                result.append(each)
            elif isinstance(each, ir.For) and (stencil := Stencil.of(each, aliases)):
                result += _Tiles(stencil).choice()
            else:
                result.append(each.map_blocks(visit))
        return result

    return replace(program, body=visit(program.body))


def _row_bytes(buffer: Buffer) -> Expr:
    return product(buffer.shape[axis] for axis in buffer.order[1:]) * buffer.dtype.itemsize


class _Tiles:
    def __init__(self, stencil: Stencil) -> None:
        self.stencil, self.loop, self.reach = stencil, stencil.loop, stencil.reach
        self.oldest = max(version.age for version in stencil.carried.values())
        self.depth = 1 << ((self.oldest + 1) * len(stencil.stages) * self.reach).bit_length()
        self.most, self.steps = Variable("most_steps"), Variable("steps", INT64, ZERO)
        self.sweep, self.lag = Variable("sweep"), (self.steps * len(stencil.stages) + 1) * self.reach
        self.band = Cut("band", self.sweep, stencil.rows, ir.THREAD_COUNT * _BANDS_PER_THREAD)
        self.rings: dict[Buffer, Buffer] = {}
        for array in stencil.arrays:
            shape, last = list(array.shape), array.order[-1]
            shape[array.order[0]] = constant(self.depth)
            if not shape[last].is_constant:
                shape[last] = rounded_up(shape[last], CACHE_LINE // array.dtype.itemsize)
            order = [0, *(axis + 1 for axis in array.order)]
            self.rings[array] = Buffer(array.name, array.dtype, [self.steps + self.oldest, *shape], order)

    def choice(self) -> ir.Body:
        stencil, loop = self.stencil, self.loop
        row = sum(map(_row_bytes, stencil.arrays), ZERO)
        fitting = node("quotient", INT64, (constant(_RING_BYTES), row * self.depth)) - self.oldest
        narrow = node("quotient", INT64, (self.band.size, constant(_OVERLAP * len(stencil.stages) * self.reach)))
        most = apply("minimum", apply("minimum", fitting, narrow), apply("minimum", loop.stop, _MOST_STEPS))
        moved = row * stencil.rows * 2
        pays = (self.most >= _FEWEST_STEPS) & (row >= _NARROWEST_ROW)
        pays &= (moved > _CACHED_BYTES) & (moved * self.most > _BYTES_TIMES_STEPS)
        return [*self.band.naming, ir.Let(self.most, most), ir.If(pays, self._batches(), [loop], lines=loop.lines)]

    def _batches(self) -> ir.Body:
        """Each makes new arrays and binds them, as one step did."""
        loop, step = self.loop, Variable(self.loop.variable.name, INT64, ZERO)
        batch = Cut("batch", step, loop.stop, pieces_of(loop.stop, self.most))
        scope, carried = next(serials), self.stencil.carried
        results = {old: Buffer(old.name, old.dtype, old.shape, old.order) for old in carried}
        row = self.sweep - self.lag
        stages = [self._staged(stage, step, number) for number, stage in enumerate(self.stencil.stages)]
        copier = Copier({loop.variable: batch.start + step})
        sweep: ir.Body = [
            *(self._copy(old, version, ZERO, self.sweep, self.lag, inwards=True) for old, version in carried.items()),
            ir.For(copier.body([*self.stencil.scalars, *stages]), step, ZERO, self.steps, generated=True),
            *(self._copy(results[old], version, self.steps, row, ZERO) for old, version in carried.items()),
        ]
        ends = self.band.start - self.lag, self.band.stop + self.lag
        band: ir.Body = [*map(ir.Declare, self.rings.values()), ir.For(sweep, self.sweep, *ends, generated=True)]
        windows = tuple(map(ir.Window.of, results.values()))
        body: ir.Body = [
            ir.Let(self.steps, batch.stop - batch.start),
            *map(ir.Declare, results.values()),
            replace(
                self.band.over_pieces(band, independent=True), work=constant(_BYTES_TIMES_STEPS), lines=self._lines()
            ),
            ir.Bind(windows, tuple(carried), scope),
        ]
        return [*batch.naming, replace(batch.over_pieces(body), generated=False)]

    def _lines(self) -> tuple[ir.Location, ...]:
        return tuple(sorted({line for stage in self.stencil.stages for line in stage.statement.lines}))

    def _is_needed(self, row: Expr, margin: Expr) -> Expr:
        return (row >= self.band.start - margin) & (row < self.band.stop + margin)

    def _in_ring(self, version: Version, step: Expr, indices: tuple[Expr, ...]) -> Expr:
        axis = version.array.order[0]
        place = [apply("bitwise_and", at, self.depth - 1) if k == axis else at for k, at in enumerate(indices)]
        return self.rings[version.array].load(step + self.oldest - version.age, *place)

    def _copy(
        self, array: Buffer, version: Version, step: Expr, row: Expr, margin: Expr, *, inwards: bool = False
    ) -> ir.If:
        """Moves one row between an array and the ring of the version that it is, seen from that step."""
        axes = {axis: index.axis(array.shape[axis], "j") for axis in array.order[1:]}
        indices = tuple(axes.get(axis, row) for axis in range(len(array.shape)))
        source, target = (array.load(*indices), self._in_ring(version, step, indices))[:: 1 if inwards else -1]
        body: ir.Body = [ir.Store((target.value,), target.args, (source,))]
        for axis, variable in reversed(axes.items()):
            body = [ir.For(body, variable, ZERO, array.shape[axis], independent=True, generated=True)]
        return ir.If(self._is_needed(row, margin) & (row >= 0) & (row < self.stencil.rows), body)

    def _staged(self, stage: Stage, step: Variable, number: int) -> ir.If:
        behind = (step * len(self.stencil.stages) + number + 1) * self.reach
        row = self.sweep - behind

        def load(version: Version, *indices: Expr) -> Expr:
            return self._in_ring(version, step, indices)

        places = {old: partial(load, version) for old, version in stage.versions.items()}
        exists, body = stage.at(row)
        return ir.If(exists & self._is_needed(row, self.lag - behind), relocated(body, places))
