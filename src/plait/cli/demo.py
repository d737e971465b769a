"""`plait demo`: runs each example with and without `jit`, compares the results, and prints times and kernels."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from plait import runtime
from plait.cli.examples import Example, Skipped, dense_examples, sparse_examples
from plait.cli.matrices import Matrix
from plait.driver.explanation import explain
from plait.driver.jit import jit
from plait.driver.reports import Kernel
from plait.driver.state import CompileError

TIMING_SECONDS = 0.15  # for each side of each example


def run_demo(matrix: Matrix, origin: str) -> bool:
    """Whether every example that suits the matrix compiled and agreed."""
    target, (rows, columns) = runtime.host_target(), matrix.shape
    print(f"CPU: {target.cpu}, {target.vector_bytes * 8}-bit vectors, {_count(runtime.get_num_threads(), 'thread')}")
    print(f"A: {origin}, {rows:,} x {columns:,} {matrix.dtype}, {matrix.nnz:,} stored")
    random, outcomes = np.random.default_rng(0), []
    for example in chain(dense_examples(random), sparse_examples(random, matrix)):
        if isinstance(example, Skipped):
            print(f"\n{example.program.__name__}: skipped, as {example.reason}")
        else:
            print(f"\n{example.program.__name__}: {example.inputs}", flush=True)
            outcomes.append(_run(example))
    if all(outcomes):
        print(f"\nAll {len(outcomes)} programs that ran agree with NumPy and SciPy.")
    else:
        print(f"\n{outcomes.count(False)} of {len(outcomes)} programs FAILED. That is a bug in plait.")
    return all(outcomes)


def _run(example: Example) -> bool:
    compiled, start = jit(example.program, strict=True), time.perf_counter()
    try:
        result = compiled(*example.arguments)
    except CompileError as error:
        print(f"  FAILED to compile: {error}")
        return False
    first_call = time.perf_counter() - start
    # The compiled side is timed first, because BLAS's threads spin after NumPy's run and would slow it down.
    fast = _best_time(compiled, example.arguments)
    slow = _best_time(example.program, example.arguments)
    off = difference(result, example.program(*example.arguments), example.scale)
    if not off <= example.tolerance:
        print(f"  FAILED: the results differ by {off:.1e}, and rounding explains only {example.tolerance:.1e}")
        return False
    source = ", from the disk cache" if compiled.cache_info().disk_hits else ""
    print(f"  plain {_duration(slow)}, jit {_duration(fast)}: {slow / fast:.1f}x", end="")
    print(f" (first call {_duration(first_call)}{source}); results {f'agree to {off:.0e}' if off else 'identical'}")
    for kernel in explain(example.program, *example.arguments).kernels:
        print(f"    {_describe(kernel)}")
    return True


def difference(result: Any, expected: Any, scale: Any = None) -> float:
    """The largest error relative to `scale`. It is infinite or NaN where the two cannot be compared."""
    if type(result) is not type(expected) or (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return math.inf
    return float((np.abs(result - expected) / (np.abs(expected).max() if scale is None else scale)).max())


def _best_time(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    best, deadline = math.inf, time.perf_counter() + TIMING_SECONDS
    while True:
        start = time.perf_counter()
        function(*arguments)
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best


def _describe(kernel: Kernel) -> str:
    first, last = min(kernel.lines), max(kernel.lines)
    parts = [
        _count(len(kernel.loops), "loop"),
        f"{kernel.vector_width} lanes" if kernel.vector_width > 1 else "scalar",
        _count(kernel.threads, "thread"),
    ]
    if kernel.temporaries:
        parts.append(_count(len(kernel.temporaries), "temporary array"))
    return f"kernel for {f'line {first}' if first == last else f'lines {first}-{last}'}: {', '.join(parts)}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
