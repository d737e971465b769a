"""Attributes of objects, read and assigned. Code that a class runs for them is inlined or refused."""

from __future__ import annotations

import inspect
import types
from typing import Any

from plait.capture import calls, containers, mapped
from plait.capture.frame import Frame
from plait.capture.objects import MISSING, Bound, External, Instance, LocalDict, LocalList, in_class
from plait.capture.paths import Path, class_path
from plait.graph.errors import Refusal
from plait.graph.values import Array, Composite, Method, Record, Value
from plait.library import protocols
from plait.library.arguments import describe
from plait.source import UNBOUND

_PLAIN_SETTERS = (object.__setattr__, types.SimpleNamespace.__setattr__)


def special_method(frame: Frame, value: Value, name: str) -> Bound | None:
    """The method, such as `__add__`, if the value's class has it in the user's own code."""
    if not (isinstance(value, Instance | Record) or (isinstance(value, External) and not value.is_array)):
        return None
    function = in_class(value.type, name)
    if not calls.is_inlined(function):
        return None
    return Bound(frame.inputs.lift(function, class_path(value.type, name)), value)


def get_attribute(frame: Frame, owner: Value, name: str) -> Value:
    return frame.flow.dispatch(lambda value: _get(frame, value, name), owner)


def _get(frame: Frame, value: Value, name: str) -> Value:
    if isinstance(value, Record):
        return _of_record(frame, value, name)
    if isinstance(value, Instance):
        is_held = name in value.fields and not inspect.isdatadescriptor(_unless_slot(in_class(value.type, name)))
        return value.fields[name] if is_held else _of_class(frame, value, name)
    if isinstance(value, LocalList) and name in ("append", "extend"):
        return Method(lambda _, target, item: containers.grow(frame, target, item, each=name == "extend"), value)
    if containers.is_dict(value) and name in ("keys", "values", "items", "get"):
        return Method(lambda _, mapping, *args: containers.read_dict(frame, mapping, name, args), value)
    if isinstance(value, type):
        value = External(value, Path(None, "constant", value))
    if not isinstance(value, External) or value.is_array:
        return mapped.derived(protocols.get_attribute(frame.graph, value, name), [value])
    if value.type is types.ModuleType:
        return _of_module(frame, value, name)
    variable = None if value.type in (list, dict) else frame.stores.name_of(value, name)
    if variable not in frame.flow.stored:
        return _of_outer(frame, value, name)
    return frame.flow.dispatch(
        lambda held: _of_class(frame, value, name) if held is UNBOUND else held, frame.flow.stored[variable]
    )


def _refusal(value: Value, name: str) -> Refusal:
    from_library = value.type.__module__.partition(".")[0] in ("numpy", "scipy")
    return Refusal(f"the attribute {name} of {describe(value)} is read in Python", array_work=from_library)


def _unless_slot(stored: Any) -> Any:
    is_slot = isinstance(stored, types.MemberDescriptorType) and "__slots__" in vars(stored.__objclass__)
    return MISSING if is_slot else stored


def _of_class(frame: Frame, value: Value, name: str) -> Value:
    """A method, a property or a class attribute, for an object that does not hold the name itself."""
    stored, path = in_class(value.type, name), class_path(value.type, name)
    if type(stored) is property:
        return calls.call(frame, frame.inputs.lift(stored.fget, path.attribute("fget")), (value,), {})
    if type(stored) is types.FunctionType:
        return Bound(frame.inputs.lift(stored, path), value)
    if stored is MISSING or (hasattr(type(stored), "__get__") and type(stored) not in (staticmethod, classmethod)):
        raise _refusal(value, name)
    return frame.inputs.lift(getattr(value.type, name), path)


def _of_record(frame: Frame, record: Record, name: str) -> Value:
    fields = record.type._fields
    is_standard = getattr(in_class(record.type, name), "__module__", None) == "collections"
    if name in fields:
        return record[fields.index(name)]
    if name == "_asdict" and is_standard:
        return Method(lambda _, items: LocalDict(zip(fields, items)), record)
    if name == "_replace" and is_standard:
        return Method(lambda _, items, /, **changes: _replaced(items, changes), record)
    return _of_class(frame, record, name)


