"""The graph builder: the primitives in which the library defines every operation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from plait.graph.errors import Invalid, Refusal
from plait.graph.facts import LARGEST_EXTENT, Facts
from plait.graph.placeholders import Placeholder, broken_assumptions, filled_in
from plait.graph.values import Array, Scalar, Value, python_number
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.aliasing import exits_after_visible_writes
from plait.ir.buffer import Buffer, Shape
from plait.ir.combiner import ANY, Combiner
from plait.ir.expression import FALSE, INT64, TRUE, ZERO, DType, Expr, Variable, constant, node, serials
from plait.ir.rewrite import Substitution, substitute

MOST_STATEMENTS = 20_000
DEEPEST_SCALAR = 16  # a longer chain of scalar operations gets a name, which keeps recursion shallow
_SPELLED_OUT = 4  # how many definitions deep two arrays are compared

Element = Callable[..., Expr]
Extent = Expr | Element


@dataclass(frozen=True)
class Failure:
    """An exit that raises. With no error, compiled code cannot go on and Python takes over if it still can."""

    error: Exception | None
    location: ir.Location


@dataclass(frozen=True)
class WrongGuess:
    """An exit before any visible write, after which a variant that doubts this kind of guess runs the call."""

    kind: str


@dataclass(frozen=True)
class Moment:
    serial: int
    writes: int


class Graph:
    def __init__(self, facts: Facts, location: ir.Location) -> None:
        self.facts, self.location = facts, location
        self.body: ir.Body = []
        self.exits: list[object] = [None]  # status 0 is how a chunk says that it finished
        self.label = "t"  # names new buffers after the variable being assigned
        self.statement_count = 0
        self._axes: dict[tuple[int, Expr], Variable] = {}
        self._definitions: dict[Buffer, Element] = {}
        self._derived: dict[Expr, Value] = {}
        self._filling: Placeholder | None = None
        self._origins: dict[Buffer, tuple[ir.Store, Moment]] = {}
        self._writes = 0
        self._outer_bodies: list[ir.Body] = []
        self.start = self.placeholder()
        self.certain_since: Callable[[], int] = lambda: -1  # capture knows which objects may still be changed
        self.call: Callable[..., Value]  # capture sets it, for the definitions that take a user's function
        self.notes: dict[object, Any] = {}  # what the library has learnt about buffers

    def placeholder(self) -> Placeholder:
        """Marks this place."""
        if self._filling is not None:
            return self._filling
        self.body.append(placeholder := Placeholder(self.location, self.label))
        return placeholder

    @contextmanager
    def at(self, placeholder: Placeholder) -> Iterator[None]:
        """Statements made inside go to the end of the placeholder."""
        known, here = (self._definitions, self._derived), (self._filling, serials.counter, self.location, self.label)
        self._filling, serials.counter, self.location, self.label = (
            placeholder,
            placeholder.counter,
            placeholder.location,
            placeholder.name,
        )
        try:
            with self.inside(placeholder.body):
                yield
        finally:
            self._filling, serials.counter, self.location, self.label = here
            self._definitions, self._derived = known

    def guess(self, kind: str, condition: Callable[[], Expr], *, harmless: bool = False) -> bool:
        """Assumes something about data that nearly always holds, unless it has been wrong before.

        If what follows is `harmless` even when the guess is wrong, the test can share its loops.
        """
        if kind in self.facts.doubts:
            return False
        if (test := condition()) is not TRUE:
            self.emit(ir.Check(test, self.add_exit(WrongGuess(kind)), deferrable=harmless))
        return True

    def remember(self, key: object, thing: object) -> None:
        """A note that holds only in the rest of this branch or loop."""
        self.notes[key] = thing, self.body

    def recall(self, key: object) -> Any:
        thing, body = self.notes.get(key, (None, None))
        return thing if any(body is each for each in (*self._outer_bodies, self.body)) else None

    def now(self) -> Moment:
        return Moment(next(serials), self._writes)

    def is_unchanged_since(self, moment: Moment) -> bool:
        """Whether what could be computed then can be computed here instead, and no more often."""
        return moment.writes == self._writes and moment.serial > self.certain_since()

    def origin(self, buffer: Buffer) -> ir.Store | None:
        """The store that defined the buffer, if it would give the same here."""
        store, moment = self._origins.get(buffer, (None, None))
        return store if moment is not None and self.is_unchanged_since(moment) else None

    def finish(self, program: ir.Program) -> None:
        """Fills in the placeholders. If an assumption has turned out false, the facts now rule it out and are stale."""
        facts, (is_betrayed, wrong) = self.facts, broken_assumptions(program)
        program.body = filled_in(program.body)
        guesses = {number: each.kind for number, each in enumerate(self.exits) if isinstance(each, WrongGuess)}
        if guesses:
            wrong.update(guesses[number] for number in guesses.keys() & exits_after_visible_writes(program))
        if wrong or (is_betrayed and facts.trusting):
            facts.doubts, facts.trusting, facts.stale = facts.doubts | wrong, facts.trusting and not is_betrayed, True

    def emit(self, statement: ir.Statement) -> None:
        self.statement_count += 1
        if self.statement_count > MOST_STATEMENTS:
            raise Refusal(f"the code unrolls to more than {MOST_STATEMENTS} operations")
        if isinstance(statement, ir.Store) and statement.defines:
            if self._filling is None:  # a placeholder may lie before writes that have been made since
                self._origins[statement.buffers[0]] = statement, self.now()
        elif statement.written() or isinstance(statement, ir.Bind):
            self._writes += self._filling is None  # a placeholder writes only what it has made
            for buffer in statement.written():
                self._origins.pop(buffer, None)
            if isinstance(statement, ir.Store):
                self._forget()
        statement.lines = () if self._filling is self.start else (self.location,)  # checks of inputs are no line's
        self.body.append(statement)

    @contextmanager
    def inside(self, body: ir.Body) -> Iterator[None]:
        self._outer_bodies.append(self.body)
        self.body = body
        self._forget()
        try:
            yield
        finally:
            self.body = self._outer_bodies.pop()
            self._forget()

    def _forget(self) -> None:
        self._definitions, self._derived = {}, {}

    def once(self, array: Array, derive: Callable[[], Value]) -> Value:
        """What `derive` gave for an equal array, if nothing has been written since: equal masks share their count."""
        key = array.at(*self.axes(array.shape))
        for _ in range(_SPELLED_OUT):
            key = Substitution(loads=self._definitions)(key)
        key = node("elements", key.dtype, (key, *array.shape))
        if key not in self._derived:
            self._derived[key] = derive()
        return self._derived[key]

    @contextmanager
    def loop(self, count: Expr, *, generated: bool = False) -> Iterator[Variable]:
        """Statements made inside run for each index in turn. A `generated` loop is left as it is written."""
        loop = ir.For([], index.axis(count), ZERO, count, generated=generated)
        with self.inside(loop.body):
            yield loop.variable
        self.emit(loop)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """Statements made inside run only if the condition holds."""
        choice = ir.If(condition, [])
        with self.inside(self.body if condition is TRUE else choice.then):
            yield
        if choice.then and condition is not FALSE:
            self.emit(choice)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Expr]) -> Iterator[None]:
        """Statements made inside run again and again. So do those that `condition` makes, before them."""
        loop, label = ir.Loop([], generated=True), next(serials)
        with self.inside(loop.body):
            self.emit(ir.If(~condition(), [ir.Jump(label)]))
            yield
        self.emit(ir.Block([loop], label))

    def add_exit(self, description: object) -> int:
        self.exits.append(description)
        return len(self.exits) - 1

    def failure(self, error: Exception | None) -> int:
        return self.add_exit(Failure(error, self.location))

    def check(self, condition: Expr, error: Exception | None) -> None:
        """Raises `error` unless the condition holds. With None, leaves the region to Python instead."""
        condition = self.facts.simplified(condition)
        holds = self.facts.decide(condition)
        if holds is None:
            self.emit(ir.Check(condition, self.failure(error)))
        elif not holds:
            raise Invalid(error) if error else Refusal("a number is beyond what 64 bits hold")

    def check_each(self, shape: Shape, condition: Element, error: Exception) -> None:
        """Raises `error` unless the condition holds at every index. What follows must be safe even if it does not."""
        if condition(*self.axes(shape)) is not TRUE:
            if shape:
                failed = self.let(self.reduce((), shape, lambda *at: ~condition(*at), ANY).at())
                self.emit(ir.Check(~failed, self.failure(error), deferrable=True))
            else:
                self.check(self.let(condition()), error)

    def let(self, value: Expr, *, extent: bool = False) -> Expr:
        """The value as it is now, whatever is written later. An `extent` is known not to be negative."""
        if not value.buffers and value.depth < DEEPEST_SCALAR and not extent:
            return value
        variable = Variable(self.label, value.dtype, *((ZERO, constant(LARGEST_EXTENT)) if extent else ()))
        self.emit(ir.Let(variable, value))
        return variable

    def scalar(self, value: Expr) -> Scalar:
        return Scalar(self.let(value))

    def number(self, value: Expr) -> Value:
        """A Python bool, int or float."""
        return python_number(self.let(value))

    def result(self, array: Array) -> Value:
        """What NumPy returns for a computed array: a scalar if it has no axes."""
        return array if array.shape else self.scalar(array.at())

    def axes(self, extents: Sequence[Expr]) -> tuple[Variable, ...]:
        """Operations of one shape share their axes, so that fusing them needs no substitution."""
        for key in enumerate(extents):
            if key not in self._axes:
                self._axes[key] = index.axis(key[1], "ijklmnop"[key[0] % 8])
        return tuple(self._axes[key] for key in enumerate(extents))

    def empty(self, shape: Sequence[Expr], dtype: DType, order: Sequence[int] | None = None) -> Array:
        buffer = Buffer(self.label, dtype, shape, order)
        self.emit(ir.Declare(buffer))
        return Array(buffer, buffer.shape)

    def define(self, shape: Sequence[Expr], element: Element, order: Sequence[int] | None = None) -> Array:
        """A new array with `element(*indices)` at each index."""
        axes = self.axes(shape)
        value = element(*axes)
        array = self.empty(shape, value.dtype, order)
        self.emit(ir.Store((array.buffer,), array.locate(axes), (value,), None, axes, array.shape, defines=True))
        self._definitions[array.buffer] = lambda *at: substitute(value, dict(zip(axes, at)))
        return array

    def reduce_tuple(
        self,
        shape: Sequence[Expr],
        over: Sequence[Extent],
        elements: Callable[..., tuple[Expr, ...]],
        combiner: Combiner,
        order: Sequence[int] | None = None,
    ) -> list[Array]:
        """Combines `elements(*indices, *reduced)` over the extents `over`, which may be functions of the indices."""
        outer = self.axes(shape)
        extents = (*shape, *(extent if isinstance(extent, Expr) else extent(*outer) for extent in over))
        axes = self.axes(extents)
        values = elements(*axes)
        arrays = [self.empty(shape, value.dtype, order) for value in values]
        buffers = tuple(array.buffer for array in arrays)
        self.emit(ir.Store(buffers, arrays[0].locate(outer), values, combiner, axes, extents, defines=True))
        return arrays

    def reduce(
        self,
        shape: Sequence[Expr],
        over: Sequence[Extent],
        element: Element,
        combiner: Combiner,
        order: Sequence[int] | None = None,
    ) -> Array:
        return self.reduce_tuple(shape, over, lambda *at: (element(*at),), combiner, order)[0]

    def write(
        self,
        target: Array,
        shape: Sequence[Expr],
        element: Element,
        place: Callable[..., Sequence[Expr]] | None = None,
        combiner: Combiner | None = None,
        where: Element = lambda *at: TRUE,
    ) -> None:
        """target[place(*indices)] = element(*indices) over `shape`, or combined with what is there.

        All elements are computed before any is stored, as in NumPy. Where places repeat, the last one wins.
        """
        if not target.writeable:
            raise Invalid(ValueError("assignment destination is read-only"))
        axes = self.axes(shape)
        parts = [element(*axes), where(*axes), *target.locate(place(*axes) if place else axes)]
        if shape:  # fusion removes these copies again wherever the target cannot overlap their source
            order = target.order() if target.shape == tuple(shape) else None
            parts = [self._snapshot(shape, part, order) for part in parts]
        if parts[1] is not FALSE:
            store = ir.Store((target.buffer,), tuple(parts[2:]), (parts[0],), combiner, axes, tuple(shape), parts[1])
            store.scattered = place is not None
            self.emit(store)

    def _snapshot(self, shape: Sequence[Expr], value: Expr, order: Sequence[int] | None) -> Expr:
        return self.define(shape, lambda *_: value, order).at(*self.axes(shape)) if value.buffers else value

    def static(self, value: Value, purpose: str) -> Value:
        """A value with its run-time integers pinned to what they are in this call."""
        if isinstance(value, tuple | list):
            return tuple(self.static(item, purpose) for item in value)
        if not isinstance(value, Scalar | Array):
            return value
        if isinstance(value, Scalar) and value.expression.is_constant:
            return value.type(value.expression.value)
        pinned = self.facts.pin(value.expression) if isinstance(value, Scalar) and value.dtype == INT64 else None
        if pinned is None:
            raise Refusal(f"{purpose} depends on data")
        return pinned

    def decide(self, condition: Expr, purpose: str) -> bool:
        answer = self.facts.decide(condition)
        if answer is None:
            raise Refusal(f"{purpose} depends on data")
        return answer
