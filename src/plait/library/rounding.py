"""Clipping and rounding."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import Array, Scalar, Value
from plait.ir.expression import BOOL, DType, Expr, apply, cast, complex_of, constant, imag, part_dtype, real
from plait.library.arguments import as_array
from plait.library.broadcasting import elementwise
from plait.library.tables import function, method
from plait.library.ufuncs import as_float, as_operand, assign, into, prepare, result_dtype


@function(np.clip)
@method("clip", Array, Scalar)
def clip(
    graph: Graph, a: Value, a_min: Value = None, a_max: Value = None, out: Value = None, *, min: Value = None,
    max: Value = None,
) -> Value:  # fmt: skip
    first = as_array(graph, a)
    limits = [("maximum", a_min if min is None else min), ("minimum", a_max if max is None else max)]
    given = [(name, as_operand(graph, limit)) for name, limit in limits if limit is not None]
    dtype = result_dtype(first, *(limit for _, limit in given))
    if dtype.kind == "c":
        raise Refusal("clip is supported on real numbers")
    if out is not None and not (isinstance(out, Array) and np.can_cast(dtype, out.dtype, "same_kind")):
        raise Refusal("clip is not supported with this output")
    prepared = [prepare(graph, _within(name, limit, dtype), dtype) for name, limit in given]

    def operation(element: Expr, *ends: Expr) -> Expr:
        element = cast(element, dtype)
        for (name, _), end in zip(given, ends):
            element = apply(name, element, cast(end, dtype))
        return element

    result = elementwise(graph, operation, first, *prepared)
    return result if out is None else assign(graph, out, result)


def _within(name: str, limit: Array | Scalar, dtype: DType) -> Array | Scalar:
    """A Python int that lies beyond the dtype on the side where it clips nothing is no error."""
    if isinstance(limit, Scalar) and limit.type is int and dtype.kind in "iu":
        end = np.iinfo(dtype).min if name == "maximum" else min(np.iinfo(dtype).max, 2**63 - 1)
        return Scalar(apply(name, limit.expression, end), python=True)
    return limit


@function(np.round, np.around)
@method("round", Array, Scalar)
def round_(graph: Graph, a: Value, decimals: Value = 0, out: Value = None) -> Value:
    array, places = as_array(graph, a), graph.static(decimals, "the number of decimals")
    if type(places) is not int or abs(places) > 22 or array.dtype == BOOL:
        raise Refusal("round is supported on numbers, to at most 22 decimals")
    scale = constant(10.0 ** abs(places), part_dtype(as_float(array.dtype)))
    if array.dtype.kind in "iu" and places >= 0:
        sample = np.zeros(1, array.dtype)
        same = sample.round() is sample and isinstance(a, Array)  # older NumPy does not copy
        return into(graph, array if same else elementwise(graph, lambda element: element, array), out)

    def operation(element: Expr) -> Expr:
        if element.dtype.kind == "c":
            return complex_of(operation(real(element)), operation(imag(element)))
        if not places:
            return apply("rint", element)
        return apply("rint", element * scale) / scale if places > 0 else apply("rint", element / scale) * scale

    rounded = elementwise(
        graph, lambda element: cast(operation(cast(element, as_float(array.dtype))), array.dtype), array
    )
    return into(graph, rounded, out)
