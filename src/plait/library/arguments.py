"""Reads arguments the way NumPy does: array-likes, integers, shapes, axes, dtypes and orders."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Range, Scalar, Value, as_scalar, is_static, supported
from plait.ir import index
from plait.ir.bounds import nonnegative
from plait.ir.buffer import Shape
from plait.ir.expression import (
    BOOL,
    FLOAT64,
    INT64,
    ONE,
    TRUE,
    ZERO,
    DType,
    Expr,
    all_of,
    apply,
    branch,
    cast,
    constant,
)
from plait.library.tables import METHODS

SMALL_EXTENT = 4  # extents up to this are compiled in, so that their loops unroll into registers
LONGEST_LITERAL = 256


def as_array(graph: Graph, value: Value, dtype: DType | None = None) -> Array:
    """`np.asarray`. `dtype` applies only to what is not an array yet."""
    if isinstance(value, Array):
        return value
    if (type(value), "__array__") in METHODS:
        return as_array(graph, METHODS[type(value), "__array__"](graph, value))
    if isinstance(value, range):
        value = Range.of(value)
    if isinstance(value, Range):
        span = value
        return graph.define([span.count], lambda i: cast(span.start + i * span.step, dtype or INT64))
    if isinstance(value, list | tuple):
        if len(value) > LONGEST_LITERAL:
            raise Refusal(f"a list of more than {LONGEST_LITERAL} items is used as an array")
        items = [as_array(graph, item, dtype) for item in value]
        if not items:
            return graph.empty([ZERO], dtype or FLOAT64)
        common = dtype or supported(np.result_type(*(item.dtype for item in items)))
        for item in items[1:]:
            require_shape(graph, item.shape, items[0].shape, "setting an array element with a sequence")
        pieces = [item.view([ONE, *item.shape], lambda _, *rest: rest) for item in items]
        return concatenate(graph, pieces, 0, common)
    scalar = as_scalar(value)
    if scalar is None:
        raise Refusal(f"{describe(value)} is used as an array")
    element = scalar.expression if dtype is None else convert(graph, scalar, dtype)
    return graph.define((), lambda: element)


def concatenate(
    graph: Graph, pieces: Sequence[Array], axis: int, dtype: DType, order: Sequence[int] | None = None
) -> Array:
    """The pieces end to end. It is an ordinary definition that branches on one index, so it fuses like any other."""
    starts = [ZERO]
    for piece in pieces:
        starts.append(starts[-1] + piece.shape[axis])

    def choose(first: int, stop: int, at: tuple[Expr, ...]) -> Expr:
        if stop - first == 1:
            return cast(pieces[first].at(*replaced(at, axis, at[axis] - starts[first])), dtype)
        middle = (first + stop) // 2
        return branch(index.less(at[axis], starts[middle]), choose(first, middle, at), choose(middle, stop, at))

    shape = replaced(pieces[0].shape, axis, starts[-1])
    return graph.define(shape, lambda *at: choose(0, len(pieces), at), order)


def replaced(items: Sequence[Expr], axis: int, item: Expr) -> list[Expr]:
    """A shape or an index with its entry for one axis changed."""
    return [*items[:axis], item, *items[axis + 1 :]]


def require_shape(graph: Graph, shape: Sequence[Expr], expected: Sequence[Expr], message: str) -> None:
    if len(shape) != len(expected):
        raise Invalid(ValueError(message))
    graph.check(all_of(map(index.equal, shape, expected)), ValueError(message))


def describe(value: Value) -> str:
    kind = getattr(value, "type", None)
    if isinstance(value, list | dict):
        kind = list if isinstance(value, list) else dict
    if kind is np.ndarray:
        return f"an array of the unsupported dtype {value.object.dtype}"
    return f"a value of type {(kind if isinstance(kind, type) else type(value)).__name__}"


def convert(graph: Graph, scalar: Scalar, dtype: DType) -> Expr:
    """A scalar as an element of this dtype. Unlike an array, a number that does not fit an integer raises."""
    value = scalar.expression
    if scalar.type is complex and dtype.kind not in "cb":
        raise Invalid(TypeError(f"a complex number cannot be converted to {dtype}"))
    if (
        dtype.kind in "iu"
        and value.dtype.kind != "c"
        and value.dtype not in (BOOL, dtype)
        and (scalar.python or dtype.kind == "i")
    ):
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        if value.dtype.kind == "f":
            value = cast(value, FLOAT64)
            graph.check(~apply("isnan", value), ValueError("cannot convert float NaN to integer"))
            whole = apply("trunc", value)
            fits = (whole >= float(low)) & (whole < float(high + 1))
        elif value.dtype == INT64:
            fits = index.less_equal(low, value) & index.less_equal(value, min(high, 2**63 - 1))
        else:
            own = np.iinfo(value.dtype)
            fits = (value >= low if low > own.min else TRUE) & (value <= high if high < own.max else TRUE)
        graph.check(fits, OverflowError(f"Python integer out of bounds for {dtype}"))
    elif scalar.python and dtype.kind in "fc" and value.dtype.kind != "c":
        value = cast(value, FLOAT64)
    return cast(value, dtype)


def as_integer(graph: Graph, value: Value) -> Expr:
    """`operator.index`."""
    if isinstance(value, Array) and not value.shape:
        value = graph.scalar(value.at())
    scalar = as_scalar(value)
    if scalar is None and not (is_static(value) or isinstance(value, Array | list)):
        raise Refusal(f"{describe(value)} is used as an integer")
    if scalar is None or not (scalar.dtype.kind in "iu" or scalar.type is bool):
        raise Invalid(TypeError(f"{describe(value)} cannot be interpreted as an integer"))
    return convert(graph, scalar, INT64)


def as_wide_integer(graph: Graph, value: Value) -> Expr:
    """An argument that NumPy negates or adds to in its own dtype, where a narrow or unsigned one would wrap."""
    dtype = getattr(value, "dtype", INT64)
    if dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4):
        raise Refusal(f"this argument is not supported as {dtype}")
    return as_integer(graph, value)


def compiled_in(graph: Graph, value: Expr) -> Expr:
    """An int argument as a constant, if it is small. What is derived from sizes stays symbolic."""
    example = graph.facts.example(value) if value in graph.facts.arguments and not graph.facts.general else None
    return constant(graph.facts.pin(value)) if example is not None and 0 < example <= SMALL_EXTENT else value


def as_extents(graph: Graph, shape: Value) -> list[Expr]:
    """The integers of a shape argument. Small ones after the first are compiled in."""
    if isinstance(shape, Array) and shape.shape:
        raise Refusal("a shape is given as an array")
    extents = [as_integer(graph, item) for item in (shape if isinstance(shape, list | tuple) else [shape])]
    for position, extent in enumerate(extents):
        extents[position] = compiled_in(graph, extent) if position else extent
    return extents


def as_extent(graph: Graph, extent: Expr) -> Expr:
    graph.check(index.less_equal(0, extent), ValueError("negative dimensions are not allowed"))
    return extent if nonnegative(extent) else index.maximum(extent, 0)


def as_shape(graph: Graph, shape: Value) -> Shape:
    return tuple(as_extent(graph, extent) for extent in as_extents(graph, shape))


def as_axis(graph: Graph, axis: Value, rank: int) -> int:
    axis = graph.static(axis, "the axis")
    with as_the_program_would():
        return normalize_axis_index(axis, rank)


def as_axes(graph: Graph, axes: Value, rank: int) -> tuple[int, ...]:
    """Distinct axes in the order given; None means all."""
    if axes is None:
        return tuple(range(rank))
    axes = graph.static(axes, "the axis")
    with as_the_program_would():
        return normalize_axis_tuple(axes, rank)


def as_dtype(dtype: Value, default: DType) -> DType:
    if dtype is None:
        return default
    if not is_static(dtype):
        raise Refusal(f"{describe(dtype)} is used as a dtype")
    with as_the_program_would():
        dtype = np.dtype(dtype)
    return supported(dtype)


def as_flag(graph: Graph, flag: Value) -> bool:
    return bool(graph.static(flag, "an option"))


def is_contiguous(graph: Graph, array: Array, order: Sequence[int]) -> bool:
    """Whether the elements lie without gaps with the axes in this order, slowest first."""
    strides, step = array.window().strides, constant(array.dtype.itemsize)
    conditions = []
    for axis in reversed(order):
        same = index.equal(strides[axis], step)
        conditions.append(same if same is TRUE else same | index.equal(array.shape[axis], 1))
        step = step * array.shape[axis]
    return graph.decide(all_of(conditions) | index.equal(array.size, 0), "the memory layout")


def as_order(graph: Graph, order: Value, like: Array | int) -> tuple[int, ...]:
    """The axes from slowest to fastest that "C", "F", "A" or "K" asks for, given an array or just a rank."""
    forward = tuple(range(like if isinstance(like, int) else like.rank))
    if order in ("C", "F"):
        return forward if order == "C" else forward[::-1]
    if order == "K" and isinstance(like, Array):
        return (
            like.order() if all(like.paces()[axis] or like.shape[axis] is ONE for axis in forward) else _by_pace(like)
        )
    if order == "A" and isinstance(like, Array):
        fortran = is_contiguous(graph, like, forward[::-1]) and not is_contiguous(graph, like, forward)
        return forward[::-1] if fortran else forward
    raise Refusal("this memory order is not supported")


def _by_pace(array: Array) -> tuple[int, ...]:
    """Unlike a ufunc, a copy counts a broadcast axis as the fastest."""
    paces = array.paces()
    return tuple(sorted(range(array.rank), key=lambda axis: -paces[axis]))
