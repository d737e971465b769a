"""What editors, type checkers, logging and threadpoolctl see of a jitted function."""

import inspect
import logging
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
from oracle import grid

import plait


def test_jit_keeps_the_name_signature_docstring_and_hints():
    def scale(x: np.ndarray, /, factor: float = 2.0, *, shift: int = 0) -> np.ndarray:
        """Scales and shifts."""
        return x * factor + shift

    for view in (inspect.signature, inspect.getdoc, inspect.getsource, typing.get_type_hints, lambda f: f.__qualname__):
        assert view(plait.jit(scale)) == view(scale)


TYPED = """
import plait

@plait.jit
def scale(x: float, *, times: int = 2) -> float:
    return x * times

class Model:
    @plait.jit(strict=True)
    def step(self, rate: float) -> str:
        return str(rate)

    @staticmethod
    @plait.jit
    def count(x: float) -> int:
        return 1

a: float = scale(1.0, times=3)
b: str = Model().step(0.5) + Model.step(Model(), 0.5)
c: int = scale.cache_info().compiles + Model.count(1.0) + Model().count(1.0)
scale("one")  # wrong
Model().step(speed=0.5)  # wrong
d: int = Model().step(0.5)  # wrong
"""


def test_a_type_checker_sees_through_jit(tmp_path):
    api = pytest.importorskip("mypy.api")
    # The declarations alone, as checking all that they import takes a quarter of a minute.
    (tmp_path / "plait.py").write_text(inspect.getsource(sys.modules[plait.jit.__module__]))
    (tmp_path / "user.py").write_text(TYPED)
    files = [str(tmp_path / name) for name in ("user.py", "plait.py")]
    report, _, _ = api.run([*files, "--config-file=", "--no-site-packages", "--cache-dir", str(tmp_path / "mypy")])
    errors = {int(line.split(":")[1]) for line in report.splitlines() if "user.py" in line and ": error" in line}
    assert errors == {number for number, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}, report


def test_compiles_and_fallbacks_are_logged(caplog):
    def mixed(x):
        return (x * 2).tobytes()

    with caplog.at_level(logging.DEBUG, "plait"):
        for _ in range(2):
            plait.jit(lambda x: x + 1)(grid(9))
        plait.jit(mixed)(grid(9))
    messages = [record.getMessage().partition(": ")[2] for record in caplog.records]
    assert messages[:2] == ["compiled a variant", "loaded a variant from disk"]
    (fallback,) = (record.getMessage() for record in caplog.records if record.levelno == logging.INFO)
    assert f"mixed: runs in Python: {__file__}:{mixed.__code__.co_firstlineno + 1}: " in fallback


def test_threadpoolctl_limits_and_restores_the_threads():
    threadpoolctl, before = pytest.importorskip("threadpoolctl"), plait.get_num_threads()
    for limits in ({"limits": 1}, {"limits": before + 1, "user_api": "plait"}):
        with threadpoolctl.threadpool_limits(**limits):
            assert plait.get_num_threads() == limits["limits"]
        assert plait.get_num_threads() == before


def test_neither_the_import_nor_a_call_loads_an_extra():
    script = "import sys, numpy, plait; plait.jit(lambda x: x + 1)(numpy.ones(9)); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in modules}.isdisjoint({"torch", "dask", "distributed", "cuda", "cupy"})
    assert not {"plait.chunked", "plait.gpu.driver"} & {*modules}


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    for name in plait.__all__:
        assert callable(getattr(plait, name))
        assert name in dir(plait)
        assert f"`{name}`" in reference


SHARING = """
import numpy as np, plait
from plait.runtime.layout import Team
from plait.runtime.support import core

plait.set_num_threads(3)
work, x = plait.jit(lambda x: np.exp(x) * x, strict=True), np.ones(1_000_000)
team = Team.from_address(core().address("team"))
for others in (2, 1, 0):
    team.callers = others
    work(x)
    print(team.started, team.callers)
"""


def test_the_pool_leaves_a_core_to_each_other_caller():
    done = subprocess.run([sys.executable, "-c", SHARING], capture_output=True, text=True)
    assert done.stdout == "0 2\n1 1\n2 0\n", done.stderr
