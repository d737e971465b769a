"""Runs `x[at] = values` in parallel, although the last assignment to a place must win."""

from __future__ import annotations

from dataclasses import replace

from plait.gpu.analysis import Analysis, counted, loaded_in, loops_in, may_fail, stores_in, trips
from plait.gpu.spreading import unflatten
from plait.gpu.statements import WARP, Serial
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import Combiner
from plait.ir.expression import INT64, apply, constant, product
from plait.ir.rewrite import Copier

_LARGEST_SIZE = 1 << 40  # a constant beyond this stands for a size that is not known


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
