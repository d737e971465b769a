"""The decorator. A call tries the compiled variants in turn, and only a miss reaches the compiler."""

from __future__ import annotations

import functools
import inspect
import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast, overload

from plait.driver.state import MISS, CacheInfo, Statistics, compiler_lock, current_errstate, quiet_errstate

if TYPE_CHECKING:
    from plait.driver.regions import FunctionRegions

Parameters = ParamSpec("Parameters")
Result_co = TypeVar("Result_co", covariant=True)
Binder = Callable[[types.FunctionType, tuple[Any, ...], dict[str, Any]], tuple[Any, ...]]


class Jitted(Protocol[Parameters, Result_co]):
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result_co: ...

    def __get__(self, instance: Any, owner: Any = None) -> Any: ...

    def cache_info(self) -> CacheInfo:
        """How many variants were compiled, and how many were loaded from the disk cache."""


def binder_for(function: types.FunctionType) -> tuple[Binder, tuple[str, ...]]:
    """A function from a call's arguments to the values of the parameters, and their names. Python does the binding."""
    code = function.__code__
    stars = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + (code.co_flags & stars).bit_count()]
    placeholders = "".join(f"p{number}, " for number in range(len(names)))
    template = eval(f"lambda {placeholders}: ({placeholders})").__code__
    collecting = template.replace(
        co_argcount=code.co_argcount, co_posonlyargcount=code.co_posonlyargcount, co_varnames=names,
        co_kwonlyargcount=code.co_kwonlyargcount, co_flags=template.co_flags | (code.co_flags & stars),
        co_name=code.co_name, co_qualname=code.co_qualname,
    )  # fmt: skip

    def bind(function: types.FunctionType, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
        collect = types.FunctionType(collecting, {}, None, function.__defaults__)
        collect.__kwdefaults__ = function.__kwdefaults__
        return collect(*args, **options)  # type: ignore[no-any-return]

    return bind, names


def _wrap(function: types.FunctionType, strict: bool) -> Callable[..., Any]:
    statistics = Statistics()
    regions: FunctionRegions | None = None
    variants: list[Callable[..., Any]] = []
    code, arity = None, -1

    def first_call() -> FunctionRegions:
        nonlocal regions, variants, code, arity
        from plait.driver.regions import FunctionRegions, Session

        with compiler_lock():
            if regions is None or function.__code__ is not code:  # reloaders replace the code of a live function
                regions = FunctionRegions(Session(strict, statistics), function)
                variants, code = regions.variants, function.__code__
                arity = code.co_argcount if code.co_argcount == len(regions.names) else -1
            return regions

    def jitted(*args: Any, **options: Any) -> Any:
        if regions is None or function.__code__ is not code:
            return first_call().call(function, *args, **options)
        if current_errstate() is quiet_errstate[0]:
            values = args if len(args) == arity and not options else regions.bind(function, args, options)
            for variant in variants:
                result = variant(function, values)
                if type(result) is not object:
                    return result
                if result is not MISS:
                    return regions.finish(result, function, args, options)
        return regions.call(function, *args, **options)

    functools.update_wrapper(jitted, function)
    jitted.cache_info = lambda: CacheInfo(statistics.compiles, statistics.disk_hits)  # type: ignore[attr-defined]
    return jitted


WRAPPER_CODE = _wrap(cast(types.FunctionType, lambda: None), strict=False).__code__


def plain_function(function: Any) -> Any:
    """The function that `jit` was given."""
    return function.__wrapped__ if getattr(function, "__code__", None) is WRAPPER_CODE else function


def as_python_function(function: Any) -> types.FunctionType:
    """Any other callable, such as a bound method or a partial, is compiled as a call of it."""
    function = plain_function(function)
    if isinstance(function, types.FunctionType):
        return function
    if not callable(function) or isinstance(function, classmethod | staticmethod):
        raise TypeError(f"plait needs a function, not {type(function).__name__}; put `jit` below other decorators")

    def call(*args: Any, **options: Any) -> Any:
        return function(*args, **options)

    return cast(types.FunctionType, functools.update_wrapper(call, function))


@overload
def jit(
    fn: Callable[Parameters, Result_co], *, strict: bool = ..., device: str | None = ...
) -> Jitted[Parameters, Result_co]: ...
@overload
def jit(
    fn: None = ..., *, strict: bool = ..., device: str | None = ...
) -> Callable[[Callable[Parameters, Result_co]], Jitted[Parameters, Result_co]]: ...
def jit(fn: Any = None, *, strict: bool = False, device: str | None = None) -> Any:
    """Compiles a NumPy or SciPy function on its first call. The result does what `fn` does, only faster.

    What cannot be compiled runs in Python, between compiled parts. With `strict`, array work or a loop that would do
    so raises `CompileError` instead. `device` must be None or "cpu".
    """
    if device not in (None, "cpu"):
        raise ValueError(f"unknown device {device!r}: plait runs on 'cpu'")
    if fn is None:
        return functools.partial(jit, strict=strict, device=device)
    function = as_python_function(fn)
    if os.environ.get("PLAIT_DISABLE", "0") in ("", "0"):
        return _wrap(function, strict)
    uncompiled = functools.wraps(function)(lambda *args, **options: function(*args, **options))
    uncompiled.cache_info = lambda: CacheInfo(0, 0)  # type: ignore[attr-defined]
    return uncompiled
