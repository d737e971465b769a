"""Rewrites one trip of a kernel's outer loop for the worker that takes it: a thread, or a team."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from plait.gpu.analysis import Analysis, Sums, arrays_in, bound_in, is_known, largest, may_fail, trips
from plait.gpu.scans import by_team
from plait.gpu.spreading import Spread, for_one_thread, with_private_sums
from plait.gpu.statements import (
    BLOCK,
    MOST_THREADS,
    SHARED,
    SHARED_BYTES,
    THREAD,
    UINT8,
    Atomic,
    Guarded,
    Scan,
    Serial,
    ceiling,
)
from plait.gpu.teams import SCAN_BYTES, Team, exchange_bytes, place, start_sums
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.combiner import ANY
from plait.ir.expression import (
    BOOL,
    INT64,
    ONE,
    TRUE,
    ZERO,
    Expr,
    Variable,
    apply,
    constant,
    node,
    serials,
)

FEWEST_THREADS = 128  # in a block
_USUAL_ROW = 128  # stands for a length that the host cannot tell
_LARGEST_PRIVATE = 512  # bytes of an array that a thread keeps to itself
_SMALLEST_TILE, _LARGEST_TILE = 4 << 10, 24 << 10  # bytes


def small(name: str, most: int, least: int = 0) -> Variable:
    return Variable(name, INT64, constant(least), constant(most))


def quotient(dividend: Expr, divisor: Expr) -> Expr:
    return node("quotient", INT64, (dividend, divisor))


class TripWriter:
    """It notes the loops and arrays that it meets, from which the launch gets its sizes."""

    def __init__(self, analysis: Analysis, source: ir.For | Serial, count: Expr, private: Sums) -> None:
        self.analysis, self.source, self.count, self.private = analysis, source, count, private
        self.inner = bound_in([source])
        self.workers = Variable("workers", INT64, ZERO)
        self.threads, self.exchange = small("threads", MOST_THREADS), small("exchange", SHARED_BYTES)
        self.team = Team(ONE, ZERO, self.exchange)
        self.in_shared: Expr = Variable("in_shared", BOOL)
        self.searching: Expr = ZERO  # how many of the blocks look for long rows
        self.lengths: list[Expr] = []  # about how many trips each inner loop has
        self.row_bytes = self.lane_bytes = ZERO  # of the arrays that a team, and each of its threads, declares
        self.scratch = Buffer("scratch", UINT8, [Variable("scratch_bytes", INT64, ZERO)])
        self.row_size, self.lane_size = Variable("row_bytes", INT64, ZERO), Variable("lane_bytes", INT64, ZERO)
        self.exchanged = 0
        self.done = next(serials)
        self._read: set[Buffer] = set()  # since the team last met
        self._written: set[Buffer] = set()
        self._contested = analysis.aliases.of_all(analysis.memory_written([source]))

    @property
    def worker(self) -> Expr:
        return apply("right_shift", (BLOCK - self.searching) * self.threads + THREAD, self.team.shift)

    @property
    def has_arrays(self) -> bool:
        return self.row_bytes is not ZERO or self.lane_bytes is not ZERO

    def trip(self, body: ir.Body, *, alone: bool = False) -> ir.Body:
        if alone or not self.analysis.spreads_inside(body) or not self._suits_team(body):
            return self._alone(body)
        if self._has_tiles(body):
            self.team, self.in_shared = Team.of(FEWEST_THREADS, self.exchange), TRUE
            return self._together(body)
        self.team = Team(small("team", MOST_THREADS, 1), small("team_shift", MOST_THREADS.bit_length()), self.exchange)
        return self._together(body)

    def _has_tiles(self, body: ir.Body) -> bool:
        """Arrays of a fixed size, which a whole block keeps in shared memory. That saves much arithmetic."""
        size = sum(map(self._bytes, arrays_in(body)), ZERO)
        return size.is_constant and _SMALLEST_TILE <= size.value <= _LARGEST_TILE

    def _suits_team(self, body: ir.Body) -> bool:
        """Not if a loop that cannot be spread writes memory, since the team would have to meet on each trip."""
        for each in body:
            if self.analysis.can_share(each):
                continue
            if isinstance(each, ir.For | ir.Loop) and not self.analysis.spreads_inside(each.body):
                if self.analysis.memory_written([each]):
                    return False
            elif not all(map(self._suits_team, each.blocks())):
                return False
        return True

    def _bytes(self, buffer: Buffer) -> Expr:
        size = constant(buffer.dtype.itemsize)
        for extent in buffer.shape:
            bound = largest(extent, [self.source])
            assert bound is not None
            size *= index.maximum(bound, 0)
        return ceiling(size, 16) * 16

    def _alone(self, body: ir.Body) -> ir.Body:
        """Statements that each thread runs by itself. Its large arrays are parts of one scratch buffer."""

        def own(statement: ir.Statement) -> ir.Statement:
            if not isinstance(statement, ir.Declare) or self.analysis.is_register(buffer := statement.buffer):
                statement = statement.map_blocks(self._alone)
                return for_one_thread(self.analysis, statement) if isinstance(statement, ir.For) else statement
            small = buffer.size.is_constant and buffer.size.value * buffer.dtype.itemsize <= _LARGEST_PRIVATE
            if small and buffer not in self.analysis.handled:
                return statement
            offset = self.lane_bytes + (BLOCK * self.threads + THREAD) * self.lane_size
            self.lane_bytes += self._bytes(buffer)
            return place(buffer, self.scratch, offset)

        return list(map(own, body))

    def _row(self, buffer: Buffer) -> ir.Statement:
        """An array of the team's. It is in shared memory if those of all the block's teams fit."""
        offset, self.row_bytes = self.row_bytes, self.row_bytes + self._bytes(buffer)
        near = offset + apply("right_shift", THREAD, self.team.shift) * self.row_size
        far = offset + self.workers * self.team.size * self.lane_size + self.worker * self.row_size
        if self.in_shared is TRUE:
            return place(buffer, SHARED, near)
        return ir.If(self.in_shared, [place(buffer, SHARED, near)], [place(buffer, self.scratch, far)])

    def _meet(self) -> ir.Body:
        pending = self._read or self._written
        self._read, self._written = set(), set()
        return [self.team.sync()] if pending else []

    def _before(self, statement: ir.Statement) -> ir.Body:
        """Makes the team meet first if the statement reads what another thread may have written, or the reverse."""
        analysis = self.analysis
        read, written = (
            analysis.aliases.of_all(each) & self._contested
            for each in (analysis.memory_read([statement]), analysis.memory_written([statement]))
        )
        meeting = self._meet() if self._written & (read | written) or self._read & written else []
        self._read |= read
        self._written |= written
        return meeting

    def _named(self, statement: ir.Statement, body: ir.Body) -> ir.Statement:
        """Evaluates a condition or bounds apart, so that the team can meet before any thread acts on them."""

        def name(value: Expr) -> Expr:
            if is_known(value, set()):
                return value
            let = ir.Let(Variable("control", value.dtype), value)
            body.extend([*self._before(let), let])
            self.inner.add(let.variable)
            return let.variable

        return statement.map_expressions(name)

    def _together(self, body: ir.Body) -> ir.Body:
        """Each block begins and ends with nothing pending, so that jumps and loops need no further thought."""
        result: ir.Body = []
        for statement in self._joined(body):
            if isinstance(statement, ir.Declare) and not self.analysis.is_register(statement.buffer):
                result.append(self._row(statement.buffer))
            elif isinstance(statement, ir.For) and self.analysis.can_spread(statement):
                result += self._spread(statement, result)
            elif isinstance(statement, Scan):
                result += self._scan(statement, result)
            elif isinstance(statement, Serial):
                once = ir.If(apply("equal", self.team.lane, 0), statement.body)
                result += [*self._before(statement), *self._apart(once, {})]
            elif statement.blocks() or isinstance(statement, ir.Jump):
                statement = self._named(statement, result)
                result += self._meet()
                result.append(statement.map_blocks(self._together))
            else:
                result += [*self._before(statement), statement]
        return result + self._meet()

    def _joined(self, body: ir.Body) -> Iterator[ir.Statement]:
        """Each run of the stores that only the first thread may make, as one statement."""

        def is_made_once(store: ir.Statement) -> bool:
            is_shared = bool(self.analysis.memory_written([store])) or store.written() in self.private
            return isinstance(store, ir.Store | Atomic) and is_shared

        for once, run in itertools.groupby(body, is_made_once):
            statements = list(run)
            yield from [Serial(statements)] if once else statements

    def _scan(self, source: Scan, before: ir.Body) -> ir.Body:
        loop = self._named(source, before)
        assert isinstance(loop, Scan)
        self.lengths.append(self._typical_trips(source))
        self.exchanged = max(self.exchanged, SCAN_BYTES)
        return [*self._before(loop), by_team(self.analysis, loop, self.team)]

    def _spread(self, source: ir.For, before: ir.Body) -> ir.Body:
        loop = self._named(source, before)
        assert isinstance(loop, ir.For)
        found = self.analysis.sums(loop) or {}
        sums = {buffers: combiner for buffers, combiner in found.items() if buffers not in self.private}
        loop, parts = with_private_sums(loop, sums)
        spread = Spread(self.analysis, loop, self.team.size)
        self.lengths.append(spread.length if is_known(spread.length, self.inner) else self._typical_trips(source))
        share = spread.share(self._alone(spread.body), self.team.lane, self.team.size)
        totals = (ir.Store(b, (), tuple(each.load() for each in own), sums[b]) for b, own in zip(sums, parts))
        return [*self._before(loop), *start_sums(parts), *self._apart(share, parts), *totals]

    def _typical_trips(self, loop: ir.For) -> Expr:
        """Of a loop whose extent varies. Rows that lie end to end in one array share its length."""
        if (bound := largest(trips(loop), [self.source])) is not None:
            return bound
        for access in ir.accesses(loop.body):
            along = len(access.args) == 1 and slope(access.args[0], loop.variable) is ONE
            if along and access.args[0] is not loop.variable and is_known(access.value.size, self.inner):
                return quotient(access.value.size, self.count)
        return constant(_USUAL_ROW)

    def _apart(self, statement: ir.Statement, sums: Sums) -> ir.Body:
        """Work that differs between the threads, and then its sums. If any thread fails, they all leave."""
        if not may_fail([statement]):
            return [statement, *self._combine(self.team, sums)]
        failed = Buffer("failed", BOOL)
        return [
            *start_sums({(failed,): ANY}),
            Guarded([statement], failed),
            *self._combine(self.team, {**sums, (failed,): ANY}),
            ir.If(failed.load(), [ir.Jump(self.done)]),
        ]

    def _combine(self, team: Team, sums: Sums) -> ir.Body:
        self.exchanged = max(self.exchanged, exchange_bytes(sums))
        return team.combine(sums)
