"""Batches of tiny vectors and matrices, with the gathers and scatters around them."""

from itertools import permutations

import numpy as np

from workloads.registry import workload


def tet_inputs(rng, n):
    """A jittered block of n^3 cubes, six tetrahedra each, slightly deformed."""
    rest = np.indices((n + 1,) * 3).reshape(3, -1).T + rng.uniform(-0.1, 0.1, ((n + 1) ** 3, 3))
    corner = np.arange(len(rest)).reshape((n + 1,) * 3)[:-1, :-1, :-1].ravel()
    paths = np.array([np.cumsum((0, *p)) for p in permutations((1, n + 1, (n + 1) ** 2))])
    tets = (corner[:, None, None] + paths).reshape(-1, 4).astype(np.int32)
    edges = (rest[tets[:, 1:]] - rest[tets[:, :1]]).transpose(0, 2, 1)
    x = np.ascontiguousarray(1.1 * rest + rng.uniform(-0.05, 0.05, rest.shape))
    return x, tets, np.linalg.inv(edges), np.abs(np.linalg.det(edges)) / 6, 3.0, 10.0


@workload("small", tet_inputs, small=2, large=23, rtol=1e-11)
def neo_hookean(x, tets, rest_inv, volume, mu, lam):
    """Elastic forces on the vertices of a tetrahedral mesh."""
    corners = x[tets]
    F = (corners[:, 1:] - corners[:, :1]).transpose(0, 2, 1) @ rest_inv
    F_inv_T = np.linalg.inv(F).transpose(0, 2, 1)
    log_J = np.log(np.linalg.det(F))[:, None, None]
    P = mu * (F - F_inv_T) + lam * log_J * F_inv_T
    H = -volume[:, None, None] * (rest_inv @ P.transpose(0, 2, 1))
    forces = np.zeros_like(x)
    np.add.at(forces, tets[:, 1:], H)
    np.add.at(forces, tets[:, 0], -H.sum(axis=1))
    return forces


def star_inputs(rng, n):
    return rng.standard_normal((n, 3)), rng.uniform(0.5, 2, n), 0.05


@workload("small", star_inputs, small=43, large=1501, rtol=1e-11)
def nbody(pos, mass, softening):
    """Gravitational accelerations by direct summation."""
    d = pos[None, :, :] - pos[:, None, :]
    r2 = np.einsum("ijk,ijk->ij", d, d) + softening**2
    pull = mass / (r2 * np.sqrt(r2))
    return np.einsum("ij,ijk->ik", pull, d)


def rig_inputs(rng, n):
    rotation = np.eye(3) + 0.15 * rng.standard_normal((67, 3, 3))
    bones = np.concatenate([rotation, rng.standard_normal((67, 3, 1))], axis=2).astype(np.float32)
    points, normals = rng.standard_normal((2, n, 3), dtype=np.float32)
    weights = rng.dirichlet(np.ones(4), n).astype(np.float32)
    return points, normals, rng.integers(0, 67, (n, 4), dtype=np.int32), weights, bones


@workload("small", rig_inputs, small=301, large=300_001, rtol=1e-5)
def skinning(points, normals, joints, weights, bones):
    """Linear blend skinning, four bones to a vertex."""
    blend = np.einsum("nk,nkij->nij", weights, bones[joints])
    linear, shift = blend[:, :, :3], blend[:, :, 3]
    moved = np.einsum("nij,nj->ni", linear, points) + shift
    turned = np.einsum("nij,nj->ni", linear, normals)
    return moved, turned / np.linalg.norm(turned, axis=1, keepdims=True)


def track_inputs(rng, n):
    root = rng.standard_normal((n, 4, 4))
    F = np.eye(4) + 0.1 * np.eye(4, k=2)
    H = np.eye(4) + 0.1 * rng.standard_normal((4, 4))
    x, z = rng.standard_normal((2, n, 4))
    return x, root @ root.transpose(0, 2, 1) + np.eye(4), z, F, 0.01 * np.eye(4), H, 0.5 * np.eye(4) + 0.1


@workload("small", track_inputs, small=37, large=50_001, rtol=1e-11)
def kalman_step(x, P, z, F, Q, H, R):
    """Predict and update many independent tracks, with four states and four measurements."""
    x = x @ F.T
    P = F @ P @ F.T + Q
    HP = H @ P
    S = HP @ H.T + R
    K = np.linalg.solve(S, HP).transpose(0, 2, 1)
    innovation = z - x @ H.T
    return x + (K @ innovation[..., None])[..., 0], P - K @ HP


def terrain_inputs(rng, n):
    """A rough height field of n x n vertices, two triangles to a cell."""
    verts = np.column_stack([*np.indices((n, n)).reshape(2, -1), np.zeros(n * n)])
    verts += rng.uniform(-0.25, 0.25, verts.shape)
    corner = np.arange(n * n).reshape(n, n)[:-1, :-1].ravel()
    faces = (corner[:, None, None] + np.array([[0, n, 1], [1, n, n + 1]])).reshape(-1, 3)
    return verts.astype(np.float32), faces.astype(np.int32)


@workload("small", terrain_inputs, small=13, large=451, rtol=1e-5)
def vertex_normals(verts, faces):
    """Area-weighted unit normals at the vertices of a triangle mesh."""
    a, b, c = verts[faces[:, 0]], verts[faces[:, 1]], verts[faces[:, 2]]
    face_normals = np.cross(b - a, c - a)
    normals = np.zeros_like(verts)
    for corner in range(3):
        np.add.at(normals, faces[:, corner], face_normals)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def particle_inputs(rng, n):
    cells = int((n / 4) ** 0.5) + 4
    x = rng.uniform(1, cells - 2, (n, 2)) / cells
    return x, rng.standard_normal((n, 2)), rng.standard_normal((n, 2, 2)), rng.uniform(0.5, 1.5, n), cells


@workload("small", particle_inputs, small=53, large=100_003, rtol=1e-11)
def particle_to_grid(x, v, C, mass, cells):
    """The affine transfer of the material point method in 2-D, with quadratic B-splines."""
    base = np.floor(x * cells - 0.5).astype(np.int64)
    fx = x * cells - base
    w = np.stack([0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2], axis=1)
    share = mass[:, None, None] * w[:, :, None, 0] * w[:, None, :, 1]
    offsets = np.stack(np.meshgrid(np.arange(3), np.arange(3), indexing="ij"), axis=-1)
    dpos = (offsets - fx[:, None, None, :]) / cells
    velocity = v[:, None, None, :] + dpos @ C.transpose(0, 2, 1)[:, None]
    node = base[:, None, None, :] + offsets
    grid_mass = np.zeros((cells, cells))
    grid_momentum = np.zeros((cells, cells, 2))
    np.add.at(grid_mass, (node[..., 0], node[..., 1]), share)
    np.add.at(grid_momentum, (node[..., 0], node[..., 1]), share[..., None] * velocity)
    return grid_mass, grid_momentum
