"""Sparse rows in vectors: padded, in runs of shifted copies, with equal values, and with buffers of one row."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import check, grid

import plait


def banded(rng, rows, dtype, index=np.int32):
    """Runs of shifted rows, which are broken here and there by a missing or moved entry."""
    offsets = rng.choice(np.arange(-6, 7), rng.integers(1, 10), replace=False)
    dense = sum(np.eye(rows, k=k) for k in offsets) * rng.integers(1, 4, (rows, rows))
    for row in rng.integers(0, rows, rng.integers(0, rows // 8 + 1)):
        dense[row] = np.roll(dense[row], 1) if rng.random() < 0.5 else dense[row] * (rng.random(rows) < 0.6)
    matrix = sp.csr_array(dense.astype(dtype))
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


def scattered(rng, rows, mean, dtype=np.float64, least=0):
    lengths = least + rng.poisson(mean, rows) * (rng.random(rows) < 0.9) * rng.choice([1, 1, 1, 1, 5], rows)
    indices = rng.integers(0, rows, lengths.sum()).astype(np.int32)
    pointers = np.r_[0, lengths.cumsum()].astype(np.int32)
    return sp.csr_array((rng.integers(1, 4, len(indices)).astype(dtype), indices, pointers), (rows, rows))


@plait.jit(strict=True)
def relax(matrix, x, steps):
    total = 0
    for _ in range(steps):
        x = np.minimum(matrix @ x - 7 * x, 50) % 11
        total += x.sum()
    return x, total


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 700), st.sampled_from([("f8", "i4"), ("f4", "i8"), ("i4", "i4")]))
def test_runs_of_shifted_rows(seed, rows, dtypes):
    check(relax, banded(np.random.default_rng(seed), rows, *dtypes), grid(rows, dtype=dtypes[0]), 3, exact=True)


def test_a_run_gathers_nothing():
    text = plait.explain(relax, banded(np.random.default_rng(0), 50, "f8"), grid(50), 3).ir("scheduled")
    assert re.search(r"x\S*\[-first_row \+ i\S* \+ int64\(indices\[first_entry", text)
    assert "if has_runs[]" in text


def test_runs_cross_the_chunks_of_threads():
    matrix = sp.diags_array([1.0, 2, 3, 1, 2], offsets=[-300, -1, 0, 1, 300], shape=(90_001, 90_001), format="csr")
    check(relax, matrix, grid(90_001), 2, exact=True)


def test_what_a_loop_changes_is_not_inspected_once():
    def reweigh(matrix, x):
        for step in range(len(x) % 7 + 3):
            x = matrix @ x % 5
            matrix.data[step + 100] += 1
        return x

    matrix = scattered(np.random.default_rng(0), 9000, 6)
    matrix.data[:] = 2
    check(reweigh, matrix, grid(9000), exact=True)


@pytest.mark.parametrize("odd_one", [None, 0, 1, 30_001, -1])
@pytest.mark.parametrize("values", [(3.0, 2.0), (0.0, -0.0), (1.0, np.nan)])
def test_equal_values(values, odd_one):
    matrix = scattered(np.random.default_rng(0), 9000, 6)
    matrix.data[:] = values[0]
    if odd_one is not None:
        matrix.data[odd_one] = values[1]
    check(relax, matrix, grid(9000), 2, exact=True)


@plait.jit(strict=True)
def masked_product(matrix, x, mask):
    return matrix @ x + 1, np.where(mask, matrix.T.T @ (x * 2), -1)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([2, 9, 70, 600, 5000]), st.integers(0, 20))
def test_what_lies_past_a_row_adds_nothing(seed, rows, mean):
    rng = np.random.default_rng(seed)
    matrix, x = scattered(rng, rows, mean), grid(rows)
    x[rng.integers(0, rows)], matrix.data[:: rng.integers(20, 90)] = np.inf, np.nan
    check(masked_product, matrix, x, rng.random(rows) < 0.5, exact=True)


@plait.jit(strict=True)
def edge_shares(matrix, x):
    lengths, starts = np.diff(matrix.indptr), matrix.indptr[:-1]
    scores = np.repeat(x, lengths) + x[matrix.indices]
    weights = np.exp(scores - np.repeat(np.maximum.reduceat(scores, starts), lengths))
    return scores, weights / np.repeat(np.add.reduceat(weights, starts), lengths)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([2, 9, 300, 20_000]), st.integers(0, 20))
def test_rows_that_store_past_their_end(seed, rows, mean):
    rng = np.random.default_rng(seed)
    check(edge_shares, scattered(rng, rows, mean, least=1), rng.random(rows))


def test_values_that_stay_in_a_row_need_no_array_of_all_entries():
    args = scattered(np.random.default_rng(0), 30, 4, least=1), grid(30)
    assert re.search(r"declare weights: float64\[longest\S* \+ 32\]", plait.explain(edge_shares, *args).ir("scheduled"))


@pytest.mark.parametrize("index", [-1, 39, 40, -41])
def test_coordinates_may_leave_their_range(index):
    matrix = scattered(np.random.default_rng(0), 40, 4)
    matrix.indices[5] = index
    check(lambda x: x[matrix.indices], grid(40), exact=True)
    check(lambda x: x[matrix.indices], grid(39), exact=True)
    check(lambda count: np.bincount(matrix.indices, minlength=count), 40, exact=True)


@pytest.mark.parametrize("count", [0, 5, 512, 513, 70_001])
def test_costly_values_are_staged_before_their_scatter(count):
    def tally(bins, x):
        totals, logs = np.zeros(102), np.log(x)
        np.add.at(totals, bins, logs)
        return totals, logs.sum()

    args = grid(count, dtype=int), grid(count) + 0.5
    check(tally, *args)
    assert "staged" in plait.explain(tally, *args).ir("scheduled")


@plait.jit(strict=True)
def spread(matrix, lit, rounds):
    counts = matrix @ lit
    for _ in range(rounds):
        counts = matrix @ lit
        lit = lit | ((matrix @ lit > 0) & ~lit)
    return counts, lit


@pytest.mark.parametrize(
    ("dtype", "value"), [("f4", 0.5), ("f8", -3), ("f8", np.inf), ("f8", np.nan), ("i1", 100), ("?", 1), ("f8", None)]
)
def test_entries_under_a_mask_are_counted(dtype, value):
    for rows in (900, 20_000):
        matrix = scattered(np.random.default_rng(0), rows, 6, dtype)
        matrix.data[:] = matrix.data if value is None else value
        check(spread, matrix, np.arange(rows) % 401 == 0, 6, exact=True)
    assert "int32[entries + 1]" in plait.explain(spread, matrix, np.ones(rows, bool), 1).ir("scheduled")


@plait.jit(strict=True)
def push(matrix, front, rounds):
    dose = np.zeros(len(front))
    for _ in range(rounds):
        dose += matrix.T @ front
        front = dose % 7 == 1
    return dose


@pytest.mark.parametrize(("dtype", "odd_one"), [("f8", 0), ("f8", np.inf), ("f4", np.nan), ("i1", -5)])
def test_rows_times_zero_are_skipped_unless_a_value_is_not_finite(dtype, odd_one):
    for rows in (50, 20_000):
        matrix = scattered(np.random.default_rng(0), rows, 6, dtype)
        matrix.data[77] = odd_one
        check(push, matrix, np.arange(rows) % 41 == 0, 3, exact=True)
    assert re.search(
        r"if .*front\S*\[i.*:\n +for j", plait.explain(push, matrix, np.ones(rows, bool), 1).ir("scheduled")
    )


def test_weighted_counts_of_repeated_rows():
    def row_sums(a):
        return np.bincount(np.repeat(np.arange(a.shape[0]), np.diff(a.indptr)), a.data, a.shape[0])

    check(row_sums, scattered(np.random.default_rng(0), 50, 4))


def test_weighted_counts_of_a_selection():
    def positive_sums(bins, x):
        return np.bincount(bins[x > 50], x[x > 50])

    compiled = check(positive_sums, grid(30, dtype=int), grid(30))
    check(compiled.__wrapped__, grid(30, dtype=int), -grid(30), strict=False)
