"""A `scipy.sparse` object while a graph is built: the arrays that SciPy would hold, and the storage that they spell.

The two need not have one format: `A.tocoo()` keeps walking `A`'s rows, and its `coords` exist only if they are read.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.graph.builder import Graph, Moment
from plait.graph.facts import Facts
from plait.graph.values import Array, Composite, Scalar, Value, python_number
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import INT32, INT64, ONE, ZERO, DType, Expr, all_of, as_expression, cast, serials
from plait.library.coordinates import note_coordinates
from plait.library.segments import Segments, note_pointers
from plait.library.tables import LIFTERS
from plait.library.views import flattened, regroup
from plait.sparse.inspection import GivenSegments, malformed
from plait.sparse.lazy import Lazy, own
from plait.sparse.notation import Index, Node
from plait.sparse.storage import (
    COMPRESSED,
    DENSE,
    Format,
    Level,
    Pattern,
    Storage,
    first_items,
    one_segment,
)

FORMATS = ("csr", "csc", "coo", "bsr", "dia")
CLASSES = {(name, family): getattr(sp, f"{name}_{family}") for name in FORMATS for family in ("array", "matrix")}
_NAMES = {"coo": ("coords",), "dia": ("offsets",)}  # of the index arrays; the others have indices and indptr

Layout = tuple[Format, Pattern]
Flag = Callable[[], Expr]


def nominal_format(name: str, rank: int, block: Sequence[Expr] = ()) -> Format:
    if name == "coo" or rank != 2:
        return Format.listing(range(rank))
    return Format.of((DENSE, COMPRESSED), (1, 0) if name == "csc" else (0, 1), block)


@dataclass
class Formula:
    """How a matrix follows from others, row by row along `axes[0]`. A consumer may run it inside its own loops.

    `node` takes the indices in the order of `axes`, and whether it is `located`. `factors` are those of a product.
    """

    axes: tuple[int, ...]
    node: Callable[..., Node]
    moment: Moment
    layout: Lazy[Layout]
    size: int
    factors: tuple[Matrix, ...] | None = None
    uses: int = 0

    def indices(self, shape: Shape) -> list[Index]:
        return [Index(shape[axis]) for axis in self.axes]


class Matrix(Composite):
    """`offsets` are those of a DIA matrix, if they are known. Only one that `is_local` can have attributes assigned."""

    def __init__(
        self, kind: Any, shape: Sequence[Expr], dtype: DType, data: Lazy[Array], arrays: Lazy[tuple[Array, ...]],
        layout: Lazy[Layout],
    ) -> None:  # fmt: skip
        self.type, self.shape, self.dtype, self.serial = kind, tuple(shape), dtype, next(serials)
        self.data, self.arrays, self.layout = data, arrays, layout
        self.formula: Formula | None = None
        self.offsets: tuple[int, ...] | None = None
        self.block: Shape = ()
        self.is_local = True
        self.vouches: Flag | None = None  # an argument's own record that it is canonical, which SciPy trusts
        self.is_merged = False  # then it may be an alternative that is not in use, so only a use may check it

    @classmethod
    def holding(
        cls, graph: Graph | None, kind: Any, shape: Sequence[Expr], data: Array, arrays: Sequence[Array]
    ) -> Matrix:
        """From the arrays that SciPy would hold, which are checked when they are first used."""
        layout = Lazy(graph, lambda graph: _read_layout(graph, kind._format, tuple(shape), data, tuple(arrays)))
        matrix = cls(kind, shape, data.dtype, Lazy.ready(data), Lazy.ready(tuple(arrays)), layout)
        matrix.block = data.shape[1:] if kind._format == "bsr" else ()
        return matrix

    @classmethod
    def computed(
        cls, graph: Graph, kind: Any, shape: Sequence[Expr], dtype: DType, storage: Lazy[Storage], block: Shape = ()
    ) -> Matrix:
        """A new matrix, which shares no array. Its storage must hold the values in the order that SciPy would."""
        since = storage.serial

        def data(graph: Graph) -> Array:
            values, segments = storage.get().values, storage.get().pattern.levels[min(len(block), 1)].segments
            return own(graph, regroup(values, [segments.total, *block]) if block and segments else values, since)

        def arrays(graph: Graph) -> tuple[Array, ...]:
            made = tuple(own(graph, each, since) for each in _index_arrays(graph, kind._format, storage.get()))
            graph.placeholder().trusted.update(each.buffer for each in made)
            return made

        layout = Lazy(graph, lambda _: (storage.get().format, storage.get().pattern))
        matrix = cls(kind, shape, dtype, Lazy(graph, data), Lazy(graph, arrays), layout)
        matrix.block = block
        return matrix

    @classmethod
    def of(cls, graph: Graph, kind: Any, storage: Storage, block: Shape = ()) -> Matrix:
        """With this storage as it is now."""
        return cls.computed(graph, kind, storage.shape, storage.values.dtype, Lazy(graph, lambda _: storage), block)

    @property
    def format(self) -> str:
        return str(self.type._format)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_spmatrix(self) -> bool:
        return issubclass(self.type, sp.spmatrix)

    def kind_for(self, name: str) -> Any:
        """The class of the same family for another format."""
        return CLASSES[name, "matrix" if self.is_spmatrix else "array"]

    def alike(self, kind: Any = None) -> Matrix:
        """Another object with the same arrays."""
        twin = copy.copy(self)
        twin.type, twin.serial, twin.is_local, twin.vouches = kind or self.type, next(serials), True, None
        return twin

    def now(self, graph: Graph) -> Matrix:
        """As an operand: what it is at this point, whatever is assigned to it later."""
        twin = self.alike()
        twin.vouches = self.vouches
        if self.is_merged or not graph.facts.trusting:
            twin = Matrix.holding(graph, self.type, self.shape, self.data.get(graph), self.arrays.get(graph))
        elif self.formula is not None and graph.is_unchanged_since(self.formula.moment):
            self.formula.uses += 1
        else:
            twin.formula = None
        return twin

    def storage(self, graph: Graph) -> Storage:
        (layout, pattern), data = self.layout.get(graph), self.data.get(graph)
        values = flattened(first_items(data, _segments(pattern).total)) if self.block else data
        return Storage(self.shape, layout, pattern, first_items(values, pattern.size))

    def exposed(self, graph: Graph) -> tuple[Array, ...]:
        """The index arrays, for the user's own code. What is built from them again finds the same pattern."""
        arrays, layout = self.arrays.get(graph), self.layout
        note_coordinates(graph, {"coo": arrays, "dia": ()}.get(self.format, arrays[:1]))
        if self.format in ("csr", "csc") and self.rank == 2 and graph.facts.trusting and not self.is_merged:
            graph.remember((Matrix, arrays[0].buffer, arrays[1].buffer), self.alike())
            note_pointers(graph, arrays[1], lambda: _segments(layout.get(graph)[1]))
        return arrays

    def is_mutable(self, graph: Graph) -> bool:
        return self.is_local and self.serial > graph.certain_since()

    def share(self, graph: Graph) -> None:
        """Notes that another matrix has its index arrays."""
        graph.notes["shared", self.arrays] = True

    def is_shared(self, graph: Graph) -> bool:
        return ("shared", self.arrays) in graph.notes

    def become(self, other: Matrix) -> None:
        vars(self).update(vars(other), serial=self.serial)

    @property
    def signature(self) -> object:
        return self.type, self.dtype, self.rank, *(each.dtype for each in self.arrays.get())

    def parts(self, graph: Graph) -> tuple[Value, ...]:
        self.is_local = False  # what paths merge into may be this same object
        return tuple(map(python_number, self.shape)), self.data.get(graph), self.arrays.get(graph)

    def from_parts(self, graph: Graph, parts: tuple[Value, ...]) -> Matrix:
        shape = [extent_of(graph, extent) for extent in parts[0]]
        matrix = Matrix.holding(graph, self.type, shape, parts[1], parts[2])
        matrix.is_local, matrix.is_merged = False, True
        return matrix

    def maker(self) -> Callable[..., Any]:
        return functools.partial(_build, self.type)


