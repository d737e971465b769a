"""Attributes, items and iteration of Python's own objects. What comes from outside is read through its path."""

from __future__ import annotations

import inspect
import itertools
import types
from typing import Any

from plait.capture.frame import Frame
from plait.capture.objects import Bound, External, LocalDict, LocalList
from plait.capture.paths import Path
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Items, Method, Range, Record, Scalar, Value, is_static, python_number
from plait.ir import index
from plait.ir.expression import Expr, constant
from plait.library import protocols, views
from plait.library.arguments import as_integer, describe

MOST_UNROLLED = 64
_FEW = 4
_MISSING = object()


class Property(Exception):
    """The attribute is computed by a function, which the caller inlines."""


def is_outer_sequence(value: Value) -> bool:
    return isinstance(value, External) and value.type in (list, tuple)


def opened(frame: Frame, value: Value) -> Value:
    """A list or tuple from outside as a snapshot of its items, at any depth; anything else as it is."""
    if is_outer_sequence(value):
        return value.type(opened(frame, item) for item in frame.inputs.items(value.object, value.path))
    if isinstance(value, list) or type(value) is tuple:
        return (tuple if type(value) is tuple else list)(opened(frame, item) for item in value)
    return value


def entries(frame: Frame, value: Value) -> dict[Any, Value]:
    if isinstance(value, dict):
        return value
    if not (isinstance(value, External) and value.type is dict and all(type(key) is str for key in value.object)):
        raise Refusal(f"{describe(value)} is used as a dict", array_work=False)
    frame.inputs.guard(value.path, "keys", tuple(value.object))
    return {key: frame.inputs.lift(item, value.path.item(key)) for key, item in value.object.items()}


def is_dict(value: Value) -> bool:
    return isinstance(value, dict) or (isinstance(value, External) and value.type is dict)


def check_mutable(frame: Frame, container: Value) -> None:
    if not isinstance(container, LocalList | LocalDict) or container.serial < frame.flow.certain_since:
        raise Refusal("a list or dict is changed in Python", array_work=False)


def get_attribute(frame: Frame, value: Value, name: str) -> Value:
    if isinstance(value, Record) and name in value.type._fields:
        return value[value.type._fields.index(name)]
    if isinstance(value, LocalList) and name in ("append", "extend"):
        return Method(
            lambda _, target, item: _grow(frame, target, [item] if name == "append" else unrolled(frame, item)), value
        )
    if is_dict(value) and name in ("keys", "values", "items", "get"):
        return Method(lambda _, mapping, *args: _read_dict(frame, mapping, name, args), value)
    if isinstance(value, type):
        value = External(value, Path(None, "constant", value))
    if not isinstance(value, External) or value.is_array:
        return protocols.get_attribute(frame.graph, value, name)
    is_module = value.type is types.ModuleType
    found = getattr(value.object, name, _MISSING) if is_module else _plain_attribute(frame, value, name)
    if found is _MISSING:
        from_library = value.type.__module__.partition(".")[0] in ("numpy", "scipy")
        raise Refusal(f"the attribute {name} of {describe(value)} is read in Python", array_work=from_library)
    if is_module and type(found) is float and value.object.__name__ in ("math", "numpy"):  # pi, inf and the like
        frame.inputs.guard(value.path.attribute(name), "is", found)
        return found
    return frame.inputs.lift(found, value.path.attribute(name))


def _plain_attribute(frame: Frame, value: External, name: str) -> Any:
    """The attribute, if reading it runs no code of the user's."""
    target = value.object
    if not isinstance(inspect.getattr_static(value.type, "__getattribute__"), types.WrapperDescriptorType):
        return _MISSING
    stored = inspect.getattr_static(target, name, _MISSING)
    if type(stored) is property and not isinstance(target, type):
        getter = Path(None, "constant", value.type).attribute(name).attribute("fget")
        raise Property(Bound(frame.inputs.lift(stored.fget, getter), value))
    harmless = (types.FunctionType, types.MemberDescriptorType, staticmethod, classmethod)
    if stored is _MISSING or (hasattr(type(stored), "__get__") and not isinstance(stored, harmless)):
        return _MISSING
    return getattr(target, name, _MISSING)


def is_plain_store(target: Value, name: str) -> bool:
    """Whether assigning the attribute just stores it, so that storing what it already holds does nothing."""
    if not isinstance(target, External) or not isinstance(target.type.__setattr__, types.WrapperDescriptorType):
        return False
    in_slot = isinstance(inspect.getattr_static(target.type, name, None), types.MemberDescriptorType)
    return in_slot or (name in getattr(target.object, "__dict__", ()) and not hasattr(target.type, name))


def _grow(frame: Frame, target: LocalList, items: list[Value]) -> None:
    check_mutable(frame, target)
    target.extend(items)


def _read_dict(frame: Frame, mapping: Value, name: str, args: tuple[Value, ...]) -> Value:
    items = entries(frame, mapping)
    if name == "get" and 1 <= len(args) <= 2 and is_static(args[0]):
        return items.get(*args)
    if args or name == "get":
        raise Refusal(f"this call of dict.{name} runs in Python", array_work=False)
    return _listed(list(getattr(items, name)()))


