"""Statements. The tensor graph and the loop IR share them: a graph's stores have axes, and lowering turns those
axes into loops. Statements run in order, and control flow is structured: a `Jump` only leaves an enclosing `Block`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from plait.ir.buffer import Buffer, Shape
from plait.ir.combiner import Combiner
from plait.ir.expression import TRUE, ZERO, Expr, Variable, walk

THREAD_COUNT = Variable("threads")  # bound at the entry of every plan


class Location(NamedTuple):
    file: str
    line: int


@dataclass(eq=False)
class Statement:
    lines: tuple[Location, ...] = field(default=(), kw_only=True)

    def expressions(self) -> tuple[Expr, ...]:
        """What this statement itself evaluates, without its blocks."""
        return ()

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Statement:
        return self

    def map_buffers(self, change: Callable[[Buffer], Buffer]) -> Statement:
        """Changes the buffers that it writes or handles."""
        return self

    def blocks(self) -> tuple[list[Statement], ...]:
        return ()

    def map_blocks(self, change: Callable[[list[Statement]], list[Statement]]) -> Statement:
        return self

    def written(self) -> tuple[Buffer, ...]:
        return ()

    def handled(self) -> tuple[Buffer, ...]:
        """Buffers used as a whole rather than element by element; they must really exist in memory."""
        return ()


Body = list[Statement]


@dataclass(eq=False)
class Declare(Statement):
    """Gives a local buffer memory that nothing else refers to, with unspecified contents."""

    buffer: Buffer

    def expressions(self) -> tuple[Expr, ...]:
        return self.buffer.shape


@dataclass(eq=False)
class Free(Statement):
    buffer: Buffer


@dataclass(eq=False)
class Let(Statement):
    variable: Variable
    value: Expr

    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Statement:
        return replace(self, value=change(self.value))


@dataclass(eq=False)
class Store(Statement):
    """buffers[indices] = values at each point of the axes where `where` holds, or combined with what is there.

    An extent may depend on earlier axes and on loaded data. A store that `defines` gives every element of new
    buffers its first value; with a combiner, that is a reduction over the axes missing from `indices`. Only a
    combiner with a tuple state has several buffers. Only a `scattered` store may reach an element twice otherwise,
    and it does so in row-major order.
    """

    buffers: tuple[Buffer, ...]
    indices: Shape
    values: tuple[Expr, ...]
    combiner: Combiner | None = None
    axes: tuple[Variable, ...] = ()
    extents: Shape = ()
    where: Expr = TRUE
    defines: bool = False
    scattered: bool = False

    def expressions(self) -> tuple[Expr, ...]:
        return (*self.values, *self.indices, *self.extents, self.where)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Store:
        indices, values, extents = (tuple(map(change, part)) for part in (self.indices, self.values, self.extents))
        return Store(
            self.buffers, indices, values, self.combiner, self.axes, extents, change(self.where), self.defines,
            self.scattered, lines=self.lines,
        )  # fmt: skip

    def map_buffers(self, change: Callable[[Buffer], Buffer]) -> Statement:
        buffers = tuple(map(change, self.buffers))
        return self if buffers == self.buffers else replace(self, buffers=buffers)

    def written(self) -> tuple[Buffer, ...]:
        return self.buffers


@dataclass(eq=False)
class Compact(Statement):
    """Lists where a mask is true, in row-major order: one buffer of positions for each of the mask's axes."""

    positions: tuple[Buffer, ...]
    mask: Buffer

    def map_buffers(self, change: Callable[[Buffer], Buffer]) -> Statement:
        return replace(self, positions=tuple(map(change, self.positions)), mask=change(self.mask))

    def written(self) -> tuple[Buffer, ...]:
        return self.positions

    def handled(self) -> tuple[Buffer, ...]:
        return (self.mask,)


@dataclass(eq=False)
class Check(Statement):
    """Leaves by an exit without outputs unless the condition holds.

    What follows a `deferrable` check is safe even if it fails, so it need only come before the next visible write.
    """

    condition: Expr
    exit: int
    deferrable: bool = False

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Statement:
        return replace(self, condition=change(self.condition))


@dataclass(eq=False)
class Prefetch(Statement):
    """Asks for the cache line at an offset in bytes, which may lie outside the buffer."""

    buffer: Buffer
    offset: Expr

    def expressions(self) -> tuple[Expr, ...]:
        return (self.offset,)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Statement:
        return replace(self, offset=change(self.offset))


class Window(NamedTuple):
    """A strided view of a buffer, as NumPy would hold it. Offset and strides are in bytes."""

    buffer: Buffer
    offset: Expr
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, buffer: Buffer) -> Window:
        """All of the buffer."""
        return cls(buffer, ZERO, buffer.shape, buffer.strides)

    @property
    def is_whole(self) -> bool:
        return self == Window.of(self.buffer)

    def expressions(self) -> tuple[Expr, ...]:
        return (self.offset, *self.shape, *self.strides)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Window:
        return Window(
            self.buffer, change(self.offset), tuple(map(change, self.shape)), tuple(map(change, self.strides))
        )


@dataclass(eq=False)
class _WindowStatement(Statement):
    operands: tuple[Any, ...]

    def expressions(self) -> tuple[Expr, ...]:
        parts = (operand.expressions() if isinstance(operand, Window) else (operand,) for operand in self.operands)
        return tuple(expression for part in parts for expression in part)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Statement:
        operands = (
            item.map_expressions(change) if isinstance(item, Window) else change(item) for item in self.operands
        )
        return replace(self, operands=tuple(operands))

    def map_buffers(self, change: Callable[[Buffer], Buffer]) -> Statement:
        operands = (
            item._replace(buffer=change(item.buffer)) if isinstance(item, Window) else item for item in self.operands
        )
        return replace(self, operands=tuple(operands))

    def handled(self) -> tuple[Buffer, ...]:
        return tuple(operand.buffer for operand in self.operands if isinstance(operand, Window))


