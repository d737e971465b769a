"""Time what plait costs apart from its kernels: a call, a first call, and the import.

python benchmarks/latency.py [WORKLOAD | FAMILY ...] [--repeats 3]

Each figure is a median over the repeats. The caches are temporary, so yours is neither used nor changed.
"""

import argparse
import compileall
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import plait
from workloads import REGISTRY

IMPORT_SCRIPT = """
import time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import plait
print(middle - start, time.perf_counter() - middle)
"""


class FirstCall(NamedTuple):
    seconds: float
    compiles: int
    disk_hits: int


def add(a, b):
    return a + b


def call_seconds(calls=20_000):
    """The best times of `a + b` and of its jitted form. They take turns, so that a slow spell hits both."""
    names = {"a": np.arange(8.0), "b": np.ones(8), "jitted": plait.jit(add, strict=True)}
    timers = [timeit.Timer(statement, globals=names) for statement in ("a + b", "jitted(a, b)")]
    return np.min([[timer.timeit(calls) / calls for timer in timers] for _ in range(7)], axis=0)


def first_calls(names, size):
    results = []
    for name in names:
        arguments, jitted = REGISTRY[name].inputs(size, 0), plait.jit(REGISTRY[name].function, strict=True)
        start = time.perf_counter()
        jitted(*arguments)
        results.append(FirstCall(time.perf_counter() - start, *jitted.cache_info()))
    return results


def in_new_process(cache, function, *arguments):
    os.environ["PLAIT_CACHE_DIR"] = cache
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def cold_and_warm(names, size):
    """First calls in a process with an empty cache, and then in a second process with what that left."""
    with tempfile.TemporaryDirectory() as cache:
        return [in_new_process(cache, first_calls, names, size) for _ in range(2)]


def first_call_columns(names, size):
    alone = [cold_and_warm([name], size) for name in names]
    cold, warm = cold_and_warm(names, size)
    return {
        "empty, alone": [first for (first,), _ in alone],
        "empty, in turn": cold,
        "warm, alone": [second for _, (second,) in alone],
        "warm, in turn": warm,
    }


def report_first_calls(names, size, repeats):
    runs = [first_call_columns(names, size) for _ in range(repeats)]
    # Each column is indexed by workload, then by the fields of `FirstCall`.
    columns = {title: np.median([run[title] for run in runs], axis=0) for title in runs[0]}

    def row(label, cell):
        print(f"{label:20}" + "".join(f"{cell(column):16.0f}" for column in columns.values()))

    print("\nFirst call in ms, by the state of the cache: alone in a new process, or in turn in one process")
    print(" " * 20 + "".join(f"{title:>16}" for title in columns))
    for number, name in enumerate(names):
        row(name, lambda column, number=number: column[number, 0] * 1e3)
    row("median", lambda column: median(column[:, 0]) * 1e3)
    row("compiles", lambda column: column[:, 1].sum())
    row("disk hits", lambda column: column[:, 2].sum())
    return {title: median(column[:, 0]) * 1e3 for title, column in columns.items()}


def import_seconds():
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT]).split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="NAME", help="workloads or families; default: dense")
    parser.add_argument("--size", choices=["small", "large"], default="small", help="default: small")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    groups = {work.family for work in REGISTRY.values()}
    if unknown := [name for name in options.only if name not in REGISTRY and name not in groups]:
        parser.error(f"unknown workload {unknown[0]!r}; there are: {', '.join([*sorted(groups), *REGISTRY])}")
    names = [name for name, work in REGISTRY.items() if {name, work.family} & {*(options.only or ["dense"])}]
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    # As pip does on install. Without bytecode, a first call would also time Python parsing the compiler.
    compileall.compile_dir(plait.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as cache:
        plain, jitted = np.median([in_new_process(cache, call_seconds) for _ in range(options.repeats)], axis=0) * 1e6
    print(f"a + b on 8 elements: NumPy {plain:.2f} us, plait {jitted:.2f} us ({jitted / plain:.2f}x as long)")
    base, extra = np.median([import_seconds() for _ in range(options.repeats)], axis=0) * 1e3
    print(f"import: numpy {base:.0f} ms, then plait {extra:.0f} ms more", flush=True)
    first = report_first_calls(names, options.size, options.repeats)
    if options.json:
        figures = {"import": extra, "first calls": first, "call": {"numpy": plain, "plait": jitted}}
        options.json.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
