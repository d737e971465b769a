"""Gives a reduction over windows a first stage that reads each element once and in whole vectors.

The stage runs along `e = step * j + k`, where `j` numbers the windows and `k` goes through one. Pooling or a box filter
reduces its other axes there, and a filter over strided data packs it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from plait.fusion.costs import is_small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.estimate import paces
from plait.ir.expression import ONE, TRUE, Expr, Variable, select, walk
from plait.ir.rewrite import Substitution
from plait.schedule.domains import kept_axes, map_stores


def stage_windows(program: ir.Program) -> ir.Program:
    return map_stores(program, lambda store: _staged(store) or [store])


class _Window(NamedTuple):
    store: ir.Store
    outer: Variable
    inner: Variable
    step: Expr

    def stage(self, value: Expr, kept: list[Variable], *, reduces: bool) -> tuple[ir.Body, Expr] | None:
        """The statements that compute the value along `e`, and the load that stands for it."""
        store, extents = self.store, dict(zip(self.store.axes, self.store.extents))
        count, length = extents[self.outer], extents[self.inner]
        span = self.step * (count - 1) + length
        if self.step is not length:
            span = select(index.less(0, count) & index.less(0, length), span, 0)
        along = index.axis(span, self.outer.name)
        moved = Substitution({self.inner: along - self.step * self.outer})(value)
        if self.outer in moved.variables:
            return None
        extents[along] = span
        held = [*(axis for axis in kept if axis is not self.outer), along]
        axes = [*held, *(axis for axis in store.axes if reduces and axis not in (*kept, self.inner))]
        buffer = Buffer("windows", value.dtype, [extents[axis] for axis in held])
        first = ir.Store(
            (buffer,), buffer.locate(held), (moved,), store.combiner if reduces else None, tuple(axes),
            tuple(extents[axis] for axis in axes), defines=True, lines=store.lines,
        )  # fmt: skip
        return [ir.Declare(buffer), first], buffer.load(*held[:-1], self.step * self.outer + self.inner)


def _window_in(load: Expr, store: ir.Store, kept: list[Variable]) -> _Window | None:
    """The pair of axes that share the load's fastest dimension, if together they leave out nothing."""
    extents, position = dict(zip(store.axes, store.extents)), load.args[load.value.order[-1]]
    match sorted(position.variables & extents.keys(), key=lambda axis: axis in kept):
        case [inner, outer] if outer in kept and inner not in kept and not is_small(extents[inner]):
            step = slope(position, outer)
            if step is not None and step in (ONE, extents[inner]) and slope(position, inner) is ONE:
                return _Window(store, outer, inner, step)
    return None


def _staged(store: ir.Store) -> ir.Body | None:
    if not (store.defines and store.combiner and len(store.buffers) == 1 and store.where is TRUE):
        return None
    loads, [value] = [load for load in ir.loads(store) if load.args], store.values
    if not any(len(at.variables) > 1 for load in loads for at in load.args):
        return None
    ragged = any(each.buffers or not each.variables.isdisjoint(store.axes) for each in store.extents)
    if ragged or any(at.buffers for load in loads for at in load.args):
        return None
    if any(each.op in ("branch", "require") for each in walk([value])):
        return None
    kept = kept_axes(store)
    pace = dict(zip(kept, paces(store.buffers[0], store.indices, kept)))
    kept.sort(key=lambda axis: -pace[axis])
    for load in loads:
        if (window := _window_in(load, store, kept)) is None:
            continue
        last = [axis for axis in store.axes if axis in kept or axis is window.inner]
        if len(last) < len(store.axes) and (staged := window.stage(value, kept, reduces=True)):
            extents = tuple(extent for axis, extent in zip(store.axes, store.extents) if axis in last)
            return [*staged[0], replace(store, values=(staged[1],), axes=tuple(last), extents=extents)]
        is_strided = not load.value.strides[load.value.order[-1]].is_constant
        if is_strided and window.step is ONE and load.variables.intersection(store.axes) <= set(last):
            packed = window.stage(load, [axis for axis in kept if axis in load.variables], reduces=False)
            if packed and all(each is load for each in loads if each.value is load.value):
                change = Substitution(loads={load.value: lambda *_, item=packed[1]: item})
                return [*packed[0], store.map_expressions(change)]
    return None
