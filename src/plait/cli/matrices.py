"""Supplies the demo's matrix, generated or from a file, as a well-formed CSR array."""

from __future__ import annotations

import gzip
import io
from pathlib import Path
from typing import Any, TypeAlias

import scipy.io
import scipy.sparse as sp

Matrix: TypeAlias = Any  # a `csr_array`; SciPy ships no types

# A file of a few bytes can declare any shape, and the demo holds some twenty vectors of that length: 3 GB here.
MAXIMUM_EXTENT = 20_000_000


class MatrixError(Exception):
    """Why a file gives no matrix."""


def generated_matrix(side: int = 400) -> Matrix:
    """The five-point Laplacian on a square grid."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def read_matrix(path: Path) -> Matrix:
    """A name that ends in `.npz` is SciPy's format, and any other is Matrix Market, gzipped if `.gz`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise MatrixError(error.strerror) from None
    except MemoryError:
        raise MatrixError("it does not fit in memory") from None
    suffix = path.suffix.lower()
    is_archive = suffix == ".npz"
    try:
        if is_archive:
            return _as_csr(sp.load_npz(io.BytesIO(content)))
        text = gzip.decompress(content) if suffix == ".gz" else content
        if 0 in scipy.io.mminfo(io.BytesIO(text + b"\n"))[:2]:  # mmread divides by the number of rows
            raise MatrixError("it has no rows or no columns")
        # Without a final newline, SciPy 1.17 crashes on a file that is cut off after a space or within an exponent.
        return _as_csr(scipy.io.mmread(io.BytesIO(text + b"\n"), spmatrix=False))
    except MatrixError:
        raise
    except MemoryError:
        raise MatrixError("the size that it declares does not fit in memory") from None
    except Exception as error:  # the readers pass on whatever zipfile, zlib, NumPy or their parser raises
        # NumPy takes any other file for a pickle, and advises loading it unsafely.
        reason = "not an archive of numeric arrays" if "pickle" in str(error) else error
        raise MatrixError(f"invalid {'SciPy .npz' if is_archive else 'Matrix Market'} file: {reason}") from None


def _as_csr(stored: Any) -> Matrix:
    if stored.ndim != 2:
        raise MatrixError(f"it holds a {stored.ndim}-dimensional array, not a matrix")
    if max(stored.shape) > MAXIMUM_EXTENT:
        rows, columns = stored.shape
        raise MatrixError(f"it declares {rows:,} x {columns:,}; the demo's limit is {MAXIMUM_EXTENT:,} each way")
    if hasattr(stored, "check_format"):
        stored.check_format(full_check=True)  # SciPy's own loops trust the indices, and crash on bad ones
    return sp.csr_array(stored)
