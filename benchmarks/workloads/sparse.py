"""Straight-line scipy.sparse programs from graphs, finite elements, recommenders, genomics and text."""

import numpy as np
import scipy.sparse as sp

from workloads.matrices import graph, mesh, normal32, sample, zipf_counts
from workloads.registry import workload


def linear_system(rng, n):
    return mesh(rng, (n, n, n), corners=True), rng.standard_normal(n**3), rng.standard_normal(n**3)


@workload("sparse", linear_system, small=15, large=96)
def residual(A, x, b):
    """The residual of a finite-element system, and its norm."""
    r = b - A @ x
    return r, np.linalg.norm(r)


def gcn_inputs(rng, n):
    return graph(rng, n, 16, np.float32), normal32(rng, n, 64), normal32(rng, 64, 32, scale=0.125), normal32(rng, 32)


@workload("sparse", gcn_inputs, small=500, large=100_000, rtol=1e-4)
def gcn_layer(A, X, W, bias):
    """A graph convolution (Kipf and Welling)."""
    A = A + sp.eye_array(A.shape[0], dtype=A.dtype, format="csr")
    D = sp.diags_array(1 / np.sqrt(A.sum(axis=1)))
    return np.maximum((D @ A @ D) @ (X @ W) + bias, 0)


def factors(rng, n):
    m = 100 + n // 4
    return zipf_counts(rng, n, m, 40, np.float32), normal32(rng, n, 32), normal32(rng, m, 32)


@workload("sparse", factors, small=100, large=25_000, rtol=1e-4)
def sddmm(A, U, V):
    """A * (U @ V.T), without the dense product."""
    rows, cols = A.tocoo().coords
    dots = np.einsum("ij,ij->i", U[rows], V[cols])
    return sp.csr_array((A.data * dots, A.indices, A.indptr), shape=A.shape)


def attention_inputs(rng, n):
    A = graph(rng, n, 16, np.float32, loops=True)
    return A, normal32(rng, n, 32), normal32(rng, 32, scale=0.2), normal32(rng, 32, scale=0.2)


@workload("sparse", attention_inputs, small=500, large=100_000, rtol=1e-4)
def graph_attention(A, H, a_self, a_other):
    """One GAT head: a softmax over each node's edges. Every node has a self loop, so no row is empty."""
    degree, starts = np.diff(A.indptr), A.indptr[:-1]
    e = np.repeat(H @ a_self, degree) + (H @ a_other)[A.indices]
    e = np.where(e > 0, e, 0.2 * e)
    e = np.exp(e - np.repeat(np.maximum.reduceat(e, starts), degree))
    alpha = e / np.repeat(np.add.reduceat(e, starts), degree)
    return sp.csr_array((alpha, A.indices, A.indptr), shape=A.shape) @ H


def overlapping_graphs(rng, n):
    G = graph(rng, n, 32, directed=True)
    return sample(rng, G, 0.5), sample(rng, G, 0.5), sample(rng, G, 0.3)


@workload("sparse", overlapping_graphs, small=500, large=150_000)
def add_multiply(A, B, C):
    """Two layers of a network, summed and weighted by a third."""
    return (A + B).multiply(C)


def multigrid_level(rng, n):
    """A 7-point operator, with the transfer operators of smoothed aggregation over 3 x 3 x 3 blocks."""
    A = mesh(rng, (n, n, n))
    block = np.ravel_multi_index(np.indices((n, n, n)).reshape(3, -1) // 3, (n // 3,) * 3)
    T = sp.csr_array((np.ones(n**3), block.astype(np.int32), np.arange(n**3 + 1, dtype=np.int32)))
    P = (T - sp.diags_array(2 / 3 / A.diagonal()) @ A @ T).tocsr().sorted_indices()
    return P.T.tocsr(), A, P


@workload("sparse", multigrid_level, small=12, large=72)
def galerkin(R, A, P):
    """The coarse operator of algebraic multigrid."""
    return R @ A @ P


@workload("sparse", lambda rng, n: (graph(rng, n, 16),), small=400, large=40_000)
def triangle_count(A):
    L = sp.tril(A, k=-1, format="csr")
    return (L @ L).multiply(L).sum()


@workload("sparse", lambda rng, n: (zipf_counts(rng, n, 1000 + n, 120),), small=100, large=40_000)
def tfidf(X):
    """Sublinear TF-IDF of a documents x terms count matrix, with rows of unit length."""
    n_docs, n_terms = X.shape
    df = np.bincount(X.indices, minlength=n_terms)
    idf = np.log((1 + n_docs) / (1 + df)) + 1
    T = X.copy()
    T.data = (1 + np.log(T.data)) * idf[T.indices]
    norms = np.sqrt(T.multiply(T).sum(axis=1))
    return sp.diags_array(1 / norms) @ T


def cell_counts(rng, n):
    return (zipf_counts(rng, n, min(20_000, 100 * n), 2000, np.float32),)


@workload("sparse", cell_counts, small=16, large=4000, rtol=2e-4)
def gene_moments(X):
    """Scale each cell to 10,000 counts, take log1p, and give each gene's mean and variance."""
    n_cells = X.shape[0]
    Y = X.multiply(1e4 / X.sum(axis=1)[:, None]).tocsr().log1p()
    mean = Y.mean(axis=0)
    variance = (Y.power(2).mean(axis=0) - mean**2) * (n_cells / (n_cells - 1))
    return mean, variance


def design_matrix(rng, n):
    m = 1000 + n // 2
    return zipf_counts(rng, n, m, 80), rng.uniform(0, 0.25, n), rng.standard_normal(m)


@workload("sparse", design_matrix, small=500, large=130_000)
def hessian_product(A, w, x):
    """The Hessian of a generalised linear model, times a vector."""
    return A.T @ (w * (A @ x))
