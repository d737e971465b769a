"""Reductions over windows, which reduce their other axes or pack strided data in a first stage."""

import pytest
from numpy.lib.stride_tricks import sliding_window_view
from oracle import check, grid

import plait


def pool(x, size):
    blocks = x.reshape(len(x), x.shape[1] // size, size, x.shape[2] // size, size)
    return blocks.max(axis=(2, 4)), (blocks * blocks).sum(axis=(2, 4))


def box(x, height, width):
    return sliding_window_view(x, (height, width)).sum(axis=(2, 3))


def weighted(x, weights):
    return (sliding_window_view(x, weights.shape) * weights).sum(axis=(2, 3))


def filtered(x, taps):
    return sliding_window_view(x, len(taps), axis=-1) @ taps


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_pooling(dtype):
    compiled = plait.jit(pool, strict=True)
    for size, rows, columns in [(5, 6, 43), (7, 5, 16), (40, 5, 5), (6, 5, 0), (5, 50, 70)]:
        check(compiled, grid(5, rows * size, columns * size, dtype=dtype), size, exact=True)


def test_sliding_windows():
    for shape in [(9, 7), (30, 101)]:
        check(box, grid(*shape), 5, 7, exact=True)
        check(box, grid(*shape).T, 7, 5, exact=True)
        check(weighted, grid(*shape), grid(5, 6), exact=True)


def test_filters_over_strided_data():
    check(filtered, grid(1000, 2)[:, 1], grid(9), exact=True)
    check(filtered, grid(1000)[::-3], grid(9), exact=True)
    check(filtered, grid(7, 200)[:, ::2], grid(100), exact=True)


def test_which_windows_are_staged():
    def is_staged(function, *args):
        return "declare windows" in plait.explain(function, *args).ir("loops")

    assert is_staged(pool, grid(5, 25, 25), 5)
    assert is_staged(box, grid(30, 30), 5, 7)
    assert is_staged(filtered, grid(100)[::2], grid(9))
    assert not is_staged(filtered, grid(100), grid(9))
    assert not is_staged(weighted, grid(30, 30), grid(5, 6))
