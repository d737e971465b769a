"""The threads that share one trip of a kernel's loop: a power of two of them, chosen at each launch.

They all run the scalar statements, each in its own registers, and divide the trips of inner loops among them.
Up to a warp they meet through shuffles; a larger team is the whole block, and meets through shared memory.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from plait.gpu.analysis import Sums
from plait.gpu.statements import (
    MOST_THREADS,
    SHARED,
    THREAD,
    UINT32,
    WARP,
    Shuffle,
    Sync,
    from_word,
    to_word,
)
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import UINT64, ZERO, Expr, Variable, apply, cast, constant, select

_WARP_SHIFT = 5
_SMALL_TEAM = 4
_WARPS = MOST_THREADS // WARP
SCAN_BYTES = _WARPS * UINT64.itemsize


def place(buffer: Buffer, source: Buffer, offset: Expr) -> ir.Bind:
    """Puts a buffer at an offset in bytes inside another."""
    return ir.Bind((ir.Window(source, offset, (), ()),), (buffer,), buffer.serial)


def assign(buffers: tuple[Buffer, ...], values: tuple[Expr, ...]) -> ir.Body:
    return [ir.Store((buffer,), (), (value,)) for buffer, value in zip(buffers, values)]


def start_sums(sums: Sums) -> ir.Body:
    body: ir.Body = []
    for buffers, combiner in sums.items():
        body += [*map(ir.Declare, buffers), *assign(buffers, combiner.identity([each.dtype for each in buffers]))]
    return body


def exchange_bytes(sums: Sums) -> int:
    """The shared memory that `Team.combine` needs."""
    return sum(map(len, sums)) * _WARPS * UINT64.itemsize


@dataclass(frozen=True)
class Team:
    """`size` is 2 ** `shift`. `exchange` is the offset of the shared memory that warps meet through."""

    size: Expr
    shift: Expr
    exchange: Expr

    @classmethod
    def of(cls, size: int, exchange: Expr) -> Team:
        return cls(constant(size), constant(size.bit_length() - 1), exchange)

    @property
    def lane(self) -> Expr:
        return THREAD & (self.size - 1)

    @property
    def mask(self) -> Expr:
        """The lanes of this thread's warp that are in its team."""
        count = index.minimum(self.size, WARP)
        return cast(apply("left_shift", apply("left_shift", 1, count) - 1, THREAD & (WARP - 1) & -count), UINT32)

    def sync(self) -> ir.Statement:
        return ir.If(index.less(WARP, self.size), [Sync()], [Sync(self.mask)])

    def _from_lane(self, buffers: tuple[Buffer, ...], source: Expr, body: ir.Body) -> tuple[Expr, ...]:
        values = []
        for buffer in buffers:
            word = constant(0, UINT64)
            for shift in range(0, 8 * buffer.dtype.itemsize, 32):
                half = Variable("half", UINT32)
                own = cast(apply("right_shift", to_word(buffer.load()), shift), UINT32)
                body.append(Shuffle(half, own, source & (WARP - 1), self.mask))
                word = word | apply("left_shift", cast(half, UINT64), shift)
            values.append(from_word(word, buffer.dtype))
        return tuple(values)

    def combine(self, sums: Sums) -> ir.Body:
        """Leaves in every thread the same bits: the combination of what each has in these registers."""
        if not sums:
            return []
        near, far, broadcast = ir.Body(), ir.Body(), ir.Body()
        for distance in (1 << k for k in range(_WARP_SHIFT)):
            # `ptxas` checks a mask once between branches, so a step that is not needed shuffles all the same.
            body = near if distance < _SMALL_TEAM else far
            for buffers, combiner in sums.items():
                others = self._from_lane(buffers, THREAD ^ (self.size - 1 & distance), body)
                body.append(ir.If(self.size > distance, [ir.Store(buffers, (), others, combiner)]))
        for buffers, combiner in sums.items():
            if buffers[0].dtype.kind == "f" and combiner.name not in ("add", "multiply"):  # order decides ties
                firsts = self._from_lane(buffers, THREAD & -self.size, broadcast)
                broadcast += assign(buffers, firsts)
        across = ir.If(self.size > WARP, self._combine_warps(sums), broadcast)
        return [ir.If(self.size > 1, [*near, ir.If(self.size > _SMALL_TEAM, far), across])]

    def scan(self, terms: list[Buffer], total: Buffer, join: Callable[[Expr, Expr], Expr], nothing: Expr) -> ir.Body:
        """Replaces each term by `total` joined with all the terms before it, and then adds them all to `total`.

        The terms run along the lanes of a warp first, then through the registers, and then over the warps.
        """
        width, body = apply("minimum", self.size, WARP), ir.Body()
        lane, own = THREAD & width - 1, Buffer("own", total.dtype)
        for distance in (1 << k for k in range(_WARP_SHIFT)):
            others = self._from_lane(tuple(terms), THREAD - select(lane < distance, ZERO, distance), body)
            joined = (
                select(lane < distance, each.load(), join(other, each.load())) for other, each in zip(others, terms)
            )
            body += assign(tuple(terms), tuple(joined))
        lasts = self._from_lane(tuple(terms), THREAD | width - 1, body)
        befores = self._from_lane(tuple(terms), THREAD - apply("minimum", lane, 1), body)
        body += [ir.Declare(own), *assign((own,), (nothing,))]
        for term, last, before in zip(terms, lasts, befores):
            body += assign(
                (term, own), (select(lane > 0, join(own.load(), before), own.load()), join(own.load(), last))
            )
        start = Buffer("start", total.dtype)
        table = Buffer("exchange", UINT64, [constant(_WARPS)], kind="reference")
        warps, mine = (apply("right_shift", each, _WARP_SHIFT) for each in (self.size, THREAD))
        other = index.axis(warps, "warp")
        walk: ir.Body = [
            ir.If(apply("equal", other, mine), assign((start,), (total.load(),))),
            *assign((total,), (join(total.load(), from_word(table.load(other), total.dtype)),)),
        ]
        across: ir.Body = [
            place(table, SHARED, self.exchange),
            ir.If(apply("equal", lane, 0), [ir.Store((table,), (mine,), (to_word(own.load()),))]),
            Sync(),
            ir.For(walk, other, ZERO, warps, generated=True),
            Sync(),
        ]
        return [
            *body,
            ir.Declare(start),
            *assign((start,), (total.load(),)),
            ir.If(self.size > WARP, across, assign((total,), (join(total.load(), own.load()),))),
            *assign(tuple(terms), tuple(join(start.load(), term.load()) for term in terms)),
        ]

    def _combine_warps(self, sums: Sums) -> ir.Body:
        rows = {buffer: constant(row) for row, buffer in enumerate(b for buffers in sums for b in buffers)}
        table = Buffer("exchange", UINT64, [constant(len(rows)), constant(_WARPS)], kind="reference")
        warps, mine = (apply("right_shift", each, _WARP_SHIFT) for each in (self.size, THREAD))
        other = index.axis(warps, "warp")

        def of(warp: Expr, buffers: tuple[Buffer, ...]) -> tuple[Expr, ...]:
            return tuple(from_word(table.load(rows[buffer], warp), buffer.dtype) for buffer in buffers)

        publish: ir.Body = [ir.Store((table,), (row, mine), (to_word(each.load()),)) for each, row in rows.items()]
        rest: ir.Body = [ir.Store(buffers, (), of(other, buffers), combiner) for buffers, combiner in sums.items()]
        return [
            place(table, SHARED, self.exchange),
            ir.If(apply("equal", THREAD & (WARP - 1), 0), publish),
            Sync(),
            *assign(tuple(rows), of(ZERO, tuple(rows))),
            ir.For(rest, other, constant(1), warps, generated=True),
            Sync(),
        ]
