"""A mock of the CUDA driver, cuBLAS and CuPy, which holds its caller to their documentation.

Work is queued on its stream and done only when something waits for it, by the simulator. So a missing
synchronisation gives stale data, and memory that is freed out of order gives a fault.
"""

import collections
import ctypes
import functools
import re
import threading
import types

import numpy as np
from cuda.bindings import driver as bindings

from plait.gpu.simulator import Simulator
from plait.runtime.cuda_arrays import device_array
from plait.runtime.support import python_function

SUCCESS = bindings.CUresult.CUDA_SUCCESS
POOL, USERS_STREAM = 77, 4242


@functools.cache
def has_driver():
    try:
        bindings.cuDriverGetVersion()
    except RuntimeError:
        return False
    return True


class Driver:
    """Stands for `cuda.bindings.driver`. `simulated` maps the text of PTX to the simulator's code for it."""

    def __init__(self, simulated):
        self.simulated, self.memory, self.calls = simulated, Simulator(), []
        self.queues = {stream: collections.deque() for stream in (1, 2, USERS_STREAM)}
        self.modules, self.functions, self.live = {}, [], {}
        self.failures, self.capability, self.initialised = {}, 8, False
        self._thread, self._converted = threading.local(), set()

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def __getattr__(self, name):
        if not re.match("cu[A-Z]", name):
            return getattr(bindings, name)
        behaviour = getattr(type(self), f"_{name}")

        def call(*arguments):
            self._convert(name, arguments)
            self.calls.append(name)
            assert self.initialised or name == "cuInit", f"{name} before cuInit"
            assert self.contexts or name.startswith(("cuInit", "cuDevice", "cuCtxPush", "cuCtxGetCurrent")), name
            if name in self.failures:
                return getattr(bindings.CUresult, self.failures[name]), None
            result = behaviour(self, *arguments)
            return (SUCCESS,) if result is None else (SUCCESS, result)

        return call

    def _convert(self, name, arguments):
        """NVIDIA's own binding converts the arguments, and only then finds that there is no driver to call."""
        if name not in self._converted and not has_driver():
            self._converted.add(name)
            try:
                getattr(bindings, name)(*arguments)
            except RuntimeError:
                return
            raise AssertionError(f"{name} did not get as far as the driver")

    def _cuInit(self, flags):
        assert flags == 0
        self.initialised = True

    def _cuDeviceGet(self, ordinal):
        return bindings.CUdevice(ordinal)

    def _cuDeviceGetAttribute(self, attribute, device):
        return {"MAJOR": self.capability, "MINOR": 0, "SUPPORTED": 1}[attribute.name.rpartition("_")[2]]

    def _cuDevicePrimaryCtxRetain(self, device):
        return bindings.CUcontext(100 + int(device))

    def _cuCtxGetCurrent(self):
        return bindings.CUcontext(self.contexts[-1] if self.contexts else 0)

    def _cuCtxGetDevice(self):
        return bindings.CUdevice(self.contexts[-1] - 100)

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(int(context))

    def _cuCtxPopCurrent(self):
        return bindings.CUcontext(self.contexts.pop())

    def _cuCtxSynchronize(self):
        for stream in self.queues:
            self._cuStreamSynchronize(stream)

    def _cuStreamSynchronize(self, stream):
        while self.queues[stream]:
            self.queues[stream].popleft()()

    def _cuMemPoolCreate(self, properties):
        assert properties.allocType == bindings.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        assert properties.location.type == bindings.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        assert properties.location.id == self.contexts[-1] - 100
        return bindings.CUmemoryPool(POOL)

    def _cuMemPoolSetAttribute(self, pool, attribute, value):
        assert isinstance(value, bindings.cuuint64_t)

    def _cuMemAllocFromPoolAsync(self, size, pool, stream):
        assert (size > 0, int(pool), stream in self.queues) == (True, POOL, True)
        assert size % 4 == 0, "PTX has no atomics on bytes, so LLVM uses the word around one"
        address = self.memory.allocate(size, stream)
        self.live[address] = stream
        return bindings.CUdeviceptr(address)

    def _cuMemFreeAsync(self, address, stream):
        """Stream 2 is another one in each thread. The legacy stream, 1, waits for them all."""
        made_on = self.live[address]
        assert stream == (1 if made_on == 2 else made_on)
        stream = self.live.pop(address)
        self.queues[stream].append(lambda: self.memory.free(address, stream))

    def _cuMemsetD8Async(self, address, value, size, stream):
        assert value == 0
        self.queues[stream].append(lambda: self.memory.clear(address, size, stream))

    def _cuMemcpyHtoDAsync(self, address, host, size, stream):
        self.queues[stream].append(lambda: self.memory.upload(address, host, size, stream))

    def _cuMemcpyDtoHAsync(self, host, address, size, stream):
        self.queues[stream].append(lambda: self.memory.download(host, address, size, stream))

    def _cuModuleLoadData(self, image):
        assert image.endswith(b"\0"), "PTX is a string that ends with a null"
        text, number = image[:-1].decode(), len(self.calls)
        self.modules[number] = text, self.memory.load(self.simulated[text])
        return bindings.CUmodule(number)

    def _cuModuleUnload(self, module):
        assert not any(self.queues.values()), "its kernels may still be queued"
        del self.modules[int(module)]

    def _cuModuleGetFunction(self, module, name):
        text, kernels = self.modules[int(module)]
        [size] = re.findall(rf"\.entry {name.decode()}\(\s*\.param \.align 8 \.b8 \w+\[(\d+)\]\s*\)", text)
        self.functions.append((kernels(int(name.removeprefix(b"kernel"))), int(size)))
        return bindings.CUfunction(len(self.functions))

    def _cuLaunchKernel(self, function, blocks, y, z, threads, height, depth, shared, stream, parameters, extra):
        """`parameters` points to a pointer to each parameter, whose size the PTX gives. They are copied at once."""
        assert (y, z, height, depth, extra) == (1, 1, 1, 1, 0)
        kernel, size = self.functions[int(function) - 1]
        words = ctypes.create_string_buffer(ctypes.string_at(ctypes.c_void_p.from_address(parameters).value, size))
        pointer = ctypes.pointer(words)
        self.queues[stream].append(lambda: kernel(stream, blocks, threads, shared, ctypes.addressof(pointer)))


