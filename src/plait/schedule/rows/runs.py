"""Gives each lane a row, where a repeated kernel's sparse rows are copies of one another moved along by one column.

Banded matrices, and those of finite differences and elements on grids, consist of runs of such rows. Within a run
nothing is gathered, only the first row's indices are read, and no sum crosses lanes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from plait.fusion.costs import cost
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.chunks import segment_start
from plait.ir.combiner import ADD, ANY
from plait.ir.expression import BOOL, FALSE, INT64, ZERO, Expr, Variable, apply, cast, select, serials, walk
from plait.ir.rewrite import Copier, map_body, replacing, substitute
from plait.schedule.rows.inspections import Inspector, improving_rows, starting_at, with_inspections
from plait.schedule.vectors import native_lanes

_VECTOR_BYTES = 32  # values are loaded one by one, so wider vectors only leave more of each run over
_COUNT = np.dtype(np.uint8)
_RUNS_AHEAD, _LINES_AROUND_A_RUN = 3, ((-16, 0), (-128, -64, 0, 64))  # in bytes, of pointers and of indices
_LARGEST_BODY = 100  # instructions


def put_shifted_rows_in_lanes(program: ir.Program) -> ir.Program:
    return with_inspections(program, improving_rows(_by_runs))


def _by_runs(loop: ir.For, inspector: Inspector) -> ir.Body | None:
    rows = _Rows.of(loop)
    if rows is None or not inspector.is_steady(rows.column.buffers, [rows.count]):
        return None
    key = substitute(rows.column, {loop.variable: ZERO, rows.entry: ZERO}), rows.count
    following, has_runs = inspector.once(key, rows.inspection)
    return [ir.If(has_runs.load(), rows.by_runs(following), [loop], lines=loop.lines)]


@dataclass(frozen=True)
class _Rows:
    """A loop over rows, whose inner loops sum over the entries. `column` is the one index that they gather by."""

    loop: ir.For
    start: Expr
    entry: Variable
    column: Expr

    @classmethod
    def of(cls, loop: ir.For) -> _Rows | None:
        statements = list(ir.every_statement(loop.body))
        inner = [each for each in statements if isinstance(each, ir.For)]
        start = segment_start(inner[0].stop, loop.variable) if inner else None
        if start is None or start.op not in ("cast", "load") or start.variables != {loop.variable}:
            return None
        if loop.whole is None and loop.start is not ZERO:
            return None
        if not all(each in loop.body and each.stop is inner[0].stop and each.start is ZERO for each in inner):
            return None
        if not all(map(_suits_lanes, statements)) or any(_stores_entries(each) for each in inner):
            return None
        if cost(expression for each in statements for expression in each.expressions()) > _LARGEST_BODY:
            return None
        entry = inner[0].variable
        columns = {substitute(column, {each.variable: entry}) for each in inner for column in _columns(each, start)}
        return cls(loop, start, entry, columns.pop()) if len(columns) == 1 else None

    @property
    def count(self) -> Expr:
        return self.loop.stop if self.loop.whole is None else self.loop.whole

    def _start_of(self, row: Expr) -> Expr:
        return substitute(self.start, {self.loop.variable: row})

    def _length_of(self, row: Expr) -> Expr:
        return self._start_of(row + 1) - self._start_of(row)

    def _column_of(self, row: Expr, entry: Expr) -> Expr:
        return substitute(self.column, {self.loop.variable: row, self.entry: entry})

    def inspection(self) -> tuple[ir.Body, ir.Body, tuple[Buffer, Buffer]]:
        """Finds how many rows follow each in its run, and whether most have one. The lengths alone often say no."""
        [pointers] = self.start.buffers
        following, has_runs = Buffer("rows_following", _COUNT, [pointers.size]), Buffer("has_runs", BOOL)
        alike, differs, run = Buffer("alike", INT64), Buffer("differs", BOOL), Buffer("run", INT64)
        pairs = apply("maximum", self.count - 1, 0)

        def over_pairs(row: Variable, body: ir.Body, *, independent: bool = True) -> ir.For:
            return ir.For(body, row, ZERO, pairs, independent, generated=True)

        def is_as_long(row: Expr) -> Expr:
            return apply("equal", self._length_of(row), self._length_of(row + 1))

        row = index.axis(pairs)
        lengths = over_pairs(row, [ir.Store((alike,), (), (cast(is_as_long(row), INT64),), ADD)])
        row, entry = index.axis(pairs), Variable("j", INT64, ZERO)
        moved = apply("not_equal", self._column_of(row + 1, entry) - self._column_of(row, entry), 1)
        comparing = ir.For([ir.Store((differs,), (), (moved,), ANY)], entry, ZERO, self._length_of(row), True, True)
        columns = over_pairs(
            row,
            [
                *starting_at(differs, ~is_as_long(row)),
                ir.If(is_as_long(row), [comparing]),
                ir.Store((following,), (row,), (cast(~differs.load(), _COUNT),)),
                ir.Store((alike,), (), (cast(~differs.load(), INT64),), ADD),
            ],
        )
        step = index.axis(pairs)
        longer = apply("minimum", run.load() + 1, np.iinfo(_COUNT).max)
        backwards: ir.Body = [
            ir.Store((run,), (), (select(cast(following.load(pairs - 1 - step), BOOL), longer, 0),)),
            ir.Store((following,), (pairs - 1 - step,), (cast(run.load(), _COUNT),)),
        ]
        most = alike.load() * 3 > self.count * 2
        closely = [
            ir.Store((alike,), (), (ZERO,)),
            columns,
            *starting_at(run, ZERO),
            ir.Store((following,), (pairs,), (cast(ZERO, _COUNT),)),
            over_pairs(step, backwards, independent=False),
            ir.Store((has_runs,), (), (most,)),
        ]
        body = [*starting_at(alike, ZERO), lengths, ir.If(most, closely)]
        return [ir.Declare(following), *starting_at(has_runs, FALSE)], body, (following, has_runs)

    def by_runs(self, following: Buffer) -> ir.Body:
        """Whole vectors of each run's rows, and then the rest of them one by one."""
        loop, lanes = self.loop, max(2, native_lanes(self.loop, _VECTOR_BYTES))
        cursor, label = Buffer("row", INT64), next(serials)
        first, count, middle, base, length = (
            Variable(name, INT64, ZERO) for name in ("first_row", "run_length", "last_vector", "first_entry", "length")
        )
        along = loop.variable - first
        known = {self.start: base + along * length, self._start_of(loop.variable + 1): base + (along + 1) * length}
        for inner in (each for each in loop.body if isinstance(each, ir.For)):
            column = self._column_of(loop.variable, inner.variable)
            known[column] = replacing({self.start: base})(column) + along
        in_order = [replace(each, independent=False) if isinstance(each, ir.For) else each for each in loop.body]
        vectors = replace(loop, body=map_body(in_order, replacing(known)), start=first, stop=middle)
        last_row, last_entry = Buffer("last_run", INT64), Buffer("last_entry", INT64)
        step: ir.Body = [
            ir.Let(first, cursor.load()),
            ir.If(first >= loop.stop, [ir.Jump(label)]),
            ir.Let(count, apply("minimum", cast(following.load(first), INT64) + 1, loop.stop - first)),
            ir.Let(middle, first + apply("bitwise_and", count, -lanes)),
            ir.Let(base, self._start_of(first)),
            ir.Let(length, self._length_of(first)),
            ir.If(count >= lanes, self._prefetches({last_row: first, last_entry: base})),
            Copier({}).statement(replace(vectors, across=True, lanes=lanes, tail=0)),
            Copier({}).statement(replace(loop, body=in_order, start=middle, stop=first + count, independent=False)),
            ir.Store((cursor,), (), (first + count,)),
        ]
        cells = [each for cell in (cursor, last_row, last_entry) for each in starting_at(cell, loop.start)]
        return [*cells, ir.Block([ir.Loop(step, generated=True)], label)]

    def _prefetches(self, places: dict[Buffer, Expr]) -> ir.Body:
        """The few pointers and indices that are read lie too far apart for the hardware, but runs recur evenly."""
        result: ir.Body = []
        arrays = [*self.start.buffers, *(self.column.buffers - self.start.buffers)]
        for array, (last, place), shifts in zip(arrays, places.items(), _LINES_AROUND_A_RUN):
            ahead = array.offset([place + (place - last.load()) * _RUNS_AHEAD])
            result += [*(ir.Prefetch(array, ahead + shift) for shift in shifts), ir.Store((last,), (), (place,))]
        return result


def _suits_lanes(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Declare):
        return statement.buffer.size.is_constant
    return isinstance(statement, ir.Store | ir.If) or (isinstance(statement, ir.For) and statement.generated)


def _stores_entries(inner: ir.For) -> bool:
    work = (each for each in inner.body if not isinstance(each, ir.Declare))
    return not all(isinstance(each, ir.Store) and not each.indices for each in work)


def _columns(inner: ir.For, start: Expr) -> set[Expr]:
    """The indices that the loop loads for each entry and gathers by. One under a condition may not be there to load."""
    roots = [expression for each in inner.body for expression in each.expressions()]
    if any(each.op == "branch" for each in walk(roots)):
        return set()
    places = walk(place for each in walk(roots) if each.op == "load" for place in each.args)
    loaded = ((each, each.args[0] if each.op == "cast" else each) for each in places if each.dtype == INT64)
    return {each for each, load in loaded if load.op == "load" and load.args == (start + inner.variable,)}
