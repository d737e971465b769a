"""Operations that must give NumPy's bits."""

import platform

import numpy as np
import pytest
from elementary_harness import call, evaluate
from elementary_samples import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_identical,
    random_bits,
    special_operands,
    special_values,
    ufunc_named,
)

from plait.elementary import cost, expand, supports
from plait.ir.expression import FLOAT32, FLOAT64, INT64, Variable, apply, bitcast, cast

EXACT = [
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "negative", "positive"),
    *("absolute", "fabs", "sign", "square", "reciprocal", "sqrt", "conjugate", "maximum", "minimum", "fmax", "fmin"),
    *("left_shift", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "heaviside"),
    *("floor", "ceil", "trunc", "rint", "copysign", "signbit", "isnan", "isinf", "isfinite"),
    *("deg2rad", "radians", "rad2deg", "degrees", "less", "less_equal", "greater", "greater_equal", "equal"),
    "not_equal",
]
EXTREMA = ("maximum", "minimum", "fmax", "fmin")
IS_X86 = platform.machine() == "x86_64"


@pytest.fixture(autouse=True)
def no_warnings():
    with np.errstate(all="ignore"):
        yield


def has_loop(name, dtype):
    ufunc = ufunc_named(name)
    return any(types.startswith(dtype.char * ufunc.nin + "->") for types in ufunc.types)


def is_compiled_loop(name, dtype):
    return has_loop(name, dtype) and not (dtype.kind == "b" and name in ("subtract", "negative"))


def samples(dtype, count):
    return [
        np.concatenate(
            [special, random_bits(dtype, 2000, seed), (random_bits(np.dtype("i2"), 2000, seed) / 10).astype(dtype)]
        )
        for seed, special in enumerate(special_operands(dtype, count))
    ]


def specified(name, operands):
    """NumPy's choice between two zeros, and its integer 1 / 0, vary with the machine or the array's length."""
    if name in ("fmax", "fmin") or (name in EXTREMA and not IS_X86):
        return (operands[0] != 0) | (operands[1] != 0)
    return operands[0] != 0 if name == "reciprocal" and not IS_X86 else True


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("name", EXACT)
def test_matches_numpy(name, lanes):
    ufunc = ufunc_named(name)
    for dtype in DTYPES:
        assert supports(name, dtype) == is_compiled_loop(name, dtype), dtype
        if supports(name, dtype):
            operands = samples(dtype, ufunc.nin)
            assert_identical(call(name, *operands, lanes=lanes), ufunc(*operands), operands, specified(name, operands))
            assert cost(name, dtype) >= 0


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("has_fma", [True, False])
def test_float_division_near_whole_quotients(name, dtype, has_fma):
    generator = np.random.default_rng(0)
    divisor = generator.normal(size=50_000).astype(dtype)
    multiple = divisor * np.rint(2 ** generator.uniform(0, np.finfo(dtype).nmant + 3, divisor.size)).astype(dtype)
    dividend = np.nextafter(multiple, multiple * generator.integers(0, 3, divisor.size).astype(dtype))
    for operands in ((dividend, divisor), (-dividend, divisor), samples(dtype, 2)):
        assert_identical(call(name, *operands, has_fma=has_fma), ufunc_named(name)(*operands), operands)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod", "left_shift", "right_shift"])
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_integers_with_a_constant(name, dtype):
    (x,), info = samples(np.dtype(dtype), 1), np.iinfo(dtype)
    for y in {0, 1, 7, 8, 64, info.max, info.min, max(-1, info.min), max(-3, info.min)}:
        assert_identical(call(name, x, y, lanes=4), ufunc_named(name)(x, np.full_like(x, y)), (x, y))


@pytest.mark.parametrize("name", [*EXTREMA, "divide"])
def test_floats_with_a_constant(name):
    (x,) = samples(FLOAT32, 1)
    for value in (0.0, -0.0, -2.0, 3.0, 2.0**127, 2.0**-140, np.inf, np.nan):
        for operands in ((x, value), (value, x)):
            arrays = [np.full_like(x, operand) for operand in operands]
            assert_identical(call(name, *operands), ufunc_named(name)(*arrays), operands, specified(name, arrays))


def test_only_a_power_of_two_divides_by_multiplication():
    x = Variable("x", FLOAT64)
    assert expand(x / 4, has_fma=True) is x * 0.25
    assert expand(x / 3, has_fma=True) is None


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_powers_wrap(dtype):
    x, y = samples(dtype, 2)
    y = np.where(y < 0, ~y, y)
    assert_identical(call("power", x, y, lanes=2), x**y, (x, y))
    for exponent in (0, 1, 2, 39):
        assert_identical(call("power", x, exponent, lanes=2), x**exponent, (x, exponent))


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source, lanes):
    (x,) = samples(source, 1)
    if source.kind == "f":
        x = np.concatenate([x, np.array([300, -300, 7e4, 2**31, -(2**31), 3e9, 2**62, 2**63, -(2**63), 1e19], source)])
    for target in DTYPES:
        defined = True
        if source.kind == "f" and target.kind in "iu" and not IS_X86:
            defined = (x >= np.iinfo(target).min) & (x < np.iinfo(target).max)
        elif source.kind == "f" and target.kind == "u":
            # Out of range, NumPy's vector and scalar loops disagree with each other.
            width = max(32, 8 * target.itemsize)
            defined = (x >= -(2.0 ** (width - 1))) & (x < 2.0**width)
        actual = evaluate(lambda value, target=target: cast(value, target), x, lanes=lanes)
        assert_identical(actual, x.astype(target), (x,), defined)


@pytest.mark.parametrize(("source", "target"), [("f4", "i4"), ("u8", "f8"), ("i2", "u2"), ("?", "u1")])
def test_bitcasts(source, target):
    x = special_values(np.dtype(source))
    assert_identical(evaluate(lambda value: bitcast(value, np.dtype(target)), x), x.view(target), (x,))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
def test_overflow_predicates(name, lanes):
    x, y = samples(INT64, 2)
    exact = ufunc_named(name)(x.astype(object), y.astype(object))
    assert_identical(call(f"{name}_overflows", x, y, lanes=lanes), (exact < -(2**63)) | (exact >= 2**63), (x, y))


@pytest.mark.parametrize(("has_fma", "expected"), [(True, -(2.0**-60)), (False, 0)])
def test_fma_rounds_once_where_the_target_has_it(has_fma, expected):
    x = np.array([2.0**-30])
    assert evaluate(lambda x: apply("fma", 1 + x, 1 - x, -1), x, has_fma=has_fma) == expected


@pytest.mark.parametrize("dtype", ["longdouble", "clongdouble", ">f8", "timedelta64[s]", "object"])
def test_other_dtypes_are_not_supported(dtype):
    assert not supports("add", np.dtype(dtype))
