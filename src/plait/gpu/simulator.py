"""`cuda-sim`: runs the GPU's kernels on the CPU, from the same LLVM text, with only NVIDIA's intrinsics replaced.

Blocks run one after another, and their threads take turns between barriers and shuffles. `PLAIT_SIM_ORDER=reverse`
turns both orders round, so that a missing barrier shows in one of them. New memory is filled with ones.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import itertools
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from plait.gpu.device import Kernel, Matrix
from plait.gpu.device_code import OPAQUE
from plait.gpu.errors import DeviceError
from plait.gpu.ptx import optimised
from plait.gpu.statements import MOST_THREADS, SHARED_BYTES
from plait.runtime import compile_object, host_target
from plait.runtime.loader import LoadedCode
from plait.runtime.support import load_support_for

_TAG, _OFFSET_BITS, _MOST_ALLOCATIONS = 1 << 62, 40, 1 << 20
_FAULTS = {
    1: "accessed memory outside an allocation",
    2: "made a misaligned access",
    3: "used a lane that its mask does not name",
    4: "had threads meet at different barriers",
    5: "had threads wait for others that never came",
}
_RUN_BLOCK = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int32] * 3, *[ctypes.c_void_p] * 2)
_ACCESS = re.compile(r"^(.*\b(?:load|store|atomicrmw|cmpxchg) .*ptr )(%[\w.]+)(.*, align (\d+))$", re.MULTILINE)
_KERNEL = re.compile(r"^define ptx_kernel void (@\w+)\(.*?\{\n(.*?)  ret void\n\}", re.MULTILINE | re.DOTALL)
_COROUTINE = """define ptr {name}(ptr %words) presplitcoroutine {{
  %coroutine = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
  %frame.size = call i64 @llvm.coro.size.i64()
  %frame.last = or i64 %frame.size, 63
  %frame.room = add i64 %frame.last, 1
  %frame = call ptr @aligned_alloc(i64 64, i64 %frame.room)
  %handle = call ptr @llvm.coro.begin(token %coroutine, ptr %frame)
{body}  %last = call i8 @llvm.coro.suspend(token none, i1 true)
  switch i8 %last, label %yield [i8 0, label %never i8 1, label %never]
never:
  unreachable
yield:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
}}"""
_MEETING = """%ticket{site} = call {{ptr, i64}} @arrive(i32 {mask}, i64 {site})
  br label %wait{site}
wait{site}:
  %why{site} = call i8 @llvm.coro.suspend(token none, i1 false)
  switch i8 %why{site}, label %yield [i8 0, label %look{site} i8 1, label %never]
look{site}:
  %all{site} = call i1 @have_arrived({{ptr, i64}} %ticket{site})
  br i1 %all{site}, label %met{site}, label %wait{site}
