"""What is fused, vectorised and threaded, and what is never stored."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import assert_same, check, grid
from scipy.special import ndtr

import plait
from plait import runtime
from plait.codegen.plan import generate_module
from plait.driver.explanation import STAGES


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x, bias):
    h = np.tanh(x + bias)
    return (h - h.mean(axis=-1, keepdims=True)) / np.sqrt(h.var(axis=-1, keepdims=True) + 1e-5)


def siblings(x, y):
    shared = ndtr(np.log(x / y))
    return shared * x, shared - y


def attention(q, k, v):
    return softmax(q @ k.mT / 1e4) @ v


def bordered_update(u):
    new = u.copy()
    new[1:-1, 1:-1] += u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, 2:]
    return new


def residual(matrix, x, b):
    r = b - matrix @ x
    return r, np.linalg.norm(r)


def masked_sum(x):
    return np.sqrt(x[x > 50]).sum()


def elastic_forces(x, tets, rest):
    corners = x[tets]
    deformation = (corners[:, 1:] - corners[:, :1]).mT @ rest
    inverse = np.linalg.inv(deformation).mT
    stress = deformation - inverse + np.log(np.abs(np.linalg.det(deformation)))[:, None, None] * inverse
    return (rest @ stress.mT).sum(axis=1)


def mesh():
    rng = np.random.default_rng(0)
    tets = np.array([rng.permutation(50)[:4] for _ in range(37)])
    return rng.random((50, 3)), tets, np.eye(3) + 0.1 * rng.random((37, 3, 3))


MATRIX = sp.random_array((90, 70), density=0.1, format="csr", rng=0)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (softmax, [grid(30, 41, dtype="f4")]),
        (layer_norm, [grid(30, 41) / 99, grid(41) / 99]),
        (siblings, [grid(100), grid(100)[::-1].copy()]),
        (attention, [grid(6, 19, 10), grid(6, 23, 10), grid(6, 23, 7)]),
        (bordered_update, [grid(30, 41)]),
        (residual, [MATRIX, grid(70), grid(90)]),
        (elastic_forces, mesh()),
    ],
)
def test_one_kernel_and_no_temporary(function, args):
    check(function, *args)
    [kernel] = plait.explain(function, *args).kernels
    assert not kernel.temporaries
    assert kernel.vector_width > 1 or function is residual


def test_small_matrices_stay_in_registers():
    explanation = plait.explain(elastic_forces, *mesh())
    [kernel] = explanation.kernels
    assert not kernel.row_buffers
    body = explanation.ir("llvm").partition("define internal")[2].partition("define i32 @plan")[0]
    assert "plait_reserve" not in body
    assert not re.search(r"alloca \[", body)


def test_masked_work_builds_no_compacted_array():
    def masked_update(x, y):
        mask = x > 50
        y[mask] = np.sqrt(x[mask]) + 1

    for function, args in ((masked_sum, [grid(20, 30)]), (masked_update, [grid(600), grid(600)])):
        check(function, *args)
        assert "nonzero" not in plait.explain(function, *args).ir("fused")
        assert "selected" not in plait.explain(function, *args).ir("scheduled")


@pytest.fixture
def three_threads():
    before = plait.get_num_threads()
    plait.set_num_threads(3)
    yield
    plait.set_num_threads(before)


@pytest.mark.usefixtures("three_threads")
def test_threads_are_chosen_at_run_time_and_give_the_same_bits_each_time():
    def totals(x, where):
        return x.sum(), x.sum(axis=0), np.bincount(where, x[:, 0], minlength=5)

    rng = np.random.default_rng(1)
    small, large = ((rng.random((n, 21)), rng.integers(0, 5, n)) for n in (30, 60_001))
    assert plait.explain(totals, *small).kernels[0].threads == 1
    assert plait.explain(totals, *large).kernels[0].threads == 3
    compiled = check(check(totals, *small), *large)
    assert compiled.cache_info().compiles == 1
    for _ in range(5):
        assert_same(compiled(*large), compiled(*large), exact=True)


@pytest.mark.usefixtures("three_threads")
def test_few_long_rows_need_no_recompile():
    compiled = check(softmax, grid(500, 40) / 9)
    assert check(compiled, grid(2, 400_001) / 9).cache_info().compiles == 1


def test_long_float32_sums_are_as_good_as_pairwise_ones():
    x = np.full(20_000_001, 0.1, np.float32)
    assert plait.jit(lambda x: x.sum(), strict=True)(x) == pytest.approx(x.sum(dtype=np.float64), rel=2e-6)


def test_a_small_index_matrix_is_flattened_in_registers():
    check(lambda x, i: x[i], grid(5, 5), np.array([[0, 1], [2, 3]]))


@pytest.mark.parametrize("part", ["indices", "indptr"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_malformed_sparse_input_raises(part, value):
    matrix = MATRIX.copy()
    getattr(matrix, part)[40] = value
    with pytest.raises(ValueError, match="malformed"):
        plait.jit(residual, strict=True)(matrix, grid(70), grid(90))


def test_every_stage_prints():
    explanation = plait.explain(softmax, grid(30, 41))
    assert len({explanation.ir(stage) for stage in STAGES}) == len(STAGES)
    assert re.search(r"1 kernel\nkernel 1: test_kernels.py:\d+,\d+, \d+ lanes", str(explanation))
    with pytest.raises(ValueError, match="the stages are"):
        explanation.ir("lisp")


@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512"])
def test_kernels_compile_for_other_vector_widths(cpu):
    from plait.driver.pipeline import stages

    if not runtime.host_target().triple.startswith("x86_64"):
        pytest.skip("these are x86 CPUs")
    target = runtime.target_for_cpu(cpu)
    [region] = plait.explain(layer_norm, grid(30, 41), grid(41)).regions
    *_, (_, program) = stages(region.programs["graph"], target)
    assert ("zmm" in runtime.assembly(generate_module(program, target), target)) == ("512" in cpu)


@pytest.mark.parametrize(("dtype", "edge"), [("f4", 105), ("f8", 750)])
def test_exp_overflows_and_underflows_in_whole_vectors(dtype, edge):
    x = np.r_[np.linspace(-edge, edge, 4001), [np.inf, -np.inf, np.nan, 1e30, -1e30] * 40].astype(dtype)
    with np.errstate(all="ignore"):
        got, want = plait.jit(lambda x: np.exp(x), strict=True)(x), np.exp(x.astype(np.longdouble)).astype(dtype)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    np.testing.assert_array_max_ulp(got[finite], want[finite], 4)
