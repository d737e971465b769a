"""Matrix products with a sparse factor."""

from __future__ import annotations

import functools
from dataclasses import replace

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.expression import BOOL, ONE, DType, Expr, branch, cast, constant, select
from plait.ir.rewrite import Substitution
from plait.library.arguments import require_shape
from plait.library.views import permute
from plait.sparse.assembly import add, converted, multiply
from plait.sparse.blocks import block_product
from plait.sparse.conversions import (
    as_format,
    as_node,
    can_fuse,
    entries_of,
    in_format,
    main_diagonal,
    result,
    transposed,
    without_zeros,
    working_format,
)
from plait.sparse.diagonals import product_of_diagonals
from plait.sparse.elementwise import common_dtype, from_formula, loop_order, result_format, storage_order
from plait.sparse.entries import Entries
from plait.sparse.kernels import to_dense
from plait.sparse.matrix import Matrix
from plait.sparse.notation import Access, Dense, Index, Node, Reduce, intersection
from plait.sparse.storage import Storage

_MISMATCH = "matmul: dimension mismatch"
_STENCIL = 27  # diagonals


def _multiply(dtype: DType, *factors: Expr) -> Expr:
    return functools.reduce(multiply, (cast(factor, dtype) for factor in factors))


def _product_node(operands: list[Node], dtype: DType) -> Node:
    return replace(intersection(operands, functools.partial(_multiply, dtype), dtype), moderate=True)


def _along(graph: Graph, matrix: Matrix, axis: int, dense: Array) -> Array:
    """Contracts an axis of the matrix with the first of a dense vector or matrix, whose other axis comes last."""
    dtype, formula = common_dtype(matrix, dense), matrix.formula
    if formula is not None and formula.factors and can_fuse(matrix, formula.axes):
        near, far = formula.factors[::-1] if axis else formula.factors
        if dtype.kind == "f" and near.dtype == far.dtype == dtype:  # two products with dense arrays cost far less
            return _along(graph, far, axis, _along(graph, near, axis, dense))
    if formula is not None and dense.rank == 1 and can_fuse(matrix, (1 - axis, axis)):
        indices = formula.indices(matrix.shape)
        body = _product_node([formula.node(*indices), Dense((indices[1],), dense.at, dense.dtype)], dtype)
        total = Reduce(body, (indices[1],), add, constant(0, dtype))
        return to_dense(graph, total, loop_order(body, indices), indices[:1])
    if matrix.format == "dia" and not axis:
        matrix, axis = transposed(graph, matrix, (1, 0)), 1
    entries = entries_of(graph, matrix)
    entries, *columns = entries.spread(graph, dense.shape[1]) if dense.rank == 2 else (entries,)
    kept = [k for k in range(matrix.rank) if k != axis]
    value = _multiply(dtype, entries.value, dense.at(entries.indices[axis], *columns))
    if matrix.format == "coo" and dense.rank == 2 and dense.shape[1] is not ONE:
        value = select(cast(entries.value, BOOL), value, 0)  # only here does SciPy pass over stored zeros
    shape, place = [*(matrix.shape[k] for k in kept), *dense.shape[1:]], [*(entries.indices[k] for k in kept), *columns]
    entries = entries.with_value(value).placed(shape, place)
    if (
        matrix.format == "dia"
        and 0 < (graph.facts.example(entries.extents[1]) or 0) <= _STENCIL
        and not graph.facts.general
    ):
        return _as_stencil(graph, matrix, entries)
    return entries.combined(graph)


def _as_stencil(graph: Graph, matrix: Matrix, entries: Entries) -> Array:
    """A few diagonals are added in turn, in one elementwise pass whose vectors need masks only at its ends."""
    [offsets], (row, diagonal, *columns) = matrix.arrays.get(graph), entries.axes
    numbers = [constant(number) for number in range(graph.facts.pin(entries.extents[1]) or 0)]
    named = {offsets.locate([number]): graph.let(offsets.at(number)) for number in numbers}

    def element(i: Expr, *at: Expr) -> Expr:
        places = {row: i, **dict(zip(columns, at))}
        changes = (
            Substitution({**places, diagonal: k}, {offsets.buffer: lambda *place: named[place]}) for k in numbers
        )
        return functools.reduce(
            add,
            (change(branch(entries.kept, entries.value, 0)) for change in changes),
            constant(0, entries.value.dtype),
        )

    return graph.define(entries.shape, element)


