"""The decorator. A call tries the compiled variants in turn, and only a miss reaches the compiler."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from plait import runtime
from plait.driver import state
from plait.driver.events import Listener
from plait.driver.state import CacheInfo, Statistics, Uncompiled, compiler_lock

if TYPE_CHECKING:
    from plait.driver.pickling import Sources
    from plait.driver.regions import FunctionRegions, Session

DEVICES = ("cpu", "cuda", "cuda-sim")

Parameters = ParamSpec("Parameters")
Rest = ParamSpec("Rest")
Instance = TypeVar("Instance")
Result_co = TypeVar("Result_co", covariant=True)
Binder = Callable[[types.FunctionType, tuple[Any, ...], dict[str, Any]], tuple[Any, ...]]


class Jitted(Protocol[Parameters, Result_co]):
    """The static type of what `jit` returns. At run time that is an ordinary function."""

    __name__: str
    __qualname__: str
    device: str | None

    @property
    def __wrapped__(self) -> Callable[Parameters, Result_co]: ...

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result_co: ...

    # Checkers do not say whether this is a static or a class method, so only a plain method keeps its parameters.
    @overload
    def __get__(self, instance: None, owner: Any = None, /) -> Jitted[..., Result_co]: ...
    @overload
    def __get__(
        self: Callable[Concatenate[Instance, Rest], Result_co], instance: Instance, owner: Any = None, /
    ) -> Jitted[Rest, Result_co]: ...
    @overload
    def __get__(self, instance: object, owner: Any = None, /) -> Jitted[..., Result_co]: ...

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

    collect = types.FunctionType(collecting, {})

    def bind(function: types.FunctionType, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
        nonlocal collect
        fitting = collect
        if fitting.__defaults__ is not function.__defaults__ or fitting.__kwdefaults__ is not function.__kwdefaults__:
            fitting = types.FunctionType(collecting, {}, None, function.__defaults__)
            fitting.__kwdefaults__, collect = function.__kwdefaults__, fitting
        return fitting(*args, **options)  # type: ignore[no-any-return]

    return bind, names


class Dispatcher:
    """What a jitted function knows, and its slow path. In a pickle it is only its options and the syntax trees."""

    # Python sorts slots by name, and `runtime.bypass_frame` needs the chooser first.
    __slots__ = (
        "choose",
        "chosen_for",
        "code",
        "device",
        "function",
        "owner",
        "regions",
        "session",
        "sources",
        "strict",
    )
    regions: FunctionRegions

    def __init__(self, function: types.FunctionType, strict: bool, device: str | None) -> None:
        self.function, self.strict, self.device = function, strict, device
        self.sources: Sources = []  # what came along, if this is a copy
        self.session: Session | None = None
        self.code: types.CodeType | None = None  # that of the function when `regions` was made
        self.choose: Callable[..., Any] = _miss  # tries the variants, in native code
        self.chosen_for: FunctionRegions | None = None
        self.owner: Callable[[], Any] = lambda: None  # a weak reference to the jitted function

    def finish(self, result: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """For a call that no variant has run. One may have left it to Python without looking at Dask's argument."""
        function = self.function
        if "dask.array.core" in sys.modules and takes_dask_arrays(args, options):
            return call_on_chunks(function, self._session(), args, options)
        if result is not state.MISS:
            return self.regions.finish(result, function, args, options)
        if function.__code__ is not self.code:  # reloaders replace the code of a live function
            self._prepare()
        known = len((regions := self.regions).variants)
        try:
            return regions.call(function, *args, **options)
        finally:
            if len(regions.variants) > known or (known and self.chosen_for is not regions):
                self._choose_natively()

    def cache_info(self) -> CacheInfo:
        statistics = Statistics() if self.session is None else self.session.statistics
        return CacheInfo(statistics.compiles, statistics.disk_hits)

    def _session(self) -> Session:
        with compiler_lock():  # around the imports too, so that no other thread forks in the middle of one
            from plait.driver.regions import Session

            if self.session is None:
                listener = Listener(self.function, statistics := Statistics(), self.device)
                self.session = Session(self.strict, statistics, device=self.device, listen=listener)
            return self.session

    def _prepare(self) -> None:
        with compiler_lock():
            from plait.driver.regions import FunctionRegions

            code = self.function.__code__
            if code is self.code:
                return

            def make() -> FunctionRegions:
                return FunctionRegions(self._session(), self.function)

            if self.sources:
                from plait.driver.pickling import shared_by_copies

                regions = shared_by_copies(self.function, self.sources, (self.strict, self.device), make)
            else:
                regions = make()
            self.choose, self.regions, self.session = _miss, regions, regions.session
            self.code = code  # last, as other threads then go ahead

    def _choose_natively(self) -> None:
        with compiler_lock(), contextlib.suppress(LookupError, OSError, RuntimeError):  # compiling reports these
            regions, code, jitted = self.regions, self.code, self.owner()
            if self.chosen_for is not regions and code is not None:
                self.chosen_for, errstate = regions, (state.ERRSTATE, state.quiet_errstate)
                calls = (regions.arity, regions.bind, regions.variants, state.MISS)
                self.choose = runtime.new_chooser(self.function, code, *calls, *errstate)
            if jitted is not None and not regions.declines:
                runtime.bypass_frame(jitted)

    def __getstate__(self) -> tuple[Any, ...]:
        from plait.driver.pickling import pack_sources

        return self.function, self.strict, self.device, pack_sources(self.function)

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        from plait.driver.pickling import unpack_sources

        Dispatcher.__init__(self, *saved[:-1])
        self.sources = saved[-1]
        unpack_sources(self.sources)


