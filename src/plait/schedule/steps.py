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
from plait.ir.rewrite import rebuild
from plait.schedule.loops import Nest, certain_parts, declared_in, map_loops


class Steps(ir.For):
    """The loop in its new place. It may be long, so it answers Ctrl-C although it is innermost."""


def put_steps_inside(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(program, lambda loop: [_interchanged(loop, aliases) or loop])


def _successors(bind: ir.Bind | None, made: set[object]) -> dict[Buffer, Buffer] | None:
    """For each carried array, the new one that takes its place whole."""
    pairs = list(zip(bind.references, bind.operands)) if bind else []
    for old, new in pairs:
        is_whole = new == ir.Window(new.buffer, ZERO, new.buffer.shape, new.buffer.strides)
        if not (is_whole and new.buffer in made and (old.shape, old.strides) == (new.shape, new.strides)):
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


def _interchanged(steps: ir.For, aliases: Aliases) -> ir.If | None:
    if steps.generated or steps.independent or steps.stop.buffers or steps.start.buffers:
        return None
    match [each for each in steps.body if not isinstance(each, ir.Declare | ir.Let)]:
        case [loop] | [loop, ir.Bind()] if nest := Nest.of(loop):
            bind = next((each for each in steps.body if isinstance(each, ir.Bind)), None)
        case _:
            return None
    names = [each for each in steps.body if isinstance(each, ir.Let)]
    made = [each for each in steps.body if isinstance(each, ir.Declare)]
    body, elements = nest.innermost.body, {each.variable for each in nest.loops}
    changing, own = {steps.variable, *(each.variable for each in names)}, declared_in(body)
    successors = _successors(bind, declared_in(steps.body))
    sizes = [*(each.stop for each in nest.loops), *(extent for each in made for extent in each.buffer.shape)]
    if successors is None or any(each.variables & changing for each in sizes) or any(map(ir.buffers_read, names)):
        return None
    if any(part.op == "require" for each in (*names, *body) for part in walk(each.expressions())):
        return None  # an error must find all elements at the same step

    accesses = [each for each in ir.accesses(body) if each.value not in own]
    written, touched = ir.buffers_written(body) - own, {each.value for each in accesses}
    results = {b.load(*each.indices) for each in body if isinstance(each, ir.Store) for b in each.buffers}
    sure = {*certain_parts(body), *results}
    state = [each for each in accesses if each.value in written or each.value in successors]
    if any(each not in sure or each.variables & changing or len(each.buffers) > 1 for each in state):
        return None
    if any(at.buffers for each in state for at in each.args) or not written.isdisjoint(successors):
        return None
    if any(each.value in successors and successors[each.value].load(*each.args) not in results for each in state):
        return None
    fresh = {each.buffer for each in made}
    for buffer in written:
        if not _belong_to_one_element([each for each in state if each.value is buffer], elements):
            return None
        if buffer not in fresh and aliases.of(buffer) & touched != {buffer}:
            return None
    if any(each.variables & changing and each.variables & elements for each in accesses):
        return None  # each step reads its own row, and the steps would walk down columns

    steady = [each for each in accesses if each in sure and each not in state and each.variables & elements]
    steady = [each for each in steady if each.buffers.isdisjoint({*own, *written, *successors})]
    cells = {place: Buffer(place.value.name, place.dtype) for place in (*state, *steady)}
    opening: ir.Body = [*map(ir.Declare, cells.values())]
    opening += [ir.Store((cell,), (), (place,)) for place, cell in cells.items() if place.value not in fresh]
    handing = [
        ir.Store((cell,), (), (cells[successors[place.value].load(*place.args)].load(),))
        for place, cell in cells.items()
        if place.value in successors
    ]
    closing = [ir.Store((at.value,), at.args, (cell.load(),)) for at, cell in cells.items() if at in results]
    inner = Steps(
        [*names, *_in_cells(body, cells), *handing], steps.variable, steps.start, steps.stop, lines=steps.lines
    )
    outer = nest.around(replace(nest.innermost, body=[*opening, inner, *closing], across=True))
    return ir.If(steps.start < steps.stop, [*made, outer, *([bind] if bind else [])], lines=steps.lines)


def _in_cells(body: ir.Body, cells: dict[Expr, Buffer]) -> ir.Body:
    done = {place: cell.load() for place, cell in cells.items()}

    def change(value: Expr) -> Expr:
        if value not in done:
            done[value] = rebuild(value, tuple(map(change, value.args))) if value.buffers and value.args else value
        return done[value]

    def moved(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Store) and statement.buffers[0].load(*statement.indices) in cells:
            buffers = tuple(cells[buffer.load(*statement.indices)] for buffer in statement.buffers)
            statement = replace(statement, buffers=buffers, indices=())
        return statement.map_expressions(change)

    return [*map(moved, body)]
