"""Arrays in a GPU's memory, described as NumPy arrays so that capture, the guards and the entry need no second form.

NumPy reads and writes DLPack capsules and minds their lifetimes. Only the device field is changed here.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from plait.runtime.support import python_function

CPU, CUDA, CUDA_MANAGED = 1, 2, 13  # DLPack's device types
_DEVICE_FIELD = {b"dltensor": 8, b"dltensor_versioned": 40}  # its offset in each kind of capsule
DATA_FIELD = object.__basicsize__  # where a NumPy array keeps its address
_ADDRESS_SPACE: Any = (ctypes.c_char * (sys.maxsize - 1)).from_address(1)  # NumPy takes a null buffer for none


class DeviceArray(np.ndarray[Any, Any]):
    """A layout over device addresses. Its elements must never be read or written on the host."""

    source: Any = None  # the caller's array
    owner: Any = None  # what keeps its memory

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on a device>"

    __str__ = __repr__

    @property
    def address(self) -> int:
        return ctypes.c_size_t.from_address(id(self) + DATA_FIELD).value


def device_array(owner: object, address: int, dtype: np.dtype[Any], shape: Any, strides: Any) -> DeviceArray:
    """A layout that keeps `owner` alive."""
    array = DeviceArray(shape, dtype, _ADDRESS_SPACE, (address or 1) - 1, strides)
    array.owner = owner
    return array


def plain_array(address: int, dtype: np.dtype[Any], shape: Any, strides: Any) -> np.ndarray[Any, Any]:
    """For the entry alone: printing it would crash."""
    return np.ndarray(shape, dtype, _ADDRESS_SPACE, (address or 1) - 1, strides)


def _writeable(array: DeviceArray) -> DeviceArray:
    return device_array(array, array.address, array.dtype, array.shape, array.strides)


def cuda_ordinal(value: Any) -> int | None:
    """The number of the GPU that holds the value, if it is a CUDA array."""
    if hasattr(type(value), "__dlpack_device__"):
        with suppress(Exception):  # such as a tensor with no storage
            kind, ordinal = value.__dlpack_device__()
            return int(ordinal) if kind in (CUDA, CUDA_MANAGED) else None
    return None


_python_function = functools.cache(python_function)


def _device_field(capsule: object) -> ctypes.Array[ctypes.c_int32]:
    name = _python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    tensor = _python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name)
    return (ctypes.c_int32 * 2).from_address(tensor + _DEVICE_FIELD[name])


def layout_of(value: Any, stream: int | None = None) -> DeviceArray | None:
    """Borrows a CUDA array, with its pending work ordered before what `stream` does next.

    None for any other value, and for one that cannot be lent, such as a tensor that records gradients.
    """
    # PyTorch lends the memory of a lazily negated tensor, such as `z.conj().imag`, without its sign.
    if cuda_ordinal(value) is None or getattr(value, "is_neg", bool)():
        return None
    with suppress(BufferError, RuntimeError):
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
            is_writeable = False  # unless the capsule says so
        except TypeError:  # before 1.0, DLPack cannot say whether writes are allowed
            capsule = value.__dlpack__(stream=stream)
            is_writeable = not getattr(value, "__cuda_array_interface__", {"data": (0, True)})["data"][1]
        _device_field(capsule)[0] = CPU
        layout = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)).view(DeviceArray)
        layout = _writeable(layout) if is_writeable else layout
        layout.source = value
        return layout
    return None


def capsule_of(array: DeviceArray, ordinal: int, max_version: tuple[int, int] | None) -> object:
    """Lends the array to another library."""
    capsule = (array if max_version else _writeable(array)).__dlpack__(max_version=max_version)
    _device_field(capsule)[:] = [CUDA, ordinal]
    return capsule
