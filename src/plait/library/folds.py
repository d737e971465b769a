"""Folds along one axis, in order: the scans, and the reductions that may not be regrouped."""

from __future__ import annotations

from collections.abc import Callable

from plait.graph.builder import Graph
from plait.graph.values import Array
from plait.ir import index
from plait.ir.expression import ONE, ZERO, DType, Expr, cast, constant, select
from plait.library.arguments import as_order, replaced
from plait.library.loops import each_index
from plait.library.views import permute


def fold(
    graph: Graph, source: Array, axis: int, dtype: DType, step: Callable[[Expr, Expr], Expr], start: Expr | None, *,
    running: bool,
) -> Array:  # fmt: skip
    """The state after each `step(state, item)` if `running`, and otherwise after the last, on an axis of extent 1.

    With no `start`, the first item is the first state. Axes that are slower in memory than the folded one are loops
    around it; faster ones advance together, a row at a time.
    """
    order = as_order(graph, "K", source)
    result = graph.empty(source.shape if running else replaced(source.shape, axis, ONE), dtype, order)
    items, totals, depth = permute(source, order), permute(result, order), order.index(axis)
    with each_index(graph, items.shape[:depth], independent=True) as outer:
        state = graph.empty(items.shape[depth + 1 :], dtype)

        def keep(position: Expr) -> None:
            graph.write(totals.view(state.shape, lambda *at: [*outer, position, *at]), state.shape, state.at)

        def advance(*at: Expr) -> Expr:
            item = cast(items.at(*outer, i, *at), dtype)
            following = step(state.at(*at), item)
            return following if start is not None else select(index.equal(i, 0), item, following)

        graph.write(state, state.shape, lambda *_: constant(0, dtype) if start is None else start)
        with graph.loop(items.shape[depth], generated=running and not state.shape) as i:
            graph.write(state, state.shape, advance)
            if running:
                keep(i)
        if not running:
            keep(ZERO)
    return result
