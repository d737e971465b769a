"""Python loops, most with exits that depend on the data, around sparse and dense work."""

import numpy as np

from workloads.matrices import graph, mesh
from workloads.registry import workload


def implicit_step(rng, n):
    return mesh(rng, (n, n, n), shift=0.5), rng.standard_normal(n**3), 1e-8, 500


@workload("solver", implicit_step, small=9, large=64, rtol=1e-7)
def conjugate_gradients(A, b, tol, max_steps):
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rr = r @ r
    goal = tol * np.linalg.norm(b)
    for _ in range(max_steps):
        Ap = A @ p
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr_new = r @ r
        if np.sqrt(rr_new) < goal:
            break
        p = r + (rr_new / rr) * p
        rr = rr_new
    return x


def web(rng, n):
    return graph(rng, n, 12, directed=True).tocsc(), 0.85, 1e-8


@workload("solver", web, small=300, large=200_000, rtol=1e-7)
def pagerank(A, damping, tol):
    """A[i, j] is the weight of the link from i to j, stored by column."""
    n = A.shape[0]
    out = A.sum(axis=1)
    dangling = out == 0
    share = 1 / np.where(dangling, 1, out)
    rank = np.full(n, 1 / n)
    change = np.inf
    while change > tol:
        new = damping * (A.T @ (rank * share) + rank[dangling].sum() / n) + (1 - damping) / n
        change = np.abs(new - rank).sum()
        rank = new
    return rank


def network(rng, n):
    A = graph(rng, n, 12, np.float32)
    return A, int(np.argmax(np.diff(A.indptr) == 8))


@workload("solver", network, small=2000, large=400_000, rtol=0)
def bfs_levels(A, source):
    """Hops from `source` in an undirected graph; -1 where it does not reach."""
    level = np.full(A.shape[0], -1, dtype=np.int32)
    level[source] = 0
    frontier = level == 0
    depth = 0
    while frontier.any():
        depth += 1
        frontier = (A @ frontier > 0) & (level < 0)
        level[frontier] = depth
    return level


@workload("solver", lambda rng, n: (rng.random((n, n)), 0.2, 20), small=48, large=1000)
def heat_steps(u0, nu, steps):
    """Explicit steps of the heat equation, with the border held fixed."""
    u = u0.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += nu * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u
