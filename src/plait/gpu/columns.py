"""Work that runs down the columns of an array, rearranged so that each column can have threads of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from plait.fusion.costs import is_small
from plait.gpu.analysis import Analysis, bound_in, is_exclusive, is_known, loaded_in, may_fail, stores_in, trips
from plait.gpu.loops import around
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import Expr, walk
from plait.ir.rewrite import Copier
from plait.schedule.loops import declared_in, map_loops, own_indices


def interchange_recurrences(program: ir.Program) -> ir.Program:
    """Where each row follows from the last but columns never meet, a thread walks down a column and waits for no other.

    This must come before loops are merged, while an index still stays inside its own axis.
    """
    analysis = Analysis(program)
    return map_loops(program, lambda loop: [_interchanged(analysis, loop) or loop])


def _is_plain(loop: ir.For) -> bool:
    return all(isinstance(each, ir.For | ir.If | ir.Let | ir.Declare | ir.Store) for each in ir.every_statement([loop]))


def _interchanged(analysis: Analysis, loop: ir.For) -> ir.For | None:
    _, *columns = analysis.nest(loop)
    if loop.independent or not columns or all(is_small(trips(each)) for each in columns):
        return None
    if not _is_plain(loop) or may_fail([loop]) or not all(is_known(end, set()) for end in loop.expressions()):
        return None
    accesses = ir.accesses(loop.body)
    touched = {access.value for access in accesses}
    for buffer in ir.buffers_written(loop.body) - declared_in(loop.body):
        places = [access.args for access in accesses if access.value is buffer]
        if analysis.aliases.of(buffer) & touched != {buffer} or any(at.buffers for place in places for at in place):
            return None
        if not all(own_indices(replace(each, body=[loop]), places) for each in columns):
            return None
    return around([*columns, loop], columns[-1].body)


def apart_from_rows(analysis: Analysis, loop: ir.For) -> ir.Body | None:
    """Takes a column reduction out of a loop over rows that does other work too, where it would need atomics.

    No atomic instruction updates a tuple, so the terms of one are kept in an array if only their row can compute them.
    """
    if not _is_plain(loop):
        return None
    inner, changing = bound_in([loop]), analysis.aliases.of_all(ir.buffers_written(loop.body))
    loaded = analysis.aliases.of_all(loaded_in(loop.body))
    for nest, store in _stores_under([loop]):
        if not store.combiner or analysis.is_register(store.buffers[0]) or is_exclusive(loop, store):
            continue
        is_all_there_is = all(len(each.body) == 1 for each in nest)
        if is_all_there_is or not all(is_known(end, inner) for each in nest for end in each.expressions()):
            continue
        if len(nest) < 2 or not is_exclusive(nest[-1], store) or not loaded.isdisjoint(store.buffers):
            continue
        local = inner - {each.variable for each in nest}
        others = {buffer for each in stores_in(loop.body) if each is not store for buffer in each.buffers}
        if not all(is_known(at, local) for at in store.indices) or others & analysis.aliases.of_all(store.buffers):
            continue
        kept = {
            term: Buffer("terms", term.dtype, list(map(trips, nest)))
            for term in store.values
            if local & term.variables or changing & term.buffers or any(each.op == "require" for each in walk([term]))
        }
        if len(store.buffers) > 1 or not kept:
            return _split(nest, store, kept)
    return None


def _stores_under(nest: list[ir.For]) -> Iterator[tuple[list[ir.For], ir.Store]]:
    """Those that only independent loops enclose, with the loops."""
    for each in nest[-1].body:
        if isinstance(each, ir.Store):
            yield nest, each
        elif isinstance(each, ir.For) and each.independent:
            yield from _stores_under([*nest, each])


def _split(nest: list[ir.For], store: ir.Store, kept: dict[Expr, Buffer]) -> ir.Body:
    at = tuple(each.variable - each.start for each in nest)
    rest: ir.Body = [ir.Store((array,), at, (term,), lines=store.lines) for term, array in kept.items()]
    old: ir.Statement = store
    for loop in reversed(nest):
        body = [new for each in loop.body for new in (rest if each is old else [each])]
        old, rest = loop, [replace(loop, body=body)] if body else []
    terms = tuple(kept[term].load(*at) if term in kept else term for term in store.values)
    reduction = around([replace(each, across=False) for each in nest], [replace(store, values=terms)])
    return [*map(ir.Declare, kept.values()), *rest, Copier({}).statement(reduction)]
