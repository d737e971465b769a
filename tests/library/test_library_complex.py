import cmath
import contextlib
import io
import itertools

import numpy as np
import pytest
from library_tables import agrees, refuses, rows, signed
from oracle import check

import plait
from plait import runtime
from plait.codegen.plan import generate_module
from plait.driver.pipeline import stages

rng = np.random.default_rng(0)


def waves(*shape, dtype=complex):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


GIVEN = {
    "z": waves(19), "y": waves(19), "z32": waves(19, dtype="c8"), "p": waves(6, 7), "q": waves(7, 6),
    "big": waves(140, 140), "c": 0.3 + 0.5j, "wide": np.complex128(1 - 2j), "narrow": np.complex64(0.1 + 2j),
    "h": signed(19, dtype="f2") / 7, "halves": signed(6, 7, dtype="f2") / 7,
}  # fmt: skip
PARTS = [0.0, -0.0, 1.0, -2.5, 0.3, 1e-42, 1e-310, 2e38, -1e308, 95.0, 720.0, np.inf, -np.inf, np.nan]


def awkward(dtype):
    with np.errstate(all="ignore"):
        return np.array([complex(*pair) for pair in itertools.product(PARTS, PARTS)]).astype(dtype)


def assert_same_parts(got, want, rtol=0.0):
    """Also the signs of zeros, and which part is infinite or NaN."""
    got, want = (np.stack([np.real(each), np.imag(each)]).astype(float) for each in (got, want))
    np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol * 1e-38)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@rows("""
    z + y, z * y, z / y, z * v, z32 * z32, z32 / c, -z, z ** 2, z ** 3, z ** -1, 1 / z, z ** two, z32 * narrow
    z[1] * y[2], z[1] / y[2], z32[1] * narrow, z[0] ** 2, wide * c, c * c, c / (c + 1), c ** 2, c ** -3, 1j * nine, -z
    z.real, z.imag, p.T.imag[::2], (z * 2).real, v.imag, c.real, c.conjugate(), wide.imag, narrow, z[2].item(), -z
    c * v[1], v[1] * c, c / v[2], c == v[0], c < v[0], c + v32[0], c + ints[0], 2.5 * wide, -z
    z.real = v; z.imag *= 2; y[2:].imag[:] = 3; z, y
    z[flags] = z[flags] ** 2 + y[flags]; z *= z; y[1:] = y[:-1]; z[picks] = y; z[0] = z[0] * 1j; z
    z[::-1].real += z.imag; np.add.at(y.imag, picks, v); np.add.at(z, picks, 1); z[z.real > 0].imag[:1], z[z.imag > 0]
    np.where(z > y, z, v), z.astype(bool), z.astype("c8"), np.concatenate([z, v]), np.zeros(int(abs(wide)), complex)
    h + h, h * h / 3, np.sqrt(h), h.astype(float), h.astype(int), h > 0, h[0] * 2, h.argmax(), h.cumsum(), h // 0.3
    ints < 2**70, ints.astype(np.uint64) * 0x9E3779B97F4A7C15, v / 10**20, np.uint64(2**64 - 1) + octets
""")
def test_exact(row):
    agrees(row, exact=True, **GIVEN)


@rows("""
    p.sum(0), p.sum(1, keepdims=True), z32.sum(), p.prod(0), p.max(), p.cumsum(1), z.cumprod(), np.linalg.norm(p)
    p @ q, big @ big.T, big.real @ big, p @ p[0], np.einsum("ij,ji->i", p, q), z32 @ z32
    table @ q, q @ a32, table @ z32[:14].reshape(7, 2), q.astype('c8') @ cube, np.isnan(a @ (q / (q.real > -1)))
    z ** y, z ** 0.5, np.array([c ** half, c ** nine, 2 ** c, (0j * c) ** half])
    np.exp(h), h.sum(), halves.mean(0), halves.var(), halves @ halves.T, np.exp(small), h @ h
""")
def test_within_rounding(row):
    agrees(row, **GIVEN)


