"""Turns flat work over the elements of segments into loops over the segments, so that it fuses row by row.

`y[p] := v[owners[p]]` becomes `y[start(i) + j] := v[i]`. `owners` is left unread, and so is never stored. Flat work
that reads such a result follows suit, and so does work that feeds it, as a pass through memory costs more than
half-empty vectors do.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.usage import Usage
from plait.ir import statement as ir
from plait.ir.expression import Expr, Variable
from plait.ir.index import axis
from plait.ir.rewrite import Substitution, substitute


def _lists_owners(store: ir.Store) -> bool:
    """Whether it is `owners[start(i) + j] := i`."""
    is_plain = store.defines and store.combiner is None and len(store.axes) == 2
    return is_plain and store.values[0] is store.axes[0] and bool(store.extents[1].buffers)


def loop_over_segments(program: ir.Program) -> ir.Program:
    stores = [each for each in ir.every_statement(program.body) if isinstance(each, ir.Store)]
    if not any(map(_lists_owners, stores)):
        return program
    usage, changed = Usage(program), dict[ir.Statement, ir.Store]()
    for owners in filter(_lists_owners, stores):
        pointers = ir.buffers_read(owners)
        later = [each for each in stores if each not in changed and usage.position[each] > usage.position[owners]]
        if usage.is_value(owners.buffers[0]):
            changed |= _by_segments(
                owners, [s for s in later if not usage.is_written_between(pointers, owners, s)], usage
            )

    def visit(body: ir.Body) -> ir.Body:
        return [changed.get(each) or each.map_blocks(visit) for each in body]

    return replace(program, body=visit(program.body))


def _by_segments(owners: ir.Store, stores: list[ir.Store], usage: Usage) -> dict[ir.Statement, ir.Store]:
    [listed], flat = owners.buffers, dict[ir.Store, Variable]()
    by_rows = {listed}
    whole = {store: store.axes[0] for store in stores if store.defines and store.extents == (listed.size,)}
    for store in stores:
        elements = [each for each, extent in zip(store.axes, store.extents) if extent is listed.size]
        asked = (load.args[0] for load in ir.loads(store) if load.value in by_rows and load.args[0] in elements)
        if isinstance(element := next(asked, None), Variable):
            flat[store] = element
            if store.defines and store.indices == (element,):
                by_rows.update(store.buffers)
    for store in reversed(stores):
        readers = {use.statement for use in usage.uses[store.buffers[0]]}
        others = [each for each in readers if each not in flat and not _walks_like(each, owners)]
        if store in whole and store.indices == store.axes and len(others) < len(readers) and whole.keys() >= {*others}:
            flat = {each: whole[each] for each in stores if each is store or each in others} | flat
    return {
        store: _knowing_owners(_split(store, flat[store], owners) if store in flat else store, owners)
        for store in stores
        if store in flat or listed in ir.buffers_read(store)
    }


def _walks_like(statement: ir.Statement, owners: ir.Store) -> bool:
    """Whether it already loops over the same segments."""
    if not isinstance(statement, ir.Store):
        return False
    return any(substitute(owners.extents[1], {owners.axes[0]: each}) in statement.extents for each in statement.axes)


def _split(store: ir.Store, flat: Variable, owners: ir.Store) -> ir.Store:
    number, segment = store.axes.index(flat), axis(owners.extents[0])
    length = substitute(owners.extents[1], {owners.axes[0]: segment})
    element = axis(length, "j")
    position = substitute(owners.indices[0], dict(zip(owners.axes, (segment, element))))
    store = store.map_expressions(Substitution({flat: position}))
    return replace(
        store,
        axes=(*store.axes[:number], segment, element, *store.axes[number + 1 :]),
        extents=(*store.extents[:number], owners.extents[0], length, *store.extents[number + 1 :]),
    )


def _knowing_owners(store: ir.Store, owners: ir.Store) -> ir.Store:
    """owners[start(i) + j] -> i, where j runs over the length of segment i."""
    [listed], known = owners.buffers, dict[Expr, Expr]()
    for segment in store.axes:
        length = substitute(owners.extents[1], {owners.axes[0]: segment})
        for element in (each for each, extent in zip(store.axes, store.extents) if extent is length):
            known[substitute(owners.indices[0], dict(zip(owners.axes, (segment, element))))] = segment
    return store.map_expressions(Substitution(loads={listed: lambda at: known[at] if at in known else listed.load(at)}))
