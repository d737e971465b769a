"""Buffers: the memory that loads and stores name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from plait.ir.expression import (
    ONE,
    ZERO,
    DType,
    Expr,
    Terms,
    add_terms,
    constant,
    node,
    polynomial,
    product,
    serials,
    terms,
)
from plait.ir.index import recombine

Shape = tuple[Expr, ...]


def dense_strides(shape: Sequence[Expr], order: Sequence[int], itemsize: int) -> Shape:
    """Strides in bytes with no gaps, where `order` lists the axes from slowest to fastest."""
    strides = [ZERO] * len(shape)
    step = constant(itemsize)
    for axis in reversed(order):
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


class Buffer:
    """An `input` is the caller's array, a `local` is made by `Declare`, and a `reference` is pointed by `Bind`.

    The address space follows from where a local is declared: inside a threaded loop it is private to a thread, and
    inside a vector loop to a lane. A local of rank 0 is a mutable scalar.
    """

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[Expr] = (),
        order: Sequence[int] | None = None,
        kind: Literal["input", "local", "reference"] = "local",
        strides: Sequence[Expr] | None = None,
    ) -> None:
        self.name, self.dtype, self.shape, self.kind = name, dtype, tuple(shape), kind
        self.order = tuple(range(len(shape)) if order is None else order)
        self.strides = dense_strides(shape, self.order, dtype.itemsize) if strides is None else tuple(strides)
        self.serial = next(serials)
        self._offsets: dict[Shape, Expr] = {}

    @property
    def size(self) -> Expr:
        return product(self.shape)

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape, self.order, self.dtype.itemsize)

    def load(self, *indices: Expr) -> Expr:
        return node("load", self.dtype, self.locate(indices), self)

    def locate(self, indices: Sequence[Expr]) -> Shape:
        """The indices in normal form: along an axis of extent 1 there is only 0."""
        return tuple([ZERO if extent is ONE else index for index, extent in zip(indices, self.shape)])

    def offset(self, indices: Sequence[Expr]) -> Expr:
        """The distance in bytes from the first element."""
        key = tuple(indices)
        if key not in self._offsets:
            total: Terms = {}
            for index, stride in zip(key, self.strides):
                for monomial, coefficient in terms(stride).items():
                    add_terms(total, terms(index), coefficient, monomial)
            self._offsets[key] = recombine(polynomial(total))
        return self._offsets[key]

    def __repr__(self) -> str:
        return f"{self.name}#{self.serial}"
