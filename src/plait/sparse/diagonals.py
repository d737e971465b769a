"""DIA matrices made from their diagonals. Their offsets are known at compile time, so each is a dense stencil."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, as_scalar, python_number, supported
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.combiner import ADD, ANY, Combiner
from plait.ir.expression import FLOAT64, INT64, ONE, ZERO, DType, Expr, all_of, apply, branch, cast, constant, select
from plait.library.arguments import as_array, as_dtype, as_shape, concatenate, require_shape
from plait.library.tables import function_named
from plait.library.ufuncs import call_ufunc
from plait.library.views import with_rank
from plait.sparse.assembly import multiply
from plait.sparse.conversions import as_format, with_data
from plait.sparse.inspection import malformed
from plait.sparse.matrix import CLASSES, Matrix
from plait.sparse.storage import index_dtype

_MOST_DIAGONALS = 32


def from_diagonals(
    graph: Graph, kind: type, shape: Shape, offsets: Sequence[int], width: Expr, dtype: DType,
    element: Callable[[int, Expr], Expr],
) -> Matrix:  # fmt: skip
    """`element(number, column)` is what each diagonal holds."""
    if len(set(offsets)) < len(offsets):
        raise Invalid(ValueError("offset array contains duplicates"))
    if not 0 < len(offsets) <= _MOST_DIAGONALS:
        raise Refusal(f"1 to {_MOST_DIAGONALS} diagonals are supported")
    rows = [graph.define([ONE, width], lambda _, j, k=k: cast(element(k, j), dtype)) for k in range(len(offsets))]
    listed = as_array(graph, list(offsets), index_dtype(graph, shape))
    matrix = Matrix.holding(graph, kind, shape, concatenate(graph, rows, 0, dtype), [listed])
    matrix.offsets = tuple(offsets)
    return matrix


def _static_offsets(graph: Graph, offsets: Value) -> tuple[int, ...]:
    known = graph.static(offsets, "the offsets of diagonals")
    known = tuple(known) if isinstance(known, tuple | range) else (known,)
    if not all(isinstance(offset, int | np.integer) for offset in known):
        raise Refusal("the offsets of diagonals must be integers")
    return tuple(map(int, known))


def _diags(
    family: str, graph: Graph, diagonals: Value, offsets: Value = 0, shape: Value = None, format: Value = None,
    dtype: Value = ...,
) -> Matrix:  # fmt: skip
    known = _static_offsets(graph, offsets)
    if as_scalar(offsets) is not None:
        diagonals = [diagonals]
    if not isinstance(diagonals, list | tuple) or (
        as_scalar(offsets) is not None and as_scalar(diagonals[0]) is not None
    ):
        raise Refusal("diagonals are supported as one vector, or as a list")
    arrays = [with_rank(as_array(graph, each), 1) for each in diagonals]
    if len(arrays) != len(known) or any(each.rank > 1 for each in arrays):
        raise Invalid(ValueError("Different number of diagonals and offsets."))
    common = supported(np.result_type(*(each.dtype for each in arrays)))
    if dtype is ... and common.kind not in "fc":
        raise Refusal("SciPy warns that it turns these integers into floats; pass dtype")
    rows, columns = (arrays[0].size + abs(known[0]),) * 2 if shape is None else as_shape(graph, shape)
    lengths = [index.minimum(index.minimum(rows + k, columns - k), index.minimum(rows, columns)) for k in known]
    for array, length in zip(arrays, lengths):
        fits = index.less_equal(0, length) & (index.less_equal(length, array.size) | index.equal(array.size, 1))
        graph.check(fits, ValueError("a diagonal's offset or length does not agree with the shape"))
    width = functools.reduce(index.maximum, (index.minimum(rows + k, columns - k) + max(k, 0) for k in known), ZERO)

    def element(number: int, column: Expr) -> Expr:
        array, step = arrays[number], column - max(known[number], 0)
        inside = index.less_equal(0, step) & index.less(step, lengths[number])
        repeats = array.size is not lengths[number] and graph.facts.known(index.equal(array.size, 1)) is not False
        return branch(inside, array.at(index.minimum(step, array.size - 1) if repeats else step), 0)

    wanted = common if dtype is ... else as_dtype(dtype, common)
    matrix = from_diagonals(graph, CLASSES["dia", family], (rows, columns), known, width, wanted, element)
    return as_format(graph, matrix, format)


def _eye(
    family: str, graph: Graph, m: Value, n: Value = None, k: Value = 0, dtype: Value = float, format: Value = None
) -> Matrix:
    (rows, columns), [offset] = as_shape(graph, (m, m if n is None else n)), _static_offsets(graph, k)
    count = index.maximum(index.minimum(rows + offset, columns), 0)
    ones = graph.define([count], lambda _: constant(1, as_dtype(dtype, FLOAT64)))
    return _diags(family, graph, [ones], [offset], tuple(map(python_number, (rows, columns))), format, ones.dtype)


def _spdiags(graph: Graph, data: Value, diags: Value, m: Value, n: Value, format: Value = None) -> Matrix:
    values, known = with_rank(as_array(graph, data), 2), _static_offsets(graph, diags)
    require_shape(graph, values.shape[:-1], [constant(len(known))], "the numbers of diagonals and offsets differ")
    shape = as_shape(graph, (m, n))
    matrix = Matrix.holding(
        graph, CLASSES["dia", "matrix"], shape, values, [as_array(graph, list(known), index_dtype(graph, shape))]
    )
    if len(set(known)) < len(known):
        raise Invalid(ValueError("offset array contains duplicates"))
    matrix.offsets = known
    return as_format(graph, matrix, format)


def stored_diagonal(graph: Graph, matrix: Matrix, offset: Expr) -> Array:
    """SciPy returns a view of a diagonal that is stored whole."""
    data, [offsets] = matrix.data.get(graph), matrix.arrays.get(graph)
    graph.check(index.equal(offsets.size, data.shape[0]), malformed())
    first, stop = index.maximum(offset, 0), index.minimum(matrix.shape[0] + offset, matrix.shape[1])

    def number_if_found(k: Expr) -> Expr:
        return select(apply("equal", cast(offsets.at(k), INT64), offset), k, offsets.size)

    number = graph.let(graph.reduce((), offsets.shape, number_if_found, Combiner("minimum")).at())
    is_whole = (number < offsets.size) & index.less(first, stop) & index.less_equal(stop, data.shape[1])
    if not graph.guess(f"stored diagonal at {graph.location}", lambda: is_whole):
        raise Refusal("a diagonal that a DIA matrix does not store whole is read in Python")
    return data.view([index.maximum(stop - first, 0)], lambda i: [number, first + i])


def column_sums(graph: Graph, matrix: Matrix, term: Callable[[Expr], Expr]) -> Array:
    """SciPy multiplies what lies outside the matrix by zero, so a NaN there counts."""
    data, [offsets] = matrix.data.get(graph), matrix.arrays.get(graph)
    graph.check(index.equal(offsets.size, data.shape[0]), malformed())
    graph.check(index.less_equal(data.shape[1], matrix.shape[1]), ValueError("the diagonals are wider than the matrix"))

    def element(column: Expr, number: Expr) -> Expr:
        row, value = column - cast(offsets.at(number), INT64), term(data.at(number, column))
        masked = apply("multiply", value, cast((row >= 0) & (row < matrix.shape[0]), value.dtype))
        return branch(index.less(column, data.shape[1]), masked, 0)

    return graph.reduce(matrix.shape[1:], offsets.shape, element, ADD)


def _on_equal_offsets(graph: Graph, name: str, first: Matrix, second: Matrix) -> Matrix:
    """Offsets that are not known are guessed to be the same, as those of a mass and a stiffness matrix are."""
    data, other = first.data.get(graph), second.data.get(graph)
    [own], [theirs] = first.arrays.get(graph), second.arrays.get(graph)
    sizes = zip((*first.shape, *data.shape, own.size), (*second.shape, *other.shape, theirs.size))

    def are_equal() -> Expr:
        differ = graph.reduce(
            (), own.shape, lambda k: ~index.equal(*(cast(each.at(k), INT64) for each in (own, theirs))), ANY
        )
        return ~graph.let(differ.at())

    is_alike = all(graph.facts.decide(index.equal(*pair)) for pair in sizes)
    if not (is_alike and graph.guess(f"equal offsets at {graph.location}", are_equal)):
        raise Refusal("DIA matrices are added in Python, unless they are made in the function or have equal offsets")
    return with_data(graph, first, lambda data: call_ufunc(graph, getattr(np, name), data, other))


def between_diagonals(graph: Graph, name: str, first: Matrix, second: Matrix) -> Matrix:
    """The sum or difference, which is DIA again."""
    is_known = graph.facts.trusting and not (name == "subtract" and first.dtype.kind == "b")
    if first.offsets is None or second.offsets is None or not is_known:
        return _on_equal_offsets(graph, name, first, second)
    require_shape(graph, second.shape, first.shape, "inconsistent shapes")
    own, dtype = (first.offsets, second.offsets), supported(np.result_type(first.dtype, second.dtype))
    data: list[Array] = [first.data.get(graph), second.data.get(graph)]
    offsets = own[0] if own[0] == own[1] else tuple(sorted({*own[0], *own[1]}))
    if first.dtype != second.dtype and own[0] != own[1] and len(offsets) in map(len, own):
        raise Refusal("the sum of DIA matrices of two dtypes is not supported")

    def held(side: int, offset: int, column: Expr) -> Expr:
        if offset not in own[side]:
            return constant(0, dtype)
        value = cast(data[side].at(constant(own[side].index(offset)), column), dtype)
        return branch(index.less(column, data[side].shape[1]), value, 0)

    def element(number: int, column: Expr) -> Expr:
        return apply(name, *(held(side, offsets[number], column) for side in (0, 1)))

    width = index.maximum(data[0].shape[1], data[1].shape[1])
    return from_diagonals(graph, first.type, first.shape, offsets, width, dtype, element)


def product_of_diagonals(graph: Graph, first: Matrix, second: Matrix) -> Matrix:
    """Each pair of diagonals adds to the one at the sum of their offsets."""
    if first.offsets is None or second.offsets is None or not graph.facts.trusting:
        raise Refusal("two DIA matrices are multiplied in Python, unless they are made in the function")
    (rows, inner), columns = first.shape, second.shape[1]
    pairs = list(itertools.product(enumerate(first.offsets), enumerate(second.offsets)))
    offsets = sorted({near + far for (_, near), (_, far) in pairs})
    inside = [index.less(0, extent) for extent in (rows, inner, columns, rows + offsets[0], columns - offsets[-1])]
    if not graph.decide(all_of(inside), "the diagonals of a product"):
        raise Refusal("a product of DIA matrices with a diagonal outside it is not supported")
    left, right = first.data.get(graph), second.data.get(graph)
    dtype, length = supported(np.result_type(first.dtype, second.dtype)), index.minimum(inner, left.shape[1])

    def element(number: int, column: Expr) -> Expr:
        total = constant(0, dtype)
        for (i, near), (j, far) in pairs:
            if near + far == offsets[number]:
                middle = column - far
                meets = index.less_equal(max(near, 0), middle) & index.less(middle, index.minimum(length, rows + near))
                factors = cast(left.at(constant(i), middle), dtype), cast(right.at(constant(j), column), dtype)
                total = apply("add", total, branch(meets, multiply(*factors), 0))
        return total

    width = index.minimum(right.shape[1], columns)
    return from_diagonals(graph, first.type, (rows, columns), offsets, width, dtype, element)


function_named("scipy.sparse.diags")(functools.partial(_diags, "matrix"))
function_named("scipy.sparse.diags_array")(
    lambda graph, diagonals, /, **options: _diags("array", graph, diagonals, **options)
)
function_named("scipy.sparse.eye")(functools.partial(_eye, "matrix"))
function_named("scipy.sparse.eye_array")(lambda graph, m, n=None, **options: _eye("array", graph, m, n, **options))
function_named("scipy.sparse.identity")(
    lambda graph, n, dtype="d", format=None: _eye("matrix", graph, n, n, 0, dtype, format)
)
function_named("scipy.sparse.spdiags")(_spdiags)
