"""Reductions over rows that have no tree of their own, written with those that do. They take dense float arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _count(x: Any, axis: Any, keepdims: bool) -> Any:
    return (~np.isnan(x)).sum(axis=axis, keepdims=keepdims)


def _nanmean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return (np.nansum(x, axis=axis, keepdims=keepdims) / _count(x, axis, keepdims)).astype(x.dtype)


def _nanvar(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """Two passes, as in NumPy. The NaN that an infinity leaves in the deviations must not be skipped."""
    squares = np.where(np.isnan(x), 0, x - _nanmean(x, axis, keepdims=True)) ** 2
    freedom = _count(x, axis, keepdims) - ddof
    return (squares.sum(axis=axis, keepdims=keepdims) / np.where(freedom > 0, freedom, np.nan)).astype(x.dtype)


def _nanstd(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_nanvar(x, axis, ddof=ddof, keepdims=keepdims))


def _ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return x.max(axis=axis, keepdims=keepdims) - x.min(axis=axis, keepdims=keepdims)


COMPOSITES: dict[Any, Callable[..., Any]] = {np.nanmean: _nanmean, np.nanvar: _nanvar, np.nanstd: _nanstd, np.ptp: _ptp}
