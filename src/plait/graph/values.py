"""What a name is bound to while a graph is built. Values known at compile time are just themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.graph.errors import Refusal
from plait.ir.bounds import INT64_RANGE, slope
from plait.ir.buffer import Buffer, Shape
from plait.ir.estimate import memory_order, paces
from plait.ir.expression import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    ONE,
    ZERO,
    DType,
    Expr,
    constant,
    imag,
    part_dtype,
    product,
    real,
    serials,
)
from plait.ir.index import axis
from plait.ir.statement import Window

Value = Any
IndexMap = Callable[..., Sequence[Expr]]
PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
_DTYPES = {dtype: dtype for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())}  # noqa: SIM905


def supported(dtype: DType) -> DType:
    """The one object that stands for this dtype in the IR."""
    if dtype not in _DTYPES:
        raise Refusal(f"the dtype {dtype} is not supported")
    return _DTYPES[dtype]


class Symbolic:
    """A value that exists only at run time."""

    def __bool__(self) -> bool:
        raise Refusal("a value that is known only at run time is used as an option")


@dataclass(frozen=True, eq=False)
class Scalar(Symbolic):
    """A NumPy scalar, or with `python` a bool, an int, a float or a complex."""

    expression: Expr
    python: bool = False

    @property
    def dtype(self) -> DType:
        return self.expression.dtype

    @property
    def type(self) -> Any:
        return {"b": bool, "i": int, "f": float, "c": complex}[self.dtype.kind] if self.python else self.dtype.type


def python_number(expression: Expr) -> Value:
    return expression.value if expression.is_constant else Scalar(expression, python=True)


def as_scalar(value: Value) -> Scalar | None:
    """Any number as a Scalar, and None for everything else."""
    if type(value) in PYTHON_DTYPES:
        if type(value) is int and not INT64_RANGE[0] <= value <= INT64_RANGE[1]:
            raise Refusal("an int does not fit in 64 bits")
        return Scalar(constant(value, PYTHON_DTYPES[type(value)]), python=True)
    if isinstance(value, np.generic):
        return Scalar(constant(value, supported(value.dtype)))
    return value if isinstance(value, Scalar) else None


@dataclass(frozen=True, eq=False)
class Array(Symbolic):
    """An ndarray: a buffer, and for a view the map from its own indices to the buffer's.

    A view of the real or the imaginary parts of a complex buffer has `part` 0 or 1, which `locate` adds as an index.
    """

    buffer: Buffer
    shape: Shape
    index_map: IndexMap | None = None
    writeable: bool = True
    part: int | None = None

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype if self.part is None else part_dtype(self.buffer.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Expr:
        return product(self.shape)

    def locate(self, indices: Sequence[Expr]) -> Shape:
        indices = [ZERO if extent is ONE else index for index, extent in zip(indices, self.shape)]
        place = self.buffer.locate(indices if self.index_map is None else self.index_map(*indices))
        return place if self.part is None else (*place, constant(self.part))

    def at(self, *indices: Expr) -> Expr:
        if self.part is None:
            return self.buffer.load(*self.locate(indices))
        return (real, imag)[self.part](self.buffer.load(*self.locate(indices)[:-1]))

    def view(self, shape: Sequence[Expr], index_map: IndexMap, *, writeable: bool = True) -> Array:
        """The array whose element at some indices is this one's at `index_map(*indices)`."""
        writeable = self.writeable and writeable
        return Array(self.buffer, tuple(shape), lambda *at: self.locate(index_map(*at)), writeable, self.part)

    def paces(self) -> list[int]:
        axes = [axis(extent) for extent in self.shape]
        return paces(self.buffer, self.locate(axes), axes)

    def order(self) -> tuple[int, ...]:
        """The axes from slowest to fastest in memory."""
        return tuple(range(self.rank)) if self.rank < 2 else memory_order([self.paces()], self.rank)

    def window(self) -> Window:
        if self.index_map is None:
            return Window(self.buffer, ZERO, self.shape, self.buffer.strides)
        axes = [axis(extent) for extent in self.shape]
        address = self.buffer.offset(self.locate(axes))
        origin = self.buffer.offset(self.locate([ZERO] * self.rank))
        strides = []
        for variable in axes:
            stride = slope(address, variable)
            if stride is None or not stride.variables.isdisjoint(axes):  # linear only by the guards
                stride = (
                    self.buffer.offset(self.locate([ONE if other is variable else ZERO for other in axes])) - origin
                )
            strides.append(stride)
        return Window(self.buffer, origin + (self.part or 0) * self.dtype.itemsize, self.shape, tuple(strides))


class Composite(Symbolic):
    """An object made of arrays and numbers, such as a sparse matrix. The library's tables hold its methods."""

    type: Any
    serial: int

    @property
    def signature(self) -> object:
        """Objects with equal signatures differ only in their parts."""
        raise NotImplementedError

    def parts(self, graph: Any) -> tuple[Value, ...]:
        raise NotImplementedError

    def from_parts(self, graph: Any, parts: tuple[Value, ...]) -> Composite:
        """An object like this one, in a place where paths meet."""
        raise NotImplementedError

    def maker(self) -> Callable[..., Any]:
        """The function that makes the real object from the parts."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Range(Symbolic):
    """A `range` whose arguments are known at run time. `parallel` promises independent trips."""

    start: Expr
    stop: Expr
    step: Expr
    count: Expr
    parallel: bool = False

    @classmethod
    def of(cls, known: range) -> Range:
        return cls(constant(known.start), constant(known.stop), constant(known.step), constant(len(known)))


@dataclass(eq=False)
class Items(Symbolic):
    """What iterating gives: `item(position)` for positions below `count`. An iterator can be `spent`."""

    count: Expr
    item: Callable[[Expr], Value]
    unrolled: bool = False  # whether `item` needs a constant position
    parallel: bool = False
    spent: bool = False
    serial: int = field(default_factory=lambda: next(serials))


@dataclass(frozen=True)
class Method:
    """A library function, with the value that it was looked up on."""

    function: Callable[..., Value]
    receiver: Value


class Record(tuple[Value, ...]):
    """A named tuple."""

    type: Any

    @classmethod
    def of(cls, kind: Any, items: Any) -> tuple[Value, ...]:
        if kind is tuple:
            return tuple(items)
        record = cls(items)
        record.type = kind
        return record


class Transparent:
    """A context manager that changes nothing in compiled code."""


def is_static(value: Value) -> bool:
    """Whether the value is immutable plain data, so that Python may compute with it at compile time."""
    if isinstance(value, Record):  # its class may give it another meaning
        return False
    if isinstance(value, tuple | frozenset):
        return all(map(is_static, value))
    if isinstance(value, slice):
        return is_static((value.start, value.stop, value.step))
    plain = int | float | complex | str | range | type | np.dtype | np.generic
    return value is None or value is ... or isinstance(value, plain)
