"""Python's side of `native/dispatch.ll`, which takes a call of a jitted function to the variant that fits it."""

from __future__ import annotations

import ctypes
import sys
import types
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

from plait.runtime.entry import new_builtin
from plait.runtime.layout import Function
from plait.runtime.support import core, python_function


def new_chooser(
    function: types.FunctionType,
    code: types.CodeType,
    arity: int,
    bind: Callable[..., tuple[Any, ...]],
    variants: list[Callable[..., Any]],
    miss: object,
    setting: ContextVar[Any],
    usual: list[object],
) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """A builtin that takes a call's `args` and `options`, and gives the first answer other than `miss` of the variants
    that `Steps` made. It misses at once unless the function has this code and the setting is `usual[0]`. The values
    are `args` if there are just `arity` of them, and otherwise `bind(function, args, options)`.
    """
    return new_builtin("choose_method", (function, code, arity, bind, variants, miss, setting, usual))


def bypass_frame(jitted: types.FunctionType) -> None:
    """Lets calls go straight to the chooser, until no variant completes one. That saves a third of a short call.

    The function's only cell must hold an object whose first slot is the chooser, and whose `finish` takes an answer
    that is a plain `object`, `args` and `options`. Python 3.11 heeds this only in calls with a star, or from C.
    """
    if sys.version_info >= (3, 12):
        python_function("PyFunction_SetVectorcall", None, ctypes.py_object, ctypes.c_void_p)(jitted, _stand_in())
    else:
        Function.from_address(id(jitted)).vectorcall = _stand_in()


@cache
def _stand_in() -> int:
    ordinary = Function.from_address(id(new_chooser)).vectorcall
    ctypes.c_void_p.from_address(core().address("python_vectorcall")).value = ordinary
    return core().address("call_jitted")
