"""Dense array programs: elementwise chains, reductions, stencils and changes of layout."""

import numpy as np
from scipy.special import ndtr

from workloads.registry import workload


def normal32(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def block_inputs(rng, n):
    d = 750
    return normal32(rng, n, d), normal32(rng, d), normal32(rng, n, d), 1 + 0.1 * normal32(rng, d), normal32(rng, d)


@workload("dense", block_inputs, small=11, large=6001, rtol=2e-5)
def gelu_layernorm(x, bias, residual, gamma, beta):
    """The tail of a transformer block."""
    h = x + bias
    h = 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))
    h = h + residual
    mean = h.mean(axis=-1, keepdims=True)
    var = h.var(axis=-1, keepdims=True)
    return (h - mean) / np.sqrt(var + 1e-5) * gamma + beta


def attention_inputs(rng, tokens):
    length = min(tokens, 197)
    batch, heads, width = tokens // length, 6, 20
    q, k, v = (normal32(rng, batch, length, heads * width) for _ in range(3))
    keep = np.arange(length) < rng.integers(length * 3 // 4, length + 1, (batch, 1))
    return q, k, v, keep, heads


@workload("dense", attention_inputs, small=29, large=197 * 30, rtol=2e-5)
def attention(q, k, v, keep, heads):
    """Multi-head attention over padded sequences."""
    batch, length, dim = q.shape
    width = dim // heads

    def split(x):
        return x.reshape(batch, length, heads, width).transpose(0, 2, 1, 3)

    scores = split(q) @ split(k).swapaxes(-1, -2) * width**-0.5
    scores = np.where(keep[:, None, None, :], scores, -1e9)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return (weights @ split(v)).transpose(0, 2, 1, 3).reshape(batch, length, dim)


def option_inputs(rng, n):
    return rng.uniform(50, 150, n), rng.uniform(50, 150, n), rng.uniform(0.1, 3, n), rng.uniform(0.1, 0.6, n), 0.03


@workload("dense", option_inputs, small=1001, large=1_000_003, rtol=1e-12)
def black_scholes(spot, strike, years, vol, rate):
    """Prices of European calls and puts."""
    spread = vol * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * vol**2) * years) / spread
    d2 = d1 - spread
    discounted = strike * np.exp(-rate * years)
    call = spot * ndtr(d1) - discounted * ndtr(d2)
    return call, call - spot + discounted


def heat_inputs(rng, n):
    return rng.random((n, n + 2)), rng.random((n, n + 2)), 0.2, 0.01


@workload("dense", heat_inputs, small=99, large=2499, rtol=1e-12)
def heat_step(u, source, alpha, dt):
    """One explicit step of the heat equation, with the boundary held fixed."""
    inner = u[1:-1, 1:-1]
    laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner
    new = u.copy()
    new[1:-1, 1:-1] += alpha * laplacian + dt * source[1:-1, 1:-1]
    return new


def cluster_inputs(rng, n):
    centres = 2 * normal32(rng, 30, 17)  # far apart, so rounding never decides a label
    return centres[rng.integers(0, 30, n)] + 0.3 * normal32(rng, n, 17), centres


@workload("dense", cluster_inputs, small=61, large=50_001, rtol=2e-5)
def kmeans_assign(points, centres):
    """Each point's nearest centre, and the inertia."""
    diff = points[:, None, :] - centres[None, :, :]
    dist2 = (diff**2).sum(axis=-1)
    labels = dist2.argmin(axis=1)
    inertia = dist2.min(axis=1).sum()
    return labels, inertia


def table_inputs(rng, n):
    return (rng.standard_t(5, (n, 53)) * rng.uniform(0.5, 20, 53) + rng.uniform(-50, 50, 53),)


@workload("dense", table_inputs, small=201, large=150_001, rtol=1e-10)
def standardise(x):
    """Winsorised z-scores of a table's columns, and the fitted scaler."""
    mean = x.mean(axis=0)
    std = x.std(axis=0)
    std = np.where(std > 0, std, 1.0)
    z = np.clip((x - mean) / std, -3, 3)
    return z, mean, std


def shuffle_inputs(rng, n):
    r, h, w = 2, n, n * 3 // 2
    skip = normal32(rng, 2, 3, (h - 1) * r - 2, (w - 1) * r - 2)
    return normal32(rng, 2, 3 * r * r, h, w), skip, normal32(rng, 3), normal32(rng, 3), r


@workload("dense", shuffle_inputs, small=19, large=531, rtol=2e-6)
def pixel_shuffle(x, skip, gain, offset, r):
    """The head of a super-resolution network: depth to space, crop, rescale, add the skip."""
    batch, depth, h, w = x.shape
    channels = depth // (r * r)
    x = x.reshape(batch, channels, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    x = x.reshape(batch, channels, h * r, w * r)[:, :, 2:-2, 2:-2]
    return np.maximum(x * gain[None, :, None, None] + offset[None, :, None, None], 0) + skip


def logit_inputs(rng, n):
    return 3 * normal32(rng, n, 1003), rng.integers(0, 1003, n)


@workload("dense", logit_inputs, small=21, large=12_001, rtol=2e-5)
def cross_entropy(logits, labels):
    """The mean loss, and each sample's."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_z = np.log(np.exp(shifted).sum(axis=1))
    picked = shifted[np.arange(len(labels)), labels]
    losses = log_z - picked
    return losses.mean(), losses


def trip_inputs(rng, n):
    return rng.uniform(-70, 70, n), rng.uniform(-80, 80, n), rng.uniform(-70, 70, n), rng.uniform(-80, 80, n)


@workload("dense", trip_inputs, small=1001, large=1_000_003, rtol=1e-12)
def haversine(lat1, lon1, lat2, lon2):
    """Great-circle kilometres between points given in degrees."""
    phi1, phi2 = np.radians(lat1), np.radians(lat2)
    dphi = phi2 - phi1
    dlam = np.radians(lon2 - lon1)
    a = np.sin(dphi / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * np.sin(dlam / 2) ** 2
    return 2 * 6371.0 * np.arcsin(np.sqrt(a))


def photo_inputs(rng, n):
    image = rng.integers(0, 256, (n, n * 3 // 2, 3), dtype=np.uint8)
    return image, np.float32([1.3, 1.0, 0.9]), np.float32([0.299, 0.587, 0.114]), 1.25


@workload("dense", photo_inputs, small=37, large=1083, rtol=1.01 / 255)  # one level of rounding
def photo_filter(image, balance, luma, saturation):
    """White balance, saturation, vignette and a contrast curve on an 8-bit RGB image."""
    h, w, _ = image.shape
    rgb = image.astype(np.float32) / 255 * balance
    grey = (rgb @ luma)[..., None]
    rgb = grey + saturation * (rgb - grey)
    y = np.linspace(-1, 1, h, dtype=np.float32)[:, None]
    x = np.linspace(-1, 1, w, dtype=np.float32)
    rgb = np.clip(rgb * (1 - 0.2 * (x**2 + y**2))[..., None], 0, 1)
    rgb = rgb * rgb * (3 - 2 * rgb)
    return np.round(rgb * 255).astype(np.uint8)
