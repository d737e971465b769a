"""Reductions of SciPy's matrices. An entry that is not stored is a zero, which takes part in the extremes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, supported
from plait.ir import index
from plait.ir.combiner import ADD, Combiner
from plait.ir.expression import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    ONE,
    ZERO,
    DType,
    Expr,
    apply,
    branch,
    cast,
    constant,
    select,
)
from plait.library.arguments import as_axes, as_dtype, as_flag, as_integer
from plait.library.indexing import get_item
from plait.library.protocols import operate
from plait.library.tables import FUNCTIONS, METHODS, OVERRIDES, method
from plait.library.views import regroup
from plait.sparse.assembly import add, listed
from plait.sparse.conversions import (
    as_format,
    can_fuse,
    deduplicated,
    entries_of,
    in_format,
    result,
    working_format,
)
from plait.sparse.dense_matrices import DenseMatrix
from plait.sparse.diagonals import column_sums, stored_diagonal
from plait.sparse.elementwise import loop_order
from plait.sparse.entries import Entries
from plait.sparse.kernels import to_dense
from plait.sparse.matrix import Matrix, nominal_format
from plait.sparse.methods import stored_count
from plait.sparse.notation import Reduce, intersection
from plait.sparse.storage import Storage


def _kept_axes(graph: Graph, matrix: Matrix, axis: Value) -> list[int]:
    reduced = as_axes(graph, axis, matrix.rank)
    if not reduced:
        raise Refusal("a sparse reduction over no axis is not supported")
    return [each for each in range(matrix.rank) if each not in reduced]


def _onto(entries: Entries, kept: Sequence[int]) -> Entries:
    return entries.placed([entries.shape[axis] for axis in kept], [entries.indices[axis] for axis in kept])


def _shaped(graph: Graph, matrix: Matrix, kept: Sequence[int], array: Array) -> Value:
    if not (kept and matrix.is_spmatrix):
        return graph.result(array)
    return DenseMatrix(regroup(array, [extent if axis in kept else ONE for axis, extent in enumerate(matrix.shape)]))


def _total(
    graph: Graph,
    matrix: Matrix,
    kept: Sequence[int],
    dtype: DType,
    term: Callable[[Expr], Expr],
    *,
    summed: bool = False,
) -> Array:
    """If `summed`, duplicates are added in their own dtype first."""
    source, formula = matrix.now(graph), matrix.formula
    with graph.at(graph.placeholder()):
        if formula is not None and can_fuse(source, formula.axes) and list(kept) in ([], [formula.axes[0]]):
            indices, working = formula.indices(matrix.shape), FLOAT64 if dtype == FLOAT32 else dtype
            body = intersection([formula.node(*indices)], lambda value: cast(term(value), working), working)
            node = Reduce(body, tuple(indices[len(kept) :]), add, constant(0, working))
            total = to_dense(graph, node, loop_order(body, indices), indices[: len(kept)])
        elif matrix.format == "dia" and list(kept) == [1]:
            total = column_sums(graph, source, term)
        else:
            if kept or matrix.format == "dia":
                entries = _onto(entries_of(graph, source), kept)
            else:
                values = (deduplicated(graph, source) if summed else source.storage(graph)).values
                entries = _onto(Entries.of_dense(graph, values, [0]), ())
            in_registers = all(at in entries.axes for at in entries.indices)
            working = FLOAT64 if dtype == FLOAT32 and in_registers else dtype
            total = entries.with_value(cast(term(entries.value), working)).combined(graph)
    return graph.define(total.shape, lambda *at: cast(total.at(*at), dtype))


@method("sum", Matrix)
def _sum(graph: Graph, matrix: Matrix, axis: Value = None, dtype: Value = None) -> Value:
    kept, natural = _kept_axes(graph, matrix, axis), supported(np.zeros(1, matrix.dtype).sum().dtype)
    wanted = as_dtype(dtype, natural)
    working = wanted if not kept and matrix.format != "dia" else natural
    total = _total(graph, matrix, kept, working, lambda value: cast(value, working), summed=matrix.dtype.kind in "biu")
    return _shaped(graph, matrix, kept, graph.define(total.shape, lambda *at: cast(total.at(*at), wanted)))


@method("mean", Matrix)
def _mean(graph: Graph, matrix: Matrix, axis: Value = None, dtype: Value = None) -> Value:
    kept, working = _kept_axes(graph, matrix, axis), FLOAT64 if matrix.dtype.kind in "biu" else matrix.dtype
    count = functools.reduce(operator.mul, (cast(n, FLOAT64) for k, n in enumerate(matrix.shape) if k not in kept))
    graph.check(count > 0, ZeroDivisionError("float division by zero"))
    scale = cast(1 / count, working)
    total = _total(graph, matrix, kept, working, lambda value: apply("multiply", cast(value, working), scale))
    return _shaped(
        graph, matrix, kept, graph.define(total.shape, lambda *at: cast(total.at(*at), as_dtype(dtype, working)))
    )


def _require_elements(graph: Graph, matrix: Matrix, kept: Sequence[int]) -> Expr:
    """How many elements each result has, as a float since that may pass 64 bits."""
    if matrix.format == "dia" or matrix.dtype.kind == "c":
        raise Refusal("the extremes of this sparse matrix are not supported")
    reduced = [extent for axis, extent in enumerate(matrix.shape) if axis not in kept]
    for extent in reduced:
        graph.check(index.less(0, extent), ValueError("zero-size array to reduction operation"))
    return functools.reduce(operator.mul, (cast(extent, FLOAT64) for extent in reduced))


def _extreme(name: str, graph: Graph, matrix: Matrix, axis: Value = None, *, explicit: Value = False) -> Value:
    kept = _kept_axes(graph, matrix, axis)
    size, name = _require_elements(graph, matrix, kept), name if matrix.dtype.kind == "f" else name.replace("fm", "m")
    combiner = Combiner({"max": "maximum", "min": "minimum"}.get(name, name))
    storage = deduplicated(graph, matrix)
    with graph.at(graph.placeholder()):
        entries = _onto(Entries.of(graph, storage) if kept else Entries.of_dense(graph, storage.values, [0]), kept)
        best, counts = entries.combined(graph, combiner), entries.with_value(ONE).combined(graph)

    def element(*at: Expr) -> Expr:
        has_gap = counts.at(*at) < 1 if as_flag(graph, explicit) else cast(counts.at(*at), FLOAT64) < size
        return select(has_gap, combiner.combine([best.at(*at)], [constant(0, best.dtype)])[0], best.at(*at))

    extremes = graph.define(best.shape, element)
    if not kept:
        return graph.result(extremes)
    dense = _shaped(graph, matrix, kept, extremes)
    dense = dense.array if isinstance(dense, DenseMatrix) else dense

    def nonzeros(graph: Graph) -> Storage:
        every = Entries.of_dense(graph, dense, range(dense.rank))
        return listed(graph, every.where(cast(every.value, BOOL)), nominal_format("coo", dense.rank), None)

    return result(graph, matrix, "coo", dense.shape, dense.dtype, nonzeros)


def _position(name: str, graph: Graph, matrix: Matrix, axis: Value = None) -> Value:
    """Where the extreme is, or the first gap if no stored entry beats zero."""
    kept, source = _kept_axes(graph, matrix, axis), matrix.now(graph)
    size, beats = _require_elements(graph, matrix, kept), "greater" if name == "argmax" else "less"
    if matrix.rank != 2:
        raise Refusal(f"{name} of a sparse array is supported with two axes")
    with graph.at(graph.placeholder()):
        storage = in_format(graph, source, working_format((1, 0) if kept == [1] else (0, 1)), ordered=True, unique=True)
        segments = storage.pattern.levels[1].segments
        assert segments is not None
    shape = [matrix.shape[each] for each in kept]

    def start(*line: Expr) -> Expr:
        return segments.start(line[0]) if kept else ZERO

    def length(*line: Expr) -> Expr:
        return segments.length(line[0]) if kept else storage.count

    def place(position: Expr) -> Expr:
        row, column = storage.indices_at(graph, position)
        return (row if kept == [1] else column) if kept else row * matrix.shape[1] + column

    best, first = graph.reduce_tuple(
        shape, [length], lambda *at: (storage.values.at(start(*at) + at[-1]), at[-1]), Combiner(name)
    )
    gap = graph.reduce(
        shape, [length], lambda *at: cast(apply("equal", place(start(*at) + at[-1]), at[-1]), INT64), ADD
    )

    def is_stored(*line: Expr) -> Expr:
        return (length(*line) > 0) & (apply(beats, best.at(*line), 0) | ~(cast(length(*line), FLOAT64) < size))

    def element(*line: Expr) -> Expr:
        among_zeros = select(
            cast(best.at(*line), BOOL), gap.at(*line), apply("minimum", first.at(*line), gap.at(*line))
        )
        return branch(is_stored(*line), place(start(*line) + first.at(*line)), among_zeros)

    if kept:
        return _shaped(graph, matrix, kept, graph.define(shape, element))
    is_int = graph.let(is_stored() | cast(best.at(), BOOL) | (gap.at() <= first.at()))
    if not graph.guess("no stored zero is extreme", lambda: is_int):
        raise Refusal(f"the type of {name} depends on whether a stored zero is the extreme")
    return graph.number(element())


for _name, _combiner in {"max": "max", "min": "min", "nanmax": "fmax", "nanmin": "fmin"}.items():
    METHODS[Matrix, _name] = functools.partial(_extreme, _combiner)
for _name in ("argmax", "argmin"):
    METHODS[Matrix, _name] = functools.partial(_position, _name)
for _name in ("sum", "mean", "max", "min", "argmax", "argmin"):
    OVERRIDES[Matrix, getattr(np, _name)] = METHODS[Matrix, _name]


@method("diagonal", Matrix)
def _diagonal(graph: Graph, matrix: Matrix, k: Value = 0) -> Array:
    if matrix.rank != 2:
        raise Invalid(ValueError("diagonal requires two dimensions"))
    if matrix.format == "dia":
        return stored_diagonal(graph, matrix, as_integer(graph, k))
    offset, source, axis = as_integer(graph, k), matrix.now(graph), int(matrix.format == "csc")
    skipped = index.maximum(-offset, 0), index.maximum(offset, 0)
    count = index.maximum(index.minimum(*(extent - skip for extent, skip in zip(matrix.shape, skipped))), 0)
    with graph.at(graph.placeholder()):
        if matrix.format in ("csr", "csc"):  # only the rows that it crosses
            entries = Entries.of_rows(graph, source.storage(graph), count, lambda i: i + skipped[axis])
            on_it = apply("equal", entries.indices[1 - axis], entries.indices[axis] + skipped[1 - axis])
            return _onto(entries.with_value(select(on_it, entries.value, 0)), [axis]).combined(graph)
        entries = entries_of(graph, source)
        on_it = apply("equal", entries.indices[1], entries.indices[0] + offset)
        lines = _onto(entries.where(on_it), [axis]).combined(graph)
    return graph.define([count], lambda i: lines.at(i + skipped[axis]))


@method("trace", Matrix)
def _trace(graph: Graph, matrix: Matrix, offset: Value = 0) -> Value:
    return FUNCTIONS[np.sum](graph, _diagonal(graph, matrix, offset))


@method("count_nonzero", Matrix)
def _count_nonzero(graph: Graph, matrix: Matrix) -> Value:
    rows = as_format(graph, matrix, "csr") if matrix.format == "dia" else matrix
    return FUNCTIONS[np.count_nonzero](graph, deduplicated(graph, rows).values)


@method("getnnz", Matrix)
def _getnnz(graph: Graph, matrix: Matrix, axis: Value = None) -> Value:
    if not matrix.is_spmatrix or (axis is not None and matrix.format in ("bsr", "dia")):
        raise Refusal("getnnz is not supported on this matrix")
    if axis is None:
        return stored_count(graph, matrix)
    kept, source = _kept_axes(graph, matrix, axis), matrix.now(graph)
    is_major = matrix.format == ("csr", "csc")[kept[0]]
    one = cast(ONE, source.arrays.get(graph)[1].dtype if is_major else INT64)
    with graph.at(graph.placeholder()):
        return _onto(entries_of(graph, source), kept).with_value(one).combined(graph)


@method("nonzero", Matrix)
def _nonzero(graph: Graph, matrix: Matrix) -> Value:
    listing = as_format(graph, as_format(graph, matrix, "csr") if matrix.format == "csc" else matrix, "coo")
    mask = operate(operator.ne, graph, listing.data.get(graph), 0)
    return tuple(get_item(graph, each, mask) for each in listing.arrays.get(graph))
