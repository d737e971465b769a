"""Expressions over every format against SciPy, with empty rows, duplicates, explicit zeros, NaN and infinity.

Each expression meets two forms in the quick profile, and all of them in the long one.
"""

import inspect
import os

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from oracle import check
from sparse_samples import FORMS, matrix, seeds, values

import plait


def thresholded(a):
    b = a.tocsr(copy=True)
    b.data[b.data < 0] = 0
    b.eliminate_zeros()
    return b, b.nnz


def reweighted(a, x):
    b = a.tocsr().copy()
    b.data = b.data * x[b.indices]
    return b, b @ x


def scaled_in_place(a, x):
    before = a @ x
    a *= 2
    a.data += 1
    return before, a @ x


def renumbered(a, x):
    b = a.tocsr().copy()
    before = b @ x
    b.indices[:] = b.shape[1] - 1 - b.indices
    return before, b @ x, b + b


def walked(s, t):
    for _ in range(3):
        s = s @ t - t
    return s


def banded(x, columns):
    return sp.diags_array([x[0], x[1], x[2]], offsets=[1, -2, 0], shape=(x.size, columns))


def summed(a):
    b = a.tocoo(copy=True)
    b.sum_duplicates()
    return b, b.nnz


def by_hand(a, y):
    a = a.tocsr()
    spread = np.repeat(y, np.diff(a.indptr))
    return sp.csr_array((a.data * spread, a.indices, a.indptr), shape=a.shape) @ np.ones(a.shape[1])


# a, b and c are m x n; s and t are n x n; x has n items and y has m; d is m x n, u is m x k and v is n x k.
# Means are moved away from zero, where the order of a sum would show. The text after each lists the forms for
# which Python runs it.
EXPRESSIONS = {
    "product with a vector": (lambda a, x, y: (a @ x, y @ a, a.T @ y, a.dot(x)), ""),
    "product with a matrix": (lambda a, u, v: (a @ v, u.T @ a, a.T @ u), ""),
    "sum": (lambda a, b: (a + b, a - b), "dia"),
    "product": (lambda a, b: (a.multiply(b), a.multiply(a)), "dia"),
    "extremes of two": (lambda a, b: (a.maximum(b), a.minimum(b)), ""),
    "comparisons of two": (lambda a, b: (a != b, a < b), ""),
    "three operands": (lambda a, b, c: ((a + b).multiply(c), a.multiply(b) - c), "dia"),
    "fused into a reduction": (lambda a, b, x: ((a - b).sum(), a.multiply(b).sum(axis=1), (a + b) @ x), "dia"),
    "both orders": (lambda s, t: (s + t.T, s.T.multiply(t)), "dia bsr"),
    "matrix product": (lambda a, s: (a @ s, a.T @ a), "dia"),
    "triple product": (lambda a, s, t: a @ s @ t, "dia"),
    "masked product": (lambda s, t: ((s @ s).multiply(t), t.multiply(s @ t).sum()), "dia"),
    "product and sum": (lambda s, t: (s @ t + s, s @ s - t @ t), "dia"),
    "product of a sum": (lambda a, b, s: (a + b) @ s, "dia"),
    "diagonal scalings": (lambda a, x, y: (sp.diags_array(y) @ a, a @ sp.diags_array(x)), "dia"),
    "products of diagonals": (
        lambda a, x, y: (sp.diags_array(x) @ sp.diags_array(-x) @ a.T, banded(y, x.size) @ banded(x, 7)),
        "dia",
    ),
    "identity": (lambda s: (sp.eye_array(s.shape[0]) - s, s + sp.identity(s.shape[0], format="csr")), "dia"),
    "numbers": (lambda a: (a * 2, 0.5 * a, a * 0, a / 4, -a, a + 0, a.copy()), ""),
    "compared with numbers": (lambda a: (a > 1, a != 0, -1 >= a, a.maximum(-1), a.minimum(2)), ""),  # noqa: SIM300
    "functions": (lambda a: (abs(a), a.power(2), np.tanh(a), a.sign()), ""),
    "casts": (lambda a: (a.astype(np.float32), a.astype(bool)), ""),
    "times dense": (lambda a, d, x, y: (a.multiply(d), a.multiply(x), a / y[:, None]), "dia"),
    "sampled product": (
        lambda a, u, v: (a.multiply(np.maximum(u @ v.T, 1)).tocsr() @ v, a.multiply(u @ v.T.copy())),
        "dia",
    ),
    "sampled after a scatter": (lambda a, d: (a.multiply(a.toarray()), a.multiply(np.asarray(a + d))), "dia"),
    "plus dense": (lambda a, d, x: (a + d, x + a, a - d, d - a, a > d, a.maximum(d)), ""),
    "sums": (lambda a: (a.sum(), a.sum(axis=0), a.sum(axis=1), a.mean() + 9, a.mean(axis=-1) + 9), ""),
    "sums as arrays": (lambda a: (np.asarray(a.sum(axis=1)).ravel(), np.ravel(1 / (a.mean(axis=0) + 9))), ""),
    "norms": (lambda a: (abs(a).sum(axis=1).max(), np.sum(a.sum(axis=0)), a.todense().min(axis=0)), ""),
    "extremes": (lambda a: (a.max(), a.min(axis=0), a.max(axis=1), a.nanmin(), a.max(explicit=True)), "dia"),
    "positions": (lambda a: (a.argmax(axis=1), a.argmin(axis=0)), "dia"),
    "counts": (lambda a: (a.nnz, a.shape, a.ndim, a.format, a.nonzero(), a.count_nonzero()), ""),
    "diagonal": (lambda a: (a.diagonal(), a.diagonal(1), a.diagonal(-2), a.trace()), ""),
    "conversions": (lambda a: (a.tocsr(), a.tocsc(), a.tocoo(), a.T), ""),
    "blocks": (lambda a: a.tobsr(blocksize=(3, 2)), ""),
    "dense forms": (lambda a: (a.toarray(), a.todense(), a.toarray(order="F")), ""),
    "triangles": (lambda a: (sp.tril(a), sp.triu(a, 1, format="csr"), sp.tril(a, k=-1, format="csc")), ""),
    "slices": (lambda a: (a[1:4], a[:, 2:], a[::2, ::-2]), "coo bsr dia"),
    "lines": (lambda a: (a[1], a[:, -1], a[2, 1:4], a[1, 2]), "coo bsr dia"),
    "picks": (lambda a, y: (a[[3, 0, 3]], a[:, [4, 4, 1]], a[y > 0], a[[0, 1], [2, -1]]), "coo bsr dia"),
    "constructors": (lambda a: (sp.csr_array(a), sp.csc_matrix(a, dtype=np.float32), sp.coo_array(a, copy=True)), ""),
    "from coordinates": (lambda a: sp.csr_array((a.tocoo().data, a.tocoo().coords[::-1]), shape=a.shape[::-1]), ""),
    "from dense": (lambda d: (sp.csr_array(d * (d > 0)), sp.csc_array(d), sp.coo_matrix(d), sp.csr_array(d.shape)), ""),
    "stacks": (lambda a, b, s: (sp.vstack([a, b, s]), sp.hstack((a, b), dtype=np.float32)), ""),
    "blocks with holes": (
        lambda a, b, s: (sp.block_array([[a, b], [None, s]], format="csr"), sp.bmat([[None, a.T], [b, None]], "csc")),
        "",
    ),
    "reshapes": (lambda a: (a.reshape(3, -1), a.reshape((-1, 2), order="F", copy=True), a.reshape(a.shape)), "bsr"),
    "eliminate_zeros": (thresholded, ""),
    "sum_duplicates": (summed, ""),
    "assigned data": (reweighted, ""),
    "scaled in place": (scaled_in_place, ""),
    "written indices": (renumbered, ""),
    "carried by a loop": (walked, "dia bsr"),
    "rows by hand": (by_hand, ""),
}


