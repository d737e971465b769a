"""Sparse programs from other fields, in varied forms: triplets, CSC, old-style matrices, complex, wide indices."""

import numpy as np
import scipy.sparse as sp

from workloads.matrices import graph, mesh, zipf_counts
from workloads.registry import workload


def wide_indices(A):
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    return A


def triangulation(rng, n):
    ids = np.arange(n * n).reshape(n, n)
    grid = np.stack(np.divmod(ids.ravel(), n), axis=1)
    a, b, c, d = ids[:-1, :-1].ravel(), ids[1:, :-1].ravel(), ids[1:, 1:].ravel(), ids[:-1, 1:].ravel()
    triangles = np.r_[np.c_[a, b, c], np.c_[a, c, d]]
    boundary = ((grid == 0) | (grid == n - 1)).any(axis=1)
    return (grid + rng.uniform(-0.2, 0.2, grid.shape)) / n, triangles, boundary, rng.random(n * n)


@workload("sparse_fields", triangulation, small=14, large=230)
def fem_assembly(points, triangles, boundary, prescribed):
    """The stiffness matrix and load of linear triangles, with Dirichlet conditions."""
    n = len(points)
    x, y = points[triangles, 0], points[triangles, 1]
    b = y[:, [1, 2, 0]] - y[:, [2, 0, 1]]
    c = x[:, [2, 0, 1]] - x[:, [1, 2, 0]]
    area = 0.5 * np.abs(b[:, 0] * c[:, 1] - b[:, 1] * c[:, 0])
    local = (b[:, :, None] * b[:, None, :] + c[:, :, None] * c[:, None, :]) / (4 * area[:, None, None])
    rows, cols = np.repeat(triangles, 3, axis=1).ravel(), np.tile(triangles, (1, 3)).ravel()
    K = sp.coo_array((local.ravel(), (rows, cols)), shape=(n, n)).tocsr()
    load = np.bincount(triangles.ravel(), weights=np.repeat(area / 3, 3), minlength=n)
    load = np.where(boundary, prescribed, load - K @ (prescribed * boundary))
    free = sp.diags_array((~boundary).astype(float))
    return free @ K @ free + sp.diags_array(boundary.astype(float)), load


def social_graph(rng, n):
    return wide_indices(graph(rng, n, 12)), rng.standard_normal(n), 20


@workload("sparse_fields", social_graph, small=300, large=50_000)
def laplacian_spectrum(A, v, steps):
    """The normalised Laplacian, and its largest eigenpair by power iteration."""
    degree = A.sum(axis=1)
    scale = sp.diags_array(np.where(degree > 0, 1 / np.sqrt(np.maximum(degree, 1e-12)), 0))
    L = sp.eye_array(A.shape[0]) - scale @ A @ scale
    for _ in range(steps):
        v = L @ v
        v /= np.linalg.norm(v)
    return L, v @ (L @ v), v


def interactions(rng, n):
    A = graph(rng, n, 6, loops=True).tocsc()
    A.data = rng.uniform(0.5, 1.5, A.nnz)
    return A, 2.0, 0.01, 3


@workload("sparse_fields", interactions, small=100, large=4000)
def markov_clustering(A, inflation, threshold, steps):
    """Expansion, inflation and pruning of a column-stochastic CSC array."""
    M = A @ sp.diags_array(1 / A.sum(axis=0))
    for _ in range(steps):
        M = (M @ M).power(inflation)
        M = M @ sp.diags_array(1 / M.sum(axis=0))
        M.data[M.data < threshold] = 0
        M.eliminate_zeros()
    return M


def convection(rng, n):
    size = n * n
    bands = [rng.uniform(-1.4, -1, size - n), rng.uniform(-1.4, -1, size - 1), rng.uniform(5, 9, size)]
    bands += [rng.uniform(-1, -0.6, size - 1), rng.uniform(-1, -0.6, size - n)]
    return sp.diags_array(bands, offsets=[-n, -1, 0, 1, n], format="csr"), rng.standard_normal(size), 1e-10, 100


@workload("sparse_fields", convection, small=20, large=350, rtol=1e-7)
def bicgstab(A, b, tol, max_steps):
    """BiCGSTAB on an unsymmetric system, with a diagonal preconditioner."""
    M = sp.diags_array(1 / A.diagonal())
    x, p, v = np.zeros_like(b), np.zeros_like(b), np.zeros_like(b)
    r = b - A @ x
    shadow = r.copy()
    rho = alpha = omega = 1.0
    for _ in range(max_steps):
        previous, rho = rho, shadow @ r
        p = r + (rho / previous) * (alpha / omega) * (p - omega * v)
        y = M @ p
        v = A @ y
        alpha = rho / (shadow @ v)
        s = r - alpha * v
        z = M @ s
        t = A @ z
        omega = (t @ s) / (t @ t)
        x += alpha * y + omega * z
        r = s - omega * t
        if np.linalg.norm(r) < tol * np.linalg.norm(b):
            break
    return x


