"""Programs from other fields, in awkward forms: Fortran order, strides, tall and wide shapes, short axes, integers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workloads.dense import normal32
from workloads.registry import workload


def network_inputs(rng, n):
    sizes = (784, 500, 10)
    weights = [normal32(rng, a, b) / a**0.5 for a, b in (sizes[:2], sizes[1:])]
    return normal32(rng, n, 784), weights[0], normal32(rng, 500), weights[1], normal32(rng, 10)


@workload("fields", network_inputs, small=9, large=2001, rtol=2e-5)
def perceptron(x, w1, b1, w2, b2):
    """Log-probabilities from a network with one hidden layer."""
    logits = np.maximum(x @ w1 + b1, 0) @ w2 + b2
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def image_batch(rng, n):
    return normal32(rng, 4, n, n, 24), normal32(rng, 3, 3, 24, 40) / 15


@workload("fields", image_batch, small=7, large=91, rtol=2e-5)
def convolution(x, kernel):
    """A 3x3 convolution with channels last, and its activation."""
    windows = sliding_window_view(x, (3, 3), axis=(1, 2))
    return np.maximum(np.tensordot(windows, kernel, ((4, 5, 3), (0, 1, 2))), 0)


@workload("fields", lambda rng, n: (normal32(rng, 8, 16, 5 * n, 5 * n), 5), small=2, large=43, rtol=0)
def max_pool(x, size):
    """Pooling with channels first, over windows whose size is an argument."""
    batch, channels, height, width = x.shape
    return x.reshape(batch, channels, height // size, size, width // size, size).max(axis=(3, 5))


def feature_maps(rng, n):
    return 1 + normal32(rng, 32, 48, n, n), normal32(rng, 48), normal32(rng, 48)


@workload("fields", feature_maps, small=5, large=57, rtol=2e-5)
def batch_norm(x, gamma, beta):
    mean, var = x.mean(axis=(0, 2, 3), keepdims=True), x.var(axis=(0, 2, 3), keepdims=True)
    return (x - mean) / np.sqrt(var + 1e-5) * gamma[:, None, None] + beta[:, None, None]


def token_inputs(rng, n):
    angles = np.arange(n, dtype=np.float32)[:, None, None] * 1e4 ** -np.linspace(0, 1, 32, dtype=np.float32)
    return normal32(rng, n, 12, 64), np.cos(angles), np.sin(angles)


@workload("fields", token_inputs, small=7, large=5001, rtol=1e-6)
def rotary_embedding(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], axis=-1).reshape(x.shape)


def optimiser_inputs(rng, n):
    return normal32(rng, n), normal32(rng, n), normal32(rng, n), normal32(rng, n) ** 2, 1e-3


@workload("fields", optimiser_inputs, small=1001, large=3_000_001, rtol=1e-5)
def adam_step(weight, gradient, first, second, rate):
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * gradient**2
    return weight - rate * first / (np.sqrt(second) + 1e-8), first, second


def search_inputs(rng, n):
    library = normal32(rng, n, 96)
    return library[rng.integers(0, n, 100)] + 0.1 * normal32(rng, 100, 96), library


@workload("fields", search_inputs, small=41, large=30_001, rtol=2e-5)
def cosine_search(queries, library):
    """Each query's best match among embeddings."""
    scores = queries @ (library / np.linalg.norm(library, axis=1, keepdims=True)).T
    return scores.argmax(axis=1), scores.max(axis=1)


def regression_inputs(rng, n):
    return rng.standard_normal((n, 37)), rng.integers(0, 2, n).astype(float), 0.2 * rng.standard_normal(37)


@workload("fields", regression_inputs, small=101, large=200_001)
def logistic_gradient(x, y, w):
    """A tall table, read by rows and then by columns."""
    p = 1 / (1 + np.exp(-(x @ w)))
    return x.T @ (p - y) / len(y), -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


@workload("fields", lambda rng, n: (np.asfortranarray(rng.standard_normal((n, 45))),), small=61, large=60_001)
def correlations(x):
    """Of the columns of a table in Fortran order."""
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    return z.T @ z / len(x)


