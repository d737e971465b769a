"""A table keyed by the identity of code objects, because code from different files can compare equal."""

from __future__ import annotations

import weakref
from functools import partial
from types import CodeType
from typing import TypeVar

T = TypeVar("T")
ByCode = dict[int, tuple[T, object]]  # by id: the value, and what removes it


def keep_while_alive(table: ByCode[T], code: CodeType, value: T) -> None:
    """The removal runs no Python code, so Ctrl-C cannot cancel it and leave the entry for new code at that address."""
    table[id(code)] = value, weakref.ref(code, partial(table.pop, id(code)))
