"""Where paths meet, values that differ need a common home: a cell for a scalar, a reference for an array.

`home_for` chooses the most specific home that takes all the given values. Each path then moves its value in.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from plait.capture import mapped
from plait.capture.choices import alternatives, by_tag, held_as, number_dtype
from plait.capture.objects import Either, External, Instance, LocalDict, LocalList, Made
from plait.graph.builder import Graph
from plait.graph.errors import Refusal
from plait.graph.values import PYTHON_DTYPES, Array, Composite, Record, Scalar, Value, as_scalar, is_static
from plait.ir import statement as ir
from plait.ir.bounds import narrow
from plait.ir.buffer import Buffer, dense_strides
from plait.ir.expression import INT64, ONE, ZERO, DType, Expr, constant


@dataclass
class Moves:
    """What one path does on arriving."""

    stores: dict[Buffer, Expr] = field(default_factory=dict)
    binds: dict[Buffer, ir.Window] = field(default_factory=dict)
    placeholders: list[Buffer] = field(default_factory=list)
    copied: set[int] = field(default_factory=set)  # the serials of mutable objects

    def emit(self, graph: Graph, scope: int) -> None:
        for placeholder in self.placeholders:
            graph.emit(ir.Declare(placeholder))
        if self.binds:
            graph.emit(ir.Bind(tuple(self.binds.values()), tuple(self.binds), scope))
        for cell, value in self.stores.items():
            graph.emit(ir.Store((cell,), (), (value,)))


class Home:
    def accept(self, value: Value, moves: Moves) -> bool:
        """Adds the moves that bring the value in, or says that it does not fit."""
        raise NotImplementedError

    def read(self) -> Value:
        raise NotImplementedError

    def inner(self) -> Sequence[Home]:
        return ()

    def bind_the_rest(self, moves: Moves) -> None:
        """Points the references of absent alternatives somewhere, as passes expect a `Bind` before any use."""
        for home in self.inner():
            home.bind_the_rest(moves)


@dataclass
class Place:
    """The graph, and the serial from which on things are made inside the paths and so end with them."""

    graph: Graph
    scope: int
    label: str

    def is_visible(self, value: Value) -> bool:
        if isinstance(value, Expr):
            return all(each.serial < self.scope or each in self.graph.facts.inputs for each in value.variables)
        if isinstance(value, Scalar):
            return self.is_visible(value.expression)
        if isinstance(value, Array):
            placed = value.buffer.kind == "input" or value.buffer.serial < self.scope
            return placed and all(map(self.is_visible, value.window().expressions()))
        if isinstance(value, tuple):
            return all(map(self.is_visible, value))
        if isinstance(value, list | dict) and value.serial < self.scope:  # type: ignore[union-attr]
            return True
        if (
            hasattr(value, "__dataclass_fields__")
            and not hasattr(value, "serial")
            and not isinstance(value, External | type)
        ):
            return all(self.is_visible(getattr(value, name)) for name in value.__dataclass_fields__)
        return getattr(value, "serial", -1) < self.scope


def _is_same(first: Value, second: Value) -> bool:
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        return first.expression is second.expression and first.python == second.python
    if isinstance(first, tuple) and isinstance(second, tuple):
        return _signature(first) == _signature(second) and all(map(_is_same, first, second))
    return first is second or (is_static(first) and is_static(second) and repr(first) == repr(second))


@dataclass
class Unchanged(Home):
    value: Value

    def accept(self, value: Value, moves: Moves) -> bool:
        return _is_same(value, self.value)

    def read(self) -> Value:
        return self.value


class Cell(Home):
    """Holds a Scalar of one type, or with `kind` None a bare expression such as an extent."""

    def __init__(self, place: Place, dtype: DType, kind: type | None, *, extent: bool = False) -> None:
        self.graph, self.kind, self.extent = place.graph, kind, extent
        self.buffer = Buffer(place.label, dtype)
        place.graph.emit(ir.Declare(self.buffer))

    def accept(self, value: Value, moves: Moves) -> bool:
        if self.kind is not None:
            if _signature(value) is not self.kind:
                return False
            value = as_scalar(value).expression  # type: ignore[union-attr]
        moves.stores[self.buffer] = value
        return True

    def read(self) -> Value:
        self.graph.label = self.buffer.name
        value = self.graph.let(self.buffer.load(), extent=self.extent)
        return value if self.kind is None else Scalar(value, self.kind in PYTHON_DTYPES)


class Parts(Home):
    def __init__(self, place: Place, values: Sequence[tuple[Value, ...]]) -> None:
        self.signature, self.kind = _signature(values[0]), getattr(values[0], "type", tuple)
        self.homes = [home_for(place, column) for column in zip(*values)]

    def accept(self, value: Value, moves: Moves) -> bool:
        return _signature(value) == self.signature and all(home.accept(v, moves) for home, v in zip(self.homes, value))

    def read(self) -> Value:
        return Record.of(self.kind, [home.read() for home in self.homes])

    def inner(self) -> Sequence[Home]:
        return self.homes


class Copied(Home):
    """Holds the contents of a list, a dict or an instance."""

    def __init__(self, place: Place, values: Sequence[Made]) -> None:
        self.place, self.example, self.signature = place, values[0], _signature(values[0])
        self.parts = Parts(place, [_contents(value) for value in values])

    def accept(self, value: Value, moves: Moves) -> bool:
        if _signature(value) != self.signature:
            return False
        if not getattr(value, "is_immutable", False):
            if value.serial in moves.copied or value.copied_at not in (None, self.place.scope):
                raise Refusal(f"{self.place.label} has another name where paths meet", array_work=False)
            moves.copied.add(value.serial)
            if value.serial < self.place.scope:
                value.is_fixed, value.copied_at = True, self.place.scope
        return self.parts.accept(_contents(value), moves)

    def read(self) -> Value:
        example, contents = self.example, self.parts.read()
        copy: Made
        if isinstance(example, Instance):
            copy = Instance(example.type, zip(example.fields, contents))
        else:
            copy = LocalDict(zip(example, contents)) if isinstance(example, dict) else LocalList(contents)
        copy.is_fixed = True
        return copy

    def inner(self) -> Sequence[Home]:
        return [self.parts]


def _contents(value: Value) -> tuple[Value, ...]:
    held = value.fields if isinstance(value, Instance) else value
    return tuple(held.values() if isinstance(held, dict) else held)


@dataclass
class Lineage:
    """Which composites have gone into meetings of paths, and for each one that came out, which of them it is."""

    originals: list[Composite] = field(default_factory=list)
    ordinals: dict[int, tuple[Composite, Expr]] = field(default_factory=dict)  # by id; a position among the originals

    @staticmethod
    def of(graph: Graph) -> Lineage:
        lineage: Lineage = graph.notes.setdefault(Lineage, Lineage())
        return lineage

    def has_arrived(self, value: Composite) -> bool:
        return any(value is each for each in self.originals)

    def ordinal(self, value: Composite) -> Expr:
        if not self.has_arrived(value):
            self.originals.append(value)
        if id(value) in self.ordinals:
            return self.ordinals[id(value)][1]
        return constant(next(k for k, each in enumerate(self.originals) if each is value))


class Assembled(Home):
    """Holds the parts of a composite."""

    def __init__(self, place: Place, values: Sequence[Composite]) -> None:
        self.graph, self.example = place.graph, values[0]
        self.ordinal, self.lineage = Cell(place, INT64, None), Lineage.of(place.graph)
        self.parts = Parts(place, [value.parts(place.graph) for value in values])

    def accept(self, value: Value, moves: Moves) -> bool:
        if _signature(value) != self.example.signature:
            return False
        return self.ordinal.accept(self.lineage.ordinal(value), moves) and self.parts.accept(
            value.parts(self.graph), moves
        )

    def read(self) -> Value:
        merged = self.example.from_parts(self.graph, self.parts.read())
        self.lineage.ordinals[id(merged)] = merged, self.ordinal.read()
        return merged

    def inner(self) -> Sequence[Home]:
        return [self.parts]


class Reference(Home):
    """Points at whichever array arrives, without copying it."""

    def __init__(self, place: Place, arrays: Sequence[Array]) -> None:
        self.signature, self.writeable = _signature(arrays[0]), arrays[0].writeable
        self.graph, self.order = place.graph, arrays[0].order()
        self.shape = [self._integers(place, column, extent=True) for column in zip(*(array.shape for array in arrays))]
        self.strides: list[Home] | None = None
        if not all(map(self._is_dense, arrays)):
            columns = zip(*(array.window().strides for array in arrays))
            self.strides = [self._integers(place, column, extent=False) for column in columns]
        # The reference itself reads its layout from the cells, so that it is right on every trip of a loop.
        shape = [self._current(home) for home in self.shape]
        strides = None if self.strides is None else [self._current(home) for home in self.strides]
        self.buffer = Buffer(place.label, arrays[0].dtype, shape, self.order, "reference", strides)

    @staticmethod
    def _integers(place: Place, values: Sequence[Expr], *, extent: bool) -> Home:
        same = all(value is values[0] for value in values) and place.is_visible(values[0])
        return Unchanged(values[0]) if same else Cell(place, INT64, None, extent=extent)

    @staticmethod
    def _current(home: Home) -> Expr:
        return home.buffer.load() if isinstance(home, Cell) else home.read()

    def _is_dense(self, array: Array) -> bool:
        dense = dense_strides(array.shape, self.order, array.dtype.itemsize)
        return all(n is ONE or a is b for n, a, b in zip(array.shape, array.window().strides, dense))

    def accept(self, value: Value, moves: Moves) -> bool:
        if _signature(value) != self.signature or (self.strides is None and not self._is_dense(value)):
            return False
        mapped.require_plain(value)
        window = moves.binds[self.buffer] = value.window()
        pairs = [*zip(self.shape, window.shape), *zip(self.strides or (), window.strides)]
        return all(home.accept(part, moves) for home, part in pairs)

    def bind_the_rest(self, moves: Moves) -> None:
        if (buffer := self.buffer) not in moves.binds:
            shape = buffer.shape if buffer.size.is_constant else (ZERO,) * len(buffer.shape)
            moves.placeholders.append(placeholder := Buffer(buffer.name, buffer.dtype, shape, buffer.order))
            moves.binds[buffer] = Array(placeholder, shape).window()

    def read(self) -> Value:
        buffer = self.buffer
        if any(isinstance(home, Cell) for home in (*self.shape, *(self.strides or ()))):
            shape = tuple(home.read() for home in self.shape)
            strides = None if self.strides is None else [home.read() for home in self.strides]
            buffer = Buffer(buffer.name, buffer.dtype, shape, self.order, "reference", strides)
            window = ir.Window(self.buffer, ZERO, shape, buffer.strides)
            self.graph.emit(ir.Bind((window,), (buffer,), buffer.serial))
        return Array(buffer, buffer.shape, writeable=self.writeable)


class Tagged(Home):
    """One home for each type that may arrive, and a tag that says which is in use.

    Numbers of one dtype, such as a float and a `np.float64`, share a cell. Most operations then come out the same
    for both, and nothing reads the tag.
    """

    def __init__(self, place: Place, groups: dict[object, list[Value]]) -> None:
        self.tag = Cell(Place(place.graph, place.scope, f"{place.label}_type"), INT64, None)
        self.signatures = list(groups)
        dtypes = [number_dtype(values[0]) for values in groups.values()]
        self.shared = {
            dtype: Cell(place, dtype, None)
            for dtype in dict.fromkeys(dtypes)
            if dtype is not None and dtypes.count(dtype) > 1
        }
        self.homes = [
            self.shared[dtype] if dtype is not None and dtype in self.shared else home_for(place, values)
            for dtype, values in zip(dtypes, groups.values())
        ]

    def accept(self, value: Value, moves: Moves) -> bool:
        options = alternatives(value)
        if any(_signature(option) not in self.signatures for option in options):
            return False
        numbers = [self.signatures.index(_signature(option)) for option in options]
        moves.stores[self.tag.buffer] = by_tag(value, dict(enumerate(map(constant, numbers))))
        for home in self.homes:
            if isinstance(home, Cell):
                moves.stores[home.buffer] = held_as(value, home.buffer.dtype)
        homes = (self.homes[number] for number in numbers)
        return all(isinstance(home, Cell) or home.accept(option, moves) for home, option in zip(homes, options))

    def read(self) -> Value:
        held = {cell: cell.read() for cell in self.shared.values()}
        options = [
            Scalar(held[home], signature in PYTHON_DTYPES) if isinstance(home, Cell) and home in held else home.read()
            for home, signature in zip(self.homes, self.signatures)
        ]
        tag = self.tag.read()
        narrow(tag, ZERO, constant(len(options) - 1))
        return Either(tag, tuple(options))

    def inner(self) -> Sequence[Home]:
        return self.homes


def _signature(value: Value) -> object:
    """Values with the same signature can share a home without a tag."""
    if type(value) in PYTHON_DTYPES or isinstance(value, Scalar):
        return value.type if isinstance(value, Scalar) else type(value)
    if isinstance(value, Array):
        return value.dtype, value.rank, value.writeable
    if isinstance(value, Composite):
        return value.signature
    if isinstance(value, Instance):
        return value.type, tuple(value.fields)
    if isinstance(value, LocalList | LocalDict):
        return type(value), repr(list(value)) if isinstance(value, dict) else len(value)
    if isinstance(value, tuple):
        return getattr(value, "type", tuple), len(value)
    return repr(value) if is_static(value) else id(value)


def home_for(place: Place, values: Sequence[Value]) -> Home:
    first = values[0]
    if all(_is_same(value, first) for value in values) and place.is_visible(first):
        return Unchanged(first)
    groups: dict[object, list[Value]] = {}
    for option in (option for value in values for option in alternatives(value)):
        groups.setdefault(_signature(option), []).append(option)
    if len(groups) > 1:
        return Tagged(place, groups)
    if isinstance(first, tuple):
        return Parts(place, values)
    if isinstance(first, Made):
        return Copied(place, values)
    if isinstance(first, Composite):
        return Assembled(place, values)
    if isinstance(first, Array):
        return Reference(place, values)
    if (scalar := as_scalar(first)) is not None:
        return Cell(place, scalar.dtype, scalar.type)
    raise Refusal(f"{place.label} is made inside a branch or a loop and used after it", array_work=False)
