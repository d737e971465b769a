"""What `gpu.py` races: the workloads, with a `huge` size that is well beyond a GPU's cache, and single operations."""

from dataclasses import replace

import numpy as np

import ports  # noqa: F401  (registers the ports)
from workloads.matrices import graph, mesh
from workloads.registry import REGISTRY, Workload

# `huge` is 16 times `large`, but for the sides of squares and cubes, and for what takes long to make or check.
GROWTH = {
    **dict.fromkeys(("pixel_shuffle", "photo_filter", "nbody", "vertex_normals", "heat_steps"), 4),
    **dict.fromkeys(("neo_hookean", "conjugate_gradients"), 2.5),
    **{"heat_step": 3, "residual": 1.5, "galerkin": 2, "triangle_count": 4, "hessian_product": 4},
    **dict.fromkeys(("add_multiply", "gcn_layer", "graph_attention", "pagerank", "bfs_levels", "sddmm"), 8),
    **dict.fromkeys(("tfidf", "gene_moments"), 8),
}
WORKLOADS = {
    name: replace(work, sizes={**work.sizes, "huge": int(work.sizes["large"] * GROWTH.get(name, 16))})
    for name, work in REGISTRY.items()
    if work.family in ("dense", "small", "sparse", "solver")
}


def floats(*shapes):
    """With None for the extent that makes up `n` elements."""

    def make(rng, n):
        known = [np.prod([extent or 1 for extent in shape]) for shape in shapes]
        full = [[extent or n // rest for extent in shape] for shape, rest in zip(shapes, known)]
        return tuple(rng.random(shape, dtype=np.float32) for shape in full)

    return make


def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)


def with_vector(matrix, rng):
    return matrix, rng.random(matrix.shape[1])


VECTOR, ROWS = (None,), (None, 1000)
SINGLE = {
    "multiply_add": (lambda x, y: x * y + 1, floats(VECTOR, VECTOR)),
    "broadcast": (lambda x, y: x * y, floats(ROWS, (1000,))),
    "stencil": (lambda u: u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2], floats((None, 8192))),
    "sum": (lambda x: x.sum(), floats(VECTOR)),
    "argmax": (lambda x: x.argmax(), floats(VECTOR)),
    "row_sums": (lambda x: x.sum(axis=1), floats(ROWS)),
    "column_sums": (lambda x: x.sum(axis=0), floats(ROWS)),
    "softmax": (softmax, floats(ROWS)),
    "short_softmax": (softmax, floats((None, 64))),
    "layer_norm": (layer_norm, floats((None, 4096))),
    "transpose": (lambda x: np.ascontiguousarray(x.T), floats((None, 8192))),
    "cumsum": (lambda x: np.cumsum(x), lambda rng, n: (rng.random(n // 2),)),
    "row_cumsums": (lambda x: np.cumsum(x, axis=1), floats(ROWS)),
    "mask": (lambda x: x[x > 0.5], floats(VECTOR)),
    "histogram": (lambda at: np.bincount(at, minlength=256), lambda rng, n: (rng.integers(0, 256, n, np.int32),)),
    "mesh_product": (
        lambda A, x: A @ x,
        lambda rng, n: with_vector(mesh(rng, [round((n / 128) ** (1 / 3))] * 3, corners=True), rng),
    ),
    "graph_product": (lambda A, x: A @ x, lambda rng, n: with_vector(graph(rng, n // 128, 16), rng)),
}
for name, (function, make) in SINGLE.items():
    WORKLOADS[name] = Workload(function, "single", make, {"small": 1 << 15, "huge": 1 << 27}, 1e-4)
