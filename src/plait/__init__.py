"""A fusing compiler for ordinary NumPy and scipy.sparse code."""

import typing as _typing

from plait.driver.explanation import Explanation, explain
from plait.driver.jit import Jitted, jit
from plait.driver.loading import load_compiler as _load_compiler
from plait.driver.state import CompileError
from plait.driver.thread_limits import register_with_threadpoolctl as _register_with_threadpoolctl
from plait.markers import parallel
from plait.runtime import get_num_threads, set_num_threads

__all__ = [
    "CompileError",
    "Explanation",
    "Jitted",
    "SparseTensor",
    "einsum",
    "explain",
    "get_num_threads",
    "jit",
    "parallel",
    "set_num_threads",
]

if _typing.TYPE_CHECKING:
    from plait.tensors import SparseTensor, einsum
else:

    def __getattr__(name):
        """These two wait for their first use, since SciPy takes longer to import than all of plait."""
        if name not in ("SparseTensor", "einsum"):
            raise AttributeError(f"module 'plait' has no attribute {name!r}")
        from plait import tensors

        return globals().setdefault(name, getattr(tensors, name))

    def __dir__():
        return sorted({*globals(), *__all__})


_load_compiler()
_register_with_threadpoolctl()
