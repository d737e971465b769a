"""Describes a compiled region in the terms of its source: kernels, their loops, temporaries and shape facts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from plait import runtime
from plait.capture.region import Captured
from plait.codegen.plan import generate_module
from plait.driver.pipeline import stages
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.checker import check_program
from plait.ir.expression import Expr, Variable, constant
from plait.ir.printer import Printer, format_program
from plait.ir.rewrite import substitute


@dataclass(frozen=True)
class Loop:
    """`tail` says whether a second loop finishes what whole vectors leave, and `predicated` whether the body runs
    under a test of its index; `reason` says why.
    """

    variable: str
    extent: str
    depth: int
    lanes: int
    tail: bool
    predicated: bool
    reason: str

    def __str__(self) -> str:
        return f"{'  ' * self.depth}for {self.variable} in range({self.extent}){f': {self.reason}' * bool(self.reason)}"


@dataclass(frozen=True)
class Temporary:
    """An array in memory that is not a result: one for the whole call, or a `row` that one loop reuses."""

    name: str
    dtype: str
    shape: tuple[str, ...]
    row: bool

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(self.shape)}]"


@dataclass(frozen=True)
class Kernel:
    """One loop nest. `threads` is how many share it in this call. `temporaries` are the whole arrays that it writes
    for later kernels, and `row_buffers` those that live inside one of its loops.
    """

    file: str
    lines: tuple[int, ...]
    loops: tuple[Loop, ...]
    vector_width: int
    threads: int
    temporaries: tuple[Temporary, ...]
    row_buffers: tuple[Temporary, ...]

    def __str__(self) -> str:
        width = f"{self.vector_width} lanes" if self.vector_width > 1 else "scalar" if self.loops else "BLAS"
        where = f"{os.path.basename(self.file)}:{','.join(map(str, self.lines))}"
        text = [
            f"{where}, {width}, {self.threads} thread{'s' * (self.threads > 1)}",
            *(f"  {loop}" for loop in self.loops),
        ]
        text += [f"  temporary {each}" for each in self.temporaries] + [
            f"  row buffer {each}" for each in self.row_buffers
        ]
        return "\n".join(text)


class RegionReport:
    def __init__(self, captured: Captured) -> None:
        assert captured.program is not None
        self._target, self._facts = runtime.host_target(), captured.inputs.facts
        self.programs = dict(stages(captured.program, self._target))
        for stage, program in self.programs.items():
            check_program(program, lowered=stage == "scheduled")
        scheduled, self._printer = self.programs["scheduled"], Printer()
        statements = list(ir.every_statement(scheduled.body))
        self._results = {
            buffer for each in statements if isinstance(each, ir.Return | ir.Bind) for buffer in each.handled()
        }
        self._definitions = {each.variable: each.value for each in statements if isinstance(each, ir.Let)}
        self.kernels = list(self._kernels(scheduled.body))
        self.facts = [self._describe_input(item) for item in scheduled.inputs if isinstance(item, ir.Window)]
        self.facts += self._conditions(scheduled)

    def text(self, stage: str) -> str:
        if stage in self.programs:
            return format_program(self.programs[stage])
        text = generate_module(self.programs["scheduled"], self._target)
        return text if stage == "llvm" else runtime.assembly(text)

    def _describe_input(self, window: ir.Window) -> str:
        buffer = window.buffer
        return f"{buffer.name}: {buffer.dtype}[{self._printer.several(buffer.shape)}]"

    def _conditions(self, program: ir.Program) -> list[str]:
        """The guards on extents that the shapes of the inputs do not show already."""
        strides = {each for item in program.inputs if isinstance(item, ir.Window) for each in item.strides}
        conditions = (each.condition for each in program.guards if isinstance(each, ir.Check))
        shown = (each for each in conditions if each.variables.isdisjoint({*strides, *self._facts.replacements}))
        texts = [
            self._printer.expression(each)
            for each in shown
            if not any(abs(arg.value or 0) >= 2**31 for arg in each.args if arg.is_constant)
        ]
        return [text.replace("invert", "not ") for text in dict.fromkeys(texts)]

    def _kernels(self, body: ir.Body) -> Iterator[Kernel]:
        for statement in body:
            is_nest = isinstance(statement, ir.For | ir.Loop) and not any(
                map(_is_launch, ir.every_statement(statement.body))
            )
            if (is_nest or isinstance(statement, ir.MatrixProduct)) and statement.lines:
                yield self._kernel(statement)
            elif isinstance(statement, ir.If) and (taken := self._in_this_call(statement.condition)) is not None:
                yield from self._kernels(statement.then if taken else statement.otherwise)
            else:
                for block in statement.blocks():
                    yield from self._kernels(block)

    def _in_this_call(self, value: Expr) -> int | None:
        return self._facts.example(substitute(value, {ir.THREAD_COUNT: constant(runtime.get_num_threads())}))

    def _kernel(self, nest: ir.Statement) -> Kernel:
        inside = list(ir.every_statement([nest]))
        own = [each.buffer for each in inside if isinstance(each, ir.Declare)]
        written = dict.fromkeys(buffer for each in inside for buffer in each.written() if buffer.kind == "local")
        whole = [
            b
            for b in written
            if b.shape and b not in own and b not in self._results and not b.name.endswith("_by_chunk")
        ]
        loops = tuple(self._loops([nest], 0))
        places = sorted({line for each in inside for line in each.lines})
        return Kernel(
            nest.lines[0].file,
            tuple(line for file, line in places if file == nest.lines[0].file),
            loops,
            max([loop.lanes for loop in loops], default=1),
            self._threads(nest),
            tuple(self._temporary(buffer, row=False) for buffer in whole),
            tuple(self._temporary(buffer, row=True) for buffer in own if buffer.shape),
        )

    def _temporary(self, buffer: Buffer, *, row: bool) -> Temporary:
        return Temporary(buffer.name, buffer.dtype.name, tuple(map(self._printer.expression, buffer.shape)), row)

    def _threads(self, nest: ir.Statement) -> int:
        if not isinstance(nest, ir.For) or not isinstance(nest.stop, Variable) or nest.work is None:
            return 1
        threads = runtime.get_num_threads()
        chunks = self._in_this_call(self._definitions[nest.stop])
        return threads if chunks is None else min(threads, chunks)

    def _loops(self, body: ir.Body, depth: int) -> Iterator[Loop]:
        for statement in body:
            counted = isinstance(statement, ir.For) and statement.work is None and bool(statement.lines)
            if counted:
                assert isinstance(statement, ir.For)
                yield self._loop(statement, depth)
            for block in statement.blocks():
                yield from self._loops(block, depth + counted)

    def _loop(self, loop: ir.For, depth: int) -> Loop:
        stop = loop.stop if loop.whole is None else loop.whole
        extent, reasons = self._printer.expression(stop) if not stop.buffers else "loaded", []
        if loop.lanes > 1:
            known = "may not be" if loop.tail else "is"
            reasons.append(f"{loop.lanes} lanes, {'a' if loop.tail else 'no'} tail as the extent {known} a multiple")
        predicated = any(
            isinstance(each, ir.If) and loop.variable in each.condition.variables and not each.condition.buffers
            for each in loop.body
        )
        reasons += ["a predicate, as not every trip is inside the array"] * (predicated and loop.generated)
        name = self._printer.expression(loop.variable)
        return Loop(name, extent, depth, loop.lanes, bool(loop.tail), predicated, "; ".join(reasons))


def _is_launch(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.MatrixProduct) or (isinstance(statement, ir.For) and statement.work is not None)
