"""Cuts ranges into pieces whose size is chosen at run time. Nothing here asks the prover, which could settle little."""

from __future__ import annotations

from plait.ir import statement as ir
from plait.ir.expression import INT64, ONE, ZERO, Expr, Variable, apply, as_expression, node


def pieces_of(extent: Expr, size: Expr | int) -> Expr:
    """How many pieces of a positive size cover an extent."""
    size = as_expression(size)
    return extent if size is ONE else node("quotient", INT64, (extent + size - 1, size))


def rounded_up(extent: Expr, multiple: Expr | int) -> Expr:
    return pieces_of(extent, multiple) * multiple


class Cut:
    """`variable`'s range from 0 to `extent`, in at most `count` pieces of one size, which is a multiple of `unit`.

    `start` and `stop` bound the current piece. `naming` must come before any use.
    """

    def __init__(self, name: str, variable: Variable, extent: Expr, count: Expr, unit: int = 1) -> None:
        units, self.count = Variable(f"{name}_units", INT64, ONE), Variable(f"{name}s", INT64, ZERO)
        self.variable, self.size, self.piece = variable, units * unit, Variable(name, INT64, ZERO)
        self.start = self.piece * self.size
        self.stop = apply("minimum", self.start + self.size, extent)
        self.naming: ir.Body = [
            ir.Let(units, apply("maximum", pieces_of(extent, apply("maximum", count, 1) * unit), 1)),
            ir.Let(self.count, pieces_of(extent, self.size)),
        ]

    @property
    def place(self) -> Expr:
        """The variable's place in its piece."""
        return self.variable - self.start

    def over_pieces(self, body: ir.Body, *, independent: bool = False) -> ir.For:
        return ir.For(body, self.piece, ZERO, self.count, independent, generated=True)

    def within(self, body: ir.Body, *, independent: bool = False) -> ir.For:
        return ir.For(body, self.variable, self.start, self.stop, independent, generated=True)