def with_dense(graph: Graph, matrix: Matrix, dense: Array, *, dense_first: bool) -> Value:
    if dense.rank not in (1, 2) or (dense_first and matrix.rank > 2):
        raise Refusal("a sparse matrix is multiplied by something other than a dense vector or matrix")
    axis, dense = (0, permute(dense, range(dense.rank)[::-1])) if dense_first else (matrix.rank - 1, dense)
    require_shape(graph, dense.shape[:1], [matrix.shape[axis]], _MISMATCH)
    source = matrix.now(graph)
    with graph.at(graph.placeholder()):
        product = _along(graph, source, axis, dense)
    is_coo_array = matrix.format == "coo" and not matrix.is_spmatrix and matrix.rank == 2
    if is_coo_array and dense.rank == 1 and graph.decide(index.equal(product.size, 1), "the type of a product"):
        return graph.scalar(product.at(constant(0)))  # as SciPy has it
    return permute(product, (1, 0)) if dense_first and product.rank == 2 else graph.result(product)


def _scaled_lines(
    graph: Graph, matrix: Matrix, axes: tuple[int, ...], axis: int, factors: Array, dtype: DType
) -> Storage:
    """A product with a diagonal matrix keeps the pattern, and its values fuse with their neighbours."""
    layout = working_format(axes)
    storage = in_format(graph, matrix, layout)

    def element(p: Expr) -> Expr:
        factor = factors.at(storage.indices_at(graph, p)[axis])
        return select(cast(factor, BOOL), _multiply(dtype, factor, storage.values.at(p)), 0)

    scaled = storage.with_values(graph.define([storage.count], element))
    return without_zeros(graph, converted(graph, scaled, layout, ordered=False))  # duplicates add up after scaling


def between_matrices(graph: Graph, first: Matrix, second: Matrix) -> Matrix:
    if first.rank != 2 or second.rank != 2:
        raise Refusal("a product of sparse arrays that are not both matrices is not supported")
    require_shape(graph, second.shape[:1], first.shape[1:], _MISMATCH)
    if first.format == second.format == "dia":
        return product_of_diagonals(graph, first, second)
    name, shape, dtype = result_format(first), (first.shape[0], second.shape[1]), common_dtype(first, second)
    if name == "bsr":
        block = first.block[0], second.block[1] if second.block else constant(1)
        left, right = first.now(graph), as_format(graph, second, "bsr", block=(first.block[1], block[1])).now(graph)

        def by_blocks(graph: Graph) -> Storage:
            return block_product(graph, left.storage(graph), right.storage(graph), dtype)

        return result(graph, first, name, shape, dtype, by_blocks, block)
    axes, left, right = storage_order(name, 2), first.now(graph), second.now(graph)
    for axis, (diagonal, other) in enumerate([(left, right), (right, left)]):
        if (factors := main_diagonal(graph, diagonal)) is not None:
            scale = functools.partial(_scaled_lines, matrix=other, axes=axes, axis=axis, factors=factors, dtype=dtype)
            return result(graph, first, name, shape, dtype, scale)

    def node(outer: Index, inner: Index, *, located: bool = False) -> Node:
        """Gustavson's order: each entry of a row of one factor picks a row of the other, which must be stored."""
        walked, picked = (left, right) if axes == (0, 1) else (right, left)
        summed = Index(first.shape[1])
        operands = [
            as_node(graph, walked, axes, (outer, summed), merged_as=None),
            Access(in_format(graph, picked, working_format(axes)), (summed, inner)),
        ]
        return Reduce(_product_node(operands, dtype), (summed,), add, constant(0, dtype), drops=True)

    product = from_formula(graph, first, name, shape, dtype, node, [left, right])
    if product.formula is not None:
        product.formula.factors = left, right
    return product


def matrix_power(graph: Graph, matrix: Matrix, exponent: Value) -> Matrix:
    """By squaring, in SciPy's order."""
    count = graph.static(exponent, "the power of a sparse matrix")
    graph.check(index.equal(*matrix.shape), TypeError("sparse matrix is not square"))
    if type(count) is not int or count < 0:
        raise Invalid(ValueError("exponent must be an integer that is not negative"))
    if not 0 < count <= 64:
        raise Refusal("this power of a sparse matrix is not supported")
    if count == 1:
        return as_format(graph, matrix, None, copy=True)
    half = matrix if count < 4 else matrix_power(graph, matrix, count // 2)
    return between_matrices(graph, between_matrices(graph, matrix, half) if count % 2 else half, half)
