"""Values whose type depends on the path taken, and the ways to choose among numbers without a branch."""

from __future__ import annotations

from collections.abc import Iterator

from plait.capture.objects import Either
from plait.graph.values import PYTHON_DTYPES, Record, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.expression import DType, Expr, Variable, cast, constant, select
from plait.ir.rewrite import substitute


def alternatives(value: Value) -> tuple[Value, ...]:
    return value.alternatives if isinstance(value, Either) else (value,)


def number_dtype(value: Value) -> DType | None:
    if isinstance(value, Scalar):
        return value.dtype
    return PYTHON_DTYPES.get(type(value)) if type(value) is not int or abs(value) < 2**63 else None


def by_tag(value: Value, choices: dict[int, Expr]) -> Expr:
    """The choice for the alternative in use. It does not matter what it is for an alternative with none."""
    *others, (_, result) = choices.items()
    for position, choice in others:
        result = select(index.equal(value.tag, position), choice, result)
    return result


def held_as(value: Value, dtype: DType) -> Expr:
    """What a cell of this dtype holds for a value: its number of that dtype, or one known at compile time."""
    choices = {}
    for position, option in enumerate(alternatives(value)):
        scalar = None if number_dtype(option) is None else as_scalar(option)
        if scalar is not None and (scalar.dtype == dtype or scalar is not option):
            choices[position] = cast(scalar.expression, dtype)
    return by_tag(value, choices) if choices else constant(0, dtype)


def eithers_in(value: Value) -> Iterator[Either]:
    if isinstance(value, Either):
        yield value
    elif isinstance(value, tuple | list | slice):
        for part in (value.start, value.stop, value.step) if isinstance(value, slice) else value:
            yield from eithers_in(part)


def with_choice(value: Value, either: Either, choice: Value) -> Value:
    if isinstance(value, slice):
        return slice(*with_choice((value.start, value.stop, value.step), either, choice))
    if not isinstance(value, tuple | list):
        return choice if value is either else value
    parts = [with_choice(part, either, choice) for part in value]
    return parts if isinstance(value, list) else Record.of(getattr(value, "type", tuple), parts)


def _select_numbers(condition: Expr, first: Value, second: Value) -> Value:
    scalars = [as_scalar(option) for value in (first, second) for option in alternatives(value)]
    by_type = {scalar.type: scalar for scalar in scalars if scalar is not None}
    options = []
    for scalar in by_type.values():
        sides = [held_as(value, scalar.dtype) for value in (first, second) if scalar.dtype in _dtypes(value)]
        options.append(Scalar(select(condition, sides[0], sides[-1]), scalar.python))
    if len(options) == 1:
        return options[0]

    def tag(value: Value) -> Expr:
        types = (getattr(option, "type", type(option)) for option in alternatives(value))
        return by_tag(value, {position: constant(list(by_type).index(kind)) for position, kind in enumerate(types)})

    return Either(select(condition, tag(first), tag(second)), tuple(options))


def _dtypes(value: Value) -> list[DType]:
    return [dtype for dtype in map(number_dtype, alternatives(value)) if dtype is not None]


def select_states(condition: Expr, first: dict[str, Value], second: dict[str, Value]) -> dict[str, Value] | None:
    """Where two paths did nothing and differ only in numbers, no branch is needed."""
    differing = [name for name in first if first[name] is not second[name]]
    if any(
        len(_dtypes(state[name])) < len(alternatives(state[name])) for name in differing for state in (first, second)
    ):
        return None
    return first | {name: _select_numbers(condition, first[name], second[name]) for name in differing}


def without_tag(result: Value, either: Either) -> Value:
    """`total + x`, where total is still its first value 0 or already a scalar, is one addition in both cases."""
    if isinstance(result, Scalar) and result.expression.op == "select" and len(either.alternatives) == 2:
        condition, at_start, later = result.expression.args
        start, held = either.alternatives
        if condition is index.equal(either.tag, 0) and type(start) in (int, float) and isinstance(held, Scalar):
            number = as_scalar(start)
            assert number is not None
            cell = held.expression
            if (
                isinstance(cell, Variable)
                and substitute(later, {cell: cast(number.expression, cell.dtype)}) is at_start
            ):
                return Scalar(later, result.python)
    return result
