"""Times the loop programs under plait, `numba.njit` and plain NumPy: python benchmarks/loops.py [NAME ...]"""

import statistics
import sys
import time
import timeit

import numba
import numpy as np
from loop_programs import PROGRAMS

import plait

SCALE = 10
SETTLE_SECONDS = 0.25  # lets another library's threads stop spinning


def best_time(function, inputs, repeats):
    time.sleep(SETTLE_SECONDS)
    return min(timeit.repeat(lambda: function(*inputs), number=1, repeat=repeats))


def main():
    ratios = []
    print(f"{'milliseconds':22}{'plait':>10}{'numba':>10}{'numpy':>10}{'speed-up':>10}")
    for name in sys.argv[1:] or PROGRAMS:
        function, make_inputs = PROGRAMS[name]
        inputs = make_inputs(np.random.default_rng(0), SCALE)
        compiled, peer = plait.jit(function, strict=True), numba.njit(function)
        np.testing.assert_allclose(compiled(*inputs), peer(*inputs), rtol=1e-9, atol=1e-12)
        ours, *theirs = best_time(compiled, inputs, 9), best_time(peer, inputs, 9), best_time(function, inputs, 1)
        ratios.append(min(theirs) / ours)
        print(f"{name:22}" + "".join(f"{each * 1e3:10.2f}" for each in (ours, *theirs)) + f"{ratios[-1]:9.2f}x")
    print(f"geomean against the faster of the two: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
