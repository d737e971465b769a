"""Keeps the variants of a function and of its sites, and captures a new one when none of them fits a call."""

from __future__ import annotations

import ast
import functools
import types
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from plait import source
from plait.capture.calls import TRANSPARENT_WRAPPERS, is_users_function
from plait.capture.paths import Path
from plait.capture.region import Captured, capture_function, capture_site
from plait.driver.jit import WRAPPER_CODE, binder_for
from plait.driver.loading import collector_paused
from plait.driver.overhead import guard_cheaply, is_trifling
from plait.driver.state import (
    MISS,
    UNCOMPILED,
    CompileError,
    Statistics,
    Uncompiled,
    compiler_lock,
    current_errstate,
    errstate_is_quiet,
    quiet_errstate,
)
from plait.driver.variants import Variant, build_variant
from plait.runtime import start_building_support, unlocking_after_signals
from plait.source.identity import ByCode, keep_while_alive

SPECIALISED_VARIANTS = 16  # later ones assume nothing about which extents are 1 or small
MOST_VARIANTS = 64  # later calls that fit none run in Python
_EXACT_DECLINES = 4  # later variants without a program look at the kinds of the arguments only
_MOST_TEXTS = 8  # a string that has had more values is no longer compiled in

TRANSPARENT_WRAPPERS.add(WRAPPER_CODE)


@dataclass
class Session:
    """What one jitted function shares with the functions that it calls."""

    strict: bool
    statistics: Statistics
    observe: Callable[[Captured | Uncompiled], None] | None = None
    device: str | None = None
    listen: Callable[[Captured | Uncompiled], None] = lambda _: None  # unlike `observe`, it changes nothing
    callees: ByCode[FunctionRegions | None] = field(default_factory=dict)

    @property
    def is_exacting(self) -> bool:
        """Whether all that can be compiled must be, however little it gains."""
        return self.strict or self.observe is not None or self.device is not None

    def report(self, uncompiled: Uncompiled) -> None:
        self.listen(uncompiled)
        if self.observe is not None:
            self.observe(uncompiled)
        elif self.strict:
            raise CompileError(str(uncompiled))

    def wrap_callee(self, callee: Any, on_trial: bool) -> Any:
        """A function that could not be inlined gets regions of its own, unless they have had nothing to do."""
        function: Any = callee.__func__ if type(callee) is types.MethodType else callee
        if (self.strict or self.observe) and function.__code__ == WRAPPER_CODE:
            function = function.__wrapped__
        try:
            regions, _ = self.callees[id(function.__code__)]
        except KeyError:
            with compiler_lock():
                regions = FunctionRegions(self, function, is_callee=True) if is_users_function(function) else None
            keep_while_alive(self.callees, function.__code__, regions)
        if regions is None or (not on_trial and regions.is_idle):
            return callee
        bound = (callee.__self__,) if type(callee) is types.MethodType else ()
        return functools.partial(regions.call, function, *bound)


