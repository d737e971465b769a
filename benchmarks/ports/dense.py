"""The dense workloads in JAX, PyTorch and Numba."""

import math

import numpy as np

from ports.elementary import asin64, exp32, exp64, log64, ndtr64, sin64
from ports.launchers import f32, jax_unchanged, loops, numba_unchanged, run_jax, run_numba, run_torch, share
from workloads import dense

jax_unchanged(
    dense.gelu_layernorm,
    dense.attention,
    dense.standardise,
    dense.pixel_shuffle,
    dense.cross_entropy,
    dense.haversine,
    dense.photo_filter,
)
jax_unchanged(dense.kmeans_assign, ynn=False)
# Black-Scholes needs its own ndtr. Numba refuses the rest: keepdims, axis= on mean/max/min, N-d matmul,
# and reshaping a transposed array.
numba_unchanged(dense.heat_step, dense.haversine)


@dense.gelu_layernorm.port("torch")
def _(*args):
    import torch.nn.functional as F

    def f(x, bias, residual, gamma, beta):
        return F.layer_norm(F.gelu(x + bias, approximate="tanh") + residual, gamma.shape, gamma, beta)

    return run_torch(f, args)


@dense.gelu_layernorm.port("numba-loops")
def _(x, *rest):
    jit, prange, _ = loops(x.size > 50_000)

    @jit
    def kernel(out, x, bias, residual, gamma, beta):
        n, d = x.shape
        for i in prange(n):
            total = f32(0)
            for j in range(d):
                h = x[i, j] + bias[j]
                h = h / (f32(1) + exp32(f32(-2 * 0.7978845608) * (h + f32(0.044715) * h * h * h))) + residual[i, j]
                out[i, j] = h
                total += h
            mean, squares = total / f32(d), f32(0)
            for j in range(d):
                squares += (out[i, j] - mean) * (out[i, j] - mean)
            inv = f32(1) / np.sqrt(squares / f32(d) + f32(1e-5))
            for j in range(d):
                out[i, j] = (out[i, j] - mean) * inv * gamma[j] + beta[j]

    return lambda: (kernel(out := np.empty_like(x), x, *rest), out)[1]


@dense.attention.port("torch")
def _(*args):
    import torch.nn.functional as F

    def f(q, k, v, keep, heads):
        q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, keep[:, None, None, :]).transpose(1, 2).flatten(2)

    return run_torch(f, args)


@dense.attention.port("numba-loops")
def _(q, k, v, keep, heads):
    jit, prange, _ = loops(q.size > 50_000)
    batch, length, dim = q.shape
    width, padded = dim // heads, -(-length // 8) * 8
    assert width % 10 == 0

    @jit
    def kernel(out, q, k, v, keep):
        for job in prange(batch * heads):
            b, lo = np.int64(job) // heads, np.int64(job) % heads * width
            kt, vt = np.zeros((width, padded), f32), np.zeros((width, padded), f32)
            mask, s = np.full(padded, f32(-1e9)), np.empty(padded, f32)
            for j in range(length):
                mask[j] = 0 if keep[b, j] else -1e9
                for d in range(width):
                    kt[d, j], vt[d, j] = k[b, j, lo + d] * f32(width**-0.5), v[b, j, lo + d]
            for i in range(length):
                row, to = q[b, i, lo:], out[b, i, lo:]
                for j in range(padded):
                    s[j] = mask[j]
                for d in range(0, width, 10):
                    a0, a1, a2, a3, a4 = row[d], row[d + 1], row[d + 2], row[d + 3], row[d + 4]
                    a5, a6, a7, a8, a9 = row[d + 5], row[d + 6], row[d + 7], row[d + 8], row[d + 9]
                    t = kt[d:]
                    for j in range(padded):
                        near = a0 * t[0, j] + a1 * t[1, j] + a2 * t[2, j] + a3 * t[3, j] + a4 * t[4, j]
                        s[j] += near + a5 * t[5, j] + a6 * t[6, j] + a7 * t[7, j] + a8 * t[8, j] + a9 * t[9, j]
                top, total = f32(-1e30), f32(0)
                for j in range(padded):
                    top = s[j] if s[j] > top else top
                for j in range(padded):
                    s[j] = exp32(max(s[j] - top, f32(-60)))  # the floor keeps denormals out
                    total += s[j]
                for d in range(0, width, 5):
                    t = vt[d:]
                    c0 = c1 = c2 = c3 = c4 = f32(0)
                    for j in range(padded):
                        c0 += s[j] * t[0, j]
                        c1 += s[j] * t[1, j]
                        c2 += s[j] * t[2, j]
                        c3 += s[j] * t[3, j]
                        c4 += s[j] * t[4, j]
                    to[d], to[d + 1], to[d + 2] = c0 / total, c1 / total, c2 / total
                    to[d + 3], to[d + 4] = c3 / total, c4 / total

    return lambda: (kernel(out := np.empty_like(q), q, k, v, keep), out)[1]


