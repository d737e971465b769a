"""An array that a loop carries is updated in place, unless something else can see it."""

import numpy as np
import pytest
from oracle import check, grid

import plait


def own(x, steps):
    y = x + 1
    for _ in range(steps):
        y = y * 2 + y.sum() % 3
    return y


def argument(x, steps):
    for _ in range(steps):
        x = x * 2 + x.sum() % 3
    return x


def first_is_kept(x, steps):
    first = y = x + 1
    for _ in range(steps):
        y = y * 2 + y.sum() % 3
    return first, y


def last_is_kept(x, steps):
    old, y = x + 2, x + 1
    for _ in range(steps):
        old, y = y, y * 2 + old.sum() % 3
    return old, y


def old_is_read_later(x, steps):
    y, change = x + 1, 0.0
    for _ in range(steps):
        new = y * 2
        change += (new.sum() - y).max()
        y = new
    return y, change


def leaves_in_between(x, steps):
    y = x + 1
    for _ in range(steps):
        new = y * 2
        if new.max() > 500:
            break
        y = new
    return y


def neighbours(x, steps):
    y = x + 1
    for _ in range(steps):
        y = y[::-1] + y
    return y


def restarts(x, steps):
    start, total = x + 1, 0.0
    for _ in range(steps):
        y = start
        for _ in range(steps):
            y = y * 2 + y.sum() % 3
        total += y.sum()
    return total


def best_so_far(x, steps):
    best, y = x + 0, x + 1
    for step in range(steps):
        if step == 1:
            best = y
        y = y * 2 + y.sum() % 3
    return best, y


def two_names(x, steps):
    y = z = x + 1
    for _ in range(steps):
        y = y * 2 + z.sum() % 3
        z = z + y.sum() % 5
    return y, z


def across_restarts(x, steps):
    y, kept = x + 1, x + 0
    for _ in range(steps):
        for _ in range(steps):
            y = y + kept.sum() % 7 + 1
        kept = y
    return y, kept


SHARED = argument, first_is_kept, last_is_kept, old_is_read_later, leaves_in_between, neighbours, restarts


@pytest.mark.parametrize("function", [own, *SHARED, best_so_far, two_names, across_restarts])
def test_results(function):
    compiled = plait.jit(function, strict=True)
    for steps in (0, 1, 4):
        check(compiled, grid(77), steps, exact=True)


def test_an_array_of_the_loop_is_not_made_again():
    loop = plait.explain(own, np.ones(77), 3).ir("fused").partition("for _ in")[2]
    assert "bind" not in loop and "y'1[i] = " in loop
