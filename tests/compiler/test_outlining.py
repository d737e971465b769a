"""Loops that move into functions of their own, and plans that are compiled without optimisation."""

import numpy as np
import pytest
from oracle import assert_same, grid

import plait
from plait.runtime import Pieces


@pytest.fixture
def pieces(monkeypatch):
    """The text and the level of each module that is compiled."""
    seen, add = [], Pieces.add

    def spy(self, text, **options):
        seen.append((text, options.get("level", 1)))
        add(self, text, **options)

    monkeypatch.setattr(Pieces, "add", spy)
    return seen


def scan_between_kernels(x, y, z, order):
    a, b, c = np.exp(x), np.sqrt(y * y + 1), z * z
    total, best, seen = 0.0, -1, False
    for i in range(len(order)):
        total = total * 0.5 + x[order[i]]
        if total > 0.1:
            best, seen = i, True
    return a * total, b + best, c, seen, total


def test_a_loop_that_leaves_the_plan_hands_back_its_variables_and_its_errors(pieces):
    jitted, arrays = plait.jit(scan_between_kernels, strict=True), (grid(30), grid(7, 11), grid(50))
    for order in (np.arange(30)[::-1].copy(), np.arange(0), np.array([3, -1, 7, 7, 2])):
        assert_same(jitted(*arrays, order), scan_between_kernels(*arrays, order))
    with pytest.raises(IndexError):
        jitted(*arrays, np.array([3, 30, 7, 7, 2]))
    text, level = pieces[-1]
    assert level == 0 and "call i32 @kernel" in text


def test_a_plan_that_loops_around_its_kernels_is_optimised(pieces):
    def relax(x, y, z, steps):
        for _ in range(steps):
            x, y, z = x * y.sum(), y - z.max(), z + x.min()
        return x, y, z

    arguments = (grid(30), grid(40), grid(50), 3)
    assert_same(plait.jit(relax, strict=True)(*arguments), relax(*arguments))
    assert pieces[-1][1] == 1


def test_equal_kernels_are_compiled_once(pieces):
    def twice(x, y):
        return np.tanh(x), np.tanh(y)

    assert_same(plait.jit(twice, strict=True)(grid(30), grid(40)), twice(grid(30), grid(40)))
    text = "".join(text for text, _ in pieces)
    assert (text.count("define i32 @kernel"), text.count("call i32 @plait_launch")) == (1, 2)
