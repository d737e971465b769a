"""How dtypes and constants are spelled in LLVM IR, as scalars (one lane) or vectors."""

from __future__ import annotations

import struct

from plait.ir.expression import DType, Expr

_FLOAT_TYPES = {2: "half", 4: "float", 8: "double"}


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    """The type of a value in registers, where a bool is `i1`."""
    kind = dtype.kind
    element = _FLOAT_TYPES[dtype.itemsize] if kind == "f" else "i1" if kind == "b" else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def intrinsic_suffix(dtype: DType, lanes: int = 1) -> str:
    """The type as it appears in the name of an overloaded intrinsic, such as `v8f32`."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else llvm_type(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def number(value: float, dtype: DType, lanes: int = 1) -> str:
    """The operand text of a value that `dtype` holds exactly. Integers wrap."""
    if dtype.kind == "f":
        # LLVM spells a float as the bits of the equal double.
        text = "0x" + struct.pack(">d", value).hex().upper()
    elif dtype.kind == "b":
        text = "true" if value else "false"
    else:
        half = 1 << (8 * dtype.itemsize - 1)
        text = str((int(value) + half) % (2 * half) - half)
    return text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})"


def literal(constant: Expr, lanes: int = 1) -> str:
    """The operand text of a constant expression, without its type."""
    return number(constant.value, constant.dtype, lanes)
