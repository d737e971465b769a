"""Sparse times dense in other tools. PyTorch mostly runs eagerly: torch.compile on the values gained nothing."""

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
    with_values,
)
from ports.mkl import MklMatrix, mkl_dot, mkl_sgemm
from ports.rows import row_helpers, scalar_helpers
from workloads.sparse import (
    gcn_layer,
    graph_attention,
    residual,
    sddmm,
)

f32 = np.float32


# residual


@residual.port("jax")
def _(*args):
    import jax.numpy as jnp

    def f(A, x, b):
        r = b - A @ x
        return r, jnp.linalg.norm(r)

    return jax_call(f, *args)


@residual.port("torch")
def _(*args):
    import torch

    A, x, b = to_torch(*args)

    def run():
        r = torch.addmv(b, A, x, alpha=-1)
        return r.numpy(), torch.linalg.vector_norm(r).item()

    return run


@residual.port("numba-loops")
def _(A, x, b):
    from numba import prange

    row_dot = scalar_helpers().row_dot

    @loops(threads(A.nnz) > 1)
    def kernel(ptr, cols, data, x, b, r):
        total = 0.0
        for i in prange(len(b)):
            r[i] = ri = b[i] - row_dot(ptr, cols, data, i, x)
            total += ri * ri
        return r, np.sqrt(total)

    a = raw(A)
    return lambda: kernel(*a, x, b, np.empty_like(b))


@residual.port("mkl")
def _(A, x, b):
    A = MklMatrix.of(A).optimised()

    def run():
        r = A.times(x, b.copy(), alpha=-1, beta=1)
        return r, mkl_dot(r, r) ** 0.5

    return run


@residual.port("graphblas")
def _(*args):
    A, x, b = to_graphblas(*args)

    def run():
        r = (b - (A @ x).new()).new()
        return from_graphblas(r, 0), r.inner(r).new().value ** 0.5

    return run


# gcn_layer. The ports scale the dense rows instead of the matrix, as graph libraries do.


@gcn_layer.port("jax")
def _(*args):
    import jax

    def f(A, X, W, bias):
        d = jax.lax.rsqrt(A.row_sums(A.data) + 1)[:, None]
        Z = d * (X @ W)
        return jax.nn.relu(d * (A @ Z + Z) + bias)

    return jax_call(f, *args)


@gcn_layer.port("torch")
def _(*args):
    import torch

    A, X, W, bias = to_torch(*args)

    def run():
        d = (A @ torch.ones(len(X))).add_(1).rsqrt_()[:, None]
        Z = (X @ W).mul_(d)
        return torch.addmm(Z, A, Z).mul_(d).add_(bias).relu_().numpy()

    return run


