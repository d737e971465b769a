"""Turns a loop nest into a kernel: the code of each thread, and the host's choice of how many to launch.

The outer perfect nest is spread over workers. A worker is a thread, or a team if the trip has loops of its own to
spread. Sizes decide only the numbers in the launch, so one kernel serves them all.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from plait.gpu.analysis import Analysis, Sums, bound_in, counted, is_known, largest, may_fail, trips
from plait.gpu.spreading import Spread, ceiling, with_private_sums
from plait.gpu.statements import (
    BLOCK,
    MOST_THREADS,
    SHARED,
    SHARED_BYTES,
    THREAD,
    UINT8,
    WARP,
    Atomic,
    Guarded,
    Launch,
    Serial,
)
from plait.gpu.teams import Team, exchange_bytes, place, start_sums
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.combiner import ANY
from plait.ir.expression import (
    BOOL,
    INT64,
    ONE,
    ZERO,
    Expr,
    Variable,
    apply,
    cast,
    constant,
    node,
    select,
    serials,
)

# None of these has been tuned on a GPU.
MOST_BLOCKS = 1 << 16
MOST_SUMMING_BLOCKS = 1024  # enough to fill a GPU, and few enough for one block to finish their sums
SCRATCH_BYTES = 256 << 20
_TRIPS_PER_LANE = 4
_FEWEST_THREADS = 128
_LARGEST_PRIVATE = 512  # bytes of an array that a thread keeps to itself


def grid_kernel(analysis: Analysis, loop: ir.For) -> ir.Body:
    """Sums over the whole loop take two steps, which need no atomics and serve every combiner."""
    sums = analysis.sums(loop)
    assert sums is not None
    loop, private = with_private_sums(loop, sums)
    spread = Spread(analysis, loop)
    kernel = _Kernel(analysis, loop, spread.count, private)
    trip = kernel.trip(spread.body, alone=spread.across)
    worker = select(kernel.worker < kernel.workers, kernel.worker, spread.count)
    body = [*start_sums(private), kernel.guarded([spread.share(trip, worker, kernel.workers)])]
    if not sums:
        return kernel.launch(body, MOST_BLOCKS)
    partials = {part: Buffer(f"{part.name}_by_block", part.dtype, [kernel.blocks]) for b in private for part in b}
    publish: ir.Body = [ir.Store((array,), (BLOCK,), (part.load(),)) for part, array in partials.items()]
    body += [*kernel.combine_block(), ir.If(apply("equal", THREAD, 0), publish)]
    block = index.axis(kernel.blocks, "block")
    finish: ir.Body = [
        ir.Store(buffers, (), tuple(partials[part].load(block) for part in parts), combiner)
        for (buffers, combiner), parts in zip(sums.items(), private)
    ]
    *before, launch = kernel.launch(body, MOST_SUMMING_BLOCKS)
    return [*before, *map(ir.Declare, partials.values()), launch, Serial([counted(kernel.blocks, finish, block, loop)])]


def serial_kernel(analysis: Analysis, serial: Serial) -> ir.Body:
    kernel = _Kernel(analysis, serial, ONE, {})
    return kernel.launch([kernel.guarded(kernel.trip(serial.body))], 1)


def _quotient(dividend: Expr, divisor: Expr) -> Expr:
    return node("quotient", INT64, (dividend, divisor))


class _Kernel:
    def __init__(self, analysis: Analysis, source: ir.For | Serial, count: Expr, private: Sums) -> None:
        self.analysis, self.source, self.count, self.private = analysis, source, count, private
        self.inner = bound_in([source])
        self.blocks, self.workers, self.threads, self.exchange = (
            Variable(name, INT64, ZERO) for name in ("blocks", "workers", "threads", "exchange")
        )
        self.team = Team(ONE, ZERO, self.exchange)
        self.in_shared = Variable("in_shared", BOOL)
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
        return apply("right_shift", BLOCK * self.threads + THREAD, self.team.shift)

    def guarded(self, body: ir.Body) -> ir.Statement:
        return Guarded([ir.Block(body, self.done)])

    def trip(self, body: ir.Body, *, alone: bool = False) -> ir.Body:
        if alone or not self.analysis.spreads_inside(body) or not self._suits_team(body):
            return self._alone(body)
        self.team = Team(Variable("team", INT64, ONE), Variable("team_shift", INT64, ZERO), self.exchange)
        return self._together(body)

    def _suits_team(self, body: ir.Body) -> bool:
        """Not if a loop that cannot be spread writes memory, since the team would have to meet on each trip."""
        for each in body:
            if self.analysis.can_spread(each):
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
                return statement.map_blocks(self._alone)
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

    def _spread(self, source: ir.For, before: ir.Body) -> ir.Body:
        loop = self._named(source, before)
        assert isinstance(loop, ir.For)
        found = self.analysis.sums(loop) or {}
        sums = {buffers: combiner for buffers, combiner in found.items() if buffers not in self.private}
        loop, parts = with_private_sums(loop, sums)
        spread = Spread(self.analysis, loop)
        self.lengths.append(spread.count if is_known(spread.count, self.inner) else self._typical_trips(source))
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
                return _quotient(access.value.size, self.count)
        return constant(WARP * _TRIPS_PER_LANE)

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

    def combine_block(self) -> ir.Body:
        return self._combine(Team(self.threads, constant(WARP), self.exchange), self.private)

    def launch(self, body: ir.Body, most_blocks: int) -> ir.Body:
        """The host's statements, ending with the launch."""
        team, host = self.team, ir.Body()

        def let(variable: Expr, value: Expr) -> None:
            assert isinstance(variable, Variable)
            host.append(ir.Let(variable, value))

        if self.lengths:
            longest = self.lengths[0]
            for length in self.lengths[1:]:
                longest = index.maximum(longest, length)
            doublings = range(MOST_THREADS.bit_length() - 1)
            let(team.shift, sum((cast(longest > _TRIPS_PER_LANE << k, INT64) for k in doublings), ZERO))
            let(team.size, apply("left_shift", 1, team.shift))
        filled = select(team.size > WARP, team.size, _FEWEST_THREADS)
        let(self.threads, team.size if self.count is ONE and not self.private else filled)
        teams, workers = apply("right_shift", self.threads, team.shift), self.count
        workers = apply("minimum", workers, teams * most_blocks)
        rows, scratch = ZERO, ZERO
        if self.row_bytes is not ZERO or self.lane_bytes is not ZERO:
            let(self.row_size, self.row_bytes)
            let(self.lane_size, self.lane_bytes)
            let(self.in_shared, teams * self.row_size <= SHARED_BYTES - self.exchanged)
            rows = select(self.in_shared, teams * self.row_size, 0)
            scratch = select(self.in_shared, 0, self.row_size) + team.size * self.lane_size
            workers = apply("minimum", workers, _quotient(constant(SCRATCH_BYTES), index.maximum(scratch, 1)) + 1)
        let(self.workers, workers)
        let(self.blocks, ceiling(self.workers, teams))
        let(self.exchange, rows)
        if scratch is not ZERO:
            let(self.scratch.shape[0], self.workers * scratch)
            host.append(ir.Declare(self.scratch))
        shared = self.exchange + self.exchanged
        return [*host, Launch(body, self.blocks, self.threads, shared, team.size, lines=self.source.lines)]
