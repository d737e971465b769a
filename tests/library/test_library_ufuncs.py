import numpy as np
import pytest
from library_tables import INPUTS, agrees, refuses, rows, signed


@rows("""
    a + row, column * row, fortran - fortran, fortran * row
    turned + 1, strided / b, hollow + row, point + point, v * single
    np.add(a, 1, out=b), np.multiply(v, w, v32)
    np.add(row, 1, out=a), np.sqrt(w, out=w, where=flags), np.add(1, 2, out=point)
    np.add(small, small, dtype=float), np.add(v, 1, out=ints, casting="unsafe")
    np.add(v, [1]), np.add(1, half), np.exp(two)
    np.where(flags, v32, 1), np.where(mask, 1, half)
    np.where(v, small, octets), np.where(True, 1, 2), np.where(fortran, 0, row)
    np.clip(v, -1, half), small.clip(-300, 5)
    np.clip(special, 0, None), np.clip(a, row, column), np.clip(ints, half, 9, out=w)
    np.round(v), np.round(v32, 1), w.round(-1)
    np.round(ints), np.round(small, -1), np.round(ints, 2), np.round(fortran, 1)
    np.add.outer(v, a), np.multiply.outer(v32, 2.0), np.less.outer(ints, empty), np.subtract.outer(fortran, single)
    np.divmod(ints, 7), np.divmod(v, w), np.real(v), np.real(half), v.conj(), np.isposinf(special), np.isneginf(ints)
    np.sinc(special[:7]), np.sinc(v32), np.sinc(ints / 3), np.sinc(half), np.nan_to_num(special), np.nan_to_num(ints)
    np.nan_to_num(special, nan=half, posinf=1), np.nan_to_num(v32 / 0), np.nan_to_num(gaps, False), np.nan_to_num(half)
    np.isclose(special[:, None], special), np.isclose(v32, 3.0)
    np.isclose(1, half, atol=1), np.isclose(octets, octets[::-1], 1)
    np.allclose(v, v + 1e-9), np.allclose(gaps, gaps), np.allclose(gaps, gaps, equal_nan=True), np.allclose(empty, 1)
    np.array_equal(a, fortran * 1), np.array_equal(v, a), np.array_equal(v, single), np.array_equal(gaps, gaps, True)
    small == 300, octets > -1, ints.astype(np.uint64) < ints, octets < minus, flags + flags, flags * 2, ~flags, -octets
""")
def test_result(row):
    agrees(row)


@rows("""
    v + a
    small + 300
    octets + minus
    -flags
    v & 1
    ints ** minus
    ints ** picks
    ints += half; None
    np.add(a, 1, out=row)
    np.add(v, 1, out=w, where=ints)
    np.where(flags, a, 1)
    np.isclose(v, a)
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
    np.sqrt(w, where=flags)[flags]
    (v * 1j).astype(float)
    scipy.special.yn(w, w)
""")
def test_refusal(row):
    refuses(row)


DTYPES = list(map(np.dtype, "?bBhHiIlLfd"))
BINARY = (
    "add subtract multiply divide floor_divide remainder maximum fmin less equal bitwise_xor right_shift logical_and"
)
UNARY = "negative absolute sign square invert floor isnan logical_not sqrt exp log1p tanh arctan"


def valid_of(expressions, **inputs):
    """Those that NumPy accepts and computes in a dtype that compiles."""
    for expression in expressions:
        try:
            with np.errstate(all="ignore"):
                if eval(expression, {"np": np}, inputs).dtype != np.float16:
                    yield expression
        except (TypeError, OverflowError):
            continue


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_ufunc_on_each_dtype(dtype):
    inputs = {"x": signed(19, dtype=dtype), "y": (signed(19) % 7).astype(dtype)}
    calls = [f"np.{name}(x, y)" for name in BINARY.split()] + [f"np.{name}(x)" for name in UNARY.split()]
    agrees(", ".join(valid_of(calls, **inputs)), **inputs)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_promotion_with_arrays_and_scalars(dtype):
    inputs = {f"other_{other}": signed(5, dtype=other) for other in DTYPES}
    inputs |= {"x": signed(5, dtype=dtype)[::-1], "count": 7, "ratio": 0.1, "truth": True}
    inputs |= {"short": np.int16(-3), "unsigned": np.uint64(3), "narrow": np.float32(0.1)}
    scalars = ("count", "ratio", "truth", "short", "unsigned", "narrow", "3", "0.1")
    calls = [f"x {operator} other_{other}" for other in DTYPES for operator in "+<"]
    calls += [f"{left} {operator} {right}" for right in scalars for left, operator in (("x", "*"), ("x[1]", "-"))]
    agrees(", ".join(valid_of(calls, **inputs)), exact=True, **inputs)


@pytest.mark.parametrize("exponent", [2, 2.0, 0.5, -1, 0, 1, np.float32(0.5)])
def test_a_scalar_exponent_takes_the_exact_shortcuts(exponent):
    values = np.concatenate([INPUTS["special"], np.linspace(0.1, 9, 50)])
    row = "x ** p, np.power(x.astype(np.float32), p), 1 / x ** p, x[3] ** p, 1 / x[1] ** p, x[3] ** 0.5"
    agrees(row, exact=True, x=values, p=exponent)


def test_other_scalar_exponents():
    agrees("w ** p, v32 ** two, ints ** two, small ** nine, v ** minus, ints ** half, two ** w", p=1.7)
