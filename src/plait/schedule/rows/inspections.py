"""Lets a kernel that a loop repeats, such as a solver's product, learn once about the arrays that stay the same.

An inspection runs just before the kernel's first launch rather than before the loop, so it comes after the same
checks as the kernel does, and never runs if the kernel does not.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TypeVar, cast

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, FALSE, TRUE, Expr
from plait.schedule.threads import threaded

Finding = TypeVar("Finding")
_UNBOUNDED = 1 << 40  # a constant size from here on stands for one that is not known


class Inspector:
    """Serves the kernels of one loop."""

    def __init__(self, loop: ir.Statement, aliases: Aliases) -> None:
        inside = list(ir.every_statement([loop]))
        changed = ir.buffers_written([loop]).union(*(each.references for each in inside if isinstance(each, ir.Bind)))
        self.aliases = aliases
        self._changing = aliases.of_all(changed | {each.buffer for each in inside if isinstance(each, ir.Declare)})
        self._varying = {each.variable for each in inside if isinstance(each, ir.Let | ir.For)}
        self._findings: dict[Hashable, object] = {}
        self.before_loop: ir.Body = []
        self.before_kernel: ir.Body = []

    def is_steady(self, buffers: Iterable[Buffer], expressions: Iterable[Expr] = ()) -> bool:
        """Whether the arrays, their sizes and the expressions are the same on every trip."""
        buffers = list(buffers)
        if any(buffer.size.is_constant and buffer.size.value >= _UNBOUNDED for buffer in buffers):
            return False
        known = [*expressions, *(each for buffer in buffers for each in (*buffer.shape, *buffer.strides))]
        return self._changing.isdisjoint(buffers) and all(
            self._varying.isdisjoint(each.variables) and self._changing.isdisjoint(each.buffers) for each in known
        )

    def once(self, key: Hashable, inspect: Callable[[], tuple[ir.Body, ir.Body, Finding]]) -> Finding:
        """`inspect` gives what goes before the loop, which must make no claim yet, and the inspection itself."""
        if key not in self._findings:
            declarations, body, self._findings[key] = inspect()
            done = Buffer("inspected", BOOL)
            self.before_loop += [*declarations, *starting_at(done, FALSE)]
            self.before_kernel.append(ir.If(~done.load(), [*threaded(body), ir.Store((done,), (), (TRUE,))]))
        return cast(Finding, self._findings[key])


Improvement = Callable[[ir.For, Inspector], ir.Body | None]


def starting_at(cell: Buffer, value: Expr) -> ir.Body:
    return [ir.Declare(cell), ir.Store((cell,), (), (value,))]


def with_inspections(program: ir.Program, improve: Improvement) -> ir.Program:
    """Offers each repeated kernel to `improve` for each loop around it, outermost first, until it gives a body."""
    aliases, improved = Aliases(program), set[ir.Statement]()

    def is_kernel(statement: ir.Statement) -> bool:
        return isinstance(statement, ir.For) and statement.generated

    def offer(body: ir.Body, inspector: Inspector) -> ir.Body:
        result: ir.Body = []
        for statement in body:
            if statement in improved:
                result.append(statement)
            elif not (isinstance(statement, ir.For) and is_kernel(statement)):
                result.append(statement.map_blocks(lambda block: offer(block, inspector)))
            elif (better := improve(statement, inspector)) is None:
                result.append(statement)
            else:
                result += [*inspector.before_kernel, *better]
                improved.update([*inspector.before_kernel, *better])
                inspector.before_kernel = []
        return result

    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for statement in body:
            if statement in improved or is_kernel(statement) or not _walks_rows(statement):
                result.append(statement)
                continue
            if isinstance(statement, ir.For | ir.Loop):
                inspector = Inspector(statement, aliases)
                statement = replace(statement, body=offer(statement.body, inspector))
                result += inspector.before_loop
            result.append(statement.map_blocks(visit))
        return result

    return replace(program, body=visit(program.body))


def improving_rows(improve: Improvement) -> Improvement:
    """Applies an improvement to a kernel's own loop over rows, which may be that of a thread's chunk."""

    def in_kernel(kernel: ir.For, inspector: Inspector) -> ir.Body | None:
        for loop in [kernel] if kernel.work is None else kernel.body:
            if not (isinstance(loop, ir.For) and loop.generated and loop.independent) or loop.across or loop.lanes > 1:
                continue
            if (better := improve(loop, inspector)) is not None:
                body = [new for old in kernel.body for new in (better if old is loop else [old])]
                return better if loop is kernel else [replace(kernel, body=body)]
        return None

    return in_kernel


def _walks_rows(statement: ir.Statement) -> bool:
    return any(isinstance(each, ir.For) and each.stop.buffers for each in ir.every_statement([statement]))
