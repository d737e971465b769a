"""Weave the calls of sites into a lifted function.

Python has no `goto`, so the statements that a site ran are skipped by counting `$action` down. Statement
number 7 of a block becomes:

    if not $action:
        if $open[7] and $quiet <= 7:
            $action, $payload = $sites[7]($function, a, b)
            if $action == RETIRE: $action = $retire(7, $payload)  # gives PYTHON, which is 0
            if not $action: $quiet = 7 + $payload
        if not $action:
            <the statement>
    if $action > 0:
        $action -= 1
        if not $action: b, c = $payload

and a negative `$action` (return, break or continue) falls through to the end of the block, which acts on
it. No statement runs while `$action` is set, so one variable serves all blocks.

A loop that has not run yet is written twice, and `$trips` moves it from the woven form to the original:

    $loop7 = $trips(7, <iterable>)
    for x in $loop7[0]: <woven body>
    else:
        for x in $loop7[1]: <original body>
"""

import ast
import itertools
from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple, TypeGuard

from plait.source.bindings import Bindings
from plait.source.lifting import Lifted, is_temporary, span, temporaries_read
from plait.source.liveness import Liveness
from plait.source.names import certainly_bound
from plait.source.protocol import BREAK, CONTINUE, RETIRE, RETURN, in_order
from plait.source.trees import blocks_of, replaced, with_blocks

PLUMBING = ("$function", "$open", "$sites", "$retire", "$callee", "$trips", "$unbound", "$visible")
"""The free variables that woven code needs."""

_LOAD, _STORE = ast.Load(), ast.Store()


class Place(NamedTuple):
    block: Sequence[ast.stmt]
    offset: int
    in_loop: bool


class _Plan(NamedTuple):
    is_open: Sequence[bool]
    doubled: Set[int]


