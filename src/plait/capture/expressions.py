"""Evaluates expressions to values, adding to the graph what must happen at run time."""

from __future__ import annotations

import ast
import functools
import operator
from typing import Any

from plait.capture import attributes, calls, comprehensions, containers, instances
from plait.capture.frame import Frame
from plait.capture.objects import MISSING, Closure, Deferred, Either, External, LocalDict, LocalList
from plait.graph.errors import Refusal, as_the_program_would
from plait.graph.values import Array, Scalar, Symbolic, Value, is_static, python_number
from plait.ir.expression import BOOL, FALSE, TRUE, Expr, constant
from plait.library import protocols
from plait.source import lambda_definition

OPERATORS: dict[type[ast.AST], Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_,
    ast.BitXor: operator.xor, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}  # fmt: skip
_LONGEST_REPEAT = 1024


@functools.singledispatch
def evaluate(node: ast.expr, frame: Frame) -> Value:
    raise Refusal(f"{type(node).__name__} expressions run in Python", array_work=False)


def truth(frame: Frame, value: Value) -> Expr:
    if isinstance(value, Either):
        result = frame.flow.dispatch(lambda option: python_number(truth(frame, option)), value)
        return truth(frame, result)
    if isinstance(value, External) and value.type in (list, tuple, dict):
        value = containers.length(frame, value)
    if isinstance(value, Symbolic):
        return protocols.truth(frame.graph, value)
    return constant(bool(value), BOOL)


def operate(frame: Frame, python_operator: Any, *operands: Value) -> Value:
    return frame.flow.dispatch(functools.partial(_operate, frame, python_operator), *operands)


def _operate(frame: Frame, python_operator: Any, *operands: Value) -> Value:
    if (result := instances.users_operator(frame, python_operator, *operands)) is not MISSING:
        return result
    if any(isinstance(operand, Array) for operand in operands):
        on_arrays = functools.partial(protocols.operate, python_operator, frame.graph)
        return frame.flow.dispatch_within(on_arrays, *(containers.opened(frame, operand) for operand in operands))
    # The items of a new list must stay the same objects.
    operands = tuple(o.type(containers.unrolled(frame, o)) if containers.is_outer_sequence(o) else o for o in operands)
    sequences = [isinstance(operand, tuple | list) for operand in operands]
    if any(sequences):
        if python_operator in (operator.eq, operator.ne) and all(sequences):
            same = _equal_sequences(frame, *operands)
            return python_number(same if python_operator is operator.eq else ~same)
        if python_operator is operator.mul:
            operands = tuple(
                o if listed else frame.graph.static(o, "a count") for o, listed in zip(operands, sequences)
            )
        if python_operator not in (operator.add, operator.mul) or not all(
            s or is_static(o) for s, o in zip(sequences, operands)
        ):
            raise Refusal("this operation on a list or tuple runs in Python", array_work=False)
        if any(type(operand) is int and operand > _LONGEST_REPEAT for operand in operands):
            raise Refusal("a long list is made in Python", array_work=False)
    elif not is_static(operands):
        return protocols.operate(python_operator, frame.graph, *operands)
    with as_the_program_would():
        result = python_operator(*operands)
    return LocalList(result) if type(result) is list else result


def _equal_sequences(frame: Frame, first: Any, second: Any) -> Expr:
    if isinstance(first, list) != isinstance(second, list) or len(first) != len(second):
        return FALSE
    if not all(
        is_static(item) or (isinstance(item, Scalar) and item.dtype.kind not in "fc") for item in (*first, *second)
    ):
        raise Refusal("these sequences are compared in Python", array_work=False)
    return functools.reduce(
        operator.and_, (truth(frame, operate(frame, operator.eq, *pair)) for pair in zip(first, second)), TRUE
    )


@evaluate.register
def _constant(node: ast.Constant, frame: Frame) -> Value:
    return node.value


@evaluate.register
def _name(node: ast.Name, frame: Frame) -> Value:
    return frame.look_up(node.id)


@evaluate.register
def _named(node: ast.NamedExpr, frame: Frame) -> Value:
    value = evaluate(node.value, frame)
    if frame.flow.certain_since != frame.statement_since:
        raise Refusal("a `:=` that may be skipped runs in Python", array_work=False)
    frame.bind(node.target.id, value)
    return value


@evaluate.register
def _attribute(node: ast.Attribute, frame: Frame) -> Value:
    return attributes.get_attribute(frame, evaluate(node.value, frame), node.attr)


def with_key(frame: Frame, operation: Any, container: Value, key: Value, *rest: Value) -> Value:
    """Applies a subscript operation to each alternative of the container, the key's parts and the rest."""
    if type(key) is not tuple:
        return frame.flow.dispatch(functools.partial(operation, frame), container, key, *rest)
    size = len(key)
    return frame.flow.dispatch(
        lambda owner, *all_: operation(frame, owner, all_[:size], *all_[size:]), container, *key, *rest
    )