def _replaced(record: Record, changes: dict[str, Value]) -> Value:
    if not changes.keys() <= set(record.type._fields):
        raise Refusal("a named tuple has no such field", array_work=False)
    return Record.of(record.type, (dict(zip(record.type._fields, record)) | changes).values())


def _of_module(frame: Frame, module: External, name: str) -> Value:
    found, path = getattr(module.object, name, MISSING), module.path.attribute(name)
    if found is MISSING:
        raise _refusal(module, name)
    if type(found) is float and module.object.__name__ in ("math", "numpy"):  # pi, inf and the like
        frame.inputs.guard(path, "is", found)
        return found
    return frame.inputs.lift(found, path)


def _of_outer(frame: Frame, value: External, name: str) -> Value:
    """Guards read the attribute again on each call, so that must run no code of the user's for any such object."""
    target, stored = value.object, in_class(value.type, name)
    if not isinstance(in_class(value.type, "__getattribute__"), types.WrapperDescriptorType):
        raise _refusal(value, name)
    if type(stored) is property and not isinstance(target, type):
        return _of_class(frame, value, name)
    harmless = (types.FunctionType, types.MemberDescriptorType, staticmethod, classmethod)
    found = inspect.getattr_static(target, name, MISSING)
    if found is MISSING or (hasattr(type(found), "__get__") and not isinstance(found, harmless)):
        raise _refusal(value, name)
    is_computed_if_absent = (
        in_class(value.type, "__getattr__") is not MISSING
        if stored is MISSING
        else hasattr(type(stored), "__get__") and not isinstance(stored, harmless)  # such as a cached property
    )
    if is_computed_if_absent and not isinstance(target, type):
        return frame.inputs.lift(found, value.path.attribute("__dict__").item(name))
    if (found := getattr(target, name, MISSING)) is MISSING:  # an empty slot
        raise _refusal(value, name)
    return frame.inputs.lift(found, value.path.attribute(name))


def set_attribute(frame: Frame, owner: Value, name: str, value: Value) -> None:
    frame.flow.dispatch(lambda target: _set(frame, target, name, value), owner)


def update_attribute(frame: Frame, owner: Value, name: str, value: Value) -> None:
    """The assignment that ends `owner.name += ...`, which after an update in place changes nothing."""
    is_object = isinstance(owner, Instance | External) and in_class(owner.type, "__setattr__") in _PLAIN_SETTERS
    is_held = is_object and _unless_slot(in_class(owner.type, name)) is MISSING
    if not (is_held and get_attribute(frame, owner, name) is value):
        set_attribute(frame, owner, name, value)


def _set(frame: Frame, target: Value, name: str, value: Value) -> None:
    if isinstance(target, Array | Composite):
        frame.flow.dispatch(lambda one: protocols.set_attribute(frame.graph, target, name, one), value)
        return
    is_object = isinstance(target, Instance) or (isinstance(target, External) and not target.is_array)
    if not is_object or in_class(target.type, "__setattr__") not in _PLAIN_SETTERS:
        raise Refusal(f"an attribute of {describe(target)} is assigned in Python", array_work=False)
    stored = in_class(target.type, name)
    if type(stored) is property and stored.fset is not None:
        setter = frame.inputs.lift(stored.fset, class_path(target.type, name).attribute("fset"))
        calls.call(frame, setter, (target, value), {})
    elif isinstance(target, Instance):
        containers.check_mutable(frame, target)
        hold(target, name, value)
    else:
        _check_storable(target.type, name)
        if isinstance(stored, types.MemberDescriptorType) and not hasattr(target.object, name):
            raise Refusal("an empty slot is filled in Python", array_work=False)
        frame.stores.assign(frame.flow, target, name, value)


def _check_storable(kind: type, name: str) -> None:
    stored = in_class(kind, name)
    is_slot = _unless_slot(stored) is not stored
    if not is_slot and (inspect.isdatadescriptor(stored) or not kind.__dictoffset__):
        raise Refusal(f"the attribute {name} is assigned in Python", array_work=False)


def hold(instance: Instance, name: str, value: Value) -> None:
    _check_storable(instance.type, name)
    instance.fields[name] = value
