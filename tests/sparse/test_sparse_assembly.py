"""Results with new patterns, at the sizes and in the shapes at which their kernels change course."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import check
from sparse_samples import matrix, values

import plait


@pytest.fixture(params=[1, 3])
def threads(request):
    before = plait.get_num_threads()
    plait.set_num_threads(request.param)
    yield
    plait.set_num_threads(before)


def scattered(rng, side, entries):
    made = sp.coo_array((values(rng, entries), rng.integers(0, side, (2, entries), np.int32)), (side, side))
    return made.tocsr()


def stencil(rng, side):
    offsets = [-side, -1, 0, 1, side]
    return sp.dia_array((values(rng, (5, side**2)), offsets), (side**2, side**2)).tocsr()


def assert_same_arrays(got, want):
    """Quicker than the oracle, for large results."""
    got.check_format(full_check=True)
    got.sort_indices(), want.sort_indices()
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(got, name), getattr(want, name))


@pytest.mark.usefixtures("threads")
def test_results_that_outgrow_or_fall_short_of_their_first_round():
    rng, subtract = np.random.default_rng(0), plait.jit(lambda a, b: a - b, strict=True)
    a = scattered(rng, 50_000, 1_300_000)
    for changed in (slice(0, 20_000), slice(-20_000, None), slice(None)):
        b = a.copy()
        b.data[changed] += 1
        assert_same_arrays(subtract(a, b), a - b)


@pytest.mark.usefixtures("threads")
def test_products_of_patterns_that_repeat_or_jump_about():
    rng, product = np.random.default_rng(1), plait.jit(lambda a, b: a @ b - a, strict=True)
    for a in (stencil(rng, 300), scattered(rng, 80_000, 250_000)):
        a.data[::7] = -0.0
        assert_same_arrays(product(a, a), a @ a - a)


def test_duplicates_cancel_as_in_scipy():
    a = sp.csr_array(([0.1, 0.2, 0.7, 0.3], [1, 1, 1, 0], [0, 4, 4]), (2, 2))
    b = sp.csr_array(([0.1 + 0.2 + 0.7, 2.0], [1, 0], [0, 1, 2]), (2, 2))
    check(lambda a, b: (a - a.copy(), a - b, b - a, (b - a).multiply(b + 0)), a, b, exact=True)


@pytest.mark.parametrize(("block", "dtype"), [((2, 2), np.int8), ((6, 6), np.float32), ((18, 1), np.complex128)])
def test_blocks(block, dtype):
    def operations(a, b, c):
        return a - b, a.multiply(b), a + c, a.T @ b, abs(a.T)

    rng, compiled = np.random.default_rng(2), plait.jit(operations, strict=True)
    for special in (False, True, True):
        a, b, c = (matrix(rng, "messy csr", (36, 54), dtype, special=special) for _ in range(3))
        check(compiled, *(each.tobsr(block).sorted_indices() for each in (a, b)), c)


def test_blocks_that_repeat():
    a = sp.bsr_array((values(np.random.default_rng(3), (4, 2, 3)), [1, 0, 1, 1], [0, 3, 4]), (4, 6))
    check(lambda a: (a.multiply(a * 2), a - a.copy(), a.T, a.max()), a)


def test_a_stale_flag_is_trusted_only_where_scipy_trusts_it():
    largest, total = (plait.jit(each, strict=True) for each in (lambda a: a.max(), lambda a: (a + a.T).max()))
    a = sp.csr_array(([9.0, -2.0, 5.0], [1, 1, 1], [0, 2, 3]), (2, 2))
    for flag, want in [(True, 9), (False, 7)]:
        a.has_canonical_format = flag
        assert (largest(a), total(a)) == (want, 10)
        assert a.max() == want


@pytest.mark.parametrize("function", [lambda a: a[2], lambda a: a[[2, 0]], lambda a: a[2, 1], lambda a: a.diagonal()])
def test_picked_rows_are_checked(function):
    compiled = plait.jit(function, strict=True)
    for position, value in [(2, -1), (3, 99), (3, 1)]:
        a = sp.csr_array(np.ones((5, 5)))
        a.indptr[position] = value
        with pytest.raises(ValueError, match="malformed"):
            compiled(a)


@pytest.mark.parametrize("form", ["messy csr", "coo matrix"])
def test_kronecker_products(form):
    def products(a, b, full):
        return sp.kron(a, b, format="csr"), sp.kron(sp.eye_array(3), a), sp.kron(a, full)

    rng = np.random.default_rng(8)
    a, b = (next(m for _ in range(99) if 0 < (m := matrix(rng, form, (9, 8))).tocoo().nnz < 36) for _ in range(2))
    compiled = check(products, a, b, sp.csr_array(values(rng, (2, 3))))
    check(compiled.__wrapped__, a, b * 0 - b * 0, sp.csr_array((2, 3)), strict=False)


def test_blocks_that_do_not_fit_raise():
    a, b = sp.csr_array(np.ones((2, 3))), sp.coo_array(np.ones((3, 2)))
    check(lambda a, b: sp.vstack([a, b]), a, b)
    check(lambda a, b: sp.hstack([a, b.tocsr()]), a, b)
    check(lambda a: a.reshape(4, -1), a)
    check(lambda a: (a.reshape(-1), a.reshape(3, 1, 2, order="F")), a)


def test_complex_products_cancel_as_in_scipy():
    def residuals(y, v):
        d = sp.diags_array(v)
        return sp.diags_array(y @ v) - y @ d, y.multiply(d.tocsr()) - y @ d.tocsr()

    v, w = np.random.default_rng(4).random((2, 40, 2)) @ [1, 1j]
    check(residuals, sp.diags_array(w).tocsr(), v)


@pytest.mark.parametrize(("form", "dtype"), [("csc", np.complex64), ("bsr", np.complex128), ("coo", np.float64)])
def test_parts_are_views(form, dtype):
    def parts(a):
        real = a.real
        real.data *= 2
        return real, np.imag(a), a.imag + a.real

    a = matrix(np.random.default_rng(2), form, (6, 6), dtype)
    check(parts, a * (1 + 2j) if a.dtype.kind == "c" else a)


def test_sums_of_diagonal_arguments():
    rng = np.random.default_rng(5)
    a, b, c = (sp.dia_array((values(rng, (2, 7)), offsets), (7, 7)) for offsets in ([1, -2], [1, -2], [0, 1]))
    compiled = check(lambda a, b: (a + b, a - b.astype(np.int8)), a, b)
    check(compiled.__wrapped__, a, c, strict=False)
