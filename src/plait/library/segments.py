"""Arrays cut into consecutive segments, such as the rows of a sparse matrix: `repeat` by counts, and `reduceat`.

Work over all elements asks `owners` which segment each is in. Fusion turns that into a loop over the segments, so
code that spells out its row structure by hand gets the same loops as the matrix's own operations.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plait.graph.builder import Element, Graph
from plait.graph.errors import Refusal, as_the_program_would
from plait.graph.facts import LARGEST_EXTENT
from plait.graph.placeholders import Placeholder
from plait.graph.values import Array, Value, supported
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.combiner import ADD, ANY
from plait.ir.estimate import memory_order
from plait.ir.expression import FLOAT64, INT64, ONE, UINT64, ZERO, DType, Expr, apply, cast, constant, select
from plait.library.arguments import as_array, as_axis, as_dtype, replaced
from plait.library.broadcasting import stretch
from plait.library.loops import Carried, put
from plait.library.reductions import COMBINERS, accumulator_dtype, combiner_for
from plait.library.tables import method
from plait.library.ufuncs import into


class Segments:
    """`count` segments that cover `total` elements. The pointers are known to rise from 0 to `total`."""

    def __init__(self, pointers: Array, count: Expr, total: Expr, placeholder: Placeholder) -> None:
        self.pointers, self.count, self.total, self.placeholder = pointers, count, total, placeholder
        self._owners: Array | None = None
        placeholder.trusted.add(pointers.buffer)

    def start(self, segment: Expr) -> Expr:
        return cast(self.pointers.at(segment), INT64)

    def length(self, segment: Expr) -> Expr:
        return self.start(segment + 1) - self.start(segment)

    def owners(self, graph: Graph) -> Array:
        """The segment of each element."""
        if self._owners is None:
            with graph.at(self.placeholder):
                [segment] = graph.axes([self.count])
                extents = self.count, self.length(segment)
                axes, self._owners = graph.axes(extents), graph.empty([self.total], INT64)
                place = (self.start(segment) + axes[1],)
                graph.emit(ir.Store((self._owners.buffer,), place, (segment,), None, axes, extents, defines=True))
        return self._owners


def running_totals(graph: Graph, count: Expr, length: Element, dtype: DType = INT64) -> Array:
    """The pointers of segments with these lengths."""
    pointers, total = graph.empty([count + 1], dtype), Carried(graph, ZERO)
    put(graph, pointers, [ZERO], constant(0, dtype))
    with graph.loop(count, generated=True) as i:
        total.set(total.get() + length(i))
        put(graph, pointers, [i + 1], cast(total.get(), dtype))
    return pointers


def note_pointers(graph: Graph, pointers: Array, segments: Callable[[], Segments]) -> None:
    """Records that an array holds the pointers of a matrix, for the idioms that are written over it."""
    if graph.facts.trusting and pointers.index_map is None:
        graph.remember((Segments, pointers.buffer), segments)


def _known_segments(graph: Graph, element: Expr, count: Expr, spelled: Callable[[Array], Expr]) -> Segments | None:
    """The segments whose pointers, put into `spelled`, give just this element."""
    for buffer in element.buffers:
        known = graph.recall((Segments, buffer))
        if known is not None and spelled(Array(buffer, buffer.shape)) is element:
            segments: Segments = known()
            return segments if graph.facts.prefer(index.equal(segments.count, count)) else None
    return None


def _segments_of_lengths(graph: Graph, counts: Array) -> Segments:
    [i], made = graph.axes(counts.shape), graph.origin(counts.buffer)
    if made is not None and made.combiner is None and counts.index_map is None and counts.dtype.kind == "i":
        known = _known_segments(graph, made.values[0], counts.size, lambda p: apply("subtract", p.at(i + 1), p.at(i)))
        if known is not None:
            return known
    with graph.at(placeholder := graph.placeholder()):
        negative = graph.reduce((), counts.shape, lambda k: cast(counts.at(k), INT64) < 0, ANY)
        # A sum in float64 is exact wherever the result fits in memory, and cannot wrap where it does not.
        total = graph.let(graph.reduce((), counts.shape, lambda k: cast(counts.at(k), FLOAT64), ADD).at())
        graph.check(~graph.let(negative.at()), ValueError("repeats may not contain negative values."))
        graph.check(total < LARGEST_EXTENT, None)
        pointers = running_totals(graph, counts.size, lambda k: cast(counts.at(k), INT64))
        return Segments(pointers, counts.size, graph.let(cast(total, INT64), extent=True), placeholder)


def repeat_each(graph: Graph, array: Array, repeats: Array, axis: int) -> Array:
    if repeats.rank > 1 or not np.can_cast(repeats.dtype, INT64):
        raise Refusal("repeat is supported with a vector of integers that fit int64")
    counts = stretch(graph, repeats, [array.shape[axis]])
    is_as_long = repeats.rank == 1 and graph.facts.known(index.equal(repeats.size, counts.size))
    owners = _segments_of_lengths(graph, repeats if is_as_long else counts).owners(graph)
    shape = replaced(array.shape, axis, owners.size)
    return graph.define(shape, lambda *at: array.at(*replaced(at, axis, owners.at(at[axis]))))


def _spans(graph: Graph, starts: Array, extent: Expr) -> tuple[Element, Element]:
    """Where each segment of `reduceat` starts, and its length. An empty one stands for the element at its start."""
    [i] = graph.axes(starts.shape)
    known = _known_segments(graph, starts.at(i), starts.size, lambda pointers: pointers.at(i))
    if known is not None and graph.facts.prefer(index.equal(known.total, extent)):

        def none_empty() -> Expr:
            return ~graph.let(graph.reduce((), [known.count], lambda k: known.length(k) < 1, ANY).at())

        with graph.at(known.placeholder):
            if graph.guess("no empty row", none_empty):
                return known.start, known.length

    def start(k: Expr) -> Expr:
        return cast(starts.at(k), INT64)

    def length(k: Expr) -> Expr:
        following = start(index.minimum(k + 1, starts.size - 1))
        return apply("maximum", select(index.less(k + 1, starts.size), following, extent) - start(k), ONE)

    outside = graph.reduce((), starts.shape, lambda k: cast(start(k), UINT64) >= cast(extent, UINT64), ANY)
    graph.check(~graph.let(outside.at()), IndexError("an index is out of bounds in reduceat"))
    return start, length


@method("reduceat", np.ufunc)
def reduce_segments(
    graph: Graph, ufunc: np.ufunc, array: Value, indices: Value, axis: Value = 0, dtype: Value = None, out: Value = None
) -> Value:
    name, source, starts = ufunc.__name__, as_array(graph, array), as_array(graph, indices, INT64)
    if name not in COMBINERS or not source.shape or starts.rank != 1 or not np.can_cast(starts.dtype, INT64):
        raise Refusal(f"{name}.reduceat is not supported with these arguments")
    axis, asked = as_axis(graph, axis, source.rank), None if dtype is None else as_dtype(dtype, FLOAT64)
    with as_the_program_would():
        result = supported(ufunc.reduceat(np.ones(1, source.dtype), [0], dtype=asked).dtype)
    working = accumulator_dtype(result, source.size) if name == "add" else result
    start, length = _spans(graph, starts, source.shape[axis])
    shape = replaced(source.shape, axis, starts.size)
    order = memory_order([[pace * (k != axis) for k, pace in enumerate(source.paces())]], source.rank)

    def element(*at: Expr) -> Expr:
        return cast(cast(source.at(*replaced(at[:-1], axis, start(at[axis]) + at[-1])), result), working)

    totals = graph.reduce(shape, [lambda *at: length(at[axis])], element, combiner_for(name, result), order)
    return into(graph, graph.define(shape, lambda *at: cast(totals.at(*at), result), order), out)
