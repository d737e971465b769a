"""Two disc galaxies pass each other and pull out tidal tails, by direct summation: python galaxies.py tails.png"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import plait

TIME_STEP = 0.02
SOFTENING = 0.1


def accelerations(position, mass):
    """Gravity between all pairs. Compiled, the (n, n, 3) array is never stored."""
    separation = position[None, :, :] - position[:, None, :]
    squared = (separation**2).sum(axis=2) + SOFTENING**2
    pull = mass / (squared * np.sqrt(squared))
    return (pull[:, :, None] * separation).sum(axis=1)


@plait.jit(strict=True)
def advance(position, velocity, mass, steps):
    """Moves the bodies in place, by leapfrog."""
    for _ in range(steps):
        position += 0.5 * TIME_STEP * velocity
        velocity += TIME_STEP * accelerations(position, mass)
        position += 0.5 * TIME_STEP * velocity


@plait.jit(strict=True)
def energy(position, velocity, mass):
    squared = ((position[None, :, :] - position[:, None, :]) ** 2).sum(axis=2) + SOFTENING**2
    pairs = (mass[:, None] * mass / np.sqrt(squared)).sum() - mass @ mass / SOFTENING
    return 0.5 * (mass @ (velocity**2).sum(axis=1) - pairs)


def two_galaxies(stars):
    """Light stars on circular orbits around a core of unit mass, and the same turned half a revolution."""
    generator = np.random.default_rng(0)
    radius, angle = generator.uniform(0.3, 1.3, (stars, 1)), generator.uniform(0, 2 * np.pi, stars)
    outward = np.column_stack([np.cos(angle), np.sin(angle), np.zeros(stars)])
    speed = radius / (radius**2 + SOFTENING**2) ** 0.75
    position = np.vstack([np.zeros(3), radius * outward]) + np.array([-3.0, -1.4, 0.0])
    velocity = np.vstack([np.zeros(3), speed * np.cross([0, 0, 1], outward)]) + np.array([0.36, -0.06, 0.0])
    mass = np.append(1.0, np.full(stars, 0.005 / stars))
    return np.vstack([position, -position]), np.vstack([velocity, -velocity]), np.tile(mass, 2)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", help="the PNG file to write")
    parser.add_argument("--steps", type=int, default=150, help="time steps between panels")
    options = parser.parse_args(arguments)

    position, velocity, mass = two_galaxies(stars=700)
    start = energy(position, velocity, mass)
    colours = np.repeat(["tab:orange", "tab:blue"], len(mass) // 2)
    figure = Figure(figsize=(12, 8.4), layout="constrained")
    for panel, axes in enumerate(figure.subplots(2, 3).flat):
        if panel:
            advance(position, velocity, mass, options.steps)
        drift = energy(position, velocity, mass) / start - 1
        axes.scatter(position[:, 0], position[:, 1], s=3 + 40 * mass, c=colours, linewidths=0)
        axes.set(xlim=(-6, 6), ylim=(-6, 6), xticks=[], yticks=[], aspect="equal")
        axes.set_title(f"t = {panel * options.steps * TIME_STEP:.1f}, energy drift {drift:.0e}")
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
