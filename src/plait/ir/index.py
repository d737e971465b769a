"""The index algebra: comparisons, clamps and divisions of int64 polynomials, folded wherever bounds allow."""

from __future__ import annotations

from collections.abc import Sequence

from plait.ir.bounds import nonnegative
from plait.ir.expression import (
    FALSE,
    INT64,
    ONE,
    TRUE,
    ZERO,
    Expr,
    Monomial,
    Terms,
    Variable,
    add_terms,
    apply,
    as_expression,
    constant,
    node,
    polynomial,
    terms,
)

Index = Expr | int
_QUOTIENT_OF = {"modulus": "quotient", "remainder": "floor_divide"}
DIVISIONS = (*_QUOTIENT_OF, *_QUOTIENT_OF.values())


def axis(extent: Expr, name: str = "i") -> Variable:
    """A new variable that runs over range(extent)."""
    if extent.op == "maximum" and extent.args[1] is ZERO:  # wherever the variable exists, the extent is not 0
        extent = extent.args[0]
    return Variable(name, INT64, ZERO, None if extent.buffers else extent - 1)


def less_equal(left: Index, right: Index) -> Expr:
    left, right = as_expression(left), as_expression(right)
    if not (left.is_constant and right.is_constant):
        if nonnegative(right - left):
            return TRUE
        if nonnegative(left - right - 1):
            return FALSE
    return apply("less_equal", left, right)


def less(left: Index, right: Index) -> Expr:
    reverse = less_equal(right, left)
    return ~reverse if reverse.is_constant else apply("less", left, right)


def equal(left: Index, right: Index) -> Expr:
    left, right = as_expression(left), as_expression(right)
    if left is right:
        return TRUE
    gap = left - right
    return FALSE if nonnegative(gap - 1) or nonnegative(-1 - gap) else apply("equal", left, right)


def minimum(left: Index, right: Index) -> Expr:
    left, right = as_expression(left), as_expression(right)
    return left if nonnegative(right - left) else right if nonnegative(left - right) else apply("minimum", left, right)


def maximum(left: Index, right: Index) -> Expr:
    left, right = as_expression(left), as_expression(right)
    return right if nonnegative(right - left) else left if nonnegative(left - right) else apply("maximum", left, right)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def _graded(monomial: Monomial) -> tuple[int, list[object]]:
    return len(monomial), [factor.order for factor in reversed(monomial)]


def long_division(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with dividend = q * divisor + r, where no term of r is a multiple of the divisor's leading term."""
    divisor_terms, pending = terms(divisor), terms(dividend)
    if not divisor_terms:
        return ZERO, dividend
    leading = max(divisor_terms, key=_graded)
    whole: Terms = {}
    rest: Terms = {}
    while pending:
        monomial = max(pending, key=_graded)
        factor = _without(monomial, leading)
        times, left_over = divmod(pending[monomial], divisor_terms[leading])
        if factor is None or (left_over and monomial) or not times:
            rest[monomial] = pending.pop(monomial)
        else:
            whole[factor] = whole.get(factor, 0) + times
            add_terms(pending, divisor_terms, -times, factor)
    return polynomial(whole), polynomial(rest)


def exact_quotient(dividend: Expr, divisor: Expr) -> Expr | None:
    whole, rest = long_division(dividend, divisor)
    return whole if rest is ZERO else None


def divide(dividend: Index, divisor: Index) -> tuple[Expr, Expr]:
    """Python's divmod, for a divisor that is not zero whenever the result is used.

    (q * d + r) // d -> q + r // d, and r // d -> 0 when 0 <= r < d. The operations `quotient` and `modulus` are
    division and remainder of operands that are not negative, which need no sign correction.
    """
    dividend, divisor = as_expression(dividend), as_expression(divisor)
    if dividend.is_constant and divisor.is_constant:
        pair = divmod(dividend.value, divisor.value) if divisor.value else (0, 0)
        return constant(pair[0]), constant(pair[1])
    if nonnegative(divisor):
        if nonnegative(dividend) and nonnegative(divisor - dividend - 1):
            return ZERO, dividend
        whole, rest = long_division(dividend, divisor)
        for shifted, remainder in ((whole, rest), (whole - 1, rest + divisor), (ZERO, dividend)):
            if not nonnegative(remainder):
                continue
            if remainder is ZERO or nonnegative(divisor - remainder - 1):
                return shifted, remainder
            return shifted + node("quotient", INT64, (remainder, divisor)), node("modulus", INT64, (remainder, divisor))
        if nonnegative(-dividend) and nonnegative(divisor - 1):  # n + -n % d is then plainly a multiple of d
            rounded_up = divide(divisor - 1 - dividend, divisor)[0]
            return -rounded_up, dividend + rounded_up * divisor
    return apply("floor_divide", dividend, divisor), apply("remainder", dividend, divisor)


def _divisions(expression: Expr) -> list[Expr]:
    atoms = dict.fromkeys(factor for monomial in terms(expression) for factor in monomial)
    return [atom for atom in atoms if atom.op in DIVISIONS]


def recombine(expression: Expr) -> Expr:
    """d * (x // d) + x % d -> x, at any scale and depth."""
    while remainders := [atom for atom in _divisions(expression) if atom.op in _QUOTIENT_OF]:
        for atom in remainders:
            spelled_out = atom.args[0] - atom.args[1] * node(_QUOTIENT_OF[atom.op], INT64, atom.args)
            candidate = ZERO
            for monomial, coefficient in terms(expression).items():
                term = constant(coefficient)
                for factor in monomial:
                    term = term * (spelled_out if factor is atom else factor)
                candidate = candidate + term
            if len(_divisions(candidate)) < len(_divisions(expression)):
                expression = candidate
                break
        else:
            break
    return expression


def linearize(indices: Sequence[Expr], extents: Sequence[Expr]) -> Expr:
    """The position of an element in row-major order."""
    position = ZERO
    for index, extent in zip(indices, extents):
        if extent is not ONE:
            position = position * extent + index
    return recombine(position)


def delinearize(position: Expr, extents: Sequence[Expr]) -> tuple[Expr, ...]:
    """The inverse of `linearize`, for a position inside the extents."""
    indices = [ZERO] * len(extents)
    axes = [number for number, extent in enumerate(extents) if extent is not ONE]
    for number in reversed(axes[1:]):
        position, indices[number] = divide(position, extents[number])
    if axes:
        indices[axes[0]] = position
    return tuple(indices)
