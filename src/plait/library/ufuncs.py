"""Ufuncs and the functions that are elementwise like them. NumPy says which dtypes an operation works in."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from plait import elementary
from plait.graph.builder import Element, Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Scalar, Value, as_scalar, supported
from plait.ir.buffer import Shape
from plait.ir.expression import (
    BOOL,
    COMPARISONS,
    FLOAT64,
    INT64,
    ONE,
    TRUE,
    UINT64,
    DType,
    Expr,
    apply,
    branch,
    cast,
    constant,
    select,
)
from plait.library.arguments import as_array, as_dtype, convert, require_shape
from plait.library.broadcasting import Operand, elementwise, stretch
from plait.library.masks import nonzero
from plait.library.tables import function, method

_ON_TRUTH = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}
_ON_TRUTH["logical_not"] = "invert"


def is_known_ufunc(ufunc: np.ufunc) -> bool:
    """Whether it is NumPy's or SciPy's own, so that its name tells what it does."""
    return any(getattr(sys.modules.get(name), ufunc.__name__, None) is ufunc for name in ("numpy", "scipy.special"))


def as_operand(graph: Graph, value: Value) -> Array | Scalar:
    scalar = as_scalar(value)
    return as_array(graph, value) if scalar is None else scalar


def _weak_type(operand: Array | Scalar) -> Any:
    return operand.type if isinstance(operand, Scalar) and operand.type in (int, float) else operand.dtype


def result_dtype(*operands: Array | Scalar) -> DType:
    """`np.result_type`, where Python numbers adopt the dtype of the others."""
    kinds = map(_weak_type, operands)
    return supported(np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds)))


def _prepared(graph: Graph, operand: Array | Scalar, dtype: DType) -> Operand:
    if isinstance(operand, Array):
        return operand
    return convert(graph, operand, dtype) if operand.python else operand.expression


def _compare_across_signs(name: str, left: Expr, right: Expr) -> Expr:
    """int64 against uint64, exactly: a negative number is below every unsigned one."""
    signed, order = (left, (0, 1)) if left.dtype == INT64 else (right, (1, 0))
    return select(signed < 0, apply(name, *order), apply(name, cast(left, UINT64), cast(right, UINT64)))


def call_ufunc(
    graph: Graph, ufunc: np.ufunc, *args: Value, out: Value = None, where: Value = True, dtype: Value = None,
    casting: Value = "same_kind",
) -> Value:  # fmt: skip
    if ufunc.nout != 1 or ufunc.signature or len(args) not in (ufunc.nin, ufunc.nin + 1):
        raise Refusal(f"{ufunc.__name__} is not supported with these arguments")
    if len(args) > ufunc.nin:
        *inputs, out = args
        args = tuple(inputs)
    if isinstance(out, tuple) and len(out) == 1:
        out = out[0]
    if not (isinstance(out, Array) or (out is None and where is True)) or not isinstance(casting, str):
        raise Refusal(f"{ufunc.__name__} is not supported with these options")
    operands = [as_operand(graph, arg) for arg in args]
    kinds = [_weak_type(operand) for operand in operands]
    name = ufunc.__name__
    if name in COMPARISONS and all(operand.dtype.kind in "iub" for operand in operands):
        kinds = [_comparison_type(operand, other) for operand, other in (operands, operands[::-1])]
    elif name in _ON_TRUTH or all(isinstance(kind, type) for kind in kinds):
        kinds = [operand.dtype for operand in operands]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (as_dtype(dtype, BOOL),)
    with as_the_program_would():
        resolved = ufunc.resolve_dtypes((*kinds, None if out is None else out.dtype), **options)
    dtypes = [BOOL if name in _ON_TRUTH else supported(each) for each in resolved]
    name = _ON_TRUTH.get(name, name)
    mixed = len(set(dtypes[:-1])) > 1
    if not elementary.supports(name, dtypes[0]) or (mixed and name not in COMPARISONS):
        raise Refusal(f"{name} is not supported on {dtypes[0]}")
    prepared = [_prepared(graph, operand, wanted) for operand, wanted in zip(operands, dtypes)]
    if name == "power" and dtypes[1].kind == "i":
        _check_exponent(graph, prepared[0], prepared[1])

    def operation(*elements: Expr) -> Expr:
        converted = map(cast, elements, dtypes)
        if name == "power" and (isinstance(prepared[1], Expr) or prepared[1].size is ONE):
            return uniform_power(*converted)
        return _compare_across_signs(name, *converted) if mixed else cast(apply(name, *converted), dtypes[-1])

    result = elementwise(graph, operation, *prepared)
    return result if out is None else assign(graph, out, result, where)


def uniform_power(base: Expr, exponent: Expr) -> Expr:
    """NumPy has exact, cheap loops for a few exponents, whenever all elements share one."""
    result = apply("power", base, exponent)
    if base.dtype.kind != "f":
        shortcuts: dict[float, Expr] = {2: apply("square", base)}
    else:
        shortcuts = {0: constant(1, base.dtype), 1: base, -1: 1 / base, 0.5: apply("sqrt", base), 2: base * base}
    for value, shortcut in shortcuts.items():
        result = branch(apply("equal", exponent, value), shortcut, result)
    return result


def c_power(x: Expr, y: Expr) -> Expr:
    """C's `pow`, which scalars use. It differs from NumPy's square root for arrays at -0.0 and -inf."""
    differs = apply("equal", y, 0.5) & (apply("equal", x, 0) | apply("isinf", x))
    return select(differs, apply("absolute", x), apply("power", x, y))


def scalar_power(graph: Graph, base: Scalar, exponent: Scalar) -> Value:
    result = call_ufunc(graph, np.power, base, exponent)
    if result.dtype.kind != "f":
        return result
    return graph.scalar(c_power(cast(base.expression, result.dtype), cast(exponent.expression, result.dtype)))


def _comparison_type(operand: Array | Scalar, other: Array | Scalar) -> Any:
    """A Python int is compared by value, even where it does not fit the other side's dtype."""
    if isinstance(operand, Scalar) and operand.type is int and operand.expression.is_constant and other.dtype != BOOL:
        limits = np.iinfo(other.dtype)
        if limits.min <= operand.expression.value <= limits.max:
            return other.dtype
    return operand.dtype


