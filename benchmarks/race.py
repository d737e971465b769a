"""Time plait beside its peers on the same inputs, in one run.

    python benchmarks/race.py [NAME_OR_FAMILY ...] [--size large] [--engines plait,numpy] [--json out.json]

Each engine lives in a process of its own, and each turn starts with a pause, so that no spinning
thread pool slows its neighbour. Engines take turns, and each result is checked against
NumPy's. An engine that is not installed, fails or answers wrongly is listed and gets no time.
A time is the best round's median; any other load on the machine spoils it, so run nothing beside.
"""

from __future__ import annotations

import argparse
import copy
import fcntl
import functools
import importlib
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import ports  # noqa: F401  (registers the ports)
from workloads.registry import ARRAY_PEERS, EXPERT_PEERS, REGISTRY, Run

ENGINES = ("plait", *ARRAY_PEERS, *EXPERT_PEERS)
PATIENCE_SECONDS = 120
SETTLE_SECONDS = 0.22  # Intel OpenMP spins the longest: 200 ms


def outputs(result: Any) -> list[Any]:
    """A result as a flat list of NumPy and SciPy arrays, whichever tool made it."""
    if isinstance(result, (tuple, list)):
        return [leaf for part in result for leaf in outputs(part)]
    if hasattr(result, "to_host"):  # a port's own conversion, kept out of the timing
        return outputs(result.to_host())
    if sp.issparse(result):
        return [result]
    return [np.array(result.to_numpy() if hasattr(result, "to_numpy") else result)]


def error(got: list[Any], want: list[Any]) -> float:
    if [g.shape for g in got] != [w.shape for w in want]:
        return float("inf")
    errors = [0.0]
    for g, w in zip(got, want):
        if not np.issubdtype(w.dtype, np.inexact):
            g, w = g.astype(float), w.astype(float)
        errors.append(float(abs(g - w).max() / (abs(w).max() or 1.0)))
    return float(np.max(errors))


def bind(engine: str, name: str, size: str, seed: int) -> Run:
    work = REGISTRY[name]
    args = work.inputs(size, seed)
    if engine == "numpy":
        return lambda: work.function(*args)
    if engine == "plait":
        compiled = importlib.import_module("plait").jit(work.function)
        return functools.partial(compiled, *args)
    return work.ports[engine](*args)


def recheck(name: str, run: functools.partial[Any]) -> None:
    """Change the inputs in place, and hold plait to NumPy's types, dtypes and writes as well as its values."""
    work = REGISTRY[name]
    for arg in run.args:
        values = arg.data if sp.issparse(arg) else arg
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            values *= 0.99
    theirs = copy.deepcopy(run.args)
    got, want = outputs([run(), run.args]), outputs([work.function(*theirs), theirs])
    if [(type(g), g.dtype) for g in got] != [(type(w), w.dtype) for w in want]:
        raise TypeError("a result's type or dtype is not NumPy's")
    if not (off := error(got, want)) <= work.rtol:
        raise ValueError(f"wrong result after the inputs changed, off by {off:.1e}")


def seconds_per_call(run: Run, budget: float) -> float:
    run()
    samples: list[float] = []
    end = time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def serve(engine: str, pipe: Connection) -> None:
    run: Any = None
    while True:
        verb, *args = pipe.recv()
        try:
            if verb == "bind":
                run = None
                run = bind(engine, *args)
                start = time.perf_counter()
                result = run()
                pipe.send((time.perf_counter() - start, outputs(result)))
                del result
            elif verb == "recheck":
                recheck(*args, run)
                pipe.send(True)
            else:
                pipe.send(seconds_per_call(run, *args))
        except Exception as exception:
            pipe.send(RuntimeError(f"{type(exception).__name__}: {exception}"[:200]))


