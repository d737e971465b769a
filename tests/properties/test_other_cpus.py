"""Nothing assumes this CPU: random programs compile for others, and run at the narrowest vector width."""

import platform
import random
import subprocess
import sys

import fuzz
import pytest
from generated_cases import load
from random_programs import KINDS

import plait
from plait import runtime
from plait.codegen.plan import generate_module
from plait.driver.pipeline import stages

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
AARCH64 = runtime.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16, has_fma=True, has_masked_memory=False)


@pytest.mark.parametrize(("cpu", "vector"), [("aarch64", ".2d"), pytest.param("skylake-avx512", "zmm", marks=on_x86)])
def test_programs_compile_for_another_cpu(cpu, vector):
    target, text = AARCH64 if cpu == "aarch64" else runtime.target_for_cpu(cpu), ""
    for kind in ("arrays", "divergent lanes", "dtypes"):
        case = KINDS[kind](random.Random(1))
        names = load(case.source)
        for region in plait.explain(names["function"], *eval(case.calls[0], names)).regions:
            *_, (_, program) = stages(region.programs["graph"], target)
            text += runtime.assembly(generate_module(program, target), target)
    assert vector in text


@on_x86
def test_programs_run_with_sse2_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_CPU", "x86-64")
    command = [sys.executable, fuzz.__file__, "--programs", "6", "--faults", tmp_path]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert "6 programs" in ran.stdout and ran.stdout.endswith(" 0 faults\n"), ran.stdout + ran.stderr
