"""What compiled plans run on: machine code, the disk cache, memory, threads and the entry from Python.

A plan is LLVM IR that defines `i32 @plan(ptr %inputs, ptr %outputs, ptr %call)` and may use `DECLARATIONS`.
`compile_object` turns it into object code and `load_plan` turns that into a Python callable. Importing this package
does not import llvmlite, which takes longer to load than NumPy.
"""

from plait.runtime.cache import cache_directory, cache_usage, cached_object, clear_cache
from plait.runtime.dispatch import bypass_frame, new_chooser
from plait.runtime.emission import Pieces, compile_object
from plait.runtime.entry import Slot, load_plan
from plait.runtime.layout import DECLARATIONS, INTERRUPTED, MISS, OUT_OF_MEMORY
from plait.runtime.loops import ufunc_symbol
from plait.runtime.machine import Target, assembly, host_target, target_for_cpu, unlocking_after_signals
from plait.runtime.memory import MemoryStatistics, empty_pool, memory_statistics
from plait.runtime.steps import Steps
from plait.runtime.support import start_building_support
from plait.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "DECLARATIONS",
    "INTERRUPTED",
    "MISS",
    "OUT_OF_MEMORY",
    "MemoryStatistics",
    "Pieces",
    "Slot",
    "Steps",
    "Target",
    "assembly",
    "bypass_frame",
    "cache_directory",
    "cache_usage",
    "cached_object",
    "clear_cache",
    "compile_object",
    "empty_pool",
    "get_num_threads",
    "host_target",
    "load_plan",
    "memory_statistics",
    "new_chooser",
    "set_num_threads",
    "start_building_support",
    "target_for_cpu",
    "ufunc_symbol",
    "unlocking_after_signals",
]
