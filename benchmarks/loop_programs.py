"""Classic programs written with loops, as a user of Numba would write them. Each comes with its inputs."""

import math

import numpy as np

PROGRAMS = {}


def program(make_inputs):
    def register(function):
        PROGRAMS[function.__name__] = function, make_inputs
        return function

    return register


def positive_definite(rng, n):
    root = rng.standard_normal((n, n))
    return root @ root.T + n * np.eye(n)


@program(lambda rng, scale: (positive_definite(rng, 40 * scale),))
def lu_factorisation(matrix):
    a = matrix.copy()
    n = len(a)
    for k in range(n - 1):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return a


@program(lambda rng, scale: (positive_definite(rng, 40 * scale),))
def cholesky(a):
    n = len(a)
    lower = np.zeros_like(a)
    for j in range(n):
        lower[j, j] = math.sqrt(a[j, j] - np.dot(lower[j, :j], lower[j, :j]))
        for i in range(j + 1, n):
            lower[i, j] = (a[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
    return lower


@program(lambda rng, scale: (rng.integers(0, 4, 200 * scale), rng.integers(0, 4, 190 * scale)))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + change)
    return table[-1, -1]


@program(lambda rng, scale: (rng.integers(1, 100, 30 * scale), rng.random(30 * scale), 1000 * scale))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@program(lambda rng, scale: (rng.random((25 * scale, 25 * scale)),))
def shortest_paths(lengths):
    distance = lengths.copy()
    n = len(distance)
    for k in range(n):
        for i in range(n):
            distance[i] = np.minimum(distance[i], distance[i, k] + distance[k])
    return distance


@program(lambda rng, scale: (rng.random((30 * scale, 30 * scale)), 10))
def gauss_seidel(start, sweeps):
    u = start.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


@program(lambda rng, scale: (rng.random((50 * scale, 50 * scale)), rng.random((5, 5))))
def convolve_by_slices(image, kernel):
    rows, columns = kernel.shape
    out = np.empty((image.shape[0] - rows + 1, image.shape[1] - columns + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = (image[i : i + rows, j : j + columns] * kernel).sum()
    return out


@program(lambda rng, scale: (np.linspace(-2, 0.6, 50 * scale), np.linspace(-1.2, 1.2, 40 * scale), 100))
def mandelbrot(xs, ys, limit):
    counts = np.zeros((len(ys), len(xs)), np.int32)
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            real = imaginary = 0.0
            steps = 0
            while real * real + imaginary * imaginary <= 4 and steps < limit:
                real, imaginary = real * real - imaginary * imaginary + x, 2 * real * imaginary + y
                steps += 1
            counts[row, column] = steps
    return counts


@program(lambda rng, scale: (rng.random((80 * scale, 12)),))
def pairwise_distances(points):
    n, dimensions = points.shape
    out = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(dimensions):
                total += (points[i, k] - points[j, k]) ** 2
            out[i, j] = math.sqrt(total)
    return out


@program(lambda rng, scale: tuple(rng.random((4, 50_000 * scale)) + np.array([[0], [4], [0], [0]])))
def tridiagonal_solve(below, diagonal, above, right):
    n = len(right)
    factor, x = np.empty(n), np.empty(n)
    factor[0], x[0] = above[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - below[i] * factor[i - 1]
        factor[i] = above[i] / pivot
        x[i] = (right[i] - below[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= factor[i] * x[i + 1]
    return x
