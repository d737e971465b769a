"""Spares the trips of a reduction from each loading and storing its result."""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, TRUE, ZERO, Expr, Variable, apply, walk
from plait.ir.rewrite import Copier, replacing
from plait.schedule.loops import declared_in, has_loop, map_loops, variables_in

_ROWS_AT_ONCE = 4
_CHEAP = 8  # instructions a term, beyond which loads and stores no longer matter
_PICKING = 48  # instructions that may go with a gathered row, to find it and to use its sum


def accumulate_in_registers(program: ir.Program) -> ir.Program:
    """The element that every trip of an innermost loop combines into becomes a register, which lanes can share."""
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


class _FourRows:
    """Trips in groups of four. Rows past the end repeat the last one, so there is no second loop to compile. Only the
    entries of a sparse row get one, as each has too little work to pay for those tests.
    """

    def __init__(self, loop: ir.For) -> None:
        self.loop, self.group = loop, Variable(loop.variable.name, INT64, ZERO)
        self.has_rest = bool(loop.stop.buffers)
        self.wanted = [loop.start + self.group * _ROWS_AT_ONCE + number for number in range(_ROWS_AT_ONCE)]
        self.rows = [Variable(loop.variable.name, INT64, ZERO) for _ in self.wanted]
        self.exist = [TRUE, *(TRUE if self.has_rest else row < loop.stop for row in self.wanted[1:])]

    def around(self, body: ir.Body) -> ir.Body:
        loop, spare = self.loop, 0 if self.has_rest else _ROWS_AT_ONCE - 1
        places = [at if self.has_rest else apply("minimum", at, loop.stop - 1) for at in self.wanted]
        count = apply("right_shift", loop.stop - loop.start + spare, _ROWS_AT_ONCE.bit_length() - 1)
        names = map(ir.Let, self.rows, places)
        groups = replace(loop, body=[*names, *body], variable=self.group, start=ZERO, stop=count)
        rest = replace(loop, start=loop.start + apply("maximum", count, 0) * _ROWS_AT_ONCE)
        return [groups, Copier({}).statement(rest)] if self.has_rest else [groups]


def take_rows_in_fours(program: ir.Program) -> ir.Program:
    """A reduction along rows serves four of them with each load of a vector that they share. So does one for each entry
    of a sparse row.
    """
    aliases = Aliases(program)
    return map_loops(program, lambda loop: _along_rows(loop, aliases) or [loop])


def _along_rows(loop: ir.For, aliases: Aliases) -> ir.Body | None:
    loops = [each for each in loop.body if not isinstance(each, ir.Declare | ir.Store)]
    if not (loop.generated and loop.independent and loop.lanes == 1 and loop.work is None) or loop.across:
        return None
    match loops:
        case [ir.For([ir.Store(indices=(), combiner=combiner) as store], generated=True, work=None) as inner] if (
            combiner
        ):
            own, bounds = declared_in(loop.body), (inner.start, inner.stop)
        case _:
            return None
    if any(each.buffers or loop.variable in each.variables for each in bounds) or not own.issuperset(store.buffers):
        return None
    streams = [load for load in ir.loads(store) if inner.variable in load.variables]
    gathered = [load for load in streams if len(load.buffers) > 1]
    values = [value for each in ir.every_statement(loop.body) if isinstance(each, ir.Store) for value in each.values]
    picks_rows = not any(at.buffers and inner.variable in at.variables for load in gathered for at in load.args)
    if gathered and loop.stop.buffers and picks_rows:
        is_worthwhile = cost(store.values) <= _CHEAP * len(gathered) and cost(values) <= _PICKING
    else:
        varying = {loop.variable in load.variables for load in streams if load not in gathered}
        is_worthwhile = varying == {False, True} and cost(values) <= _CHEAP
    if not is_worthwhile or not loop.stop.buffers.isdisjoint(aliases.of_all(ir.buffers_written(loop.body))):
        return None
    four, common = _FourRows(loop), _same_for_all_rows(loop, aliases)
    copiers = [Copier({loop.variable: row}) for row in four.rows]
    body: ir.Body = []
    for statement in loop.body:
        if statement is inner:
            naming, term = _with_named_rows(store, gathered if picks_rows else [])
            body += [each for copier in copiers for each in copier.body(naming)]
            body.append(replace(inner, body=[copier.statement(term) for copier in copiers]))
        elif common.intersection(statement.written() or declared_in([statement])):
            body.append(statement)
        else:
            for copier, exists in zip(copiers, four.exist):
                copy = copier.statement(statement)
                body.append(copy if exists is TRUE or own.issuperset(statement.written()) else ir.If(exists, [copy]))
    return four.around(body)


def _with_named_rows(store: ir.Store, gathered: list[Expr]) -> tuple[ir.Body, ir.Statement]:
    """Loads the index of each gathered row before the loop along it. One under a condition may not be there."""
    if any(each.op == "branch" for each in walk(store.values)):
        return [], store
    names = {at: Variable("row") for load in gathered for at in load.args if any(each.shape for each in at.buffers)}
    return [*map(ir.Let, names.values(), names)], store.map_expressions(replacing(names))


def _same_for_all_rows(loop: ir.For, aliases: Aliases) -> set[object]:
    """The registers that are set once, to what does not depend on the row."""
    written = [buffer for each in ir.every_statement(loop.body) for buffer in each.written()]
    own, changing = declared_in(loop.body), aliases.of_all(written)
    return {
        each.buffers[0]
        for each in loop.body
        if isinstance(each, ir.Store) and each.buffers[0] in own and written.count(each.buffers[0]) == 1
        if loop.variable not in ir.variables_read(each) and changing.isdisjoint(ir.buffers_read(each))
        if len(each.buffers) == 1 and not each.indices
    }
