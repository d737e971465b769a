"""What an array says about itself: its shape, size and dtype."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.values import Array, Scalar, Value, python_number
from plait.ir.expression import product
from plait.library.arguments import (
    as_array,
    as_axes,
)
from plait.library.tables import attribute, function


@function(np.shape)
@attribute("shape", Array, Scalar)
def shape(graph: Graph, a: Value) -> tuple[Value, ...]:
    return tuple(map(python_number, as_array(graph, a).shape))


@function(np.ndim)
@attribute("ndim", Array, Scalar)
def ndim(graph: Graph, a: Value) -> int:
    return len(as_array(graph, a).shape)


@function(np.size)
@attribute("size", Array, Scalar)
def size(graph: Graph, a: Value, axis: Value = None) -> Value:
    array = as_array(graph, a)
    return python_number(product(array.shape[number] for number in as_axes(graph, axis, array.rank)))


attribute("dtype", Array, Scalar)(lambda graph, a: a.dtype)
attribute("itemsize", Array, Scalar)(lambda graph, a: a.dtype.itemsize)
attribute("nbytes", Array)(lambda graph, a: python_number(a.size * a.dtype.itemsize))
