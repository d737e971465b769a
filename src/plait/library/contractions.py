"""Contractions. Each stays one reduction over a product, so that the schedule can choose how to tile it."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Hashable, Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Value, as_scalar, supported
from plait.ir.combiner import ADD
from plait.ir.estimate import estimate, memory_order
from plait.ir.expression import BOOL, FLOAT32, ZERO, DType, Expr, apply, cast, part_dtype, product
from plait.library.arguments import as_array, as_axes, is_contiguous, require_shape
from plait.library.broadcasting import common_shape, stretch
from plait.library.complex_numbers import conjugate, product_in_reals
from plait.library.reductions import accumulator_dtype
from plait.library.tables import function, method
from plait.library.ufuncs import assign, call_ufunc, into
from plait.library.views import flattened, permute

Labels = Sequence[Hashable]
Factor = tuple[Array, Labels]


def _common_dtype(arrays: Sequence[Array]) -> DType:
    return supported(np.result_type(*(array.dtype for array in arrays)))


def contract(graph: Graph, factors: Sequence[Factor], output: Labels, *, keep_layout: bool = False) -> Array:
    """Sums the product of the factors over the labels missing from `output`. Axes with one label broadcast."""
    dtype = _common_dtype([array for array, _ in factors])
    extents: dict[Hashable, Expr] = {}
    for array, labels in factors:
        for label, extent in zip(labels, array.shape):
            [extents[label]] = common_shape(graph, [(extents.get(label, extent),), (extent,)])
    everything = [*output, *(label for label in extents if label not in output)]
    shape = [extents[label] for label in everything]

    def spread(array: Array, labels: Labels) -> Array:
        places = [everything.index(label) for label in labels]
        return stretch(graph, array, [extents[label] for label in labels]).view(
            shape, lambda *at: [at[k] for k in places]
        )

    operands = [spread(*factor) for factor in factors]
    order = None
    if keep_layout:
        order = [axis for axis in memory_order([each.paces() for each in operands], len(shape)) if axis < len(output)]
    return _sum_of_products(graph, _paired(graph, operands, len(output), dtype), len(output), dtype, order)


def _sum_of_products(
    graph: Graph, operands: Sequence[Array], kept: int, dtype: DType, order: Sequence[int] | None
) -> Array:
    shape = operands[0].shape
    multiply = functools.partial(apply, "bitwise_and" if dtype == BOOL else "multiply")

    def element(*at: Expr) -> Expr:
        return functools.reduce(multiply, (cast(operand.at(*at), dtype) for operand in operands))

    if kept == len(shape):
        return graph.define(shape, element, order)
    in_reals = product_in_reals(
        graph, operands, kept, dtype, lambda each, own: _sum_of_products(graph, each, kept, own, order)
    )
    if in_reals is not None:
        return in_reals
    if part_dtype(dtype) != FLOAT32 or kept:
        return graph.reduce(shape[:kept], shape[kept:], element, ADD, order)
    working = accumulator_dtype(dtype, product(shape))
    total = graph.reduce((), shape, lambda *at: cast(element(*at), working), ADD)
    return graph.define((), lambda: cast(total.at(), dtype))


def _paired(graph: Graph, operands: list[Array], kept: int, dtype: DType) -> list[Array]:
    """Contracts pairs of factors first wherever that sums an axis away in a smaller space than the whole."""
    shape = operands[0].shape
    sizes = [max(estimate(extent), 1) for extent in shape]
    used = [{axis for axis, pace in enumerate(operand.paces()) if pace} for operand in operands] if operands[2:] else []
    options = []
    for first, second in itertools.combinations(range(len(used)), 2):
        both = used[first] | used[second]
        summed = both.difference(range(kept), *(axes for k, axes in enumerate(used) if k not in (first, second)))
        if summed and len(both) < len(set().union(*used)):
            options.append(
                (math.prod(sizes[axis] for axis in both), first, second, sorted(both - summed), sorted(summed))
            )
    if not options:
        return operands
    _, first, second, free, summed_axes = min(options)

    def over(array: Array, own: Sequence[int], axes: Sequence[int]) -> Array:
        """An array over the axes `own`, seen over `axes`."""
        return array.view([shape[k] for k in axes], lambda *at: [at[axes.index(k)] if k in axes else ZERO for k in own])

    whole = range(len(shape))
    pair = [over(operands[k], whole, free + summed_axes) for k in (first, second)]
    remaining = [axis for axis in whole if axis not in summed_axes]
    rest = [over(operand, whole, remaining) for k, operand in enumerate(operands) if k not in (first, second)]
    return _paired(
        graph, [over(_sum_of_products(graph, pair, len(free), dtype, None), free, remaining), *rest], kept, dtype
    )


def _require_aligned(graph: Graph, left: Sequence[Expr], right: Sequence[Expr]) -> None:
    require_shape(graph, left, right, "the operands have a mismatch in their core dimension")


@function(np.matmul, np.linalg.matmul)
def matmul(graph: Graph, x1: Value, x2: Value, /, out: Value = None) -> Value:
    left, right = as_array(graph, x1), as_array(graph, x2)
    if not left.shape or not right.shape:
        raise Invalid(ValueError("matmul: an operand does not have enough dimensions"))
    _require_aligned(graph, left.shape[-1:], right.shape[-2:][:1])
    left_labels: list[Hashable] = [*range(2 - left.rank, 0), "row", "inner"][-left.rank :]
    right_labels: list[Hashable] = [*range(2 - right.rank, 0), "inner", "column"][: right.rank]
    output = [*range(2 - max(left.rank, right.rank), 0), *["row"] * (left.rank > 1), *["column"] * (right.rank > 1)]
    result = contract(graph, [(left, left_labels), (right, right_labels)], output)
    if out is None:
        return graph.result(result)
    if not isinstance(out, Array) or not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise Refusal("matmul is not supported with this output")
    require_shape(graph, result.shape, out.shape, "matmul: the output has the wrong shape")
    return assign(graph, out, result)


@function(np.tensordot)
def tensordot(graph: Graph, a: Value, b: Value, axes: Value = 2) -> Array:
    left, right, axes = as_array(graph, a), as_array(graph, b), graph.static(axes, "the axes")
    given = (tuple(range(-axes, 0)), tuple(range(axes))) if isinstance(axes, int) else axes
    first, second = as_axes(graph, given[0], left.rank), as_axes(graph, given[1], right.rank)
    _require_aligned(graph, [left.shape[axis] for axis in first], [right.shape[axis] for axis in second])
    right_labels = [first[second.index(axis)] if axis in second else left.rank + axis for axis in range(right.rank)]
    output = [label for label in (*range(left.rank), *right_labels) if label not in first]
    return contract(graph, [(left, range(left.rank)), (right, right_labels)], output)


def _product_along(graph: Graph, a: Value, b: Value, right_axis: int) -> Value:
    left, right = as_array(graph, a), as_array(graph, b)
    if not left.shape or not right.shape:
        return call_ufunc(graph, np.multiply, left, right)
    if left.rank == right.rank == 2:
        return matmul(graph, left, right if right_axis == -2 else permute(right, (1, 0)))
    return graph.result(tensordot(graph, left, right, (-1, max(right_axis, -right.rank))))


@function(np.dot)
@method("dot", Array)
def dot(graph: Graph, a: Value, b: Value, out: Value = None) -> Value:
    if isinstance(out, Array) and not (out.shape and is_contiguous(graph, out, range(out.rank))):
        raise Refusal("the output of dot must be a contiguous array with axes")
    return into(graph, _product_along(graph, a, b, -2), out)


function(np.inner)(lambda graph, a, b, /: _product_along(graph, a, b, -1))


@function(np.vdot)
def vdot(graph: Graph, a: Value, b: Value, /) -> Value:
    return dot(graph, conjugate(graph, flattened(as_array(graph, a))), flattened(as_array(graph, b)))


@function(np.outer)
def outer(graph: Graph, a: Value, b: Value) -> Array:
    return contract(graph, [(flattened(as_array(graph, a)), "i"), (flattened(as_array(graph, b)), "j")], "ij")


def _labels(subscripts: str, rank: int) -> list[Hashable]:
    """The axes that an ellipsis stands for are numbered from its end, as they broadcast."""
    before, dots, after = subscripts.partition("...")
    return [*before, *(range(len(before) + len(after) - rank, 0) if dots else ()), *after]


@function(np.einsum)
def einsum(graph: Graph, subscripts: Value, /, *operands: Value, out: Value = None, optimize: Value = False) -> Value:
    if not isinstance(subscripts, str) or any(as_scalar(operand) is not None for operand in operands):
        raise Refusal("einsum is supported with a string of subscripts and arrays")
    arrays = [as_array(graph, operand) for operand in operands]
    with as_the_program_would():
        np.einsum(subscripts, *(np.zeros((1,) * array.rank) for array in arrays))
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    factors = [(array, _labels(part, array.rank)) for array, part in zip(arrays, inputs.split(","))]
    every = [label for _, labels in factors for label in labels]
    broadcast = len({label for label in every if isinstance(label, int)})
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in string.ascii_letters if every.count(letter) == 1))
    output = _labels(result, len(result.replace("...", "")) + broadcast)
    for array, labels in factors:
        _require_aligned(graph, array.shape, [array.shape[labels.index(label)] for label in labels])
    if len(factors) == 1 and set(every) == set(output):  # nothing is summed, so NumPy returns a view
        shape = [arrays[0].shape[every.index(label)] for label in output]
        view = arrays[0].view(shape, lambda *at: [at[output.index(label)] for label in every])
        return into(graph, graph.result(view), out)
    return into(graph, graph.result(contract(graph, factors, output, keep_layout=True)), out)
