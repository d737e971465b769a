"""Writes the host's side of a GPU program: the CPU's own plan, with its guards and control flow, whose arrays are
device addresses.

It keeps the GIL and calls the methods of a `launcher.Call`.
An owner of memory is a Python object, in the form in which the entry lends an input: its address plus one.
"""

from __future__ import annotations

from dataclasses import replace

from plait.codegen import plan
from plait.codegen.addresses import Place
from plait.codegen.module import Module
from plait.codegen.writer import Operand
from plait.gpu.analysis import may_fail
from plait.gpu.device_code import launches, parameters
from plait.gpu.statements import FETCHED, SCALARS, Fetch, Launch, Start, to_word
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import ZERO, Variable, constant
from plait.runtime import DECLARATIONS, INTERRUPTED, host_target
from plait.runtime.cuda_arrays import DATA_FIELD

_CALL = Variable("call")  # the last input: the address of the `Call`
_THREADS = 1024  # how many a loop over chunks, each with a workspace, should plan for
_REPLACED = ("@plait_retain(", "@plait_release(", "@plait_release_gil(", "@plait_parallel(")
_PRELUDE = "\n".join(
    [
        *(line for line in DECLARATIONS.splitlines() if not any(name in line for name in _REPLACED)),
        "declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)",
        "define internal void @plait_release_gil(ptr %call) {\n  ret void\n}",
        *(
            f"""declare void @Py_{change}Ref(ptr)
define internal void @plait_{name}(ptr %owner) {{
  %object = call ptr @llvm.ptrmask.p0.i64(ptr %owner, i64 -2)
  call void @Py_{change}Ref(ptr %object)
  ret void
}}"""
            for name, change in (("retain", "Inc"), ("release", "Dec"))
        ),
    ]
)


def host_module(program: ir.Program) -> str:
    module = Module(program, host_target())
    function = _Plan(module, launches(program))
    function.read_inputs(replace(program, inputs=[*program.inputs, _CALL]))
    function.expressions.bind(ir.THREAD_COUNT, Operand(str(_THREADS)))
    function.body(program.guards)
    function.check_memory(program)
    function.body(program.body)
    text = function.finish("define i32 @plan(ptr %inputs, ptr %outputs, ptr %call) nounwind")
    return "\n".join([_PRELUDE, *module.declarations, text, ""])


class _Plan(plan._Function):
    def __init__(self, module: Module, kernels: list[Launch]) -> None:
        super().__init__(module, is_plan=True)
        self.numbers = {kernel: number for number, kernel in enumerate(kernels)}
        self.launches = self.writer.counter("0")

    def _text(self, text: str) -> str:
        self.writer.declare(f'@"text.{text}" = private constant [{len(text) + 1} x i8] c"{text}\\00"')
        return f'ptr @"text.{text}"'

    def _call(self, method: str, items: list[tuple[str, str]], *, as_objects: bool = False) -> str:
        """A reference to what the method returned. It gets each item as an int."""
        writer, form = self.writer, f"({('O' if as_objects else 'L') * len(items)})"
        call = writer.here(f"inttoptr i64 {self.expressions.text(_CALL)} to ptr")
        operands = ", ".join([f"ptr {call}", self._text(method), self._text(form), *map(" ".join, items)])
        result = writer.here(f"call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod({operands})")
        writer.jump_if(writer.here(f"icmp eq ptr {result}, null"), self.exit_label(INTERRUPTED), rare=True)
        return result

    def _do(self, method: str, items: list[tuple[str, str]], *, as_objects: bool = False) -> None:
        self.writer.line(f"call void @Py_DecRef(ptr {self._call(method, items, as_objects=as_objects)})")

    def _place(self, buffer: Buffer, words: str, position: int) -> None:
        self.memory.places[buffer] = Place(Operand(self._read_word(words, position, "ptr"), False, self.writer.depth))
        self.memory.forget([buffer])

    def other(self, statement: ir.Statement) -> None:
        match statement:
            case Start(count):
                words = self._pack(self._integers((ZERO, ZERO)))
                self._do("start", [("i64", str(count)), ("ptr", words)])
                self._place(SCALARS, words, 0)
                self._place(FETCHED, words, 1)
            case Fetch():
                self._do("fetch", [])
                self.memory.forget([FETCHED])
            case Launch():
                self._launch_kernel(statement)
            case ir.Declare(buffer) if buffer.shape or buffer in self.module.handled:
                self._allocate(buffer)
            case ir.MatrixProduct(windows):
                items = self._integers((constant(windows[0].buffer.dtype.itemsize),))
                for window in windows:
                    items += [("ptr", self._start_of(window)), *self._integers((*window.shape, *window.strides))]
                self._do("multiply", items)
            case ir.Return(operands):
                # The entry neither counts nor releases references to these owners, so the call holds them instead.
                owners = [self._owner(each.buffer) for each in operands if isinstance(each, ir.Window)]
                objects = (self.writer.here(f"getelementptr i8, ptr {owner}, i64 -1") for owner in owners)
                self._do("keep", [("ptr", each) for each in objects], as_objects=True)
                for owner in owners:
                    self.writer.line(f"call void @plait_release(ptr {owner})")
                super().other(statement)
            case _:
                super().other(statement)

    def _allocate(self, buffer: Buffer) -> None:
        place = self._cells(buffer)
        self._hand_over(place, "null")
        array = self._call("reserve", self._integers((constant(buffer.dtype.itemsize), *buffer.shape)))
        self._hand_over(place, self.writer.here(f"getelementptr i8, ptr {array}, i64 1"))
        self._place(buffer, array, DATA_FIELD // 8)

    def _launch_kernel(self, launch: Launch) -> None:
        count = self.writer.here(f"add i64 {self.writer.here(f'load i64, ptr {self.launches}')}, 1")
        self.writer.line(f"store i64 {count}, ptr {self.launches}")
        items = [("i64", count)]
        for thing in parameters(launch):
            if isinstance(thing, Buffer):
                items.append(("ptr", self._start_of(ir.Window(thing, ZERO, (), ()))))
            else:
                items.append(("i64", self.expressions.text(to_word(thing))))
        head = self._integers((constant(self.numbers[launch]), constant(may_fail(launch.body)), *launch.expressions()))
        self._do("launch", [*head, ("ptr", self._pack([("ptr", self._pack(items))])), ("i64", count)])
