"""Turns a plan's object code into a Python builtin, by describing its slots to the entry in `native/entry.ll`.

Each slot takes consecutive 64-bit words of the plan's inputs or outputs. A scalar takes one, with the value in its
low bytes, and a complex one a word for each part.
An array takes `[owner, data, writeable, *shape, *strides]`, with strides in bytes. An owner is a block, or
an input array's address with the low bit set, or null; each output hands over one reference to its owner.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.runtime.layout import Kind, Plan, Row, Table
from plait.runtime.loader import LoadedCode
from plait.runtime.loops import define_elementwise_symbols
from plait.runtime.support import core, load_support_for, python_function

_PYTHON_SCALARS: dict[np.dtype[Any], tuple[Kind, type]] = {
    np.dtype(np.bool_): (Kind.BOOL, bool),
    np.dtype(np.int64): (Kind.INT, int),
    np.dtype(np.float64): (Kind.FLOAT, float),
    np.dtype(np.complex128): (Kind.COMPLEX, complex),
}


@dataclass(frozen=True)
class Slot:
    """One input or output of a plan.

    "python": exactly a bool, an int that fits int64, a float or a complex.
    "numpy":  exactly a scalar of the dtype's type.
    "array":  exactly an ndarray of this rank and dtype. As an output it is the input, or the earlier output, that has
              the same owner and layout; failing that the owner of its block, if dense; failing that a view.
    "view":   an output that is always a new view.
    """

    kind: str
    dtype: np.dtype[Any]
    rank: int = 0

    @property
    def words(self) -> int:
        """How many words the slot takes."""
        return 3 + 2 * self.rank if self.kind in ("array", "view") else 1 + (self.dtype.kind == "c")


def load_plan(
    object_code: bytes, inputs: Sequence[Slot], exits: Sequence[Sequence[Slot]]
) -> Callable[..., tuple[Any, ...] | None]:
    """A builtin that runs `@plan` and returns `(exit, *outputs)`, or None if its arguments or the plan miss a guard."""
    if any(slot.kind == "view" for slot in inputs):
        raise ValueError("only an output can be a view")
    # Everything that native code points to; it lives as long as the builtin does.
    referents: list[object] = []

    def address(value: ctypes.Structure | ctypes.Array[Any]) -> int:
        referents.append(value)
        return ctypes.addressof(value)

    def table(slots: Sequence[Slot]) -> int:
        referents.extend(slots)
        rows = (Row * len(slots))(*_rows(slots))
        return address(Table(len(slots), address(rows), ctypes.addressof(rows) + ctypes.sizeof(rows)))

    load_support_for(object_code)
    define_elementwise_symbols(object_code)
    code = LoadedCode(object_code)
    plan = Plan(
        function=code.address("plan"),
        inputs=table(inputs),
        input_words=sum(slot.words for slot in inputs),
        exits=address((ctypes.c_int64 * len(exits))(*map(table, exits))),
        exit_count=len(exits),
        output_words=max((sum(slot.words for slot in outputs) for outputs in exits), default=0),
    )
    return new_builtin("entry_method", (address(plan), referents, code))


def plan_address(function: Callable[..., Any]) -> int:
    """That of the `Plan` behind what `load_plan` gave, or 0 for any other function."""
    match getattr(function, "__self__", None):
        case (int(address), _, LoadedCode()):
            return address
    return 0


def new_builtin(method: str, state: tuple[object, ...]) -> Callable[..., Any]:
    """A function of the support library, which gets `state` as its first argument."""
    new = python_function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    builtin: Callable[..., Any] = new(core().address(method), state, None)
    return builtin


def _rows(slots: Sequence[Slot]) -> list[Row]:
    rows, word = [], 0
    for position, slot in enumerate(slots, start=1):
        kind, python_type = _conversion(slot)
        rows.append(Row(kind, id(python_type), id(slot.dtype), slot.dtype.itemsize, slot.rank, word, position))
        word += slot.words
    # Views go last, so that in `return a.T, a` it is `a` that owns the block.
    return sorted(rows, key=lambda row: row.kind == Kind.VIEW)


def _conversion(slot: Slot) -> tuple[Kind, type]:
    if isinstance(slot.dtype, np.dtype) and slot.dtype.kind in "biufc" and slot.dtype.isnative:
        if slot.kind in ("array", "view"):
            return Kind[slot.kind.upper()], np.ndarray
        if slot.kind == "numpy" and slot.dtype.char not in "gG":
            return Kind.PAIR if slot.dtype.kind == "c" else Kind.SCALAR, slot.dtype.type
        if slot.kind == "python" and slot.dtype in _PYTHON_SCALARS:
            return _PYTHON_SCALARS[slot.dtype]
    raise ValueError(f"a plan cannot take or return {slot}")
