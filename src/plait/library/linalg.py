"""Linear algebra that needs no factorisation of its own: short definitions over products and sums."""

from __future__ import annotations

import functools

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, python_number, supported
from plait.ir import index
from plait.ir.expression import BOOL, Expr, apply, cast, constant
from plait.library.arguments import as_array, as_axis, as_integer, require_shape
from plait.library.broadcasting import common_shape, stretch
from plait.library.complex_numbers import conjugate
from plait.library.contractions import contract, matmul, outer, tensordot
from plait.library.decompositions import inv
from plait.library.matrices import Batch, as_matrices
from plait.library.reductions import reduce_ufunc
from plait.library.reshaping import reshape
from plait.library.striding import diagonal
from plait.library.tables import function, method
from plait.library.ufuncs import call_ufunc
from plait.library.views import expand_dims, moveaxis, with_rank


def _along_last_axis(graph: Graph, value: Value, axis: Value) -> Array:
    array = as_array(graph, value)
    if not array.shape:
        raise Invalid(ValueError("an operand does not have enough dimensions"))
    return moveaxis(graph, array, as_axis(graph, axis, array.rank), -1)


@function(np.cross)
def cross(
    graph: Graph, a: Value, b: Value, axisa: Value = -1, axisb: Value = -1, axisc: Value = -1, axis: Value = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    operands = [_along_last_axis(graph, a, axisa), _along_last_axis(graph, b, axisb)]
    dtype = supported(np.promote_types(operands[0].dtype, operands[1].dtype))
    for extent in (operand.shape[-1] for operand in operands):
        graph.check(index.equal(extent, 3) | index.equal(extent, 2), ValueError("the dimension must be 2 or 3"))
        if dtype == BOOL or graph.facts.decide(index.equal(extent, 2)):
            raise Refusal("cross is supported for vectors of three numbers")  # NumPy warns about those of two
        graph.check(index.equal(extent, 3), None)
    batch = Batch(graph, common_shape(graph, [operand.shape[:-1] for operand in operands]))
    stretched = [stretch(graph, operand, (*batch.shape, operand.shape[-1])) for operand in operands]
    left, right = ([cast(each.at(*batch.axes, constant(k)), dtype) for k in range(3)] for each in stretched)

    def minor(first: int, second: int) -> Expr:
        """Both products are rounded, as in NumPy, so that parallel vectors give exactly zero."""
        products = apply("multiply", left[first], right[second]), apply("multiply", left[second], right[first])
        return apply("subtract", *products)

    result = batch.vector([minor(1, 2), minor(2, 0), minor(0, 1)], dtype)
    place = as_axis(graph, axisc, result.rank)
    return result if place == result.rank - 1 else moveaxis(graph, result, -1, place)


@function(np.linalg.cross)
def cross_of_three(graph: Graph, x1: Value, x2: Value, /, *, axis: Value = -1) -> Array:
    operands = as_array(graph, x1), as_array(graph, x2)
    for operand in operands:
        if not -operand.rank <= graph.static(axis, "the axis") < operand.rank:
            raise Invalid(IndexError("tuple index out of range"))
        extent = operand.shape[as_axis(graph, axis, operand.rank)]
        graph.check(index.equal(extent, 3), ValueError("both operands must be 3-dimensional vectors"))
    return cross(graph, *operands, axis=axis)


@function(np.trace)
@method("trace", Array)
def trace(graph: Graph, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1, dtype: Value = None) -> Value:
    return reduce_ufunc(graph, np.add, diagonal(graph, a, offset, axis1, axis2), -1, dtype)


@function(np.linalg.trace)
def trace_of_last_axes(graph: Graph, x: Value, /, *, offset: Value = 0, dtype: Value = None) -> Value:
    return trace(graph, x, offset, -2, -1, dtype)


@function(np.vecdot, np.linalg.vecdot)
def vecdot(graph: Graph, x1: Value, x2: Value, /, *, axis: Value = -1) -> Value:
    left, right = conjugate(graph, _along_last_axis(graph, x1, axis)), _along_last_axis(graph, x2, axis)
    require_shape(graph, left.shape[-1:], right.shape[-1:], "vecdot: the vectors differ in length")
    factors = [(operand, range(-operand.rank, 0)) for operand in (left, right)]
    return graph.result(contract(graph, factors, range(-max(left.rank, right.rank), -1), keep_layout=True))


@function(np.matvec)
def matvec(graph: Graph, x1: Value, x2: Value, /) -> Value:
    return _with_vectors(graph, as_array(graph, x1), as_array(graph, x2), "ij")


@function(np.vecmat)
def vecmat(graph: Graph, x1: Value, x2: Value, /) -> Value:
    return _with_vectors(graph, as_array(graph, x2), conjugate(graph, as_array(graph, x1)), "ji")


def _with_vectors(graph: Graph, matrices: Array, vectors: Array, labels: str) -> Array:
    """Sums over the axis `j` of the matrices."""
    if matrices.rank < 2 or not vectors.shape:
        raise Invalid(ValueError("an operand does not have enough dimensions"))
    summed = matrices.shape[labels.index("j") - 2]
    require_shape(graph, [summed], vectors.shape[-1:], "the operands have a mismatch in their core dimension")
    batches = range(2 - matrices.rank, 0), range(1 - vectors.rank, 0)
    factors = [(matrices, [*batches[0], *labels]), (vectors, [*batches[1], "j"])]
    return contract(graph, factors, [*max(batches, key=len), "i"])


@function(np.kron)
def kron(graph: Graph, a: Value, b: Value) -> Value:
    left, right = as_array(graph, a), as_array(graph, b)
    if not left.shape or not right.shape:
        return call_ufunc(graph, np.multiply, left, right)
    left, right = with_rank(left, right.rank), with_rank(right, left.rank)
    blocks = (expand_dims(graph, each, tuple(range(k, 2 * left.rank, 2))) for each, k in ((left, 1), (right, 0)))
    shape = tuple(python_number(m * n) for m, n in zip(left.shape, right.shape))
    return reshape(graph, call_ufunc(graph, np.multiply, *blocks), shape)


@function(np.linalg.outer)
def outer_of_vectors(graph: Graph, x1: Value, x2: Value, /) -> Array:
    operands = as_array(graph, x1), as_array(graph, x2)
    if any(operand.rank != 1 for operand in operands):
        raise Invalid(ValueError("Input arrays must be one-dimensional"))
    return outer(graph, *operands)


function(np.linalg.tensordot)(lambda graph, x1, x2, /, *, axes=2: tensordot(graph, x1, x2, axes))
function(np.linalg.diagonal)(lambda graph, x, /, *, offset=0: diagonal(graph, x, offset, -2, -1))


@function(np.linalg.multi_dot)
def multi_dot(graph: Graph, arrays: Value) -> Value:
    factors = [as_array(graph, each) for each in arrays] if isinstance(arrays, list | tuple) else []
    if len(factors) < 2 or any(each.rank != 2 for each in factors[1:-1]) or {each.rank for each in factors} - {1, 2}:
        raise Refusal("multi_dot is supported on a list of matrices, with perhaps a vector at either end")
    return functools.reduce(functools.partial(matmul, graph), factors)


@function(np.linalg.matrix_power)
def matrix_power(graph: Graph, a: Value, n: Value) -> Value:
    base = as_matrices(graph, a)
    exponent = graph.facts.pin(as_integer(graph, n))
    if exponent is None:
        raise Refusal("the exponent of a matrix power depends on data")
    if not exponent:
        return graph.define(base.shape, lambda *at: cast(index.equal(*at[-2:]), base.dtype), base.order())
    result = base = inv(graph, base) if exponent < 0 else base
    for digit in f"{abs(exponent):b}"[1:]:
        result = matmul(graph, result, result)
        if digit == "1":
            result = matmul(graph, result, base)
    return result
