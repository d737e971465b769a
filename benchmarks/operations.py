"""Time single operations under `jit` beside NumPy, from a thousand to a hundred million elements.

python benchmarks/operations.py [NAME ...] [--largest 1e8] [--json out.json]

One operation leaves nothing to fuse, so this shows what plait's own loops and its call cost are worth. Each cell is
NumPy's time over plait's. The largest size needs about 2 GB.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np

import plait

SETTLE_SECONDS = 0.12  # OpenBLAS's threads spin for 100 ms after a call
MOST_TERMS = 4e10  # of a matrix product


def vector(rng, size):
    return rng.random(size, dtype=np.float32)


def vectors(rng, size):
    return vector(rng, size), vector(rng, size)


def matrix(rng, size, columns=None):
    columns = columns or math.isqrt(size)
    return vector(rng, size // columns * columns).reshape(-1, columns)


def lookup(rng, size):
    return vector(rng, size), rng.integers(0, size, size, dtype=np.int32)


OPERATIONS = {
    "copy": (lambda x: x.copy(), vector),
    "add": (lambda x, y: x + y, vectors),
    "exp": (lambda x: np.exp(x), vector),
    "astype": (lambda x: x.astype(np.int32), vector),
    "sum": (lambda x: x.sum(), vector),
    "max": (lambda x: x.max(), vector),
    "argmax": (lambda x: x.argmax(), vector),
    "cumsum": (lambda x: x.cumsum(), vector),
    "dot": (lambda x, y: x @ y, vectors),
    "row_sums": (lambda x: x.sum(axis=1), matrix),
    "column_sums": (lambda x: x.sum(axis=0), matrix),
    "row_argmax": (lambda x: x.argmax(axis=1), matrix),
    "transpose": (lambda x: x.T.copy(), matrix),
    "concatenate": (lambda x, y: np.concatenate([x, y]), vectors),
    "gather": (lambda x, i: x[i], lookup),
    "compress": (lambda x, mask: x[mask], lambda rng, n: (vector(rng, n), vector(rng, n) < 0.5)),
    "bincount": (lambda i: np.bincount(i), lambda rng, n: rng.integers(0, 100, n, dtype=np.int32)),
    "matrix_vector": (lambda a, x: a @ x, lambda rng, n: (matrix(rng, n), vector(rng, math.isqrt(n)))),
    "vector_matrix": (lambda a, x: x @ a, lambda rng, n: (a := matrix(rng, n), vector(rng, len(a)))),
    "tall_product": (lambda a, b: a @ b, lambda rng, n: (matrix(rng, n, 16), matrix(rng, 256))),
    "matrix_product": (lambda a, b: a @ b, lambda rng, n: (matrix(rng, math.isqrt(n) ** 2),) * 2),
}


def seconds_per_call(function, arguments, budget):
    """The best of several batches, each long enough for the clock."""
    best, calls, end = math.inf, 1, time.perf_counter() + budget
    for batch in range(10_000):
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        now = time.perf_counter()
        best = min(best, (now - start) / calls)
        if now > end and batch:
            break
        calls = max(1, int(1e-4 / best))
    return best


def speedup(name, size, budget):
    function, make = OPERATIONS[name]
    if name == "matrix_product" and size**1.5 > MOST_TERMS:
        return None
    arguments = make(np.random.default_rng(0), size)
    arguments = arguments if isinstance(arguments, tuple) else (arguments,)
    compiled = plait.jit(function, strict=True)
    got, want = (np.ravel(each(*arguments))[:100_000].copy() for each in (compiled, function))
    np.testing.assert_allclose(got, want, rtol=2e-2 if name == "dot" else 1e-3)  # BLAS's long float32 sums drift
    theirs = seconds_per_call(function, arguments, budget)
    if name in ("dot", "matrix_vector", "vector_matrix", "tall_product", "matrix_product"):
        time.sleep(SETTLE_SECONDS)
    return theirs / seconds_per_call(compiled, arguments, budget)


def measure(names, largest=1e8, budget=0.03):
    """For each name, the speed-up at each power of ten. It prints a row as it goes."""
    sizes, rows = [10**power for power in range(3, 9) if 10**power <= largest], {}
    print(f"{'elements':16}" + "".join(f"{size:9.0e}" for size in sizes))
    for name in names:
        rows[name] = {size: ratio for size in sizes if (ratio := speedup(name, size, budget))}
        print(f"{name:16}" + "".join(f"{ratio:8.2f}x" for ratio in rows[name].values()), flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--largest", type=float, default=1e8, help="elements")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if unknown := [name for name in options.only if name not in OPERATIONS]:
        parser.error(f"unknown operation {unknown[0]!r}; there are: {', '.join(OPERATIONS)}")
    rows = measure(options.only or list(OPERATIONS), options.largest)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
