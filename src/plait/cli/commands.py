"""Parses the command line, runs the command, and turns what the user can put right into one line and a status."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from plait import runtime

DISAGREEMENT = 1
BAD_INPUT = 2  # as argparse has it


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        return 128 + signal.SIGPIPE
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="plait", description="A fusing compiler for NumPy and scipy.sparse code.")
    parser.add_argument("--version", action="version", version=f"plait {version('plait')}")
    commands = parser.add_subparsers(required=True)

    summary = "run a few programs with and without jit, check that they agree, and show the times and kernels"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "matrix",
        nargs="?",
        type=Path,
        metavar="MATRIX",
        help="a Matrix Market file (.mtx, .mtx.gz) or a SciPy .npz file; the default is a generated matrix",
    )
    demo.set_defaults(run=_demo)

    summary = "run a Python script, and report on every jitted function that it calls"
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument("--explain", action="store_true", help="print the report on standard error when the script ends")
    run.add_argument("--html", type=Path, metavar="PAGE", help="save the report as one HTML file")
    run.add_argument("script", type=Path, metavar="SCRIPT")
    run.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="the script's own arguments")
    run.set_defaults(run=_run)

    commands.add_parser("info", help="show the version, CPU, threads and cache").set_defaults(run=_info)

    cache = commands.add_parser("cache", help="manage the disk cache").add_subparsers(required=True)
    cache.add_parser("clear", help="remove all compiled code").set_defaults(run=_clear_cache)
    return parser


def _demo(options: argparse.Namespace) -> int:
    # Imported here so that the other commands do not wait for SciPy.
    from plait.cli.demo import run_demo
    from plait.cli.matrices import MatrixError, generated_matrix, read_matrix

    if problem := _bad_setting():
        return _fail(problem)
    try:
        matrix = generated_matrix() if options.matrix is None else read_matrix(options.matrix)
    except MatrixError as error:
        return _fail(f"cannot read {options.matrix}: {error}")
    return 0 if run_demo(matrix, str(options.matrix or "a generated grid Laplacian")) else DISAGREEMENT


def _run(options: argparse.Namespace) -> int:
    from plait.cli.scripts import explanations, run_script
    from plait.driver.page import save_page

    page = options.html and options.html.absolute()  # the script may change the working folder
    if not options.script.is_file():
        return _fail(f"cannot run {options.script}: it is not a file")
    if page and page.suffix.lower() not in (".html", ".htm"):  # or a forgotten name would overwrite a script
        return _fail(f"the page's name must end in .html, unlike {options.html}")
    if page and not page.parent.is_dir():
        return _fail(f"cannot write {options.html}: its folder does not exist")
    status, listeners = run_script(options.script, options.arguments)
    reports = explanations(listeners) if options.explain or page else []
    if options.explain:
        sys.stdout.flush()
        print("\n\n".join(map(str, reports)) or "plait: no jitted function was called", file=sys.stderr)
    try:
        if page:
            save_page(reports, page)
    except OSError as error:
        return _fail(f"cannot write {options.html}: {error.strerror}")
    return status


def _info(options: argparse.Namespace) -> int:
    if problem := _bad_setting():
        return _fail(problem)
    target, (entries, size) = runtime.host_target(), runtime.cache_usage()
    facts = {
        "version": version("plait"),
        "libraries": ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "llvmlite")),
        "CPU": f"{target.cpu} ({target.triple})",
        "vector width": f"{target.vector_bytes * 8} bits{', with FMA' * target.has_fma}",
        "threads": runtime.get_num_threads(),
        "cache folder": runtime.cache_directory(),
        "cache usage": f"{_entries(entries)}, {size / 1000:,.0f} kB",
    }
    for name, fact in facts.items():
        print(f"{name:14}{fact}")
    return 0


def _clear_cache(options: argparse.Namespace) -> int:
    print(f"removed {_entries(runtime.clear_cache())} from {runtime.cache_directory()}")
    remaining, _ = runtime.cache_usage()
    return _fail(f"could not remove {_entries(remaining)}; check the folder's permissions") if remaining else 0


def _bad_setting() -> str | None:
    """What is wrong with `PLAIT_NUM_THREADS` or `PLAIT_CPU`, which the runtime reads on first use."""
    try:
        runtime.get_num_threads()
        runtime.host_target()
    except ValueError as error:
        return str(error)
    return None


def _entries(count: int) -> str:
    return f"{count} {'entry' if count == 1 else 'entries'}"


def _fail(message: str) -> int:
    print("plait:", *message.split(), file=sys.stderr)
    return BAD_INPUT
