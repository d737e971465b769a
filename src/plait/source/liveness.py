"""Which locals of a function may still be read, at each of its statements.

The analysis walks the tree backwards, with sets of names held as bits. Every transfer function has the
form `reads | (live & ~bound)`, so one trial pass over a loop finds its fixed point, and the cost is the
size of the function times the depth of its loops.
"""

import ast
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plait.source.names import Usage, assigned_names, certainly_bound, target_names
from plait.source.trees import lambda_definition, parameters_of

__all__ = ["Liveness", "assigned_names", "lambda_definition"]


class _Exits(NamedTuple):
    """What is live when control leaves a statement other than by falling through."""

    on_exception: int = 0
    on_return: int = 0
    on_break: int = 0
    on_continue: int = 0

    def including(self, live: int) -> "_Exits":
        return _Exits(*(names | live for names in self))


class Liveness:
    """Answers for the statements of one definition, which are known by identity."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        usage = Usage(definition.body)
        parameters = [parameter.arg for parameter in parameters_of(definition.args)]
        self.locals = frozenset(usage.writes.union(parameters) - usage.globals - usage.nonlocals)
        self.captured = self.locals & usage.captures
        self.reads_frame = bool(usage.frame_readers - self.locals)
        """Whether the function may look at all its locals, through `locals()`, `eval` and the like."""

        self._names = sorted(self.locals)
        self._bits = {name: 1 << index for index, name in enumerate(self._names)}
        self._read_by_super = self._mask(parameters[:1])
        self._always = self._mask(self.locals if self.reads_frame else self.captured)
        self._read_masks: dict[ast.AST, int] = {}
        self._sets: dict[int, frozenset[str]] = {}
        self._facts: dict[ast.stmt, tuple[int, int, _Exits]] = {}
        self._heads: dict[ast.stmt, int] = {}
        self._block(definition.body, 0, _Exits(), final=True)

    def before(self, statement: ast.stmt) -> frozenset[str]:
        return self._set(self._facts[statement][0] | self._always)

    def after(self, statement: ast.stmt) -> frozenset[str]:
        """Live on falling through."""
        return self._set(self._facts[statement][1] | self._always)

    def loop_head(self, loop: ast.For | ast.While) -> frozenset[str]:
        """Live at the top of each trip, before the target is bound or the test runs."""
        return self._set(self._heads[loop] | self._always)

    def on_break(self, statement: ast.stmt) -> frozenset[str]:
        """Live at a `break` that stood in the statement's place."""
        return self._set(self._facts[statement][2].on_break | self._always)

    def on_continue(self, statement: ast.stmt) -> frozenset[str]:
        """Live at a `continue` that stood in the statement's place."""
        return self._set(self._facts[statement][2].on_continue | self._always)

    def on_exception(self, statement: ast.stmt) -> frozenset[str]:
        """What the function itself may go on to read if the statement raises; closures made earlier do not count."""
        return self._set(self._facts[statement][2].on_exception)

    def _mask(self, names: Iterable[str]) -> int:
        mask = 0
        for name in names:
            mask |= self._bits.get(name, 0)
        return mask

    def _set(self, mask: int) -> frozenset[str]:
        if mask not in self._sets:
            names, rest = [], mask
            while rest:
                index = rest.bit_length() - 1
                names.append(self._names[index])
                rest ^= 1 << index
            self._sets[mask] = frozenset(names)
        return self._sets[mask]

    def _reads(self, node: ast.AST | None) -> int:
        if node is None:
            return 0
        if node not in self._read_masks:
            usage = Usage([node])
            mask = self._mask(usage.reads | usage.captures)
            if "super" in usage.reads:
                mask |= self._read_by_super
            self._read_masks[node] = self._always if usage.frame_readers - self.locals else mask
        return self._read_masks[node]

    def _block(self, statements: Sequence[ast.stmt], live: int, exits: _Exits, final: bool) -> int:
        """What is live on entry. A trial pass (not `final`) gets that right but records nothing."""
        for statement in reversed(statements):
            before = self._statement(statement, live, exits, final) | exits.on_exception
            if final:
                self._facts[statement] = before, live, exits
            live = before
        return live

    def _statement(self, statement: ast.stmt, after: int, exits: _Exits, final: bool) -> int:
        match statement:
            case ast.Return():
                return self._reads(statement) | exits.on_return
            case ast.Raise():
                return self._reads(statement)
            case ast.Break():
                return exits.on_break
            case ast.Continue():
                return exits.on_continue
            case ast.If():
                body = self._block(statement.body, after, exits, final)
                return self._reads(statement.test) | body | self._block(statement.orelse, after, exits, final)
            case ast.For() | ast.While():
                return self._loop(statement, after, exits, final)
            case ast.With():
                return self._with(statement, after, exits, final)
            case ast.Try() | ast.TryStar():
                return self._try(statement, after, exits, final)
            case ast.Match():
                return self._match(statement, after, exits, final)
        return self._reads(statement) | (after & ~self._mask(certainly_bound(statement)))

    def _bind(self, target: ast.expr | None, live: int) -> int:
        return self._reads(target) | (live & ~self._mask(target_names(target)))

    def _loop(self, loop: ast.For | ast.While, after: int, exits: _Exits, final: bool) -> int:
        head = self._block(loop.orelse, after, exits, final)
        if isinstance(loop, ast.While):
            is_endless = isinstance(loop.test, ast.Constant) and loop.test.value
            head = 0 if is_endless else head | self._reads(loop.test)
        trip = self._block(loop.body, 0, exits._replace(on_break=after, on_continue=0), final=False)
        head |= exits.on_exception | (self._bind(loop.target, trip) if isinstance(loop, ast.For) else trip)
        if final:
            self._heads[loop] = head
            self._block(loop.body, head, exits._replace(on_break=after, on_continue=head), final)
        return head | self._reads(loop.iter) if isinstance(loop, ast.For) else head

    def _with(self, statement: ast.With, after: int, exits: _Exits, final: bool) -> int:
        # `__exit__` may swallow an exception, and may raise one however the body is left.
        swallowed = after | exits.on_exception
        live = self._block(statement.body, swallowed, exits.including(swallowed), final)
        for item in reversed(statement.items):
            # Binding a plain name cannot fail, but unpacking can, and is already guarded by its own manager.
            live = self._bind(item.optional_vars, live)
            if item is not statement.items[0] or not isinstance(item.optional_vars, ast.Name):
                live |= swallowed
            live |= self._reads(item.context_expr)
        return live

    def _try(self, statement: ast.Try | ast.TryStar, after: int, exits: _Exits, final: bool) -> int:
        if statement.finalbody:
            # Every way out runs the cleanup. Ignoring what it binds saves a pass for each of them.
            cleanup = self._block(statement.finalbody, 0, exits, final=False)
            if final:
                onward = after | exits.on_exception | exits.on_return | exits.on_break | exits.on_continue
                self._block(statement.finalbody, onward, exits, final)
            after, exits = after | cleanup, exits.including(cleanup)
        raised = exits.on_exception
        for handler in reversed(statement.handlers):
            if isinstance(statement, ast.TryStar):  # later handlers run too, however this one ends
                live = self._block(handler.body, after | raised, exits.including(raised), final)
            else:
                live = self._block(handler.body, after, exits, final)
            raised |= self._reads(handler.type) | (live & ~self._bits.get(handler.name or "", 0))
        completed = self._block(statement.orelse, after, exits, final)
        return self._block(statement.body, completed, exits._replace(on_exception=raised), final)

    def _match(self, statement: ast.Match, after: int, exits: _Exits, final: bool) -> int:
        live = after
        for case in reversed(statement.cases):
            matched = self._reads(case.guard) | self._block(case.body, after, exits, final)
            live |= self._reads(case.pattern) | (matched & ~self._mask(assigned_names([case.pattern])))
        return live | self._reads(statement.subject)
