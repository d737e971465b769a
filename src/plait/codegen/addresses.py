"""Where elements are: the places of buffers, addresses in each lane, and what is known to be in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from plait.codegen.lanes import Lanes
from plait.codegen.llvm_types import llvm_type
from plait.codegen.writer import Operand
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ZERO, DType, Expr, Terms, polynomial, terms
from plait.runtime import Target
from plait.schedule.loops import CACHE_LINE
from plait.schedule.vectors import WIDEST_INTERLEAVING


@dataclass
class Place:
    """Where a buffer is. A `register` is a rank-0 local. `mask` is what was active when a lane's own was declared."""

    pointer: Operand
    register: bool = False
    indirect: bool = False  # whether `pointer` is a cell that holds the address
    owner: str | None = None  # the cell that holds its reference to a heap block
    mask: Operand | None = None


class Address(NamedTuple):
    """buffer + base + shift in the first lane, and `step` more in each next one; or, with no step, in each lane."""

    buffer: Buffer
    base: Expr
    shift: int
    step: Expr | None
    streams: Expr | None = None  # when a store should go past the cache

    @property
    def period(self) -> int:
        """The step in elements, if it is a small whole number of them; otherwise 0."""
        if self.step is None or not self.step.is_constant:
            return 0
        period, rest = divmod(self.step.value, self.buffer.dtype.itemsize)
        return int(period) if not rest and -1 <= period <= WIDEST_INTERLEAVING else 0


