"""Turns flat work that asks which segment an element is in into a loop over segments and their elements.

`y[p] := v[owners[p]]` becomes `y[start(i) + j] := v[i]`, which then shares a loop with other work on the same rows.
`owners` is left unread, and so is never stored.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.usage import Usage
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import Expr, Variable
from plait.ir.index import axis
from plait.ir.rewrite import Substitution, substitute


def lists_owners(statement: ir.Statement) -> bool:
    """Whether it is `owners[start(i) + j] := i`."""
    if not (isinstance(statement, ir.Store) and statement.defines and statement.combiner is None):
        return False
    return len(statement.axes) == 2 and statement.values[0] is statement.axes[0] and bool(statement.extents[1].buffers)


def loop_over_segments(program: ir.Program) -> ir.Program:
    found = [each for each in ir.every_statement(program.body) if lists_owners(each)]
    if not found:
        return program
    usage = Usage(program)
    owners = {each.buffers[0]: each for each in found if isinstance(each, ir.Store) and usage.is_value(each.buffers[0])}

    def by_segments(original: ir.Store) -> ir.Store:
        store = original
        for buffer in sorted(ir.buffers_read(original) & owners.keys(), key=lambda buffer: buffer.serial):
            if not usage.is_written_between(ir.buffers_read(owners[buffer]), owners[buffer], original):
                store = _knowing_owners(_split(store, buffer, owners[buffer]), buffer, owners[buffer])
        return store

    def visit(body: ir.Body) -> ir.Body:
        return [by_segments(each) if isinstance(each, ir.Store) else each.map_blocks(visit) for each in body]

    return replace(program, body=visit(program.body))


def _split(store: ir.Store, buffer: Buffer, owners: ir.Store) -> ir.Store:
    flat = next((load.args[0] for load in ir.loads(store) if load.value is buffer and load.args[0] in store.axes), None)
    if not isinstance(flat, Variable) or store.extents[number := store.axes.index(flat)] is not buffer.size:
        return store
    segment = axis(owners.extents[0])
    length = substitute(owners.extents[1], {owners.axes[0]: segment})
    element = axis(length, "j")
    position = substitute(owners.indices[0], dict(zip(owners.axes, (segment, element))))
    store = store.map_expressions(Substitution({flat: position}))
    return replace(
        store,
        axes=(*store.axes[:number], segment, element, *store.axes[number + 1 :]),
        extents=(*store.extents[:number], owners.extents[0], length, *store.extents[number + 1 :]),
    )


def _knowing_owners(store: ir.Store, buffer: Buffer, owners: ir.Store) -> ir.Store:
    """owners[start(i) + j] -> i, where j runs over the length of segment i."""
    known: dict[Expr, Expr] = {}
    for segment in store.axes:
        length = substitute(owners.extents[1], {owners.axes[0]: segment})
        for element in (each for each, extent in zip(store.axes, store.extents) if extent is length):
            known[substitute(owners.indices[0], dict(zip(owners.axes, (segment, element))))] = segment
    return store.map_expressions(Substitution(loads={buffer: lambda at: known[at] if at in known else buffer.load(at)}))
