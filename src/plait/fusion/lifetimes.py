"""Frees each buffer after its last use. Inside a loop it is kept instead, so that the next trip finds it ready."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.buffer import Buffer


def free_after_last_use(program: ir.Program) -> ir.Program:
    last: dict[Buffer, int] = {}
    for position, statement in enumerate(program.body):
        for inner in _outside_threads([statement]):
            used = [inner.buffer] if isinstance(inner, ir.Declare) else []
            last.update(dict.fromkeys([*used, *(inner.references if isinstance(inner, ir.Bind) else ())], position))
        for inner in ir.every_statement([statement]):
            last.update((buffer, position) for buffer in (*ir.buffers_read(inner), *inner.written()) if buffer in last)
    frees: dict[int, ir.Body] = {}
    for buffer, position in last.items():
        if buffer.shape and position < len(program.body) - 2:  # leaving frees everything anyway
            frees.setdefault(position, []).append(ir.Free(buffer))
    return replace(program, body=[each for k, kept in enumerate(program.body) for each in (kept, *frees.get(k, ()))])


def _outside_threads(body: ir.Body) -> ir.Body:
    serial = [statement for statement in body if not (isinstance(statement, ir.For) and statement.work is not None)]
    return serial + [inner for statement in serial for block in statement.blocks() for inner in _outside_threads(block)]
