"""Executes statements on a frame. Conditions and trip counts known only at run time stay control flow."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Sequence
from typing import NoReturn

from plait.capture import attributes, containers, expressions, instances, results
from plait.capture.flow import State
from plait.capture.frame import Frame
from plait.capture.objects import MISSING, Deferred, External, Instance, LocalList
from plait.graph.errors import Refusal
from plait.graph.values import Array, Composite, Transparent, Value
from plait.ir import statement as ir
from plait.library import protocols
from plait.source import UNBOUND, assigned_names, is_temporary

# Some passes, LLVM's among them, are quadratic in the kernels and branches of a region, so a long block is divided.
_LONG_BLOCK = 48  # statements
_HEAVY_BLOCK = 96
_LIGHT = 1 / 8  # the weight of a statement that only fuses or computes a scalar


def execute_all(statements: Iterable[ast.stmt], frame: Frame) -> None:
    graph, weight, weighed = frame.graph, 0.0, len(frame.graph.body)
    for number, statement in enumerate(statements):
        location = graph.location = ir.Location(frame.function.object.__code__.co_filename, statement.lineno)
        graph.label, frame.statement_since = "t", frame.flow.certain_since
        try:
            if number >= _LONG_BLOCK and not frame.flow.loop_depth and not isinstance(statement, ast.Return):
                weight, weighed = weight + _weight(graph.body[weighed:]), len(graph.body)
                if weight > _HEAVY_BLOCK:
                    raise Refusal("a long block is compiled in parts", array_work=False)
            execute(statement, frame)
        except Refusal as refusal:
            refusal.location = refusal.location or location
            refusal.nesting.append(statement)
            raise


def _weight(body: ir.Body) -> float:
    def of(statement: ir.Statement) -> float:
        if isinstance(statement, ir.Store):
            return _LIGHT if statement.defines and statement.combiner is None else 1
        return 1 if isinstance(statement, ir.If | ir.For | ir.Loop | ir.Bind) else _LIGHT / 4

    return sum(map(of, ir.every_statement(body)))


@functools.singledispatch
def execute(statement: ast.stmt, frame: Frame) -> None:
    raise Refusal(f"{type(statement).__name__} statements run in Python", array_work=False)


@execute.register(ast.Pass)
@execute.register(ast.Global)
@execute.register(ast.Nonlocal)
def _nothing(statement: ast.stmt, frame: Frame) -> None:
    if isinstance(statement, ast.Global) and frame.parent is not None:
        raise Refusal("a nested function with a global statement runs in Python", array_work=False)


@execute.register
def _expression(statement: ast.Expr, frame: Frame) -> None:
    expressions.evaluate(statement.value, frame)


@execute.register(ast.Assign)
@execute.register(ast.AnnAssign)
def _assign(statement: ast.Assign | ast.AnnAssign, frame: Frame) -> None:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    if isinstance(targets[0], ast.Name) and not is_temporary(targets[0].id):
        frame.graph.label = targets[0].id
    if statement.value is not None:
        value = expressions.evaluate(statement.value, frame)
        for target in targets:
            expressions.unpack(target, value, frame, frame.bind)


@execute.register
def _augmented(statement: ast.AugAssign, frame: Frame) -> None:
    python_operator = expressions.OPERATORS[type(statement.op)]

    def combine(old: Value, operand: Value) -> Value:
        if isinstance(old, Array | Composite):
            return protocols.update(python_operator, frame.graph, old, containers.opened(frame, operand))
        if (new := instances.users_operator(frame, python_operator, old, operand, in_place=True)) is not MISSING:
            return new
        if isinstance(old, LocalList) and isinstance(statement.op, ast.Add) and isinstance(operand, list | tuple):
            containers.grow(frame, old, operand, each=True)
            return old
        hook = f"__i{python_operator.__name__.strip('_')}__"
        if isinstance(old, list | dict) or (isinstance(old, External | Instance) and hasattr(old.type, hook)):
            raise Refusal("this update in place runs in Python", array_work=protocols.holds_arrays(old))
        return expressions.operate(frame, python_operator, old, operand)

    def updated(old: Value) -> Value:
        return frame.flow.dispatch(combine, old, expressions.evaluate(statement.value, frame))

    match statement.target:
        case ast.Name(name):
            old = frame.look_up(name)
            if (new := updated(old)) is not old or frame.look_up(name) is not old:
                frame.bind(name, new)
        case ast.Subscript(owner, key_node):
            container, key = expressions.evaluate(owner, frame), expressions.evaluate(key_node, frame)
            old = expressions.with_key(frame, containers.get_item, container, key)
            new = updated(old)
            is_holder = isinstance(container, list | dict) or getattr(container, "type", None) in (list, dict)
            if not (is_holder and new is expressions.with_key(frame, containers.get_item, container, key)):
                expressions.with_key(frame, containers.set_item, container, key, new)
        case ast.Attribute(owner, name):
            holder = expressions.evaluate(owner, frame)
            attributes.update_attribute(frame, holder, name, updated(attributes.get_attribute(frame, holder, name)))


@execute.register
def _delete(statement: ast.Delete, frame: Frame) -> None:
    for target in statement.targets:
        if not isinstance(target, ast.Name):
            raise Refusal("items and attributes are deleted in Python", array_work=False)
        frame.look_up(target.id)
        frame.bind(target.id, UNBOUND)


@execute.register
def _define(statement: ast.FunctionDef, frame: Frame) -> None:
    if statement.decorator_list:
        raise Refusal("a decorated function is made in Python", array_work=False)
    frame.bind(statement.name, expressions.close_over(statement, statement.args, frame))


@execute.register
def _return(statement: ast.Return, frame: Frame) -> None:
    frame.on_return(None if statement.value is None else expressions.evaluate(statement.value, frame))


@execute.register
def _with(statement: ast.With, frame: Frame) -> None:
    for item in statement.items:
        if item.optional_vars or not isinstance(expressions.evaluate(item.context_expr, frame), Transparent):
            raise Refusal("`with` runs in Python", array_work=False)
    execute_all(statement.body, frame)


def _raise_error(frame: Frame, kind: Value, nodes: Sequence[ast.expr]) -> NoReturn:
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise Refusal("this raise runs in Python", array_work=False)
    results.leave(frame, Deferred(kind, tuple(expressions.message(node, frame) for node in nodes)), raises=True)


@execute.register
def _raise(statement: ast.Raise, frame: Frame) -> None:
    match statement:
        case ast.Raise(ast.Call(kind, args, []), None):
            _raise_error(frame, expressions.evaluate(kind, frame), args)
        case ast.Raise(ast.Name() as kind, None):
            _raise_error(frame, expressions.evaluate(kind, frame), [])
    raise Refusal("this raise runs in Python", array_work=False)


@execute.register
def _assert(statement: ast.Assert, frame: Frame) -> None:
    if __debug__:
        text = [statement.msg] if statement.msg else []
        test = expressions.condition(statement.test, frame)
        frame.flow.branch(test, dict, lambda: _raise_error(frame, AssertionError, text))


def changed_names(frame: Frame, statement: ast.stmt, live: frozenset[str]) -> frozenset[str]:
    return assigned_names([statement]) & live


@execute.register
def _if(statement: ast.If, frame: Frame) -> None:
    test = expressions.condition(statement.test, frame)
    before, changed = dict(frame.names), changed_names(frame, statement, frame.liveness.after(statement))

    def arm(body: list[ast.stmt]) -> State:
        frame.names = dict(before)
        execute_all(body, frame)
        return frame.state(changed)

    merged = frame.flow.branch(test, lambda: arm(statement.body), lambda: arm(statement.orelse))
    frame.names = before | merged
