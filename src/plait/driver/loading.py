"""Keeps the costs of starting up out of the first call."""

from __future__ import annotations

import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """The compiler makes many objects and little garbage, and one full collection can take longer than it does."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_compiler() -> None:
    """Imports what every first call needs. The passes wait for a miss in the disk cache."""
    if os.environ.get("PLAIT_DISABLE", "0") in ("", "0"):
        with collector_paused():
            for name in ("plait.driver.regions", "llvmlite.binding"):
                importlib.import_module(name)
            if not gc.get_freeze_count():  # makes the new objects old, which spares 5 ms of looking for garbage
                gc.freeze()
                gc.unfreeze()
