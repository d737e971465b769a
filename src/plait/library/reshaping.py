"""`reshape`: works out the new shape, and gives a view exactly where NumPy does."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.expression import ONE, TRUE, Expr, product, walk
from plait.library.arguments import (
    as_extent,
    as_extents,
    as_order,
)
from plait.library.tables import function, method
from plait.library.views import as_viewable, packed, regroup, transpose


def _solve_shape(graph: Graph, extents: list[Expr], size: Expr) -> list[Expr]:
    """Fills in the extent given as -1, and checks that the sizes agree."""
    error = ValueError("cannot reshape the array into this shape")
    unknown = [number for number, extent in enumerate(extents) if graph.facts.decide(index.less(extent, 0))]
    if len(unknown) > 1:
        raise Invalid(ValueError("can only specify one unknown dimension"))
    for number, extent in enumerate(extents):
        if number not in unknown and graph.facts.known(index.less(extent, 0)) is None:
            graph.check(index.less_equal(0, extent), None)  # -1 that comes from data
            extents[number] = as_extent(graph, extent)
    if unknown:
        rest = product(extent for number, extent in enumerate(extents) if number not in unknown)
        graph.check(index.less(0, rest), error)
        extents[unknown[0]] = index.divide(size, rest)[0]
    graph.check(index.equal(product(extents), size), error)
    return extents


def _reshapes_in_place(graph: Graph, array: Array, extents: Sequence[Expr]) -> bool:
    """NumPy's rule: wherever memory is not evenly spaced across two axes, the new shape must have a cut too."""
    purpose = "whether a reshape copies"
    strides = array.window().strides
    cuts = list(itertools.accumulate(extents, operator.mul))

    def keeps_spacing(axes: list[int], holds: Value) -> bool:
        for outer, inner in itertools.pairwise(axes):
            before = product(array.shape[: outer + 1])
            if before in cuts or holds(index.equal(strides[outer], strides[inner] * array.shape[inner])):
                continue
            if not any(holds(index.equal(before, cut)) for cut in cuts):
                return False
        return True

    if keeps_spacing([axis for axis in range(array.rank) if array.shape[axis] is not ONE], lambda it: it is TRUE):
        return True
    axes = [axis for axis in range(array.rank) if not graph.decide(index.equal(array.shape[axis], 1), purpose)]
    return keeps_spacing(axes, lambda condition: graph.decide(condition, purpose))


@function(np.reshape)
def reshape(graph: Graph, a: Value, /, shape: Value, order: Value = "C") -> Array:
    array = as_viewable(graph, a)
    extents = as_extents(graph, shape)
    for old, new in zip(array.shape, extents):  # sizes taken from another array of the same shape
        if new.variables and new.variables.isdisjoint(array.size.variables):
            graph.facts.adopt(index.equal(old, new))
    if array.rank > 1 and len(extents) > 1 and extents[-1].is_constant and extents[-1].value > 0:
        graph.facts.adopt(index.equal(array.shape[-1], extents[-1]))  # the code spells out the length of a row
    for part in walk(
        extents if product(extents) is not array.size else ()
    ):  # n // k in a shape nearly always means that k divides n
        if part.op == "quotient" and part not in walk(array.shape):
            graph.facts.adopt(index.equal(index.divide(*part.args)[1], 0))
    extents = _solve_shape(graph, extents, array.size)
    if order == "A":
        order = "C" if as_order(graph, "A", array) == tuple(range(array.rank)) else "F"
    if order == "F":
        return transpose(graph, _reshape(graph, transpose(graph, array), extents[::-1]))
    if order != "C":
        raise Refusal("this memory order is not supported")
    return _reshape(graph, array, extents)


def _reshape(graph: Graph, array: Array, extents: Sequence[Expr]) -> Array:
    regrouped = regroup(array, extents)
    if _reshapes_in_place(graph, array, extents) or (
        not array.writeable and graph.facts.decide(index.equal(array.size, 0))
    ):
        return regrouped
    return graph.define(extents, regrouped.at)


method("reshape", Array)(lambda graph, a, *shape, order="C": reshape(graph, a, packed(shape), order))
