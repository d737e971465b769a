"""Combiners: the associative, commutative operations that reductions and scatters may apply in any order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plait.ir.expression import BOOL, DType, Expr, apply, constant, select

_ON_BOOL = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}


def _extreme(dtype: DType, *, highest: bool) -> float:
    if dtype.kind == "f":
        return math.inf if highest else -math.inf
    if dtype.kind == "b":
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


@dataclass(frozen=True)
class Combiner:
    """Named after its ufunc. `argmax` and `argmin` have a tuple state: the value, then its position."""

    name: str

    def identity(self, dtypes: Sequence[DType]) -> tuple[Expr, ...]:
        dtype = dtypes[0]
        if self.name in ("argmax", "argmin"):
            value = _extreme(dtype, highest=self.name == "argmin")
            return constant(value, dtype), constant(_extreme(dtypes[1], highest=True), dtypes[1])
        if self.name in ("maximum", "minimum"):
            return (constant(_extreme(dtype, highest=self.name == "minimum"), dtype),)
        return (
            constant({"multiply": 1, "bitwise_and": -1, "fmax": math.nan, "fmin": math.nan}.get(self.name, 0), dtype),
        )

    def combine(self, state: Sequence[Expr], update: Sequence[Expr]) -> tuple[Expr, ...]:
        old, new = state[0], update[0]
        if self.name in ("argmax", "argmin"):
            better, tied = new > old if self.name == "argmax" else new < old, apply("equal", new, old)
            earlier = update[1] < state[1]
            wins = better | (tied & earlier)
            if old.dtype.kind == "f":  # the first NaN beats everything
                wins = wins | (apply("isnan", new) & (~apply("isnan", old) | earlier))
            return select(wins, new, old), select(wins, update[1], state[1])
        if self.name == "add" and new.op == "multiply" and new.dtype.kind == "f":
            return (apply("multiply_add", *new.args, old),)
        return (apply(_ON_BOOL.get(self.name, self.name) if old.dtype == BOOL else self.name, old, new),)


ADD, ANY = Combiner("add"), Combiner("bitwise_or")