def get_item(frame: Frame, container: Value, key: Value) -> Value:
    graph = frame.graph
    if isinstance(container, External) and container.type in (list, tuple, dict):
        if container.type is dict and is_static(key) and key in container.object:
            return frame.inputs.lift(container.object[key], container.path.item(key))
        container = entries(frame, container) if container.type is dict else container.type(unrolled(frame, container))
    if not isinstance(container, tuple | list | dict | str | range):
        return protocols.get_item(graph, container, opened(frame, key))
    if isinstance(key, Scalar) and not isinstance(container, dict) and graph.facts.example(key.expression) is None:
        return _chosen_item(frame, container, as_integer(graph, key))
    if isinstance(key, slice):
        key = slice(*graph.static((key.start, key.stop, key.step), "a slice of a list"))
    key = graph.static(key, "a key") if isinstance(key, Scalar) else key
    if not is_static(key):
        raise Refusal(f"{describe(key)} is used as a key", array_work=False)
    with as_the_program_would():
        found = container[key]
    return LocalList(found) if type(found) is list and isinstance(key, slice) else found


def _chosen_item(frame: Frame, items: Any, position: Expr) -> Value:
    count = len(items)
    if count > MOST_UNROLLED:
        raise Refusal("a long sequence is indexed by data")
    frame.graph.check(
        index.less_equal(-count, position) & index.less(position, count), IndexError("index out of range")
    )

    def from_item(number: int) -> Value:
        if number >= count - 1:
            return items[number] if count else None
        here = index.equal(position, number) | index.equal(position, number - count)
        return frame.flow.choose(here, lambda: items[number], lambda: from_item(number + 1))

    return from_item(0)


def set_item(frame: Frame, container: Value, key: Value, value: Value) -> None:
    if not isinstance(container, list | dict):
        protocols.set_item(frame.graph, container, opened(frame, key), opened(frame, value))
        return
    check_mutable(frame, container)
    if not is_static(key) or isinstance(key, slice):
        raise Refusal(f"{describe(key)} is used as a key", array_work=False)
    with as_the_program_would():
        container[key] = value


def _listed(values: list[Value]) -> Items:
    return Items(constant(len(values)), lambda position: values[position.value], unrolled=True)


def items_of(frame: Frame, value: Value) -> Items:
    """Starts iterating."""
    graph = frame.graph
    if isinstance(value, Items):
        if value.spent or value.serial < frame.flow.certain_since:
            raise Refusal("an iterator is used twice", array_work=False)
        value.spent = True
        return value
    if isinstance(value, External) and value.type is range:
        ends = (value.path.attribute(name) for name in ("start", "stop", "step"))
        value = protocols.make_range(graph, *(frame.inputs.lift(getattr(value.object, end.key), end) for end in ends))
    if isinstance(value, range | Range):
        span = Range.of(value) if isinstance(value, range) else value
        return Items(span.count, lambda at: python_number(span.start + at * span.step), parallel=span.parallel)
    if isinstance(value, Array):
        return Items(views.length(graph, value), lambda at: views.row(graph, value, at))
    if is_outer_sequence(value):
        return _listed(frame.inputs.items(value.object, value.path))
    if is_dict(value):
        return _listed(list(entries(frame, value)))
    if isinstance(value, LocalList):  # it may change during the loop
        count = len(value)

        def item(position: Expr) -> Value:
            if len(value) != count:
                raise Refusal("a list changes while it is iterated", array_work=False)
            return value[position.value]

        return Items(constant(count), item, unrolled=True)
    if type(value) is tuple and 1 < len(value) <= _FEW and all(type(item) is int for item in value):
        steps = {later - earlier for earlier, later in itertools.pairwise(value)}
        if len(steps) == 1 and 0 not in steps:  # such as (-1, 0, 1), which then need not unroll
            return items_of(frame, range(value[0], value[-1] + min(steps), min(steps)))
    if isinstance(value, tuple | list | str):
        return _listed(list(value))
    raise Refusal(f"{describe(value)} is iterated in Python", array_work=protocols.holds_arrays(value))


def known_count(frame: Frame, items: Items) -> int:
    example = frame.graph.facts.example(items.count)
    if example is None or (example > MOST_UNROLLED and not items.unrolled):
        raise Refusal(f"only up to {MOST_UNROLLED} items, with a count known at entry, can be listed")
    frame.graph.facts.pin(items.count)
    return example


def unrolled(frame: Frame, value: Value, expected: int | None = None) -> list[Value]:
    """All the items at once."""
    items = items_of(frame, value)
    if expected is None:
        expected = known_count(frame, items)
    frame.graph.check(index.equal(items.count, expected), ValueError(f"expected {expected} values to unpack"))
    return [items.item(constant(position)) for position in range(expected)]


def length(frame: Frame, value: Value) -> Value:
    if isinstance(value, Items) or not isinstance(value, Array | Range | External | tuple | list | dict | str | range):
        if isinstance(value, Scalar):
            raise Invalid(TypeError("a number has no len()"))
        raise Refusal(f"the length of {describe(value)} is found in Python", array_work=False)
    return python_number(items_of(frame, value).count)
