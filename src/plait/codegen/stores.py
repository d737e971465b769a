"""Writes `Store` statements: sums kept in vector registers, scatters lane by lane, and interleaved stores."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from plait.codegen.addresses import Address, Place
from plait.codegen.blends import Blends
from plait.codegen.expressions import Expressions
from plait.codegen.llvm_types import llvm_type
from plait.codegen.writer import Operand
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.combiner import ADD, Combiner
from plait.ir.expression import DType, Expr, apply, select, walk
from plait.schedule.large_results import StreamedStore

_LONGEST_RUN = 4
_LEAST = Combiner("minimum")


@dataclass
class _Sum:
    """A register from outside the vector loop, for which each lane keeps a partial result."""

    combiner: Combiner
    partials: tuple[Buffer, ...]


class Stores:
    def __init__(self, expressions: Expressions, aliases: Aliases) -> None:
        self.expressions, self.aliases = expressions, aliases
        self.lanes, self.memory = expressions.lanes, expressions.memory
        self.counting: set[Expr] = set()  # the variables of loops that count up one at a time
        self._additions: dict[Expr, list[tuple[Address, Operand]]] = {}  # by the offset that differs between lanes
        self._blends = Blends(self.memory)
        self._sums: dict[tuple[Buffer, ...], _Sum] = {}
        self._waiting: dict[tuple[Buffer, Expr], dict[int, tuple[Address, Operand]]] = {}

    def store(self, store: ir.Store) -> None:
        if term := self._blends.term(store):
            self._blends.waiting[store.buffers[0]].append(term)
        else:
            self._store_now(store)

    def _make_blends(self) -> None:
        for item in self._blends.take():
            if not isinstance(item, ir.Store):
                item = ir.Store((item[0],), (), (self.expressions.name(item[1], item[0].dtype),), ADD)
            self._store_now(item)

    def _store_now(self, store: ir.Store) -> None:
        expressions, memory = self.expressions, self.memory
        is_own = store.buffers[0] in self.lanes.varying
        if store.buffers in self._sums:
            store = replace(store, buffers=self._sums[store.buffers].partials)
        if memory.places[store.buffers[0]].register:
            values = store.values
            if store.combiner is not None:
                position = values[-1].args[0] if values[-1].op == "cast" else values[-1]
                in_order = position is self.lanes.variable or (is_own and position in self.counting)
                values = store.combiner.combine([buffer.load() for buffer in store.buffers], values, in_order=in_order)
            self._set_registers(store.buffers, [expressions.evaluate(value) for value in values])
            return
        addresses = [memory.address(buffer, store.indices) for buffer in store.buffers]
        if isinstance(store, StreamedStore):
            addresses[0] = addresses[0]._replace(streams=store.is_large)
        if store.combiner is None:
            self._store(addresses[0], value := expressions.evaluate(store.values[0]))
            keeps_place = self.aliases.of(store.buffers[0]).isdisjoint(addresses[0].base.buffers)
            if addresses[0].period == 1 and keeps_place:
                # Loading it back after a masked store would wait for that to retire.
                memory.remember(store.buffers[0].load(*store.indices), self.lanes.widen(value, store.buffers[0].dtype))
            return
        if self._adds_to_gathered(store, addresses[0]):
            shared, own = memory.split(addresses[0])
            if any(part.op == "require" for part in walk([addresses[0].base])):
                expressions.evaluate(addresses[0].base)  # its check does not wait
            value = self.lanes.widen(expressions.evaluate(store.values[0]), store.values[0].dtype)
            self._additions.setdefault(own, []).append((shared, value))
            return
        if self.lanes.count == 1 or addresses[0].period:
            updated = expressions.combine(store.combiner, [memory.load_from(each) for each in addresses], store.values)
            for address, value in zip(addresses, updated):
                (self._store if len(addresses) == 1 else memory.store)(address, value)
        else:
            self._scatter(store.combiner, addresses, store.values)
        memory.forget(self.aliases.of_all(store.buffers))

    def _adds_to_gathered(self, store: ir.Store, address: Address) -> bool:
        """Such a store waits for those to the neighbouring elements, as the components of a force do."""
        is_number = address.buffer.dtype.itemsize >= 4 and address.buffer not in self.lanes.varying
        is_apart = self.aliases.of(address.buffer).isdisjoint(address.base.buffers)
        return store.combiner == ADD and address.step is None and self.lanes.mask is None and is_number and is_apart

    def _make_additions(self) -> None:
        additions, self._additions = self._additions, {}
        for own, items in additions.items():
            runs: list[tuple[Address, list[Operand]]] = []
            following = None
            for address, value in sorted(
                items, key=lambda item: (item[0].buffer.serial, item[0].base.order, item[0].shift)
            ):
                if address != following or len(runs[-1][1]) == min(_LONGEST_RUN, self.lanes.count):
                    runs.append((address, []))
                runs[-1][1].append(value)
                following = address._replace(shift=address.shift + address.buffer.dtype.itemsize)
            self.memory.add_runs(own, runs)
            self.memory.forget(self.aliases.of_all(address.buffer for address, _ in items))

    def _set_registers(self, buffers: tuple[Buffer, ...], values: list[Operand]) -> None:
        stored = [self.memory.store_register(buffer, value) for buffer, value in zip(buffers, values)]
        self.memory.forget(buffers)
        for buffer, value in zip(buffers, stored):
            self.memory.remember(buffer.load(), value)

    def _scatter(self, combiner: Combiner, addresses: list[Address], values: tuple[Expr, ...]) -> None:
        expressions = self.expressions
        vectors = [expressions.evaluate(value) for value in values]

        def in_lane(lane: Operand, old: list[Operand]) -> list[Operand]:
            items = [self.lanes.extract(vector, llvm_type(value.dtype), lane) for vector, value in zip(vectors, values)]
            return expressions.combine(combiner, old, [expressions.name(a, b.dtype) for a, b in zip(items, values)])

        self.memory.update_lanes(addresses, in_lane)

    def _store(self, address: Address, value: Operand) -> None:
        """A strided store waits for its neighbours, with which it may fill whole vectors."""
        if address.period < 2 or self.lanes.mask is not None:
            self.memory.store(address, value)
            self.memory.forget(self.aliases.of(address.buffer))
            return
        group = self._waiting.setdefault((address.buffer, address.base), {})
        group[address.shift] = address, value
        size = address.buffer.dtype.itemsize
        for low in sorted(group):
            shifts = range(low, low + address.period * size, size)
            if all(shift in group for shift in shifts):
                self.memory.store_interleaved(group[low][0], [group.pop(shift)[1] for shift in shifts])
                self.memory.forget(self.aliases.of(address.buffer))
                break

    def flush_before(self, statement: ir.Statement) -> None:
        """Makes the waiting stores, unless the statement is sure not to meet them."""
        if self._blends.waiting and not self._blends.term(statement):
            self._make_blends()
        if self._additions:
            waiting = [address for items in self._additions.values() for address, _ in items]
            targets = self.aliases.of_all(address.buffer for address in waiting)
            indices = (buffer for at in (*self._additions, *(each.base for each in waiting)) for buffer in at.buffers)
            is_addition = isinstance(statement, ir.Store) and statement.combiner == ADD
            written = () if is_addition else statement.written()
            is_straight = isinstance(statement, ir.Store | ir.Let | ir.Declare)
            keeps_places = self.aliases.of_all(indices).isdisjoint(statement.written())
            if not (is_straight and keeps_places and targets.isdisjoint({*ir.buffers_read(statement), *written})):
                self._make_additions()
        if not any(self._waiting.values()):
            return
        if not isinstance(statement, ir.Store | ir.Let | ir.Declare):
            self.flush()
            return
        accesses = ir.accesses([statement])
        for (buffer, base), group in self._waiting.items():
            for access in accesses if group else ():
                if access.value in self.aliases.of(buffer):
                    address = self.memory.address(access.value, access.args)
                    pace = max(address.period, 1) * buffer.dtype.itemsize  # a whole number of these meets another lane
                    meets = any((address.shift - shift) % pace == 0 for shift in group)
                    if (address.buffer, address.base) != (buffer, base) or meets:
                        self.flush()
                        return

    def flush(self) -> None:
        self._make_blends()
        self._make_additions()
        waiting, self._waiting = self._waiting, {}
        for group in waiting.values():
            for address, value in group.values():
                self.memory.store(address, value)
                self.memory.forget(self.aliases.of(address.buffer))

    @contextmanager
    def sums(self, loop: ir.For) -> Iterator[None]:
        """Gives each lane a partial result for what the loop combines into registers. It ends with one lane."""
        own = {each.buffer for each in ir.every_statement(loop.body) if isinstance(each, ir.Declare)}
        for store in ir.every_statement(loop.body):
            if not isinstance(store, ir.Store) or store.combiner is None or store.buffers in self._sums:
                continue
            if store.buffers[0] not in own and self.memory.places[store.buffers[0]].register:
                self._sums[store.buffers] = _Sum(store.combiner, self._fresh_partials(store.buffers, store.combiner))
        yield
        self._narrow_sums(1)
        sums, self._sums = self._sums, {}
        for buffers, total in sums.items():
            self.store(ir.Store(buffers, (), tuple(partial.load() for partial in total.partials), total.combiner))

    def _partials(self, like: tuple[Buffer, ...], values: list[Operand]) -> tuple[Buffer, ...]:
        partials = tuple(Buffer(buffer.name, buffer.dtype) for buffer in like)
        for partial, value in zip(partials, values):
            pointer = Operand(self.lanes.writer.allocate(self.lanes.type(partial.dtype)))
            self.memory.places[partial] = Place(pointer, register=True)
            if self.lanes.count > 1:
                self.lanes.varying.add(partial)
            self.memory.store_register(partial, value)
        return partials

    @contextmanager
    def wider_sums(self, count: int) -> Iterator[None]:
        """Goes up to `count` lanes for a while. The sums must still hold their identities."""
        narrow, outer = self.lanes.count, {buffers: total.partials for buffers, total in self._sums.items()}
        self.lanes.count = count
        for buffers, total in self._sums.items():
            total.partials = self._fresh_partials(buffers, total.combiner)
        yield
        self._narrow_sums(narrow)
        for buffers, total in self._sums.items():
            self._set_registers(outer[buffers], [self.memory.load(partial, ()) for partial in total.partials])
            total.partials = outer[buffers]

    def _fresh_partials(self, buffers: tuple[Buffer, ...], combiner: Combiner) -> tuple[Buffer, ...]:
        identity = combiner.identity([buffer.dtype for buffer in buffers])
        return self._partials(buffers, [self.expressions.evaluate(value) for value in identity])

    def _narrow_sums(self, count: int) -> None:
        """Goes down to `count` lanes, combining the halves of each partial result."""
        lanes, wide = self.lanes, self.lanes.count
        for total in self._sums.values():
            lanes.count = wide
            values = [self.memory.load(partial, ()) for partial in total.partials]
            if len(values) == 1:
                values = [self._folded(total.combiner, values[0], total.partials[0].dtype, count)]
            elif wide > count:
                values = self._first_extremes(total, values, count)
            lanes.count = count
            total.partials = self._partials(total.partials, values)
        lanes.count = count

    def _folded(self, combiner: Combiner, vector: Operand, dtype: DType, count: int) -> Operand:
        lanes, expressions, wide = self.lanes, self.expressions, self.lanes.count
        while lanes.count > count:
            low, high = self._halves(vector, dtype)
            lanes.count //= 2
            [vector] = expressions.combine(combiner, [low], [expressions.name(high, dtype)])
        lanes.count = wide
        return vector

    def _first_extremes(self, total: _Sum, values: list[Operand], count: int) -> list[Operand]:
        """Finds the extreme, and then the least position that has it: far shorter than comparing pairs each time."""
        lanes, expressions, (dtype, counting) = self.lanes, self.expressions, (each.dtype for each in total.partials)
        extreme = self._folded(Combiner(total.combiner.name[3:] + "imum"), values[0], dtype, count)
        picks = [lane % count for lane in range(lanes.count)]
        spread = extreme if count == 1 else lanes.shuffle(extreme, llvm_type(dtype), count, picks)
        value, best = expressions.name(values[0], dtype), expressions.name(spread, dtype)
        has_it = apply("equal", value, best) | apply("not_equal", value, value)
        [last] = _LEAST.identity([counting])
        positions = expressions.evaluate(select(has_it, expressions.name(values[1], counting), last))
        return [extreme, self._folded(_LEAST, positions, counting, count)]

    def _halves(self, vector: Operand, dtype: DType) -> tuple[Operand, Operand]:
        lanes, element, count = self.lanes, llvm_type(dtype), self.lanes.count
        if count == 2:
            return lanes.extract(vector, element, 0), lanes.extract(vector, element, 1)
        low, high = (
            lanes.shuffle(vector, element, count, range(start, start + count // 2)) for start in (0, count // 2)
        )
        return low, high

    def partial_sums(self) -> list[Buffer]:
        return [partial for total in self._sums.values() for partial in total.partials]
