"""Which kernel gets which array from where: the edges of the fusion graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases


class Edge(NamedTuple):
    """Kernels go by their position in the region. A `source` of None is an input, and a `target` of None the result."""

    source: int | None
    target: int | None
    name: str


def edges(program: ir.Program, steps: Iterable[ir.Statement], nests: Sequence[ir.Statement]) -> list[Edge]:
    """`steps` are the nests and the simple statements between them, in order. Those only pass their origins on."""
    inputs = [item.buffer for item in program.inputs if isinstance(item, ir.Window)]
    origins: dict[object, set[tuple[int | None, str]]] = {each: {(None, each.name)} for each in inputs}
    aliases, found = Aliases(program), list[Edge]()

    def sources(things: Iterable[object]) -> set[tuple[int | None, str]]:
        return set().union(*(origins.get(thing, ()) for thing in things))

    for step in steps:
        inside = list(ir.every_statement([step]))
        written = aliases.of_all(ir.buffers_written(inside))
        read = sources(thing for each in inside for thing in (*ir.buffers_read(each), *ir.variables_read(each)))
        if step in nests:
            number = nests.index(step)
            earlier = {(source, name) for source, name in sources(written) if source is not None}
            found += [Edge(source, number, name) for source, name in read | earlier]
            origins |= {each: {(number, each.name.removesuffix("_by_chunk"))} for each in written}
        elif isinstance(step, ir.Check):
            found += [Edge(source, None, "a check") for source, _ in read if source is not None]
        elif isinstance(step, ir.Return):
            changed = {(source, name) for source, name in read | sources(inputs) if source is not None}
            found += [Edge(source, None, name) for source, name in changed if not step.fails]
        else:
            made = (
                [step.variable]
                if isinstance(step, ir.Let)
                else step.references
                if isinstance(step, ir.Bind)
                else written
            )
            origins |= {each: read | origins.get(each, set()) for each in made}
    return sorted(set(found), key=lambda edge: edge.name)
