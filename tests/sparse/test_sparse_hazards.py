"""Where SciPy shares arrays, keeps an object's identity or widens duplicates, compiled code must too."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import check, grid

import plait


def sample():
    return sp.csr_array((grid(6, 6) - 50) * (grid(6, 6) % 3 == 0))


def untidy(dtype=float):
    """Unsorted, with duplicates and a stored zero."""
    data, indices = np.array([100, 100, -3, 0, 3, 100, 2, 5]).astype(dtype), np.int32([2, 2, 1, 0, 1, 5, 5, 3])
    return sp.csr_array((data, indices, np.int32([0, 2, 5, 5, 7, 7, 8])), shape=(6, 6))


def test_a_sum_with_a_dense_array_has_its_own_mask():
    def positives(a, d):
        total = a + d
        return d[d > 0], total[total > 0]

    check(positives, sample() * -3, grid(6, 6) - 60)


def write_an_item(a, x):
    b = a
    if x[0] > 1000:
        b = a * 2
    b[0, 0] = b[0, 1] = 77
    return a.toarray()


def assign_data(a, x):
    b = a
    if x[0] > 1000:
        b = a * 2
    b.data = b.data + 1
    return a


def assign_data_of_a_local(a, x):
    b = a * 2
    chosen = b if x[0] > 0 else a
    b.data = b.data + 1
    return chosen


def compare_objects(a, x):
    b = a
    if x[0] > 1000:
        b = a * 2
    return b is a


@pytest.mark.parametrize("function", [write_an_item, assign_data, assign_data_of_a_local, compare_objects])
def test_a_matrix_is_the_same_object_after_a_branch(function):
    check(function, sample(), grid(6), strict=False)


def test_a_matrix_is_the_same_object_after_a_loop_that_never_runs():
    def doubled(a, count):
        for _ in range(count):
            a = a * 2
        return a

    assert plait.jit(doubled)(a := sample(), 0) is a


def test_dropping_zeros_shows_in_a_matrix_that_shares_the_pointers():
    def count(a):
        b = a * 1
        transposed = b.T
        b.data[::2] = 0
        b.eliminate_zeros()
        return transposed.nnz

    check(count, sample(), strict=False)


@pytest.mark.parametrize("convert", [lambda a: a.tocoo(), lambda a: a * np.ones(a.shape)])
def test_coo_shares_its_columns_with_the_csr_that_it_came_from(convert):
    def cleared(a):
        convert(a).col[:] = 0
        return a.toarray()

    check(cleared, sample(), strict=False)


def test_segments_found_in_a_branch_are_not_used_after_it():
    def repeated(data, indices, indptr, x):
        inner = x
        if x[0] > 1000:
            b = sp.csr_array((data, indices, indptr), shape=(len(x), len(x)))
            inner = np.repeat(x, np.diff(b.indptr))
        return inner, np.repeat(x, np.diff(indptr))[::-1] + 1

    a = sample()
    check(repeated, a.data, a.indices, a.indptr, grid(6))


@pytest.mark.parametrize("dtype", [bool, np.int8])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + b,
        lambda a, b: a.multiply(b.T + b),
        lambda a, b: sp.diags_array(np.arange(1.0, 7)) @ a,
        lambda a, b: a.mean(),
    ],
)
def test_duplicates_are_widened_before_they_are_added(function, dtype):
    check(function, untidy(dtype), sp.csr_array(grid(6, 6)), strict=False)


def test_written_offsets_move_the_diagonals_of_a_sum():
    def shifted(x):
        d = sp.diags_array(x)
        d.offsets[0] = 1
        return (d + d).toarray()

    check(shifted, grid(6), strict=False)


def test_a_local_matrix_loses_its_duplicates_where_scipy_drops_them():
    def binary(a):
        b = a * 1
        b.max()
        b.data[:] = 1
        return b.toarray()

    check(binary, untidy(), strict=False)


def test_sampled_dots_take_rows_of_any_length():
    def sampled(a, u, v):
        rows, columns = a.tocoo().coords
        dots = np.einsum("ij,ij->i", u[rows], v[columns])
        return a.data * dots, a.multiply(u @ v.T) @ v

    rng, compiled = np.random.default_rng(0), plait.jit(sampled, strict=True)
    for rank in (5, 16, 37):
        check(compiled, sp.csr_array(np.tril(rng.random((11, 11)), -1)), rng.random((11, rank)), rng.random((11, rank)))


def test_a_carried_matrix_that_changes_format_is_not_taken_for_malformed():
    def signs(a, trips):
        carried = sp.tril(a - a.T)
        for _ in range(3):
            for _ in range(trips):
                carried = (a + carried.T).sign()
        return a.sum(axis=0)

    check(signs, sample(), 16, strict=False)
