"""The launcher for a real GPU, against a mock of the driver."""

import functools
import gc
import sys
import types

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import check, grid

import plait
from plait.gpu import cuda, libraries, simulator
from plait.gpu.errors import DeviceError
from plait.runtime.cuda_arrays import device_array

pytest.importorskip("cuda.bindings", reason="cuda-bindings is not installed")
import mock_cuda

pytestmark = pytest.mark.usefixtures("small_limits")


@pytest.fixture
def driver(monkeypatch):
    from plait.driver import devices

    simulated, to_ptx = {}, devices.to_ptx

    def noting(kernels):
        simulated[text := to_ptx(kernels)] = simulator.simulated_code(kernels)
        return text

    mock = mock_cuda.Driver(simulated)
    mock.blas = mock_cuda.Blas(mock)
    monkeypatch.setattr(devices, "to_ptx", noting)
    monkeypatch.setattr(cuda, "_import", lambda name: mock)
    monkeypatch.setattr(cuda, "load_cublas", lambda: mock.blas)
    monkeypatch.setattr(cuda, "_driver", functools.cache(cuda._Driver))
    monkeypatch.setattr(cuda, "_gpu", functools.cache(cuda.Gpu))
    yield mock
    gc.collect()
    assert not mock.contexts, "a context was left current"
    assert not mock.live, "device memory has leaked"


