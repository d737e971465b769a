"""Builds and loads the support library in `native/`, each part once and only when some plan needs it.

The parts stay loaded for good: arrays, and parked threads, run their code until the process ends.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from plait.runtime.cache import cached_object, is_cached
from plait.runtime.emission import Emission, compile_object
from plait.runtime.layout import CONSTANTS, MAXIMUM_THREADS, STRUCTURES, Heap, Member, Team
from plait.runtime.loader import LoadedCode, define_symbol
from plait.runtime.machine import LLVM_LOCK, host_target, llvm
from plait.runtime.threads import THREAD_COUNT, get_num_threads

T = TypeVar("T")

# Places in NumPy's table of C functions, fixed by its ABI.
_NUMPY_FUNCTIONS = {"Scalar": 60, "NewCopy": 85, "NewFromDescr": 94, "EquivTypes": 182, "SetBaseObject": 282}
_PLACEMENT = "placement.ll" if sys.platform == "linux" else "no_placement.ll"
_CORE_FILES = ("memory.ll", "call.ll", "entry.ll", "export.ll", "dispatch.ll", "steps.ll", "team.ll", _PLACEMENT)
_CORE_KEY = f"support {_CORE_FILES} {CONSTANTS}"
_HALF_FUNCTIONS = ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2")
_ADDRESS = r"([%@]\w+)(?:->(\w+)\.(\w+)|\[(%?\w+)\])"

_under_way: list[Emission] = []


def load_support_for(object_code: bytes) -> None:
    """Defines the runtime's symbols that `object_code` mentions."""
    core()
    if any(name.encode() in object_code for name in _HALF_FUNCTIONS):
        _half()


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C API, with a signature of its own because other packages share `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def expand(source: str) -> str:
    """Plain LLVM IR for a source that uses the abbreviations described in `layout`."""
    numbers = itertools.count()
    lines = []

    def address(match: re.Match[str]) -> str:
        pointer, structure, field, index = match.groups()
        unit, count = ("i64", index) if index else ("i8", getattr(STRUCTURES[structure], field).offset)
        name = f"%address.{next(numbers)}"
        lines.append(f"  {name} = getelementptr {unit}, ptr {pointer}, i64 {count}")
        return name

    for line in re.sub(r"\$(\w+)", lambda match: str(CONSTANTS[match[1]]), re.sub(r";.*", "", source)).splitlines():
        lines.append(re.sub(_ADDRESS, address, line) if "->" in line or "[" in line else line)
    return "\n".join(lines)


def _once(load: Callable[[], T]) -> Callable[[], T]:
    cached = cache(load)

    @wraps(load)
    def locked() -> T:
        with LLVM_LOCK:
            return cached()

    return locked


def _immortal(value: T) -> T:
    """Keeps `value` alive even while the interpreter shuts down."""
    python_function("Py_IncRef", None, ctypes.py_object)(ctypes.py_object(value))
    return value


def _source(*files: str) -> str:
    return expand("".join(Path(__file__).with_name("native").joinpath(name).read_text("utf-8") for name in files))


def _load(key: str, build: Callable[[], bytes], exports: Iterable[str]) -> LoadedCode:
    code = _immortal(LoadedCode(cached_object(key, build)[0]))
    for name in exports:
        define_symbol(name, code.address(name))
    return code


def _core_emission() -> Emission:
    pause = "call void @llvm.x86.sse2.pause()" if host_target().triple.startswith("x86_64") else ""
    prelude = f"define internal void @pause() nounwind {{\n{pause}\nret void\n}}\n"
    # Optimising even the hottest half would treble the 17 ms that this takes, to save 30 ns a call.
    return Emission(prelude + _source(*_CORE_FILES), passes=(), level=0)


@_once
def start_building_support() -> None:
    """Lets another core compile the library, if the disk cache lacks it, while this one compiles the first plan."""
    if not llvm().address_of_symbol("plait_reserve") and not is_cached(_CORE_KEY):
        _under_way.append(_core_emission().start())
        atexit.register(_under_way[0].close)  # in case it is never needed


@_once
def core() -> LoadedCode:
    """Memory, signals, threads and the entry: what every plan needs."""
    _define_numpy_functions()
    get_num_threads()
    define_symbol("plait_thread_count", ctypes.addressof(_immortal(THREAD_COUNT)))
    exports = ("reserve", "retain", "release", "threads", "release_gil", "poll", "clock", "launch", "parallel")
    with closing(_under_way.pop()) if _under_way else nullcontext() as started:
        code = _load(_CORE_KEY, lambda: (started or _core_emission()).result(), (f"plait_{name}" for name in exports))

    new_capsule = python_function("PyCapsule_New", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    capsule = new_capsule(code.address("handler"), code.address("handler_capsule_name"), None)
    ctypes.c_void_p.from_address(code.address("handler_capsule")).value = capsule

    heap = Heap.from_address(code.address("heap"))
    main_thread = ctypes.c_void_p.from_address(code.address("main_thread"))
    main_thread.value = threading.main_thread().ident
    team, members = code.address("team"), code.address("members")

    def after_fork() -> None:
        main_thread.value = threading.get_ident()
        if heap.locked:  # by a thread that the child does not have, so the pool may be half updated
            heap.pooled = heap.pooled_bytes = heap.locked = 0
        # The child has no workers; it starts its own at its first launch.
        ctypes.memset(team, 0, ctypes.sizeof(Team))
        ctypes.memset(members, 0, ctypes.sizeof(Member) * MAXIMUM_THREADS)

    os.register_at_fork(after_in_child=after_fork)
    return code


@_once
def _half() -> LoadedCode:
    """The float16 conversions that LLVM expects of a C compiler's runtime."""
    return _load("half", lambda: compile_object(_source("half.ll"), passes=(), level=0), _HALF_FUNCTIONS)


def _define_numpy_functions() -> None:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = python_function("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    functions = table(capsule, None)
    for name, place in _NUMPY_FUNCTIONS.items():
        define_symbol(f"plait_PyArray_{name}", functions[place])