def _check_exponent(graph: Graph, base: Operand, exponent: Operand) -> None:
    if exponent.dtype.kind == "i" and not (isinstance(exponent, Expr) and (exponent >= 0) is TRUE):
        valid = as_array(graph, elementwise(graph, lambda _, power: power >= 0, base, exponent))
        graph.check_each(valid.shape, valid.at, ValueError("Integers to negative integer powers are not allowed."))


def assign(graph: Graph, target: Array, value: Value, where: Value = True) -> Array:
    """Copies a value that broadcasts into the target, casting as `astype` does."""
    if isinstance(value, Scalar) and where is True:
        graph.write(target, target.shape, lambda *_: cast(value.expression, target.dtype))
        return target
    source, mask = stretch(graph, as_array(graph, value), target.shape), as_mask(graph, where, target.shape)
    graph.write(target, target.shape, lambda *at: cast(source.at(*at), target.dtype), where=mask)
    return target


def as_mask(graph: Graph, where: Value, shape: Shape) -> Element:
    """The option `where`, broadcast to a shape. Only what is not an array yet is converted to bool."""
    if where is True:
        return lambda *_: TRUE
    mask = as_array(graph, where, BOOL)
    if mask.dtype != BOOL:
        raise Invalid(TypeError("the mask in `where` must be of dtype bool"))
    return stretch(graph, mask, shape).at


def into(graph: Graph, result: Value, out: Value) -> Value:
    """The option `out` of a function that is not a ufunc. Another dtype would change the one that NumPy works in."""
    if out is None:
        return result
    array = as_array(graph, result)
    if not isinstance(out, Array) or out.dtype != array.dtype:
        raise Refusal("`out` must be an array with the dtype of the result")
    require_shape(graph, out.shape, array.shape, "the output has the wrong shape")
    return assign(graph, out, array)


@function(np.where)
def where(graph: Graph, condition: Value, /, *choices: Value) -> Value:
    if not choices:
        return nonzero(graph, condition)
    if len(choices) != 2:
        raise Refusal("where takes either two choices or none")
    operands = [as_operand(graph, value) for value in (condition, *choices)]
    dtype = result_dtype(*operands[1:])
    parts = [operand if isinstance(operand, Array) else operand.expression for operand in operands]
    chosen = elementwise(graph, lambda mask, a, b: select(cast(mask, BOOL), cast(a, dtype), cast(b, dtype)), *parts)
    return as_array(graph, chosen)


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
    if out is not None and not (isinstance(out, Array) and np.can_cast(dtype, out.dtype, "same_kind")):
        raise Refusal("clip is not supported with this output")
    prepared = [_prepared(graph, _within(name, limit, dtype), dtype) for name, limit in given]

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
    scale = constant(10.0 ** abs(places), as_float(array.dtype))
    if array.dtype.kind != "f" and places >= 0:
        sample = np.zeros(1, array.dtype)
        same = sample.round() is sample and isinstance(a, Array)  # older NumPy does not copy
        return into(graph, array if same else elementwise(graph, lambda element: element, array), out)

    def operation(element: Expr) -> Expr:
        if not places:
            return apply("rint", element)
        return apply("rint", element * scale) / scale if places > 0 else apply("rint", element / scale) * scale

    rounded = elementwise(graph, lambda element: cast(operation(cast(element, scale.dtype)), array.dtype), array)
    return into(graph, rounded, out)


def as_float(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else FLOAT64
