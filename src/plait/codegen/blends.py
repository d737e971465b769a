"""Weighted sums of short gathered rows, as in interpolation on a mesh.

Each lane adds up its rows as they lie, and only the sums are transposed into lanes, rather than every row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from plait.codegen.addresses import Address
from plait.codegen.llvm_types import llvm_type
from plait.codegen.memory import Memory
from plait.codegen.writer import Operand
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import ADD

_WIDEST_RUN = 32  # bytes; wider loads nearly always cross a cache line


class Term(NamedTuple):
    store: ir.Store
    weight: Address
    element: Address


class Blends:
    """Stores of the form `register += weights[i, k] * table[rows[i, k], c]`, which wait until all are seen."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.lanes, self.writer = memory, memory.lanes, memory.writer
        self.waiting: defaultdict[Buffer, list[Term]] = defaultdict(list)

    def term(self, store: ir.Statement) -> Term | None:
        if not (isinstance(store, ir.Store) and store.combiner == ADD and not store.indices and self.lanes.count > 1):
            return None
        [total], [value] = store.buffers, store.values
        if self.lanes.mask is not None or total not in self.lanes.varying or not self.memory.target.has_fma:
            return None
        if value.op != "multiply" or value.dtype.char not in "fd":
            return None
        read = value.buffers.union(*(term.store.values[0].buffers for terms in self.waiting.values() for term in terms))
        if not read.isdisjoint({total, *self.waiting}):
            return None
        if not all(each.op == "load" and each.args and each.value not in self.lanes.varying for each in value.args):
            return None
        addresses = (self.memory.address(each.value, each.args) for each in value.args)
        weight, element = sorted(addresses, key=lambda address: address.step is None)
        return Term(store, weight, element) if weight.step is not None and element.step is None else None

    def take(self) -> Iterator[tuple[Buffer, Operand] | ir.Store]:
        """What to add to each register, and the stores that have no neighbours to go with."""
        waiting, self.waiting = self.waiting, defaultdict(list)
        alike: defaultdict[object, list[list[Term]]] = defaultdict(list)
        for terms in waiting.values():
            first = terms[0].element.shift
            rows = tuple((weight, row._replace(shift=row.shift - first)) for _, weight, row in terms)
            alike[rows].append(terms)
        for sums in alike.values():
            runs = list(self._runs(sorted(sums, key=lambda terms: terms[0].element.shift)))
            whole = [run for run in runs if len(run) > 1 and len(run[0]) > 1]
            yield from self._summed(whole)
            yield from (term.store for run in runs if run not in whole for terms in run for term in terms)

    def _runs(self, sums: list[list[Term]]) -> Iterator[list[list[Term]]]:
        size, run = sums[0][0].element.buffer.dtype.itemsize, sums[:1]
        for terms in sums[1:]:
            is_full = len(run) == min(_WIDEST_RUN // size, self.memory.target.vector_bytes // size, self.lanes.count)
            if is_full or terms[0].element.shift != run[-1][0].element.shift + size:
                yield run
                run = []
            run.append(terms)
        yield run

    def _summed(self, runs: list[list[list[Term]]]) -> Iterator[tuple[Buffer, Operand]]:
        lanes = self.lanes
        by_lane = [[self._in_lane(run, Operand(str(lane))) for run in runs] for lane in range(lanes.count)]
        for run, sums in zip(runs, zip(*by_lane)):
            element = llvm_type(run[0][0].element.buffer.dtype)
            columns = lanes.columns(sums.__getitem__, element, len(run), 1 << (len(run) - 1).bit_length())
            yield from ((terms[0].store.buffers[0], column) for terms, column in zip(run, columns))

    def _in_lane(self, run: list[list[Term]], lane: Operand) -> Operand:
        memory, writer, length = self.memory, self.writer, len(run)
        dtype = run[0][0].element.buffer.dtype
        kind, element, total = llvm_type(dtype, length), llvm_type(dtype), "zeroinitializer"
        function = f"{kind} @llvm.fma.v{length}f{8 * dtype.itemsize}"
        writer.declare(f"declare {function}({kind}, {kind}, {kind})")
        for _, weight, row in run[0]:
            scalar = memory.load_in_lane(weight, lane, 1)
            one = writer.pure(f"insertelement <1 x {element}> poison, {element} {scalar.text}, i32 0", scalar)
            factors = self.lanes.shuffle(one, element, 1, [0] * length), memory.load_in_lane(row, lane, length)
            total = writer.here(f"call {function}({kind} {factors[0].text}, {kind} {factors[1].text}, {kind} {total})")
        return Operand(total, True, writer.depth)