@dense.black_scholes.port("jax")
def _(*args):
    from jax.scipy.special import ndtr

    return run_jax(dense.black_scholes.function, args, ndtr=ndtr)


@dense.black_scholes.port("torch")
def _(*args):
    import torch

    def f(spot, strike, years, vol, rate):
        spread = vol * years.sqrt()
        d1 = ((spot / strike).log() + (rate + 0.5 * vol**2) * years) / spread
        discounted = strike * (-rate * years).exp()
        call = spot * torch.special.ndtr(d1) - discounted * torch.special.ndtr(d1 - spread)
        return call, call - spot + discounted

    return run_torch(f, args)


@dense.black_scholes.port("numba")
def _(*args):
    import numba

    ndtr = numba.vectorize(lambda x: 0.5 * math.erfc(-x * 0.5**0.5))  # Numba has no scipy.special
    return run_numba(dense.black_scholes.function, args, ndtr=ndtr)


@dense.black_scholes.port("numba-loops")
def _(spot, *rest):
    jit, prange, _ = loops(spot.size > 10_000)

    @jit
    def kernel(call, put, spot, strike, years, vol, rate):
        for i in prange(len(spot)):
            s, t = spot[i], years[i]
            spread = vol[i] * np.sqrt(t)
            d1 = (log64(s / strike[i]) + (rate + 0.5 * vol[i] * vol[i]) * t) / spread
            discounted = strike[i] * exp64(-rate * t)
            price = s * ndtr64(d1) - discounted * ndtr64(d1 - spread)
            call[i], put[i] = price, price - s + discounted

    return lambda: (kernel(*(out := (np.empty_like(spot), np.empty_like(spot))), spot, *rest), out)[1]


def heat_change(u, source, alpha, dt):
    laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    return alpha * laplacian + dt * source[1:-1, 1:-1]


@dense.heat_step.port("jax")
def _(*args):
    return run_jax(lambda u, *rest: u + np.pad(heat_change(u, *rest), 1), args)


@dense.heat_step.port("torch")
def _(*args):
    import torch.nn.functional as F

    return run_torch(lambda u, *rest: u + F.pad(heat_change(u, *rest), (1, 1, 1, 1)), args)


@dense.heat_step.port("numba-loops")
def _(u, *rest):
    jit, prange, _ = loops(u.size > 50_000)

    @jit
    def kernel(new, u, source, alpha, dt):
        n, m = u.shape
        for j in range(m):
            new[0, j], new[n - 1, j] = u[0, j], u[n - 1, j]
        for i in prange(n - 2):
            up, row, down, heat, to = u[i], u[i + 1], u[i + 2], source[i + 1], new[i + 1]
            to[0], to[m - 1] = row[0], row[m - 1]
            for j in range(m - 2):
                laplacian = up[j + 1] + down[j + 1] + row[j] + row[j + 2] - 4 * row[j + 1]
                to[j + 1] = row[j + 1] + alpha * laplacian + dt * heat[j + 1]

    return lambda: (kernel(out := np.empty_like(u), u, *rest), out)[1]


@dense.kmeans_assign.port("torch")
def _(*args):
    import torch

    def f(points, centres):
        nearest, labels = torch.cdist(points, centres).min(1)
        return labels, (nearest**2).sum()

    return run_torch(f, args)


