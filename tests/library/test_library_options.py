"""Options, layouts, empty operands and errors of the functions whose plain calls are in the catalogue."""

import math

import numpy as np
import pytest
import scipy.special
from library_tables import agrees, rows
from oracle import check

import plait


@rows("""
    np.modf(special), np.frexp(special), np.divmod(special[:, None], special)
    np.spacing(special), np.float_power(ints, 2)
    np.divmod(v, 3, out=(w, None)), np.modf(row, a, b), np.frexp(v, out=(None, ints)), np.divmod(half, 2, v)
    np.modf(v, out=(v, w), where=flags), np.gcd(ints, ints, dtype=np.int8, casting="unsafe"), np.ldexp(v32, nine)
    np.hypot.reduce(turned, (0, 2)), np.subtract.reduce(fortran, 1, initial=2)
    np.gcd.reduce(nothing), np.divide.reduce(ints)
    np.equal.reduce(flags), np.logaddexp.reduce(hollow), np.lcm.accumulate(table, 1), np.logical_xor.accumulate(v)
    v[0].sum(axis=0), point.max(axis=-1), point.argmax(0), np.gcd.outer(ints, small), np.gcd.at(ints, picks, 6)
    np.lib.stride_tricks.sliding_window_view(hollow, 3, 1).reshape(0, 15), -v
    np.lib.stride_tricks.sliding_window_view(v, 3, writeable=True)[::3] = 0; v
    np.mgrid[:nine], np.mgrid[3:0:-1, :two], np.mgrid[0:1:1j], np.mgrid[:zero, :2], np.ogrid[half:3, 0:1:nine * 1j]
    np.r_[v32, 1.5], np.r_[small, 3], np.r_[a, b], np.c_[a, a[:, 0]], np.c_[1:4, 4:7], np.r_[half]
    np.linspace(0, 1, one, retstep=True), np.linspace(3, 9, 4, dtype=int)
    np.linspace(row, column, 5), np.geomspace(-1, -8, 4)
    np.hanning(one), np.bartlett(zero), np.blackman(minus)
    np.fft.fftfreq(8), np.fft.rfftfreq(two, 2), np.fft.fftshift(turned)
    np.delete(fortran, 0, 0), np.delete(a, [2], 1), np.delete(fortran, [1, 2], 0)
    np.delete(v, flags), np.delete(a, minus)
    np.insert(fortran, 1, half, 0), np.insert(a, 2, b[:2], 0), np.insert(ints, 0, 2.7)
    np.insert(empty, 0, v), np.insert(a, 3, 1)
    np.resize(fortran, (2, 3)), np.resize(half, 3), np.block([v, 1])
    np.block([[fortran], [fortran]]), np.unstack(v[:3])
    np.kron(fortran, fortran), np.kron(cube, v[:2]), np.kron(2, a)
    np.kron(hollow, a), np.vander(ints[:5], increasing=True)
    np.choose(one, [1, half]), np.choose(picks, [v32, 1], mode="clip"), np.isin(fortran, b[0])
    np.isin(half, []), np.isin(special, special)
    np.put(fortran, [0, 9], [1, 2, 3]); np.place(strided, mask, [7]); fortran
    a.T.flat[::5] = [1, 2]; b.flat[picks] += 1; -a
    np.cov(v), np.cov(a, bias=True), np.cov(column, rowvar=False)
    np.cov(v, w, False), np.corrcoef(v), np.cov(row[:, :1])
    np.digitize(special, knots), np.digitize(knots, knots[::-1])
    np.digitize(half, single), np.digitize(knots, knots, True)
    np.gradient(a, w[:6], 2), np.gradient(a32, knots[:7] ** 3 + w[:7], axis=1), np.gradient(ints, np.arange(19) ** 2)
    np.unwrap(v * 9, period=4), np.unwrap(fortran, 5, 0), np.unwrap(single)
    np.unwrap(empty), np.ediff1d(empty), np.ediff1d(v, 1, w)
    np.polynomial.polynomial.polyval(half, ints), np.polynomial.chebyshev.chebval(v32, w)
    np.polynomial.legendre.legval(a, [1, 2])
    np.linalg.norm(a, -1), np.linalg.norm(cube, 1, (2, 0), True), np.linalg.norm(v, 0)
    np.linalg.norm(a, half, 1), np.linalg.norm(cube)
    np.nanargmax(gaps, 1, keepdims=True), np.tri(2, minus), np.triu_indices(zero)
    np.unravel_index(nothing, (2, 3)), np.rollaxis(cube, 0, 3)
    np.histogram2d(v, w, 3, [(-5, 5), None]), np.histogram2d(empty, empty, 2), np.histogram2d(ints, v32, [knots, 2])
""")
def test_result(row):
    agrees(row)


