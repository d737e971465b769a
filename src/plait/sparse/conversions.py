"""SciPy's formats as entries and as one another, with SciPy's rules for what each conversion keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.combiner import ADD, ANY
from plait.ir.expression import BOOL, INT64, ONE, DType, Expr, all_of, branch, cast, constant, select
from plait.library.segments import Segments
from plait.sparse.assembly import add, converted, listed
from plait.sparse.blocks import in_blocks, transposed_blocks
from plait.sparse.entries import Entries
from plait.sparse.inspection import malformed, precedes
from plait.sparse.lazy import Lazy
from plait.sparse.matrix import Matrix, nominal_format
from plait.sparse.notation import Access, Index, Node, Reduce
from plait.sparse.storage import COMPRESSED, Format, Level, Pattern, Storage, first_items, index_dtype

ROWS = nominal_format("csr", 2)
_LARGEST_FUSED = 6  # operands in one kernel, beyond which a merge runs out of registers


def entries_of(graph: Graph, matrix: Matrix, *, ordered: bool = False) -> Entries:
    """Those of a DIA matrix can be `ordered` within each row."""
    if matrix.format != "dia":
        return Entries.of(graph, matrix.storage(graph))
    data, [offsets] = matrix.data.get(graph), matrix.arrays.get(graph)
    graph.check(index.equal(offsets.size, data.shape[0]), malformed())
    extents = matrix.shape[0], offsets.size
    row, diagonal = axes = graph.axes(extents)
    if ordered and (matrix.offsets is None or list(matrix.offsets) != sorted(matrix.offsets)):
        number = _by_rank(graph, offsets).at(diagonal)
    else:
        number = diagonal
    column = row + cast(offsets.at(number), INT64)
    inside = (column >= 0) & (column < index.minimum(data.shape[1], matrix.shape[1]))
    value = branch(inside, data.at(number, column), 0)
    return Entries(matrix.shape, axes, extents, (row, column), value, lambda rows: rows * offsets.size, inside, True)


def _by_rank(graph: Graph, offsets: Array) -> Array:
    """The positions of the offsets in rising order. All pairs are compared, which costs less than their data."""

    def comes_first(k: Expr, other: Expr) -> Expr:
        return cast(precedes([offsets.at(other), other], [offsets.at(k), k]), INT64)

    ranks, positions = graph.reduce(offsets.shape, offsets.shape, comes_first, ADD), graph.empty(offsets.shape, INT64)
    graph.write(positions, offsets.shape, lambda k: k, lambda k: [ranks.at(k)])
    return positions


def diagonal_storage(graph: Graph, values: Array, axes: Sequence[int] = (0, 1)) -> Storage:
    size, width = values.size, index_dtype(graph, [values.size])
    pointers, coordinates = (graph.define([count], lambda i: cast(i, width)) for count in (size + 1, size))
    levels = [Level(size), Level(size, coordinates, Segments(pointers, size, size, graph.placeholder()))]
    pattern = Pattern(levels, graph.placeholder(), checked=True, ordered=True, unique=True)
    pattern.is_thin = True
    return Storage((size, size), ROWS._replace(axes=tuple(axes)), pattern, values)


def main_diagonal(graph: Graph, matrix: Matrix) -> Array | None:
    """The values of a square matrix that is known to have no others."""
    if matrix.offsets != (0,) or not graph.facts.trusting or matrix.shape[0] is not matrix.shape[1]:
        return None
    data = matrix.data.get(graph)
    return data.view(data.shape[1:], lambda i: [i * 0, i]) if data.shape[1] is matrix.shape[0] else None


def has_no_zeros(graph: Graph, values: Array) -> bool:
    """A guess, made for each line apart."""

    def none_is_zero() -> Expr:
        return ~graph.let(graph.reduce((), values.shape, lambda p: ~cast(values.at(p), BOOL), ANY).at())

    return graph.guess(f"no zeros at {graph.location}", none_is_zero, harmless=True)


def without_zeros(graph: Graph, storage: Storage, *, expected: bool = False) -> Storage:
    """Unless zeros are `expected`, the pattern is guessed to stay as it is, which leaves the values free to fuse."""
    if not expected and has_no_zeros(graph, storage.values):
        return storage
    entries = Entries.of(graph, storage)
    return listed(graph, entries.where(cast(entries.value, BOOL)), storage.format, storage.pattern)


def in_format(graph: Graph, matrix: Matrix, layout: Format, *, ordered: bool = False, unique: bool = False) -> Storage:
    """As in SciPy, COO has its duplicates added up, and DIA loses its zeros. One kernel converts an operand once."""
    key = graph.placeholder(), matrix.data, matrix.layout, layout, ordered, unique
    if key not in graph.notes:
        graph.notes[key] = _in_format(graph, matrix, layout, ordered, unique)
    return graph.notes[key]  # type: ignore[no-any-return]


def _in_format(graph: Graph, matrix: Matrix, layout: Format, ordered: bool, unique: bool) -> Storage:
    if (diagonal := main_diagonal(graph, matrix)) is not None:
        storage = without_zeros(graph, diagonal_storage(graph, diagonal, layout.axes[:2]))
    elif matrix.format == "dia":
        entries = entries_of(graph, matrix, ordered=True)
        storage = listed(graph, replace(entries.where(cast(entries.value, BOOL)), is_mostly_kept=True), ROWS, None)
        storage.pattern.is_thin = entries.extents[1] is ONE
    else:
        storage = matrix.storage(graph)
    if matrix.format == "bsr" and layout != storage.format:
        storage = listed(graph, Entries.of(graph, storage), ROWS, storage.pattern)
    is_summed = matrix.format == "coo" or (layout.kinds != ROWS.kinds and layout != storage.format)
    return converted(graph, storage, layout, ordered=ordered or is_summed, unique=unique or is_summed)


def _is_vouched_for(graph: Graph, matrix: Matrix, pattern: Pattern) -> bool:
    """Where SciPy goes by its flag, so does this. The flag may be stale, so nothing else learns from it."""
    is_open = matrix.format == "coo" or pattern.unique is None
    return matrix.vouches is not None and is_open and pattern.guess_canonical(graph, matrix.vouches())


def deduplicated(graph: Graph, matrix: Matrix) -> Storage:
    """What a function that is not linear must see. As in SciPy, a matrix made here stays that way."""
    source = matrix.now(graph)
    with graph.at(graph.placeholder()):
        storage = source.storage(graph)
        if _is_vouched_for(graph, source, storage.pattern):
            return storage
        is_listed = matrix.format == "coo" and storage.format != ROWS
        layout = nominal_format("coo", matrix.rank) if is_listed else storage.format
        if matrix.block and not storage.pattern.is_unique(graph):
            summed = in_blocks(graph, [storage], matrix.block, matrix.dtype)
        else:
            summed = converted(graph, storage, layout, ordered=is_listed)
    if summed is not storage and matrix.is_mutable(graph):
        matrix.become(Matrix.of(graph, matrix.type, summed, matrix.block))
    return summed


def widened(graph: Graph, storage: Storage, dtype: DType) -> Storage:
    """SciPy's kernels convert duplicates before they add them."""
    values = storage.values
    return storage.with_values(
        values if values.dtype == dtype else graph.define(values.shape, lambda p: cast(values.at(p), dtype))
    )


