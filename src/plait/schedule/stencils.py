"""Recognises a loop whose steps make new versions of arrays, each row from the rows near it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from plait.fusion.costs import is_small
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import ZERO, Expr, apply
from plait.ir.rewrite import Copier
from plait.schedule.loops import declared_in, variables_in

_FURTHEST = 4  # rows
_MOST_STAGES = 12


class Version(NamedTuple):
    """What the step so many steps ago made of an array."""

    array: Buffer
    age: int


@dataclass
class Stage:
    """A loop over rows, or work on the one row `row`. `versions` says what each changing buffer is at this point.

    It `reads` and `writes` so many rows away at most.
    """

    statement: ir.Statement
    row: Expr
    versions: dict[Buffer, Version]
    reads: int
    writes: int

    def at(self, row: Expr) -> tuple[Expr, ir.Body]:
        """Whether it has work on a row, and that work."""
        loop = self.statement
        if isinstance(loop, ir.For) and loop.variable is self.row:
            return (row >= 0) & (row < loop.stop), [ir.Let(loop.variable, row), *loop.body]
        return apply("equal", row, self.row), [loop]


@dataclass
class Stencil:
    """`carried` says what each reference holds as a step begins. A stage's row needs none further off than `reach`."""

    loop: ir.For
    arrays: list[Buffer]
    carried: dict[Buffer, Version]
    scalars: ir.Body
    stages: list[Stage]
    reach: int

    @property
    def rows(self) -> Expr:
        return _rows_of(next(iter(self.carried)))

    @classmethod
    def of(cls, loop: ir.For, aliases: Aliases) -> Stencil | None:
        carried = _carried_versions(loop.body) if loop.start is ZERO and not loop.stop.buffers else None
        if not carried:
            return None
        arrays = [each.buffer for each in loop.body if isinstance(each, ir.Declare)]
        rows, varying = _rows_of(next(iter(carried))), variables_in(loop)
        if not all(_is_grid(each, rows) and varying.isdisjoint(each.size.variables) for each in arrays):
            return None
        changing, versions = aliases.of_all([*arrays, *carried]), dict(carried)
        scalars, stages = ir.Body(), list[Stage]()
        for each in loop.body:
            if isinstance(each, ir.Declare):
                versions[each.buffer] = Version(each.buffer, 0)
            elif isinstance(each, ir.Bind):
                versions |= {at: versions[window.buffer] for at, window in zip(each.references, each.operands)}
            elif isinstance(each, ir.Let) and changing.isdisjoint(each.value.buffers):
                scalars.append(each)
            elif found := _stages(each, dict(versions), changing):
                stages += found
            else:
                return None
        reach = max((each.reads for each in stages), default=0) + max((each.writes for each in stages), default=0)
        if not 0 < reach <= _FURTHEST or len(stages) > _MOST_STAGES:
            return None
        return cls(loop, arrays, carried, scalars, stages, reach)


def _rows_of(buffer: Buffer) -> Expr:
    return buffer.shape[buffer.order[0]]


def _is_grid(buffer: Buffer, rows: Expr) -> bool:
    is_wide = len(buffer.shape) > 1 and not buffer.size.is_constant
    return is_wide and not is_small(rows) and (_rows_of(buffer) - rows).is_constant


def _carried_versions(body: ir.Body) -> dict[Buffer, Version] | None:
    """Follows the bindings back from the end of a step, until each reference is seen to hold an array that one made."""
    sources: dict[Buffer, Buffer] = {}
    for bind in (each for each in body if isinstance(each, ir.Bind)):
        pairs = list(zip(bind.references, bind.operands))
        for reference, window in pairs:
            source = window.buffer
            is_whole = window.is_whole and source.is_dense
            if not is_whole or (reference.shape, reference.strides) != (source.shape, source.strides):
                return None
            if reference.order != source.order or len(source.shape) < 2:
                return None
        sources |= {reference: sources.get(window.buffer, window.buffer) for reference, window in pairs}
    made, result = {each.buffer for each in body if isinstance(each, ir.Declare)}, {}
    for reference, source in sources.items():
        result[reference] = Version(source, 1) if source in made else Version(sources.get(source, source), 2)
    is_known = all(each.array in made for each in result.values()) and len(set(result.values())) == len(result)
    is_level = len({_rows_of(each) for each in result}) == 1
    return result if is_known and is_level else None


def _stages(statement: ir.Statement, versions: dict[Buffer, Version], changing: set[Buffer]) -> list[Stage]:
    """Opposite edges are often set in one loop, which is then taken apart again."""
    if (whole := _stage(statement, versions, changing)) is not None:
        return [whole]
    if not isinstance(statement, ir.For) or not all(isinstance(each, ir.Store) for each in statement.body):
        return []
    parts = [
        _stage(Copier({}).statement(replace(statement, body=[each])), versions, changing) for each in statement.body
    ]
    return [each for each in parts if each is not None] if all(parts) else []


def _stage(statement: ir.Statement, versions: dict[Buffer, Version], changing: set[Buffer]) -> Stage | None:
    """It may write only what this step has made."""
    inside = list(ir.every_statement([statement]))
    if not all(isinstance(each, ir.Declare | ir.Store | ir.If | ir.For) for each in inside):
        return None
    if not all(each.generated and each.independent for each in inside if isinstance(each, ir.For)):
        return None
    own = declared_in([statement])
    stores = [each for each in inside if isinstance(each, ir.Store) and each.buffers[0] not in own]
    if not stores or not all(len(each.buffers) == 1 and each.buffers[0] in versions for each in stores):
        return None
    if any(versions[each.buffers[0]].age for each in stores):
        return None
    first = stores[0].indices[stores[0].buffers[0].order[0]]
    varying = set().union(*(each.axes for each in inside if isinstance(each, ir.Store)))
    varying.update(each.variable for each in inside if isinstance(each, ir.For))
    row = statement.variable if isinstance(statement, ir.For) and statement.variable in first.variables else first
    if row.buffers or (not varying.isdisjoint(row.variables) and row is not getattr(statement, "variable", None)):
        return None
    distances: dict[Expr, int] = {}
    for access in (each for each in ir.accesses([statement]) if each.value in changing):
        distance = access.args[access.value.order[0]] - row if access.value in versions else None
        if distance is None or not distance.is_constant:
            return None
        distances[access] = abs(distance.value)
    writes = max(distances[each.buffers[0].load(*each.indices)] for each in stores)
    return Stage(statement, row, versions, max(distances.values()), writes)
