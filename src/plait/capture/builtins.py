"""Python's builtins on containers and iterables. Each takes the frame first."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture import containers, expressions, mapped, printing
from plait.capture.frame import Frame
from plait.capture.objects import LocalDict, LocalList
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Items, Value, as_scalar, is_static, python_number
from plait.ir import index
from plait.ir.expression import FALSE, TRUE


def _enumerate(frame: Frame, iterable: Value, start: Value = 0) -> Items:
    items = containers.items_of(frame, iterable)
    return Items(
        items.count,
        lambda at: (expressions.operate(frame, operator.add, python_number(at), start), items.item(at)),
        items.unrolled,
    )


def _zip(frame: Frame, *iterables: Value, strict: Value = False) -> Items:
    parts = [containers.items_of(frame, iterable) for iterable in iterables]
    if not parts or (strict and not all(frame.graph.facts.decide(index.equal(p.count, parts[0].count)) for p in parts)):
        raise Refusal("this zip runs in Python", array_work=False)
    count = parts[0].count
    for part in parts[1:]:
        count = count if frame.graph.facts.prefer(index.equal(count, part.count)) else index.minimum(count, part.count)
    return Items(count, lambda at: tuple(part.item(at) for part in parts), any(part.unrolled for part in parts))


def _reversed(frame: Frame, sequence: Value, /) -> Items:
    if isinstance(sequence, Items):
        raise Refusal("an iterator is reversed in Python", array_work=False)
    items = containers.items_of(frame, sequence)
    return Items(items.count, lambda at: items.item(items.count - 1 - at), items.unrolled)


def _extreme(beats: Any, frame: Frame, *args: Value) -> Value:
    values = containers.unrolled(frame, args[0]) if len(args) == 1 else list(args)
    if not values:
        raise Invalid((ValueError if args else TypeError)("min() or max() of nothing"))

    def better(best: Value, other: Value) -> Value:
        first, second = as_scalar(best), as_scalar(other)
        if first is not None and second is not None and first.type is second.type is int:
            return frame.graph.number(
                (index.minimum if beats is operator.lt else index.maximum)(first.expression, second.expression)
            )
        wins = expressions.truth(frame, expressions.operate(frame, beats, other, best))
        return frame.flow.choose(wins, lambda: other, lambda: best)

    return functools.reduce(functools.partial(frame.flow.dispatch, better), values)


def _fold(python_operator: Any, frame: Frame, iterable: Value, start: Value) -> Value:
    values = containers.unrolled(frame, iterable)
    return functools.reduce(functools.partial(expressions.operate, frame, python_operator), values, start)


def _quantify(every: bool, frame: Frame, iterable: Value, /) -> Value:
    values = containers.unrolled(frame, iterable)
    if any(isinstance(value, Array) for value in values):
        raise Refusal("any() or all() over arrays runs in Python")
    truths = [expressions.truth(frame, value) for value in values]
    return python_number(functools.reduce(operator.and_ if every else operator.or_, truths, TRUE if every else FALSE))


def _type(frame: Frame, value: Value, /) -> Any:
    if isinstance(value, Array):
        mapped.require_plain(value)
        return np.ndarray
    for kind in (list, dict):
        if isinstance(value, kind):
            return kind
    if isinstance(value, type) or not (hasattr(value, "type") or is_static(value) or isinstance(value, tuple)):
        raise Refusal("the type of this value is found in Python", array_work=False)
    return type(value) if isinstance(value, np.dtype) else getattr(value, "type", type(value))


def _isinstance(frame: Frame, value: Value, kinds: Value, /) -> bool:
    if not (is_static(kinds) or isinstance(kinds, types.UnionType)):
        raise Refusal("this isinstance runs in Python", array_work=False)
    try:
        return issubclass(_type(frame, value), kinds)
    except TypeError:  # such as a protocol with attributes
        raise Refusal("this isinstance runs in Python", array_work=False) from None


def _divmod(frame: Frame, dividend: Value, divisor: Value, /) -> Value:
    return tuple(expressions.operate(frame, part, dividend, divisor) for part in (operator.floordiv, operator.mod))


def _slice(frame: Frame, first: Value, *rest: Value) -> slice:
    return slice(first, *rest)


BUILTINS: dict[Any, Callable[..., Value]] = {
    len: containers.length,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    min: functools.partial(_extreme, operator.lt),
    max: functools.partial(_extreme, operator.gt),
    sum: lambda frame, iterable, /, start=0: _fold(operator.add, frame, iterable, start),
    math.prod: lambda frame, iterable, /, *, start=1: _fold(operator.mul, frame, iterable, start),
    all: functools.partial(_quantify, True),
    any: functools.partial(_quantify, False),
    tuple: lambda frame, iterable=(), /: tuple(containers.unrolled(frame, iterable)),
    list: lambda frame, iterable=(), /: LocalList(containers.unrolled(frame, iterable)),
    dict: lambda frame, /, **entries: LocalDict(entries),
    bool: lambda frame, value=False, /: python_number(expressions.truth(frame, value)),
    pow: lambda frame, base, exponent, /: expressions.operate(frame, operator.pow, base, exponent),
    print: printing.print_values,
    type: _type,
    isinstance: _isinstance,
    divmod: _divmod,
    slice: _slice,
}
