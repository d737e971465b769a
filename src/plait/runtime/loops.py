"""Lets plans call NumPy's own inner loops, and through them the BLAS and LAPACK that NumPy ships with."""

from __future__ import annotations

import ctypes
import re

import numpy as np

from plait.runtime.layout import Ufunc
from plait.runtime.loader import define_symbol


def ufunc_symbol(ufunc: np.ufunc, types: str) -> str:
    """Defines a symbol for the loop of `ufunc` over `types` (such as `"dd->d"`), and returns its name.

    A plan calls it as `void @name(ptr operands, ptr dimensions, ptr steps, ptr null)`. The name is the same in every
    process, but each must call this function before it loads such a plan, even one from the disk cache.
    """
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
    # Where NumPy keeps data beside a loop, it is either a callback or (in linalg) a name that the loop never reads.
    if ufunc.signature is None and fields.data and ctypes.c_void_p.from_address(fields.data + offset).value:
        raise LookupError(f"the {types} loop of {ufunc.__name__} needs an argument that plans do not pass")
    name = re.sub(r"\W", "_", f"plait_loop_{ufunc.__name__}_{types.replace('->', '_').replace('?', 'bool')}")
    define_symbol(name, function)
    return name
