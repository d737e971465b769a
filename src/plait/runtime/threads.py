"""Decides how many threads a plan may use. The pool itself is `native/team.ll`."""

from __future__ import annotations

import ctypes
import math
import operator
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from plait.runtime.layout import MAXIMUM_THREADS

# Native code reads this word directly. It is zero until the default has been worked out.
THREAD_COUNT = ctypes.c_int64(0)


def get_num_threads() -> int:
    """How many threads compiled code may use, the calling one included.

    The default is `PLAIT_NUM_THREADS`, or else as many as CPU affinity, cgroup quota and `OMP_NUM_THREADS` allow.
    """
    if not THREAD_COUNT.value:
        THREAD_COUNT.value = _default_count()
    return THREAD_COUNT.value


def set_num_threads(count: int) -> None:
    """Sets the number of threads for the whole process."""
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {type(count).__name__}")
    if not 1 <= operator.index(count) <= MAXIMUM_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAXIMUM_THREADS}, not {count}")
    THREAD_COUNT.value = operator.index(count)


def _default_count() -> int:
    if text := os.environ.get("PLAIT_NUM_THREADS", "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= MAXIMUM_THREADS):
            raise ValueError(f"PLAIT_NUM_THREADS must be an integer from 1 to {MAXIMUM_THREADS}, not {text!r}")
        return int(text)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # This is how joblib, Dask and batch systems tell each of their worker processes its share of the cores.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdecimal() and int(share):
        allowed = min(allowed, int(share))
    return min(allowed, MAXIMUM_THREADS, *cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")))


def cgroup_quotas(membership: Path, mount: Path) -> Iterator[int]:
    """The CPU quota, rounded up, of each control group that encloses this process (version 1 or 2)."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, group = line.partition(":")[2].partition(":")
        files: tuple[str, ...]
        if not controllers:
            root, files = mount, ("cpu.max",)
        elif "cpu" in controllers.split(","):
            root, files = mount / "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        else:
            continue
        innermost = Path(group.lstrip("/"))
        for folder in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # no limit is spelled "max" or -1
                quota, period = map(int, " ".join((root / folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
