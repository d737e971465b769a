"""Calls resolve by identity: to a builtin, to the library, or to the user's own code, which is inlined."""

from __future__ import annotations

import ast
import functools
import inspect
import sysconfig
import types
from typing import Any, NoReturn

from plait.capture import attributes, builtins, callbacks, containers, instances, mapped, statements
from plait.capture.flow import Join, State
from plait.capture.frame import Frame
from plait.capture.inputs import is_named_tuple
from plait.capture.objects import Bound, Closure, Either, External, LocalDict, LocalList
from plait.capture.paths import class_path
from plait.graph.errors import Refusal, as_the_program_would
from plait.graph.values import Method, Record, Value
from plait.library import protocols
from plait.library.arguments import describe
from plait.source import Liveness, SourceUnavailable, definition_of

DEEPEST_CALL = 12
TRANSPARENT_WRAPPERS: set[types.CodeType] = set()  # functions with this code do just what their __wrapped__ does
_ARRAY_LIBRARIES = ("numpy", "scipy")


def is_users_function(function: object) -> bool:
    """Whether it is Python code outside NumPy, SciPy, plait and the standard library."""
    if type(function) is not types.FunctionType or protocols.definition_for(function) is not None:
        return False
    file = function.__code__.co_filename
    standard = file.startswith((_standard_library(), "<frozen")) and "-packages" not in file
    return not standard and function.__globals__.get("__name__", "").partition(".")[0] not in (
        *_ARRAY_LIBRARIES,
        "plait",
    )


def is_inlined(function: object) -> bool:
    return is_users_function(function) or getattr(function, "__code__", None) in TRANSPARENT_WRAPPERS


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


def call(frame: Frame, function: Value, args: tuple[Value, ...], options: dict[str, Value]) -> Value:
    if isinstance(function, Bound):
        return call(frame, function.function, (function.receiver, *args), options)
    if isinstance(function, Closure):
        names = _bind(function.definition, function.defaults, function.keyword_defaults, args, options)
        return _inline(frame, function.definition, names, function.parent.function, function.parent)
    if (definition := callbacks.definition_for(frame, function)) is not None:
        return callbacks.call(frame, definition, args, options)
    if isinstance(function, External) and function.type is types.FunctionType:
        return _call_outer(frame, function, args, options)
    if isinstance(function, External) and function.type is functools.partial:
        inner, first, given = (
            frame.inputs.lift(getattr(function.object, name), function.path.attribute(name))
            for name in ("func", "args", "keywords")
        )
        return call(frame, inner, (*first, *args), {**containers.entries(frame, given), **options})
    if isinstance(function, Either):
        return frame.flow.dispatch(lambda target: call(frame, target, args, options), function)
    if own := attributes.special_method(frame, function, "__call__"):
        return call(frame, own, args, options)
    if isinstance(function, type) and is_named_tuple(function) and _has_standard_constructor(function):
        with as_the_program_would():
            return _with_lifted_defaults(frame, function, args, options)
    if instances.is_plain_class(function) and protocols.definition_for(function) is None:
        return instances.construct(frame, function, args, options)

    def on_plain_values(*values: Value) -> Value:
        return _call_known(frame, function, values[: len(args)], dict(zip(options, values[len(args) :])))

    return frame.flow.dispatch(on_plain_values, *args, *options.values())


def _has_standard_constructor(kind: Any) -> bool:
    return bool(kind.__new__.__globals__["__name__"].startswith("namedtuple_") and kind.__init__ is tuple.__init__)


def _with_lifted_defaults(frame: Frame, kind: Any, args: tuple[Value, ...], options: dict[str, Value]) -> Value:
    given = inspect.signature(kind.__new__).bind(kind, *args, **options).arguments
    defaults, path = kind.__new__.__defaults__, class_path(kind, "__new__").attribute("__defaults__")
    from_end = enumerate(kind._fields, -len(kind._fields))
    return Record.of(
        kind, [given[name] if name in given else frame.inputs.lift(defaults[k], path.item(k)) for k, name in from_end]
    )


def _call_known(frame: Frame, function: Value, args: tuple[Value, ...], options: dict[str, Value]) -> Value:
    original = function.object if isinstance(function, External) else function
    name = getattr(original, "__name__", None) or getattr(
        getattr(original, "function", None), "__name__", describe(function)
    )
    if isinstance(original, type | types.BuiltinFunctionType) and original in builtins.BUILTINS:
        return protocols.invoke(frame, builtins.BUILTINS[original], args, options, name)
    if isinstance(function, Method) and isinstance(function.receiver, list | dict | External | Record):
        return protocols.invoke(frame.graph, function.function, (function.receiver, *args), options, name)
    definition = function.function if isinstance(function, Method) else protocols.definition_for(function)
    definition = protocols.override_for(original, args) or definition
    if definition is None:
        _refuse(original, name, args, options)
    args = containers.opened(frame, (function.receiver, *args) if isinstance(function, Method) else args)
    given = tuple(containers.opened(frame, value) for value in options.values())

    def call_back(callee: Value, *values: Value) -> Value:
        stored, result = frame.flow.stored, call(frame, callee, values, {})
        if any(frame.flow.stored[name] is not value for name, value in stored.items()):
            raise Refusal(f"a function that {name} calls changes an object")
        return result

    def invoke(positional: tuple[Value, ...], named: tuple[Value, ...]) -> Value:
        frame.graph.call = call_back
        result = protocols.invoke(frame.graph, definition, positional, dict(zip(options, named)), name)
        if not mapped.gives_plain_arrays(original):
            result = mapped.derived(result, (positional, named))
        return LocalList(result) if type(result) is list else result

    return frame.flow.dispatch_within(invoke, args, given)


