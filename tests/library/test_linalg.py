"""Products, traces and the factorisations of small matrices, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from oracle import check, grid

import plait


def tame(*shape, dtype=np.float64):
    """Well-conditioned matrices, each with its rows in an order of its own, so that they need pivoting."""
    random, order = np.random.default_rng(len(shape)), shape[-1]
    matrices = (order + 2) * np.eye(order) - random.uniform(0.8, 1.2, (*shape, order))
    rows = np.argsort(random.random(shape), axis=-1)
    return np.take_along_axis(matrices, rows[..., None], axis=-2).astype(dtype)


def positive(*shape):
    return tame(*shape) @ tame(*shape).mT


def everything(a, b):
    return np.linalg.det(a), np.linalg.slogdet(a), np.linalg.inv(a), np.linalg.solve(a, b)


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5, 8])
def test_every_order_and_batch(order):
    compiled = check(everything, tame(37, order), grid(37, order, 2))
    for batch in (0, 1) if order in (3, 5) else (0,):
        check(compiled, tame(batch, order), grid(batch, order, 2))


@pytest.mark.parametrize("dtypes", ["f4 f4", "f4 f8", "i4 i8", "f4 i1"])
def test_single_matrix_of_any_dtype(dtypes):
    first, second = dtypes.split()
    check(everything, np.array([[0, 2], [3, 1]], first), grid(2, dtype=second))


@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), (7, 3, 2)), ((7, 3), (3,)), ((5, 1, 2), (7, 2, 1)), ((7, 3), (7, 3, 9)), ((3,), (3, 21)), ((2,), (2, 0))],
)
def test_solve_broadcasts(left, right):
    check(lambda a, b: np.linalg.solve(a, b), tame(*left), grid(*right))


def test_operands_in_any_layout():
    compiled = check(everything, tame(9, 2).mT[::-1], grid(2))
    check(compiled, np.asfortranarray(tame(5, 6, 2)), grid(2))


@pytest.mark.parametrize(
    ("left", "right"), [((3,), (3,)), ((5, 2, 3), (3,)), ((3, 3), (2,)), ((3, 3), ()), ((5, 2, 2), (6, 2, 1))]
)
def test_wrong_shapes_raise(left, right):
    check(lambda a, b: np.linalg.solve(a, b), grid(*left), grid(*right))


def test_one_singular_matrix_fails_the_batch():
    determinants = plait.jit(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)), strict=True)
    inverse = plait.jit(lambda a: np.linalg.inv(a), strict=True)
    matrices = tame(11, 3)
    for singular in (np.zeros((3, 3)), np.ones((3, 3)), np.diag([1, 0, -1]), [[1, 2, 3], [2, 4, 6], [0, 1, 5]]):
        matrices[10] = singular
        check(determinants, matrices)
        check(inverse, matrices)
    for singular in (np.arange(9).reshape(3, 3), [[49, 0.1, 3], [1, 7, 0.3], [49, 0.1, 3]]):  # LAPACK's builds differ
        matrices[10] = singular
        with pytest.raises(np.linalg.LinAlgError):
            inverse(matrices)


def test_singular_matrix_broadcast_to_an_empty_batch_is_no_error():
    compiled = check(lambda a, b: np.linalg.solve(a, b), np.zeros((2, 2)), grid(0, 2, 1))
    check(compiled, np.zeros((2, 2)), grid(5, 2, 1))


def test_failure_comes_before_later_writes():
    def update(a, out):
        out[:] = np.linalg.inv(a)

    matrices = tame(11, 2)
    matrices[10] = 0
    check(update, matrices, grid(11, 2, 2))


def test_matrices_overwritten_by_their_inverses():
    def update(a):
        a[:] = np.linalg.inv(a)

    check(update, tame(11, 3))


def test_badly_scaled_matrices():
    compiled = plait.jit(everything, strict=True)
    for scales in ([1e200] * 3, [1e-200] * 3, [1e200, 1e200, 1e-300], [1e-200, 1e-200, 1e300], [1e-9, 1, 1e9]):
        check(compiled, tame(5, 3) * scales, grid(3))


def test_determinants_of_special_values():
    matrices = np.array([np.diag([value, -2.0]) for value in (np.nan, np.inf, 5e-324, 1e-310, 1e308, 8e307)])
    check(lambda a: (np.linalg.det(a), np.linalg.slogdet(a).logabsdet), matrices)


_solve = plait.jit(lambda a, b: np.linalg.solve(a, b), strict=True)


@given(
    arrays(np.float64, (4, 4), elements=st.floats(-1, 1, width=16), fill=st.nothing()),
    arrays(np.int64, (4, 1), elements=st.integers(-30, 30)),
)
def test_solve_is_backward_stable(entries, exponents):
    a, b = entries * 10.0**exponents, grid(4)
    try:
        x = _solve(a, b)
    except np.linalg.LinAlgError:
        assert np.linalg.matrix_rank(a) < 4
    else:
        assert np.abs(a @ x - b).max() <= 1e-14 * np.abs(a).max() * np.abs(x).max()


@pytest.mark.parametrize("order", [1, 3, 6])
def test_cholesky_reads_one_triangle(order):
    def factors(a, b):
        return np.linalg.cholesky(a), np.linalg.cholesky(b, upper=True)

    matrices = positive(7, order)
    compiled = check(factors, np.tril(matrices), np.triu(matrices))
    for corner in (0, -1):
        matrices[6, -1, -1] = corner
        check(compiled, matrices, matrices.copy())


def test_inside_a_loop():
    def each(a, b):
        out = np.zeros_like(b)
        for k in range(len(a)):
            if np.linalg.det(a[k]) > 0:
                out[k] = np.cross(np.linalg.solve(a[k], b[k]), b[k]) + np.trace(np.linalg.inv(a[k]))
        return out

    check(each, tame(9, 3), grid(9, 3))


def test_inverse_and_determinant_share_one_kernel_and_one_factorisation():
    explanation = plait.explain(lambda a: np.linalg.inv(a).mT * np.linalg.det(a)[:, None, None], tame(99, 3))
    [kernel] = explanation.kernels
    assert not kernel.temporaries
    assert explanation.ir("fused").count(" / ") == 6  # three multipliers and three reciprocals


def test_large_orders_are_left_to_lapack():
    compiled = check(lambda a: np.linalg.inv(a), tame(2, 9), strict=False)
    for order in (5, 12, 0):
        check(compiled, tame(2, order))
    with pytest.raises(plait.CompileError, match="order 1 to 8"):
        plait.jit(lambda a: np.linalg.inv(a), strict=True)(tame(9))


def test_cross():
    compiled = check(lambda a, b: (np.cross(a, b), np.linalg.cross(b, a)), grid(7, 3) / 7, grid(3) / 3, exact=True)
    check(compiled, grid(5, 1, 3, dtype=np.uint8), grid(6, 3, dtype=np.uint8))
    check(compiled, grid(3, dtype=np.int64) * 2**40, grid(3, dtype=np.int64)[::-1] * 3**20)
    check(compiled, grid(7, 4), grid(3))
    check(lambda a, b: (np.cross(a, b, axis=0), np.cross(a, [0, 0, 1], axisa=0)), grid(3, 7), grid(7, 3).T)


def test_trace():
    def traces(a):
        return np.trace(a), a.trace(1, 1, 2), np.linalg.trace(a, offset=-1), np.trace(a[0], dtype=np.float32)

    check(check(traces, grid(7, 3, 3)), grid(2, 5, 9, dtype=np.int8))
    check(lambda a: np.trace(a), grid(3))


def test_vector_products_and_norms():
    def measures(a, b):
        norms = np.linalg.vector_norm(a), np.linalg.vector_norm(a, axis=1, ord=1, keepdims=True)
        return np.vecdot(a, b), np.linalg.vecdot(a, a, axis=0), np.linalg.matrix_norm(a), norms

    check(check(measures, grid(7, 2, 3), grid(3)), grid(7, 2, 3), grid(1))


@pytest.mark.parametrize("exponent", [0, 1, 2, 5, -3, 1.5])
def test_matrix_power(exponent):
    check(lambda a, n: np.linalg.matrix_power(a, n), (tame(5, 2) * 9).astype(np.int64), exponent)


def test_an_infinite_pivot_clears_its_column():
    matrices = np.array([[[-np.inf, 1, -1.3], [2, -4, -1.1], [-np.inf, -4.2, 0.9]]])
    inverse = plait.jit(lambda a: np.linalg.inv(a), strict=True)(matrices)
    np.testing.assert_allclose(inverse[0, 1:, 1:], np.linalg.inv(matrices[0, 1:, 1:]))
