"""Computes equal things once: `x.var()` beside `x.mean()` reuses the mean."""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.usage import Usage
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import ONE, ZERO, Expr, Variable
from plait.ir.index import axis
from plait.ir.rewrite import Substitution


def share_common_definitions(program: ir.Program) -> ir.Program:
    usage, change = Usage(program), Substitution()
    canonical: dict[tuple[int, Expr], Variable] = {}

    def key_of(store: ir.Store) -> object:
        """The same for two stores that differ only in the names of their axes and in axes of extent 1."""
        pairs = [(each, extent) for each, extent in zip(store.axes, store.extents) if extent is not ONE]
        names = {each: canonical.setdefault((k, extent), axis(extent)) for k, (each, extent) in enumerate(pairs)}
        rename = Substitution(names)
        kept = [extent for extent in store.buffers[0].shape if extent is not ONE]
        return store.combiner, len(kept), *map(rename, (*store.values, *(extent for _, extent in pairs), store.where))

    def visit(body: ir.Body, outer: dict[object, ir.Statement]) -> ir.Body:
        known, result = dict(outer), ir.Body()
        for original in body:
            statement = original.map_expressions(change)
            key: object = None
            if isinstance(statement, ir.Let) and statement.value.op == "load" and statement.variable.lower is None:
                key = statement.value
            elif isinstance(statement, ir.Store) and statement.defines and all(map(usage.is_value, statement.buffers)):
                key = key_of(statement)
            earlier = known.get(key)
            if (
                key is not None
                and earlier
                and not usage.is_written_between(ir.buffers_read(statement), earlier, original)
            ):
                _redirect(statement, earlier, change)
                result += [statement] if isinstance(statement, ir.Let) else []  # the shape of a buffer may name it
                continue
            known[key] = original
            result.append(statement.map_blocks(lambda block: visit(block, known)))
        return result

    return replace(program, body=visit(program.body, {}))


def _redirect(repeat: ir.Statement, first: ir.Statement, change: Substitution) -> None:
    if isinstance(repeat, ir.Let) and isinstance(first, ir.Let):
        change.variables[repeat.variable] = first.variable
    for old, new in zip(repeat.written(), first.written()):

        def load(*at: Expr, old: Buffer = old, new: Buffer = new) -> Expr:
            indices = iter(position for position, extent in zip(at, old.shape) if extent is not ONE)
            return new.load(*(ZERO if extent is ONE else next(indices) for extent in new.shape))

        change.loads[old] = load
