"""Merge lattices, after TACO and MLIR's sparsifier: where along one index an expression can store something.

A point is a set of iterators, and stands for the coordinates that all of them have. The empty point is the universal
index: every coordinate. A loop visits the coordinates of any point, and ends when each has an exhausted iterator.
The loop body works from flags that say which iterators are present, so it is written once, and only the least points
matter.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import reduce

from plait.sparse.notation import Apply, Node, Reduce

Point = frozenset[Hashable]
Lattice = tuple[Point, ...]
UNIVERSAL: Lattice = (frozenset(),)
NOWHERE: Lattice = ()
MOST_POINTS = 16


def least(points: Iterable[Point]) -> Lattice:
    """Drops each point that holds another, as its coordinates are among the other's."""
    unique = list(dict.fromkeys(points))
    return tuple(point for point in unique if not any(other < point for other in unique))


def disjunction(first: Lattice, second: Lattice) -> Lattice:
    return least((*first, *second))


def conjunction(first: Lattice, second: Lattice) -> Lattice:
    """A product of sums has exponentially many points. Past a limit, either side alone covers the same and more."""
    points = least(a | b for a in first for b in second)
    return points if len(points) <= MOST_POINTS else min(first, second, key=len)


def lattice_of(node: Node, iterator: Callable[[Node], Hashable | None]) -> Lattice:
    """`iterator` names the iterator of each part that has one along the index. Other operands are everywhere."""
    if (own := iterator(node)) is not None:
        return (frozenset([own]),)
    if isinstance(node, Reduce):
        return reduce(disjunction, (lattice_of(operand, iterator) for operand in node.operands))
    if not isinstance(node, Apply):
        return UNIVERSAL
    parts = [lattice_of(operand, iterator) for operand in node.operands]
    return reduce(
        disjunction, (reduce(conjunction, (parts[k] for k in group), UNIVERSAL) for group in node.needs), NOWHERE
    )