class Blas:
    """Stands for the cuBLAS library, behind C's calling convention. Its matrices are stored by columns."""

    def __init__(self, driver):
        self.driver, self.stream, self.products = driver, None, 0
        pointer, size, status = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int
        self.cublasCreate_v2 = self._function(self._create, ctypes.POINTER(pointer))
        self.cublasSetStream_v2 = self._function(self._set_stream, pointer, pointer)
        for letter, real in (("S", ctypes.c_float), ("D", ctypes.c_double)):
            scale, matrix = ctypes.POINTER(real), (pointer, size)
            signature = pointer, status, status, size, size, size, scale, *matrix, *matrix, scale, *matrix
            gemm = self._function(functools.partial(self._gemm, np.dtype(real)), *signature)
            setattr(self, f"cublas{letter}gemm_v2_64", gemm)

    @staticmethod
    def _function(behaviour, *signature):
        """Like a function of a `CDLL`, it has no `argtypes` that would mend an argument of the wrong width."""
        callback = ctypes.CFUNCTYPE(ctypes.c_int, *signature)(behaviour)
        function = ctypes.cast(callback, ctypes.CFUNCTYPE(ctypes.c_int))
        function.argtypes = None
        return function

    def _create(self, handle):
        handle[0] = 5
        return 0 if self.driver.contexts else 1

    def _set_stream(self, handle, stream):
        self.stream = stream
        return 0 if handle == 5 else 1

    def _gemm(self, dtype, handle, a_op, b_op, m, n, k, alpha, a, a_leading, b, b_leading, beta, c, c_leading):
        stored = [(a, a_leading, (k, m) if a_op else (m, k)), (b, b_leading, (n, k) if b_op else (k, n))]
        stored.append((c, c_leading, (m, n)))
        if any(leading < max(1, shape[0]) for _, leading, shape in stored) or (alpha[0], beta[0]) != (1, 0):
            return 7  # CUBLAS_STATUS_INVALID_VALUE

        def view(address, leading, shape):
            memory = self.driver.memory._bytes(address, (leading * (shape[1] - 1) + shape[0]) * dtype.itemsize)
            return np.ndarray(shape, dtype, memory, 0, (dtype.itemsize, leading * dtype.itemsize))

        def run():
            left, right, out = (view(*each) for each in stored)
            out[...] = (left.T if a_op else left) @ (right.T if b_op else right)

        self.products += 1
        self.driver.queues[self.stream].append(run)
        return 0


