"""Writes statements and loops. In a vector loop, control flow that differs between lanes becomes masks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace

from plait.codegen.addresses import Place
from plait.codegen.expressions import Expressions
from plait.codegen.llvm_types import llvm_type
from plait.codegen.stores import Stores
from plait.codegen.writer import Operand, Writer
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, INT32, INT64, Expr, apply, cast
from plait.runtime import INTERRUPTED, Target
from plait.schedule.loops import certain_parts
from plait.schedule.steps import Steps

_POLL_BUDGET = 1 << 14
_SHORT_ROW = 48  # below this loaded length, leaving two loops costs more in wrong guesses than vectors save
_STRAIGHT = (ir.Store, ir.Let, ir.Declare, ir.Prefetch)


@dataclass
class _Exit:
    """The end of a block: a label, or inside a vector loop the cell that holds the lanes that have left."""

    label: str | None = None
    gone: str | None = None


class Statements:
    """The statements whose meaning is the same in the plan and in a chunk; subclasses add the rest."""

    def __init__(self, writer: Writer, target: Target, aliases: Aliases) -> None:
        self.writer, self.aliases = writer, aliases
        self.expressions = Expressions(writer, target, self.exit_label)
        self.lanes, self.memory = self.expressions.lanes, self.expressions.memory
        self.stores = Stores(self.expressions, aliases)
        self.exits: dict[int, str] = {}
        self._blocks: dict[int, _Exit] = {}
        self._budget: str | None = None
        self._changing: set[Buffer] = set()  # what may hold two values within one trip of the vector loop

    def exit_label(self, status: int) -> str:
        return self.exits.setdefault(status, f"exit{len(self.exits)}")

    def other(self, statement: ir.Statement) -> None:
        raise NotImplementedError

    def body(self, body: ir.Body) -> None:
        with ExitStack() as remaining_lanes:
            for position, statement in enumerate(body):
                self.stores.flush_before(statement)
                if self.lanes.count > 1 and not (position and isinstance(body[position - 1], _STRAIGHT)):
                    self._expect_loads(body[position:])
                self._statement(statement)
                if self.lanes.count > 1 and position + 1 < len(body) and self._may_jump(statement):
                    remaining_lanes.enter_context(self.lanes.where(self._staying()))
            self.stores.flush()

    def _expect_loads(self, body: ir.Body) -> None:
        loads = (part for part in certain_parts(body) if part.op == "load") if self.lanes.mask is None else ()
        self.memory.expect(load for load in loads if all(self._changing.isdisjoint(at.buffers) for at in load.args))

    def _may_jump(self, statement: ir.Statement) -> bool:
        return any(isinstance(each, ir.Jump) and each.label in self._blocks for each in ir.every_statement([statement]))

    def _staying(self) -> Operand:
        """The lanes that have left none of the open blocks."""
        writer, kind, gone = self.writer, self.lanes.type(BOOL), "zeroinitializer"
        for block in self._blocks.values():
            if block.gone is not None:
                gone = writer.here(f"or {kind} {gone}, {writer.here(f'load {kind}, ptr {block.gone}')}")
        return self.lanes.negate(Operand(gone, True, writer.depth))

    def _statement(self, statement: ir.Statement) -> None:
        expressions = self.expressions
        match statement:
            case ir.Store():
                self.stores.store(statement)
            case ir.Let(variable, value):
                expressions.bind(variable, expressions.evaluate(value))
            case ir.Prefetch(buffer, offset):
                self.memory.prefetch(buffer, offset)
            case ir.Check(condition, status):
                expressions.check(condition, status)
            case ir.If(condition, then, otherwise):
                expressions.fork(
                    condition, lambda: self.body(then), (lambda: self.body(otherwise)) if otherwise else None
                )
            case ir.Block():
                self._block(statement)
            case ir.Jump(label):
                self._jump(self._blocks[label])
            case ir.Loop():
                with self._repeating(statement), self.writer.loop() as end, self._until_no_lane(statement, end):
                    if not statement.generated:
                        self._poll(statement)
                    self.body(statement.body)
            case ir.For() if statement.work is None:
                with self._repeating(statement):
                    (self._vector_loop if statement.lanes > 1 else self._counted_loop)(statement)
            case _:
                self.other(statement)

    def declare_small(self, buffer: Buffer) -> None:
        """A register, or an array on the stack. In a vector loop each lane has its own."""
        lanes, writer = self.lanes, self.writer
        if buffer.shape:
            pointer = writer.allocate(f"[{buffer.size.value * buffer.dtype.itemsize * lanes.count} x i8]", 32)
        else:
            pointer = writer.allocate(lanes.type(buffer.dtype))
            writer.line(f"store {lanes.type(buffer.dtype)} zeroinitializer, ptr {pointer}")
        if lanes.count > 1:
            lanes.varying.add(buffer)
        self.memory.places[buffer] = Place(Operand(pointer), register=not buffer.shape, mask=lanes.mask)
        self.memory.forget([buffer])

    def _block(self, block: ir.Block) -> None:
        writer, end = self.writer, _Exit()
        if self.lanes.count > 1:
            end.gone = writer.allocate(self.lanes.type(BOOL))
            writer.line(f"store {self.lanes.type(BOOL)} zeroinitializer, ptr {end.gone}")
        else:
            end.label = writer.label()
        self._blocks[block.label] = end
        with writer.scope():
            self.body(block.body)
        del self._blocks[block.label]
        if end.label is not None:
            writer.fall_into(end.label)

    def _jump(self, end: _Exit) -> None:
        writer, kind = self.writer, self.lanes.type(BOOL)
        if end.label is not None:
            writer.jump(end.label)
        else:
            leaving = "splat (i1 true)" if self.lanes.mask is None else self.lanes.mask.text
            gone = writer.here(f"or {kind} {writer.here(f'load {kind}, ptr {end.gone}')}, {leaving}")
            writer.line(f"store {kind} {gone}, ptr {end.gone}")

    @contextmanager
    def _repeating(self, loop: ir.Statement) -> Iterator[None]:
        """A later trip sees what an earlier one wrote, so nothing read before the loop may stand in for that."""
        changed = ir.buffers_written([loop])
        changed.update(*(each.references for each in ir.every_statement([loop]) if isinstance(each, ir.Bind)))
        self.memory.forget(self.aliases.of_all(changed))
        yield

    @contextmanager
    def _until_no_lane(self, loop: ir.Statement, end: str, running: Operand | None = None) -> Iterator[None]:
        lanes = self.lanes
        if lanes.count > 1 and self._may_jump(loop):
            with lanes.under(running):
                running = lanes.active(self._staying())
        if running is None:
            yield
            return
        mask = lanes.active(running)
        self.writer.jump_if(self.writer.here(f"xor i1 {lanes.any(mask)}, true"), end)
        with lanes.under(mask):
            yield

    def _poll(self, loop: ir.For | ir.Loop) -> None:
        """Lets Ctrl-C stop the user's loops."""
        writer = self.writer
        if self._budget is None:
            self._budget = writer.allocate("i64")
            writer.allocations.append(f"store i64 {_POLL_BUDGET}, ptr {self._budget}")
        nested = any(isinstance(each, ir.For | ir.Loop | ir.MatrixProduct) for each in ir.every_statement(loop.body))
        left = writer.here(f"sub i64 {writer.here(f'load i64, ptr {self._budget}')}, {256 if nested else 1}")
        writer.line(f"store i64 {left}, ptr {self._budget}")
        with writer.when(writer.here(f"icmp slt i64 {left}, 0"), rare=True):
            writer.line(f"store i64 {_POLL_BUDGET}, ptr {self._budget}")
            status = writer.here("call i32 @plait_poll(ptr %call)")
            writer.jump_if(writer.here(f"icmp ne i32 {status}, 0"), self.exit_label(INTERRUPTED))

    def _counted_loop(self, loop: ir.For) -> None:
        expressions, writer = self.expressions, self.writer
        stop, done = expressions.evaluate(loop.stop), writer.label()
        in_user_loop = any(scope.preheader is not None for scope in writer.scopes)
        has_inner = any(isinstance(each, ir.For | ir.Loop) for each in ir.every_statement(loop.body))
        limit = str(2**63 - 1) if stop.is_vector else stop.text
        with writer.count(writer.counter(expressions.text(loop.start)), limit) as current:
            expressions.bind(loop.variable, current)
            self.stores.counting.add(loop.variable)
            running = expressions.evaluate(loop.variable < expressions.name(stop, INT64)) if stop.is_vector else None
            with self._until_no_lane(loop, done, running):
                if not loop.generated and (has_inner or not in_user_loop or isinstance(loop, Steps)):
                    self._poll(loop)
                self.body(loop.body)
        writer.fall_into(done)

    def _vector_loop(self, loop: ir.For) -> None:
        """Whole vectors with no predicate, and then the tail, unless the split is divisible."""
        expressions, writer, lanes = self.expressions, self.writer, self.lanes
        start, stop = expressions.text(loop.start), expressions.evaluate(loop.stop)
        counter, last_start = writer.counter(start), writer.pure(f"sub i64 {stop.text}, {loop.lanes - 1}", stop).text
        spare = _SHORT_ROW - loop.lanes if loop.tail == 1 and loop.stop.buffers and loop.lanes < _SHORT_ROW else 0
        has_room = writer.here(f"icmp slt i64 {writer.here(f'add i64 {start}, {spare}')}, {last_start}")
        lanes.count, lanes.variable = loop.tail if loop.tail > 1 else loop.lanes, loop.variable
        # A short row skips the wide sums altogether, as adding them up would cost more than the row.
        with self.stores.sums(loop) if loop.tail > 1 else nullcontext():
            with (
                writer.when(has_room),
                self.stores.wider_sums(loop.lanes) if loop.tail > 1 else self.stores.sums(loop),
                writer.count(counter, last_start, loop.lanes) as first,
            ):
                self._vector_trip(loop, first)
            if loop.tail > 1:
                self._vector_tail(loop, counter, expressions.name(stop, INT64))
        lanes.variable = None
        lanes.varying.clear()
        if loop.tail == 1:
            rest = expressions.name(Operand(writer.here(f"load i64, ptr {counter}"), False, writer.depth), INT64)
            with self._repeating(loop):
                self._counted_loop(replace(loop, start=rest))

    def _vector_tail(self, loop: ir.For, counter: str, stop: Expr) -> None:
        expressions, writer, lanes = self.expressions, self.writer, self.lanes
        limit, latest = expressions.text(stop), stop - loop.tail
        if loop.repeats:
            with writer.when(expressions.text(loop.start <= latest)), writer.count(counter, limit, loop.tail) as first:
                self._vector_trip(loop, expressions.evaluate(apply("minimum", expressions.name(first, INT64), latest)))
        self.memory.forget(self.stores.partial_sums())
        with writer.count(counter, limit, loop.tail) as first:
            left = expressions.evaluate(cast(apply("minimum", stop - expressions.name(first, INT64), loop.tail), INT32))
            left = lanes.widen(left, INT32)
            with lanes.under(writer.pure(f"icmp slt {lanes.type(INT32)} {lanes.steps('i32')}, {left.text}", left)):
                self._vector_trip(loop, first)

    def _vector_trip(self, loop: ir.For, first: Operand) -> None:
        lanes, expressions = self.lanes, self.expressions
        expressions.bind(lanes.first, first)
        start = lanes.widen(first, INT64)
        kind = llvm_type(INT64, lanes.count)
        expressions.bind(loop.variable, self.writer.pure(f"add {kind} {start.text}, {lanes.steps('i64')}", start))
        if not loop.generated and any(isinstance(each, ir.For) for each in ir.every_statement(loop.body)):
            self._poll(loop)
        for each in ir.every_statement(loop.body):  # addresses are compared before these are evaluated
            if isinstance(each, ir.Declare) or (isinstance(each, ir.Let) and lanes.varies(each.value)):
                lanes.varying.add(each.buffer if isinstance(each, ir.Declare) else each.variable)
        writes = Counter(buffer for each in ir.every_statement(loop.body) for buffer in each.written())
        self._changing = self.aliases.of_all(b for b, count in writes.items() if count > (b in lanes.varying))
        self.body(loop.body)
