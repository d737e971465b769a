"""Rows in lanes, sums kept in registers, sliding windows and transposes."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from oracle import check, grid

import plait


def extremes(x):
    centred = x - x.max(axis=1, keepdims=True)
    return x.argmax(axis=1), x.argmin(axis=1), centred * centred.sum(axis=1, keepdims=True), centred.sum()


def nearest(x):
    distances = np.abs(x[:, None, :] - x[:7]).sum(axis=2)
    return distances.argmin(axis=1), distances - distances.min(axis=1, keepdims=True)


def doubled_in_place(x):
    x += x.sum(axis=1, keepdims=True)
    return (x[:, 1:] - x[:, :-1]).max(axis=1), x.sum(axis=0)


@pytest.mark.parametrize(("function", "dtype"), [(extremes, "f8"), (nearest, "f4"), (doubled_in_place, "i4")])
def test_short_and_long_rows_run_in_one_variant(function, dtype):
    compiled = plait.jit(function, strict=True)
    for shape in [(7, 5), (64, 6), (131, 9), (70, 32), (70, 33), (30_001, 7)]:
        check(compiled, grid(*shape, dtype=dtype) % 11, exact=True)
    assert sum(compiled.cache_info()) == 1


def test_only_loops_that_reduce_get_a_twin():
    assert "short_rows" in plait.explain(extremes, grid(70, 9)).ir("scheduled")
    assert "short_rows" not in plait.explain(lambda x: x - x[0], grid(70, 9)).ir("scheduled")


@pytest.mark.parametrize("length", [5, 19, 64, 150])
def test_the_first_extreme_or_nan_wins(length):
    rng = np.random.default_rng(length)
    x = rng.choice(np.float32([-np.inf, -0.0, 0.0, -1, np.nan]), (200, length), p=[0.9, 0.03, 0.03, 0.03, 0.01])
    check(lambda x: (x.argmax(axis=1), (-x).argmin(axis=1), x.max(axis=1) + 0), x, exact=True)


def test_reductions_over_axes_on_both_sides():
    check(lambda x: (x.sum(axis=(0, 2)), x.reshape(6, 7, 9, 5).max(axis=(1, 3))), grid(6, 7, 45), exact=True)


@pytest.mark.parametrize("step", [1, 3])
def test_sliding_windows_are_summed_across(step):
    def filtered(image, kernel):
        return (sliding_window_view(image, kernel.shape) * kernel).sum(axis=(2, 3))

    check(filtered, grid(20, 90 * step)[:, ::step], grid(5, 7), exact=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_transposes_of_any_size(dtype):
    compiled = plait.jit(lambda x: x.T.copy(), strict=True)
    for shape in [(5, 7), (64, 128), (67, 131), (150, 9)]:
        check(compiled, grid(*shape, dtype=dtype), exact=True)


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_columns_are_reduced_four_rows_at_a_time(dtype):
    compiled = plait.jit(lambda x: (x.sum(axis=0), (-x).max(axis=0), (x % 2 * 2 - 1).prod(axis=0)), strict=True)
    single = plait.jit(lambda x: (-x).max(axis=0), strict=True)
    for rows in (2, 5, 7, 8, 20_001):
        check(compiled, grid(rows, 37, dtype=dtype), exact=True)
        check(single, grid(rows, 37, dtype=dtype), exact=True)


def test_rows_that_share_a_vector_go_four_at_a_time():
    def update(a, x, y):
        y += a @ x
        return y.sum()

    compiled = plait.jit(update, strict=True)
    for rows, columns in [(2, 50), (5, 70), (8, 33), (7, 9), (3001, 100), (6, 20_001)]:
        check(compiled, grid(rows, columns), grid(columns), grid(rows), exact=True)


@pytest.mark.parametrize(("dtype", "width"), [("f4", 3), ("f8", 2), ("i8", 4)])
def test_scatters_of_short_rows_meet_within_a_vector(dtype, width):
    def spread(out, places, values):
        for corner in range(2):
            np.add.at(out, places[:, corner], values * values - corner)

    check(spread, grid(7, width, dtype=dtype), grid(300, 2, dtype=int) % 7, grid(300, width, dtype=dtype), exact=True)