@dense.kmeans_assign.port("numba-loops")
def _(points, centres):
    jit, prange, parts = loops(len(points) > 1000)
    (n, dim), lanes = points.shape, 64

    @jit
    def kernel(labels, points, centres):
        inertia = 0.0
        for part in prange(parts):
            tile, best, label = np.zeros((dim, lanes), f32), np.empty(lanes, f32), np.zeros(lanes, np.int32)
            for block in share(-(-n // lanes), part, parts):  # a transposed tile, so SIMD runs across points
                lo = np.int64(block) * lanes
                count, rows = min(lanes, n - lo), points[lo:]
                for p in range(count):
                    for d in range(dim):
                        tile[d, p] = rows[p, d]
                best[:] = 1e30
                for c in range(len(centres)):
                    for p in range(lanes):
                        dist2 = f32(0)
                        for d in range(dim):
                            dist2 += (tile[d, p] - centres[c, d]) * (tile[d, p] - centres[c, d])
                        label[p] = np.int32(c) if dist2 < best[p] else label[p]
                        best[p] = min(dist2, best[p])
                for p in range(count):
                    labels[lo + p] = label[p]
                    inertia += best[p]
        return inertia

    return lambda: (labels := np.empty(n, np.int64), f32(kernel(labels, points, centres)))


@dense.standardise.port("torch")
def _(*args):
    import torch

    def f(x):
        mean = x.mean(0)
        std = ((x - mean) ** 2).mean(0).sqrt()
        std = torch.where(std > 0, std, 1.0)
        return ((x - mean) / std).clamp(-3, 3), mean, std

    return run_torch(f, args)


@dense.standardise.port("numba-loops")
def _(x):
    jit, prange, parts = loops(x.size > 50_000)
    n, m = x.shape

    @jit
    def kernel(z, mean, std, x):
        sums, inv = np.empty((parts, 2, m)), np.empty(m)
        for part in prange(parts):  # one pass: moments about the first row
            first, second = np.zeros(m), np.zeros(m)
            for i in share(n, part, parts):
                for j in range(m):
                    d = x[i, j] - x[0, j]
                    first[j] += d
                    second[j] += d * d
            for j in range(m):
                sums[part, 0, j], sums[part, 1, j] = first[j], second[j]
        for j in range(m):
            m1 = m2 = 0.0
            for part in range(parts):
                m1, m2 = m1 + sums[part, 0, j] / n, m2 + sums[part, 1, j] / n
            mean[j], std[j] = x[0, j] + m1, np.sqrt(m2 - m1 * m1) if m2 > m1 * m1 else 1.0
            inv[j] = 1 / std[j]
        for i in prange(n):
            for j in range(m):
                z[i, j] = min(max((x[i, j] - mean[j]) * inv[j], -3.0), 3.0)

    return lambda: (kernel(*(out := (np.empty_like(x), np.empty(m), np.empty(m))), x), out)[1]


@dense.pixel_shuffle.port("torch")
def _(*args):
    import torch.nn.functional as F

    def f(x, skip, gain, offset, r):
        return F.relu(F.pixel_shuffle(x, r)[:, :, 2:-2, 2:-2] * gain[:, None, None] + offset[:, None, None]) + skip

    return run_torch(f, args)


@dense.pixel_shuffle.port("numba-loops")
def _(x, skip, gain, offset, r):
    jit, prange, _ = loops(x.size > 50_000)
    batch, channels, h, w = skip.shape
    assert r == 2

    @jit
    def kernel(out, x, skip, gain, offset):
        for job in prange(batch * channels * h):
            plane, y = divmod(np.int64(job), h)
            b, c = divmod(plane, channels)
            even, odd = x[b, 4 * c + y % 2 * 2, y // 2 + 1], x[b, 4 * c + y % 2 * 2 + 1, y // 2 + 1]
            g, o, add, to = gain[c], offset[c], skip[b, c, y], out[b, c, y]
            for j in range(w // 2):
                left = max(even[j + 1] * g + o, f32(0)) + add[2 * j]
                right = max(odd[j + 1] * g + o, f32(0)) + add[2 * j + 1]
                to[2 * j], to[2 * j + 1] = left, right

    return lambda: (kernel(out := np.empty_like(skip), x, skip, gain, offset), out)[1]


@dense.cross_entropy.port("torch")
def _(*args):
    import torch.nn.functional as F

    def f(logits, labels):
        losses = F.cross_entropy(logits, labels, reduction="none")
        return losses.mean(), losses

    return run_torch(f, args)


@dense.cross_entropy.port("numba-loops")
def _(logits, labels):
    jit, prange, _ = loops(logits.size > 50_000)

    @jit
    def kernel(losses, logits, labels):
        n, m = logits.shape
        loss = 0.0
        for i in prange(n):
            top, total = f32(-1e30), f32(0)
            for j in range(m):
                top = logits[i, j] if logits[i, j] > top else top
            for j in range(m):
                total += exp32(logits[i, j] - top)
            losses[i] = np.log(total) + top - logits[i, labels[i]]
            loss += losses[i]
        return loss / n

    return lambda: (f32(kernel(losses := np.empty(len(labels), f32), logits, labels)), losses)


@dense.haversine.port("torch")
def _(*args):
    def f(lat1, lon1, lat2, lon2):
        phi1, phi2, dlam = lat1.deg2rad(), lat2.deg2rad(), (lon2 - lon1).deg2rad()
        a = ((phi2 - phi1) / 2).sin() ** 2 + phi1.cos() * phi2.cos() * (dlam / 2).sin() ** 2
        return 2 * 6371.0 * a.sqrt().asin()

    return run_torch(f, args)


@dense.haversine.port("numba-loops")
def _(*args):
    jit, prange, _ = loops(args[0].size > 10_000)
    radian, quarter = math.pi / 180, math.pi / 2

    @jit
    def kernel(out, lat1, lon1, lat2, lon2):
        for i in prange(len(out)):
            phi1, phi2 = lat1[i] * radian, lat2[i] * radian
            north, east = sin64(0.5 * (phi2 - phi1)), sin64(0.5 * radian * (lon2[i] - lon1[i]))
            out[i] = north * north + sin64(quarter - phi1) * sin64(quarter - phi2) * east * east
        for i in prange(len(out)):
            out[i] = 2 * 6371.0 * asin64(np.sqrt(out[i]))

    return lambda: (kernel(out := np.empty_like(args[0]), *args), out)[1]


@dense.photo_filter.port("torch")
def _(*args):
    import torch

    def f(image, balance, luma, saturation):
        h, w, _ = image.shape
        rgb = image.float() / 255 * balance
        grey = (rgb * luma).sum(-1, keepdim=True)
        rgb = grey + saturation * (rgb - grey)
        y, x = torch.linspace(-1, 1, h)[:, None], torch.linspace(-1, 1, w)
        rgb = (rgb * (1 - 0.2 * (x**2 + y**2))[..., None]).clamp(0, 1)
        return (rgb * rgb * (3 - 2 * rgb) * 255).round().to(torch.uint8)

    return run_torch(f, args)


@dense.photo_filter.port("numba-loops")
def _(image, balance, luma, saturation):
    jit, prange, _ = loops(image.size > 50_000)
    h, w, _ = image.shape

    @jit
    def kernel(out, image, balance, luma, saturation):
        def level(c):
            c = min(max(c, f32(0)), f32(1))
            return np.uint8(np.int32(c * c * (f32(765) - f32(510) * c) + f32(0.5)))

        for i in prange(h):
            kr, kg, kb = balance[0] / f32(255), balance[1] / f32(255), balance[2] / f32(255)
            lr, lg, lb, s = luma[0], luma[1], luma[2], f32(saturation)
            y, row, to = f32(i * (2 / (h - 1)) - 1), image[i], out[i]
            for j in range(w):
                r, g, b = f32(row[3 * j]) * kr, f32(row[3 * j + 1]) * kg, f32(row[3 * j + 2]) * kb
                grey = (r * lr + g * lg + b * lb) * (f32(1) - s)
                x = f32(np.int32(j)) * f32(2 / (w - 1)) - f32(1)
                fade = f32(1) - f32(0.2) * (x * x + y * y)
                to[3 * j] = level((grey + s * r) * fade)
                to[3 * j + 1] = level((grey + s * g) * fade)
                to[3 * j + 2] = level((grey + s * b) * fade)

    def run():
        out = np.empty_like(image)
        kernel(out.reshape(h, -1), image.reshape(h, -1), balance, luma, saturation)
        return out

    return run