class Addresses:
    def __init__(self, lanes: Lanes, target: Target, evaluate: Callable[[Expr], Operand]) -> None:
        self.lanes, self.writer, self.target, self.evaluate = lanes, lanes.writer, target, evaluate
        self.places: dict[Buffer, Place] = {}
        self._clock = 0
        self._changed: dict[Buffer, int] = {}
        self.neighbours: dict[tuple[Buffer, Expr], set[int]] = defaultdict(set)  # shifts that are sure to be loaded

    def remember(self, key: object, operand: Operand) -> Operand:
        """Keeps a value that was read from memory, until `forget` names one of its buffers."""
        self.writer.scopes[-1].known[key] = operand, self._clock
        return operand

    def recall(self, key: object, buffers: Iterable[Buffer]) -> Operand | None:
        found: tuple[Operand, int] | None = self.writer.find(key)
        return found[0] if found and all(self._changed.get(buffer, 0) <= found[1] for buffer in buffers) else None

    def forget(self, buffers: Iterable[Buffer]) -> None:
        self._clock += 1
        self._changed.update(dict.fromkeys(buffers, self._clock))

    def pointer(self, buffer: Buffer) -> Operand:
        place = self.places[buffer]
        if not place.indirect:
            return place.pointer
        return Operand(self.writer.here(f"load ptr, ptr {place.pointer.text}"), False, self.writer.depth)

    def address(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Address:
        lanes, offset = self.lanes, buffer.offset(indices)
        if buffer in lanes.varying:  # each element is a whole vector
            assert lanes.variable is not None
            offset = offset * lanes.count + (lanes.variable - lanes.first) * buffer.dtype.itemsize
        return self._at(buffer, offset)

    def _at(self, buffer: Buffer, offset: Expr) -> Address:
        lanes, shift = self.lanes, terms(offset).get((), 0)
        base = offset - shift
        if not lanes.varies(base):
            return Address(buffer, base, shift, ZERO)
        assert lanes.variable is not None
        step = slope(base, lanes.variable)
        if step is None or lanes.varies(step) or lanes.varies(start := base + step * (lanes.first - lanes.variable)):
            return Address(buffer, base, shift, None)
        return Address(buffer, start, shift, step)

    def expect(self, loads: Iterable[Expr]) -> None:
        """Notes the loads that the code to come is sure to make, so that interleaved ones can share vectors."""
        self.neighbours.clear()
        for load in loads:
            if load.args and load.value in self.places:
                address = self.address(load.value, load.args)
                self.neighbours[address.buffer, address.base].add(address.shift)

    def moved(self, pointer: Operand, distance: Operand | int) -> Operand:
        distance = Operand(str(distance)) if isinstance(distance, int) else distance
        if distance.text == "0":
            return pointer
        return self.writer.pure(f"getelementptr i8, ptr {pointer.text}, i64 {distance.text}", pointer, distance)

    def start(self, address: Address, shift: int | None = None) -> Operand:
        """Moves the pointer by the terms of each loop in turn, so that only the last step is left inside."""
        by_depth: defaultdict[int, Terms] = defaultdict(dict)
        for monomial, coefficient in terms(address.base).items():
            by_depth[max(self.evaluate(factor).depth for factor in monomial)][monomial] = coefficient
        origin = self.pointer(address.buffer)
        for depth in sorted(by_depth):
            origin = self.moved(origin, self.evaluate(polynomial(by_depth[depth])))
        return self.moved(origin, address.shift if shift is None else shift)

    def in_lane(self, address: Address, lane: Operand, *, stand_in: bool = False) -> Operand:
        """The address in one lane. With `stand_in`, an inactive lane gets that of an active one."""
        lanes, mask = self.lanes, self.lanes.mask
        if stand_in and mask is not None:
            first = lanes.first_active(mask)
            if address.step is not None:
                on = lanes.extract(mask, "i1", lane)
                lane = self.writer.pure(f"select i1 {on.text}, i64 {lane.text}, i64 {first.text}", on, first)
        if address.step is not None:
            # Lanes go in fours, so that a few multiples of the step serve them all and stay in registers.
            step, pointer = self.evaluate(address.step), self.start(address)
            parts = [int(lane.text) & -4, int(lane.text) & 3] if lane.text.isdigit() else None
            for part in [lane] if parts is None else [Operand(str(part)) for part in parts if part]:
                pointer = self.moved(pointer, self.writer.pure(f"mul i64 {step.text}, {part.text}", step, part))
            return pointer
        if mask is None:
            shared, own = self.split(address)
            return self.moved(self.moved(self.start(shared, 0), self.offset_in(own, lane)), address.shift)
        offsets = self.evaluate(address.base)
        if stand_in:
            offsets = lanes.select(mask, offsets, lanes.extract(offsets, "i64", first), INT64)
        return self.moved(self.moved(self.pointer(address.buffer), lanes.extract(offsets, "i64", lane)), address.shift)

    def split(self, address: Address) -> tuple[Address, Expr]:
        """What all lanes of a gather share, and the offset that each adds."""
        own = polynomial({at: scale for at, scale in terms(address.base).items() if any(map(self.lanes.varies, at))})
        return address._replace(base=address.base - own), own

    def offset_in(self, offset: Expr, lane: Operand) -> Operand:
        """One lane's offset. Scalar loads from index arrays run beside the vector work, which extractions hold up."""
        lanes, writer, parts = self.lanes, self.writer, []
        for monomial, scale in terms(offset).items():
            [index, *others] = filter(lanes.varies, monomial)
            load = index.args[1] if index.op == "require" else index
            load = load.args[0] if load.op == "cast" else load
            is_listed = load.op == "load" and load.args and load.dtype.kind in "iu"
            if others or not is_listed or (source := self.address(load.value, load.args)).step is None:
                return lanes.extract(self.evaluate(offset), "i64", lane)
            if index.op == "require":
                self.evaluate(index)  # all lanes are checked at once
            parts.append((source, polynomial({tuple(at for at in monomial if at is not index): scale})))
        total = Operand("0")
        for source, factor in parts:
            dtype, item = source.buffer.dtype, self.load_in_lane(source, lane, 1)
            if dtype.itemsize < 8:
                opcode = "sext" if dtype.kind == "i" else "zext"
                item = writer.pure(f"{opcode} {llvm_type(dtype)} {item.text} to i64", item)
            step = self.evaluate(factor)
            item = writer.pure(f"mul i64 {item.text}, {step.text}", item, step)
            total = writer.pure(f"add i64 {total.text}, {item.text}", total, item)
        return total

    def load_in_lane(self, address: Address, lane: Operand, length: int) -> Operand:
        """A run of numbers, from one lane's address."""
        key, buffer = ("run", address, lane, length), address.buffer
        known = self.recall(key, [buffer, *address.base.buffers])
        return known or self.remember(key, self._read(self.in_lane(address, lane), buffer.dtype, length))

    def _read(self, pointer: Operand, dtype: DType, length: int) -> Operand:
        text = self.writer.here(f"load {llvm_type(dtype, length)}, ptr {pointer.text}, align 1")
        return Operand(text, length > 1, self.writer.depth)

    def prefetch(self, buffer: Buffer, offset: Expr) -> None:
        """Asks for the elements of all lanes if they are neighbours, and otherwise for the first. A gathered row starts
        anywhere, so it may reach into one more line.
        """
        address, length = self._at(buffer, offset), self.lanes.count * buffer.dtype.itemsize
        length = length if address.period == 1 else 1
        if address.step is not None:
            self.writer.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
            for ahead in [*range(0, length, CACHE_LINE), *[length - 1] * bool(offset.buffers and length > 1)]:
                pointer = self.start(address, address.shift + ahead)
                self.writer.line(f"call void @llvm.prefetch.p0(ptr {pointer.text}, i32 0, i32 3, i32 1)")