def mixture_inputs(rng, n):
    return rng.standard_normal((n, 7)), rng.standard_normal((5, 7)), rng.uniform(0.5, 2, (5, 7))


@workload("fields", mixture_inputs, small=53, large=200_001)
def mixture_weights(x, means, variances):
    """The expectation step for five Gaussians in seven dimensions."""
    log_p = -0.5 * ((x[:, None, :] - means) ** 2 / variances).sum(axis=2) - 0.5 * np.log(variances).sum(axis=1)
    p = np.exp(log_p - log_p.max(axis=1, keepdims=True))
    return p / p.sum(axis=1, keepdims=True)


def price_inputs(rng, n):
    return (100 * np.exp(0.01 * rng.standard_normal((n, 1001)).cumsum(axis=1)),)


@workload("fields", price_inputs, small=5, large=3001)
def drawdown(prices):
    """The worst fall from a peak, and the volatility, of each series."""
    worst = (1 - prices / np.maximum.accumulate(prices, axis=1)).max(axis=1)
    return worst, np.diff(np.log(prices), axis=1).std(axis=1)


@workload("fields", lambda rng, n: (normal32(rng, 6, n),), small=301, large=1_000_003, rtol=1e-5)
def class_map(scores):
    """A softmax down the short axis of a wide array, as in image segmentation."""
    p = np.exp(scores - scores.max(axis=0))
    return p / p.sum(axis=0), scores.argmax(axis=0)


