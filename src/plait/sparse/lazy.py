"""Values that are computed only if something asks for them, and then at the place where they were defined."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from plait.graph.builder import Graph
from plait.graph.values import Array

Result = TypeVar("Result")


class Lazy(Generic[Result]):
    """With no graph yet, it belongs at the start of the region, as what comes from an input does."""

    def __init__(self, graph: Graph | None, make: Callable[[Graph], Result]) -> None:
        self._graph, self._placeholder, self._make = graph, graph and graph.placeholder(), make
        self._made: list[Result] = []
        self.serial = self._placeholder.label if self._placeholder else -1

    @classmethod
    def ready(cls, value: Result) -> Lazy[Result]:
        lazy = cls(None, lambda _: value)
        lazy._made.append(value)
        return lazy

    @property
    def is_made(self) -> bool:
        return bool(self._made)

    def get(self, graph: Graph | None = None) -> Result:
        if not self._made:
            graph = graph or self._graph
            assert graph is not None
            with graph.at(self._placeholder or graph.start):
                self._made.append(self._make(graph))
        return self._made[0]


def own(graph: Graph, array: Array, since: int) -> Array:
    """The array if it was made since that serial, and otherwise a copy."""
    is_new = array.buffer.kind != "input" and array.buffer.serial > since and array.index_map is None
    return array if is_new else graph.define(array.shape, array.at)
