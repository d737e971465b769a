"""What kernels say besides NumPy: the sizes that PyTorch has worked out, and where it would raise.

They exist only in compiled code, because a kernel that cannot be compiled runs in PyTorch, not in NumPy.
"""

from __future__ import annotations

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.library.arguments import as_array, as_integer
from plait.library.tables import FUNCTIONS

_LARGEST_SIZE = 2**31  # below this, products of sizes need no checks for overflow


def sizes(graph: Graph, *symbols: Value) -> None:
    """Dynamo compiles the sizes 0 and 1 apart, so guards that say so cost no variant."""
    for symbol in symbols:
        graph.facts.decide(index.less(1, as_integer(graph, symbol)))
        graph.facts.decide(index.less(as_integer(graph, symbol), _LARGEST_SIZE))


def shaped(graph: Graph, array: Array, shape: tuple[Value, ...]) -> Array:
    """The array, with its extents spelled as PyTorch spells them, so that broadcasting and fusion see them equal."""
    extents = tuple(as_integer(graph, extent) for extent in shape)
    if len(extents) != array.rank or not all(map(graph.facts.decide, map(index.equal, array.shape, extents))):
        raise Refusal("a tensor does not have the shape that PyTorch traced")
    return array if array.shape == extents else array.view(extents, lambda *at: at)


def provided(graph: Graph, value: Value, condition: Value) -> Value:
    """The value, if the condition holds everywhere. Otherwise the kernel fails, and PyTorch raises its own error."""
    holds = as_array(graph, condition)
    graph.check_each(holds.shape, holds.at, ValueError("PyTorch rejects these values"))
    return value


FUNCTIONS.update({assertion: assertion for assertion in (sizes, shaped, provided)})
