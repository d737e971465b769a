"""Reads a dense array at the entries of a sparse one, computing just those: `S * (U @ V.T)` never forms the product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from plait.graph.builder import Graph
from plait.graph.values import Array
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import ONE, TRUE, ZERO, Expr, Variable
from plait.ir.rewrite import Substitution

_DEEPEST = 16  # definitions


def sampled(graph: Graph, dense: Array, count: Expr, indices: Callable[[Expr], Sequence[Expr]]) -> Array:
    """dense[indices(p)] for p below `count`, which is at most the size of `dense`."""
    [p] = graph.axes([count])

    def spelled_out(value: Expr, depth: int) -> Expr:
        origins = {buffer: graph.origin(buffer) for buffer in value.buffers if depth}
        loads = {
            buffer: functools.partial(recomputed, store, depth - 1)
            for buffer, store in origins.items()
            if store is not None and _is_worth_sampling(buffer, store, dense)
        }
        return Substitution(loads=loads)(value)

    def recomputed(store: ir.Store, depth: int, *at: Expr) -> Expr:
        names = {axis: place for axis, place in zip(store.indices, at) if isinstance(axis, Variable)}
        summed = {
            axis: extent for axis, extent in zip(store.axes, store.extents) if axis not in names and extent is not ONE
        }
        names |= {axis: ZERO for axis in store.axes if axis not in names and axis not in summed}
        if store.combiner is None:
            return spelled_out(Substitution(names)(store.values[0]), depth)

        value = Substitution(loads=_along_rows(graph, store, list(summed)))(store.values[0])

        def term(_: Expr, *inner: Expr) -> Expr:
            return Substitution(names | dict(zip(summed, inner)))(value)

        return graph.reduce([count], list(summed.values()), term, store.combiner).at(p)

    value = spelled_out(dense.at(*indices(p)), _DEEPEST)
    return graph.define([count], lambda _: value)


def _along_rows(graph: Graph, store: ir.Store, summed: list[Variable]) -> dict[Buffer, Callable[..., Expr]]:
    """Copies of the factors that are strided along the sum, as V is in U @ V, so that each entry reads one run."""
    copies: dict[Buffer, Callable[..., Expr]] = {}
    for load in ir.loads(store):
        factor = load.value
        is_alone = sum(other.value is factor for other in ir.loads(store)) == 1
        if is_alone and len(factor.shape) == 2 and summed == [load.args[factor.order[0]]]:
            copies[factor] = graph.define(factor.shape, factor.load, factor.order[::-1]).at
    return copies


def _is_worth_sampling(buffer: Buffer, store: ir.Store, dense: Array) -> bool:
    """One with fewer axes is broadcast, and is cheaper to compute once."""
    is_plain = len(store.buffers) == 1 and store.where is TRUE and not any(each.buffers for each in store.extents)
    return is_plain and sum(extent is not ONE for extent in buffer.shape) >= max(dense.rank, 2)
