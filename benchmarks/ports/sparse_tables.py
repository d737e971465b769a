"""Statistics of sparse tables in other tools."""

import numpy as np

from ports.adapters import (
    from_graphblas,
    from_torch,
    jax_call,
    loops,
    major_ids,
    on_pattern,
    raw,
    take,
    threads,
    to_graphblas,
    to_torch,
    torch_entries,
    with_values,
)
from ports.mkl import PLAIN, TRANSPOSED, MklMatrix
from ports.rows import scalar_helpers
from workloads.sparse import (
    gene_moments,
    hessian_product,
    tfidf,
)

f32 = np.float32


# tfidf


@tfidf.port("jax")
def _(X):
    import jax
    import jax.numpy as jnp

    n, m = X.shape

    def f(X):
        idf = jnp.log((1 + n) / (1 + X.col_sums(jnp.ones_like(X.data), m))) + 1
        v = (1 + jnp.log(X.data)) * take(idf, X.cols)
        return v * take(jax.lax.rsqrt(X.row_sums(v * v)), X.rows)

    return on_pattern(X, jax_call(f, X))


@tfidf.port("torch")
def _(X):
    import torch

    n, m = X.shape
    X, rows = to_torch(X, major_ids(X))

    def run():
        idf = torch.log((1 + n) / (1 + torch.bincount(X.col_indices(), minlength=m).double())) + 1
        v = X.values().log().add_(1)
        scratch = idf.index_select(0, X.col_indices())
        v.mul_(scratch)
        squares = with_values(X, torch.mul(v, v, out=scratch)) @ torch.ones_like(idf)
        return from_torch(with_values(X, v.mul_(torch.index_select(squares.rsqrt_(), 0, rows, out=scratch))))

    return run


