"""Device memory, and the way of a call's arrays to it and back."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from plait.gpu.device import Device
from plait.gpu.errors import DeviceError
from plait.runtime.cuda_arrays import DeviceArray, device_array

Array = np.ndarray[Any, Any]
BYTE = np.dtype(np.uint8)
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # CUDA's and DLPack's numbers for the default streams


class Stream(NamedTuple):
    handle: int = LEGACY_STREAM
    owner: object = None  # keeps it from being destroyed while memory has yet to be freed on it


def no_room(size: int) -> MemoryError:
    return MemoryError(f"the GPU has no room for {size:,} more bytes")


class Block:
    """An allocation. It is freed in stream order, so kernels that are still queued may use it."""

    address = 0

    def __init__(self, device: Device, stream: Stream, size: int) -> None:
        self.device, self.stream = device, stream
        try:
            self.address = device.allocate(size or 1, stream.handle)
        except MemoryError:
            raise no_room(size) from None

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.address and not is_finalizing():
            # Any thread may get here. The legacy stream waits for the default streams of them all.
            handle = self.stream.handle
            self.device.free(self.address, LEGACY_STREAM if handle == PER_THREAD_STREAM else handle)


def _view(owner: Array, address: int, like: Array) -> Array:
    interface = {**like.__array_interface__, "data": (address, not like.flags.writeable)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def check_aligned(array: Array) -> None:
    if not array.flags.aligned:
        raise DeviceError("a GPU cannot use an array whose elements are not aligned; pass a copy of it")


class Copies:
    """NumPy arrays on a device. Those that may overlap share a block, so that they overlap there too."""

    def __init__(self, device: Device, stream: Stream, arrays: Sequence[Array]) -> None:
        self.device, self.stream = device, stream
        self.spans: list[tuple[int, int, Block]] = []
        self.results: dict[int, Array] = {}  # by the id of their owner on the device
        groups: list[tuple[int, int, list[Array]]] = []
        for array in sorted(arrays, key=byte_bounds):
            check_aligned(array)
            low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
            if groups and low < groups[-1][1]:
                first, last, others = groups.pop()
                groups.append((min(first, low), max(last, high), [*others, array]))
            else:
                groups.append((low, high, [array]))
        self.layouts: dict[int, DeviceArray] = {}  # by the id of the host's array
        for low, high, members in groups:
            block = Block(device, stream, high - low + low % 16)  # every element keeps its alignment
            self.spans.append((low, high, block))
            for array in members:
                address = block.address + low % 16 + array.ctypes.data - low
                layout = self.layouts[id(array)] = device_array(block, address, array.dtype, array.shape, array.strides)
                layout.flags.writeable = array.flags.writeable

    def upload(self) -> None:
        for low, high, block in self.spans:
            self.device.upload(block.address + low % 16, low, high - low, self.stream.handle)

    def write_back(self, array: Array) -> None:
        """Copies its elements, and nothing that lies between them."""
        layout = self.layouts[id(array)]
        low, high = byte_bounds(layout)
        if array.size and (array.flags.c_contiguous or array.flags.f_contiguous):
            self.device.download(array.ctypes.data, low, high - low, self.stream.handle)
        elif array.size:
            span = np.empty(high - low, BYTE)
            self.device.download(span.ctypes.data, low, high - low, self.stream.handle)
            array[...] = _view(span, span.ctypes.data + layout.address - low, array)

    def result(self, result: DeviceArray, owner: DeviceArray) -> Array:
        """A NumPy array with its values. Results in one block of memory stay views of each other."""
        host = self.results.get(id(owner), owner.source)
        if host is None:
            fills = result.nbytes == owner.nbytes and min(result.strides, default=0) >= 0
            fills = fills and (byte_bounds(result) == byte_bounds(owner) or not result.size)
            host = np.empty_like(result, subok=False) if fills else np.empty(owner.nbytes, BYTE)
            self.device.download(host.ctypes.data, owner.address, owner.nbytes, self.stream.handle)
            self.results[id(owner)] = host
            if fills:
                return host
        return _view(host, host.ctypes.data + result.address - owner.address, result)
