"""The index simplifier against brute force: whatever it folds or proves must hold at every point of the domain."""

import math
import operator
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.ir import bounds, expression, index
from plait.ir.bounds import interval, nonnegative
from plait.ir.expression import INT64, ONE, ZERO, Variable, constant, product, select
from plait.ir.rewrite import substitute

COMPARISONS = {"less": operator.lt, "less_equal": operator.le, "equal": operator.eq}
MEANINGS = COMPARISONS | {
    "minimum": min,
    "maximum": max,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "quotient": operator.floordiv,
    "modulus": operator.mod,
    "invert": operator.not_,
    "select": lambda condition, then, otherwise: then if condition else otherwise,
    "product": lambda *factors: math.prod(factors),
}
BUILDERS = [
    *[(operation, operation) for operation in (operator.add, operator.sub, operator.add, operator.mul)],
    (index.minimum, min),
    (index.maximum, max),
    (lambda left, right: index.divide(left, right)[0], operator.floordiv),
    (lambda left, right: index.divide(left, right)[1], operator.mod),
    (lambda left, right: select(index.less(left, right), left, right - 1), lambda x, y: x if x < y else y - 1),
]


def evaluate(expression, point):
    if isinstance(expression, Variable):
        return point[expression]
    if expression.is_constant:
        return expression.value
    args = [evaluate(arg, point) for arg in expression.args]
    if expression.op == "sum":
        return expression.value[0] + sum(map(operator.mul, expression.value[1], args))
    if expression.op in ("quotient", "modulus"):
        assert min(args) >= 0, f"{expression} has a negative operand at {point}"
    return MEANINGS[expression.op](*args)


def points_of(variables):
    """Every assignment within the bounds. A variable with no bound takes the few values nearest to zero."""
    points = [{}]
    for variable in variables:
        points = [
            point | {variable: value}
            for point in points
            for value in range(
                -2 if variable.lower is None else evaluate(variable.lower, point),
                (3 if variable.upper is None else evaluate(variable.upper, point)) + 1,
            )
        ]
    return points


def size(name, least=0):
    return Variable(name, INT64, constant(least))


def random_domain(random):
    n, m = size("n", random.choice([0, 0, 1, 2])), size("m", random.choice([0, 1]))
    i = index.axis(random.choice([n, n * m, n + 1, constant(4), index.maximum(n - 1, 0), index.divide(n + 1, 2)[0]]))
    lower, upper = random.choice([(ZERO, m - 1), (ZERO, i), (i + 1, n - 1), (-i, index.minimum(i, m)), (None, None)])
    variables = [n, m, i, Variable("j", INT64, lower, upper)]
    return variables, points_of(variables)


def random_expression(random, variables, points, depth):
    """A simplified expression, and the values at the points of the same arithmetic done plainly."""
    if not depth:
        leaf = random.choice([*variables, *variables, *map(constant, (-2, -1, 0, 1, 2, 3, 4))])
        return leaf, [evaluate(leaf, point) for point in points]
    build, compute = random.choice(BUILDERS)
    left, lefts = random_expression(random, variables, points, depth - 1)
    right, rights = random_expression(random, variables, points, random.randrange(depth))
    if compute in (operator.floordiv, operator.mod) and 0 in rights:
        return left, lefts
    return build(left, right), list(map(compute, lefts, rights))


def assert_takes(expression, points, values):
    assert [evaluate(expression, point) for point in points] == values, f"{expression}"


@given(st.randoms(use_true_random=True))
def test_folding_keeps_values_and_proofs_are_true(random):
    variables, points = random_domain(random)
    for _ in range(10):
        expression, values = random_expression(random, variables, points, random.randint(1, 3))
        assert_takes(expression, points, values)
        assert_takes(index.recombine(expression), points, values)
        low, high = interval(expression)
        assert all(low <= value <= high for value in values), f"{expression}"
        for margin in (min(values, default=0) + 1, 0):
            assert not nonnegative(expression - margin) or all(value >= margin for value in values), f"{expression}"
        other, others = random_expression(random, variables, points, 1)
        for name, compare in COMPARISONS.items():
            assert_takes(getattr(index, name)(expression, other), points, list(map(compare, values, others)))


@given(st.randoms(use_true_random=True))
def test_substitution_commutes_with_evaluation(random):
    variables, points = random_domain(random)
    for _ in range(5):
        inner, inner_values = random_expression(random, variables, points, 2)
        free = Variable("free", INT64, ZERO if min(inner_values, default=0) >= 0 else None)
        extended = [point | {free: value} for point, value in zip(points, inner_values)]
        outer, values = random_expression(random, [*variables, free, free], extended, 3)
        assert_takes(substitute(outer, {free: inner}), points, values)


@given(st.randoms(use_true_random=True))
def test_a_reshaped_index_names_the_same_position(random):
    n, m = size("n"), size("m")
    factors = random.choices([n, m, n + 1, ONE, constant(2), constant(3)], k=random.randint(1, 4))

    def regrouped():
        groups = [[] for _ in range(random.randint(1, 3))]
        for factor in factors:
            random.choice(groups).append(factor)
        return [product(group) for group in groups]

    before, after = regrouped(), regrouped()
    axes = [index.axis(extent) for extent in before]
    indices = index.delinearize(index.linearize(axes, before), after)
    again = index.linearize(indices, after)
    for point in points_of([n, m, *axes]):
        position = 0
        for axis, extent in zip(axes, before):
            position = position * evaluate(extent, point) + point[axis]
        assert evaluate(again, point) == position
        for at, extent in reversed(list(zip(indices, after))):
            position, expected = divmod(position, evaluate(extent, point))
            assert evaluate(at, point) == expected


@pytest.mark.parametrize("shape", ["n", "n m", "n m k", "n n", "n 3 3", "2 n 4", "1 n 1 m", "2 3 4"])
def test_linearize_and_delinearize_cancel(shape):
    sizes = {name: size(name) for name in "nmk"}
    extents = [sizes[name] if name in sizes else constant(int(name)) for name in shape.split()]
    axes = tuple(ZERO if extent is ONE else index.axis(extent) for extent in extents)
    assert index.delinearize(index.linearize(axes, extents), extents) == axes
    position = index.axis(product(extents))
    assert index.linearize(index.delinearize(position, extents), extents) is position


def test_interning_keeps_the_living_and_few_of_the_dead():
    n = expression.Variable("n")
    kept, first = n * n + 1, weakref.ref(n + 123_456)
    for offset in range(2, 2 + len(expression._interned) + 2 * expression._FEWEST_SWEPT):
        n + -offset
    assert first() is None and n * n + 1 is kept


def test_narrowing_a_variable_proves_more():
    n = expression.Variable("n")
    assert not bounds.nonnegative(n * n - n)
    bounds.narrow(n, expression.constant(5), expression.constant(9))
    assert bounds.nonnegative(n * n - n) and bounds.interval(n + 1) == (6, 10)
