"""What analyses of measured data call: weighted statistics, ranges between narrow numbers, and packed bits."""

import itertools

import numpy as np
import pytest
import scipy.integrate
import scipy.stats  # noqa: F401
from library_tables import agrees, refuses, rows
from oracle import check

import plait


@rows("""
    np.var(a, 0, correction=1), np.nanstd(gaps, correction=half), a.std(1, mean=a.mean(1, keepdims=True))
    np.var(a32, mean=half), np.var(a32, 0, mean=row), np.nanvar(gaps, 0, mean=np.nanmean(gaps, 0))
    np.cov(a, fweights=labels[:7]), np.cov(v, w, aweights=w, bias=True), np.cov(a + 1j * b, aweights=w[:7])
    np.cov(fortran, rowvar=False, fweights=labels[:6], aweights=w[:6], ddof=two), np.cov(a, ddof=nine)
    np.histogram(v, 4, weights=ints), np.histogram(a, [-9, 0, 3], weights=table)
    np.histogram(v, 3, weights=labels, density=True), np.histogram_bin_edges(v, knots), np.histogram_bin_edges(v32, two)
    scipy.integrate.trapezoid(a32, w[:6], axis=0), scipy.integrate.trapezoid(v, dx=half)
    scipy.stats.norm.ppf(special[:, None, None], special[:, None], special), scipy.stats.norm.isf(special, 1, 2)
    scipy.stats.norm.logcdf(special, 1, special[:, None]), scipy.stats.norm.logsf(special)
    np.packbits(mask), np.packbits(table, 0, "little"), np.packbits(fortran > 0, 1), np.packbits(hollow > 0, 1)
    np.unpackbits(octets, bitorder="little"), np.unpackbits(fortran.astype(np.uint8), 0), np.unpackbits(octets[:0])
    np.arange(v32.min(), v32.max(), 0.1), np.arange(octets.max()), np.arange(octets.min(), octets.max(), dtype="f4")
    np.gradient(gaps, np.arange(9), axis=1), np.gradient(special, np.arange(11) / 2, edge_order=2)
    np.gradient(v, v32 / 3), np.gradient(v, np.cumsum(v32 / 3), edge_order=2), np.gradient(v, v32[1] / 3, edge_order=2)
    a.view(), a.view(np.float64), np.vander(special + 1j, 5)
""")
def test_agrees(row):
    agrees(row)


@rows("""
    np.var(a, ddof=1, correction=1)
    a.var(correction=1)
    np.cov(a, fweights=w[:7])
    np.cov(a, aweights=v[:7])
    np.cov(a, aweights=w)
    np.cov(a, aweights=w[:7] * 0)
    np.packbits(v)
    np.unpackbits(small)
""")
def test_raises(row):
    agrees(row, raises=True)


@rows("""
    np.maximum.reduceat(v + 1j * w, [0, 2])
    np.fmin.reduceat(v + 1j * w, [0, 2])
    a.view(np.int64)
    np.triu(a, octets[0]), np.tri(4, k=octets[0]), np.triu_indices(4, octets[0])
    np.cov(a, ddof=octets[1])
    np.ogrid[small.min() * 2 : small.max() * 2 : 5j]
    np.interp(w, knots, v[:8] * 1j, right=(v32 * 1j)[0])
""")
def test_is_refused_with_a_reason(row):
    refuses(row)


def test_whole_weights_that_overflow_are_left_to_numpy():
    check(lambda x: np.histogram(x, 2, weights=x), np.arange(100, dtype=np.uint8), strict=False)


@pytest.mark.parametrize("narrow", [np.int8, np.uint8, np.float32])
def test_arange_rounds_and_wraps_in_the_dtype_of_its_ends(narrow):
    compiled = plait.jit(lambda start, stop, step: np.arange(start, stop, step), strict=True)
    triples = [(-100, 100, 7), (100, 3, -9), (120, 127, 100), (5, 3, 1), (3, 300, 200), (0, 1.1, 0.1), (1, 9, 0)]
    for triple, kept in itertools.product(triples, [(), (0,), (2,), (0, 1), (1, 2)]):
        ends = [end if k in kept else np.array(end).astype(narrow)[()] for k, end in enumerate(triple)]
        check(compiled, *ends, exact=True)
