"""Single scipy.sparse operations and short expressions under `jit`, against SciPy.

python benchmarks/sparse_operations.py [--rows N] [NAME ...]
"""

import argparse
import inspect
import statistics
import time
import timeit

import numpy as np
import scipy.sparse as sp

import plait
from workloads.matrices import graph, mesh

OPERATIONS = {
    "csr @ vector": lambda a, x: a @ x,
    "csc @ vector": lambda a, x: a.T @ x,
    "coo @ vector": lambda coo, x: coo @ x,
    "bsr @ vector": lambda bsr, x: bsr @ x,
    "dia @ vector": lambda dia, x: dia @ x,
    "csr @ matrix": lambda a, u: a @ u,
    "csc @ matrix": lambda a, u: a.T @ u,
    "product": lambda grid: grid @ grid,
    "gram": lambda grid: grid.T @ grid,
    "product plus": lambda grid: grid @ grid + grid,
    "add": lambda a, b: a + b,
    "add transpose": lambda a: a + a.T,
    "add unsorted": lambda messy, grid: messy + grid,
    "add bsr": lambda bsr: bsr + bsr,
    "multiply": lambda a, b: a.multiply(b),
    "scale": lambda a: a * 2,
    "sqrt": lambda a: a.sqrt(),
    "threshold": lambda a: a > 1,
    "sampled product": lambda a, x: a.multiply(x),
    "row sums": lambda a: a.sum(axis=1),
    "column sums": lambda a: a.sum(axis=0),
    "row maxima": lambda a: a.max(axis=1),
    "diagonal": lambda a: a.diagonal(),
    "tocsc": lambda a: a.tocsc(),
    "tocoo": lambda a: a.tocoo(),
    "coo to csr": lambda coo: coo.tocsr(),
    "dia to csr": lambda dia: dia.tocsr(),
    "bsr to csr": lambda bsr: bsr.tocsr(),
    "triu": lambda a: sp.triu(a, format="csr"),
    "row slice": lambda a: a[5:-5],
    "column slice": lambda a: a[:, 5:-500],
    "row pick": lambda a, picks: a[picks],
    "column pick": lambda a, picks: a[:, picks],
}


def operands(rows):
    rng, side = np.random.default_rng(0), round(rows**0.5 / 2) * 2
    a, b = (graph(rng, side**2, 12, directed=True) for _ in range(2))
    a.data, grid = rng.uniform(0.5, 1.5, a.nnz), mesh(rng, (side, side))
    order = rng.permutation(a.nnz)
    coo = sp.coo_array((a.data, tuple(each[order] for each in a.tocoo().coords)), shape=a.shape)
    dense = {"x": rng.random(side**2), "u": rng.random((side**2, 16)), "picks": rng.integers(0, side**2, rows // 2)}
    return {
        "a": a,
        "b": b,
        "grid": grid,
        "messy": grid @ grid,
        "coo": coo,
        "bsr": grid.tobsr((2, 2)),
        "dia": grid.todia(),
    } | dense


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OPERATIONS))
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    given, ratios = operands(options.rows), []
    print(f"{'milliseconds':18}{'first':>8}{'plait':>10}{'scipy':>10}{'speed-up':>10}")
    for name in options.names:
        function = OPERATIONS[name]
        args = [given[each] for each in inspect.signature(function).parameters]
        compiled, start = plait.jit(function, strict=True), time.process_time()
        compiled(*args)
        first = time.process_time() - start
        ours, theirs = (
            min(timeit.repeat(lambda f=f, args=args: f(*args), number=1, repeat=5)) for f in (compiled, function)
        )
        ratios.append(theirs / ours)
        print(f"{name:18}{first * 1e3:8.0f}{ours * 1e3:10.3f}{theirs * 1e3:10.3f}{ratios[-1]:9.2f}x", flush=True)
    print(f"geomean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