@gcn_layer.port("numba-loops")
def _(A, X, W, bias):
    from numba import prange

    k = W.shape[1]
    zero, load, store, fma, _ = row_helpers(k)

    @loops(threads(A.nnz * k) > 1)
    def kernel(ptr, cols, data, X, W, bias, Z, out):
        n = len(X)
        d = np.empty(n, f32)
        for pair in prange((n + 1) // 2):  # two rows of X @ W at a time fill the registers
            first, second = 2 * np.int64(pair), min(2 * np.int64(pair) + 1, n - 1)
            for i in range(first, second + 1):
                degree = f32(1)
                for p in range(ptr[i], ptr[i + 1]):
                    degree += data[p]
                d[i] = f32(1) / np.sqrt(degree)
            y, z = zero(), zero()
            for c in range(len(W)):
                y, z = fma(X[first, c], load(W, c), y), fma(X[second, c], load(W, c), z)
            store(Z, first, fma(d[first], y, zero()))
            store(Z, second, fma(d[second], z, zero()))
        for i in prange(n):
            acc = load(Z, i)
            for p in range(ptr[i], ptr[i + 1]):
                acc = fma(data[p], load(Z, cols[p]), acc)
            store(out, i, fma(d[i], acc, load(bias, 0)))
            for c in range(k):
                out[i, c] = max(out[i, c], f32(0))
        return out

    a, shape = raw(A), (len(X), k)
    return lambda: kernel(*a, X, W, bias, np.empty(shape, f32), np.empty(shape, f32))


@gcn_layer.port("mkl")
def _(A, X, W, bias):
    A = MklMatrix.of(A)

    def run():
        d = 1 / np.sqrt(A.times(np.ones(len(X), f32)) + 1)[:, None]
        Z = mkl_sgemm(X, W)
        Z *= d
        out = A.times(Z, Z.copy(), beta=1)
        out *= d
        out += bias
        return np.maximum(out, 0, out=out)

    return run


# sddmm


@sddmm.port("jax")
def _(A, U, V):
    def f(A, U, V):
        return A.data * (take(U, A.rows) * take(V, A.cols)).sum(axis=1)

    return on_pattern(A, jax_call(f, A, U, V, ynn=False))


@sddmm.port("torch")
def _(*args):
    import torch

    A, U, V = to_torch(*args)

    def run():
        S = torch.sparse.sampled_addmm(A, U, V.T, beta=0)
        S.values().mul_(A.values())
        return from_torch(S)

    return run


@sddmm.port("numba-loops")
def _(A, U, V):
    from numba import prange

    _, load, _, _, dot = row_helpers(U.shape[1])

    @loops(threads(A.nnz * U.shape[1]) > 1)
    def kernel(ptr, cols, data, U, V, out):
        for i in prange(len(U)):
            u = load(U, i)
            for p in range(ptr[i], ptr[i + 1]):
                out[p] = data[p] * dot(u, load(V, cols[p]))
        return out

    a = raw(A)
    return on_pattern(A, lambda: kernel(*a, U, V, np.empty_like(A.data)))


@sddmm.port("graphblas")
def _(*args):
    A, U, V = to_graphblas(*args)
    return lambda: from_graphblas((U @ V.T).new(mask=A.S).ewise_mult(A).new())


# graph_attention


@graph_attention.port("jax")
def _(*args):
    import jax
    import jax.numpy as jnp

    def f(A, H, a_self, a_other):
        e = jax.nn.leaky_relu(take(H @ a_self, A.rows) + take(H @ a_other, A.cols), 0.2)
        top = jax.ops.segment_max(e, A.rows, len(H), indices_are_sorted=True, mode="promise_in_bounds")
        e = jnp.exp(e - take(top, A.rows))
        return (A.with_values(e) @ H) / A.row_sums(e)[:, None]

    return jax_call(f, *args)


@graph_attention.port("torch")
def _(A, *dense):
    import torch

    A, rows, H, a_self, a_other = to_torch(A, major_ids(A), *dense)

    def run():
        e = (H @ a_self).index_select(0, rows).add_((H @ a_other).index_select(0, A.col_indices()))
        torch.nn.functional.leaky_relu_(e, 0.2)
        top = torch.segment_reduce(e, "max", offsets=A.crow_indices(), unsafe=True)
        E = with_values(A, e.sub_(top.index_select(0, rows)).exp_())
        return (E @ H).div_((E @ torch.ones(len(H)))[:, None]).numpy()

    return run


@graph_attention.port("numba-loops")
def _(A, H, a_self, a_other):
    from numba import prange

    zero, load, store, fma, dot = row_helpers(H.shape[1])
    exp32 = scalar_helpers().exp32

    @loops(threads(A.nnz * H.shape[1]) > 1)
    def kernel(ptr, cols, H, a_self, a_other, e, out):
        n = len(H)
        other = np.empty(n, f32)
        for i in prange(n):
            other[i] = dot(load(H, i), load(a_other, 0))
        for block in prange((n + 63) // 64):  # rows are short, so exp runs over many at once
            lo, hi = block * 64, min(block * 64 + 64, n)
            for i in range(lo, hi):
                own, top = dot(load(H, i), load(a_self, 0)), f32(-1e30)
                for p in range(ptr[i], ptr[i + 1]):
                    s = own + other[cols[p]]
                    e[p] = s = max(s, f32(0.2) * s)
                    top = max(top, s)
                for p in range(ptr[i], ptr[i + 1]):
                    e[p] -= top
            for p in range(ptr[lo], ptr[hi]):
                e[p] = exp32(e[p])
            for i in range(lo, hi):
                acc, total = zero(), f32(0)
                for p in range(ptr[i], ptr[i + 1]):
                    acc = fma(e[p], load(H, cols[p]), acc)
                    total += e[p]
                store(out, i, fma(f32(1) / total, acc, zero()))
        return out

    ptr, cols, data = raw(A)
    return lambda: kernel(ptr, cols, H, a_self, a_other, np.empty_like(data), np.empty_like(H))
