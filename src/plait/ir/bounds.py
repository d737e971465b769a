"""What can be proved about int64 expressions from the bounds of their variables.

Every answer is one-sided: False means "not proved". Polynomials are assumed not to wrap, which capture ensures.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from plait.ir.expression import ZERO, Expr, Terms, Variable, polynomial, terms

Interval = tuple[int, int]
INT64_RANGE: Interval = (-(2**63), 2**63 - 1)
_PROOF_DEPTH = 8
_REMEMBERED = 2048
_SHORT_RANGE = 2**16


def narrow(variable: Variable, lower: Expr | None, upper: Expr | None) -> None:
    """The only way to change a variable's bounds, since what follows from them is remembered."""
    variable.lower, variable.upper = lower, upper
    forget_proofs()


def forget_proofs() -> None:
    interval.cache_clear()
    _is_provable.cache_clear()


@lru_cache(_REMEMBERED)
def interval(expression: Expr) -> Interval:
    """Inclusive numeric bounds. Those of a polynomial may lie outside int64, which tells that it could wrap."""
    op, args = expression.op, expression.args
    if op == "constant":
        return expression.value, expression.value
    if isinstance(expression, Variable):
        return (
            INT64_RANGE[0] if expression.lower is None else interval(expression.lower)[0],
            INT64_RANGE[1] if expression.upper is None else interval(expression.upper)[1],
        )
    if op == "sum":
        low = high = expression.value[0]
        for arg, coefficient in zip(args, expression.value[1]):
            ends = [coefficient * end for end in interval(arg)]
            low, high = low + min(ends), high + max(ends)
        return low, high
    if op == "product":
        low = high = 1
        for arg in args:
            corners = [a * b for a in (low, high) for b in interval(arg)]
            low, high = min(corners), max(corners)
        return low, high
    if op in ("minimum", "maximum", "select") and expression.depth < _PROOF_DEPTH:
        lows, highs = zip(*map(interval, args[-2:]))
        return (max if op == "maximum" else min)(lows), (min if op == "minimum" else max)(highs)
    if op == "quotient":
        return 0, max(interval(args[0])[1], 0) // max(interval(args[1])[0], 1)
    if op == "modulus" or (op == "remainder" and interval(args[1])[0] > 0):
        return 0, max(interval(args[1])[1] - 1, 0)
    if op == "cast" and args[0].dtype.kind == "b":
        return 0, 1
    if op == "cast" and args[0].dtype.kind in "iu" and args[0].dtype.itemsize < 8:
        limits = np.iinfo(args[0].dtype)
        return int(limits.min), int(limits.max)
    return INT64_RANGE


def fits_int64(expression: Expr) -> bool:
    low, high = interval(expression)
    return INT64_RANGE[0] <= low and high <= INT64_RANGE[1]


def coefficient_of(atom: Expr, expression: Expr) -> tuple[Expr, Expr] | None:
    """(c, r) with expression = c * atom + r, or None if the atom is raised to a power."""
    scale: Terms = {}
    rest: Terms = {}
    for monomial, coefficient in terms(expression).items():
        others = tuple([factor for factor in monomial if factor is not atom])
        if len(others) < len(monomial) - 1:
            return None
        (rest if len(others) == len(monomial) else scale)[others] = coefficient
    return polynomial(scale), polynomial(rest)


def slope(expression: Expr, variable: Variable) -> Expr | None:
    """How much the expression grows when the variable grows by one, or None if it is not linear in it."""
    if variable not in expression.variables:
        return ZERO
    parts = coefficient_of(variable, expression)
    if parts is None or variable in parts[0].variables or variable in parts[1].variables:
        return None
    return parts[0]


def _has_fixed_bounds(atom: Expr) -> bool:
    return isinstance(atom, Variable) and not any(end is not None and end.variables for end in (atom.lower, atom.upper))


def _recency(atom: Expr) -> tuple[int, float, int, object]:
    """Loop indices go before sizes, and each index before those that its bounds mention."""
    is_index = any(not _has_fixed_bounds(each) or interval(each)[1] < _SHORT_RANGE for each in atom.variables)
    return is_index, max((each.serial for each in atom.variables), default=-math.inf), atom.depth, atom.order


