"""The answer to something that cannot be compiled. It lives here because expressions, too, refuse."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plait.ir.statement import Location


class Refusal(Exception):
    """The statement cannot be compiled, so Python runs it. Only one with `array_work` offends `strict`."""

    def __init__(self, reason: str, *, array_work: bool = True) -> None:
        super().__init__(reason)
        self.reason, self.array_work = reason, array_work
        self.invalid = False  # whether Python will only raise
        self.location: Location | None = None
        self.nesting: list[ast.stmt] = []  # the statements that it has ended, innermost first
