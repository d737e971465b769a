"""Captures a region: a whole function, or the longest run of statements at a site that can be compiled.

It takes the values that reach the region in one call, and returns a program with the guards under which it stands
for those statements on any call.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from plait.capture import loops, results, statements  # noqa: F401 (`loops` registers its statements)
from plait.capture.flow import Flow, Terminated
from plait.capture.frame import Frame
from plait.capture.inputs import Inputs
from plait.capture.objects import External
from plait.capture.paths import Path
from plait.capture.stores import Stores
from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.facts import Facts
from plait.graph.values import Value
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.source import BREAK, CONTINUE, RETURN, UNBOUND, Liveness, Position, assigned_names

FUNCTION = "$function"  # the first argument of every region
_MOST_CAPTURES = 6


@dataclass
class Captured:
    """`program` is None if nothing here is worth compiling; `count` statements then run in Python."""

    inputs: Inputs
    program: ir.Program | None
    exits: list[object]
    count: int = 0
    refusal: Refusal | None = None
    wasted: bool = False  # whether the refused statement had got to array work


class _Stopped(Exception):
    def __init__(self, count: int, refusal: Refusal, wasted: bool) -> None:
        self.count, self.refusal, self.wasted = count, refusal, wasted


def _has_work(body: ir.Body) -> bool:
    return any(
        isinstance(statement, ir.For | ir.Loop) or (isinstance(statement, ir.Store) and bool(statement.axes))
        for statement in ir.every_statement(body)
    )


def builds_matrix(exits: list[object]) -> bool:
    return any(isinstance(each, results.Outcome) and each.builds_matrix for each in exits)


def _evaluate(
    inputs: Inputs, function: types.FunctionType, line: int, run: Callable[[Flow, Stores, External], None]
) -> Captured:
    """Evaluates until a pass learns no new equality, so that merged sizes are one symbol everywhere."""
    facts, stores = inputs.facts, Stores(inputs)
    for attempt in itertools.count(1):
        inputs.start_again()
        graph = Graph(facts, ir.Location(function.__code__.co_filename, line))
        facts.start_again()
        stores.begin(flow := Flow(graph))
        try:
            with contextlib.suppress(Terminated):
                run(flow, stores, External(function, Path(None, "argument", FUNCTION)))
        except (Refusal, Invalid, _Stopped):
            if not stores.found_more:
                raise
        if stores.found_more or (facts.stale and attempt < _MOST_CAPTURES):
            continue
        facts.stale = False
        program = ir.Program(list(inputs.native.values()), facts.guards, graph.body)
        _guard_memory(program, inputs)
        graph.finish(program)
        if not stores.prepare_failures(program, graph.exits):
            stores.forbid()
        elif not facts.stale:
            break
    return Captured(inputs, program if _has_work(program.body) or builds_matrix(graph.exits) else None, graph.exits)


def _guard_memory(program: ir.Program, inputs: Inputs) -> None:
    """Inputs that are written must be writeable, and overlap no other input unless they do in this call."""
    arrays = {item.buffer: inputs.objects[path] for path, item in inputs.native.items() if isinstance(item, ir.Window)}
    aliases = Aliases(program)
    written = {alias for buffer in ir.buffers_written(program.body) for alias in aliases.of(buffer)}
    program.writeable = [buffer for buffer in arrays if buffer in written]
    if not all(arrays[buffer].flags.writeable for buffer in program.writeable):
        raise _ReadOnly([path for path, item in inputs.native.items() if getattr(item, "buffer", None) in written])
    for first, second in itertools.combinations(arrays, 2):
        if first in written or second in written:
            overlap = np.may_share_memory(arrays[first], arrays[second])
            (program.overlaps if overlap else program.disjoint).append((first, second))


class _ReadOnly(Exception):
    """The region may write to arrays that are read-only in this call."""


def _in_python(inputs: Inputs, count: int, refusal: Refusal | None = None, wasted: bool = False) -> Captured:
    return Captured(inputs, None, [], count, refusal, wasted)


def _refused(error: Exception, inputs: Inputs) -> Refusal:
    """An invalid statement is left to Python too, which raises NumPy's own error."""
    if isinstance(error, _ReadOnly):
        for path in error.args[0]:
            inputs.guard(path.attribute("flags").attribute("writeable"), "is", inputs.objects[path].flags.writeable)
    if isinstance(error, Refusal):
        error.__context__ = None
        return error.with_traceback(None)
    if isinstance(error, RecursionError):
        return Refusal("the code is nested too deeply")
    refusal = Refusal("the statement raises", array_work=False)
    refusal.invalid = True
    return refusal


