"""What sparse programs fuse into, what they cost, and what happens to input that is unusual or malformed."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import check, grid
from sparse_samples import matrix, values

import plait
from plait import runtime


def sample(rows, columns, density=0.2, seed=0):
    made = sp.random_array((rows, columns), density=density, rng=seed, format="csr")
    made.data = values(np.random.default_rng(seed), made.nnz)
    return made


def row_softmax(a, h):
    starts, degrees = a.indptr[:-1], np.diff(a.indptr)
    weights = np.exp(a.data - np.repeat(np.maximum.reduceat(a.data, starts), degrees))
    weights /= np.repeat(np.add.reduceat(weights, starts), degrees)
    return sp.csr_array((weights, a.indices, a.indptr), shape=a.shape) @ h


def conjugate_gradients(a, b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    for _ in range(20):
        q = a @ p
        step = (before := r @ r) / (p @ q)
        x += step * p
        r -= step * q
        p = r + (r @ r) / before * p
    return x


def test_rows_written_by_hand_are_one_kernel():
    a = sample(40, 40) + sp.eye_array(40) * 9
    check(row_softmax, a, grid(40, 8))
    assert len(plait.explain(row_softmax, a, grid(40, 8)).kernels) == 1


def test_reduceat_gives_an_empty_row_the_next_element():
    compiled = check(lambda a: np.add.reduceat(a.data, a.indptr[:-1]), sample(9, 9, 1))
    check(compiled, sp.csr_array(grid(9, 9) * (np.arange(9) != 4)[:, None]))
    check(compiled, sp.csr_array(grid(9, 9) * (np.arange(9) != 8)[:, None]))  # IndexError


def test_reduceat_and_repeat_over_plain_arrays():
    def idioms(x, starts, counts):
        return np.add.reduceat(x, starts), np.minimum.reduceat(x, starts, axis=1), np.repeat(x, counts, axis=0)

    compiled = check(idioms, grid(7, 9), np.array([0, 3, 3, 1, 6]), np.array([2, 0, 1, 0, 3, 1, 1]))
    check(compiled, grid(7, 9), np.array([0, 3, 3, 1, 7]), np.ones(7, int))
    check(idioms, grid(9, 8, 7).T, np.array([0, 3, 3, 1, 6]), np.ones(7, int))
    check(compiled, grid(7, 9), np.zeros(5, int), -np.ones(7, int))


def test_a_solver_checks_its_matrix_once():
    a = sample(60, 60, 0.1)
    a = (a @ a.T + 50 * sp.eye_array(60)).tocsr()
    check(conjugate_gradients, a, grid(60))
    assert "require" not in plait.explain(conjugate_gradients, a, grid(60)).ir("graph").partition("for _ in")[2]


def test_one_compile_serves_every_size_and_pattern():
    compiled = plait.jit(lambda a, b, x: ((a + b).multiply(a) @ b.T, a.T @ (a @ x)), strict=True)
    for seed, (rows, columns, density) in enumerate([(20, 30, 0.2), (700, 9, 0.5), (50, 50, 0), (300, 4000, 0.01)]):
        check(compiled, sample(rows, columns, density, seed), sample(rows, columns, density, seed + 9), grid(columns))
    assert compiled.cache_info().compiles == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda s, u: s.multiply(u @ u.T),
        lambda s, u: s * np.tanh(u @ u.T - u[:, :1]),
        lambda s, u: (s @ s).multiply(s).sum(),
        lambda s, u: s.T @ s @ u,
    ],
)
def test_fusion_changes_the_complexity(function):
    def arguments(side):  # one full row and one full column, so that each product is dense
        line = np.arange(side)
        return sp.csr_array((np.ones(2 * side), (np.r_[line, 0 * line], np.r_[0 * line, line]))), grid(side, 8) / 99

    compiled, large = check(function, *arguments(50)), arguments(20_000)
    tracemalloc.start()
    before = runtime.memory_statistics().peak_bytes
    compiled(*large)
    peak = tracemalloc.get_traced_memory()[1] + runtime.memory_statistics().peak_bytes - before
    tracemalloc.stop()
    assert peak < 100e6


def test_diagonal_scalings_vanish_into_a_product():
    def scaled(a, d, x):
        return (sp.diags_array(d) @ a @ sp.diags_array(d)) @ x

    args = sample(30, 30), grid(30), grid(30)
    compiled = check(scaled, *args)
    assert [kernel.temporaries for kernel in plait.explain(scaled, *args).kernels] == [()]
    check(compiled, args[0], grid(30) % 3, np.where(grid(30) % 3, 1, np.inf))


def test_threads_agree_with_scipy_on_skewed_rows():
    def operations(a, x):
        return a @ x, x @ a, a + a.T, a[:, 5:] @ a[5:], a.tocoo().T.tocsr(), a.multiply(a.T).sum()

    a = sample(3000, 3000, 0.004).tolil()
    a[7], a[:, 11] = 1, 2  # the product outgrows the room that its chunks reserve
    threads = plait.get_num_threads()
    plait.set_num_threads(3)
    try:
        check(operations, a.tocsr(), grid(3000))
    finally:
        plait.set_num_threads(threads)


def test_columns_beyond_32_bits_cost_by_their_entries():
    huge = sp.csr_array((grid(4), np.array([7, 2**35, 7, 2**40]), np.array([0, 2, 4])), shape=(2, 2**40 + 1))
    total, product = plait.jit(lambda a, b: (a + a.multiply(a * 2), b @ a), strict=True)(huge, sample(2, 2, 1))
    assert (total.indices.tolist(), total.data.tolist()) == (
        huge.indices.tolist(),
        (2 * grid(4) ** 2 + grid(4)).tolist(),
    )
    narrow = sp.csr_array((grid(4), [0, 1, 0, 2], [0, 2, 4]))
    assert product.sorted_indices().data.tolist() == (sample(2, 2, 1) @ narrow).sorted_indices().data.tolist()


@pytest.mark.parametrize(
    "function", [lambda a: a @ a.data[:4], lambda a: a + a.T, lambda a: a @ a, lambda a: a.tocsc()]
)
def test_malformed_input_raises(function):
    compiled = plait.jit(function, strict=True)
    for name, position, value in [("indices", 1, 4), ("indices", 0, -1), ("indptr", 2, 1), ("indptr", 4, 99)]:
        a = sp.csr_array(grid(4, 4))
        getattr(a, name)[position] = value
        with pytest.raises(ValueError, match="malformed"):
            compiled(a)


def test_arrays_longer_than_their_entries():
    a = sample(6, 6)
    a.data, a.indices = np.r_[a.data, 99], np.r_[a.indices, np.int32(-5)]
    got = plait.jit(lambda a: (a * 2, a.sum(), a.nnz), strict=True)(a)
    assert (got[0].toarray().tolist(), *got[1:]) == ((2 * sample(6, 6)).toarray().tolist(), sample(6, 6).sum(), a.nnz)


def test_arrays_that_scipy_would_overwrite_stay_with_scipy():
    def watched(a):
        b = a * (grid(1)[0] - 1)
        before = b.data
        b.data[::2] = 5
        b.eliminate_zeros()
        return before, b

    check(watched, sample(6, 6), strict=False)


def test_arrays_of_one_and_three_axes():
    def operations(v, w, t, x):
        return (
            v + w,
            v.multiply(w),
            v @ x,
            v.sum(),
            abs(t),
            t + t,
            t.multiply(t),
            t @ x,
            t.sum(axis=1),
            t.T,
            t.toarray(),
        )

    rng = np.random.default_rng(0)
    v, w, t = (sp.coo_array(values(rng, shape) * (rng.random(shape) < 0.5)) for shape in [(9,), (9,), (5, 6, 9)])
    check(operations, v.tocsr(), w, t, grid(9))


def test_stencils_from_diagonals():
    def heat(u, steps):
        n = len(u)
        laplacian = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
        step = sp.eye_array(n) + 0.25 * laplacian
        for _ in range(steps):
            u = step @ u
        return u, step, step.tocsr(), sp.diags([u[1:]], [1]).T

    check(heat, grid(40), 5)


@pytest.mark.parametrize("format", ["lil", "dok"])
def test_lil_and_dok_run_in_python(format):
    check(lambda a, x: np.tanh(a @ x) + 1, matrix(np.random.default_rng(1), format, (6, 6)), grid(6), strict=False)
