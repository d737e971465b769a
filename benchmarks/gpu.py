"""On a machine with an NVIDIA GPU: runs the GPU tests there, and then races plait against CuPy, torch.compile and JAX.

    python benchmarks/gpu.py [NAME_OR_FAMILY ...] [--sizes large,huge] [--engines plait,cupy] [--no-tests]

It needs CuPy. Inputs start on the GPU, and a time is the median of calls that each last until the GPU is idle. Several
processes compile and check against NumPy at once; then one at a time is timed. An engine that is missing, fails or
answers wrongly is listed and gets no time. "copy" moves as many bytes as the inputs and results hold.
"""

from __future__ import annotations

import argparse
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from gpu_workloads import WORKLOADS
from race import error, outputs, seconds_per_call

import plait
from ports.launchers import rebound
from workloads.registry import Run

ENGINES = ("plait", "cupy", "torch", "jax")
BUDGET_SECONDS = 0.06
ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of the memory
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # or its float32 products keep only 10 bits
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


def to_gpu(value: Any) -> Any:
    import cupy
    import cupyx.scipy.sparse

    if sp.issparse(value):
        return getattr(cupyx.scipy.sparse, type(value).__name__)(value)
    return cupy.asarray(value) if isinstance(value, np.ndarray) else value


def to_host(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [to_host(part) for part in value]
    return value.get() if hasattr(value, "get") else value


def size_of(values: list[Any]) -> int:
    parts = (part for each in values for part in ((each.data, each.indices) if sp.issparse(each) else (each,)))
    return sum(getattr(part, "nbytes", 0) for part in parts)


@functools.cache
def send_torch_to_gpu() -> None:
    """The ports make their tensors with `from_numpy` and the default device, and end with `numpy`, which is free."""
    import torch

    from_numpy, numpy = torch.from_numpy, torch.Tensor.numpy
    torch.from_numpy = lambda array: from_numpy(array).cuda()
    torch.Tensor.numpy = lambda tensor: tensor
    torch.Tensor.__array__ = lambda tensor, *_, **__: numpy(tensor.cpu())
    with warnings.catch_warnings(action="ignore"):  # `set_default_device` would slow down every operation
        torch.set_default_tensor_type(torch.cuda.FloatTensor)


def bind(engine: str, name: str, args: tuple[Any, ...]) -> Run:
    work = WORKLOADS[name]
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

    wait = cupy.cuda.Device().synchronize
    return seconds_per_call(lambda: (run(), wait()), BUDGET_SECONDS)


def release_memory() -> None:
    """What the libraries keep for reuse, so that the other processes have room."""
    sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


class Race:
    def __init__(self, name: str, size: str, engines: list[str]) -> None:
        work = WORKLOADS[name]
        args = work.inputs(size, 0)
        want = outputs(work.function(*args))
        self.runs: dict[str, Run] = {}
        self.row: dict[str, Any] = {"name": name, "family": work.family, "size": size, "times": {}, "failed": {}}
        self.row["bytes"] = size_of([*args, *want])
        for engine in engines:
            if engine in ENGINES[2:] and engine not in work.ports:
                continue
            try:
                run = bind(engine, name, args)
                if not (off := error(outputs(to_host(run())), want)) <= work.rtol:
                    raise ValueError(f"wrong result, off by {off:.1e}")
                self.runs[engine] = run
            except Exception as exception:
                self.row["failed"][engine] = f"{type(exception).__name__}: {exception}".splitlines()[0][:160]
            release_memory()

    def timed(self) -> dict[str, Any]:
        import cupy

        source, target = (cupy.ones(self.row["bytes"] // 2, cupy.uint8) for _ in range(2))
        for engine, run in {**self.runs, "copy": lambda: cupy.copyto(target, source)}.items():
            self.row["times"][engine] = seconds_on_gpu(run)
            release_memory()
        return self.row


def serve(pipe: Connection, tasks: Any, engines: list[str]) -> None:
    import cupy  # noqa: F401

    races = [Race(*task, engines) for task in iter(tasks.get, None)]
    pipe.send(None)
    pipe.recv()
    pipe.send([each.timed() for each in races])
    pipe.recv()


def run_races(tasks: list[tuple[str, str]], engines: list[str], jobs: int) -> list[dict[str, Any]]:
    context = multiprocessing.get_context("spawn")
    queue, pipes, rows = context.Queue(), [], []
    for task in [*tasks, *[None] * jobs]:
        queue.put(task)
    for _ in range(jobs):
        near, far = context.Pipe()
        context.Process(target=serve, args=(far, queue, engines), daemon=True).start()
        far.close()
        pipes.append(near)
    for step in ("prepare", "time"):
        for pipe in list(pipes):
            try:
                if step == "time":
                    pipe.send(None)
                rows += pipe.recv() or []
            except (EOFError, OSError):
                pipes.remove(pipe)
    for pipe in pipes:
        pipe.send(None)
    return sorted(rows, key=lambda row: tasks.index((row["name"], row["size"])))


def report(rows: list[dict[str, Any]], engines: list[str]) -> None:
    print(f"{'microseconds':28}" + "".join(f"{title:>10}" for title in (*engines, "copy", "GB/s", "of copy")))
    for row in rows:
        times = row["times"]
        cells = [f"{times[engine] * 1e6:.0f}" if engine in times else "-" for engine in (*engines, "copy")]
        if "plait" in times:
            cells += [f"{row['bytes'] / times['plait'] / 1e9:.0f}", f"{times['copy'] / times['plait']:.0%}"]
        failures = (f"    {engine}: {why}" for engine, why in row["failed"].items())
        print(f"{row['name']:22}{row['size']:6}" + "".join(f"{cell:>10}" for cell in cells), *failures, sep="\n")
    groups = {row["family"]: [each for each in rows if each["family"] == row["family"]] for row in rows}
    for family, group in {**groups, "all but single": [row for row in rows if row["family"] != "single"]}.items():
        for peer in engines[1:]:
            if ratios := [r["times"][peer] / r["times"]["plait"] for r in group if {peer, "plait"} <= {*r["times"]}]:
                mean = statistics.geometric_mean(ratios)
                print(f"{family:15} plait vs {peer:6}: geomean {mean:.2f}x ({len(ratios)} of {len(group)})")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help="workload or family names; default: all")
    parser.add_argument("--sizes", type=lambda text: text.split(","), default="large,huge")
    parser.add_argument("--engines", type=lambda text: text.split(","), default=",".join(ENGINES))
    parser.add_argument("--jobs", type=int, default=2, help="processes; each holds a few GB of the GPU's memory")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.only) - {*WORKLOADS, *(work.family for work in WORKLOADS.values())}:
        parser.error(f"unknown workload {min(unknown)!r}")
    if unknown := set(options.sizes) - {"small", "large", "huge"}:
        parser.error(f"unknown size {min(unknown)!r}")
    os.environ.update({**ENVIRONMENT, **os.environ})
    try:
        import cupy

        print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    except Exception as exception:
        parser.error(f"this needs CuPy and an NVIDIA GPU: {exception}")
    if not options.no_tests:
        tests = [sys.executable, "-m", "pytest", "-q", Path(__file__).parents[1] / "tests" / "gpu"]
        if subprocess.run(tests, env={**os.environ, "PLAIT_TEST_DEVICE": "cuda"}).returncode:
            return 1
    chosen = [name for name, work in WORKLOADS.items() if not options.only or {name, work.family} & {*options.only}]
    rows = []
    for size in options.sizes:
        tasks = [(name, size) for name in chosen if size in WORKLOADS[name].sizes]
        turns = [tasks[k : k + 2 * options.jobs] for k in range(0, len(tasks), 2 * options.jobs)]  # to save memory
        done = [row for turn in turns for row in run_races(turn, options.engines, min(options.jobs, len(turn)))]
        report(done, options.engines)
        for name in {name for name, _ in tasks} - {row["name"] for row in done}:
            print(f"{name}: its process crashed")
            done.append({"name": name, "size": size, "times": {}})
        rows += done
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    return int(any("plait" not in row["times"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
