"""Writes the kernels as one LLVM module. The same text becomes PTX, or runs in the simulator.

A kernel has one parameter, an array of words: the number of the launch, and then `parameters(launch)`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from plait.codegen.addresses import Place
from plait.codegen.llvm_types import intrinsic_suffix, llvm_type, number
from plait.codegen.memory import Memory
from plait.codegen.statements import Statements
from plait.codegen.writer import Operand, Writer
from plait.gpu import libm
from plait.gpu.analysis import captured_by
from plait.gpu.errors import Unsupported
from plait.gpu.ptx import TARGET
from plait.gpu.statements import (
    BLOCK,
    SCALARS,
    SHARED,
    THREAD,
    UINT32,
    Atomic,
    Guarded,
    Issue,
    Launch,
    Shuffle,
    Stride,
    Sync,
    from_word,
    to_word,
)
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.bounds import interval
from plait.ir.buffer import Buffer
from plait.ir.combiner import Combiner
from plait.ir.expression import FLOAT32, INT64, TRUE, UINT64, ZERO, DType, Expr, Variable, apply, constant

_MOST_WORDS = 4096 // 8  # CUDA's limit on a kernel's parameters
_DECLARATIONS = """\
@shared = external addrspace(3) global [0 x i8], align 16
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare void @llvm.nvvm.barrier.cta.sync.all(i32)
declare void @llvm.nvvm.bar.warp.sync(i32)
declare i32 @llvm.nvvm.shfl.sync.idx.i32(i32, i32, i32, i32)"""
OPAQUE = 'asm "mov.b64 $0, $1;", "=l,l"'
_ORDER = 'syncscope("device") monotonic'
_ATOMICS = {
    "add": {"f": "fadd", "i": "add", "u": "add"},
    "maximum": {"i": "max", "u": "umax"},
    "minimum": {"i": "min", "u": "umin"},
    **{f"bitwise_{name}": dict.fromkeys("iu", name) for name in ("and", "or", "xor")},
}
# The atomic float32 addition flushes subnormals to zero. Beside a term this large, that is less than a rounding.
_LARGE_ENOUGH = 2.0**-100


def parameters(launch: Launch) -> list[Variable | Buffer]:
    found = [SCALARS, *(thing for thing in captured_by(launch.body) if thing not in (THREAD, BLOCK, SHARED, SCALARS))]
    if len(found) >= _MOST_WORDS:
        raise Unsupported(f"a kernel would need more than {_MOST_WORDS} parameters")
    return found


def launches(program: ir.Program) -> list[Launch]:
    return [each for each in ir.every_statement(program.body) if isinstance(each, Launch)]


def device_module(programs: list[ir.Program]) -> str:
    """Defines `kernel0`, `kernel1` and so on, for the launches in order."""
    declarations, functions = {_DECLARATIONS: None}, list[str]()
    for program in programs:
        aliases = Aliases(program)
        for launch in launches(program):
            functions.append(_Function(declarations, aliases).kernel(launch, f"kernel{len(functions)}"))
    written: set[str] = set()
    while missing := [found for line in declarations if (found := _EXTERNAL.match(line)) and found[1] not in written]:
        for found in missing:
            written.add(found[1])
            del declarations[found.string]
            functions.append(_Function(declarations, Aliases(programs[0])).library_function(found[1]))
    lines = [line for line in declarations if not _EXTERNAL.match(line)]
    return "\n\n".join(["\n".join(lines), *functions]) + "\n"


_EXTERNAL = re.compile(r"declare \S+ @(?!llvm\.)([\w.]+)\(")


class _DeviceMemory(Memory):
    """A GPU needs aligned addresses. A vector moves whole where its address allows, and otherwise by elements."""

    def _read(self, pointer: Operand, dtype: DType, length: int) -> Operand:
        kind = llvm_type(dtype, length)
        text = f"load {kind}, ptr {pointer.text}, align {dtype.itemsize}"
        if length > 1:
            text = f"call {kind} {self._accessor('load', dtype, length)}(ptr {pointer.text}, {kind} poison)"
        return Operand(self.writer.here(text), length > 1, self.writer.depth)

    def _write(self, pointer: Operand, value: Operand, dtype: DType, length: int) -> None:
        typed = f"{llvm_type(dtype, length)} {value.text}"
        if length > 1:
            name = self._accessor("store", dtype, length)
            self.writer.here(f"call {llvm_type(dtype, length)} {name}(ptr {pointer.text}, {typed})")
        else:
            self.writer.line(f"store {typed}, ptr {pointer.text}, align {dtype.itemsize}")

    def _accessor(self, access: str, dtype: DType, length: int) -> str:
        writer, kind, element, size = Writer({}), llvm_type(dtype, length), llvm_type(dtype), dtype.itemsize
        misfit, vector = writer.here(f"and i64 {writer.here('ptrtoint ptr %at to i64')}, {size * length - 1}"), "%value"
        with writer.when(writer.here(f"icmp ne i64 {misfit}, 0")):
            for lane in range(length):
                at = writer.here(f"getelementptr {element}, ptr %at, i64 {lane}")
                if access == "load":
                    item = writer.here(f"load {element}, ptr {at}, align {size}")
                    vector = writer.here(f"insertelement {kind} {vector}, {element} {item}, i32 {lane}")
                else:
                    item = writer.here(f"extractelement {kind} %value, i32 {lane}")
                    writer.line(f"store {element} {item}, ptr {at}, align {size}")
            writer.line(f"ret {kind} {vector}")
            writer.start(writer.label())
        if access == "load":
            vector = writer.here(f"load {kind}, ptr %at, align {size * length}")
        else:
            writer.line(f"store {kind} %value, ptr %at, align {size * length}")
        writer.line(f"ret {kind} {vector}")
        name = f"@{access}.{intrinsic_suffix(dtype, length)}"
        self.writer.declare(writer.text(f"define internal {kind} {name}(ptr %at, {kind} %value) alwaysinline"))
        return name


class _Function(Statements):
    def __init__(self, declarations: dict[str, None], aliases: Aliases) -> None:
        super().__init__(Writer(declarations), TARGET, aliases)
        self.memory = _DeviceMemory(self.lanes, TARGET, self.expressions.evaluate)
        self.expressions.memory = self.stores.memory = self.memory
        self.launch = Variable("launch", UINT64)

    def kernel(self, launch: Launch, name: str) -> str:
        writer, expressions, things = self.writer, self.expressions, [self.launch, *parameters(launch)]
        for position, thing in enumerate(things):
            word = writer.here(f"getelementptr i64, ptr %words, i64 {position}")
            if isinstance(thing, Buffer):
                self.memory.places[thing] = Place(Operand(writer.here(f"load ptr, ptr {word}")))
            else:
                loaded, (low, high) = writer.here(f"load i64, ptr {word}"), interval(thing)
                if thing.dtype == INT64 and 0 <= low <= high < 2**31:  # which lets LLVM use 32-bit instructions
                    loaded = writer.here(f"and i64 {loaded}, {(1 << int(high).bit_length()) - 1}")
                value = expressions.name(Operand(loaded), UINT64)
                expressions.bind(thing, expressions.evaluate(from_word(value, thing.dtype)))
        for variable, register in ((THREAD, "tid"), (BLOCK, "ctaid")):
            narrow = writer.here(f"call i32 @llvm.nvvm.read.ptx.sreg.{register}.x()")
            expressions.bind(variable, Operand(writer.here(f"zext i32 {narrow} to i64")))
        self.memory.places[SHARED] = Place(Operand(writer.here("addrspacecast ptr addrspace(3) @shared to ptr")))
        # A failure of this very launch is ignored, so that all the threads of a block decide alike.
        failed = SCALARS.load(ZERO)
        proceed = apply("equal", failed, 0) | apply("equal", failed, self.launch)
        self.body([ir.If(proceed if launch.follows_checks else TRUE, launch.body)])
        writer.line("ret void")
        header = f"define ptx_kernel void @{name}(ptr byval([{len(things)} x i64]) align 8 %words)"
        return writer.text(f"{header} convergent nounwind")

    def library_function(self, name: str) -> str:
        """A GPU has no C library. This one is inlined, since a call would make its caller spill registers."""
        arguments, body, result = libm.definition(name)
        for position, argument in enumerate(arguments):
            self.expressions.bind(argument, Operand(f"%argument{position}"))
        words = ", ".join(f"i32 {number(digit, UINT32)}" for digit in libm.two_over_pi_digits())
        self.writer.declare(f"@digits = internal constant [{libm.DIGITS.size.value} x i32] [{words}]")
        self.memory.places[libm.DIGITS] = Place(Operand("@digits"))
        self.body(body)
        kind = llvm_type(result.dtype)
        self.writer.line(f"ret {kind} {self.expressions.text(result)}")
        signature = ", ".join(f"{kind} %argument{position}" for position in range(len(arguments)))
        return self.writer.text(f"define internal {kind} @{name}({signature}) alwaysinline nobuiltin nounwind")

    def exit_label(self, status: int) -> str:
        return self.exits.setdefault(status, self.writer.label())

    def _poll(self, loop: ir.For | ir.Loop) -> None:
        """Nothing interrupts a kernel."""

    def _counted_loop(self, loop: ir.For) -> None:
        if not isinstance(loop, Stride):
            super()._counted_loop(loop)
            return
        start, stop, step = map(self.expressions.text, loop.expressions())
        if loop.once:
            self.body([ir.If(apply("less", loop.start, loop.stop), [ir.Let(loop.variable, loop.start), *loop.body])])
            return
        with self.writer.count(self.writer.counter(start), stop, step) as current:  # type: ignore[arg-type]
            # LLVM would otherwise keep a 64-bit counter for each address, and registers decide how many threads run.
            hidden = self.writer.here(f"call i64 {OPAQUE}(i64 {current.text}) nounwind memory(none)")
            is_short = loop.stop.is_constant
            self.expressions.bind(loop.variable, current if is_short else current._replace(text=hidden))
            self.body(loop.body)

    def _statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, Shuffle):
            value, source, mask = map(self.expressions.text, statement.expressions())
            operands = f"i32 {mask}, i32 {value}, i32 {self.writer.here(f'trunc i64 {source} to i32')}, i32 31"
            text = self.writer.here(f"call i32 @llvm.nvvm.shfl.sync.idx.i32({operands})")
            self.expressions.bind(statement.variable, Operand(text, False, self.writer.depth))
        else:
            super()._statement(statement)

    def other(self, statement: ir.Statement) -> None:
        writer = self.writer
        match statement:
            case ir.Declare(buffer):
                self.declare_small(buffer)
            case ir.Bind(windows, references):
                self._bind(windows, references)
            case ir.Return():
                writer.jump(self.exit_label(statement.exit))
            case Guarded(body, failed):
                with self._catching(failed):
                    self.body(body)
            case Atomic([ir.Store() as store]):
                self._atomic(store)
            case Issue():
                writer.line('call void asm sideeffect "", "~{memory}"()')
            case Sync(mask):
                wait = "barrier.cta.sync.all(i32 0)"
                wait = wait if mask is None else f"bar.warp.sync(i32 {self.expressions.text(mask)})"
                writer.line(f"call void @llvm.nvvm.{wait}")
                self.memory.forget(buffer for buffer, place in self.memory.places.items() if not place.register)
            case _:
                raise Unsupported(f"{type(statement).__name__} has no form in a kernel")

    def _bind(self, windows: tuple[ir.Window, ...], references: tuple[Buffer, ...]) -> None:
        """The host owns all the memory, so this only moves pointers."""
        memory = self.memory
        for buffer in (*references, *(window.buffer for window in windows)):
            if buffer not in memory.places:
                memory.places[buffer] = Place(Operand(self.writer.allocate("ptr")), indirect=True)
        starts = [memory.moved(memory.pointer(each.buffer), self.expressions.evaluate(each.offset)) for each in windows]
        for reference, start in zip(references, starts):
            self.writer.line(f"store ptr {start.text}, ptr {memory.places[reference].pointer.text}")
        memory.forget(references)

    @contextmanager
    def _catching(self, failed: Buffer | None) -> Iterator[None]:
        writer, outer, self.exits = self.writer, self.exits, {}
        end = writer.label()
        with writer.scope():
            yield
        for status, label in self.exits.items():
            writer.line(f"br label %{end}")
            writer.start(label)
            record = [self.launch, to_word(constant(status))]
            with writer.scope():
                self.body([ir.Store((SCALARS,), (constant(k),), (word,)) for k, word in enumerate(record)])
                self.body([] if failed is None else [ir.Store((failed,), (), (TRUE,))])
        writer.fall_into(end)
        self.exits = outer

    def _atomic(self, store: ir.Store) -> None:
        writer, expressions = self.writer, self.expressions
        [buffer], [value], combiner = store.buffers, store.values, store.combiner
        assert combiner is not None
        update = expressions.name(expressions.evaluate(value), value.dtype)
        pointer = self.memory.moved(self.memory.pointer(buffer), expressions.evaluate(buffer.offset(store.indices)))
        operation = _ATOMICS.get(combiner.name, {}).get(value.dtype.kind) if value.dtype.itemsize >= 4 else None

        def directly() -> None:
            typed = f"{llvm_type(value.dtype)} {expressions.text(update)}"
            writer.here(f"atomicrmw {operation} ptr {pointer.text}, {typed} {_ORDER}, align {value.dtype.itemsize}")

        if operation is None:
            self._compare_and_swap(pointer, combiner, update)
        elif value.dtype == FLOAT32:
            is_large = apply("absolute", update) >= _LARGE_ENOUGH
            expressions.fork(is_large, directly, lambda: self._compare_and_swap(pointer, combiner, update))
        else:
            directly()
        self.memory.forget(self.aliases.of(buffer))

    def _compare_and_swap(self, pointer: Operand, combiner: Combiner, update: Expr) -> None:
        writer, expressions, size = self.writer, self.expressions, update.dtype.itemsize
        bits, seen = f"i{8 * size}", writer.allocate(f"i{8 * size}")
        first = writer.here(f"load volatile {bits}, ptr {pointer.text}, align {size}")
        writer.line(f"store {bits} {first}, ptr {seen}")
        with writer.loop() as end:
            old = writer.here(f"load {bits}, ptr {seen}")
            word = Operand(old if size == 8 else writer.here(f"zext {bits} {old} to i64"), False, writer.depth)
            [combined] = combiner.combine([from_word(expressions.name(word, UINT64), update.dtype)], [update])
            new = expressions.text(to_word(combined))
            new = new if size == 8 else writer.here(f"trunc i64 {new} to {bits}")
            writer.jump_if(writer.here(f"icmp eq {bits} {old}, {new}"), end)
            operands = f"ptr {pointer.text}, {bits} {old}, {bits} {new} {_ORDER} monotonic, align {size}"
            pair = f"{{{bits}, i1}} {writer.here(f'cmpxchg {operands}')}"
            writer.line(f"store {bits} {writer.here(f'extractvalue {pair}, 0')}, ptr {seen}")
            writer.jump_if(writer.here(f"extractvalue {pair}, 1"), end)
