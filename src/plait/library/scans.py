"""Scans along one axis. They run in order, so each partial result rounds exactly as NumPy's does."""

from __future__ import annotations

import functools

import numpy as np

from plait.elementary.complex_numbers import plain_multiply
from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Value, supported
from plait.ir.expression import FLOAT64, ONE, constant
from plait.library.arguments import as_array, as_axis, as_dtype, as_flag, concatenate, replaced
from plait.library.folds import fold
from plait.library.operations import is_known_ufunc
from plait.library.reductions import COMBINERS, combiner_for, sample, step_of
from plait.library.tables import FUNCTIONS, METHODS, method
from plait.library.ufuncs import into
from plait.library.views import flat_unless_axis, with_rank


@method("accumulate", np.ufunc)
def accumulate(
    graph: Graph, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: Value = None
) -> Value:
    name, source = ufunc.__name__, as_array(graph, array)
    if not is_known_ufunc(ufunc) or axis is None or not source.shape:
        raise Refusal(f"{name}.accumulate is not supported with these arguments")
    axis, asked = as_axis(graph, axis, source.rank), None if dtype is None else as_dtype(dtype, FLOAT64)
    with as_the_program_would():
        wanted = supported(ufunc.accumulate(sample(source, asked), dtype=asked).dtype)
    step, start = step_of(ufunc, wanted), None
    if name == "add":  # adding to -0.0 changes nothing, whereas 0.0 + -0.0 is 0.0
        start = constant(-0j if wanted.kind == "c" else -0.0, wanted)
    elif wanted.kind == "c":
        step = plain_multiply if name == "multiply" else step
    elif name in COMBINERS:
        [start] = combiner_for(name, wanted).identity([wanted])
    return into(graph, fold(graph, source, axis, wanted, step, start, running=True), out)


def cumulative(
    ufunc: np.ufunc, graph: Graph, a: Value, axis: Value = None, dtype: Value = None, out: Value = None
) -> Value:
    array, axis = flat_unless_axis(graph, a, axis)
    return accumulate(graph, ufunc, array, axis, dtype, out)


FUNCTIONS[np.cumsum] = METHODS[Array, "cumsum"] = functools.partial(cumulative, np.add)
FUNCTIONS[np.cumprod] = METHODS[Array, "cumprod"] = functools.partial(cumulative, np.multiply)


def _including_initial(
    ufunc: np.ufunc, graph: Graph, x: Value, /, *, axis: Value = None, dtype: Value = None, out: Value = None,
    include_initial: Value = False,
) -> Value:  # fmt: skip
    array = with_rank(as_array(graph, x), 1)
    if axis is None and array.rank > 1:
        raise Invalid(ValueError("For arrays which have more than one dimension ``axis`` argument is required."))
    axis = 0 if axis is None else as_axis(graph, axis, array.rank)
    result = accumulate(graph, ufunc, array, axis, dtype)
    if as_flag(graph, include_initial):
        first = graph.define(replaced(result.shape, axis, ONE), lambda *_: constant(ufunc.identity, result.dtype))
        result = concatenate(graph, [first, result], axis, result.dtype, result.order())
    return into(graph, result, out)


FUNCTIONS[np.cumulative_sum] = functools.partial(_including_initial, np.add)
FUNCTIONS[np.cumulative_prod] = functools.partial(_including_initial, np.multiply)
