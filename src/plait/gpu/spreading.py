"""Spreads the trips of a perfect loop nest over threads. Neighbouring threads take neighbouring trips, so that
their accesses coalesce.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost
from plait.gpu.analysis import Analysis, Sums, bound_in, is_exclusive, may_fail, stores_in, trips
from plait.gpu.batches import in_groups, in_sequence, suits_batches
from plait.gpu.statements import WARP, Atomic, Stride, ceiling
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ZERO, Expr, Variable, apply, constant, node, product, walk
from plait.ir.rewrite import Renaming, substitute
from plait.schedule.loops import declared_in

_ACCESS_BYTES = 16
_MOST_LANES = 8
_LARGEST_WIDENED = 100  # instructions; a longer body waits for arithmetic rather than for memory


def with_private_sums(loop: ir.For, sums: Sums) -> tuple[ir.For, Sums]:
    """The loop with new registers in place of those that it combines into, and those in the same order."""
    renaming = Renaming()
    for buffer in (buffer for buffers in sums for buffer in buffers):
        renaming.add(buffer, Buffer(f"{buffer.name}_part", buffer.dtype))
    private = {tuple(map(renaming.buffers.__getitem__, buffers)): combiner for buffers, combiner in sums.items()}
    return replace(loop, body=[renaming(each) for each in loop.body]), private


def unflatten(position: Expr, loops: list[ir.For]) -> ir.Body:
    """Binds the variables of a nest for the trip at this position in row-major order."""
    names: ir.Body = []
    for loop in loops[:0:-1]:
        outer = node("quotient", INT64, (position, trips(loop)))
        names.append(ir.Let(loop.variable, loop.start + position - outer * trips(loop)))
        position = outer
    return [ir.Let(loops[0].variable, loops[0].start + position), *names[::-1]]


class Spread:
    """`body` is one of `count` trips, with atomic stores wherever two trips may meet."""

    def __init__(self, analysis: Analysis, loop: ir.For, team: Expr | None = None) -> None:
        self.loops = analysis.nest(loop)
        self.length = product(map(trips, self.loops))  # before several become one trip
        contended = {
            store
            for store in stores_in(loop.body)
            if store.combiner and not analysis.is_register(store.buffers[0])
            if not all(is_exclusive(each, store) for each in self.loops)
        }
        last = self.loops[-1] = replace(self.loops[-1], body=_with_atomics(self.loops[-1].body, contended))
        if (lanes := _lanes(analysis, last)) > 1 and _starts_in_line(last):
            self.loops[-1] = _in_pieces(last, lanes)
        elif suits_batches(analysis, last):
            alone = constant(WARP) if len(self.loops) == 1 else None
            self.loops[-1] = in_groups(analysis, last, alone if team is None else index.minimum(team, WARP))
        self.body, self.across = self.loops[-1].body, last.across
        self.count = product(map(trips, self.loops))

    def share(self, body: ir.Body, worker: Expr, workers: Expr) -> Stride:
        """The loop of one worker, around the trip as it has been rewritten."""
        first = self.loops[0]
        if len(self.loops) == 1:
            return Stride(body, first.variable, first.start + worker, first.stop, step=workers, lines=first.lines)
        trip = Variable("trip", INT64, ZERO)
        return Stride([*unflatten(trip, self.loops), *body], trip, worker, self.count, step=workers, lines=first.lines)


def _with_atomics(body: ir.Body, contended: set[ir.Store]) -> ir.Body:
    def protect(statement: ir.Statement) -> ir.Statement:
        if statement in contended:
            return Atomic([statement])
        return statement if isinstance(statement, Atomic) else statement.map_blocks(lambda b: list(map(protect, b)))

    return list(map(protect, body))


def _lanes(analysis: Analysis, loop: ir.For) -> int:
    """How many trips fill a 16-byte access, if the body is short and only streams through memory."""
    straight = all(isinstance(each, ir.Store | ir.Let | ir.Declare) for each in loop.body)
    if not straight or not all(analysis.is_register(each.buffer) for each in loop.body if isinstance(each, ir.Declare)):
        return 1
    roots = [expression for each in loop.body for expression in each.expressions()]
    if may_fail([loop]) or cost(roots) > _LARGEST_WIDENED or any(each.op == "branch" for each in walk(roots)):
        return 1
    sizes, inner, own = [], bound_in(loop.body), declared_in(loop.body)
    for access in ir.accesses(loop.body):
        offset = access.value.offset(access.args)
        step = slope(offset, loop.variable)
        if step not in (ZERO, constant(access.dtype.itemsize)) or inner & offset.variables or own & offset.buffers:
            return 1
        sizes += [access.dtype.itemsize] * (step is not ZERO)
    return min(_ACCESS_BYTES // max(sizes, default=_ACCESS_BYTES), _MOST_LANES)


def _starts_in_line(loop: ir.For) -> bool:
    """Whether its vectors are aligned if the arrays are. Rows seldom are, and then move element by element."""
    offsets = (access.value.offset(access.args) for access in ir.accesses(loop.body))
    starts = (substitute(each, {loop.variable: loop.start}) for each in offsets if loop.variable in each.variables)
    return all(index.exact_quotient(start, constant(_ACCESS_BYTES)) is not None for start in starts)


def for_one_thread(analysis: Analysis, loop: ir.For) -> ir.For:
    """Where each thread reads a row of its own, every load is a transaction, so it had better be a wide one."""
    lanes = _lanes(analysis, loop) if loop.independent and loop.lanes == 1 and not isinstance(loop, Stride) else 1
    if lanes > 1 and not loop.stop.buffers and not analysis.memory_written(loop.body):
        return replace(loop, lanes=lanes, tail=1, independent=False)
    return in_sequence(analysis, loop)


def _in_pieces(loop: ir.For, lanes: int) -> ir.For:
    """Each trip becomes one vector. A divisible split needs no tail."""
    exact = index.exact_quotient(trips(loop), constant(lanes))
    count = ceiling(trips(loop), lanes) if exact is None else exact
    piece = index.axis(count, "piece")
    start = loop.start + piece * lanes
    stop = apply("minimum", start + lanes, loop.stop) if exact is None else start + lanes
    vector = replace(loop, start=start, stop=stop, lanes=lanes, tail=int(exact is None), independent=False)
    return replace(loop, body=[vector], variable=piece, start=ZERO, stop=count)
