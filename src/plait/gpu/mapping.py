"""Decides which loops become kernels. The rest stay on the host, around the kernels that they hold.

Afterwards every loop that touches memory is inside a `Launch` or a `Serial`, or holds one.
"""

from __future__ import annotations

from dataclasses import replace

from plait.gpu import columns, long_rows, loops, scans, scatters
from plait.gpu.analysis import Analysis, bound_in, is_known, loops_in, trips
from plait.gpu.kernels import grid_kernel
from plait.gpu.statements import Scan, Serial
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.expression import FALSE, Expr, Variable, product
from plait.ir.rewrite import Copier
from plait.schedule import dependence

# Neither has been tuned on a GPU. Both stand for the work that one block does in the time of a few launches.
LONG_ROW = 1 << 16
WIDE_STEP = 1 << 13


def map_to_kernels(program: ir.Program, analysis: Analysis) -> ir.Program:
    return replace(program, body=_Mapper(analysis).body(program.body))


class _Mapper:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    def body(self, body: ir.Body) -> ir.Body:
        return [new for old in body for new in self._statement(old)]

    def _statement(self, statement: ir.Statement) -> ir.Body:
        analysis = self.analysis
        if isinstance(statement, Serial):
            return [statement]
        if isinstance(statement, ir.For) and not all(is_known(end, set()) for end in statement.expressions()):
            start, stop = Variable("start"), Variable("stop")
            named = replace(statement, start=statement.start if statement.start.is_constant else start, stop=stop)
            return [ir.Let(start, statement.start), ir.Let(stop, statement.stop), *self._statement(named)]
        if isinstance(statement, ir.For) and (kernels := self._parallel(statement)) is not None:
            return kernels
        repeats = [statement, *(statement.body if isinstance(statement, ir.Block) else ())]
        in_order = any(isinstance(each, ir.For | ir.Loop) and not analysis.can_spread(each) for each in repeats)
        on_device = analysis.memory_read([statement]) or analysis.memory_written([statement])
        if in_order and on_device and analysis.fits_kernel(statement):
            return self._in_order(statement)
        return [statement.map_blocks(self.body)]

    def _parallel(self, loop: ir.For) -> ir.Body | None:
        analysis = self.analysis
        if isinstance(loop, Scan):
            return self.body(scans.in_chunks(analysis, loop))
        if not loop.independent and loop.generated and dependence._is_independent(loop, analysis.aliases):
            loop = replace(loop, independent=True)  # too short for the CPU's threads, but not for one of a GPU's
        if not loop.independent:
            rewritten = scatters.by_last_writer(analysis, loop)
            return None if rewritten is None else self.body(rewritten)
        if (rewritten := self._distributed(loop) or long_rows.apart_from_row(analysis, loop)) is not None:
            return self.body(rewritten)
        if not analysis.fits_kernel(loop):
            return None
        if (rewritten := loops.in_columns(analysis, loop) or columns.apart_from_rows(analysis, loop)) is not None:
            return self.body(rewritten)
        if not analysis.can_spread(loop):
            return None
        if (copying := scatters.into_copies(analysis, loop)) is not None:
            return [ir.If(copying[0], grid_kernel(analysis, copying[1]), grid_kernel(analysis, loop))]
        nest = analysis.nest(loop)
        rows, length = product(map(trips, nest)), self._widest(nest[-1].body, bound_in([loop]))
        if length is None or nest[-1].across or length.is_constant:
            return grid_kernel(analysis, loops.in_tiles(analysis, loop) or loop)
        # A team is at most a block, so a few long rows go one after another, each over the whole GPU.
        return [ir.If(length > rows * LONG_ROW, [self._on_host(_copy(loop), len(nest))], grid_kernel(analysis, loop))]

    def _distributed(self, loop: ir.For) -> ir.Body | None:
        match loop.body:
            case [ir.For(independent=True) as inner] if (rewritten := self._distributed(inner)) is not None:
                return loops.distributed(self.analysis, replace(loop, body=rewritten))
        return loops.distributed(self.analysis, loop)

    def _on_host(self, loop: ir.Statement, depth: int) -> ir.Statement:
        return loop.map_blocks(self.body if depth == 1 else lambda body: [self._on_host(body[0], depth - 1)])

    def _widest(self, body: ir.Body, inner: set[Variable]) -> Expr | None:
        """The most trips in a nest that can be spread, among those whose extents the host knows."""
        widest = None
        for loop in loops_in(body):
            count = product(map(trips, self.analysis.nest(loop)))
            if self.analysis.can_share(loop) and is_known(count, inner):
                widest = count if widest is None else index.maximum(widest, count)
        return widest

    def _in_order(self, statement: ir.Statement) -> ir.Body:
        """One team runs the whole loop, unless its steps are wide enough to be worth their launches."""
        widest = self._widest([each for block in statement.blocks() for each in block], bound_in([statement]))
        wide = FALSE if widest is None else index.less(WIDE_STEP, widest)
        if wide is FALSE:
            return [Serial([statement])]
        return [ir.If(wide, [_copy(statement).map_blocks(self.body)], [Serial([statement])])]


def _copy(statement: ir.Statement) -> ir.Statement:
    return Copier({}).statement(statement)
