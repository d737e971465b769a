"""The ways in which building a graph stops."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from plait.ir.statement import Location


class Refusal(Exception):
    """The statement cannot be compiled, so Python runs it. Only one with `array_work` offends `strict`."""

    def __init__(self, reason: str, *, array_work: bool = True) -> None:
        super().__init__(reason)
        self.reason, self.array_work = reason, array_work
        self.invalid = False  # whether Python will only raise
        self.location: Location | None = None
        self.nesting: list[ast.stmt] = []  # the statements that it has ended, innermost first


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
