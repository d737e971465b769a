import numpy as np
import pytest
from library_tables import agrees, refuses, rows, signed
from oracle import check


@rows("""
    np.add.at(v, picks, w); np.subtract.at(w, labels, 2); np.multiply.at(ints, picks, labels); v
    np.maximum.at(v, picks, w); np.minimum.at(ints, labels, small); np.fmax.at(v32, labels, w); None
    np.add.at(a, (labels, picks), v); np.add.at(b, labels, a[0]); np.add.at(fortran, (slice(1, 4), picks), 1); None
    np.bitwise_xor.at(ints, picks, labels); np.logical_or.at(flags, labels, v); np.add.at(flags, picks, True); None
    np.add.at(ints, labels, v); np.maximum.at(small, labels, ints * 9); np.divide.at(v, picks, w); None
    np.add.at(octets, labels, -7); np.subtract.at(small, picks, 300); np.negative.at(v, labels); None
    np.add.at(v, labels, v); np.multiply.at(w, labels, w); np.add.at(ints, 3, 4); np.add.at(v32, flags, 1); None
    np.add.at(labels, labels, 1); np.add.at(v, nothing, 1.0); np.add.at(w, [1, 1, 2], [1, 2, 3]); None
    np.bincount(labels), np.bincount(labels, v), np.bincount(octets, minlength=200), np.bincount(flags, ints)
    np.bincount(nothing), np.bincount(nothing, empty, 3), np.bincount(labels[flags], minlength=nine)
    np.histogram(v), np.histogram(a, nine, (-5, 5)), np.histogram(ints, 7), np.histogram(v32, 5, (-3.3, 7.1))
    np.histogram(v, knots), np.histogram(ints, [-20, 0, 5, 25]), np.histogram(special, knots)
    np.histogram(v, 4, weights=w, density=True), np.histogram(v, knots, weights=v32), np.histogram(special, 3, (-1, 1))
    np.histogram(empty), np.histogram(single, 3), np.histogram(small, 4, (two, two)), np.histogram(v32, 6)
    np.searchsorted(knots, v), knots.searchsorted(a, "right"), np.searchsorted(knots, -4), np.searchsorted(empty, v)
    np.searchsorted(knots, special), np.searchsorted(single, special, side="right"), np.searchsorted(knots, fortran)
    np.interp(v, knots, w[:8]), np.interp(special, knots, special[:8], -1, half), np.interp(half, [0, 1], [2, 5])
    np.interp([0.5], v * 0 + np.arange(v.size), v), np.searchsorted(np.arange(v.size), v[:1])
    np.interp(knots, knots, special[:8]), np.interp(v32, knots, special[1:9]), np.interp(fortran, knots, ints[:8])
""")
def test_result(row):
    agrees(row)


@rows("""
    np.add.at(v, ints, 1)
    np.divide.at(v, ints, 2)
    np.add.at(v, labels, a[0])
    np.add.at(empty, labels, 1)
    np.bitwise_or.at(v, labels, 1)
    np.bincount(picks)
    np.bincount(labels, a[0])
    np.bincount(labels, minlength=minus)
    np.histogram(special)
    np.histogram(v, zero)
    np.histogram(v, 3, (two, one))
    np.histogram(v, w)
    np.histogram(v, 100, (1e16, 1e16 + 2))
    np.interp(v, knots, w)
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
    np.histogram(v, "auto")
    np.searchsorted(knots, v, sorter=np.arange(8))
""")
def test_refusal(row):
    refuses(row)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_histogram_puts_values_next_to_an_edge_where_numpy_does(dtype):
    def function(values, bins, low, high):
        return np.histogram(values, bins, (low, high)), np.histogram(values, bins)

    for bins, low, high in [(7, -0.3, 1.1), (100, 0.1, 0.7), (1000, -1e3, 17.3)]:
        edges = np.linspace(low, high, bins + 1, dtype=dtype)
        values = np.concatenate([edges, np.nextafter(edges, np.inf)[:-1], np.nextafter(edges, -np.inf)[1:]])
        function = check(function, values, bins, low, high, exact=True)


def test_scatters_agree_when_divided_among_threads():
    large = {"v": signed(200_003), "w": signed(200_003) / 8, "labels": signed(200_003, dtype=np.int32) % 6}
    agrees("np.maximum.at(w, labels, v); np.bincount(labels, v), np.histogram(v, 20), np.histogram(v, knots)", **large)
