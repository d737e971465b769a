"""Times the `small` workloads as `plait.parallel` loops and as whole arrays: python benchmarks/parallel.py [NAME ...]

With PLAIT_NUM_THREADS=1 it reads the thread's CPU time, which other work on the machine disturbs less.
"""

import sys
import time
import timeit

import numpy as np
from parallel_programs import PROGRAMS

import plait
from workloads import REGISTRY

REPEATS = 7


def best_time(function, inputs):
    clock = time.thread_time if plait.get_num_threads() == 1 else time.perf_counter
    return min(timeit.repeat(lambda: function(*inputs), timer=clock, number=1, repeat=REPEATS))


def assert_close(got, want, tolerance):
    pairs = zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), strict=True)


def main():
    refused = False
    print(f"{'milliseconds':22}{'loops':>10}{'arrays':>10}{'ratio':>10}")
    for name in sys.argv[1:] or PROGRAMS:
        workload = REGISTRY[name]
        inputs = workload.inputs("large", seed=0)
        loops, arrays = plait.jit(PROGRAMS[name], strict=True), plait.jit(workload.function, strict=True)
        try:
            assert_close(loops(*inputs), arrays(*inputs), workload.rtol)
        except plait.CompileError as error:
            print(f"{name:22}refused: {error}")
            refused = True
            continue
        loop_time, array_time = best_time(loops, inputs), best_time(arrays, inputs)
        print(f"{name:22}{loop_time * 1e3:10.2f}{array_time * 1e3:10.2f}{loop_time / array_time:9.2f}x")
    return int(refused)


if __name__ == "__main__":
    sys.exit(main())
