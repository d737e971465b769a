"""The programs from other fields under the array peers, which take most NumPy code as it is."""

import numpy as np

from ports.launchers import jax_unchanged, numba_unchanged, run_jax, run_torch
from workloads import REGISTRY, fields

_WORKLOADS = [work for work in REGISTRY.values() if work.family == "fields"]

jax_unchanged(*_WORKLOADS)
# Numba refuses the rest: keepdims, axis= on most reductions, einsum, roll with an axis, outer sums and index arrays.
numba_unchanged(fields.adam_step, fields.logistic_gradient, fields.sobel, fields.escape_times)


def _torch_on_numpy(function, args):
    import torch

    compiled = torch.compile(function, dynamic=False)
    return lambda: compiled(*args)


# torch.compile has no uint64, and unrolls Python loops, which takes minutes for hundreds of trips.
for _work in _WORKLOADS:
    if _work not in (fields.hash_buckets, fields.shortest_paths, fields.viterbi_score):
        _work.port("torch")(lambda *args, function=_work.function: _torch_on_numpy(function, args))


@fields.convolution.port("jax")
def _(*args):
    def f(x, kernel):
        from jax import lax

        layouts = "NHWC", "HWIO", "NHWC"
        return np.maximum(lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layouts), 0)

    return run_jax(f, args)


@fields.convolution.port("torch")
def _(*args):
    import torch.nn.functional as F

    def f(x, kernel):
        return F.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1)).relu().permute(0, 2, 3, 1)

    return run_torch(f, args)


@fields.channel_filter.port("jax")
def _(*args):
    def f(samples, taps):
        count = len(samples) - len(taps) + 1
        return np.tanh(sum(samples[k : k + count] * taps[k] for k in range(len(taps))) / 8)

    return run_jax(f, args)


@fields.channel_filter.port("torch")
def _(*args):
    return run_torch(lambda samples, taps: ((samples.unfold(0, len(taps), 1) * taps).sum(1) / 8).tanh(), args)


@fields.hash_buckets.port("jax")
def _(*args):
    def f(keys):
        h = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        h = (h ^ (h >> 27)) * np.uint64(0x94D049BB133111EB)
        return np.bincount((h >> 54).astype(np.int64), length=1024)

    return run_jax(f, args)


@fields.shortest_paths.port("jax")
def _(*args):
    def f(distance):
        from jax import lax

        return lax.fori_loop(0, len(distance), lambda k, d: np.minimum(d, d[:, k, None] + d[k]), distance)

    return run_jax(f, args)


@fields.viterbi_score.port("jax")
def _(*args):
    def f(transitions, emissions):
        from jax import lax

        def step(score, emitted):
            return (score[:, None] + transitions).max(axis=0) + emitted, None

        return lax.scan(step, emissions[0], emissions[1:])[0]

    return run_jax(f, args)