@rows("""
    np.divmod(v, 2, out=(ints, w))
    np.modf(v, a, b)
    np.subtract.reduce(a, None)
    np.subtract.reduce(empty)
    np.exp.reduce(v)
    point.sum(axis=1)
    np.mgrid[0:3:zero, 0:2]
    np.mgrid[nine:3, 0:2]
    np.r_[v, a]
    np.geomspace(zero, 1)
    np.fft.fftfreq(zero)
    np.delete(v, nine + 10)
    np.delete(v, [0, 19])
    np.insert(v, 20, 1)
    np.insert(a, 0, v, 0)
    np.choose(picks, [v, w])
    np.put(v, [19], 1); -v
    np.place(v, mask, 1); -v
    np.block([[a, v]])
    np.cov(cube)
    np.cov(v, a)
    np.digitize(v, v)
    np.gradient(v, knots)
    np.gradient(v[:2], edge_order=2)
    np.ediff1d(ints, half)
    np.nanargmax(gaps, 0)
    np.unravel_index(picks, (4, 4))
    np.ravel_multi_index((labels, labels), (6, 5))
    np.diag_indices_from(a)
    np.matvec(a, v)
    np.cumulative_sum(a)
    np.asarray_chkfinite(special)
    np.broadcast_shapes(a.shape, v.shape), -v
    np.histogram2d(v, knots)
    np.linalg.det(square.astype(np.float16))
""")
def test_error(row):
    agrees(row, raises=True)


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
def test_gamma_at_poles_whole_numbers_and_limits(function):
    def fill(x, out):
        out[:] = function(x)

    compiled = plait.jit(fill, strict=True)
    for x in (0.0, -0.0, -3.0, -2.5, 1e-320, 171.5, 172.0, 1e308, -200.5, math.inf, -math.inf, math.nan):
        check(compiled, x, np.zeros(2))
    for x in range(1, 24 if function is math.gamma else 3):
        check(compiled, float(x), np.zeros(2), exact=True)


def test_integer_roots_beyond_the_precision_of_floats():
    def roots(squares):
        result = np.zeros_like(squares)
        for k, square in enumerate(squares):
            result[k] = math.isqrt(square)
        return result

    sides = np.array([1, 2, 94906267, 2**31 - 1, 2**31, 3037000499])
    check(roots, np.concatenate([sides**2 - 1, sides**2, sides**2 + 1, [2**63 - 1]]))


def test_scipys_loops_run_on_every_thread_with_scipys_bits():
    def likelihood(x):
        return scipy.special.gamma(x) - scipy.special.ndtri(1 / x), scipy.special.fresnel(x)

    check(likelihood, np.linspace(-3, 40, 20_001), exact=True)


def test_an_error_that_scipy_is_told_to_raise_arrives():
    compiled = plait.jit(lambda x: scipy.special.gammaln(x) + 1, strict=True)
    with scipy.special.errstate(singular="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        compiled(np.zeros(8))
    assert np.isinf(compiled(np.zeros(8))).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_frexp_and_ldexp_are_exact_over_the_whole_range(dtype):
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    values = np.frombuffer(generator.bytes(40_000), dtype).copy()
    values[:6] = 0, np.inf, np.nan, info.smallest_subnormal, info.max, -info.smallest_normal / 4
    counts = generator.integers(-2 * info.maxexp - info.nmant, 2 * info.maxexp + info.nmant, values.size)
    counts[-2:] = -(2**62), 2**62
    check(lambda x, n: (np.frexp(x), np.ldexp(x, n), np.ldexp(x, -3)), values, counts, exact=True)
