"""Turns a loop nest into a kernel: the code of each thread, and the host's choice of how many to launch.

The outer perfect nest is spread over workers. A worker is a thread, or a team if the trip has loops of its own to
spread. Sizes decide only the numbers in the launch, so one kernel serves them all.
"""

from __future__ import annotations

from dataclasses import replace

from plait.gpu.analysis import Analysis, Sums, counted, loops_in
from plait.gpu.long_rows import row_length, search
from plait.gpu.spreading import Spread, unflatten, with_private_sums
from plait.gpu.statements import (
    BLOCK,
    MOST_THREADS,
    SHARED_BYTES,
    THREAD,
    WARP,
    Guarded,
    Launch,
    Serial,
    ceiling,
)
from plait.gpu.teams import Team, start_sums
from plait.gpu.trips import FEWEST_THREADS, TripWriter, quotient, small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.expression import (
    INT64,
    ONE,
    ZERO,
    Expr,
    Variable,
    apply,
    cast,
    constant,
    select,
)
from plait.ir.rewrite import Copier, substitute

# None of these has been tuned on a GPU.
MOST_BLOCKS = 1 << 30
MOST_SUMMING_BLOCKS = 4096  # enough to fill a GPU, and few enough for one block to finish their sums
SCRATCH_BYTES = 256 << 20
FULL_GRID = 1 << 17  # threads
LONG_TRIPS = 64  # for each thread of a team, from which a row is left to a whole block
_SEARCHING_BLOCKS = 512
_FEWEST_TRIPS, _TRIPS_IN_WARP, _TRIPS_IN_BLOCK = 4, 8, 32  # for each thread of a team


def grid_kernel(analysis: Analysis, loop: ir.For) -> ir.Body:
    """Sums over the whole loop take two steps, which need no atomics and serve every combiner."""
    sums = analysis.sums(loop)
    assert sums is not None
    loop, private = with_private_sums(loop, sums)
    spread = Spread(analysis, loop)
    kernel = _Kernel(analysis, loop, spread.count, private)
    trip = kernel.trip(spread.body, alone=spread.across)
    length = (
        row_length(analysis, loop, spread.body) if not kernel.team.size.is_constant and not kernel.has_arrays else None
    )
    work = kernel.with_long_rows(spread, trip, length) if length is not None else kernel.share(spread, trip)
    body = [*start_sums(private), kernel.guarded([work])]
    kernel.is_by_columns = _is_by_columns(spread)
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


def _is_by_columns(spread: Spread) -> bool:
    """Whether the inner loops load rows that neighbouring trips share out, as in a product with a matrix."""
    column = spread.loops[-1].variable
    return len(spread.loops) > 1 and any(
        slope(load.value.offset(load.args), column) is constant(load.dtype.itemsize)
        and inner.variable in load.variables
        for inner in loops_in(spread.body)
        for load in ir.accesses(inner.body)
    )


class _Kernel(TripWriter):
    def __init__(self, analysis: Analysis, source: ir.For | Serial, count: Expr, private: Sums) -> None:
        super().__init__(analysis, source, count, private)
        self.blocks = Variable("blocks", INT64, ZERO)
        self.round: Expr = ZERO  # counts the launches, if a worker takes only one trip in each
        self.is_by_columns = False

    def share(self, spread: Spread, trip: ir.Body) -> ir.Statement:
        """A loop holds its invariants in registers, so if it can, the host repeats the launch instead."""
        if not self.private and self.searching is ZERO:
            self.round = Variable("round", INT64, ZERO)
        first = select(self.worker < self.workers, self.round * self.workers + self.worker, spread.count)
        return replace(spread.share(trip, first, self.workers), once=self.round is not ZERO)

    def with_long_rows(self, spread: Spread, trip: ir.Body, length: Expr) -> ir.Statement:
        self.searching, usual, lengths = small("searching", _SEARCHING_BLOCKS), self.team, list(self.lengths)
        limit = apply("maximum", usual.size, 4) * LONG_TRIPS
        short = self.share(spread, [ir.If(apply("equal", self.searching, 0) | (length <= limit), trip)])

        def is_long(position: Expr) -> Expr:
            names = (each for each in unflatten(position, spread.loops) if isinstance(each, ir.Let))
            return substitute(length, {each.variable: each.value for each in names}) > limit

        def take(position: Expr) -> ir.Body:
            return self._together(Copier({}).body([*unflatten(position, spread.loops), *spread.body]))

        self.team = Team.of(MOST_THREADS, self.exchange)
        long = search(spread.count, self.searching, is_long, take, lambda sums: self._combine(self.team, sums))
        self.team, self.lengths = usual, lengths
        return ir.If(self.searching > BLOCK, long, [short])

    def guarded(self, body: ir.Body) -> ir.Statement:
        return Guarded([ir.Block(body, self.done)])

    def combine_block(self) -> ir.Body:
        return self._combine(Team(self.threads, constant(WARP), self.exchange), self.private)

    def launch(self, body: ir.Body, most_blocks: int) -> ir.Body:
        """The host's statements, ending with the launch."""
        team, host = self.team, ir.Body()

        def let(variable: Expr, value: Expr) -> None:
            if isinstance(variable, Variable):
                host.append(ir.Let(variable, value))

        if not team.size.is_constant:
            longest = self.lengths[0]
            for length in self.lengths[1:]:
                longest = index.maximum(longest, length)
            shift = ZERO
            for size in (1 << k for k in range(MOST_THREADS.bit_length() - 1)):
                # A meeting costs as much as several trips, so a team grows slowly once the grid is full.
                usual = 1 << 40 if self.is_by_columns else _TRIPS_IN_WARP if size < WARP else _TRIPS_IN_BLOCK
                shift += cast(
                    longest > select(self.count < FULL_GRID // size, constant(_FEWEST_TRIPS), usual) * size, INT64
                )
            let(team.shift, shift)
            let(team.size, apply("left_shift", 1, team.shift))
        filled = select(team.size > WARP, team.size, FEWEST_THREADS if self.searching is ZERO else MOST_THREADS)
        let(self.threads, team.size if self.count is ONE and not self.private else filled)
        teams, workers = apply("right_shift", self.threads, team.shift), self.count
        workers = apply("minimum", workers, teams * most_blocks)
        rows, scratch = ZERO, ZERO
        if self.has_arrays:
            let(self.row_size, self.row_bytes)
            let(self.lane_size, self.lane_bytes)
            let(self.in_shared, teams * self.row_size <= SHARED_BYTES - self.exchanged)
            rows = select(self.in_shared, teams * self.row_size, 0)
            scratch = select(self.in_shared, 0, self.row_size) + team.size * self.lane_size
            workers = apply("minimum", workers, quotient(constant(SCRATCH_BYTES), index.maximum(scratch, 1)) + 1)
        let(self.workers, workers)
        if self.searching is not ZERO:
            wanted = apply("minimum", ceiling(self.count, MOST_THREADS), _SEARCHING_BLOCKS)
            let(self.searching, select(team.size > WARP, ZERO, wanted))
        let(self.blocks, ceiling(self.workers, teams) + self.searching)
        let(self.exchange, rows)
        if scratch is not ZERO:
            let(self.scratch.shape[0], self.workers * scratch)
            host.append(ir.Declare(self.scratch))
        shared = self.exchange + self.exchanged
        launch: ir.Statement = Launch(body, self.blocks, self.threads, shared, team.size, lines=self.source.lines)
        if isinstance(self.round, Variable):
            rounds = ceiling(self.count, index.maximum(self.workers, 1))
            launch = ir.For([launch], self.round, ZERO, rounds, generated=True)
        return [*host, launch]
