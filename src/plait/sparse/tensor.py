"""`plait.SparseTensor` while a graph is built: its formats and its conversions."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plait.graph.builder import Graph
from plait.graph.errors import Invalid
from plait.graph.facts import Facts
from plait.graph.values import Array, Composite, Scalar, Value, as_scalar, python_number
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import BOOL, ONE, ZERO, DType, Expr, cast, constant, serials
from plait.library.arguments import as_array, as_axes, describe
from plait.library.tables import ATTRIBUTES, LIFTERS, function_named, method
from plait.sparse.assembly import converted, listed
from plait.sparse.conversions import ROWS, checked_block, in_format
from plait.sparse.entries import Entries
from plait.sparse.inspection import GivenSegments, malformed
from plait.sparse.lazy import Lazy, own
from plait.sparse.matrix import CLASSES, Matrix, extent_of, is_index_array, nominal_format
from plait.sparse.notation import Access, Index
from plait.sparse.storage import (
    COMPRESSED,
    DENSE,
    SINGLETON,
    Format,
    Level,
    Pattern,
    Storage,
)


class Layout(NamedTuple):
    """A format as users spell it."""

    kinds: tuple[str, ...]
    order: tuple[int, ...]
    blocks: tuple[int, ...]

    @property
    def format(self) -> Format:
        return Format.of(self.kinds, self.order, [constant(side) for side in self.blocks])


def as_layout(graph: Graph, shape: Shape, format: Value, order: Value, blocks: Value) -> Layout:
    rank, kinds = len(shape), graph.static(format, "the format")
    axes = (
        tuple(range(rank))[:: -1 if kinds in ("csc", "dcsc") else 1] if order is None else as_axes(graph, order, rank)
    )
    named = {"coo": Format.listing(axes).kinds, **dict.fromkeys(("csr", "csc"), (DENSE,) + (COMPRESSED,) * (rank - 1))}
    kinds = (named | dict.fromkeys(("csf", "dcsr", "dcsc"), (COMPRESSED,) * rank)).get(kinds, kinds)
    sides = () if blocks is None else graph.static(blocks, "the shape of a block")
    if not rank:
        raise Invalid(ValueError("a sparse tensor needs at least one axis"))
    if not isinstance(kinds, tuple) or not set(kinds) <= {DENSE, COMPRESSED, SINGLETON}:
        names = "csf, csr, csc, dcsr, dcsc or coo, or dense, compressed or singleton for each level"
        raise Invalid(ValueError(f"unknown format {kinds!r}: it must be {names}"))
    if not (isinstance(sides, tuple) and len(kinds) == len(axes) == rank and len(sides) in (0, rank)):
        raise Invalid(ValueError(f"the format, the order and the blocks each need an item for each of {rank} axes"))
    if SINGLETON in kinds and (
        sides or kinds[kinds.index(SINGLETON) - 1 :] != (COMPRESSED, *[SINGLETON] * kinds.count(SINGLETON))
    ):
        raise Invalid(ValueError("singleton levels must come last, below a compressed one, and without blocks"))
    layout = Layout(kinds, axes, tuple(map(int, sides)))
    checked_block(graph, shape, tuple(map(constant, layout.blocks)))
    return layout


class Tensor(Composite):
    """Its pattern is always ordered and unique."""

    def __init__(self, layout: Layout, shape: Sequence[Expr], values: Array, pattern: Lazy[Pattern]) -> None:
        self.layout, self.shape, self.values, self.pattern = layout, tuple(shape), values, pattern
        self.type, self.serial = sys.modules["plait.tensors"].SparseTensor, next(serials)
        self.arrays: Lazy[tuple[tuple[Array, ...], ...]]
        self.is_merged = False  # then it may be an alternative that is not in use, so only a use may check it

    @classmethod
    def computed(cls, graph: Graph, layout: Layout, make: Callable[[], Storage]) -> Tensor:
        with graph.at(placeholder := graph.placeholder()):
            storage = make()
            tensor = cls(
                layout, storage.shape, own(graph, storage.values, placeholder.label), Lazy.ready(storage.pattern)
            )
        levels = storage.pattern.levels
        arrays = (
            [at.segments.pointers for at in levels if at.segments],
            [at.coordinates for at in levels if at.coordinates is not None],
        )
        tensor.arrays = Lazy(
            graph, lambda graph: tuple(tuple(own(graph, a, placeholder.label) for a in part) for part in arrays)
        )
        return tensor

    @classmethod
    def holding(cls, graph: Graph | None, layout: Layout, shape: Sequence[Expr], parts: Sequence[Value]) -> Tensor:
        pointers, coordinates, values = parts
        tensor = cls(
            layout, shape, values, Lazy(graph, lambda graph: _read_pattern(graph, layout, tuple(shape), *parts))
        )
        tensor.arrays = Lazy.ready((pointers, coordinates))
        return tensor

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def storage(self, graph: Graph) -> Storage:
        checked = Tensor.holding(graph, self.layout, self.shape, self.parts(graph)[1:]) if self.is_merged else self
        return Storage(self.shape, self.layout.format, checked.pattern.get(graph), self.values)

    @property
    def signature(self) -> object:
        return self.layout, self.dtype, *(array.dtype for part in self.arrays.get() for array in part)

    def parts(self, graph: Graph) -> tuple[Value, ...]:
        return tuple(map(python_number, self.shape)), *self.arrays.get(graph), self.values

    def from_parts(self, graph: Graph, parts: tuple[Value, ...]) -> Tensor:
        tensor = Tensor.holding(graph, self.layout, [extent_of(graph, extent) for extent in parts[0]], parts[1:])
        tensor.is_merged = True
        return tensor

    def maker(self) -> Callable[..., Any]:
        return functools.partial(self.type._from_parts, repr(tuple(self.layout)))


def _read_pattern(
    graph: Graph, layout: Layout, shape: Shape, pointers: Sequence[Array], coordinates: Sequence[Array], values: Array
) -> Pattern:
    checked_block(graph, shape, tuple(map(constant, layout.blocks)))
    levels, size, next_pointers, next_coordinates = [], ONE, iter(pointers), iter(coordinates)
    for kind, extent in zip(layout.format.kinds, layout.format.extents(shape)):
        held = None if kind == DENSE else next(next_coordinates)
        segments = (
            None if held is None or kind == SINGLETON else GivenSegments(graph, next(next_pointers), size, held.size)
        )
        size = size * extent if held is None else size if segments is None else segments.total
        graph.check(index.equal(size, size if held is None else held.size), malformed())
        levels.append(Level(extent, held, segments))
    graph.check(index.equal(size, values.size), malformed())
    return Pattern(levels, graph.placeholder(), checked=False, ordered=True, unique=True)


def _lift(facts: Facts, kind: Any, part: Callable[[str], Value], *_: Any) -> Tensor | None:
    layout, parts = (
        Layout(*ast.literal_eval(part("_layout"))),
        [part(name) for name in ("pointers", "coordinates", "values")],
    )
    shape = [each.expression if isinstance(each, Scalar) else ZERO + each for each in part("shape")]
    counts = [len(layout.kinds), layout.kinds.count(COMPRESSED), len(layout.kinds) - layout.kinds.count(DENSE)]
    if [len(shape), len(parts[0]), len(parts[1])] != counts or not all(map(is_index_array, parts[0] + parts[1])):
        return None
    if not (
        isinstance(parts[2], Array) and parts[2].rank == 1 and all(facts.decide(index.less_equal(0, n)) for n in shape)
    ):
        return None
    tensor = Tensor.holding(None, layout, shape, parts)
    tensor.serial = -1
    return tensor


LIFTERS["plait", "SparseTensor"] = _lift
for _name, _read in {
    "shape": lambda tensor: tuple(map(python_number, tensor.shape)),
    "ndim": lambda tensor: len(tensor.shape),
    "dtype": lambda tensor: tensor.dtype,
    "values": lambda tensor: tensor.values,
    "nnz": lambda tensor: python_number(tensor.values.size),
    "format": lambda tensor: tensor.layout.kinds,
    "order": lambda tensor: tensor.layout.order,
    "blocks": lambda tensor: tensor.layout.blocks or None,
}.items():
    ATTRIBUTES[Tensor, _name] = lambda graph, tensor, read=_read: read(tensor)


def stored_operand(graph: Graph, value: Tensor | Matrix) -> Storage:
    """Canonical, in whatever format costs least."""
    if isinstance(value, Tensor):
        return value.storage(graph)
    name = value.format if value.format in ("csc", "coo") else "csr"
    return in_format(graph, value, nominal_format(name, value.rank), ordered=True, unique=True)


def as_operand(graph: Graph, value: Value) -> Tensor | Matrix | Array:
    if isinstance(value, Matrix):
        return value.now(graph)
    if not (isinstance(value, Tensor | Array | list | tuple) or as_scalar(value) is not None):
        raise Invalid(TypeError(f"expected a dense or a sparse array, not {describe(value)}"))
    return value if isinstance(value, Tensor) else as_array(graph, value)


def access(graph: Graph, storage: Storage, indices: Sequence[Index], order: Sequence[Index]) -> Access:
    """`indices` are by axis. A tensor that is not stored in the order of the loops is transposed."""
    axes = sorted(range(len(indices)), key=lambda axis: order.index(indices[axis]))
    layout = storage.format
    if list(layout.axes) != axes or SINGLETON in layout.kinds:
        has_rows = layout.kinds[0] == DENSE and len(axes) == 2  # else its axes may be huge
        layout = Format.of(ROWS.kinds if has_rows else [COMPRESSED] * len(axes), axes)
    return Access(converted(graph, storage, layout), tuple(indices[axis] for axis in axes))


@function_named("plait.tensors.SparseTensor")
def _construct(
    graph: Graph, data: Value, format: Value = "csf", *, order: Value = None, blocks: Value = None
) -> Tensor:
    source = as_operand(graph, data)
    layout = as_layout(graph, source.shape, format, order, blocks)

    def make() -> Storage:
        if not isinstance(source, Array):
            return converted(graph, stored_operand(graph, source), layout.format)
        entries = Entries.of_dense(graph, source, layout.order)
        nonzeros = listed(graph, entries.where(cast(entries.value, BOOL)), Format.listing(layout.order), None)
        return converted(graph, nonzeros, layout.format)

    return Tensor.computed(graph, layout, make)


@method("to_numpy", Tensor)
def _to_numpy(graph: Graph, tensor: Tensor) -> Array:
    with graph.at(graph.placeholder()):
        return Entries.of(graph, tensor.storage(graph)).combined(graph)


@method("to_scipy", Tensor)
def _to_scipy(graph: Graph, tensor: Tensor) -> Matrix:
    storage = tensor.storage(graph)
    name = next((name for name in ("csr", "csc") if storage.format == nominal_format(name, 2)), "coo")
    with graph.at(graph.placeholder()):
        if name == "coo" and storage.format.kinds[-1] == DENSE:
            storage = converted(graph, storage, Format.listing(tensor.layout.order))
    return Matrix.of(graph, CLASSES[name, "array"], storage)
