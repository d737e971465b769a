"""Calls and discarded functions leave nothing behind. `PLAIT_TEST_PROFILE=long` makes a million and a thousand."""

import contextlib
import gc
import os
import subprocess
import sys
import types

import numpy as np
import pytest

import plait
from plait import runtime
from plait.ir import bounds, expression

CALLS, FUNCTIONS = (1_000_000, 1000) if os.environ.get("PLAIT_TEST_PROFILE") == "long" else (100_000, 40)


def census(*watched):
    bounds.forget_proofs()
    while expression.sweep() or gc.collect():  # an expression lets go of its parts only once it has been collected
        pass
    expression.sweep()
    with open("/proc/self/statm") as memory, open("/proc/self/maps") as maps:
        resident, mappings = int(memory.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), len(maps.readlines())
    exact = [runtime.memory_statistics().live_blocks, *map(sys.getrefcount, watched)]
    return exact, np.array([len(gc.get_objects()), sys.getallocatedblocks(), mappings, resident])


def whole(x, i, box):
    box.calls += 1
    y = x * 2
    if y[i] > 15:
        raise ValueError(f"too large: {y[i]}")
    return y[1:], {"total": y.sum()}, x


def failing_after_a_write(x, i, box):
    x[0] = 0
    return (x * 2)[np.arange(3) + i]


def mixed(x, i, box):
    y = np.sort(x * 2 + 1)
    return y[i] * y


def calls_leave_memory_and_reference_counts_flat():
    x, box = np.arange(9.0), types.SimpleNamespace(calls=0)
    functions = list(map(plait.jit, (whole, failing_after_a_write, mixed)))

    def census_after(calls):
        for call in range(calls):
            with contextlib.suppress(IndexError, ValueError):  # about a third of them raise
                functions[call % 3](x, call % 11, box)
        return census(x, x.dtype, box, np.ndarray, np.float64, IndexError, ValueError)

    (exact, rough), (exact_later, rough_later) = census_after(3000), census_after(CALLS)
    assert exact_later == exact, (exact_later, exact)
    assert (rough_later - rough < [100, 500, 10, 2**21]).all(), rough_later - rough


def discarded_functions_take_their_code_with_them():
    x = np.arange(9.0)

    def census_after(numbers):
        for number in numbers:
            names, last = {"np": np, "__name__": "made"}, "g(x).sum()" if number % 4 else "np.sort(g(x) * 2) * 3"
            exec(f"def g(x): return x + {number}\ndef f(x): return {last}", names)
            compiled = plait.jit(names["f"])
            compiled(x)
            assert compiled.cache_info().compiles
        del names, compiled
        return census(x, x.dtype)

    (exact, rough), (exact_later, rough_later) = census_after(range(12)), census_after(range(12, 12 + FUNCTIONS))
    assert exact_later == exact, (exact_later, exact)
    assert (rough_later - rough < [150, 4000, 20, 2**23]).all(), rough_later - rough


@pytest.mark.parametrize(
    "scenario", [calls_leave_memory_and_reference_counts_flat, discarded_functions_take_their_code_with_them]
)
def test_in_a_process_of_its_own(scenario):
    """Reference counts of types are global, so what other tests left running would show."""
    result = subprocess.run([sys.executable, __file__, scenario.__name__], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
