"""The benchmarks' workloads and the fuzzer's programs, and their PTX. `PLAIT_TEST_PROFILE=long` runs all."""

import copy
import functools
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import grid

import plait

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "tests" / "properties")]

from race import error, outputs  # noqa: E402
from random_programs import KINDS  # noqa: E402

from workloads.registry import REGISTRY  # noqa: E402

IS_LONG = os.environ.get("PLAIT_TEST_PROFILE") == "long"
SAMPLE = ("cross_entropy", "haversine", "vertex_normals")
USUAL = [name for name, work in REGISTRY.items() if work.family in ("dense", "small", "sparse", "solver")]
needs_ptxas = pytest.mark.skipif(shutil.which("ptxas") is None, reason="ptxas is not installed")


def ptx_of(function, *args):
    return plait.explain(plait.jit(function, device="cuda"), *args).ir("ptx")


@pytest.mark.parametrize("name", REGISTRY if IS_LONG else USUAL)
def test_a_workload_matches_numpy(name, device):
    work = REGISTRY[name]
    args = work.inputs("small", 0)
    got = outputs(plait.jit(work.function, strict=True, device=device)(*copy.deepcopy(args)))
    want = outputs(work.function(*args))
    assert [(type(each), each.dtype) for each in got] == [(type(each), each.dtype) for each in want]
    assert error(got, want) <= work.rtol


@needs_ptxas
@pytest.mark.parametrize("name", REGISTRY if IS_LONG else SAMPLE)
def test_ptxas_accepts_a_workload_without_spills(name, tmp_path):
    work, path = REGISTRY[name], tmp_path / "kernels.ptx"
    path.write_text(ptx_of(work.function, *work.inputs("small", 0)))
    for architecture in ("sm_80", "sm_90"):
        command = ["ptxas", "--verbose", "-arch", architecture, "-o", tmp_path / "kernels.cubin", path]
        assembled = subprocess.run(command, capture_output=True, text=True)
        assert assembled.returncode == 0, assembled.stderr
        assert set(re.findall(r"(\d+) bytes spill", assembled.stderr)) == {"0"}


def test_ptx_moves_16_bytes_at_a_time_and_rounds_each_operation():
    x = grid(99, dtype=np.float32)
    text = ptx_of(lambda x, y: np.sqrt(x * y + x) / y, x, x)
    assert re.search(r"ld\.global\.(v4\.b32|v2\.b64)", text)
    assert re.search(r"st\.global\.(v4\.b32|v2\.b64)", text)
    assert set(re.findall(r"\b(\w+)\.(\S+)\.f32\s", text)) == {(name, "rn") for name in ("mul", "add", "sqrt", "div")}


def test_regions_share_one_module_and_need_no_gpu():
    def function(x):
        y = x + 1
        repr(y)
        return y * 2

    assert re.findall(r"\.version|\.entry \w+", ptx_of(function, grid(9))) == [
        ".version",
        ".entry kernel0",
        ".entry kernel1",
    ]
    with pytest.raises(ValueError, match="device='cuda'"):
        plait.explain(function, grid(9)).ir("ptx")


def test_the_cpu_does_not_import_the_gpu():
    script = "import sys, numpy, plait; plait.jit(numpy.cumsum)(numpy.ones(9)); assert 'plait.gpu' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("seed", range(40 if IS_LONG else 2))
@pytest.mark.parametrize("kind", ["arrays", "control flow", "divergent lanes"])
def test_a_random_program_does_what_numpy_does(kind, seed, device, monkeypatch, request):
    if seed % 2:
        request.getfixturevalue("small_limits")
    monkeypatch.setenv("PLAIT_SIM_ORDER", "reverse" if seed % 4 in (1, 2) else "forward")
    monkeypatch.setattr(plait, "jit", functools.partial(plait.jit, device=device))
    with np.errstate(all="ignore"):
        case = KINDS[kind](random.Random(seed))
    print(repr(case))
    case.check()
