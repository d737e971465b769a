"""The way back from native code into Python, for `print` inside compiled loops."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture.printing import Printing
from plait.codegen import PRINT_SYMBOL
from plait.runtime.loader import define_symbol

_running = threading.local()  # a plan prints from the thread that called it


def _print(number: int, words: int) -> int:
    exits, errors = _running.plan
    try:
        printing = exits[number]
        raw = ctypes.string_at(words, 8 * len(printing.dtypes))
        printing.run([np.frombuffer(raw, dtype, 1, 8 * k)[0] for k, dtype in enumerate(printing.dtypes)])
    except BaseException as error:  # it cannot pass through native frames, so the plan leaves first
        errors.append(error)
    return len(errors)


@functools.cache
def _callback() -> Any:
    callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_void_p)(_print)
    define_symbol(PRINT_SYMBOL, ctypes.cast(callback, ctypes.c_void_p).value or 0)
    return callback


def with_printing(load: Callable[[], Callable[..., Any]], exits: Sequence[object]) -> Callable[..., Any]:
    """Loads a plan, so that it can print if it has to."""
    if not any(isinstance(each, Printing) for each in exits):
        return load()
    _callback()
    plan = load()

    def run(*inputs: Any) -> Any:
        outer, errors = getattr(_running, "plan", None), list[BaseException]()
        _running.plan = exits, errors
        try:
            result = plan(*inputs)
        finally:
            _running.plan = outer
        if errors:
            raise errors.pop()
        return result

    return run
