"""Scatters that combine what lands on the same element: `ufunc.at`, `bincount` and `histogram`."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.facts import LARGEST_EXTENT
from plait.graph.values import Array, Scalar, Value, as_scalar, python_number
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
    DType,
    Expr,
    apply,
    cast,
    constant,
    select,
)
from plait.library.arguments import as_array, as_extent, as_flag, as_integer, require_shape
from plait.library.broadcasting import elementwise, stretch
from plait.library.creation import asarray, linspace
from plait.library.indexing import scatter, select_elements
from plait.library.loops import each_index
from plait.library.operations import is_known_ufunc
from plait.library.reductions import COMBINERS, combiner_for, reduce_ufunc
from plait.library.searching import searchsorted, sorts_before
from plait.library.tables import function, method
from plait.library.ufuncs import as_float, call_ufunc, result_dtype
from plait.library.views import flattened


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


def _tally(graph: Graph, length: Expr, bins: Array, weights: Array | None, kept: Array | None = None) -> Array:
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
        if not graph.decide(index.less(0, bins.size), "the dtype of a weighted bincount"):
            return graph.define([least], lambda _: constant(0))  # NumPy ignores the weights of an empty array
        require_shape(graph, amounts.shape, bins.shape, "The weights and list don't have the same length.")
    # Read as unsigned, a negative number is the largest, so one pass finds both it and the length.
    largest = graph.reduce((), bins.shape, lambda i: cast(cast(bins.at(i), INT64), UINT64), Combiner("maximum"))
    top = graph.let(cast(largest.at(), INT64))
    graph.check(top >= 0, ValueError("'list' argument must have no negative elements"))
    graph.check((top < LARGEST_EXTENT) & index.less(least, LARGEST_EXTENT), None)
    length = graph.let(index.maximum(select(index.less(0, bins.size), top + 1, 0), least), extent=True)
    return _tally(graph, length, bins, amounts)


def _outer_edges(graph: Graph, data: Array, given: Value) -> tuple[Scalar, Scalar]:
    if given is None:
        if not graph.decide(index.less(0, data.size), "the range of a histogram"):
            return _outer_edges(graph, data, (0, 1))
        return reduce_ufunc(graph, np.minimum, data), reduce_ufunc(graph, np.maximum, data)
    match [as_scalar(end) for end in given] if isinstance(given, tuple | list) else None:
        case [Scalar() as first, Scalar() as last] if all(
            end.python or end.dtype.kind == "f" or data.dtype.kind != "f" for end in (first, last)
        ):
            backwards = call_ufunc(graph, np.greater, first, last).expression
            graph.check(~backwards, ValueError("max must be larger than min in range parameter."))
            return first, last
    raise Refusal("the range of a histogram must be two numbers")


def _between(graph: Graph, data: Array, first: Scalar, last: Scalar) -> Array:
    sides = call_ufunc(graph, np.greater_equal, data, first), call_ufunc(graph, np.less_equal, data, last)
    return as_array(graph, call_ufunc(graph, np.bitwise_and, *sides))


def _equal_bins(graph: Graph, data: Array, count: Expr, given: Value) -> tuple[Array, Array, Array | None]:
    """The edges, the bin of each element, and which elements are inside."""
    graph.check(index.less(0, count), ValueError("`bins` must be positive, when an integer"))
    count, ends = index.maximum(count, 1), _outer_edges(graph, data, given)
    same = call_ufunc(graph, np.equal, *ends).expression

    def widened(end: Scalar, margin: float) -> Scalar:
        value = cast(end.expression, as_float(end.dtype))
        graph.check(apply("isfinite", value), ValueError("the range of the histogram is not finite"))
        return Scalar(graph.let(select(same, value + margin, value)), end.python)

    first, last = widened(ends[0], -0.5), widened(ends[1], 0.5)
    dtype = as_float(result_dtype(first, last, data))
    edges = linspace(graph, first, last, python_number(count + 1), dtype=dtype)
    graph.check_each((count,), lambda i: ~(edges.at(i) >= edges.at(i + 1)), ValueError("Too many bins for data range."))
    span, values = call_ufunc(graph, np.subtract, last, first), asarray(graph, data, dtype)
    graph.check(apply("isfinite", span.expression), None)
    fractions = call_ufunc(graph, np.divide, call_ufunc(graph, np.subtract, values, first), span)

    def bin_of(i: Expr) -> Expr:
        """Rounding can put the estimate one bin off, which comparing with the edges mends."""
        scaled = fractions.at(i) * cast(count, fractions.dtype)
        scaled = select(scaled > 0, select(fractions.at(i) < 1, scaled, cast(count, scaled.dtype)), 0)
        guess = apply("minimum", cast(scaled, INT64), count - 1)
        shift = cast(values.at(i) >= edges.at(guess + 1), INT64) - cast(values.at(i) < edges.at(guess), INT64)
        return apply("minimum", apply("maximum", guess + shift, 0), count - 1)

    whole = all(each.dtype.kind != "f" for each in (data, *ends))  # integers compare exactly, beyond 2**53 too
    kept = None if given is None else _between(graph, data, *(ends if whole else (first, last)))
    return edges, graph.define(data.shape, bin_of), kept


def _given_bins(graph: Graph, data: Array, edges: Array) -> tuple[Array, Array, Array]:
    if edges.rank != 1:
        raise Invalid(ValueError("`bins` must be 1d, when an array"))
    if not graph.decide(index.less(1, edges.size), "whether a histogram has bins"):
        raise Refusal("histogram is supported with at least two edges")
    count, dtype = edges.size - 1, result_dtype(data, edges)
    graph.check_each((count,), lambda i: ~(edges.at(i) > edges.at(i + 1)), ValueError("`bins` must increase"))
    passed: Array = searchsorted(graph, edges, data, "right")

    def inside(i: Expr) -> Expr:
        return ~sorts_before(cast(edges.at(count), dtype), cast(data.at(i), dtype)) & (passed.at(i) > 0)

    bins = graph.define(data.shape, lambda i: apply("minimum", apply("maximum", passed.at(i) - 1, 0), count - 1))
    return edges, bins, graph.define(data.shape, inside)


@function(np.histogram)
def histogram(
    graph: Graph, a: Value, bins: Value = 10, range: Value = None, density: Value = None, weights: Value = None
) -> tuple[Value, Array]:
    array, amounts = as_array(graph, a), None if weights is None else as_array(graph, weights)
    if array.dtype.kind in "bc" or (amounts is not None and amounts.dtype.kind != "f"):
        raise Refusal("histogram is supported on numbers, with floats as weights")
    if amounts is not None:
        require_shape(graph, amounts.shape, array.shape, "weights should have the same shape as a.")
        amounts = flattened(amounts)
    if as_scalar(bins) is not None or (isinstance(bins, Array) and not bins.shape):
        edges, numbers, kept = _equal_bins(graph, flattened(array), as_integer(graph, bins), range)
    else:
        edges, numbers, kept = _given_bins(graph, flattened(array), as_array(graph, bins))
    totals = _tally(graph, edges.size - 1, numbers, amounts, kept)
    totals = totals if amounts is None else asarray(graph, totals, amounts.dtype)
    if not as_flag(graph, density):
        return totals, edges
    widths = graph.define(totals.shape, lambda i: cast(edges.at(i + 1) - edges.at(i), FLOAT64))
    heights = call_ufunc(graph, np.divide, totals, widths)
    return call_ufunc(graph, np.divide, heights, reduce_ufunc(graph, np.add, totals)), edges
