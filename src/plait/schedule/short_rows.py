"""Puts rows in lanes where they are short.

A row of 5 to 32 elements fills vectors badly, and each reduction over it ends with a sum across lanes. So a loop over
such rows gets a twin in which each lane has a row. Extents are known only at run time, when an estimate of both
costs decides.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from plait.fusion.costs import cost, is_small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.estimate import estimate
from plait.ir.expression import INT64, ONE, TRUE, ZERO, Expr, Variable, all_of, apply, constant, product, select, walk
from plait.ir.rewrite import Copier, Renaming, Substitution, substitute
from plait.schedule.loops import CACHE_LINE, RUN_BYTES, declared_in, has_loop, in_runs, variables_in
from plait.schedule.streams import as_one_block
from plait.schedule.tiles import pieces_of
from plait.schedule.vectors import native_lanes

_LONGEST = {0: 32, 1: 32, 2: 16}  # by the rank of the buffers that each lane needs
_TYPICAL = 6  # the twin is compiled if it would win by a margin at this extent
_PLACE = Variable("place", INT64, ZERO)
_LARGEST_BODY = 200  # instructions
# Relative times, fitted to sums, norms, argmax and softmax: starting a loop, and one element that a lane loads, stores
# or updates alone. Combining the lanes of a row's first sum overlaps with the next row; further ones wait for it.
_LOOP, _LOAD, _STORE, _UPDATE, _FIRST_FOLD, _FOLD = 5, 1, 2, 6, 7, 60
_WIDEST_STEP = 256  # bytes between rows; with 288, waiting for memory made the twin twice as slow as the original


def put_short_products_in_lanes(program: ir.Program, vector_bytes: int) -> ir.Program:
    """For loops that hold a contraction, before they are cut into blocks. The twin takes all rows or none."""
    aliases = Aliases(program)

    def split(loop: ir.For) -> ir.Body | None:
        holds_product = any(isinstance(each, ir.For) and each.across for each in loop.body)
        rows = _ShortRows.of(loop, vector_bytes, aliases) if holds_product and loop.start is ZERO else None
        if rows is None:
            return [loop]
        twin = replace(rows.twin(), tail=1)
        return [ir.If(rows.wins() & (loop.stop >= rows.lanes), [twin], [loop], lines=loop.lines)]

    return replace(program, body=_outermost(program.body, split))


def put_short_rows_in_lanes(program: ir.Program, vector_bytes: int) -> ir.Program:
    """For all other loops, inside the chunks of threads. The original takes the rows that whole vectors leave."""
    aliases = Aliases(program)

    def split(loop: ir.For) -> ir.Body | None:
        if loop.lanes > 1 or loop.across or (loop.start is not ZERO and loop.whole is None):
            return [loop]
        if (rows := _ShortRows.of(loop, vector_bytes, aliases)) is None:
            return None
        middle = Variable("short_rows", INT64, ZERO)
        whole_vectors = apply("bitwise_and", apply("maximum", loop.stop - loop.start, 0), -rows.lanes)
        if not rows.may_repeat():
            naming = ir.Let(middle, loop.start + select(rows.wins(), whole_vectors, 0))
            return [naming, replace(rows.twin(), stop=middle), replace(loop, start=middle)]
        # The last vector steps back, and does some rows again.
        vector, first = Variable("vector", INT64, ZERO), Variable("first_row", INT64, ZERO)
        body = [
            ir.Let(first, apply("minimum", loop.start + vector * rows.lanes, middle - rows.lanes)),
            replace(rows.twin(), start=first, stop=first + rows.lanes),
        ]
        return [
            ir.Let(middle, select(rows.wins() & (whole_vectors > 0), loop.stop, loop.start)),
            ir.For(body, vector, ZERO, pieces_of(middle - loop.start, rows.lanes), generated=True),
            replace(loop, start=middle),
        ]

    return replace(program, body=_outermost(program.body, split))


def _outermost(body: ir.Body, change: Callable[[ir.For], ir.Body | None]) -> ir.Body:
    result: ir.Body = []
    for statement in body:
        is_free = isinstance(statement, ir.For) and statement.generated and statement.work is None
        changed = change(statement) if is_free and isinstance(statement, ir.For) else None
        result += changed or [statement.map_blocks(lambda block: _outermost(block, change))]
    return result


def _placed(body: ir.Body, loops: tuple[ir.For, ...] = ()) -> Iterator[tuple[ir.Statement, tuple[ir.For, ...]]]:
    """Every statement with the loops around it."""
    for statement in body:
        yield statement, loops
        for block in statement.blocks():
            yield from _placed(block, (*loops, statement) if isinstance(statement, ir.For) else loops)


class _ShortRows:
    def __init__(self, loop: ir.For, vector_bytes: int, aliases: Aliases) -> None:
        self.loop, self.placed, self.own = loop, list(_placed(loop.body)), declared_in(loop.body)
        self.varying, self.changing = variables_in(loop), aliases.of_all(ir.buffers_written(loop.body))
        self.rows = [each.buffer for each, _ in self.placed if isinstance(each, ir.Declare)]
        extents = [each.stop for each, _ in self.placed if isinstance(each, ir.For)]
        extents += [extent for buffer in self.rows for extent in buffer.shape]
        self.extents = [extent for extent in dict.fromkeys(extents) if not is_small(extent)]
        self.native = native_lanes(loop, vector_bytes)
        self.lanes = min(64, self.native * max(len(loops) for _, loops in self.placed))
        self.longest = _LONGEST.get(max((sum(n is not ONE for n in each.shape) for each in self.rows), default=0), 0)
        self.staged = self._reused_rows()

    @classmethod
    def of(cls, loop: ir.For, vector_bytes: int, aliases: Aliases) -> _ShortRows | None:
        if not loop.independent or loop.stop.buffers or is_small(loop.stop) or not has_loop(loop.body):
            return None
        stores = []
        for each, loops in _placed(loop.body):
            is_plain = isinstance(each, ir.For) and each.generated and each.start is ZERO and each.work is None
            if not (is_plain or isinstance(each, ir.Declare | ir.Store | ir.If)) or len(loops) > 2:
                return None
            stores += [each] if isinstance(each, ir.Store) else []
        if not any(each.combiner for each in stores) or _instructions(stores) > _LARGEST_BODY:
            return None
        if not any(loop.variable in at.variables for each in stores for at in each.indices):
            return None
        rows = cls(loop, vector_bytes, aliases)
        if not rows.longest or any(n.buffers or not rows.varying.isdisjoint(n.variables) for n in rows.extents):
            return None
        typical = {name: _TYPICAL for extent in rows.extents for name in extent.variables}
        if not all(estimate(extent, typical) <= rows.longest for extent in rows.extents):
            return None
        along, across = (estimate(each, typical) for each in rows.costs())
        return rows if 2 * along > 3 * across else None

    def _is_strided(self, access: Expr) -> bool:
        if access.value in self.own or (
            self.loop.variable not in access.variables and self.own.isdisjoint(access.buffers)
        ):
            return False
        return slope(access.value.offset(access.args), self.loop.variable) is not constant(access.dtype.itemsize)

    def _row_of(self, load: Expr, loops: tuple[ir.For, ...]) -> tuple[tuple[Expr, Expr], Variable] | None:
        """The row that a load walks, as its element at `_PLACE` and its length, and the variable that walks it."""
        walking = [each for each in loops if each.variable in load.variables]
        if len(walking) != 1 or load.variables & self.varying != {self.loop.variable, walking[0].variable}:
            return None
        if not self._is_strided(load) or not self.changing.isdisjoint(load.buffers):
            return None
        return (substitute(load, {walking[0].variable: _PLACE}), walking[0].stop), walking[0].variable

    def _reused_rows(self) -> dict[tuple[Expr, Expr], Buffer]:
        """Rows that are read more than once are first copied into the lanes. One that may go unread stays."""
        if any(isinstance(each, ir.If) or not _is_unconditional(each) for each, _ in self.placed):
            return {}
        reads: Counter[tuple[Expr, Expr]] = Counter()
        for statement, loops in self.placed:
            reads.update({row[0]: len(loops) for load in ir.loads(statement) if (row := self._row_of(load, loops))})
        return {key: Buffer("row", key[0].dtype, [constant(self.longest)]) for key, count in reads.items() if count > 1}

    def costs(self) -> tuple[Expr, Expr]:
        """Of one vector of rows, with vectors along them and across them."""
        along, across = ZERO, sum((length * self.native * _LOAD for _, length in self.staged), ZERO)
        folds = ZERO
        for statement, loops in self.placed:
            wide = next((each for each in loops if each.across), None)
            wide = wide or next((each for each in loops[-1:] if not has_loop(each.body)), None)
            trips = product(each.stop for each in loops)
            vectors = product(pieces_of(each.stop, self.native) if each is wide else each.stop for each in loops)
            if isinstance(statement, ir.For):
                along, across = along + vectors * _LOOP, across + trips * _LOOP
            elif isinstance(statement, ir.Store):
                points, work = product(statement.extents), _instructions([statement]) // 2 + 1
                if (
                    statement.combiner
                    and wide
                    and wide is loops[-1]
                    and not any(wide.variable in at.variables for at in statement.indices)
                ):
                    folds += product(each.stop for each in loops[: loops.index(wide)]) * points * len(statement.buffers)
                along += vectors * points * work
                across += trips * points * (work + self.native * self._moves(statement, loops))
        along += ZERO if folds is ZERO else _FIRST_FOLD + (folds - 1) * (_FOLD if folds.is_constant else _FIRST_FOLD)
        along += _FIRST_FOLD * 2 * bool(self.staged)  # a second pass waits for the first one's result
        return along * self.native, across

    def _moves(self, store: ir.Store, loops: tuple[ir.For, ...]) -> int:
        loads = [load for load in ir.loads(store) if self._is_strided(load)]
        total = sum(_LOAD for load in loads if not ((row := self._row_of(load, loops)) and row[0] in self.staged))
        place = store.buffers[0].load(*store.indices)
        if store.indices and place.value not in self.own and self.loop.variable not in place.variables:
            return total + _UPDATE
        return total + _STORE * self._is_strided(place)

    def may_repeat(self) -> bool:
        """Whether a row that is done twice gives the same result."""
        stores = (each for each, _ in self.placed if isinstance(each, ir.Store) and each.buffers[0] not in self.own)
        read = {buffer for each, _ in self.placed for buffer in ir.buffers_read(each)} - self.own
        return self.changing.isdisjoint(read) and not any(each.combiner for each in stores)

    def wins(self) -> Expr:
        along, across = self.costs()
        near = all_of(apply("absolute", step) <= _WIDEST_STEP for step, _ in self._streams().values())
        return all_of(extent <= self.longest for extent in self.extents) & near & (across < along)

    def _streams(self) -> dict[Buffer, tuple[Expr, Expr]]:
        """For each array in which every lane walks its own row, the step between rows and where a row starts."""
        row, streams = self.loop.variable, {}
        for access in filter(self._is_strided, ir.accesses(self.loop.body)):
            offset = access.value.offset(access.args)
            step = None if offset.buffers else slope(offset, row)
            if step is not None and self.varying.isdisjoint(step.variables):
                streams[access.value] = step, substitute(offset, dict.fromkeys(self.varying - {row}, ZERO))
        return streams

    def _prefetches(self) -> ir.Body:
        """Lanes that each walk a row hide from the hardware that the rows follow one another."""
        result: ir.Body = []
        for buffer, (step, start) in self._streams().items():
            line, lines = Variable("line"), apply("right_shift", step * self.lanes, CACHE_LINE.bit_length() - 1)
            hint = ir.Prefetch(buffer, start + step * self.lanes + line * CACHE_LINE)
            result.append(ir.For([hint], line, ZERO, lines, generated=True))
        return result

    def twin(self) -> ir.For:
        body = self._prefetches()
        for (element, length), buffer in self.staged.items():
            place = index.axis(length, "j")
            fill = ir.Store((buffer,), (place,), (substitute(element, {_PLACE: place}),))
            copy = ir.For([fill], place, ZERO, length, generated=True)
            body += [ir.Declare(buffer), *in_runs(copy, RUN_BYTES // max(4, element.dtype.itemsize))]
        renaming = Renaming()
        for old in self.rows:
            if not old.size.is_constant:
                shape = [each if each.is_constant else constant(self.longest) for each in old.shape]
                renaming.add(old, Buffer(old.name, old.dtype, shape, old.order))
        body += map(renaming, self._sequential(self.loop.body, (), renaming.buffers))
        return replace(self.loop, body=Copier({}).body(body), across=True, lanes=self.lanes, tail=0)

    def _sequential(self, body: ir.Body, loops: tuple[ir.For, ...], bounded: dict[Buffer, Buffer]) -> ir.Body:
        def staged(buffer: Buffer, *at: Expr) -> Expr:
            row = self._row_of(buffer.load(*at), loops)
            return self.staged[row[0]].load(row[1]) if row and row[0] in self.staged else buffer.load(*at)

        change = Substitution(loads={key[0].value: partial(staged, key[0].value) for key in self.staged})
        result: ir.Body = []
        for each in body:
            if isinstance(each, ir.For):
                inner = self._sequential(each.body, (*loops, each), bounded)
                opening, loop, closing = as_one_block(replace(each, body=inner, independent=False, across=False))
                result += [*opening, loop, *closing]
            elif isinstance(each, ir.Declare):
                result.append(ir.Declare(bounded.get(each.buffer, each.buffer)))
            else:
                result.append(
                    each.map_expressions(change).map_blocks(lambda block: self._sequential(block, loops, bounded))
                )
        return result


def _instructions(stores: list[ir.Store]) -> int:
    return cost(value for store in stores for value in store.values)


def _is_unconditional(statement: ir.Statement) -> bool:
    guarded = any(each.op == "branch" for each in walk(statement.expressions()))
    return not guarded and not (isinstance(statement, ir.Store) and statement.where is not TRUE)
