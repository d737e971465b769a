"""How work is cut into chunks for the thread pool. The cuts depend only on sizes, patterns and the thread count."""

from __future__ import annotations

from collections.abc import Callable

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, INT64, ZERO, Expr, Variable, apply, node, polynomial, select, serials, terms
from plait.ir.rewrite import substitute

WORK_PER_CHUNK = 60_000  # about 3 microseconds of vector code, against under 1 for a hand-over


def segment_start(length: Expr, row: Variable) -> Expr | None:
    """f(row), if the length is f(row + 1) - f(row) for a loaded f. Consecutive rows then have consecutive runs."""
    start = polynomial({monomial: -scale for monomial, scale in terms(length).items() if scale < 0})
    is_loaded = bool(start.buffers) and row in start.variables
    return start if is_loaded and substitute(start, {row: row + 1}) - start is length else None


def row_start(length: Expr, row: Variable) -> Expr | None:
    """The same for a row that may be skipped, whose length is then 0."""
    is_optional = length.op == "select" and length.args[2] is ZERO
    return segment_start(length.args[1] if is_optional else length, row) if length.buffers else None


def bisect(has_reached: Callable[[Expr], Expr], start: Expr, stop: Expr) -> tuple[ir.Body, Expr]:
    """Statements that find the first position from `start` at which a rising condition holds, or else `stop`."""
    low, high, label = Buffer("low", INT64), Buffer("high", INT64), next(serials)
    middle, found, reached = Variable("middle", INT64, ZERO), Variable("found", INT64, ZERO), Variable("reached", BOOL)
    step: ir.Body = [
        ir.If(low.load() >= high.load(), [ir.Jump(label)]),
        ir.Let(middle, apply("right_shift", low.load() + high.load(), 1)),
        ir.Let(reached, has_reached(middle)),
        ir.Store((high,), (), (select(reached, middle, high.load()),)),
        ir.Store((low,), (), (select(reached, low.load(), middle + 1),)),
    ]
    ends = [ir.Declare(low), ir.Declare(high), ir.Store((low,), (), (start,)), ir.Store((high,), (), (stop,))]
    return [*ends, ir.Block([ir.Loop(step, generated=True)], label), ir.Let(found, low.load())], found


def balanced_cut(work_before: Callable[[Expr], Expr], trips: Expr, chunk: Expr, chunks: Expr) -> tuple[ir.Body, Expr]:
    """Statements that find the trip at which a chunk starts, so that all chunks have about the same work."""
    goal, share = Variable("goal"), node("quotient", INT64, (work_before(trips) - work_before(ZERO), chunks))
    start, stop = select(chunk < chunks, ZERO, trips), select(chunk > 0, trips, ZERO)
    search, cut = bisect(lambda trip: work_before(trip) >= goal, start, stop)
    return [ir.Let(goal, work_before(ZERO) + share * chunk), *search], cut
