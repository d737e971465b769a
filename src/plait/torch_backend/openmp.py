"""Runs kernels on PyTorch's own threads.

Both pools spin for a while after their work. A model alternates between PyTorch and plait many times a millisecond, so
with two pools one would always be spinning on the cores that the other needs.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from plait.runtime import cached_object, compile_object
from plait.runtime.loader import LoadedCode, define_symbol
from plait.runtime.machine import LLVM_LOCK, llvm
from plait.runtime.support import expand, load_support_for

_BORROWED = ("GOMP_parallel", "omp_get_max_threads")
_REPLACED = {"plait_parallel": "openmp_parallel", "plait_threads": "openmp_threads"}


@functools.cache
def _launcher() -> LoadedCode | None:
    """None if this build of PyTorch has no OpenMP with GNU's interface."""
    library = ctypes.CDLL(torch._C.__file__)  # the search extends to the libraries that it was linked with
    if not torch.backends.openmp.is_available() or not all(hasattr(library, name) for name in _BORROWED):  # type: ignore[no-untyped-call]
        return None
    load_support_for(b"plait_parallel")  # now, so that plait's own pool links to its own symbols
    for name in _BORROWED:
        define_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0)
    source = expand(Path(__file__).with_suffix(".ll").read_text("utf-8"))
    return LoadedCode(cached_object(source, lambda: compile_object(source, passes=(), level=0))[0])


@contextmanager
def linked_to_pytorch_threads() -> Iterator[None]:
    """Plans that are loaded inside use PyTorch's threads for good. No other thread can load one meanwhile."""
    with LLVM_LOCK:
        launcher = _launcher()
        own = {name: llvm().address_of_symbol(name) for name in _REPLACED}
        if launcher is None:
            yield
            return
        try:
            for name, replacement in _REPLACED.items():
                define_symbol(name, launcher.address(replacement))
            yield
        finally:
            for name, address in own.items():
                define_symbol(name, address)
