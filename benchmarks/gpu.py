"""On a machine with an NVIDIA GPU: runs the GPU tests there, and then races plait against CuPy, torch.compile and JAX.

    python benchmarks/gpu.py [NAME_OR_FAMILY ...] [--size small] [--no-tests]

It needs CuPy. Inputs start on the GPU, and each call is timed until the GPU is idle. An engine that is missing, fails
or answers wrongly is listed and gets no time. Bandwidth counts the bytes of the inputs and results once; the copy
beside it moves as many bytes.
"""

from __future__ import annotations

import argparse
import functools
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from race import error, outputs, seconds_per_call

import plait
from ports.launchers import rebound
from workloads.registry import REGISTRY, Run

ENGINES = ("plait", "cupy", "torch", "jax")
FAMILIES = ("dense", "small", "sparse", "solver")
BUDGET_SECONDS = 0.3


def to_gpu(value: Any) -> Any:
    import cupy
    import cupyx.scipy.sparse

    if sp.issparse(value):
        return getattr(cupyx.scipy.sparse, f"{value.format}_matrix")(value)
    return cupy.asarray(value) if isinstance(value, np.ndarray) else value


def to_host(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [to_host(part) for part in value]
    return value.cpu() if hasattr(value, "cpu") else value.get() if hasattr(value, "get") else value


def size_of(values: list[Any]) -> int:
    parts = (part for each in values for part in ((each.data, each.indices) if sp.issparse(each) else (each,)))
    return sum(getattr(part, "nbytes", 0) for part in parts)


@functools.cache
def send_torch_to_gpu() -> None:
    """The ports make their tensors with `from_numpy` and with the default device."""
    import torch

    from_numpy = torch.from_numpy
    torch.from_numpy = lambda array: from_numpy(array).cuda()
    torch.set_default_device("cuda")


def bind(engine: str, name: str, args: tuple[Any, ...]) -> Run:
    work = REGISTRY[name]
    if engine == "plait":
        return functools.partial(plait.jit(work.function, strict=True), *map(to_gpu, args))
    if engine == "cupy":
        import cupy
        import cupyx.scipy.sparse
        from cupyx.scipy.special import ndtr

        return functools.partial(rebound(work.function, np=cupy, sp=cupyx.scipy.sparse, ndtr=ndtr), *map(to_gpu, args))
    if engine == "torch":
        send_torch_to_gpu()
    else:
        import jax

        jax.devices("gpu")  # raises, rather than let JAX race on the CPU
    return work.ports[engine](*args)


def seconds_on_gpu(run: Run) -> float:
    import cupy

    return seconds_per_call(lambda: (run(), cupy.cuda.Device().synchronize()), BUDGET_SECONDS)


def race(name: str, size: str) -> dict[str, float]:
    import cupy

    work, times, failures = REGISTRY[name], {}, []
    want = outputs(work.function(*work.inputs(size, 0)))
    for engine in ENGINES:
        try:
            run = bind(engine, name, work.inputs(size, 0))
            if not (off := error(outputs(to_host(run())), want)) <= work.rtol:
                raise ValueError(f"wrong result, off by {off:.1e}")
            times[engine] = seconds_on_gpu(run)
        except Exception as exception:
            failures.append(f"    {engine}: {type(exception).__name__}: {exception}".splitlines()[0][:160])
    moved = size_of([*work.inputs(size, 0), *want])
    source, target = cupy.zeros((2, moved // 2), cupy.uint8)
    copy = seconds_on_gpu(lambda: cupy.copyto(target, source))
    cells = [f"{times[engine] * 1e3:.4g}" if engine in times else "-" for engine in ENGINES]
    cells += [f"{moved / seconds / 1e9:.0f}" if seconds else "-" for seconds in (times.get("plait"), copy)]
    print(f"{name:22}" + "".join(f"{cell:>12}" for cell in cells), *failures, sep="\n", flush=True)
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help=f"workload or family names; default: {', '.join(FAMILIES)}")
    parser.add_argument("--size", choices=["small", "large"], default="large")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.only) - {*REGISTRY, *(work.family for work in REGISTRY.values())}:
        parser.error(f"unknown workload {min(unknown)!r}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the memory
    try:
        import cupy

        print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    except Exception as exception:
        parser.error(f"this needs CuPy and an NVIDIA GPU: {exception}")
    if not options.no_tests:
        tests = [sys.executable, "-m", "pytest", "-q", Path(__file__).parents[1] / "tests" / "gpu"]
        if subprocess.run(tests, env={**os.environ, "PLAIT_TEST_DEVICE": "cuda"}).returncode:
            return 1
    print(f"{'milliseconds':22}" + "".join(f"{title:>12}" for title in (*ENGINES, "plait GB/s", "copy GB/s")))
    chosen = set(options.only or FAMILIES)
    rows = [race(name, options.size) for name, work in REGISTRY.items() if {name, work.family} & chosen]
    for peer in ENGINES[1:]:
        if ratios := [row[peer] / row["plait"] for row in rows if {peer, "plait"} <= row.keys()]:
            print(f"plait vs {peer}: geomean {statistics.geometric_mean(ratios):.2f}x ({len(ratios)} of {len(rows)})")
    return int(any("plait" not in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