@evaluate.register
def _subscript(node: ast.Subscript, frame: Frame) -> Value:
    owner, key = evaluate(node.value, frame), evaluate(node.slice, frame)
    if own := attributes.special_method(frame, owner, "__getitem__"):
        return calls.call(frame, own, (key,), {})
    return with_key(frame, containers.get_item, owner, key)


@evaluate.register
def _slice(node: ast.Slice, frame: Frame) -> Value:
    return slice(*(None if part is None else evaluate(part, frame) for part in (node.lower, node.upper, node.step)))


@evaluate.register
def _binary(node: ast.BinOp, frame: Frame) -> Value:
    return operate(frame, OPERATORS[type(node.op)], evaluate(node.left, frame), evaluate(node.right, frame))


@evaluate.register
def _unary(node: ast.UnaryOp, frame: Frame) -> Value:
    operand = evaluate(node.operand, frame)
    if isinstance(node.op, ast.Not):
        return python_number(~truth(frame, operand))
    return operate(frame, OPERATORS[type(node.op)], operand)


def condition(node: ast.expr, frame: Frame) -> Expr:
    """The truth of an expression. `and` and `or` then need no value, whose type might differ by operand."""
    if not isinstance(node, ast.BoolOp):
        return truth(frame, evaluate(node, frame))
    result = condition(node.values[0], frame)
    for operand in node.values[1:]:
        stops_at = isinstance(node.op, ast.Or)
        further = functools.partial(lambda operand: python_number(condition(operand, frame)), operand)
        result = truth(frame, frame.flow.choose(~result if stops_at else result, further, lambda: stops_at))  # noqa: B023
    return result


@evaluate.register
def _boolean(node: ast.BoolOp, frame: Frame) -> Value:
    def from_operand(position: int) -> Value:
        value = evaluate(node.values[position], frame)
        if position == len(node.values) - 1:
            return value
        goes_on = truth(frame, value) if isinstance(node.op, ast.And) else ~truth(frame, value)
        return frame.flow.choose(goes_on, lambda: from_operand(position + 1), lambda: value)

    return from_operand(0)


@evaluate.register
def _conditional(node: ast.IfExp, frame: Frame) -> Value:
    test = condition(node.test, frame)
    return frame.flow.choose(test, lambda: evaluate(node.body, frame), lambda: evaluate(node.orelse, frame))


def _is(frame: Frame, first: Value, second: Value) -> bool:
    if isinstance(first, External) and isinstance(second, External):
        return frame.inputs.are_same(first, second)

    def is_singleton(value: Value) -> bool:
        return value is None or value is ... or isinstance(value, type | bool)

    may_be_bool = any(isinstance(value, Scalar) and value.type is bool for value in (first, second))
    if not (is_singleton(first) or is_singleton(second)) or (may_be_bool and first is not None is not second):
        raise Refusal("`is` between these values runs in Python", array_work=False)
    return first is second


def _contains(frame: Frame, item: Value, container: Value) -> Value:
    if containers.is_dict(container) and is_static(item):
        return item in containers.entries(frame, container)
    container = containers.opened(frame, container)
    if is_static(item) and is_static(container):
        with as_the_program_would():
            return item in container
    if not isinstance(container, tuple | list):
        raise Refusal("`in` runs in Python here", array_work=protocols.holds_arrays(container))
    return python_number(
        functools.reduce(operator.or_, (_equal_sequences(frame, [item], [o]) for o in container), FALSE)
    )


@evaluate.register
def _compare(node: ast.Compare, frame: Frame) -> Value:
    def from_link(position: int, left: Value) -> Value:
        link, right = node.ops[position], evaluate(node.comparators[position], frame)
        if type(link) in OPERATORS:
            result = operate(frame, OPERATORS[type(link)], left, right)
        else:
            test = functools.partial(_is if isinstance(link, ast.Is | ast.IsNot) else _contains, frame)
            holds = truth(frame, frame.flow.dispatch(test, left, right))
            result = python_number(holds if isinstance(link, ast.Is | ast.In) else ~holds)
        if position == len(node.ops) - 1:
            return result
        return frame.flow.choose(truth(frame, result), lambda: from_link(position + 1, right), lambda: result)

    return from_link(0, evaluate(node.left, frame))


def _spread(nodes: list[ast.expr], frame: Frame) -> list[Value]:
    values = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += containers.unrolled(frame, evaluate(node.value, frame))
        else:
            values.append(evaluate(node, frame))
    return values


@evaluate.register
def _tuple(node: ast.Tuple, frame: Frame) -> Value:
    return tuple(_spread(node.elts, frame))


@evaluate.register
def _list(node: ast.List, frame: Frame) -> Value:
    return LocalList(_spread(node.elts, frame))


def _as_key(key: Value) -> Value:
    if not is_static(key) or isinstance(key, slice):
        raise Refusal("a dict with keys known only at run time is made in Python", array_work=False)
    return key


