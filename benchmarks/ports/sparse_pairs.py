"""Sparse with sparse in other tools. JAX has no product: it takes nnz(A) * nnz(B) memory."""

import numpy as np

from ports.adapters import (
    from_graphblas,
    from_torch,
    jax_call,
    lazy_csr,
    loops,
    major_ids,
    on_pattern,
    raw,
    threads,
    to_graphblas,
    to_torch,
    unsorted_times,
)
from ports.mkl import MklMatrix
from ports.rows import scalar_helpers
from workloads.sparse import (
    add_multiply,
    galerkin,
    triangle_count,
)

f32 = np.float32


# add_multiply


@add_multiply.port("jax")
def _(A, B, C):
    """Shapes are static, so the result has C's pattern, with explicit zeros."""
    import jax.numpy as jnp

    width = C.shape[1]

    def f(A, B, C):
        def keys(M):
            return M.rows.astype(jnp.int64) * width + M.cols

        def at_c(M):
            p = jnp.searchsorted(keys(M), keys(C))
            return jnp.where(keys(M)[p] == keys(C), M.data[p], 0)

        return (at_c(A) + at_c(B)) * C.data

    return on_pattern(C, jax_call(f, A, B, C))


@add_multiply.port("torch")
def _(*args):
    A, B, C = to_torch(*args)
    return lambda: from_torch((A + B) * C)


@add_multiply.port("numba-loops")
def _(A, B, C):
    """A dense row as workspace, which has none of the unpredictable branches of a merge."""
    from numba import prange

    span, close_gaps = scalar_helpers().span, scalar_helpers().close_gaps
    T = threads(A.nnz + B.nnz + C.nnz, 10_000)

    @loops(T > 1)
    def kernel(ap, aj, ax, bp, bj, bx, cp, cj, cx, width, T, ptr, cols, data):
        parts = np.empty((T, 4), np.int64)
        for t in prange(T):
            lo, hi = span(cp, t, T)
            w, q = np.zeros(width), np.uint64(cp[lo])
            for i in range(lo, hi):
                for p in range(ap[i], ap[i + 1]):
                    w[aj[p]] = ax[p]
                for p in range(bp[i], bp[i + 1]):
                    w[bj[p]] += bx[p]
                for p in range(cp[i], cp[i + 1]):
                    v = w[cj[p]] * cx[p]
                    cols[q], data[q] = cj[p], v
                    q += np.uint64(v != 0)
                for p in range(ap[i], ap[i + 1]):
                    w[aj[p]] = 0
                for p in range(bp[i], bp[i + 1]):
                    w[bj[p]] = 0
                ptr[i + 1] = q
            parts[t, 0], parts[t, 1], parts[t, 2], parts[t, 3] = lo, hi, cp[lo], q
        close_gaps(parts, ptr, cols, data)
        return data, cols, ptr

    a, b, c = raw(A), raw(B), raw(C)
    return lambda: lazy_csr(*kernel(*a, *b, *c, C.shape[1], T, *map(np.empty_like, c)), C.shape)


@add_multiply.port("graphblas")
def _(*args):
    A, B, C = to_graphblas(*args)
    return lambda: from_graphblas(A.ewise_add(B).new().ewise_mult(C).new())


# galerkin


@galerkin.port("torch")
def _(*args):
    R, A, P = to_torch(*args)
    return lambda: from_torch(R @ A @ P)


