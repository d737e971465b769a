"""Items and iteration of Python's own objects. What comes from outside is read through its path."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from plait.capture.frame import Frame
from plait.capture.objects import External, LocalList, Made
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import Array, Items, Range, Scalar, Value, is_static, python_number
from plait.ir import index
from plait.ir.expression import Expr, constant
from plait.library import protocols, views
from plait.library.arguments import as_integer, describe

MOST_UNROLLED = 64
_FEW = 4


def is_outer_sequence(value: Value) -> bool:
    return isinstance(value, External) and value.type in (list, tuple)


def opened(frame: Frame, value: Value) -> Value:
    """A list or tuple from outside as a snapshot of its items, at any depth; anything else as it is."""
    if is_outer_sequence(value):
        return value.type(opened(frame, item) for item in unrolled(frame, value))
    if isinstance(value, list) or type(value) is tuple:
        return (tuple if type(value) is tuple else list)(opened(frame, item) for item in value)
    return value


def entries(frame: Frame, value: Value) -> dict[Any, Value]:
    if isinstance(value, dict):
        return value
    if not (isinstance(value, External) and value.type is dict and all(type(key) is str for key in value.object)):
        raise Refusal(f"{describe(value)} is used as a dict", array_work=False)
    frame.inputs.guard(value.path, "keys", tuple(value.object))
    return {key: _outer_entry(frame, value, key) for key in value.object}


def _outer_entry(frame: Frame, mapping: External, key: Any) -> Value:
    if (variable := frame.stores.name_of(mapping, key)) in frame.flow.stored:
        return frame.flow.stored[variable]
    return frame.inputs.lift(mapping.object[key], mapping.path.item(key))


def is_dict(value: Value) -> bool:
    return isinstance(value, dict) or (isinstance(value, External) and value.type is dict)


def check_mutable(frame: Frame, container: Value) -> None:
    if not isinstance(container, Made) or container.is_fixed or container.serial < frame.flow.certain_since:
        raise Refusal(f"{describe(container)} is changed in Python", array_work=False)


def grow(frame: Frame, target: LocalList, item: Value, *, each: bool) -> None:
    items = unrolled(frame, item) if each else [item]
    check_mutable(frame, target)
    target.extend(items)


def read_dict(frame: Frame, mapping: Value, name: str, args: tuple[Value, ...]) -> Value:
    items = entries(frame, mapping)
    if name == "get" and 1 <= len(args) <= 2 and is_static(args[0]):
        return items.get(*args)
    if args or name == "get":
        raise Refusal(f"this call of dict.{name} runs in Python", array_work=False)
    keys = list(items)

    def item(position: Expr) -> Value:  # a view shows the dict as it is by then
        now, key = entries(frame, mapping), keys[position.value]
        if list(now) != keys:
            raise Refusal("a dict changes while it is iterated", array_work=False)
        return {"keys": key, "values": now[key], "items": (key, now[key])}[name]

    return Items(constant(len(keys)), item, unrolled=True)


def get_item(frame: Frame, container: Value, key: Value) -> Value:
    graph = frame.graph
    if isinstance(container, External) and container.type in (list, tuple, dict):
        if container.type is dict and is_static(key) and key in container.object:
            return _outer_entry(frame, container, key)
        container = entries(frame, container) if container.type is dict else container.type(unrolled(frame, container))
    if not isinstance(container, tuple | list | dict | str | range):
        return frame.flow.dispatch_within(functools.partial(protocols.get_item, graph, container), opened(frame, key))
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
    if isinstance(container, External) and container.type is dict and is_static(key) and not isinstance(key, slice):
        if key not in container.object:
            frame.inputs.guard(container.path, "lacks", key)
            raise Refusal("a dict grows in Python", array_work=False)
        frame.inputs.guard(container.path, "has", key)
        frame.stores.assign(frame.flow, container, key, value)
        return
    if isinstance(container, External) and container.type is list and not isinstance(key, slice):
        count = known_count(frame, items_of(frame, container))
        position = frame.graph.facts.pin(as_integer(frame.graph, key))
        if position is None or not -count <= position < count:
            raise Refusal("this item of a list is assigned in Python", array_work=False)
        frame.stores.assign(frame.flow, container, position % count, value)
        return
    if not isinstance(container, list | dict):
        assign = functools.partial(protocols.set_item, frame.graph, container)
        frame.flow.dispatch_within(assign, opened(frame, key), opened(frame, value))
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
        count = len(frame.inputs.items(value.object, value.path))
        return Items(constant(count), lambda at: _outer_entry(frame, value, at.value), unrolled=True)
    if is_dict(value):
        return items_of(frame, read_dict(frame, value, "keys", ()))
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


def positions(frame: Frame, items: Items) -> Iterator[Expr]:
    """For a loop that is unrolled."""
    count = known_count(frame, items)
    yield from map(constant, range(count))
    if items.unrolled and count:
        items.item(constant(count - 1))  # refuses if the last trip has changed the number of items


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
