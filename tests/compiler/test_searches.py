"""Reductions that look for something: they go by blocks and stop early, or compare complex numbers in two passes."""

import numpy as np
import pytest
from oracle import check, grid

import plait


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2"])
def test_the_first_extreme_in_any_block(dtype):
    largest, least = (plait.jit(f, strict=True) for f in (lambda x: x.argmax(), lambda x: x.argmin(axis=-1)))
    top = 1 if dtype == "?" else np.iinfo(dtype).max
    for size in (5, 2048, 2049, 300_001):
        for places, value in [([], 1), ([0], 1), ([size - 1], top), ([size // 2, size - 1], 1), ([size // 3, -2], top)]:
            x = np.zeros(size, dtype)
            x[places] = value
            check(largest, x)
            check(least, np.stack([~x, x, ~x[::-1], x, ~x]))


def test_any_and_all_in_any_block():
    some, every = (plait.jit(f, strict=True) for f in (lambda x: (x > 0).any(), lambda x: (x == 0).all(axis=1)))
    for size in (0, 5, 2049, 300_001):
        for place in (slice(0), slice(1), slice(2048, 2049), slice(-1, None)):
            x = np.zeros(size)
            x[place] = 1
            check(some, x)
            check(every, np.stack([x, 0 * x, x[::-1], x, x]))
    assert "leave block" in plait.explain(some, x).ir()


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_complex_extremes(dtype, axis):
    compiled = plait.jit(
        lambda z: (z.max(axis), z.min(axis, keepdims=True), z.argmax(axis), z.argmin(axis)), strict=True
    )
    z = (grid(9, 37) // 3 + 1j * grid(37, 9).T).astype(dtype)
    for odd in (0, complex(99, -np.inf), complex(-np.inf, np.inf), complex(1, np.nan), complex(np.nan, 2)):
        z[4, 5], z[6, 5], z[4, 20] = odd, odd + 1, odd
        check(compiled, z, exact=True)
    check(compiled, z[:0])
