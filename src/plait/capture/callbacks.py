"""NumPy's functions that call one of the user's. Each makes the calls that NumPy would make, from compiled loops."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plait.capture import calls, containers, mapped
from plait.capture.flow import State
from plait.capture.frame import Frame
from plait.capture.objects import Bound, Closure, External
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Items, Symbolic, Value, as_scalar, python_number
from plait.ir import index
from plait.ir.estimate import memory_order
from plait.ir.expression import BOOL, FLOAT64, ZERO, DType, Expr, product
from plait.library import indexing, numbers, protocols, views
from plait.library.arguments import as_array, as_axis, as_dtype, require_shape
from plait.library.broadcasting import common_shape, stretch
from plait.library.creation import asarray
from plait.library.joining import indices
from plait.library.tables import FUNCTIONS
from plait.library.ufuncs import call_ufunc


@dataclass(frozen=True, eq=False)
class Vectorized(Symbolic):
    function: Value
    dtype: DType | None


def _as_array(frame: Frame, value: Value) -> Array:
    return as_array(frame.graph, containers.opened(frame, value))


def _for_each(frame: Frame, shape: Sequence[Expr], visit: Callable[..., object], *outer: Expr) -> None:
    def trip(state: State, position: Expr) -> State:
        _for_each(frame, shape[1:], visit, *outer, position)
        return state

    if shape:
        frame.flow.counted_loop({}, Items(shape[0], python_number), "element", trip)
    else:
        visit(*outer)


def _store(frame: Frame, target: Array, key: Value, value: Value) -> None:
    frame.flow.dispatch(lambda each: containers.set_item(frame, target, key, each), value)


def _vectorize(frame: Frame, pyfunc: Value, otypes: Value = None) -> Vectorized:
    kinds = containers.opened(frame, otypes)
    if kinds is not None and not (isinstance(kinds, str | list | tuple) and len(kinds) == 1):
        raise Refusal("vectorize is supported for one result")
    return Vectorized(pyfunc, None if kinds is None else as_dtype(kinds[0], FLOAT64))


def _call_vectorized(vectorized: Vectorized, frame: Frame, first: Value, /, *rest: Value) -> Value:
    """Unless it is told, NumPy finds the dtype by an extra call on NumPy scalars. The others get Python numbers."""
    graph, arrays = frame.graph, [_as_array(frame, each) for each in (first, *rest)]
    if any(isinstance(containers.opened(frame, each), list | tuple) for each in (first, *rest)):
        raise Refusal("a vectorized function is supported on arrays and numbers")  # a list keeps its items' own types

    def fill(dtype: DType) -> Array:
        shape = common_shape(graph, [array.shape for array in arrays])
        operands = [stretch(graph, array, shape) for array in arrays]
        order = memory_order([operand.paces() for operand in operands], len(shape))
        result = graph.empty(shape, dtype, order)
        target, *sources = (views.permute(each, order) for each in (result, *operands))

        def visit(*at: Expr) -> None:
            # NumPy makes objects of the arrays first, but keeps a NumPy scalar as it is.
            elements = (numbers.item(graph, graph.scalar(each.at(*at))) for each in sources)
            args = tuple(item if isinstance(given, Array) else given for item, given in zip(elements, (first, *rest)))
            value = frame.flow.dispatch(_number, calls.call(frame, vectorized.function, args, {}))
            _store(frame, target.view((), lambda: at), (), value)

        _for_each(frame, target.shape, visit)
        return result

    if vectorized.dtype is not None:
        return fill(vectorized.dtype)
    for array in arrays:
        graph.check(index.less(0, array.size), ValueError("cannot call `vectorize` on size 0 inputs"))
    sample = calls.call(frame, vectorized.function, tuple(graph.scalar(a.at(*[ZERO] * a.rank)) for a in arrays), {})
    return frame.flow.dispatch(lambda value: fill(as_array(graph, _number(value)).dtype), sample)


def _number(value: Value) -> Value:
    if as_scalar(value) is None:
        raise Refusal("a vectorized function is supported if it returns a number")
    return value


def _apply_along_axis(frame: Frame, func1d: Value, axis: Value, arr: Value, *args: Value, **options: Value) -> Value:
    graph, array = frame.graph, _as_array(frame, arr)
    number = as_axis(graph, axis, array.rank)
    lines = views.moveaxis(graph, array, number, -1)
    batch = lines.shape[:-1]
    graph.check(index.less(0, product(batch)), ValueError("cannot apply_along_axis with no slice to apply it to"))

    def result_at(at: Sequence[Expr]) -> Value:
        line = lines.view(lines.shape[-1:], lambda i: [*at, i])
        found = calls.call(frame, func1d, (line, *args), options)
        return frame.flow.dispatch(functools.partial(_as_array, frame), found)

    def fill(first: Array) -> Array:
        whole = graph.empty([*batch, *first.shape], first.dtype)

        def keep(at: Sequence[Expr], value: Value) -> None:
            _store(frame, whole.view(first.shape, lambda *rest: [*at, *rest]), ..., value)

        def visit(trip: Expr) -> None:
            keep(at := index.delinearize(trip + 1, batch), result_at(at))

        keep([ZERO] * len(batch), first)
        _for_each(frame, [index.maximum(product(batch) - 1, 0)], visit)
        return views.permute(whole, [*range(number), *range(len(batch), whole.rank), *range(number, len(batch))])

    return frame.flow.dispatch(fill, result_at([ZERO] * len(batch)))


def _piecewise(frame: Frame, x: Value, condlist: Value, funclist: Value, *args: Value, **options: Value) -> Array:
    graph, array = frame.graph, _as_array(frame, x)
    conditions, pieces = (containers.opened(frame, each) for each in (condlist, funclist))
    listed = isinstance(conditions, list | tuple) and isinstance(pieces, list | tuple) and conditions
    if not (listed and array.shape and all(isinstance(each, Array) and each.rank == array.rank for each in conditions)):
        raise Refusal("piecewise is supported on an array, with a list of masks")
    if len(pieces) - len(conditions) not in (0, 1):
        raise Invalid(ValueError("there must be a function for each condition, and at most one more"))
    for each in conditions[1:]:
        require_shape(graph, each.shape, conditions[0].shape, "the conditions must have one shape")
    masks = [graph.define(each.shape, asarray(graph, each, BOOL).at) for each in conditions]
    masks.append(
        call_ufunc(graph, np.invert, functools.reduce(functools.partial(call_ufunc, graph, np.bitwise_or), masks))
    )
    result: Array = FUNCTIONS[np.zeros_like](graph, array)

    def evaluate(function: Value, mask: Array) -> None:
        values = indexing.get_item(graph, array, mask)
        frame.flow.choose(
            index.less(0, values.size),
            lambda: _store(frame, result, mask, calls.call(frame, function, (values, *args), options)),
            lambda: None,
        )

    for piece, mask in zip(pieces, masks):
        if callable(piece.object if isinstance(piece, External) else piece) or isinstance(
            piece, Closure | Bound | Vectorized
        ):
            evaluate(piece, mask)
        else:
            _store(frame, result, mask, piece)
    return result


def _fromfunction(frame: Frame, function: Value, shape: Value, *, dtype: Value = float, **options: Value) -> Value:
    if "like" in options:
        raise Refusal("fromfunction is not supported with `like`")
    grids = indices(frame.graph, containers.opened(frame, shape), dtype)
    return calls.call(frame, function, tuple(views.row(frame.graph, grids, k) for k in range(grids.rank - 1)), options)


DEFINITIONS: dict[object, Callable[..., Value]] = {
    np.vectorize: _vectorize,
    np.apply_along_axis: _apply_along_axis,
    np.piecewise: _piecewise,
    np.fromfunction: _fromfunction,
}


def definition_for(frame: Frame, function: Value) -> Callable[..., Value] | None:
    """A definition that takes the frame first, if the function is one of these or a vectorized one."""
    original = function.object if isinstance(function, External) else function
    if isinstance(function, External) and function.type is np.vectorize:
        inputs, path = frame.inputs, function.path
        if original.signature is not None or original.excluded or original.cache:
            return None
        for name in ("signature", "excluded", "cache"):
            inputs.guard(path.attribute(name), "equals", copy.copy(getattr(original, name)))
        function = _vectorize(
            frame, *(inputs.lift(getattr(original, n), path.attribute(n)) for n in ("pyfunc", "otypes"))
        )
    if isinstance(function, Vectorized):
        return functools.partial(_call_vectorized, function)
    found = next((definition for known, definition in DEFINITIONS.items() if known is original), None)
    if found is not None and isinstance(function, External):
        frame.inputs.guard(function.path, "is", original)
    return found


def call(frame: Frame, definition: Callable[..., Value], args: tuple[Value, ...], options: dict[str, Value]) -> Value:
    def on_plain_values(*values: Value) -> Value:
        return mapped.derived(protocols.invoke(frame, definition, values, options, "this call of a function"), values)

    return frame.flow.dispatch(on_plain_values, *args)