@workload(
    "fields", lambda rng, n: (rng.integers(0, 256, (n, n * 3 // 2), dtype=np.uint8),), small=37, large=2161, rtol=0
)
def sobel(image):
    p = image.astype(np.int16)
    across = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    down = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    return np.minimum(np.abs(across) + np.abs(down), 255).astype(np.uint8)


def warp_inputs(rng, n):
    y, x = np.indices((n, n), dtype=np.float32) * 0.9 + 1
    return normal32(rng, n + 4, n + 4), y + np.sin(x / 9), x + np.cos(y / 9)


@workload("fields", warp_inputs, small=31, large=1201, rtol=1e-5)
def bilinear_warp(image, y, x):
    top, left = np.floor(y), np.floor(x)
    i, j, v, u = top.astype(np.int32), left.astype(np.int32), y - top, x - left
    upper = image[i, j] * (1 - u) + image[i, j + 1] * u
    return upper * (1 - v) + (image[i + 1, j] * (1 - u) + image[i + 1, j + 1] * u) * v


@workload("fields", lambda rng, n: (rng.integers(-1, 3, (n, 5003), dtype=np.int8),), small=5, large=3001, rtol=1e-6)
def allele_frequencies(calls):
    """Genotypes as bytes, with -1 for a missing call."""
    known = calls >= 0
    return np.where(known, calls, 0).sum(axis=0) / np.maximum(2 * known.sum(axis=0), 1), (calls == 1).sum(axis=1)


@workload("fields", lambda rng, n: (rng.integers(0, 2**63, n, dtype=np.uint64),), small=1001, large=3_000_001, rtol=0)
def hash_buckets(keys):
    """How many keys a multiplicative hash sends to each of 1,024 buckets."""
    h = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.bincount((h >> 54).astype(np.int64), minlength=1024)


@workload(
    "fields", lambda rng, n: (normal32(rng, n, 2)[:, 0], normal32(rng, 31)), small=501, large=1_000_003, rtol=1e-5
)
def channel_filter(samples, taps):
    """A filter over one channel of interleaved stereo sound, with soft clipping."""
    return np.tanh(sliding_window_view(samples, len(taps)) @ taps / 8)


@workload("fields", lambda rng, n: (rng.random((n, n)),), small=33, large=2001)
def normalised_affinity(a):
    """An array added to its own transpose, as in spectral clustering."""
    both = (a + a.T) / 2
    scale = 1 / np.sqrt(both.sum(axis=1))
    return both * scale[:, None] * scale


def lattice_inputs(rng, n):
    directions = np.array([(x, y) for x in (-1.0, 0.0, 1.0) for y in (-1.0, 0.0, 1.0)])
    weights = (4 / 9) * 0.25 ** np.abs(directions).sum(axis=1)
    return weights * rng.uniform(0.9, 1.1, (n, n, 9)), directions, weights, 1.2


@workload("fields", lattice_inputs, small=11, large=601)
def lattice_collision(f, directions, weights, omega):
    """The collision step of lattice Boltzmann flow, with nine populations on the last axis."""
    density = f.sum(axis=-1, keepdims=True)
    velocity = f @ directions / density
    along = 3 * velocity @ directions.T
    speed = (velocity**2).sum(axis=-1, keepdims=True)
    return f + omega * (weights * density * (1 + along + along**2 / 2 - 1.5 * speed) - f)


@workload("fields", lambda rng, n: (normal32(rng, n, 4), normal32(rng, n, 3)), small=101, large=1_000_003, rtol=1e-5)
def quaternion_rotation(q, v):
    q = q / np.linalg.norm(q, axis=1, keepdims=True)
    twice = 2 * np.cross(q[:, 1:], v)
    return v + q[:, :1] * twice + np.cross(q[:, 1:], twice)


def scene_inputs(rng, n):
    rays = rng.standard_normal((n, 3))
    return rays / np.linalg.norm(rays, axis=1, keepdims=True), 5 * rng.standard_normal((21, 3)), rng.uniform(1, 2, 21)


@workload("fields", scene_inputs, small=53, large=200_001)
def ray_cast(rays, centres, radii):
    """How far each ray from the origin goes before it meets a sphere."""
    along = rays @ centres.T
    gap = along**2 - (centres**2).sum(axis=1) + radii**2
    distance = along - np.sqrt(np.maximum(gap, 0))
    return np.where((gap > 0) & (distance > 0), distance, 100.0).min(axis=1)


def element_inputs(rng, n):
    return rng.standard_normal((n, 6, 6)), rng.standard_normal((n, 6))


@workload("fields", element_inputs, small=37, large=200_001)
def strain_energy(stiffness, strain):
    """A 6x6 matrix for each finite element."""
    stress = np.einsum("nij,nj->ni", stiffness, strain)
    return stress, 0.5 * (stress * strain).sum(axis=1)


@workload("fields", lambda rng, n: (rng.integers(0, 2, (n, n), dtype=np.uint8), 10), small=32, large=1501, rtol=0)
def game_of_life(board, steps):
    for _ in range(steps):
        columns = board + np.roll(board, 1, axis=0) + np.roll(board, -1, axis=0)
        around = columns + np.roll(columns, 1, axis=1) + np.roll(columns, -1, axis=1) - board
        board = ((around == 3) | ((around == 2) & (board == 1))).astype(np.uint8)
    return board


@workload("fields", lambda rng, n: (rng.integers(1, 1000, (n, n), dtype=np.int32),), small=17, large=401, rtol=0)
def shortest_paths(distance):
    """Floyd and Warshall's method."""
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[k])
    return distance


def chain_inputs(rng, n):
    return np.log(rng.dirichlet(np.ones(48), 48)), np.log(rng.random((n, 48)))


@workload("fields", chain_inputs, small=11, large=3001)
def viterbi_score(transitions, emissions):
    score = emissions[0]
    for t in range(1, len(emissions)):
        score = (score[:, None] + transitions).max(axis=0) + emissions[t]
    return score


def plane_inputs(rng, n):
    return np.linspace(-2, 0.6, n) + 1j * np.linspace(-1.2, 1.2, n)[:, None], 20


@workload("fields", plane_inputs, small=21, large=501, rtol=0)
def escape_times(c, steps):
    """The Mandelbrot set, in complex numbers."""
    z, count = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(steps):
        inside = z.real**2 + z.imag**2 < 4
        z = np.where(inside, z * z + c, z)
        count = count + inside
    return count
