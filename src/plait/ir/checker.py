"""Checks that a program is well formed: names are in scope, types agree, and jumps have a block to leave."""

from __future__ import annotations

from plait.ir import statement as ir
from plait.ir.expression import BOOL, INT64, Variable


class MalformedProgram(Exception):
    """A pass broke a rule of the IR."""


def check_program(program: ir.Program, *, lowered: bool) -> None:
    """After lowering, no store has axes."""
    scope: set[object] = {ir.THREAD_COUNT}
    for item in program.inputs:
        scope |= {item} if isinstance(item, Variable) else {item.buffer, *item.shape, *item.strides}
    for statement in ir.every_statement(program.body):
        if isinstance(statement, ir.Bind):
            scope.update(statement.references)
    _check_body(program.guards + program.body, scope, lowered)


def _check_body(body: ir.Body, outer: set[object], lowered: bool) -> None:
    scope = set(outer)
    for statement in body:
        needed: set[object] = {*ir.buffers_read(statement), *statement.written()}
        needed.update(*(expression.variables for expression in statement.expressions()))
        inner: set[object] = set()
        match statement:
            case ir.Store():
                needed -= set(statement.axes)
                _check_store(statement, lowered)
            case ir.Jump(label):
                needed.add(label)
            case ir.Check(condition) | ir.If(condition) if condition.dtype != BOOL:
                raise MalformedProgram(f"the condition {condition} is not a bool")
            case ir.For(variable=name) | ir.Block(label=name):
                inner.add(name)
        if missing := needed - scope:
            raise MalformedProgram(f"{type(statement).__name__} uses {missing} out of scope")
        for block in statement.blocks():
            _check_body(block, scope | inner, lowered)
        match statement:
            case ir.Declare(bound) | ir.Let(bound):
                scope.add(bound)
            case ir.Free(buffer):
                scope.discard(buffer)


def _check_store(store: ir.Store, lowered: bool) -> None:
    if lowered and store.axes:
        raise MalformedProgram(f"the store to {store.buffers} still has axes")
    if [buffer.dtype for buffer in store.buffers] != [value.dtype for value in store.values]:
        raise MalformedProgram(f"the store to {store.buffers} has values of another dtype")
    if len(store.indices) != len(store.buffers[0].shape) or any(index.dtype != INT64 for index in store.indices):
        raise MalformedProgram(f"the store to {store.buffers} has wrong indices")
