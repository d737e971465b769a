"""Turns writes to a fresh array into new versions of it, which fuse like any other definition.

`w = exp(x); w /= s` becomes two definitions, and `v = u.copy(); v[1:-1] = f` one that branches on its index. Writes
that touch little of their target, or whose target already has to exist, stay in place.
"""

from __future__ import annotations

from dataclasses import replace

from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import ONE, TRUE, ZERO, Expr, Variable, branch
from plait.ir.rewrite import Renaming, Substitution


def version_writes(program: ir.Program) -> ir.Program:
    return replace(program, body=_version_block(program.body))


def _version_block(body: ir.Body) -> ir.Body:
    result: ir.Body = []
    renaming = Renaming()
    original: dict[Buffer, Buffer] = {}
    fresh: dict[Buffer, bool] = {}  # buffers that nothing else points at, and whether a plain definition fills them
    for statement in map(renaming, body):
        if isinstance(statement, ir.Declare):
            fresh[statement.buffer] = False
        elif isinstance(statement, ir.Store) and statement.defines:
            fresh.update(dict.fromkeys(statement.buffers, statement.combiner is None))
        elif (
            isinstance(statement, ir.Store)
            and statement.buffers[0] in fresh
            and (new := as_definition(statement, may_read_old=fresh[statement.buffers[0]]))
        ):
            old = statement.buffers[0]
            new.buffers[0].serial = old.serial  # it lives as long as the old one would have
            result.append(ir.Declare(new.buffers[0], lines=statement.lines))
            original[new.buffers[0]] = original.get(old, old)
            renaming.add(original[new.buffers[0]], new.buffers[0])
            fresh[new.buffers[0]], statement = True, new
        else:
            for inner in ir.every_statement([statement]):
                fresh.update((buffer, False) for buffer in inner.written() if buffer in fresh)
                for buffer in inner.handled() if isinstance(inner, ir.Bind) else ():
                    fresh.pop(buffer, None)
        result.append(statement.map_blocks(_version_block))
    return result


def as_definition(store: ir.Store, *, may_read_old: bool) -> ir.Store | None:
    """The definition of a new buffer with what the target holds after a store to all of it, or all but a border."""
    old = store.buffers[0]
    if store.combiner or store.scattered or not store.axes:
        return None
    axes = tuple(index.axis(extent) for extent in old.shape)
    extents = dict(zip(store.axes, store.extents))
    inverse: dict[Variable, Expr] = {axis: ZERO for axis, extent in extents.items() if extent is ONE}
    inside = TRUE
    for place, axis, extent in zip(store.indices, axes, old.shape):
        if extent is ONE:
            continue
        own = next((each for each in store.axes if (place - each).is_constant), None)
        if own is None or own in inverse or not (extent - extents[own]).is_constant:
            return None
        inverse[own] = axis - (place - own)
        inside = inside & index.less_equal(place - own, axis) & index.less(axis, place - own + extents[own])
    if len(inverse) < len(store.axes) or not (may_read_old or (inside & store.where) is TRUE):
        return None
    new = Buffer(old.name, old.dtype, old.shape, old.order)
    change, before = Substitution(inverse), old.load(*axes)
    value = branch(inside, branch(change(store.where), change(store.values[0]), before), before)
    return ir.Store((new,), new.locate(axes), (value,), None, axes, new.shape, defines=True, lines=store.lines)
