"""Reductions over any axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Scalar, Value, as_scalar, supported
from plait.ir import index
from plait.ir.combiner import Combiner
from plait.ir.expression import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    ONE,
    ZERO,
    DType,
    Expr,
    apply,
    branch,
    cast,
    product,
    select,
)
from plait.library.arguments import as_array, as_axes, as_axis, as_dtype, as_flag, convert
from plait.library.broadcasting import elementwise
from plait.library.tables import FUNCTIONS, METHODS, function
from plait.library.ufuncs import as_float, as_mask, call_ufunc, into, uniform_power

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
    """Reduces `elements(indices, position among those reduced)`."""
    kept = [axis for axis in range(array.rank) if axis not in axes]
    moved = [*kept, *sorted(axes)]
    over = [array.shape[axis] for axis in sorted(axes)]
    if not as_flag(graph, keepdims):
        shape, places = [array.shape[axis] for axis in kept], list(range(len(kept)))
        order = [kept.index(axis) for axis in array.order() if axis in kept]
    else:
        shape, places = [ONE if axis in axes else extent for axis, extent in enumerate(array.shape)], kept
        order = list(array.order())

    def at_point(*at: Expr) -> tuple[Expr, ...]:
        reduced = at[len(shape) :]
        indices = [*(at[place] for place in places), *reduced]
        return elements([indices[moved.index(axis)] for axis in range(array.rank)], index.linearize(reduced, over))

    return graph.reduce_tuple(shape, over, at_point, combiner, order)


def element_count(array: Array, axes: Sequence[int]) -> Expr:
    return product(array.shape[axis] for axis in axes)


def _require_elements(graph: Graph, array: Array, axes: Sequence[int], name: str) -> None:
    for axis in axes:
        graph.check(index.less(0, array.shape[axis]), ValueError(f"zero-size array to reduction operation {name}"))


def reduce_ufunc(
    graph: Graph, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: Value = None,
    keepdims: Value = False, initial: Value = ..., where: Value = True,
) -> Value:  # fmt: skip
    name, source, start = ufunc.__name__, as_array(graph, array), as_scalar(initial)
    if name not in COMBINERS or isinstance(axis, list) or (not source.shape and axis not in (None, ())):
        raise Refusal(f"{name}.reduce is not supported with these arguments")
    if start is None and initial is not ...:
        raise Refusal("`initial` must be a number")
    axes = as_axes(graph, axis, source.rank)
    asked = None if dtype is None else as_dtype(dtype, FLOAT64)
    with as_the_program_would():
        result = supported(ufunc.reduce(np.zeros(1, source.dtype), dtype=asked).dtype)
    if ufunc.identity is None and start is None:
        if where is not True:
            raise Invalid(ValueError(f"{name} has no identity, so a `where` mask needs `initial`"))
        _require_elements(graph, source, axes, name)
    combiner, mask = combiner_for(name, result), as_mask(graph, where, source.shape)
    working = accumulator_dtype(result, element_count(source, axes)) if name == "add" else result

    def element(at: Sequence[Expr], _: Expr) -> tuple[Expr]:
        return (select(mask(*at), cast(cast(source.at(*at), result), working), combiner.identity([working])[0]),)

    [total] = _reduce_axes(graph, source, axes, element, combiner, keepdims)
    if start is not None:
        first = cast(convert(graph, start, result), working)
        reduced = elementwise(graph, lambda item: cast(combiner.combine([first], [item])[0], result), total)
    else:
        reduced = (
            graph.result(total) if working == result else elementwise(graph, lambda item: cast(item, result), total)
        )
    return into(graph, reduced, out)


def _with_dtype(
    ufunc: np.ufunc, graph: Graph, a: Value, axis: Value = None, dtype: Value = None, out: Value = None,
    keepdims: Value = False, initial: Value = ..., where: Value = True,
) -> Value:  # fmt: skip
    return reduce_ufunc(graph, ufunc, a, axis, dtype, out, keepdims, initial, where)


def reduce_extreme(
    ufunc: np.ufunc, graph: Graph, a: Value, axis: Value = None, out: Value = None, keepdims: Value = False,
    initial: Value = ..., where: Value = True,
) -> Value:  # fmt: skip
    return reduce_ufunc(graph, ufunc, a, axis, None, out, keepdims, initial, where)


def _on_truth(
    ufunc: np.ufunc, graph: Graph, a: Value, axis: Value = None, *, out: Value = None, keepdims: Value = False,
    where: Value = True,
) -> Value:  # fmt: skip
    return reduce_ufunc(graph, ufunc, a, axis, None, out, keepdims, where=where)


def _position(
    name: str, graph: Graph, a: Value, axis: Value = None, out: Value = None, *, keepdims: Value = False
) -> Value:
    array = as_array(graph, a)
    if axis is not None and not array.shape:
        raise Refusal(f"{name} is not supported along an axis of a scalar")
    axes = range(array.rank) if axis is None else [as_axis(graph, axis, array.rank)]
    _require_elements(graph, array, axes, name)
    count = product(array.shape[number] for number in axes)
    graph.facts.adopt(index.less(count, 2**31))
    # Positions as narrow as the values need no shuffles between the two.
    counter = INT32 if array.dtype.itemsize <= 4 and graph.facts.known(index.less(count, 2**31)) else INT64
    _, found = _reduce_axes(
        graph, array, axes, lambda at, number: (array.at(*at), cast(number, counter)), Combiner(name), keepdims
    )
    return into(graph, graph.result(graph.define(found.shape, lambda *at: cast(found.at(*at), INT64))), out)


for _name, _definition in {
    "sum": functools.partial(_with_dtype, np.add),
    "prod": functools.partial(_with_dtype, np.multiply),
    "max": functools.partial(reduce_extreme, np.maximum),
    "min": functools.partial(reduce_extreme, np.minimum),
    "any": functools.partial(_on_truth, np.logical_or),
    "all": functools.partial(_on_truth, np.logical_and),
    "argmax": functools.partial(_position, "argmax"),
    "argmin": functools.partial(_position, "argmin"),
}.items():
    FUNCTIONS[getattr(np, _name)] = METHODS[Array, _name] = METHODS[Scalar, _name] = _definition
FUNCTIONS[np.amax], FUNCTIONS[np.amin] = FUNCTIONS[np.max], FUNCTIONS[np.min]


def _norm_of_any_order(graph: Graph, array: Array, order: Expr, axis: Value, keepdims: Value) -> Value:
    """A float such as `np.inf` is known only at run time, so one pass finds both the extreme and the sum of powers."""
    if not graph.decide(index.less(0, array.size), "whether a norm has terms"):
        raise Refusal("this norm is not supported on an empty array")
    power, root = cast(order, array.dtype), cast(1 / order, array.dtype)
    infinite, counts, sign = apply("isinf", order), apply("equal", order, 0), apply("sign", power)

    def term(item: Expr) -> Expr:
        nonzero = cast(cast(item, BOOL), item.dtype)
        return branch(infinite | counts, nonzero, uniform_power(apply("absolute", item), power))

    def finish(extreme: Expr, total: Expr) -> Expr:
        return branch(infinite, extreme * sign, branch(counts, total, uniform_power(total, root)))

    signed = elementwise(graph, lambda item: apply("absolute", item) * sign, array)
    extreme = reduce_ufunc(graph, np.maximum, signed, axis, keepdims=keepdims)
    total = reduce_ufunc(graph, np.add, elementwise(graph, term, array), axis, keepdims=keepdims)
    return elementwise(graph, finish, as_array(graph, extreme), as_array(graph, total))


@function(np.linalg.norm)
def norm(graph: Graph, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array = as_array(graph, x)
    count = len(as_axes(graph, axis, array.rank))
    if count > 2 and axis is not None:
        raise Invalid(ValueError("Improper number of dimensions to norm."))
    size = elementwise(graph, lambda item: cast(item, as_float(array.dtype)), array)
    if count == 1 and isinstance(ord, Scalar) and ord.type is float:
        return _norm_of_any_order(graph, as_array(graph, size), ord.expression, axis, keepdims)
    order = graph.static(ord, "the order of a norm")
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
