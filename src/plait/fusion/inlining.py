"""Replaces the loads of a defined array by its definition, wherever that repeats little or no work.

What stays is either stored or, if its readers can share its loops, shrunk to a row or a scalar by `nesting`.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost, is_small
from plait.fusion.usage import Usage, Use
from plait.ir import statement as ir
from plait.ir.aliasing import never_meet
from plait.ir.buffer import Buffer
from plait.ir.chunks import segment_start
from plait.ir.estimate import estimate, paces
from plait.ir.expression import TRUE, ZERO, Expr, Variable, product, terms, walk
from plait.ir.index import DIVISIONS
from plait.ir.rewrite import Substitution

_DEEPEST = 40  # keeps recursion shallow and substitution linear in long chains
_FREE, _CHEAP = 1, 3
_SHORT_STRIDE = 16  # elements


def inline_definitions(program: ir.Program) -> ir.Program:
    usage, change = Usage(program), Substitution()
    lines: dict[Buffer, tuple[ir.Location, ...]] = {}

    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for original in body:
            statement = _without_empty_reduction(original.map_expressions(change))
            absorbed = [line for buffer in ir.buffers_read(original) for line in lines.get(buffer, ())]
            if absorbed:
                statement.lines = tuple(sorted({*statement.lines, *absorbed}))
            if isinstance(statement, ir.Store) and statement.defines and statement.combiner is None:
                [buffer] = statement.buffers
                if usage.is_value(buffer) and _should_inline(statement, original, usage):
                    change.loads[buffer], lines[buffer] = _Definition(statement), statement.lines
                    continue
            result.append(statement.map_blocks(visit))
        return result

    return replace(program, body=visit(program.body))


def _without_empty_reduction(statement: ir.Statement) -> ir.Statement:
    """A reduction of nothing but its identity, such as a bounds check that was proved, is that identity."""
    match statement:
        case ir.Store((buffer,), (), values, combiner, defines=True) if combiner:
            if values == combiner.identity([buffer.dtype]):
                return replace(statement, combiner=None, axes=(), extents=(), where=TRUE)
    return statement


class _Definition:
    def __init__(self, store: ir.Store) -> None:
        self.store = store

    def __call__(self, *indices: Expr) -> Expr:
        names: dict[Variable, Expr] = dict.fromkeys(self.store.axes, ZERO)  # an axis of extent 1 is in no index
        names.update((axis, at) for axis, at in zip(self.store.indices, indices) if isinstance(axis, Variable))
        return Substitution(names)(self.store.values[0])


def _long_axes(statement: ir.Statement) -> set[Variable]:
    if not isinstance(statement, ir.Store):
        return set()
    return {axis for axis, extent in zip(statement.axes, statement.extents) if not is_small(extent)}


def _should_inline(store: ir.Store, original: ir.Statement, usage: Usage) -> bool:
    value, uses = store.values[0], usage.uses[store.buffers[0]]
    if not all(at in store.axes or at.is_constant for at in store.indices):
        return False  # its axes have been split
    if value.depth > _DEEPEST or not all(_is_safe(store, original, use, usage) for use in uses):
        return False
    own = _long_axes(store)
    if _makes_rows_contiguous(store) and any(position.buffers for use in uses for position in use.load.args):
        return False
    work = cost([value], set(store.axes))
    streams = {node.value for node in walk([value]) if node.op == "load" and own and own <= node.variables}
    is_repeated = any(usage.repeats(original, use.statement) for use in uses)
    if work <= _FREE and len(streams) <= 1 and len(value.buffers) <= 1:
        return not is_repeated or all(stream.dtype.itemsize <= value.dtype.itemsize for stream in streams)
    if is_repeated or any(map(_revisits, uses)):
        return False
    gathered = any(position.buffers and not _is_run(position, use) for use in uses for position in use.load.args)
    return (len(uses) == 1 and not gathered) or (len(streams) <= 1 and work <= _CHEAP)


def _makes_rows_contiguous(store: ir.Store) -> bool:
    """Whether it transposes. A gather of its rows would otherwise miss the cache on every element."""
    [buffer], value = store.buffers, store.values[0]
    last = store.indices[buffer.order[-1]] if len(buffer.shape) > 1 else ZERO
    return (
        isinstance(last, Variable) and value.op == "load" and paces(value.value, value.args, [last])[0] > _SHORT_STRIDE
    )


def _is_run(position: Expr, use: Use) -> bool:
    """Whether the position goes through the elements of one segment after another, and so meets each once."""
    store = use.statement
    pairs = zip(store.axes, store.extents) if isinstance(store, ir.Store) else ()
    return any(
        segment_start(length, row) is position - element
        for element, length in pairs
        for row in length.variables & _long_axes(store)
    )


def _revisits(use: Use) -> bool:
    """Whether the reader comes back to an element, through a broadcast, a repeat or a sliding window."""
    axes = _long_axes(use.statement)
    if not axes <= use.load.variables:
        return True
    extents = use.statement.extents if isinstance(use.statement, ir.Store) else ()
    divides = any(node.op in DIVISIONS for node in walk(use.load.args))
    if divides and estimate(product(extents)) >= 2 * estimate(use.load.value.size):
        return True
    return any(sum(terms(position).get((axis,)) in (1, -1) for axis in axes) > 1 for position in use.load.args)


def _is_safe(store: ir.Store, original: ir.Statement, use: Use, usage: Usage) -> bool:
    """A read moves past no write to its buffer, and into one only if each element reads just its own place."""
    read, reader = store.values[0].buffers, use.statement
    if usage.is_written_between(read, original, reader):
        return False
    clashing = read & usage.aliases.of_all(reader.written())
    if not clashing or not isinstance(reader, ir.Store) or not reader.axes:
        return True
    own_place = reader.buffers[0].load(*reader.indices)
    moved = _Definition(store)(*use.load.args)
    for load in (node for node in walk([moved]) if node.op == "load" and node.value in clashing):
        apart = load.value is own_place.value and never_meet(load.args, reader.indices, set(reader.axes))
        if not apart and (reader.scattered or load is not own_place):
            return False
    return True
