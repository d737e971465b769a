"""Turn the bytecode of a straight-line function back into a syntax tree, for functions without source.

The instructions run on a stack of expressions. The result is compiled again and must give the same
instructions, so a pattern that is misread here is refused and never miscompiled.
"""

import ast
import dis
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from plait.source.errors import SourceUnavailable
from plait.source.recompile import compile_like, fingerprint, signature
from plait.source.trees import at_line, function_definition, replaced

_BINARY: dict[str, type[ast.operator]] = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod, "**": ast.Pow,
    "@": ast.MatMult, "<<": ast.LShift, ">>": ast.RShift, "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor,
}  # fmt: skip
_COMPARISONS: dict[str, type[ast.cmpop]] = {
    "<": ast.Lt, "<=": ast.LtE, "==": ast.Eq, "!=": ast.NotEq, ">": ast.Gt, ">=": ast.GtE,
}  # fmt: skip
_UNARY: dict[str, type[ast.unaryop]] = {
    "UNARY_NEGATIVE": ast.USub, "UNARY_POSITIVE": ast.UAdd, "UNARY_INVERT": ast.Invert, "UNARY_NOT": ast.Not,
}  # fmt: skip
_WITHOUT_MEANING = {"RESUME", "NOP", "EXTENDED_ARG", "PRECALL", "PUSH_NULL", "COPY_FREE_VARS", "MAKE_CELL"}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_CHECK": "LOAD_FAST"}
_PAIRS = {"LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"}


class _Step(NamedTuple):
    operation: str
    argument: Any
    line: int


@dataclass
class _Update:
    """The result of an in-place operator, waiting for its store."""

    operator: ast.operator
    value: ast.expr


@dataclass
class _Element:
    """One value of an unpacking, whose store fills a place in the tuple of targets."""

    targets: list[ast.expr]
    index: int
    starred: bool


def decompile(code: CodeType) -> ast.FunctionDef:
    """The definition of `code`. The reason for a refusal is a clause that completes a longer message."""
    steps = list(_steps(code))
    if code.co_exceptiontable or any("JUMP" in step.operation or step.operation == "FOR_ITER" for step in steps):
        raise SourceUnavailable("its branches, loops or handlers cannot be recovered from bytecode")
    machine = _Machine()
    try:
        for step in steps:
            machine.run(step)
        body = [*_declarations(steps, code), *machine.statements]
        definition = at_line(function_definition(code.co_name, _arguments(code), body), code.co_firstlineno)
        recompiled = compile_like(definition, code)
    except (IndexError, KeyError, AttributeError, TypeError, ValueError, SyntaxError):
        pass  # an idiom that the machine misread left something other than a valid tree
    else:
        if signature(recompiled) == signature(code) and _meaning(list(_steps(recompiled))) == _meaning(steps):
            return definition
    raise SourceUnavailable("its statements cannot be recovered from bytecode")


