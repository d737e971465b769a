"""Turns recorded operations into Dask's tasks: a stage for each pass over the chunks, and a tree for its reductions."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from plait.chunked import trees
from plait.chunked.nodes import DaskArray, Node, Number, unbuilt
from plait.chunked.stage import Compiler, Stage

FAN_IN = 16  # as in Dask's own reductions

Key = tuple[Any, ...]


class Planner:
    """Lasts for one call. `report` hears of work that is left to Dask, and `on_stage` of each stage it makes."""

    def __init__(
        self,
        label: str,
        compiler: Compiler,
        report: Callable[[str, int, str], None],
        on_stage: Callable[[Stage, tuple[Any, ...]], object] | None = None,
    ) -> None:
        self.label, self.compiler, self.report, self.on_stage = label, compiler, report, on_stage
        self.held: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # live traced arrays
        self._leaves: dict[tuple[str, int | None], Node] = {}

    def leaf(self, array: DaskArray, axis: int | None) -> Node:
        if (array.name, axis) not in self._leaves:  # a copy, because assigning to a Dask array replaces its graph
            self._leaves[array.name, axis] = Node(type(array._meta), array.dtype, array.chunks, axis, array.copy())
        return self._leaves[array.name, axis]

    def array(self, node: Node) -> DaskArray:
        self.build([node])
        return node.array

    def build(self, wanted: Sequence[Node]) -> None:
        """Gives the nodes their arrays. Other reductions that are still held join a pass over the same data."""
        while needed := unbuilt(wanted):
            held = [each.node for each in list(self.held.values())]
            everything, waiting = unbuilt([*wanted, *held]), set[Node]()
            for node in everything:
                if any(each.array is None and (each.tree or each in waiting) for each in node.inputs):
                    waiting.add(node)
            ready = [node for node in everything if node not in waiting and (node.tree or node in wanted)]
            targets = [next(node for node in ready if node in needed)]
            shared = _cut_nodes(targets[0])
            for node in ready:
                if node is not targets[0] and not shared.isdisjoint(own := _cut_nodes(node)):
                    targets.append(node)
                    shared |= own
            inside = set(unbuilt(targets))
            later = [each for node in everything if node not in inside for each in node.inputs]
            self._add_stage([*targets, *_to_store([*held, *later], inside, targets)])

    def _add_stage(self, targets: list[Node]) -> None:
        body = unbuilt(targets)
        rows, reduced = ([node for node in body if node in targets and (node.tree is None) == k] for k in (True, False))
        sizes = next(each.sizes for each in body[0].inputs if each.axis is not None)
        parameters, source = _source(body, [*rows, *reduced])
        stage = Stage(source, self.compiler)
        # An empty chunk adds nothing to a reduction, and has no maximum.
        stage_for_empty = Stage(_source(body, rows)[1], self.compiler) if reduced else stage
        if self.on_stage is not None:
            self.on_stage(stage, tuple(p.zeros(max(sizes)) if isinstance(p, Node) else p for p in parameters))

        leaves = [each.array for each in parameters if isinstance(each, Node)]
        described = [(each.array.name, each.axis) if isinstance(each, Node) else repr(each) for each in parameters]
        token = tokenize(source, self.compiler.strict, self.compiler.device, described, repr([n.tree for n in reduced]))
        name = f"{self.label}-{token}"
        calls: list[Any] = [
            (number, stage if size else stage_for_empty, *(_operand(each, number) for each in parameters))
            for number, size in enumerate(sizes)
            if size or rows
        ]
        if len(rows) == 1 and not reduced:
            tasks = [Task(_key(name, rows[0], number), _only_result, *call) for number, *call in calls]
            rows[0].array = _array(HighLevelGraph.from_collections(name, _layer(tasks), leaves), name, rows[0])
        else:
            tasks = [Task((name, number), *call) for number, *call in calls]
            graph = HighLevelGraph.from_collections(name, _layer(tasks), leaves)
            for position, node in enumerate(rows):
                own = f"{self.label}-rows-{tokenize(token, position)}"
                tasks = [
                    Task(_key(own, node, k), operator.getitem, TaskRef((name, k)), position) for k in range(len(sizes))
                ]
                node.array = _array(_extended(graph, name, own, tasks), own, node)
            if reduced:
                self._add_tree(graph, name, sizes, len(rows), reduced)
        for node in body:
            node.computed = True
        for node in targets:
            node.operands, node.depth = (), 0

    def _add_tree(self, graph: Any, stage: str, sizes: Sequence[int], first: int, reduced: list[Node]) -> None:
        name = f"{self.label}-tree-{tokenize(stage)}"
        merge = functools.partial(trees.merge, [node.tree for node in reduced if node.tree])
        # Taking the states out beside the stage's task keeps its arrays from moving to another worker.
        level = [Task((name, 0, k), trees.part_of, n, first, TaskRef((stage, k))) for k, n in enumerate(sizes) if n]
        tasks = list(level)
        while len(level) > 1:
            groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
            level = [Task((name, len(tasks), k), merge, *(t.ref() for t in group)) for k, group in enumerate(groups)]
            tasks += level
        graph = _extended(graph, stage, name, tasks)
        for position, node in enumerate(reduced):
            own = f"{self.label}-reduced-{tokenize(stage, position)}"
            last = Task(_key(own, node, 0), trees.finish, node.tree, position, level[0].ref())
            node.array = _array(_extended(graph, name, own, [last]), own, node)


def _cut_nodes(target: Node) -> set[Node]:
    """All that its pass reads or computes chunk by chunk."""
    return {each for node in unbuilt([target]) for each in (node, *node.inputs) if each.axis is not None}


def _to_store(used_later: Iterable[Node], inside: set[Node], targets: list[Node]) -> list[Node]:
    """A later pass repeats exact work rather than load its result, but only once.

    A sum is never repeated: another kernel may add in another order, and `s == s.max()` would then hold nowhere.
    """
    stored, seen, pending = [], set(targets), list(used_later)
    while pending:
        node = pending.pop()
        if node in inside and node not in seen:
            seen.add(node)
            if node.reorders or node.computed:
                stored.append(node)
            else:
                pending += node.inputs
    return stored


def _source(body: list[Node], results: list[Node]) -> tuple[list[Node | Number], str]:
    """Names depend only on the order of operations, so that the same work gives the same text."""
    parameters: list[Node | Number] = []
    names: dict[Node, str] = {}

    def name(operand: Node | Number) -> str:
        if isinstance(operand, Node) and operand in names:
            return names[operand]
        parameters.append(operand)
        text = f"a{len(parameters) - 1}"
        return names.setdefault(operand, text) if isinstance(operand, Node) else text

    lines, needed = [], set(unbuilt(results))
    for number, node in enumerate(body):
        value, names[node] = node.form.format(*map(name, node.operands)), f"v{number}"
        lines += [f"    v{number} = {value}\n"] * (node in needed)
    header = f"def stage({', '.join(f'a{number}' for number in range(len(parameters)))}):\n"
    returned = ", ".join(names[node] for node in results) + "," * (len(results) == 1)
    return parameters, f"{header}{''.join(lines)}    return ({returned})\n"


def _only_result(stage: Stage, *operands: Any) -> Any:
    return stage(*operands)[0]


def _key(name: str, node: Node, number: int) -> Key:
    return (name, *(number if axis == node.axis else 0 for axis in range(node.rank)))


def _operand(operand: Node | Number, number: int) -> Any:
    return TaskRef(_key(operand.array.name, operand, number)) if isinstance(operand, Node) else operand


def _layer(tasks: list[Any]) -> dict[Key, Any]:
    return {task.key: task for task in tasks}


def _extended(graph: Any, parent: str, name: str, tasks: list[Any]) -> Any:
    return HighLevelGraph({**graph.layers, name: _layer(tasks)}, {**graph.dependencies, name: {parent}})


def _array(graph: Any, name: str, node: Node) -> DaskArray:
    return da.Array(graph, name, node.chunks, meta=node.meta)
