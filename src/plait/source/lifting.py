"""Give each call a statement of its own, so that the work on either side of it can be compiled without it.

    return np.sort(x * 2)[::2] * 3      becomes      $0 = x * 2
                                                     $1 = np.sort($0)
                                                     return $1[::2] * 3

Everything is evaluated in Python's order, with two exceptions that keep callees recognisable: a method is
looked up after its arguments, and so is a global function, class or module (`np.linalg.svd`). Each
temporary is read within the statements made from the same original, so their names are reused.
"""

import ast
import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

from plait.source.bindings import Bindings
from plait.source.liveness import Liveness
from plait.source.names import Usage, target_names
from plait.source.trees import blocks_of, replaced, with_blocks

_MISSING = object()


def is_temporary(name: str) -> bool:
    """Whether the rewriting made this name. No program can spell one."""
    return name.startswith("$")


@dataclass(frozen=True)
class Lifted:
    definition: ast.FunctionDef
    originals: Mapping[ast.stmt, ast.stmt]
    """The statement that each lifted one came from."""
    python_calls: frozenset[tuple[int | None, ...]]
    """The spans of the lifted calls whose callee may be written in Python."""


def span(node: ast.expr) -> tuple[int | None, ...]:
    """Identifies an expression across rewritings, which copy nodes but keep their locations."""
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def lift(definition: ast.FunctionDef, function: FunctionType) -> Lifted:
    """`function` is consulted only to see which of its globals are modules and callables."""
    lifter = _Lifter(definition, function)
    lifted = replaced(definition, body=lifter.block(definition.body, in_for=False))
    return Lifted(lifted, lifter.originals, frozenset(lifter.python_calls))


def _operands(node: ast.AST) -> list[ast.expr]:
    """The parts that are always evaluated before the node does anything itself, in order."""
    parts: list[ast.expr | None]
    match node:
        case ast.BinOp():
            parts = [node.left, node.right]
        case ast.UnaryOp():
            parts = [node.operand]
        case ast.Subscript():
            parts = [node.value, node.slice]
        case ast.Slice():
            parts = [node.lower, node.upper, node.step]
        case ast.Attribute() | ast.NamedExpr() | ast.Starred() | ast.FormattedValue():
            parts = [node.value]
        case ast.Compare():
            parts = [node.left, node.comparators[0]]
        case ast.BoolOp():
            parts = [node.values[0]]
        case ast.IfExp():
            parts = [node.test]
        case ast.JoinedStr():
            parts = [*node.values]
        case ast.Tuple() | ast.List() | ast.Set():
            parts = [*_until_unpacking([(item, isinstance(item, ast.Starred)) for item in node.elts])]
        case ast.Dict():
            entries = [
                (part, key is None) for key, value in zip(node.keys, node.values) for part in (key, value) if part
            ]
            parts = [*_until_unpacking(entries)]
        case ast.Call():
            arguments = [(argument, isinstance(argument, ast.Starred)) for argument in node.args]
            parts = [*_until_unpacking(arguments + [(keyword.value, not keyword.arg) for keyword in node.keywords])]
        case _:
            parts = []
    return [part for part in parts if part is not None]


def _until_unpacking(items: Sequence[tuple[ast.expr, bool]]) -> list[ast.expr]:
    """Unpacking runs arbitrary code, so nothing that follows it may be moved ahead of it."""
    count = next((index + 1 for index, (_, unpacks) in enumerate(items) if unpacks), len(items))
    return [item for item, _ in items[:count]]


def _substituted(node: Any, changes: Mapping[ast.expr, ast.expr]) -> Any:
    """The node with some of its operands exchanged."""

    def changed(part: Any) -> Any:
        if isinstance(part, list):
            return [changed(item) for item in part]
        if isinstance(part, ast.keyword):
            return replaced(part, value=changed(part.value))
        return changes.get(part, part) if isinstance(part, ast.expr) else part

    return replaced(node, **{field: changed(part) for field, part in ast.iter_fields(node)}) if changes else node


def _has_call(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) or any(map(_has_call, _operands(node)))


def _is_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.operand, ast.Constant) and isinstance(node.operand.value, int | float)
    return isinstance(node, ast.Constant) or (isinstance(node, ast.Tuple) and all(map(_is_constant, node.elts)))


