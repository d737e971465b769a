"""Facts that flow forwards through a function: which locals are certainly bound, and which have closures."""

import ast
from collections.abc import Sequence

from plait.source.names import Usage, assigned_names, certainly_bound, target_names
from plait.source.trees import blocks_of, parameters_of


class Bindings:
    """Definite assignment, for each statement of one definition."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        self.before: dict[ast.stmt, frozenset[str]] = {}
        self.after: dict[ast.stmt, frozenset[str]] = {}
        # A closure may delete a captured name at any time.
        self._volatile: set[str] = set()
        self._deletes_any = False
        for node in ast.walk(definition):
            if isinstance(node, ast.Nonlocal):
                self._volatile.update(node.names)
            self._deletes_any |= isinstance(node, ast.Delete | ast.ExceptHandler)
        if not self._deletes_any:
            self._volatile.clear()
        self._block(definition.body, frozenset(parameter.arg for parameter in parameters_of(definition.args)))

    def _block(self, statements: Sequence[ast.stmt], bound: frozenset[str]) -> frozenset[str]:
        for statement in statements:
            self.before[statement] = bound = bound - self._volatile if self._volatile else bound
            self.after[statement] = bound = self._statement(statement, bound) - self._volatile
        return bound

    def _statement(self, statement: ast.stmt, bound: frozenset[str]) -> frozenset[str]:
        if isinstance(statement, ast.If):
            return self._block(statement.body, bound) & self._block(statement.orelse, bound)
        # Whatever path control takes through the statement, these stay bound.
        kept = bound - Usage([statement]).deletes if self._deletes_any else bound
        for owner, field in blocks_of(statement):
            entry = kept
            if isinstance(owner, ast.For) and field == "body":
                entry = kept.union(target_names(owner.target))
            elif isinstance(owner, ast.With):
                entry = kept.union(*(target_names(item.optional_vars) for item in owner.items))
            elif isinstance(owner, ast.ExceptHandler) and owner.name:
                entry = kept | {owner.name}
            elif isinstance(owner, ast.match_case):
                entry = kept | assigned_names([owner.pattern])
            self._block(getattr(owner, field), entry)
        return kept.union(certainly_bound(statement))


def closed_over(definition: ast.FunctionDef, captured: frozenset[str]) -> dict[ast.stmt, frozenset[str]]:
    """For each statement, the captured names whose closure may exist before it. Empty if nothing is captured."""
    result: dict[ast.stmt, frozenset[str]] = {}

    def visit(statements: Sequence[ast.stmt], seen: frozenset[str]) -> frozenset[str]:
        for statement in statements:
            result[statement] = seen
            blocks = list(blocks_of(statement))
            if isinstance(statement, ast.If):
                seen |= captured & Usage([statement.test]).captures
            elif isinstance(statement, ast.With):
                seen |= captured & Usage(statement.items).captures
            elif isinstance(statement, ast.Try | ast.TryStar):
                seen |= captured & Usage(handler.type for handler in statement.handlers).captures
            else:  # in a loop, a closure made on one trip exists on the next
                seen |= captured & Usage([statement]).captures
            for owner, field in blocks:
                seen = visit(getattr(owner, field), seen)
        return seen

    if captured:
        visit(definition.body, frozenset())
    return result
