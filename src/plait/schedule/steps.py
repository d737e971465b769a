"""Moves a user's loop of steps inside the loop over elements, where each element's steps need only that element.

Newton's method or a Mandelbrot set on whole arrays then passes through memory once, with its state in registers.
"""

from __future__ import annotations

from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.expression import ZERO, Expr, Variable, walk
from plait.ir.rewrite import replacing
from plait.schedule.loops import Nest, certain_parts, declared_in, map_loops


class Steps(ir.For):
    """The loop in its new place. It may be long, so it answers Ctrl-C although it is innermost."""


def put_steps_inside(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(program, lambda loop: [_interchanged(loop, aliases) or loop])


def _successors(binds: list[ir.Bind], made: set[object]) -> dict[Buffer, Buffer] | None:
    """For each carried array, the new one that takes its place whole."""
    pairs = [pair for bind in binds for pair in zip(bind.references, bind.operands)]
    for old, new in pairs:
        if not (new.is_whole and new.buffer in made and (old.shape, old.strides) == (new.shape, new.strides)):
            return None
    return {old: new.buffer for old, new in pairs}


def _belong_to_one_element(places: list[Expr], elements: set[Variable]) -> bool:
    """Whether places in one array differ only by constant indices, and no two elements share one."""
    moving = {tuple(None if at.is_constant else at for at in place.args) for place in places}
    owners = [(at, at.variables & elements) for at in places[0].args]
    steps = [slope(at, name) for at, names in owners if len(names) == 1 for name in names]
    is_linear = all(step is not None and step.is_constant and step is not ZERO for step in steps)
    covered = {name for _, names in owners if len(names) == 1 for name in names}
    return len(moving) == 1 and is_linear and covered == elements


def _results(body: ir.Body) -> set[Expr]:
    return {buffer.load(*each.indices) for each in body if isinstance(each, ir.Store) for buffer in each.buffers}


def _held(
    nest: Nest, changing: set[Variable], successors: dict[Buffer, Buffer], fresh: set[object], aliases: Aliases
) -> list[Expr] | None:
    """The places that an element can keep in registers through all steps; None if it needs another element's."""
    body, elements = nest.innermost.body, {each.variable for each in nest.loops}
    own, results = declared_in(body), _results(body)
    accesses = [each for each in ir.accesses(body) if each.value not in own]
    written, sure = ir.buffers_written(body) - own, {*certain_parts(body), *results}
    state = [each for each in accesses if each.value in written or each.value in successors]
    for place in state:
        if place not in sure or place.variables & changing or any(at.buffers for at in place.args):
            return None
        if place.value in successors and successors[place.value].load(*place.args) not in results:
            return None
    for buffer in written:
        is_shared = buffer not in fresh and aliases.of(buffer) & {each.value for each in accesses} != {buffer}
        places = [each for each in state if each.value is buffer]
        if is_shared or buffer in successors or not _belong_to_one_element(places, elements):
            return None
    if any(each.variables & changing and each.variables & elements for each in accesses):
        return None  # each step reads its own row, and the steps would walk down columns
    steady = (each for each in accesses if each in sure and each.buffers.isdisjoint({*own, *written, *successors}))
    return [*state, *(each for each in steady if each.variables & elements)]


def _interchanged(steps: ir.For, aliases: Aliases) -> ir.If | None:
    if steps.generated or steps.independent or steps.stop.buffers or steps.start.buffers:
        return None
    match [each for each in steps.body if not isinstance(each, ir.Declare | ir.Let)]:
        case [loop] | [loop, ir.Bind()] if nest := Nest.of(loop):
            binds = [each for each in steps.body if isinstance(each, ir.Bind)]
        case _:
            return None
    names = [each for each in steps.body if isinstance(each, ir.Let)]
    made = [each for each in steps.body if isinstance(each, ir.Declare)]
    body, fresh = nest.innermost.body, declared_in([*made])
    changing, successors = {steps.variable, *(each.variable for each in names)}, _successors(binds, fresh)
    sizes = [*(each.stop for each in nest.loops), *(extent for each in made for extent in each.buffer.shape)]
    if successors is None or any(each.variables & changing for each in sizes) or any(map(ir.buffers_read, names)):
        return None
    if any(part.op == "require" for each in (*names, *body) for part in walk(each.expressions())):
        return None  # an error must find all elements at the same step
    if (held := _held(nest, changing, successors, fresh, aliases)) is None:
        return None

    cells, results = {place: Buffer(place.value.name, place.dtype) for place in held}, _results(body)
    opening: ir.Body = [*map(ir.Declare, cells.values())]
    opening += [ir.Store((cell,), (), (place,)) for place, cell in cells.items() if place.value not in fresh]
    handing = [
        ir.Store((cell,), (), (cells[successors[place.value].load(*place.args)].load(),))
        for place, cell in cells.items()
        if place.value in successors
    ]
    closing = [ir.Store((at.value,), at.args, (cell.load(),)) for at, cell in cells.items() if at in results]
    step = [*names, *_in_cells(body, cells), *handing]
    inner = Steps(step, steps.variable, steps.start, steps.stop, lines=steps.lines)
    outer = nest.around(replace(nest.innermost, body=[*opening, inner, *closing], across=True))
    return ir.If(steps.start < steps.stop, [*made, outer, *binds], lines=steps.lines)


def _in_cells(body: ir.Body, cells: dict[Expr, Buffer]) -> ir.Body:
    change = replacing({place: cell.load() for place, cell in cells.items()})

    def moved(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Store) and statement.buffers[0].load(*statement.indices) in cells:
            buffers = tuple(cells[buffer.load(*statement.indices)] for buffer in statement.buffers)
            statement = replace(statement, buffers=buffers, indices=())
        return statement.map_expressions(change)

    return [*map(moved, body)]
