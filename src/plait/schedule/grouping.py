"""Decides, at one depth of a loop nest, which statements share a loop.

Two statements may share a loop if every buffer that one writes and the other touches is indexed alike by it, so that
a trip needs nothing from another trip. They do share it if one feeds the other or both read the same data.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from plait.fusion.costs import cost, is_small
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.chunks import segment_start
from plait.ir.combiner import Combiner
from plait.ir.expression import Expr, Variable, terms
from plait.ir.rewrite import Substitution

LOOP = Variable("loop")  # stands for the shared loop's variable
Keys = frozenset[tuple[int, Expr]]  # the dimensions that tell trips apart, each with its index
_COSTLY = 16
_CHECKS, _VISIBLE = "checks", "visible writes"


@dataclass(frozen=True)
class Touch:
    """How a loop's statements use one buffer."""

    keys: Keys
    writes: bool = False
    combiner: Combiner | None = None  # set if all that they do is combine into it

    def __or__(self, other: Touch) -> Touch:
        same = self.combiner if self.combiner == other.combiner else None
        return Touch(self.keys & other.keys, self.writes or other.writes, same)

    @property
    def is_safe(self) -> bool:
        return bool(self.keys) or not self.writes or self.combiner is not None


class Task:
    """A statement with the axes that it still has to loop over, outermost first."""

    def __init__(self, statement: ir.Statement, axes: list[Variable], across: Variable | None = None) -> None:
        self.statement, self.axes, self.across = statement, axes, across
        self.bound: dict[Variable, Expr] = {}
        self.loads = [(load.value, load.args) for load in ir.loads(statement)]
        self.extents = dict(zip(statement.axes, statement.extents)) if isinstance(statement, ir.Store) else {}
        self.buffers = {buffer for buffer, _ in self.loads}.union(statement.written())

    def extent(self, axis: Variable) -> Expr:
        return Substitution(self.bound)(self.extents[axis])

    def reduces(self, axis: Variable) -> bool:
        store = self.statement
        assert isinstance(store, ir.Store)
        return store.defines and store.combiner is not None and not any(axis in at.variables for at in store.indices)

    @property
    def is_ordered(self) -> bool:
        return isinstance(self.statement, ir.Store) and self.statement.scattered and self.statement.combiner is None

    def alternatives(self) -> list[Variable]:
        """Axes that may go first to meet a producer, leaving the innermost where it is."""
        long = [axis for axis in self.axes if not is_small(self.extents[axis])]
        kept = [axis for axis in long if not self.reduces(axis)]
        free = not self.is_ordered and not any(extent.buffers for extent in self.extents.values())
        return [axis for axis in kept[1:] if free and axis not in (long[-1], self.across)]

    def touches(self, axis: Variable) -> dict[Buffer, Touch]:
        store = self.statement
        assert isinstance(store, ir.Store)
        rename = Substitution({**self.bound, axis: LOOP})
        starts = {each: segment_start(self.extents[each], axis) for each in self.axes if self.extents[each].buffers}
        runs = {start + each: start for each, start in starts.items() if start is not None}  # no two rows share one

        def keys(indices: tuple[Expr, ...]) -> Keys:
            own = [(k, at) for k, at in enumerate(indices) if at is axis or self._tells_trips_apart(at, axis)]
            own += [(k, runs[at]) for k, at in enumerate(indices) if at in runs]
            return frozenset((k, rename(at)) for k, at in own)

        combiner = None if store.defines else store.combiner
        result = {buffer: Touch(keys(store.indices), True, combiner) for buffer in store.buffers}
        for buffer, indices in self.loads:
            touch = Touch(keys(indices))
            result[buffer] = result[buffer] | touch if buffer in result else touch
        return result

    def _tells_trips_apart(self, position: Expr, axis: Variable) -> bool:
        if axis not in position.variables or not position.buffers <= self.extents[axis].buffers:
            return False
        parts = terms(position)
        rest = {factor for monomial in parts if monomial != (axis,) for factor in monomial}
        return (axis,) in parts and all(factor.variables.isdisjoint(self.axes) for factor in rest)


@dataclass(eq=False)
class Group:
    """The tasks of one loop, each with its axis; or, with no extent, one task that needs no loop here."""

    members: list[tuple[int, Task, Variable | None]]
    extent: Expr | None = None
    touches: dict[Buffer, Touch] = field(default_factory=dict)
    after: set[Group] = field(default_factory=set)
    merged_into: Group | None = None

    @property
    def current(self) -> Group:
        return self if self.merged_into is None else self.merged_into.current

    @property
    def is_flat(self) -> bool:
        """Whether this loop is the last that its tasks need, apart from those that unroll."""
        return all(
            is_small(task.extents[other]) for _, task, axis in self.members for other in task.axes if other is not axis
        )

    @property
    def is_flat_and_costly(self) -> bool:
        return self.is_flat and any(
            cost(task.statement.expressions(), set(task.axes)) > _COSTLY for _, task, _ in self.members
        )

    @property
    def has_short_rows(self) -> bool:
        inner = (task.extents[other] for _, task, axis in self.members for other in task.axes if other is not axis)
        return any(extent.buffers for extent in inner)

    def needs(self) -> list[Group]:
        return sorted({group.current for group in self.after} - {self}, key=lambda group: group.members[0][0])


