"""Costly elementwise work with a broadcast row runs as flat loops over several rows."""

import numpy as np
import pytest
from oracle import check, grid

import plait


def density(x, mean, spread):
    value = np.exp(-0.5 * ((x - mean) / spread) ** 2) * np.log1p(x * x) / spread
    x -= np.sin(value)
    return value, value.sum()


def test_rows_of_any_length_and_number():
    compiled = plait.jit(density, strict=True)
    for rows, columns in [(7, 5), (0, 5), (64, 7), (129, 6), (30_001, 5), (3, 513), (5, 70_000)]:
        check(compiled, grid(rows, columns) / 50, grid(columns) / 90, grid(2 * columns)[::2])
    assert "[rows, " in plait.explain(density, grid(9, 5), grid(5), grid(5)).ir("loops")


@pytest.mark.parametrize("view", [lambda x: x[:, :5], lambda x: x[::2], np.asfortranarray])
def test_rows_that_do_not_follow_one_another(view):
    x = view(grid(200, 9) / 50)
    check(density, x, grid(x.shape[1]) / 90, grid(x.shape[1]))


def test_a_row_of_the_array_that_is_written():
    check(lambda x: density(x, x[3], x[-1] + 1), grid(200, 5) / 50)
