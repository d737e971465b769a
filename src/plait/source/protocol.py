"""What a split function and its sites say to each other.

A site is called as `site(function, *values of position.names)` and answers `(action, payload)`:

    (count > 0, values)   it ran `count` statements; `values` are those of `position.names_at(count)`
    (PYTHON, count)       run `count` statements in Python, without asking their sites
    (RETIRE, count)       the same, and if that is its first answer, never ask those sites again
    (RETURN, value)       return from the function
    (BREAK, values)       leave the loop; `values` are those of `position.names_on_break`
    (CONTINUE, values)    start the next trip; `values` are those of `position.names_on_continue`

In both directions `UNBOUND` stands for a local that has no value.
"""

import ast
import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from plait.source.liveness import Liveness

PYTHON: Final = 0  # the generated code relies on this one being false
RETIRE: Final = -1
RETURN: Final = -2
BREAK: Final = -3
CONTINUE: Final = -4

Site = Callable[..., tuple[int, Any]]


class Unbound(enum.Enum):
    UNBOUND = enum.auto()

    def __repr__(self) -> str:
        return "UNBOUND"


UNBOUND: Final = Unbound.UNBOUND


def in_order(names: frozenset[str]) -> tuple[str, ...]:
    """The order in which the values of these names are passed."""
    return tuple(sorted(names))


@dataclass(frozen=True)
class Position:
    """The place of a site: just before a statement of the lifted function."""

    statements: tuple[ast.stmt, ...]
    """From here to the end of the block."""
    liveness: Liveness
    names: tuple[str, ...]
    """The locals live here."""
    names_on_break: tuple[str, ...] | None
    names_on_continue: tuple[str, ...] | None
    in_loop: bool
    exposed: frozenset[str]
    """Locals whose assignment a handler or an existing closure could observe before the site answers."""

    def names_at(self, count: int) -> tuple[str, ...]:
        """The locals live once `count` of the statements have run."""
        return in_order(self.liveness.after(self.statements[count - 1])) if count else self.names
