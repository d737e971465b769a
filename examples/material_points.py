"""Two blocks of jelly fall and collide, by the material point method: python material_points.py jelly.png"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import plait

CELLS = 64  # along each side of the unit square
WALL = 3  # cells
TIME_STEP = 2e-4
GRAVITY = 9.8
SHEAR, LAME = 150.0, 150.0  # elastic moduli over the density


def stencil(position):
    """The first of the 3 x 3 nodes around a particle, the offset from it in cells, and B-spline weights by axis."""
    base = np.floor(position * CELLS - 0.5).astype(np.int64)
    offset = position * CELLS - base
    return base, offset, np.stack([0.5 * (1.5 - offset) ** 2, 0.75 - (offset - 1) ** 2, 0.5 * (offset - 0.5) ** 2])


def particles_to_grid(position, velocity, gradient, deformation):
    """The mass and momentum at the nodes, after the impulse of the neo-Hookean stress."""
    mass, momentum = np.zeros((CELLS, CELLS)), np.zeros((CELLS, CELLS, 2))
    for p in plait.parallel(len(position)):
        F = deformation[p]
        stress = SHEAR * (F @ F.T - np.eye(2)) + LAME * np.log(np.linalg.det(F)) * np.eye(2)
        affine = gradient[p] - 4 * CELLS**2 * TIME_STEP * stress
        base, offset, weights = stencil(position[p])
        for i in range(3):
            for j in range(3):
                share = weights[i, 0] * weights[j, 1]
                arm = (np.array([i, j]) - offset) / CELLS
                mass[base[0] + i, base[1] + j] += share
                momentum[base[0] + i, base[1] + j] += share * (velocity[p] + affine @ arm)
    return mass, momentum


def grid_velocities(mass, momentum):
    """Applies gravity, and stops motion into the walls."""
    flow = momentum / np.maximum(mass, 1e-12)[:, :, None]
    flow[:, :, 1] -= TIME_STEP * GRAVITY
    flow[:WALL, :, 0] = np.maximum(flow[:WALL, :, 0], 0)
    flow[-WALL:, :, 0] = np.minimum(flow[-WALL:, :, 0], 0)
    flow[:, :WALL, 1] = np.maximum(flow[:, :WALL, 1], 0)
    flow[:, -WALL:, 1] = np.minimum(flow[:, -WALL:, 1], 0)
    return flow


@plait.jit(strict=True)
def advance(position, velocity, gradient, deformation, steps):
    """Moves the particles in place. `gradient` is that of the velocity around each one."""
    for _ in range(steps):
        flow = grid_velocities(*particles_to_grid(position, velocity, gradient, deformation))
        for p in plait.parallel(len(position)):
            base, offset, weights = stencil(position[p])
            mean, moment = np.zeros(2), np.zeros((2, 2))
            for i in range(3):
                for j in range(3):
                    part = weights[i, 0] * weights[j, 1] * flow[base[0] + i, base[1] + j]
                    mean += part
                    moment += np.outer(part, np.array([i, j]) - offset)
            velocity[p] = mean
            gradient[p] = 4 * CELLS * moment
            position[p] += TIME_STEP * mean
            deformation[p] += TIME_STEP * gradient[p] @ deformation[p]


def two_blocks():
    """Undeformed squares, four particles to a cell, thrown at each other."""
    block = np.indices((32, 32)).reshape(2, -1).T / (2 * CELLS)
    position = np.concatenate([block + np.array(corner) for corner in [(0.15, 0.3), (0.55, 0.45)]])
    velocity = np.repeat([[2.0, 0.0], [-1.5, 0.0]], len(block), axis=0)
    return position, velocity, np.zeros((len(position), 2, 2)), np.tile(np.eye(2), (len(position), 1, 1))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", help="the PNG file to write")
    parser.add_argument("--steps", type=int, default=350, help="time steps between panels")
    options = parser.parse_args(arguments)

    position, velocity, gradient, deformation = two_blocks()
    colours = np.where(velocity[:, 0] > 0, "tab:orange", "tab:blue")
    inside = (WALL - 1) / CELLS, 1 - WALL / CELLS
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    for panel, axes in enumerate(figure.subplots(2, 4).flat):
        if panel:
            advance(position, velocity, gradient, deformation, options.steps)
        axes.scatter(*position.T, s=2, c=colours, linewidths=0)
        axes.set(xlim=inside, ylim=inside, xticks=[], yticks=[], aspect="equal")
        axes.set_title(f"t = {panel * options.steps * TIME_STEP:.2f}")
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
