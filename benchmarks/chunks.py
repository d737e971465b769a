"""Time jitted functions on Dask arrays against plain Dask, on two worker processes on loopback.

python benchmarks/chunks.py [--repeats 5]

The inputs are in the workers' memory, in ragged chunks. A run builds the graph and computes every result on the
workers. Each figure is the best of the repeats, after one run that compiles and is checked against NumPy or SciPy.
"""

import argparse
import time

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import Client, LocalCluster, wait

import plait
from workloads import REGISTRY

SHARES = np.array([9, 14, 6, 17, 11, 20, 8, 15]) / 100


def gene_moments(counts):
    """Scale each cell to 10,000 counts, take log1p, and give each gene's mean and variance."""
    cells = counts.shape[0]
    scaled = counts.multiply(1e4 / counts.sum(axis=1)[:, None]).tocsr().log1p()
    mean = scaled.mean(axis=0)
    return mean, (scaled.power(2).mean(axis=0) - mean**2) * (cells / (cells - 1))


def gene_moments_by_hand(counts):
    """Dask's arrays lack SciPy's methods, so without plait the function has to be rewritten."""

    def sums(block):
        scaled = block.multiply(1e4 / block.sum(axis=1)[:, None]).tocsr().log1p()
        return np.stack([scaled.sum(axis=0), scaled.power(2).sum(axis=0)])[None]

    cells, genes = counts.shape
    parts = counts.map_blocks(sums, new_axis=1, chunks=(1, 2, genes), meta=np.empty((0, 0, 0), counts.dtype))
    mean, squares = parts.sum(axis=0) / cells
    return mean, (squares - mean**2) * (cells / (cells - 1))


def cell_counts(random, cells=12_000, genes=20_000, stored=1000):
    columns = np.cumsum(
        random.integers(1, genes // stored + 1, (cells, stored), dtype=np.int32), axis=1, dtype=np.int32
    )
    values = random.integers(1, 20, cells * stored).astype(np.float32)
    pointers = np.arange(cells + 1, dtype=np.int32) * stored
    return sp.csr_array((values, columns.ravel() - 1, pointers), shape=(cells, genes))


def on_workers(client, array):
    ends = np.round(np.cumsum(SHARES) * array.shape[0]).astype(int)
    blocks = [array[start:end] for start, end in zip([0, *ends], ends)]
    futures = client.scatter(blocks, hash=False)
    return da.concatenate(
        [da.from_delayed(f, block.shape, meta=block[:0, :0]) for f, block in zip(futures, blocks)]
    ).persist()


def seconds(function, array):
    start = time.perf_counter()
    wait(results := dask.persist(*function(array)))
    elapsed = time.perf_counter() - start
    del results
    time.sleep(0.2)  # until the scheduler has forgotten them, or the next run would reuse them
    return elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, random = parser.parse_args().repeats, np.random.default_rng(0)
    standardise = REGISTRY["standardise"].function
    races = [
        (standardise, standardise, random.standard_t(5, (800_000, 53)), 1e-9),
        (gene_moments, gene_moments_by_hand, cell_counts(random), 1e-3),
    ]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        for function, plain, whole, tolerance in races:
            array, rivals, expected = on_workers(client, whole), (plain, plait.jit(function)), function(whole)
            for rival in rivals:
                for got, want in zip(dask.compute(*rival(array)), expected):
                    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 100)
            time.sleep(0.2)
            slow, fast = np.min([[seconds(rival, array) for rival in rivals] for _ in range(repeats)], axis=0) * 1e3
            print(
                f"{function.__name__:14}Dask {slow:5.0f} ms, with plait {fast:5.0f} ms: {slow / fast:.1f}x", flush=True
            )


if __name__ == "__main__":
    main()
