"""The arrays of CuPy, PyTorch and JAX themselves. These need a GPU: `PLAIT_TEST_DEVICE=cuda pytest tests/gpu`."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import assert_same, grid

import plait

if os.environ.get("PLAIT_TEST_DEVICE") != "cuda":
    pytest.skip("PLAIT_TEST_DEVICE is not cuda", allow_module_level=True)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
cupy = pytest.importorskip("cupy")


def converters(library):
    if library == "cupy":
        return cupy.asarray, cupy.asnumpy
    if library == "torch":
        torch = pytest.importorskip("torch")
        return (lambda x: torch.from_numpy(x).cuda()), (lambda x: x.cpu().numpy())
    return pytest.importorskip("jax").numpy.asarray, np.asarray


def stall():
    """Keeps the current stream busy for a while, so that work on any other stream would overtake it."""
    cupy.ElementwiseKernel("", "int64 t", "t = clock64(); while (clock64() - t < 100000000);")(cupy.empty(1, int))


@pytest.mark.parametrize("library", ["cupy", "torch", "jax"])
def test_results_are_arrays_of_the_same_library(library):
    def function(x, at):
        y = x - x.max(axis=1, keepdims=True)
        return y, y.T, y[::-1, 1::2], x[:, 2:5], x[at], x[x > 50], y > -9, x[:0] + 1, x.sum()

    there, back = converters(library)
    compiled = plait.jit(function, strict=True)
    for shape in [(9, 70), (300, 41)]:
        args = grid(*shape, dtype=np.float32), np.array([1, 8, -2], np.int32)
        *arrays, total = compiled(*map(there, args))
        assert {type(each) for each in arrays} == {type(there(args[0]))}
        assert_same((*map(back, arrays), total), function(*args), exact=True, order=False)
    with pytest.raises(IndexError):
        compiled(there(args[0]), there(args[1] * 1000))
    assert compiled(*map(there, args))[-1] == args[0].sum()


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "float16", "float64", "complex64", "complex128"])
def test_views_of_every_dtype_are_written_in_place(library, dtype):
    def function(x, y):
        x += y
        return x, x * y

    there, back = converters(library)
    host = (grid(20, 30) % 7).astype(dtype)
    lent = there(host)
    view = lent[1:10, 3::2]
    same, product = plait.jit(function, strict=True)(view, lent[11:, :14])
    assert same is view
    assert_same((back(product), back(lent)), (function(host[1:10, 3::2], host[11:, :14])[1], host), exact=True)


def test_reversed_broadcast_and_rank_0_cupy_arrays():
    def views(module):
        x = module.asarray(grid(6, 7))
        return x[::-1, ::-2], module.broadcast_to(x[0, :4], (6, 4)), module.asarray(2.0)

    got = plait.jit(lambda a, b, c: a * b + c, strict=True)(*views(cupy))
    a, b, c = views(np)
    np.testing.assert_array_equal(got.get(), a * b + c)


def test_a_jax_array_is_not_written_to():
    def function(x):
        x[0] = 5

    x = converters("jax")[0](grid(9, dtype=np.float32))
    with pytest.raises((TypeError, ValueError)):
        plait.jit(function)(x)
    assert x[0] == 1


def test_a_tensor_that_records_gradients_is_left_to_pytorch():
    x = converters("torch")[0](grid(9)).requires_grad_()
    compiled = plait.jit(lambda x: (x * x).sum())
    assert compiled(x.detach()) == (grid(9) ** 2).sum()
    compiled(x).backward()
    np.testing.assert_array_equal(x.grad.cpu(), 2 * grid(9))


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("kind", ["blocking", "non-blocking", "per thread"])
def test_work_keeps_its_order_on_another_stream(library, kind):
    there, back = converters(library)
    compiled, x = plait.jit(lambda x: x * 2, strict=True), there(grid(5000))
    compiled(x), stall(), x + 1, cupy.cuda.Device().synchronize()
    stream = cupy.cuda.Stream.ptds if kind == "per thread" else cupy.cuda.Stream(non_blocking=kind != "blocking")
    current = stream
    if library == "torch":
        torch = pytest.importorskip("torch")
        if kind == "per thread":
            pytest.skip("PyTorch has no such stream")
        current = torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr))
    with stream, current:
        stall()
        y = compiled(compiled(x + 1)) + 1
        assert not stream.done, "the call waited"
        np.testing.assert_array_equal(back(y), (grid(5000) + 1) * 4 + 1)


def test_libraries_on_different_streams_meet_in_one_call():
    compiled = plait.jit(lambda x, y, z: x + y + z, strict=True)
    x, y, z = (converters(name)[0](grid(5000, dtype=np.float32)) for name in ("cupy", "torch", "jax"))
    compiled(x, y, z), stall(), y + 1
    y = (stall(), y + 1)[1]
    with cupy.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(compiled(x, y, z).get(), 3 * grid(5000) + 1)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_cupy_sparse_matrices(form, family):
    import cupyx.scipy.sparse

    def function(a, x):
        return a @ x, a.T @ x, a * 2, a + a.T, a @ a

    host = getattr(sp, f"{form}_{family}")(sp.random_array((300, 300), density=0.05, rng=0))
    matrix = getattr(cupyx.scipy.sparse, f"{form}_{family}")(host)
    got = plait.jit(function, strict=True)(matrix, cupy.asarray(grid(300)))
    assert_same(tuple(each.get() for each in got), function(host, grid(300)))
    np.testing.assert_allclose((got[-1] + got[-2]).toarray().get(), (host @ host + host + host.T).toarray())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products_use_cublas_in_every_layout(dtype):
    compiled = plait.jit(lambda a, b: a @ b + 1, strict=True)
    a, b = grid(300, 400, dtype=dtype), grid(400, 200, dtype=dtype)
    for change in [lambda a, b: (a, b), lambda a, b: (b.T, a.T), lambda a, b: (a[:, 5:], b[5:, 3:])]:
        left, right = change(a, b)
        with cupy.cuda.Stream(non_blocking=True):
            got = compiled(*change(cupy.asarray(a), cupy.asarray(b))).get()
        np.testing.assert_array_equal(got, left @ right + 1)


def test_exhausted_memory_raises_and_the_gpu_goes_on():
    compiled = plait.jit(lambda x: x[:, None] * x, strict=True)
    with pytest.raises(MemoryError, match="GPU"):
        compiled(cupy.ones(1 << 20))
    assert compiled(cupy.ones(9)).sum() == 81


def test_indices_beyond_32_bits():
    x = cupy.zeros((70_000, 65_001), np.int8)
    x[-1, -3] = 1
    place, rows, shifted = plait.jit(lambda x: (x.argmax(), x.sum(axis=1), x[:, 1:] + x[:, :1]), strict=True)(x)
    assert (place, rows[-1], rows.sum(), shifted[-1, -3], shifted[-1].sum()) == (x.size - 3, 1, 1, 1, 1)


def test_many_calls_from_many_threads_leak_nothing():
    from plait.gpu.cuda import open_gpu

    def function(x, at):
        y = x - x.mean(axis=0)
        return y[at], y.max()

    def calls(seed):
        x, at = cupy.asarray(grid(50 + seed, 70)), cupy.arange(9)
        for step in range(150):
            if step % 10:
                assert compiled(x, at)[1] == pytest.approx(function(grid(50 + seed, 70), 0)[1])
            else:
                with pytest.raises(IndexError):
                    compiled(x, at + 999)

    def in_use():
        gc.collect(), cupy.cuda.Device().synchronize()
        gpu = open_gpu(None)
        used = gpu.driver.api.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return int(gpu.driver.cuMemPoolGetAttribute(gpu.pool, used)), cupy.get_default_memory_pool().used_bytes()

    compiled = plait.jit(function, strict=True)
    calls(0)
    before = in_use()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(calls, range(8)))
    assert in_use() == before
