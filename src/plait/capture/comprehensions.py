"""The loops that comprehensions and generator expressions stand for."""

from __future__ import annotations

import ast
import functools
import operator

from plait.capture import containers, expressions
from plait.capture.flow import State
from plait.capture.frame import Frame
from plait.graph.values import Value
from plait.ir.expression import TRUE, Expr


def listed(element: ast.expr, generators: list[ast.comprehension], frame: Frame) -> list[Value]:
    if not generators:
        return [expressions.evaluate(element, frame)]
    generator, results = generators[0], []
    items = containers.items_of(frame, expressions.evaluate(generator.iter, frame))
    scope: dict[str, Value] = {}
    frame.comprehensions.append(scope)
    try:
        for position in containers.positions(frame, items):
            expressions.unpack(generator.target, items.item(position), frame, scope.__setitem__)
            if all(
                frame.graph.decide(expressions.condition(test, frame), "the length of a list") for test in generator.ifs
            ):
                results += listed(element, generators[1:], frame)
    finally:
        frame.comprehensions.pop()
    return results


def running_sum(element: ast.expr, generators: list[ast.comprehension], frame: Frame, total: Value) -> Value:
    """`sum` over a generator expression, as the loops that it stands for."""
    if not generators:
        return expressions.operate(frame, operator.add, total, expressions.evaluate(element, frame))
    generator, flow = generators[0], frame.flow
    items = containers.items_of(frame, expressions.evaluate(generator.iter, frame))

    def trip(state: State, position: Expr) -> State:
        scope: State = {}
        frame.comprehensions.append(scope)
        try:
            expressions.unpack(generator.target, items.item(position), frame, scope.__setitem__)
            wanted = expressions.condition(ast.BoolOp(ast.And(), generator.ifs), frame) if generator.ifs else TRUE
            return flow.branch(
                wanted, lambda: {"sum": running_sum(element, generators[1:], frame, state["sum"])}, lambda: state
            )
        finally:
            frame.comprehensions.pop()

    if items.unrolled or (items.count.is_constant and items.count.value <= containers.MOST_UNROLLED):
        return functools.reduce(trip, containers.positions(frame, items), {"sum": total})["sum"]
    return flow.counted_loop({"sum": total}, items, "trip", trip)["sum"]
