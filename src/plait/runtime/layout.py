"""The constants and structures that Python, the support library and plans agree on.

The files in `native/` are LLVM IR with three abbreviations, which `support.expand` spells out:

    $NAME                   an entry of `CONSTANTS`
    %pointer->Type.field    the address of a field of one of the structures below
    %pointer[index]         the address of a 64-bit word
"""

from __future__ import annotations

import sys
import time
from ctypes import Structure, c_char, c_int32, c_int64, c_void_p, sizeof
from enum import IntEnum
from types import FunctionType

# A plan returns one of these, or the number of the exit that it took.
MISS = -1
OUT_OF_MEMORY = -2
INTERRUPTED = -3

DECLARATIONS = """\
declare ptr @plait_reserve(ptr, i64) nounwind
declare void @plait_retain(ptr) nounwind
declare void @plait_release(ptr) nounwind
declare i64 @plait_threads() nounwind
declare i32 @plait_parallel(ptr, ptr, i64, ptr) nounwind
declare i32 @plait_launch(ptr, ptr, ptr, i64, ptr, i1) nounwind
declare void @plait_release_gil(ptr) nounwind
declare i32 @plait_poll(ptr) nounwind
"""

LARGE_BYTES = 128 << 10  # from here on malloc tends to return fresh pages, which cost more to touch than to fill
HUGE_BYTES = 4 << 20  # NumPy's own threshold for asking for huge pages
POOL_BYTES = 512 << 20
POOL_ENTRIES = 32
MAXIMUM_THREADS = 512
SPIN_NANOSECONDS = 200_000  # bridges the Python code between two calls; a wake-up costs about 50 µs
POLL_NANOSECONDS = 50_000_000  # taking the GIL from a busy thread costs 5 ms


class Kind(IntEnum):
    """How the entry converts a slot."""

    ARRAY = 0
    VIEW = 1
    BOOL = 2
    INT = 3
    FLOAT = 4
    SCALAR = 5
    COMPLEX = 6
    PAIR = 7  # one of NumPy's complex scalars


class Operation(IntEnum):
    """What a step does. The first two read, the next five test, and from `CALL` on they take a list of operands."""

    ATTRIBUTE = 0
    ITEM = 1
    IDENTITY = 2
    TYPE = 3
    LENGTH = 4
    COMPARE = 5
    CONTAINS = 6
    RETURN = 7
    CALL = 8
    PACK = 9
    RUN = 10
    RUN_WRAPPED = 11


def _words(names: str) -> list[tuple[str, type[c_int64]]]:
    return [(name, c_int64) for name in names.split()]


def _padding(size: int) -> tuple[str, type]:
    return "", c_char * size


class Object(Structure):
    """CPython's `PyObject`; `value` is where floats, NumPy's scalars and cells keep theirs, or the first slot."""

    _fields_ = (_padding(object.__basicsize__ - 8), *_words("type value"))


class Tuple(Structure):
    """CPython's `PyTupleObject`."""

    _fields_ = (
        _padding(object.__basicsize__),
        *_words("count"),
        _padding(tuple.__basicsize__ - object.__basicsize__ - 8),
        *_words("items"),
    )


class List(Structure):
    """CPython's `PyListObject`."""

    _fields_ = (_padding(object.__basicsize__), *_words("count items"))


class Dict(Structure):
    """The start of CPython's `PyDictObject`."""

    _fields_ = (_padding(object.__basicsize__), *_words("count"))


class Builtin(Structure):
    """The start of CPython's `PyCFunctionObject`."""

    _fields_ = (_padding(object.__basicsize__), *_words("method self"))


class Type(Structure):
    """The start of CPython's `PyTypeObject`."""

    _fields_ = (_padding(object.__basicsize__), *_words("count name basic_size item_size destroy vectorcall_offset"))


class Function(Structure):
    """CPython's `PyFunctionObject`."""

    _fields_ = (_padding(Type.from_address(id(FunctionType)).vectorcall_offset), *_words("vectorcall"))


class Chooser(Structure):
    """The tuple that `new_chooser` makes."""

    _fields_ = (_padding(tuple.__basicsize__), *_words("function code arity bind variants miss setting usual"))


