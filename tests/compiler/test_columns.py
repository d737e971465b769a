"""Reductions down columns: chains of them in strips, and groups of rows in registers."""

import numpy as np
import pytest
from oracle import check, grid

import plait

SHAPES = [(5, 7), (70, 33), (3001, 21), (6, 40_001), (300, 4100), (0, 9)]


def softmax_and_class(x):
    p = np.exp(x / 16 - (x / 16).max(axis=0))
    return p / p.sum(axis=0), x.argmax(axis=0)


def centre_in_place(x, y):
    x -= x.max(axis=0)
    y += x.sum(axis=0)
    return x.min(axis=0) + y[::-1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_chain_down_the_first_axis(dtype):
    compiled = plait.jit(softmax_and_class, strict=True)
    for shape in SHAPES:
        check(compiled, grid(*shape, dtype=dtype))


def test_a_chain_keeps_only_a_strip_of_its_temporaries():
    assert "float32[x_0, strip_size]" in plait.explain(softmax_and_class, grid(6, 50, dtype="f4")).ir()


def test_a_chain_for_each_image():
    compiled = plait.jit(lambda x: x / (1 + abs(x - x.max(axis=1, keepdims=True)).sum(axis=1, keepdims=True)))
    for shape in [(5, 6, 7, 9), (5, 6, 150, 151)]:
        check(compiled, grid(*shape))


def test_columns_that_need_other_columns_end_the_chain():
    compiled = plait.jit(centre_in_place, strict=True)
    for shape in SHAPES:
        check(compiled, grid(*shape), grid(shape[1]), exact=True)
    x = grid(6, 40_001)
    check(centre_in_place, x, x[0, ::-1], exact=True)


def test_the_first_extreme_or_nan_of_each_column():
    x = np.zeros((100, 21))
    x[:, 0], x[70, 1], x[40, 2], x[90, 2], x[35, 3], x[99, 3] = -np.inf, np.nan, np.nan, np.nan, 1, 1
    check(lambda x: (x.argmax(axis=0), x.min(axis=0)), x, exact=True)


@pytest.mark.parametrize("value", [np.True_, np.int8(-128), np.uint8(255), np.int16(-32768), np.uint16(65535)])
def test_narrow_sums_do_not_wrap(value):
    check(lambda x: (x.sum(), x.sum(axis=0), x.T.copy().sum(axis=1)), np.full((70_001, 9), value), exact=True)
