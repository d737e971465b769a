"""A frame: the names of one function being evaluated, and where its other names come from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NoReturn

from plait.capture.flow import Flow, State
from plait.capture.inputs import Inputs
from plait.capture.objects import Either, External
from plait.capture.stores import Stores
from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Items, Value
from plait.ir import index
from plait.ir.expression import ZERO, select
from plait.source import UNBOUND, Liveness

Leave = Callable[[], NoReturn]


@dataclass
class Frame:
    flow: Flow
    stores: Stores
    function: External  # the real function whose globals and cells this code sees
    liveness: Liveness
    names: State
    on_return: Callable[[Value], NoReturn]
    parent: Frame | None = None
    depth: int = 0
    loops: list[tuple[Leave, Leave]] = field(default_factory=list)  # how to break and to continue
    comprehensions: list[State] = field(default_factory=list)
    statement_since: int = -1  # the flow's `certain_since` when the current statement began

    @property
    def graph(self) -> Graph:
        return self.flow.graph

    @property
    def inputs(self) -> Inputs:
        return self.stores.inputs

    def state(self, names: Iterable[str]) -> State:
        """The values of these locals, read so that paths can be compared."""
        return {name: self.inputs.force(self.names.get(name, UNBOUND)) for name in sorted(names)}

    def look_up(self, name: str) -> Value:
        for scope in reversed(self.comprehensions):
            if name in scope:
                return scope[name]
        return self._variable(name)

    def _variable(self, name: str) -> Value:
        if name in self.liveness.locals:
            return self._bound(name, self.inputs.force(self.names.get(name, UNBOUND)))
        return self._outer(name) if self.parent is None else self.parent._variable(name)

    def _bound(self, name: str, value: Value) -> Value:
        error = UnboundLocalError(f"cannot access local variable '{name}' where it is not associated with a value")
        if value is UNBOUND:
            raise Invalid(error)
        if not isinstance(value, Either) or not any(option is UNBOUND for option in value.alternatives):
            return value
        missing = next(position for position, option in enumerate(value.alternatives) if option is UNBOUND)
        self.graph.check(~index.equal(value.tag, missing), error)
        rest = value.alternatives[:missing] + value.alternatives[missing + 1 :]
        return rest[0] if len(rest) == 1 else Either(select(value.tag > missing, value.tag - 1, value.tag), rest)

    def _outer(self, name: str) -> Value:
        function, path = self.function.object, self.function.path
        if name in function.__code__.co_freevars:
            position = function.__code__.co_freevars.index(name)
            try:
                value = function.__closure__[position].cell_contents
            except ValueError:
                raise Refusal(f"{name} has no value", array_work=False) from None
            return self.inputs.lift(value, path.attribute("__closure__").item(position).attribute("cell_contents"))
        for space in ("__globals__", "__builtins__"):
            if name in getattr(function, space):
                return self.inputs.lift(getattr(function, space)[name], path.attribute(space).item(name))
            self.inputs.guard(path.attribute(space), "lacks", name)
        raise Invalid(NameError(f"name '{name}' is not defined"))

    def bind(self, name: str, value: Value) -> None:
        if name not in self.liveness.locals:
            raise Refusal(f"the global or nonlocal {name} is assigned in Python", array_work=False)
        if isinstance(value, Items) and value.unrolled and value.count is ZERO:
            raise Refusal("an iterator is kept while its container may still be filled", array_work=False)
        self.names[name] = value
