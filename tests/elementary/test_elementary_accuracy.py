"""Functions that are approximated: their error bound, their special values and the results that must be exact."""

import mpmath
import numpy as np
import pytest
from elementary_accuracy import (
    HAS_EXTENDED_PRECISION,
    INLINED_FOR_COMPLEX,
    INTERVALS,
    arguments,
    errors,
    reference,
    worst_complex_error,
    worst_error,
    worst_gamma_error,
)
from elementary_harness import call
from elementary_samples import FLOATS, assert_identical, special_operands, ufunc_named

import plait
from plait.elementary import cost, expand, supports
from plait.ir.expression import FLOAT64, INT64, Variable, apply, walk

BOUND = 4

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
needs_extended_precision = pytest.mark.skipif(not HAS_EXTENDED_PRECISION, reason="long double is too narrow")
each_function = pytest.mark.parametrize("name", INTERVALS)
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
with_and_without_fma = pytest.mark.parametrize("has_fma", [True, False], ids=["fma", "plain"])


def assert_special_values(name, operands, actual, expected):
    """NaN, infinities, signs, and zeros that are not just underflow."""
    exact = reference(name, *operands)
    assert_identical(actual, expected, operands, where=~np.isfinite(exact) | (exact == 0) | (actual == expected))
    at_limit = np.logical_and.reduce([(operand == 0) | np.isinf(operand) for operand in operands])
    assert_identical(actual, exact.astype(actual.dtype), operands, where=at_limit)


@needs_extended_precision
@with_and_without_fma
@each_float
@each_function
def test_error_bound(name, dtype, has_fma):
    error, operands = worst_error(name, dtype, 4000, has_fma=has_fma)
    assert error <= BOUND, operands


@needs_extended_precision
@with_and_without_fma
@each_float
@each_function
def test_special_values(name, dtype, has_fma):
    ufunc = ufunc_named(name)
    operands = special_operands(dtype, ufunc.nin)
    actual = call(name, *operands, has_fma=has_fma)
    assert_special_values(name, operands, actual, ufunc(*operands))
    assert errors(name, operands, actual).max() <= BOUND


@needs_extended_precision
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", INLINED_FOR_COMPLEX)
def test_error_bound_for_complex_numbers(name, dtype):
    assert worst_complex_error(name, dtype, 2000) <= BOUND


@needs_extended_precision
@pytest.mark.parametrize("name", [name for name in INTERVALS if hasattr(np, name)])
def test_every_float16_is_within_one_ulp(name):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    operands = [every, np.random.default_rng(0).permutation(every)][: ufunc_named(name).nin]
    operands = [np.where(np.isnan(operand), np.nan, operand) for operand in operands]  # signalling ones upset pow
    assert errors(name, operands, call(name, *operands)).max() <= 1


@each_float
@pytest.mark.parametrize("name", ["gammaln", "psi"])
def test_gamma_functions(name, dtype):
    assert worst_gamma_error(name, dtype, 300) <= BOUND
    ufunc, [x] = ufunc_named(name), special_operands(dtype, 1)
    actual, expected = plait.jit(lambda x: ufunc(x), strict=True)(x), ufunc(x)
    assert_identical(actual, expected, [x], where=~np.isfinite(expected) | (expected == 0) | (x <= 0))


@each_float
@each_function
def test_scalars_agree_with_vectors(name, dtype):
    operands = arguments(name, dtype, 100, seed=1)
    assert_identical(call(name, *operands, lanes=1), call(name, *operands), operands)


