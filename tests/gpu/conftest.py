"""The tests run on the simulator, in both orders of threads. `PLAIT_TEST_DEVICE=cuda` runs them on a real GPU."""

import os

import pytest
from oracle import check

import plait


@pytest.fixture
def device():
    return os.environ.get("PLAIT_TEST_DEVICE", "cuda-sim")


@pytest.fixture
def on_gpu(device, monkeypatch):
    """`check` for the GPU. Each call is a tuple of arguments, and one jitted function takes them all."""

    def run(function, *calls, **options):
        compiled = plait.jit(function, strict=True, device=device)
        for arguments in calls:
            for order in ("forward", "reverse"):
                monkeypatch.setenv("PLAIT_SIM_ORDER", order)
                check(compiled, *arguments, **options)
        return compiled

    return run


@pytest.fixture
def small_limits(monkeypatch):
    """Lets small arrays reach what large ones do: loops that stride over the grid, and rows beyond shared memory."""
    from plait.gpu import kernels, loops, mapping, products, scans, scatters

    for module, name, value in [
        (kernels, "MOST_BLOCKS", 2),
        (kernels, "MOST_SUMMING_BLOCKS", 3),
        (kernels, "SHARED_BYTES", 2048),
        (kernels, "SCRATCH_BYTES", 4096),
        (kernels, "FULL_GRID", 256),
        (kernels, "LONG_TRIPS", 8),
        (scans, "SHORTEST_CHUNK", 64),
        (scans, "MOST_CHUNKS", 16),
        (scatters, "SHORTEST_PART", 256),
        (loops, "COLUMN_THREADS", 64),
        (mapping, "LONG_ROW", 256),
        (mapping, "WIDE_STEP", 32),
        (products, "LARGE_TERMS", 1000),
    ]:
        monkeypatch.setattr(module, name, value)
