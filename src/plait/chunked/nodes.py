"""The record of a trace: Dask arrays, and the operations on them that have not become tasks yet."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from plait.chunked.trees import Tree

DaskArray: TypeAlias = Any
Number: TypeAlias = bool | int | float | complex | np.generic
Chunks: TypeAlias = tuple[tuple[int, ...], ...]

_serials = itertools.count()


@dataclass(eq=False)
class Node:
    """An array that is cut along `axis` only, or with None is one piece that every task gets whole.

    Once it has an `array` it is a leaf. Until then it is `form`, a Python expression with a numbered field for each
    operand, applied chunk by chunk. With a `tree`, the results for the chunks are combined into one piece.
    """

    kind: type  # of a chunk
    dtype: np.dtype[Any]
    chunks: Chunks
    axis: int | None
    array: DaskArray = None
    form: str = ""
    operands: tuple[Node | Number, ...] = ()
    tree: Tree | None = None
    reorders: bool = False  # whether computing it a second time might round differently
    computed: bool = False  # whether some stage has computed it already
    depth: int = 0
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))

    @property
    def rank(self) -> int:
        return len(self.chunks)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of rows in each chunk."""
        return () if self.axis is None else self.chunks[self.axis]

    @property
    def inputs(self) -> list[Node]:
        return [operand for operand in self.operands if isinstance(operand, Node)]

    @property
    def is_sparse(self) -> bool:
        return issubclass(self.kind, sp.sparray | sp.spmatrix)

    @property
    def is_matrix(self) -> bool:
        """Whether `*` and `**` mean products of matrices."""
        return issubclass(self.kind, np.matrix | sp.spmatrix)

    def zeros(self, rows: int) -> Any:
        """A chunk with that many rows. The system maps no memory for zeros that nobody touches."""
        shape = tuple(rows if axis == self.axis else extent for axis, extent in enumerate(self.shape))
        return self.kind(shape, dtype=self.dtype) if self.is_sparse else np.zeros(shape, self.dtype).view(self.kind)

    @property
    def meta(self) -> Any:
        shape = (0,) * self.rank
        return self.kind(shape, dtype=self.dtype) if self.is_sparse else np.empty(shape, self.dtype).view(self.kind)


def is_chunk(value: Any) -> bool:
    """Whether it is an array of numbers whose operations the rules know."""
    return (type(value) in (np.ndarray, np.matrix) or (sp.issparse(value) and value.ndim == 2)) and (
        value.dtype.kind in "biufc"
    )


def unbuilt(roots: Iterable[Node]) -> list[Node]:
    """The nodes without an array that these depend on or are, each after its operands."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node.array is None and node not in found:
            found.add(node)
            pending += node.inputs
    return sorted(found, key=lambda node: node.serial)
