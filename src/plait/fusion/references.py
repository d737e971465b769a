"""Chooses between copying and pointing for the arrays that loops carry.

A small one is copied, so that it can live in registers. A large one that each step rewrites from its own
neighbouring elements is swapped with its new version, so that it is copied back once and not on every step.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.usage import Usage
from plait.fusion.versions import as_definition
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import ONE, ZERO, Expr, Variable, serials
from plait.ir.rewrite import Renaming

_LARGEST_COPIED = 64


def swap_instead_of_copying_back(program: ir.Program) -> ir.Program:
    usage = Usage(program)
    made = {each.buffers[0]: each for each in usage.position if isinstance(each, ir.Store) and each.defines}
    bound = {buffer for each in usage.position if isinstance(each, ir.Bind) for buffer in each.handled()}
    swaps: dict[ir.Statement, ir.Store] = {}
    for store in usage.position:
        if isinstance(store, ir.Store) and usage.loops[store] and not store.defines and store.values[0].op == "load":
            target, source = store.buffers[0], made.get(store.values[0].value)
            is_copy_back = source is not None and target in source.values[0].buffers and not target.size.is_constant
            is_alone = target not in bound and usage.aliases.of(target) == {target} and target.is_dense
            if is_copy_back and is_alone and (definition := as_definition(store, may_read_old=True)):
                swaps[store] = definition
    return replace(program, body=_swapping(program.body, swaps, usage)) if swaps else program


def _swapping(body: ir.Body, swaps: dict[ir.Statement, ir.Store], usage: Usage) -> ir.Body:
    """Steps run on a reference. Nothing may leave before they end, and the array then gets the last version. One that
    exists only in this body needs no such copy: the reference takes its place.
    """
    result: ir.Body = []
    successors, around = Renaming(), set(ir.every_statement(body))
    for statement in body:
        inside = list(ir.every_statement([statement]))
        labels = {each.label for each in inside if isinstance(each, ir.Block)}
        jumps_out = any(isinstance(each, ir.Jump) and each.label not in labels for each in inside)
        may_end = any(isinstance(each, ir.Check | ir.Return | ir.Print) for each in inside)
        targets = dict.fromkeys(each.written()[0] for each in inside if each in swaps and each is not statement)
        own = {each.buffer for each in inside if isinstance(each, ir.Declare)}
        repeats = any(isinstance(each, ir.For | ir.Loop) for each in inside)
        ready = [each for each in targets if each not in own and not (may_end and each.kind == "input")]
        if jumps_out or not repeats or not ready:
            result.append(successors(statement.map_blocks(lambda block: _swapping(block, swaps, usage))))
            continue
        renaming, before, after = Renaming(), ir.Body(), ir.Body()
        later = set(ir.every_statement(body[body.index(statement) + 1 :]))
        for old in ready:
            reference = Buffer(old.name, old.dtype, old.shape, old.order, "reference")
            reference.serial = -1  # older than any loop, which therefore sees it as carried
            renaming.add(old, reference)
            is_declared = any(isinstance(each, ir.Declare) and each.buffer is old for each in body)
            is_confined = around.issuperset(each for each in usage.position if old in ir.buffers_touched(each))
            if is_declared and is_confined and not any(old in each.written() for each in later & swaps.keys()):
                before.append(ir.Bind((ir.Window.of(old),), (reference,), old.serial))
                continue
            axes = tuple(map(index.axis, old.shape))
            before.append(ir.Bind((ir.Window.of(old),), (reference,), next(serials)))
            copy = ir.Store((old,), old.locate(axes), (reference.load(*axes),), None, axes, old.shape)
            after.append(replace(copy, lines=statement.lines))
        result += map(successors, [*before, *map(renaming, _with_swaps([statement], swaps, renaming.buffers)), *after])
        for old in renaming.buffers.keys() - ir.buffers_written(after):
            successors.add(old, renaming.buffers[old])
    return result


def _with_swaps(body: ir.Body, swaps: dict[ir.Statement, ir.Store], references: dict[Buffer, Buffer]) -> ir.Body:
    result: ir.Body = []
    for statement in body:
        if statement in swaps and statement.written()[0] in references:
            new = swaps[statement].buffers[0]
            result += [
                ir.Declare(new),
                swaps[statement],
                ir.Bind((ir.Window.of(new),), (references[statement.written()[0]],), new.serial),
            ]
        else:
            result.append(statement.map_blocks(lambda block: _with_swaps(block, swaps, references)))
    return result


def copy_small_references(program: ir.Program) -> ir.Program:
    usage = Usage(program)
    binds = [each for each in usage.position if isinstance(each, ir.Bind)]
    copied = {reference for bind in binds for reference in bind.references if _is_small(reference)}
    copied -= {buffer for each in usage.position if not isinstance(each, ir.Bind) for buffer in each.handled()}
    written = ir.buffers_written(program.body)
    users = {
        reference: [each for each in usage.position if reference in {*ir.buffers_read(each), *each.written()}]
        for reference in copied
    }
    while failing := {
        buffer
        for bind in binds
        for reference, window in zip(bind.references, bind.operands)
        if reference not in copied or not _may_copy(usage, bind, window, reference in written, users[reference])
        for buffer in copied & {reference, window.buffer}
    }:
        copied -= failing
    renaming = Renaming()
    for reference in copied:
        renaming.add(reference, Buffer(reference.name, reference.dtype, reference.shape, reference.order))
    waiting = {reference: len(users[reference]) for reference in sorted(copied, key=lambda buffer: buffer.serial)}

    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for statement in body:
            inside = set(ir.every_statement([statement]))
            for reference in [each for each in waiting if inside.intersection(users[each])]:
                if not any(set(ir.every_statement(block)).issuperset(users[reference]) for block in statement.blocks()):
                    result.append(ir.Declare(renaming.buffers[reference]))
                    del waiting[reference]
            result += _as_copies(statement, copied) if isinstance(statement, ir.Bind) else [statement.map_blocks(visit)]
        return result

    return replace(program, body=[*map(renaming, visit(program.body))]) if copied else program


def _is_small(buffer: Buffer) -> bool:
    return buffer.size.is_constant and buffer.size.value <= _LARGEST_COPIED


def _may_copy(usage: Usage, bind: ir.Bind, window: ir.Window, is_written: bool, users: list[ir.Statement]) -> bool:
    """A copy differs from a pointer only if one side is written and the other is looked at afterwards."""
    source = window.buffer
    if _indices_of(window, [index.axis(extent) for extent in window.shape]) is None:
        return False
    is_shared = sum(each.buffer is source for each in bind.operands) > 1
    later_uses = [use for use in usage.uses[source] if usage.position[use.statement] > usage.position[bind]]
    later_writes = [position for position in usage.writes[source] if position > usage.position[bind]]
    declared_with_it = any(
        isinstance(each, ir.Declare) and each.buffer is source and not usage.repeats(each, bind)
        for each in usage.position
    )
    only_bound_here = sum(source in each.handled() for each in usage.position) == 1
    if not is_shared and (
        not bind.outlives(source) or (declared_with_it and only_bound_here and not later_uses and not later_writes)
    ):
        return source.kind == "local" or not is_written
    others = usage.aliases.of(source) - set(bind.references)
    stores = [each for each in usage.position if isinstance(each, ir.Store) and each.buffers[0] in others]
    return not is_written and not any(usage.comes_between(store, bind, user) for store in stores for user in users)


def _indices_of(window: ir.Window, axes: list[Variable]) -> list[Expr] | None:
    """The buffer's indices for an element of the window, found by dividing its offset by the strides."""
    buffer, indices = window.buffer, [ZERO] * len(window.buffer.shape)
    rest = sum((axis * stride for axis, stride in zip(axes, window.strides)), window.offset)
    for dimension in buffer.order:
        if buffer.shape[dimension] is not ONE:
            indices[dimension], rest = index.long_division(rest, buffer.strides[dimension])
    return indices if rest is ZERO else None


def _as_copies(bind: ir.Bind, copied: set[Buffer]) -> ir.Body:
    """All sources are read before any target is written."""
    reads: ir.Body = []
    writes: ir.Body = []
    pairs = list(zip(bind.references, bind.operands))
    for reference, window in (pair for pair in pairs if pair[0] in copied):
        axes = tuple(index.axis(extent) for extent in reference.shape)
        held, at = Buffer(reference.name, reference.dtype, reference.shape), reference.locate(axes)
        value = window.buffer.load(*_indices_of(window, list(axes)) or ())
        reads += [ir.Declare(held), ir.Store((held,), at, (value,), None, axes, held.shape, defines=True)]
        writes.append(ir.Store((reference,), at, (held.load(*axes),), None, axes, held.shape))
    rest = [pair for pair in pairs if pair[0] not in copied]
    still = [replace(bind, references=tuple(r for r, _ in rest), operands=tuple(w for _, w in rest))] if rest else []
    return [*reads, *still, *writes]
