"""The `small` workloads as explicit `plait.parallel` loops over small arrays, with the same inputs and results."""

import math

import numpy as np

import plait


def neo_hookean(x, tets, rest_inv, volume, mu, lam):
    forces = np.zeros_like(x)
    for t in plait.parallel(len(tets)):
        corners = x[tets[t]]
        F = (corners[1:] - corners[0]).T @ rest_inv[t]
        F_inv_T = np.linalg.inv(F).T
        P = mu * (F - F_inv_T) + lam * math.log(np.linalg.det(F)) * F_inv_T
        H = -volume[t] * (rest_inv[t] @ P.T)
        for k in range(3):
            forces[tets[t, k + 1]] += H[k]
        forces[tets[t, 0]] -= H.sum(axis=0)
    return forces


def nbody(pos, mass, softening):
    acceleration = np.empty_like(pos)
    for i in plait.parallel(len(pos)):
        total = np.zeros(3)
        for j in range(len(pos)):
            d = pos[j] - pos[i]
            r2 = d @ d + softening**2
            total += mass[j] / (r2 * math.sqrt(r2)) * d
        acceleration[i] = total
    return acceleration


def skinning(points, normals, joints, weights, bones):
    moved, turned = np.empty_like(points), np.empty_like(normals)
    for i in plait.parallel(len(points)):
        blend = np.zeros((3, 4), dtype=bones.dtype)
        for k in range(4):
            blend += weights[i, k] * bones[joints[i, k]]
        linear, shift = blend[:, :3], blend[:, 3]
        moved[i] = linear @ points[i] + shift
        normal = linear @ normals[i]
        turned[i] = normal / np.linalg.norm(normal)
    return moved, turned


def kalman_step(x, P, z, F, Q, H, R):
    new_x, new_P = np.empty_like(x), np.empty_like(P)
    for i in plait.parallel(len(x)):
        state = F @ x[i]
        covariance = F @ P[i] @ F.T + Q
        HP = H @ covariance
        K = np.linalg.solve(HP @ H.T + R, HP).T
        new_x[i] = state + K @ (z[i] - H @ state)
        new_P[i] = covariance - K @ HP
    return new_x, new_P


def vertex_normals(verts, faces):
    normals = np.zeros_like(verts)
    for f in plait.parallel(len(faces)):
        a, b, c = faces[f]
        normal = np.cross(verts[b] - verts[a], verts[c] - verts[a])
        normals[a] += normal
        normals[b] += normal
        normals[c] += normal
    for i in plait.parallel(len(verts)):
        normals[i] /= np.linalg.norm(normals[i])
    return normals


def particle_to_grid(x, v, C, mass, cells):
    grid_mass = np.zeros((cells, cells))
    grid_momentum = np.zeros((cells, cells, 2))
    for p in plait.parallel(len(x)):
        base = np.floor(x[p] * cells - 0.5).astype(np.int64)
        fx = x[p] * cells - base
        w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
        for i in range(3):
            for j in range(3):
                share = mass[p] * w[i][0] * w[j][1]
                dpos = (np.array([i, j]) - fx) / cells
                grid_mass[base[0] + i, base[1] + j] += share
                grid_momentum[base[0] + i, base[1] + j] += share * (v[p] + C[p] @ dpos)
    return grid_mass, grid_momentum


PROGRAMS = {
    function.__name__: function
    for function in (neo_hookean, nbody, skinning, kalman_step, vertex_normals, particle_to_grid)
}
