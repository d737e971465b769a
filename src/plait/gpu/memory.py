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
from plait.runtime.cuda_arrays import CUDA, DeviceArray, capsule_of, device_array

Array = np.ndarray[Any, Any]
BYTE = np.dtype(np.uint8)
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # CUDA's and DLPack's numbers for the default streams


class Stream(NamedTuple):
    handle: int = LEGACY_STREAM
    owner: object = None  # keeps it from being destroyed while memory has yet to be freed on it


def _library(array: Any) -> Any:
    for kind in type(array).__mro__:
        if (name := kind.__module__.partition(".")[0]) in ("cupy", "torch"):
            return sys.modules[name]
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules[type(array).__module__.partition(".")[0]]


def current_stream(array: Any, ordinal: int) -> Stream:
    """The stream on which the array's library would now work. With any other library, DLPack orders the two."""
    library = _library(array)
    if library.__name__ == "cupy":
        stream = library.cuda.get_current_stream(ordinal)
        return Stream(stream.ptr or LEGACY_STREAM, stream)
    if library.__name__ == "torch":
        stream = library.cuda.current_stream(ordinal)
        return Stream(stream.cuda_stream or LEGACY_STREAM, stream)
    return Stream()


def is_ordered(arrays: Sequence[Any], ordinal: int, stream: Stream) -> bool:
    """Whether what their libraries do next, such as reuse their memory, is sure to follow what is on the stream."""
    streams = [current_stream(each, ordinal) for each in {type(array): array for array in arrays}.values()]
    return all(each.owner is not None and each.handle == stream.handle for each in streams)


class Block:
    """An allocation. It is freed in stream order, so kernels that are still queued may use it."""

    address = 0

    def __init__(self, device: Device, stream: Stream, size: int) -> None:
        self.device, self.stream, self.size = device, stream, size
        self.address = device.allocate(max(size, 1), stream.handle)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.address and not is_finalizing():
            # Any thread may get here. The legacy stream waits for the default streams of them all.
            handle = self.stream.handle
            self.device.free(self.address, LEGACY_STREAM if handle == PER_THREAD_STREAM else handle)

    def array(self) -> DeviceArray:
        return device_array(self, self.address, BYTE, (self.size,), None)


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
                layout.source, layout.flags.writeable = array, array.flags.writeable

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


class Loan:
    """Offers a result to the caller's library through DLPack."""

    def __init__(self, result: DeviceArray, device: Device, ordinal: int, stream: Stream) -> None:
        self.result, self.device, self.ordinal, self.stream = result, device, ordinal, stream

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.ordinal

    def __dlpack__(self, *, stream: int | None = None, max_version: Any = None, **_: object) -> object:
        if stream != -1 and (stream or LEGACY_STREAM) != self.stream.handle:
            with self.device:
                self.device.wait(self.stream.handle)
        return capsule_of(self.result, self.ordinal, max_version)

    def like(self, example: Any) -> Any:
        """A copy if the library cannot have these strides. PyTorch would abort the process on a negative one."""
        library, result = _library(example), self.result
        suits = library.__name__ == "torch" or result.flags.c_contiguous or result.flags.f_contiguous
        if library.__name__ == "cupy" or (suits and min(result.strides, default=0) >= 0):
            return library.from_dlpack(self)
        if not result.size:
            return library.from_dlpack(self._compact(result.address, result.shape))
        (low, high), size = byte_bounds(result), result.itemsize
        span = library.from_dlpack(self._compact(low, ((high - low) // size,)))
        positions: Any = (result.address - low) // size
        for axis, (extent, stride) in enumerate(zip(result.shape, result.strides), start=1):
            steps = library.arange(extent, device=span.device) * (stride // size)
            positions = positions + steps.reshape((extent, *[1] * (result.ndim - axis)))
        return span[positions]

    def _compact(self, address: int, shape: tuple[int, ...]) -> Loan:
        array = device_array(self.result, address, self.result.dtype, shape, None)
        return Loan(array, self.device, self.ordinal, self.stream)
