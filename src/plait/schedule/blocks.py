"""Runs a loop that holds contractions a block of rows at a time.

The work before a contraction is done for the whole block, then the contraction strip by strip, each followed at once
by the elementwise work on it, and then the rest. What lived for one row gets room for a block.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.fusion.costs import is_small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, TRUE, ZERO, Expr, apply, constant, node, product, select, walk
from plait.ir.rewrite import Substitution
from plait.runtime import Target
from plait.schedule.loops import declared_in, map_loops
from plait.schedule.products import TILE_ROWS, Kernel, Product, products_in
from plait.schedule.tiles import Cut, pieces_of, rounded_up

_STRIP_BYTES = 1024  # by a slab of 256 terms, a quarter of a megabyte
# The right side is packed again for each block, which costs more the further away it lies.
_FEWEST_ROWS, _MOST_ROWS, _ELEMENTS_PER_ROW = 96, 768, 2048
_SHARED_TERMS = 1 << 18  # about 5 microseconds
_ALIGNED = 16  # elements

Sweep = dict[ir.Statement, list[Product]]  # for each nest of a loop over columns, its reductions


def block_contractions(program: ir.Program, target: Target) -> ir.Program:
    return map_loops(program, lambda loop: _sizes_first(_in_blocks(loop, target) or [loop]))


def _sizes_first(body: ir.Body) -> ir.Body:
    """Names the sizes of pieces before the loops that do not change them, so that those loops can be joined."""
    *before, loop = body
    if not (isinstance(loop, ir.For) and loop.generated and loop.work is None):
        return body
    varying, rest = {loop.variable}, ir.Body()
    for each in loop.body:
        if isinstance(each, ir.Let) and varying.isdisjoint(each.value.variables) and _is_pure(each.value):
            before.append(each)
        else:
            rest.append(each)
            varying.update([each.variable] if isinstance(each, ir.Let) else ())
    return [*before, replace(loop, body=rest)]


def _is_pure(value: Expr) -> bool:
    return not value.buffers and not any(each.op == "require" for each in walk([value]))


def _destination(columns: ir.For, products: list[Product]) -> Expr | None:
    """Where the sums go, if the loop does nothing else with them."""
    match columns.body:
        case [ir.Declare(total), ir.Store(), ir.For(), ir.Store((buffer,), at, (value,), None, ()) as store]:
            is_plain = (
                len(products) == 1
                and not total.shape
                and value is total.load()
                and store.where is TRUE
                and not store.scattered
            )
            is_own = at and at[-1] is columns.variable and not any(each.buffers for each in at)
            return buffer.load(*at) if is_plain and is_own else None
    return None


def _touched(body: ir.Body) -> set[Buffer]:
    return {buffer for each in ir.every_statement(body) for buffer in (*ir.buffers_read(each), *each.written())}


def _sweep(columns: ir.Statement, rows: ir.For, row_buffers: set[object]) -> Sweep:
    if not (isinstance(columns, ir.For) and columns.across and columns.independent and columns.start is ZERO):
        return {}
    if columns.stop.buffers or rows.variable in columns.stop.variables:
        return {}
    own, written, sweep = declared_in(columns.body), ir.buffers_written(columns.body), Sweep()
    for nest in columns.body:
        found = isinstance(nest, ir.For) and products_in(nest, rows.variable, columns.variable, row_buffers)
        if found and all(each.store.buffers[0] in own and written.isdisjoint(each.value.buffers) for each in found):
            sweep[nest] = found
    return sweep


def _in_blocks(loop: ir.For, target: Target) -> ir.Body | None:
    if not (loop.generated and loop.independent and loop.start is ZERO and loop.work is None) or loop.stop.buffers:
        return None
    declared = [each.buffer for each in loop.body if isinstance(each, ir.Declare)]
    sweeps = {each: found for each in loop.body if (found := _sweep(each, loop, set(declared)))}
    ragged = any(n.buffers or loop.variable in n.variables for buffer in declared for n in buffer.shape)
    plain = all(isinstance(each, ir.Declare | ir.Store | ir.For) for each in loop.body)
    if not sweeps or ragged or not plain:
        return None
    stages: list[ir.Body] = [[]]
    for statement in loop.body:
        if statement in sweeps:
            stages += [[statement], []]
        elif not isinstance(statement, ir.Declare):
            stages[-1].append(statement)
    return _Blocks(loop, declared, [stage for stage in stages if stage], sweeps, target).loop()


class _Blocks:
    def __init__(
        self, row_loop: ir.For, declared: list[Buffer], stages: list[ir.Body], sweeps: dict[ir.Statement, Sweep],
        target: Target,
    ) -> None:  # fmt: skip
        self.row_loop, self.declared, self.stages, self.sweeps, self.target = row_loop, declared, stages, sweeps, target
        self.is_alone = len(stages) == 1 and not declared  # then threads may share the strips as well
        self.rows = self._cut_rows()
        uses = Counter(buffer for stage in stages for buffer in _touched(stage))
        lasting = {buffer for buffer in declared if uses[buffer] > 1}
        for statement in ir.every_statement(row_loop.body):  # the buffers of a tuple state share their indices
            if not lasting.isdisjoint(statement.written()):
                lasting.update(statement.written())
        self.saved = {buffer: self._for_block(buffer) for buffer in declared if buffer in lasting}

    def _right_size(self, columns: ir.Statement) -> Expr:
        assert isinstance(columns, ir.For)
        [first, *_] = next(iter(self.sweeps[columns].values()))
        return columns.stop * product(first.summed.values())

    def _shares(self, count: Expr, columns: ir.Statement, *, by_rows: bool) -> Expr:
        """A number of pieces that the threads can share evenly, if this is the side to divide among them."""
        assert isinstance(columns, ir.For)
        wanted = self._right_size(columns) * self.row_loop.stop > _SHARED_TERMS
        if self.is_alone:
            wanted &= self.row_loop.stop > columns.stop if by_rows else self.row_loop.stop <= columns.stop
        return select(wanted, rounded_up(count, ir.THREAD_COUNT), count) if by_rows or self.is_alone else count

    def _cut_rows(self) -> Cut:
        columns, extent = next(iter(self.sweeps)), self.row_loop.stop
        most = node("quotient", INT64, (self._right_size(columns), constant(_ELEMENTS_PER_ROW)))
        count = pieces_of(extent, apply("minimum", apply("maximum", most, _FEWEST_ROWS), _MOST_ROWS))
        count = self._shares(count, columns, by_rows=True)
        return Cut("block", self.row_loop.variable, extent, count, TILE_ROWS)

    def _for_block(self, buffer: Buffer) -> Buffer:
        shape = buffer.shape
        if len(shape) == 1 and not is_small(shape[0]):
            shape = (rounded_up(shape[0], _ALIGNED),)
        return Buffer(buffer.name, buffer.dtype, [self.rows.size, *shape], [0, *(k + 1 for k in buffer.order)])

    def _redirection(self, buffers: list[Buffer]) -> Substitution:
        return Substitution(
            loads={old: lambda *at, old=old: self.saved[old].load(self.rows.place, *at) for old in buffers}
        )

    def loop(self) -> ir.Body:
        body: ir.Body = [*map(ir.Declare, self.saved.values())]
        for number, stage in enumerate(self.stages):
            body += self._strips(stage[0], number) if stage[0] in self.sweeps else [self._each_row(stage, number)]
        return [*self.rows.naming, replace(self.rows.over_pieces(body, independent=True), lines=self.row_loop.lines)]

    def _each_row(self, body: ir.Body, stage: int) -> ir.For:
        """Registers stay registers, and are copied in and out. Longer rows are used in the block's own room."""
        touched, written = _touched(body), ir.buffers_written(body)
        earlier = ir.buffers_written(each for other in self.stages[:stage] for each in other)
        used = [buffer for buffer in self.declared if buffer in touched]
        moved = [buffer for buffer in used if buffer in self.saved and not all(map(is_small, buffer.shape))]
        opening: ir.Body = [ir.Declare(buffer) for buffer in used if buffer not in moved]
        closing: ir.Body = []
        for buffer in (each for each in used if each in self.saved and each not in moved):
            axes, saved = tuple(map(index.axis, buffer.shape)), self.saved[buffer]
            if buffer in earlier:
                value = saved.load(self.rows.place, *axes)
                opening.append(ir.Store((buffer,), buffer.locate(axes), (value,), None, axes, buffer.shape))
            if buffer in written:
                at = saved.locate((self.rows.place, *axes))
                closing.append(ir.Store((saved,), at, (buffer.load(*axes),), None, axes, buffer.shape))
        change = self._redirection(moved)

        def redirected(statement: ir.Statement) -> ir.Statement:
            statement = statement.map_expressions(change).map_blocks(lambda block: [*map(redirected, block)])
            if isinstance(statement, ir.Store) and statement.buffers[0] in moved:
                buffers = tuple(self.saved[buffer] for buffer in statement.buffers)
                return replace(statement, buffers=buffers, indices=(self.rows.place, *statement.indices))
            return statement

        loop = self.rows.within([*opening, *map(redirected, body), *closing], independent=True)
        return replace(loop, lines=self.row_loop.lines)

    def _strips(self, sweep: ir.Statement, stage: int) -> ir.Body:
        assert isinstance(sweep, ir.For)
        products = [each for found in self.sweeps[sweep].values() for each in found]
        panel = max(each.lanes(self.target)[1] for each in products)
        count = pieces_of(sweep.stop, _STRIP_BYTES // max(4, products[0].value.dtype.itemsize))
        columns = Cut("strip", sweep.variable, sweep.stop, self._shares(count, sweep, by_rows=False), panel)
        saved, place = self._redirection([*self.saved]), _destination(sweep, products)
        place = None if place is None else saved(place)
        kernels = {each: Kernel(each, self.rows, columns, saved, self.target, place) for each in products}
        body = [statement for kernel in kernels.values() for statement in kernel.statements()]
        if place is None:
            rest: ir.Body = []
            for statement in sweep.body:
                found = self.sweeps[sweep].get(statement)
                rest += [kernels[each].result() for each in found] if found else [statement]
            across = any(isinstance(each, ir.For) for each in rest)
            body.append(
                self._each_row(
                    [replace(sweep, body=rest, start=columns.start, stop=columns.stop, across=across)], stage
                )
            )
        loop = replace(columns.over_pieces(body, independent=self.is_alone), lines=sweep.lines)
        return _sizes_first([*columns.naming, loop])
