"""Converts sparse inputs for each peer.

A port may convert a matrix to the peer's own form untimed (row ids or padded rows for JAX, an optimised
handle for MKL). It may not transpose it, or compute any part of the answer, untimed.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp


class Lazy:
    """A result that the runner converts outside the timing."""

    def __init__(self, convert, *parts):
        self.to_host = lambda: convert(*parts)


def lazy_csr(data, indices, indptr, shape):
    def convert():
        values, cols, ptr = (np.array(a) for a in (data, indices, indptr))
        return sp.csr_array((values[: ptr[-1]], cols[: ptr[-1]].astype(np.int32), ptr.astype(np.int32)), shape=shape)

    return Lazy(convert)


def major_ids(A):
    return np.repeat(np.arange(len(A.indptr) - 1, dtype=np.int32), np.diff(A.indptr))


# JAX


class JaxMatrix(NamedTuple):
    """Compressed rows, with each entry's row beside them. A CSC matrix arrives as its transpose."""

    data: Any
    rows: Any
    cols: Any
    indptr: Any
    slabs: Any  # (data, cols) padded to one length and stored by position (ELL), if the rows are about alike

    def row_sums(self, values):
        import jax

        return jax.ops.segment_sum(
            values, self.rows, len(self.indptr) - 1, indices_are_sorted=True, mode="promise_in_bounds"
        )

    def col_sums(self, values, width):
        import jax

        return jax.ops.segment_sum(values, self.cols, width, mode="promise_in_bounds")

    def with_values(self, data):
        return self._replace(data=data, slabs=None)

    def __matmul__(self, x):
        """BCSR has a threaded kernel for a dense matrix, but is the slowest way for a vector."""
        from jax.experimental.sparse import BCSR

        if x.ndim == 1 and self.slabs:
            return sum(data * take(x, cols) for data, cols in zip(*self.slabs))
        if x.ndim == 1:
            return self.row_sums(self.data * take(x, self.cols))
        shape = (len(self.indptr) - 1, len(x))
        return BCSR((self.data, self.cols, self.indptr), shape=shape, indices_sorted=True, unique_indices=True) @ x


def take(x, ids):
    return x.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)


def slabs(A):
    lengths = np.diff(A.indptr)
    if lengths.max() > 1.5 * lengths.mean():
        return None
    stored = np.arange(lengths.max()) < lengths[:, None]
    data, cols = np.zeros(stored.shape, A.dtype), np.zeros(stored.shape, np.int32)
    data[stored], cols[stored] = A.data, A.indices
    return data.T.copy(), cols.T.copy()


def jax_call(function, *args, ynn=True):
    """With `ynn` off, XLA keeps dense sums and products to itself, and so can fuse a gather into them."""
    import jax

    def convert(a):
        return JaxMatrix(a.data, major_ids(a), a.indices, a.indptr, slabs(a)) if sp.issparse(a) else a

    with jax.enable_x64():
        args = jax.block_until_ready(jax.tree.map(jax.numpy.asarray, [convert(a) for a in args]))
    jitted = jax.jit(function, compiler_options={} if ynn else {"xla_cpu_experimental_ynn_fusion_type": ""})

    def run():
        with jax.enable_x64():
            return jax.block_until_ready(jitted(*args))

    return run


# PyTorch


def to_torch(*args):
    """CSR with int32 indices, which is what reaches MKL. A CSC matrix arrives as its transpose."""
    import torch

    warnings.filterwarnings("ignore", message="Sparse (CSR tensor support|invariant checks)")

    def convert(a):
        if sp.issparse(a):
            a = a.T if a.format == "csc" else a
            return torch.sparse_csr_tensor(*map(torch.from_numpy, (a.indptr, a.indices, a.data)), a.shape)
        return torch.from_numpy(a) if isinstance(a, np.ndarray) else a

    return [convert(a) for a in args]


def torch_entries(A):
    """Values, major ids and minor ids as plain tensors: torch.compile fails on views of a sparse tensor."""
    return to_torch(A.data, major_ids(A), A.indices)


def with_values(A, values):
    import torch

    return torch.sparse_csr_tensor(A.crow_indices(), A.col_indices(), values, A.shape, check_invariants=False)


def unsorted_times(P, A):
    """P * A, where P is a product. `@` leaves a row's columns unsorted, and CSR `*` then answers wrongly."""
    import torch

    P = torch.sparse_coo_tensor(P.to_sparse_coo().indices(), P.values(), P.shape, check_invariants=False)
    return (P * A.to_sparse_coo()).coalesce()


def from_torch(A):
    return lazy_csr(A.values().numpy(), A.col_indices().numpy(), A.crow_indices().numpy(), tuple(A.shape))


# GraphBLAS


def to_graphblas(*args):
    import graphblas as gb

    def convert(a):
        if sp.issparse(a):
            return gb.io.from_scipy_sparse(a)
        return (gb.Vector if a.ndim == 1 else gb.Matrix).from_dense(a)

    return [convert(a).wait() for a in args]


def from_graphblas(x, fill=None):
    """A finished result: sparse, or dense if `fill` is given."""
    import graphblas as gb

    x.wait()
    return Lazy(gb.io.to_scipy_sparse, x) if fill is None else Lazy(x.to_dense, fill)


# Numba. Large outputs are allocated by NumPy, which asks for huge pages; Numba's allocator does not.

_compiled = {}


def loops(parallel=False):
    """numba.njit, compiling a function that is defined inside a port only once per process."""
    import numba

    def compile_once(function):
        key = function.__code__, parallel, *(cell.cell_contents for cell in function.__closure__ or ())
        if key not in _compiled:
            _compiled[key] = numba.njit(parallel=parallel, fastmath=True, error_model="numpy")(function)
        return _compiled[key]

    return compile_once


def threads(work, worthwhile=20_000):
    import numba

    return numba.get_num_threads() if work > worthwhile else 1


def raw(A):
    """indptr, indices, data. Unsigned indices spare Numba its check for negative ones."""
    return A.indptr.view(np.uint32), A.indices.view(np.uint32), A.data


def on_pattern(A, run):
    """For a port that computes only the values of a result with A's pattern."""
    return lambda: lazy_csr(run(), A.indices, A.indptr, A.shape)
