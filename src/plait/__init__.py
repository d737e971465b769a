"""A fusing compiler for ordinary NumPy and scipy.sparse code."""

from plait.driver.explanation import Explanation, explain
from plait.driver.jit import Jitted, jit
from plait.driver.loading import load_compiler as _load_compiler
from plait.driver.state import CompileError
from plait.driver.thread_limits import register_with_threadpoolctl as _register_with_threadpoolctl
from plait.markers import parallel
from plait.runtime import get_num_threads, set_num_threads

__all__ = ["CompileError", "Explanation", "Jitted", "explain", "get_num_threads", "jit", "parallel", "set_num_threads"]

_load_compiler()
_register_with_threadpoolctl()
