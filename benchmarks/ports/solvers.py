"""The solvers in other tools."""

import numpy as np

from ports.adapters import from_graphblas, jax_call, loops, raw, threads, to_graphblas, to_torch
from ports.mkl import TRANSPOSED, MklMatrix, mkl_axpby, mkl_dot
from ports.rows import scalar_helpers
from workloads.solvers import bfs_levels, conjugate_gradients, heat_steps, pagerank

# conjugate_gradients


@conjugate_gradients.port("jax")
def _(A, b, tol, max_steps):
    from jax.scipy.sparse.linalg import cg

    return jax_call(lambda A, b: cg(lambda p: A @ p, b, tol=tol, maxiter=max_steps)[0], A, b)


@conjugate_gradients.port("torch")
def _(*args):
    import torch

    A, b, tol, max_steps = to_torch(*args)

    def run():
        x, r, p, Ap = torch.zeros_like(b), b.clone(), b.clone(), torch.empty_like(b)
        rr = r.dot(r).item()
        goal = tol**2 * rr
        for _ in range(max_steps):
            torch.mv(A, p, out=Ap)
            alpha = rr / p.dot(Ap).item()
            x.add_(p, alpha=alpha)
            r.sub_(Ap, alpha=alpha)
            rr, previous = r.dot(r).item(), rr
            if rr < goal:
                break
            torch.add(r, p, alpha=rr / previous, out=p)
        return x.numpy()

    return run


@conjugate_gradients.port("numba-loops")
def _(A, b, tol, max_steps):
    from numba import prange

    row_dot = scalar_helpers().row_dot

    @loops(threads(A.nnz) > 1)
    def kernel(ptr, cols, data, b, tol, max_steps, x, r, p, Ap):
        n, rr = len(b), 0.0
        for i in prange(n):
            x[i], r[i], p[i] = 0, b[i], b[i]
            rr += b[i] * b[i]
        goal = tol * tol * rr
        for _ in range(max_steps):
            pAp = 0.0
            for i in prange(n):
                Ap[i] = s = row_dot(ptr, cols, data, i, p)
                pAp += p[i] * s
            alpha, rr_new = rr / pAp, 0.0
            for i in prange(n):
                r[i] = s = r[i] - alpha * Ap[i]
                rr_new += s * s
            beta, rr = rr_new / rr, rr_new
            for i in prange(n):
                x[i] += alpha * p[i]
                p[i] = r[i] + beta * p[i]
            if rr < goal:
                break
        return x

    a = raw(A)
    return lambda: kernel(*a, b, tol, max_steps, *np.empty((4, len(b))))


@conjugate_gradients.port("mkl")
def _(A, b, tol, max_steps):
    A = MklMatrix.of(A).optimised()

    def run():
        x, r, p, Ap = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
        rr = mkl_dot(r, r)
        goal = tol**2 * rr
        for _ in range(max_steps):
            alpha = rr / mkl_dot(p, A.times(p, Ap))
            mkl_axpby(alpha, p, 1, x)
            mkl_axpby(-alpha, Ap, 1, r)
            rr, previous = mkl_dot(r, r), rr
            if rr < goal:
                break
            mkl_axpby(1, r, rr / previous, p)
        return x

    return run


# pagerank. At is the transpose of A: the same arrays, read as CSR.


@pagerank.port("jax")
def _(*args):
    import jax
    import jax.numpy as jnp

    def f(At, damping, tol):
        n = len(At.indptr) - 1
        out = At.col_sums(At.data, n)
        share = 1 / jnp.where(out == 0, 1, out)

        def step(state):
            rank, _ = state
            new = damping * (At @ (rank * share) + jnp.where(out == 0, rank, 0).sum() / n) + (1 - damping) / n
            return new, jnp.abs(new - rank).sum()

        return jax.lax.while_loop(lambda state: state[1] > tol, step, (jnp.full(n, 1 / n), jnp.inf))[0]

    return jax_call(f, *args)


