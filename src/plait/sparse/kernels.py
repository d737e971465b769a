"""Computes an expression in index notation into a sparse or a dense result, with its outer loop shared by threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.graph.builder import Graph
from plait.graph.values import Array
from plait.ir.expression import ONE, ZERO, Expr, product, select
from plait.library.loops import put
from plait.sparse.appending import Appender, Rows, append_rows
from plait.sparse.assembly import add, assembled, converted, stored
from plait.sparse.chunking import Chunks, product_growth
from plait.sparse.entries import Entries
from plait.sparse.iteration import Iteration, Scope
from plait.sparse.lattice import UNIVERSAL
from plait.sparse.notation import Access, Entry, Index, Node, Reduce
from plait.sparse.storage import Format, Storage, index_dtype


class _Kernel:
    def __init__(
        self,
        graph: Graph,
        node: Node,
        loops: Sequence[Index],
        order: Sequence[Index],
        setup: Expr = ZERO,
        *,
        in_rounds: bool = False,
    ) -> None:
        self.graph, self.node, self.loops = graph, node, loops
        self.iteration = Iteration(graph, node, order)
        self.outer = self.iteration.plan(node, loops[0])
        self.accesses = [each for each in node.walk() if isinstance(each, Access)]
        inner = [each.storage for each in self.accesses if each.indices[0] is not loops[0]]
        self.growth = product_growth((each.count, each.pattern.levels[0].extent) for each in inner)
        setup += sum((space.size for space in self.iteration.workspaces.values()), ZERO)
        steps = ONE if self.outer.steps is None else self.outer.steps
        self.chunks = Chunks(graph, steps, self.entries_before, setup=setup, weight=self.growth, in_rounds=in_rounds)
        for space in self.iteration.workspaces.values():
            space.allocate(self.chunks)

    @property
    def is_bounded(self) -> bool:
        """Whether each entry that it visits is one of those that `entries_before` counts."""
        inner = [self.iteration.plan(self.node, each).lattice for each in self.loops[1:]]
        is_merge = self.has_every_row and all(list(each.indices) == list(self.loops) for each in self.accesses)
        return is_merge and len(inner) == 1 and inner != [UNIVERSAL]

    @property
    def has_every_row(self) -> bool:
        return self.outer.steps is not None and not self.outer.iterators

    def entries_before(self, step: Expr) -> Expr:
        """Of the operands that the outer loop steps through."""
        if self.outer.steps is None:
            return step * sum((each.storage.count for each in self.accesses), ZERO)
        cursors = self.outer.iterators or self.outer.located
        return sum((cursor.pattern.positions_before(step) for cursor in cursors), ZERO)

    def run(
        self, task: Expr, chunk: Expr, use: Callable[[Scope, Entry], None], end_row: Callable[[Expr], None]
    ) -> None:
        for space in self.iteration.workspaces.values():
            space.enter(task)
        if self.outer.steps is None:
            self.iteration.nest(self.node, self.loops, Scope(), use)
            return
        with self.chunks.each_row(chunk) as step:
            self.iteration.nest(self.node, self.loops[1:], self.iteration.at_step(self.outer, step), use)
            end_row(step)


def _appended(
    graph: Graph, node: Node, loops: Sequence[Index], order: Sequence[Index], keys: Sequence[Index]
) -> tuple[Rows, bool]:
    """The entries in the order of the loops, and whether that is rising."""
    kernel = _Kernel(graph, node, loops, order, in_rounds=True)
    numbered = kernel.has_every_row and keys[0] is loops[0] and len(keys) > 1
    wide = any(each.storage.pattern.is_wide for each in kernel.accesses) or "narrow" in graph.facts.doubts
    width = index_dtype(graph, [each.extent for each in keys], wide=wide)

    def fill(task: Expr, chunk: Expr, appender: Appender) -> None:
        def use(scope: Scope, entry: Entry) -> None:
            appender.append(
                [*(scope.at[each] for each in keys[numbered:]), entry.value],
                entry.stored,
                is_likely=node.seldom_cancels,
            )

        kernel.run(task, chunk, use, appender.end_row)

    def room_before(row: Expr) -> Expr:
        return kernel.entries_before(row) * kernel.growth

    dtypes = [*[width] * (len(keys) - numbered), node.dtype]
    rows = append_rows(kernel.chunks, dtypes, room_before, fill, numbered=numbered, bounded=kernel.is_bounded)
    plans = [kernel.iteration.plan(node, each) for each in loops]
    return rows, all(not plan.drains and all(each.pattern.ordered for each in plan.iterators) for plan in plans)


def to_sparse(
    graph: Graph, node: Node, order: Sequence[Index], result: Sequence[Index], layout: Format, *, ordered: bool = True
) -> Storage:
    """`result` has an index for each axis. Unless it must be `ordered`, a list by rows may come out unsorted."""
    shape, loops = tuple(each.extent for each in result), [each for each in order if each in result]
    axes = [result.index(each) for each in loops]
    summed = [order.index(each) for each in node.over] if isinstance(node, Reduce) else []
    scatters = bool(summed) and len(node.free & set(order[min(summed) :])) > 1
    if scatters:  # no one row can hold what arrives out of order, so every term is listed, and then sorted
        assert isinstance(node, Reduce)
        rows, rising = _appended(graph, node.body, order, order, loops)
    else:
        rows, rising = _appended(graph, node, loops, order, loops)
    if rising and not scatters and list(layout.axes) == axes:
        return stored(graph, rows, shape, layout, ordered=True, unique=True)
    listing = stored(
        graph, rows, shape, Format.listing(axes, by_rows=rows.numbered), ordered=False, unique=not scatters
    )
    if not scatters:
        return converted(graph, listing, layout, ordered=ordered)
    combine = node.combine if isinstance(node, Reduce) else add
    return assembled(graph, Entries.of(graph, listing), layout, wide=listing.pattern.is_wide, combine=combine)


def to_dense(graph: Graph, node: Reduce, order: Sequence[Index], result: Sequence[Index]) -> Array:
    """The reduction, which may be over nothing, with its identity where it stores nothing."""
    loops = [each for each in order if each in node.body.free]
    kept = max([1, *(loops.index(each) + 1 for each in result)])
    body = replace(node, over=tuple(loops[kept:])) if loops[kept:] else node.body  # these sums stay in a register
    shape, is_owned = [each.extent for each in result], loops[0] in result
    kernel = _Kernel(graph, body, loops[:kept], order, ZERO if is_owned else product(shape))
    parts = graph.define(shape if is_owned else [kernel.chunks.tasks, *shape], lambda *_: node.identity)
    with kernel.chunks.each_task() as task:
        own = parts if is_owned or shape else graph.define([], lambda: node.identity)  # threads would share its line

        def use(scope: Scope, entry: Entry) -> None:
            at = [task] * (own.rank - len(shape)) + [scope.at[each] for each in result]
            put(graph, own, at, node.combine(own.at(*at), select(entry.stored, entry.value, node.identity)))

        with kernel.chunks.each_chunk(task) as chunk:
            kernel.run(task, chunk, use, lambda _: None)
        if own is not parts:
            put(graph, parts, [task], own.at())
    if is_owned:
        return parts
    total = graph.define(shape, lambda *_: node.identity)
    with graph.loop(kernel.chunks.tasks, generated=True) as task:
        graph.write(total, shape, lambda *at: node.combine(total.at(*at), parts.at(task, *at)))
    return total
