"""Ordinary programs from different fields, written with no compiler in mind. Each comes with its arguments."""

import cmath
import math

import numpy as np
import scipy.special as sc
from scipy.spatial.distance import cdist
from scipy.stats import norm

from plait import parallel

rng = np.random.default_rng(0)
PROGRAMS = {}


def given(*args):
    def register(function):
        PROGRAMS[function.__name__] = function, args
        return function

    return register


def normal(*shape):
    return rng.normal(size=shape)


def positive(*shape):
    return rng.uniform(0.5, 2, shape)


def waves(*shape):
    return normal(*shape) + 1j * normal(*shape)


@given(23, 17, 30)
def mandelbrot_loops(width, height, limit):
    counts = np.zeros((height, width), np.int32)
    for i in parallel(height):
        for j in range(width):
            c = complex(-2 + 2.5 * j / width, -1.25 + 2.5 * i / height)
            z, n = 0, 0
            while abs(z) <= 2 and n < limit:
                z = z * z + c
                n += 1
            counts[i, j] = n
    return counts


@given(21, 20)
def mandelbrot_masks(size, limit):
    y, x = np.ogrid[-1.4 : 1.4 : size * 1j, -2 : 0.8 : size * 1j]
    c = x + y * 1j
    z, times = np.zeros_like(c), np.full(c.shape, limit)
    for step in range(limit):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        times[inside & (np.abs(z) >= 2)] = step
    return times


@given(waves(9, 11))
def newton_fractal(z):
    for _ in range(6):
        z = z - (z**3 - 1) / (3 * z**2)
    return np.round(np.angle(z) / (2 * np.pi / 3)).astype(int)


