"""Broadcasting. Sizes known at entry are decided by guards; others get a stride that is zero when they are 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.graph.builder import Graph
from plait.graph.errors import Invalid
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.estimate import memory_order
from plait.ir.expression import INT64, ONE, ZERO, Expr, cast, select

Operand = Array | Expr


def _mismatch() -> ValueError:
    return ValueError("operands could not be broadcast together")


def _common_extent(graph: Graph, first: Expr, second: Expr, error: Exception) -> Expr:
    if first is ONE or second is ONE:
        return second if first is ONE else first
    if graph.facts.prefer(index.equal(first, second)):
        return second if second.is_constant else first
    first_is_one, second_is_one = index.equal(first, 1), index.equal(second, 1)
    for is_one, other in ((first_is_one, second), (second_is_one, first)):
        if graph.facts.prefer(is_one):
            return other
    graph.check(index.equal(first, second) | first_is_one | second_is_one, error)
    for is_one, extent in ((first_is_one, first), (second_is_one, second)):
        if graph.facts.known(is_one) is False:
            return extent
    return select(first_is_one, second, first)


def common_shape(graph: Graph, shapes: Sequence[Shape], error: Exception | None = None) -> Shape:
    result = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for position, extent in enumerate(shape, len(result) - len(shape)):
            result[position] = _common_extent(graph, result[position], extent, error or _mismatch())
    return tuple(result)


def _step(graph: Graph, extent: Expr, target: Expr) -> Expr:
    if extent is ONE:
        return ZERO
    if graph.facts.prefer(index.equal(extent, target)) or graph.facts.known(index.equal(target, extent)):
        return ONE
    is_one = index.equal(extent, 1)
    if graph.facts.prefer(is_one):
        return ZERO
    if graph.facts.known(is_one) is False:
        graph.check(index.equal(extent, target), _mismatch())
        return ONE
    graph.check(index.equal(extent, target) | is_one, _mismatch())
    return cast(~is_one, INT64)


def stretch(graph: Graph, array: Array, shape: Sequence[Expr]) -> Array:
    """`np.broadcast_to`."""
    if array.shape == tuple(shape):
        return array
    extra = len(shape) - array.rank
    if extra < 0:
        raise Invalid(_mismatch())
    steps = [_step(graph, extent, target) for extent, target in zip(array.shape, shape[extra:])]
    return array.view(shape, lambda *at: [step * position for step, position in zip(steps, at[extra:])])


def elementwise(graph: Graph, operation: Callable[..., Expr], *operands: Operand) -> Value:
    """A new array with `operation` applied to the broadcast operands, or a scalar if none of them has an axis."""
    shape = common_shape(graph, [operand.shape for operand in operands if isinstance(operand, Array)])
    stretched = [stretch(graph, operand, shape) if isinstance(operand, Array) else operand for operand in operands]

    def element(*at: Expr) -> Expr:
        return operation(*(operand.at(*at) if isinstance(operand, Array) else operand for operand in stretched))

    if not shape:
        return graph.scalar(element())
    paces = [operand.paces() for operand in stretched if isinstance(operand, Array) and len(shape) > 1]
    return graph.define(shape, element, memory_order(paces, len(shape)))
