"""Loads and stores. In a vector loop, the step of an address from lane to lane decides their form: a broadcast,
a whole vector, whole vectors shuffled apart or together, or one element at a time.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plait.codegen.addresses import Address, Addresses
from plait.codegen.llvm_types import intrinsic_suffix, llvm_type
from plait.codegen.writer import Operand
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, INT64, ZERO, DType, Expr
from plait.schedule.loops import CACHE_LINE

_SHUFFLED = 3  # up to this period, whole vectors are cheaper to take apart than runs are to transpose
_BYTE = np.dtype(np.uint8)


def _in_memory(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


class Memory(Addresses):
    def _write(self, pointer: Operand, value: Operand, dtype: DType, length: int) -> None:
        self.writer.line(f"store {llvm_type(dtype, length)} {value.text}, ptr {pointer.text}, align 1")

    def _write_run(self, address: Address, value: Operand, dtype: DType, length: int) -> None:
        writer, pointer = self.writer, self.start(address)
        if address.streams is None or length * dtype.itemsize % CACHE_LINE:
            self._write(pointer, value, dtype, length)
            return
        wanted, end = self.evaluate(address.streams), writer.label()
        refused = writer.pure(f"select i1 {wanted.text}, i64 0, i64 1", wanted).text
        within = writer.here(f"and i64 {writer.here(f'ptrtoint ptr {pointer.text} to i64')}, {CACHE_LINE - 1}")
        with writer.when(writer.here(f"icmp eq i64 {writer.here(f'or i64 {within}, {refused}')}, 0")):
            kind = llvm_type(dtype, length)
            writer.line(f"store {kind} {value.text}, ptr {pointer.text}, align {CACHE_LINE}, !nontemporal !{{i32 1}}")
            writer.jump(end)
        self._write(pointer, value, dtype, length)
        writer.fall_into(end)

    def _has_masked_form(self, dtype: DType) -> bool:
        return self.target.has_masked_memory and (dtype.itemsize >= 4 or self.target.vector_bytes == 64)

    def load(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Operand:
        lanes, place = self.lanes, self.places[buffer]
        if place.register:
            text = self.writer.here(
                f"load {lanes.type(buffer.dtype, buffer in lanes.varying)}, ptr {place.pointer.text}"
            )
            return Operand(text, buffer in lanes.varying, self.writer.depth)
        return self.load_from(self.address(buffer, indices))

    def load_from(self, address: Address) -> Operand:
        return self._as_loaded(self._load(address, _in_memory(address.buffer.dtype)), address.buffer.dtype)

    def _as_loaded(self, raw: Operand, dtype: DType) -> Operand:
        if dtype != BOOL:
            return raw
        return self.writer.pure(f"icmp ne {self.lanes.type(_BYTE, raw.is_vector)} {raw.text}, zeroinitializer", raw)

    def _load(self, address: Address, dtype: DType) -> Operand:
        lanes, writer, period = self.lanes, self.writer, address.period
        count, kind, element = lanes.count, lanes.type(dtype), llvm_type(dtype)
        if address.step is ZERO:
            return self._read(self.start(address), dtype, 1)
        if period == 1 and (lanes.mask is None or address.buffer in lanes.varying):
            return self._read(self.start(address), dtype, count)
        if (
            lanes.mask is None
            and not 0 < abs(period) <= _SHUFFLED
            and (column := self._load_transposed(address, dtype))
        ):
            return column
        if period and lanes.mask is None:
            return self._load_interleaved(address, dtype)
        if period == 1 and lanes.mask is not None and self._has_masked_form(dtype):
            name = f"{kind} @llvm.masked.load.{intrinsic_suffix(dtype, count)}.p0"
            writer.declare(f"declare {name}(ptr, i32, {lanes.type(BOOL)}, {kind})")
            operands = (
                f"ptr {self.start(address).text}, i32 1, {lanes.type(BOOL)} {lanes.mask.text}, {kind} zeroinitializer"
            )
            return Operand(writer.here(f"call {name}({operands})"), True, writer.depth)
        if lanes.mask is not None and self.target.vector_bytes == 64 and dtype.itemsize >= 4:
            return self._gather(address, dtype, lanes.mask)
        if lanes.mask is not None and count > 8:  # a loop over the active lanes is less to compile
            room = Operand(writer.allocate(kind))
            self._write(room, Operand("zeroinitializer"), dtype, count)
            for lane in lanes.each():
                slot = writer.pure(f"getelementptr {element}, ptr {room.text}, i64 {lane.text}", lane)
                self._write(slot, self._read(self.in_lane(address, lane), dtype, 1), dtype, 1)
            return self._read(room, dtype, count)
        vector = "poison"
        for number in range(count):
            item = self._read(self.in_lane(address, Operand(str(number)), stand_in=True), dtype, 1)
            vector = writer.here(f"insertelement {kind} {vector}, {element} {item.text}, i32 {number}")
        return Operand(vector, True, writer.depth)

    def _gather(self, address: Address, dtype: DType, mask: Operand) -> Operand:
        """AVX-512's own instruction, which under a mask beats a branch or a stand-in for each lane."""
        lanes, writer = self.lanes, self.writer
        kind, words, pointers = lanes.type(dtype), lanes.type(INT64), f"<{lanes.count} x ptr>"
        if address.step is None:
            origin, offsets = self.moved(self.pointer(address.buffer), address.shift), self.evaluate(address.base)
        else:
            origin, step = self.start(address), lanes.widen(self.evaluate(address.step), INT64)
            offsets = writer.pure(f"mul {words} {step.text}, {lanes.steps('i64')}", step)
        places = writer.here(f"getelementptr i8, ptr {origin.text}, {words} {lanes.widen(offsets, INT64).text}")
        name = f"{kind} @llvm.masked.gather.{intrinsic_suffix(dtype, lanes.count)}.v{lanes.count}p0"
        writer.declare(f"declare {name}({pointers}, i32, {lanes.type(BOOL)}, {kind})")
        operands = f"{pointers} {places}, i32 1, {lanes.type(BOOL)} {mask.text}, {kind} zeroinitializer"
        return Operand(writer.here(f"call {name}({operands})"), True, writer.depth)

    def _load_transposed(self, address: Address, dtype: DType) -> Operand | None:
        """Where each lane needs a run of neighbouring elements, loads 16 bytes a lane and transposes them."""
        lanes, size, element = self.lanes, dtype.itemsize, llvm_type(dtype)
        shifts, width, count = self.neighbours[address.buffer, address.base], 16 // size, lanes.count
        if size < 4 or address.shift not in shifts or count < width:
            return None
        start = address.shift
        while start - size in shifts:
            start -= size
        start += (address.shift - start) // 16 * 16
        length = next((k for k in range(width) if start + k * size not in shifts), width)
        if length < 2:
            return None

        def run_in(lane: int) -> Operand:
            return self.load_in_lane(address._replace(shift=start), Operand(str(lane)), length)

        return lanes.columns(run_in, element, length, width)[(address.shift - start) // size]

    def _load_interleaved(self, address: Address, dtype: DType) -> Operand:
        """Loads from the lowest to the highest element that is needed, and nothing beyond."""
        count, period, size, element = self.lanes.count, address.period, dtype.itemsize, llvm_type(dtype)
        if period == -1:
            whole = self._read(self.start(address, address.shift - (count - 1) * size), dtype, count)
            return self.lanes.shuffle(whole, element, count, reversed(range(count)))
        shifts = {
            shift for shift in self.neighbours[address.buffer, address.base] if not (shift - address.shift) % size
        }
        shifts.add(address.shift)
        low = address.shift - (address.shift - min(shifts)) % (period * size)
        window = [shift for shift in shifts if low <= shift < low + period * size]
        length = (max(window) - min(window)) // size + (count - 1) * period + 1
        key = ("interleaved", address.buffer, address.base, min(window), length)
        whole = self.recall(key, [address.buffer]) or self.remember(
            key, self._read(self.start(address, min(window)), dtype, length)
        )
        first = (address.shift - min(window)) // size
        return self.lanes.shuffle(whole, element, length, range(first, length, period)[:count])

    def as_stored(self, value: Operand, dtype: DType, *, is_vector: bool) -> tuple[Operand, DType]:
        value = self.lanes.widen(value, dtype) if is_vector else value
        if dtype != BOOL:
            return value, dtype
        kinds = self.lanes.type(BOOL, is_vector), self.lanes.type(_BYTE, is_vector)
        return self.writer.pure(f"zext {kinds[0]} {value.text} to {kinds[1]}", value), _BYTE

    def store_register(self, buffer: Buffer, value: Operand) -> Operand:
        lanes, place = self.lanes, self.places[buffer]
        if buffer in lanes.varying:
            value = lanes.widen(value, buffer.dtype)
            if lanes.mask is not None and lanes.mask is not place.mask:
                value = lanes.select(lanes.mask, value, self.load(buffer, ()), buffer.dtype)
        self.writer.line(
            f"store {lanes.type(buffer.dtype, buffer in lanes.varying)} {value.text}, ptr {place.pointer.text}"
        )
        return value

    def store(self, address: Address, value: Operand) -> None:
        lanes, writer, mask = self.lanes, self.writer, self.lanes.mask
        value, dtype = self.as_stored(value, address.buffer.dtype, is_vector=lanes.count > 1)
        count, element = lanes.count, llvm_type(dtype)
        if count == 1 or (address.period == 1 and mask is None):
            self._write_run(address, value, dtype, count)
        elif address.period == -1 and mask is None:
            reverse = lanes.shuffle(value, element, count, reversed(range(count)))
            self._write(self.start(address, address.shift - (count - 1) * dtype.itemsize), reverse, dtype, count)
        elif address.period == 1 and mask is not None and address.buffer in lanes.varying:
            pointer = self.start(address)
            self._write(pointer, lanes.select(mask, value, self._read(pointer, dtype, count), dtype), dtype, count)
        elif address.period == 1 and mask is not None and self._has_masked_form(dtype):
            kind, mask_kind = lanes.type(dtype), lanes.type(BOOL)
            name = f"void @llvm.masked.store.{intrinsic_suffix(dtype, count)}.p0"
            writer.declare(f"declare {name}({kind}, ptr, i32, {mask_kind})")
            writer.line(
                f"call {name}({kind} {value.text}, ptr {self.start(address).text}, i32 1, {mask_kind} {mask.text})"
            )
        else:
            self._store_lanes(address, value, dtype)

    def _store_lanes(self, address: Address, value: Operand, dtype: DType) -> None:
        if address.step is None and self.lanes.mask is not None:
            self.evaluate(address.base)
        for lane in self.lanes.each():
            self._write(self.in_lane(address, lane), self.lanes.extract(value, llvm_type(dtype), lane), dtype, 1)

    def update_lanes(
        self, addresses: list[Address], combine: Callable[[Operand, list[Operand]], list[Operand]]
    ) -> None:
        """Replaces the elements of each active lane in turn by `combine(lane, elements)`, so that lanes may meet."""
        for address in addresses if self.lanes.mask is not None else ():
            self.evaluate(address.base)
        dtypes = [address.buffer.dtype for address in addresses]
        for lane in self.lanes.each():
            pointers = [self.in_lane(address, lane) for address in addresses]
            old = [self._as_loaded(self._read(at, _in_memory(dtype), 1), dtype) for at, dtype in zip(pointers, dtypes)]
            for pointer, dtype, value in zip(pointers, dtypes, combine(lane, old)):
                self._write(pointer, *self.as_stored(value, dtype, is_vector=False), 1)

    def add_runs(self, own: Expr, runs: list[tuple[Address, list[Operand]]]) -> None:
        """In each lane in turn, adds runs of values to neighbouring elements, at the lane's own offset."""
        lanes, prepared = self.lanes, []
        self.forget(buffer for buffer in own.buffers if buffer.shape)  # an index is cheaper to load again than to keep
        for start, values in runs:
            padding = [Operand("poison", True)] * ((1 << (len(values) - 1).bit_length()) - len(values))
            rows = lanes.transpose(values + padding, llvm_type(start.buffer.dtype))
            prepared.append((self.start(start), start.buffer.dtype, len(values), rows))
        for lane in range(lanes.count):
            offset = self.offset_in(own, Operand(str(lane)))
            for origin, dtype, length, rows in prepared:
                pointer, element, row = self.moved(origin, offset), llvm_type(dtype), lane % len(rows)
                if length == 1:
                    update = lanes.extract(rows[0], element, lane)
                else:
                    update = lanes.shuffle(rows[row], element, lanes.count, range(lane - row, lane - row + length))
                old, opcode = self._read(pointer, dtype, length), "fadd" if dtype.kind == "f" else "add"
                total = self.writer.here(f"{opcode} {llvm_type(dtype, length)} {old.text}, {update.text}")
                self._write(pointer, Operand(total), dtype, length)

    def store_interleaved(self, address: Address, values: list[Operand]) -> None:
        """Stores one whole period of elements for each lane."""
        lanes, count = self.lanes, self.lanes.count
        converted = [self.as_stored(value, address.buffer.dtype, is_vector=True) for value in values]
        parts, dtype = [value for value, _ in converted], converted[0][1]
        element = llvm_type(dtype)
        whole, length = lanes.join(parts, element)
        picks = [part * count + lane for lane in range(count) for part in range(len(values))]
        self._write(self.start(address), lanes.shuffle(whole, element, length, picks), dtype, len(picks))
