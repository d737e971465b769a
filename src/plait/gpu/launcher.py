"""Runs a compiled program on a device, real or simulated: lends it the arrays, serves its plan, and returns results."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.gpu.device import Device, Kernel, Matrix
from plait.gpu.errors import DeviceError
from plait.gpu.memory import Block, Copies, Loan, Stream, check_aligned, current_stream, is_ordered
from plait.gpu.statements import STATUS_WORDS
from plait.runtime import Slot, load_plan
from plait.runtime.cuda_arrays import DeviceArray, cuda_ordinal, layout_of

_LAUNCH_WORDS = 5  # before the kernel's own
_MOST_UNCHECKED = 1024  # launches after one that may have failed, so that a long loop does not run on for nothing


class _Failed(Exception):
    """A kernel has left by this exit."""


def _words(address: int, count: int) -> Any:
    return (ctypes.c_int64 * count).from_address(address)


class Call:
    """One run of a plan, which calls the methods that take an address and a count."""

    def __init__(self, device: Device, kernels: Callable[[int], Kernel], stream: Stream, copies: Copies) -> None:
        self.device, self.kernels, self.stream, self.copies = device, kernels, stream, copies
        self.started = False
        self.launches = self.fetched_at = 0
        self.unchecked: int | None = None  # the first launch since the last fetch that may have failed
        self.scalars: Block | None = None
        self.fetched = np.zeros(0, np.uint64)
        self.owners: list[DeviceArray] = []  # of the arrays among the results, in order

    def start(self, address: int, count: int) -> None:
        words = _words(address, count)
        self.copies.upload()
        self.started = True
        if words[0]:
            self.fetched = np.zeros(words[0], np.uint64)
            self.scalars = Block(self.device, self.stream, self.fetched.nbytes)
            self.device.clear(self.scalars.address, self.fetched.nbytes, self.stream.handle)
            words[:] = self.scalars.address, self.fetched.ctypes.data

    def reserve(self, address: int, count: int) -> DeviceArray:
        words = _words(address, count)
        size = math.prod(words)
        try:
            if not 0 <= size < 2**63:
                raise MemoryError(f"an array of shape {tuple(words[1:])} does not fit the GPU's memory")
            block = Block(self.device, self.stream, size)
        except MemoryError:
            self.fetch()  # a kernel may have found the size to be wrong
            raise
        words[0] = block.address
        return block.array()

    def launch(self, address: int, count: int) -> None:
        words = _words(address, count)
        number, may_fail, blocks, threads, shared = words[:_LAUNCH_WORDS]
        if blocks > 0:
            words[_LAUNCH_WORDS] = self.launches = self.launches + 1
            self.kernels(number)(self.stream.handle, blocks, threads, shared, address + 8 * _LAUNCH_WORDS)
            self.unchecked = self.unchecked or (self.launches if may_fail else None)
            if self.unchecked and self.launches > self.unchecked + _MOST_UNCHECKED:
                self.fetch()

    def fetch(self, *_: int) -> None:
        if self.scalars is not None and self.fetched_at < self.launches:
            self.device.download(self.fetched.ctypes.data, self.scalars.address, self.scalars.size, self.stream.handle)
            self.fetched_at, self.unchecked = self.launches, None
            launch, exit_number = self.fetched[:STATUS_WORDS]
            if launch:
                raise _Failed(int(exit_number))

    def multiply(self, address: int, count: int) -> None:
        itemsize, *words = _words(address, count)
        left, right, out = (Matrix(*words[k : k + 5]) for k in (0, 5, 10))
        if out.rows and out.columns:
            self.device.multiply(itemsize, left, right, out, self.stream.handle)

    def keep(self, address: int, count: int) -> None:
        self.owners = [ctypes.cast(owner - 1, ctypes.py_object).value for owner in _words(address, count)]


class Program:
    """Takes and returns what `runtime.load_plan` does, but for CUDA arrays as well as NumPy's.

    `lent` and `written` are positions among the inputs: of the CUDA arrays, and of the arrays that may change.
    """

    def __init__(
        self,
        open_device: Callable[[int | None], Device],
        code: tuple[bytes, bytes],
        slots: tuple[Sequence[Slot], Sequence[Sequence[Slot]]],
        lent: Sequence[int],
        written: Sequence[int],
    ) -> None:
        (host_code, device_code), (inputs, self.exits) = code, slots
        self.open_device, self.lent, self.written = open_device, lent, written
        self.copied = [k for k, slot in enumerate(inputs) if slot.kind == "array" and k not in lent]
        self.plan = load_plan(host_code, [*inputs, Slot("python", np.dtype(np.int64))], self.exits)
        self.kernels = functools.cache(lambda device: device.load(device_code))

    def __call__(self, *values: Any) -> tuple[Any, ...] | None:
        if any(type(values[k]) is not np.ndarray for k in self.copied):
            return None
        ordinals = {cuda_ordinal(values[k]) for k in self.lent}
        if None in ordinals:
            return None
        if len(ordinals) > 1:
            raise DeviceError(f"the arrays of one call are on different GPUs: {sorted(map(str, ordinals))}")
        ordinal = ordinals.pop() if ordinals else None
        stream = Stream() if ordinal is None else current_stream(values[self.lent[0]], ordinal)
        layouts = {k: layout_of(values[k], stream.handle) for k in self.lent}
        for layout in layouts.values():
            if layout is None:
                return None
            check_aligned(layout)
        device = self.open_device(ordinal)
        with device:
            copies = Copies(device, stream, [values[k] for k in self.copied])
            layouts.update((k, copies.layouts[id(values[k])]) for k in self.copied)
            call = Call(device, self.kernels(device), stream, copies)
            try:
                out, sources = self._run(call, values, layouts)
            finally:
                if ordinal is not None and not is_ordered([values[k] for k in self.lent], ordinal, stream):
                    device.wait(stream.handle)
                for k in self.written if call.started else ():
                    if k in self.copied:
                        copies.write_back(values[k])
            if out is None:
                return None
            owners, made, results = iter(call.owners), dict[object, Any](), list(out)
            for k, slot in enumerate(self.exits[out[0]], start=1):
                if slot.kind not in ("array", "view"):
                    continue
                result, owner = results[k], next(owners)
                owner = sources.get(id(owner), owner)
                key = (id(owner), result.address, result.shape, result.strides) if slot.kind == "array" else k
                if owner.source is not None and key == (id(owner), owner.address, owner.shape, owner.strides):
                    made[key] = owner.source
                elif key not in made and ordinal is None:
                    made[key] = copies.result(result, owner)
                elif key not in made and ordinal is not None:
                    made[key] = Loan(result, device, ordinal, stream).like(values[self.lent[0]])
                results[k] = made[key]
        return tuple(results)

    def _run(self, call: Call, values: Sequence[Any], layouts: dict[int, Any]) -> tuple[Any, dict[int, DeviceArray]]:
        """The entry takes and makes only plain arrays, which must not outlive this, lest anything print them."""
        plain = {k: layout.view(np.ndarray) for k, layout in layouts.items()}
        try:
            out: Any = self.plan(*(plain.get(k, value) for k, value in enumerate(values)), id(call))
            out = out and [each.view(DeviceArray) if type(each) is np.ndarray else each for each in out]
            if call.unchecked:
                call.fetch()
            return out, {id(plain[k]): layout for k, layout in layouts.items()}
        except _Failed as failure:
            return failure.args, {}
        finally:
            plain.clear()
