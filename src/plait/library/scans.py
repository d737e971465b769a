"""Scans along one axis. They run in order, so each partial result rounds exactly as NumPy's does."""

from __future__ import annotations

import functools

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal, as_the_program_would
from plait.graph.values import Array, Value, supported
from plait.ir import index
from plait.ir.expression import FLOAT64, Expr, apply, cast, constant, select
from plait.library.arguments import as_array, as_axis, as_dtype, as_order
from plait.library.loops import each_index
from plait.library.reductions import COMBINERS, combiner_for
from plait.library.tables import FUNCTIONS, METHODS, method
from plait.library.ufuncs import into
from plait.library.views import flat_unless_axis, permute


@method("accumulate", np.ufunc)
def accumulate(
    graph: Graph, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: Value = None
) -> Value:
    name, source = ufunc.__name__, as_array(graph, array)
    if name not in (*COMBINERS, "subtract", "divide", "logaddexp") or axis is None or not source.shape:
        raise Refusal(f"{name}.accumulate is not supported with these arguments")
    axis, asked = as_axis(graph, axis, source.rank), None if dtype is None else as_dtype(dtype, FLOAT64)
    with as_the_program_would():
        wanted = supported(ufunc.accumulate(np.ones(1, source.dtype), dtype=asked).dtype)
    combiner = combiner_for(name, wanted) if name in COMBINERS else None
    # Adding to -0.0 changes nothing, whereas 0.0 + -0.0 is 0.0.
    start = constant(-0.0, wanted) if combiner is None or name == "add" else combiner.identity([wanted])[0]

    def advance(position: Expr, state: Expr, item: Expr) -> Expr:
        if combiner is None:
            return select(index.equal(position, 0), item, apply(name, state, item))
        return apply(combiner.name, state, item)

    # Axes slower in memory than the scanned one are loops around it; faster ones advance together, a row at a time.
    order = as_order(graph, "K", source)
    result, depth = graph.empty(source.shape, wanted, order), order.index(axis)
    items, totals = permute(source, order), permute(result, order)
    with each_index(graph, items.shape[:depth], independent=True) as outer:
        state = graph.empty(items.shape[depth + 1 :], wanted)
        graph.write(state, state.shape, lambda *_: start)
        with graph.loop(items.shape[depth]) as i:
            graph.write(
                state, state.shape, lambda *at: advance(i, state.at(*at), cast(items.at(*outer, i, *at), wanted))
            )
            graph.write(totals.view(state.shape, lambda *at: [*outer, i, *at]), state.shape, state.at)
    return into(graph, result, out)


def cumulative(
    ufunc: np.ufunc, graph: Graph, a: Value, axis: Value = None, dtype: Value = None, out: Value = None
) -> Value:
    array, axis = flat_unless_axis(graph, a, axis)
    return accumulate(graph, ufunc, array, axis, dtype, out)


FUNCTIONS[np.cumsum] = METHODS[Array, "cumsum"] = functools.partial(cumulative, np.add)
FUNCTIONS[np.cumprod] = METHODS[Array, "cumprod"] = functools.partial(cumulative, np.multiply)