class _Sample:
    """One choice of values within the variables' bounds. A counterexample is far cheaper than a proof that fails."""

    def __init__(self, pick: Callable[[int], int]) -> None:
        self.pick = pick  # how far above its lower bound the nth variable met lies
        self.values: dict[Expr, int] = {}

    def is_negative(self, expression: Expr) -> bool:
        try:
            return self.value(expression) < 0
        except LookupError:
            return False

    def value(self, expression: Expr) -> int:
        op = expression.op
        if op == "constant":
            return int(expression.value)
        if isinstance(expression, Variable):
            if expression not in self.values:
                low = 0 if expression.lower is None else self.value(expression.lower)
                high = INT64_RANGE[1] if expression.upper is None else self.value(expression.upper)
                if high < low:
                    raise LookupError("the variable does not exist at this point")
                self.values[expression] = min(low + self.pick(len(self.values)), high)
            return self.values[expression]
        if op not in ("sum", "product", "minimum", "maximum", "quotient", "modulus"):
            raise LookupError(op)
        args = [self.value(arg) for arg in expression.args]
        if op == "sum":
            return int(expression.value[0] + sum(map(operator.mul, args, expression.value[1])))
        if op in ("product", "minimum", "maximum"):
            return math.prod(args) if op == "product" else min(args) if op == "minimum" else max(args)
        if args[0] < 0 or args[1] <= 0:
            raise LookupError("the division is not defined at this point")
        return divmod(args[0], args[1])[op == "modulus"]


_PICKS: tuple[Callable[[int], int], ...] = (lambda n: 0, lambda n: 7 + 30 * n, lambda n: 1000 >> min(3 * n, 9))


def nonnegative(expression: Expr, depth: int = _PROOF_DEPTH, ask: Callable[[Expr], bool | None] | None = None) -> bool:
    """Proves expression >= 0 by replacing its newest atom with that atom's worst case, again and again.

    `ask` may settle what is left at any step.
    """
    low, high = interval(expression)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    return _is_provable(expression, depth) if ask is None else _prove(expression, depth, ask)


@lru_cache(_REMEMBERED)
def _is_provable(expression: Expr, depth: int) -> bool:
    return _prove(expression, depth, None)


def _prove(expression: Expr, depth: int, ask: Callable[[Expr], bool | None] | None) -> bool:
    if ask is not None and (answer := ask(expression)) is not None:
        return answer
    atoms = [factor for monomial in terms(expression) for factor in monomial]
    if ask is None and len(set(atoms)) == len(atoms) and all(map(_has_fixed_bounds, atoms)):
        return False  # the interval was exact
    if ask is None and any(_Sample(pick).is_negative(expression) for pick in _PICKS):
        return False
    atom = max(atoms, key=_recency)
    parts = coefficient_of(atom, expression)
    if parts is None:
        return False
    scale, rest = parts
    rising = nonnegative(scale, depth - 1)
    if not rising and not nonnegative(-scale, depth - 1):
        return False

    def holds_at(value: Expr | int | None) -> bool:
        return value is not None and nonnegative(scale * value + rest, depth - 1, ask)

    if isinstance(atom, Variable):
        return holds_at(atom.lower if rising else atom.upper)
    if atom.op in ("minimum", "maximum", "select"):
        either_suffices = atom.op == ("maximum" if rising else "minimum")
        return (any if either_suffices else all)(map(holds_at, atom.args[-2:]))
    if atom.op in ("modulus", "remainder") and nonnegative(atom.args[1] - 1, depth - 1):
        return holds_at(0 if rising else atom.args[1] - 1)
    if atom.op == "modulus":
        return holds_at(0 if rising else atom.args[1])
    if atom.op == "quotient" and nonnegative(atom.args[1] - 1, depth - 1):
        dividend, divisor = atom.args
        multiple = dividend - divisor + 1 if rising else dividend  # bounds divisor * atom
        if nonnegative(scale * multiple + divisor * rest + divisor - 1, depth - 1, ask):
            return True
    end = interval(atom)[0 if rising else 1]
    return INT64_RANGE[0] < end < INT64_RANGE[1] and holds_at(end)
