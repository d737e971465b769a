"""Runs one scalar expression over arrays, through nothing but `expand`, `emit_instruction` and LLVM."""

import ctypes
from functools import cache

import numpy as np

from plait.codegen.instructions import emit_instruction, literal, llvm_type
from plait.elementary import expand
from plait.ir.expression import Variable, apply, constant, node
from plait.runtime import compile_object, machine


class Body:
    """The instructions of a loop body. `rarely` is taken for `select`."""

    def __init__(self, lanes, has_fma):
        self.lanes, self.has_fma = lanes, has_fma
        self.lines, self.declarations, self.emitted = [], {}, {}

    def value(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def declare(self, line):
        self.declarations[line] = None

    def emit(self, expr):
        if expr not in self.emitted:
            self.emitted[expr] = self.emit_new(expr)
        return self.emitted[expr]

    def emit_new(self, expr):
        if expr.is_constant:
            return literal(expr, self.lanes)
        if (definition := expand(expr, self.has_fma)) is not None:
            return self.emit(definition)
        operands = [self.emit(arg) for arg in expr.args]
        if expr.op == "rarely":
            expr = node("select", expr.dtype, expr.args)
        return emit_instruction(self, expr, operands, self.lanes)

    def address(self, position, dtype):
        stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        pointer = self.value(f"getelementptr {llvm_type(stored)}, ptr %array{position}, i64 %index")
        return llvm_type(stored, self.lanes), pointer

    def load(self, position, variable):
        stored, pointer = self.address(position, variable.dtype)
        value = self.value(f"load {stored}, ptr {pointer}, align 1")
        if variable.dtype.kind == "b":
            value = self.value(f"trunc {stored} {value} to {llvm_type(variable.dtype, self.lanes)}")
        self.emitted[variable] = value

    def store(self, position, expr):
        value = self.emit(expr)
        stored, pointer = self.address(position, expr.dtype)
        if expr.dtype.kind == "b":
            value = self.value(f"zext {llvm_type(expr.dtype, self.lanes)} {value} to {stored}")
        self.lines.append(f"store {stored} {value}, ptr {pointer}, align 1")


def loop_text(body, variables, result):
    for position, variable in enumerate(variables):
        body.load(position, variable)
    body.store(len(variables), result)
    parameters = ", ".join(f"ptr %array{position}" for position in range(len(variables) + 1))
    return "\n".join(
        [
            f"define void @run(i64 %count, {parameters}) {{",
            "entry:\nbr label %loop\nloop:\n%index = phi i64 [0, %entry], [%next, %latch]",
            *body.lines,
            f"br label %latch\nlatch:\n%next = add i64 %index, {body.lanes}\n%more = icmp slt i64 %next, %count",
            "br i1 %more, label %loop, label %exit\nexit:\nret void\n}",
            *body.declarations,
        ]
    )


def load_function(text, array_count):
    llvm = machine.llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine.new_machine(machine.host_target()))
    engine.add_object_file(llvm.ObjectFileRef.from_data(compile_object(text)))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * array_count)
    function = signature(engine.get_function_address("run"))
    function.engine = engine
    return function


@cache
def _compiled(build, dtypes, lanes, has_fma):
    variables = [Variable("x", dtype) for dtype in dtypes]
    result = build(*variables)
    return load_function(loop_text(Body(lanes, has_fma), variables, result), len(dtypes) + 1), result.dtype


def evaluate(build, *arrays, lanes=8, has_fma=True):
    """The values of the expression that `build` makes from one variable for each one-dimensional array."""
    function, dtype = _compiled(build, tuple(array.dtype for array in arrays), lanes, has_fma)
    count = len(arrays[0])
    padded = [np.concatenate([array, np.zeros(lanes, array.dtype)]) for array in arrays]
    result = np.empty(count + lanes, dtype)
    function(count, *(array.ctypes.data for array in (*padded, result)))
    return result[:count]


@cache
def _builder(name, constants):
    def build(*variables):
        dtype, remaining = variables[0].dtype, iter(variables)
        return apply(
            name, *(next(remaining) if text is None else constant(dtype.type(text), dtype) for text in constants)
        )

    return build


def call(name, *operands, **options):
    """The ufunc of that name. An operand that is not an array is compiled in as a constant."""
    constants = tuple(None if isinstance(operand, np.ndarray) else str(operand) for operand in operands)
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    return evaluate(_builder(name, constants), *arrays, **options)
