"""What a call needs of the library that lends its arrays: its stream, their layouts, memory, and arrays for results.

DLPack serves them all. CuPy's and PyTorch's own arrays are read directly, which takes fewer steps, and their calls
take memory from the library's pool, so that a process has one pool to fill.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from plait.gpu.device import Device
from plait.gpu.memory import LEGACY_STREAM, Array, Block, Stream, no_room
from plait.runtime.cuda_arrays import CUDA, DeviceArray, capsule_of, cuda_ordinal, device_array, layout_of, plain_array

_TORCH_DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
_DEFAULT_STREAM = Stream()


class Library:
    """Any library that speaks DLPack. With no module, it stands for NumPy arrays that have been copied."""

    def __init__(self, module: Any = None) -> None:
        self.module = module

    def stream(self, ordinal: int) -> Stream:
        """The stream on which the library would now work. It has no owner if that is not known."""
        if self.module.__name__ == "cupy":
            stream = self.module.cuda.get_current_stream(ordinal)
            return Stream(stream.ptr or LEGACY_STREAM, stream)
        if self.module.__name__ == "torch":
            stream = self.module.cuda.current_stream(ordinal)
            return Stream(stream.cuda_stream or LEGACY_STREAM, stream)
        return _DEFAULT_STREAM

    def ordinal(self, array: Any) -> int | None:
        return cuda_ordinal(array)

    def layout(self, array: Any, stream: Stream) -> Array | None:
        """A plain array over its addresses, with its pending work ordered before what the stream does next."""
        layout = layout_of(array, stream.handle)
        return None if layout is None else layout.view(np.ndarray)

    def note_write(self, array: Any) -> None:
        """PyTorch counts writes, to refuse a gradient that needs the old values."""
        if self.module.__name__ == "torch":
            self.module.autograd.graph.increment_version(array)

    def allocate(self, device: Device, stream: Stream, ordinal: int | None, size: int) -> tuple[object, int]:
        """What keeps the memory, and its address."""
        block = Block(device, stream, size)
        return block, block.address

    def result(self, result: DeviceArray, owner: DeviceArray, device: Device, ordinal: int, stream: Stream) -> Any:
        """A copy if the library cannot have these strides. PyTorch would abort the process on a negative one."""
        library = self.module

        def lend(array: DeviceArray) -> Any:
            return library.from_dlpack(_Loan(array, device, ordinal, stream))

        suits = library.__name__ == "torch" or result.flags.forc
        if library.__name__ == "cupy" or (suits and min(result.strides, default=0) >= 0):
            return lend(result)
        if not result.size:
            return lend(device_array(result, result.address, result.dtype, result.shape, None))
        (low, high), size = byte_bounds(result), result.itemsize
        span = lend(device_array(result, low, result.dtype, ((high - low) // size,), None))
        positions: Any = (result.address - low) // size
        for axis, (extent, stride) in enumerate(zip(result.shape, result.strides), start=1):
            steps = library.arange(extent, device=span.device) * (stride // size)
            positions = positions + steps.reshape((extent, *[1] * (result.ndim - axis)))
        return span[positions]


class _CuPy(Library):
    def ordinal(self, array: Any) -> int | None:
        return array.data.device_id  # type: ignore[no-any-return]

    def layout(self, array: Any, stream: Stream) -> Array | None:
        return plain_array(array.data.ptr, array.dtype, array.shape, array.strides)

    def allocate(self, device: Device, stream: Stream, ordinal: int | None, size: int) -> tuple[object, int]:
        try:
            pointer = self.module.cuda.alloc(size or 1)
        except MemoryError:
            raise no_room(size) from None
        return pointer, pointer.ptr

    def result(self, result: DeviceArray, owner: DeviceArray, device: Device, ordinal: int, stream: Stream) -> Any:
        if owner.source is None and result.flags.forc and result.address == owner.address:
            return self.module.ndarray(result.shape, result.dtype, owner.owner, result.strides)
        return super().result(result, owner, device, ordinal, stream)


class _PyTorch(Library):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._dtypes = {getattr(module, name): np.dtype(name) for name in _TORCH_DTYPES.split()}
        self._theirs = {ours: theirs for theirs, ours in self._dtypes.items()}

    def ordinal(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def layout(self, array: Any, stream: Stream) -> Array | None:
        dtype = self._dtypes.get(array.dtype)
        if dtype is None or array.requires_grad or array.is_neg() or array.is_conj():
            return None
        try:
            address, size = array.data_ptr(), dtype.itemsize
            layout = plain_array(address, dtype, array.shape, [size * step for step in array.stride()])
        except RuntimeError:  # it has no storage, or no strides
            return None
        return layout if address or not layout.size else None

    def allocate(self, device: Device, stream: Stream, ordinal: int | None, size: int) -> tuple[object, int]:
        try:
            tensor = self.module.empty((size + 15 & -16) or 16, dtype=self.module.uint8, device=ordinal)
        except RuntimeError:
            raise no_room(size) from None
        return tensor, tensor.data_ptr()

    def result(self, result: DeviceArray, owner: DeviceArray, device: Device, ordinal: int, stream: Stream) -> Any:
        if owner.source is None and result.flags.c_contiguous and result.address == owner.address:
            return owner.owner.view(self._theirs[result.dtype]).resize_(result.shape)
        return super().result(result, owner, device, ordinal, stream)


def library_of(array: Any) -> Library:
    """A subclass may mean something else by its attributes, so it goes through DLPack."""
    for kind in type(array).__mro__:
        if (name := kind.__module__.partition(".")[0]) in ("cupy", "torch"):
            module = sys.modules[name]
            if type(array) is (module.ndarray if name == "cupy" else module.Tensor):
                return _CuPy(module) if name == "cupy" else _PyTorch(module)
            return Library(module)
    if hasattr(array, "__array_namespace__"):
        return Library(array.__array_namespace__())
    return Library(sys.modules[type(array).__module__.partition(".")[0]])


class _Loan:
    """Offers a result through DLPack."""

    def __init__(self, result: DeviceArray, device: Device, ordinal: int, stream: Stream) -> None:
        self.result, self.device, self.ordinal, self.stream = result, device, ordinal, stream

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.ordinal

    def __dlpack__(self, *, stream: int | None = None, max_version: Any = None, **_: object) -> object:
        if stream != -1 and (stream or LEGACY_STREAM) != self.stream.handle:
            with self.device:
                self.device.wait(self.stream.handle)
        return capsule_of(self.result, self.ordinal, max_version)
