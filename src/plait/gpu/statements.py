"""What the GPU's schedule adds to the loop IR. The host runs the plan; every thread runs the body of a `Launch`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import (
    BOOL,
    INT64,
    ONE,
    UINT64,
    ZERO,
    DType,
    Expr,
    Variable,
    apply,
    bitcast,
    cast,
    constant,
    node,
)
from plait.ir.printer import Printer

WARP, MOST_THREADS = 32, 256
SHARED_BYTES = 48 << 10  # what every GPU gives a block without being asked
UINT8, UINT32 = np.dtype(np.uint8), np.dtype(np.uint32)

THREAD = Variable("thread", INT64, ZERO, constant(MOST_THREADS - 1))
BLOCK = Variable("block", INT64, ZERO, constant(2**31))
SHARED = Buffer("shared", UINT8, [constant(SHARED_BYTES)], kind="reference")
# The scalars that stay on the device, a word each. The first words hold the launch that failed, and its exit.
SCALARS = Buffer("scalars", UINT64, [constant(2**31)], kind="reference")
FETCHED = Buffer("fetched", UINT64, SCALARS.shape, kind="reference")  # the host's copy
STATUS_WORDS = 2


def ceiling(dividend: Expr, divisor: Expr | int) -> Expr:
    """Of an integer that is not negative, by one that is positive."""
    if isinstance(divisor, int) and divisor.bit_count() == 1:
        return apply("right_shift", dividend + divisor - 1, divisor.bit_length() - 1)
    return node("quotient", INT64, (dividend + divisor - 1, ZERO + divisor))


def to_word(value: Expr) -> Expr:
    return cast(value if value.dtype == BOOL else bitcast(value, np.dtype(f"u{value.dtype.itemsize}")), UINT64)


def from_word(word: Expr, dtype: DType) -> Expr:
    return cast(word, BOOL) if dtype == BOOL else bitcast(cast(word, np.dtype(f"u{dtype.itemsize}")), dtype)


@dataclass(eq=False)
class Start(ir.Statement):
    """The guards have passed: moves the inputs to the device, and clears this many words of `SCALARS`."""

    words: int


@dataclass(eq=False)
class Fetch(ir.Statement):
    """Waits for the kernels, leaves by the exit of one that failed, and copies `SCALARS` to `FETCHED`."""

    def written(self) -> tuple[Buffer, ...]:
        return (FETCHED,)


@dataclass(eq=False)
class Nest(ir.Statement):
    body: ir.Body

    def blocks(self) -> tuple[ir.Body, ...]:
        return (self.body,)

    def map_blocks(self, change: Callable[[ir.Body], ir.Body]) -> ir.Statement:
        return replace(self, body=change(self.body))


@dataclass(eq=False)
class Launch(Nest):
    """A kernel. `shared` is in bytes, and `team` threads share a trip. One that `follows_checks` does nothing if an
    earlier one has failed.
    """

    grid: Expr = ONE
    threads: Expr = ONE
    shared: Expr = ZERO
    team: Expr = ONE
    follows_checks: bool = False

    def expressions(self) -> tuple[Expr, ...]:
        return self.grid, self.threads, self.shared


@dataclass(eq=False)
class Serial(Nest):
    """Statements that one team is to run in order. It becomes a `Launch` once its neighbours have joined it."""


@dataclass(eq=False)
class Atomic(Nest):
    """Holds one store with a combiner, which other threads may make to the same element."""


@dataclass(eq=False)
class Guarded(Nest):
    """An exit from the body is recorded for the host and sets `failed`. The thread goes on, as others wait for it."""

    failed: Buffer | None = None

    def written(self) -> tuple[Buffer, ...]:
        return () if self.failed is None else (self.failed,)


@dataclass(eq=False)
class Stride(ir.For):
    """One thread's share of a loop. With `once`, that is at most its first trip."""

    step: Expr = ONE
    once: bool = False

    def expressions(self) -> tuple[Expr, ...]:
        return self.start, self.stop, self.step

    def map_expressions(self, change: Callable[[Expr], Expr]) -> ir.Statement:
        return replace(self, start=change(self.start), stop=change(self.stop), step=change(self.step))


@dataclass(eq=False)
class Scan(ir.For):
    """A loop whose trips depend on each other only through a running total, which may be formed in any order."""


@dataclass(eq=False)
class Issue(ir.Statement):
    """Keeps LLVM from moving the loads before it down to their uses."""


@dataclass(eq=False)
class Sync(ir.Statement):
    """Waits for the lanes of a warp in `mask`, or with None for the block, and then sees what they have written."""

    mask: Expr | None = None

    def expressions(self) -> tuple[Expr, ...]:
        return () if self.mask is None else (self.mask,)


@dataclass(eq=False)
class Shuffle(ir.Let):
    """Binds the 32 bits that lane `source` computes for `value`. All the lanes in `mask` take part."""

    source: Expr = ZERO
    mask: Expr = ZERO

    def expressions(self) -> tuple[Expr, ...]:
        return self.value, self.source, self.mask


class _Printer(Printer):
    def header(self, statement: ir.Statement) -> str:
        operands = self.several(statement.expressions())
        match statement:
            case Shuffle(variable):
                return f"{self.expression(variable)} = shuffle({operands})"
            case Stride():
                return f"for {self.expression(statement.variable)} in range({operands}):"
            case Nest() | Start() | Fetch() | Sync() | Issue():
                return f"{type(statement).__name__.lower()} {operands}".strip() + ":" * bool(statement.blocks())
        return super().header(statement)


def format_schedule(program: ir.Program) -> str:
    printer = _Printer()
    printer.body(program.body, "")
    return "\n".join(printer.lines)
