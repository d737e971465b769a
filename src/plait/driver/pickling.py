"""What goes along when cloudpickle copies a jitted function by value, as it does from `__main__` and notebooks.

The other process may have no file to read, so the syntax trees of the function and its helpers travel with their code
objects. Pickles keep identity, so each tree arrives beside the very code object that it was verified against.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import pickle
import types
import zlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from plait import source
from plait.capture.calls import is_users_function

_WIDEST = 256  # items searched for functions in one container, as in capture
_MOST_OBJECTS = 10_000

T = TypeVar("T")
Sources = list[tuple[types.CodeType, bytes]]


def pack_sources(function: types.FunctionType) -> Sources:
    sources = []
    for each in _functions_used(function):
        with contextlib.suppress(source.SourceUnavailable, RecursionError):
            sources.append((each.__code__, _packed(source.definition_of(each))))
    return sources


def unpack_sources(sources: Sources) -> None:
    for code, packed in sources:
        source.remember_definition(code, _unpacked(packed))


def shared_by_copies(function: types.FunctionType, sources: Sources, options: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave for the first copy of this code. A worker unpickles a copy for every task, and compiles once."""
    first = _first_copy(_identity(function.__code__), options)
    if not first:
        first += [make(), {_identity(code): code for code, _ in sources}]
    # A helper that is not inlined finds its variants by its code object, so it takes that of the first copy.
    for each in _functions_used(function):
        if each is not function and (code := first[1].get(_identity(each.__code__))):
            each.__code__ = code
    shared: T = first[0]
    return shared


def _identity(code: types.CodeType) -> Hashable:
    return code, code.co_filename  # code from different files can compare equal


@functools.lru_cache(maxsize=256)
def _first_copy(*key: Hashable) -> list[Any]:
    return []


@functools.lru_cache(maxsize=1024)
def _packed(tree: ast.FunctionDef) -> bytes:
    return zlib.compress(pickle.dumps(tree))


@functools.lru_cache(maxsize=1024)
def _unpacked(packed: bytes) -> ast.FunctionDef:
    tree: ast.FunctionDef = pickle.loads(zlib.decompress(packed))
    return tree


def _functions_used(root: types.FunctionType) -> Iterator[types.FunctionType]:
    """Those of its own module, or made inside a function. Any other is imported where it arrives, with its file."""
    found: list[Any] = [root]
    seen = {id(root)}
    for value in itertools.islice(found, _MOST_OBJECTS):
        if isinstance(value, types.FunctionType | type):
            is_near = value.__module__ in (root.__module__, "__main__") or "<" in value.__qualname__
            if not is_near:
                continue
            if is_users_function(value):
                yield value  # type: ignore[misc]
        for part in _parts(value):
            if id(part) not in seen:
                seen.add(id(part))
                found.append(part)


def _parts(value: Any) -> Iterator[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        yield from (value.__globals__.get(name) for name in _names(value.__code__))
        yield from (value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value).get("__wrapped__"))
    elif kind is types.CellType:
        with contextlib.suppress(ValueError):  # it is empty
            yield value.cell_contents
    elif kind is types.MethodType:
        yield from (value.__func__, value.__self__)
    elif kind in (staticmethod, classmethod, property):
        yield value.fget if kind is property else value.__func__
    elif kind is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif issubclass(kind, type):
        yield from (*vars(value).values(), *value.__bases__)
    elif issubclass(kind, dict | list | tuple):
        yield from itertools.islice(dict.values(value) if issubclass(kind, dict) else value, _WIDEST)
        yield kind
    elif kind is not types.ModuleType:
        yield from (kind, getattr(value, "__dict__", None) if kind.__dictoffset__ else None)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
