"""Turns one primitive operation into straight-line LLVM IR text, for a scalar or a vector.

The primitives are the operations that `plait.elementary.expand` leaves alone. Masked-off lanes hold arbitrary
values, so no input may trap or give poison, and no instruction carries a flag that would change how it rounds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from plait.codegen.inner_loops import wrapper_for
from plait.codegen.llvm_types import intrinsic_suffix, literal, llvm_type, number
from plait.ir.expression import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType, Expr

__all__ = ["Writer", "emit_instruction", "literal", "llvm_type"]


class Writer(Protocol):
    """Where the text goes."""

    def value(self, text: str) -> str:
        """Appends `%name = text` and returns the name."""

    def declare(self, line: str) -> None:
        """Adds a line to the module, unless it is already there."""


def _by_kind(floating: str | None, signed: str | None, unsigned: str | None, boolean: str | None) -> dict[str, str]:
    return {kind: text for kind, text in zip("fiub", (floating, signed, unsigned, boolean)) if text}


_BINARY = {
    "add": _by_kind("fadd", "add", "add", "or"),
    "subtract": _by_kind("fsub", "sub", "sub", None),
    "multiply": _by_kind("fmul", "mul", "mul", "and"),
    "divide": _by_kind("fdiv", None, None, None),
    "bitwise_and": _by_kind(None, "and", "and", "and"),
    "bitwise_or": _by_kind(None, "or", "or", "or"),
    "bitwise_xor": _by_kind(None, "xor", "xor", "xor"),
    "maximum": _by_kind(None, None, None, "or"),
    "minimum": _by_kind(None, None, None, "and"),
    "less": _by_kind("fcmp olt", "icmp slt", "icmp ult", "icmp ult"),
    "less_equal": _by_kind("fcmp ole", "icmp sle", "icmp ule", "icmp ule"),
    "greater": _by_kind("fcmp ogt", "icmp sgt", "icmp ugt", "icmp ugt"),
    "greater_equal": _by_kind("fcmp oge", "icmp sge", "icmp uge", "icmp uge"),
    "equal": _by_kind("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "not_equal": _by_kind("fcmp une", "icmp ne", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    **{name: {"f": name} for name in ("fma", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "absolute": {"f": "fabs"},
    "count_ones": {"i": "ctpop", "u": "ctpop"},
    "maximum": {"i": "smax", "u": "umax"},
    "minimum": {"i": "smin", "u": "umin"},
}
_OVERFLOWS = {"add_overflows": "sadd", "subtract_overflows": "ssub", "multiply_overflows": "smul"}


class _Value(NamedTuple):
    text: str
    dtype: DType


@dataclass(frozen=True)
class _Builder:
    """Writes instructions at one lane count. A Python number as an operand takes the dtype of the first."""

    writer: Writer
    lanes: int

    def type(self, dtype: DType) -> str:
        return llvm_type(dtype, self.lanes)

    def typed(self, value: _Value) -> str:
        return f"{self.type(value.dtype)} {value.text}"

    def constant(self, value: _Value | float, dtype: DType) -> _Value:
        return value if isinstance(value, _Value) else _Value(number(value, dtype, self.lanes), dtype)

    def emit(self, text: str, dtype: DType) -> _Value:
        return _Value(self.writer.value(text), dtype)

    def binary(self, opcode: str, left: _Value, right: _Value | float) -> _Value:
        dtype = BOOL if "cmp" in opcode else left.dtype
        return self.emit(f"{opcode} {self.typed(left)}, {self.constant(right, left.dtype).text}", dtype)

    def convert(self, opcode: str, value: _Value, dtype: DType) -> _Value:
        return self.emit(f"{opcode} {self.typed(value)} to {self.type(dtype)}", dtype)

    def select(self, condition: _Value, then: _Value, otherwise: _Value | float) -> _Value:
        operands = (condition, then, self.constant(otherwise, then.dtype))
        return self.emit("select " + ", ".join(map(self.typed, operands)), then.dtype)

    def intrinsic(self, name: str, *operands: _Value, returns: str | None = None) -> _Value:
        dtype = operands[0].dtype
        function = f"{returns or self.type(dtype)} @llvm.{name}.{intrinsic_suffix(dtype, self.lanes)}"
        self.writer.declare(f"declare {function}({', '.join(self.type(operand.dtype) for operand in operands)})")
        return self.emit(f"call {function}({', '.join(map(self.typed, operands))})", dtype)


def emit_instruction(writer: Writer, expr: Expr, operands: list[str], lanes: int) -> str:
    """Emits `expr` from the text of its operands, which have `lanes` lanes, and returns the text of the result."""
    builder = _Builder(writer, lanes)
    values = [_Value(text, arg.dtype) for text, arg in zip(operands, expr.args)]
    kind = values[0].dtype.kind
    if opcode := _BINARY.get(expr.op, {}).get(kind):
        return builder.binary(opcode, *values).text
    if intrinsic := _INTRINSICS.get(expr.op, {}).get(kind):
        return builder.intrinsic(intrinsic, *values).text
    kinds, rule = _RULES.get(expr.op, ("", None))
    if rule is None or kind not in kinds:
        raise NotImplementedError(f"{expr.op} of {values[0].dtype} is not a primitive")
    return rule(builder, expr, *values).text


def _select(builder: _Builder, expr: Expr, condition: _Value, then: _Value, otherwise: _Value) -> _Value:
    return builder.select(condition, then, otherwise)


def _negative(builder: _Builder, expr: Expr, value: _Value) -> _Value:
    if value.dtype.kind == "f":
        return builder.emit(f"fneg {builder.typed(value)}", value.dtype)
    return builder.binary("sub", builder.constant(0, value.dtype), value)


def _absolute(builder: _Builder, expr: Expr, value: _Value) -> _Value:
    """Freezing keeps LLVM from turning the absolute value of a difference into three instructions on x86-64."""
    value = builder.emit(f"freeze {builder.typed(value)}", value.dtype)
    return builder.select(builder.binary("icmp slt", value, 0), _negative(builder, expr, value), value)


def _invert(builder: _Builder, expr: Expr, value: _Value) -> _Value:
    return builder.binary("xor", value, -1)


def _shift(builder: _Builder, expr: Expr, value: _Value, amount: _Value) -> _Value:
    """A negative amount, or one of the width or more, shifts every bit out."""
    width = 8 * value.dtype.itemsize
    opcode = "shl" if expr.op == "left_shift" else "ashr" if value.dtype.kind == "i" else "lshr"
    if expr.args[1].is_constant and 0 <= expr.args[1].value < width:
        return builder.binary(opcode, value, amount)
    if opcode == "ashr":
        return builder.binary(
            opcode, value, builder.intrinsic("umin", amount, builder.constant(width - 1, amount.dtype))
        )
    return builder.select(builder.binary("icmp ult", amount, width), builder.binary(opcode, value, amount), 0)


def _divide_integers(builder: _Builder, expr: Expr, dividend: _Value, divisor: _Value) -> _Value:
    """C's `/` (`truncated_divide`) or `%` (`fmod`), except that a zero divisor gives 0 and the quotient wraps."""
    is_signed, is_remainder = dividend.dtype.kind == "i", expr.op == "fmod"
    opcode = ("s" if is_signed else "u") + ("rem" if is_remainder else "div")
    if expr.args[1].is_constant and expr.args[1].value not in (0, -1):
        return builder.binary(opcode, dividend, divisor)
    if is_signed:
        is_safe = builder.binary("icmp ugt", builder.binary("add", divisor, 1), 1)
    else:
        is_safe = builder.binary("icmp ne", divisor, 0)
    result = builder.binary(opcode, dividend, builder.select(is_safe, divisor, 1))
    if is_remainder:
        return result
    # The divisor is 0 or all ones here, so as a mask it chooses between 0 and the negated dividend.
    return builder.select(is_safe, result, builder.binary("and", _negative(builder, expr, dividend), divisor))


