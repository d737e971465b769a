"""Reductions over any axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Scalar, Value, as_scalar, supported
from plait.ir import index
from plait.ir.combiner import Combiner
from plait.ir.expression import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    ONE,
    ZERO,
    DType,
    Expr,
    apply,
    cast,
    imag,
    part_dtype,
    product,
    real,
    select,
)
from plait.library.arguments import as_array, as_axes, as_axis, as_dtype, as_flag, convert
from plait.library.broadcasting import elementwise
from plait.library.folds import fold
from plait.library.operations import is_known_ufunc, operation_for
from plait.library.tables import FUNCTIONS, METHODS
from plait.library.ufuncs import as_mask, into
from plait.library.views import drop_axes, expand_dims, permute, regroup

COMBINERS = {name: Combiner(name) for name in ("add", "multiply", "maximum", "minimum", "fmax", "fmin")}
COMBINERS |= {
    f"{kind}_{name}": Combiner(f"bitwise_{name}") for kind in ("bitwise", "logical") for name in ("and", "or", "xor")
}
_SHORT_SUM = 16


def combiner_for(name: str, dtype: DType) -> Combiner:
    if dtype.kind == "c" and name not in ("add", "multiply"):
        raise Refusal(f"{name} of complex numbers is not supported here")
    return COMBINERS[name if dtype.kind == "f" else {"fmax": "maximum", "fmin": "minimum"}.get(name, name)]


def accumulator_dtype(dtype: DType, count: Expr) -> DType:
    """Float32 sums run in float64 unless they are short, which bounds their error better than pairwise sums do."""
    if dtype == FLOAT16:
        return FLOAT32
    is_long = not (count.is_constant and count.value <= _SHORT_SUM)
    return np.result_type(dtype, FLOAT64) if part_dtype(dtype) == FLOAT32 and is_long else dtype


def step_of(ufunc: np.ufunc, dtype: DType) -> Callable[[Expr, Expr], Expr]:
    """A binary ufunc from and to one dtype."""
    with as_the_program_would():
        dtypes = ufunc.resolve_dtypes((dtype, dtype, None))
    if set(dtypes) != {dtype} or (ufunc is np.power and dtype.kind == "i"):  # which checks each exponent
        raise Refusal(f"{ufunc.__name__} is not supported along an axis of {dtype}")
    operation = operation_for(ufunc, dtypes)
    return lambda state, item: operation(state, item)[0]


def _reduce_in_order(
    graph: Graph, ufunc: np.ufunc, source: Array, axes: Sequence[int], dtype: DType, start: Expr | None, keepdims: Value
) -> Value:
    kept = [axis for axis in range(source.rank) if axis not in axes]
    if len(axes) == 1:
        [axis], items = axes, source
    else:
        axis, moved = len(kept), permute(source, [*kept, *sorted(axes)])
        items = regroup(moved, [*moved.shape[:axis], element_count(source, axes)])
    last = drop_axes(fold(graph, items, axis, dtype, step_of(ufunc, dtype), start, running=False), [axis])
    return elementwise(graph, lambda item: item, expand_dims(graph, last, axes) if as_flag(graph, keepdims) else last)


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


def _complex_position(graph: Graph, array: Array, axes: Sequence[int], name: str, keepdims: Value) -> Array:
    """Of the first NaN, or else the first extreme, with real parts compared before imaginary ones."""
    combiner = Combiner(name)
    [worst] = combiner.identity([part_dtype(array.dtype)])

    def key(at: Sequence[Expr]) -> Expr:
        item = array.at(*at)
        return select(apply("isnan", imag(item)), imag(item), real(item))

    def reaches(part: Expr, best: Array, at: Sequence[Expr]) -> Expr:
        return apply("equal", part, best.at(*(ZERO if axis in axes else k for axis, k in enumerate(at))))

    def runner_up(at: Sequence[Expr], _: Expr) -> tuple[Expr]:
        return (select(reaches(key(at), first, at), imag(array.at(*at)), worst),)

    def position(at: Sequence[Expr], number: Expr) -> tuple[Expr]:
        wins = reaches(key(at), first, at) & reaches(imag(array.at(*at)), second, at)
        return (select(wins | apply("isnan", key(at)), number, element_count(array, axes) - 1),)

    [first] = _reduce_axes(graph, array, axes, lambda at, _: (key(at),), combiner, True)
    [second] = _reduce_axes(graph, array, axes, runner_up, combiner, True)
    return _reduce_axes(graph, array, axes, position, Combiner("minimum"), keepdims)[0]


def _complex_extreme(graph: Graph, array: Array, axes: Sequence[int], name: str, keepdims: Value) -> Value:
    found = _complex_position(graph, array, axes, name, True)

    def element(*at: Expr) -> Expr:
        place = dict(zip(sorted(axes), index.delinearize(found.at(*at), [array.shape[k] for k in sorted(axes)])))
        return array.at(*(place.get(axis, k) for axis, k in enumerate(at)))

    result = graph.define(found.shape, element, found.order())
    return (
        graph.result(result)
        if as_flag(graph, keepdims)
        else elementwise(graph, lambda item: item, drop_axes(result, axes))
    )


def element_count(array: Array, axes: Sequence[int]) -> Expr:
    return product(array.shape[axis] for axis in axes)


def _require_elements(graph: Graph, array: Array, axes: Sequence[int], name: str) -> None:
    for axis in axes:
        graph.check(index.less(0, array.shape[axis]), ValueError(f"zero-size array to reduction operation {name}"))


def sample(array: Array, dtype: DType | None) -> np.ndarray[Any, Any]:
    """One element of the same dtype and rank, on which to ask NumPy about a reduction to `dtype`."""
    if dtype is not None:
        cast(array.at(*[ZERO] * array.rank), dtype)  # refuses where NumPy would warn
    return np.ones((1,) * array.rank, array.dtype)


def _none_for_scalars(graph: Graph, array: Array, axis: Value) -> Value:
    """NumPy lets a scalar be reduced along its first or its last axis."""
    return None if not array.shape and graph.static(axis, "the axis") in (0, -1) else axis


def reduce_ufunc(
    graph: Graph, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: Value = None,
    keepdims: Value = False, initial: Value = ..., where: Value = True,
) -> Value:  # fmt: skip
    name, source, start = ufunc.__name__, as_array(graph, array), as_scalar(initial)
    if not is_known_ufunc(ufunc) or isinstance(axis, list):
        raise Refusal(f"{name}.reduce is not supported with these arguments")
    if start is None and initial is not ...:
        raise Refusal("`initial` must be a number")
    axes = as_axes(graph, _none_for_scalars(graph, source, axis), source.rank)
    asked = None if dtype is None else as_dtype(dtype, FLOAT64)
    with as_the_program_would():
        result = supported(ufunc.reduce(sample(source, asked), axes, asked).dtype)
    if ufunc.identity is None and start is None:
        if where is not True:
            raise Invalid(ValueError(f"{name} has no identity, so a `where` mask needs `initial`"))
        _require_elements(graph, source, axes, name)
    if name in ("maximum", "minimum") and source.dtype == result and result.kind == "c" and start is None:
        return into(graph, _complex_extreme(graph, source, axes, name, keepdims), out)
    if name not in COMBINERS or (result.kind == "c" and name != "add"):
        if where is not True:
            raise Refusal(f"{name}.reduce is not supported with `where`")
        start = as_scalar(ufunc.identity) if start is None else start
        first = None if start is None else convert(graph, start, result)
        return into(graph, _reduce_in_order(graph, ufunc, source, axes, result, first, keepdims), out)
    combiner, mask = combiner_for(name, result), as_mask(graph, where, source.shape)
    working = accumulator_dtype(result, element_count(source, axes)) if name == "add" or result == FLOAT16 else result
    is_narrow = name == "add" and result.kind in "iu" and result.itemsize == 8 and source.dtype.itemsize == 1
    if is_narrow and start is None and len(axes) < source.rank:  # a row of such totals fills half as many vectors
        fits = index.less(element_count(source, axes), 2**31 if source.dtype == BOOL else 2**23)
        graph.facts.adopt(fits)
        working = INT32 if graph.facts.known(fits) else working
    through = working if working == INT32 and is_narrow else result

    def element(at: Sequence[Expr], _: Expr) -> tuple[Expr]:
        return (select(mask(*at), cast(cast(source.at(*at), through), working), combiner.identity([working])[0]),)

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
    ufunc: np.ufunc, graph: Graph, a: Value, axis: Value = None, out: Value = None, keepdims: Value = False, *,
    where: Value = True,
) -> Value:  # fmt: skip
    return reduce_ufunc(graph, ufunc, a, axis, None, out, keepdims, where=where)


def _position(
    name: str, graph: Graph, a: Value, axis: Value = None, out: Value = None, *, keepdims: Value = False
) -> Value:
    array = as_array(graph, a)
    axis = _none_for_scalars(graph, array, axis)
    axes = range(array.rank) if axis is None else [as_axis(graph, axis, array.rank)]
    _require_elements(graph, array, axes, name)
    if array.dtype.kind == "c":
        return into(graph, graph.result(_complex_position(graph, array, axes, f"{name[3:]}imum", keepdims)), out)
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


def truth_of_array(graph: Graph, array: Array) -> Expr:
    graph.check(index.equal(array.size, 1), ValueError("the truth value of an array without one element is ambiguous"))
    return graph.let(cast(array.at(*[ZERO] * array.rank), BOOL))
