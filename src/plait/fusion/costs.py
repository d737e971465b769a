"""The cost model: about how many vector instructions an expression takes."""

from __future__ import annotations

from collections.abc import Iterable, Set

from plait import elementary
from plait.ir.expression import Expr, Variable, walk
from plait.ir.index import DIVISIONS

SMALL_EXTENT = 4
GATHER_COST = 4
_COSTLY_FUNCTION = 10
_OWN_COSTS = {"load": 0, "constant": 0, "variable": 0, "sum": 1, "product": 1, "cast": 1, "bitcast": 0, "select": 1}
_OWN_COSTS |= {"branch": 3, "require": 1, "quotient": 12, "modulus": 12}


def is_small(extent: Expr) -> bool:
    """Whether a loop of this extent is unrolled."""
    return extent.is_constant and extent.value <= SMALL_EXTENT


def cost(roots: Iterable[Expr], varying: Set[Variable] | None = None) -> int:
    """Counts what depends on `varying`, as the rest is computed outside the loop. Plain addresses are free."""
    stack, seen, total = list(roots), set(), 0
    while stack:
        node = stack.pop()
        if node in seen or (varying is not None and varying.isdisjoint(node.variables)):
            continue
        seen.add(node)
        if node.op == "load":
            indirect = [index for index in node.args if index.buffers]
            total += GATHER_COST * bool(indirect)
            stack += indirect
            if any(index.op != "variable" and index.depth for index in node.args):
                stack += [part for part in walk([node.value.offset(node.args)]) if part.op in DIVISIONS]
        else:
            total += _OWN_COSTS[node.op] if node.op in _OWN_COSTS else elementary.cost(node.op, node.args[0].dtype)
            stack += node.args
    return total


def has_costly_function(roots: Iterable[Expr]) -> bool:
    """Whether any one operation, such as `exp`, takes many instructions."""
    operations = (node for node in walk(roots) if node.op not in _OWN_COSTS and node.args)
    return any(elementary.cost(node.op, node.args[0].dtype) >= _COSTLY_FUNCTION for node in operations)