def _overflows(builder: _Builder, expr: Expr, left: _Value, right: _Value) -> _Value:
    pair = f"{{{builder.type(left.dtype)}, {builder.type(BOOL)}}}"
    result = builder.intrinsic(f"{_OVERFLOWS[expr.op]}.with.overflow", left, right, returns=pair)
    return builder.emit(f"extractvalue {pair} {result.text}, 1", BOOL)


def _libm(builder: _Builder, expr: Expr, *operands: _Value) -> _Value:
    writer, element = builder.writer, llvm_type(expr.dtype)
    if ":" in expr.value:  # the loop of a ufunc
        loop, _, position = expr.value.rpartition(":")
        structure, name = wrapper_for(loop, builder.lanes, writer.declare)
        results = writer.value(f"call {structure} {name}({', '.join(map(builder.typed, operands))})")
        return builder.emit(f"extractvalue {structure} {results}, {position}", expr.dtype)
    function = f"{element} @{expr.value}{'f' if expr.dtype.itemsize == 4 else ''}"
    writer.declare(f"declare {function}({', '.join([element] * len(operands))}) nounwind")

    arguments = ", ".join(map(builder.typed, operands))
    if builder.lanes == 1:
        return builder.emit(f"call {function}({arguments})", expr.dtype)
    # A loop in a function of its own: a call for each lane, written out, takes LLVM a tenth of a millisecond.
    vector, numbers = builder.type(expr.dtype), range(len(operands))
    each_lane = f"{vector} @lanes{builder.lanes}_{function.rpartition('@')[2]}"
    lines = [
        f"define internal {each_lane}({', '.join(f'{vector} %x{k}' for k in numbers)}) noinline nounwind {{",
        "entry:",
        "br label %next",
        "next:",
        "%lane = phi i32 [0, %entry], [%following, %next]",
        f"%before = phi {vector} [poison, %entry], [%after, %next]",
        *(f"%scalar{k} = extractelement {vector} %x{k}, i32 %lane" for k in numbers),
        f"%result = call {function}({', '.join(f'{element} %scalar{k}' for k in numbers)})",
        f"%after = insertelement {vector} %before, {element} %result, i32 %lane",
        "%following = add i32 %lane, 1",
        f"%finished = icmp eq i32 %following, {builder.lanes}",
        "br i1 %finished, label %done, label %next",
        "done:",
        f"ret {vector} %after",
        "}",
    ]
    writer.declare("\n".join(lines))
    return builder.emit(f"call {each_lane}({arguments})", expr.dtype)


