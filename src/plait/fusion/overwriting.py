"""Turns `p = r + beta * p` in a loop into an update in place, where nothing else can see the old array.

That saves an array, and the cache lines that a write to another one would fetch.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.usage import Usage
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import TRUE
from plait.ir.rewrite import Renaming


def overwrite_carried_arrays(program: ir.Program) -> ir.Program:
    if not any(isinstance(each, ir.Bind) for each in ir.every_statement(program.body)):
        return program
    usage, renaming = Usage(program), Renaming()
    blocks = [program.body, *(block for each in usage.position for block in each.blocks())]
    binds = {each: block for block in blocks for each in block if isinstance(each, ir.Bind)}
    for bind, block in binds.items():
        for reference, window in _pairs(bind) if usage.loops[bind] else ():
            if _may_replace(reference, window, bind, block, usage) and _is_sole_owner(reference, bind, binds, usage):
                renaming.add(window.buffer, reference)

    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for each in body:
            if isinstance(each, ir.Bind):
                kept = [pair for pair in _pairs(each) if pair[1].buffer not in renaming.buffers]
                references, operands = zip(*kept) if kept else ((), ())
                result += [replace(each, references=references, operands=operands)] if kept else []
            elif isinstance(each, ir.Store) and each.buffers[0] in renaming.buffers:
                result.append(replace(each, defines=False))
            elif not (isinstance(each, ir.Declare) and each.buffer in renaming.buffers):
                result.append(each.map_blocks(visit))
        return result

    return replace(program, body=[*map(renaming, visit(program.body))]) if renaming.buffers else program


def _is_handed_over(window: ir.Window, bind: ir.Bind, usage: Usage) -> bool:
    """Whether the window is all of an array that was made for this run of the statement, and is never used again."""
    source = window.buffer
    if source.kind != "local" or not window.is_whole:
        return False
    made = [each for each in usage.position if isinstance(each, ir.Declare) and each.buffer is source]
    touching = [each for each in usage.position if source in ir.buffers_touched(each)]
    is_last = touching[-1] is bind and sum(each.handled().count(source) for each in touching) == 1
    return is_last and len(made) == 1 and not usage.repeats(made[0], bind)


def _may_replace(reference: Buffer, window: ir.Window, bind: ir.Bind, block: ir.Body, usage: Usage) -> bool:
    """Whether each new element needs only the old one in its place, and the old array is not used after that."""
    new = window.buffer
    stores = [each for each in block if isinstance(each, ir.Store) and each.buffers == (new,)]
    if len(stores) != 1 or len(usage.writes[new]) != 1 or not _is_handed_over(window, bind, usage):
        return False
    [store], layout = stores, (new.shape, new.strides, new.dtype)
    if not store.defines or store.combiner or store.where is not TRUE or new.size.is_constant:
        return False
    old = [load for load in ir.loads(store) if load.value is reference]
    if layout != (reference.shape, reference.strides, reference.dtype) or old != [reference.load(*store.indices)]:
        return False
    between = ir.every_statement(block[block.index(store) + 1 : block.index(bind)])
    is_free = not any(isinstance(each, ir.Jump) or reference in ir.buffers_touched(each) for each in between)
    return is_free and all(each.buffer is not reference for each in bind.operands)


def _is_sole_owner(reference: Buffer, update: ir.Bind, binds: dict[ir.Bind, ir.Body], usage: Usage) -> bool:
    """Whether it gets only arrays of its own, one of them just before the loop, and shares them only after it."""
    loop = usage.loops[update][-1]
    inside = {each.label for each in ir.every_statement([loop]) if isinstance(each, ir.Block)}
    starts = [
        bind
        for bind, block in binds.items()
        if reference in bind.references and loop in block and block.index(bind) < block.index(loop)
    ]
    for bind, block in binds.items():
        if any(at is reference and not _is_handed_over(window, bind, usage) for at, window in _pairs(bind)):
            return False
        if any(window.buffer is reference for window in bind.operands):
            following = block[block.index(bind) + 1 :]
            leaves = bool(following) and isinstance(following[0], ir.Jump) and following[0].label not in inside
            if not (leaves if loop in usage.loops[bind] else usage.position[bind] > usage.position[loop]):
                return False
    return bool(starts)


def _pairs(bind: ir.Bind) -> list[tuple[Buffer, ir.Window]]:
    return list(zip(bind.references, bind.operands))
