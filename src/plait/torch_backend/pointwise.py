"""Rules for elementwise operations."""

from __future__ import annotations

import functools
from typing import Any

import torch

from plait.torch_backend.rules import rule
from plait.torch_backend.terms import Operand, Ratio, Term, Unsupported, cast

_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh sqrt
tan tanh reciprocal bitwise_and bitwise_or bitwise_xor bitwise_not maximum minimum fmax fmin copysign hypot"""

# The operands are first converted to the dtype of the result.
_FORMULAS = {
    **{f"{name} prims::{name}": f"np.{name}({{}})" for name in _SAME_NAME.split()},
    "mul prims::mul": "np.multiply({})",
    "neg prims::neg": "np.negative({})",
    "true_divide": "np.divide({})",
    "max.other": "np.maximum({})",
    "min.other": "np.minimum({})",
    "clamp_min": "np.maximum({})",
    "clamp_max": "np.minimum({})",
    "relu": "np.maximum({}, 0)",
    "rsqrt prims::rsqrt": "1 / np.sqrt({})",
    "sigmoid": "1 / (1 + np.exp(-{}))",
    "erf prims::erf": "erf({})",
    "erfc prims::erfc": "erfc({})",
    "bitwise_left_shift __lshift__": "np.left_shift({})",
    "bitwise_right_shift __rshift__": "np.right_shift({})",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_PREDICATES = "isnan isinf signbit logical_and logical_or logical_xor logical_not"
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round.default prims::round": "rint"}

# The exponents for which PyTorch does not call `pow`.
_POWERS: dict[float, str] = {0: "np.ones_like({0})", 1: "{0}.copy()", 2: "{0} * {0}", 3: "{0} * {0} * {0}"}
_POWERS |= {0.5: "np.sqrt({0})", -0.5: "1 / np.sqrt({0})", -1: "1 / {0}", -2: "1 / ({0} * {0})"}


def _formula(formula: str, result: Term, *operands: Operand) -> str:
    return formula.format(", ".join(cast(operand, result.dtype) for operand in operands))


def _comparison(symbol: str, result: Term, left: Operand, right: Operand) -> str:
    dtype = torch.result_type(*map(_example, (left, right)))
    return f"{cast(left, dtype)} {symbol} {cast(right, dtype)}"


def _example(operand: Operand) -> Any:
    """Something that takes the operand's part in promotion."""
    if isinstance(operand, Term):
        return torch.empty((1,) * operand.rank, dtype=operand.dtype, device="meta")
    return 0.0 if isinstance(operand, Ratio) else 0 if isinstance(operand, str) else operand


def _predicate(name: str, result: Term, *operands: Term) -> str:
    return f"np.{name}({', '.join(map(str, operands))})"


def _rounding(name: str, result: Term, tensor: Term) -> str:
    return f"np.{name}({tensor})" if tensor.dtype.is_floating_point else f"{tensor}.copy()"


for _table, _write in ((_FORMULAS, _formula), (_COMPARISONS, _comparison), (_ROUNDINGS, _rounding)):
    for _names, _text in _table.items():
        rule(_names)(functools.partial(_write, _text))
for _name in _PREDICATES.split():
    rule(_name)(functools.partial(_predicate, _name))


def _scaled(symbol: str, result: Term, left: Operand, right: Operand, alpha: Operand = 1) -> str:
    scale = "" if alpha == 1 else f"{cast(alpha, result.dtype)} * "
    return f"{cast(left, result.dtype)} {symbol} {scale}{cast(right, result.dtype)}"


rule("add prims::add")(functools.partial(_scaled, "+"))
rule("sub prims::sub")(functools.partial(_scaled, "-"))


def _divisor(operand: Operand, dtype: torch.dtype) -> str:
    """PyTorch raises on an integer division by zero, where NumPy gives zero."""
    divisor = cast(operand, dtype)
    if dtype.is_floating_point or (isinstance(operand, int) and operand):
        return divisor
    return f"provided({divisor}, {divisor} != 0)"


@rule("div")
def divide(result: Term, left: Operand, right: Operand, *, rounding_mode: str | None = None) -> str:
    dividend, divisor = cast(left, result.dtype), _divisor(right, result.dtype)
    if rounding_mode is None:
        return f"{dividend} / {divisor}"
    if rounding_mode == "floor":
        return f"{dividend} // {divisor}"
    if result.dtype.is_floating_point:
        return f"np.trunc({dividend} / {divisor})"
    return f"({dividend} - np.fmod({dividend}, {cast(right, result.dtype)})) // {divisor}"


def _division(name: str, result: Term, left: Operand, right: Operand) -> str:
    return f"np.{name}({cast(left, result.dtype)}, {_divisor(right, result.dtype)})"


for _name in ("floor_divide", "remainder", "fmod"):
    rule(_name)(functools.partial(_division, _name))


@rule("pow")
def power(result: Term, base: Operand, exponent: Operand) -> str:
    if result.dtype == torch.bool:
        raise Unsupported("it is a power of booleans")
    if isinstance(exponent, int | float) and exponent in _POWERS and result.dtype.is_floating_point:
        return _POWERS[exponent].format(cast(base, result.dtype))
    return _formula("np.power({})", result, base, exponent)


@rule("sign")
def sign(result: Term, tensor: Term) -> str:
    """The sign of NaN is 0."""
    one, zero = cast(1, result.dtype), cast(0, result.dtype)
    otherwise = f"np.where({tensor} < 0, -{one}, {zero})" if result.dtype.is_signed else zero
    return f"np.where({tensor} > 0, {one}, {otherwise})"


@rule("clamp")
def clamp(result: Term, tensor: Term, low: Operand | None, high: Operand | None) -> str:
    text = cast(tensor, result.dtype)
    for name, limit in (("maximum", low), ("minimum", high)):
        if limit is not None:
            text = f"np.{name}({text}, {cast(limit, result.dtype)})"
    return text


@rule("where.self prims::where")
def where(result: Term, condition: Term, chosen: Operand, otherwise: Operand) -> str:
    return f"np.where({condition}, {cast(chosen, result.dtype)}, {cast(otherwise, result.dtype)})"


@rule("clone _to_copy lift_fresh_copy prims::convert_element_type")
def convert(result: Term, tensor: Term, *dtype: torch.dtype, **placement: Any) -> str:
    return f"{tensor}.copy()" if tensor.dtype == result.dtype else cast(tensor, result.dtype)