class _Lifter:
    def __init__(self, definition: ast.FunctionDef, function: FunctionType) -> None:
        self.originals: dict[ast.stmt, ast.stmt] = {}
        self.python_calls: set[tuple[int | None, ...]] = set()
        liveness = Liveness(definition)
        self._reads_frame = liveness.reads_frame
        self._globals = function.__globals__
        self._bound = Bindings(definition).before
        self._variables = {*liveness.locals, *function.__code__.co_freevars}
        self._rebindable = set(function.__code__.co_freevars)
        """Names that a call may rebind, besides globals."""
        for node in ast.walk(definition):
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._rebindable.update(node.names)
            elif isinstance(node, ast.NamedExpr):
                self._rebindable.add(node.target.id)
        # The state of the statement being lifted:
        self._stable: frozenset[str] = frozenset()
        self._prelude: list[ast.stmt] = []

    def block(self, statements: Sequence[ast.stmt], in_for: bool) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            self._stable, self._prelude = self._bound[statement], []
            # `eval` and `locals()` would see the temporaries.
            last = statement if self._reads_frame else self._statement(statement, in_for)
            group = self._prelude
            inner = in_for or isinstance(last, ast.For)
            group.append(with_blocks(last, [self.block(getattr(*block), inner) for block in blocks_of(last)]))
            self.originals.update(dict.fromkeys(group, statement))
            result += group
        return result

    def _statement(self, statement: ast.stmt, in_for: bool) -> ast.stmt:
        match statement:
            case ast.Expr(value=value) | ast.Return(value=ast.expr() as value):
                return replaced(statement, value=self._within(value))
            case ast.Assign():
                return self._assignment(statement)
            case ast.AnnAssign(value=ast.expr() as value):
                return self._assignment(ast.copy_location(ast.Assign([statement.target], value), statement))
            case ast.AugAssign():
                return self._update(statement, in_for)
            case ast.If():
                return replaced(statement, test=self._lift_calls(statement.test))
            case ast.For():
                return replaced(statement, iter=self._lift_calls(statement.iter))
        return statement

    def _assignment(self, statement: ast.Assign) -> ast.stmt:
        targets, value = statement.targets, statement.value
        if not any(isinstance(part, ast.Attribute | ast.Subscript) for target in targets for part in ast.walk(target)):
            return replaced(statement, value=self._within(value))
        if isinstance(targets[0], ast.Attribute | ast.Subscript) and _has_call(targets[0]):
            value = self._pin(self._within(value))
            return replaced(statement, value=value, targets=[self._within(targets[0]), *targets[1:]])
        if isinstance(value, ast.Tuple) and not target_names(targets[0]) and isinstance(targets[0], ast.Tuple):
            return replaced(statement, value=self._with_operands(value, make_simple=True))
        return replaced(statement, value=self._simple(value))

    def _update(self, statement: ast.AugAssign, in_for: bool) -> ast.stmt:
        target, value = statement.target, statement.value
        if isinstance(target, ast.Name) and self._is_stable(target):
            return replaced(statement, value=self._lift_calls(value))
        if isinstance(target, ast.Subscript) and in_for:
            # The loop may be parallel, where a separate load and store would turn a safe update into a race.
            for call in ast.walk(value):
                if isinstance(call, ast.Call):
                    self._note_callee(call)
            return statement
        if not _has_call(value) and not (isinstance(target, ast.Attribute) and not self._is_simple(value)):
            return replaced(statement, target=self._within(target))
        # Python reads the target before it evaluates the value, and a call may change the target.
        place = _substituted(target, {part: self._pin(self._within(part)) for part in _operands(target)})
        current = self._temporary(replaced(place, ctx=ast.Load()))
        update = replaced(statement, target=replaced(current, ctx=ast.Store()), value=self._lift_calls(value))
        self._prelude.append(update)
        return ast.copy_location(ast.Assign([place], replaced(current)), statement)

    def _lift_calls(self, node: ast.expr) -> ast.expr:
        """An expression free of the calls that it always makes."""
        node = self._within(node)
        return self._temporary(node) if isinstance(node, ast.Call) else node

    def _simple(self, node: ast.expr) -> ast.expr:
        """A name or a constant, where nothing else is evaluated between here and its use."""
        if isinstance(node, ast.Starred):
            return replaced(node, value=self._simple(node.value))
        return node if self._is_simple(node) else self._temporary(self._within(node))

    def _within(self, node: ast.expr) -> ast.expr:
        """Lift the calls inside the node, which stays in place even if it is a call."""
        if not isinstance(node, ast.Call):
            return self._with_operands(node, make_simple=False)
        self._note_callee(node)
        callee = node.func
        arguments_move = not all(map(self._is_simple, _operands(node)))
        if not self._is_fixed(callee):
            if isinstance(callee, ast.Attribute):
                receiver = self._within(callee.value)
                if not self._is_fixed(receiver) and (arguments_move or not _is_dotted(receiver)):
                    receiver = self._pin(receiver)
                callee = replaced(callee, value=receiver)
            elif arguments_move or not isinstance(callee, ast.Name):
                callee = self._pin(self._within(callee))
        return replaced(self._with_operands(node, make_simple=True), func=callee)

    def _note_callee(self, call: ast.Call) -> None:
        """Calls of builtins and library routines are left alone, so that Python loops keep their speed."""
        known = self._global_value(call.func)
        if known is _MISSING or isinstance(known, FunctionType | MethodType):
            self.python_calls.add(span(call))

    def _with_operands(self, node: ast.expr, make_simple: bool) -> ast.expr:
        """Lift from the last operand that needs it, and pin those before it so that they keep their turn."""
        operands = _operands(node)
        while operands and (self._is_simple(operands[-1]) if make_simple else not _has_call(operands[-1])):
            operands.pop()
        changes = {operand: self._pin(self._within(operand)) for operand in operands[:-1]}
        if operands:
            changes[operands[-1]] = self._simple(operands[-1]) if make_simple else self._lift_calls(operands[-1])
        result: ast.expr = _substituted(node, changes)
        return result

    def _pin(self, node: ast.expr) -> ast.expr:
        """Evaluate the node now, unless evaluating it later is the same."""
        if _is_constant(node) or self._is_stable(node) or self._is_fixed(node):
            return node
        if isinstance(node, ast.FormattedValue):
            text = self._temporary(ast.copy_location(ast.JoinedStr([node]), node))
            return ast.copy_location(ast.FormattedValue(text, -1, None), node)
        parts = _operands(node)
        is_index = isinstance(node, ast.Tuple) and any(isinstance(part, ast.Slice) for part in parts)
        if isinstance(node, ast.Slice) or (is_index and not isinstance(parts[-1], ast.Starred)):
            pinned: ast.expr = _substituted(node, {part: self._pin(part) for part in parts})
            return pinned
        return self._temporary(node)

    def _temporary(self, value: ast.expr) -> ast.Name:
        name = ast.copy_location(ast.Name(f"${len(self._prelude)}", ast.Load()), value)
        self._prelude.append(ast.copy_location(ast.Assign([replaced(name, ctx=ast.Store())], value), value))
        return name

    def _is_simple(self, node: ast.expr) -> bool:
        """Whether lifting the node would expose no work. A lambda or a generator does its work later."""
        if isinstance(node, ast.Starred):
            return self._is_simple(node.value)
        return isinstance(node, ast.Name | ast.Lambda | ast.GeneratorExp) or _is_constant(node) or self._is_fixed(node)

    def _is_stable(self, node: ast.expr) -> bool:
        """Whether the node is a bound local that nothing in the statement can rebind."""
        if not isinstance(node, ast.Name):
            return False
        return is_temporary(node.id) or (node.id in self._stable and node.id not in self._rebindable)

    def _is_fixed(self, node: ast.expr) -> bool:
        """Whether the node names a global module or callable, which we trust a statement not to rebind midway."""
        value = self._global_value(node)
        if value is _MISSING and isinstance(node, ast.Attribute):  # modules load some attributes on first use
            owner = self._global_value(node.value)
            return isinstance(owner, ModuleType) and "__getattr__" in vars(owner)
        return isinstance(value, ModuleType) or callable(value)

    def _global_value(self, node: ast.expr) -> object:
        """What a global, or a dotted name through modules, refers to at present. No user code runs."""
        if isinstance(node, ast.Name) and node.id not in self._variables and node.id not in self._rebindable:
            return self._globals.get(node.id, vars(builtins).get(node.id, _MISSING))
        if isinstance(node, ast.Attribute) and isinstance(owner := self._global_value(node.value), ModuleType):
            return vars(owner).get(node.attr, _MISSING)
        return _MISSING


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def temporaries_read(statement: ast.stmt) -> list[str]:
    """The temporaries that the statement reads itself, outside any block that it holds."""
    match statement:
        case ast.If(test=part) | ast.For(iter=part):
            reads = Usage([part]).reads
        case ast.Assign() | ast.AugAssign() | ast.Expr() | ast.Return():
            reads = Usage([statement]).reads
        case _:
            reads = set()
    return sorted(filter(is_temporary, reads))
