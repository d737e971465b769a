"""Writes expressions. What is the same in every lane stays scalar, and is spread only where it meets a vector."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from plait import elementary
from plait.codegen.instructions import emit_instruction
from plait.codegen.lanes import Lanes
from plait.codegen.llvm_types import literal, llvm_type, number
from plait.codegen.memory import Memory
from plait.codegen.writer import Operand, Writer
from plait.ir.bounds import nonnegative, slope
from plait.ir.combiner import Combiner
from plait.ir.expression import INT64, ONE, DType, Expr, Variable, node, select
from plait.ir.rewrite import substitute
from plait.runtime import Target

_MONOTONIC = ("less", "less_equal", "greater", "greater_equal")
_CURRENT_ROUNDING = 4


class Expressions:
    def __init__(self, writer: Writer, target: Target, exit_label: Callable[[int], str]) -> None:
        self.writer, self.target, self.exit_label = writer, target, exit_label
        self.lanes = Lanes(writer)
        self.memory = Memory(self.lanes, target, self.evaluate)
        self.values: dict[Variable, Operand] = {}

    def evaluate(self, expression: Expr) -> Operand:
        if expression.op == "constant":
            return Operand(literal(expression))
        if isinstance(expression, Variable):
            return self.values[expression]
        known = self.memory.recall(expression, expression.buffers)
        return known or self.memory.remember(expression, self._compute(expression))

    def text(self, expression: Expr) -> str:
        return self.evaluate(expression).text

    def _compute(self, expression: Expr) -> Operand:
        op, args, writer = expression.op, expression.args, self.writer
        match op:
            case "load":
                return self.memory.load(expression.value, args)
            case "sum":
                return self._sum(expression)
            case "product":
                return self._chain("mul", [self.evaluate(arg) for arg in args])
            case "modulus" if nonnegative(2 * args[1] - args[0] - 1):  # an index that wraps round at most once
                return self.evaluate(select(args[0] < args[1], args[0], args[0] - args[1]))
            case "quotient" | "modulus":
                divisor = (
                    args[1] if args[1].is_constant and args[1].value > 0 else node("maximum", INT64, (args[1], ONE))
                )
                return self._integer(
                    "udiv" if op == "quotient" else "urem", self.evaluate(args[0]), self.evaluate(divisor)
                )
            case "branch":
                return self._branch(*args)
            case "rarely":
                return self._rarely(*args)
            case "scale" if self.target.vector_bytes == 64 and self.lanes.count * expression.dtype.itemsize >= 64:
                if (value := self.evaluate(args[0])).is_vector:
                    return self._scaled(value, self.evaluate(args[1]), expression.dtype)
            case "require":
                self.check(args[0], expression.value)
                return self.evaluate(args[1])._replace(depth=writer.depth)
        if (
            op not in ("select", "cast", "bitcast", "libm")
            and (definition := elementary.expand(expression, self.target.has_fma)) is not None
        ):
            return self.evaluate(definition)
        operands = [self.evaluate(arg) for arg in args]
        is_vector = any(operand.is_vector for operand in operands)
        if op == "select" and is_vector:
            return self.lanes.select(operands[0], operands[1], operands[2], expression.dtype)
        if is_vector:
            operands = [self.lanes.widen(operand, arg.dtype) for operand, arg in zip(operands, args)]
        # A library call is too dear to run where it may not be needed.
        writer.floor = writer.depth if op == "libm" else max(operand.depth for operand in operands)
        home = writer.home(writer.floor)
        text = emit_instruction(
            writer, expression, [operand.text for operand in operands], self.lanes.count if is_vector else 1
        )
        return Operand(text, is_vector, home)

    def _scaled(self, value: Operand, exponent: Operand, dtype: DType) -> Operand:
        """value * 2**exponent by AVX-512's own instruction, which LLVM does not split into whole vectors."""
        lanes, element, width = self.lanes, llvm_type(dtype), 64 // dtype.itemsize
        kind, parts = llvm_type(dtype, width), []
        name = f"{kind} @llvm.x86.avx512.mask.scalef.p{element[0].replace('f', 's')}.512"
        self.writer.declare(f"declare {name}({kind}, {kind}, {kind}, i{width}, i32)")
        for first in range(0, lanes.count, width):
            x, k = (
                lanes.shuffle(lanes.widen(each, dtype), element, lanes.count, range(first, first + width))
                for each in (value, exponent)
            )
            operands = f"{kind} {x.text}, {kind} {k.text}, {kind} poison, i{width} -1, i32 {_CURRENT_ROUNDING}"
            parts.append(self.writer.pure(f"call {name}({operands})", x, k))
        return lanes.concatenate(parts, element, width)

    def _integer(self, opcode: str, left: Operand, right: Operand) -> Operand:
        if left.is_vector or right.is_vector:
            left, right = self.lanes.widen(left, INT64), self.lanes.widen(right, INT64)
        return self.writer.pure(
            f"{opcode} {self.lanes.type(INT64, left.is_vector)} {left.text}, {right.text}", left, right
        )

    def _chain(self, opcode: str, operands: list[Operand]) -> Operand:
        """Outermost first, so that the partial results leave the loops that do not change them."""
        operands.sort(key=lambda operand: (operand.is_vector, operand.depth))
        return functools.reduce(functools.partial(self._integer, opcode), operands)

    def _sum(self, expression: Expr) -> Operand:
        offset, coefficients = expression.value
        parts = [Operand(number(offset, INT64))] if offset else []
        for arg, coefficient in zip(expression.args, coefficients):
            factors = [self.evaluate(factor) for factor in (arg.args if arg.op == "product" else (arg,))]
            parts.append(
                self._chain("mul", factors if coefficient == 1 else [Operand(number(coefficient, INT64)), *factors])
            )
        return self._chain("add", parts)

    def check(self, condition: Expr, exit_number: int) -> None:
        failed = self.lanes.negate(self.evaluate(condition))
        test = self.lanes.any(self.lanes.active(failed)) if failed.is_vector else failed.text
        self.writer.jump_if(test, self.exit_label(exit_number), rare=True)

    def _result_cell(self, dtype: DType, is_vector: bool) -> tuple[Callable[[Operand], None], Callable[[], Operand]]:
        writer, kind = self.writer, self.lanes.type(dtype, is_vector)
        cell = writer.allocate(kind)

        def put(value: Operand) -> None:
            writer.line(f"store {kind} {(self.lanes.widen(value, dtype) if is_vector else value).text}, ptr {cell}")

        return put, lambda: Operand(writer.here(f"load {kind}, ptr {cell}"), is_vector, writer.depth)

    def _rarely(self, condition: Expr, slow: Expr, usual: Expr) -> Operand:
        test, value = self.evaluate(condition), self.evaluate(usual)
        is_vector = test.is_vector or value.is_vector or self.lanes.varies(slow)
        put, get = self._result_cell(usual.dtype, is_vector)
        put(value)
        # The mask is left out of the test, so that the result stays good for lanes that are active elsewhere.
        with self.writer.when(self.lanes.any(test), rare=True):
            exact = self.evaluate(slow)
            put(self.lanes.select(test, exact, value, usual.dtype) if is_vector else exact)
        return get()

    def holds_throughout(self, condition: Expr, wanted: bool) -> Expr | None:
        """A scalar test that the condition is `wanted` in every lane, if its first and last lanes settle that."""
        lanes = self.lanes
        if not lanes.varies(condition):
            return condition if wanted else ~condition
        if condition.op == "bitwise_and" and wanted:
            first, second = (self.holds_throughout(part, wanted) for part in condition.args)
            return None if first is None or second is None else first & second
        if condition.op not in _MONOTONIC or condition.args[0].dtype != INT64 or lanes.variable is None:
            return None
        gap = condition.args[0] - condition.args[1]
        step = slope(gap, lanes.variable)
        if step is None or not step.is_constant or lanes.varies(gap - step * lanes.variable) or condition.buffers:
            return None
        hardest = lanes.first + (lanes.count - 1) * ((step.value > 0) == (condition.op.startswith("less") == wanted))
        at_edge = substitute(condition, {lanes.variable: hardest})
        return at_edge if wanted else ~at_edge

    def fork(self, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None] | None) -> None:
        """Runs each side in its lanes. A side that an index test gives all the lanes runs with no mask."""
        lanes, writer = self.lanes, self.writer
        end = writer.label()
        with writer.scope():
            for wanted, side in ((True, then), (False, otherwise)):
                whole = (
                    self.holds_throughout(condition, wanted)
                    if lanes.mask is None or not lanes.varies(condition)
                    else None
                )
                if whole is not None:
                    with writer.when(self.text(whole)):
                        if side is not None:
                            side()
                        writer.jump(end)
            if lanes.varies(condition):
                test = self.evaluate(condition)
                for chosen, side in ((test, then), (lanes.negate(test), otherwise)):
                    if side is not None:
                        with lanes.where(chosen):
                            side()
        writer.fall_into(end)

    def _branch(self, condition: Expr, then: Expr, otherwise: Expr) -> Operand:
        lanes, dtype = self.lanes, then.dtype
        is_vector = any(map(lanes.varies, (condition, then, otherwise)))
        put, get = self._result_cell(dtype, is_vector)
        put(Operand("zeroinitializer", is_vector))
        outer = lanes.mask

        def side(expression: Expr) -> None:
            value = self.evaluate(expression)
            put(value if lanes.mask is outer or lanes.mask is None else lanes.select(lanes.mask, value, get(), dtype))

        self.fork(condition, lambda: side(then), lambda: side(otherwise))
        return get()

    def name(self, operand: Operand, dtype: DType) -> Variable:
        """An expression that stands for an operand."""
        variable = Variable("value", dtype)
        self.bind(variable, operand)
        return variable

    def bind(self, variable: Variable, operand: Operand) -> None:
        self.values[variable] = operand
        (self.lanes.varying.add if operand.is_vector else self.lanes.varying.discard)(variable)

    def combine(self, combiner: Combiner, state: Sequence[Operand], update: Sequence[Expr]) -> list[Operand]:
        names = [self.name(operand, value.dtype) for operand, value in zip(state, update)]
        return [self.evaluate(value) for value in combiner.combine(names, update)]
