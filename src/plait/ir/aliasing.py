"""Which buffers may share memory: inputs that overlap, and references with whatever they may point at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from plait.ir import index
from plait.ir.buffer import Buffer
from plait.ir.expression import FALSE, Expr, Variable
from plait.ir.statement import Bind, Body, Check, For, Loop, Print, Program, buffers_written, every_statement


def never_meet(read: Sequence[Expr], written: Sequence[Expr], varying: Set[Variable]) -> bool:
    """Whether two places in one buffer differ for all values of `varying`, each place taking its own."""
    for first, second in zip(read, written):
        one_is_fixed = varying.isdisjoint(first.variables) or varying.isdisjoint(second.variables)
        if one_is_fixed and not (first.buffers or second.buffers) and index.equal(first, second) is FALSE:
            return True
    return False


class Aliases:
    """The relation is not transitive: two references that are swapped in a loop never meet."""

    def __init__(self, program: Program) -> None:
        self._others: defaultdict[Buffer, set[Buffer]] = defaultdict(set)
        for pair in program.overlaps:
            self._add(*pair)
        binds = [statement for statement in every_statement(program.body) if isinstance(statement, Bind)]
        while sum([self._follow(bind) for bind in binds]):
            pass

    def _add(self, first: Buffer, second: Buffer) -> bool:
        if second in self.of(first):
            return False
        self._others[first].add(second)
        self._others[second].add(first)
        return True

    def _follow(self, bind: Bind) -> bool:
        changed = False
        sources = [window.buffer for window in bind.operands]
        for reference, source in zip(bind.references, sources):
            shared = self.of(source)
            lasting = [other for other in shared if other not in bind.references and bind.outlives(other)]
            together = [other for other, its_source in zip(bind.references, sources) if its_source in shared]
            for other in lasting + together:
                changed |= self._add(reference, other)
        return changed

    def of(self, buffer: Buffer) -> set[Buffer]:
        """The buffer and all that may share its memory."""
        return {buffer, *self._others.get(buffer, ())}

    def of_all(self, buffers: Iterable[Buffer]) -> set[Buffer]:
        return set().union(*map(self.of, buffers))

    def is_visible(self, buffer: Buffer) -> bool:
        """Whether the caller can see what is written to it."""
        return any(other.kind == "input" for other in self.of(buffer))


def exits_after_visible_writes(program: Program) -> set[int]:
    """The exits of the checks that may fail once the caller can see that the program has run."""
    aliases, exits, written = Aliases(program), set(), False

    def visit(body: Body) -> None:
        nonlocal written
        for statement in body:
            scope = [statement] if isinstance(statement, For | Loop) else []
            written |= any(map(aliases.is_visible, {*statement.written(), *buffers_written(scope)}))
            written |= any(isinstance(each, Print) for each in every_statement(scope or [statement]))
            if written and isinstance(statement, Check):
                exits.add(statement.exit)
            for block in statement.blocks():
                visit(block)

    visit(program.body)
    return exits