@evaluate.register
def _dict(node: ast.Dict, frame: Frame) -> Value:
    result = LocalDict()
    for key, value in zip(node.keys, node.values):
        if key is None:
            result.update(containers.entries(frame, evaluate(value, frame)))
        else:
            result.update([(_as_key(evaluate(key, frame)), evaluate(value, frame))])
    return result


@evaluate.register
def _list_comprehension(node: ast.ListComp, frame: Frame) -> Value:
    return LocalList(comprehensions.listed(node.elt, node.generators, frame))


@evaluate.register
def _dict_comprehension(node: ast.DictComp, frame: Frame) -> Value:
    pairs = comprehensions.listed(ast.Tuple([node.key, node.value], ast.Load()), node.generators, frame)
    return LocalDict((_as_key(key), value) for key, value in pairs)


def unpack(target: ast.expr, value: Value, frame: Frame, bind: Any) -> None:
    """Assigns a value to a target; `bind` takes the plain names."""
    match target:
        case ast.Name(name):
            bind(name, value)
        case ast.Tuple(parts) | ast.List(parts):
            star = next((k for k, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
            count = len(parts) if star is None else None
            values = list(frame.flow.dispatch(lambda whole: tuple(containers.unrolled(frame, whole, count)), value))
            if star is not None:
                stop = len(values) - (len(parts) - star - 1)
                if stop < star:
                    raise Refusal("there are too few values to unpack", array_work=False)
                values[star:stop] = [LocalList(values[star:stop])]
            for part, item in zip(parts, values):
                unpack(part.value if isinstance(part, ast.Starred) else part, item, frame, bind)
        case ast.Subscript(owner, key):
            with_key(frame, containers.set_item, evaluate(owner, frame), evaluate(key, frame), value)
        case ast.Attribute(owner, name):
            attributes.set_attribute(frame, evaluate(owner, frame), name, value)


def close_over(definition: ast.FunctionDef, arguments: ast.arguments, frame: Frame) -> Closure:
    if frame.comprehensions:
        raise Refusal("a function defined in a comprehension is made in Python", array_work=False)
    defaults = tuple(evaluate(default, frame) for default in arguments.defaults)
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults)
    return Closure(definition, frame, defaults, {name.arg: evaluate(node, frame) for name, node in pairs if node})


@evaluate.register
def _lambda(node: ast.Lambda, frame: Frame) -> Value:
    return close_over(lambda_definition(node), node.args, frame)


def _format(value: Any, conversion: int, specification: str) -> str:
    return format(
        {-1: lambda same: same, ord("s"): str, ord("r"): repr, ord("a"): ascii}[conversion](value), specification
    )


def message(node: ast.expr, frame: Frame) -> Value:
    """Text for an error or for `print`, which Python formats."""
    match node:
        case ast.JoinedStr(parts):
            return Deferred("".join, (tuple(message(part, frame) for part in parts),))
        case ast.FormattedValue(value, conversion, specification):
            layout = "" if specification is None else message(specification, frame)
            return Deferred(_format, (evaluate(value, frame), conversion, layout))
    return evaluate(node, frame)


@evaluate.register
def _call(node: ast.Call, frame: Frame) -> Value:
    if not isinstance(node.func, ast.Attribute):
        function = evaluate(node.func, frame)
        match node:
            case ast.Call(_, [ast.GeneratorExp(element, generators)], []) if function is sum:
                return comprehensions.running_sum(element, generators, frame, 0)
        return calls.call(frame, function, *_arguments(node, frame, function))
    owner, name = evaluate(node.func.value, frame), node.func.attr
    if not isinstance(owner, Either):
        return calls.call(frame, attributes.get_attribute(frame, owner, name), *_arguments(node, frame, None))
    args, options = _arguments(node, frame, None)
    return frame.flow.dispatch(
        lambda one: calls.call(frame, attributes.get_attribute(frame, one, name), args, options), owner
    )


def _arguments(node: ast.Call, frame: Frame, function: Value) -> tuple[tuple[Value, ...], dict[str, Value]]:
    match node.args:
        case [ast.GeneratorExp(element, generators)] if any(function is whole for whole in (min, max, tuple, list)):
            args: tuple[Value, ...] = (comprehensions.listed(element, generators, frame),)
        case _ if function is print and not any(isinstance(arg, ast.Starred) for arg in node.args):
            args = tuple(message(arg, frame) for arg in node.args)
        case _:
            args = tuple(_spread(node.args, frame))
    options: dict[str, Value] = {}
    for keyword in node.keywords:
        value = evaluate(keyword.value, frame)
        given = containers.entries(frame, value) if keyword.arg is None else {keyword.arg: value}
        if given.keys() & options.keys():
            raise Refusal("a keyword is given twice", array_work=False)
        options.update(given)
    return args, options
