"""Measures errors in ULP against long double arithmetic. Run as a script, it prints the table in docs/accuracy.md."""

import argparse
from functools import cache

import mpmath
import numpy as np
import scipy.special
from elementary_harness import call
from elementary_samples import FLOATS, random_bits

import plait

# Besides floats of every magnitude, each function is sampled evenly on these intervals.
INTERVALS = {
    **dict.fromkeys(("exp", "expm1", "sinh", "cosh", "expit", "log_expit"), ((-1.5, 1.5), (-105, 105), (-750, 750))),
    "exp2": ((-1, 1), (-152, 130), (-1080, 1030)),
    "exp10": ((-1, 1), (-46, 40), (-325, 310)),
    "tanh": ((-0.6, 0.6), (-3, 3), (-21, 21)),
    **dict.fromkeys(("log", "log2", "log10", "entr", "cbrt"), ((0.5, 1.5), (0, 10))),
    **dict.fromkeys(("log1p", "arcsinh", "arctan"), ((-1, 1.2), (-10, 10))),
    "arccosh": ((1, 1.2), (1, 10)),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), ((-1, 1), (0.1, 0.55))),
    "logit": ((0, 1), (0.4, 0.6)),
    **dict.fromkeys(("sin", "cos", "tan"), ((-3.2, 3.2), (-100, 100), (-7e4, 7e4), (-7e10, 7e10))),
    "erf": ((-0.6, 0.6), (-2, 2), (-6.5, 6.5)),
    **dict.fromkeys(("erfc", "ndtr"), ((-2, 2), (-15, 15), (-39, 39))),
    **dict.fromkeys(("arctan2", "hypot", "xlogy", "xlog1py"), ((-1, 1.5), (-10, 10))),
    **dict.fromkeys(("logaddexp", "logaddexp2"), ((-2, 2), (-100, 100), (-1200, 10))),
    "power": ((0, 3), (-100, 100)),
}
INLINED_FOR_COMPLEX = ("absolute", "cos", "cosh", "exp", "log", "log10", "log2", "sin", "sinh", "sqrt")
BINARY = ("arctan2", "hypot", "xlogy", "xlog1py", "logaddexp", "logaddexp2", "power")
EXTENDED = np.longdouble
HAS_EXTENDED_PRECISION = np.finfo(EXTENDED).nmant >= 63


def extended(value):
    return EXTENDED(float(value)) + EXTENDED(float(value - float(value)))


@cache
def _scaled_erfc_nodes():
    with mpmath.workdps(40):
        return np.array([extended(mpmath.erfc(i / 8) * mpmath.exp((i / 8) ** 2)) for i in range(8 * 29 + 1)])


def _gaussian_tail(x, rate):
    """erfc(x sqrt(rate)), from Taylor series of y = exp(a**2) erfc(a), for which y' = 2 a y - 2 / sqrt(pi)."""
    magnitude = np.minimum(np.abs(np.nan_to_num(x)), 29 / np.sqrt(rate) - 0.01)
    a = magnitude * np.sqrt(EXTENDED(rate))
    index = np.rint(8 * a).astype(int)
    node, step = index / EXTENDED(8), a - index / EXTENDED(8)
    with mpmath.workdps(40):
        previous = _scaled_erfc_nodes()[index]
        term = (2 * node * previous - extended(2 / mpmath.sqrt(mpmath.pi))) * step
    total = previous + term
    for order in range(2, 14):
        previous, term = term, 2 * step * (node * term + step * previous) / order
        total += term
    # The square is taken in two parts, of which the large one is exact.
    high = magnitude.astype(np.float32).astype(EXTENDED)
    tail = total * np.exp(-rate * high * high) * np.exp(-rate * (magnitude - high) * (magnitude + high))
    return np.where(x < 0, 2 - tail, tail + 0 * np.sign(x))


def _erf(x):
    term = total = small = np.clip(x, -0.5, 0.5)
    for order in range(1, 18):
        term = term * -small * small / order
        total = total + term / (2 * order + 1)
    return np.copysign(np.where(x == small, total / np.sqrt(np.arctan(EXTENDED(1))), 1 - _gaussian_tail(abs(x), 1)), x)


REFERENCES = {
    "exp10": lambda x: EXTENDED(10) ** x,
    "erf": _erf,
    "erfc": lambda x: _gaussian_tail(x, 1),
    "ndtr": lambda x: _gaussian_tail(-x, 0.5) / 2,
    "expit": scipy.special.expit,
    "log_expit": scipy.special.log_expit,
    "logit": scipy.special.logit,
    "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
    "xlog1py": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log1p(y)),
    "entr": lambda x: np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x))),
}


def reference(name, *operands):
    with np.errstate(all="ignore"):
        return (REFERENCES.get(name) or getattr(np, name))(*(np.asarray(operand, EXTENDED) for operand in operands))


def errors(name, operands, actual):
    """In units of the last place of the true result. An infinity counts as the float after the largest."""
    info, exact = np.finfo(actual.dtype), reference(name, *operands)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(EXTENDED(1), info.maxexp)
        exact, actual = np.clip(exact, -beyond, beyond), np.clip(actual.astype(EXTENDED), -beyond, beyond)
        size = np.abs(exact)
        if name.startswith("logaddexp"):
            # As in NumPy, the larger operand may cancel a term that depends on the rounded gap between the two.
            larger = np.maximum(*operands)
            term = (exact - larger) * np.fmax(1, np.abs(operands[0] - operands[1]))
            size = np.fmax(size, np.fmax(np.abs(larger), term))
        unit = np.ldexp(EXTENDED(1), np.frexp(np.clip(size, info.smallest_normal, info.max))[1] - 1 - info.nmant)
        distance = np.nan_to_num(np.abs(actual - exact) / unit, nan=np.inf)
        return np.where(np.isnan(actual) & np.isnan(exact), 0, distance)


