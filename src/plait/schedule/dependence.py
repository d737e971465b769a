"""Decides which of the user's loops may run their trips in any order. `parallel` vouches only for array elements."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases, never_meet
from plait.ir.buffer import Buffer
from plait.ir.expression import Variable, walk
from plait.schedule.loops import declared_in, map_loops, own_indices, variables_in


def find_independent_loops(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(
        program, lambda loop: [loop if loop.generated else replace(loop, independent=_is_independent(loop, aliases))]
    )


def _is_independent(loop: ir.For, aliases: Aliases) -> bool:
    statements, own = list(ir.every_statement(loop.body)), declared_in(loop.body)
    blocks = {each.label for each in statements if isinstance(each, ir.Block)}
    for statement in statements:
        leaves = isinstance(statement, ir.Jump) and statement.label not in blocks
        if (
            leaves
            or isinstance(statement, ir.Print | ir.MatrixProduct)
            or (isinstance(statement, ir.Return) and not statement.fails)
        ):
            return False
    binds = [each for each in statements if isinstance(each, ir.Bind)]
    pointers = [
        (reference, window.buffer) for bind in binds for reference, window in zip(bind.references, bind.operands)
    ]
    if any(reference.serial < loop.variable.serial for reference, _ in pointers):
        return False  # an array is carried from trip to trip
    own.update(reference for reference, _ in pointers)
    while outside := {reference for reference, source in pointers if reference in own and source not in own}:
        own -= outside
    stores = [each for each in statements if isinstance(each, ir.Store) and each.buffers[0] not in own]
    read = {load.value for each in statements for load in ir.loads(each)}
    mentioned = read | {buffer for store in stores for buffer in store.buffers}
    varying = variables_in(loop)
    for buffer in {store.buffers[0] for store in stores}:
        if any(buffer is reference for reference, _ in pointers):
            return False
        combiners = {store.combiner for store in stores if store.buffers[0] is buffer}
        only_combined = None not in combiners and len(combiners) == 1 and not aliases.of(buffer) & read
        # A plain store that may depend on the element's old value could be an update in a form not recognised.
        places = [store.indices for store in stores if store.buffers[0] is buffer]
        is_plain = combiners == {None} and (not aliases.of(buffer) & read or bool(own_indices(loop, places)))
        if loop.independent and buffer.shape and is_plain:
            continue
        if only_combined and (loop.independent or buffer.dtype.kind != "f" or not buffer.shape):
            continue
        if aliases.of(buffer) & mentioned != {buffer} or not _trips_keep_apart(loop, buffer, stores, varying):
            return False
    # An error must find the writes of earlier trips made, and none of later ones.
    may_fail = any(
        isinstance(each, ir.Check | ir.Return) or any(node.op == "require" for node in walk(each.expressions()))
        for each in statements
    )
    return loop.independent or not (may_fail and any(aliases.is_visible(store.buffers[0]) for store in stores))


def _trips_keep_apart(loop: ir.For, buffer: Buffer, stores: list[ir.Store], varying: set[Variable]) -> bool:
    """Whether one index gives each trip its own part of the buffer, and every other read stays clear of all writes."""
    written = [store.indices for store in stores if store.buffers[0] is buffer]

    keys = own_indices(loop, written)
    for access in ir.accesses(loop.body):
        if access.value is buffer and not all(never_meet(access.args, indices, varying) for indices in written):
            keys &= set(enumerate(access.args))
    return bool(keys)
