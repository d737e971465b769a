"""Boolean masks, whose count of true elements is an extent that depends on data."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Value
from plait.ir.combiner import ADD
from plait.ir.expression import BOOL, INT64, cast
from plait.ir.statement import Compact
from plait.library.arguments import as_array
from plait.library.tables import function, method


@function(np.nonzero)
@method("nonzero", Array)
def nonzero(graph: Graph, a: Value) -> tuple[Array, ...]:
    array = as_array(graph, a)
    if not array.shape:
        raise Refusal("nonzero needs an array with axes")
    mask = graph.define(array.shape, lambda *at: cast(array.at(*at), BOOL))
    count = graph.let(graph.reduce((), mask.shape, lambda *at: cast(mask.at(*at), INT64), ADD).at(), extent=True)
    positions = tuple(graph.empty([count], INT64) for _ in mask.shape)
    graph.emit(Compact(tuple(each.buffer for each in positions), mask.buffer))
    return positions
