"""The parts of complex numbers, and the functions that are about them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar
from plait.ir import expression
from plait.ir.expression import FLOAT16, FLOAT32, ONE, DType, Expr, cast, complex_of, constant, part_dtype
from plait.library.arguments import as_array, as_flag, as_order
from plait.library.tables import attribute, function, method
from plait.library.ufuncs import as_operand, call_ufunc


def part_of(array: Array, number: int) -> Array:
    """The view of the real (0) or the imaginary (1) parts of a complex array."""
    return replace(array.view(array.shape, lambda *at: at), part=number)


def _part(number: int, graph: Graph, value: Value) -> Value:
    scalar, take = as_scalar(value), (expression.real, expression.imag)[number]
    if scalar is not None:
        part = take(cast(scalar.expression, expression.INT64) if scalar.type is bool else scalar.expression)
        return graph.number(part) if scalar.python else graph.scalar(part)
    array = as_array(graph, value)
    if array.dtype.kind == "c":
        return part_of(array, number)
    if not number:
        return array
    zeros = graph.define(array.shape, lambda *_: constant(0, array.dtype), as_order(graph, "A", array))
    return replace(zeros, writeable=False)


@function(np.real)
@attribute("real", Array, Scalar)
def real(graph: Graph, val: Value) -> Value:
    return _part(0, graph, val)


@function(np.imag)
@attribute("imag", Array, Scalar)
def imag(graph: Graph, val: Value) -> Value:
    return _part(1, graph, val)


@method("conj", Array, Scalar)
@method("conjugate", Array, Scalar)
def conjugate(graph: Graph, a: Value) -> Value:
    """Unlike the ufunc, it returns a real array itself."""
    operand = as_operand(graph, a)
    if operand.dtype.kind != "c":
        return real(graph, a) if isinstance(operand, Scalar) else a
    result = call_ufunc(graph, np.conjugate, operand)
    return graph.number(result.expression) if isinstance(operand, Scalar) and operand.python else result


@function(np.angle)
def angle(graph: Graph, z: Value, deg: Value = False) -> Value:
    array = as_array(graph, z)
    parts = (part_of(array, 1), part_of(array, 0)) if array.dtype.kind == "c" else (0, array)
    result = call_ufunc(graph, np.arctan2, *parts)
    return call_ufunc(graph, np.multiply, result, 180 / math.pi) if as_flag(graph, deg) else result


@function(np.iscomplex)
def iscomplex(graph: Graph, x: Value) -> Value:
    array = as_array(graph, x)
    if array.dtype.kind == "c":
        return call_ufunc(graph, np.not_equal, part_of(array, 1), 0)
    return graph.result(graph.define(array.shape, lambda *_: expression.FALSE))


@function(np.isreal)
def isreal(graph: Graph, x: Value) -> Value:
    result = call_ufunc(graph, np.equal, imag(graph, x), 0)
    return graph.number(result.expression) if getattr(as_scalar(x), "python", False) else result


function(np.iscomplexobj)(lambda graph, x: as_operand(graph, x).dtype.kind == "c")
function(np.isrealobj)(lambda graph, x: as_operand(graph, x).dtype.kind != "c")


def set_part(graph: Graph, array: Array, name: str) -> Array:
    """The view that `array.name = ...` writes to."""
    if name not in ("real", "imag"):
        raise Refusal(f"the attribute {name} of an array is assigned in Python", array_work=False)
    if name == "imag" and array.dtype.kind != "c":
        raise Invalid(TypeError("array does not have imaginary part to set"))
    return as_array(graph, _part(name == "imag", graph, array))


def squared_magnitude(value: Expr) -> Expr:
    first, second = expression.real(value), expression.imag(value)
    return first * first + second * second if value.dtype.kind == "c" else first * first


def product_in_reals(
    graph: Graph,
    operands: Sequence[Array],
    kept: int,
    dtype: DType,
    contract: Callable[[Sequence[Array], DType], Array],
) -> Array | None:
    """A sum of products over all but the first `kept` axes, in terms of those that the schedule tiles or gives to BLAS.

    Float16 is summed in float32, as in NumPy, and a product of complex matrices is four real ones.
    """
    if dtype == FLOAT16:
        total = contract(operands, FLOAT32)
        return graph.define(total.shape, lambda *at: cast(total.at(*at), dtype), total.order())
    if dtype.kind != "c" or len(operands) != 2 or not all(0 in operand.paces()[:kept] for operand in operands):
        return None
    left, right = (_parts_as(graph, operand, dtype) for operand in operands)

    def product(first: Array | None, second: Array | None) -> Array:
        if first is not None and second is not None:
            return contract([first, second], part_dtype(dtype))
        # The imaginary part of a real operand is zero, which can only turn an infinity into NaN.
        given = second if first is None else first
        assert given is not None
        other = _without_repeats(given, kept)
        zeros = graph.define((), lambda: constant(0, other.dtype)).view(other.shape, lambda *_: ())
        return contract([zeros, other], other.dtype).view(given.shape[:kept], lambda *at: at)

    ac, ad, bc, bd = (product(first, second) for first in left for second in right)
    return graph.define(ac.shape, lambda *at: complex_of(ac.at(*at) - bd.at(*at), ad.at(*at) + bc.at(*at)), ac.order())


def _without_repeats(array: Array, count: int) -> Array:
    """With an extent of 1 for each of the first `count` axes that a broadcast made."""
    paces = array.paces()
    shape = [ONE if axis < count and not paces[axis] else extent for axis, extent in enumerate(array.shape)]
    return array.view(shape, lambda *at: at)


def _parts_as(graph: Graph, array: Array, dtype: DType) -> tuple[Array, Array | None]:
    """Converts each element once, however often a broadcast repeats it."""
    wanted = dtype if array.dtype.kind == "c" else part_dtype(dtype)
    if array.dtype != wanted:
        source = _without_repeats(array, array.rank)
        array = graph.define(source.shape, lambda *at: cast(source.at(*at), wanted)).view(array.shape, lambda *at: at)
    return (part_of(array, 0), part_of(array, 1)) if wanted.kind == "c" else (array, None)