def corpus(rng, n):
    return zipf_counts(rng, n, 1000 + n, 80, np.int32), zipf_counts(rng, 16, 1000 + n, 5, np.int32), 1.5, 0.75


@workload("sparse_fields", corpus, small=100, large=8000)
def bm25(counts, queries, k1, b):
    """Each document's score for each query, from integer term counts."""
    documents = counts.shape[0]
    length = counts.sum(axis=1)
    frequency = (counts > 0).sum(axis=0)
    idf = np.log(1 + (documents - frequency + 0.5) / (frequency + 0.5))
    norm = k1 * (1 - b + b * length / length.mean())
    W = counts.tocoo().astype(np.float64)
    W.data = idf[W.col] * W.data * (k1 + 1) / (W.data + norm[W.row])
    return (W.tocsr() @ queries.T).toarray()


def purchases(rng, n):
    return (sp.csr_matrix(zipf_counts(rng, n, 50 + n // 4, 12, np.float32)),)


@workload("sparse_fields", purchases, small=100, large=12_000, rtol=1e-4)
def item_similarity(R):
    """Cosines between the columns of a `csr_matrix`, without the diagonal and the weak ones."""
    norms = np.sqrt(np.asarray(R.multiply(R).sum(axis=0)).ravel())
    norms[norms == 0] = 1
    unit = R @ sp.diags(1 / norms)
    S = (unit.T @ unit).tocsr()
    S = S - sp.diags(S.diagonal())
    return S.multiply(S > 0.0731)


def ratings(rng, n):
    m = 50 + n // 4
    V = zipf_counts(rng, n, m, 30, np.float32).tocoo()
    return V, 0.1 + rng.random((n, 16), np.float32), 0.1 + rng.random((16, m), np.float32), 3


@workload("sparse_fields", ratings, small=50, large=6000, rtol=2e-4)
def poisson_nmf(V, W, H, steps):
    """Multiplicative updates for the Kullback-Leibler loss, on ratings in COO form."""
    for _ in range(steps):
        predicted = np.sum(W[V.row] * H.T[V.col], axis=1)
        Q = sp.csr_array((V.data / (predicted + 1e-9), (V.row, V.col)), shape=V.shape)
        W, H = W * (Q @ H.T) / H.sum(axis=1), H * (W.T @ Q) / W.sum(axis=0)[:, None]
    return W, H


def partly_labelled(rng, n):
    labels = np.where(rng.random(n) < 0.1, rng.integers(0, 5, n), -1)
    return graph(rng, n, 10, directed=True, loops=True).astype(bool), labels, 5, 10


@workload("sparse_fields", partly_labelled, small=200, large=30_000)
def label_propagation(A, labels, classes, steps):
    """Class scores spread over a directed Boolean graph, with the known labels clamped."""
    W = (A + A.T).astype(np.float64)
    P = W.multiply(1 / W.sum(axis=1)[:, None]).tocsr()
    known = labels >= 0
    Y = (labels[:, None] == np.arange(classes)).astype(np.float64)
    F = Y.copy()
    for _ in range(steps):
        F = P @ F
        F[known] = Y[known]
    return F


def wave_packet(rng, n):
    hopping = sp.triu(mesh(rng, (n, n)), k=1).tocsr().astype(complex)
    hopping.data *= np.exp(1j * rng.uniform(0, 1, hopping.nnz))
    return hopping, rng.random(n * n), rng.standard_normal(n * n) + 1j * rng.standard_normal(n * n), 0.02, 4


@workload("sparse_fields", wave_packet, small=16, large=330)
def schrodinger(hopping, potential, psi, dt, steps):
    """Fourth-order Taylor steps under a complex Hamiltonian, and the energy after them."""
    H = hopping + hopping.conj().T + sp.diags_array(potential)
    for _ in range(steps):
        term = psi
        for k in range(1, 5):
            term = (-1j * dt / k) * (H @ term)
            psi = psi + term
        psi = psi / np.linalg.norm(psi)
    return psi, np.vdot(psi, H @ psi).real


def labelled_text(rng, n):
    return sp.csr_matrix(zipf_counts(rng, n, 500 + n // 2, 40)), rng.integers(0, 2, n), 0.5, 1e-3, 10


@workload("sparse_fields", labelled_text, small=100, large=40_000)
def logistic_descent(X, y, rate, penalty, steps):
    """Logistic regression on a scaled `csr_matrix`, where `*` is the matrix product."""
    n, features = X.shape
    largest = abs(X).max(axis=0).toarray().ravel()
    X = X * sp.diags(1 / np.maximum(largest, 1))
    w, bias = np.zeros(features), 0.0
    for _ in range(steps):
        error = 1 / (1 + np.exp(-(X * w + bias))) - y
        w -= rate * (X.T * error / n + penalty * w)
        bias -= rate * error.mean()
    return w, bias, np.mean(np.logaddexp(0, -(2 * y - 1) * (X * w + bias)))
