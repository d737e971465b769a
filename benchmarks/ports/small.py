"""The small-matrix workloads in JAX, PyTorch, Numba and Taichi.

None has a "numba" port: Numba compiles no einsum, np.add.at, or stacked matmul and linalg.
The loop ports scatter to one buffer per thread, which beats atomics on a CPU.
"""

# ruff: noqa: B023  (each closure is called, and inlined by Numba, within the iteration that defines it)

import os

import numpy as np

from ports.launchers import f32, inline, jax_unchanged, loops, run_jax, run_torch, share, taichi
from ports.vectors import add, bump, cofactor, cross, dot, load, load33, matvec, scale, store, sub, transpose, vecmat
from workloads import small

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

jax_unchanged(small.skinning, small.kalman_step)
jax_unchanged(small.nbody, ynn=False)


@small.neo_hookean.port("jax")
def _(*args):
    def f(x, tets, rest_inv, volume, mu, lam):
        corners = x[tets]
        F = (corners[:, 1:] - corners[:, :1]).mT @ rest_inv
        F_inv_T = np.linalg.inv(F).mT
        P = mu * (F - F_inv_T) + lam * np.log(np.linalg.det(F))[:, None, None] * F_inv_T
        H = -volume[:, None, None] * (rest_inv @ P.mT)
        return np.zeros_like(x).at[tets[:, 1:]].add(H).at[tets[:, 0]].add(-H.sum(axis=1))

    return run_jax(f, args)


@small.neo_hookean.port("torch")
def _(*args):
    import torch

    def f(x, tets, rest_inv, volume, mu, lam):
        corners = x[tets]
        F = (corners[:, 1:] - corners[:, :1]).mT @ rest_inv
        F_inv_T = torch.linalg.inv(F).mT
        P = mu * (F - F_inv_T) + lam * torch.linalg.det(F).log()[:, None, None] * F_inv_T
        H = -volume[:, None, None] * (rest_inv @ P.mT)
        each = torch.cat([-H.sum(1, keepdim=True), H], 1)
        return torch.zeros_like(x).index_add_(0, tets.flatten(), each.flatten(0, 1))

    return run_torch(f, args)


@small.neo_hookean.port("numba-loops")
def _(x, tets, *rest):
    jit, prange, parts = loops(len(tets) > 1000, slp=True)

    @jit
    def kernel(forces, x, tets, rest_inv, volume, mu, lam):
        for part in prange(parts):
            mine = forces[part]
            for e in share(len(tets), part, parts):
                a, b, c, d = np.uint32(tets[e, 0]), np.uint32(tets[e, 1]), np.uint32(tets[e, 2]), np.uint32(tets[e, 3])
                origin, B = load(x, a), load33(rest_inv, e)
                D = transpose((sub(load(x, b), origin), sub(load(x, c), origin), sub(load(x, d), origin)))
                F = vecmat(D[0], B), vecmat(D[1], B), vecmat(D[2], B)
                cof = cofactor(F)
                J = dot(F[0], cof[0])
                s, t = -volume[e] * mu, -volume[e] * (lam * np.log(J) - mu) / J
                P = (
                    add(scale(s, F[0]), scale(t, cof[0])),
                    add(scale(s, F[1]), scale(t, cof[1])),
                    add(scale(s, F[2]), scale(t, cof[2])),
                )
                fb, fc, fd = matvec(P, B[0]), matvec(P, B[1]), matvec(P, B[2])
                bump(mine, a, scale(-1.0, add(add(fb, fc), fd)))
                bump(mine, b, fb)
                bump(mine, c, fc)
                bump(mine, d, fd)
        for part in range(1, parts):
            for i in range(len(x)):
                bump(forces[0], i, load(forces[part], i))

    return lambda: (kernel(out := np.zeros((parts, *x.shape)), x, tets, *rest), out[0])[1]