def _refuse(original: Any, name: str, args: tuple[Value, ...], options: dict[str, Value]) -> NoReturn:
    module = getattr(original, "__module__", None) or type(getattr(original, "__self__", original)).__module__
    from_library = str(module).partition(".")[0] in _ARRAY_LIBRARIES
    only_shows = any(original is each for each in (print, repr, str, id))
    takes_arrays = protocols.holds_arrays([*args, *options.values()]) and not only_shows
    raise Refusal(f"the call of {name} is not supported", array_work=from_library or takes_arrays)


def _call_outer(frame: Frame, function: External, args: tuple[Value, ...], options: dict[str, Value]) -> Value:
    real, path, inputs = function.object, function.path, frame.inputs
    inputs.guard(path.attribute("__code__"), "equals", real.__code__)  # each unpickling makes an equal copy
    if real.__code__ in TRANSPARENT_WRAPPERS:
        return call(frame, inputs.lift(real.__wrapped__, path.attribute("__wrapped__")), args, options)
    if not is_users_function(real):
        _refuse(real, real.__name__, args, options)
    try:
        definition = definition_of(real)
    except SourceUnavailable as error:
        raise Refusal(error.reason, array_work=protocols.holds_arrays([*args, *options.values()])) from None
    parameters = definition.args
    defaults, keyword_defaults = None, None
    if len(args) < len(parameters.posonlyargs) + len(parameters.args):
        defaults = inputs.lift(real.__defaults__, path.attribute("__defaults__"))
    if parameters.kwonlyargs:
        keyword_defaults = inputs.lift(real.__kwdefaults__, path.attribute("__kwdefaults__"))
    known = {} if keyword_defaults is None else containers.entries(frame, keyword_defaults)
    return _inline(frame, definition, _bind(definition, defaults or (), known, args, options), function, None)


def _bind(
    definition: ast.FunctionDef,
    defaults: tuple[Value, ...],
    keyword_defaults: dict[str, Value],
    args: tuple[Value, ...],
    options: dict[str, Value],
) -> State:
    written, kind = definition.args, inspect.Parameter
    positional: list[tuple[str, Any]] = [(each.arg, kind.POSITIONAL_ONLY) for each in written.posonlyargs]
    positional += [(each.arg, kind.POSITIONAL_OR_KEYWORD) for each in written.args]
    given = {name: default for (name, _), default in zip(reversed(positional), reversed(defaults))} | keyword_defaults
    rest: list[tuple[str, Any]] = [(written.vararg.arg, kind.VAR_POSITIONAL)] if written.vararg else []
    rest += [(each.arg, kind.KEYWORD_ONLY) for each in written.kwonlyargs]
    rest += [(written.kwarg.arg, kind.VAR_KEYWORD)] if written.kwarg else []
    signature = inspect.Signature(
        [kind(name, how, default=given.get(name, kind.empty)) for name, how in (*positional, *rest)]
    )
    with as_the_program_would():
        bound = signature.bind(*args, **options)
    bound.apply_defaults()
    return {name: LocalDict(value) if type(value) is dict else value for name, value in bound.arguments.items()}


def _inline(
    caller: Frame, definition: ast.FunctionDef, names: State, function: External, parent: Frame | None
) -> Value:
    if caller.depth >= DEEPEST_CALL:
        raise Refusal(f"calls are nested more than {DEEPEST_CALL} deep, or recursive", array_work=False)
    graph, location, label = caller.graph, caller.graph.location, caller.graph.label

    last_names = [names]

    def run(end: Join) -> State:
        def on_return(value: Value) -> NoReturn:
            last_names.append(frame.names)
            caller.flow.jump(end, {label: value})

        frame = Frame(
            caller.flow, caller.stores, function, Liveness(definition), names, on_return, parent, caller.depth + 1
        )
        try:
            statements.execute_all(definition.body, frame)
            on_return(None)
        finally:  # a closure that is returned sees the names of the path that returned it
            frame.names = last_names[-1]

    try:
        return caller.flow.block(run)[label]
    finally:
        graph.location, graph.label = location, label
