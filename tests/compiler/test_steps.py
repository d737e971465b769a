"""Loops of steps that move inside the loop over elements, and those that must not."""

import signal
import sys

import numpy as np
import pytest
from oracle import check, grid

import plait


def newton(a, steps):
    x = a
    for k in range(steps):
        x = 0.5 * (x + a / x) + k * 1e-3
    return x


def orbits(c, steps):
    z, count = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(steps):
        inside = z.real**2 + z.imag**2 < 4
        z = np.where(inside, z * z + c, z)
        count = count + inside
    return z, count


def springs(x, v, stiffness, steps):
    for _ in range(steps):
        v -= 0.01 * stiffness[:, None] * x
        x += 0.01 * v


def horner(x, coefficients):
    total = np.zeros_like(x)
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


def mirrored(x, steps):
    for _ in range(steps):
        x = 0.5 * x[::-1] + 1
    return x


def shifted(x, y, steps):
    for _ in range(steps):
        x[1:] += y[:-1]
        y[1:] *= 0.5


def turned(x, steps):
    for _ in range(steps):
        x = x.T * 0.5 + 1
    return x


def steps_are_inside(function, *args):
    text = plait.explain(function, *args).ir()
    return text.rindex("[threads]") < text.index("in range(steps)")


@pytest.mark.parametrize("size", [0, 7, 100, 20_003])
def test_each_element_takes_its_own_steps(size):
    a = abs(grid(size)) + 1
    for steps in (-1, 0, 1, 6):
        check(newton, a, steps, exact=True)
    check(orbits, (a + 1j * a[::-1]) / 30, 9)
    check(springs, grid(size, 3), grid(size, 3), a, 5, exact=True)
    check(horner, a / 8, grid(9), exact=True)


def test_no_step_leaves_the_array_itself():
    a = grid(100)
    assert plait.jit(newton, strict=True)(a, 0) is a


def test_which_loops_move():
    a = grid(100)
    assert steps_are_inside(newton, a, 6)
    assert steps_are_inside(springs, grid(100, 3), grid(100, 3), a, 6)
    assert not steps_are_inside(mirrored, a, 6)


def test_elements_that_meet_keep_in_step():
    a = grid(300)
    check(mirrored, a, 5, exact=True)
    check(shifted, a, a.copy(), 5, exact=True)
    check(shifted, a, a, 5, exact=True)
    check(turned, grid(20, 20), 5, exact=True, strict=False)
    x = grid(101, 3)
    check(springs, x[1:], x[:-1], a[:100], 5, exact=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_many_steps_can_be_interrupted():
    compiled, a = plait.jit(newton, strict=True), abs(grid(100)) + 1
    compiled(a, 6)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(a, 10**11)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
