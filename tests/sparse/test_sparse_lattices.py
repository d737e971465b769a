"""Merge lattices, with no code generated. A lattice is written as its points: "ab c" is {a, b} and {c}."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.ir.expression import FLOAT64, ZERO
from plait.sparse.lattice import MOST_POINTS, lattice_of
from plait.sparse.notation import Apply, Node, Reduce


class Operand(Node):
    """Sparse along the index if its name is in lower case."""

    def __init__(self, name):
        self.name = name


def _apply(needs):
    return lambda *operands: Apply(operands, None, needs, FLOAT64)


plus, times, left_only, absent = map(_apply, (((0,), (1,)), ((0, 1),), ((0,),), ((0,), ())))
a, b, c, d, X = map(Operand, "abcdX")


def lattice(node):
    return lattice_of(node, lambda part: part.name if isinstance(part, Operand) and part.name.islower() else None)


@pytest.mark.parametrize(
    ("node", "points"),
    [
        (plus(a, b), "a b"),
        (times(a, b), "ab"),
        (times(plus(a, b), c), "ac bc"),
        (plus(times(a, b), c), "ab c"),
        (times(plus(a, b), plus(c, d)), "ac ad bc bd"),
        (plus(a, times(a, b)), "a"),  # absorbed: wherever both are, a is
        (times(a, a), "a"),
        (times(a, X), "a"),  # a dense operand is located
        (plus(a, X), "-"),  # and in a union it needs the universal index
        (times(plus(a, X), b), "b"),
        (left_only(a, b), "a"),
        (absent(a), "-"),
        (Reduce(times(a, b), (), None, ZERO), "ab"),
        (_apply(())(a), ""),
    ],
)
def test_points(node, points):
    assert " ".join(sorted("".join(sorted(point)) or "-" for point in lattice(node))) == points


def stores(node, present):
    if isinstance(node, Operand):
        return node.name in present or node.name.isupper()
    return any(all(stores(node.operands[k], present) for k in group) for group in node.needs)


@given(
    st.recursive(
        st.sampled_from([a, b, c, d, X]), lambda part: st.builds(plus, part, part) | st.builds(times, part, part)
    )
)
def test_a_point_is_present_just_where_the_expression_can_store(node):
    for present in (set(names) for count in range(5) for names in itertools.combinations("abcd", count)):
        assert any(point <= present for point in lattice(node)) == stores(node, present)


def test_a_product_of_many_sums_is_capped_and_still_covers_its_coordinates():
    pairs, node = ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"], X
    for pair in pairs:
        node = times(node, plus(*map(Operand, pair)))
    assert len(lattice(node)) <= MOST_POINTS
    assert all(any(point <= set(present) for point in lattice(node)) for present in itertools.product(*pairs))
