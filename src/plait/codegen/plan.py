"""Writes a whole program as an LLVM module: the plan, with its guards and exits, and one function for each kernel
that the thread pool may share. Every heap buffer has a cell for its block, and leaving releases them all.
"""

from __future__ import annotations

import numpy as np

from plait.codegen import PRINT_SYMBOL
from plait.codegen.addresses import Place
from plait.codegen.llvm_types import llvm_type
from plait.codegen.module import Module
from plait.codegen.outlining import loops_to_take_from_kernel, loops_to_take_from_plan
from plait.codegen.statements import Statements
from plait.codegen.writer import Operand, Writer
from plait.ir import statement as ir
from plait.ir.bounds import fits_int64
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ONE, ZERO, DType, Expr, Variable, apply, constant, select
from plait.runtime import MISS, OUT_OF_MEMORY, Pieces, Target, ufunc_symbol

_LARGEST_STACK_BUFFER = 4096
_LONG_WORK = 100_000  # instructions from which releasing the GIL costs nothing in comparison


def matrix_product_symbol(dtype: DType) -> str:
    return ufunc_symbol(np.matmul, f"{dtype.char * 2}->{dtype.char}")


def generate_module(program: ir.Program, target: Target) -> str:
    module = Module(program, target)
    plan, _ = _plan(module, program)
    return module.text() + plan


def generate_pieces(program: ir.Program, target: Target, pieces: Pieces) -> None:
    """The same in several modules. Each is handed over as soon as it is written, for another core to compile."""
    module = Module(program, target, pieces)
    plan, only_launches = _plan(module, program)
    if only_launches:
        module.hand_over_kernels()
        pieces.add(module.text() + plan, passes=["sroa"], level=0, is_last=True)
    else:
        pieces.add(module.text() + plan, is_last=True)


def _plan(module: Module, program: ir.Program) -> tuple[str, bool]:
    plan, taken = _Function(module, is_plan=True), loops_to_take_from_plan(program.body)
    plan.outlined.update(taken or ())
    plan.read_inputs(program)
    plan.body(program.guards)
    plan.check_memory(program)
    plan.body(program.body)
    return plan.finish("define i32 @plan(ptr %inputs, ptr %outputs, ptr %call) nounwind"), taken is not None


