"""Assignments to attributes and items of outside objects, as in `self.t += dt`.

Each assigned place is a variable of the region, carried through branches and loops like a local, and Python writes it
back on the way out. Paths go on describing the objects as they were at entry.
"""

from __future__ import annotations

import operator
import types
from dataclasses import dataclass
from typing import Any

from plait.capture.flow import Flow, State
from plait.capture.inputs import Inputs
from plait.capture.objects import Deferred, External
from plait.graph.builder import Failure
from plait.graph.errors import Refusal
from plait.graph.values import Value
from plait.ir import statement as ir
from plait.ir.aliasing import exits_after_visible_writes
from plait.ir.expression import walk
from plait.source import UNBOUND


@dataclass(frozen=True)
class Place:
    """An item of a list or a dict, or an attribute of anything else."""

    owner: External
    key: Any

    def at_entry(self, inputs: Inputs) -> Value:
        """UNBOUND if the object does not hold it yet."""
        holder, path = self.owner.object, self.owner.path
        if self.owner.type is list:
            return inputs.lift(holder[self.key], path.item(self.key))
        if self.owner.type is not dict:
            if isinstance(getattr(self.owner.type, self.key, None), types.MemberDescriptorType):
                return inputs.lift(getattr(holder, self.key), path.attribute(self.key))
            holder, path = vars(holder), path.attribute("__dict__")
        if self.key in holder:
            return inputs.lift(holder[self.key], path.item(self.key))
        inputs.guard(path, "lacks", self.key)
        return UNBOUND


class Stores:
    """The places that a region assigns. One evaluation finds them, and the next one carries them from the start."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.allowed = inputs, True
        self.places: dict[str, Place] = {}
        self._at_entry: State = {}

    def begin(self, flow: Flow) -> None:
        flow.stored = self._at_entry = {name: place.at_entry(self.inputs) for name, place in self.places.items()}

    @property
    def found_more(self) -> bool:
        return len(self.places) > len(self._at_entry)

    def name_of(self, owner: External, key: Any) -> str | None:
        """The variable for this place, if it is assigned. Two paths may lead to one object, which is then guarded."""
        found = None
        for name, place in self.places.items():
            if place.owner.type is owner.type and place.key == key and self.inputs.are_same(owner, place.owner):
                found = name
        return found

    def assign(self, flow: Flow, owner: External, key: Any, value: Value) -> None:
        if not self.allowed:
            raise Refusal(
                "an object is changed in code that may fail after it has written to an array", array_work=False
            )
        name = self.name_of(owner, key)
        if name is None:
            stem = key if isinstance(key, str) and key.isascii() and key.isidentifier() else "entry"
            self.places[f"{stem}.{len(self.places)}"] = Place(owner, key)
        elif name in flow.stored:
            flow.stored = flow.stored | {name: value}

    def written_back(self, flow: Flow, result: Value) -> Value:
        """The result, made after the places have been given their values."""
        changed = {name: value for name, value in flow.stored.items() if value is not self._at_entry[name]}
        for name, value in changed.items():
            place = self.places[name]
            result = Deferred(_write_back, (result, place.owner, place.key, value))
        return result

    def prepare_failures(self, program: ir.Program, exits: list[object]) -> bool:
        """A failed check hands over no values, so Python has to run the code again. Says whether it always can."""
        if not self.places:
            return True
        statements = list(ir.every_statement(program.body))
        too_late = exits_after_visible_writes(program)
        if program.writeable or any(isinstance(each, ir.Print) for each in statements):
            too_late |= {each.exit for each in statements if isinstance(each, ir.Return)}
            parts = walk(expression for each in statements for expression in each.expressions())
            too_late |= {each.value for each in parts if each.op == "require"}
        for number, failure in enumerate(exits):
            if isinstance(failure, Failure) and failure.error is not None:
                if number in too_late:
                    return False
                exits[number] = Failure(None, failure.location)
        return True

    def forbid(self) -> None:
        self.allowed, self.places = False, {}


def _write_back(result: Any, owner: Any, key: Any, value: Any) -> Any:
    if value is not UNBOUND:
        (operator.setitem if type(owner) in (list, dict) else setattr)(owner, key, value)
    return result
