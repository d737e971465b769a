"""Hands large matrix products to cuBLAS. Sizes and strides decide at run time."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import index
from plait.ir import statement as ir
from plait.ir.expression import FALSE, Expr
from plait.schedule.blas import matrix_windows

LARGE_TERMS = 1 << 22  # not tuned on a GPU: what a generated kernel should do in about the time of a launch


def offer_to_cublas(program: ir.Program) -> ir.Program:
    """Only outside the user's loops that could be spread, since a kernel cannot call cuBLAS."""

    def visit(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Store):
            return _with_choice(statement)
        if isinstance(statement, ir.For) and statement.independent:
            return statement
        return statement.map_blocks(lambda body: list(map(visit, body)))

    return replace(program, body=list(map(visit, program.body)))


def _with_choice(store: ir.Store) -> ir.Statement:
    windows = matrix_windows(store)
    if windows is None:
        return store
    left, right, out = windows
    worthwhile = index.less(LARGE_TERMS, left.shape[0] * left.shape[1] * right.shape[1]) & _runs_along(out, 1)
    for operand in (left, right):
        worthwhile &= _runs_along(operand, 0) | _runs_along(operand, 1)
    if worthwhile is FALSE:
        return store
    return ir.If(worthwhile, [ir.MatrixProduct(windows, lines=store.lines)], [store], lines=store.lines)


def _runs_along(window: ir.Window, axis: int) -> Expr:
    """cuBLAS takes a matrix whose rows, or whose columns, are contiguous and in order."""
    size = window.buffer.dtype.itemsize
    in_order = index.less_equal(window.shape[axis] * size, window.strides[1 - axis])
    return index.equal(window.strides[axis], size) & in_order
