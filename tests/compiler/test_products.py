"""Contractions in blocks, strips, slabs and tiles, with the work that is fused around them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from oracle import check, grid

import plait

# Around the edges of a tile, a vector, a panel, a strip, a slab and a block.
SIZES = [(5, 5, 5), (6, 16, 64), (7, 257, 65), (97, 9, 300), (200, 530, 17), (13, 31, 1030)]


def small(*shape, dtype="f4"):
    return (grid(*shape, dtype=int) % 7 - 3).astype(dtype)


@pytest.fixture(autouse=True)
def three_threads():
    before = plait.get_num_threads()
    plait.set_num_threads(3)
    yield
    plait.set_num_threads(before)


@pytest.mark.parametrize(
    ("dtype", "left", "right"), [("f4", "C", "F"), ("f8", "F", "C"), ("i2", "C", "F"), ("?", "F", "F")]
)
def test_every_size_runs_in_one_variant(dtype, left, right):
    compiled = plait.jit(lambda a, b: a @ b, strict=True)
    for m, k, n in SIZES:
        check(compiled, small(m, k, dtype=dtype).copy(left), small(k, n, dtype=dtype).copy(right), exact=True)
    assert sum(compiled.cache_info()) == 1


@pytest.mark.parametrize("shape", [(0, 9, 9), (9, 0, 9), (9, 9, 0)])
def test_empty_products(shape):
    m, k, n = shape
    check(lambda a, b: a @ b, small(m, k), small(k, n), exact=True)


def two_layers(a, b):
    hidden = np.maximum((a - a.max(axis=1, keepdims=True)) @ b + 1, 0)
    return (hidden - hidden.min(axis=1, keepdims=True)) @ b.T + a


def nearest(a, b):
    distances = np.abs(a[:, :, None] - b).sum(axis=1)
    return distances.argmin(axis=1), distances.min(axis=1).sum(), distances.max(axis=0)


def siblings(a, b):
    return (a @ b) * (np.abs(a) @ (b * 2)), (a[:, :, None] + b).min(axis=1)


def in_place(a, b):
    a[...] = a @ b @ b.T
    a += a[::-1] @ (b @ b.T)


@pytest.mark.parametrize("function", [two_layers, nearest, siblings, in_place])
def test_work_around_a_product(function):
    compiled = plait.jit(function, strict=True)
    for m, k, n in SIZES:
        check(compiled, small(m, k, dtype="f8"), small(k, n, dtype="f8"), exact=True)


def test_layers_are_one_kernel_with_no_whole_temporary():
    [kernel] = plait.explain(two_layers, small(50, 20), small(20, 30)).kernels
    assert not kernel.temporaries


@pytest.mark.parametrize(
    ("subscripts", "left", "right"),
    [
        ("bhik,bhkj->bhij", (5, 3, 7, 9), (5, 3, 9, 20)),
        ("ikc,kcj->ij", (13, 100, 3), (100, 3, 21)),
        ("ikl,lkj->ij", (13, 9, 70), (70, 9, 21)),
        ("ik,kjc->ijc", (13, 300), (300, 21, 2)),
        ("ok,nkyx->noyx", (11, 9), (5, 9, 6, 19)),
    ],
)
def test_several_summed_and_short_axes(subscripts, left, right):
    check(lambda a, b: np.einsum(subscripts, a, b), small(*left), small(*right), exact=True, order=False)


def test_a_convolution_reads_its_windows_in_place():
    def convolve(x, kernel):
        return np.tensordot(sliding_window_view(x, (3, 3), axis=(1, 2)), kernel, ((4, 5, 3), (0, 1, 2)))

    args = small(5, 9, 11, 6), small(3, 3, 6, 19)
    check(convolve, *args, exact=True)
    assert not any(kernel.temporaries for kernel in plait.explain(convolve, *args).kernels)


def test_a_long_float32_product_is_summed_in_slabs():
    a, b = np.full((5, 400_000), 0.1, "f4"), np.ones((400_000, 5), "f4")
    np.testing.assert_allclose(plait.jit(lambda a, b: a @ b, strict=True)(a, b), 40_000, rtol=3e-5)


def test_only_a_large_symmetric_product_goes_to_blas():
    def gram(x):
        return x.T @ x

    compiled = check(check(gram, small(20, 9), exact=True), small(500, 100), exact=True)
    assert sum(compiled.cache_info()) == 1
    assert "blas" in plait.explain(gram, small(500, 70)).ir("scheduled")
    assert "blas" not in plait.explain(lambda a, b: a.T @ b, small(500, 70), small(500, 70)).ir("scheduled")
