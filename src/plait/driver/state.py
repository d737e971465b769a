"""What a call needs before anything is compiled. It imports none of the compiler, which keeps `import plait` fast."""

from __future__ import annotations

import importlib
import os
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy._core.umath import _extobj_contextvar

MISS: Any = object()  # a variant's guards do not hold
UNCOMPILED: Any = object()  # they hold, but this call must run as the original would


class CompileError(Exception):
    """Under `strict=True`, array work or a loop would have run uncompiled."""


class CacheInfo(NamedTuple):
    compiles: int
    disk_hits: int


@dataclass
class Statistics:
    compiles: int = 0
    disk_hits: int = 0


class Uncompiled(NamedTuple):
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


_COMPILER_LOCK = threading.RLock()  # expressions are interned and numbered process-wide


def compiler_lock() -> threading.RLock:
    return _COMPILER_LOCK


# A child must not inherit a half-finished compilation. Later hooks run first, and a thread that is compiling may need
# the locks that these two modules hold across `fork`.
for _module in ("logging", "plait.runtime.machine"):
    importlib.import_module(_module)
os.register_at_fork(
    before=_COMPILER_LOCK.acquire, after_in_parent=_COMPILER_LOCK.release, after_in_child=_COMPILER_LOCK.release
)

ERRSTATE = _extobj_contextvar
current_errstate = ERRSTATE.get
quiet_errstate: list[object] = [None]  # the last one seen that neither raises nor calls; comparing with it takes 30 ns
_loud_errstate: list[object] = [None]


def errstate_is_quiet() -> bool:
    state = current_errstate()
    if state is _loud_errstate[0]:
        return False
    is_quiet = set(np.geterr().values()) <= {"ignore", "warn"}
    (quiet_errstate if is_quiet else _loud_errstate)[0] = state
    return is_quiet
