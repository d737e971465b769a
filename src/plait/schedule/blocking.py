"""Cuts a loop into blocks of a constant size, so that several passes can share a small buffer."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ZERO, DType, Variable, apply, constant
from plait.ir.rewrite import Copier


class Blocks:
    """`size` is a power of two. `place` is that of the loop's variable in its block."""

    def __init__(self, loop: ir.For, size: int) -> None:
        self.loop, self.size, self.block = loop, size, Variable("block", INT64, ZERO)
        self.start = loop.start + self.block * size
        self.stop, self.place = apply("minimum", self.start + size, loop.stop), loop.variable - self.start
        self._buffers: list[Buffer] = []

    def buffer(self, name: str, dtype: DType) -> Buffer:
        """One element for each trip of a block."""
        self._buffers.append(Buffer(name, dtype, [constant(self.size)]))
        return self._buffers[-1]

    def first_pass(self, body: ir.Body) -> ir.For:
        return replace(self.loop, body=body, start=self.start, stop=self.stop)

    def later_pass(self, body: ir.Body, *, independent: bool = True) -> ir.Statement:
        return Copier({}).statement(replace(self.first_pass(body), independent=independent))

    def around(self, body: ir.Body) -> ir.For:
        loop = self.loop
        count = apply("right_shift", loop.stop - loop.start + self.size - 1, self.size.bit_length() - 1)
        return ir.For(
            [*map(ir.Declare, self._buffers), *body], self.block, ZERO, count, generated=True, lines=loop.lines
        )
