"""Sparse tensors of any rank, and `einsum` over them. Outside `jit`, each operation is compiled by itself."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.tensors.running import run

Array = np.ndarray[Any, Any]
FormatName = str | Sequence[str]


class SparseTensor:
    """A tensor with a format for each level. It is made from a NumPy, SciPy or pydata/sparse array, or another tensor.

    `format` is "csf" (the default), "csr", "csc", "dcsr", "dcsc" or "coo", or names each level "dense", "compressed"
    or "singleton". `order` gives the axis of each level. With `blocks`, the levels find dense blocks of that shape.
    """

    __slots__ = ("_layout", "coordinates", "pointers", "shape", "values")
    __array_ufunc__ = None  # so that `array * tensor` asks the tensor
    _layout: str
    shape: tuple[int, ...]
    pointers: tuple[Array, ...]  # of each compressed level
    coordinates: tuple[Array, ...]  # of each compressed or singleton level
    values: Array

    def __init__(
        self, data: Any, format: FormatName = "csf", *, order: Sequence[int] | None = None,
        blocks: Sequence[int] | None = None,
    ) -> None:  # fmt: skip
        made = run(SparseTensor, _operand(data), format, order=order, blocks=blocks)
        for name in self.__slots__:
            setattr(self, name, getattr(made, name))

    @classmethod
    def _from_parts(
        cls, layout: str, shape: tuple[int, ...], pointers: tuple[Array, ...], coordinates: tuple[Array, ...],
        values: Array,
    ) -> SparseTensor:  # fmt: skip
        tensor = cls.__new__(cls)
        tensor._layout, tensor.shape, tensor.values = layout, shape, values
        tensor.pointers, tensor.coordinates = pointers, coordinates
        for array in (*pointers, *coordinates):  # kernels rely on their order
            array.flags.writeable = False
        return tensor

    @property
    def format(self) -> tuple[str, ...]:
        return tuple(ast.literal_eval(self._layout)[0])

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(ast.literal_eval(self._layout)[1])

    @property
    def blocks(self) -> tuple[int, ...] | None:
        return ast.literal_eval(self._layout)[2] or None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.values.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        """How many entries are stored, with the zeros that fill a dense level or a block."""
        return len(self.values)

    def __repr__(self) -> str:
        layout = f"format={self.format}, order={self.order}" + f", blocks={self.blocks}" * bool(self.blocks)
        return f"<SparseTensor of {self.dtype} with shape {self.shape} and {self.nnz} stored entries: {layout}>"

    def to_numpy(self) -> Array:
        """The dense array, with zeros where nothing is stored."""
        return run("to_numpy", self)  # type: ignore[no-any-return]

    def to_scipy(self) -> Any:
        """A `csr_array` or `csc_array` for those formats, and otherwise a `coo_array`."""
        return run("to_scipy", self)

    def to_pydata(self) -> Any:
        """A `sparse.COO`. It needs the package `sparse`."""
        import sparse

        listing = self.to_scipy().tocoo()
        return sparse.COO(np.array(listing.coords), listing.data, self.shape)

    def map(self, present: Callable[[Any], Any] | None, absent: Any = None) -> SparseTensor:
        """`present(value)` where an entry is stored, and the number `absent` where none is. None stores nothing."""
        return run("map", self, present, absent)  # type: ignore[no-any-return]

    def select(self, keep: Callable[..., Any]) -> SparseTensor:
        """The entries for which `keep(value, *indices)` is true."""
        return run("select", self, keep)  # type: ignore[no-any-return]

    def combine(
        self, other: Any, both: Callable[[Any, Any], Any] | None = None, left: Callable[[Any], Any] | None = None,
        right: Callable[[Any], Any] | None = None,
    ) -> SparseTensor:  # fmt: skip
        """`both(a, b)` where both have an entry, `left(a)` or `right(b)` where one has. None stores nothing."""
        return run("combine", self, _operand(other), both, left, right)  # type: ignore[no-any-return]

    def _operate(self, other: Any, python_operator: Any, *, reflected: bool = False) -> Any:
        return run(python_operator, *(self, _operand(other))[:: -1 if reflected else 1])

    __add__ = functools.partialmethod(_operate, python_operator=operator.add)
    __sub__ = functools.partialmethod(_operate, python_operator=operator.sub)
    __mul__ = functools.partialmethod(_operate, python_operator=operator.mul)
    __rmul__ = functools.partialmethod(_operate, python_operator=operator.mul, reflected=True)

    def __neg__(self) -> SparseTensor:
        return run(operator.neg, self)  # type: ignore[no-any-return]


def _operand(value: Any) -> Any:
    """What compiled code can read."""
    if type(value).__module__.partition(".")[0] == "sparse":
        listing = value.asformat("coo")
        if listing.fill_value != 0:
            raise ValueError(f"a pydata/sparse array must have the fill value 0, not {listing.fill_value}")
        return sp.coo_array((listing.data, tuple(listing.coords.astype(np.int64))), shape=listing.shape)
    if sp.issparse(value):
        return value.tocoo() if value.format in ("lil", "dok") else value
    if isinstance(value, SparseTensor | int | float | complex | np.generic):
        return value
    if (array := np.asarray(value)).dtype.kind not in "biufc":
        raise TypeError(f"expected an array of numbers or a sparse array, not {type(value).__name__} of {array.dtype}")
    return array


def einsum(
    subscripts: str, *operands: Any, format: FormatName | None = None, order: Sequence[int] | None = None,
    blocks: Sequence[int] | None = None, shape: Sequence[int] | None = None,
    combine: Callable[..., Any] | None = None, reduce: Callable[[Any, Any], Any] | None = None, identity: Any = None,
) -> Any:  # fmt: skip
    """Einstein summation over any mix of dense and sparse operands. A term exists where all operands store an entry.

    The result is an ndarray, or with a `format` a `SparseTensor`. A subscript in brackets is affine, as in
    "(i+k),k->i"; `shape` gives the result's extents where the operands do not. `combine` replaces the product, and
    `reduce` with its `identity` the sum.
    """
    options = {"format": format, "order": order, "blocks": blocks, "shape": shape}
    return run(
        einsum, subscripts, *map(_operand, operands), **options, combine=combine, reduce=reduce, identity=identity
    )
