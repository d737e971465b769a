"""Leaves a region with a value: native code hands over numbers and arrays, and Python assembles the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from plait.capture import mapped
from plait.capture.flow import Terminated
from plait.capture.frame import Frame
from plait.capture.merging import Lineage
from plait.capture.objects import Deferred, Either, External, Instance, Made, Unread
from plait.capture.paths import Path, Reader
from plait.graph.errors import Refusal
from plait.graph.values import Array, Composite, Range, Record, Scalar, Value, is_static
from plait.ir import statement as ir
from plait.ir.expression import Expr
from plait.library.arguments import describe
from plait.runtime import Slot
from plait.source import UNBOUND


@dataclass(frozen=True, eq=False)
class Output:
    position: int


@dataclass(frozen=True)
class Outcome:
    """An exit with a value, whose recipe is made of outputs, paths, calls and constants."""

    recipe: Any
    slots: tuple[Slot, ...]
    raises: bool
    location: ir.Location
    builds_matrix: bool  # a sparse one, which takes SciPy's constructors ten times as long

    def build(self, reader: Reader, first_output: int) -> int:
        """Adds the steps that make the value, and returns its register. What is shared stays one object."""
        steps, made = reader.steps, dict[int, int]()

        def register(recipe: Any) -> int:
            if isinstance(recipe, Output):
                return first_output + recipe.position
            if isinstance(recipe, Path):
                return reader.read(recipe)
            if not isinstance(recipe, Deferred):
                return steps.constant(recipe)
            if id(recipe) not in made:
                args = [*map(register, recipe.args)]
                made[id(recipe)] = steps.pack(args) if recipe.function is _tuple else steps.call(recipe.function, args)
            return made[id(recipe)]

        return register(self.recipe)


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _list(*items: Any) -> list[Any]:
    return list(items)


def _dict(*items: Any) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2]))


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    made = kind.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


def _pick(tag: int, *options: Any) -> Any:
    return options[tag]


def _read_only(view: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    view.flags.writeable = False
    return view


class _Undecided(Exception):
    """An array is among the alternatives of a value, and only one that exists can be handed over."""


class _Exporter:
    def __init__(self, frame: Frame, chosen: dict[Either, Value]) -> None:
        self.graph, self.origins, self.chosen = frame.graph, frame.inputs.origins, chosen
        self.operands: list[Expr | ir.Window] = []
        self.slots: list[Slot] = []
        self.recipes: dict[int, Any] = {}
        self.composites: list[Composite] = []

    def output(self, operand: Expr | ir.Window, slot: Slot) -> Output:
        self.operands.append(operand)
        self.slots.append(slot)
        return Output(len(self.slots) - 1)

    def recipe(self, value: Value) -> Any:
        if id(value) in self.origins:
            return self.origins[id(value)]
        if isinstance(value, Made) and value.copied_at is not None:
            raise Refusal(f"{describe(value)} has another name where paths meet", array_work=False)
        if isinstance(value, Array | Composite | Made | list | dict):
            key = id(value.buffer if isinstance(value, Array) and value.index_map is None else value)
            if key not in self.recipes:
                self.recipes[key] = self._array(value) if isinstance(value, Array) else self._container(value)
            return self.recipes[key]
        if isinstance(value, Unread | External):
            return value.path
        if isinstance(value, Scalar):
            return self.output(value.expression, Slot("python" if value.python else "numpy", value.dtype))
        if is_static(value) or value is UNBOUND or callable(value):
            return value
        return self._container(value)

    def _call(self, function: Any, *args: Value) -> Deferred:
        return Deferred(function, tuple(map(self.recipe, args)))

    def _container(self, value: Value, *, plain: bool = False) -> Any:
        match value:
            case Either() if value in self.chosen:
                return self.recipe(self.chosen[value])
            case Either(tag, options):
                if not all(isinstance(option, Scalar) or is_static(option) or option is UNBOUND for option in options):
                    raise _Undecided(value)
                return self._call(_pick, Scalar(tag, python=True), *options)
            case Composite() if not plain:
                return self._composite(value)
            case Composite():
                return self._call(value.maker(), *value.parts(self.graph))
            case Record():
                return Deferred(tuple.__new__, (value.type, self._call(_tuple, *value)))
            case Instance():
                return Deferred(_instance, (value.type, self._container(value.fields)))
            case tuple() | list():
                return self._call(_tuple if isinstance(value, tuple) else _list, *value)
            case dict():
                return self._call(_dict, *(part for pair in value.items() for part in pair))
            case slice():
                return self._call(slice, value.start, value.stop, value.step)
            case Range(start, stop, step):
                return self._call(range, *(Scalar(end, python=True) for end in (start, stop, step)))
            case Deferred(function, args):
                return self._call(function, *args)
        raise Refusal(f"{describe(value)} that outlives compiled code is made in Python", array_work=False)

    def _composite(self, value: Composite) -> Any:
        """One that came out of a meeting of paths may be an object that Python knows under another name."""
        lineage, made = Lineage.of(self.graph), self._container(value, plain=True)
        for other in self.composites:
            pairs = ((value, other), (other, value)) if other.signature == value.signature else ()
            if any(lineage.has_arrived(first) and id(second) in lineage.ordinals for first, second in pairs):
                raise Refusal(f"{describe(value)} has another name where paths meet", array_work=False)
        self.composites.append(value)
        if id(value) not in lineage.ordinals:
            return made
        outer = [(k, self.origins[id(each)]) for k, each in enumerate(lineage.originals) if id(each) in self.origins]
        if not outer:
            return made
        known = Deferred(_dict, tuple(part for pair in outer for part in pair))
        return Deferred(dict.get, (known, self.recipe(Scalar(lineage.ordinals[id(value)][1], python=True)), made))

    def _array(self, array: Array) -> Any:
        mapped.require_plain(array)
        is_view = array.index_map is not None
        if is_view and array.buffer.kind == "local":
            self.recipe(Array(array.buffer, array.buffer.shape))  # its base, as in NumPy
        output = self.output(
            array.window(), Slot("view" if is_view or not array.writeable else "array", array.dtype, array.rank)
        )
        return output if array.writeable else Deferred(_read_only, (output,))


def can_leave(frame: Frame, value: Value) -> bool:
    """Whether Python could be handed the value. Asking may add to the graph."""
    try:
        _Exporter(frame, {}).recipe(value)
    except _Undecided as undecided:
        return all(can_leave(frame, option) for option in undecided.args[0].alternatives)
    except Refusal:
        return False
    return True


def leave(frame: Frame, value: Value, *, raises: bool = False, chosen: dict[Either, Value] | None = None) -> NoReturn:
    exporter, graph = _Exporter(frame, chosen or {}), frame.graph
    try:
        recipe = exporter.recipe(frame.stores.written_back(frame.flow, value))
    except _Undecided as undecided:
        either: Either = undecided.args[0]
    else:
        is_sparse = any(hasattr(each.type, "tocoo") for each in exporter.composites)
        outcome = Outcome(recipe, tuple(exporter.slots), raises, graph.location, is_sparse)
        graph.emit(ir.Return(tuple(exporter.operands), graph.add_exit(outcome), fails=raises and not exporter.operands))
        raise Terminated
    frame.flow.dispatch(
        lambda option: leave(frame, value, raises=raises, chosen={**exporter.chosen, either: option}), either
    )
    raise Terminated
