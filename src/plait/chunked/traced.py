"""Dask arrays that put off making their graphs, so that the operations on them can be fused first."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from dask.array.core import Array

from plait.chunked import rules
from plait.chunked.composites import COMPOSITES
from plait.chunked.nodes import DaskArray, Node
from plait.chunked.planner import Planner
from plait.chunked.recording import Declined, cut_axis

_LIBRARIES = ("plait", "dask", "numpy", "scipy", "toolz", "tlz")


class Traced(Array):  # type: ignore[misc]
    """What it does not override is Dask's own code, which gets a graph when it asks for one.

    When the call ends, each one that is still alive becomes a plain Dask array, wherever the function has put it.
    """

    planner: Planner
    node: Node
    has_graph: bool

    @classmethod
    def of(cls, planner: Planner, node: Node) -> Traced:
        self: Traced = cls({}, "traced", node.chunks, meta=node.meta)
        self.planner, self.node, self.has_graph = planner, node, False
        planner.held[id(self)] = self
        return self

    @property
    def dask(self) -> Any:
        if not self.has_graph:
            if len(self.node.sizes) > 1:
                self.planner.report(*_users_line(), "Dask runs this operation, as plait cannot do it chunk by chunk")
            _assign(self, self.planner.array(self.node))
        return Array.dask.__get__(self)

    @dask.setter
    def dask(self, graph: Any) -> None:
        self.has_graph = True
        Array.dask.__set__(self, graph)

    @property
    def name(self) -> Any:
        if not self.has_graph:
            self._name = self.planner.array(self.node).name
        return super().name

    def become_plain(self) -> None:
        if not self.has_graph:
            _assign(self, self.planner.array(self.node))
        self.__class__ = Array
        del self.planner, self.node, self.has_graph

    def operand(self) -> Node | DaskArray:
        """Its node, unless Dask has assigned to it since."""
        is_changed = self.has_graph and (self.node.array is None or self.name != self.node.array.name)
        return Array.copy(self) if is_changed else self.node

    def attempt(self, rule: rules.Rule, spelling: Any, args: Any, options: dict[str, Any]) -> Traced | None:
        # The others are from arguments that the rule does not take or that are invalid, for which Dask speaks.
        with contextlib.suppress(Declined, TypeError, ValueError, AttributeError, IndexError):
            keywords = {key: _opened(self.planner, value) for key, value in options.items()}
            return Traced.of(self.planner, rule(self.planner, spelling, *_opened(self.planner, args), **keywords))
        return None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        result = self.attempt(rules.ufunc, ufunc, args, options) if method == "__call__" else None
        return super().__array_ufunc__(ufunc, method, *args, **options) if result is None else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        spelling, rule = rules.FUNCTIONS.get(function, (None, None))
        result = None if rule is None else self.attempt(rule, spelling, args, options)
        if result is None and function in COMPOSITES and self.node.kind is np.ndarray and self.dtype.char in "fd":
            with contextlib.suppress(TypeError):  # from an option that it does not take
                return COMPOSITES[function](*args, **options)
        return super().__array_function__(function, types, args, options) if result is None else result

    def __getattr__(self, name: str) -> Any:
        """SciPy's methods, which Dask's arrays lack."""
        if name not in rules.SPARSE_METHODS or not self.node.is_sparse:
            raise AttributeError(f"'Array' object has no attribute {name!r}")
        return _method(name, rules.SPARSE_METHODS[name], f".{name}").__get__(self)

    @property
    def T(self) -> Any:
        return self.transpose()

    def copy(self) -> Any:
        return super().copy() if self.has_graph else Traced.of(self.planner, self.node)


def _opened(planner: Planner, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_opened(planner, item) for item in value)
    if isinstance(value, Traced):
        return value.operand() if value.planner is planner else Array.copy(value)
    return value


def _method(name: str, rule: rules.Rule, spelling: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **options: Any) -> Any:
        result = self.attempt(rule, spelling, (*args, self) if reflected else (self, *args), options)
        if result is None and not hasattr(Array, name):
            raise TypeError(f"neither plait nor Dask can run {name} on sparse chunks with these arguments")
        return getattr(Array, name)(self, *args, **options) if result is None else result

    return method


def _override(name: str, rule: rules.Rule, spelling: str, *, reflected: bool = False) -> None:
    setattr(Traced, name, _method(name, rule, spelling, reflected=reflected))


for _name, _rule in {**rules.METHODS, "__getitem__": rules.subscript}.items():
    _override(_name, _rule, f".{_name}")
for _name, _form in rules.UNARY_OPERATORS.items():
    _override(f"__{_name}__", rules.elementwise, _form)
for _name, _sign in (rules.BINARY_OPERATORS | rules.COMPARISONS).items():
    _override(f"__{_name}__", rules.binary, _sign)
for _name, _sign in rules.BINARY_OPERATORS.items():
    _override(f"__r{_name}__", rules.binary, _sign, reflected=True)


def _assign(target: DaskArray, source: DaskArray) -> None:
    """What Dask does for `out=`."""
    target._meta, target._chunks, target.dask, target._name = source._meta, source.chunks, source.dask, source.name


def _users_line() -> tuple[str, int]:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def is_traceable(value: Any) -> bool:
    """Whether it is a Dask array of numbers, dense or sparse, with known sizes and cut along at most one axis."""
    if type(value) is not Array or not value.ndim or dask.config.get("array_plugins", ()):
        return isinstance(value, Traced)
    try:
        cut_axis(value)
    except Declined:
        return False
    return True


def call_lazily(planner: Planner, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Calls the function with its Dask arguments traced. Within another such call, it joins that one's trace."""
    values = [*args, *options.values()]
    outer = next((each.planner for each in values if isinstance(each, Traced)), None)
    originals = {id(each): each for each in values if type(each) is Array and is_traceable(each)}
    active = outer or planner
    twins = {key: Traced.of(active, active.leaf(each, cut_axis(each) or 0)) for key, each in originals.items()}
    try:
        result = function(
            *(twins.get(id(each), each) for each in args),
            **{name: twins.get(id(each), each) for name, each in options.items()},
        )
    finally:
        for key, twin in twins.items():
            if twin.operand() is not twin.node:
                _assign(originals[key], twin)
        if outer is None:
            alive = list(planner.held.values())
            planner.build([each.node for each in alive if not each.has_graph])
            for each in alive:
                each.become_plain()
    back = {id(twin): originals[key] for key, twin in twins.items()}
    return tuple(back.get(id(each), each) for each in result) if type(result) is tuple else back.get(id(result), result)