class Region:
    """The variants that start at one place."""

    as_original: Any = UNCOMPILED  # the answer that leaves the code to Python this time

    def __init__(self, session: Session, names: tuple[str, ...], line: int, *, repeats: bool) -> None:
        self.session, self.names, self.line = session, names, line
        self.repeats = repeats  # whether Python may come here many times in one call
        self.declines = 0  # how many variants have no program
        self._texts: defaultdict[Path, set[str]] = defaultdict(set)
        self.variants: list[Variant] = []
        self.doubts: frozenset[str] = frozenset()  # the kinds of guess about data that have been wrong

    def capture(self, function: types.FunctionType, values: tuple[Any, ...], *, general: bool) -> Captured:
        raise NotImplementedError

    def answer_without_program(self, function: types.FunctionType, captured: Captured) -> Any:
        raise NotImplementedError

    def run(self, function: types.FunctionType, *values: Any) -> Any:
        if current_errstate() is not quiet_errstate[0] and not errstate_is_quiet():
            return self.as_original
        for variant in self.variants:
            if (result := variant(function, values)) is not MISS:
                return self.as_original if result is UNCOMPILED else result
        result = self._run_new_variant(function, values)
        return self.as_original if result is MISS or result is UNCOMPILED else result

    def _run_new_variant(self, function: types.FunctionType, values: tuple[Any, ...]) -> Any:
        tried = 0  # another thread may have added one that fits
        while True:
            for variant in self.variants[tried:]:
                tried += 1
                result = variant(function, values)
                if result is not MISS:
                    return result
            with compiler_lock(), collector_paused(), unlocking_after_signals():
                if tried == len(self.variants):
                    variant, doubts = self._add_variant(function, values), self.doubts
                    break
        result = variant(function, values)
        return self._run_new_variant(function, values) if result is MISS and self.doubts != doubts else result

    def _retire(self, position: int, kind: str = "") -> None:
        self.doubts, self.variants[position] = self.doubts | {kind}, lambda *_: MISS

    def _add_variant(self, function: types.FunctionType, values: tuple[Any, ...]) -> Variant:
        session, here = self.session, (function.__code__.co_filename, self.line)
        if len(self.variants) >= MOST_VARIANTS:
            session.report(
                Uncompiled(*here, f"the code has been compiled for {MOST_VARIANTS} kinds of arguments already")
            )
            self.variants.append(_uncompiled)
            return _uncompiled
        try:
            start_building_support()
            captured = self.capture(function, values, general=len(self.variants) >= SPECIALISED_VARIANTS)
            if not session.is_exacting:
                self._economise(captured)
            self.declines += captured.program is None
            answer = self.answer_without_program(function, captured) if captured.program is None else None
            if captured.program is not None and session.observe is not None:
                session.observe(captured)
            retire = functools.partial(Region._retire, weakref.proxy(self), len(self.variants))
            variant = build_variant(
                captured,
                self.names,
                answer,
                session.statistics,
                retire,
                session.device,
                lambda reason: session.report(Uncompiled(*here, reason)),
            )
            if captured.program is not None:
                session.listen(captured)
            captured.inputs.release()
        except CompileError:
            raise
        except Exception as error:
            problem = Uncompiled(*here, f"internal error in plait: {type(error).__name__}: {error}")
            if session.strict or session.observe:
                raise CompileError(str(problem)) from error
            session.listen(problem)
            warnings.warn(f"{problem}; this code runs uncompiled", RuntimeWarning, stacklevel=2)
            variant = _uncompiled
        self.variants.append(variant)
        return variant

    def _economise(self, captured: Captured) -> None:
        for guard in captured.inputs.guards.values():
            if guard.test == "equals" and type(guard.expected) is str:
                self._texts[guard.path].add(guard.expected)
                if len(self._texts[guard.path]) >= _MOST_TEXTS:
                    self.doubts |= {repr(guard.path)}
        if captured.program is not None and self.repeats and is_trifling(captured):
            captured.program = None
        if captured.program is None:
            guard_cheaply(captured.inputs, arguments_only=self.declines >= _EXACT_DECLINES)


def _uncompiled(*_: Any) -> Any:
    return UNCOMPILED


def _offence(function: types.FunctionType, captured: Captured) -> Uncompiled:
    refusal = captured.refusal
    assert refusal is not None
    place = refusal.location or (function.__code__.co_filename, function.__code__.co_firstlineno)
    return Uncompiled(*place, refusal.reason)


