"""Keeps the variants of a function and of its sites, and captures a new one when none of them fits a call."""

from __future__ import annotations

import ast
import functools
import types
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from plait import source
from plait.capture.calls import TRANSPARENT_WRAPPERS, is_users_function
from plait.capture.region import Captured, capture_function, capture_site
from plait.driver.jit import WRAPPER_CODE, binder_for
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

SPECIALISED_VARIANTS = 16  # later ones assume nothing about which extents are 1 or small
MOST_VARIANTS = 64  # later calls that fit none run in Python
SPLIT: Any = object()  # a variant's answer: the function has to run as a split function

TRANSPARENT_WRAPPERS.add(WRAPPER_CODE)


@dataclass
class Session:
    """What one jitted function shares with the functions that it calls."""

    strict: bool
    statistics: Statistics
    observe: Callable[[Captured | Uncompiled], None] | None = None
    device: str | None = None
    listen: Callable[[Captured | Uncompiled], None] = lambda _: None  # unlike `observe`, it changes nothing
    callees: weakref.WeakKeyDictionary[types.CodeType, FunctionRegions] = field(
        default_factory=weakref.WeakKeyDictionary
    )

    def report(self, uncompiled: Uncompiled) -> None:
        self.listen(uncompiled)
        if self.observe is not None:
            self.observe(uncompiled)
        elif self.strict:
            raise CompileError(str(uncompiled))

    def wrap_callee(self, callee: Any) -> Any:
        """A function that could not be inlined gets regions of its own."""
        function: Any = callee.__func__ if isinstance(callee, types.MethodType) else callee
        if function.__code__ == WRAPPER_CODE and (self.strict or self.observe):
            function = function.__wrapped__
        if not is_users_function(function):
            return callee
        regions = self.callees.get(function.__code__)
        if regions is None:
            regions = self.callees[function.__code__] = FunctionRegions(self, function, is_callee=True)
        if regions.is_idle:
            return callee
        bound = (callee.__self__,) if isinstance(callee, types.MethodType) else ()
        return functools.partial(regions.call, function, *bound)


class Region:
    """The variants that start at one place."""

    def __init__(self, session: Session, names: tuple[str, ...], line: int) -> None:
        self.session, self.names, self.line = session, names, line
        self.variants: list[Variant] = []
        self.doubts: frozenset[str] = frozenset()  # the kinds of guess about data that have been wrong

    def capture(self, function: types.FunctionType, values: tuple[Any, ...], *, general: bool) -> Captured:
        raise NotImplementedError

    def answer_without_program(self, function: types.FunctionType, captured: Captured) -> Any:
        raise NotImplementedError

    def run(self, function: types.FunctionType, *values: Any) -> Any:
        if current_errstate() is not quiet_errstate[0] and not errstate_is_quiet():
            return UNCOMPILED
        tried = 0
        while True:
            for variant in self.variants[tried:]:
                tried += 1
                result = variant(function, values)
                if result is not MISS:
                    return result
            with compiler_lock():
                if tried == len(self.variants):
                    variant, doubts = self._add_variant(function, values), self.doubts
                    break
        result = variant(function, values)
        if result is MISS and self.doubts != doubts:
            return self.run(function, *values)
        return UNCOMPILED if result is MISS else result

    def _retire(self, position: int, kind: str = "") -> None:
        self.doubts, self.variants[position] = self.doubts | {kind}, lambda *_: MISS

    def _add_variant(self, function: types.FunctionType, values: tuple[Any, ...]) -> Variant:
        session, here = self.session, (function.__code__.co_filename, self.line)
        if len(self.variants) >= MOST_VARIANTS:
            session.report(
                Uncompiled(*here, f"the code has been compiled for {MOST_VARIANTS} kinds of arguments already")
            )
            return _uncompiled
        try:
            captured = self.capture(function, values, general=len(self.variants) >= SPECIALISED_VARIANTS)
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
            warnings.warn(f"{problem}; this code runs uncompiled", RuntimeWarning, stacklevel=2)
            variant = _uncompiled
        self.variants.append(variant)
        return variant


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
        super().__init__(session, names, function.__code__.co_firstlineno)
        self._split: source.SplitFunction | None = None
        self.definition: ast.FunctionDef | None = None
        self._has_program = False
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
        return self.definition is None or (self._split is not None and self._split.idle and not self._has_program)

    def capture(self, function: types.FunctionType, values: tuple[Any, ...], *, general: bool) -> Captured:
        assert self.definition is not None
        captured = capture_function(function, self.definition, self.names, values, general=general, doubts=self.doubts)
        self._has_program |= captured.program is not None
        return captured

    def answer_without_program(self, function: types.FunctionType, captured: Captured) -> Any:
        if captured.refusal is None:
            return UNCOMPILED
        if captured.refusal.array_work and self.session.observe is None:
            self.session.report(_offence(function, captured))
        return SPLIT

    def call(self, function: types.FunctionType, /, *args: Any, **options: Any) -> Any:
        if self.definition is None:
            return function(*args, **options)
        return self.finish(self.run(function, *self.bind(function, args, options)), function, args, options)

    def finish(self, result: Any, function: types.FunctionType, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Runs the call in Python if the variant's answer asks for that."""
        if result is SPLIT and self._split is None and self.definition is not None:
            try:
                self._split = source.SplitFunction(function, self.definition, self._make_site, self.session.wrap_callee)
            except source.SourceUnavailable as error:
                self._give_up(function, error)
        if result is SPLIT and self._split is not None and not self._split.idle:
            return self._split.bind(function)(*args, **options)
        return function(*args, **options) if result is SPLIT or result is UNCOMPILED else result

    def _make_site(self, position: source.Position) -> source.Site:
        return _Site(self.session, position)


class _Site(Region):
    def __init__(self, session: Session, position: source.Position) -> None:
        super().__init__(session, position.names, position.statements[0].lineno)
        self.position = position

    def __call__(self, function: types.FunctionType, *values: Any) -> tuple[int, Any]:
        answer: tuple[int, Any] = self.run(function, *values)
        return (source.PYTHON, len(self.position.statements)) if answer is UNCOMPILED else answer

    def capture(self, function: types.FunctionType, values: tuple[Any, ...], *, general: bool) -> Captured:
        return capture_site(function, self.position, values, general=general, doubts=self.doubts)

    def answer_without_program(self, function: types.FunctionType, captured: Captured) -> Any:
        refusal, statement = captured.refusal, self.position.statements[0]
        if refusal is not None and not refusal.invalid:
            # Blocks and callees have sites of their own, which speak for what is inside them.
            is_loop, is_inner = isinstance(statement, ast.For | ast.While), len(refusal.nesting) > 1
            if is_loop or (not is_inner and (refusal.array_work or captured.wasted)):
                self.session.report(_offence(function, captured))
        may_matter = self.session.strict or self.variants or (refusal is not None and refusal.invalid)
        return source.PYTHON if may_matter else source.RETIRE, captured.count
