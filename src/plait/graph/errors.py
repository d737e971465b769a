"""The ways in which building a graph stops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait.ir.refusal import Refusal

__all__ = ["Invalid", "Refusal", "as_the_program_would"]


class Invalid(Exception):
    """The statement raises `error` whenever it is reached."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


@contextmanager
def as_the_program_would() -> Iterator[None]:
    """Around a call made at compile time on the program's behalf: its errors are the program's."""
    try:
        yield
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise Invalid(error.with_traceback(None)) from None
