"""Shapes the iteration space of each store: splits axes that reshapes merged, and orders them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait.fusion.costs import is_small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.estimate import memory_order, paces
from plait.ir.expression import FALSE, INT64, ONE, ZERO, Expr, Variable, branch, walk
from plait.ir.rewrite import Substitution


def map_stores(program: ir.Program, change: Callable[[ir.Store], ir.Body]) -> ir.Program:
    def visit(body: ir.Body) -> ir.Body:
        return [new for old in body for new in (change(old) if isinstance(old, ir.Store) else [old.map_blocks(visit)])]

    return replace(program, body=visit(program.body))


def _with_axes(store: ir.Store, pairs: list[tuple[Variable, Expr]]) -> ir.Store:
    return replace(store, axes=tuple(axis for axis, _ in pairs), extents=tuple(extent for _, extent in pairs))


def split_axes(program: ir.Program) -> ir.Program:
    """(i + c) // d and (i + c) % d become two loops, so that no division is left inside."""
    return map_stores(program, lambda store: [_split(store)])


def _split(store: ir.Store) -> ir.Store:
    if ONE in store.extents:
        units = {axis: ZERO for axis, extent in zip(store.axes, store.extents) if extent is ONE}
        store = store.map_expressions(Substitution(units))
        store = _with_axes(store, [pair for pair in zip(store.axes, store.extents) if pair[0] not in units])
    while store.axes and (found := _division_of_an_axis(store)):
        axis, offset, divisor = found
        number = store.axes.index(axis)
        extent, skipped = store.extents[number], index.divide(offset, divisor)[1]
        count = index.exact_quotient(extent, divisor) if skipped is ZERO else None
        exact = count is not None
        if count is None:  # not a divisible split: whole rows are walked, under a predicate
            count = index.divide(skipped + extent + divisor - 1, divisor)[0]
        outer, inner = index.axis(count, axis.name), index.axis(divisor, axis.name)
        position = outer * divisor + inner - skipped
        rows_before = index.divide(offset, divisor)[0]  # spelled with this, the offset cancels inside the division
        split = store.map_expressions(Substitution({axis: (rows_before + outer) * divisor + inner - offset}))
        pairs = list(zip(split.axes, split.extents))  # later extents may depend on the axis
        if not exact:
            inside = index.less_equal(0, position) & index.less(position, extent)
            split = replace(split, where=branch(inside, split.where, FALSE))
        split = _with_axes(split, [*pairs[:number], (outer, count), (inner, divisor), *pairs[number + 1 :]])
        if len(_divisions(split)) >= len(_divisions(store)):
            break
        store = split
    return store


def _divisions(store: ir.Store) -> list[Expr]:
    """Those that survive in addresses and values."""
    roots = [store.buffers[0].offset(store.indices), *store.values, store.where]
    found = []
    while roots:
        node = roots.pop()
        if not node.variables.isdisjoint(store.axes) and node not in found:
            found.append(node)
            roots += [node.value.offset(node.args)] if node.op == "load" else node.args
    return [node for node in found if node.op in index.DIVISIONS and node.dtype == INT64 and not node.buffers]


def _division_of_an_axis(store: ir.Store) -> tuple[Variable, Expr, Expr] | None:
    if not any(node.op in index.DIVISIONS for node in walk(store.expressions())):
        return None
    for node in _divisions(store):
        dividend, divisor = node.args
        axes = [axis for axis in store.axes if axis in dividend.variables]
        if len(axes) == 1 and slope(dividend, axes[0]) is ONE and divisor.variables.isdisjoint(store.axes):
            extent = store.extents[store.axes.index(axes[0])]
            if node.op in ("quotient", "modulus") and not is_small(extent) and not extent.buffers:
                return axes[0], dividend - axes[0], divisor
    return None


def kept_axes(store: ir.Store) -> list[Variable]:
    """The axes that are not reduced."""
    reduces = store.defines and store.combiner
    return [axis for axis in store.axes if not reduces or any(axis in at.variables for at in store.indices)]


def _long_axes(store: ir.Store) -> list[Variable]:
    return [axis for axis, extent in zip(store.axes, store.extents) if not is_small(extent)]


def vector_axis(store: ir.Store) -> Variable | None:
    """The kept axis to put vectors across, for a reduction that reuses what it loads: a contraction, in which no
    operand spans the whole space, or one over gathered rows or sliding windows.

    Each lane then has its own sum in a register, and nothing is added across lanes.
    """
    long = _long_axes(store)
    kept = [axis for axis in kept_axes(store) if axis in long]
    if not kept or len(kept) == len(long):
        return None
    steps = paces(store.buffers[0], store.indices, kept)
    axis, summed = kept[steps.index(min(steps))], [each for each in long if each not in kept]
    spanning = [load for load in ir.loads(store) if load.variables.issuperset(long)]
    windows = [load for load in spanning if any(axis in at.variables and at.variables & {*summed} for at in load.args)]
    if any(axis in extent.variables for extent in store.extents):
        return None
    pairs = [load for load in spanning if load.args[-1].is_constant and load.buffers - {load.value}]  # complex rows
    if any(paces(load.value, load.args, [axis]) not in ([1], [1 + (load in pairs)]) for load in spanning):
        return None
    if windows and not any(at.buffers for load in windows for at in load.args):
        return axis if windows == spanning else None
    return axis if len(kept) > 1 and all(load.buffers - {load.value} for load in spanning) else None


def loop_order(store: ir.Store) -> list[Variable]:
    """The axes from outermost to innermost: memory order, with those that unroll last."""
    long = _long_axes(store)
    small = [axis for axis in store.axes if axis not in long]
    if store.scattered and store.combiner is None:
        return list(store.axes)
    if (len(long) > 1 and not any(extent.buffers for extent in store.extents)) or vector_axis(store) is not None:
        kept = kept_axes(store)
        spanning = [paces(load.value, load.args, long) for load in ir.loads(store) if load.variables.issuperset(long)]
        target = paces(store.buffers[0], store.indices, long)
        if not spanning or vector_axis(store) is not None:
            pace = dict(zip(long, target))
            long.sort(key=lambda axis: (axis not in kept, -pace[axis]))
            if (across := vector_axis(store)) is not None:  # the rows of a tile must share what is loaded across
                shared = {across}.union(*(load.variables for load in ir.loads(store) if across in load.variables))
                for row in [axis for axis in long if axis in kept and axis not in shared][-1:]:
                    long.remove(row)
                    long.insert(long.index(across), row)
        else:
            long = [
                long[number]
                for number in memory_order([target] if all(target) and not store.scattered else spanning, len(long))
            ]
    return long + small
