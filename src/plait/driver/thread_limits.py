"""Lets threadpoolctl, and so scikit-learn and joblib, see and limit plait's threads."""

from __future__ import annotations

from plait.runtime import get_num_threads, set_num_threads
from plait.runtime.layout import MAXIMUM_THREADS


def register_with_threadpoolctl() -> None:
    """Does nothing unless version 3.2 or later is installed."""
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "plait"
        # threadpoolctl finds a pool by a loaded library. Ours is in none, so it names one that is always there.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            set_num_threads(min(max(num_threads, 1), MAXIMUM_THREADS))

        def get_version(self) -> None:
            return None

    register(Controller)