@pagerank.port("torch")
def _(*args):
    import torch

    At, damping, tol = to_torch(*args)
    n = At.shape[0]

    def run():
        out = torch.bincount(At.col_indices(), At.values(), n)
        dangling = (out == 0).double()
        share = damping / (out + dangling)
        rank, change = torch.full_like(out, 1 / n), np.inf
        while change > tol:
            new = (At @ (rank * share)).add_((damping * rank.dot(dangling).item() + 1 - damping) / n)
            change = rank.sub_(new).abs_().sum().item()
            rank = new
        return rank.numpy()

    return run


@pagerank.port("numba-loops")
def _(A, damping, tol):
    from numba import prange

    row_dot = scalar_helpers().row_dot

    @loops(threads(A.nnz) > 1)
    def kernel(ptr, rows, data, damping, tol):
        n = len(ptr) - 1
        share, rank, sent, sent_next = np.zeros(n), np.empty(n), np.empty(n), np.empty(n)
        for p in range(len(data)):
            share[rows[p]] += data[p]
        lost = 0.0
        for i in prange(n):
            lost += (share[i] == 0) / n
            share[i] = damping / share[i] if share[i] else 0.0
            rank[i], sent[i] = 1 / n, share[i] / n
        while True:
            base = (damping * lost + 1 - damping) / n
            change, lost_next = 0.0, 0.0
            for i in prange(n):
                new = base + row_dot(ptr, rows, data, i, sent)
                change += abs(new - rank[i])
                lost_next += new * (share[i] == 0)
                rank[i], sent_next[i] = new, new * share[i]
            if change <= tol:
                return rank
            sent, sent_next, lost = sent_next, sent, lost_next

    a = raw(A)
    return lambda: kernel(*a, damping, tol)


@pagerank.port("mkl")
def _(A, damping, tol):
    At, n = MklMatrix.of(A.T).optimised(), A.shape[0]

    def run():
        out = At.times(np.ones(n), op=TRANSPOSED)
        dangling = (out == 0).astype(float)
        share = damping / (out + dangling)
        rank, new, sent, change = np.full(n, 1 / n), np.empty(n), np.empty(n), np.inf
        while change > tol:
            At.times(np.multiply(rank, share, out=sent), new)
            new += (damping * mkl_dot(rank, dangling) + 1 - damping) / n
            rank -= new
            change = np.abs(rank, out=rank).sum()
            rank, new = new, rank
        return rank

    return run


@pagerank.port("graphblas")
def _(A, damping, tol):
    from graphblas import Vector, binary, semiring, unary

    (At,), n = to_graphblas(A.T), A.shape[0]

    def run():
        out = At.reduce_columnwise().new()
        share = Vector.from_scalar(0.0, n)
        share(binary.plus) << damping / out
        dangling = (share == 0).new(float)
        rank, new, sent, change = Vector.from_scalar(1 / n, n), Vector(float, n), Vector(float, n), np.inf
        while change > tol:
            sent << rank.ewise_mult(share)
            new[:] = (damping * rank.inner(dangling).new().value + 1 - damping) / n
            new(binary.plus) << At.mxv(sent, semiring.plus_times)
            rank(binary.minus) << new
            rank << unary.abs(rank)
            change = rank.reduce().new().value
            rank, new = new, rank
        return from_graphblas(rank, 0)

    return run


# bfs_levels. The experts use what the program does not say: that A is symmetric and its entries positive.


@bfs_levels.port("jax")
def _(*args):
    import jax
    import jax.numpy as jnp

    def f(A, source):
        def step(state):
            level, frontier, depth = state
            frontier = (A @ frontier.astype(A.data.dtype) > 0) & (level < 0)
            return jnp.where(frontier, depth, level), frontier, depth + 1

        level = jnp.full(len(A.indptr) - 1, -1, jnp.int32).at[source].set(0)
        return jax.lax.while_loop(lambda state: state[1].any(), step, (level, level == 0, jnp.int32(1)))[0]

    return jax_call(f, *args)


