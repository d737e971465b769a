"""Reductions over any axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Scalar, Value, supported
from plait.ir import index
from plait.ir.combiner import Combiner
from plait.ir.expression import BOOL, FLOAT32, FLOAT64, ONE, ZERO, DType, Expr, apply, cast, product
from plait.library.arguments import as_array, as_axes, as_axis, as_dtype, as_flag
from plait.library.broadcasting import elementwise
from plait.library.tables import FUNCTIONS, METHODS, function, method
from plait.library.ufuncs import as_float, as_operand, call_ufunc
from plait.library.views import permute

COMBINERS = {name: Combiner(name) for name in ("add", "multiply", "maximum", "minimum", "fmax", "fmin")}
COMBINERS |= {
    f"{kind}_{name}": Combiner(f"bitwise_{name}") for kind in ("bitwise", "logical") for name in ("and", "or", "xor")
}
_SHORT_SUM = 16


def combiner_for(name: str, dtype: DType) -> Combiner:
    return COMBINERS[name if dtype.kind == "f" else {"fmax": "maximum", "fmin": "minimum"}.get(name, name)]


def accumulator_dtype(dtype: DType, count: Expr) -> DType:
    """Float32 sums run in float64 unless they are short, which bounds their error better than pairwise sums do."""
    return FLOAT64 if dtype == FLOAT32 and not (count.is_constant and count.value <= _SHORT_SUM) else dtype


def _reduce_axes(
    graph: Graph, array: Array, axes: Sequence[int], elements: Callable[..., tuple[Expr, ...]], combiner: Combiner,
    keepdims: Value,
) -> list[Array]:  # fmt: skip
    """Reduces `elements(element, position among those reduced)`."""
    kept = [axis for axis in range(array.rank) if axis not in axes]
    moved = permute(array, [*kept, *sorted(axes)])
    over = moved.shape[len(kept) :]
    if not as_flag(graph, keepdims):
        shape, places = list(moved.shape[: len(kept)]), list(range(len(kept)))
        order = [kept.index(axis) for axis in array.order() if axis in kept]
    else:
        shape, places = [ONE if axis in axes else extent for axis, extent in enumerate(array.shape)], kept
        order = list(array.order())

    def at_point(*at: Expr) -> tuple[Expr, ...]:
        reduced = at[len(shape) :]
        return elements(moved.at(*(at[place] for place in places), *reduced), index.linearize(reduced, over))

    return graph.reduce_tuple(shape, over, at_point, combiner, order)


def _count(array: Array, axes: Sequence[int]) -> Expr:
    return product(array.shape[axis] for axis in axes)


def _require_elements(graph: Graph, array: Array, axes: Sequence[int], name: str) -> None:
    for axis in axes:
        graph.check(index.less(0, array.shape[axis]), ValueError(f"zero-size array to reduction operation {name}"))


def reduce_ufunc(
    graph: Graph, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: None = None,
    keepdims: Value = False,
) -> Value:  # fmt: skip
    name, source = ufunc.__name__, as_array(graph, array)
    if name not in COMBINERS or out is not None or isinstance(axis, list) or (not source.shape and axis is not None):
        raise Refusal(f"{name}.reduce is not supported with these arguments")
    axes = as_axes(graph, axis, source.rank)
    asked = None if dtype is None else as_dtype(dtype, FLOAT64)
    with as_the_program_would():
        result = supported(ufunc.reduce(np.zeros(1, source.dtype), dtype=asked).dtype)
    if ufunc.identity is None:
        _require_elements(graph, source, axes, name)
    combiner = combiner_for(name, result)
    working = accumulator_dtype(result, _count(source, axes)) if name == "add" else result
    [total] = _reduce_axes(
        graph, source, axes, lambda item, _: (cast(cast(item, result), working),), combiner, keepdims
    )
    return graph.result(total) if working == result else elementwise(graph, lambda item: cast(item, result), total)


def _with_dtype(
    ufunc: np.ufunc,
    graph: Graph,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: None = None,
    keepdims: Value = False,
) -> Value:
    return reduce_ufunc(graph, ufunc, a, axis, dtype, out, keepdims)


def _plain(
    ufunc: np.ufunc, graph: Graph, a: Value, axis: Value = None, out: None = None, keepdims: Value = False
) -> Value:
    return reduce_ufunc(graph, ufunc, a, axis, None, out, keepdims)


def _position(name: str, graph: Graph, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(graph, a)
    axes = range(array.rank) if axis is None else [as_axis(graph, axis, array.rank)]
    _require_elements(graph, array, axes, name)
    found = _reduce_axes(graph, array, axes, lambda item, position: (item, position), Combiner(name), keepdims)[1]
    return graph.result(graph.define(found.shape, found.at))


for _name, _definition in {
    "sum": functools.partial(_with_dtype, np.add),
    "prod": functools.partial(_with_dtype, np.multiply),
    "max": functools.partial(_plain, np.maximum),
    "min": functools.partial(_plain, np.minimum),
    "any": functools.partial(_plain, np.logical_or),
    "all": functools.partial(_plain, np.logical_and),
    "argmax": functools.partial(_position, "argmax"),
    "argmin": functools.partial(_position, "argmin"),
}.items():
    FUNCTIONS[getattr(np, _name)] = METHODS[Array, _name] = METHODS[Scalar, _name] = _definition
FUNCTIONS[np.amax], FUNCTIONS[np.amin] = FUNCTIONS[np.max], FUNCTIONS[np.min]


def _divided(graph: Graph, total: Value, count: Expr) -> Value:
    """NumPy divides by a count in float64, whatever the dtype of the total."""
    operand = as_array(graph, total)
    return elementwise(graph, lambda item: cast(cast(item, FLOAT64) / cast(count, FLOAT64), operand.dtype), operand)


@function(np.mean)
@method("mean", Array, Scalar)
def mean(graph: Graph, a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(graph, a)
    total = reduce_ufunc(graph, np.add, array, axis, as_dtype(dtype, as_float(array.dtype)), None, keepdims)
    return _divided(graph, total, _count(array, as_axes(graph, axis, array.rank)))


@function(np.var)
@method("var", Array)
def var(graph: Graph, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Value:
    array, freedom = as_array(graph, a), as_operand(graph, ddof)
    if isinstance(freedom, Array):
        raise Refusal("ddof must be a number")
    deviations = call_ufunc(graph, np.subtract, array, mean(graph, array, axis, keepdims=axis is not None))
    total = reduce_ufunc(graph, np.add, call_ufunc(graph, np.square, deviations), axis, None, None, keepdims)
    count = cast(_count(array, as_axes(graph, axis, array.rank)), FLOAT64)
    return _divided(graph, total, apply("maximum", count - cast(freedom.expression, FLOAT64), 0))


@function(np.std)
@method("std", Array)
def std(graph: Graph, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Value:
    return call_ufunc(graph, np.sqrt, var(graph, a, axis, ddof=ddof, keepdims=keepdims))


@function(np.linalg.norm)
def norm(graph: Graph, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array, order = as_array(graph, x), graph.static(ord, "the order of a norm")
    count = len(as_axes(graph, axis, array.rank))
    if count > 2 and axis is not None:
        raise Invalid(ValueError("Improper number of dimensions to norm."))
    size = elementwise(graph, lambda item: cast(item, as_float(array.dtype)), array)
    if order is None or (order, count) in ((2, 1), ("fro", 2)):
        squares = call_ufunc(graph, np.square, size)
        return call_ufunc(graph, np.sqrt, reduce_ufunc(graph, np.add, squares, axis, None, None, keepdims))
    ufunc = {1: np.add, np.inf: np.maximum, -np.inf: np.minimum}.get(order) if count == 1 else None
    if ufunc is None or (ufunc is np.maximum and graph.facts.decide(index.less(0, array.size)) is False):
        raise Refusal("this norm is not supported")
    return reduce_ufunc(graph, ufunc, call_ufunc(graph, np.absolute, size), axis, None, None, keepdims)


def truth_of_array(graph: Graph, array: Array) -> Expr:
    graph.check(index.equal(array.size, 1), ValueError("the truth value of an array without one element is ambiguous"))
    return graph.let(cast(array.at(*[ZERO] * array.rank), BOOL))