def capture_function(
    function: types.FunctionType,
    definition: ast.FunctionDef,
    names: Sequence[str],
    values: Sequence[Any],
    *,
    general: bool,
    doubts: frozenset[str],
) -> Captured:
    """The whole function, or nothing."""
    inputs, liveness = Inputs(Facts(general=general, doubts=doubts), names, values), Liveness(definition)

    def run(flow: Flow, stores: Stores, external: External) -> None:
        def on_return(value: Value) -> NoReturn:
            results.leave(frame, value)

        frame = Frame(flow, stores, external, liveness, inputs.unread(), on_return)
        statements.execute_all(definition.body, frame)
        on_return(None)

    try:
        return _evaluate(inputs, function, definition.lineno, run)
    except (Refusal, Invalid, _ReadOnly, RecursionError) as error:
        return _in_python(inputs, len(definition.body), _refused(error, inputs))


def capture_site(
    function: types.FunctionType, position: Position, values: Sequence[Any], *, general: bool, doubts: frozenset[str]
) -> Captured:
    """As many statements as possible. The region's value is the answer that the site gives."""
    count = len(position.statements)
    for number, statement in enumerate(position.statements if position.exposed else ()):
        if assigned_names([statement]) & position.exposed:  # Python must see that assignment at once
            count = number + (not hasattr(statement, "body"))
            break
    inputs = Inputs(Facts(general=general), position.names, values)
    stopped = _Stopped(0, Refusal("it assigns a name that a handler or a closure reads", array_work=False), False)
    stopped.refusal.nesting = [position.statements[0]]
    while count:
        inputs.release()
        inputs = Inputs(Facts(general=general, doubts=doubts), position.names, values)
        try:
            captured = _evaluate(inputs, function, position.statements[0].lineno, _site_run(inputs, position, count))
        except _Stopped as error:
            stopped, count = _Stopped(error.count, error.refusal, error.wasted), error.count
        except _ReadOnly as error:
            return _in_python(inputs, count, _refused(error, inputs))
        else:
            captured.count = count
            return captured
    return _in_python(inputs, 1, stopped.refusal, stopped.wasted)


def _site_run(inputs: Inputs, position: Position, count: int) -> Callable[[Flow, Stores, External], None]:
    def run(flow: Flow, stores: Stores, external: External) -> None:
        def answer(action: int, names: Sequence[str] | None) -> NoReturn:
            results.leave(frame, (action, tuple(frame.names.get(name, UNBOUND) for name in names or ())))

        def on_return(value: Value) -> NoReturn:
            results.leave(frame, (RETURN, value))

        frame = Frame(flow, stores, external, position.liveness, inputs.unread(), on_return)
        frame.loops.append(
            (lambda: answer(BREAK, position.names_on_break), lambda: answer(CONTINUE, position.names_on_continue))
        )
        end: int | None = None
        begun: list[int] = []  # the length of the graph before each statement

        def each_statement() -> Iterator[ast.stmt]:
            for statement in position.statements[:count]:
                begun.append(len(flow.graph.body))
                yield statement

        def hand_over() -> None:
            nonlocal end
            names = position.names_at(count)
            try:
                answer(count, names)
            except Refusal:  # Python has to run the statement that made such a value, so go back to that one
                kept = {name for name in names if not results.can_leave(frame, frame.names.get(name))}
                makers = [k for k in range(count) if kept & assigned_names([position.statements[k]])]
                if makers and makers[-1] + 1 < count:
                    end, begun[makers[-1] + 1 :] = begun[makers[-1] + 1], []
                raise

        try:
            statements.execute_all(each_statement(), frame)
            hand_over()
        except (Refusal, Invalid, RecursionError) as error:
            raise _Stopped(
                len(begun) - 1, _refused(error, inputs), _has_work(flow.graph.body[begun[-1] : end])
            ) from None

    return run