class Weaver:
    """Numbers the sites of a function, consecutively within each block, then its calls, and writes its body."""

    def __init__(self, lifted: Lifted) -> None:
        self.liveness = Liveness(lifted.definition)
        self.places: list[Place] = []
        self._lifted = lifted
        self._bindings = Bindings(lifted.definition)
        self._temporaries = sorted(filter(is_temporary, self.liveness.locals))
        self._releasable = self.liveness.locals.difference(self.liveness.captured, self._temporaries)
        self._numbers: dict[ast.stmt, int] = {}
        self._number(lifted.definition.body, in_loop=False)
        self._calls = {call: number for number, call in enumerate(sorted(lifted.python_calls), len(self.places))}
        self.count = len(self.places) + len(self._calls)
        self.inside_loop = {
            self._numbers[loop.body[0]]: self._numbers_in(loop) for loop in self._numbers if self._may_be_doubled(loop)
        }
        """The sites and calls of each loop that can be written twice, by the number of its first site."""

    def _may_be_doubled(self, loop: ast.stmt) -> TypeGuard[ast.For | ast.While]:
        if not isinstance(loop, ast.For | ast.While) or loop.orelse or self.liveness.reads_frame:
            return False
        return not any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(loop))

    def _numbers_in(self, loop: ast.stmt) -> frozenset[int]:
        nodes = list(ast.walk(loop))[1:]
        calls = (self._calls.get(span(node)) for node in nodes if isinstance(node, ast.Call))
        sites = (self._numbers.get(node) for node in nodes if isinstance(node, ast.stmt))
        return frozenset(number for number in (*calls, *sites) if number is not None)

    def _number(self, block: Sequence[ast.stmt], in_loop: bool) -> None:
        for offset, statement in enumerate(block):
            self._numbers[statement] = len(self.places)
            self.places.append(Place(block, offset, in_loop))
        for statement in block:
            for owner, field in blocks_of(statement):
                # An `except*` clause may not return, break or continue, so it has no sites.
                if not (isinstance(statement, ast.TryStar) and isinstance(owner, ast.ExceptHandler)):
                    is_loop_body = isinstance(owner, ast.For | ast.While) and field == "body"
                    self._number(getattr(owner, field), in_loop or is_loop_body)

    def weave(self, is_open: Sequence[bool], in_use: Set[int]) -> ast.FunctionDef:
        """The function with the sites and calls that are still open."""
        definition = self._lifted.definition
        doubled = {first for first in self.inside_loop if is_open[first] and first not in in_use}
        body = self._block(definition.body, _Plan(is_open, doubled), depth=0)
        return replaced(definition, body=[_Writer(definition.body[0]).assign(["$action"], 0), *body])

    def _block(self, block: Sequence[ast.stmt], plan: _Plan, depth: int) -> list[ast.stmt]:
        def has_site(statement: ast.stmt) -> bool:
            return statement in self._numbers and plan.is_open[self._numbers[statement]]

        result: list[ast.stmt] = []
        skipping = False  # whether an earlier site of this block may have run this statement
        for original, members in itertools.groupby(block, self._lifted.originals.__getitem__):
            group = list(members)
            if not skipping and not any(map(has_site, group)):
                result += self._python(original, group[-1], plan, depth)
                continue
            for statement in group:
                write = _Writer(statement)
                run = self._python(statement, statement, plan, depth)
                if has_site(statement):
                    if not skipping:
                        result.append(write.assign([f"$quiet{depth}"], 0))
                    skipping = True
                    run = [self._ask(statement, f"$quiet{depth}"), write.when(write.no_action(), run)]
                result += [write.when(write.no_action(), run), self._land(statement)] if skipping else run
        return [*result, self._leave(block)] if skipping else result

    def _python(self, shown: ast.stmt, lifted: ast.stmt, plan: _Plan, depth: int) -> list[ast.stmt]:
        """Run `shown`, which is the lifted statement or its original, with the lifted one's blocks."""
        write = _Writer(shown)
        blocks = [self._block(getattr(*block), plan, depth + 1) for block in blocks_of(lifted)]
        statement = self._with_plumbed_calls(with_blocks(shown, [[] for _ in blocks]), plan, write)
        if isinstance(shown, ast.Try | ast.TryStar | ast.With):
            # An exception abandons a statement halfway, with its temporaries still set.
            loops = [f"$loop{first}" for first in sorted(plan.doubled & self._numbers_in(lifted))]
            abandoned = write.release([*self._temporaries, *loops])
            if isinstance(shown, ast.With):
                return [with_blocks(statement, blocks), *abandoned]
            blocks[1:] = [[*abandoned, *block] if block else block for block in blocks[1:]]
        spent = temporaries_read(shown)
        if blocks:
            statement = with_blocks(statement, [[*write.release(spent), *block] for block in blocks])
            if isinstance(lifted, ast.For | ast.While) and self._numbers[lifted.body[0]] in plan.doubled:
                return self._doubled(statement, lifted, write.release(spent))
            return [statement]
        return [statement, *write.release(name for name in spent if name not in self.liveness.after(lifted))]

    def _doubled(self, woven: Any, lifted: ast.For | ast.While, release: list[ast.stmt]) -> list[ast.stmt]:
        write, first, original = _Writer(lifted), self._numbers[lifted.body[0]], self._lifted.originals[lifted]
        name = f"$loop{first}"
        if isinstance(woven, ast.For):
            start = write.call(write.value("$trips"), [first, woven.iter])
            loop = replaced(woven, iter=write.item(name, 0), orelse=[replaced(original, iter=write.item(name, 1))])
        else:
            start = write.call(write.value("$trips"), [first])
            test = write.when(ast.UnaryOp(ast.Not(), woven.test, **write.at), [ast.Break(**write.at)])
            trip = ast.Name("$trip", _STORE, **write.at)
            loop = ast.For(trip, write.item(name, 0), [test, *woven.body], [original], **write.at)
        return [write.assign([name], start), *release, loop, *write.release([name])]

    def _with_plumbed_calls(self, node: Any, plan: _Plan, write: "_Writer") -> Any:
        """Offer callees for wrapping, and hide the plumbing from `locals()`."""
        if isinstance(node, list):
            return [self._with_plumbed_calls(item, plan, write) for item in node]
        if not isinstance(node, ast.AST) or not node._fields or isinstance(node, ast.Name | ast.Constant):
            return node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda | ast.GeneratorExp):
            return node
        node = replaced(
            node, **{field: self._with_plumbed_calls(part, plan, write) for field, part in ast.iter_fields(node)}
        )
        match node:
            case ast.Call(func=ast.Name(id="locals" | "vars" | "dir"), args=[]) if self.liveness.reads_frame:
                return write.call(write.value("$visible"), [node])
            case ast.Call() if (number := self._calls.get(span(node))) is not None and plan.is_open[number]:
                near = _Writer(node.func)
                offered = near.call(write.value("$callee"), [number, node.func])
                if all(isinstance(part, ast.Name | ast.Attribute | ast.Load) for part in ast.walk(node.func)):
                    offered = ast.IfExp(near.item("$open", number), offered, node.func, **near.at)
                return replaced(node, func=offered)
        return node

    def _ask(self, statement: ast.stmt, quiet: str) -> ast.stmt:
        write, number = _Writer(statement), self._numbers[statement]
        names = in_order(self.liveness.before(statement))
        doubtful = [name for name in names if name not in self._bindings.before[statement]]
        copies = {name: f"$copy{index}" for index, name in enumerate(doubtful)}
        call = write.call(write.item("$sites", number), ["$function", *(copies.get(name, name) for name in names)])
        python = write.assign([quiet], ast.BinOp(write.value(number), ast.Add(), write.value("$payload"), **write.at))
        retire = write.assign(["$action"], write.call(write.value("$retire"), [number, "$payload"]))
        declined = write.when(write.compare("$action", ast.Eq(), RETIRE), [retire])
        body = [
            *(write.copy_if_bound(name, copy) for name, copy in copies.items()),
            write.unpack(["$action", "$payload"], call),
            *write.release(copies.values()),
            declined,
            write.when(write.no_action(), [python]),
        ]
        if consumed := write.release(filter(is_temporary, names)):
            body.append(write.when(write.value("$action"), consumed))
        tests = [write.item("$open", number), write.compare(quiet, ast.LtE(), number)]
        return write.when(ast.BoolOp(ast.And(), tests, **write.at), body)

    def _land(self, statement: ast.stmt) -> ast.stmt:
        """Count off a statement that a site ran, and take the site's values if it was the last."""
        write = _Writer(statement)
        # A name that the site rebound may be dead by now, and then its old value must not linger.
        rebound = certainly_bound(statement)
        if isinstance(statement, ast.Delete):
            rebound = [target.id for target in statement.targets if isinstance(target, ast.Name)]
        stale = [name for name in rebound if name in self._releasable]
        count = ast.AugAssign(ast.Name("$action", _STORE, **write.at), ast.Sub(), write.value(1), **write.at)
        receive = write.receive(self.liveness.after(statement), self._bindings.after[statement])
        body = [*write.release(stale), count, write.when(write.no_action(), receive)]
        return write.when(write.compare("$action", ast.Gt(), 0), body)

    def _leave(self, block: Sequence[ast.stmt]) -> ast.stmt:
        last = block[-1]
        write = _Writer(last)
        jumps: list[tuple[int, list[ast.stmt]]] = [(RETURN, [ast.Return(write.value("$payload"), **write.at)])]
        if self.places[self._numbers[last]].in_loop:
            on_break, on_continue = self.liveness.on_break(last), self.liveness.on_continue(last)
            jumps.append((BREAK, [*write.receive(on_break, frozenset()), ast.Break(**write.at)]))
            jumps.append((CONTINUE, [*write.receive(on_continue, frozenset()), ast.Continue(**write.at)]))
        # `$action` is cleared first because a `finally` block may run on the way out.
        cases: list[ast.stmt] = [
            write.when(write.compare("$action", ast.Eq(), action), [write.assign(["$action"], 0), *jump])
            for action, jump in jumps
        ]
        return write.when(write.value("$action"), cases)


