"""Where each buffer is read and written, by position in program order."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import Expr


class Use(NamedTuple):
    statement: ir.Statement
    load: Expr


class Usage:
    def __init__(self, program: ir.Program) -> None:
        self.aliases = Aliases(program)
        self.uses: defaultdict[Buffer, list[Use]] = defaultdict(list)
        self.writes: defaultdict[Buffer, list[int]] = defaultdict(list)
        self.handled: set[Buffer] = set()
        self.position: dict[ir.Statement, int] = {}
        self.loops: dict[ir.Statement, tuple[ir.Statement, ...]] = {}  # those around a statement, outermost first
        self._end: dict[ir.Statement, int] = {}
        self._visit(program.body, ())

    def _visit(self, body: ir.Body, loops: tuple[ir.Statement, ...]) -> None:
        for statement in body:
            position = self.position[statement] = len(self.position)
            self.loops[statement] = loops
            self.handled.update(statement.handled())
            for load in ir.loads(statement):
                self.uses[load.value].append(Use(statement, load))
            for buffer in statement.references if isinstance(statement, ir.Bind) else statement.written():
                self.writes[buffer].append(position)
            for block in statement.blocks():
                self._visit(block, (*loops, statement) if isinstance(statement, ir.For | ir.Loop) else loops)
            self._end[statement] = len(self.position)

    def is_value(self, buffer: Buffer) -> bool:
        """Whether it is written by one statement and only ever loaded from, so that its memory does not matter."""
        return buffer.kind == "local" and len(self.writes[buffer]) == 1 and buffer not in self.handled

    def repeats(self, earlier: ir.Statement, later: ir.Statement) -> ir.Statement | None:
        """The outermost loop that runs `later` many times for one run of `earlier`."""
        return next((loop for loop in self.loops[later] if loop not in self.loops[earlier]), None)

    def _span(self, earlier: ir.Statement, later: ir.Statement) -> tuple[int, int]:
        loop = self.repeats(earlier, later)
        return self.position[earlier], self.position[later] if loop is None else self._end[loop]

    def comes_between(self, statement: ir.Statement, earlier: ir.Statement, later: ir.Statement) -> bool:
        """Whether the statement can run after `earlier` and before a later run of `later`, even on a later trip."""
        start, stop = self._span(earlier, later)
        if self.position[later] <= start:
            return any(loop in self.loops[statement] for loop in self.loops[earlier] if loop in self.loops[later])
        return start < self.position[statement] < stop

    def is_written_between(self, buffers: Iterable[Buffer], earlier: ir.Statement, later: ir.Statement) -> bool:
        start, stop = self._span(earlier, later)
        for buffer in self.aliases.of_all(buffers):
            positions = self.writes.get(buffer, [])
            if bisect.bisect_right(positions, start) < bisect.bisect_left(positions, stop):
                return True
        return False
