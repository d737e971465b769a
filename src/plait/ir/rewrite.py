"""Substitution in expressions and statements. Nodes are rebuilt through the constructors, so they fold again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from plait.ir import index
from plait.ir.bounds import nonnegative
from plait.ir.buffer import Buffer
from plait.ir.expression import (
    BOOL,
    INT64,
    UINT64,
    Expr,
    Terms,
    Variable,
    add_terms,
    apply,
    branch,
    cast,
    constant,
    node,
    polynomial,
    product,
    require,
    select,
    serials,
    terms,
)
from plait.ir.statement import Block, Body, Declare, For, Jump, Let, Statement, Store

_INDEX_RULES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "less": index.less,
    "less_equal": index.less_equal,
    "equal": index.equal,
    "minimum": index.minimum,
    "maximum": index.maximum,
    "quotient": lambda dividend, divisor: index.divide(dividend, divisor)[0],
    "modulus": lambda dividend, divisor: index.divide(dividend, divisor)[1],
}


def _is_unsigned_index(value: Expr) -> bool:
    return value.op == "cast" and value.args[0].dtype == INT64 and value.dtype == UINT64 and nonnegative(value.args[0])


def rebuild(expression: Expr, args: tuple[Expr, ...]) -> Expr:
    """The same operation on other operands."""
    op = expression.op
    if op == "load":
        return node(op, expression.dtype, args, expression.value)
    if op == "sum":
        total: Terms = {(): expression.value[0]}
        for arg, coefficient in zip(args, expression.value[1]):
            add_terms(total, terms(arg), coefficient)
        return index.recombine(polynomial(total))
    if op == "product":
        return product(args)
    if op == "cast":
        return cast(args[0], expression.dtype)
    if op in ("select", "branch"):
        return (select if op == "select" else branch)(*args)
    if op == "require":
        return require(args[0], args[1], expression.value)
    if args[0].dtype == INT64 and op in _INDEX_RULES and not (args[0].buffers or args[1].buffers):
        return _INDEX_RULES[op](*args)
    if op in ("less", "minimum") and all(map(_is_unsigned_index, args)):  # the bounds check of a gather
        return cast(_INDEX_RULES[op](args[0].args[0], args[1].args[0]), expression.dtype)
    if op.endswith("_overflows") and all(arg.is_constant for arg in args):
        left, right = (arg.value for arg in args)
        exact = {"add": left + right, "subtract": left - right, "multiply": left * right}[op.partition("_")[0]]
        return constant(constant(exact).value != exact, BOOL)
    if op in ("bitcast", "libm", "quotient", "modulus"):
        return node(op, expression.dtype, args, expression.value)
    return apply(op, *args)


class Substitution:
    """Replaces variables, all at once, and loads of the buffers in `loads` by what their functions return."""

    def __init__(
        self,
        variables: Mapping[Variable, Expr] | None = None,
        loads: Mapping[Buffer, Callable[..., Expr]] | None = None,
    ) -> None:
        self.variables = {old: new for old, new in (variables or {}).items() if old is not new}
        self.loads = dict(loads or {})
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expression: Expr) -> Expr:
        if self.variables.keys().isdisjoint(expression.variables) and self.loads.keys().isdisjoint(expression.buffers):
            return expression
        if isinstance(expression, Variable):
            return self.variables[expression]
        result = self._done.get(expression)
        if result is None:
            args = tuple([self(arg) for arg in expression.args])
            if expression.op == "load" and expression.value in self.loads:
                result = self.loads[expression.value](*args)
            else:
                result = rebuild(expression, args)
            self._done[expression] = result
        return result


def substitute(expression: Expr, variables: Mapping[Variable, Expr]) -> Expr:
    return Substitution(variables)(expression)


def replacing(known: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """Replaces whole expressions that hold a load, outermost first."""
    done = dict(known)

    def change(expression: Expr) -> Expr:
        if expression.buffers and expression not in done:
            done[expression] = rebuild(expression, tuple(map(change, expression.args)))
        return done.get(expression, expression)

    return change


def map_body(body: Body, change: Callable[[Expr], Expr]) -> Body:
    """Applies `change` to the expressions of every statement, at any depth."""
    return [statement.map_expressions(change).map_blocks(lambda block: map_body(block, change)) for statement in body]


def relocated(body: Body, places: Mapping[Buffer, Callable[..., Expr]]) -> Body:
    """Sends the loads and stores of some buffers to the elements that their functions load."""
    change, result = Substitution(loads=places), Body()
    for each in (old.map_expressions(change).map_blocks(lambda block: relocated(block, places)) for old in body):
        if isinstance(each, Store) and each.buffers[0] in places:
            place = places[each.buffers[0]](*each.indices)
            each = replace(each, buffers=(place.value,), indices=place.args)
        result.append(each)
    return result


class Renaming:
    """Puts one buffer in the place of another in the statements that it is applied to."""

    def __init__(self) -> None:
        self.buffers: dict[Buffer, Buffer] = {}
        self._loads = Substitution()

    def add(self, old: Buffer, new: Buffer) -> None:
        self.buffers[old] = new
        self._loads = Substitution(loads={**self._loads.loads, old: new.load})

    def __call__(self, statement: Statement) -> Statement:
        if not self.buffers:
            return statement
        statement = statement.map_expressions(self._loads).map_buffers(lambda buffer: self.buffers.get(buffer, buffer))
        return statement.map_blocks(lambda block: [self(inner) for inner in block])


class Copier:
    """Copies loop IR with some variables replaced, giving new names to all that the copied statements introduce."""

    def __init__(self, variables: Mapping[Variable, Expr]) -> None:
        self.change = Substitution(variables)
        self.buffers: dict[Buffer, Buffer] = {}
        self.labels: dict[int, int] = {}

    def body(self, body: Body) -> Body:
        return [self.statement(statement) for statement in body]

    def rename(self, variable: Variable) -> Variable:
        lower, upper = (None if end is None else self.change(end) for end in (variable.lower, variable.upper))
        fresh = self.change.variables[variable] = Variable(variable.name, variable.dtype, lower, upper)
        return fresh

    def statement(self, statement: Statement) -> Statement:
        statement = statement.map_expressions(self.change)
        match statement:
            case Declare(old):
                new = self.buffers[old] = Buffer(old.name, old.dtype, [*map(self.change, old.shape)], old.order)
                self.change.loads[old] = new.load
                return replace(statement, buffer=new)
            case Let() | For():
                statement = replace(statement, variable=self.rename(statement.variable))
            case Block(label=label):
                statement = replace(statement, label=self.labels.setdefault(label, next(serials)))
            case Jump(label):
                return replace(statement, label=self.labels.get(label, label))
        return statement.map_buffers(lambda buffer: self.buffers.get(buffer, buffer)).map_blocks(self.body)
