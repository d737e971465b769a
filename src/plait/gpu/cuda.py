"""A real GPU, through NVIDIA's `cuda-bindings` for the driver API and ctypes for cuBLAS.

It uses the device's primary context, as CuPy, PyTorch and JAX do, so their memory and streams are valid here.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from plait.gpu.device import Kernel, Matrix
from plait.gpu.errors import DeviceError

_OLDEST = (7, 5)
_KEPT_BYTES = 1 << 30  # of freed memory, which the pool would otherwise hand back at every synchronisation


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DeviceError(f"running on a GPU needs {name}: run pip install '.[cuda]' in plait's clone") from error


class _Driver:
    """`driver.cuInit(0)` calls that function, raises if it fails, and returns what it gives besides its status."""

    def __init__(self) -> None:
        self.api = _import("cuda.bindings.driver")
        try:
            self.cuInit(0)
        except (DeviceError, RuntimeError, OSError) as error:
            raise DeviceError(f"no NVIDIA GPU and driver can be used ({error}); device='cuda-sim' needs none") from None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.api, name)

        def checked(*arguments: Any) -> Any:
            results = function(*arguments)
            if not results[0]:
                return results[-1]
            if results[0].name == "CUDA_ERROR_OUT_OF_MEMORY":
                raise MemoryError(f"the GPU is out of memory ({name})")
            raise DeviceError(f"{name} failed with {results[0].name}")

        setattr(self, name, checked)
        return checked


_driver = functools.cache(_Driver)


def open_gpu(ordinal: int | None) -> Gpu:
    """With None, the GPU that the thread is using already, or else the first."""
    if ordinal is None:
        driver = _driver()
        ordinal = int(driver.cuCtxGetDevice()) if int(driver.cuCtxGetCurrent()) else 0
    return _gpu(ordinal)


class Gpu:
    def __init__(self, ordinal: int) -> None:
        driver = self.driver = _driver()
        api, device = driver.api, driver.cuDeviceGet(ordinal)
        major, minor, has_pools = (
            driver.cuDeviceGetAttribute(getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MEMORY_POOLS_SUPPORTED")
        )
        if (major, minor) < _OLDEST or not has_pools:
            raise DeviceError(f"GPU {ordinal} ({major}.{minor}) lacks compute capability 7.5 or memory pools")
        self.context = driver.cuDevicePrimaryCtxRetain(device)
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type, properties.location.id = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, ordinal
        with self:
            self.pool = driver.cuMemPoolCreate(properties)  # of its own, so that no other library's setting changes
            threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            driver.cuMemPoolSetAttribute(self.pool, threshold, api.cuuint64_t(_KEPT_BYTES))
        self._blas_lock = threading.Lock()  # a handle has one stream at a time

    def __enter__(self) -> None:
        self.driver.cuCtxPushCurrent(self.context)

    def __exit__(self, *error: object) -> None:
        self.driver.cuCtxPopCurrent()

    def load(self, code: bytes) -> Callable[[int], Kernel]:
        driver = self.driver
        module = driver.cuModuleLoadData(code + b"\0")

        @functools.cache
        def kernel(number: int) -> Kernel:
            function = driver.cuModuleGetFunction(module, f"kernel{number}".encode())

            def launch(stream: int, blocks: int, threads: int, shared: int, parameters: int) -> None:
                driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, 0)

            return launch

        weakref.finalize(kernel, self._unload, module).atexit = False
        return kernel

    def _unload(self, module: Any) -> None:
        with suppress(DeviceError), self:
            self.driver.cuCtxSynchronize()
            self.driver.cuModuleUnload(module)

    def allocate(self, size: int, stream: int) -> int:
        """In whole words, because an atomic update of one byte goes through the word around it."""
        return int(self.driver.cuMemAllocFromPoolAsync(size + 3 & -4, self.pool, stream))

    def free(self, address: int, stream: int) -> None:
        with suppress(DeviceError), self:  # after a fault every call fails, and the first has been reported
            self.driver.cuMemFreeAsync(address, stream)

    def clear(self, address: int, size: int, stream: int) -> None:
        self.driver.cuMemsetD8Async(address, 0, size, stream)

    def upload(self, address: int, host: int, size: int, stream: int) -> None:
        if size:
            self.driver.cuMemcpyHtoDAsync(address, host, size, stream)
            self.wait(stream)  # if the array is page-locked, the copy has only been queued

    def download(self, host: int, address: int, size: int, stream: int) -> None:
        if size:
            self.driver.cuMemcpyDtoHAsync(host, address, size, stream)
            self.wait(stream)

    def wait(self, stream: int) -> None:
        self.driver.cuStreamSynchronize(stream)

    @functools.cached_property
    def _blas(self) -> tuple[Any, ctypes.c_void_p]:
        library, handle = load_cublas(), ctypes.c_void_p()
        _check_blas(library.cublasCreate_v2(ctypes.byref(handle)))
        return library, handle

    def multiply(self, itemsize: int, left: Matrix, right: Matrix, out: Matrix, stream: int) -> None:
        """cuBLAS stores by columns, so it sees each matrix of rows transposed, and computes out.T = right.T left.T."""
        real, letter = (ctypes.c_float, "S") if itemsize == 4 else (ctypes.c_double, "D")
        (first_op, *first), (second_op, *second), (_, *third) = (_operand(m, itemsize) for m in (right, left, out))
        sizes = map(ctypes.c_int64, (out.columns, out.rows, left.columns))
        one, zero = ctypes.byref(real(1)), ctypes.byref(real(0))
        with self._blas_lock:
            library, handle = self._blas
            _check_blas(library.cublasSetStream_v2(handle, ctypes.c_void_p(stream)))
            gemm = getattr(library, f"cublas{letter}gemm_v2_64")
            _check_blas(gemm(handle, first_op, second_op, *sizes, one, *first, *second, zero, *third))


_gpu = functools.cache(Gpu)


def load_cublas() -> Any:
    finder = _import("cuda.pathfinder")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
    except RuntimeError as error:
        raise DeviceError("a large matrix product needs cuBLAS: run pip install '.[cuda]' in plait's clone") from error


def _operand(matrix: Matrix, itemsize: int) -> tuple[int, ctypes.c_void_p, ctypes.c_int64]:
    """Whether cuBLAS is to transpose it, its address, and its leading dimension."""
    by_rows = matrix.column_stride == itemsize and matrix.row_stride >= matrix.columns * itemsize
    leading = (matrix.row_stride if by_rows else matrix.column_stride) // itemsize
    return int(not by_rows), ctypes.c_void_p(matrix.address), ctypes.c_int64(max(leading, 1))


def _check_blas(status: int) -> None:
    if status == 3:  # CUBLAS_STATUS_ALLOC_FAILED
        raise MemoryError("the GPU is out of memory (cuBLAS)")
    if status:
        raise DeviceError(f"cuBLAS failed with status {status}")