def working_format(axes: Sequence[int]) -> Format:
    return ROWS._replace(axes=tuple(axes)) if len(axes) == 2 else Format.of([COMPRESSED] * len(axes), axes)


def can_fuse(matrix: Matrix, axes: Sequence[int]) -> bool:
    formula = matrix.formula
    if formula is None or formula.layout.is_made or formula.uses > 1:
        return False
    return formula.axes == tuple(axes) and formula.size <= _LARGEST_FUSED


def as_node(
    graph: Graph, matrix: Matrix, axes: Sequence[int], indices: Sequence[Index], *, merged_as: DType | None,
    located: bool = False,
) -> Node:  # fmt: skip
    """An operand, with its indices in the order of these axes. Only a canonical one can be merged as it is. Any other
    is `located`: added into a workspace, where it needs no order and can be looked up.
    """
    if matrix.formula is not None and can_fuse(matrix, axes):
        return matrix.formula.node(*indices, located=located)
    if len(axes) != 2:
        return Access(in_format(graph, matrix, working_format(axes), ordered=True, unique=True), tuple(indices))
    storage = in_format(graph, matrix, working_format(axes))
    if merged_as is None or (not located and storage.pattern.is_canonical(graph)):
        return Access(storage, tuple(indices))
    return Reduce(
        Access(widened(graph, storage, merged_as), tuple(indices)), (), add, constant(0, merged_as), drops=True
    )


def checked_block(graph: Graph, shape: Shape, block: Shape) -> None:
    error = ValueError("the block size does not divide the shape")
    graph.check(all_of(index.less(0, side) for side in block), error)
    graph.check(all_of(index.equal(index.divide(extent, side)[1], 0) for extent, side in zip(shape, block)), error)


def result(
    graph: Graph, like: Matrix, name: str, shape: Sequence[Expr], dtype: DType, make: Callable[[Graph], Storage],
    block: Shape = (),
) -> Matrix:  # fmt: skip
    """A matrix of the same family in the named format, from storage that is made only if it is needed."""
    return Matrix.computed(graph, like.kind_for(name), shape, dtype, Lazy(graph, make), block)


def as_listing(graph: Graph, source: Matrix, *, shares: bool) -> Matrix:
    """COO with the entries in the same order. It `shares` the values and the minor indices, or else copies them."""
    storage = source.storage(graph)
    listing = Matrix.of(graph, source.kind_for("coo"), storage)
    if shares:
        own_arrays, minor = listing.arrays, storage.format.axes[-1]

        def arrays(graph: Graph) -> tuple[Array, ...]:
            shared = first_items(source.arrays.get(graph)[0], storage.count)
            return tuple(shared if axis == minor else each for axis, each in enumerate(own_arrays.get(graph)))

        listing.data, listing.arrays = Lazy.ready(storage.values), Lazy(graph, arrays)
        source.share(graph)
    return listing


