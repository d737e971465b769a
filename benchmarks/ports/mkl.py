"""MKL, called directly: sparse_dot_mkl builds a new handle in every call, and so can never optimise one."""

import ctypes
import functools
import sys
from pathlib import Path

import numpy as np

from ports.adapters import lazy_csr


@functools.cache
def mkl():
    lib = ctypes.CDLL(str(next(Path(sys.prefix, "lib").glob("libmkl_rt.*"), "libmkl_rt.so")))
    lib.cblas_ddot.restype = ctypes.c_double
    return lib


def address(a):
    return ctypes.c_void_p(a.ctypes.data)


class Descriptor(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


GENERAL, PLAIN, TRANSPOSED, ROW_MAJOR = Descriptor(20, 40, 50), 10, 11, 101


def checked(status):
    if status:
        raise RuntimeError(f"MKL returned status {status}")


class MklMatrix:
    def __init__(self, shape, dtype):
        self.handle, self.shape, self.dtype = ctypes.c_void_p(), shape, dtype
        self.letter, self.real = ("d", ctypes.c_double) if dtype == np.float64 else ("s", ctypes.c_float)

    def __del__(self):
        mkl().mkl_sparse_destroy(self.handle)

    def call(self, name, *args):
        checked(getattr(mkl(), f"mkl_sparse_{self.letter}_{name}")(*args))

    @classmethod
    def of(cls, A, data=None):
        """A CSR matrix, or its pattern with other values."""
        self = cls(A.shape, A.dtype)
        self.arrays = A.indptr, A.indptr[1:], A.indices, A.data if data is None else data
        self.call("create_csr", ctypes.byref(self.handle), 0, *A.shape, *map(address, self.arrays))
        return self

    def optimised(self, *ops):
        for op in ops or (PLAIN,):
            checked(mkl().mkl_sparse_set_mv_hint(self.handle, op, GENERAL, 1000))
        checked(mkl().mkl_sparse_optimize(self.handle))
        return self

    def times(self, x, out=None, alpha=1.0, beta=0.0, op=PLAIN):
        """out = alpha * op(A) @ x + beta * out."""
        if out is None:
            out = np.empty((self.shape[op == TRANSPOSED], *x.shape[1:]), self.dtype)
        head = op, self.real(alpha), self.handle, GENERAL
        if x.ndim == 1:
            self.call("mv", *head, address(x), self.real(beta), address(out))
        else:
            k = x.shape[1]
            self.call("mm", *head, ROW_MAJOR, address(x), k, k, self.real(beta), address(out), k)
        return out

    def __matmul__(self, other):
        product = MklMatrix((self.shape[0], other.shape[1]), self.dtype)
        checked(mkl().mkl_sparse_spmm(PLAIN, self.handle, other.handle, ctypes.byref(product.handle)))
        return product

    def to_host(self):
        ints = [ctypes.c_int() for _ in range(3)]
        start, end, cols = (ctypes.POINTER(ctypes.c_int)() for _ in range(3))
        data = ctypes.POINTER(self.real)()
        self.call("export_csr", self.handle, *map(ctypes.byref, (*ints, start, end, cols, data)))
        indptr = np.r_[0, np.ctypeslib.as_array(end, self.shape[:1])]
        return lazy_csr(*(np.ctypeslib.as_array(p, (indptr[-1],)) for p in (data, cols)), indptr, self.shape)


# Dense work beside MKL uses MKL's BLAS too: two thread pools would spin against each other.


def mkl_dot(x, y):
    return mkl().cblas_ddot(len(x), address(x), 1, address(y), 1)


def mkl_axpby(a, x, b, y):
    mkl().cblas_daxpby(len(x), ctypes.c_double(a), address(x), 1, ctypes.c_double(b), address(y), 1)


def mkl_sgemm(X, W, out=None):
    """X @ W, added to `out` if there is one."""
    (n, k), m, beta = X.shape, W.shape[1], ctypes.c_float(out is not None)
    out = np.empty((n, m), np.float32) if out is None else out
    one = ctypes.c_float(1)
    mkl().cblas_sgemm(ROW_MAJOR, 111, 111, n, m, k, one, address(X), k, address(W), m, beta, address(out), m)
    return out
