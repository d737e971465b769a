"""The long mode of the differential fuzzer: random programs, compiled and uncompiled, until the time is up.

    python tests/properties/fuzz.py --minutes 30 [--seed 0] [--kind arrays] [--faults FOLDER]

Each program runs in a process of its own, so a crash or a hang is one more fault. A fault is reduced to the lines that
matter, and saved as a script that fails.
"""

import argparse
import ast
import collections
import dataclasses
import itertools
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # for `oracle`

from random_programs import KINDS

import plait

CPU_SECONDS = 60  # for one program; most take less than one
PASSED = ("whole", "partly")


def _judge(case, connection):
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
    try:
        refusal = dataclasses.replace(case, may_fall_back=True).check()
        verdict = "whole" if case.strict and not refusal else "partly", refusal or ""
    except Exception as error:
        verdict = "mismatch" if isinstance(error, AssertionError) else "error", f"{type(error).__name__}: {error}"
    connection.send((verdict[0], verdict[1][:1000]))


def attempt(case):
    """The verdict, one of whole, partly, mismatch, error and crash, and its reason."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_judge, args=(case, sender))
    child.start()
    child.join()
    if child.exitcode:
        return "crash", signal.Signals(-child.exitcode).name if child.exitcode < 0 else f"status {child.exitcode}"
    return receiver.recv()


def _smaller(case):
    """The case with one call, one statement or one result fewer."""
    for skipped in range(len(case.calls) if len(case.calls) > 1 else 0):
        yield dataclasses.replace(case, calls=case.calls[:skipped] + case.calls[skipped + 1 :])
    head, keyword, rest = case.source.partition("def function(")
    tree = ast.parse(keyword + rest)
    for node in ast.walk(tree.body[0]):
        returned = getattr(node.value, "elts", []) if isinstance(node, ast.Return) else []
        for parts in (getattr(node, "body", []), getattr(node, "orelse", []), returned):
            for position in reversed(range(len(parts) if isinstance(parts, list) and len(parts) > 1 else 0)):
                removed = parts.pop(position)
                yield dataclasses.replace(case, source=f"{head}{ast.unparse(tree)}\n")
                parts.insert(position, removed)


def reduced(case, verdict, seconds=45):
    deadline, skipped = time.monotonic() + seconds, 0
    while time.monotonic() < deadline and (candidates := list(_smaller(case))[skipped:]):
        if attempt(candidates[0])[0] == verdict:
            case = candidates[0]
        else:
            skipped += 1
    return case


def fuzz(seeds, kinds, folder):
    """Tries one program for each seed, and returns how many of each kind got each verdict."""
    counts = collections.Counter()
    for seed in seeds:
        kind = kinds[seed % len(kinds)]
        case = KINDS[kind](random.Random(seed))
        verdict, reason = attempt(case)
        counts[kind, verdict] += 1
        if verdict not in PASSED:
            folder.mkdir(parents=True, exist_ok=True)
            if case.may_fall_back and attempt(lenient := dataclasses.replace(case, strict=False))[0] == verdict:
                case = lenient
            (script := folder / f"{verdict}_{seed}.py").write_text(repr(reduced(case, verdict)))
            print(f"{script}: {kind}: {' '.join(reason.split())[:200]}", flush=True)
        elif reason:
            print(f"seed {seed}: {kind}: runs partly in Python: {reason}", flush=True)
    return counts


def summary(counts):
    verdicts = (*PASSED, "mismatch", "error", "crash")
    lines = [" " * 20 + "".join(f"{verdict:>10}" for verdict in verdicts)]
    for kind in dict.fromkeys(kind for kind, _ in counts):
        lines.append(f"{kind:20}" + "".join(f"{counts[kind, verdict]:10}" for verdict in verdicts))
    whole = sum(count for (_, verdict), count in counts.items() if verdict == "whole")
    share = whole / max(counts.total(), 1)
    return "\n".join([*lines, f"{counts.total()} programs, {share:.1%} wholly compiled, {faults(counts)} faults"])


def faults(counts):
    return sum(count for (_, verdict), count in counts.items() if verdict not in PASSED)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--programs", type=int, default=sys.maxsize, help="stop after this many")
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--kind", choices=KINDS, action="append", help="default: all in turn")
    parser.add_argument("--faults", type=Path, default=Path("faults"), help="the folder for failing scripts")
    options = parser.parse_args()

    def seeds():
        deadline = time.monotonic() + 60 * options.minutes
        every = range(options.seed, options.seed + options.programs)
        return itertools.takewhile(lambda _: time.monotonic() < deadline, every)

    with tempfile.TemporaryDirectory() as cache:
        os.environ["PLAIT_CACHE_DIR"] = cache
        plait.jit(lambda n: sum(i for i in range(n)))(9)  # children inherit the loaded compiler
        counts = fuzz(seeds(), options.kind or list(KINDS), options.faults)
    print(summary(counts))
    return int(faults(counts) > 0)


if __name__ == "__main__":
    sys.exit(main())
