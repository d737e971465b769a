"""The text form of the IR. It is complete and the same in every process, so it also keys the disk cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, INT64, TRUE, ZERO, Expr, Variable, walk

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quotient": "//", "modulus": "%",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
}  # fmt: skip


class Printer:
    """Names things in the order in which it first meets them."""

    def __init__(self) -> None:
        self.names: dict[object, str] = {}
        self.taken: Counter[str] = Counter()
        self.shared: dict[Expr, str] = {}
        self.lines: list[str] = []

    def name(self, thing: object, hint: str) -> str:
        if thing not in self.names:
            self.names[thing] = f"{hint}'{self.taken[hint]}" if self.taken[hint] else hint
            self.taken[hint] += 1
        return self.names[thing]

    def buffer(self, buffer: Buffer) -> str:
        return self.name(buffer, buffer.name)

    def several(self, expressions: Iterable[Expr]) -> str:
        return ", ".join(map(self.expression, expressions))

    def operand(self, expression: Expr) -> str:
        text = self.expression(expression)
        compound = expression.op in _INFIX or expression.op in ("sum", "product")
        return f"({text})" if compound and expression not in self.shared else text

    def expression(self, expression: Expr) -> str:
        op, args, value = expression.op, expression.args, expression.value
        if expression in self.shared:
            return self.shared[expression]
        if isinstance(expression, Variable):
            return self.name(expression, expression.name)
        if op == "constant":
            return repr(value) if expression.dtype in (INT64, BOOL) else f"{value!r}_{expression.dtype.str[1:]}"
        if op == "load":
            return f"{self.buffer(value)}[{self.several(args)}]"
        if op == "product":
            return "*".join(map(self.operand, args))
        if op == "sum":
            texts = [self.expression(arg) if arg.op == "product" else self.operand(arg) for arg in args]
            parts = [{1: text, -1: f"-{text}"}.get(scale, f"{scale}*{text}") for text, scale in zip(texts, value[1])]
            return " + ".join(parts + [str(value[0])] * bool(value[0])).replace("+ -", "- ")
        if op in _INFIX:
            return f" {_INFIX[op]} ".join(map(self.operand, args))
        label = {"cast": expression.dtype.name, "bitcast": f"bits_as_{expression.dtype}"}.get(op, op)
        return f"{label}({self.several(args)}{'' if value is None else f', {value}'})"

    def layout(self, shape: Iterable[Expr], strides: Iterable[Expr]) -> str:
        return f"[{self.several(shape)}] strides ({self.several(strides)})"

    def typed(self, buffer: Buffer) -> str:
        ordinary = buffer.kind == "local" and list(buffer.order) == sorted(buffer.order)
        layout = f"[{self.several(buffer.shape)}]" if ordinary else self.layout(buffer.shape, buffer.strides)
        return f"{self.buffer(buffer)}: {buffer.dtype}{layout}"

    def item(self, item: Expr | ir.Window) -> str:
        if isinstance(item, Expr):
            return self.expression(item)
        offset = "" if item.offset is ZERO else f" at {self.expression(item.offset)}"
        return f"{self.buffer(item.buffer)}{offset} as {self.layout(item.shape, item.strides)}"

    def _name_shared(self, roots: tuple[Expr, ...], indent: str) -> None:
        """Gives a line to each large subexpression used twice, which a tree would repeat exponentially."""
        self.shared = {}
        nodes = list(walk(root for root in roots if root.depth > 3))
        uses = Counter(arg for parent in nodes for arg in parent.args)
        for found in sorted((item for item in nodes if uses[item] > 1 and item.depth > 2), key=lambda item: item.depth):
            self.lines.append(f"{indent}%{len(self.shared)} = {self.expression(found)}")
            self.shared[found] = f"%{len(self.shared)}"

    def body(self, body: ir.Body, indent: str) -> None:
        for statement in body:
            self._name_shared(statement.expressions(), indent)
            self.lines.append(indent + self.header(statement))
            for number, block in enumerate(statement.blocks()):
                if number and block:
                    self.lines.append(f"{indent}else:")
                self.body(block, indent + "  ")

    def header(self, statement: ir.Statement) -> str:
        match statement:
            case ir.Declare(buffer):
                return f"declare {self.typed(buffer)}"
            case ir.Prefetch(buffer, offset):
                return f"prefetch {self.buffer(buffer)} at {self.expression(offset)}"
            case ir.Free(buffer):
                return f"free {self.buffer(buffer)}"
            case ir.Let(variable, value):
                return f"{self.expression(variable)} = {self.expression(value)}"
            case ir.Store():
                return self.store(statement)
            case ir.Compact(positions, mask):
                return f"{', '.join(map(self.buffer, positions))} := nonzero({self.buffer(mask)})"
            case ir.Check(condition, number, deferrable):
                return f"check{' later' * deferrable} {self.expression(condition)} else exit {number}"
            case ir.Return(operands, number):
                return f"{'fail' if statement.fails else 'exit'} {number} ({'; '.join(map(self.item, operands))})"
            case ir.Print(operands, number):
                return f"print {number} ({self.several(operands)})"
            case ir.Bind(operands, references):
                pairs = (f"{self.typed(new)} <- {self.item(old)}" for new, old in zip(references, operands))
                return f"bind {'; '.join(pairs)}"
            case ir.MatrixProduct(operands):
                return f"blas matmul({'; '.join(map(self.item, operands))})"
            case ir.If(condition):
                return f"if {self.expression(condition)}:"
            case ir.Block(label=label):
                return f"{self.name(label, 'block')}:"
            case ir.Jump(label):
                return f"leave {self.name(label, 'block')}"
            case ir.Loop():
                return "loop:"
            case ir.For():
                return self.loop(statement)
        raise TypeError(f"cannot print {type(statement).__name__}")

    def store(self, store: ir.Store) -> str:
        targets = ", ".join(f"{self.buffer(buffer)}[{self.several(store.indices)}]" for buffer in store.buffers)
        sign = f"{store.combiner.name + ' ' if store.combiner else ''}{':=' if store.defines else '='}"
        text = f"{targets} {sign} {self.several(store.values)}"
        if store.axes:
            pairs = zip(store.axes, store.extents)
            text += " for " + ", ".join(
                f"{self.expression(axis)} < {self.expression(extent)}" for axis, extent in pairs
            )
        text += " scattered" * store.scattered
        return text if store.where is TRUE else f"{text} where {self.expression(store.where)}"

    def loop(self, loop: ir.For) -> str:
        notes = ["threads"] if loop.work is not None else ["independent"] * loop.independent
        if loop.lanes > 1:
            notes += [f"{loop.lanes} lanes", {0: "no tail", 1: "scalar tail"}.get(loop.tail, "masked tail")]
        bounds = self.several([loop.stop] if loop.start is ZERO else [loop.start, loop.stop])
        return f"for {self.expression(loop.variable)} in range({bounds}){f' [{chr(44).join(notes)}]' * bool(notes)}:"


def format_expression(expression: Expr) -> str:
    return Printer().expression(expression)


def format_program(program: ir.Program) -> str:
    printer = Printer()
    for item in program.inputs:
        if isinstance(item, Variable):
            printer.lines.append(f"input {printer.expression(item)}: {item.dtype}")
        else:
            printer.lines.append(f"input {printer.typed(item.buffer)} from {printer.layout(item.shape, item.strides)}")
    for label, pairs in (("may overlap", program.overlaps), ("guard disjoint", program.disjoint)):
        printer.lines += [f"{label} {', '.join(map(printer.buffer, pair))}" for pair in pairs]
    printer.lines += [f"guard writeable {printer.buffer(buffer)}" for buffer in program.writeable]
    printer.lines.append("guards:")
    printer.body(program.guards, "  ")
    printer.lines.append("body:")
    printer.body(program.body, "  ")
    return "\n".join(printer.lines)
