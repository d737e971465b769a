"""Rewrites of loop nests that give the GPU enough threads, or let their accesses coalesce."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait.gpu.analysis import (
    Analysis,
    bound_in,
    counted,
    is_exclusive,
    is_known,
    loaded_in,
    loops_in,
    stores_in,
    trips,
)
from plait.gpu.spreading import unflatten
from plait.gpu.statements import WARP, Stride, ceiling
from plait.gpu.teams import start_sums
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, TRUE, ZERO, Expr, Variable, apply, constant, node, product, walk
from plait.ir.rewrite import Copier, Substitution, map_body

COLUMN_THREADS = 1 << 18
_FEWEST_ROWS = 16  # in a thread's part of a column


def around(loops: list[ir.For], body: ir.Body) -> ir.For:
    for loop in reversed(loops):
        body = [replace(loop, body=body)]
    assert isinstance(body[0], ir.For)
    return body[0]


def distributed(analysis: Analysis, loop: ir.For) -> ir.Body | None:
    """Gives each nest in a batch loop its own copy of that loop, so that threads can span both.

    The arrays that pass from one nest to the next get the loop's axis back.
    """
    inner = [each for each in loop.body if isinstance(each, ir.For)]
    declared = [each.buffer for each in loop.body if isinstance(each, ir.Declare)]
    deep = any(analysis.memory_written([each]) for nest in inner for each in loops_in(nest.body) if each.independent)
    if not (loop.generated and deep and 1 < len(loop.body) == len(inner) + len(declared) and loop.start is ZERO):
        return None
    if not all(b.shape and b not in analysis.handled and is_known(b.size, {loop.variable}) for b in declared):
        return None
    wider = {b: Buffer(b.name, b.dtype, [trips(loop), *b.shape], [0, *(k + 1 for k in b.order)]) for b in declared}
    loads = Substitution(loads={old: lambda *at, new=new: new.load(loop.variable, *at) for old, new in wider.items()})

    def widen(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Store) and statement.buffers[0] in wider:
            buffers = tuple(wider[buffer] for buffer in statement.buffers)
            statement = replace(statement, buffers=buffers, indices=(loop.variable, *statement.indices))
        return statement.map_expressions(loads).map_blocks(lambda block: list(map(widen, block)))

    nests = (Copier({}).statement(replace(loop, body=[widen(each)])) for each in inner)
    return [*map(ir.Declare, wider.values()), *nests]


def in_columns(analysis: Analysis, loop: ir.For) -> ir.Body | None:
    """Where some loops of a nest all combine into the same elements, a thread takes one element and a part of those
    loops, and sums in a register. A second kernel combines the parts.
    """
    nest = analysis.nest(loop, lambda inner: inner.independent)
    body = nest[-1].body
    stores = [each for each in stores_in(body) if each.combiner and not analysis.is_register(each.buffers[0])]
    stores = [each for each in stores if not all(is_exclusive(outer, each) for outer in nest)]
    if not stores or analysis.sums(loop) is None or not all(each in body for each in stores):
        return None
    kept = [each for each in nest if is_exclusive(each, stores[0])]
    summed = [each for each in nest if each not in kept]
    unknown, targets = bound_in(body) | {each.variable for each in summed}, {b for s in stores for b in s.buffers}
    others = loaded_in(body) | {b for each in stores_in(body) if each not in stores for b in each.buffers}
    if not kept or not others.isdisjoint(analysis.aliases.of_all(targets)):
        return None
    if not all(is_known(at, unknown) for store in stores for at in store.indices):
        return None

    rows, columns = (product(map(trips, loops)) for loops in (summed, kept))
    count = Variable("parts", INT64, ZERO)
    most = node("quotient", INT64, (constant(COLUMN_THREADS), columns)) + 1
    part, row = index.axis(count, "part"), Variable("row", INT64, ZERO)
    at = (part, *(each.variable - each.start for each in kept))
    totals = {store: tuple(Buffer("total", b.dtype) for b in store.buffers) for store in stores}
    arrays = {b: Buffer("by_part", b.dtype, [count, *map(trips, kept)]) for own in totals.values() for b in own}
    sums = {totals[store]: store.combiner for store in stores if store.combiner}
    summing = [replace(each, buffers=totals[each], indices=()) if each in stores else each for each in body]
    first: ir.Body = [
        *start_sums(sums),
        Stride([*unflatten(row, summed), *summing], row, part, rows, step=count, lines=loop.lines),
        *(ir.Store((array,), at, (total.load(),)) for total, array in arrays.items()),
    ]
    order = [each for each in nest if each in kept or each is summed[-1]]
    loops = [counted(count, [], part, loop) if each is summed[-1] else each for each in order]
    gather: ir.Body = [ir.Store(own, (), tuple(arrays[b].load(*at) for b in own), sums[own]) for own in sums]
    second: ir.Body = [
        *start_sums(sums),
        counted(count, gather, part, loop),
        *(replace(store, values=tuple(total.load() for total in own)) for store, own in totals.items()),
    ]
    return [
        ir.Let(count, apply("minimum", ceiling(rows, _FEWEST_ROWS), most)),
        *map(ir.Declare, arrays.values()),
        around(loops, first),
        ir.If(count > 0, [Copier({}).statement(around([replace(each, across=False) for each in kept], second))]),
    ]


def in_tiles(analysis: Analysis, loop: ir.For) -> ir.For | None:
    """What the innermost loop would load with a stride goes through a tile, which a team fills along the rows."""
    nest = analysis.nest(loop)
    last = nest[-1]
    straight = all(isinstance(each, ir.Store | ir.Let | ir.Declare) for each in last.body)
    if not straight or any(each.op == "branch" for s in last.body for each in walk(s.expressions())):
        return None
    written, inner = analysis.aliases.of_all(ir.buffers_written(last.body)), bound_in(last.body)

    def is_transposed(load: Expr, outer: ir.For) -> bool:
        along, step = (slope(load.value.offset(load.args), each.variable) for each in (outer, last))
        plain = load.value not in written and all(is_known(at, inner) for at in load.args)
        return plain and along is constant(load.dtype.itemsize) and step is not None and not step.is_constant

    loads = dict.fromkeys(load for each in last.body for load in ir.loads(each))
    for outer in nest[:-1]:
        if staged := [load for load in loads if is_transposed(load, outer)]:
            return _tiled(nest, outer, staged)
    return None


def _tiled(nest: list[ir.For], outer: ir.For, staged: list[Expr]) -> ir.For:
    side, last = constant(WARP), nest[-1]
    tiles = {each: counted(n := ceiling(trips(each), WARP), [], index.axis(n, "tile"), each) for each in (outer, last)}
    # One more column puts the elements of a column in different banks of shared memory.
    buffers = {load: Buffer(f"{load.value.name}_tile", load.dtype, [side, side + 1]) for load in staged}
    down, along, cell = index.axis(side), index.axis(side), index.axis(side * side)

    def over_tile(body: ir.Body, slow: Variable, fast: Variable) -> ir.Statement:
        """A cell beyond the edge is filled from the last one, since a load with a condition would not be made early."""
        row, column = (each.start + tiles[each].variable * WARP + at for each, at in ((outer, down), (last, along)))
        inside = (row < outer.stop) & (column < last.stop)
        if body is fill:
            row, column, inside = apply("minimum", row, outer.stop - 1), apply("minimum", column, last.stop - 1), TRUE
        named = [ir.Let(outer.variable, row), ir.Let(last.variable, column), *body]
        within = [ir.Let(slow, apply("right_shift", cell, WARP.bit_length() - 1)), ir.Let(fast, cell & WARP - 1)]
        return Copier({}).statement(counted(side * side, [*within, ir.If(inside, named)], cell, last))

    def redirect(buffer: Buffer) -> Callable[..., Expr]:
        return lambda *at: buffers[load].load(along, down) if (load := buffer.load(*at)) in buffers else load

    fill: ir.Body = [ir.Store((tile,), (along, down), (load,)) for load, tile in buffers.items()]
    use = map_body(last.body, Substitution(loads={load.value: redirect(load.value) for load in staged}))
    body = [*map(ir.Declare, buffers.values()), over_tile(fill, along, down), over_tile(use, down, along)]
    return around([tiles.get(each, each) for each in nest], body)
