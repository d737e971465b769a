"""Sparse inputs with the structure of real ones: canonical, with int32 indices."""

import itertools

import numpy as np
import scipy.sparse as sp


def counted(rows, cols, shape, dtype):
    """How often each (row, col) pair occurs."""
    keys = np.sort(rows.astype(np.int64) * shape[1] + cols)
    first = np.flatnonzero(np.diff(keys, prepend=-1))
    counts = np.diff(first, append=len(keys)).astype(dtype)
    keys = keys[first]
    indptr = np.searchsorted(keys, np.arange(shape[0] + 1) * shape[1])
    return sp.csr_array((counts, (keys % shape[1]).astype(np.int32), indptr.astype(np.int32)), shape=shape)


def graph(rng, n, degree, dtype=np.float64, *, directed=False):
    """A 0/1 adjacency matrix with power-law degrees. Half of the edges stay near, and close triangles."""
    m = n * degree // (1 if directed else 2)
    src, dst = (rng.permutation(n)[(n * rng.random(m) ** 2.5).astype(np.int64)] for _ in range(2))
    near = m // 2
    src[:near] = rng.integers(0, n, near)
    dst[:near] = (src[:near] + rng.integers(-2 * degree, 2 * degree + 1, near)) % n
    keep = src != dst
    if directed:
        keep &= (rng.random(n) > 0.05)[src]  # some nodes link nowhere
    src, dst = src[keep], dst[keep]
    if not directed:
        src, dst = np.r_[src, dst], np.r_[dst, src]
    A = counted(src, dst, (n, n), dtype)
    A.data[:] = 1
    return A


def mesh(rng, shape, *, corners=False, shift=0.01):
    """Diffusion with varying coefficients on a grid: symmetric and positive definite.

    The stencil has 5 or 7 points, or with `corners` 9 or 27, as bi- and trilinear elements give.
    """
    steps = [s for s in itertools.product((-1, 0, 1), repeat=len(shape)) if corners or np.abs(s).sum() <= 1]
    n = int(np.prod(shape))
    ids = np.pad(np.arange(n, dtype=np.int32).reshape(shape), 1, constant_values=-1)
    cols = np.stack([ids[tuple(slice(1 + d, 1 + d + k) for d, k in zip(s, shape))].ravel() for s in steps], axis=1)
    inside = cols >= 0
    k = rng.uniform(0.5, 1.5, n)
    values = k[cols]
    values *= -k[:, None]
    values[:, len(steps) // 2] = 0
    values[:, len(steps) // 2] = shift - values.sum(axis=1)
    indptr = np.r_[0, inside.sum(axis=1).cumsum()].astype(np.int32)
    return sp.csr_array((values[inside], cols[inside], indptr), shape=(n, n))
