"""Rows whose length or place is loaded: their vectors, tails and prefetches."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import check, grid

import plait


def ragged(columns, dtype):
    """Rows of every length from 0 to 70."""
    lengths = np.arange(71) * 13 % 71
    indices = np.concatenate([np.sort((np.arange(n) * 7 + n) % columns) for n in lengths])
    return sp.csr_array((grid(len(indices), dtype=dtype), indices, np.r_[0, lengths.cumsum()]), (71, columns))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_rows_of_every_length_and_width(dtype):
    matrix = ragged(503, dtype)
    check(lambda a, x: a @ x, matrix, grid(503, dtype=dtype), exact=True)
    compiled = plait.jit(lambda a, x: a @ x, strict=True)
    for width in (5, 16, 31, 32, 64, 65, 113, 600):  # the last is large enough to be prefetched
        check(compiled, matrix, grid(503, width, dtype=dtype), exact=True)


def test_a_bad_index_in_a_long_row_raises():
    matrix = ragged(503, "f8")
    matrix.indices[matrix.indptr[5] + 3] = 503  # the row has 65 entries
    with pytest.raises(ValueError, match="malformed"):
        plait.jit(lambda a, x: a @ x, strict=True)(matrix, grid(503))


@pytest.mark.parametrize("count", [0, 3, 1000])
def test_gathered_rows_are_prefetched_within_the_index_array(count):
    def pair_products(table, rows, columns):
        return np.einsum("ij,ij->i", table[rows], table[columns])

    args = grid(9000, 19), np.arange(count) * 7, np.arange(count) * -3
    check(pair_products, *args, exact=True)
    assert "prefetch table" in plait.explain(pair_products, *args).ir("scheduled")


def test_products_sampled_by_rows_of_every_length():
    compiled = plait.jit(lambda a, left, right: a.multiply(left @ right.T), strict=True)
    for width in (5, 16, 600):
        check(compiled, ragged(503, "f8"), grid(71, width), grid(503, width), exact=True)