@small.neo_hookean.port("taichi")
def _(x, tets, rest_inv, volume, mu, lam):
    ti, array = taichi(np.float64)
    n, parts = len(tets), CORES if len(tets) > 1000 else 1

    @ti.kernel
    def kernel(out: array(3, ndim=2), x: array(3), tets: array(4, of=ti.i32), rest_inv: array(3, 3), volume: array()):
        ti.loop_config(block_dim=1, serialize=parts == 1)
        for part in range(parts):
            for e in range(n * part // parts, n * (part + 1) // parts):
                t, B = tets[e], rest_inv[e]
                F = ti.Matrix.cols([x[t[k]] - x[t[0]] for k in ti.static((1, 2, 3))]) @ B
                F_inv_T = F.inverse().transpose()
                P = mu * (F - F_inv_T) + lam * ti.log(F.determinant()) * F_inv_T
                H = -volume[e] * (B @ P.transpose())
                for k in ti.static(range(3)):
                    out[part, t[k + 1]] = out[part, t[k + 1]] + H[k, :]
                out[part, t[0]] = out[part, t[0]] - (H[0, :] + H[1, :] + H[2, :])

    return lambda: (kernel(out := np.zeros((parts, *x.shape)), x, tets, rest_inv, volume), out.sum(axis=0))[1]


@small.nbody.port("torch")
def _(*args):
    def f(pos, mass, softening):
        d = pos[None] - pos[:, None]
        r2 = (d * d).sum(-1) + softening**2
        return ((mass / (r2 * r2.sqrt()))[..., None] * d).sum(1)

    return run_torch(f, args)


@small.nbody.port("numba-loops")
def _(pos, mass, softening):
    jit, prange, _ = loops(len(pos) > 200)

    @jit
    def kernel(out, pos, mass, softening):
        t = pos.T.copy()
        for i in prange(len(pos)):
            here, total = load(pos, i), (0.0, 0.0, 0.0)
            for j in range(len(pos)):
                d = sub((t[0, j], t[1, j], t[2, j]), here)
                r2 = dot(d, d) + softening * softening
                total = add(total, scale(mass[j] / (r2 * np.sqrt(r2)), d))
            store(out, i, total)

    return lambda: (kernel(out := np.empty_like(pos), pos, mass, softening), out)[1]


@small.nbody.port("taichi")
def _(pos, mass, softening):
    ti, array = taichi(np.float64)
    n = len(pos)

    @ti.kernel
    def kernel(out: array(3), pos: array(3), mass: array()):
        ti.loop_config(block_dim=32, serialize=n < 200)
        for i in range(n):
            here, total = pos[i], ti.Vector([0.0, 0.0, 0.0])
            for j in range(n):
                d = pos[j] - here
                r2 = d.norm_sqr() + softening**2
                total += mass[j] / (r2 * ti.sqrt(r2)) * d
            out[i] = total

    return lambda: (kernel(out := np.empty_like(pos), pos, mass), out)[1]


@small.skinning.port("torch")
def _(*args):
    import torch.nn.functional as F

    def f(points, normals, joints, weights, bones):
        blend = (weights[:, :, None, None] * bones[joints]).sum(1)
        linear, shift = blend[:, :, :3], blend[:, :, 3]
        return (linear * points[:, None]).sum(-1) + shift, F.normalize((linear * normals[:, None]).sum(-1))

    return run_torch(f, args)


@small.skinning.port("numba-loops")
def _(points, *rest):
    jit, prange, _ = loops(len(points) > 2000)

    @jit
    def kernel(moved, turned, points, normals, joints, weights, bones):
        flat = bones.reshape(-1)
        for i in prange(len(points)):
            j0, j1 = 12 * np.uint32(joints[i, 0]), 12 * np.uint32(joints[i, 1])
            j2, j3 = 12 * np.uint32(joints[i, 2]), 12 * np.uint32(joints[i, 3])
            w0, w1, w2, w3 = weights[i, 0], weights[i, 1], weights[i, 2], weights[i, 3]

            def mix(k):
                return w0 * flat[j0 + k] + w1 * flat[j1 + k] + w2 * flat[j2 + k] + w3 * flat[j3 + k]

            linear = (mix(0), mix(1), mix(2)), (mix(4), mix(5), mix(6)), (mix(8), mix(9), mix(10))
            p, n = add(matvec(linear, load(points, i)), (mix(3), mix(7), mix(11))), matvec(linear, load(normals, i))
            store(moved, i, p)
            store(turned, i, scale(f32(1) / np.sqrt(dot(n, n)), n))

    return lambda: (kernel(*(out := (np.empty_like(points), np.empty_like(points))), points, *rest), out)[1]


@small.skinning.port("taichi")
def _(points, *rest):
    ti, array = taichi(np.float32)
    n, vectors = len(points), array(3)

    @ti.kernel
    def kernel(
        moved: vectors,
        turned: vectors,
        points: vectors,
        normals: vectors,
        joints: array(4, of=ti.i32),
        weights: array(4),
        bones: array(3, 4),
    ):
        ti.loop_config(serialize=n < 2000)
        for i in range(n):
            blend = ti.Matrix.zero(float, 3, 4)
            for k in ti.static(range(4)):
                blend += weights[i][k] * bones[joints[i][k]]
            p, d = blend[:, :3] @ points[i] + blend[:, 3], (blend[:, :3] @ normals[i]).normalized()
            moved[i], turned[i] = p, d

    return lambda: (kernel(*(out := (np.empty_like(points), np.empty_like(points))), points, *rest), out)[1]


@small.kalman_step.port("torch")
def _(*args):
    import torch

    def f(x, P, z, F, Q, H, R):
        x = x @ F.T
        P = F @ P @ F.T + Q
        HP = H @ P
        K = torch.linalg.solve(HP @ H.T + R, HP).mT
        return x + (K @ (z - x @ H.T)[..., None])[..., 0], P - K @ HP

    return run_torch(f, args)


LANES = 32  # tracks to a tile; the tile's last axis is the SIMD axis


@inline
def tile_product(out, a, b, plus):
    """out = (a @ b + plus).T in each lane, for 4 x 4 matrices a and plus and a tile b."""
    for i in range(4):
        a0, a1, a2, a3 = a[i, 0], a[i, 1], a[i, 2], a[i, 3]
        for j in range(4):
            c = plus[j, i]
            for t in range(LANES):
                out[j, i, t] = c + a0 * b[0, j, t] + a1 * b[1, j, t] + a2 * b[2, j, t] + a3 * b[3, j, t]


@small.kalman_step.port("numba-loops")
def _(x, P, *rest):
    jit, prange, parts = loops(len(x) > 500)
    n = len(x)

    @jit
    def kernel(new_x, new_P, x, P, z, F, Q, H, R):
        for part in prange(parts):
            A, B, S = np.ones((4, 4, LANES)), np.empty((4, 4, LANES)), np.empty((4, 4, LANES))
            y, guess, inv, zero = np.zeros((4, LANES)), np.zeros((4, LANES)), np.empty((4, LANES)), np.zeros((4, 4))
            for block in share(-(-n // LANES), part, parts):
                lo = np.int64(block) * LANES
                count = min(LANES, n - lo)
                for t in range(count):
                    k = np.uint64(lo + t)
                    for i in range(4):
                        guess[i, t] = F[i, 0] * x[k, 0] + F[i, 1] * x[k, 1] + F[i, 2] * x[k, 2] + F[i, 3] * x[k, 3]
                        y[i, t] = z[k, i]
                        for j in range(4):
                            A[i, j, t] = P[k, i, j]
                for i in range(4):
                    for j in range(4):
                        for t in range(LANES):
                            y[i, t] -= H[i, j] * guess[j, t]
                tile_product(B, F, A, zero)
                tile_product(A, F, B, Q)  # the predicted P
                tile_product(B, H, A, zero)  # (H P).T
                tile_product(S, H, B, R)
                for p in range(4):  # S = L D L.T; apply L^-1 to H P and to the innovation
                    for t in range(LANES):
                        inv[p, t] = 1 / S[p, p, t]
                    for i in range(p + 1, 4):
                        for t in range(LANES):
                            m = S[i, p, t] * inv[p, t]
                            y[i, t] -= m * y[p, t]
                            S[p, i, t] = m
                        for j in range(4):
                            for t in range(LANES):
                                B[j, i, t] -= S[p, i, t] * B[j, p, t]
                        for j in range(i, 4):
                            for t in range(LANES):
                                S[j, i, t] -= S[p, i, t] * S[j, p, t]
                for i in range(4):
                    for p in range(4):
                        for t in range(LANES):
                            S[i, p, t] = B[i, p, t] * inv[p, t]
                            guess[i, t] += S[i, p, t] * y[p, t]
                    for j in range(4):
                        for t in range(LANES):
                            A[i, j, t] -= (
                                S[i, 0, t] * B[j, 0, t]
                                + S[i, 1, t] * B[j, 1, t]
                                + (S[i, 2, t] * B[j, 2, t] + S[i, 3, t] * B[j, 3, t])
                            )
                for t in range(count):
                    k = np.uint64(lo + t)
                    for i in range(4):
                        new_x[k, i] = guess[i, t]
                        for j in range(4):
                            new_P[k, i, j] = A[i, j, t]

    return lambda: (kernel(*(out := (np.empty_like(x), np.empty_like(P))), x, P, *rest), out)[1]


@small.kalman_step.port("taichi")
def _(x, P, z, *model):
    ti, array = taichi(np.float64)
    n, model = len(x), np.stack(model)

    @ti.kernel
    def kernel(new_x: array(4), new_P: array(4, 4), xs: array(4), Ps: array(4, 4), z: array(4), model: array(4, 4)):
        ti.loop_config(serialize=n < 500)
        for i in range(n):
            F, Q, H, R = model[0], model[1], model[2], model[3]
            x = F @ xs[i]
            P = F @ Ps[i] @ F.transpose() + Q
            HP = H @ P
            K = ((HP @ H.transpose() + R).inverse() @ HP).transpose()
            new_x[i], new_P[i] = x + K @ (z[i] - H @ x), P - K @ HP

    return lambda: (kernel(*(out := (np.empty_like(x), np.empty_like(P))), x, P, z, model), out)[1]


@small.vertex_normals.port("jax")
def _(*args):
    def f(verts, faces):
        a, b, c = verts[faces[:, 0]], verts[faces[:, 1]], verts[faces[:, 2]]
        normals = np.zeros_like(verts).at[faces].add(np.cross(b - a, c - a)[:, None])
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    return run_jax(f, args)


@small.vertex_normals.port("torch")
def _(*args):
    import torch

    def f(verts, faces):
        a, b, c = verts[faces[:, 0]], verts[faces[:, 1]], verts[faces[:, 2]]
        face_normals, normals = torch.linalg.cross(b - a, c - a), torch.zeros_like(verts)
        for corner in range(3):
            normals.index_add_(0, faces[:, corner], face_normals)
        return torch.nn.functional.normalize(normals)

    return run_torch(f, args)


@small.vertex_normals.port("numba-loops")
def _(verts, faces):
    jit, prange, parts = loops(len(faces) > 5000)

    @jit
    def kernel(out, sums, verts, faces):
        for part in prange(parts):
            mine = sums[part]
            for i in range(len(verts)):
                store(mine, i, (f32(0), f32(0), f32(0)))
            for f in share(len(faces), part, parts):
                a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
                normal = cross(sub(load(verts, b), load(verts, a)), sub(load(verts, c), load(verts, a)))
                bump(mine, a, normal)
                bump(mine, b, normal)
                bump(mine, c, normal)
        for i in prange(len(verts)):
            total = load(sums[0], i)
            for part in range(1, parts):
                total = add(total, load(sums[part], i))
            store(out, i, scale(f32(1) / np.sqrt(dot(total, total)), total))

    return lambda: (kernel(out := np.empty_like(verts), np.empty((parts, *verts.shape), f32), verts, faces), out)[1]


@small.vertex_normals.port("taichi")
def _(verts, faces):
    ti, array = taichi(np.float32)
    n, parts = len(faces), CORES if len(faces) > 5000 else 1

    @ti.kernel
    def kernel(out: array(3), sums: array(3, ndim=2), verts: array(3), faces: array(3, of=ti.i32)):
        ti.loop_config(block_dim=1, serialize=parts == 1)
        for part in range(parts):
            for i in range(n * part // parts, n * (part + 1) // parts):
                f = faces[i]
                normal = (verts[f[1]] - verts[f[0]]).cross(verts[f[2]] - verts[f[0]])
                for k in ti.static(range(3)):
                    sums[part, f[k]] = sums[part, f[k]] + normal
        ti.loop_config(serialize=parts == 1)
        for i in range(out.shape[0]):
            total = sums[0, i]
            for part in ti.static(range(1, parts)):
                total += sums[part, i]
            out[i] = total.normalized()

    return lambda: (kernel(out := np.empty_like(verts), np.zeros((parts, *verts.shape), f32), verts, faces), out)[1]


def transfer(xp, base, offsets, x, v, C, mass, cells):
    """particle_to_grid up to its scatters, for either array module."""
    fx = x * cells - base
    w = xp.stack([0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2], 1)
    part = mass[:, None, None] * w[:, :, None, 0] * w[:, None, :, 1]
    dpos = (offsets - fx[:, None, None, :]) / cells
    velocity = v[:, None, None, :] + (dpos[..., None, :] * C[:, None, None]).sum(-1)
    node = base[:, None, None, :] + offsets
    return node[..., 0] * cells + node[..., 1], part, part[..., None] * velocity


OFFSETS = np.indices((3, 3)).transpose(1, 2, 0).copy()


@small.particle_to_grid.port("jax")
def _(*args):
    def f(x, v, C, mass, cells):
        node, part, momentum = transfer(np, np.floor(x * cells - 0.5).astype(int), OFFSETS, x, v, C, mass, cells)
        grid_mass = np.zeros(cells * cells).at[node].add(part)
        grid_momentum = np.zeros((cells * cells, 2)).at[node].add(momentum)
        return grid_mass.reshape(cells, cells), grid_momentum.reshape(cells, cells, 2)

    return run_jax(f, args, ynn=False)


@small.particle_to_grid.port("torch")
def _(*args):
    import torch

    offsets = torch.from_numpy(OFFSETS)

    def f(x, v, C, mass, cells):
        node, part, momentum = transfer(torch, (x * cells - 0.5).floor().long(), offsets, x, v, C, mass, cells)
        grid_mass = x.new_zeros(cells * cells).index_add_(0, node.flatten(), part.flatten())
        grid_momentum = x.new_zeros(cells * cells, 2).index_add_(0, node.flatten(), momentum.flatten(0, 2))
        return grid_mass.view(cells, cells), grid_momentum.view(cells, cells, 2)

    return run_torch(f, args)


@inline
def spline(f):
    return 0.5 * (1.5 - f) * (1.5 - f), 0.75 - (f - 1) * (f - 1), 0.5 * (f - 0.5) * (f - 0.5)


@small.particle_to_grid.port("numba-loops")
def _(x, v, C, mass, cells):
    jit, prange, parts = loops(len(x) > 2000)

    @jit
    def kernel(grid_mass, grid_momentum, x, v, C, mass):
        grids = np.empty((parts, cells * cells * 3))
        for part in prange(parts):
            mine = grids[part]
            mine[:] = 0
            for p in share(len(x), part, parts):
                bi, bj = int(x[p, 0] * cells - 0.5), int(x[p, 1] * cells - 0.5)
                fi, fj = x[p, 0] * cells - bi, x[p, 1] * cells - bj
                wi, wj, m, vi, vj = spline(fi), spline(fj), mass[p], v[p, 0], v[p, 1]
                c00, c01, c10, c11 = C[p, 0, 0] / cells, C[p, 0, 1] / cells, C[p, 1, 0] / cells, C[p, 1, 1] / cells

                def put(i, j, w):
                    at = np.uint32(3 * ((bi + i) * cells + bj + j))
                    mine[at] += w
                    mine[at + 1] += w * (vi + c00 * (i - fi) + c01 * (j - fj))
                    mine[at + 2] += w * (vj + c10 * (i - fi) + c11 * (j - fj))

                def put_row(i, w):
                    put(i, 0, w * wj[0])
                    put(i, 1, w * wj[1])
                    put(i, 2, w * wj[2])

                put_row(0, m * wi[0])
                put_row(1, m * wi[1])
                put_row(2, m * wi[2])
        for i in prange(cells):
            for j in range(cells):
                total, at = (0.0, 0.0, 0.0), 3 * (np.int64(i) * cells + j)
                for part in range(parts):
                    total = add(total, (grids[part, at], grids[part, at + 1], grids[part, at + 2]))
                grid_mass[i, j], grid_momentum[i, j, 0], grid_momentum[i, j, 1] = total

    return lambda: (kernel(*(out := (np.empty((cells, cells)), np.empty((cells, cells, 2)))), x, v, C, mass), out)[1]


@small.particle_to_grid.port("taichi")
def _(x, v, C, mass, cells):
    ti, array = taichi(np.float64)
    n, parts = len(x), CORES if len(x) > 2000 else 1

    @ti.kernel
    def kernel(grids: array(3, ndim=3), x: array(2), v: array(2), C: array(2, 2), mass: array()):
        ti.loop_config(block_dim=1, serialize=parts == 1)
        for part in range(parts):
            for p in range(n * part // parts, n * (part + 1) // parts):
                base = int(x[p] * cells - 0.5)
                fx, m, velocity, affine = x[p] * cells - base, mass[p], v[p], C[p] / cells
                w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
                for i, j in ti.static(ti.ndrange(3, 3)):
                    u = velocity + affine @ (ti.Vector([i, j]) - fx)
                    node = ti.Vector([part, base.x + i, base.y + j])
                    grids[node] = grids[node] + m * w[i].x * w[j].y * ti.Vector([1.0, u.x, u.y])

    def run():
        kernel(grids := np.zeros((parts, cells, cells, 3)), x, v, C, mass)
        grid = grids.sum(axis=0)
        return grid[..., 0], grid[..., 1:]

    return run
