"""The entries of one sparse operand as a space of axes, some with loaded extents.

With one operand nothing is co-iterated: dense operands are located by index. So such work is an ordinary `Store`,
which fuses, vectorises and threads along with dense code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from plait.graph.builder import Graph
from plait.graph.values import Array
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Shape
from plait.ir.chunks import segment_start
from plait.ir.combiner import ADD, Combiner
from plait.ir.expression import FALSE, INT64, ONE, TRUE, ZERO, Expr, Variable, branch, cast, product, select
from plait.ir.rewrite import Substitution, substitute
from plait.sparse.storage import DENSE, Storage


@dataclass(frozen=True)
class Entries:
    """At each point of the axes where it is `kept`, the value at some indices of a tensor of this shape.

    `before(i)` is about how many points come before step i of the first axis, and just that if it `is_counted`.
    """

    shape: Shape
    axes: tuple[Variable, ...]
    extents: Shape
    indices: Shape
    value: Expr
    before: Callable[[Expr], Expr]
    kept: Expr = TRUE
    is_counted: bool = False
    is_mostly_kept: bool = False

    @classmethod
    def of_dense(cls, graph: Graph, array: Array, order: Sequence[int]) -> Entries:
        """All elements, with the axes in this order."""
        extents = tuple(array.shape[axis] for axis in order)
        axes = graph.axes(extents)
        indices = tuple(axes[order.index(axis)] for axis in range(array.rank))
        return cls(
            array.shape, axes, extents, indices, array.at(*indices), lambda i: i * product(extents[1:]), TRUE, True
        )

    @classmethod
    def of(cls, graph: Graph, storage: Storage) -> Entries:
        """In storage order, except that the rows of a block come one by one, so that the first axis is the row."""
        layout, pattern, extents = storage.format, storage.pattern, list[Expr]()

        def new_axis(extent: Expr) -> Expr:
            extents.append(extent)
            return ZERO if extent is ONE and len(extents) > 1 else graph.axes(extents)[-1]

        major = layout.axes[0]
        by_rows = all(kind == DENSE for kind, axis in zip(layout.kinds, layout.axes) if axis == major)
        given = layout.coordinates([new_axis(storage.shape[major])] * len(storage.shape)) if by_rows else []
        position, coordinates = ZERO, []
        for number, level in enumerate(pattern.levels):
            if level.coordinates is None:
                coordinates.append(
                    given[number] if by_rows and layout.axes[number] == major else new_axis(level.extent)
                )
                position = position * level.extent + coordinates[-1]
                continue
            if level.segments is not None and number:
                position = level.segments.start(position) + new_axis(level.segments.length(position))
            elif level.segments is not None:
                position = new_axis(level.segments.total)
            coordinates.append(pattern.coordinate(graph, level, position))

        def before(step: Expr) -> Expr:
            return pattern.positions_before(index.divide(step, layout.scales[0])[0] if by_rows else step)

        indices = layout.indices(coordinates)
        axes = graph.axes(extents)
        indices[major] = axes[0] if by_rows else indices[major]
        value, is_counted = storage.values.at(position), not by_rows or layout.scales[0] is ONE
        return cls(storage.shape, axes, tuple(extents), tuple(indices), value, before, TRUE, is_counted)

    @classmethod
    def of_rows(cls, graph: Graph, storage: Storage, count: Expr, row: Callable[[Expr], Expr]) -> Entries:
        """Of CSR or CSC, with `row(i)` as row i."""
        return cls.of(graph, replace(storage, pattern=storage.pattern.in_rows([count], row)))._picking_rows(count, row)

    def where(self, condition: Expr) -> Entries:
        """Those at which the condition holds. It is asked only where they are kept so far."""
        return replace(self, kept=branch(self.kept, condition, FALSE))

    def placed(self, shape: Sequence[Expr], indices: Sequence[Expr]) -> Entries:
        return replace(self, shape=tuple(shape), indices=tuple(indices))

    def with_value(self, value: Expr) -> Entries:
        return replace(self, value=value)

    def spread(self, graph: Graph, extent: Expr) -> tuple[Entries, Variable]:
        """Each entry once for every index of one more, dense axis."""
        axes = graph.axes([*self.extents, extent])
        wider = replace(self, axes=(*self.axes, axes[-1]), extents=(*self.extents, extent))
        return replace(wider, before=lambda step: self.before(step) * extent), axes[-1]

    def _picking_rows(self, count: Expr, row: Callable[[Expr], Expr]) -> Entries:
        """Step i of the first axis becomes the old step `row(i)`, and is the new index wherever the old one was."""
        step = index.axis(count)
        change = Substitution({self.axes[0]: row(step)})
        average = index.divide(self.before(self.extents[0]), index.maximum(self.extents[0], 1))[0] + 1
        axis = self.indices.index(self.axes[0])
        return Entries(
            tuple(count if k == axis else extent for k, extent in enumerate(self.shape)),
            (step, *self.axes[1:]),
            (count, *map(change, self.extents[1:])),
            tuple(step if k == axis else change(at) for k, at in enumerate(self.indices)),
            change(self.value),
            lambda i: i * average * 2,
            change(self.kept),
        )

    @contextmanager
    def at_step(self, graph: Graph, step: Expr) -> Iterator[Entries]:
        """Statements made inside run at each point of one step of the first axis, in order."""
        names: dict[Variable, Expr] = {self.axes[0]: step}
        with ExitStack() as loops:
            for axis, extent in zip(self.axes[1:], self.extents[1:]):
                count = substitute(extent, names)
                names[axis] = loops.enter_context(
                    graph.loop(graph.let(count, extent=bool(count.buffers)), generated=True)
                )
            yield self._at(names)

    @contextmanager
    def in_steps(self, graph: Graph, first: Expr, count: Expr) -> Iterator[Entries]:
        """Like `at_step`, for a run of steps. If nothing depends on the step, they are one flat loop."""
        if len(self.axes) == 2 and (start := segment_start(self.extents[1], self.axes[0])) is not None:
            position = Variable("position", INT64, ZERO)
            flat = self._at({self.axes[1]: position - start})
            if all(self.axes[0] not in each.variables for each in (*flat.indices, flat.value, flat.kept)):
                begin, end = (graph.let(substitute(start, {self.axes[0]: each})) for each in (first, first + count))
                with graph.loop(graph.let(end - begin, extent=True), generated=True) as step:
                    yield flat._at({position: begin + step})
                return
        with graph.loop(count, generated=True) as step, self.at_step(graph, first + step) as entry:
            yield entry

    def _at(self, names: dict[Variable, Expr]) -> Entries:
        change = Substitution(names)
        return replace(self, indices=tuple(map(change, self.indices)), value=change(self.value), kept=change(self.kept))

    def combined(self, graph: Graph, combiner: Combiner = ADD, order: Sequence[int] | None = None) -> Array:
        """The dense tensor, with the combiner's identity where nothing lands."""
        [identity] = combiner.identity([self.value.dtype])
        extents = dict(zip(self.axes, self.extents))
        owned = [at for at, extent in zip(self.indices, self.shape) if extents.get(at) is extent]  # type: ignore[call-overload]
        if len(set(owned)) < sum(extent is not ONE or at in owned for at, extent in zip(self.indices, self.shape)):
            return self.combined_into(graph, graph.define(self.shape, lambda *_: identity, order), combiner)
        axes = tuple(sorted(self.axes, key=lambda axis: axis not in owned))
        result, value = graph.empty(self.shape, self.value.dtype, order), branch(self.kept, self.value, identity)
        place, spans = result.locate(self.indices), tuple(extents[axis] for axis in axes)
        graph.emit(ir.Store((result.buffer,), place, (value,), combiner, axes, spans, defines=True))
        return result

    def combined_into(self, graph: Graph, target: Array, combiner: Combiner = ADD) -> Array:
        place, value = target.locate(self.indices), cast(self.value, target.dtype)
        graph.emit(
            ir.Store((target.buffer,), place, (value,), combiner, self.axes, self.extents, self.kept, False, True)
        )
        return target


def solve(target: Expr, start: Expr, step: Expr, count: Expr) -> tuple[Expr, Expr]:
    """The i with start + step * i == target, and whether it is a whole number below `count`."""
    distance, stride = select(index.less(0, step), target - start, start - target), index.maximum(step, -step)
    whole, rest = (distance, ZERO) if stride is ONE else index.divide(distance, stride)
    return cast(whole, INT64), index.equal(rest, 0) & index.less_equal(0, whole) & index.less(whole, count)
