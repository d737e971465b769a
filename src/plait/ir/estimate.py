"""Rough sizes for decisions that affect speed and layout. They use no real size, so they hold for every call."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from plait.ir.buffer import Buffer
from plait.ir.expression import Expr, Variable

TYPICAL_EXTENT = 1009
SCATTERED = 10**30  # the pace of an index that is loaded, or otherwise unpredictable


def estimate(expression: Expr, known: Mapping[Variable, int] = {}) -> int:
    """The value of an int64 expression if every unknown were a typical extent."""
    if isinstance(expression, Variable):
        return known.get(expression, TYPICAL_EXTENT)
    op = expression.op
    if op == "constant":
        return int(expression.value)
    if op not in ("sum", "product", "quotient", "floor_divide", "modulus", "remainder", "minimum", "maximum"):
        return TYPICAL_EXTENT
    args = [estimate(arg, known) for arg in expression.args]
    if op == "sum":
        return int(expression.value[0] + sum(map(math.prod, zip(args, expression.value[1]))))
    if op in ("product", "minimum", "maximum"):
        return math.prod(args) if op == "product" else min(args) if op == "minimum" else max(args)
    return divmod(args[0], args[1] or 1)[op in ("modulus", "remainder")]


def paces(buffer: Buffer, indices: Sequence[Expr], axes: Sequence[Variable]) -> list[int]:
    """For each axis, about how many elements one step along it moves through the buffer; 0 if it does not."""
    weights, weight = {}, 1
    for number in reversed(buffer.order):
        weights[number] = 0 if buffer.strides[number].value == 0 else weight
        weight *= max(estimate(buffer.shape[number]), 1)
    origin = dict.fromkeys(axes, 0)
    result = []
    for axis in axes:
        total, moves = 0, False
        for number, index in enumerate(indices):
            if axis in index.variables and weights[number]:
                step = 1 if index is axis else estimate(index, {**origin, axis: 1}) - estimate(index, origin)
                total += step * weights[number]
                moves = True
        result.append(abs(total) or SCATTERED * moves)
    return result


def memory_order(operands: Sequence[Sequence[int]], rank: int) -> tuple[int, ...]:
    """The axes from slowest to fastest, given each operand's paces: NumPy's order "K", with C winning conflicts."""
    fastest_first: list[int] = []
    for axis in reversed(range(rank)):
        place = len(fastest_first)
        for position in reversed(range(place)):
            other = fastest_first[position]
            votes = [pace[axis] < pace[other] for pace in operands if pace[axis] and pace[other]]
            if votes and not all(votes):
                break
            if votes:
                place = position
        fastest_first.insert(place, axis)
    return tuple(reversed(fastest_first))
