"""Gathers and scatters whose vectors assume that indices are in range, and the blocks where they are not."""

import numpy as np
import pytest
from oracle import check, grid

import plait


def neighbours(table, i, x):
    return (table[i - 1] * x + table[i] * (1 - x)) * x + table[i + 1] * (x * x - 2) + table[2 + i] * (x - 3)


def spread(i, j, weights, size):
    total = np.zeros((size, size, 2))
    steps = np.arange(3)
    shares = weights[:, None, None, :] * (steps[:, None] + 2.0 * steps + 1)[..., None]
    np.add.at(total, (i[:, None, None] + steps[:, None], j[:, None, None] + steps), shares * shares - shares)
    return total


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8"])
def test_indices_that_wrap_or_fail_in_one_block(dtype):
    compiled, x = plait.jit(neighbours, strict=True), grid(1003, dtype="f4")
    for size, odd in [
        (100, 5),
        (100, 0),
        (100, 97),
        (100, 98),
        (300, 127),
        (300, 255),
        (100, -99),
        (100, -100),
        (2, 0),
    ]:
        i = (np.arange(1003) % 90 + 1).astype(dtype)
        i[300] = np.array(odd).astype(dtype)
        check(compiled, grid(size, dtype="f4"), i, x)


def test_neighbouring_additions_meet_in_order():
    compiled = plait.jit(spread, strict=True)
    for count, odd in [(0, 0), (7, 1), (1003, 3), (1003, -1), (1003, -12), (1003, 9), (40_001, -2)]:
        i, j = np.arange(count) % 9, np.arange(count) // 3 % 9
        j[count // 2 :][:1] = odd
        check(compiled, i, j, grid(count, 2), 11, exact=True)


def test_the_vectors_neither_wrap_nor_clamp():
    text = plait.explain(neighbours, grid(100), np.arange(1, 90), grid(89)).ir()
    assert "unusual" in text
    assert any("table[i[" in line and "minimum" not in line for line in text.splitlines())


def test_indices_that_the_loop_changes_are_not_assumed():
    def hop(table, i, x):
        i += 3
        first = table[i] * x * (x + 1) * (x - 2)
        i -= 5
        return first + table[i] * x

    check(hop, grid(100), np.arange(1003) % 90, grid(1003))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("row", [(2,), (3,), (3, 3), (3, 4)])
def test_weighted_sums_of_gathered_rows(dtype, row):
    def blend(table, corners, weights):
        mixed = np.einsum("nk,nk...->n...", weights, table[corners])
        return mixed * mixed, np.einsum("nk,nk->n", weights, table.reshape(len(table), -1)[corners, 1])

    corners = (np.arange(1003 * 3).reshape(-1, 3) * 7 % 50).astype("i4")
    corners[600, 1] = -3
    check(blend, grid(50, *row, dtype=dtype), corners, grid(1003, 3, dtype=dtype), exact=True)
