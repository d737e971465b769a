"""Stores to places that data choose: assignments, of which the last must win, and updates of a few places."""

from __future__ import annotations

from dataclasses import replace

from plait.gpu.analysis import (
    Analysis,
    arrays_in,
    bound_in,
    counted,
    is_exclusive,
    is_known,
    loaded_in,
    loops_in,
    may_fail,
    stores_in,
    trips,
)
from plait.gpu.spreading import unflatten
from plait.gpu.statements import UINT32, WARP, Serial, ceiling
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import ADD, Combiner
from plait.ir.expression import FALSE, INT64, ONE, ZERO, Expr, Variable, apply, cast, constant, product
from plait.ir.rewrite import Copier

_LARGEST_SIZE = 1 << 40  # a constant beyond this stands for a size that is not known
COPY_BYTES = 16 << 10
SHORTEST_PART = 1 << 13  # trips for each copy, which are many more than it has elements
_MOST_PARTS = 4096


def into_copies(analysis: Analysis, loop: ir.For) -> tuple[Expr, ir.For] | None:
    """Atomics on a few places wait for each other, so each block updates a copy in shared memory and then merges it.

    Returns the condition under which that pays, and the loop over the blocks.
    """
    nest = analysis.nest(loop)
    body, count = nest[-1].body, product(map(trips, nest))
    stores = [each for each in stores_in(body) if each.combiner and not analysis.is_register(each.buffers[0])]
    stores = [each for each in stores if not all(is_exclusive(outer, each) for outer in nest)]
    targets = {each.buffers[0]: each.combiner for each in stores if each.combiner}
    if not stores or loops_in(body) or any(each.combiner != targets[each.buffers[0]] for each in stores):
        return None
    others = loaded_in(body) | {buffer for each in stores_in(body) if each not in stores for buffer in each.buffers}
    if others & analysis.aliases.of_all(targets) or arrays_in(body):
        return None
    trip, part = Variable("trip", INT64, ZERO), Variable("part", INT64, ZERO)
    copies, fits, clearing, merging = dict[Buffer, Buffer](), count > 4 * SHORTEST_PART, ir.Body(), ir.Body()
    for target, combiner in targets.items():
        # Shared memory adds only 32-bit integers directly, and no count of a part's trips needs more.
        terms = [each.values[0] for each in stores if each.buffers[0] is target]
        dtype = UINT32 if combiner == ADD and all(term is ONE for term in terms) else target.dtype
        room, [nothing] = COPY_BYTES // len(targets) // dtype.itemsize, combiner.identity([dtype])
        copy = copies[target] = Buffer(f"{target.name}_copy", dtype, [constant(room)])
        fits &= index.less_equal(target.size, room) if is_known(target.size, bound_in([loop])) else FALSE
        first, last = index.axis(target.size), index.axis(target.size)
        merge = ir.Store(
            (target,), index.delinearize(last, target.shape), (cast(copy.load(last), target.dtype),), combiner
        )
        clearing += [ir.Declare(copy), counted(target.size, [ir.Store((copy,), (first,), (nothing,))], first, loop)]
        merging.append(counted(target.size, [ir.If(apply("not_equal", copy.load(last), nothing), [merge])], last, loop))

    def redirected(statement: ir.Statement) -> ir.Statement:
        if not (isinstance(statement, ir.Store) and statement in stores):
            return statement.map_blocks(lambda block: list(map(redirected, block)))
        [target], [value] = statement.buffers, statement.values
        at, copy = index.linearize(statement.indices, target.shape), copies[target]
        return replace(statement, buffers=(copy,), indices=(at,), values=(cast(value, copy.dtype),))

    size = ceiling(index.maximum(count, 1), _MOST_PARTS * SHORTEST_PART) * SHORTEST_PART
    work = [*unflatten(part * size + trip, nest), *map(redirected, body)]
    steps = [*clearing, counted(apply("minimum", size, count - part * size), work, trip, loop), *merging]
    rewritten = Copier({}).statement(counted(ceiling(count, size), steps, part, loop))
    assert isinstance(rewritten, ir.For)
    return None if fits is FALSE else (fits, rewritten)


def by_last_writer(analysis: Analysis, loop: ir.For) -> ir.Body | None:
    """Numbers the assignments in order. Each place finds the highest number that reaches it, and takes that value."""
    nest = analysis.nest(loop, lambda inner: inner.generated)
    body, written = nest[-1].body, analysis.memory_written([loop])
    if not loop.generated or len(written) != 1 or analysis.sums(loop) != {} or loops_in(body) or may_fail(body):
        return None
    [target] = written
    stores = [each for each in stores_in(body) if each.buffers[0] is target]
    is_sized = not (target.size.is_constant and target.size.value > _LARGEST_SIZE)
    is_plain = (target.is_dense or len(target.shape) == 1) and not any(each.combiner for each in stores)
    if not (is_sized and is_plain and analysis.fits_kernel(loop)) or analysis.aliases.of(target) & loaded_in(body):
        return None
    count, last = product(map(trips, nest)), Buffer("last", INT64, target.shape, target.order)
    trip = index.axis(count, "trip")

    def rewritten(statement: ir.Statement, step: str) -> ir.Statement:
        if not (isinstance(statement, ir.Store) and statement in stores):
            return statement.map_blocks(lambda block: [rewritten(each, step) for each in block])
        number = trip * len(stores) + stores.index(statement)
        if step == "assign":
            return ir.If(apply("equal", last.load(*statement.indices), number), [statement])
        if step == "clear":  # only the places that are reached, which may be few
            return replace(statement, buffers=(last,), values=(constant(0),))
        return replace(statement, buffers=(last,), values=(number,), combiner=Combiner("maximum"))

    def kernel(step: str) -> ir.Statement:
        trip_body = [*unflatten(trip, nest), *(rewritten(each, step) for each in body)]
        return Copier({}).statement(counted(count, trip_body, trip, loop))

    return [ir.If(count > WARP, [ir.Declare(last), *map(kernel, ("clear", "claim", "assign"))], [Serial([loop])])]
