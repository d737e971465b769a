"""Says in a few readable lines what a variant assumes about sizes. `ir("graph")` lists every guard as it is."""

from __future__ import annotations

from plait.graph.facts import Facts
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import interval
from plait.ir.expression import INT64, ONE, Expr, Variable, walk
from plait.ir.printer import Printer

_HUGE = 2**31 - 1  # bounds from here on only keep index arithmetic from overflowing
_SIGNS = {"equal": ("==", None), "less": ("<", ">="), "less_equal": ("<=", ">")}


def assumptions(program: ir.Program, facts: Facts, printer: Printer) -> list[str]:
    """The type of each array, then the range of each size, then the relations between sizes."""
    buffers = [item.buffer for item in program.inputs if isinstance(item, ir.Window)]
    lines = [f"{each.name}: {each.dtype}[{printer.several(each.shape)}]" for each in buffers]
    roots = [extent for each in buffers for extent in each.shape]
    roots += [item for item in program.inputs if isinstance(item, Variable) and item not in facts.replacements]
    sizes = [each for each in walk(roots) if isinstance(each, Variable) and each.dtype == INT64]
    for size in sizes:
        (low, high), name = interval(size), printer.expression(size)
        may_be_one = facts.known(index.equal(size, ONE)) is not False
        low += low == 1 and not may_be_one
        parts = [f"{name} >= {low}"] * (low > -_HUGE and (low != 0 or size in facts.arguments))
        parts += [f"{name} <= {high}"] * (high < _HUGE)
        parts += [f"{name} != 1"] * (low <= 1 <= high and not may_be_one)
        lines += [", ".join(parts)] * bool(parts)
    conditions = (each.condition for each in program.guards if isinstance(each, ir.Check))
    relations = (_relation(each, printer) for each in conditions if each.variables <= set(sizes))
    return [*lines, *dict.fromkeys(filter(None, relations))]


def _relation(condition: Expr, printer: Printer) -> str | None:
    """A comparison of several sizes. That two differ, or that a product is positive, is of no interest."""
    is_negated = condition.op == "invert"
    test = condition.args[0] if is_negated else condition
    sign = _SIGNS.get(test.op, (None, None))[is_negated]
    if sign is None or len(test.variables) < 2 or test.args[0].dtype != INT64:
        return None
    if test.op != "equal" and any(side.is_constant and not 1 < abs(side.value) < _HUGE for side in test.args):
        return None
    return f" {sign} ".join(map(printer.expression, test.args))