def extent_of(graph: Graph, number: Value) -> Expr:
    """A Python int that is known to be a size."""
    extent = number.expression if isinstance(number, Scalar) else as_expression(number)
    return extent if graph.facts.example(extent) is not None else graph.let(extent, extent=True)


def _build(kind: Any, shape: tuple[int, ...], data: Any, arrays: tuple[Any, ...]) -> Any:
    """SciPy's constructors check what is known already, and take 20 microseconds."""
    if type(data) is not np.ndarray and (cupyx := sys.modules.get("cupyx.scipy.sparse")):  # its parts are CUDA arrays
        parts = (data, arrays) if kind._format == "coo" else (data, *arrays)
        theirs = getattr(cupyx, kind.__name__, None) or getattr(cupyx, f"{kind._format}_matrix")
        if hasattr(theirs, "_from_parts") and len(shape) == 2 and len({each.dtype for each in arrays}) == 1:
            return theirs._from_parts(data, *arrays, shape)  # the constructor would wait for the GPU
        return theirs(parts, shape=shape)
    matrix = kind.__new__(kind)
    matrix._shape, matrix.maxprint, matrix.data = shape, 50, data
    if kind._format == "coo":
        matrix.coords, matrix.has_canonical_format = arrays, False
    elif kind._format == "dia":
        [matrix.offsets] = arrays
    else:
        matrix.indices, matrix.indptr = arrays
    return matrix


