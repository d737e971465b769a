"""Elementwise operations on SciPy's matrices: with a number, with a dense array, and with another sparse one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Value, supported
from plait.ir import index
from plait.ir.combiner import Combiner
from plait.ir.expression import BOOL, FLOAT64, INT64, ONE, ZERO, DType, Expr, apply, cast, select
from plait.library.arguments import concatenate, require_shape
from plait.library.broadcasting import stretch
from plait.library.protocols import operate, truth
from plait.library.ufuncs import call_ufunc
from plait.sparse.assembly import multiply
from plait.sparse.blocks import in_blocks
from plait.sparse.conversions import (
    ROWS,
    as_format,
    as_listing,
    as_node,
    can_fuse,
    in_format,
    result,
    with_data,
    without_zeros,
    working_format,
)
from plait.sparse.kernels import to_sparse
from plait.sparse.lazy import Lazy
from plait.sparse.matrix import Formula, Matrix, nominal_format
from plait.sparse.notation import Access, Apply, Entry, Index, Node, Reduce, intersection
from plait.sparse.sampling import sampled
from plait.sparse.storage import Storage

_MOST_TERMS = 2.0**40  # at one coordinate
_UNION = ((0,), (1,))
_OPERATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "subtract": lambda a, b: a ^ b if a.dtype == BOOL else apply("subtract", a, b),
    "multiply": multiply,
    "maximum": lambda a, b: select(a < b, b, a),  # C++'s, which keep a NaN only on the left
    "minimum": lambda a, b: select(b < a, b, a),
    **{name: functools.partial(apply, name) for name in ("add", "not_equal", "less", "greater")},
}


def common_dtype(*operands: Matrix | Array) -> DType:
    dtype = np.result_type(*(each.dtype for each in operands))
    return supported(np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype)


def result_format(matrix: Matrix) -> str:
    """Of an operation between sparse matrices with this one on the left."""
    return matrix.format if matrix.format in ("csc", "bsr") or matrix.rank > 2 else "csr"


def storage_order(name: str, rank: int) -> tuple[int, ...]:
    return (1, 0) if name == "csc" else tuple(range(rank))


def from_formula(
    graph: Graph, like: Matrix, name: str, shape: tuple[Expr, ...], dtype: DType, node: Callable[..., Node],
    operands: list[Matrix],
) -> Matrix:  # fmt: skip
    axes, fused = storage_order(name, len(shape)), list[Node]()
    graph.notes[Formula] = graph.notes.get(Formula, 0) + 1
    kind = f"formula {graph.notes[Formula]} has one use"

    def inside_another(*indices: Index, located: bool = False) -> Node:
        fused.append(node(*indices, located=located))
        return fused[-1]

    def make(graph: Graph) -> Storage:
        if fused:  # it is needed whole after all, so on a second look nothing works it out again
            graph.facts.doubts, graph.facts.stale = graph.facts.doubts | {kind}, True
        indices = [Index(shape[axis]) for axis in axes]
        root, by_axis = node(*indices), [indices[axes.index(axis)] for axis in range(len(shape))]
        layout = nominal_format(name, len(shape))
        return to_sparse(graph, root, loop_order(root, indices), by_axis, layout, ordered=False)

    matrix = result(graph, like, name, shape, dtype, make)
    if len(shape) == 2 and kind not in graph.facts.doubts:
        size = sum(1 if each.formula is None else each.formula.size for each in operands)
        matrix.formula = Formula(axes, inside_another, graph.now(), matrix.layout, size)
    return matrix


def loop_order(root: Node, indices: list[Index]) -> list[Index]:
    """Rows, then what each product sums over, then columns."""
    return [
        *indices[:-1],
        *(each for node in root.walk() if isinstance(node, Reduce) for each in node.over),
        indices[-1],
    ]


def _largest(graph: Graph, node: Node) -> Expr | None:
    """A bound on the size of the node's values, or NaN."""
    if isinstance(node, Access):
        values = node.storage.values
        sizes = graph.reduce(
            (), values.shape, lambda p: apply("absolute", cast(values.at(p), FLOAT64)), Combiner("maximum")
        )
        return graph.let(apply("maximum", sizes.at(), 0))
    if not (isinstance(node, Reduce) or (isinstance(node, Apply) and node.moderate)):
        return None
    terms = sum((each.storage.count for each in node.walk() if isinstance(each, Access)), ONE)
    bound = cast(terms if isinstance(node, Reduce) else ONE, FLOAT64)
    for operand in node.operands:
        if (size := _largest(graph, operand)) is None:
            return None
        bound = bound * (size + 1)
    return bound