@galerkin.port("numba-loops")
def _(R, A, P):
    """A row of R @ A is multiplied by P at once and never stored. Like SciPy's, the result is unsorted."""
    from numba import prange

    span, close_gaps = scalar_helpers().span, scalar_helpers().close_gaps
    T = threads(A.nnz, 5000)

    @loops(T > 1)
    def kernel(rp, rj, rx, ap, aj, ax, pp, pj, px, width, T, ptr, cols, data):
        parts, n, room = np.empty((T, 4), np.int64), len(pp), len(cols) // T
        for t in prange(T):
            lo, hi = span(rp, t, T)
            seen1, w1, found1 = np.full(n, -1, np.int32), np.zeros(n), np.empty(n, np.uint32)
            seen2, w2 = np.full(width, -1, np.int32), np.zeros(width)
            start = np.int64(t) * room
            q = np.uint64(start)
            for i in range(lo, hi):
                if np.int64(q) + width >= start + room:
                    hi = -1
                    break
                count, first = np.uint64(0), q
                for p in range(rp[i], rp[i + 1]):
                    k, scale = rj[p], rx[p]
                    for r in range(ap[k], ap[k + 1]):
                        j = found1[count] = aj[r]
                        w1[j] += scale * ax[r]
                        count += np.uint64(seen1[j] != i)
                        seen1[j] = i
                for p in range(count):
                    k = found1[p]
                    scale, w1[k] = w1[k], 0
                    for r in range(pp[k], pp[k + 1]):
                        j = pj[r]
                        w2[j] += scale * px[r]
                        if seen2[j] != i:
                            seen2[j], cols[q] = i, j
                            q += np.uint64(1)
                for p in range(first, q):
                    data[p], w2[cols[p]] = w2[cols[p]], 0
                ptr[i + 1] = q
            parts[t, 0], parts[t, 1], parts[t, 2], parts[t, 3] = lo, hi, start, q
        for t in range(T):
            if parts[t, 1] < 0:
                return False
        close_gaps(parts, ptr, cols, data)
        return True

    inputs, shape = (*raw(R), *raw(A), *raw(P)), (R.shape[0], P.shape[1])

    def run(room=A.nnz // 2):
        ptr, cols, data = np.empty(shape[0] + 1, np.uint32), np.empty(room, np.uint32), np.empty(room)
        return lazy_csr(data, cols, ptr, shape) if kernel(*inputs, shape[1], T, ptr, cols, data) else run(2 * room)

    return run


@galerkin.port("mkl")
def _(*args):
    R, A, P = map(MklMatrix.of, args)
    return lambda: R @ A @ P


@galerkin.port("graphblas")
def _(*args):
    R, A, P = to_graphblas(*args)
    return lambda: from_graphblas(((R @ A).new() @ P).new())


# triangle_count


@triangle_count.port("torch")
def _(A):
    import torch

    A, rows = to_torch(A, major_ids(A))

    def run():
        keep = A.col_indices() < rows
        indptr = torch.nn.functional.pad(keep.cumsum(0, dtype=torch.int32), (1, 0))[A.crow_indices()]
        L = torch.sparse_csr_tensor(indptr, A.col_indices()[keep], A.values()[keep], A.shape, check_invariants=False)
        return unsorted_times(L @ L, L).values().sum().item()

    return run


@triangle_count.port("numba-loops")
def _(A):
    from numba import prange

    T = threads(A.nnz, 2000)

    @loops(T > 1)
    def kernel(ptr, cols, data, T):
        n = len(ptr) - 1
        end = np.empty(n, np.uint32)
        for i in prange(n):
            p = np.uint64(ptr[i])
            while p < ptr[i + 1] and cols[p] < i:
                p += np.uint64(1)
            end[i] = p
        total = 0.0
        for t in prange(T):
            w = np.zeros(n)
            for i in range(np.int64(t), n, T):  # later rows cost more, so deal them out in turn
                for p in range(ptr[i], end[i]):
                    w[cols[p]] = data[p]
                for p in range(ptr[i], end[i]):
                    k, paths = cols[p], 0.0
                    for q in range(ptr[k], end[k]):
                        paths += data[q] * w[cols[q]]
                    total += data[p] * paths
                for p in range(ptr[i], end[i]):
                    w[cols[p]] = 0
        return total

    a = raw(A)
    return lambda: kernel(*a, T)


@triangle_count.port("graphblas")
def _(A):
    (A,) = to_graphblas(A)

    def run():
        L = A.select("tril", -1).new()
        return (L @ L).new(mask=L.S).ewise_mult(L).reduce_scalar().new().value

    return run
