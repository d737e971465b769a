"""Fixtures for testing the runtime with small hand-written plans, which may use the abbreviations of `native/`."""

import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import plait
from plait import runtime
from plait.runtime.support import expand


def _compile(body, functions=""):
    plan = f"define i32 @plan(ptr %in, ptr %out, ptr %call) {{\nentry:\n{body}\n}}"
    return runtime.compile_object(runtime.DECLARATIONS + expand(f"{functions}\n{plan}"))


@pytest.fixture(scope="session")
def compile_plan():
    return _compile


@pytest.fixture(scope="session")
def make_plan():
    def make(body, inputs=(), exits=((),), functions=""):
        return runtime.load_plan(_compile(body, functions), inputs, exits)

    return make


@pytest.fixture
def no_leaks():
    gc.collect()
    before = runtime.memory_statistics()
    yield
    gc.collect()
    after = runtime.memory_statistics()
    assert (after.live_blocks, after.live_bytes) == (before.live_blocks, before.live_bytes)


@pytest.fixture
def run_python():
    """Runs a script in a fresh interpreter, which must exit cleanly, and returns what it printed."""

    def run(script, **environment):
        environment = {**os.environ, "PYTHONPATH": str(Path(plait.__file__).parent.parent), **environment}
        command = [sys.executable, "-c", textwrap.dedent(script)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run
