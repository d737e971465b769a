"""Writes the host's side of a GPU program: the CPU's own plan, with its guards and control flow, whose arrays are
device addresses.

It keeps the GIL and calls the methods of a `launcher.Call`, each with the address and the number of some words.
An owner of memory is a Python object, in the form in which the entry lends an input: its address plus one.
"""

from __future__ import annotations

from dataclasses import replace

from plait.codegen import plan
from plait.codegen.memory import Place
from plait.codegen.writer import Operand
from plait.gpu.analysis import may_fail
from plait.gpu.device_code import launches, parameters
from plait.gpu.statements import FETCHED, SCALARS, Fetch, Launch, Start, to_word
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import ZERO, Variable, constant
from plait.runtime import DECLARATIONS, INTERRUPTED, host_target

_METHODS = ("start", "reserve", "launch", "fetch", "multiply", "keep")
_CALL = Variable("call")  # the last input: the address of the `Call`
_THREADS = 1024  # how many a loop over chunks, each with a workspace, should plan for
_REPLACED = ("@plait_retain(", "@plait_release(", "@plait_release_gil(", "@plait_parallel(")
_PRELUDE = "\n".join(
    [
        *(line for line in DECLARATIONS.splitlines() if not any(name in line for name in _REPLACED)),
        *(f'@name.{name} = private constant [{len(name) + 1} x i8] c"{name}\\00"' for name in (*_METHODS, "LL")),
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
    module = plan._Module(program, host_target())
    function = _Plan(module, launches(program))
    function.read_inputs(replace(program, inputs=[*program.inputs, _CALL]))
    function.expressions.bind(ir.THREAD_COUNT, Operand(str(_THREADS)))
    function.body(program.guards)
    function.check_memory(program)
    function.body(program.body)
    text = function.finish("define i32 @plan(ptr %inputs, ptr %outputs, ptr %call) nounwind")
    return "\n".join([_PRELUDE, *module.declarations, text, ""])


class _Plan(plan._Function):
    def __init__(self, module: plan._Module, kernels: list[Launch]) -> None:
        super().__init__(module, is_plan=True)
        self.numbers = {kernel: number for number, kernel in enumerate(kernels)}

    def _call(self, method: str, items: list[tuple[str, str]]) -> tuple[str, str]:
        """A reference to what the method returned, and the words, which it may have changed."""
        writer, words = self.writer, self._pack(items)
        call = writer.here(f"inttoptr i64 {self.expressions.text(_CALL)} to ptr")
        operands = f"ptr {call}, ptr @name.{method}, ptr @name.LL, ptr {words}, i64 {len(items)}"
        result = writer.here(f"call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod({operands})")
        writer.jump_if(writer.here(f"icmp eq ptr {result}, null"), self.exit_label(INTERRUPTED), rare=True)
        return result, words

    def _do(self, method: str, items: list[tuple[str, str]]) -> str:
        result, words = self._call(method, items)
        self.writer.line(f"call void @Py_DecRef(ptr {result})")
        return words

    def _place(self, buffer: Buffer, words: str, position: int) -> None:
        self.memory.places[buffer] = Place(Operand(self._read_word(words, position, "ptr"), False, self.writer.depth))
        self.memory.forget([buffer])

    def other(self, statement: ir.Statement) -> None:
        match statement:
            case Start(count):
                words = self._do("start", self._integers((constant(count), ZERO)))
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
                self._do("keep", [("ptr", owner) for owner in owners])
                for owner in owners:
                    self.writer.line(f"call void @plait_release(ptr {owner})")
                super().other(statement)
            case _:
                super().other(statement)

    def _allocate(self, buffer: Buffer) -> None:
        place = self._cells(buffer)
        self._hand_over(place, "null")
        array, words = self._call("reserve", self._integers((constant(buffer.dtype.itemsize), *buffer.shape)))
        self._hand_over(place, self.writer.here(f"getelementptr i8, ptr {array}, i64 1"))
        self._place(buffer, words, 0)

    def _launch_kernel(self, launch: Launch) -> None:
        head = (constant(self.numbers[launch]), constant(may_fail(launch.body)), *launch.expressions(), ZERO)
        items = self._integers(head)
        for thing in parameters(launch):
            if isinstance(thing, Buffer):
                items.append(("ptr", self._start_of(ir.Window(thing, ZERO, (), ()))))
            else:
                items.append(("i64", self.expressions.text(to_word(thing))))
        self._do("launch", items)
