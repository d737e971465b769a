"""Rewrites of whole loops: merging contiguous ones, tiling transposes, and spelling out runs of trips."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from plait.fusion.costs import cost, is_small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.expression import INT64, ZERO, Expr, Variable, apply, constant
from plait.ir.rewrite import Copier, Substitution, map_body

RUN_BYTES = 16  # neighbouring elements that the code generator loads at once for a lane
CACHE_LINE = 64
_TILE = 64
_BRIEF = 16  # instructions


def map_loops(program: ir.Program, change: Callable[[ir.For], ir.Body]) -> ir.Program:
    """Rewrites every `For`, inner ones first."""

    def visit(body: ir.Body) -> ir.Body:
        inner = (statement.map_blocks(visit) for statement in body)
        return [new for old in inner for new in (change(old) if isinstance(old, ir.For) else [old])]

    return replace(program, body=visit(program.body))


def only_inner_loop(loop: ir.For) -> ir.For | None:
    """The loop that is all of this one's body, if its extent is the same on every trip."""
    match loop.body:
        case [ir.For(work=None) as inner] if (
            loop.work is None
            and inner.start is ZERO
            and not inner.stop.buffers
            and loop.variable not in inner.stop.variables
        ):
            return inner
    return None


def is_straight(loop: ir.For) -> bool:
    return all(isinstance(each, ir.Store | ir.Declare) for each in loop.body)


def certain_parts(body: ir.Body) -> Iterator[Expr]:
    """What reads memory and is sure to be evaluated, up to the first statement that is not straight-line."""
    seen: set[Expr] = set()
    for statement in body:
        stack = list(statement.expressions())
        while stack:
            part = stack.pop()
            if part.buffers and part not in seen:
                seen.add(part)
                stack += part.args[:1] if part.op == "branch" else part.args
                yield part
        if not isinstance(statement, ir.Store | ir.Let | ir.Declare | ir.Prefetch):
            return


class Nest(NamedTuple):
    """Independent loops, each all of the last one's body, around straight-line statements."""

    loops: list[ir.For]

    @classmethod
    def of(cls, statement: ir.Statement) -> Nest | None:
        if not isinstance(statement, ir.For) or statement.work is not None or statement.start is not ZERO:
            return None
        loops = [statement]
        while (inner := only_inner_loop(loops[-1])) is not None:
            loops.append(inner)
        is_free = all(each.generated and each.independent and each.lanes == 1 for each in loops)
        return cls(loops) if is_free and not statement.stop.buffers and is_straight(loops[-1]) else None

    @property
    def innermost(self) -> ir.For:
        return self.loops[-1]

    def around(self, innermost: ir.For) -> ir.For:
        for outer in reversed(self.loops[:-1]):
            innermost = replace(outer, body=[innermost])
        return innermost


def declared_in(body: ir.Body) -> set[object]:
    return {each.buffer for each in ir.every_statement(body) if isinstance(each, ir.Declare)}


def variables_in(loop: ir.For) -> set[Variable]:
    statements = list(ir.every_statement([loop]))
    named = {each.variable for each in statements if isinstance(each, ir.Let | ir.For)}
    return named.union(*(each.axes for each in statements if isinstance(each, ir.Store)))


def own_indices(loop: ir.For, places: list[tuple[Expr, ...]]) -> set[tuple[int, Expr]]:
    """The indices, with their dimensions, that all the places have in common and that no two trips share."""
    varying = variables_in(loop)

    def is_own(position: Expr) -> bool:
        step = slope(position, loop.variable)
        moves = step is not None and step.is_constant and step.value != 0
        return moves and not position.buffers and position.variables & varying == {loop.variable}

    def is_in_own_piece(position: Expr) -> bool:
        ranges = [
            each for each in ir.every_statement(loop.body) if isinstance(each, ir.For) and each.variable is position
        ]
        size = slope(ranges[0].start, loop.variable) if ranges else None
        if size is None or size is ZERO or size.buffers or not varying.isdisjoint(size.variables):
            return False
        start = loop.variable * size
        return all(
            each.start is start and each.stop.op == "minimum" and each.stop.args[0] is start + size for each in ranges
        )

    common = ((k, at) for k, at in enumerate(places[0]) if all(other[k] is at for other in places))
    return {(k, at) for k, at in common if is_own(at) or is_in_own_piece(at)}


def has_loop(body: ir.Body) -> bool:
    return any(isinstance(statement, ir.For | ir.Loop) for statement in ir.every_statement(body))


def merge_contiguous_loops(program: ir.Program) -> ir.Program:
    """Where everything sees only i * m + j, one loop over n * m does, so a short last axis still fills vectors."""
    return map_loops(program, lambda loop: [merged(loop) or loop])


