"""Turns the axes of stores into loop nests, fusing them from the outside in.

A temporary that lives inside one loop loses that loop's dimension, so what was an array becomes a row or a scalar.
Afterwards the only axes left on stores are small ones, which `scalarize` unrolls.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from plait.fusion.costs import is_small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import ZERO, Expr, Variable
from plait.ir.rewrite import Substitution
from plait.schedule.domains import loop_order, vector_axis
from plait.schedule.elements import elements_in_registers
from plait.schedule.grouping import LOOP, Group, Grouping, Task

_STRAIGHT = (ir.Declare, ir.Let, ir.Store, ir.Check)


@dataclass(frozen=True)
class _Shrunk:
    """A temporary, and the dimensions that it still needs."""

    buffer: Buffer
    kept: tuple[int, ...]

    def __call__(self, *indices: Expr) -> Expr:
        return self.buffer.load(*(indices[dimension] for dimension in self.kept))


def build_loop_nests(program: ir.Program) -> ir.Program:
    return replace(program, body=elements_in_registers(_Nester(program).block(program.body)))


class _Nester:
    def __init__(self, program: ir.Program) -> None:
        self.aliases = Aliases(program)
        self.mentions = Counter(
            buffer for each in ir.every_statement(program.body) for buffer in ir.buffers_touched(each)
        )
        self.shrunk: dict[Buffer, _Shrunk] = {}
        self.state = {  # the buffers of one tuple state share their indices, so they shrink together
            buffer: each.written() for each in ir.every_statement(program.body) for buffer in each.written()
        }

    def block(self, body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for straight, run in itertools.groupby(body, lambda statement: isinstance(statement, _STRAIGHT)):
            statements = list(run)
            result += self._segment(statements) if straight else [each.map_blocks(self.block) for each in statements]
        return result

    def _segment(self, body: ir.Body) -> ir.Body:
        if not any(isinstance(statement, ir.Store) and (statement.axes or statement.defines) for statement in body):
            return body
        tasks = [_task(statement) for statement in body if not isinstance(statement, ir.Declare)]
        declared = [statement.buffer for statement in body if isinstance(statement, ir.Declare)]
        return self._nest(tasks, {buffer: tuple(range(len(buffer.shape))) for buffer in declared})

    def _nest(
        self, tasks: list[Task], undeclared: dict[Buffer, tuple[int, ...]], *, small_too: bool = False
    ) -> ir.Body:
        result: ir.Body = []
        undeclared = dict(undeclared)
        groups = Grouping(self.aliases, tasks, small_too=small_too).ordered()
        if small_too and (len(groups) > 1 or groups[0].extent is None):
            groups = Grouping(self.aliases, tasks).ordered()
        for group in groups:
            inside = Counter(buffer for _, task, _ in group.members for buffer in task.buffers)
            sinking = {}
            for buffer in sorted(inside.keys() & undeclared.keys(), key=lambda buffer: buffer.serial):
                kept = undeclared.pop(buffer)
                private = all(inside[part] == self.mentions[part] for part in self.state.get(buffer, [buffer]))
                keys = group.touches[buffer].keys if group.touches and private else ()
                dropped = [dimension for dimension, position in keys if position is LOOP]
                if dropped:
                    sinking[buffer] = tuple(dimension for dimension in kept if dimension != min(dropped))
                else:
                    result.append(self._declare(buffer, kept))
            result += self._leaf(group.members[0][1]) if group.extent is None else self._loop(group, sinking)
        return result + [ir.Declare(buffer) for buffer in undeclared]

    def _declare(self, buffer: Buffer, kept: tuple[int, ...]) -> ir.Declare:
        if len(kept) == len(buffer.shape):
            return ir.Declare(buffer)
        order = [kept.index(dimension) for dimension in buffer.order if dimension in kept]
        self.shrunk[buffer] = _Shrunk(Buffer(buffer.name, buffer.dtype, [buffer.shape[k] for k in kept], order), kept)
        return ir.Declare(self.shrunk[buffer].buffer)

    def _change(self, task: Task) -> Substitution:
        loads: dict[Buffer, Callable[..., Expr]] = {b: self.shrunk[b] for b in task.buffers if b in self.shrunk}
        return Substitution(task.bound, loads)

    def _loop(self, group: Group, sinking: dict[Buffer, tuple[int, ...]]) -> ir.Body:
        before: ir.Body = []
        after: ir.Body = []
        _, first, first_axis = group.members[0]
        assert first_axis is not None
        extent = self._change(first)(first.extents[first_axis])
        variable, tasks, across = index.axis(extent, first_axis.name), [], False
        for _, task, axis in group.members:
            assert axis is not None
            if task.reduces(axis):
                self._start_reduction(task, before, after)
            task.axes.remove(axis)
            task.bound[axis] = variable
            across |= axis is task.across
            tasks.append(task)
        # A small axis gets a loop only where that may let it merge with this one.
        uniform = len({tuple(task.extents[axis] for axis in task.axes) for task in tasks}) == 1
        mergeable = uniform and not any(task.reduces(axis) for task in tasks for axis in task.axes)
        lines = tuple(sorted({line for task in tasks for line in task.statement.lines}))
        body = self._nest(tasks, sinking, small_too=mergeable)
        loop = ir.For(body, variable, ZERO, extent, not first.is_ordered, generated=True, across=across, lines=lines)
        return [*before, loop, *after]

    def _placed(self, task: Task) -> ir.Store:
        """The task's store inside the loops made so far, with the axes that it has left."""
        store = task.statement.map_expressions(self._change(task))
        assert isinstance(store, ir.Store)
        extents = dict(zip(store.axes, store.extents))
        store = replace(store, axes=tuple(task.axes), extents=tuple(extents[axis] for axis in task.axes))
        shrunk = self.shrunk.get(store.buffers[0])
        if shrunk is None:
            return store
        buffers = tuple(self.shrunk[buffer].buffer for buffer in store.buffers)
        return replace(store, buffers=buffers, indices=tuple(store.indices[dimension] for dimension in shrunk.kept))

    def _start_reduction(self, task: Task, before: ir.Body, after: ir.Body) -> None:
        """From here on the task only combines: into registers if few sums are open, and otherwise into its target."""
        store = task.statement
        assert isinstance(store, ir.Store) and store.combiner is not None
        axes = tuple(axis for axis in task.axes if not task.reduces(axis))
        shape = tuple(task.extents[axis] for axis in axes)
        buffers, indices = store.buffers, store.indices

        def fill(target: Buffer, at: tuple[Expr, ...], value: Expr) -> ir.Body:
            inner = Task(ir.Store((target,), at, (value,), None, axes, shape, lines=store.lines), list(axes))
            inner.bound = dict(task.bound)
            return self._nest([inner], {})

        if all(map(is_small, shape)):
            buffers, indices = tuple(Buffer("total", buffer.dtype, shape) for buffer in store.buffers), axes
            before += map(ir.Declare, buffers)
            for target, total in zip(store.buffers, buffers):
                after += fill(target, store.indices, total.load(*axes))
        for buffer, identity in zip(buffers, store.combiner.identity([buffer.dtype for buffer in buffers])):
            before += fill(buffer, indices, identity)
        task.statement = replace(store, buffers=buffers, indices=indices, defines=False)
        task.buffers = (task.buffers - set(store.buffers)) | set(buffers)

    def _leaf(self, task: Task) -> ir.Body:
        store = task.statement
        if not isinstance(store, ir.Store):
            return [store.map_expressions(self._change(task))]
        before: ir.Body = []
        after: ir.Body = []
        if store.defines and store.combiner is not None:
            self._start_reduction(task, before, after)
        return [*before, self._placed(task), *after]


def _after_their_extents(store: ir.Store, order: list[Variable]) -> list[Variable]:
    """The order, except that an axis comes after those that its extent depends on."""
    needs = {axis: extent.variables for axis, extent in zip(store.axes, store.extents)}
    placed: dict[Variable, None] = {}
    for axis in order:
        placed.update(dict.fromkeys([*(other for other in store.axes if other in needs[axis]), axis]))
    return list(placed)


def _task(statement: ir.Statement) -> Task:
    if isinstance(statement, ir.Store) and statement.axes:
        return Task(statement, _after_their_extents(statement, loop_order(statement)), vector_axis(statement))
    return Task(statement, [])
