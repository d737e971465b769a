"""Time what `jit` adds to code that stays in Python, and how compile time grows with a function's length.

python benchmarks/overhead.py [--lengths 100 1000]

The times are the process's CPU time, with an empty temporary cache.
"""

import argparse
import linecache
import os
import tempfile
import time
import timeit

import numpy as np

import plait

SMALL = np.arange(8.0)
STATEMENTS = {
    "elementwise": "y = np.tanh(y) + {}",
    "reductions": "t += (x * {}).sum()",
    "slice updates": "y[1:] = y[:-1] + {}",
    "branches": "if x[{0}] > 0.5: y = y + {0}",
    "loops": "for i in range(len(x)): y[i] += x[i] * {}",
    "sorts between": "y = np.sort(y * 0.5 + {})",
}


def smallest(value):
    return sorted([value, 1])[0]


def tally(trips):
    counts = {}
    for i in range(trips):
        counts[i % 7] = counts.get(i % 7, 0) + smallest(i)
    return counts


def collect(x, trips):
    found = []
    for _ in range(trips):
        found.append(np.sort(x + x))
    return found


FALLING_BACK = {
    "text": (lambda text: text.upper(), "ab"),
    "default argument": (lambda a, b=2: str(a) + str(b), 1),
    "sort": (lambda x: np.sort(x), SMALL),
    "object array": (lambda x: x * 2 + 1, SMALL.astype(object)),
    "masked array": (lambda x: x * 2 + 1, np.ma.array(SMALL)),
    "loop with a helper": (tally, 100),
    "loop with tiny arrays": (collect, SMALL, 100),
}


def microseconds(function, args, calls=500):
    """Without and with `jit`. They take turns, so that a slow spell hits both."""
    pair = (function, plait.jit(function))
    timers = [timeit.Timer("f(*args)", timer=time.process_time, globals={"f": f, "args": args}) for f in pair]
    return np.min([[timer.timeit(calls) for timer in timers] for _ in range(9)], axis=0) / calls * 1e6


def compile_seconds(statement, length):
    lines = ["y, t = x + 1, 0.0", *map(statement.format, range(length)), "return y, t"]
    name, text = f"<{length} times {statement}>", "def f(x):\n" + "".join(f"    {line}\n" for line in lines)
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names := {"np": np, "__name__": "long"})
    x, start = np.linspace(0, 1, 10_000), time.process_time()
    plait.jit(names["f"])(x)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lengths", type=int, nargs="*", default=[100, 1000], help="in statements")
    lengths = parser.parse_args().lengths
    plait.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PLAIT_CACHE_DIR"] = cache
        print(f"{'us a call':24}{'plain':>10}{'jit':>10}")
        for title, (function, *args) in FALLING_BACK.items():
            print(f"{title:24}" + "".join(f"{each:10.2f}" for each in microseconds(function, args)))
        compile_seconds(STATEMENTS["elementwise"], 1)  # loads the passes
        print(f"\n{'ms a statement':24}" + "".join(f"{length:10}" for length in lengths))
        for title, statement in STATEMENTS.items():
            print(f"{title:24}" + "".join(f"{compile_seconds(statement, n) / n * 1e3:10.1f}" for n in lengths))


if __name__ == "__main__":
    main()