@given(waves(32))
def radix_two_fft(x):
    n, a = len(x), x.copy()
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j |= bit
        if i < j:
            a[i], a[j] = a[j], a[i]
    size = 2
    while size <= n:
        step = cmath.exp(-2j * math.pi / size)
        for start in range(0, n, size):
            w = 1
            for k in range(start, start + size // 2):
                even, odd = a[k], a[k + size // 2] * w
                a[k], a[k + size // 2] = even + odd, even - odd
                w *= step
        size *= 2
    return a


@given(waves(64), waves(2, 2), 2)
def quantum_gate(state, gate, qubit):
    psi = np.einsum("ab,ibj->iaj", gate, state.reshape(2**qubit, 2, -1)).ravel()
    psi /= np.linalg.norm(psi)
    return psi, np.vdot(state, psi), np.outer(psi[:5], psi[:5].conj()).trace().real


@given(waves(6, 6), waves(6, 6), waves(6, 6), 0.01)
def lindblad(rho, hamiltonian, jump, dt):
    dagger = jump.conj().T
    for _ in range(5):
        decay = jump @ rho @ dagger - 0.5 * (dagger @ jump @ rho + rho @ dagger @ jump)
        rho = rho + dt * (-1j * (hamiltonian @ rho - rho @ hamiltonian) + decay)
    return rho


@given(normal(40, 3), normal(15, 3), positive(40))
def structure_factor(positions, vectors, weights):
    return np.abs((weights * np.exp(1j * vectors @ positions.T)).sum(axis=1)) ** 2 / len(weights)


@given(waves(8, 50).astype(np.complex64), np.linspace(-1, 1, 21))
def beamformer(signals, angles):
    steering = np.exp(-1j * np.pi * np.arange(len(signals))[:, None] * np.sin(angles))
    power = np.einsum("ia,ij,ja->a", steering.conj(), np.cov(signals), steering).real
    return 10 * np.log10(power / power.max())


@given(positive(4), positive(4) * 100, np.linspace(400, 700, 13))
def thin_films(indices, depths, wavelengths):
    reflectance = np.empty(len(wavelengths))
    for k, wavelength in enumerate(wavelengths):
        total = np.eye(2, dtype=complex)
        for n, depth in zip(indices, depths):
            phase = 2 * np.pi * n * depth / wavelength
            total = total @ np.array([[np.cos(phase), 1j * np.sin(phase) / n], [1j * n * np.sin(phase), np.cos(phase)]])
        b, c = total @ np.array([1, 1.5])
        reflectance[k] = abs((b - c) / (b + c)) ** 2
    return reflectance


@given(25.0, 1e-3, 1e-6)
def bode_plot(resistance, inductance, capacitance):
    s = 2j * np.pi * np.logspace(1, 6, 40)
    response = 1 / (1 + s * resistance * capacitance + s**2 * inductance * capacitance)
    return 20 * np.log10(abs(response)), np.degrees(np.unwrap(np.angle(response)))


@given(waves(60), 0.1)
def radio_demodulator(samples, offset):
    mixed = samples * np.exp(-2j * np.pi * offset * np.arange(samples.size))
    taps = np.sinc(np.arange(-5, 6) / 4) * np.hamming(11)
    filtered = np.convolve(mixed, taps / taps.sum(), mode="same")
    return np.angle(filtered[1:] * np.conj(filtered[:-1]))


@given(np.linspace(-5, 5, 41), positive(6), positive(6), normal(6))
def voigt_spectrum(grid, sigmas, gammas, centres):
    z = (grid[:, None] - centres + 1j * gammas) / (sigmas * np.sqrt(2))
    return np.trapezoid(np.sum(sc.wofz(z).real / (sigmas * np.sqrt(2 * np.pi)), axis=1), grid)


@given(15, 2.5)
def airy_pattern(size, scale):
    y, x = np.mgrid[-size:size, -size:size]
    r = np.hypot(x, y) / scale + 1e-9
    image = (2 * sc.j1(r) / r) ** 2
    rings = (r * scale).astype(int).ravel()
    return np.bincount(rings, image.ravel()) / np.bincount(rings), np.unravel_index(image.argmax(), image.shape)


@given(positive(30) * 50, positive(30) * 50, positive(30), 0.03, 0.2)
def black_scholes(spot, strike, years, rate, volatility):
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / (volatility * np.sqrt(years))
    d2 = d1 - volatility * np.sqrt(years)
    return spot * norm.cdf(d1) - strike * np.exp(-rate * years) * norm.cdf(d2), spot * norm.pdf(d1) * np.sqrt(years)


@given(np.cumprod(1 + normal(50, 6) / 50, axis=0), positive(6))
def portfolio(prices, weights):
    returns = np.diff(np.log(prices), axis=0)
    wealth = np.r_[1, np.exp(np.cumsum(returns @ weights))]
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    pairs = np.corrcoef(returns, rowvar=False)[np.triu_indices(len(weights), 1)]
    return np.sqrt(weights @ np.cov(returns.T) @ weights), drawdown.max(), pairs.mean()


@given(rng.poisson(4, (12, 9)), positive(12, 9) * 3, positive(9))
def negative_binomial(counts, mean, size):
    constant = sc.gammaln(counts + size) - sc.gammaln(size) - sc.gammaln(counts + 1)
    return (constant + size * np.log(size / (size + mean)) + sc.xlogy(counts, mean / (size + mean))).sum(axis=0)


@given(positive(5, 20), rng.poisson(2, 20).astype(float), 0.1)
def topic_model(topics, counts, alpha):
    words = np.exp(sc.digamma(topics) - sc.digamma(topics.sum(1, keepdims=True)))
    gamma = np.ones(len(topics))
    for _ in range(20):
        theta = np.exp(sc.psi(gamma) - sc.psi(gamma.sum()))
        updated = alpha + theta * (words @ (counts / (theta @ words + 1e-100)))
        if np.allclose(updated, gamma, atol=1e-3):
            break
        gamma = updated
    return gamma


@given(normal(10, 14), normal(12, 14))
def welch_test(a, b):
    va, vb = a.var(0, ddof=1) / len(a), b.var(0, ddof=1) / len(b)
    t = (a.mean(0) - b.mean(0)) / np.sqrt(va + vb)
    freedom = (va + vb) ** 2 / (va**2 / (len(a) - 1) + vb**2 / (len(b) - 1))
    p = 2 * sc.stdtr(freedom, -np.abs(t))
    return p, sc.ndtri(1 - p / 2), np.count_nonzero(p < 0.05 / p.size)


@given(rng.integers(0, 20, (7, 4)))
def fisher_tables(tables):
    result = np.zeros(len(tables))
    for k, (a, b, c, d) in enumerate(tables):
        margins = sum(math.lgamma(n + 1) for n in (a + b, c + d, a + c, b + d))
        result[k] = math.exp(margins - sum(math.lgamma(n + 1) for n in (a, b, c, d, a + b + c + d)))
    return result


@given(rng.integers(0, 4, 200).astype(np.uint8), 5)
def kmer_hashes(bases, k):
    windows = np.lib.stride_tricks.sliding_window_view(bases, k).astype(np.uint64)
    codes = np.bitwise_or.reduce(windows << (2 * np.arange(k, dtype=np.uint64)), axis=1)
    hashed = (codes ^ (codes >> 3)) * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF
    return hashed.min(), np.bitwise_count(hashed[1:] ^ hashed[:-1]).mean(), np.isin(bases, [1, 2]).mean()


@given(np.log(positive(5, 5)), np.log(positive(15, 5)))
def hidden_markov(transitions, emissions):
    alpha = np.empty_like(emissions)
    alpha[0] = emissions[0]
    for t in range(1, len(emissions)):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1][:, None] + transitions, axis=0) + emissions[t]
    return sc.logsumexp(alpha[-1]), alpha.argmax(axis=1)


@given(np.where(normal(24, 7, 9) > 1.5, np.nan, normal(24, 7, 9)), np.linspace(-60, 60, 7))
def climate_anomalies(field, latitudes):
    anomalies = field.reshape(-1, 6, *field.shape[1:]) - np.nanmean(field.reshape(-1, 6, *field.shape[1:]), axis=0)
    zonal = np.nan_to_num(np.nanmean(anomalies, axis=-1))
    return np.average(zonal, axis=-1, weights=np.cos(np.deg2rad(latitudes))), np.nanargmax(field, axis=0)


@given(normal(9, 11), normal(9, 11), np.cumsum(positive(11)), np.cumsum(positive(9)))
def vorticity(u, v, x, y):
    curl = np.gradient(v, x, axis=1) - np.gradient(u, y, axis=0, edge_order=2)
    return curl, np.digitize(np.hypot(u, v), [0.5, 1, 2]), np.mod(np.rad2deg(np.arctan2(u, v)), 360)


@given(waves(12, 12), 0.01)
def spectral_derivative(spectrum, viscosity):
    k = 2 * np.pi * np.fft.fftfreq(len(spectrum), 0.1)
    kx, ky = np.meshgrid(k, k, indexing="ij")
    squares = kx**2 + ky**2
    squares[0, 0] = 1
    return np.fft.fftshift(1j * ky * spectrum / squares * np.exp(-viscosity * squares))


@given(normal(40, 2), normal(5, 2))
def radial_basis(points, centres):
    distances = cdist(points, centres)
    counts, xs, _ = np.histogram2d(points[:, 0], points[:, 1], bins=4, range=[[-2, 2], [-2, 2]])
    return np.c_[np.ones(len(points)), np.exp(-(distances**2))], counts / np.diff(xs)[:, None]


@given(normal(6, 16).astype(np.float16), normal(16, 8).astype(np.float16))
def half_precision_layer(x, weights):
    scale = np.abs(weights).max(axis=0) / 127
    quantised = np.clip(np.rint(weights / scale), -127, 127).astype(np.int8)
    centred = x - x.mean(-1, keepdims=True, dtype=np.float32).astype(np.float16)
    return np.maximum(centred @ (quantised * scale), 0), quantised


@given(rng.integers(0, 256, (12, 10, 3)).astype(np.uint8))
def equalise(image):
    grey = (image[..., :3] @ [0.299, 0.587, 0.114]).astype(np.uint8)
    counts, _ = np.histogram(grey, 256, (0, 256))
    levels = np.interp(grey.flat, np.arange(256), np.cumsum(counts) / grey.size).reshape(grey.shape)
    return np.kron(levels, np.ones((2, 2))), np.pad(grey, 1, "edge")


@given(7, 0.5)
def finite_differences(n, shift):
    line = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    matrix = np.kron(line, np.eye(n)) + np.kron(np.eye(n), line)
    matrix.flat[:: n * n + 1] += shift
    return np.block([[line, -line], [np.zeros_like(line), line]]), np.linalg.norm(matrix, np.inf), matrix.sum(0)


@given(positive(6), 9)
def chebyshev_nodes(coefficients, n):
    x = np.cos(np.pi * np.arange(n + 1) / n)
    signs = np.hstack([2, np.ones(n - 1), 2]) * (-1) ** np.arange(n + 1)
    d = np.outer(signs, 1 / signs) / (np.subtract.outer(x, x) + np.eye(n + 1))
    d -= np.diag(d.sum(axis=1))
    values = np.polynomial.chebyshev.chebval(x, coefficients)
    return d @ values, np.vander(x, 4) @ np.polyder(coefficients, 2), sc.eval_legendre(3, x)


@given(rng.integers(1, 500, 25), rng.integers(1, 500, 25), positive(25) * 1e5)
def fractions_and_floats(tops, bottoms, seconds):
    common = np.gcd(tops, bottoms)
    minutes, rest = np.divmod(seconds, 60)
    mantissa, exponent = np.frexp(seconds)
    return tops // common, np.lcm.reduce(bottoms[:4]), minutes, np.modf(rest)[0], np.ldexp(mantissa.round(2), exponent)


@given(waves(200), rng.integers(0, 12, 200), 12)
def grid_visibilities(values, cells, size):
    grid, total = np.zeros(size, complex), 0j
    for k in parallel(len(values)):
        grid[cells[k]] += values[k]
        total += values[k] * values[k]
    return grid, total


@given(np.linspace(0, 10, 30), 0.4)
def kepler_orbit(mean_anomaly, eccentricity):
    anomaly, error = np.array(mean_anomaly, copy=True), float("inf")
    while error > 1e-12:
        step = (anomaly - eccentricity * np.sin(anomaly) - mean_anomaly) / (1 - eccentricity * np.cos(anomaly))
        anomaly -= step
        error = np.max(np.abs(step))
    position = np.empty(anomaly.shape, complex)
    position.real, position.imag = np.cos(anomaly) - eccentricity, math.sqrt(1 - eccentricity**2) * np.sin(anomaly)
    return position, 4 * sc.ellipe(eccentricity**2)
