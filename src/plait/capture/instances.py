"""Objects of the user's classes that are made inside a region, and the operators that such classes define."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import types
from typing import Any

from plait.capture import attributes, calls
from plait.capture.choices import alternatives
from plait.capture.frame import Frame
from plait.capture.objects import MISSING, External, Instance, in_class
from plait.capture.paths import class_path
from plait.graph.errors import Refusal, as_the_program_would
from plait.graph.values import Record, Value

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905


def is_plain_class(kind: object) -> bool:
    """Whether making one runs nothing but its `__init__`, which leaves nothing but attributes."""
    if kind is types.SimpleNamespace:
        return True
    if not isinstance(kind, type) or in_class(type(kind), "__call__") is not vars(type)["__call__"]:
        return False
    is_ordinary = all(in_class(kind, name) is vars(object)[name] for name in ("__new__", "__getattribute__"))
    initialiser = in_class(kind, "__init__")
    is_known = _is_generated(initialiser) or calls.is_inlined(initialiser)
    return is_ordinary and is_known and not inspect.isabstract(kind) and in_class(kind, "__del__") is MISSING


def _is_generated(initialiser: object) -> bool:
    return type(initialiser) is types.FunctionType and initialiser.__code__.co_qualname.startswith("__create_fn__.")


def construct(frame: Frame, kind: type, args: tuple[Value, ...], options: dict[str, Value]) -> Instance:
    instance, initialiser = Instance(kind), in_class(kind, "__init__")
    if kind is types.SimpleNamespace and not args:
        instance.fields.update(options)
    elif _is_generated(initialiser):
        frame.inputs.guard(class_path(kind, "__init__"), "is", initialiser)
        _initialise_dataclass(frame, instance, initialiser, args, options)
    elif calls.call(frame, attributes.special_method(frame, instance, "__init__"), args, options) is not None:
        raise Refusal("__init__ returns a value", array_work=False)
    return instance


def _initialise_dataclass(
    frame: Frame, instance: Instance, initialiser: Any, args: tuple[Value, ...], options: dict[str, Value]
) -> None:
    owner: Any = next(base for base in instance.type.__mro__ if "__init__" in vars(base))
    fields, signature = dataclasses.fields(owner), inspect.signature(initialiser)
    if len(signature.parameters) - 1 != sum(field.init for field in fields):
        raise Refusal("a dataclass with an InitVar is made in Python", array_work=False)
    with as_the_program_would():
        given = signature.bind(instance, *args, **options).arguments
    for field in fields:
        path = class_path(owner, "__dataclass_fields__").item(field.name)
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            factory = frame.inputs.lift(field.default_factory, path.attribute("default_factory"))
            value = calls.call(frame, factory, (), {})
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(owner)):
            value = frame.inputs.lift(field.default, path.attribute("default"))
        else:
            continue
        if owner.__dataclass_params__.frozen:
            attributes.hold(instance, field.name, value)
        else:
            attributes.set_attribute(frame, instance, field.name, value)
    if hasattr(owner, "__post_init__"):
        calls.call(frame, attributes.get_attribute(frame, instance, "__post_init__"), (), {})


def users_operator(frame: Frame, python_operator: Any, *operands: Value, in_place: bool = False) -> Value:
    """The result of an operator that the user's class defines, or MISSING if none of them does."""
    if not any(isinstance(operand, Instance | Record | External) for operand in operands):
        return MISSING
    name, (first, *rest) = python_operator.__name__.strip("_"), operands
    own = attributes.special_method(frame, first, f"__i{name}__" if in_place else f"__{name}__")
    if own is not None and not any(_has_priority(other, first) for other in rest):
        return _implemented(calls.call(frame, own, tuple(rest), {}))
    if in_place and own is None:
        return MISSING
    is_python_number = type(first) in (int, float) or getattr(first, "python", False)
    if (
        name in _ARITHMETIC
        and is_python_number
        and (mirrored := attributes.special_method(frame, rest[0], f"__r{name}__"))
    ):
        return _implemented(calls.call(frame, mirrored, (first,), {}))
    if python_operator in (operator.eq, operator.ne) and all(map(_compares_by_identity, operands)):
        return frame.inputs.are_same(*operands) == (python_operator is operator.eq)
    comparisons = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
    hooks = (
        (f"__{name}__", f"__r{name}__", "__array_ufunc__", "__array_priority__") if name in _ARITHMETIC else comparisons
    )
    for record in (operand for operand in operands if isinstance(operand, Record)):
        if any(in_class(record.type, hook) is not in_class(tuple, hook) for hook in hooks):
            raise Refusal(f"this operator of {record.type.__name__} runs in Python")
    return MISSING


def _has_priority(other: Value, first: Value) -> bool:
    kind = other.type if isinstance(other, Instance | Record | External) else object
    return kind is not first.type and issubclass(kind, first.type)


def _compares_by_identity(value: Value) -> bool:
    names = ("__eq__", "__ne__")
    return isinstance(value, External) and all(in_class(value.type, name) is vars(object)[name] for name in names)


def _implemented(result: Value) -> Value:
    if any(isinstance(each, External) and each.object is NotImplemented for each in alternatives(result)):
        raise Refusal("an operator returns NotImplemented", array_work=False)
    return result
