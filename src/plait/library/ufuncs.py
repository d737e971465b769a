"""Ufuncs and the functions that are elementwise like them. NumPy says which dtypes an operation works in."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from plait.elementary.complex_numbers import plain_multiply
from plait.graph.builder import Element, Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Scalar, Value, as_scalar, supported
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import (
    BOOL,
    COMPARISONS,
    FLOAT16,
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
from plait.library import python_complex
from plait.library.arguments import as_array, as_dtype, convert, require_shape
from plait.library.broadcasting import Operand, common_shape, elementwise, stretch
from plait.library.masks import nonzero
from plait.library.operations import ON_TRUTH, c_power, operation_for
from plait.library.tables import function


def as_operand(graph: Graph, value: Value) -> Array | Scalar:
    scalar = as_scalar(value)
    return as_array(graph, value) if scalar is None else scalar


def _weak_type(operand: Array | Scalar) -> Any:
    return operand.type if isinstance(operand, Scalar) and operand.type in (int, float, complex) else operand.dtype


def result_dtype(*operands: Array | Scalar) -> DType:
    """`np.result_type`, where Python numbers adopt the dtype of the others."""
    kinds = map(_weak_type, operands)
    return supported(np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds)))


def prepare(graph: Graph, operand: Array | Scalar, dtype: DType) -> Operand:
    if isinstance(operand, Array):
        return operand
    return convert(graph, operand, dtype) if operand.python else operand.expression


def _outputs(ufunc: np.ufunc, given: tuple[Value, ...], out: Value) -> tuple[Array | None, ...]:
    outputs = (
        out if isinstance(out, tuple) else (out,) if out is not None else (*given, *[None] * ufunc.nout)[: ufunc.nout]
    )
    wrong_count = len(outputs) != ufunc.nout or len(given) > (ufunc.nout if out is None else 0)
    if wrong_count or not all(each is None or isinstance(each, Array) for each in outputs):
        raise Refusal(f"{ufunc.__name__} is not supported with these outputs")
    return outputs


def _resolve(
    ufunc: np.ufunc, operands: list[Array | Scalar], outputs: tuple[Array | None, ...], dtype: Value, casting: str
) -> list[DType]:
    kinds = [_weak_type(operand) for operand in operands]
    if ufunc.__name__ in COMPARISONS and all(operand.dtype.kind in "iub" for operand in operands):
        kinds = [_comparison_type(operand, other) for operand, other in (operands, operands[::-1])]
    elif ufunc.__name__ in ON_TRUTH or all(isinstance(kind, type) for kind in kinds):
        kinds = [operand.dtype for operand in operands]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (as_dtype(dtype, BOOL),) * ufunc.nout
    with as_the_program_would():
        resolved = ufunc.resolve_dtypes(
            (*kinds, *(None if each is None else each.dtype for each in outputs)), **options
        )
    return [BOOL if ufunc.__name__ in ON_TRUTH else supported(each) for each in resolved]


def call_ufunc(
    graph: Graph, ufunc: np.ufunc, *args: Value, out: Value = None, where: Value = True, dtype: Value = None,
    casting: Value = "same_kind",
) -> Value:  # fmt: skip
    outputs = _outputs(ufunc, args[ufunc.nin :], out)
    if ufunc.signature or len(args) < ufunc.nin or not isinstance(casting, str):
        raise Refusal(f"{ufunc.__name__} is not supported with these arguments")
    if where is not True and any(each is None for each in outputs):
        raise Refusal("`where` is supported together with `out`")  # NumPy warns that the rest is uninitialised
    operands = [as_operand(graph, arg) for arg in narrow_integers(ufunc.__name__, args[: ufunc.nin])]
    dtypes = _resolve(ufunc, operands, outputs, dtype, casting)
    operation = operation_for(ufunc, dtypes)
    prepared = [prepare(graph, operand, wanted) for operand, wanted in zip(operands, dtypes)]
    if ufunc is np.power and dtypes[1].kind == "i":
        _check_exponent(graph, prepared[0], prepared[1])
    is_uniform = ufunc is np.power and (isinstance(prepared[1], Expr) or prepared[1].size is ONE)

    def element(number: int, *elements: Expr) -> Expr:
        if is_uniform and dtypes[0].kind != "c" and dtypes[0] != FLOAT16:
            return uniform_power(*map(cast, elements, dtypes))
        return operation(*elements)[number]

    results = [elementwise(graph, functools.partial(element, number), *prepared) for number in range(ufunc.nout)]
    if ufunc.nout > 1 and any(each is not None for each in outputs):  # the operands broadcast against every output
        shape = common_shape(graph, [each.shape for each in outputs if each is not None])
        results = [
            each if target is not None else _spread(graph, each, shape) for each, target in zip(results, outputs)
        ]
    results = [each if target is None else assign(graph, target, each, where) for each, target in zip(results, outputs)]
    return results[0] if ufunc.nout == 1 else tuple(results)


def _spread(graph: Graph, value: Value, shape: Shape) -> Value:
    return elementwise(graph, lambda item: item, stretch(graph, as_array(graph, value), shape))


def narrow_integers(name: str, operands: tuple[Value, ...]) -> tuple[Value, ...]:
    """Replaces a Python int beyond int64, such as a mask, by a number that means the same to the other operand."""
    wide = [type(each) is int and not -(2**63) <= each < 2**63 for each in operands]
    if sorted(wide) != [False, True]:
        return operands
    value, other = operands[wide.index(True)], operands[wide.index(False)]
    if not isinstance(other, Array | Scalar | np.generic) or getattr(other, "python", False) or other.dtype == BOOL:
        return operands
    with as_the_program_would():
        if other.dtype.kind in "fc" or name == "divide":
            value = float(value)
        elif other.dtype == UINT64 and 0 <= value < 2**64:
            value = np.uint64(value)
        elif name in COMPARISONS:
            value = math.inf if value > 0 else -math.inf
    return tuple(value if is_wide else each for each, is_wide in zip(operands, wide))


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


def call_operator(graph: Graph, name: str, *operands: Value, out: Array | None = None) -> Value:
    """An operator, named after its ufunc, with an array or a NumPy scalar among its operands.

    Scalars have arithmetic of their own, and `**` on an array looks for a cheaper ufunc.
    """
    first, last = as_operand(graph, operands[0]), as_operand(graph, operands[-1])
    numbers = [each for each in (first, last) if isinstance(each, Scalar)]
    if [each.type for each in numbers] == [complex, np.float64] and name in python_complex.OPERATORS:
        # A float64 is a float, which Python's complex takes without asking NumPy.
        return graph.number(python_complex.binary(graph, name, numbers[0].expression, numbers[1].expression))
    if name == "power" and first.dtype == BOOL:
        raise Refusal("a power of bools is not supported")  # its dtype depends on the exponent's value
    if name == "power" and isinstance(first, Array) and first.dtype.kind == "c" and getattr(last, "python", False):
        for kind, value, cheaper in ((int, 2, "square"), (int, -1, "reciprocal"), (float, 0.5, "sqrt")):
            if isinstance(last, Scalar) and last.type is kind and _is_exponent(graph, last.expression, value):
                return call_ufunc(graph, getattr(np, cheaper), first, out=out)
    result = call_ufunc(graph, getattr(np, name), *operands, out=out)
    if len(numbers) < 2:
        return result
    rule = {("power", "f"): c_power, ("multiply", "c"): plain_multiply}.get((name, result.dtype.kind))
    if rule is None:
        return result
    return graph.scalar(rule(*(convert(graph, each, result.dtype) for each in numbers)))


def _is_exponent(graph: Graph, exponent: Expr, value: float) -> bool:
    """A float that is known only at run time takes the general loop, whose results differ only in rounding."""
    return bool(
        graph.facts.prefer(index.equal(exponent, int(value))) if exponent.dtype == INT64 else exponent.value == value
    )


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


def as_float(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else FLOAT64
