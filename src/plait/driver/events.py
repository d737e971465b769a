"""Tells `logging`, and whoever is recording, what becomes of each jitted function."""

from __future__ import annotations

import logging
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from plait.driver.state import Statistics, Uncompiled

if TYPE_CHECKING:
    from plait.capture.region import Captured

logger = logging.getLogger("plait")
_recordings: list[list[Listener]] = []


class Listener:
    """Hears of one function's variants. It keeps their `events` only if it was made during a recording."""

    def __init__(self, function: types.FunctionType, statistics: Statistics, device: str | None) -> None:
        self.name, self.code, self.device = function.__qualname__, function.__code__, device
        self.events: list[Captured | Uncompiled] = []
        self._statistics, self._disk_hits, self._is_recorded = statistics, 0, bool(_recordings)
        self._logged: set[Uncompiled] = set()
        for listeners in _recordings:
            listeners.append(self)

    def __call__(self, event: Captured | Uncompiled) -> None:
        if self._is_recorded:
            self.events.append(event)
        if not isinstance(event, Uncompiled):
            from_disk, self._disk_hits = self._statistics.disk_hits > self._disk_hits, self._statistics.disk_hits
            logger.debug("%s: %s", self.name, "loaded a variant from disk" if from_disk else "compiled a variant")
        elif event not in self._logged:
            self._logged.add(event)
            logger.info("%s: runs in Python: %s", self.name, event)


@contextmanager
def recording() -> Iterator[list[Listener]]:
    """The listeners of the jitted functions that are first called inside, in that order."""
    _recordings.append(listeners := list[Listener]())
    try:
        yield listeners
    finally:
        _recordings.pop()
