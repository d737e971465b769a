"""Time single scipy.sparse operations under `jit` beside SciPy, from a thousand to a hundred million stored entries.

python benchmarks/sparse_operations.py [NAME ...] [--largest 1e7] [--json out.json]

Each cell is SciPy's time over plait's. Operands are float64 with 32-bit indices. `a` and `b` are CSR graphs with
power-law degrees, and `mesh` is a five-point stencil. At 1e8 each operand takes over a gigabyte.
"""

import argparse
import functools
import inspect
import json
import math
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from operations import seconds_per_call

import plait
from workloads import matrices

OPERATIONS = {
    "csr_vector": lambda a, x: a @ x,
    "csc_vector": lambda csc, x: csc @ x,
    "coo_vector": lambda coo, x: coo @ x,
    "bsr_vector": lambda bsr, on_mesh: bsr @ on_mesh,
    "dia_vector": lambda dia, on_mesh: dia @ on_mesh,
    "csr_matrix": lambda a, u: a @ u,
    "csc_matrix": lambda csc, u: csc @ u,
    "product": lambda mesh: mesh @ mesh,
    "bsr_product": lambda bsr: bsr @ bsr,
    "add": lambda a, b: a + b,
    "add_transpose": lambda a: a + a.T,
    "add_unsorted": lambda unsorted, b: unsorted + b,
    "bsr_add": lambda bsr: bsr + bsr.T,
    "multiply": lambda a, b: a.multiply(b),
    "scale": lambda a: a * 2,
    "sqrt": lambda a: a.sqrt(),
    "threshold": lambda a: a > 1,
    "times_dense": lambda a, x: a.multiply(x),
    "row_sums": lambda a: a.sum(axis=1),
    "column_sums": lambda a: a.sum(axis=0),
    "row_maxima": lambda a: a.max(axis=1),
    "diagonal": lambda a: a.diagonal(),
    "csr_to_csc": lambda a: a.tocsc(),
    "csr_to_coo": lambda a: a.tocoo(),
    "csr_to_bsr": lambda mesh: mesh.tobsr((2, 2)),
    "coo_to_csr": lambda coo: coo.tocsr(),
    "bsr_to_csr": lambda bsr: bsr.tocsr(),
    "dia_to_csr": lambda dia: dia.tocsr(),
    "sort": lambda unsorted: unsorted.sorted_indices(),
    "triangle": lambda a: sp.triu(a, format="csr"),
    "stack": lambda a, b: sp.hstack([a, b]),
    "row_slice": lambda a: a[5:-5],
    "column_slice": lambda a: a[:, 5:-5],
    "row_pick": lambda a, picks: a[picks],
    "column_pick": lambda a, picks: a[:, picks],
}
DEGREE = 12


def shuffled(rng, matrix):
    """COO in no order."""
    order = rng.permutation(matrix.nnz)
    return sp.coo_array((matrix.data[order], tuple(each[order] for each in matrix.tocoo().coords)), matrix.shape)


def weighted_graph(rng, rows):
    matrix = matrices.graph(rng, rows, DEGREE, directed=True)
    matrix.data = rng.uniform(0.5, 1.5, matrix.nnz)
    return matrix


@functools.lru_cache(maxsize=3)  # more would not fit in memory at the largest size
def operand(name, entries):
    rng, rows = np.random.default_rng(list(name.encode())), entries // (DEGREE - 1)
    side = math.isqrt(entries // (10 if name == "bsr" else 5)) // 2 * 2
    makers = {
        "a": lambda: weighted_graph(rng, rows),
        "b": lambda: weighted_graph(rng, rows),
        "csc": lambda: operand("a", entries).T,
        "coo": lambda: shuffled(rng, operand("a", entries)),
        "unsorted": lambda: operand("a", entries)[:, rng.permutation(rows)],
        "mesh": lambda: matrices.mesh(rng, (side, side)),
        "bsr": lambda: matrices.mesh(rng, (side, side)).tobsr((2, 2)),
        "dia": lambda: operand("mesh", entries).todia(),
        "x": lambda: rng.random(rows),
        "u": lambda: rng.random((rows, 8)),
        "picks": lambda: rng.integers(0, rows, rows // 2),
    }
    return makers[name]()


def fingerprint(result):
    if not sp.issparse(result):
        return np.ravel(result)[:100_000].copy()
    return np.append(fingerprint(result @ np.cos(np.arange(result.shape[-1])) + 100), result.nnz)


def speedup(name, entries, budget):
    function, arguments = OPERATIONS[name], []
    for each in inspect.signature(function).parameters:
        arguments.append(np.ones(arguments[0].shape[1]) if each == "on_mesh" else operand(each, entries))
    compiled = plait.jit(function, strict=True)
    np.testing.assert_allclose(*(fingerprint(each(*arguments)) for each in (compiled, function)), atol=1e-9)
    return seconds_per_call(function, arguments, budget) / seconds_per_call(compiled, arguments, budget)


def measure(names, largest=1e7, budget=0.03):
    """For each name, the speed-up at each power of ten. It prints each figure as it goes."""
    rows = {name: {} for name in names}
    for entries in (10**power for power in range(3, 9) if 10**power <= largest):  # outermost, to reuse operands
        for name in names:
            rows[name][entries] = speedup(name, entries, budget)
            print(f"{name:16}{entries:9.0e}{rows[name][entries]:8.2f}x", flush=True)
    operand.cache_clear()
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--largest", type=float, default=1e7, help="stored entries")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if unknown := [name for name in options.only if name not in OPERATIONS]:
        parser.error(f"unknown operation {unknown[0]!r}; there are: {', '.join(OPERATIONS)}")
    rows = measure(options.only or list(OPERATIONS), options.largest)
    print(f"\n{'entries':16}" + "".join(f"{entries:9.0e}" for entries in next(iter(rows.values()))))
    for name, row in rows.items():
        print(f"{name:16}" + "".join(f"{ratio:8.2f}x" for ratio in row.values()))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
