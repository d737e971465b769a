"""Awkward values of each dtype, and a comparison that tells the two zeros apart."""

import numpy as np
import scipy.special

FLOATS = [np.dtype(name) for name in ("float32", "float64")]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]


def ufunc_named(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        tiny = [info.smallest_subnormal, 3 * info.smallest_subnormal, info.smallest_normal, 1e-30, info.eps]
        plain = [0, 0.1, 0.25, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 7, 49, 200, 1001]
        huge = [1 / info.eps - 0.5, 1 / info.eps + 1, 2 / info.eps, 1e30, info.max, np.inf, np.nan]
        values = np.array(tiny + plain + huge, dtype)
        # NaN whose low bits are set, as those are the ones that end up in an exponent field.
        payloads = (values[-1:].view(f"u{dtype.itemsize}") | np.array([1, 0x7A2, 0xFFFFF], np.uint32)).view(dtype)
        return np.concatenate([values, payloads, -values, -payloads])
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 11, 49, 77, info.bits - 1, info.bits, info.bits + 1, info.max // 2 + 1, info.max]
    values = np.array(values, dtype)
    return np.unique(np.concatenate([values, -values, ~values]))


def random_bits(dtype, count, seed=0):
    """Any value of the dtype. Integers are shifted, so that every magnitude is as likely."""
    generator = np.random.default_rng(seed)
    if dtype.kind == "b":
        return generator.random(count) < 0.5
    values = np.frombuffer(generator.bytes(count * dtype.itemsize), dtype)
    if dtype.kind == "f":
        return np.where(np.isnan(values), 1, values)
    return values >> generator.integers(0, 8 * dtype.itemsize, count).astype(dtype)


def special_operands(dtype, count):
    """Every combination of special values, as `count` arrays."""
    return [grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * count)]


def assert_identical(actual, expected, operands, where=True):
    """The same dtype and bits, except that all NaNs are alike."""
    assert actual.dtype == expected.dtype
    same = actual == expected
    if actual.dtype.kind == "f":
        same = (same & (np.signbit(actual) == np.signbit(expected))) | (np.isnan(actual) & np.isnan(expected))
    wrong = np.flatnonzero(~same & where)[:5]
    shown = [operand[wrong] if np.ndim(operand) else operand for operand in operands]
    assert not wrong.size, f"{shown} gave {actual[wrong]}, not {expected[wrong]}"