@needs_extended_precision
@each_float
@pytest.mark.parametrize(
    "exponent",
    [0, 1, 2, 3, 4, 5, 12, 31, 33, -1, -2, -3, -4, -6, -21, -32, -0.5, 1.5, -1.5, 2.5, -2.5, 3.5, 2.2, np.inf],
)
def test_constant_exponents(exponent, dtype):
    info = np.finfo(dtype)
    logarithms = np.random.default_rng(0).uniform(-1.2, 1.2, 20_000) * info.maxexp / max(1, abs(exponent))
    nearly_overflowing = float(info.max) ** (1 / max(exponent, 1, key=abs)) * (
        1 + np.arange(-9, 9) * float(info.epsneg)
    )
    x = np.concatenate([*arguments("cbrt", dtype, 2000, 0), 2**logarithms, nearly_overflowing]).astype(dtype)
    x = np.concatenate([*special_operands(dtype, 1), x])
    operands = (x, np.full_like(x, exponent))
    for has_fma in (True, False):
        actual = call("power", x, exponent, has_fma=has_fma)
        assert_special_values("power", operands, actual, np.power(*operands))
        assert errors("power", operands, actual).max() <= BOUND


@each_float
@pytest.mark.parametrize("exponent", [0, 0.5, 1, 2, -1])
def test_exponents_that_numpy_treats_specially(exponent, dtype):
    x = np.concatenate([*special_operands(dtype, 1), *arguments("cbrt", dtype, 100, 0)])
    assert_identical(call("power", x, exponent), x**exponent, (x,))


@each_float
def test_whole_results_are_exact(dtype):
    """Programs round these down, where an error of one ULP would become an error of one."""
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    powers_of_two = np.ldexp(dtype.type(1), twos.astype(int))
    tens = np.arange(11 if dtype.itemsize == 4 else 23).astype(dtype)
    powers_of_ten = np.array([10 ** int(n) for n in tens], dtype)
    roots = np.arange(-255, 256).astype(dtype)
    triples = [(b, n, b**n) for b in range(-99, 100) for n in range(54) if abs(b**n) <= 2**info.nmant]
    bases, exponents, powers = np.array(triples, dtype).T.copy()
    for name, *operands, expected in [
        ("exp2", twos, powers_of_two),
        ("log2", powers_of_two, twos),
        ("exp10", tens, powers_of_ten),
        ("log10", powers_of_ten, tens),
        ("cbrt", roots * roots * roots, roots),
        ("hypot", 3 * roots, 4 * roots, 5 * abs(roots)),
        ("power", bases, exponents, powers),
        ("power", np.full_like(tens, 10), tens, powers_of_ten),
    ]:
        assert_identical(call(name, *operands), expected, operands)


@each_float
def test_bounded_functions_reach_their_bounds_and_stay_inside(dtype):
    near_zero = np.concatenate([[0], np.geomspace(1e-12, 0.1, 20_000)]).astype(dtype)
    large = np.linspace(2, 50, 20_000).astype(dtype)
    assert call("cosh", near_zero).min() == 1
    assert (call("cos", near_zero)[near_zero < np.finfo(dtype).eps] == 1).all()
    for name, x in [("cos", near_zero), ("sin", np.pi / 2 - near_zero), ("exp", -near_zero)]:
        values = call(name, x)
        assert values[0] == values.max() == 1, name
    for name in ("tanh", "erf", "ndtr", "expit"):
        values = call(name, large)
        assert values[-1] == values.max() == 1, name


@pytest.mark.parametrize("name", ["exp", "exp2", "tanh", "erf", "erfc", "ndtr", "expit"])
def test_has_no_slow_path(name):
    definition = expand(apply(name, Variable("x", FLOAT64)), has_fma=True)
    assert not {"rarely", "libm"} & {node.op for node in walk([definition])}


@each_function
def test_is_supported_for_floats_only(name):
    assert all(supports(name, dtype) and cost(name, dtype) > cost("divide", dtype) for dtype in FLOATS)
    assert supports(name, INT64) == (name == "power")


@needs_extended_precision
@pytest.mark.parametrize(("name", "function"), [("erf", mpmath.erf), ("erfc", mpmath.erfc), ("ndtr", mpmath.ncdf)])
def test_reference_agrees_with_mpmath(name, function):
    x = np.concatenate([np.linspace(-26.5, 26.5, 150), np.linspace(-1, 1, 50)])
    with mpmath.workdps(40):
        for point, value in zip(x, reference(name, x)):
            numerator, denominator = value.as_integer_ratio()
            assert abs(mpmath.mpf(numerator) / denominator / function(point) - 1) < 2.0**-58
