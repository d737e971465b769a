"""Prefetches for the scalar loops of sparse kernels, which mispredict too often for the CPU to run far ahead.

A loop over a list of indices asks for what a later index will need: its slot in a workspace, the row that it picks, or
the place that its bucket has reached. It does so only if a sample of the list jumps about a large array.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, FALSE, INT64, ZERO, Expr, Variable, all_of, apply, cast, constant, terms, walk
from plait.ir.rewrite import Copier, substitute
from plait.schedule.loops import declared_in, has_loop, map_loops, variables_in
from plait.schedule.streams import CACHED_BYTES, some_trips_later

# By whether a trip has a loop: the trips ahead, or half as many for what takes two loads to find; and the size of array
# from which that pays. Without an inner loop the CPU hides the last cache's delay by itself.
_TRIPS_AHEAD, _LARGE_BYTES = {False: 32, True: 8}, {False: 8 * CACHED_BYTES, True: CACHED_BYTES}
_SAMPLES, _SAMPLED_GAP = 8, 61

Names = dict[Variable, Expr]


def prefetch_listed_places(program: ir.Program) -> ir.Program:
    return map_loops(program, lambda loop: [loop] if loop.work is None else _Kernel(loop).statements())


def _depth(expression: Expr, variable: Variable | None = None) -> int:
    """How many loads, each inside the index of the last, lead from the variable, or from any, to the expression."""
    if not expression.buffers or (variable is not None and variable not in expression.variables):
        return 0
    return max((_depth(arg, variable) for arg in expression.args), default=0) + (expression.op == "load")


def _with_name(names: Names, statement: ir.Statement) -> Names:
    if not isinstance(statement, ir.Let) or statement.value.dtype.kind != "i":
        return names
    is_carried = any(not load.args for load in ir.loads(statement))
    return names if is_carried else {**names, statement.variable: substitute(statement.value, names)}


def _places(body: ir.Body, names: Names, *, is_nested: bool = False) -> Iterator[tuple[Buffer, Expr]]:
    """The offsets that a trip reaches, and those at which its inner loops start, with what it names spelled out."""
    for statement in body:
        if isinstance(statement, ir.For) and not is_nested:
            yield from _places(statement.body, {**names, statement.variable: ZERO}, is_nested=True)
        elif isinstance(statement, ir.If):
            yield from _places(statement.then, names, is_nested=is_nested)
        elif not statement.blocks():
            for access in ir.accesses([statement]):
                offset = access.value.offset([substitute(at, names) for at in access.args])
                yield access.value, offset - terms(offset).get((), 0)
        names = _with_name(names, statement)


def _with_hints(loop: ir.For, hints: list[ir.If]) -> ir.Statement:
    """An innermost loop gets a twin, as a test on each trip would slow a mesh's transposition by a fifth."""
    if len(hints) != 1 or has_loop(loop.body):
        return replace(loop, body=[*hints, *loop.body])
    twin = Copier({}).statement(replace(loop, body=[*hints[0].then, *loop.body]))
    return ir.If(hints[0].condition, [twin], [loop])


class _Kernel:
    def __init__(self, loop: ir.For) -> None:
        self.loop, self.before = loop, ir.Body()
        self.own, self.written = declared_in(loop.body), ir.buffers_written(loop.body)
        self.jumps: dict[Buffer, Buffer] = {}

    def statements(self) -> ir.Body:
        changed = replace(self.loop, body=self._visit(self.loop.body, {}))
        return [*self.before, changed]

    def _visit(self, body: ir.Body, names: Names) -> ir.Body:
        result: ir.Body = []
        for statement in body:
            is_scalar = not (isinstance(statement, ir.For) and statement.lanes > 1)
            inner = statement.map_blocks(partial(self._visit, names=names)) if is_scalar else statement
            if isinstance(inner, ir.For) and is_scalar and inner.generated and not inner.independent:
                assert isinstance(statement, ir.For)
                inner = _with_hints(inner, self._hints(statement, names))
            result.append(inner)
            names = _with_name(names, statement)
        return result

    def _is_bounded(self, buffer: Buffer) -> bool:
        """Whether its size is known outside the kernel. A reference may claim any."""
        return bool(buffer.shape) and buffer not in self.own and not buffer.size.is_constant

    def _hints(self, loop: ir.For, names: Names) -> list[ir.If]:
        step, inner, by_list = loop.variable, variables_in(loop) - {loop.variable}, dict[Buffer, list[ir.Prefetch]]()
        for buffer, offset in dict.fromkeys(_places(loop.body, {})):
            depth = _depth(offset, step)
            if (
                depth not in (1, 2)
                or inner & offset.variables
                or not all(map(self._is_bounded, {buffer, *offset.buffers}))
            ):
                continue
            if buffer not in self.written and not has_loop(loop.body):  # mere loads wait for nothing else
                continue
            first = next(each for each in walk([offset]) if each.op == "load" and _depth(each, step) == 1)
            is_picked = _depth(substitute(first, names)) > 3  # what follows this row of the list is not visited next
            is_pointer = (
                sum(each.value is first.value and step in each.variables for each in ir.accesses(loop.body)) > 1
            )
            if len(first.args) == 1 and first.value not in self.written and not (is_picked or is_pointer):
                later = some_trips_later(offset, step, _TRIPS_AHEAD[has_loop(loop.body)] // depth)
                by_list.setdefault(first.value, []).append(ir.Prefetch(buffer, later))
        large = _LARGE_BYTES[has_loop(loop.body)]
        return [ir.If(self._is_worthwhile(listed, hints, large), list(hints)) for listed, hints in by_list.items()]

    def _is_worthwhile(self, listed: Buffer, hints: list[ir.Prefetch], large: int) -> Variable:
        loaded = sorted({buffer for hint in hints for buffer in hint.offset.buffers}, key=lambda buffer: buffer.serial)
        is_large = FALSE
        for hint in hints:
            is_large |= hint.buffer.size * hint.buffer.dtype.itemsize > large
        answer = Variable("prefetches", BOOL)
        self.before.append(ir.Let(answer, is_large & all_of(each.size > 0 for each in loaded) & self._jumps(listed)))
        return answer

    def _jumps(self, listed: Buffer) -> Expr:
        """Whether indices that are near in the list differ by a sixth of their size. A mesh's do not."""
        if listed not in self.jumps:
            total = self.jumps[listed] = Buffer("jumps", INT64)
            number = index.axis(constant(_SAMPLES))
            at = index.divide(listed.size, _SAMPLES)[0] * number
            first, second = (cast(listed.load(at + gap), INT64) for gap in (0, _SAMPLED_GAP))
            add = ir.Store((total,), (), (total.load() + 6 * apply("absolute", first - second) - first,))
            sample = ir.For([add], number, ZERO, constant(_SAMPLES), generated=True)
            is_long = listed.size > _SAMPLES * (_SAMPLED_GAP + 1)
            self.before += [ir.Declare(total), ir.Store((total,), (), (ZERO,)), ir.If(is_long, [sample])]
        return self.jumps[listed].load() > 0
