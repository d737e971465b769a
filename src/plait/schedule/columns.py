"""Reductions down the columns of an array, where the rows follow one another in memory.

Nests in which each column needs only itself share one loop over strips of columns. A softmax down the first axis then
stays in cache, and threads need no private copies. Within a nest, a few rows are combined in registers at a time.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.estimate import estimate
from plait.ir.expression import INT64, ONE, ZERO, Expr, Variable, apply, cast, constant, node, product, select, walk
from plait.ir.rewrite import Substitution, map_body
from plait.schedule.loops import Nest, declared_in, is_straight, map_loops
from plait.schedule.streams import narrow_term
from plait.schedule.tiles import pieces_of

_WIDE_STRIP, _NARROW_STRIP = 2048, 256  # columns
_CACHED = 1 << 19  # elements of a strip that a chain finds again in cache
_STRIPS_PER_THREAD = 4
_FEW_ROWS = 64  # for which private copies of a row cost more than uneven strips
_FEWEST_ROWS, _MOST_ROWS = 8, 32
_GROUP_BYTES = 8192


class Strips(ir.For):
    """A loop over strips. A tall array is one strip, and then the threads share the loops inside it."""


def _reduces(nest: Nest) -> bool:
    return any(_sums_down(nest.innermost, each.variable) for each in nest.loops[:-1])


def _sums_down(columns: ir.For, row: Variable) -> list[ir.Store]:
    return [
        each
        for each in columns.body
        if isinstance(each, ir.Store) and each.combiner and not each.scattered
        if any(slope(at, columns.variable) is ONE for at in each.indices)
        if not any(at.buffers or row in at.variables for at in each.indices)
    ]


def _column_dimensions(nests: list[Nest], aliases: Aliases) -> dict[Buffer, int] | None:
    """For each array that the nests write, the dimension that is the column wherever they touch it."""
    if any(nest.innermost.stop is not nests[0].innermost.stop for nest in nests):
        return None
    body: ir.Body = [nest.loops[0] for nest in nests]
    written = ir.buffers_written(body) - declared_in(body)
    others, found = aliases.of_all(written), dict[Buffer, set[int]]()
    for nest in nests:
        for access in (each for each in ir.accesses(nest.innermost.body) if each.value in others):
            own = {k for k, at in enumerate(access.args) if at is nest.innermost.variable}
            is_inside = all(k in own and n is nest.innermost.stop for k, n in enumerate(access.value.shape) if k in own)
            found[access.value] = found.get(access.value, own) & own if is_inside else set()
    if not all(dimensions and aliases.of(buffer) & found.keys() == {buffer} for buffer, dimensions in found.items()):
        return None
    return {buffer: min(dimensions) for buffer, dimensions in found.items()}


def cut_into_strips(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    mentions = Counter(buffer for each in ir.every_statement(program.body) for buffer in ir.buffers_touched(each))

    def visit(body: ir.Body, *, is_inner: bool) -> ir.Body:
        result: ir.Body = []
        while body:
            early, nests = _chain(body, aliases)
            deep = [nest for nest in nests if len(nest.loops) > 1]
            # Inside another loop, only a chain over whole images is likely to outgrow the cache.
            pays = not is_inner or (len(deep) > 1 and deep[0].innermost.stop.op == "product")
            if pays and any(_reduces(nest) for nest in deep):
                result += _in_strips(early, nests, _column_dimensions(nests, aliases) or {}, mentions)
                body = body[len(early) + len(nests) :]
                continue
            first, *body = body
            inside = is_inner or (isinstance(first, ir.For) and first.independent)
            result.append(first.map_blocks(lambda block, inside=inside: visit(block, is_inner=inside)))  # type: ignore[misc]
        return result

    loops = (each for each in ir.every_statement(program.body) if (nest := Nest.of(each)) and _reduces(nest))
    return replace(program, body=visit(program.body, is_inner=False)) if any(loops) else program


def _chain(body: ir.Body, aliases: Aliases) -> tuple[ir.Body, list[Nest]]:
    """The nests that the body starts with, and the statements among them, which may all come first."""
    early, nests, waiting = ir.Body(), list[Nest](), ir.Body()
    for statement in body:
        written = ir.buffers_written(nest.loops[0] for nest in nests)
        may_pass = isinstance(statement, ir.Declare) or not any(map(aliases.is_visible, written))
        if isinstance(statement, ir.Declare | ir.Let | ir.Check) and may_pass and not ir.buffers_read(statement):
            waiting.append(statement)
        elif (nest := Nest.of(statement)) and _column_dimensions([*nests, nest], aliases) is not None:
            early, nests, waiting = early + waiting, [*nests, nest], []
        else:
            break
    return early, nests


def _in_strips(early: ir.Body, nests: list[Nest], dimensions: dict[Buffer, int], mentions: Counter[Buffer]) -> ir.Body:
    extent, heights = nests[0].innermost.stop, [product(each.stop for each in nest.loops[:-1]) for nest in nests]
    rows, wanted = max(heights, key=estimate), constant(_WIDE_STRIP)
    if sum(height is not ONE for height in heights) > 1:
        wanted = select((rows * _WIDE_STRIP > _CACHED) & (rows * _NARROW_STRIP <= _CACHED), _NARROW_STRIP, wanted)
    is_wide = (extent >= wanted * ir.THREAD_COUNT * _STRIPS_PER_THREAD) | ((rows <= _FEW_ROWS) & (extent > wanted))
    size, count = Variable("strip_size", INT64, ONE), Variable("strips", INT64, ZERO)
    strip = Variable("strip", INT64, ZERO)
    start, stop = strip * size, apply("minimum", strip * size + size, extent)
    body: ir.Body = [nest.around(replace(nest.innermost, start=start, stop=stop, whole=extent)) for nest in nests]

    inside = Counter(buffer for each in ir.every_statement(body) for buffer in ir.buffers_touched(each))
    private = {each for each in declared_in(early) if each in dimensions and inside[each] == mentions[each]}
    for each in ir.every_statement(body):  # the buffers of a tuple state share their indices
        if not private.issuperset(each.written()):
            private.difference_update(each.written())
    short = {
        old: Buffer(old.name, old.dtype, [size if k == at else n for k, n in enumerate(old.shape)], old.order)
        for old, at in dimensions.items()
        if old in private
    }

    def place(old: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(at - start if k == dimensions[old] else at for k, at in enumerate(indices))

    def shortened(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Store) and statement.buffers[0] in short:
            statement = replace(statement, indices=place(statement.buffers[0], statement.indices))
        return statement.map_buffers(lambda old: short.get(old, old)).map_blocks(lambda block: [*map(shortened, block)])

    loads = Substitution(loads={old: lambda *at, old=old: short[old].load(*place(old, at)) for old in short})
    body = [*map(ir.Declare, short.values()), *map(shortened, map_body(body, loads))]
    lines = tuple(sorted({line for each in body for line in each.lines}))
    return [
        *(each for each in early if not (isinstance(each, ir.Declare) and each.buffer in short)),
        ir.Let(size, select(is_wide, wanted, apply("maximum", extent, 1))),
        ir.Let(count, pieces_of(extent, size)),
        Strips(body, strip, ZERO, count, independent=True, generated=True, lines=lines),
    ]


def sum_columns_in_registers(program: ir.Program) -> ir.Program:
    """A row of results is then loaded and stored once for a group of rows. A masked store is slow to read back."""
    aliases = Aliases(program)
    return map_loops(program, lambda loop: _in_groups(loop, aliases) or [loop])


def _in_groups(rows: ir.For, aliases: Aliases) -> ir.Body | None:
    match rows.body:
        case [ir.For(work=None, across=False) as columns] if is_straight(columns) and rows.work is None:
            sums = _sums_down(columns, rows.variable)
        case _:
            return None
    if not sums or not all(each.generated and each.independent and each.lanes == 1 for each in (rows, columns)):
        return None
    if rows.stop.buffers or any(at.buffers or rows.variable in at.variables for at in (columns.start, columns.stop)):
        return None
    targets = aliases.of_all(ir.buffers_written(sums))
    if any(targets & (ir.buffers_read(each) if each in sums else ir.buffers_touched(each)) for each in columns.body):
        return None
    parts = walk(part for each in columns.body for part in each.expressions())
    if any(each.op == "branch" or (each.op == "load" and any(at.buffers for at in each.args)) for each in parts):
        return None  # vectors may not suit it
    opening, body, closing = ir.Body(), list(columns.body), ir.Body()
    for store in sums:
        assert store.combiner is not None
        values = store.values if (narrow := narrow_term(store)) is None else (narrow,)
        totals = tuple(Buffer("total", value.dtype) for value in values)
        for total, identity in zip(totals, store.combiner.identity([total.dtype for total in totals])):
            opening += [ir.Declare(total), ir.Store((total,), (), (identity,))]
        body[body.index(store)] = replace(store, buffers=totals, indices=(), values=values)
        closing.append(replace(store, values=tuple(cast(a.load(), b.dtype) for a, b in zip(totals, store.buffers))))
    height, group = Variable("group_size", INT64, ONE), Variable("group", INT64, ZERO)
    streams = [each for each in ir.accesses(columns.body) if {rows.variable, columns.variable} <= each.variables]
    itemsize = max([each.dtype.itemsize for each in streams], default=1)
    width = apply("maximum", columns.stop - columns.start, 1) * itemsize
    fitting = node("quotient", INT64, (constant(_GROUP_BYTES), width))
    start = rows.start + group * height
    piece = replace(
        rows, body=body, start=start, stop=apply("minimum", start + height, rows.stop), independent=False, whole=None
    )
    across = replace(columns, body=[*opening, piece, *closing], across=True)
    count = pieces_of(apply("maximum", rows.stop - rows.start, 0), height)
    return [
        ir.Let(height, apply("minimum", apply("maximum", fitting, _FEWEST_ROWS), _MOST_ROWS)),
        ir.For([across], group, ZERO, count, generated=True, lines=rows.lines),
    ]