class Engine:
    def __init__(self, name: str) -> None:
        self.pipe, far = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(name, far))
        self.process.start()
        far.close()

    def ask(self, *message: Any) -> Any:
        time.sleep(SETTLE_SECONDS)
        try:
            self.pipe.send(message)
            answer = self.pipe.recv() if self.pipe.poll(PATIENCE_SECONDS) else None
        except (EOFError, OSError):
            answer = None
        if answer is None:
            self.stop()
            raise RuntimeError("crashed or hung")
        if isinstance(answer, RuntimeError):
            raise answer
        return answer

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def race(name: str, size: str, engines: dict[str, Engine], options: argparse.Namespace) -> dict[str, Any]:
    work = REGISTRY[name]
    first: dict[str, float] = {}
    failed: dict[str, str] = {}
    want: list[Any] = []
    for engine in ["numpy", *(e for e in options.engines if e == "plait" or e in work.ports)]:
        if engine not in engines or not engines[engine].process.is_alive():
            engines[engine] = Engine(engine)
        try:
            seconds, got = engines[engine].ask("bind", name, size, options.seed)
        except RuntimeError as exception:
            if engine == "numpy":
                raise
            failed[engine] = str(exception)
            continue
        want = want or got
        if (off := error(got, want)) <= work.rtol:
            first[engine] = seconds
        else:
            failed[engine] = f"wrong result, off by {off:.1e}"
    times = dict.fromkeys(first, float("inf"))
    for turn in range(options.rounds):
        for engine in list(times):
            try:
                times[engine] = min(times[engine], engines[engine].ask("time", options.budget))
                if engine == "plait" and turn == options.rounds - 1:
                    engines[engine].ask("recheck", name)
            except RuntimeError as exception:
                failed[engine] = str(exception)
                del times[engine]
    return {"name": name, "family": work.family, "size": size, "times": times, "first": first, "failed": failed}


def speedup(row: dict[str, Any], peers: tuple[str, ...], of: str = "plait") -> float | None:
    """How many times faster `of` ran than the fastest of `peers`."""
    rivals = [row["times"][p] for p in peers if p in row["times"]]
    return min(rivals) / row["times"][of] if rivals and of in row["times"] else None


def summarise(rows: list[dict[str, Any]]) -> None:
    bases = {"numpy": ("numpy",), "best array peer": ARRAY_PEERS, "best expert": EXPERT_PEERS}
    for size, family in sorted({(r["size"], r["family"]) for r in rows}):
        group = [r for r in rows if (r["size"], r["family"]) == (size, family)]
        for label, peers in bases.items():
            if ratios := [s for r in group if (s := speedup(r, peers))]:
                print(
                    f"{size:5} {family:7} plait vs {label:15}: geomean {statistics.geometric_mean(ratios):6.2f}x,"
                    f" worst {min(ratios):5.2f}x ({len(ratios)} of {len(group)})"
                )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help="workload or family names; default: all")
    parser.add_argument("--size", choices=["small", "large"], help="default: both")
    parser.add_argument("--engines", type=lambda text: text.split(","), default=ENGINES, help=",".join(ENGINES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budget", type=float, default=0.15, help="seconds per engine and round")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    known = dict.fromkeys([*(work.family for work in REGISTRY.values()), *REGISTRY])
    for kind, given, choices in ("workload", options.only, known), ("engine", options.engines, ENGINES):
        if unknown := [name for name in given if name not in choices]:
            parser.error(f"unknown {kind} {unknown[0]!r}; there are: {', '.join(choices)}")
    names = [name for name, work in REGISTRY.items() if not options.only or {name, work.family} & set(options.only)]

    engines: dict[str, Engine] = {}
    rows = []
    print(f"{'milliseconds':28}" + "".join(f"{e:>12}" for e in options.engines))
    try:
        for name in names:
            for size in [options.size] if options.size else ["small", "large"]:
                with open(Path(tempfile.gettempdir(), "plait-race.lock"), "w") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)  # two races at once would time each other
                    rows.append(row := race(name, size, engines, options))
                cells = [f"{row['times'][e] * 1e3:.4g}" if e in row["times"] else "-" for e in options.engines]
                print(f"{name:22}{size:6}" + "".join(f"{c:>12}" for c in cells), flush=True)
                for engine, why in row["failed"].items():
                    print(f"    {engine}: {why.splitlines()[0]}")
    finally:
        for running in engines.values():
            running.stop()
    summarise(rows)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return int(any("plait" in r["failed"] for r in rows))


if __name__ == "__main__":
    sys.exit(main())