@pytest.fixture
def cupy(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", module := mock_cuda.cupy_over(driver))
    return module


def test_numpy_arrays_go_to_the_gpu_and_back(driver):
    def function(x, at):
        x[:, 0] += 1
        return (x - x.mean(axis=1, keepdims=True))[at], x.sum()

    compiled = check(plait.jit(function, strict=True, device="cuda"), grid(9, 70), np.array([1, 8]))
    check(compiled, grid(9, 70), np.array([1, 9]))
    assert driver.calls.count("cuModuleLoadData") == 1
    del compiled
    gc.collect()
    assert not driver.modules


def test_cuda_arrays_stay_on_their_stream_with_no_copy_and_no_wait(driver, cupy):
    def function(x, out):
        out += x / x.sum()
        return x.T * 2, out

    x, out = cupy.asarray(grid(8, 9)), cupy.asarray(np.ones((8, 9)))
    doubled, same = plait.jit(function, strict=True)(x, out)
    assert not {"cuStreamSynchronize", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"} & set(driver.calls)
    assert (type(doubled), same) == (cupy.ndarray, out)
    np.testing.assert_array_equal(doubled.get(), grid(8, 9).T * 2)
    np.testing.assert_allclose(out.get(), 1 + grid(8, 9) / grid(8, 9).sum())


def test_one_function_serves_both_kinds_of_array_and_reads_them_from_attributes(driver, cupy):
    @plait.jit(strict=True)
    def function(layer, x):
        return layer.scale * x

    layer = types.SimpleNamespace()
    for convert in (np.asarray, cupy.asarray, np.asarray):
        layer.scale = convert(grid(7))
        result = function(layer, convert(grid(7)))
        np.testing.assert_array_equal(result if convert is np.asarray else result.get(), grid(7) ** 2)


@pytest.mark.parametrize("name", ["csr_matrix", "csr_array"])
def test_cupy_sparse_matrices(driver, cupy, monkeypatch, name):
    def construct(self, parts, shape):
        (self.data, self.indices, self.indptr), self._shape = parts, shape

    kind = type(name, (), {"__module__": "cupyx.scipy.sparse._csr", "__init__": construct})
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", types.SimpleNamespace(**{name: kind}))
    host = sp.random_array((30, 30), density=0.2, format="csr", rng=0)
    matrix = kind(map(cupy.asarray, (host.data, host.indices, host.indptr)), host.shape)
    image, square = plait.jit(lambda a, x: (a @ x, a @ a), strict=True)(matrix, cupy.asarray(grid(30)))
    assert type(square) is kind
    np.testing.assert_allclose(image.get(), host @ grid(30))
    parts = square.data.get(), square.indices.get(), square.indptr.get()
    np.testing.assert_allclose(sp.csr_matrix(parts, square._shape).toarray(), (host @ host).toarray())


@pytest.mark.parametrize("read_only", [False, True])
def test_an_old_lender_is_written_to_only_if_it_allows_that(driver, cupy, read_only):
    class Old(cupy.ndarray):
        @property
        def __cuda_array_interface__(self):
            return {"data": (0, read_only)}

        def __dlpack__(self, *, stream=None):
            capsule = self.layout.__dlpack__()
            mock_cuda.device_of_old(capsule)[:] = 2, 0
            return capsule

        def __iadd__(self, other):
            return "run by the library"

    def function(x):
        x += 1
        return x

    x = Old.over(cupy.asarray(grid(9)).layout)
    assert plait.jit(function)(x) == ("run by the library" if read_only else x)
    np.testing.assert_array_equal(x.get(), grid(9) + (not read_only))


def lender(cupy, name, accepts):
    """Another library's kind of array. It reads results at once, as NumPy arrays, and only with some strides."""

    def from_dlpack(loan):
        result = cupy.from_dlpack(loan).get().copy()
        assert accepts(loan.result), "the library would refuse it, or abort"
        return result

    library = types.SimpleNamespace(__name__=name, from_dlpack=from_dlpack, arange=np.arange)
    library.cuda = types.SimpleNamespace(current_stream=lambda _: types.SimpleNamespace(cuda_stream=0))

    class Array:
        def __init__(self, values):
            self.inner = cupy.asarray(values)
            self.get, self.__dlpack__ = self.inner.get, self.inner.__dlpack__
            self.get()

        def __dlpack_device__(self):
            return 2, 0

        def __array_namespace__(self):
            return library

    return Array


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_results_have_strides_that_their_library_accepts(driver, cupy, name):
    def accepts(array):
        return min(array.strides) >= 0 and (name == "torch" or array.flags.c_contiguous or array.flags.f_contiguous)

    def function(x):
        y = x + 1
        return y[::-1, 1::2], y[:, 2:5], x[:, ::-1], y.T

    results = plait.jit(function, strict=True)(lender(cupy, name, accepts)(grid(6, 7)))
    for got, want in zip(results, function(grid(6, 7)), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_call_waits_if_a_lender_works_on_another_stream(driver, cupy, name):
    def function(out, x):
        out += x

    out, x = cupy.asarray(grid(9)), lender(cupy, name, None)(grid(9))
    compiled = plait.jit(function, strict=True)  # kept, since unloading it would wait
    compiled(out, x)
    assert not any(driver.queues.values()), "its library may now reuse the memory of x"
    np.testing.assert_array_equal(out.get(), 2 * grid(9))


def test_memory_of_a_threads_own_stream_can_be_freed_by_any_thread(driver, cupy):
    x = type("Subclass", (cupy.ndarray,), {}).over(cupy.asarray(grid(9)).layout)  # whose calls use plait's pool
    x.get()
    cupy.cuda.get_current_stream = lambda _: types.SimpleNamespace(ptr=2)
    np.testing.assert_array_equal(plait.jit(lambda x: x + 1, strict=True)(x).get(), grid(9) + 1)
    assert "cuMemFreeAsync" in driver.calls
    assert not driver.live


def test_a_lazily_negated_tensor_is_left_to_its_library(driver, cupy):
    class Negated(cupy.ndarray):
        def is_neg(self):
            return True

        def __add__(self, other):
            return "run by the library"

    assert plait.jit(lambda x: x + 1)(Negated.over(cupy.asarray(grid(9)).layout)) == "run by the library"


def test_cupys_pool_serves_a_call_and_the_default_stream_needs_no_second_clearing(driver, cupy):
    x, good, bad = map(cupy.asarray, (grid(50), np.arange(9), np.arange(9) * 9))
    x.get()
    cupy.cuda.get_current_stream = lambda _: types.SimpleNamespace(ptr=0)
    compiled = plait.jit(lambda x, at: x[at] / x.sum(), strict=True)
    compiled(x, good), driver.calls.clear()
    np.testing.assert_array_equal(compiled(x, good).get(), grid(9) / grid(50).sum())
    assert not {"cuMemAllocFromPoolAsync", "cuMemsetD8Async"} & set(driver.calls)
    with pytest.raises(IndexError):
        compiled(x, bad)
    np.testing.assert_array_equal(compiled(x, good).get(), grid(9) / grid(50).sum())
    with pytest.raises(MemoryError, match="the GPU has no room"):
        plait.jit(lambda x, n: np.repeat(x, n), strict=True)(x, 10**8)


def test_tensors_are_read_and_made_directly_and_their_writes_are_counted():
    """PyTorch's own tensors, with the CPU's memory standing in for a GPU's."""
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(grid(6, 7))
    library = libraries.library_of(tensor)
    np.testing.assert_array_equal(library.layout(tensor.T[1::2], None), grid(6, 7).T[1::2])
    lazy = torch.ones(3, dtype=torch.complex64).conj()
    for refused in (tensor.clone().requires_grad_(), tensor.to_sparse(), tensor.bfloat16(), lazy, lazy.imag):
        assert library.layout(refused, None) is None
    memory, address = library.allocate(None, None, "cpu", 36)
    owner = device_array(memory, address, np.dtype(np.uint8), 36, None)
    result = library.result(owner.view(np.float32).reshape(3, 3), owner, None, 0, None)
    assert (result.data_ptr(), result.shape, result.dtype) == (address, (3, 3), torch.float32)

    product = torch.ones(6, 7, requires_grad=True) * tensor
    library.note_write(tensor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_solver_waits_once_a_step(driver, cupy):
    def function(x):
        steps = 0
        while (x * x).sum() > 1:
            x = x / x.max() * x.mean() / 2
            steps += 1
        return x, steps

    _, steps = plait.jit(function, strict=True)(cupy.asarray(grid(500)))
    assert steps == function(grid(500))[1] > 3
    assert driver.calls.count("cuStreamSynchronize") == steps + 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products_reach_cublas_in_every_layout(driver, dtype):
    compiled = plait.jit(lambda a, b: a @ b, strict=True, device="cuda")
    a, b = grid(30, 40, dtype=dtype), grid(40, 20, dtype=dtype)
    for pair in [(a, b), (np.asfortranarray(a), b[:, 3:]), (a[:, 5:], np.asfortranarray(b)[5:])]:
        check(compiled, *pair, exact=True)
    assert driver.blas.products == 3


def test_mixed_devices_are_named(driver, cupy):
    def function(x, y):
        return x + y

    x = cupy.asarray(grid(9))
    with pytest.raises(DeviceError, match="y is on the CPU"):
        plait.jit(function)(x, grid(9))
    with pytest.raises(DeviceError, match="different GPUs"):
        plait.jit(function)(x, cupy.asarray(grid(9), ordinal=1))
    with pytest.raises(DeviceError, match="device='cpu'"):
        plait.jit(function, device="cpu")(x, x)
    np.testing.assert_array_equal(plait.jit(function, device="cuda")(x, grid(9)).get(), 2 * grid(9))


@pytest.mark.parametrize(
    ("call", "status", "error", "message"),
    [
        ("cuInit", "CUDA_ERROR_NO_DEVICE", DeviceError, "no NVIDIA GPU.*CUDA_ERROR_NO_DEVICE"),
        ("cuMemAllocFromPoolAsync", "CUDA_ERROR_OUT_OF_MEMORY", MemoryError, "the GPU has no room for"),
        ("cuLaunchKernel", "CUDA_ERROR_ILLEGAL_ADDRESS", DeviceError, "cuLaunchKernel.*ILLEGAL_ADDRESS"),
    ],
)
def test_the_drivers_failures_are_reported(driver, call, status, error, message):
    compiled = plait.jit(lambda x: x + 1, device="cuda")
    driver.failures[call] = status
    with pytest.raises(error, match=message):
        compiled(grid(9))
    driver.failures.clear()
    check(compiled, grid(9))


def test_an_old_gpu_is_refused(driver):
    driver.capability = 6
    with pytest.raises(DeviceError, match=r"compute capability 7\.5"):
        plait.jit(lambda x: x + 1, device="cuda")(grid(9))


@pytest.mark.skipif(mock_cuda.has_driver(), reason="this machine has a driver")
def test_a_missing_driver_is_reported():
    with pytest.raises(DeviceError, match="no NVIDIA GPU and driver"):
        plait.jit(lambda x: x + 1, device="cuda")(grid(9))
