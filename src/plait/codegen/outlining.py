"""Decides which loops get functions of their own, and whether the plan is optimised. Only compile time depends on it.

Functions compile side by side, so the largest one sets the time. A plan that is left with nothing but launches compiles
five times faster without optimisation, for about 25 ns more in each launch.
"""

from __future__ import annotations

from collections.abc import Iterator

from plait.fusion.costs import cost, is_small
from plait.ir import statement as ir

_SEVERAL_LAUNCHES = 3  # a smaller plan compiles while its kernels do, and may be all of a very short call
_STEPS_PER_LAUNCH = 32  # scalar instructions, which take about as long as a launch with nothing to do
_LARGE_NEST = 4  # loops, which come to about 300 lines
_MOVABLE = (ir.Store, ir.Let, ir.Declare, ir.Check, ir.Prefetch, ir.If, ir.Block, ir.Jump, ir.Loop, ir.For)


def is_launch(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.For) and statement.work is not None


def loops_to_take_from_plan(body: ir.Body) -> set[ir.Statement] | None:
    """Those without which the plan needs no optimisation; None if it does in any case."""
    own = list(_outside_kernels(body))
    launches, taken = [*filter(is_launch, own)], set(_busy_loops(body))
    if not all(map(_can_move, taken)):
        return None
    moved = set(ir.every_statement(taken))
    steps = cost(value for each in own if isinstance(each, ir.Store) and each not in moved for value in each.values)
    return taken if len(launches) >= _SEVERAL_LAUNCHES and steps <= _STEPS_PER_LAUNCH * len(launches) else None


def loops_to_take_from_kernel(body: ir.Body) -> list[ir.Statement]:
    """All but the last of its large nests, which are mostly twins."""
    small = {each.buffer for each in body if isinstance(each, ir.Declare) and each.buffer.size.is_constant}
    large = [
        loop
        for loop in _busy_loops(body)
        if sum(isinstance(each, ir.For) for each in ir.every_statement([loop])) >= _LARGE_NEST
    ]
    # An array on the stack could no longer live in registers.
    return [
        loop
        for loop in large[:-1]
        if _can_move(loop) and not any(access.args and access.value in small for access in ir.accesses([loop]))
    ]


def _outside_kernels(body: ir.Body) -> Iterator[ir.Statement]:
    for statement in body:
        yield statement
        for block in () if is_launch(statement) else statement.blocks():
            yield from _outside_kernels(block)


def _busy_loops(body: ir.Body, *, is_rare: bool = False) -> Iterator[ir.Statement]:
    """The outermost ones, apart from launches and from those that make a few trips around them."""
    for statement in body:
        if isinstance(statement, ir.If):  # the twin for few long rows is chosen by the number of threads
            yield from _busy_loops(statement.then, is_rare=ir.THREAD_COUNT in statement.condition.variables)
            yield from _busy_loops(statement.otherwise)
        elif isinstance(statement, ir.For) and not is_launch(statement):
            inner = list(_outside_kernels(statement.body))
            is_over_chunks = {each.name for each in statement.stop.variables} == {
                "chunks"
            } and not statement.stop.buffers
            is_brief = is_small(statement.stop) or (is_rare and statement.generated)
            if not (is_over_chunks or (is_brief and any(map(is_launch, inner)))):
                yield statement
            elif any(isinstance(each, ir.For) for each in inner):
                yield from _busy_loops(statement.body)
        elif isinstance(statement, ir.Loop) or _is_block_of_loop(statement):
            yield statement
        elif isinstance(statement, ir.Block):
            yield from _busy_loops(statement.body)


def _is_block_of_loop(statement: ir.Statement) -> bool:
    """A loop that jumps to its end can move only with the block around it."""
    return isinstance(statement, ir.Block) and [*map(type, statement.body)] == [ir.Loop]


def _can_move(loop: ir.Statement) -> bool:
    inner = list(ir.every_statement([loop]))
    labels = {each.label for each in inner if isinstance(each, ir.Block)}
    stays_inside = all(each.label in labels for each in inner if isinstance(each, ir.Jump))
    return stays_inside and all(isinstance(each, _MOVABLE) and not is_launch(each) for each in inner)
