"""How work is cut into chunks for the thread pool. The cuts depend only on sizes, patterns and the thread count."""

from __future__ import annotations

from collections.abc import Callable

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ZERO, Expr, Variable, apply, node, select, serials

WORK_PER_CHUNK = 60_000  # about 3 microseconds of vector code, against under 1 for a hand-over


def balanced_cut(work_before: Callable[[Expr], Expr], trips: Expr, chunk: Expr, chunks: Expr) -> tuple[ir.Body, Expr]:
    """Statements that find by bisection the trip at which a chunk starts, so that all have about the same work."""
    low, high, label = Buffer("low", INT64), Buffer("high", INT64), next(serials)
    goal, middle, found = (Variable(name, INT64, ZERO) for name in ("goal", "middle", "cut"))
    reached = Variable("reached", (goal < 0).dtype)
    step: ir.Body = [
        ir.If(low.load() >= high.load(), [ir.Jump(label)]),
        ir.Let(middle, apply("right_shift", low.load() + high.load(), 1)),
        ir.Let(reached, work_before(middle) >= goal),
        ir.Store((high,), (), (select(reached, middle, high.load()),)),
        ir.Store((low,), (), (select(reached, low.load(), middle + 1),)),
    ]
    share = node("quotient", INT64, (work_before(trips) - work_before(ZERO), chunks))
    return [
        ir.Let(goal, work_before(ZERO) + share * chunk),
        ir.Declare(low),
        ir.Declare(high),
        ir.Store((low,), (), (select(chunk < chunks, ZERO, trips),)),
        ir.Store((high,), (), (select(chunk > 0, trips, ZERO),)),
        ir.Block([ir.Loop(step)], label),
        ir.Let(found, low.load()),
    ], found