def merged(loop: ir.For) -> ir.For | None:
    inner = only_inner_loop(loop)
    if inner is None or not (loop.generated and inner.generated) or inner.across:
        return None
    i, j, stack, seen = loop.variable, inner.variable, [], set()
    for statement in ir.every_statement(inner.body):
        if isinstance(statement, ir.Store):
            stack += [statement.buffers[0].offset(statement.indices), *statement.values, statement.where]
        else:
            stack += statement.expressions()
    while stack:
        node = stack.pop()
        if node in seen or node.variables.isdisjoint((i, j)):
            continue
        seen.add(node)
        if node.op == "load":
            if not all(at.buffers or (slope(at, i) is not None and slope(at, j) is not None) for at in node.args):
                return None
            stack.append(node.value.offset(node.args))
        elif node.dtype == INT64 and (outer := slope(node, i)) is not None and (step := slope(node, j)) is not None:
            if outer is not step * inner.stop:
                return None
        else:
            stack += node.args
    extent = loop.stop * inner.stop
    variable = index.axis(extent, j.name)
    body = map_body(inner.body, Substitution({i: ZERO, j: variable}))
    return replace(inner, body=body, variable=variable, stop=extent, independent=loop.independent and inner.independent)


def tile_transposes(program: ir.Program) -> ir.Program:
    """Where the inner loop strides through an array that an outer one walks, both go tile by tile, so that each
    cache line is used up while it is still near.
    """
    return map_loops(program, lambda loop: [_in_tiles(loop) or loop])


def _in_tiles(loop: ir.For) -> ir.For | None:
    nest = [loop]
    while (inner := only_inner_loop(nest[-1])) is not None:
        nest.append(inner)
    last = nest[-1]
    if len(nest) < 2 or has_loop(last.body) or is_small(last.stop) or is_small(loop.stop):
        return None
    if not all(each.generated and each.independent and each.start is ZERO for each in nest):
        return None

    def is_transposed(access: Expr) -> bool:
        outer, step = (slope(access.value.offset(access.args), each.variable) for each in (loop, last))
        return (
            outer is not None and step is not None and outer.is_constant and outer is not ZERO and not step.is_constant
        )

    if not (transposed := list(filter(is_transposed, ir.accesses(last.body)))):
        return None
    tiles = [index.axis(index.divide(each.stop + _TILE - 1, _TILE)[0], "tile") for each in (loop, last)]
    rows, columns = (
        replace(
            cut,
            body=last.body,
            start=tile * _TILE,
            stop=apply("minimum", tile * _TILE + _TILE, cut.stop),
            whole=cut.stop,
        )
        for cut, tile in zip((loop, last), tiles)
    )
    size = min(access.dtype.itemsize for access in transposed)
    is_brief = cost(expression for each in last.body for expression in each.expressions()) <= _BRIEF
    runs = in_runs(rows, RUN_BYTES // size if size >= 4 and is_brief else 1)
    body: ir.Body = [replace(each, body=[replace(columns, body=each.body)]) for each in runs]
    across = replace(last, body=body, variable=tiles[1], stop=index.divide(last.stop + _TILE - 1, _TILE)[0])
    for middle in reversed(nest[1:-1]):
        across = replace(middle, body=[across])
    return replace(loop, body=[across], variable=tiles[0], stop=index.divide(loop.stop + _TILE - 1, _TILE)[0])


def in_runs(loop: ir.For, length: int) -> list[ir.For]:
    """The loop with `length` trips spelled out in each, so that neighbouring loads can be one, and then the rest."""
    count = apply("right_shift", apply("maximum", loop.stop - loop.start, 0), length.bit_length() - 1)
    run = Variable(loop.variable.name, INT64, ZERO)
    body = [
        each for k in range(length) for each in Copier({loop.variable: loop.start + run * length + k}).body(loop.body)
    ]
    rest = replace(loop, start=loop.start + count * length, whole=loop.stop)
    return [replace(loop, body=body, variable=run, start=ZERO, stop=count), rest] if length > 1 else [loop]


def prefetch_columns(program: ir.Program) -> ir.Program:
    """A transpose that is not tiled misses the cache on a whole column at once, every few rows, and the hardware cannot
    guess. So each row asks for its share of the next column of lines.
    """
    return map_loops(program, lambda loop: [replace(loop, body=[_with_next_column(each, loop) for each in loop.body])])


def _with_next_column(inner: ir.Statement, rows: ir.For) -> ir.Statement:
    if not (isinstance(inner, ir.For) and inner.lanes > 1 and rows.generated and is_straight(inner)):
        return inner
    if inner.whole is not None:  # a tile
        return inner
    hints: ir.Body = []
    for load in (each for each in certain_parts(inner.body) if each.op == "load" and len(each.buffers) == 1):
        offset, size = load.value.offset(load.args), load.dtype.itemsize
        step = slope(offset, inner.variable)
        if step is not None and not step.is_constant and slope(offset, rows.variable) is constant(size):
            lane = apply("bitwise_and", rows.variable, min(inner.lanes, CACHE_LINE // size) - 1)
            hints.append(ir.Prefetch(load.value, offset + step * lane + CACHE_LINE))
    return replace(inner, body=[*hints, *inner.body]) if hints else inner