def _as_skippable(graph: Graph, node: Node) -> Node | None:
    """A factor that matters only where the other is stored. It must be finite, as 0 * inf is not 0."""
    floats = [each.dtype for each in node.walk() if each.dtype.kind not in "biu"]
    if not floats:
        return node
    if any(dtype.kind != "f" for dtype in floats) or "finite" in graph.facts.doubts:
        return None
    limit = min(float(np.finfo(dtype).max) for dtype in floats)
    if isinstance(node, Reduce) and not node.over:  # it reads each value just once, so a test then saves a pass

        def tested(value: Expr) -> Expr:
            graph.guess("finite", lambda: apply("absolute", value) < limit / _MOST_TERMS)
            return value

        body, *then = (replace(intersection([each], tested, each.dtype), moderate=True) for each in node.operands)
        return replace(node, body=body, then=tuple(then))
    largest = _largest(graph, node)
    return node if largest is not None and graph.guess("finite", lambda: largest < limit) else None


def _in_one_workspace(graph: Graph, operands: tuple[Node, Node], dtype: DType, *, subtracts: bool) -> Reduce | None:
    """An operand without duplicates joins the other's workspace. Its term comes last, so the sum rounds as SciPy's."""

    def term(node: Node, side: int) -> Node:
        sign = functools.partial(apply, "negative") if subtracts and side else lambda value: value
        return replace(intersection([node], lambda value: sign(cast(value, dtype)), dtype), moderate=True)

    for side, host in enumerate(operands):
        guest = operands[1 - side]
        guest = guest.body if isinstance(guest, Reduce) and not (guest.over or guest.then) else guest
        if not (isinstance(guest, Access) and isinstance(host, Reduce)):
            continue
        if host.dtype == dtype and guest.storage.pattern.is_unique(graph):
            body, *then = (term(each, side) for each in host.operands)
            return replace(host, body=body, then=(*then, term(guest, 1 - side)))
    return None


def between_sparse(graph: Graph, name: str, first: Matrix, second: Matrix) -> Matrix:
    """The union of the patterns, less the zeros of the result."""
    if name not in _OPERATIONS:
        raise Refusal(f"{name} of two sparse matrices is dense, and is not supported")
    if name in ("multiply", "not_equal") and not all(
        map(graph.facts.decide, map(index.equal, first.shape, second.shape))
    ):
        raise Refusal(f"{name} of sparse matrices is supported for equal shapes")
    if first.rank != second.rank:
        raise Refusal(f"{name} of sparse arrays is supported for equal ranks")
    require_shape(graph, second.shape, first.shape, "inconsistent shapes")
    if first.format == second.format == "dia" and name == "multiply":
        raise Refusal("the elementwise product of two DIA matrices is not supported")
    left, right, common = first.now(graph), second.now(graph), common_dtype(first, second)
    if first.rank > 2 and name in ("add", "subtract"):
        return _listed_together(graph, name, left, right, common)
    operation, kind = _OPERATIONS[name], result_format(first)
    kind = "csr" if kind == "bsr" and name not in ("add", "subtract", "multiply") else kind
    dtype, axes = BOOL if name in ("not_equal", "less", "greater") else common, storage_order(kind, first.rank)

    def entry(a: Entry, b: Entry) -> Entry:
        return Entry.unless_zero(operation(cast(a.or_zero, common), cast(b.or_zero, common)))

    def node(*indices: Index, located: bool = False) -> Node:
        def operand(side: int, *, located: bool) -> Node:
            return as_node(graph, (left, right)[side], axes, indices, merged_as=common, located=located)

        mask = int(can_fuse(left, axes) or not can_fuse(right, axes))
        is_masked = name == "multiply" and len(axes) == 2  # then looking up takes half the time of a merge
        if is_masked and (factor := _as_skippable(graph, operand(1 - mask, located=True))):
            pair = (factor, operand(mask, located=located))
            return Apply(pair if mask else pair[::-1], entry, ((mask,),), dtype, moderate=True)
        operands = operand(0, located=located), operand(1, located=located)
        is_sum = name == "add" or (name == "subtract" and dtype != BOOL)
        together = _in_one_workspace(graph, operands, dtype, subtracts=name == "subtract") if is_sum else None
        return together or Apply(operands, entry, _UNION, dtype, moderate=True, seldom_cancels=is_sum)

    def on_one_pattern(graph: Graph) -> Storage:
        a, b = left.storage(graph), right.storage(graph)
        values = graph.define(a.values.shape, lambda p: entry(Entry(a.values.at(p)), Entry(b.values.at(p))).value)
        return without_zeros(graph, a.with_values(values), expected=name not in ("add", "multiply"))

    def by_blocks(graph: Graph) -> Storage:
        is_alike = bool(right.block) and all(map(graph.facts.decide, map(index.equal, left.block, right.block)))
        other = right.storage(graph) if is_alike else in_format(graph, right, ROWS)
        return in_blocks(graph, [left.storage(graph), other], left.block, dtype, operation)

    if kind == "bsr":
        return result(graph, first, kind, first.shape, dtype, by_blocks, first.block)
    if _share_a_pattern(graph, left, right):
        return result(graph, first, kind, first.shape, dtype, on_one_pattern)
    return from_formula(graph, first, kind, first.shape, dtype, node, [left, right])


