"""Jitted functions on Dask arrays, against NumPy and SciPy on the whole array and against plain Dask."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from oracle import assert_same, grid

import plait

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

ROWS = (7, 0, 9, 6)
X = grid(sum(ROWS), 6) / 10
W, WEIGHTS = grid(6, 5), grid(sum(ROWS))


def chunked(x, rows=ROWS):
    return da.from_array(x, chunks=(rows, *x.shape[1:]), asarray=False)


def computed(result):
    return dask.compute(result, scheduler="sync")[0]


def count_tasks(result, kind):
    return sum(dask.utils.key_split(key) == kind for key in {key for each in result for key in each.dask})


def standardise(x):
    mean, std = x.mean(axis=0), x.std(axis=0)
    std = np.where(std > 0, std, 1.0)
    return np.clip((x - mean) / std, -3, 3), mean, std


def nearest(x):
    distances = ((x[:, None, :] - W.T[None]) ** 2).sum(axis=-1)
    return distances.argmin(axis=1), distances.min(axis=1).sum()


def descend(x):
    features, w = np.tanh(x), np.zeros(6)
    for _ in range(6):
        w = w - 0.01 * (features.T @ (features @ w - WEIGHTS))
    return w


FUSED = {
    "standardise": standardise,
    "nearest": nearest,
    "descend": descend,
    "operators": lambda x: (1 - x, -(x**2) / (x + 1), (x > 3) & ~(x > 7), 2**x, abs(x) // 2 % 3, W[:, 0] * x),
    "functions": lambda x: (np.where(x > 2, np.sqrt(x), 0), scipy.special.erf(x), x.clip(max=4), x.round(1)),
    "casts": lambda x: (x.astype(np.int32) * 2, x.astype("f4") * 0.5, np.add(x, 1, dtype="f4")),
    "along rows": lambda x: (x.cumsum(1), np.diff(x), np.linalg.norm(x, axis=1), x.var(-1, keepdims=True)),
    "views": lambda x: (x[:, 1] + x[..., 2], x[:, ::-2] * 2, x.reshape(-1, 2, 3).transpose(1, 0, 2).sum(axis=0)),
    "joins": lambda x: (np.stack([x[:, 0], WEIGHTS], axis=1), np.concatenate([x, x + 1], axis=1)),
    "products": lambda x: (x @ W, x.T @ x, WEIGHTS @ x, np.einsum("ij,ij->i", x, x), np.einsum("ij,i->j", x, WEIGHTS)),
    "trees": lambda x: (x.sum(), x.max(0), np.min(x, axis=0, keepdims=True), (x > 9).any(0), (x / 5).prod(0)),
    "moments": lambda x: (x.var(ddof=1), np.std(x, axis=0, ddof=2), (x > 5).mean(), x.astype("f4").mean(0)),
    "whole count": lambda x: (x * WEIGHTS[:, None]).sum(0) / len(x),
}


@pytest.mark.parametrize("name", FUSED)
def test_fused_work_is_lazy_and_matches_numpy(name):
    result = plait.jit(FUSED[name], strict=True)(chunked(X))
    assert {type(each) for each in (result if isinstance(result, tuple) else [result])} == {da.Array}
    assert_same(computed(result), FUSED[name](X), order=False)


LEFT_TO_DASK = {
    "scan": lambda x: (x + 1).cumsum(axis=0) * 2,
    "neighbours": lambda x: x[1:] - x[:-1],
    "reversed": lambda x: x[::-1] + x,
    "gram": lambda x: x @ x.T,
    "position": lambda x: (x * 2).argmax(axis=0),
    "mask": lambda x: x[x[:, 0] > 3] * 2,
    "flat": lambda x: x.reshape(-1) + 1,
    "outer": lambda x: x[:, 0][:, None] - x[:, 0],
    "joined": lambda x: np.concatenate([x, x]),
    "own function": lambda x: da.map_blocks(lambda block: block - len(block), x * 2, dtype=float),
}


@pytest.mark.parametrize("name", LEFT_TO_DASK)
def test_anything_else_runs_as_in_dask_and_strict_says_so(name):
    function, x = LEFT_TO_DASK[name], chunked(X, (7, 9, 6))
    assert_same(computed(plait.jit(function)(x)), computed(function(x)), order=False)
    with pytest.raises(plait.CompileError, match=r"test_chunked_rules.py:\d+: Dask runs"):
        plait.jit(function, strict=True)(x)


@pytest.mark.parametrize("function", [lambda x: x + np.ones(5), lambda x: x.sum(axis=2), lambda x: x[:, 9]])
def test_an_invalid_operation_raises_dasks_error(function):
    with pytest.raises((ValueError, IndexError)) as plain:
        function(chunked(X))
    with pytest.raises(plain.type):
        plait.jit(function)(chunked(X))


def test_operands_with_other_chunks_are_cut_as_dask_cuts_them():
    def residuals(x, y):
        errors = np.tanh(x @ W[:, 0]) - y
        return errors, x.T @ errors

    x, y = chunked(X, (7, 9, 6)), chunked(WEIGHTS, (11, 11))
    result = plait.jit(residuals, strict=True)(x, y)
    assert result[0].chunks == residuals(x, y)[0].chunks
    assert_same(computed(result), residuals(X, WEIGHTS), order=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_statistics_over_rows_skip_nans(dtype):
    def statistics(x):
        return np.nanmean(x, 0), np.nanvar(x, axis=0, ddof=1, keepdims=True), np.nanstd(x[:, 3:]), np.ptp(x, axis=0)

    x = X.astype(dtype)
    x[:, 0], x[1:, 1], x[3, 2], x[:8, 3] = np.nan, np.nan, np.inf, np.nan
    assert_same(computed(plait.jit(statistics, strict=True)(chunked(x))), statistics(x), order=False)


def test_each_pass_is_one_task_for_each_chunk():
    x = chunked(X, (7, 9, 6))
    assert count_tasks(plait.jit(nearest)(x), "nearest") == 3
    assert count_tasks(plait.jit(standardise)(x), "standardise") == 2 * 3


def test_many_chunks_merge_without_losing_a_small_variance_or_making_one():
    x = np.stack([1e9 + grid(300) / 100, np.full(300, 5.0)], axis=1)
    variance = computed(plait.jit(lambda x: x.var(axis=0), strict=True)(chunked(x, (5, 10) * 20)))
    assert variance[0] == pytest.approx(x[:, 0].var(), rel=1e-6)
    assert variance[1] == 0


def test_a_sum_that_two_passes_use_is_computed_once():
    def largest(x):
        totals = x.sum(axis=1)
        return totals == totals.max()

    assert plait.explain(largest, chunked(X)).ir("graph").count(" add :=") == 1
    assert_same(computed(plait.jit(largest)(chunked(X))), largest(X))


def test_a_long_loop_is_cut_into_stages():
    def iterate(x):
        for _ in range(400):
            x = x * 0.5 + 1
        return x

    assert_same(computed(plait.jit(iterate, strict=True)(chunked(X))), iterate(X))


def test_side_effects_happen_once_and_leave_plain_arrays():
    def fit(model, x):
        model.calls += 1
        model.doubled = doubled = x * 2
        before = doubled + 0
        doubled[0] = -1
        x[1] = 7
        return x, before, doubled + x

    outcomes = []
    for function in (fit, plait.jit(fit)):
        model, x = SimpleNamespace(calls=0), chunked(X, (7, 9, 6))
        result = function(model, x)
        assert (model.calls, type(model.doubled), result[0] is x) == (1, da.Array, True)
        outcomes.append(computed((model.doubled, x, *result)))
    assert_same(*outcomes)


def test_a_numpy_operand_is_read_at_the_call():
    offset = np.ones(6)
    result = plait.jit(lambda x: x + offset, strict=True)(chunked(X))
    offset[:] = 100
    assert_same(computed(result), X + 1)


def test_a_jitted_callee_joins_the_same_tasks():
    inner = plait.jit(lambda x: x + 1)

    def outer(x):
        return inner(x * 2) * 3

    result = plait.jit(outer, strict=True)(x=chunked(X, (7, 9, 6)))
    assert len(result.dask.layers) == 2
    assert_same(computed(result), outer(X))


def test_chunks_along_two_axes_are_left_to_dask():
    x = da.from_array(X, chunks=(8, 3))
    assert plait.jit(lambda x: x + 1)(x).name == (x + 1).name


def gene_moments(counts):
    cells = counts.shape[0]
    scaled = counts.multiply(1e4 / counts.sum(axis=1)[:, None]).tocsr().log1p()
    mean = scaled.mean(axis=0)
    return mean, (scaled.power(2).mean(axis=0) - mean**2) * (cells / (cells - 1))


SPARSE = {
    "gene moments": (sp.csr_array, gene_moments),
    "products": (sp.csr_array, lambda a: (a @ W, a.T @ WEIGHTS, (a.T @ a).toarray())),
    "scaled": (sp.csr_array, lambda a: ((WEIGHTS[:, None] * a).tocsr(), (a * 2 + a).sqrt(), a.sum())),
    "matrix": (sp.csr_matrix, lambda a: ((a * W).sum(axis=0), a.multiply(a).sum(axis=1), a.mean(axis=0))),
    "dense matrix": (sp.csr_matrix, lambda a: ((WEIGHTS[None] * a), (X + a).var(axis=0))),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_chunks_match_scipy(name):
    kind, function = SPARSE[name]
    matrix = kind(np.where(X > 3, X, 0))
    results = plait.jit(function, strict=name != "dense matrix")(chunked(matrix, (7, 1, 0, 8, 6)))
    for got, want in zip(computed(results), function(matrix)):
        assert sp.issparse(got) == sp.issparse(want)
        assert_same(*(each.toarray() if sp.issparse(each) else np.asarray(each) for each in (got, want)), order=False)
