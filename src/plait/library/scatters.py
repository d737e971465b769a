"""Scatters that combine what lands on the same element: `ufunc.at` and `bincount`."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal, as_the_program_would
from plait.graph.facts import LARGEST_EXTENT
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.combiner import ADD, Combiner
from plait.ir.expression import (
    BOOL,
    FLOAT16,
    FLOAT64,
    INT64,
    ONE,
    TRUE,
    UINT64,
    ZERO,
    DType,
    Expr,
    cast,
    constant,
    select,
)
from plait.library.arguments import as_array, as_extent, as_integer, require_shape
from plait.library.broadcasting import elementwise, stretch
from plait.library.coordinates import guess_inside
from plait.library.indexing import scatter, select_elements
from plait.library.loops import each_index
from plait.library.operations import is_known_ufunc
from plait.library.reductions import COMBINERS, combiner_for
from plait.library.tables import function, method
from plait.library.ufuncs import call_ufunc


def _commutes_with_cast(name: str, working: DType, target: DType) -> bool:
    """Whether updates may be cast to the target first and applied in any order, although NumPy works in `working`."""
    if name.startswith("logical"):
        return target == BOOL
    if working.kind == "c" or target == FLOAT16:  # a float16 total soon stops growing, so the order is visible
        return target.kind == "c" and name in ("add", "subtract")
    if name in ("maximum", "minimum", "fmax", "fmin"):
        return working == target or target.kind == "f"  # rounding keeps the order; wrapping does not
    if target.kind == "f":
        return name in ("add", "subtract")
    wraps = target.kind in "iu" and working.kind in "iu"
    return (name in COMBINERS or name == "subtract") and (working == target or wraps)


@method("at", np.ufunc)
def update_at(graph: Graph, ufunc: np.ufunc, a: Value, indices: Value, b: Value = None, /) -> None:
    others = [] if b is None else [as_array(graph, b)]
    plain = is_known_ufunc(ufunc) and ufunc.nout == 1 and not ufunc.signature and ufunc.nin == 1 + len(others)
    if not (plain and isinstance(a, Array) and a.shape and a.writeable):
        raise Refusal(f"{ufunc.__name__}.at is not supported with these arguments")
    with as_the_program_would():
        working = ufunc.resolve_dtypes((a.dtype, *(other.dtype for other in others), None))[-1]
    name, selection = ufunc.__name__, select_elements(graph, a, indices)
    if others and _commutes_with_cast(name, working, a.dtype):
        if name == "subtract":
            scatter(graph, selection, elementwise(graph, lambda item: -cast(item, a.dtype), others[0]), ADD)
        else:
            scatter(graph, selection, others[0], combiner_for(name, a.dtype))
        return
    if name == "power":
        raise Refusal("power.at is not supported")
    others = [stretch(graph, graph.define(other.shape, other.at), selection.shape) for other in others]
    with each_index(graph, selection.shape) as at:
        place = [graph.let(position) for position in selection.place(*at)] if selection.place else at
        element = selection.source.view((), lambda: place)
        updates = [graph.scalar(other.at(*at)) for other in others]
        call_ufunc(graph, ufunc, element, *updates, out=element, casting="unsafe")


def tally(graph: Graph, length: Expr, bins: Array, weights: Array | None, kept: Array | None = None) -> Array:
    """The count or the total weight in each bin. Every bin number must be below `length`, even where not `kept`."""
    dtype = INT64 if weights is None else FLOAT64
    totals = graph.define([length], lambda _: constant(0, dtype))
    graph.write(
        totals,
        bins.shape,
        lambda i: ONE if weights is None else cast(weights.at(i), dtype),
        lambda i: [cast(bins.at(i), INT64)],
        ADD,
        lambda i: TRUE if kept is None else kept.at(i),
    )
    return totals


@function(np.bincount)
def bincount(graph: Graph, x: Value, /, weights: Value = None, minlength: Value = 0) -> Array:
    bins, amounts = as_array(graph, x), None if weights is None else as_array(graph, weights)
    if bins.rank != 1 or not np.can_cast(bins.dtype, INT64):
        raise Refusal("bincount is supported on a vector of integers that fit int64")
    least = as_extent(graph, as_integer(graph, minlength))
    if amounts is not None:
        has_any = index.less(0, bins.size)
        is_guessed = graph.facts.example(has_any) is None and graph.guess("bins to weigh", lambda: has_any)
        if not (is_guessed or graph.decide(has_any, "the dtype of a weighted bincount")):
            return graph.define([least], lambda _: constant(0))  # NumPy ignores the weights of an empty array
        require_shape(graph, amounts.shape, bins.shape, "The weights and list don't have the same length.")
    if least is not ZERO and guess_inside(graph, bins, least):
        return tally(graph, least, bins, amounts)
    # Read as unsigned, a negative number is the largest, so one pass finds both it and the length.
    largest = graph.reduce((), bins.shape, lambda i: cast(cast(bins.at(i), INT64), UINT64), Combiner("maximum"))
    top = graph.let(cast(largest.at(), INT64))
    graph.check(top >= 0, ValueError("'list' argument must have no negative elements"))
    graph.check((top < LARGEST_EXTENT) & index.less(least, LARGEST_EXTENT), None)
    length = graph.let(index.maximum(select(index.less(0, bins.size), top + 1, 0), least), extent=True)
    return tally(graph, length, bins, amounts)
