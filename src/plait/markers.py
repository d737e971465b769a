"""Names that user code calls and that the compiler recognises."""

from typing import SupportsIndex


def parallel(*args: SupportsIndex) -> range:
    """`range`, with the promise that trips are independent apart from `+=`, `min` and `max` updates."""
    return range(*args)