def arguments(name, dtype, count, seed):
    """About `count` values of each sort, as one array for each operand."""
    generator, info = np.random.default_rng(seed), np.finfo(dtype)

    def scales(low, high):
        return generator.choice([-1, 1], count) * 2 ** generator.uniform(low, high, count)

    def one_operand():
        parts = [random_bits(dtype, count, generator.integers(2**32)), scales(-30, 30)]
        parts += [
            generator.choice([-1, 1], count) + scales(-info.nmant, 0),
            scales(info.minexp - info.nmant, info.minexp),
        ]
        parts += [generator.uniform(*interval, count) for interval in INTERVALS[name]]
        if name in ("sin", "cos", "tan"):
            parts.append(np.rint(scales(0, 40 if dtype.itemsize == 8 else 17)) * np.arctan(EXTENDED(1)) * 2)
        return np.concatenate([part.astype(dtype) for part in parts])

    operands = [one_operand() for _ in range(2 if name in BINARY else 1)]
    if name == "power":
        # Exponents that take each base anywhere in the range of results, and whole ones.
        base = operands[0]
        with np.errstate(all="ignore"):
            spread = (generator.uniform(-1.06, 1.01, base.size) * info.maxexp / np.log2(np.abs(base))).astype(dtype)
        operands = [np.concatenate([base, np.abs(base), base]), np.concatenate([operands[1], spread, np.rint(spread)])]
    return operands


def worst_error(name, dtype, count, seed=0, **options):
    """The largest error found, and the operands that gave it."""
    operands = arguments(name, dtype, count, seed)
    found = errors(name, operands, call(name, *operands, **options))
    return float(found.max()), [operand[found.argmax()] for operand in operands]


def worst_complex_error(name, dtype, count, seed=0):
    """Through `jit`, in units of the last place of the larger part of the true result."""
    generator, part = np.random.default_rng(seed), np.finfo(dtype).dtype
    x, y = (generator.permutation(arguments(source, part, count, seed)[0])[: 5 * count] for source in ("exp", "sin"))
    turns = np.exp(1j * generator.uniform(-4, 4, count))
    with np.errstate(all="ignore"):
        z = np.concatenate(
            [x + 1j * y, y + 1j * x, turns * generator.uniform(0.5, 1.6, count), turns, 1 + x * 1j]
        ).astype(dtype)
        ufunc, info = getattr(np, name), np.finfo(dtype)
        exact, actual = ufunc(z.astype(np.clongdouble)), _applied(ufunc, z)
        size = np.maximum(np.maximum(abs(exact.real), abs(exact.imag)), info.smallest_normal)
        gap = np.maximum(abs(actual.real - exact.real), abs(actual.imag - exact.imag))
        return float((gap / np.ldexp(EXTENDED(1), np.frexp(size)[1] - 1 - info.nmant))[size < info.max].max())


@plait.jit(strict=True)
def _applied(ufunc, z):
    return ufunc(z)


def worst_gamma_error(name, dtype, count, seed=0):
    """Of `gammaln` or `psi` against mpmath, on positive numbers of every size and next to the zeros."""
    generator, info = np.random.default_rng(seed), np.finfo(dtype)
    nearby = generator.choice([1, 2, 1.4616321449683623], count) + generator.uniform(-1, 1, count) ** 9
    sizes = 2 ** generator.uniform(info.minexp + 1, info.maxexp - 11, count)
    x = np.concatenate([generator.uniform(0, 2.5, count), generator.uniform(2, 20, count), nearby, sizes]).astype(dtype)
    with mpmath.workdps(40):
        exact = [(mpmath.loggamma if name == "gammaln" else mpmath.digamma)(float(point)) for point in x]
        pairs = zip(_applied(getattr(scipy.special, name), x).tolist(), exact)
        return max(float(abs(actual - true) / float(np.spacing(abs(info.dtype.type(true))))) for actual, true in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(INTERVALS))
    parser.add_argument("--rounds", type=int, default=10, help="each takes 20,000 values of every sort")
    options = parser.parse_args()
    print("| Function | float32 | float64 | float32, no FMA | float64, no FMA |\n|---|---|---|---|---|")
    for name in options.names:
        worst = [
            max(worst_error(name, dtype, 20_000, seed, has_fma=has_fma)[0] for seed in range(options.rounds))
            for has_fma in (True, False)
            for dtype in FLOATS
        ]
        print(f"| `{name}` |", " | ".join(f"{error:.2f}" for error in worst), "|", flush=True)
    print("\n| Function | float32 | float64 |\n|---|---|---|")
    for name in ("gammaln", "psi"):
        worst = [worst_gamma_error(name, dtype, 1000 * options.rounds) for dtype in FLOATS]
        print(f"| `{name}` |", " | ".join(f"{error:.2f}" for error in worst), "|", flush=True)
    print("\n| Function | complex64 | complex128 |\n|---|---|---|")
    for name in sorted({*options.names, "absolute"} & set(INLINED_FOR_COMPLEX)):
        worst = [
            max(worst_complex_error(name, dtype, 20_000, seed) for seed in range(options.rounds)) for dtype in "FD"
        ]
        print(f"| `{name}` |", " | ".join(f"{error:.2f}" for error in worst), "|", flush=True)


if __name__ == "__main__":
    main()
