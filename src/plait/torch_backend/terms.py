"""Tensors, sizes and numbers as pieces of NumPy source.

Names are written `$name`, as in `string.Template`, and get their final spelling when a kernel is put together.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
DTYPES = {getattr(torch, name): f"np.{name}" for name in _NAMES}
_INFIX = {"Add": " + ", "Mul": " * ", "FloorDiv": " // ", "CleanDiv": " // ", "Mod": " % ", "PythonMod": " % "}
_FLOAT_INFIX = {"Add": " + ", "Mul": " * ", "IntTrueDiv": " / ", "FloatTrueDiv": " / "}

Size = int | str  # a string is the source of an integer that is known only at run time


class Unsupported(Exception):
    """The operation stays with PyTorch, for the reason given."""


class Ratio(str):
    """The source of a float that is computed from sizes, such as batch normalisation's `n / (n - 1)`."""


@dataclass(frozen=True)
class Term:
    """A tensor, which formats as its source."""

    text: str
    dtype: torch.dtype
    shape: tuple[Size, ...]

    def __str__(self) -> str:
        return self.text

    @property
    def rank(self) -> int:
        return len(self.shape)


Operand = Term | Size | float


def term(tensor: torch.Tensor, text: str) -> Term:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        raise Unsupported("it has a tensor that is not dense and on the CPU")
    if tensor.dtype not in DTYPES:
        raise Unsupported(f"it has a tensor of {tensor.dtype}")
    if tensor.is_neg() or tensor._is_zerotensor():
        raise Unsupported("it has a tensor whose values are not those in its memory")
    return Term(text, tensor.dtype, tuple(map(size, tensor.shape)))


def size(value: int | torch.SymInt) -> Size:
    """Reads the expression behind a size. Comparing the size itself would add a guard to the graph."""
    return value if isinstance(value, int) else _integer(value.node.expr)


def _integer(expression: Any) -> Size:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return f"${expression.name}"
    kind = type(expression).__name__
    if kind == "Pow" and expression.exp.is_Integer and expression.exp > 0:
        return f"({' * '.join([str(_integer(expression.base))] * int(expression.exp))})"
    if kind in _INFIX:
        return f"({_INFIX[kind].join(str(_integer(part)) for part in expression.args)})"
    if kind in ("Max", "Min"):
        return kind.lower() + listed(map(_integer, expression.args))
    raise Unsupported(f"it depends on the size {expression}")


def ratio(expression: Any) -> Ratio:
    kind = type(expression).__name__
    if kind == "ToFloat":
        return ratio(expression.args[0])
    if expression.is_Number:
        return Ratio(cast(float(expression), torch.float64))
    if kind in _FLOAT_INFIX:
        return Ratio(f"({_FLOAT_INFIX[kind].join(map(ratio, expression.args))})")
    return Ratio(f"np.float64({_integer(expression)})")


def listed(items: Iterable[object]) -> str:
    """The source of a tuple."""
    parts = [str(item) for item in items]
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def cast(operand: Operand, dtype: torch.dtype) -> str:
    """The operand in this dtype. NumPy's promotion differs from PyTorch's, so rules never leave it anything to do."""
    if isinstance(operand, Term):
        if operand.dtype == dtype:
            return operand.text
        through = ".astype(np.int64)" if operand.dtype.is_floating_point and dtype == torch.uint8 else ""
        return f"{operand}{through}.astype({DTYPES[dtype]})"
    if isinstance(operand, Ratio) and not dtype.is_floating_point:
        raise Unsupported(f"it converts a symbolic float to {dtype}")
    if isinstance(operand, str):
        return f"{DTYPES[dtype]}({operand})"
    if not _fits(operand, dtype):  # some operations wrap such a number, and others raise
        raise Unsupported(f"the number {operand} does not fit {dtype}")
    literal = repr(operand).replace("inf", "np.inf").replace("nan", "np.nan")
    return f"{DTYPES[dtype]}({literal})"


def _fits(number: object, dtype: torch.dtype) -> bool:
    if not isinstance(number, int | float):
        return False
    if dtype.is_floating_point:
        return not math.isfinite(number) or abs(number) <= torch.finfo(dtype).max
    return dtype == torch.bool or torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


def axis_of(tensor: Term, dim: Size) -> int:
    if not isinstance(dim, int) or not tensor.rank:
        raise Unsupported("it works along an axis that is symbolic, or that a scalar lacks")
    return dim % tensor.rank