@bfs_levels.port("torch")
def _(*args):
    import torch

    A, source = to_torch(*args)

    def run():
        level = torch.full(A.shape[:1], -1, dtype=torch.int32)
        level[source] = 0
        frontier, depth = level == 0, 0
        while frontier.any():
            depth += 1
            frontier = (A @ frontier.float() > 0) & (level < 0)
            level.masked_fill_(frontier, depth)
        return level.numpy()

    return run


@bfs_levels.port("numba-loops")
def _(A, source):
    """Pushes from a small frontier, and pulls into the unvisited nodes from a large one."""
    from numba import prange

    @loops(threads(A.nnz, 100_000) > 1)
    def kernel(ptr, cols, source, level, queue):
        n = len(level)
        level[source], queue[0] = 0, source
        head, tail, depth, size = 0, 1, 0, 1
        while size > 0:
            depth += 1
            if size < n // 40:
                if head == tail:
                    for i in range(n):
                        if level[i] == depth - 1:
                            queue[tail] = i
                            tail += 1
                for q in range(head, tail):
                    for p in range(ptr[queue[q]], ptr[queue[q] + 1]):
                        if level[cols[p]] < 0:
                            level[cols[p]], queue[tail] = depth, cols[p]
                            tail += 1
                head += size
                size = tail - head
            else:
                found = 0
                for i in prange(n):
                    if level[i] < 0:
                        for p in range(ptr[i], ptr[i + 1]):
                            if level[cols[p]] == depth - 1:
                                level[i] = depth
                                found += 1
                                break
                head, size = tail, found
        return level

    (ptr, cols, _), n = raw(A), A.shape[0]
    return lambda: kernel(ptr, cols, source, np.full(n, -1, np.int32), np.empty(n, np.uint32))


@bfs_levels.port("graphblas")
def _(A, source):
    from graphblas import Vector, semiring

    (A,) = to_graphblas(A.astype(bool))
    reach = semiring.any_pair[bool]

    def run():
        level, frontier = Vector(np.int32, A.nrows), Vector(bool, A.nrows)
        frontier[source] = True
        depth = 0
        while size := frontier.nvals:
            level(frontier.S)[:] = depth
            step = frontier.vxm(A, reach) if size < A.nrows // 40 else A.mxv(frontier, reach)
            frontier(~level.S, replace=True) << step
            depth += 1
        return from_graphblas(level, -1)

    return run


# heat_steps


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


@heat_steps.port("jax")
def _(u0, nu, steps):
    import jax
    import jax.numpy as jnp

    def f(u, nu):
        return jax.lax.fori_loop(0, steps, lambda _, u: u + jnp.pad(nu * laplacian(u), 1), u, unroll=2)

    return jax_call(f, u0, nu)


@heat_steps.port("torch")
def _(*args):
    import torch

    u0, nu, steps = to_torch(*args)

    @torch.compile(dynamic=False)
    def step(u, inner):
        inner.copy_(u[1:-1, 1:-1] + nu * laplacian(u))

    def run():
        u, v = u0.clone(), u0.clone()
        u_inner, v_inner = u[1:-1, 1:-1], v[1:-1, 1:-1]
        for _ in range(steps):
            step(u, v_inner)
            u, v, u_inner, v_inner = v, u, v_inner, u_inner
        return u.numpy()

    return run


@heat_steps.port("numba-loops")
def _(u0, nu, steps):
    from numba import prange

    @loops(threads(u0.size) > 1)
    def kernel(u, v, nu, steps):
        n, m = u.shape
        for _ in range(steps):
            for i in prange(n - 2):
                up, row, down, out = u[i], u[i + 1], u[i + 2], v[i + 1]
                for j in range(m - 2):
                    out[j + 1] = row[j + 1] + nu * (down[j + 1] + up[j + 1] + row[j + 2] + row[j] - 4 * row[j + 1])
            u, v = v, u
        return u

    return lambda: kernel(u0.copy(), u0.copy(), nu, steps)
