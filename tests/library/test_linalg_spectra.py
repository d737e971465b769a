"""`eigh` and `svd`. Signs and bases are free, so the vectors are judged by the equations that define them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from oracle import check, grid

import plait

eigh = plait.jit(lambda a: np.linalg.eigh(a), strict=True)
svd = plait.jit(lambda a: np.linalg.svd(a, full_matrices=False), strict=True)


def assert_close(got, want, matrices):
    """To a few roundings of each matrix's largest entry."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    error = np.abs(got - want).max(axis=tuple(range(matrices.ndim - 2, got.ndim)))
    assert np.all(error <= 40 * np.finfo(got.dtype).eps * np.abs(matrices).max(axis=(-2, -1)))


def assert_orthonormal(columns):
    products = columns.mT @ columns
    assert np.all(np.abs(products - np.eye(columns.shape[-1])) <= 20 * np.finfo(columns.dtype).eps)


def assert_eigh(a):
    result = eigh(a)
    values, vectors = result.eigenvalues, result.eigenvectors
    assert_close(values, np.linalg.eigvalsh(a), a)
    assert_close(vectors * values[..., None, :] @ vectors.mT, a, a)
    assert_orthonormal(vectors)
    assert np.all(np.diff(values) >= 0)


def assert_svd(a):
    result = svd(a)
    assert_close(result.S, np.linalg.svdvals(a), a)
    assert_close(result.U * result.S[..., None, :] @ result.Vh, a, a)
    assert_orthonormal(result.U)
    assert_orthonormal(result.Vh.mT)
    assert np.all(np.diff(result.S) <= 0)
    assert not np.signbit(result.S).any()


def awkward(order, count=501):
    """General matrices, and those with graded entries or with repeated, clustered or vanishing values."""
    random, shape = np.random.default_rng(order), (count, order, order)
    rotations = np.linalg.qr(random.standard_normal(shape)).Q
    small = 10 ** random.uniform(-18, 0, (count, 1, order))
    spectra = (small, 1 + small, random.integers(-1, 2, small.shape))
    general = [random.standard_normal(shape), random.integers(-1, 2, shape), 10 ** random.uniform(-12, 0, shape)]
    return np.concatenate([*general, *(rotations * values @ rotations.mT for values in spectra)])


@pytest.mark.parametrize("order", [1, 2, 3])
def test_awkward_matrices_at_any_scale(order):
    for scale in (1, 1e-280, 1e300):
        a = awkward(order) * scale
        assert_eigh(a + a.mT)
        assert_svd(a)
        assert_svd(np.roll(a, 1, axis=1))
    assert_eigh(a[:0])
    assert_svd(a[:0])


def test_single_float32_matrix():
    a = grid(2, 2, dtype=np.float32) * np.float32(1e30)
    assert_eigh(a + a.T)
    assert_svd(a)


@pytest.mark.parametrize("shape", [(3, 2), (2, 3), (3, 1)])
def test_rectangular_matrices(shape):
    a = awkward(3)[:, : shape[0], : shape[1]].copy()
    assert_svd(a)
    left, _, right = plait.jit(lambda a: np.linalg.svd(a), strict=True)(a)
    assert (left.shape[1:], right.shape[1:]) == ((shape[0],) * 2, (shape[1],) * 2)
    assert_orthonormal(left)
    assert_orthonormal(right)


@given(arrays(np.float64, (5, 3, 3), elements=st.floats(-(2.0**100), 2.0**100, width=32)))
def test_any_finite_matrix(a):
    assert_eigh(a + a.mT)
    assert_svd(a)


def test_values_alone():
    def values(a):
        return np.linalg.eigvalsh(a), np.linalg.eigvalsh(a, "U"), np.linalg.svdvals(a)

    check(values, grid(1, 2, 2, dtype=np.int32))


def test_errors():
    a = np.ones((5, 3, 3))
    a[4] = np.nan
    for compiled in (eigh, svd):
        check(compiled, a)
        check(compiled, grid(3))
    check(eigh, grid(2, 3))
    check(lambda a: np.linalg.eigh(a, "X"), grid(2, 2))


def test_inside_a_loop():
    def nearest_rotations(a):
        for k in range(len(a)):
            left, _, right = np.linalg.svd(a[k])
            a[k] = left @ right

    check(nearest_rotations, grid(7, 2, 2))