@rows("""
    v[0] = c; -v
    v += z; v
    v.imag = 1; -v
    z // 2
    z[c]
    c < 1j, -z
    1 / (c * zero), -z
    (c * zero) ** -1, -z
    (c * zero + 1e200) ** 2, -z
""")
def test_error(row):
    agrees(row, raises=True, **GIVEN)


@rows("""
    v[:] = v * 1j; v
    (v * 1j).sum(dtype=float)
    np.linalg.inv(square * 1j + np.eye(6))
""")
def test_what_drops_or_pivots_on_imaginary_parts_runs_in_python(row):
    refuses(row)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_special_values_in_arithmetic(dtype):
    def arithmetic(z, w):
        return z * w, z / w, z - w, z < w, z >= w, z != w, np.maximum(z, w), np.fmin(z, w), np.reciprocal(z), z**3

    z, w = (each.ravel() for each in np.meshgrid(awkward(dtype), awkward(dtype)))
    for got, want in zip(plait.jit(arithmetic, strict=True)(z, w), arithmetic(z, w)):
        assert_same_parts(got, want)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_special_values_in_functions(dtype):
    def functions(z):
        return (
            abs(z),
            np.angle(z),
            np.sqrt(z),
            np.exp(z),
            np.log(z),
            np.log10(z),
            np.tanh(z),
            np.sin(z),
            np.cos(z),
            np.sinh(z),
            np.cosh(z),
        )

    z = awkward(dtype)
    for got, want in zip(plait.jit(functions, strict=True)(z), functions(z)):
        assert_same_parts(got, want, 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("function", [abs, cmath.exp, cmath.log, cmath.sqrt], ids=lambda function: function.__name__)
def test_python_complex_raises_as_python_does(function):
    def store(x, y, out):
        out[:] = function(complex(x, y))

    compiled = plait.jit(store, strict=True)
    for c in [*awkward(complex).tolist(), complex(1.5e308, 1.5e308)]:
        check(compiled, c.real, c.imag, np.zeros(2, complex))


def test_float16_rounds_once_from_float64():
    every = np.arange(2**15 - 1024, dtype=np.uint16).view(np.float16).astype(float)
    ties = (every + np.append(every[1:], 65536)) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [1e300, 1e-300, np.nan]])
    check(lambda x: (x.astype(np.float16), x.astype(np.float16).astype(float)), values, exact=True)


def test_complex_arithmetic_is_one_kernel_with_no_temporary():
    [kernel] = plait.explain(lambda z, y: np.exp(z * y + 1) / abs(y), GIVEN["z"], GIVEN["y"]).kernels
    assert not kernel.temporaries


def test_loops_carry_swap_and_print_complex_values():
    def relax(z, c):
        old, new = z, z * c
        for k in range(len(z) // 6):
            old, new = new, old + new * c
            print(k, c * k, new[0].astype(np.complex64), new[:2])
        return old, new.imag

    texts = []
    for function in (relax, plait.jit(relax, strict=True)):
        with contextlib.redirect_stdout(io.StringIO()) as text:
            function(GIVEN["z"], 1j)
        texts.append(text.getvalue())
    assert texts[0] == texts[1]
    check(relax, GIVEN["z"], 0.5j, exact=True)


@pytest.mark.parametrize("cpu", ["neoverse-n1", "x86-64", "skylake-avx512"])
def test_compiles_for_other_cpus(cpu):
    triple = "aarch64-unknown-linux-gnu" if cpu == "neoverse-n1" else "x86_64-unknown-linux-gnu"
    target = runtime.Target(triple, cpu, "", 64 if "avx512" in cpu else 16, cpu != "x86-64", "avx512" in cpu)
    [region] = plait.explain(
        lambda z, h: (np.tan(z) * np.exp(z), h * abs(z).astype("f2")), GIVEN["z"], GIVEN["h"]
    ).regions
    *_, (_, program) = stages(region.programs["graph"], target)
    assert "plait_ufunc.numpy.tan" in runtime.assembly(generate_module(program, target), target)
