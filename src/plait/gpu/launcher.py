"""Runs a compiled program on a device, real or simulated: lends it the arrays, serves its plan, and returns results."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.gpu.device import Device, Matrix
from plait.gpu.errors import DeviceError
from plait.gpu.libraries import Library, library_of
from plait.gpu.memory import BYTE, LEGACY_STREAM, Copies, Stream, check_aligned
from plait.runtime import Slot, load_plan
from plait.runtime.cuda_arrays import DeviceArray, device_array

_MOST_UNCHECKED = 1024  # launches after one that may have failed, so that a long loop does not run on for nothing
_PAIR = ctypes.c_int64 * 2
_UNLENT = Library()


class _Failed(Exception):
    """A kernel has left by this exit."""


class _Scalars(NamedTuple):
    """The words of `SCALARS` on the device, and the host's copy."""

    owner: object
    address: int
    fetched: ctypes.Array[ctypes.c_int64]


class Call:
    """One run of a plan, which calls its methods."""

    started = False
    launches = fetched_at = 0
    unchecked = 0  # the first launch since the last fetch that may have failed
    scalars: _Scalars | None = None
    copies: Copies | None = None
    owners: Sequence[Any] = ()  # of the arrays among the results, in order

    def __init__(self, program: Program, device: Device, ordinal: int | None, stream: Stream) -> None:
        self.library, self.device, self.ordinal, self.stream = program.library, device, ordinal, stream
        self.kernels, spares = program.on(device)
        # Clearing them is one more call to the driver, so those of a call that did not fail serve the next one.
        self.spares = spares if stream.handle == LEGACY_STREAM else None

    def start(self, count: int, addresses: int) -> None:
        if self.copies is not None:
            self.copies.upload()
        self.started = True
        if count:
            try:
                self.scalars = (self.spares or []).pop()
            except IndexError:
                self.scalars = self._new_scalars(count)
            _PAIR.from_address(addresses)[:] = [self.scalars.address, ctypes.addressof(self.scalars.fetched)]

    def _new_scalars(self, count: int) -> _Scalars:
        library = self.library if self.spares is None else _UNLENT
        owner, address = library.allocate(self.device, self.stream, self.ordinal, 8 * count)
        self.device.clear(address, 8 * count, self.stream.handle)
        return _Scalars(owner, address, (ctypes.c_int64 * count)())

    def reserve(self, *factors: int) -> DeviceArray:
        """They are the size of an element, and the shape."""
        size = math.prod(factors)
        try:
            if not 0 <= size < 2**60:
                raise MemoryError(f"an array of shape {factors[1:]} does not fit the GPU's memory")
            owner, address = self.library.allocate(self.device, self.stream, self.ordinal, size)
        except MemoryError:
            self.fetch()  # a kernel may have found the size to be wrong
            raise
        return device_array(owner, address, BYTE, size, None)

    def launch(self, number: int, may_fail: int, blocks: int, threads: int, shared: int, at: int, count: int) -> None:
        if blocks > 0:
            self.kernels(number)(self.stream.handle, blocks, threads, shared, at)
            self.launches = count
            if not self.unchecked:
                self.unchecked = may_fail and count
            elif count > self.unchecked + _MOST_UNCHECKED:
                self.fetch()

    def fetch(self) -> None:
        if self.scalars is not None and self.fetched_at < self.launches:
            _, address, fetched = self.scalars
            self.device.download(ctypes.addressof(fetched), address, 8 * len(fetched), self.stream.handle)
            self.fetched_at, self.unchecked = self.launches, 0
            if fetched[0]:
                raise _Failed(fetched[1])

    def multiply(self, itemsize: int, *words: int) -> None:
        if self.unchecked:  # cuBLAS does not look whether a kernel has failed
            self.fetch()
        left, right, out = (Matrix(*words[k : k + 5]) for k in (0, 5, 10))
        if out.rows and out.columns:
            self.device.multiply(itemsize, left, right, out, self.stream.handle)

    def keep(self, *owners: object) -> None:
        self.owners = owners

    def finish(self) -> None:
        if self.unchecked:
            self.fetch()
        if self.spares is not None and self.scalars is not None:
            self.spares.append(self.scalars)


