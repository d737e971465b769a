"""einops as the reshapes, transposes, reductions and tiles that it makes of an ndarray. It is never imported here."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, python_number
from plait.ir import index
from plait.ir.expression import ONE, Expr, constant, product
from plait.library.arguments import as_extent, as_integer
from plait.library.joining import stack
from plait.library.repeating import tile
from plait.library.reshaping import reshape
from plait.library.tables import FUNCTIONS, function_named
from plait.library.views import expand_dims, permute

Groups = list[list[str]]  # the named axes that make up each axis of the array


def _parse(side: str, batch: list[str], extents: dict[str, Expr]) -> Groups:
    """`batch` names the axes that an ellipsis stands for. A number gets a name of its own in `extents`."""

    def names(word: str) -> list[str]:
        if word.isdecimal() and int(word) != 1:
            extents[name := f"#{len(extents)}"] = constant(int(word))
            return [name]
        return batch if word == "..." else [] if word.isdecimal() else [word]

    groups: Groups = []
    for inner, word in re.findall(r"\(([^)]*)\)|([^\s()]+)", side):
        groups += (
            [[name] for name in batch]
            if word == "..."
            else [[name for each in (word or inner).split() for name in names(each)]]
        )
    return groups


def _reshaped(graph: Graph, array: Value, groups: Groups, extents: dict[str, Expr]) -> Value:
    if all(len(group) == 1 for group in groups):
        return array
    return reshape(graph, array, tuple(python_number(product(extents[name] for name in group)) for group in groups))


def _transform(
    name: str, graph: Graph, tensor: Value, pattern: Value, reduction: tuple[Value, ...], lengths: dict[str, Value]
) -> Value:
    einops: Any = sys.modules["einops"]
    array = stack(graph, tensor) if isinstance(tensor, list) else tensor
    known = all(each in ("min", "max", "sum", "mean", "prod", "any", "all") for each in reduction)
    if not (isinstance(array, Array) and isinstance(pattern, str) and known):
        raise Refusal(f"{name} is supported on an array, with a pattern and the name of a reduction")
    left, _, right = pattern.replace("…", "...").partition("->")
    batch = [f"...{k}" for k in range(array.rank - len(_parse(left, [], {})))]
    extents: dict[str, Expr] = {}
    before, after = _parse(left, batch, extents), _parse(right, batch, extents)
    sizes = [int(product(extents.get(axis, ONE) for axis in group).value) for group in before]
    try:  # the smallest array that fits the pattern shows whether it is valid
        sample = np.zeros(sizes if len(sizes) == array.rank else [1] * array.rank, array.dtype)
        getattr(einops, name)(sample, pattern, *reduction, **dict.fromkeys(lengths, 1))
    except Exception as error:
        raise Invalid(error.with_traceback(None)) from None
    extents |= {axis: as_extent(graph, as_integer(graph, length)) for axis, length in lengths.items()}
    for group, extent in zip(before, array.shape):
        given = product(extents.get(axis, ONE) for axis in group)
        for axis in set(group) - set(extents):
            graph.check(index.less(0, given), ZeroDivisionError("integer modulo by zero"))
            graph.facts.adopt(index.equal(index.divide(extent, given)[1], 0))
            extents[axis] = index.divide(extent, given)[0]
        graph.check(
            index.equal(product(extents[axis] for axis in group), extent),
            einops.EinopsError(f"the shape does not fit {pattern!r}"),
        )
    inputs, outputs = ([axis for group in groups for axis in group] for groups in (before, after))
    kept = [axis for axis in outputs if axis in inputs]
    result = array
    if any(len(group) != 1 for group in before):
        result = reshape(graph, array, tuple(python_number(extents[axis]) for axis in inputs))
    order = [inputs.index(axis) for axis in (*kept, *(axis for axis in inputs if axis not in kept))]
    result = result if order == sorted(order) else permute(result, order)
    if len(kept) < len(inputs):
        result = FUNCTIONS[getattr(np, reduction[0])](graph, result, tuple(range(len(kept), len(inputs))))
    if len(kept) < len(outputs):
        result = expand_dims(graph, result, tuple(k for k, axis in enumerate(outputs) if axis not in kept))
        result = tile(graph, result, [1 if axis in kept else python_number(extents[axis]) for axis in outputs])
    return _reshaped(graph, result, after, extents)


@function_named("einops.rearrange")
def rearrange(graph: Graph, /, tensor: Value, pattern: Value, **axes_lengths: Value) -> Value:
    return _transform("rearrange", graph, tensor, pattern, (), axes_lengths)


@function_named("einops.repeat")
def repeat(graph: Graph, /, tensor: Value, pattern: Value, **axes_lengths: Value) -> Value:
    return _transform("repeat", graph, tensor, pattern, (), axes_lengths)


@function_named("einops.reduce")
def reduce(graph: Graph, /, tensor: Value, pattern: Value, reduction: Value, **axes_lengths: Value) -> Value:
    return _transform("reduce", graph, tensor, pattern, (reduction,), axes_lengths)