def _segments(pattern: Pattern) -> Segments:
    return next(level.segments for level in pattern.levels if level.segments is not None)


def _read_layout(graph: Graph, name: str, shape: Shape, data: Array, arrays: tuple[Array, ...]) -> Layout:
    block = data.shape[1:]
    graph.check(all_of(index.less(0, side) for side in block), malformed())
    graph.check(all_of(index.equal(index.divide(n, side)[1], 0) for n, side in zip(shape, block)), malformed())
    lengths = [each.size for each in (arrays if name == "coo" else arrays[:1])]
    graph.check(all_of(index.equal(length, data.shape[0]) for length in lengths), malformed())
    layout = nominal_format(name, len(shape), block)
    extents = layout.extents(shape)
    if name == "coo":
        levels = [Level(extent, coordinates) for extent, coordinates in zip(extents, arrays)]
        levels[0] = Level(extents[0], arrays[0], one_segment(graph, data.size, INT64))
        return layout, Pattern(levels, graph.placeholder(), checked=False, ordered=False, unique=False)
    rows = extents[0] if len(shape) == 2 else ONE
    segments = GivenSegments(graph, arrays[1], rows, data.shape[0])
    levels = [Level(extent) for extent in extents]
    levels[len(shape) - 1] = Level(extents[len(shape) - 1], first_items(arrays[0], segments.total), segments)
    return layout, Pattern(levels, graph.placeholder(), checked=False, ordered=None, unique=None)


def _index_arrays(graph: Graph, name: str, storage: Storage) -> list[Array]:
    pattern = storage.pattern
    coordinates = [level.coordinates for level in pattern.levels if level.coordinates is not None]
    if name != "coo":
        return [coordinates[0], _segments(pattern).pointers]
    width = INT64 if len(storage.shape) > 2 else coordinates[0].dtype

    def along(axis: int) -> Array:
        held = pattern.levels[storage.format.axes.index(axis)].coordinates
        if (
            held is not None
            and held.dtype == width
            and held.size is storage.count
            and DENSE not in storage.format.kinds[1:]
        ):
            return held
        return graph.define([storage.count], lambda p: cast(storage.indices_at(graph, p)[axis], width))

    return [along(axis) for axis in range(len(storage.shape))]


def is_index_array(value: Value) -> bool:
    return isinstance(value, Array) and value.rank == 1 and value.dtype in (INT32, INT64)


def _lift(
    facts: Facts, kind: Any, part: Callable[[str], Value], flag: Callable[[str], Flag] | None = None
) -> Matrix | None:
    if kind not in CLASSES.values():
        return None
    data, shape, arrays = (
        part("data"),
        part("_shape"),
        [part(name) for name in _NAMES.get(kind._format, ("indices", "indptr"))],
    )
    arrays = [*arrays[0]] if kind._format == "coo" and isinstance(arrays[0], tuple) else arrays
    if not (
        isinstance(data, Array) and data.rank == {"bsr": 3, "dia": 2}.get(kind._format, 1) and isinstance(shape, tuple)
    ):
        return None
    extents = [each.expression if isinstance(each, Scalar) else ZERO + each for each in shape]
    if not all(map(is_index_array, arrays)) or not all(facts.decide(index.less_equal(0, each)) for each in extents):
        return None
    matrix = Matrix.holding(None, kind, extents, data, arrays)
    matrix.is_local, matrix.serial = False, -1
    matrix.vouches = flag and flag("has_canonical_format" if kind._format == "coo" else "_has_canonical_format")
    return matrix


def _lift_from_cupy(facts: Facts, kind: Any, part: Callable[[str], Value], *_: Any) -> Matrix | None:
    """CuPy's classes follow SciPy's of the same names."""
    like = CLASSES[kind.__name__[:3], kind.__name__[4:]]
    return _lift(
        facts, like, lambda name: part(name) if name != "coords" or hasattr(kind, name) else (part("row"), part("col"))
    )


LIFTERS.update({("cupyx", f"{name}_{family}"): _lift_from_cupy for name, family in CLASSES if name in FORMATS[:3]})
LIFTERS.update(dict.fromkeys((("scipy", kind.__name__) for kind in CLASSES.values()), _lift))
