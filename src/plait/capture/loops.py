"""Executes `for` and `while`. Trip counts known only at run time stay loops, and only short ones unroll."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from plait.capture import containers, expressions
from plait.capture.flow import Join, State
from plait.capture.frame import Frame
from plait.capture.statements import changed_names, execute, execute_all
from plait.graph.errors import Refusal
from plait.ir import statement as ir
from plait.ir.expression import Expr

_UNROLLED_TRIPS = 4


@execute.register
def _break(statement: ast.Break, frame: Frame) -> None:
    frame.loops[-1][0]()


@execute.register
def _continue(statement: ast.Continue, frame: Frame) -> None:
    frame.loops[-1][1]()


class _LoopRun:
    """One `for` or `while` statement: its trips, its `else` clause and the place where `break` lands."""

    def __init__(self, statement: ast.For | ast.While, frame: Frame, end: Join) -> None:
        self.statement, self.frame, self.end, self.before = statement, frame, end, dict(frame.names)
        self.has_trips = False  # whether the body can be reached
        self.carried = changed_names(frame, statement, frame.liveness.loop_head(statement))
        self.lasting = changed_names(frame, statement, frame.liveness.after(statement))

    def trip(self, state: State, begin: Callable[[], object]) -> State:
        frame, flow = self.frame, self.frame.flow
        frame.names = self.before | state
        begin()
        self.has_trips = True

        def body(next_trip: Join) -> State:
            frame.loops.append(
                (
                    lambda: flow.jump(self.end, frame.state(self.lasting)),
                    lambda: flow.jump(next_trip, frame.state(self.carried)),
                )
            )
            try:
                execute_all(self.statement.body, frame)
            finally:
                frame.loops.pop()
            return frame.state(self.carried)

        return flow.block(body)

    def finish(self, state: State) -> State:
        self.frame.names = self.before | state
        execute_all(self.statement.orelse, self.frame)
        return self.frame.state(self.lasting)


def _run_loop(statement: ast.For | ast.While, frame: Frame, run: Callable[[_LoopRun], State]) -> None:
    before = dict(frame.names)
    loop: _LoopRun | None = None

    def run_until(end: Join) -> State:
        nonlocal loop
        return run(loop := _LoopRun(statement, frame, end))

    frame.flow.loop_depth += 1
    try:
        frame.names = before | frame.flow.block(run_until)
    finally:
        frame.flow.loop_depth -= 1
        if loop is not None and loop.has_trips:
            _refuse_polling(statement, frame)


def _exit_flags(loop: ast.For | ast.While) -> Iterator[ast.expr]:
    """What the loop tests as in `while self.running` or `if stop: break`."""
    tests = [node.test for node in ast.walk(loop) if isinstance(node, ast.If) and type(node.body[-1]) is ast.Break]
    if isinstance(loop, ast.While):
        tests += loop.test.values if isinstance(loop.test, ast.BoolOp) else [loop.test]
    return (test.operand if isinstance(test, ast.UnaryOp) else test for test in tests)


def _refuse_polling(loop: ast.For | ast.While, frame: Frame) -> None:
    """A region reads outside values once, so it would never see a thread or a signal handler ask it to stop."""
    for flag in _exit_flags(loop):
        match flag:
            case ast.Name(name) if name not in frame.liveness.locals:
                label = "closure" if name in frame.function.object.__code__.co_freevars else name
            case ast.Attribute(_, label) | ast.Subscript(_, ast.Constant(str(label))):
                pass
            case _:
                continue
        bools = (guard.path for guard in frame.inputs.guards.values() if type(guard.expected) is bool)
        is_outside = any(path.step != "argument" and path.label == label for path in bools)
        if is_outside and not any(place.key == label for place in frame.stores.places.values()):
            raise Refusal(f"the loop waits for something else to change {ast.unparse(flag)}", array_work=False)


def _is_worth_unrolling(statement: ast.For, count: Expr, frame: Frame) -> bool:
    """Unrolling pays through constant indices, so not for a body that only repeats, or that searches."""
    names = {node.id for node in ast.walk(statement.target) if isinstance(node, ast.Name)}
    is_indexed = not names.isdisjoint(frame.liveness.before(statement.body[0]))
    searches = any(isinstance(node, ast.While) for node in ast.walk(statement))
    return count.is_constant and count.value <= (_UNROLLED_TRIPS if is_indexed and not searches else 1)


@execute.register
def _for(statement: ast.For, frame: Frame) -> None:
    items = containers.items_of(frame, expressions.evaluate(statement.iter, frame))

    def run(loop: _LoopRun) -> State:
        def trip(state: State, position: Expr) -> State:
            return loop.trip(
                state, lambda: expressions.unpack(statement.target, items.item(position), frame, frame.bind)
            )

        state = frame.state(loop.carried)
        if items.unrolled or _is_worth_unrolling(statement, items.count, frame):
            for position in containers.positions(frame, items):
                state = trip(state, position)
            return loop.finish(state)
        name = statement.target.id if isinstance(statement.target, ast.Name) else "trip"
        return loop.finish(frame.flow.counted_loop(state, items, name, trip))

    _run_loop(statement, frame, run)


@execute.register
def _while(statement: ast.While, frame: Frame) -> None:
    def run(loop: _LoopRun) -> State:
        def test() -> None:
            frame.statement_since = frame.flow.certain_since
            goes_on = expressions.condition(statement.test, frame)
            tested = dict(frame.names)
            frame.flow.branch(goes_on, dict, lambda: frame.flow.jump(loop.end, loop.finish(tested)))
            frame.names = tested

        return frame.flow.loop(frame.state(loop.carried), lambda: ir.Loop([]), lambda state, _: loop.trip(state, test))

    _run_loop(statement, frame, run)
