"""Decides where the plan's scalars live. One that comes from the device's memory stays there, in a word of
`SCALARS`, and the statements that use it gather in kernels of one team. The host waits for a value only when its
own control flow, or a size, depends on it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait.gpu.analysis import Analysis, captured_by, may_fail
from plait.gpu.errors import Unsupported
from plait.gpu.kernels import serial_kernel
from plait.gpu.statements import (
    FETCHED,
    SCALARS,
    STATUS_WORDS,
    Fetch,
    Launch,
    Serial,
    Start,
    from_word,
    to_word,
)
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import Expr, Variable, constant
from plait.ir.rewrite import Substitution

Thing = Variable | Buffer
_ON_HOST = (ir.Let, ir.Check, ir.If, ir.For, ir.Loop, ir.Block, ir.Jump, ir.Declare, ir.Bind, ir.Return, ir.Print)


def place_scalars(program: ir.Program, analysis: Analysis) -> ir.Program:
    sizes: set[Variable] = set()
    for each in ir.every_statement(program.body):
        layouts = [part for b in (*ir.buffers_read(each), *each.written()) for part in (*b.shape, *b.strides)]
        own = each.expressions() if isinstance(each, ir.For | ir.Declare | Launch) else ()
        sizes.update(*(expression.variables for expression in (*own, *layouts)))
    for each in reversed(list(ir.every_statement(program.body))):  # the host bounds a size by its definition
        if isinstance(each, ir.Let) and each.variable in sizes and not each.value.buffers:
            sizes |= each.value.variables
    registers: set[Buffer] = set()
    may_fail = False
    while True:  # a register that a kernel writes draws the statements that use it onto the device too
        known, placer = (len(registers), may_fail), _Placer(analysis, sizes, registers, may_fail)
        body, may_fail = placer.block(program.body), placer.may_fail
        if (len(registers), may_fail) == known:
            needed = placer.words or placer.may_fail
            return replace(program, body=[Start(STATUS_WORDS + len(placer.words) if needed else 0), *body])


def _made(statement: ir.Statement) -> set[Thing]:
    return {*ir.buffers_written([statement]), *([statement.variable] if isinstance(statement, ir.Let) else ())}


def _is_launch(statement: ir.Statement) -> bool:
    """Or a loop that only repeats one."""
    return isinstance(statement, Launch) or (isinstance(statement, ir.For) and [*map(type, statement.body)] == [Launch])


def _both_have_serials(choice: ir.If) -> bool:
    return all(any(isinstance(each, Serial) for each in block) for block in choice.blocks())


class _Placer:
    def __init__(self, analysis: Analysis, sizes: set[Variable], registers: set[Buffer], may_fail: bool) -> None:
        self.analysis, self.sizes, self.registers = analysis, sizes, registers
        self.variables: set[Variable] = set()  # on the device, like `registers`
        self.words: dict[Thing, Expr] = {}
        self.may_fail = may_fail  # whether any kernel may
        self.result: ir.Body = []
        self.waiting: ir.Body = []  # for the next kernel of one team

    def block(self, body: ir.Body) -> ir.Body:
        outer, waiting, self.result, self.waiting = self.result, self.waiting, [], []
        for statement in body:
            self._statement(statement)
        self._flush()
        inner, self.result, self.waiting = self.result, outer, waiting
        return inner

    def _is_memory(self, thing: Thing) -> bool:
        return isinstance(thing, Buffer) and not self.analysis.is_register(thing)

    def _on_device(self, thing: Thing) -> bool:
        return thing in self.variables or thing in self.registers or self._is_memory(thing)

    def _word(self, thing: Thing) -> Expr:
        return self.words.setdefault(thing, constant(STATUS_WORDS + len(self.words)))

    def _statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, Serial):
            self._wait(statement.body)
        elif isinstance(statement, Launch):
            self._flush_before(statement)
            self._launch(statement)
        elif self._can_wait(statement):
            self._wait([statement])
        elif not isinstance(statement, (*_ON_HOST, ir.Store, ir.MatrixProduct)):
            raise Unsupported(f"{type(statement).__name__} has no form on a GPU")
        elif not (isinstance(statement, ir.Declare) and statement.buffer in self.registers):
            statement = statement.map_expressions(self._fetching(statement))
            if isinstance(statement, ir.If) and not may_fail(self.waiting) and _both_have_serials(statement):
                waiting, self.waiting = self.waiting, []  # they can join a kernel on either side
                self.result.append(statement.map_blocks(lambda block: self.block([Serial(list(waiting)), *block])))
                return
            self._flush_before(statement)
            self.result += [Fetch()] * isinstance(statement, ir.Print)  # which must not follow a failure
            self.result.append(statement.map_blocks(self.block))

    def _can_wait(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.Declare) or (isinstance(statement, ir.Let) and statement.variable in self.sizes):
            return False
        if not any(map(self._on_device, captured_by([statement]))):
            return False
        return self.analysis.fits_kernel(statement) and not isinstance(statement, ir.Return)

    def _wait(self, body: ir.Body) -> None:
        self.waiting += body
        self.variables.update(each.variable for each in body if isinstance(each, ir.Let))
        self.registers.update(filter(self.analysis.is_register, ir.buffers_written(body)))

    def _fetching(self, statement: ir.Statement) -> Callable[[Expr], Expr]:
        """Brings to the host what the statement's own expressions need from the device."""
        computed: dict[Expr, Expr] = {}
        for value in dict.fromkeys(statement.expressions()):
            if any(map(self._is_memory, value.buffers)):
                self._wait([let := ir.Let(Variable("value", value.dtype), value)])
                computed[value] = let.variable
        values = [computed.get(value, value) for value in statement.expressions()]
        used = set[Thing]().union(*(value.variables | value.buffers for value in values))
        things = sorted(filter(self._on_device, used), key=lambda thing: thing.serial)
        if things:
            self._flush()
            self.result.append(Fetch())
        fetched = {thing: from_word(FETCHED.load(self._word(thing)), thing.dtype) for thing in things}
        change = Substitution(
            {thing: value for thing, value in fetched.items() if isinstance(thing, Variable)},
            {thing: lambda value=value: value for thing, value in fetched.items() if isinstance(thing, Buffer)},
        )
        return lambda value: change(computed.get(value, value))

    def _flush_before(self, statement: ir.Statement) -> None:
        """Scalar statements wait as long as they can, so that they share launches."""
        if not self.waiting or isinstance(statement, ir.Let):
            return
        if isinstance(statement, ir.Declare) and not (statement.buffer.shape and may_fail(self.waiting)):
            return  # otherwise the check may be on its size
        if (isinstance(statement, ir.Store | ir.Check) or _is_launch(statement)) and not may_fail(self.waiting):
            made = set().union(*map(_made, self.waiting))
            written = self.analysis.aliases.of_all(ir.buffers_written([statement]))
            apart = written.isdisjoint(captured_by(self.waiting)) and made.isdisjoint(captured_by([statement]))
            if apart and not any(map(self._is_memory, made)):
                return
        self._flush()

    def _flush(self) -> None:
        body, self.waiting = self.waiting, []
        if not body:
            return
        used = captured_by(body)
        outputs: dict[Thing, Expr] = {each.variable: each.variable for each in body if isinstance(each, ir.Let)}
        written = self.registers & ir.buffers_written(body)
        outputs.update((each, each.load()) for each in used if isinstance(each, Buffer) and each in written)
        saving = [ir.Store((SCALARS,), (self._word(thing),), (to_word(value),)) for thing, value in outputs.items()]
        lines = tuple(sorted({line for each in ir.every_statement(body) for line in each.lines}))
        *before, launch = serial_kernel(self.analysis, Serial([*self._loading(used), *body, *saving], lines=lines))
        assert isinstance(launch, Launch)
        self.result += [*before, replace(launch, follows_checks=self.may_fail)]
        self.may_fail |= may_fail(body)

    def _launch(self, launch: Launch) -> None:
        loading = self._loading(captured_by(launch.body))
        self.result.append(replace(launch, body=[*loading, *launch.body], follows_checks=self.may_fail))
        self.may_fail |= may_fail(launch.body)

    def _loading(self, used: list[Thing]) -> ir.Body:
        """A kernel's own copies of the scalars that it uses. The host's registers reach it as variables."""
        body: ir.Body = []
        for thing in used:
            if self._is_memory(thing) or (isinstance(thing, Variable) and thing not in self.variables):
                continue
            if self._on_device(thing):
                value = from_word(SCALARS.load(self._word(thing)), thing.dtype)
            else:
                assert isinstance(thing, Buffer)
                value = Variable(thing.name, thing.dtype)
                self.result.append(ir.Let(value, thing.load()))
            if isinstance(thing, Variable):
                body.append(ir.Let(thing, value))
            else:
                body += [ir.Declare(thing), ir.Store((thing,), (), (value,))]
        return body