def _meaning(steps: list[_Step]) -> list[object]:
    return [(step.operation, fingerprint(step.argument)) for step in steps]


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions, free of what depends on line breaks, imports and most of the Python version."""
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        operation, argument = _SYNONYMS.get(instruction.opname, instruction.opname), instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or line
        if operation in _PAIRS:
            first, _, second = operation.partition("FAST_")
            yield _Step(first + "FAST", argument[0], line)
            yield _Step(second, argument[1], line)
        elif operation == "RETURN_CONST":
            yield _Step("LOAD_CONST", argument, line)
            yield _Step("RETURN_VALUE", None, line)
        elif operation == "KW_NAMES":
            yield _Step(operation, code.co_consts[instruction.arg or 0], line)
        elif operation == "BINARY_OP":
            yield _Step(operation, instruction.argrepr, line)
        elif operation == "CALL_INTRINSIC_1":
            yield _Step(instruction.argrepr.removeprefix("INTRINSIC_"), None, line)
        elif operation not in _WITHOUT_MEANING:
            yield _Step(operation, argument, line)


def _arguments(code: CodeType) -> ast.arguments:
    names = (ast.arg(name) for name in code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword_only = [next(names) for _ in range(code.co_kwonlyargcount)]
    return ast.arguments(
        posonlyargs=positional[: code.co_posonlyargcount],
        args=positional[code.co_posonlyargcount :],
        vararg=next(names) if code.co_flags & inspect.CO_VARARGS else None,
        kwonlyargs=keyword_only,
        kw_defaults=[None] * len(keyword_only),
        kwarg=next(names) if code.co_flags & inspect.CO_VARKEYWORDS else None,
        defaults=[],
    )


def _declarations(steps: list[_Step], code: CodeType) -> Iterator[ast.stmt]:
    if names := {step.argument for step in steps if step.operation == "STORE_GLOBAL"}:
        yield ast.Global(sorted(names))
    if names := {step.argument for step in steps if step.operation == "STORE_DEREF"} & set(code.co_freevars):
        yield ast.Nonlocal(sorted(names))


def _constant(value: Any) -> ast.expr:
    return ast.Tuple(list(map(_constant, value)), ast.Load()) if isinstance(value, tuple) else ast.Constant(value)


def _slice(*bounds: ast.expr) -> ast.Slice:
    # An omitted step and a step of None compile differently, so only the first two may be dropped.
    lower, upper = (None if isinstance(bound, ast.Constant) and bound.value is None else bound for bound in bounds[:2])
    return ast.Slice(lower, upper, bounds[2] if len(bounds) == 3 else None)


class _Machine:
    def __init__(self) -> None:
        self.statements: list[ast.stmt] = []
        self._stack: list[Any] = []
        self._ages: dict[ast.expr, int] = {}
        self._stores: dict[ast.expr, list[ast.expr]] = {}
        self._keywords: tuple[str, ...] = ()
        self._line = 0

    def run(self, step: _Step) -> None:
        self._line = step.line
        if (value := self._expression(step.operation, step.argument)) is not None:
            self._ages[value] = len(self._ages)
            self._stack.append(at_line(value, step.line))
        else:
            self._effect(step)

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _place(self, kind: str, name: str, context: ast.expr_context) -> ast.expr:
        """The variable, attribute or item that a load, store or deletion of that kind refers to."""
        if kind == "ATTR":
            return ast.Attribute(self._stack.pop(), name, context)
        if kind == "SUBSCR":
            container, index = self._pop(2)
            return ast.Subscript(container, index, context)
        if kind == "SLICE":
            container, *bounds = self._pop(3)
            return ast.Subscript(container, _slice(*bounds), context)
        return ast.Name(name, context)

    def _expression(self, operation: str, argument: Any) -> ast.expr | None:
        match operation:
            case "LOAD_CONST":
                return _constant(argument)
            case "LOAD_FAST" | "LOAD_GLOBAL" | "LOAD_DEREF" | "LOAD_ATTR" | "BINARY_SUBSCR" | "BINARY_SLICE":
                return self._place(operation.partition("_")[2], argument, ast.Load())
            case "BINARY_OP" if argument in _BINARY:
                left, right = self._pop(2)
                return ast.BinOp(left, _BINARY[argument](), right)
            case "COMPARE_OP":
                return self._comparison(_COMPARISONS[argument]())
            case "IS_OP":
                return self._comparison(ast.IsNot() if argument else ast.Is())
            case "CONTAINS_OP":
                return self._comparison(ast.NotIn() if argument else ast.In())
            case _ if operation in _UNARY:
                return ast.UnaryOp(_UNARY[operation](), self._stack.pop())
            case "BUILD_TUPLE":
                return ast.Tuple(self._pop(argument), ast.Load())
            case "BUILD_LIST":
                return ast.List(self._pop(argument), ast.Load())
            case "LIST_TO_TUPLE":
                return ast.Tuple(self._stack.pop().elts, ast.Load())
            case "BUILD_SLICE":
                return _slice(*self._pop(argument))
            case "BUILD_MAP":
                items = self._pop(2 * argument)
                return ast.Dict(items[::2], items[1::2])
            case "BUILD_CONST_KEY_MAP":
                *values, keys = self._pop(argument + 1)
                return ast.Dict(keys.elts, values)
            case "CALL_KW":
                self._keywords = tuple(name.value for name in self._stack.pop().elts)
                return self._call(argument)
            case "CALL":
                return self._call(argument)
        return None

    def _comparison(self, operator: ast.cmpop) -> ast.expr:
        left, right = self._pop(2)
        return ast.Compare(left, [operator], [right])

    def _call(self, count: int) -> ast.expr:
        names, self._keywords = self._keywords, ()
        keywords = [ast.keyword(name, value) for name, value in zip(names, self._pop(len(names)))]
        callee, *arguments = self._pop(count - len(names) + 1)
        return ast.Call(callee, arguments, keywords)

    def _effect(self, step: _Step) -> None:
        stack, argument = self._stack, step.argument
        match step.operation:
            case "TO_BOOL":
                pass
            case "KW_NAMES":
                self._keywords = argument
            case "COPY":
                stack.append(stack[-argument])
            case "SWAP":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "BINARY_OP":
                stack.append(_Update(_BINARY[argument.removesuffix("=")](), self._pop(2)[1]))
            case "LIST_APPEND":
                item = stack.pop()
                stack[-1].elts.append(item)
            case "LIST_EXTEND":
                items = stack.pop()
                is_literal = isinstance(items, ast.Tuple)
                stack[-1].elts += items.elts if is_literal else [at_line(ast.Starred(items, ast.Load()), step.line)]
            case "UNPACK_SEQUENCE":
                self._unpack(argument, star=None)
            case "UNPACK_EX":
                after, before = divmod(argument, 256)
                self._unpack(before + 1 + after, star=before)
            case "POP_TOP":
                self._emit(ast.Expr(stack.pop()))
            case "RETURN_VALUE":
                self._emit(ast.Return(stack.pop()))
            case operation if operation.startswith("STORE_"):
                self._store(self._place(operation.removeprefix("STORE_"), argument, ast.Store()))
                self._finish_assignment()
            case operation if operation.startswith("DELETE_"):
                self._emit(ast.Delete([self._place(operation.removeprefix("DELETE_"), argument, ast.Del())]))
            case operation:
                raise SourceUnavailable(f"line {step.line} cannot be recovered from bytecode (it uses {operation})")

    def _unpack(self, count: int, star: int | None) -> None:
        targets: list[ast.expr] = [ast.Constant(None)] * count
        self._store(ast.Tuple(targets, ast.Store()))
        self._stack += [_Element(targets, index, index == star) for index in reversed(range(count))]

    def _store(self, target: ast.expr) -> None:
        match self._stack.pop():
            case _Update(operator, value):
                self._emit(ast.AugAssign(target, operator, value))  # type: ignore[arg-type]
            case _Element(targets, index, starred):
                targets[index] = ast.Starred(target, ast.Store()) if starred else target
            case value:
                self._stores.setdefault(value, []).append(target)

    def _finish_assignment(self) -> None:
        """Emit the pending stores. `a, b = x, y` builds no tuple, and may store in either order."""
        if self._stack or not self._stores:
            return
        values = sorted(self._stores, key=self._ages.__getitem__)
        if len(values) == 1:
            self._emit(ast.Assign(self._stores[values[0]], values[0]))
        else:
            targets = ast.Tuple([self._stores[value][0] for value in values], ast.Store())
            self._emit(ast.Assign([targets], ast.Tuple(values, ast.Load())))
        self._stores = {}

    def _emit(self, statement: ast.stmt) -> None:
        lines = [getattr(part, "lineno", self._line) for part in ast.walk(statement)]
        self.statements.append(replaced(at_line(statement, min(lines)), end_lineno=max(lines)))
