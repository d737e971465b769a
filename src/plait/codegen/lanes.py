"""The state of the vector loop being written: its width, its mask, and the shuffles between lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from plait.codegen.llvm_types import llvm_type
from plait.codegen.writer import Operand, Writer
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, DType, Expr, Variable


def _zipped(count: int, width: int, half: int) -> list[int]:
    return [
        group + half * width // 2 + k // 2 + k % 2 * count for group in range(0, count, width) for k in range(width)
    ]


class Lanes:
    """Outside vector loops there is one lane. Whatever runs under `mask` has at least one lane active."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.count = 1
        self.mask: Operand | None = None
        self.variable: Variable | None = None  # the loop's variable
        self.first = Variable("first")  # and its value in the first lane
        self.varying: set[Variable | Buffer] = set()

    def varies(self, expression: Expr) -> bool:
        return not (self.varying.isdisjoint(expression.variables) and self.varying.isdisjoint(expression.buffers))

    def type(self, dtype: DType, is_vector: bool = True) -> str:
        return llvm_type(dtype, self.count if is_vector else 1)

    def spread(self, operand: Operand, element: str) -> Operand:
        if operand.is_vector or self.count == 1:
            return operand
        if operand.text[0] != "%":
            return Operand(f"splat ({element} {operand.text})", True)
        one = self.writer.pure(f"insertelement <1 x {element}> poison, {element} {operand.text}, i32 0", operand)
        return self.shuffle(one, element, 1, [0] * self.count)

    def widen(self, operand: Operand, dtype: DType) -> Operand:
        return self.spread(operand, llvm_type(dtype))

    def shuffle(
        self, first: Operand, element: str, length: int, picks: Iterable[int], second: Operand | None = None
    ) -> Operand:
        kind, items = f"<{length} x {element}>", [f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks]
        text = f"shufflevector {kind} {first.text}, {kind} {second.text if second else 'poison'}, "
        return self.writer.pure(
            f"{text}<{len(items)} x i32> <{', '.join(items)}>", first, second or first, is_vector=True
        )

    def concatenate(self, parts: list[Operand], element: str, length: int) -> Operand:
        """Joins a power of two of vectors."""
        while len(parts) > 1:
            parts = [self.shuffle(a, element, length, range(2 * length), b) for a, b in zip(parts[::2], parts[1::2])]
            length *= 2
        return parts[0]

    def transpose(self, rows: list[Operand], element: str) -> list[Operand]:
        """Transposes squares as wide as there are rows. Each round zips rows half a set apart."""
        count, width = self.count, len(rows)
        for _ in range(width.bit_length() - 1):
            rows = [
                self.shuffle(rows[k], element, count, _zipped(count, width, half), rows[k + width // 2])
                for k in range(width // 2)
                for half in (0, 1)
            ]
        return rows

    def columns(self, run_in: Callable[[int], Operand], element: str, length: int, width: int) -> list[Operand]:
        """From a short run of elements in each lane, a vector for each place in the runs. `width` is a power of two."""
        picks = [k if k < length else -1 for k in range(width)]
        rows = (
            [self.shuffle(run_in(lane), element, length, picks) for lane in range(first, self.count, width)]
            for first in range(width)
        )
        return self.transpose([self.concatenate(row, element, width) for row in rows], element)

    def join(self, parts: list[Operand], element: str) -> tuple[Operand, int]:
        """One vector of all the parts, padded to a power of two, and its length."""
        padded = 1 << (len(parts) - 1).bit_length()
        whole = self.concatenate(parts + [Operand("poison", True)] * (padded - len(parts)), element, self.count)
        return whole, padded * self.count

    def extract(self, vector: Operand, element: str, lane: Operand | int) -> Operand:
        lane = Operand(str(lane)) if isinstance(lane, int) else lane
        if not vector.is_vector:
            return vector
        text = f"extractelement <{self.count} x {element}> {vector.text}, i64 {lane.text}"
        return self.writer.pure(text, vector, lane, is_vector=False)

    def steps(self, element: str, step: int = 1) -> str:
        return f"<{', '.join(f'{element} {lane * step}' for lane in range(self.count))}>"

    def select(self, condition: Operand, then: Operand, otherwise: Operand, dtype: DType) -> Operand:
        then, otherwise, kind = self.widen(then, dtype), self.widen(otherwise, dtype), self.type(dtype)
        test = f"{self.type(BOOL, condition.is_vector)} {condition.text}"
        return self.writer.pure(
            f"select {test}, {kind} {then.text}, {kind} {otherwise.text}", condition, then, otherwise
        )

    def negate(self, condition: Operand) -> Operand:
        true = "splat (i1 true)" if condition.is_vector else "true"
        return self.writer.pure(f"xor {self.type(BOOL, condition.is_vector)} {condition.text}, {true}", condition)

    def active(self, condition: Operand) -> Operand:
        """The lanes that are running and in which the condition holds."""
        if self.mask is None:
            return condition
        condition = self.widen(condition, BOOL)
        return self.writer.pure(f"and {self.type(BOOL)} {self.mask.text}, {condition.text}", self.mask, condition)

    def bits(self, mask: Operand) -> Operand:
        return self.writer.pure(f"bitcast {self.type(BOOL)} {mask.text} to i{self.count}", mask, is_vector=False)

    def any(self, mask: Operand) -> str:
        if not mask.is_vector:
            return mask.text
        bits = self.bits(mask)
        return self.writer.pure(f"icmp ne i{self.count} {bits.text}, 0", bits).text

    @contextmanager
    def under(self, mask: Operand | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    @contextmanager
    def where(self, condition: Operand, *, rare: bool = False) -> Iterator[None]:
        """What is written inside runs in the lanes where the condition holds, and not at all if there are none."""
        mask = self.active(condition) if condition.is_vector else self.mask
        assert mask is not None or not condition.is_vector
        test = self.any(mask) if condition.is_vector and mask is not None else condition.text
        with self.writer.when(test, rare=rare), self.under(mask):
            yield

    def each(self) -> Iterator[Operand]:
        """The numbers of the active lanes in turn: unrolled if all are, and otherwise one loop."""
        if self.mask is None:
            yield from (Operand(str(lane)) for lane in range(self.count))
            return
        writer, bits, width = self.writer, self.bits(self.mask), f"i{self.count}"
        left = writer.counter(self._as_word(bits.text, width))
        writer.declare("declare i64 @llvm.cttz.i64(i64, i1)")
        with writer.loop() as end:
            word = writer.here(f"load i64, ptr {left}")
            yield Operand(writer.here(f"call i64 @llvm.cttz.i64(i64 {word}, i1 true)"), False, writer.depth)
            rest = writer.here(f"and i64 {word}, {writer.here(f'add i64 {word}, -1')}")
            writer.line(f"store i64 {rest}, ptr {left}")
            writer.jump_if(writer.here(f"icmp eq i64 {rest}, 0"), end)

    def _as_word(self, text: str, kind: str) -> str:
        return text if kind == "i64" else self.writer.here(f"zext {kind} {text} to i64")

    def first_active(self, mask: Operand) -> Operand:
        bits, width = self.bits(mask), f"i{self.count}"
        self.writer.declare(f"declare {width} @llvm.cttz.{width}({width}, i1)")
        lane = self.writer.pure(f"call {width} @llvm.cttz.{width}({width} {bits.text}, i1 false)", bits)
        return lane if self.count == 64 else self.writer.pure(f"zext {width} {lane.text} to i64", lane)