def _share_a_pattern(graph: Graph, left: Matrix, right: Matrix) -> bool:
    if left.format != right.format or left.format not in ("csr", "csc"):
        return False
    if left.layout is not right.layout and any(each.formula and not each.layout.is_made for each in (left, right)):
        return False
    return left.layout.get(graph) == right.layout.get(graph) and left.layout.get()[1].is_unique(graph)


def _listed_together(graph: Graph, name: str, left: Matrix, right: Matrix, dtype: DType) -> Matrix:
    """Above two axes, SciPy adds by listing the entries of both."""
    data = [left.data.get(graph), right.data.get(graph)]
    data[1] = call_ufunc(graph, np.negative, data[1]) if name == "subtract" else data[1]
    pairs = zip(left.arrays.get(graph), right.arrays.get(graph))
    coordinates = [concatenate(graph, pair, 0, INT64) for pair in pairs]
    return Matrix.holding(graph, left.type, left.shape, concatenate(graph, data, 0, dtype), coordinates)


def scaled(graph: Graph, matrix: Matrix, number: Value) -> Matrix:
    return with_data(graph, matrix, lambda data: operate(operator.mul, graph, data, number))


def against_number(graph: Graph, ufunc: np.ufunc, matrix: Matrix, number: Value) -> Matrix:
    """A comparison, maximum or minimum that leaves zeros zero. SciPy warns of any other, so Python runs those."""
    at_zero = truth(graph, call_ufunc(graph, ufunc, 0, number)) | truth(graph, call_ufunc(graph, np.isnan, number))
    if (
        graph.facts.known(at_zero)
        or matrix.rank > 2
        or not graph.guess(f"sparse at {graph.location}", lambda: ~at_zero)
    ):
        raise Refusal(f"this {ufunc.__name__} of a sparse matrix and a number is not sparse")
    name = "csc" if matrix.format == "csc" else "csr"
    source = matrix.now(graph)
    with graph.at(graph.placeholder()):
        storage = in_format(graph, source, working_format(storage_order(name, matrix.rank)), unique=True)
    storage = storage.with_values(call_ufunc(graph, ufunc, storage.values, number))
    return result(
        graph, matrix, name, matrix.shape, storage.values.dtype, lambda _: without_zeros(graph, storage, expected=True)
    )


def times_dense(graph: Graph, matrix: Matrix, dense: Array) -> Any:
    """COO, with the matrix's own pattern: what is not stored stays so, even against a NaN."""
    if matrix.format == "dia" or dense.rank > matrix.rank:
        raise Refusal("this product of a sparse and a dense array is not supported")
    matrix = as_format(graph, matrix, "csr") if matrix.format == "coo" and matrix.rank < 3 else matrix
    if matrix.rank > 2:
        require_shape(graph, dense.shape, matrix.shape, "inconsistent shapes: >2D multiply() does not broadcast")
    elif (is_number := graph.facts.decide(index.equal(dense.size, 1))) is None:
        graph.check(~index.equal(dense.size, 1), None)
    elif is_number:
        number = graph.scalar(dense.at(*[ZERO] * dense.rank))
        return scaled(graph, matrix, number)
    for own, other in zip(matrix.shape[::-1], dense.shape[::-1]):
        if (
            other is not ONE
            and not graph.facts.decide(index.equal(own, other))
            and graph.decide(index.equal(own, 1), "broadcasting")
        ):
            raise Refusal("a sparse matrix that is broadcast is not supported")
    source = matrix.now(graph)
    storage = source.storage(graph)
    factors = sampled(graph, stretch(graph, dense, matrix.shape), storage.count, lambda p: storage.indices_at(graph, p))
    values = call_ufunc(graph, np.multiply, storage.values, factors)
    product = as_listing(graph, source, shares=matrix.format == "csr")
    product.dtype = values.dtype
    product.data = Lazy.ready(values)
    return product