class _Function(Statements):
    def __init__(self, module: Module, *, is_plan: bool) -> None:
        super().__init__(Writer(module.declarations), module.target, module.aliases)
        self.module, self.is_plan = module, is_plan
        self.status = self.writer.allocate("i32")
        self.cells: dict[Buffer, Place] = {}
        self.owners: dict[Buffer, str] = {}  # of inputs, which are borrowed
        self.outlined: set[ir.Statement] = set()  # the loops that get functions of their own

    def finish(self, header: str) -> str:
        writer = self.writer
        writer.jump(self.exit_label(0))
        writer.line("unreachable")
        for status, label in self.exits.items():
            writer.start(label)
            writer.line(f"store i32 {status}, ptr {self.status}")
            writer.line("br label %leave")
        writer.start("leave")
        for place in self.cells.values():
            writer.line(f"call void @plait_release(ptr {writer.here(f'load ptr, ptr {place.owner}')})")
        writer.line(f"ret i32 {writer.here(f'load i32, ptr {self.status}')}")
        return writer.text(header)

    def _word(self, words: str, position: int) -> str:
        return self.writer.here(f"getelementptr i64, ptr {words}, i64 {position}")

    def _read_word(self, words: str, position: int, kind: str) -> str:
        if kind == "i1":
            return self.writer.here(f"icmp ne i8 {self._read_word(words, position, 'i8')}, 0")
        return self.writer.here(f"load {kind}, ptr {self._word(words, position)}")

    def _write_word(self, words: str, position: int, kind: str, text: str) -> None:
        if kind == "i1":
            kind, text = "i8", self.writer.here(f"zext i1 {text} to i8")
        self.writer.line(f"store {kind} {text}, ptr {self._word(words, position)}")

    def _write_words(self, words: str, items: list[tuple[str, str]]) -> None:
        for position, (kind, text) in enumerate(items):
            self._write_word(words, position, kind, text)

    def _pack(self, items: list[tuple[str, str]]) -> str:
        words = self.writer.allocate(f"[{len(items)} x i64]")
        self._write_words(words, items)
        return words

    def read_inputs(self, program: ir.Program) -> None:
        self.expressions.bind(ir.THREAD_COUNT, Operand(self.writer.here("call i64 @plait_threads()")))
        position = 0
        for item in program.inputs:
            if isinstance(item, ir.Window):
                self.owners[item.buffer] = self._read_word("%inputs", position, "ptr")
                self.memory.places[item.buffer] = Place(Operand(self._read_word("%inputs", position + 1, "ptr")))
                if item.buffer in program.writeable:
                    flag = self._read_word("%inputs", position + 2, "i64")
                    self.writer.jump_if(self.writer.here(f"icmp eq i64 {flag}, 0"), self.exit_label(MISS))
                position += 3
            for variable in [item] if isinstance(item, Variable) else [*item.shape, *item.strides]:
                assert isinstance(variable, Variable)
                self.expressions.bind(
                    variable, Operand(self._read_word("%inputs", position, llvm_type(variable.dtype)))
                )
                position += 1

    def _span(self, buffer: Buffer) -> tuple[Expr, Expr]:
        """The first byte of an input, and the one after its last."""
        pointer = self.memory.pointer(buffer)
        low = self.expressions.name(self.writer.pure(f"ptrtoint ptr {pointer.text} to i64", pointer), INT64) + ZERO
        high = low + buffer.dtype.itemsize
        for extent, stride in zip(buffer.shape, buffer.strides):
            reach = (extent - 1) * stride
            low, high = low + apply("minimum", reach, 0), high + apply("maximum", reach, 0)
        return low, high

    def check_memory(self, program: ir.Program) -> None:
        spans = {buffer: self._span(buffer) for buffer in dict.fromkeys(b for pair in program.disjoint for b in pair)}
        for first, second in program.disjoint:
            apart = (spans[first][1] <= spans[second][0]) | (spans[second][1] <= spans[first][0])
            self.expressions.check(apart | apply("equal", first.size, 0) | apply("equal", second.size, 0), MISS)
        if any(
            isinstance(each, ir.For | ir.Loop) and not getattr(each, "generated", False)
            for each in ir.every_statement(program.body)
        ):
            self.writer.line("call void @plait_release_gil(ptr %call)")

    def _release_gil_for(self, work: Expr) -> None:
        if self.is_plan:
            with self.writer.when(self.expressions.text(work > _LONG_WORK)):
                self.writer.line("call void @plait_release_gil(ptr %call)")

    def _statement(self, statement: ir.Statement) -> None:
        if statement in self.outlined:
            self._call_outlined(statement)
        else:
            super()._statement(statement)

    def other(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Declare(buffer):
                size = buffer.size * buffer.dtype.itemsize
                if size.is_constant and size.value <= _LARGEST_STACK_BUFFER and buffer not in self.module.handled:
                    self.declare_small(buffer)
                else:
                    self._reserve(buffer)
            case ir.Free(buffer) if buffer in self.cells:
                self._hand_over(self.cells[buffer], "null")
            case ir.Bind():
                self._bind(statement)
            case ir.Return():
                self._return(statement)
            case ir.Print(operands, number):
                words = self._pack([(llvm_type(item.dtype), self.expressions.text(item)) for item in operands])
                self.writer.declare(f"declare i32 @{PRINT_SYMBOL}(i64, ptr)")
                failed = self.writer.here(f"call i32 @{PRINT_SYMBOL}(i64 {number}, ptr {words})")
                self.writer.jump_if(self.writer.here(f"icmp ne i32 {failed}, 0"), self.exit_label(number))
            case ir.MatrixProduct():
                self._matrix_product(statement)
            case ir.For():
                self._launch(statement)

    def _cells(self, buffer: Buffer) -> Place:
        if buffer not in self.cells:
            pointer, owner = self.writer.allocate("ptr"), self.writer.allocate("ptr")
            self.writer.allocations += [f"store ptr null, ptr {pointer}", f"store ptr null, ptr {owner}"]
            self.cells[buffer] = self.memory.places[buffer] = Place(Operand(pointer), indirect=True, owner=owner)
        return self.cells[buffer]

    def _owner(self, buffer: Buffer) -> str:
        if buffer in self.cells:
            return self.writer.here(f"load ptr, ptr {self.cells[buffer].owner}")
        return self.owners.get(buffer, "null")

    def _hand_over(self, place: Place, owner: str) -> None:
        self.writer.line(f"call void @plait_release(ptr {self.writer.here(f'load ptr, ptr {place.owner}')})")
        self.writer.line(f"store ptr {owner}, ptr {place.owner}")

    def _reserve(self, buffer: Buffer) -> None:
        """In a loop, this finds the block of the last trip and keeps it."""
        writer, place = self.writer, self._cells(buffer)
        size = constant(buffer.dtype.itemsize)
        for extent in buffer.shape:
            grown = size * extent
            size = (
                grown
                if fits_int64(grown) and size.op != "select"
                else select(apply("multiply_overflows", size, extent) | (size < 0), -1, apply("multiply", size, extent))
            )
        block = writer.here(f"call ptr @plait_reserve(ptr {self._owner(buffer)}, i64 {self.expressions.text(size)})")
        writer.line(f"store ptr {block}, ptr {place.owner}")
        writer.jump_if(writer.here(f"icmp eq ptr {block}, null"), self.exit_label(OUT_OF_MEMORY), rare=True)
        self.memory.places[buffer] = Place(Operand(block, False, writer.depth))
        self.memory.forget([buffer])

    def _start_of(self, window: ir.Window) -> str:
        if window.buffer.kind == "reference" and window.buffer not in self.memory.places:
            self._cells(window.buffer)  # an alternative that is not in use yet
        return self.memory.moved(self.memory.pointer(window.buffer), self.expressions.evaluate(window.offset)).text

    def _bind(self, bind: ir.Bind) -> None:
        writer = self.writer
        sources = [window.buffer for window in bind.operands]
        starts, owners = [self._start_of(window) for window in bind.operands], [self._owner(each) for each in sources]
        for owner in owners:
            writer.line(f"call void @plait_retain(ptr {owner})")
        for reference, source, start, owner in zip(bind.references, sources, starts, owners):
            place = self._cells(reference)
            if source.kind == "local" and source in self.cells and not bind.outlives(source):
                # The source is declared again before its next use, and then finds the block that is let go here.
                self._hand_over(self.cells[source], self._owner(reference))
                writer.line(f"store ptr {owner}, ptr {place.owner}")
            else:
                self._hand_over(place, owner)
            writer.line(f"store ptr {start}, ptr {place.pointer.text}")
        self.memory.forget(bind.references)

    def _integers(self, expressions: tuple[Expr, ...]) -> list[tuple[str, str]]:
        return [("i64", self.expressions.text(expression)) for expression in expressions]

    def _return(self, statement: ir.Return) -> None:
        words: list[tuple[str, str]] = []
        for item in statement.operands:
            if isinstance(item, ir.Window):
                start, owner = self._start_of(item), self._owner(item.buffer)
                self.writer.line(f"call void @plait_retain(ptr {owner})")
                words += [("ptr", owner), ("ptr", start), *self._integers((ONE, *item.shape, *item.strides))]
            else:
                words.append((llvm_type(item.dtype), self.expressions.text(item)))
        self._write_words("%outputs", words)
        self.writer.jump(self.exit_label(statement.exit))

    def _matrix_product(self, statement: ir.MatrixProduct) -> None:
        left, right, out = statement.operands
        self._release_gil_for(out.shape[0] * right.shape[0] * right.shape[1])
        pointers = self._pack([("ptr", self._start_of(window)) for window in statement.operands])
        extents = self._pack(self._integers((ONE, *left.shape, right.shape[1])))
        strides = self._pack(self._integers((ZERO, ZERO, ZERO, *left.strides, *right.strides, *out.strides)))
        symbol = matrix_product_symbol(out.buffer.dtype)
        self.writer.declare(f"declare void @{symbol}(ptr, ptr, ptr, ptr)")
        self.writer.line(f"call void @{symbol}(ptr {pointers}, ptr {extents}, ptr {strides}, ptr null)")
        self.memory.forget(self.aliases.of(out.buffer))

    def _new_kernel(self, body: ir.Body, *own: Variable) -> tuple[_Function, list[Variable | Buffer], str]:
        """A function for the statements, with what they use from here, and the array of words that hands it over."""
        inner = list(ir.every_statement(body))
        made: set[Variable | Buffer] = {*own}
        made.update(each.variable for each in inner if isinstance(each, ir.Let | ir.For))
        made.update(each.buffer for each in inner if isinstance(each, ir.Declare))
        made.update(*(each.references for each in inner if isinstance(each, ir.Bind)))
        used: set[Variable | Buffer] = set()
        for each in inner:
            used.update(ir.variables_read(each), ir.buffers_read(each), each.written())
        kernel, words = _Function(self.module, is_plan=False), []
        for position, thing in enumerate(things := sorted(used - made, key=lambda thing: thing.serial)):
            if isinstance(thing, Buffer) and not self.memory.places[thing].register:
                words.append(("ptr", self.memory.pointer(thing).text))
                kernel.memory.places[thing] = Place(Operand(kernel._read_word("%context", position, "ptr")))
                continue
            kind = llvm_type(thing.dtype)
            words.append((kind, self.expressions.text(thing.load() if isinstance(thing, Buffer) else thing)))
            value = Operand(kernel._read_word("%context", position, kind))
            if isinstance(thing, Buffer):
                kernel.declare_small(thing)
                kernel.memory.store_register(thing, value)
                kernel.memory.remember(thing.load(), value)
            else:
                kernel.expressions.bind(thing, value)
        return kernel, things, self._pack(words)

    def _add_to_module(self) -> str:
        # On a stack less aligned, spilled vectors would straddle cache lines.
        header = "(ptr %context, i64 %chunk, ptr %call) noinline nounwind alignstack(64)"
        return self.module.add_kernel(self.finish(header))

    def _launch(self, loop: ir.For) -> None:
        kernel, _, context = self._new_kernel(loop.body, loop.variable)
        kernel.expressions.bind(loop.variable, Operand("%chunk"))
        kernel.outlined.update(loops_to_take_from_kernel(loop.body))
        kernel.body(loop.body)
        assert loop.work is not None
        name, chunks = kernel._add_to_module(), self.expressions.text(loop.stop)
        is_long = self.expressions.text(loop.work > _LONG_WORK) if self.is_plan else "false"
        operands = f"ptr @plait_parallel, ptr {name}, ptr {context}, i64 {chunks}, ptr %call, i1 {is_long}"
        self._call_kernel(f"@plait_launch({operands})", loop)

    def _call_outlined(self, loop: ir.Statement) -> None:
        """The registers that the loop changes come back in the words that they went in."""
        kernel, things, context = self._new_kernel([loop])
        changed = [(things.index(each), each) for each in ir.buffers_written([loop]) if each in things]
        registers = sorted((position, each) for position, each in changed if self.memory.places[each].register)
        kernel.body([loop])
        for position, buffer in registers:
            kernel._write_word("%context", position, llvm_type(buffer.dtype), kernel.expressions.text(buffer.load()))
        self._call_kernel(f"{kernel._add_to_module()}(ptr {context}, i64 0, ptr %call)", loop)
        for position, buffer in registers:
            value = self._read_word(context, position, llvm_type(buffer.dtype))
            self.memory.store_register(buffer, Operand(value, False, self.writer.depth))

    def _call_kernel(self, call: str, loop: ir.Statement) -> None:
        writer = self.writer
        status = writer.here(f"call i32 {call}")
        writer.line(f"store i32 {status}, ptr {self.status}")
        writer.jump_if(writer.here(f"icmp ne i32 {status}, 0"), "leave", rare=True)
        self.memory.forget(self.aliases.of_all(ir.buffers_written([loop])))