@dataclass(eq=False)
class Return(_WindowStatement):
    """Leaves the plan by an exit; the operands are scalars and windows. It `fails` if it only reports an error."""

    exit: int
    fails: bool = False


@dataclass(eq=False)
class Print(_WindowStatement):
    """Hands scalars to Python to print, and leaves by the exit if that raises."""

    exit: int


@dataclass(eq=False)
class Bind(_WindowStatement):
    """Points references at the operand windows, all at once. Buffers made after serial `scope` are dead after it."""

    references: tuple[Buffer, ...]
    scope: int

    def outlives(self, buffer: Buffer) -> bool:
        return buffer.kind == "input" or buffer.serial < self.scope

    def handled(self) -> tuple[Buffer, ...]:
        return (*super().handled(), *self.references)


@dataclass(eq=False)
class MatrixProduct(_WindowStatement):
    """The product of the first two operand windows into the third, by NumPy's own BLAS."""

    def written(self) -> tuple[Buffer, ...]:
        return (self.operands[2].buffer,)


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    then: Body
    otherwise: Body = field(default_factory=list)

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Statement:
        return replace(self, condition=change(self.condition))

    def blocks(self) -> tuple[Body, ...]:
        return self.then, self.otherwise

    def map_blocks(self, change: Callable[[Body], Body]) -> Statement:
        return replace(self, then=change(self.then), otherwise=change(self.otherwise))


@dataclass(eq=False)
class _Nest(Statement):
    body: Body

    def blocks(self) -> tuple[Body, ...]:
        return (self.body,)

    def map_blocks(self, change: Callable[[Body], Body]) -> Statement:
        return replace(self, body=change(self.body))


@dataclass(eq=False)
class Block(_Nest):
    label: int


@dataclass(eq=False)
class Jump(Statement):
    """Goes on after the enclosing block with this label."""

    label: int


@dataclass(eq=False)
class Loop(_Nest):
    """Repeats until a jump or an exit. One that is `generated` is sure to end."""

    generated: bool = False


@dataclass(eq=False)
class For(_Nest):
    """Runs `variable` from `start` up to `stop`.

    `independent` says that trips may run in any order, apart from stores with a combiner. `generated` tells loops
    made from axes from the user's own. `across` asks for vectors across this loop, although it holds other loops.
    The schedule sets `lanes`, `tail` (the lanes of the loop for what is left over, 0 where the split is
    divisible) and `work`, which marks a loop over chunks for the thread pool and estimates its instructions.
    With `repeats`, a tail that has room steps back and does some trips twice rather than use a mask.
    A loop over one piece of another, cut at multiples of 64, has that one's extent as `whole`.
    """

    variable: Variable
    start: Expr
    stop: Expr
    independent: bool = False
    generated: bool = False
    across: bool = False
    lanes: int = 1
    tail: int = 0
    repeats: bool = False
    work: Expr | None = None
    whole: Expr | None = None

    def expressions(self) -> tuple[Expr, ...]:
        return (self.start, self.stop) if self.work is None else (self.start, self.stop, self.work)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Statement:
        work = None if self.work is None else change(self.work)
        return replace(self, start=change(self.start), stop=change(self.stop), work=work)


@dataclass
class Program:
    """A region. `inputs` lists, in the order of their words, scalars and arrays with their raw shape and strides.

    `guards` bind derived sizes and check the shape facts that the body relies on. `overlaps` are the pairs of
    inputs that may share memory although one is written; `disjoint` are those for which that must be ruled out.
    """

    inputs: list[Variable | Window]
    guards: Body
    body: Body
    overlaps: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    disjoint: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    writeable: list[Buffer] = field(default_factory=list)


def every_statement(body: Iterable[Statement]) -> Iterator[Statement]:
    """All statements at any depth, in program order."""
    for statement in body:
        yield statement
        for block in statement.blocks():
            yield from every_statement(block)


def loads(statement: Statement) -> list[Expr]:
    """The distinct loads in the statement's own expressions."""
    roots = [expression for expression in statement.expressions() if expression.buffers]
    return [expression for expression in walk(roots) if expression.op == "load"]


def accesses(body: Iterable[Statement]) -> list[Expr]:
    """The distinct elements that are loaded or stored at any depth, each as a load."""
    found = []
    for statement in every_statement(body):
        found += loads(statement)
        if isinstance(statement, Store):
            found += [buffer.load(*statement.indices) for buffer in statement.buffers]
    return list(dict.fromkeys(found))


def buffers_read(statement: Statement) -> set[Buffer]:
    return set(statement.handled()).union(*(expression.buffers for expression in statement.expressions()))


def buffers_touched(statement: Statement) -> set[Buffer]:
    return {*buffers_read(statement), *statement.written()}


def buffers_written(body: Iterable[Statement]) -> set[Buffer]:
    return {buffer for statement in every_statement(body) for buffer in statement.written()}


def variables_read(statement: Statement) -> set[Variable]:
    """The variables in its own expressions, and in the strides through which it reaches memory."""
    expressions = list(statement.expressions())
    for buffer in (*buffers_read(statement), *statement.written()):
        expressions += buffer.strides
    return set().union(*(expression.variables for expression in expressions))
