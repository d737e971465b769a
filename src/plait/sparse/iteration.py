"""Writes the loops that co-iterate sparse operands, one index at a time, as their lattices direct."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from plait.graph.builder import Graph
from plait.ir.chunks import bisect
from plait.ir.expression import (
    FALSE,
    TRUE,
    ZERO,
    Expr,
    all_of,
    apply,
    branch,
    constant,
    select,
)
from plait.library.loops import Carried
from plait.sparse.lattice import UNIVERSAL, Lattice, lattice_of, least
from plait.sparse.merging import Cursor, Place, merge
from plait.sparse.notation import Access, Apply, Dense, Entry, Index, Node, Reduce
from plait.sparse.workspace import Workspace


@dataclass(frozen=True)
class Scope:
    """What the enclosing loops have settled."""

    at: Mapping[Index, Expr] = field(default_factory=dict)
    places: Mapping[Cursor, Place] = field(default_factory=dict)
    found: Mapping[Node, Entry] = field(default_factory=dict)

    def parent(self, cursor: Cursor) -> Place:
        return self.places.get(Cursor(cursor.pattern, cursor.indices[:-1]), Place(ZERO, TRUE))

    def knowing(self, found: Mapping[Node, Entry]) -> Scope:
        return Scope(self.at, self.places, {**self.found, **found})


Use = Callable[[Scope, Entry], None]


@dataclass
class Loop:
    """What takes part along one index."""

    index: Index
    located: list[Cursor]
    iterators: list[Cursor]
    workspaces: list[Workspace]
    lattice: Lattice

    @property
    def drains(self) -> bool:
        """Whether it visits coordinates that only workspaces have, which come in no order."""
        return any(point and point <= set(self.workspaces) for point in self.lattice)

    @property
    def steps(self) -> Expr | None:
        """For an outermost loop, how many steps it has if any run of them can go without the others."""
        if self.workspaces or not self.iterators:
            return None if self.workspaces else self.index.extent
        segments = self.iterators[0].level.segments
        return segments.total if segments and len(self.iterators) == 1 and self.lattice != UNIVERSAL else None


def _any(conditions: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.or_, conditions, FALSE)


class Iteration:
    """`order` lists all indices from the outermost loop in. A reduction with a free index inside gets a workspace,
    and so does one over nothing, which asks for its operand to be located rather than merged.
    """

    def __init__(self, graph: Graph, root: Node, order: Sequence[Index]) -> None:
        self.graph, self.order, self.workspaces = graph, list(order), dict[Node, Workspace]()
        for node in root.walk():
            if isinstance(node, Access):
                node.storage.pattern.check(graph)
            if isinstance(node, Reduce):
                free = [each for each in order if each in node.free]
                first = min(map(self.order.index, node.over or free[-1:]))
                inside = [each for each in free if self.order.index(each) >= first]
                if inside:
                    [along] = inside
                    self.workspaces[node] = Workspace(graph, node, along)

    def plan(self, node: Node, index: Index) -> Loop:
        def workspace(part: Node) -> Workspace | None:
            return self.workspaces[part] if part in self.workspaces and self.workspaces[part].index is index else None

        def cursor(part: Node) -> Cursor | None:
            if not isinstance(part, Access) or index not in part.indices:
                return None
            return Cursor(part.storage.pattern, part.indices[: part.indices.index(index) + 1])

        def iterator(part: Node) -> Hashable | None:
            own = cursor(part)
            return own if own is not None and own.level.coordinates is not None else workspace(part)

        parts = list(node.walk(lambda part: workspace(part) is None))
        cursors = list(dict.fromkeys(filter(None, map(cursor, parts))))
        iterators, lattice = (
            [each for each in cursors if each.level.coordinates is not None],
            lattice_of(node, iterator),
        )
        for each in list(iterators) if index is not self.order[0] else ():
            # A top level would be walked from its start on every outer trip, so it is searched if another can lead.
            if len(each.indices) == 1 and all(point - {each} for point in lattice):
                iterators.remove(each)
                lattice = least(point - {each} for point in lattice)
        spaces = list(dict.fromkeys(filter(None, map(workspace, parts))))
        return Loop(index, [each for each in cursors if each not in iterators], iterators, spaces, lattice)

    def nest(
        self, node: Node, indices: Sequence[Index], scope: Scope, use: Use, twin: tuple[Expr, Use] | None = None
    ) -> None:
        """Hands each entry that the node may store to `use`, in loops over the indices. If the condition of the `twin`
        holds, a copy of the innermost loop hands them to that instead.
        """
        if not indices:
            use(scope, self._evaluate(node, scope))
            return
        has_twin = twin is not None and twin[0] is not FALSE and len(indices) == 1
        with self.graph.when(possible := self._possible(node, scope)):
            scope = self._hoist(node, scope)
            with self.graph.when(TRUE if self._possible(node, scope) is possible else self._possible(node, scope)):
                for condition, own in [twin, (~twin[0], use)] if twin and has_twin else [(TRUE, use)]:
                    with self.graph.when(condition):
                        inside = functools.partial(self.nest, node, indices[1:], use=own, twin=twin)
                        self._loop(self.plan(node, indices[0]), scope, inside)

    def at_step(self, loop: Loop, step: Expr) -> Scope:
        """One step of an outermost loop."""
        if not loop.iterators:
            return self._entered(loop, Scope(), step, {})
        return self._entered(
            loop, Scope(), loop.iterators[0].coordinate(self.graph, step), {loop.iterators[0]: Place(step, TRUE)}
        )

    def _entered(self, loop: Loop, scope: Scope, coordinate: Expr, places: Mapping[Cursor, Place]) -> Scope:
        located = {cursor: self._locate(cursor, scope.parent(cursor), coordinate) for cursor in loop.located}
        return Scope({**scope.at, loop.index: coordinate}, {**scope.places, **places, **located}, scope.found)

    def _locate(self, cursor: Cursor, parent: Place, coordinate: Expr) -> Place:
        graph, level = self.graph, cursor.level
        if level.segments is None:
            return Place(parent.position * level.extent + coordinate, parent.present)
        search, position = bisect(
            lambda at: cursor.pattern.coordinate(graph, level, at) >= coordinate, ZERO, level.segments.total
        )
        graph.body += search
        inside = position < level.segments.total
        return Place(position, inside & apply("equal", cursor.coordinate(graph, position, inside), coordinate))

    def _possible(self, node: Node, scope: Scope) -> Expr:
        """Whether the node can still store anything in the loops to come."""
        if node in scope.found:
            return scope.found[node].stored
        if isinstance(node, Access):
            bound = tuple(each for each in node.indices if each in scope.at)
            return scope.places[Cursor(node.storage.pattern, bound)].present if bound else TRUE
        parts = [self._possible(operand, scope) for operand in node.operands]
        return (
            _any([all_of(parts[k] for k in group) for group in node.needs])
            if isinstance(node, Apply)
            else _any(parts or [TRUE])
        )

    def _hoist(self, node: Node, scope: Scope) -> Scope:
        """Evaluates the parts that no inner loop changes."""

        def is_settled(part: Node) -> bool:
            return part.free <= scope.at.keys()

        for part in node.walk(lambda part: not is_settled(part)):
            if is_settled(part):
                value, stored = self._evaluate(part, scope)
                scope = scope.knowing({part: Entry(self.graph.let(value), self.graph.let(stored))})
        return scope

    def _evaluate(self, node: Node, scope: Scope) -> Entry:
        if node in scope.found:
            return scope.found[node]
        if isinstance(node, Access):
            position, present, is_valid = scope.places[Cursor(node.storage.pattern, node.indices)]
            inside = TRUE if is_valid else position < node.storage.count  # unlike `present`, it is predictable
            inside = present if present.is_constant else inside
            return Entry(self.graph.let(branch(inside, node.storage.values.at(position), 0)), present)
        if isinstance(node, Dense):
            return Entry(self.graph.let(node.element(*(scope.at[each] for each in node.indices))))
        if isinstance(node, Apply):
            return node.function(*(self._evaluate(operand, scope) for operand in node.operands))
        assert isinstance(node, Reduce)
        total, stored = Carried(self.graph, node.identity), Carried(self.graph, FALSE)

        def accumulate(_: Scope, entry: Entry) -> None:
            term = entry.or_zero if node.identity.value == 0 else select(entry.stored, entry.value, node.identity)
            total.set(node.combine(total.get(), term))
            stored.set(stored.get() | entry.stored)

        self.nest(node.body, sorted(node.over, key=self.order.index), scope, accumulate)
        return Entry.unless_zero(total.get()) if node.drops else Entry(total.get(), stored.get())

    def _loop(self, loop: Loop, scope: Scope, body: Callable[[Scope], None]) -> None:
        """Visits what the iterators have, locating into the workspaces; then what only the workspaces have."""
        graph, spaces, drained = self.graph, loop.workspaces, loop.drains
        lattice = least(point - set(spaces) for point in loop.lattice)
        if drained:
            lattice = tuple(frozenset([each]) for each in loop.iterators)
        parents = {cursor: scope.parent(cursor) for cursor in loop.iterators}
        is_masked = not drained and len(loop.iterators) == 1 and lattice != UNIVERSAL
        unlisted = [space for space in spaces if is_masked and space.can_go_unlisted]

        def clear(coordinate: Expr, _: object) -> None:
            for space in unlisted:
                space.clear(coordinate)

        if unlisted:
            merge(graph, parents, lattice, loop.index.extent, clear, is_innermost=False)
        for space in spaces:
            self._fill(space, scope, listing=space not in unlisted)

        def visit(coordinate: Expr, places: Mapping[Cursor, Place], known: Mapping[Node, Entry] = {}) -> None:
            unknown = (space for space in spaces if space.reduction not in known)
            located = {space.reduction: space.locate(coordinate, visiting=drained) for space in unknown}
            body(self._entered(loop, scope, coordinate, places).knowing({**known, **located}))  # type: ignore[dict-item]

        if lattice:
            merge(
                graph,
                parents,
                lattice,
                loop.index.extent,
                visit,
                is_innermost=loop.index is self.order[-1] and not spaces,
            )
        emptied: dict[Node, Entry] = {}
        for space in (space for space in spaces if space not in unlisted):
            with space.drain() as (coordinate, entry, visited):
                if drained:
                    with graph.when(~visited if lattice or emptied else TRUE):
                        absent = dict.fromkeys(loop.iterators, Place(ZERO, FALSE))
                        visit(coordinate, absent, {**emptied, space.reduction: entry})
            emptied[space.reduction] = Entry(constant(0, space.reduction.dtype), FALSE)

    def _fill(self, space: Workspace, scope: Scope, *, listing: bool) -> None:
        def add(inner: Scope, entry: Entry, *, by_branch: bool = False) -> None:
            with self.graph.when(entry.stored):
                space.add(inner.at[space.index], entry.value, listing=listing, by_branch=by_branch)

        body, indices = space.reduction.body, sorted([*space.reduction.over, space.index], key=self.order.index)
        twin = (space.is_regular, functools.partial(add, by_branch=True)) if listing else None
        self.nest(body, indices, scope, add, twin)
        for operand in space.reduction.then:
            self.nest(operand, [space.index], scope, add)
