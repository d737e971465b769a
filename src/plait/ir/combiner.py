"""Combiners: the associative, commutative operations that reductions and scatters may apply in any order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plait.ir.expression import BOOL, DType, Expr, apply, bitcast, cast, constant, select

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
        if self.name in ("argmax", "argmin"):  # if nothing beats this value, everything equals it and 0 is right
            return constant(_extreme(dtype, highest=self.name == "argmin"), dtype), constant(0, dtypes[1])
        if self.name in ("maximum", "minimum"):
            return (constant(_extreme(dtype, highest=self.name == "minimum"), dtype),)
        return (
            constant({"multiply": 1, "bitwise_and": -1, "fmax": math.nan, "fmin": math.nan}.get(self.name, 0), dtype),
        )

    def combine(self, state: Sequence[Expr], update: Sequence[Expr], *, in_order: bool = False) -> tuple[Expr, ...]:
        """`in_order` promises that the update's position is later than the state's."""
        old, new = state[0], update[0]
        beats = "greater" if self.name in ("argmax", "maximum") else "less"
        if self.name in ("argmax", "argmin") and in_order:  # the position moves just when the bits of the value do
            [extreme] = Combiner("maximum" if self.name == "argmax" else "minimum").combine([old], [new])
            bits = np.dtype(f"i{old.dtype.itemsize}") if old.dtype.kind == "f" else old.dtype
            return extreme, select(apply("equal", bitcast(extreme, bits), bitcast(old, bits)), state[1], update[1])
        if self.name in ("argmax", "argmin"):
            earlier = update[1] < state[1]
            wins = apply(beats, new, old) | (apply("equal", new, old) & earlier)
            if old.dtype.kind == "f":  # the first NaN beats everything
                wins = wins | (apply("isnan", new) & (~apply("isnan", old) | earlier))
            return select(wins, new, old), select(wins, update[1], state[1])
        if self.name in ("maximum", "minimum") and old.dtype.kind == "f":
            # Setting every bit gives a NaN, which the CPU's own maximum then keeps: two short steps on the chain.
            bits = np.dtype(f"i{old.dtype.itemsize}")
            extreme = bitcast(select(apply(beats, new, old), new, old), bits)
            return (bitcast(extreme | apply("negative", cast(apply("isnan", new), bits)), old.dtype),)
        if self.name == "add" and new.op == "multiply" and new.dtype.kind == "f":
            return (apply("fma", *new.args, old),)
        if self.name == "add" and new.op == "select" and new.dtype.kind == "f":
            condition, term, otherwise = new.args
            if term.op == "multiply" and otherwise is constant(0, new.dtype):  # one masked instruction
                return (select(condition, apply("fma", *term.args, old), old),)
        return (apply(_ON_BOOL.get(self.name, self.name) if old.dtype == BOOL else self.name, old, new),)


ADD, ANY = Combiner("add"), Combiner("bitwise_or")
