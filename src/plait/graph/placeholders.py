"""Places in the program that are filled only when something later asks for what belongs there."""

from __future__ import annotations

import itertools

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import serials


class Placeholder(ir.Block):
    """What is made in it is numbered as if it had been made when the place was marked."""

    def __init__(self, location: ir.Location, label: str) -> None:
        super().__init__([], next(serials))
        self.location, self.name, self.counter = location, label, itertools.count(self.label + 1)
        self.trusted: set[Buffer] = set()  # what must not be written after this place
        self.retired: dict[Buffer, str] = {}  # what nobody may look at after it, or else this guess is wrong


def broken_assumptions(program: ir.Program) -> tuple[bool, set[str]]:
    """Whether a trusted buffer is written, and the guesses whose retired buffers can still be seen."""
    aliases, trusted, retired = Aliases(program), set[Buffer](), dict[Buffer, str]()
    written, wrong = set[Buffer](), set[str]()

    def visit(body: ir.Body, *, is_own: bool) -> None:
        for statement in body:
            if isinstance(statement, Placeholder):
                trusted.update(aliases.of_all(statement.trusted))
                retired.update((other, kind) for old, kind in statement.retired.items() for other in aliases.of(old))
            if trusted and not is_own:
                written.update(trusted.intersection(statement.written()))
            if retired:
                wrong.update(retired[buffer] for buffer in retired.keys() & ir.buffers_touched(statement))
            for block in statement.blocks():
                visit(block, is_own=is_own or isinstance(statement, Placeholder))

    visit(program.body, is_own=False)
    return bool(written), wrong | {kind for buffer, kind in retired.items() if buffer.kind == "input"}


def filled_in(body: ir.Body) -> ir.Body:
    parts = (filled_in(each.body) if isinstance(each, Placeholder) else [each.map_blocks(filled_in)] for each in body)
    return [statement for part in parts for statement in part]
