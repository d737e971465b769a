"""Run a function in a real Python frame, while sites take over runs of its statements.

`lifting` isolates the calls, `weaving` writes the code, and `protocol` says how a site answers. This module holds the
state: the sites made so far, and which of them have retired for each kind of call.
"""

import ast
import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from plait.source.bindings import closed_over
from plait.source.errors import SourceUnavailable
from plait.source.lifting import is_temporary, lift
from plait.source.protocol import PYTHON, RETIRE, UNBOUND, Position, Site, in_order
from plait.source.recompile import compile_like
from plait.source.weaving import PLUMBING, Weaver

# How long code that has shown no work stays woven, in case a path not yet taken has some.
_TRIAL_CALLS = 32
_TRIAL_TRIPS = 128
_TRIAL_CALLEES = 8


@contextlib.contextmanager
def _within_nesting_limits(code: CodeType) -> Iterator[None]:
    try:
        yield
    except (RecursionError, SyntaxError):  # CPython limits the nesting of blocks, and the plumbing adds one
        raise SourceUnavailable(f"{code.co_qualname} is nested too deeply to split; divide it into functions") from None


class Sites:
    """The sites of one code object, made on demand. It keeps neither that code object nor any function alive."""

    def __init__(
        self, function: FunctionType, definition: ast.FunctionDef, make_site: Callable[[Position], Site]
    ) -> None:
        self.template = function.__code__.replace()
        with _within_nesting_limits(self.template):
            lifted = lift(definition, function)
            self.weaver = Weaver(lifted)
        self._closed_over = closed_over(lifted.definition, self.weaver.liveness.captured)
        self._make_site = make_site
        self._made: dict[int, Site] = {}

    def __getitem__(self, number: int) -> Site:
        return self._made.get(number) or self._made.setdefault(number, self._make_site(self._position(number)))

    def _position(self, number: int) -> Position:
        block, offset, in_loop = self.weaver.places[number]
        statement, liveness = block[offset], self.weaver.liveness
        return Position(
            statements=tuple(block[offset:]),
            liveness=liveness,
            names=in_order(liveness.before(statement)),
            names_on_break=in_order(liveness.on_break(statement)) if in_loop else None,
            names_on_continue=in_order(liveness.on_continue(statement)) if in_loop else None,
            in_loop=in_loop,
            exposed=liveness.on_exception(statement).union(self._closed_over.get(statement, ())),
        )

    def visible(self, names: Any) -> Any:
        """The result of `locals()` or `dir()` as the original would see it."""
        if isinstance(names, list):
            return [name for name in names if not (isinstance(name, str) and is_temporary(name))]
        if not isinstance(names, dict) or "$action" not in names:
            return names
        code = self.template
        order = [*code.co_varnames, *code.co_cellvars, *code.co_freevars, *names]
        return {name: names[name] for name in order if name in names and not is_temporary(name)}


