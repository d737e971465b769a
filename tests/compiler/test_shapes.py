"""One compile for every size, and views that cost nothing."""

import itertools
import re

import numpy as np
import pytest
from oracle import assert_same, check, grid

import plait
from plait import runtime
from plait.driver.regions import MOST_VARIANTS


def flatten_and_slice(x, y):
    flat = (x * y).reshape(-1)
    return flat[1:-1:2].sum(), (x[1:] - x[:-1]).sum(axis=0), x[:, : x.shape[1] // 2] + y[:1], x[:100].sum(axis=1)


def test_a_thousand_sizes_compile_once():
    compiled, rng = plait.jit(flatten_and_slice, strict=True), np.random.default_rng(0)
    for rows, columns in rng.integers(17, 200, (1000, 2)):
        args = grid(rows, columns), grid(columns)
        assert_same(compiled(*args), flatten_and_slice(*args), exact=True)
    assert compiled.cache_info().compiles == 1


def test_every_small_size_is_right_within_the_bound_on_variants():
    compiled = plait.jit(flatten_and_slice, strict=True)
    for rows, columns in itertools.product(range(41), repeat=2):
        args = grid(rows, columns), grid(columns)
        assert_same(compiled(*args), flatten_and_slice(*args), exact=True)
    assert compiled.cache_info().compiles < MOST_VARIANTS


def test_sizes_that_happen_to_be_equal_stay_apart():
    compiled = check(lambda x: x.reshape(-1, x.shape[0]).T.sum(axis=0), grid(20, 20))
    assert check(compiled, grid(21, 35)).cache_info().compiles == 1


def test_a_contradiction_raises_only_when_reached():
    def add_if(x, y, limit):
        return x + y if x[0] > limit else x

    compiled = check(add_if, grid(20), grid(30), 5.0)
    check(compiled, grid(20), grid(30), 0.0)


def heads(x, count):
    batch, length, width = x.shape
    split = x.reshape(batch, length, count, width // count).transpose(0, 2, 1, 3)
    scaled = split / np.sqrt((split * split).sum(axis=-1, keepdims=True))
    return scaled.transpose(0, 2, 1, 3).reshape(batch, length, width)


def pixel_shuffle(x, r):
    depth, h, w = x.shape
    return x.reshape(-1, r, r, h, w).transpose(0, 3, 1, 4, 2).reshape(depth // (r * r), h * r, w * r) * 2


def patchify(image, p):
    h, w, c = image.shape
    return image.reshape(h // p, p, w // p, p, c).transpose(0, 2, 1, 3, 4).reshape(-1, p * p * c) + 1


def unit_slice(x, start, count):
    return x.reshape(-1, 100)[start : start + count] * 2


CHAINS = [
    (heads, [grid(20, 31, 48), 6]),
    (pixel_shuffle, [grid(12, 41, 53), 2]),
    (pixel_shuffle, [grid(50, 21, 23), 5]),
    (patchify, [grid(96, 128, 3), 8]),
    (unit_slice, [grid(1, 400, 1, 100), 7, 300]),
    (unit_slice, [grid(1, 1, 1, 100), 0, 1]),
]


def innermost_loops(text):
    """The lines inside each loop that holds no other."""
    lines = text.splitlines()
    for number, line in enumerate(lines):
        if line.lstrip().startswith("for "):
            indent = len(line) - len(line.lstrip()) + 1
            body = list(itertools.takewhile(lambda inner, at=indent: inner[:at].isspace(), lines[number + 1 :]))
            if not any(inner.lstrip().startswith("for ") for inner in body):
                yield body


@pytest.mark.parametrize(("function", "args"), CHAINS)
def test_view_chains_leave_no_division_and_no_temporary(function, args):
    compiled, explanation = check(function, *args), plait.explain(function, *args)
    [kernel] = explanation.kernels
    assert not kernel.temporaries
    bodies = list(innermost_loops(explanation.ir()))
    assert bodies
    assert not [line for body in bodies for line in body if re.search(r" // | % |floor_divide|remainder", line)]
    before = runtime.memory_statistics(reset_peak=True).live_bytes
    result = compiled(*args)
    assert runtime.memory_statistics().peak_bytes - before <= result.nbytes * 1.125 + 4096


def test_a_tail_exists_only_where_a_split_is_not_divisible():
    def tails(function, *args):
        return [
            loop.tail for kernel in plait.explain(function, *args).kernels for loop in kernel.loops if loop.lanes > 1
        ]

    assert tails(lambda x: x * 2, grid(640)) == [True]
    assert tails(lambda x: x.reshape(-1, 64) * 2, grid(640)) == [False]
    assert tails(lambda x, y: x.reshape(-1, 64) * y, grid(640), grid(64)) == [False]
    assert tails(lambda x, y: (x.reshape(-1, 64).sum(), x + y), grid(640), grid(640)).count(True) == 0
    assert tails(lambda x: x.reshape(-1, 10) * 2, grid(640)) == [True]


def test_a_split_that_is_not_divisible_has_a_predicate():
    def middle(x, start):
        return x.T.reshape(-1)[start:] * 2

    check(middle, grid(30, 41), 7)
    [kernel] = plait.explain(middle, grid(30, 41), 7).kernels
    assert any(loop.predicated for loop in kernel.loops)


def test_a_short_last_axis_merges_into_full_vectors():
    [kernel] = plait.explain(lambda x, y: np.exp(x) * y, grid(50, 3), grid(50, 3)).kernels
    assert [loop.extent for loop in kernel.loops] == ["3*x_0"]


def test_transposes_are_tiled():
    def transposed(x):
        return x.T.copy()

    check(transposed, grid(131, 70))
    assert "for tile" in plait.explain(transposed, grid(131, 70)).ir()


def test_explain_shows_shape_facts():
    facts = plait.explain(lambda x, y: x.reshape(-1, 8) + y, grid(80), grid(8)).facts
    assert facts[:2] == ["x: float64[8*x_0_part]", "y: float64[8]"]
