"""Run-time control flow: branches, joins and loops, with the values that they carry."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from plait.capture.choices import eithers_in, select_states, with_choice, without_tag
from plait.capture.merging import Home, Moves, Place, home_for
from plait.capture.objects import Either
from plait.graph.builder import Failure, Graph, WrongGuess
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Items, Scalar, Value
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.expression import ZERO, Expr, serials

State = dict[str, Value]
_MOST_ROUNDS = 10
_MOST_COMBINATIONS = 64


class Terminated(Exception):
    """The path being evaluated has jumped, returned or raised."""


class Join:
    """A point that several paths reach, each with its own state."""

    def __init__(self) -> None:
        self.scope = next(serials)
        self.arrivals: list[tuple[ir.Body, State, int]] = []


class Flow:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._joins: list[Join] = []
        self._scopes: list[int] = []
        self.loop_depth = 0
        self.stored: State = {}  # what outside objects have been assigned; every path carries it beside its own state
        graph.certain_since = lambda: self.certain_since

    @property
    def certain_since(self) -> int:
        """Whether the code here runs once for each time that something was made: true for later serials."""
        return max([-1, *self._scopes, *(serial for join in self._joins for _, _, serial in join.arrivals)])

    def _resume(self, state: State) -> State:
        """Goes on from a state that a path has carried, and returns its own part."""
        self.stored = {name: state[name] for name in self.stored}
        return {name: value for name, value in state.items() if name not in self.stored}

    def fail(self, error: Exception) -> NoReturn:
        self.graph.emit(ir.Return((), self.graph.failure(error), fails=True))
        raise Terminated

    def jump(self, join: Join, state: State) -> NoReturn:
        join.arrivals.append((self.graph.body, state | self.stored, next(serials)))
        raise Terminated

    @contextmanager
    def _path(self, body: ir.Body, scope: int) -> Iterator[None]:
        """Code that may run or not, so that an error in it is an exit and not the end of capture."""
        self._scopes.append(scope)
        try:
            with self.graph.inside(body), suppress(Terminated):
                try:
                    yield
                except Invalid as invalid:
                    self.fail(invalid.error)
        finally:
            self._scopes.pop()

    def _merge(self, scope: int, paths: Sequence[tuple[ir.Body, State]], statement: ir.Statement) -> State:
        graph = self.graph
        homes = {
            name: home_for(_place(graph, scope, name), [state[name] for _, state in paths]) for name in paths[0][1]
        }
        for body, state in paths:
            moves = Moves()
            if not all(home.accept(state[name], moves) for name, home in homes.items()):
                raise Refusal("the types of a variable cannot be reconciled")
            for home in homes.values():
                home.bind_the_rest(moves)
            with graph.inside(body):
                moves.emit(graph, scope)
        graph.emit(statement)
        return self._resume(_read(homes))

    def block(self, run: Callable[[Join], State]) -> State:
        """Runs code that may jump to its own end, and returns the state there."""
        join, body = Join(), ir.Body()
        self._joins.append(join)
        try:
            with self.graph.inside(body), suppress(Terminated):
                try:
                    self.jump(join, run(join))
                except Invalid as invalid:
                    if self.certain_since < 0:
                        raise
                    self.fail(invalid.error)
        finally:
            self._joins.pop()
        paths = [(arrived, state) for arrived, state, _ in join.arrivals]
        if not paths:
            self._splice(body)
            raise Terminated
        if len(paths) == 1 and paths[0][0] is body:
            self.graph.body += body
            return self._resume(paths[0][1])
        merged = self._merge(join.scope, paths, ir.Block(body, join.scope))
        for arrived, _ in paths:
            if arrived is not body:
                arrived.append(ir.Jump(join.scope))
        return merged

    def _splice(self, body: ir.Body) -> None:
        """Continues the current body with another, which may end in a jump that is still to be written."""
        self.graph.body += body
        for join in self._joins:
            join.arrivals = [(self.graph.body if at is body else at, *rest) for at, *rest in join.arrivals]  # type: ignore[misc]

    def branch(self, condition: Expr, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
        known = self.graph.facts.known(condition)
        if known is not None:
            return then() if known else otherwise()
        scope, location, stored = next(serials), self.graph.location, self.stored
        statement = ir.If(condition, [], [])
        paths: list[tuple[ir.Body, State]] = []
        for body, run in ((statement.then, then), (statement.otherwise, otherwise)):
            with self._path(body, scope):
                self.stored = stored
                paths.append((body, run() | self.stored))
        self.graph.location = location
        if len(paths) == 2:
            chosen = (
                None if statement.then or statement.otherwise else select_states(condition, paths[0][1], paths[1][1])
            )
            if chosen is None:
                return self._merge(scope, paths, statement)
            return self._resume(
                {name: value if value is paths[0][1][name] else self._named(value) for name, value in chosen.items()}
            )
        if not paths:
            self.graph.emit(statement)
            raise Terminated
        body, state = paths[0]
        self.graph.emit(
            ir.If(~condition, statement.otherwise) if body is statement.then else ir.If(condition, statement.then)
        )
        self.graph.body += body
        return self._resume(state)

    def _named(self, value: Value) -> Value:
        """Keeps chains of selections shallow."""
        if isinstance(value, Either):
            held = {
                each.expression: self.graph.let(each.expression)
                for each in value.alternatives
                if isinstance(each, Scalar)
            }
            options = (Scalar(held[o.expression], o.python) if isinstance(o, Scalar) else o for o in value.alternatives)
            return Either(self.graph.let(value.tag), tuple(options))
        return Scalar(self.graph.let(value.expression), value.python) if isinstance(value, Scalar) else value

    def choose(self, condition: Expr, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        name = self.graph.label
        return self.branch(condition, lambda: {name: then()}, lambda: {name: otherwise()})[name]

    def dispatch(self, operation: Callable[..., Value], *operands: Value) -> Value:
        """Applies the operation to whichever alternative each operand has."""
        either = next((operand for operand in operands if isinstance(operand, Either)), None)
        if either is None:
            return operation(*operands)

        def from_position(position: int) -> Value:
            def this() -> Value:
                return self.dispatch(
                    operation, *(either.alternatives[position] if o is either else o for o in operands)
                )

            if position == len(either.alternatives) - 1:
                return this()
            return self.choose(index.equal(either.tag, position), this, lambda: from_position(position + 1))

        return without_tag(from_position(0), either)

    def dispatch_within(self, operation: Callable[..., Value], *operands: Value) -> Value:
        """Like `dispatch`, for an operation that reads all that is inside tuples, lists and slices."""
        eithers = dict.fromkeys(eithers_in(operands))
        if not eithers:
            return operation(*operands)
        if math.prod(len(each.alternatives) for each in eithers) > _MOST_COMBINATIONS:
            raise Refusal("too many of these values have a type that depends on the path taken")
        either = next(iter(eithers))
        return self.dispatch(lambda one: self.dispatch_within(operation, *with_choice(operands, either, one)), either)

    def counted_loop(self, entry: State, items: Items, name: str, trip: Callable[[State, Expr], State]) -> State:
        def make() -> ir.For:
            return ir.For([], index.axis(items.count, name), ZERO, items.count, independent=items.parallel)

        return self.loop(entry, make, lambda state, made: trip(state, made.variable))

    def loop(self, entry: State, make: Callable[[], ir.For | ir.Loop], trip: Callable[[State, Any], State]) -> State:
        """Evaluates a trip again and again, until the homes of the carried values take what it hands back."""
        graph, scope, location = self.graph, next(serials), self.graph.location
        entry = entry | self.stored
        seen = {name: [value] for name, value in entry.items()}
        marks = len(graph.body), len(graph.exits), [len(join.arrivals) for join in self._joins]
        for _ in range(_MOST_ROUNDS):
            homes = {name: home_for(_place(graph, scope, name), values) for name, values in seen.items()}
            moves, statement, misfits = Moves(), make(), list[str]()
            for name, home in homes.items():
                home.accept(entry[name], moves)
                home.bind_the_rest(moves)
            moves.emit(graph, scope)
            inner_scope = next(serials)
            with self._path(statement.body, inner_scope):
                state, moves = trip(self._resume(_read(homes)), statement) | self.stored, Moves()
                misfits = [name for name, home in homes.items() if not home.accept(state[name], moves)]
                moves.emit(graph, inner_scope)
            graph.location = location
            if not misfits:
                graph.emit(statement)
                if isinstance(statement, ir.Loop):
                    raise Terminated
                return self._resume(_read(homes))
            for name in misfits:
                seen[name].append(state[name])
            del graph.body[marks[0] :]
            graph.exits[marks[1] :] = [  # a placeholder before the loop may have been filled with checks
                each if isinstance(each, Failure | WrongGuess) else None for each in graph.exits[marks[1] :]
            ]
            for join, count in zip(self._joins, marks[2]):
                del join.arrivals[count:]
        raise Refusal(f"the type of {misfits[0]} keeps changing in a loop")


def _place(graph: Graph, scope: int, name: str) -> Place:
    return Place(graph, scope, name.partition(".")[0])  # a label is a key in states too, so it has no dot


def _read(homes: dict[str, Home]) -> State:
    return {name: home.read() for name, home in homes.items()}