class FunctionRegions(Region):
    """One code object: compiled whole where it can be, and otherwise split into sites."""

    def __init__(self, session: Session, function: types.FunctionType, *, is_callee: bool = False) -> None:
        self.bind, names = binder_for(function)
        super().__init__(session, names, function.__code__.co_firstlineno, repeats=is_callee)
        self.arity = len(names) if len(names) == function.__code__.co_argcount else -1
        self._sites: source.Sites | None = None
        self._splits: dict[object, source.SplitFunction | None] = {}  # by the answer of the variant that wants it
        self.definition: ast.FunctionDef | None = None
        try:
            self.definition = source.definition_of(function)
        except source.SourceUnavailable as error:
            if not is_callee:
                self._give_up(function, error)

    def _give_up(self, function: types.FunctionType, error: source.SourceUnavailable) -> None:
        self.session.report(Uncompiled(function.__code__.co_filename, self.line, error.reason))
        if self.session.observe is None:
            warnings.warn(f"{function.__qualname__} runs uncompiled: {error.reason}", RuntimeWarning, stacklevel=5)
        self.definition = None

    @property
    def is_idle(self) -> bool:
        """Whether the original function does just what this would."""
        if self.definition is None:
            return True
        if self.session.is_exacting or not 0 < len(self.variants) == self.declines:
            return False
        return all(split is not None and split.idle for split in tuple(self._splits.values()))

    def capture(self, function: types.FunctionType, values: tuple[Any, ...], *, general: bool) -> Captured:
        assert self.definition is not None
        return capture_function(function, self.definition, self.names, values, general=general, doubts=self.doubts)

    def answer_without_program(self, function: types.FunctionType, captured: Captured) -> Any:
        if captured.refusal is None:
            return UNCOMPILED
        if captured.refusal.array_work and self.session.observe is None:
            self.session.report(_offence(function, captured))
        self._splits[answer := object()] = None
        return answer

    def call(self, function: types.FunctionType, /, *args: Any, **options: Any) -> Any:
        if self.definition is None:
            return function(*args, **options)
        values = args if len(args) == self.arity and not options else self.bind(function, args, options)
        result = self.run(function, *values)
        return self.finish(result, function, args, options) if type(result) is object else result

    def finish(self, result: Any, function: types.FunctionType, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Runs the call in Python if the variant's answer asks for that."""
        if result is not UNCOMPILED:
            if result not in self._splits:
                return result
            split = self._splits[result] or self._split(function, result)
            if split is not None and not split.idle:
                function = split.bind(function)
        return function(*args, **options) if options else function(*args)

    def _split(self, function: types.FunctionType, answer: object) -> source.SplitFunction | None:
        with compiler_lock():
            try:
                if self.definition is not None and self._splits[answer] is None:
                    self._sites = self._sites or source.Sites(function, self.definition, self._make_site)
                    self._splits[answer] = source.SplitFunction(self._sites, self.session.wrap_callee, compiler_lock())
            except source.SourceUnavailable as error:
                self._give_up(function, error)
            return self._splits[answer]

    def _make_site(self, position: source.Position) -> source.Site:
        return _Site(self.session, position, repeats=self.repeats or position.in_loop).run


class _Site(Region):
    def __init__(self, session: Session, position: source.Position, *, repeats: bool) -> None:
        super().__init__(session, position.names, position.statements[0].lineno, repeats=repeats)
        self.position, self.as_original = position, (source.PYTHON, len(position.statements))

    def capture(self, function: types.FunctionType, values: tuple[Any, ...], *, general: bool) -> Captured:
        return capture_site(function, self.position, values, general=general, doubts=self.doubts)

    def answer_without_program(self, function: types.FunctionType, captured: Captured) -> Any:
        refusal, statement = captured.refusal, self.position.statements[0]
        if refusal is not None and not refusal.invalid:
            # Blocks and callees have sites of their own, which speak for what is inside them.
            is_loop, is_inner = isinstance(statement, ast.For | ast.While), len(refusal.nesting) > 1
            if is_loop or (not is_inner and (refusal.array_work or captured.wasted)):
                self.session.report(_offence(function, captured))
        may_matter = self.session.is_exacting or (refusal is not None and refusal.invalid)
        return source.PYTHON if may_matter else source.RETIRE, captured.count
