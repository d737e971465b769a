"""Turns LLVM IR text into object code, on other cores while Python goes on compiling.

A helper thread makes just one call for a module, the long one: after each, it may wait 5 ms to get the GIL back.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from plait.runtime.loader import joined
from plait.runtime.machine import LEVEL, LLVM_LOCK, PASSES, Target, host_target, llvm, prepared, shared_machine
from plait.runtime.threads import get_num_threads

_MOST_HELPERS = 3  # Python prepares modules about as fast as three threads finish them

_waiting: deque[Emission] = deque()
_helpers: dict[int, threading.Thread] = {}


class Emission:
    """One module on its way to object code. Whoever comes to it first does the work."""

    def __init__(
        self, llvm_text: str, target: Target | None = None, *, passes: Sequence[str] = PASSES, level: int = LEVEL
    ) -> None:
        self._settings, self._resources, self._lock = (target or host_target(), level), ExitStack(), threading.Lock()
        self._buffer: Any = None
        self._error = ctypes.c_char_p()
        with LLVM_LOCK:
            self._module = self._resources.enter_context(prepared(llvm_text, self._settings[0], passes, level))

    def start(self) -> Emission:
        """Offers it to the helpers, if plait may use more than one thread."""
        numbers = range(1, min(get_num_threads(), _MOST_HELPERS + 1))
        with LLVM_LOCK:
            for number in numbers:
                shared_machine(*self._settings, number)
            _waiting.extend([self] if numbers else [])
            if idle := [number for number in numbers if number not in _helpers or not _helpers[number].is_alive()]:
                helper = _helpers[idle[0]] = threading.Thread(
                    target=_help, args=(idle[0], _other_cpus()), name="plait compiler"
                )
                with suppress(RuntimeError):  # no more threads can be started
                    helper.start()
        return self

    def run(self, user: int) -> None:
        """Does the work unless it is done or under way."""
        if not self._lock.locked():
            with self._lock:
                if self._buffer is None and self._module is not None:
                    # llvmlite's lock guards the global context, which this module and this machine have no part in.
                    emit = llvm().ffi.lib.LLVMPY_TargetMachineEmitToMemory
                    machine = shared_machine(*self._settings, user)
                    self._buffer = getattr(emit, "_cfn", emit)(machine, self._module, 1, ctypes.byref(self._error))

    def result(self) -> bytes:
        """The object code. This closes the emission."""
        library = llvm().ffi.lib
        with LLVM_LOCK:
            try:
                self.run(0)
                with self._lock:
                    if not self._buffer:
                        raise RuntimeError(f"LLVM could not generate code: {self._error.value!r}")
                    start, size = (
                        library.LLVMPY_GetBufferStart(self._buffer),
                        library.LLVMPY_GetBufferSize(self._buffer),
                    )
                    return ctypes.string_at(start, size)
            finally:
                self.close()

    def close(self) -> None:
        with LLVM_LOCK, self._lock:
            buffer, self._buffer, self._module = self._buffer, None, None
            if buffer:
                llvm().ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
            self._resources.close()


def _other_cpus() -> set[int]:
    """In a virtual machine, Linux may leave a new thread on its parent's CPU although another is idle."""
    return os.sched_getaffinity(0) - {ctypes.pythonapi.sched_getcpu()} if sys.platform == "linux" else set()


def _help(number: int, cpus: set[int]) -> None:
    if cpus:
        with suppress(OSError):
            os.sched_setaffinity(0, cpus)
    with suppress(IndexError):
        while True:
            _waiting.popleft().run(number)


def _before_fork() -> None:
    """A child must not inherit a module that is half done."""
    LLVM_LOCK.acquire()
    for helper in filter(threading.Thread.is_alive, _helpers.values()):
        helper.join()


os.register_at_fork(before=_before_fork, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release)


def compile_object(
    llvm_text: str, target: Target | None = None, *, passes: Sequence[str] = PASSES, level: int = LEVEL
) -> bytes:
    """Object code for `llvm_text`. Floating-point operations round as written unless their own flags say otherwise."""
    return Emission(llvm_text, target, passes=passes, level=level).result()


class Pieces:
    """Modules that are compiled side by side, and then linked."""

    def __init__(self) -> None:
        self._emissions: list[Emission] = []

    def add(self, llvm_text: str, *, passes: Sequence[str] = PASSES, level: int = LEVEL, is_last: bool = False) -> None:
        self._emissions.append(Emission(llvm_text, passes=passes, level=level))
        if not is_last:
            self._emissions[-1].start()

    def result(self, meanwhile: Callable[[], object] = lambda: None) -> bytes:
        """Calls `meanwhile` once only the helpers have work left."""
        with LLVM_LOCK:
            for emission in reversed(self._emissions):  # the helpers start at the other end
                emission.run(0)
        meanwhile()
        return joined([emission.result() for emission in self._emissions])

    def close(self) -> None:
        for emission in self._emissions:
            emission.close()
