"""Hands a large `x.T @ x` to NumPy's BLAS, which computes only one triangle. Sizes decide at run time."""

from __future__ import annotations

from plait.fusion.costs import is_small
from plait.ir import statement as ir
from plait.ir.bounds import slope
from plait.ir.combiner import ADD
from plait.ir.expression import FLOAT32, FLOAT64, TRUE, ZERO, Expr, Variable, product
from plait.ir.rewrite import substitute
from plait.schedule.domains import map_stores

_LARGE_TERMS = 1 << 20
_SHARED_ORDER = 96  # below it, OpenBLAS keeps to one thread


def offer_to_blas(program: ir.Program) -> ir.Program:
    return map_stores(program, lambda store: [_with_choice(store) or store])


def _with_choice(store: ir.Store) -> ir.If | None:
    if (windows := matrix_windows(store)) is None:
        return None
    left, right, _ = windows
    if right != left._replace(shape=left.shape[::-1], strides=left.strides[::-1]):
        return None
    large = (product(store.extents) > _LARGE_TERMS) & ((left.shape[0] >= _SHARED_ORDER) | (ir.THREAD_COUNT < 2))
    return ir.If(large, [ir.MatrixProduct(windows, lines=store.lines)], [store], lines=store.lines)


def matrix_windows(store: ir.Store) -> tuple[ir.Window, ...] | None:
    """The left side, the right side and the result, if the store is a plain product of two strided matrices."""
    value, extents = store.values[0], dict(zip(store.axes, store.extents))
    is_sum = store.defines and store.combiner == ADD and store.where is TRUE
    if not (is_sum and value.op == "multiply" and value.dtype in (FLOAT32, FLOAT64)):
        return None
    if len(store.axes) != 3 or store.indices != store.axes[:2]:
        return None
    if any(is_small(each) or each.buffers or not each.variables.isdisjoint(store.axes) for each in store.extents):
        return None
    row, column, inner = store.axes
    matrices = zip((*value.args, store.buffers[0].load(row, column)), ((row, inner), (inner, column), (row, column)))
    windows = tuple(window for load, axes in matrices if (window := _window(load, axes, extents)))
    return windows if len(windows) == 3 else None


def _window(load: Expr, axes: tuple[Variable, Variable], extents: dict[Variable, Expr]) -> ir.Window | None:
    """The strided matrix that the load walks with just these axes."""
    if load.op != "load" or any(at.buffers for at in load.args) or load.variables & extents.keys() != set(axes):
        return None
    offset = load.value.offset(load.args)
    strides = [slope(offset, axis) for axis in axes]
    fixed = tuple(each for each in strides if each is not None and each.variables.isdisjoint(axes))
    if len(fixed) < len(axes):
        return None
    origin = substitute(offset, dict.fromkeys(axes, ZERO))
    return ir.Window(load.value, origin, tuple(extents[axis] for axis in axes), fixed)