def _miss(*_: Any) -> Any:
    return state.MISS


def takes_dask_arrays(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    array = getattr(sys.modules.get("dask.array.core"), "Array", ())
    for each in (*args, *options.values()) if options else args:
        if isinstance(each, array):
            from plait.chunked import is_traceable

            if is_traceable(each):
                return True
    return False


def call_on_chunks(
    function: types.FunctionType,
    session: Session,
    args: tuple[Any, ...],
    options: dict[str, Any],
    on_stage: Callable[..., object] | None = None,
) -> Any:
    from plait import chunked

    compiler = chunked.Compiler(jit, session.strict, session.device)
    planner = chunked.Planner(function.__name__, compiler, lambda *why: session.report(Uncompiled(*why)), on_stage)
    return chunked.call_lazily(planner, function, args, options)


def wrap(function: types.FunctionType, strict: bool, device: str | None) -> Callable[..., Any]:
    """A real function binds, copies and pickles as the original does."""
    dispatcher = Dispatcher(function, strict, device)

    def jitted(*args: Any, **options: Any) -> Any:
        choose = dispatcher.choose  # Python specialises this, but not the call of an attribute that is no method
        result = choose(args, options)
        return dispatcher.finish(result, args, options) if type(result) is object else result

    dispatcher.owner = weakref.ref(jitted)
    functools.update_wrapper(jitted, function)
    vars(jitted).update(cache_info=dispatcher.cache_info, device=device)
    return jitted


WRAPPER_CODE = wrap(cast(types.FunctionType, lambda: None), False, None).__code__


def plain_function(function: Any) -> Any:
    """The function that `jit` was given. A bound method shows its function's attributes, but must keep its object."""
    is_jitted = isinstance(function, types.FunctionType) and function.__code__ == WRAPPER_CODE
    return function.__wrapped__ if is_jitted else function


def as_python_function(function: Any) -> types.FunctionType:
    """Any other callable, such as a bound method or a partial, is compiled as a call of it."""
    function = plain_function(function)
    if isinstance(function, types.FunctionType):
        return function
    if not callable(function) or isinstance(function, classmethod | staticmethod):
        raise TypeError(f"plait needs a function, not {type(function).__name__}; put `jit` below other decorators")

    def call(*args: Any, **options: Any) -> Any:
        return function(*args, **options)

    named = function.func if isinstance(function, functools.partial) else function
    call.__qualname__ = getattr(named, "__qualname__", type(named).__qualname__)  # for logs and explanations
    call.__name__ = call.__qualname__.rpartition(".")[2]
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
    so raises `CompileError` instead. With `device=None` the code runs where its arrays are. "cuda" moves NumPy and
    SciPy arrays to the GPU and back, and "cuda-sim" runs the same GPU kernels on the CPU.
    """
    if device is not None and device not in DEVICES:
        raise ValueError(f"unknown device {device!r}: plait runs on 'cpu', 'cuda' and 'cuda-sim'")
    if fn is None:
        return functools.partial(jit, strict=strict, device=device)
    function = as_python_function(fn)
    if os.environ.get("PLAIT_DISABLE", "0") in ("", "0"):
        return wrap(function, strict, device)
    uncompiled = functools.wraps(function)(lambda *args, **options: function(*args, **options))
    vars(uncompiled).update(cache_info=lambda: CacheInfo(0, 0), device=device)
    return uncompiled
