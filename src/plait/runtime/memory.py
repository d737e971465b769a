"""Python's view of the native allocator in `native/memory.ll`."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache

from plait.runtime.layout import Heap
from plait.runtime.support import core


@dataclass(frozen=True)
class MemoryStatistics:
    """Sizes count capacity, a multiple of 64 bytes. Results that Python still holds are live; pooled blocks are not."""

    live_blocks: int
    live_bytes: int
    peak_bytes: int
    allocations: int
    pooled_bytes: int


def memory_statistics(*, reset_peak: bool = False) -> MemoryStatistics:
    """The allocator's counters. With `reset_peak`, the peak first drops to what is live now."""
    heap = _heap()
    if reset_peak:
        heap.peak_bytes = heap.live_bytes
    live_blocks = heap.allocations - heap.frees
    return MemoryStatistics(live_blocks, heap.live_bytes, heap.peak_bytes, heap.allocations, heap.pooled_bytes)


def empty_pool() -> None:
    """Frees the large blocks that are waiting to be reused."""
    ctypes.CFUNCTYPE(None)(core().address("empty_pool"))()


@cache
def _heap() -> Heap:
    return Heap.from_address(core().address("heap"))