def _cases():
    for number, (name, (_, refused)) in enumerate(EXPRESSIONS.items()):
        forms = [form for form in FORMS if set(form.split()).isdisjoint(refused.split())]
        if os.environ.get("PLAIT_TEST_PROFILE") != "long":
            forms = ["csr", forms[1 + number % (len(forms) - 1)]]
        yield from ((name, form) for form in forms)


def arguments(function, seed, form, dtype=np.float64):
    rng = np.random.default_rng(seed)
    (m, n), special = 6 * rng.integers(1, 4, 2), rng.random() < 0.5
    sparse = dict.fromkeys("abc", (m, n)) | dict.fromkeys("st", (n, n))
    dense = {"x": (n,), "y": (m,), "d": (m, n), "u": (m, 5), "v": (n, 5)}
    return [
        matrix(rng, form, sparse[name], dtype, special=special)
        if name in sparse
        else values(rng, dense[name], dtype, special=special)
        for name in inspect.signature(function).parameters
    ]


@pytest.mark.parametrize(("name", "form"), list(_cases()))
def test_expression(name, form):
    function = EXPRESSIONS[name][0]
    compiled = plait.jit(function, strict=True)

    @settings(max_examples=12)
    @given(seeds)
    def agrees(seed):
        check(compiled, *arguments(function, seed, form))

    agrees()


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_, np.complex128])
def test_dtypes(dtype):
    def mixed(a, b, s, x):
        return a + b, a.multiply(b), a @ s, a @ x, a.sum(), a.sum(axis=0), a * 2

    compiled = plait.jit(mixed, strict=True)
    for seed in range(5):
        check(compiled, *arguments(mixed, seed, "csr", dtype))


@pytest.mark.parametrize(("first", "second"), [("csr", "csc"), ("coo", "dia"), ("dia", "csr matrix"), ("bsr", "coo")])
def test_mixed_formats(first, second):
    compiled, rng = plait.jit(lambda s, t: (s + t, s - t, s @ t), strict=True), np.random.default_rng(0)
    for _ in range(4):
        check(compiled, matrix(rng, first, (12, 12)), matrix(rng, second, (12, 12)))