def _leads_to(first: Group, second: Group) -> bool:
    """Whether some third group must run after `first` and before `second`."""
    stack, seen = [group for group in second.needs() if group is not first], set()
    while stack:
        group = stack.pop()
        if group is first:
            return True
        if group not in seen:
            seen.add(group)
            stack += group.needs()
    return False


class Grouping:
    def __init__(self, aliases: Aliases, tasks: list[Task], *, small_too: bool = False) -> None:
        self.aliases = aliases
        self._groups: list[Group] = []
        self._writers: defaultdict[object, list[Group]] = defaultdict(list)
        self._readers: defaultdict[object, list[Group]] = defaultdict(list)
        for number, task in enumerate(tasks):
            loops = task.axes and (small_too or not all(is_small(task.extents[axis]) for axis in task.axes))
            self._add(number, task, task.axes[0] if loops else None)

    def _resources(self, task: Task) -> tuple[set[object], set[object]]:
        statement = task.statement
        reads: set[object] = {_CHECKS, *(buffer for buffer, _ in task.loads), *ir.variables_read(statement)}
        reads.update(*(extent.variables for buffer in statement.written() for extent in buffer.shape))
        writes: set[object] = {*self.aliases.of_all(statement.written())}
        if isinstance(statement, ir.Let):
            writes.add(statement.variable)
        if any(map(self.aliases.is_visible, statement.written())):
            reads.add(_VISIBLE)
        if isinstance(statement, ir.Check):
            writes.add(_VISIBLE)
        return reads, writes

    def _add(self, number: int, task: Task, axis: Variable | None) -> None:
        reads, writes = self._resources(task)
        after = {group for resource in reads | writes for group in self._writers[resource]}
        after.update(group for resource in writes for group in self._readers[resource])
        group = Group([(number, task, axis)], after=after)
        if axis is not None:
            group = self._find_company(group, task, axis)
        self._groups.append(group)
        for resource in reads:
            self._readers[resource].append(group)
        for resource in writes:
            self._writers[resource], self._readers[resource] = [group], []
        if isinstance(task.statement, ir.Check) and not task.statement.deferrable:
            self._writers[_CHECKS] = [group]  # what follows may rely on it, but it need not wait for pure work

    def _find_company(self, alone: Group, task: Task, first: Variable) -> Group:
        def over(axis: Variable) -> Group:
            return Group([(alone.members[0][0], task, axis)], task.extent(axis), task.touches(axis), alone.after)

        producers, preferred = alone.needs()[::-1], over(first)
        for axis in [first, *task.alternatives()]:
            group = candidate = preferred if axis is first else over(axis)
            for producer in producers:
                if self._can_merge(producer.current, group):
                    group = self._merge(producer.current, group)
            if group is not candidate:
                return group
        for buffer, touch in preferred.touches.items():
            for sibling in self._readers[buffer][::-1][:8] if touch.keys else ():
                sibling = sibling.current
                if (
                    buffer in sibling.touches
                    and sibling.touches[buffer].keys & touch.keys
                    and self._can_merge(sibling, preferred)
                ):
                    return self._merge(sibling, preferred)
        return preferred

    def _can_merge(self, first: Group, second: Group) -> bool:
        if first is second or first.extent is None or first.extent is not second.extent:
            return False
        if first.members[0][1].is_ordered or second.members[0][1].is_ordered:
            return False
        for buffer, touch in second.touches.items():
            for other in self.aliases.of(buffer) & first.touches.keys():
                both = touch | first.touches[other]
                if not both.is_safe or (both.writes and other is not buffer):
                    return False
        if (first.has_short_rows and second.is_flat_and_costly) or (second.has_short_rows and first.is_flat_and_costly):
            return False  # in one loop, the costly part would lose its vectors
        return not _leads_to(first, second) and not _leads_to(second, first)

    def _merge(self, kept: Group, other: Group) -> Group:
        kept.members = sorted(kept.members + other.members, key=lambda member: member[0])
        for buffer, touch in other.touches.items():
            kept.touches[buffer] = kept.touches[buffer] | touch if buffer in kept.touches else touch
        kept.after, other.merged_into = kept.after | other.after, kept
        return kept

    def ordered(self) -> list[Group]:
        """The groups in program order, except that each comes after those that it needs."""
        done: dict[Group, None] = {}
        for start in self._groups:
            stack = [start.current]
            while stack:
                missing = [group for group in stack[-1].needs() if group not in done]
                if missing:
                    stack.append(missing[0])
                else:
                    done[stack.pop()] = None
        groups: list[Group] = []
        for group in done:  # neighbours with nothing in common still save a launch by sharing a loop
            if groups and group.is_flat and groups[-1].is_flat and self._can_merge(groups[-1], group):
                self._merge(groups[-1], group)
            else:
                groups.append(group)
        return groups
