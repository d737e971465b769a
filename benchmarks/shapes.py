"""Time a function whose every call brings a new shape, from an empty cache and with compilation included.

python benchmarks/shapes.py [--shapes 40] [--values 2000000]
"""

import argparse
import compileall
import itertools
import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import plait

HEADS = (2, 3, 4, 6, 8, 12, 16)
WIDTHS = (20, 24, 32, 40, 48, 64, 80, 96, 128)
BATCHES = range(2, 17)


def normalise_heads(x, heads):
    batch, length, features = x.shape
    split = x.reshape(batch, length, heads, features // heads).transpose(0, 2, 1, 3)
    centred = split - split.mean(axis=-1, keepdims=True)
    scaled = centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)
    return scaled.transpose(0, 2, 1, 3).reshape(batch, length, features)


def distinct_shapes(random, values):
    """Pairs of a shape and a number of heads, in random order, with no shape twice."""
    layouts = random.permutation(list(itertools.product(BATCHES, HEADS, WIDTHS))).tolist()
    heads_by_shape = {
        (batch, max(2, round(values / (batch * heads * width))), heads * width): heads
        for batch, heads, width in layouts
    }
    return list(heads_by_shape.items())


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", type=int, default=40)
    parser.add_argument("--values", type=int, default=2_000_000, help="about how many float32 values a call gets")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    shapes = distinct_shapes(random, options.values)
    if not 1 <= options.shapes <= len(shapes):
        parser.error(f"--shapes must be from 1 to {len(shapes)}")

    # As pip does on install. Without bytecode, a first call would also time Python parsing the compiler.
    compileall.compile_dir(plait.__path__[0], quiet=1)
    jitted, times = plait.jit(normalise_heads, strict=True), {"numpy": [], "plait": []}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PLAIT_CACHE_DIR"] = cache
        for shape, heads in shapes[: options.shapes]:
            x = random.standard_normal(shape, dtype=np.float32)
            expected, seconds = timed(normalise_heads, x, heads)
            times["numpy"].append(seconds)
            result, seconds = timed(jitted, x, heads)
            times["plait"].append(seconds)
            np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5, strict=True)

    print(f"{options.shapes} shapes of about {options.values:,} values, each seen once")
    print(f"{'milliseconds':12}{'total':>10}{'first':>10}{'median':>10}")
    figures = {
        engine: {"total": sum(seconds) * 1e3, "first": seconds[0] * 1e3, "median": median(seconds) * 1e3}
        for engine, seconds in times.items()
    }
    for engine, row in figures.items():
        print(f"{engine:12}" + "".join(f"{value:10.2f}" for value in row.values()))
    if options.json:
        options.json.write_text(json.dumps(figures))
    print(f"speed-up in total: {sum(times['numpy']) / sum(times['plait']):.2f}x", end="; ")
    print(f"variants compiled: {jitted.cache_info().compiles}")


if __name__ == "__main__":
    main()