class Tensor(ctypes.Structure):
    """`DLManagedTensorVersioned`, from dlpack.h."""

    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        *((name, ctypes.c_uint64) for name in ("context", "deleter", "flags", "data")),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "rank")),
    )


_pointer = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def _tensor(capsule):
    return Tensor.from_address(_pointer(capsule, b"dltensor_versioned"))


def device_of_old(capsule):
    """A `DLManagedTensor` starts with the address of its data, and then the type and number of its device."""
    return (ctypes.c_int32 * 2).from_address(_pointer(capsule, b"dltensor") + 8)


def cupy_over(driver):
    """As much of CuPy as plait needs. Its current stream is `USERS_STREAM`."""

    class MemoryPointer:
        """Its pool may give the memory out again at once, for work on the stream that was current when it was made."""

        def __init__(self, size):
            if size > 1 << 30:
                raise MemoryError
            self.stream, self.ptr = cupy.cuda.get_current_stream(0).ptr or 1, driver.memory.allocate(size, 0)
            driver.live[self.ptr] = self.stream

        def __del__(self):
            if hasattr(self, "ptr"):
                driver.queues[driver.live.pop(self.ptr)].append(functools.partial(driver.memory.free, self.ptr, 0))

    class ndarray:
        __module__ = "cupy"

        def __init__(self, shape, dtype, memptr, strides):
            self.hold(device_array(memptr, memptr.ptr, dtype, shape, strides), 0)

        def hold(self, layout, ordinal):
            self.layout, self.ordinal, self.dtype, self.ndim = layout, ordinal, layout.dtype, layout.ndim
            self.data = types.SimpleNamespace(ptr=layout.__array_interface__["data"][0], device_id=ordinal)
            self.shape, self.strides = layout.shape, layout.strides
            return self

        @classmethod
        def over(cls, layout, ordinal=0):
            return cls.__new__(cls).hold(layout, ordinal)

        def __dlpack_device__(self):
            return 2, self.ordinal

        def __dlpack__(self, *, stream=None, max_version=None):
            assert stream != 0, "DLPack forbids it, as it is ambiguous"
            capsule = self.layout.__dlpack__(max_version=max_version)
            _tensor(capsule).device_type, _tensor(capsule).device_id = 2, self.ordinal
            return capsule

        def get(self):
            driver._cuStreamSynchronize(cupy.cuda.get_current_stream(0).ptr or 1)
            layout, (low, high) = self.layout, np.lib.array_utils.byte_bounds(self.layout)
            start = layout.__array_interface__["data"][0] - low
            return np.ndarray(layout.shape, layout.dtype, driver.memory._bytes(low, high - low), start, layout.strides)

    def asarray(values, ordinal=0):
        """The copy is still queued when this returns."""
        address = driver.memory.allocate(values.nbytes, 0)
        driver.queues[USERS_STREAM].append(lambda: driver.memory.upload(address, values.ctypes.data, values.nbytes, 0))
        return ndarray.over(device_array(None, address, values.dtype, values.shape, None), ordinal)

    def from_dlpack(other):
        capsule = other.__dlpack__(stream=USERS_STREAM, max_version=(1, 0))
        assert (_tensor(capsule).device_type, _tensor(capsule).device_id) == other.__dlpack_device__() == (2, 0)
        _tensor(capsule).device_type = 1
        return ndarray.over(np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule)))

    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.asarray, cupy.from_dlpack = ndarray, asarray, from_dlpack
    cupy.cuda = types.SimpleNamespace(get_current_stream=lambda ordinal: types.SimpleNamespace(ptr=USERS_STREAM))
    cupy.cuda.alloc = MemoryPointer
    return cupy
