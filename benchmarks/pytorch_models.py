"""Compare the back end for torch.compile with eager PyTorch and Inductor on two pretrained models.

python benchmarks/pytorch_models.py [agreement] [speed] [first] [--models minilm distilgpt2] [--backends ...]

agreement  checks every output against eager over 20 sizes, and counts plait's compiles
speed      times calls with symbolic sizes, taking turns among the back ends
first      times a first call, and the call that turns the sizes symbolic, in a new process with empty caches

It needs `transformers`, and downloads the models from Hugging Face. Inductor needs a C++ compiler.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean, median
from unittest import mock

import torch
import transformers

MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
}
BACKENDS = {
    "inductor": {"backend": "inductor"},
    "plait": {"backend": "plait"},
    "plait-without-products": {"backend": "plait", "options": {"products": False}},
    "aot_eager": {"backend": "aot_eager"},  # PyTorch's tracing alone, which every back end pays for
}
# Batch and sequence. Both change in the second call, which turns them symbolic.
SIZES = [(4, 32), (3, 17), (2, 2), (2, 3), (3, 4), (4, 4), (5, 7), (2, 16), (16, 9), (7, 31)]
SIZES += [(8, 33), (6, 50), (2, 64), (9, 65), (3, 100), (4, 127), (2, 128), (32, 12), (2, 257), (2, 512)]
TIMED_SIZES = [(2, 8), (4, 32), (8, 64), (4, 256)]


def load(name):
    repository, kind = MODELS[name]
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(repository).eval()


def batch_of(model, batch, length):
    """Random tokens, padded to random lengths."""
    generator = torch.Generator().manual_seed(batch * length)
    lengths = torch.randint(1, length + 1, (batch, 1), generator=generator)
    tokens = torch.randint(model.config.vocab_size, (batch, length), generator=generator)
    return {"input_ids": tokens, "attention_mask": (torch.arange(length) < lengths).long()}


def tensors_of(output):
    layers = getattr(output.get("past_key_values"), "layers", ())
    cached = [tensor for layer in layers for tensor in (layer.keys, layer.values)]
    return [value for value in output.values() if isinstance(value, torch.Tensor)] + cached


def agreement(name, options):
    from plait.torch_backend import cache_info

    model = load(name)
    compiled = torch.compile(model, backend="plait", fullgraph=True, options={"strict": True})
    counts, worst = [sum(cache_info())], 0.0
    for size in SIZES:
        inputs = batch_of(model, *size)
        for got, want in zip(tensors_of(compiled(**inputs)), tensors_of(model(**inputs)), strict=True):
            error = float((got - want).abs().max() / want.abs().max())
            assert got.stride() == want.stride() and error < 1e-4, f"{name} differs from eager by {error} at {size}"
            worst = max(worst, error)
        counts.append(sum(cache_info()))
    print(
        f"{name}: {len(SIZES)} sizes agree to {worst:.1e} of each output's largest value. Kernels:",
        f"{counts[1] - counts[0]} for the first size, {counts[2] - counts[1]} for symbolic sizes,",
        f"{counts[-1] - counts[2]} afterwards",
    )


def speed(name, options):
    model = load(name)
    runners = {"eager": model} | {
        each: torch.compile(model, dynamic=True, **BACKENDS[each]) for each in options.backends
    }
    ratios = {backend: [] for backend in runners}
    for size in options.sizes:
        inputs, times = batch_of(model, *size), {backend: [] for backend in runners}
        for runner in runners.values():
            runner(**inputs)
        deadline = time.perf_counter() + options.seconds
        while len(times["eager"]) < 3 or time.perf_counter() < deadline:
            for backend, runner in runners.items():
                start = time.perf_counter()
                runner(**inputs)
                times[backend].append(time.perf_counter() - start)
        for backend in runners:
            ratios[backend].append(median(times["eager"]) / median(times[backend]))
        print(f"{name} {size}:", *(f"{backend} {median(each) * 1e3:.1f} ms" for backend, each in times.items()))
    print(f"{name} against eager:", *(f"{each} {geometric_mean(ratios[each]):.2f}x" for each in options.backends))


def clocks():
    """Wall time, and the CPU time of this process and of the compilers that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


@torch.no_grad()
def first_calls(name, backend, count):
    model = load(name)
    model(**batch_of(model, *SIZES[0]))  # reads the weights from disk
    marks = [clocks()]
    compiled = torch.compile(model, **BACKENDS[backend])
    for size in SIZES[:count]:
        compiled(**batch_of(model, *size))
        marks.append(clocks())
    return [(after[0] - before[0], after[1] - before[1]) for before, after in itertools.pairwise(marks)]


def first(name, options):
    for backend in options.backends:
        with tempfile.TemporaryDirectory() as folder:
            # Inductor keeps its precompiled header in the temporary folder, whatever its cache's folder is.
            empty = dict.fromkeys(("TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "PLAIT_CACHE_DIR"), folder)
            spawn = multiprocessing.get_context("spawn")
            with mock.patch.dict(os.environ, empty), ProcessPoolExecutor(1, spawn) as pool:
                times = pool.submit(first_calls, name, backend, options.calls).result()
        for call, (wall, cpu) in zip(("first call", "symbolic sizes"), times):
            print(f"{name} {backend}, {call}: {wall:.1f} s, {cpu:.1f} s of CPU")


def main():
    parts = {part.__name__: part for part in (agreement, speed, first)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=["inductor", "plait"])
    parser.add_argument(
        "--sizes", nargs="+", type=lambda text: tuple(map(int, text.split("x"))), default=TIMED_SIZES, metavar="BxS"
    )
    parser.add_argument("--seconds", type=float, default=3, help="for timing each size")
    parser.add_argument("--calls", type=int, choices=(1, 2), default=2, help="how many first calls to time")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for part, name in itertools.product(options.parts, options.models):
        torch.compiler.reset()
        with torch.no_grad():
            parts[part](name, options)


if __name__ == "__main__":
    main()
