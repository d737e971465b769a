"""Straight-line scipy.sparse programs."""

import numpy as np

from workloads.matrices import mesh
from workloads.registry import workload


def linear_system(rng, n):
    return mesh(rng, (n, n, n), corners=True), rng.standard_normal(n**3), rng.standard_normal(n**3)


@workload("sparse", linear_system, small=15, large=96)
def residual(A, x, b):
    """The residual of a finite-element system, and its norm."""
    r = b - A @ x
    return r, np.linalg.norm(r)
