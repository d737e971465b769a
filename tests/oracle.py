"""Compares a compiled function with the uncompiled one in everything that a caller can see."""

import copy
import warnings

import numpy as np
import scipy.sparse as sp

import plait

TOLERANCE = {2: 2e-3, 4: 2e-5, 8: 1e-11}  # by bytes of the real type


def grid(*shape, dtype=np.float64):
    """Small positive whole numbers in no simple order, so that sums and products are exact."""
    return (np.arange(int(np.prod(shape))) * 37 % 101 + 1).astype(dtype).reshape(shape)


def assert_same(got, want, *, exact=False, order=True):
    assert type(got) is type(want), f"{type(got).__name__} {got!r:.80}, not {type(want).__name__} {want!r:.80}"
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), exact=exact, order=order)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for position, pair in enumerate(zip(got, want)):
            try:
                assert_same(*pair, exact=exact, order=order)
            except AssertionError as error:
                raise AssertionError(f"[{position}] {error}") from None
    elif sp.issparse(want):
        assert_same(_stored_entries(got), _stored_entries(want), exact=exact)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        _assert_same_array(np.asarray(got), np.asarray(want), exact, order)
    elif not callable(want):
        assert got == want, f"{got!r}, not {want!r}"


def _stored_entries(matrix):
    """The order of entries in a row is free, and so is the width of the indices."""
    if hasattr(matrix, "check_format"):
        matrix.copy().check_format(full_check=True)
    listing = matrix.tocoo(copy=True)
    listing.has_canonical_format = False
    with np.errstate(all="ignore"):
        listing.sum_duplicates()
    return matrix.shape, getattr(matrix, "blocksize", None), np.array(listing.coords, np.int64), listing.data


def _assert_same_array(got, want, exact, order):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if order and (want.flags.c_contiguous or want.flags.f_contiguous):
        flags = [(each.flags.c_contiguous, each.flags.f_contiguous, each.flags.writeable) for each in (got, want)]
        assert flags[0] == flags[1], f"(C, Fortran, writeable) is {flags[0]}, not {flags[1]}"
    if exact or not np.issubdtype(want.dtype, np.inexact):
        np.testing.assert_array_equal(got, want)
        return
    tolerance, sizes = TOLERANCE[want.real.dtype.itemsize], np.abs(want[np.isfinite(want)])
    typical = float(np.median(sizes)) if sizes.size else 0.0  # lets a sum that cancels be reordered
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * min(typical, 1e3))


def _copied(value, bases):
    """A copy with the same strides, and the same overlap with the other arguments."""
    if type(value) is not np.ndarray or value.base is None or not value.size:
        return copy.deepcopy(value, bases)
    base = value
    while isinstance(base.base, np.ndarray):
        base = base.base
    if not (base.flags.c_contiguous or base.flags.f_contiguous):
        return value.copy()
    twin = copy.deepcopy(base, bases)
    view = np.ndarray(value.shape, value.dtype, twin.ravel("K"), value.ctypes.data - base.ctypes.data, value.strides)
    view.flags.writeable = value.flags.writeable
    return view


def _outcome(function, args):
    bases = {}
    args = [_copied(arg, bases) for arg in args]
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            result = function(*args)
    except plait.CompileError:
        raise
    except Exception as error:
        result = type(error)
    results = result if isinstance(result, tuple | list) else [result]
    arrays = [each for each in (*results, *args) if isinstance(each, np.ndarray)]
    shared = [np.shares_memory(first, second) for k, first in enumerate(arrays) for second in arrays[:k]]
    return result, args, shared


def check(function, *args, strict=True, exact=False, order=True):
    """Asserts the same result or exception, writes to arguments, and sharing of memory. Returns the jitted function,
    which may be passed in again to try other arguments on what it has compiled.
    """
    compiled = function if hasattr(function, "cache_info") else plait.jit(function, strict=strict)
    (got, got_args, got_shared), (want, want_args, want_shared) = (
        _outcome(each, args) for each in (compiled, compiled.__wrapped__)
    )
    if isinstance(want, type) or isinstance(got, type):
        assert got is want, f"{got!r:.80}, not {want!r:.80}"
    assert_same(got, want, exact=exact, order=order)
    assert_same(got_args, want_args, exact=exact, order=False)
    assert got_shared == want_shared, "the results are not the same views"
    return compiled