class Program:
    """Takes and returns what `runtime.load_plan` does, but for CUDA arrays as well as NumPy's.

    `lent` has an example of each CUDA array, whose type the caller guards, by its position among the inputs. `written`
    are the positions of the arrays that may change.
    """

    def __init__(
        self,
        open_device: Callable[[int | None], Device],
        code: tuple[bytes, bytes],
        slots: tuple[Sequence[Slot], Sequence[Sequence[Slot]]],
        lent: Mapping[int, Any],
        written: Sequence[int],
    ) -> None:
        (host_code, device_code), (inputs, exits) = code, slots
        by_type = {type(array): library_of(array) for array in lent.values()}
        self.lent = {k: by_type[type(array)] for k, array in lent.items()}
        self.library, *self.others = by_type.values() or [_UNLENT]
        self.open_device, self.written = open_device, written
        self.copied = [k for k, slot in enumerate(inputs) if slot.kind == "array" and k not in lent]
        self.arrays = [[(k, s.kind) for k, s in enumerate(out, 1) if s.kind in ("array", "view")] for out in exits]
        self.plan = load_plan(host_code, [*inputs, Slot("python", np.dtype(np.int64))], exits)
        self.on = functools.cache(lambda device: (device.load(device_code), list[_Scalars]()))

    def __call__(self, *values: Any) -> tuple[Any, ...] | None:
        ordinals = {library.ordinal(values[k]) for k, library in self.lent.items()}
        if None in ordinals or (self.copied and any(type(values[k]) is not np.ndarray for k in self.copied)):
            return None
        if len(ordinals) > 1:
            raise DeviceError(f"the arrays of one call are on different GPUs: {sorted(map(str, ordinals))}")
        ordinal = ordinals.pop() if ordinals else None
        stream = Stream() if ordinal is None else self.library.stream(ordinal)
        device = self.open_device(ordinal)
        with device:
            call = Call(self, device, ordinal, stream)
            if self.copied:
                call.copies = Copies(device, stream, [values[k] for k in self.copied])
            try:
                out = self._run(call, values)
            finally:
                if ordinal is not None and not self._is_ordered(ordinal, stream):
                    device.wait(stream.handle)
                for k in self.written if call.started else ():
                    if k in self.lent:
                        self.lent[k].note_write(values[k])
                    elif call.copies is not None:
                        call.copies.write_back(values[k])
            return None if out is None else self._results(call, out)

    def _is_ordered(self, ordinal: int, stream: Stream) -> bool:
        """Whether what the libraries do next, such as reuse their memory, is sure to follow what is on the stream."""
        for library in self.others:
            theirs = library.stream(ordinal)
            if theirs.owner is None or theirs.handle != stream.handle:
                return False
        return stream.owner is not None

    def _run(self, call: Call, values: Sequence[Any]) -> list[Any] | None:
        """The entry takes and makes only plain arrays, which must not outlive this, lest anything print them."""
        plain, out = list(values), list[Any]()
        try:
            for k, library in self.lent.items():
                plain[k] = (library if library is self.library else _UNLENT).layout(values[k], call.stream)
                if plain[k] is None:
                    return None
                if not plain[k].flags.aligned:
                    check_aligned(plain[k].view(DeviceArray))
            if call.copies is not None:
                for k in self.copied:
                    plain[k] = call.copies.layouts[id(values[k])].view(np.ndarray)
            out += self.plan(*plain, id(call)) or ()
            if not out:
                return None
            for k, _ in self.arrays[out[0]]:
                out[k] = out[k].view(DeviceArray)
            inputs: dict[int, DeviceArray] = {}
            if np.ndarray in map(type, call.owners):
                for k in (*self.lent, *self.copied):
                    inputs[id(plain[k])] = layout = plain[k].view(DeviceArray)
                    layout.source = values[k]
                call.owners = [inputs.get(id(owner), owner) for owner in call.owners]
            call.finish()
            return out
        except _Failed as failure:
            return list(failure.args)
        finally:
            plain.clear()

    def _results(self, call: Call, out: list[Any]) -> tuple[Any, ...]:
        made: dict[object, Any] = {}
        for (k, kind), owner in zip(self.arrays[out[0]], call.owners):
            result = out[k]
            key = (id(owner), result.address, result.shape, result.strides) if kind == "array" else k
            if owner.source is not None and key == (id(owner), owner.address, owner.shape, owner.strides):
                made[key] = owner.source
            elif key not in made and call.ordinal is None:
                call.copies = call.copies or Copies(call.device, call.stream, [])
                made[key] = call.copies.result(result, owner)
            elif key not in made and call.ordinal is not None:
                made[key] = self.library.result(result, owner, call.device, call.ordinal, call.stream)
            out[k] = made[key]
        return tuple(out)
