"""Lets plans call NumPy's and SciPy's own inner loops, and through them BLAS and LAPACK."""

from __future__ import annotations

import ctypes
import importlib
import re

import numpy as np

from plait.runtime.layout import Ufunc
from plait.runtime.loader import define_symbol

_NO_DATA = ctypes.c_void_p()
_ELEMENTWISE_SYMBOL = re.compile(rb"plait_ufunc\.(numpy|scipy\.special)\.(\w+)\.([a-zA-Z]+)_([a-zA-Z]+)\0")


def _find_loop(ufunc: np.ufunc, types: str) -> tuple[int, int]:
    """The address of a loop, and that of the pointer which it takes as its last argument."""
    if not isinstance(ufunc, np.ufunc):
        raise TypeError(f"expected a ufunc, not {type(ufunc).__name__}")
    fields = Ufunc.from_address(id(ufunc))
    # For some ufuncs `types` also lists newer loops, which follow the table and have another calling convention.
    available = ufunc.types[: fields.loop_count]
    if types not in available:
        raise LookupError(f"{ufunc.__name__} has no loop for {types}, only {', '.join(available)}")
    offset = available.index(types) * ctypes.sizeof(ctypes.c_void_p)
    function = ctypes.c_void_p.from_address(fields.functions + offset).value
    if not function or "O" in types:
        raise LookupError(f"the {types} loop of {ufunc.__name__} cannot run without Python")
    return function, fields.data + offset if fields.data else ctypes.addressof(_NO_DATA)


def ufunc_symbol(ufunc: np.ufunc, types: str) -> str:
    """Defines a symbol for the loop of `ufunc` over `types` (such as `"dd->d"`), and returns its name.

    A plan calls it as `void @name(ptr operands, ptr dimensions, ptr steps, ptr null)`. The name is the same in every
    process, but each must call this function before it loads such a plan, even one from the disk cache.
    """
    function, data = _find_loop(ufunc, types)
    # Where NumPy keeps data beside a loop, it is either a callback or (in linalg) a name that the loop never reads.
    if ufunc.signature is None and ctypes.c_void_p.from_address(data).value:
        raise LookupError(f"the {types} loop of {ufunc.__name__} needs an argument that plans do not pass")
    name = re.sub(r"\W", "_", f"plait_loop_{ufunc.__name__}_{types.replace('->', '_').replace('?', 'bool')}")
    define_symbol(name, function)
    return name


def has_loop(ufunc: np.ufunc, types: str) -> bool:
    try:
        _find_loop(ufunc, types)
    except LookupError:
        return False
    return "?" not in types


def elementwise_symbol(loop: str) -> str:
    """The symbol for a loop named like `numpy.exp:D->D`. With `.data` added, it is the place of its last argument."""
    return f"plait_ufunc.{loop.replace(':', '.').replace('->', '_')}"


def define_elementwise_symbols(object_code: bytes) -> None:
    """Links the loops that the code mentions."""
    for found in _ELEMENTWISE_SYMBOL.finditer(object_code) if b"plait_ufunc" in object_code else ():
        module, name, inputs, outputs = (part.decode() for part in found.groups())
        function, data = _find_loop(getattr(importlib.import_module(module), name), f"{inputs}->{outputs}")
        define_symbol(symbol := found[0][:-1].decode(), function)
        define_symbol(f"{symbol}.data", data)
