"""A workload: one plain NumPy/SciPy function, its inputs, and its ports to other tools."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Run = Callable[[], Any]
Port = Callable[..., Run]

# Array peers run the same whole-array program; experts run a rewrite as tuned loops, or in a tuned library.
ARRAY_PEERS = ("numpy", "jax", "torch", "numba")
EXPERT_PEERS = ("numba-loops", "taichi", "mkl", "graphblas")
REGISTRY: dict[str, Workload] = {}


@dataclass
class Workload:
    function: Callable[..., Any]
    family: str
    make: Callable[[np.random.Generator, int], tuple[Any, ...]]
    sizes: dict[str, int]
    rtol: float
    ports: dict[str, Port] = field(default_factory=dict)

    def inputs(self, size: str, seed: int) -> tuple[Any, ...]:
        return self.make(np.random.default_rng(seed), self.sizes[size])

    def port(self, peer: str) -> Callable[[Port], Port]:
        """Register a port: it takes the inputs, converts them untimed, and returns the call to time."""
        if peer not in ARRAY_PEERS + EXPERT_PEERS:
            raise ValueError(f"unknown peer {peer!r}")

        def register(port: Port) -> Port:
            self.ports[peer] = port
            return port

        return register


def workload(
    family: str, make: Callable[..., tuple[Any, ...]], *, small: int, large: int, rtol: float = 1e-9
) -> Callable[[Callable[..., Any]], Workload]:
    """Register a function. `rtol` bounds max|result - NumPy's| / max|NumPy's|, output by output."""

    def register(function: Callable[..., Any]) -> Workload:
        REGISTRY[function.__name__] = Workload(function, family, make, {"small": small, "large": large}, rtol)
        return REGISTRY[function.__name__]

    return register
