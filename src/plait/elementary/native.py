"""Calls of NumPy's and SciPy's own inner loops, for what is too rare or too intricate to inline. No Python runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plait.ir.expression import Expr, complex_of, imag, node, part_dtype, real


def call_loop(module: str, name: str, operands: Sequence[Expr], results: str) -> list[Expr]:
    """The outputs of a ufunc's loop, whose dtypes have the character codes in `results`.

    Each real output is a `libm` node named like `numpy.exp:D->D:1`, whose operands are real too: a complex number
    counts as two. The code generator makes one call for all the nodes that differ only in the last number.
    """
    parts = tuple(
        part for each in operands for part in ((real(each), imag(each)) if each.dtype.kind == "c" else [each])
    )
    loop = f"{module}.{name}:{''.join(each.dtype.char for each in operands)}->{results}"
    outputs, count = [], 0
    for dtype in map(np.dtype, results):
        pieces = [node("libm", part_dtype(dtype), parts, f"{loop}:{count + k}") for k in range(1 + (dtype.kind == "c"))]
        outputs.append(complex_of(*pieces) if dtype.kind == "c" else pieces[0])
        count += len(pieces)
    return outputs