class SplitFunction:
    """The rewritten code for one kind of call. Sites and calls that turn out to do nothing for it leave the code."""

    def __init__(
        self, sites: Sites, wrap_callee: Callable[[Any, bool], Any], lock: contextlib.AbstractContextManager[Any]
    ) -> None:
        self._lock = lock  # compiling swaps the process's warning filters, which two threads must not do at once
        self._all, self._weaver, self._wrap_callee = sites, sites.weaver, wrap_callee
        self._open = [True] * self._weaver.count
        self._sites: list[Site] = [functools.partial(self._first_visit, k) for k in range(len(self._weaver.places))]
        self._in_use: set[int] = set()
        self._offers = [0] * self._weaver.count
        self._idle_offers = [0] * self._weaver.count  # in a row
        self._loop_entries: Counter[int] = Counter()
        self._is_outdated = False
        self._calls = self._patience = self._binds_to_wait = 0
        plumbing = {
            "$open": self._open,
            "$sites": self._sites,
            "$retire": self._retire,
            "$callee": self._callee,
            "$trips": self._trips,
            "$unbound": UNBOUND,
            "$visible": sites.visible,
        }
        self._cells = {name: CellType(value) for name, value in plumbing.items()}
        with _within_nesting_limits(sites.template):
            self._generate()

    @property
    def idle(self) -> bool:
        """Whether the original is as good: nothing reached is in use, and what is left has had its chance."""
        return not self._in_use and (self._calls >= _TRIAL_CALLS or True not in self._open)

    def bind(self, function: FunctionType) -> FunctionType:
        """The rewritten function, over the globals, closure and defaults that this one has now."""
        if self._is_outdated:
            self._regenerate_when_due()
        self._calls += 1
        code, closure, own = self._woven
        if own:
            cells = [*closure]
            for place, source in own:
                cells[place] = CellType(function) if source is None else function.__closure__[source]  # type: ignore[index]
            closure = tuple(cells)
        bound = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
        bound.__kwdefaults__ = function.__kwdefaults__
        return bound

    def _generate(self) -> None:
        template = self._all.template
        code = compile_like(self._weaver.weave(tuple(self._open), self._in_use), template, extra_free_names=PLUMBING)
        free = {name: position for position, name in enumerate(template.co_freevars)}
        closure: tuple[Any, ...] = tuple(map(self._cells.get, code.co_freevars))
        own = [(place, free.get(name)) for place, name in enumerate(code.co_freevars) if name not in self._cells]
        self._woven = code, closure, own

    def _regenerate_when_due(self) -> None:
        """Wait longer each time, so that sites which retire one by one do not cost a compilation each."""
        self._binds_to_wait -= 1
        if self._binds_to_wait < 0:
            self._is_outdated = False
            self._binds_to_wait = self._patience = 2 * self._patience + 1
            with self._lock, contextlib.suppress(RecursionError):  # on a nearly full stack, the old code still works
                self._generate()

    def _first_visit(self, number: int, *arguments: Any) -> tuple[int, Any]:
        site = self._all[number]
        answer = site(*arguments)
        if answer[0] != RETIRE:
            self._sites[number] = site
            self._in_use.add(number)
        return answer

    def _retire(self, first: int, count: int) -> int:
        """A site that has been of use stays, whatever it says about other values."""
        block, offset, _ = self._weaver.places[first]
        for number in range(first, first + min(count, len(block) - offset)) if first not in self._in_use else ():
            self._close(number)
        return PYTHON

    def _close(self, number: int) -> None:
        self._open[number], self._is_outdated = False, True
        self._in_use.discard(number)

    def _callee(self, number: int, callee: Any) -> Any:
        kind, wrapped, on_trial = type(callee), callee, self._offers[number] < _TRIAL_CALLEES
        self._offers[number] += 1
        if kind is FunctionType or (kind is MethodType and type(callee.__func__) is FunctionType):
            wrapped = self._wrap_callee(callee, on_trial)
        elif type(getattr(kind, "__call__", None)) is FunctionType:  # noqa: B004
            method = callee.__call__
            if type(method) is MethodType and (offered := self._wrap_callee(method, on_trial)) is not method:
                wrapped = offered
        self._in_use.add(number)
        self._idle_offers[number] = idle = self._idle_offers[number] + 1 if wrapped is callee else 0
        if idle >= _TRIAL_CALLEES:
            self._close(number)
        return wrapped

    def _trips(self, first: int, iterable: Iterable[Any] = itertools.repeat(None)) -> tuple[Any, Any]:
        """The items for a loop's woven form, and the rest, for its original once nothing inside is of use.

        This lets a long loop shed its plumbing during the very first call.
        """
        inside = self._weaver.inside_loop[first]
        self._loop_entries[first] += 1
        if self._loop_entries[first] > _TRIAL_TRIPS:
            return ((), iterable) if self._in_use.isdisjoint(inside) else (iterable, ())
        rest = itertools.chain(iterable)  # which, once exhausted, never asks the iterator again

        def woven() -> Iterator[Iterable[Any]]:
            yield itertools.islice(rest, _TRIAL_TRIPS)
            if not self._in_use.isdisjoint(inside):
                yield rest

        return itertools.chain.from_iterable(woven()), rest