@tfidf.port("numba-loops")
def _(X):
    from numba import prange

    span, log64 = scalar_helpers().span, scalar_helpers().log64
    T = threads(X.nnz, 5000)

    @loops(T > 1)
    def kernel(ptr, cols, data, m, T, out):
        n = len(ptr) - 1
        df, idf = np.empty((T, m), np.int32), np.empty(m)
        for t in prange(T):
            lo, hi = span(ptr, t, T)
            for j in range(m):
                df[t, j] = 0
            for p in range(ptr[lo], ptr[hi]):
                df[t, cols[p]] += 1
        for t in range(1, T):
            for j in range(m):
                df[0, j] += df[t, j]
        for j in range(m):
            idf[j] = log64((1 + n) / (1 + df[0, j])) + 1
        for block in prange((n + 15) // 16):
            lo, hi = block * 16, min(block * 16 + 16, n)
            for p in range(ptr[lo], ptr[hi]):
                out[p] = 1 + log64(data[p])
            for i in range(lo, hi):
                total = 0.0
                for p in range(ptr[i], ptr[i + 1]):
                    out[p] = v = out[p] * idf[cols[p]]
                    total += v * v
                scale = 1 / np.sqrt(total)
                for p in range(ptr[i], ptr[i + 1]):
                    out[p] *= scale
        return out

    x = raw(X)
    return on_pattern(X, lambda: kernel(*x, X.shape[1], T, np.empty_like(X.data)))


@tfidf.port("graphblas")
def _(X):
    from graphblas import agg, binary, unary

    (X,) = to_graphblas(X)

    def run():
        df = X.reduce_columnwise(agg.count).new(float)
        idf = (unary.log((1 + X.nrows) / (1 + df)) + 1).new()
        T = unary.log(X).new()
        T << T + 1
        T << T @ idf.diag()
        norms = unary.sqrt(binary.times(T & T).new().reduce_rowwise())
        return from_graphblas(((1 / norms).new().diag() @ T).new())

    return run


# gene_moments


@gene_moments.port("jax")
def _(X):
    import jax.numpy as jnp

    n, m = X.shape

    def f(X):
        y = jnp.log1p(X.data * take(1e4 / (X @ jnp.ones(m, f32)), X.rows))
        mean = X.col_sums(y, m) / n
        return mean, (X.col_sums(y * y, m) / n - mean**2) * (n / (n - 1))

    return jax_call(f, X)


@gene_moments.port("torch")
def _(X):
    import torch

    n, m = X.shape
    X, rows, cols = to_torch(X, major_ids(X), X.indices.astype(np.int64))

    def run():
        y = (1e4 / (X @ torch.ones(m))).index_select(0, rows).mul_(X.values()).log1p_()
        mean = torch.zeros(m).scatter_add_(0, cols, y) / n
        squares = torch.zeros(m).scatter_add_(0, cols, y.square_()) / n
        return mean.numpy(), ((squares - mean**2) * (n / (n - 1))).numpy()

    return run


@gene_moments.port("numba-loops")
def _(X):
    from numba import prange

    span, log32 = scalar_helpers().span, scalar_helpers().log32
    T = threads(X.nnz, 10_000)

    @loops(T > 1)
    def kernel(ptr, cols, data, m, sums):
        n, T = len(ptr) - 1, len(sums)
        for t in prange(T):
            lo, hi = span(ptr, t, T)
            y = np.empty(m, f32)
            for i in range(lo, hi):
                counts, genes = data[ptr[i] : ptr[i + 1]], cols[ptr[i] : ptr[i + 1]]
                total = f32(0)
                for p in range(len(counts)):
                    total += counts[p]
                scale = f32(1e4) / total
                for p in range(len(counts)):
                    y[p] = log32(f32(1) + scale * counts[p])
                for p in range(len(counts)):
                    j, v = np.uint64(2) * genes[p], y[p]
                    sums[t, j] += v
                    sums[t, j + np.uint64(1)] += v * v
        for t in range(1, T):
            for j in range(2 * m):
                sums[0, j] += sums[t, j]
        mean, variance = np.empty(m, f32), np.empty(m, f32)
        for j in range(m):
            mean[j] = sums[0, 2 * j] / f32(n)
            variance[j] = (sums[0, 2 * j + 1] / f32(n) - mean[j] * mean[j]) * f32(n / (n - 1))
        return mean, variance

    x, m = raw(X), X.shape[1]
    return lambda: kernel(*x, m, np.zeros((T, 2 * m), f32))


@gene_moments.port("graphblas")
def _(X):
    from graphblas import binary, unary

    n = X.shape[0]
    (X,) = to_graphblas(X)

    def run():
        Y = ((1e4 / X.reduce_rowwise().new()).new(f32).diag() @ X).new()
        Y << unary.log1p(Y)
        mean = Y.reduce_columnwise().new().to_dense(0) / n
        squares = binary.times(Y & Y).new().reduce_columnwise().new().to_dense(0) / n
        return mean, (squares - mean**2) * (n / (n - 1))

    return run


# hessian_product


@hessian_product.port("jax")
def _(*args):
    return jax_call(lambda A, w, x: A.col_sums(A.data * take(w * (A @ x), A.rows), len(x)), *args)


@hessian_product.port("torch")
def _(A, w, x):
    """A.t() @ y would convert the matrix in every call, which takes many times as long as this scatter."""
    import torch

    (data, rows, cols), (A, w, x) = torch_entries(A), to_torch(A, w, x)

    @torch.compile(dynamic=False, options={"cpp.threads": 1})  # with more threads it adds atomically
    def scatter(y, data, rows, cols):
        return torch.zeros_like(x).index_put_((cols,), y[rows] * data, accumulate=True)

    if len(data) > 1_000_000:
        return lambda: scatter(w * (A @ x), data, rows, cols).numpy()
    wide = cols.long()  # on small inputs, the compiled function's guards cost more than it saves
    return lambda: torch.zeros_like(x).scatter_add_(0, wide, (w * (A @ x)).index_select(0, rows).mul_(data)).numpy()


@hessian_product.port("numba-loops")
def _(A, w, x):
    from numba import prange

    span, row_dot = scalar_helpers().span, scalar_helpers().row_dot
    T = threads(A.nnz)

    @loops(T > 1)
    def kernel(ptr, cols, data, w, x, y):
        T = len(y)
        for t in prange(T):
            lo, hi = span(ptr, t, T)
            for i in range(lo, hi):
                s = w[i] * row_dot(ptr, cols, data, i, x)
                for p in range(ptr[i], ptr[i + 1]):
                    y[t, cols[p]] += s * data[p]
        for t in range(1, T):
            for j in range(len(x)):
                y[0, j] += y[t, j]
        return y[0]

    a = raw(A)
    return lambda: kernel(*a, w, x, np.zeros((T, len(x))))


@hessian_product.port("mkl")
def _(A, w, x):
    A = MklMatrix.of(A).optimised(PLAIN)  # a hint for the transposed product would let MKL transpose untimed
    return lambda: A.times(w * A.times(x), op=TRANSPOSED)


@hessian_product.port("graphblas")
def _(*args):
    A, w, x = to_graphblas(*args)
    return lambda: from_graphblas((A.T @ w.ewise_mult((A @ x).new()).new()).new(), 0)
