"""The sparse workloads in JAX, PyTorch and Numba."""

import numpy as np

from ports.adapters import compiled_row_dot, jax_call, loops, raw, threads, to_torch
from workloads.sparse import residual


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

    row_dot = compiled_row_dot()

    @loops(threads(A.nnz) > 1)
    def kernel(ptr, cols, data, x, b, r):
        total = 0.0
        for i in prange(len(b)):
            r[i] = ri = b[i] - row_dot(ptr, cols, data, i, x)
            total += ri * ri
        return r, np.sqrt(total)

    a = raw(A)
    return lambda: kernel(*a, x, b, np.empty_like(b))