class Step(Structure):
    """One step of a variant. `result`, `first` and `second` are registers, and `operands` points to `count` more."""

    _fields_ = _words("operation result first second detail operands count")


class Variant(Structure):
    """`exits` points to the first step after each exit of the plan. A call needs `words` of stack."""

    _fields_ = _words("steps checks_end exits constants constant_count value_count owned_count words miss forgiven")


class Array(Structure):
    """NumPy's `PyArrayObject_fields`, which is part of its stable ABI."""

    _fields_ = (
        _padding(object.__basicsize__),
        *_words("data"),
        ("rank", c_int32),
        *_words("shape strides base dtype"),
        ("flags", c_int32),
        *_words("weak_references buffer_info handler"),
    )


class Ufunc(Structure):
    """The start of NumPy's `PyUFuncObject`."""

    _fields_ = (
        _padding(object.__basicsize__),
        *((name, c_int32) for name in ("inputs", "outputs", "operands", "identity")),
        ("functions", c_void_p),
        ("data", c_void_p),
        ("loop_count", c_int32),
    )


class Header(Structure):
    """Lies just before a block's data. `size` is what was last asked for, `allocation` what malloc returned."""

    _fields_ = _words("capacity size references wrapper allocation")


class Heap(Structure):
    """The allocator's counters, and its pool: the headers of idle large blocks, oldest first."""

    _fields_ = (
        *_words("allocations frees live_bytes peak_bytes locked pooled pooled_bytes"),
        ("pool", c_int64 * POOL_ENTRIES),
    )


class Call(Structure):
    """The state of one call of a plan. `thread_state` is set while the GIL is released."""

    _fields_ = _words("thread_state interrupted next_poll")


class Team(Structure):
    """The thread pool and its current launch. What is written at different times lies on different cache lines."""

    _fields_ = (
        *_words("launch threads function context call status"),
        _padding(80),
        *_words("unfinished"),
        _padding(120),
        *_words("busy started callers"),
    )


class Member(Structure):
    """One thread of the team; the caller is number 0. `share` packs its unclaimed chunks as `end << 32 | next`."""

    _fields_ = (*_words("share"), _padding(56), *_words("asleep alarm"), _padding(48))


class Row(Structure):
    """One slot of a plan. `word` is where its words start, and `position` its place in the result tuple."""

    _fields_ = _words("kind type dtype itemsize rank word position")


class Table(Structure):
    """The slots of the inputs, or of one exit: the rows from `first` up to `end`."""

    _fields_ = _words("count first end")


class Plan(Structure):
    """What the entry knows about a plan. `inputs` points to a table, and `exits` to pointers to tables."""

    _fields_ = _words("function inputs input_words exits exit_count output_words")


STRUCTURES = {each.__name__: each for each in Structure.__subclasses__() if each.__module__ == __name__}

CONSTANTS = {
    "MISS": MISS,
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
    "INTERRUPTED": INTERRUPTED,
    "LARGE_BYTES": LARGE_BYTES,
    "HUGE_BYTES": HUGE_BYTES,
    "POOL_BYTES": POOL_BYTES,
    "POOL_ENTRIES": POOL_ENTRIES,
    "MAXIMUM_THREADS": MAXIMUM_THREADS,
    "SPIN_NANOSECONDS": SPIN_NANOSECONDS,
    "POLL_NANOSECONDS": POLL_NANOSECONDS,
    "PRECISE_CLOCK": time.CLOCK_MONOTONIC,
    "CHEAP_CLOCK": 6 if sys.platform == "linux" else time.CLOCK_MONOTONIC,  # CLOCK_MONOTONIC_COARSE
    "HUGE_PAGE_ADVICE": 14 if sys.platform == "linux" else 0,  # MADV_HUGEPAGE, or the harmless MADV_NORMAL
    "OWNDATA": 0x4,
    "WRITEABLE": 0x400,
    **{kind.name: kind.value for kind in (*Kind, *Operation)},
    **{f"{name.upper()}_BYTES": sizeof(structure) for name, structure in STRUCTURES.items()},
}