def _bitcast(builder: _Builder, expr: Expr, value: _Value) -> _Value:
    if BOOL in (value.dtype, expr.dtype) or "f" not in (value.dtype.kind, expr.dtype.kind):
        return _cast(builder, expr, value)
    return builder.convert("bitcast", value, expr.dtype)


def _cast(builder: _Builder, expr: Expr, value: _Value) -> _Value:
    source, target = value.dtype, expr.dtype
    if FLOAT16 not in (source, target) or FLOAT32 in (source, target):
        return _convert(builder, value, target)
    single = _rounded_to_odd(builder, value) if source == FLOAT64 else _convert(builder, value, FLOAT32)
    return _convert(builder, single, target)


def _rounded_to_odd(builder: _Builder, value: _Value) -> _Value:
    """The float32 whose last bit tells that more were lost, so that rounding it again is like rounding once."""
    nearest = builder.convert("fptrunc", value, FLOAT32)
    sizes = [builder.intrinsic("fabs", each) for each in (builder.convert("fpext", nearest, FLOAT64), value)]
    above, inexact = (builder.convert("zext", builder.binary(test, *sizes), INT32) for test in ("fcmp ogt", "fcmp one"))
    truncated = builder.binary("sub", builder.convert("bitcast", nearest, INT32), above)
    return builder.convert("bitcast", builder.binary("or", truncated, inexact), FLOAT32)


def _convert(builder: _Builder, value: _Value, target: DType) -> _Value:
    source = value.dtype
    if target == BOOL:
        return builder.binary(_BINARY["not_equal"][source.kind], value, 0)
    if source.kind == "f" and target.kind == "f":
        return builder.convert("fpext" if target.itemsize > source.itemsize else "fptrunc", value, target)
    if source.kind == "f":
        return _float_to_integer(builder, value, target)
    if target.kind != "f":
        return _resize(builder, value, target)
    if source == INT64 and target == FLOAT64 and builder.lanes > 1:
        return _int64_to_float64(builder, value)
    return builder.convert("sitofp" if source.kind == "i" else "uitofp", value, target)


def _resize(builder: _Builder, value: _Value, target: DType) -> _Value:
    if value.dtype == BOOL or target.itemsize > value.dtype.itemsize:
        return builder.convert("sext" if value.dtype.kind == "i" else "zext", value, target)
    if target.itemsize < value.dtype.itemsize:
        return builder.convert("trunc", value, target)
    return _Value(value.text, target)


def _truncate(builder: _Builder, value: _Value, target: DType) -> _Value:
    """Freezing costs nothing, and out of range it leaves the processor's own answer, which is also NumPy's."""
    return builder.emit(f"freeze {builder.typed(builder.convert('fptosi', value, target))}", target)


def _float_to_integer(builder: _Builder, value: _Value, target: DType) -> _Value:
    if target.itemsize < 4:
        return _resize(builder, _truncate(builder, value, INT32), target)
    if target.kind == "i":
        return _truncate(builder, value, target)
    # The upper half of an unsigned range is moved down into the signed one. Negative values wrap.
    half = 1 << (8 * target.itemsize - 1)
    is_upper = builder.binary("fcmp oge", value, half)
    signed = _truncate(builder, builder.select(is_upper, builder.binary("fsub", value, half), value), target)
    return builder.select(is_upper, builder.binary("xor", signed, half), signed)


def _int64_to_float64(builder: _Builder, value: _Value) -> _Value:
    """AVX2 has no such instruction, so each half is written into a mantissa, and only their sum rounds."""
    bits_of_2_52, bits_of_2_84 = (1023 + 52) << 52, (1023 + 84) << 52
    low = builder.binary("or", builder.binary("and", value, 0xFFFFFFFF), bits_of_2_52)
    high = builder.binary("xor", builder.binary("lshr", value, 32), bits_of_2_84 | 1 << 31)
    high = builder.binary("fsub", builder.convert("bitcast", high, FLOAT64), 2.0**84 + 2.0**63 + 2.0**52)
    return builder.binary("fadd", high, builder.convert("bitcast", low, FLOAT64))


# Each rule comes with the kinds of first operand that it accepts.
_RULES: dict[str, tuple[str, Callable[..., _Value]]] = {
    "select": ("b", _select),
    "cast": ("fiub", _cast),
    "bitcast": ("fiub", _bitcast),
    "libm": ("fiu", _libm),
    "negative": ("fiu", _negative),
    "absolute": ("i", _absolute),
    "invert": ("iub", _invert),
    "left_shift": ("iu", _shift),
    "right_shift": ("iu", _shift),
    "truncated_divide": ("iu", _divide_integers),
    "fmod": ("iu", _divide_integers),
    **dict.fromkeys(_OVERFLOWS, ("i", _overflows)),
}