met{site}:"""


def simulated_code(kernels: str) -> bytes:
    """Object code for this CPU, from the module that would become PTX."""
    sites = itertools.count()

    def meet(mask: str) -> str:
        return _MEETING.format(site=next(sites), mask=mask)

    def shuffle(call: re.Match[str]) -> str:
        result, mask, value, lane = call.groups()
        taken = f"{result} = call i32 @take(i32 {mask}, i32 {lane})"
        return "\n  ".join([f"call void @offer(i32 {value})", meet(mask), taken, meet(mask)])

    def access(line: re.Match[str]) -> str:
        located = f"%located{next(sites)}"
        return f"  {located} = call ptr @locate(ptr {line[2]}, i64 {line[4]})\n{line[1]}{located}{line[3]}"

    rules: list[tuple[Any, Any]] = [
        (r"(?m)^(declare .* @llvm\.nvvm\.|@shared = ).*$", ""),
        (r"addrspacecast ptr addrspace\(3\) @shared to ptr", "load ptr, ptr @shared"),
        (r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.tid\.x\(\)", "load i32, ptr @thread"),
        (r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.ctaid\.x\(\)", "load i32, ptr @block"),
        (r"call void @llvm\.nvvm\.barrier\.cta\.sync\.all\(i32 0\)", lambda _: meet("0")),
        (r"call void @llvm\.nvvm\.bar\.warp\.sync\(i32 (\S+)\)", lambda call: meet(call[1])),
        (r"(\S+) = call i32 @llvm\.nvvm\.shfl\.sync\.idx\.i32\(i32 (\S+), i32 (\S+), i32 (\S+), i32 31\)", shuffle),
        (re.escape(OPAQUE), 'asm "", "=r,0"'),
        (r' syncscope\("device"\)', ""),
        (r"(alloca <.*>), align 8", r"\1"),  # a register that lives in a frame needs its natural alignment
        (_ACCESS, access),
        (_KERNEL, lambda kernel: _COROUTINE.format(name=kernel[1], body=kernel[2])),
    ]
    for pattern, replacement in rules:
        kernels = re.sub(pattern, replacement, kernels)
    support = Path(__file__).with_suffix(".ll").read_text("utf-8")
    with optimised(support + kernels, host_target(), 0) as (_, module):
        text = str(module)
    return compile_object(text, passes=("sroa",), level=0)


class Simulator:
    """A `Device` with no streams: everything has happened by the time that it returns."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a module's state is global
        self._table = np.zeros((_MOST_ALLOCATIONS, 2), np.int64)
        self.allocations: dict[int, np.ndarray[Any, Any]] = {}
        # The oldest free number goes first, so that a use after `free` is caught for as long as possible.
        self._unused, self._freed = iter(range(1, _MOST_ALLOCATIONS)), collections.deque[int]()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def load(self, code: bytes) -> Callable[[int], Kernel]:
        load_support_for(code)
        module = LoadedCode(code)
        return functools.cache(lambda number: functools.partial(self._launch, module, f"kernel{number}"))

    def _launch(self, module: LoadedCode, name: str, _: int, blocks: int, threads: int, size: int, at: int) -> None:
        if not (0 < blocks < 2**31 and 0 < threads <= MOST_THREADS and 0 <= size <= SHARED_BYTES):
            raise DeviceError(f"{name} cannot have {blocks} blocks of {threads} threads and {size} shared bytes")
        order = os.environ.get("PLAIT_SIM_ORDER") or "forward"
        if order not in ("forward", "reverse"):
            raise ValueError(f"PLAIT_SIM_ORDER must be forward or reverse, not {order!r}")
        run, kernel, table = _RUN_BLOCK(module.address("run_block")), module.address(name), self._table.ctypes.data
        flip, shared = (threads - 1) * (order == "reverse"), self.allocate(size, 0)
        memory, words = self._bytes(shared, size), ctypes.c_void_p.from_address(at)
        try:
            with self._lock:
                for block in range(blocks)[:: -1 if order == "reverse" else 1]:
                    memory[:] = 0xFF
                    if fault := run(kernel, words, block, threads, flip, shared, table):
                        raise DeviceError(f"block {block} of the simulated {name} {_FAULTS[fault]}")
        finally:
            self.free(shared, 0)

    def allocate(self, size: int, stream: int) -> int:
        memory = np.full(size, 0xFF, np.uint8)
        number = next(self._unused, 0) or self._freed.popleft()
        self.allocations[number], self._table[number] = memory, (memory.ctypes.data, size)
        return _TAG | number << _OFFSET_BITS

    def free(self, address: int, stream: int) -> None:
        number = (address ^ _TAG) >> _OFFSET_BITS
        self._table[number] = 0
        del self.allocations[number]
        self._freed.append(number)

    def _bytes(self, address: int, size: int) -> np.ndarray[Any, Any]:
        number, offset = divmod(address ^ _TAG, 1 << _OFFSET_BITS)
        if number not in self.allocations or offset + size > len(self.allocations[number]):
            raise DeviceError(f"the simulated GPU has no {size} bytes at {address:#x}")
        return self.allocations[number][offset : offset + size]

    def clear(self, address: int, size: int, stream: int) -> None:
        self._bytes(address, size)[:] = 0

    def upload(self, address: int, host: int, size: int, stream: int) -> None:
        ctypes.memmove(self._bytes(address, size).ctypes.data, host, size)

    def download(self, host: int, address: int, size: int, stream: int) -> None:
        ctypes.memmove(host, self._bytes(address, size).ctypes.data, size)

    def wait(self, stream: int) -> None:
        pass

    def multiply(self, itemsize: int, left: Matrix, right: Matrix, out: Matrix, stream: int) -> None:
        def view(matrix: Matrix) -> np.ndarray[Any, Any]:
            address, rows, columns, *strides = matrix
            size = (rows - 1) * strides[0] + (columns - 1) * strides[1] + itemsize if rows and columns else 0
            return np.ndarray((rows, columns), f"f{itemsize}", self._bytes(address, size), 0, strides)

        np.matmul(view(left), view(right), out=view(out))


@functools.cache
def simulator() -> Simulator:
    return Simulator()
