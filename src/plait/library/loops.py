"""Loops for the definitions that carry state from one element to the next, and so cannot be one `define`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from plait.graph.builder import Graph
from plait.graph.values import Array
from plait.ir.expression import Expr
from plait.ir.statement import For


@contextmanager
def each_index(graph: Graph, shape: Sequence[Expr], *, independent: bool = False) -> Iterator[list[Expr]]:
    """Statements made inside run at each index in row-major order, or in any order if they are `independent`."""
    with ExitStack() as loops:
        yield [loops.enter_context(graph.loop(extent)) for extent in shape]
    if shape and isinstance(outermost := graph.body[-1], For):
        outermost.independent = independent


def put(graph: Graph, target: Array, at: Sequence[Expr], value: Expr) -> None:
    """target[at] = value, for one element."""
    graph.write(target.view((), lambda: at), (), lambda: value)


class Carried:
    """A scalar that the trips of a loop hand on."""

    def __init__(self, graph: Graph, initial: Expr) -> None:
        self.graph, self.cell = graph, graph.empty((), initial.dtype)
        self.set(initial)

    def get(self) -> Expr:
        return self.graph.let(self.cell.at())

    def set(self, value: Expr) -> None:
        put(self.graph, self.cell, (), value)
