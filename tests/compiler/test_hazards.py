"""Programs on which a pass would go wrong if it assumed a little too much."""

import numpy as np
import pytest
from oracle import check, grid

import plait

HAZARDS = []


def hazard(*args):
    return lambda function: HAZARDS.append(pytest.param(function, args, id=function.__name__)) or function


@hazard(np.asfortranarray(grid(12, 3)))
def split_definition_read_again(x):
    flat = x.reshape(-1)[:-7]
    flat += 100
    flat += 100
    return flat[:1].sum()


@hazard(grid(100_000), grid(100_000))
def update_then_read_in_a_parallel_loop(out, x):
    n = len(x)
    for i in plait.parallel(n):
        out[n - 1 - i] += x[i]
        for _ in range(30):
            x[i] = (x[i] + out[n - 1 - i]) % 7


@hazard(grid(100_000), grid(9))
def reference_that_is_only_sometimes_private(u, w):
    out = np.zeros(len(u))
    for i in range(len(u)):
        row = np.zeros(len(w)) if u[i] > 50 else w
        row[:] = (row * 2 + u[i]) % 7
        out[i] = row.sum()
    return out


@hazard(6)
def small_alias_seen_on_the_next_trip(n):
    x, y, total = np.zeros(3), np.zeros(3), 0.0
    for i in range(n):
        y[0] = i
        total += x[0]
        x = y
    return total


@hazard(grid(3, 7), 8)
def bounds_beyond_int64_in_a_proof(x, k):
    n, m = x.shape
    return np.broadcast_to(x[:, :, None], (n, m, k)).reshape(n * k, m) * 0.5


@hazard(grid(1))
def definition_that_uses_an_axis_of_extent_one(x):
    return x + np.arange(x.size)


@hazard(grid(1))
def reduction_of_one_element(x):
    return (-x).max()


@hazard(grid(100_000, dtype=int), np.zeros(7, np.int32), np.zeros(7), np.zeros(7, int))
def parallel_updates_in_unusual_forms(x, narrow, bracketed, highest):
    for i in plait.parallel(len(x)):
        narrow[x[i] % 7] += x[i]
    for i in plait.parallel(len(x)):
        bracketed[x[i] % 7] = bracketed[x[i] % 7] + x[i] + 1
    for i in plait.parallel(len(x)):
        if i > highest[x[i] % 7]:
            highest[x[i] % 7] = i


@hazard(grid(100_000), np.zeros(2), np.zeros(2))
def parallel_update_of_a_chosen_array(x, a, b):
    for i in plait.parallel(len(x)):
        target = a if x[i] > 50 else b
        target[0] += x[i]


@pytest.mark.parametrize(("function", "args"), HAZARDS)
def test_same_as_numpy(function, args):
    check(function, *args, exact=True)


def test_a_loop_of_one_trip_gets_no_lanes():
    check(lambda c: np.concatenate(((c * c)[1:], c.cumsum(axis=-1)[:1])) % 5, np.ones((1, 1), "u1"))


def test_a_sum_that_no_load_spreads_across_its_last_kept_axis():
    check(lambda a: (np.broadcast_to(a[:, None], (20, 9, 30)) ** 2).sum(axis=2), grid(20, 30), order=False)