def as_format(graph: Graph, matrix: Matrix, name: str | None, *, copy: bool = False, block: Shape = ()) -> Matrix:
    if name is None or (name == matrix.format and block in ((), matrix.block)):
        return copied(graph, matrix) if copy else matrix
    if name not in ("csr", "csc", "coo") and not (name == "bsr" and block):
        raise Refusal(f"the conversion to {name} is not supported" + " without a block size" * (name == "bsr"))
    if matrix.rank > 2 or (matrix.rank == 1 and name not in ("csr", "coo")):
        raise Invalid(ValueError(f"Cannot convert. {name.upper()} must be 2D. Got {matrix.rank}D"))
    checked_block(graph, matrix.shape, block)
    source = matrix.now(graph)
    if name == "coo" and matrix.format != "dia":
        return as_listing(graph, source, shares=not copy and matrix.format != "bsr")
    layout = nominal_format("csc" if name == "csc" else "csr", matrix.rank)

    def make(graph: Graph) -> Storage:
        storage = in_format(graph, source, layout)
        return in_blocks(graph, [storage], block, matrix.dtype) if name == "bsr" else storage

    return result(graph, matrix, name, matrix.shape, matrix.dtype, make, block)


def with_data(graph: Graph, matrix: Matrix, change: Callable[[Array], Array], *, summed: bool = False) -> Matrix:
    """A matrix with the same pattern and other values. They are `summed` first for a change that is not linear."""
    source = matrix.now(graph)
    if matrix.format == "dia":
        arrays = [graph.define(each.shape, each.at) for each in source.arrays.get(graph)]
        changed = Matrix.holding(graph, matrix.type, matrix.shape, change(source.data.get(graph)), arrays)
        changed.offsets = matrix.offsets
        return changed
    storage = deduplicated(graph, matrix) if summed else source.storage(graph)
    values = change(storage.values)
    changed = Matrix.of(graph, matrix.type, replace(storage, values=values), matrix.block)
    changed.data = changed.data if matrix.block else Lazy.ready(values)
    return changed


def copied(graph: Graph, matrix: Matrix) -> Matrix:
    return with_data(graph, matrix, lambda data: graph.define(data.shape, data.at))


def transposed(graph: Graph, matrix: Matrix, axes: Sequence[int]) -> Matrix:
    """CSR, CSC and COO share their arrays with their transposes."""
    source, shape = matrix.now(graph), [matrix.shape[axis] for axis in axes]
    if matrix.format == "bsr":
        return result(
            graph,
            matrix,
            "bsr",
            shape,
            matrix.dtype,
            lambda _: transposed_blocks(graph, source.storage(graph)),
            matrix.block[::-1],
        )
    if matrix.format == "dia":
        return _transposed_diagonals(graph, source)

    def layout(graph: Graph) -> tuple[Format, Pattern]:
        old, pattern = source.layout.get(graph)
        return old._replace(axes=tuple(axes.index(axis) for axis in old.axes)), pattern

    twin = source.alike(matrix.kind_for({"csr": "csc", "csc": "csr"}.get(matrix.format, "coo")))
    source.share(graph)
    twin.shape, twin.layout = tuple(shape), Lazy(graph, layout)
    if matrix.format == "coo":
        twin.arrays = Lazy(graph, lambda graph: tuple(source.arrays.get(graph)[axis] for axis in axes))
    if source.formula is not None:
        factors = source.formula.factors and tuple(
            transposed(graph, each, axes) for each in source.formula.factors[::-1]
        )
        twin.formula = replace(
            source.formula, axes=source.formula.axes[::-1], factors=factors, uses=source.formula.uses - 1
        )
    return twin


def _transposed_diagonals(graph: Graph, matrix: Matrix) -> Matrix:
    data, [offsets] = matrix.data.get(graph), matrix.arrays.get(graph)
    graph.check(index.equal(offsets.size, data.shape[0]), malformed())

    def element(diagonal: Expr, row: Expr) -> Expr:
        """What falls outside the matrix wraps round, just as in SciPy."""
        side = index.maximum(index.maximum(*matrix.shape), 1)
        column = row - index.divide(-cast(offsets.at(diagonal), INT64), side)[1]
        column += select(column < 0, index.maximum(side, data.shape[1]), 0)
        return branch(column < data.shape[1], data.at(diagonal, column), 0)

    moved, negated = (
        graph.define([offsets.size, matrix.shape[0]], element),
        graph.define(offsets.shape, lambda d: -offsets.at(d)),
    )
    twin = Matrix.holding(graph, matrix.type, matrix.shape[::-1], moved, [negated])
    twin.offsets = matrix.offsets and tuple(-offset for offset in matrix.offsets)
    return twin


def to_array(graph: Graph, matrix: Matrix, order: Sequence[int] | None = None) -> Array:
    source, order = matrix.now(graph), (1, 0) if order is None and matrix.format == "csc" else order
    with graph.at(graph.placeholder()):
        return entries_of(graph, source).combined(graph, order=order)
