"""Time and peak memory at the large size and at ten times its work, beside NumPy's. Linux only.

python benchmarks/scaling.py [NAME_OR_FAMILY ...] [--json out.json]
"""

import argparse
import concurrent.futures
import ctypes
import json
import multiprocessing
import re
import time
from pathlib import Path

import numpy as np

import plait
from workloads.registry import REGISTRY

FAMILIES = ("dense", "small", "sparse", "solver")
# The power of its size parameter with which a workload's work grows, where that is not 1.
POWERS = dict.fromkeys(["heat_step", "pixel_shuffle", "photo_filter", "nbody", "vertex_normals", "heat_steps"], 2)
POWERS |= dict.fromkeys(["neo_hookean", "residual", "galerkin", "conjugate_gradients"], 3)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def cost(name, growth, *, compiled):
    """Milliseconds for a call, and the most megabytes that calls added to the process, its pool included."""
    workload = REGISTRY[name]
    function = plait.jit(workload.function) if compiled else workload.function
    function(*workload.inputs("small", 0))  # so that loading the compiler is not counted
    size = round(workload.sizes["large"] * growth ** (1 / POWERS.get(name, 1)))
    size += (workload.sizes["large"] - size) % 3  # multigrid coarsens by three
    arguments, times = workload.make(np.random.default_rng(0), size), []
    ctypes.CDLL(None).malloc_trim(0)  # or calls would reuse, unseen, what making the inputs has freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    for _ in range(3 if compiled else 1):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3, megabytes("VmHWM") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=FAMILIES)
    parser.add_argument("--json", type=Path)
    options, results = parser.parse_args(), {}
    wanted = set(options.names)
    print(f"{'':22}{'plait ms':>10}{'grew':>8}{'NumPy grew':>12}{'plait MB':>10}{'NumPy MB':>10}")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for name in (name for name, workload in REGISTRY.items() if wanted & {name, workload.family}):
            (ours, _), (ours_later, our_peak), (theirs, _), (theirs_later, their_peak) = (
                fresh.submit(cost, name, growth, compiled=compiled).result()
                for compiled in (True, False)
                for growth in (1, 10)
            )
            grown = f"{ours_later / ours:7.1f}x{theirs_later / theirs:11.1f}x"
            print(f"{name:22}{ours_later:10.1f}{grown}{our_peak:10.0f}{their_peak:10.0f}", flush=True)
            results[name] = {"plait": [ours_later / ours, our_peak], "numpy": [theirs_later / theirs, their_peak]}
    if options.json:
        options.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