Operand = ast.expr | str | int | None


class _Writer:
    """Builds plumbing at the location of one node. A string operand is a name; any other is a constant."""

    def __init__(self, node: ast.stmt | ast.expr) -> None:
        is_compound = hasattr(node, "body") or isinstance(node, ast.Match)
        self.at: dict[str, Any] = {
            "lineno": node.lineno,
            "col_offset": node.col_offset,
            "end_lineno": node.lineno if is_compound else node.end_lineno,
            "end_col_offset": node.col_offset if is_compound else node.end_col_offset,
        }

    def value(self, operand: Operand) -> ast.expr:
        if isinstance(operand, str):
            return ast.Name(operand, _LOAD, **self.at)
        return operand if isinstance(operand, ast.expr) else ast.Constant(operand, **self.at)

    def no_action(self) -> ast.expr:
        return ast.UnaryOp(ast.Not(), self.value("$action"), **self.at)

    def item(self, name: str, index: int) -> ast.expr:
        return ast.Subscript(self.value(name), self.value(index), _LOAD, **self.at)

    def compare(self, left: Operand, operator: ast.cmpop, right: Operand) -> ast.expr:
        return ast.Compare(self.value(left), [operator], [self.value(right)], **self.at)

    def call(self, callee: ast.expr, arguments: Sequence[Operand]) -> ast.expr:
        return ast.Call(callee, list(map(self.value, arguments)), [], **self.at)

    def when(self, test: ast.expr, body: list[ast.stmt], otherwise: Sequence[ast.stmt] = ()) -> ast.stmt:
        return ast.If(test, body, list(otherwise), **self.at)

    def assign(self, names: Iterable[str], value: Operand) -> ast.stmt:
        return ast.Assign([ast.Name(name, _STORE, **self.at) for name in names], self.value(value), **self.at)

    def unpack(self, names: Iterable[str], value: Operand) -> ast.stmt:
        targets = ast.Tuple([ast.Name(name, _STORE, **self.at) for name in names], _STORE, **self.at)
        return ast.Assign([targets], self.value(value), **self.at)

    def release(self, names: Iterable[str]) -> list[ast.stmt]:
        names = list(names)
        return [self.assign(names, None)] if names else []

    def copy_if_bound(self, name: str, copy: str) -> ast.stmt:
        handler = ast.ExceptHandler(None, None, [self.assign([copy], "$unbound")], **self.at)
        return ast.Try([self.assign([copy], name)], [handler], [], [], **self.at)

    def receive(self, live: frozenset[str], bound: frozenset[str]) -> list[ast.stmt]:
        """Bind the live names from the payload; those not known to be bound may be told to unbind."""
        result = [self.unpack(in_order(live), "$payload"), self.assign(["$payload"], None)]
        for name in in_order(live - bound):
            unbind = ast.Delete([ast.Name(name, ast.Del(), **self.at)], **self.at)
            result.append(self.when(self.compare(name, ast.Is(), "$unbound"), [unbind]))
        return result
