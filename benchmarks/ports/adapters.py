"""Converts sparse inputs for each peer.

A port may convert a matrix to the peer's own form untimed, such as row ids or padded rows for JAX. It may not
transpose it, or compute any part of the answer, untimed.
"""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp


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

    def __matmul__(self, x):
        """For a vector, both of these beat JAX's own BCSR product."""
        if self.slabs:
            return sum(data * take(x, cols) for data, cols in zip(*self.slabs))
        return self.row_sums(self.data * take(x, self.cols))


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


def jax_call(function, *args):
    import jax

    def convert(a):
        return JaxMatrix(a.data, major_ids(a), a.indices, a.indptr, slabs(a)) if sp.issparse(a) else a

    with jax.enable_x64():
        args = jax.block_until_ready(jax.tree.map(jax.numpy.asarray, [convert(a) for a in args]))
    jitted = jax.jit(function)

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


@functools.cache
def compiled_row_dot():
    import numba

    @numba.njit(fastmath={"contract"}, forceinline=True, _nrt=False)  # no reference counts in each row
    def row_dot(ptr, cols, data, i, x):
        p, end, one, even, odd = np.uint64(ptr[i]), np.uint64(ptr[i + 1]), np.uint64(1), 0.0, 0.0
        while p + one < end:  # on short rows, two at a time beats what LLVM makes of the plain loop
            even += data[p] * x[cols[p]]
            odd += data[p + one] * x[cols[p + one]]
            p += one + one
        if p < end:
            even += data[p] * x[cols[p]]
        return even + odd

    return row_dot
