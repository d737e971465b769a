"""Run a function in a real Python frame, while sites take over runs of its statements.

`lifting` isolates the calls, `weaving` writes the code, and `protocol` says how a site answers. This module
holds the state that all calls share: the sites made so far, and which of them have retired.
"""

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from plait.source.bindings import closed_over
from plait.source.errors import SourceUnavailable
from plait.source.lifting import is_temporary, lift
from plait.source.protocol import PYTHON, UNBOUND, Position, Site, in_order
from plait.source.recompile import compile_like
from plait.source.trees import blocks_of
from plait.source.weaving import PLUMBING, Weaver

MOST_STATEMENTS = 2000
"""Splitting costs about a millisecond a statement, which a longer function is unlikely to earn back."""


class SplitFunction:
    """The rewritten form of one code object. It keeps neither that code object nor any function alive."""

    def __init__(
        self,
        function: FunctionType,
        definition: ast.FunctionDef,
        make_site: Callable[[Position], Site],
        wrap_callee: Callable[[Any], Any],
    ) -> None:
        self._template = function.__code__.replace()
        name = self._template.co_qualname
        if _count_statements(definition.body) > MOST_STATEMENTS:
            raise SourceUnavailable(f"{name} has more than {MOST_STATEMENTS} statements; divide it into functions")
        self._make_site = make_site
        self._wrap_callee = wrap_callee
        try:
            lifted = lift(definition, function)
            self._weaver = Weaver(lifted)
            self._open = [True] * len(self._weaver.places)
            self._code = self._generate()
        except (RecursionError, SyntaxError):  # CPython limits the nesting of blocks, and the plumbing adds one
            raise SourceUnavailable(f"{name} is nested too deeply to split; divide it into functions") from None
        self._closed_over = closed_over(lifted.definition, self._weaver.liveness.captured)
        self._sites: list[Site] = [functools.partial(self._first_visit, number) for number in range(len(self._open))]
        self._in_use: set[int] = set()
        self._started = self._wrapped_any = self._is_outdated = False
        self._patience = self._binds_to_wait = 0
        plumbing = {
            "$open": self._open,
            "$sites": self._sites,
            "$retire": self._retire,
            "$callee": self._callee,
            "$unbound": UNBOUND,
            "$visible": self._visible,
        }
        self._cells = {name: CellType(value) for name, value in plumbing.items()}

    @property
    def idle(self) -> bool:
        """Whether it has run, every site reached has retired and no callee was wrapped: the original is as good."""
        return self._started and not self._in_use and not self._wrapped_any

    def bind(self, function: FunctionType) -> FunctionType:
        """The rewritten function, over the globals, closure and defaults that this one has now."""
        if self._is_outdated:
            self._regenerate_when_due()
        code = self._code
        cells = {"$function": CellType(function), **self._cells}
        if function.__closure__:
            cells.update(zip(self._template.co_freevars, function.__closure__))
        closure = tuple(map(cells.__getitem__, code.co_freevars))
        bound = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
        bound.__kwdefaults__ = function.__kwdefaults__
        bound.__qualname__ = function.__qualname__
        return bound

    def _generate(self) -> CodeType:
        return compile_like(self._weaver.weave(tuple(self._open)), self._template, extra_free_names=PLUMBING)

    def _regenerate_when_due(self) -> None:
        """Wait longer each time, so that sites which retire one by one do not cost a compilation each."""
        self._binds_to_wait -= 1
        if self._binds_to_wait < 0:
            self._is_outdated = False
            self._binds_to_wait = self._patience = 2 * self._patience + 1
            with contextlib.suppress(RecursionError):  # the caller's stack is nearly full; the old code still works
                self._code = self._generate()

    def _first_visit(self, number: int, *arguments: Any) -> tuple[int, Any]:
        site = self._sites[number] = self._make_site(self._position(number))
        self._in_use.add(number)
        self._started = True
        return site(*arguments)

    def _position(self, number: int) -> Position:
        block, offset, in_loop = self._weaver.places[number]
        statement, liveness = block[offset], self._weaver.liveness
        return Position(
            statements=tuple(block[offset:]),
            liveness=liveness,
            names=in_order(liveness.before(statement)),
            names_on_break=in_order(liveness.on_break(statement)) if in_loop else None,
            names_on_continue=in_order(liveness.on_continue(statement)) if in_loop else None,
            in_loop=in_loop,
            exposed=liveness.on_exception(statement).union(self._closed_over.get(statement, ())),
        )

    def _retire(self, first: int, count: int) -> int:
        block, offset, _ = self._weaver.places[first]
        for number in range(first, first + min(count, len(block) - offset)):
            self._open[number] = False
            self._sites[number] = _retired
            self._in_use.discard(number)
        self._is_outdated = True
        return PYTHON

    def _callee(self, callee: Any) -> Any:
        kind = type(callee)
        if kind is FunctionType or (kind is MethodType and type(callee.__func__) is FunctionType):
            wrapped = self._wrap_callee(callee)
            if wrapped is not callee:
                self._wrapped_any = True
            return wrapped
        return callee

    def _visible(self, names: Any) -> Any:
        """The result of `locals()` or `dir()` as the original would see it."""
        if isinstance(names, list):
            return [name for name in names if not (isinstance(name, str) and is_temporary(name))]
        if not isinstance(names, dict) or "$action" not in names:
            return names
        code = self._template
        order = [*code.co_varnames, *code.co_cellvars, *code.co_freevars, *names]
        return {name: names[name] for name in order if name in names and not is_temporary(name)}


def _retired(*arguments: Any) -> tuple[int, int]:
    """Answers a thread that found the site open just before another retired it."""
    return PYTHON, 1


def _count_statements(block: Sequence[ast.stmt]) -> int:
    pending, count = list(block), 0
    while pending:
        count += 1
        for owner, field in blocks_of(pending.pop()):
            pending += getattr(owner, field)
    return count
