"""Describes a compiled region in the terms of its source: kernels, their loops, temporaries and shape facts."""

from __future__ import annotations

import copy
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from plait import runtime
from plait.capture.region import Captured
from plait.codegen.plan import generate_module
from plait.driver.assumptions import assumptions
from plait.driver.dataflow import edges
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
    for later kernels, and `row_buffers` those that live inside one of its loops. `lines` are those in `file`, and
    `places` include other files.
    """

    file: str
    lines: tuple[int, ...]
    loops: tuple[Loop, ...]
    vector_width: int
    threads: int
    temporaries: tuple[Temporary, ...]
    row_buffers: tuple[Temporary, ...]
    places: tuple[ir.Location, ...]

    @property
    def line_ranges(self) -> str:
        """Such as "3-5,9"."""
        runs = [[line for _, line in run] for _, run in itertools.groupby(enumerate(self.lines), lambda p: p[1] - p[0])]
        return ",".join(f"{run[0]}-{run[-1]}" if run[2:] else ",".join(map(str, run)) for run in runs)

    @property
    def summary(self) -> str:
        width = f"{self.vector_width} lanes" if self.vector_width > 1 else "scalar" if self.loops else "BLAS"
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}" if self.threads else "threads that depend on data"
        return f"{width}, {threads}"

    @property
    def details(self) -> list[str]:
        rows = (f"row buffer {each}{f' ({n} of them)' * (n > 1)}" for each, n in Counter(self.row_buffers).items())
        return [*map(str, self.loops), *(f"temporary {each}" for each in self.temporaries), *rows]

    def __str__(self) -> str:
        return "\n  ".join([f"{os.path.basename(self.file)}:{self.line_ranges}, {self.summary}", *self.details])


class RegionReport:
    def __init__(self, captured: Captured) -> None:
        assert captured.program is not None
        self._target, self._facts = runtime.host_target(), captured.inputs.facts
        self.programs = dict(stages(captured.program, self._target))
        for stage, program in self.programs.items():
            check_program(program, lowered=stage == "scheduled")
        scheduled, self._input_names = self.programs["scheduled"], Printer()
        statements = list(ir.every_statement(scheduled.body))
        self._results = _results(statements)
        self._definitions = {each.variable: each.value for each in statements if isinstance(each, ir.Let)}
        self.facts = assumptions(scheduled, self._facts, self._input_names)
        steps = list(steps_taken(scheduled.body, _is_kernel, self._in_this_call))
        nests = list(filter(_is_kernel, steps))
        self.kernels = list(map(self._kernel, nests))
        self.edges = edges(scheduled, steps, nests)
        self.bytes_saved = self._bytes_saved(steps)

    def text(self, stage: str) -> str:
        if stage in self.programs:
            return format_program(self.programs[stage])
        text = generate_module(self.programs["scheduled"], self._target)
        return text if stage == "llvm" else runtime.assembly(text)

    def _temporary_bytes(self, steps: Iterable[ir.Statement]) -> int:
        buffers = (each.buffer for each in steps if isinstance(each, ir.Declare) and each.buffer.shape)
        return sum((self._in_this_call(each.size) or 0) * each.dtype.itemsize for each in buffers)

    def _bytes_saved(self, steps: list[ir.Statement]) -> int:
        """Plain copies do not count, since capture makes some that NumPy would not."""
        graph = list(ir.every_statement(self.programs["graph"].body))
        definitions = (each for each in graph if isinstance(each, ir.Store) and each.defines and not each.combiner)
        copies = {each.buffers[0] for each in definitions if each.values[0].op == "load"} - _results(graph)
        before = (each for each in graph if isinstance(each, ir.Declare) and each.buffer not in copies)
        return max(self._temporary_bytes(before) - self._temporary_bytes(steps), 0)

    def _in_this_call(self, value: Expr) -> int | None:
        while not value.buffers and (named := value.variables & self._definitions.keys()):
            value = substitute(value, {each: self._definitions[each] for each in named})
        return self._facts.example(substitute(value, {ir.THREAD_COUNT: constant(runtime.get_num_threads())}))

    def _kernel(self, nest: ir.Statement) -> Kernel:
        self._printer = copy.copy(self._input_names)  # each kernel names its loops afresh
        self._printer.names, self._printer.taken = dict(self._printer.names), self._printer.taken.copy()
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
            tuple(places),
        )

    def _temporary(self, buffer: Buffer, *, row: bool) -> Temporary:
        return Temporary(buffer.name, buffer.dtype.name, tuple(map(self._printer.expression, buffer.shape)), row)

    def _threads(self, nest: ir.Statement) -> int:
        if not isinstance(nest, ir.For) or not isinstance(nest.stop, Variable) or nest.work is None:
            return 1
        threads = runtime.get_num_threads()
        chunks = self._in_this_call(nest.stop)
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
        if stop.op == "minimum":  # a block of a long sum stands for the whole
            stop = next((end for end in stop.args if end.variables <= self._facts.inputs), stop)
        extent, reasons = self._printer.expression(stop) if not stop.buffers else "loaded", []
        if loop.lanes > 1:
            reasons.append(
                f"{loop.lanes} lanes{' and a tail' if loop.tail else ', no tail as the extent is a multiple'}"
            )
        predicated = any(
            isinstance(each, ir.If) and loop.variable in each.condition.variables and not each.condition.buffers
            for each in loop.body
        )
        reasons += ["a predicate, as not every trip is inside the array"] * (predicated and loop.generated)
        name = self._printer.expression(loop.variable)
        return Loop(name, extent, depth, loop.lanes, bool(loop.tail), predicated, "; ".join(reasons))


def _is_launch(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.MatrixProduct) or (isinstance(statement, ir.For) and statement.work is not None)


def steps_taken(
    body: ir.Body, is_kernel: Callable[[ir.Statement], bool], value_of: Callable[[Expr], int | None]
) -> Iterator[ir.Statement]:
    """The kernels of this call, and the simple statements around them."""
    for statement in body:
        if is_kernel(statement) or not statement.blocks():
            yield statement
        elif isinstance(statement, ir.If) and (taken := value_of(statement.condition)) is not None:
            yield from steps_taken(statement.then if taken else statement.otherwise, is_kernel, value_of)
        else:
            for block in statement.blocks():
                yield from steps_taken(block, is_kernel, value_of)


def _is_kernel(statement: ir.Statement) -> bool:
    is_loop = isinstance(statement, ir.For | ir.Loop)
    is_nest = is_loop and not any(map(_is_launch, ir.every_statement(statement.blocks()[0])))
    return (is_nest or isinstance(statement, ir.MatrixProduct)) and bool(statement.lines)


def _results(statements: Iterable[ir.Statement]) -> set[Buffer]:
    return {buffer for each in statements if isinstance(each, ir.Return | ir.Bind) for buffer in each.handled()}
