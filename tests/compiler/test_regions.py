"""Guards, Python between compiled parts, `strict` and the caches."""

import collections
import dataclasses
import functools
import gc
import os
import pickle
import subprocess
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same, check, grid

import plait

GAIN = 2.0
Pair = collections.namedtuple("Pair", "low high")


def test_globals_cells_and_attributes_stay_live(monkeypatch):
    settings, shaper = types.SimpleNamespace(weights=[1.0, 2.0], options={"flip": False}), np.sqrt

    def shaped(x):
        y = shaper(x) * GAIN + sum(settings.weights)
        return y[::-1] if settings.options["flip"] else y

    compiled = check(shaped, grid(9))
    monkeypatch.setattr(sys.modules[__name__], "GAIN", -0.5)
    settings.weights[0] = 7.0
    assert check(compiled, grid(9)).cache_info().compiles == 1
    shaper, settings.options["flip"] = np.square, True
    settings.weights.append(3.0)
    check(compiled, grid(9))


@dataclasses.dataclass
class Body:
    position: np.ndarray
    step: float = 0.5

    @property
    def scaled(self):
        return self.position * self.step

    @plait.jit(strict=True)
    def advance(self, velocity, *, times=1):
        self.position += self.scaled + velocity * times
        return {"span": Pair(self.position.min(), self.position.max()), "same": [velocity, self.position]}


def test_methods_keywords_and_containers():
    ours, theirs, velocity = Body(grid(9)), Body(grid(9)), grid(9)
    result = ours.advance(velocity, times=3)
    assert_same(result, Body.advance.__wrapped__(theirs, velocity, times=3))
    assert result["same"][0] is velocity
    assert result["same"][1] is ours.position
    with pytest.raises(TypeError, match="velocity"):
        ours.advance()


def with_a_sort(x):
    return np.sort(x * 2 + 1)[::2] * 3


def test_python_runs_between_compiled_parts():
    assert check(with_a_sort, grid(30), strict=False).cache_info().compiles == 2
    explanation = plait.explain(with_a_sort, grid(30))
    assert len(explanation.kernels) == 2
    [(file, line, reason)] = explanation.uncompiled
    assert (file, line) == (__file__, with_a_sort.__code__.co_firstlineno + 1)
    assert "sort" in reason


def test_strict_names_the_line_and_the_reason():
    with pytest.raises(plait.CompileError, match=r"test_regions.py:\d+: the call of sort"):
        plait.jit(lambda x: with_a_sort(x) + 1, strict=True)(grid(30))


def test_strict_allows_statements_without_array_work():
    log = []

    def logged(x):
        y = x * 2
        log.append(y.sum())
        try:
            y[0] = y[100]
        except IndexError:
            y += 1
        return y

    check(logged, grid(9))
    assert log[0] == log[1] == grid(9).sum() * 2
    assert not plait.explain(logged, grid(9)).uncompiled


def test_strict_refuses_a_loop_that_python_would_run():
    def collect(x):
        found = []
        for value in x:
            found.append(value)
        return found

    check(collect, grid(9), strict=False)
    with pytest.raises(plait.CompileError):
        plait.jit(collect, strict=True)(grid(9))


def test_a_users_exception_keeps_its_message():
    def validate(x):
        if x.min() < 5:
            raise ValueError(f"too low: {x.min():.1f}")
        return x + 1

    with pytest.raises(ValueError, match=r"too low: 1\.0"):
        plait.jit(validate, strict=True)(grid(9))


@pytest.mark.parametrize(
    "value", [np.ma.masked_greater(grid(9), 50), grid(9).astype(complex), grid(9).astype(">f8"), 3]
)
def test_other_kinds_of_argument_give_the_uncompiled_answer(value):
    compiled = check(lambda x: x * 2 + 1, grid(9), strict=False)
    assert_same(compiled(value), value * 2 + 1)


def test_a_raising_errstate_runs_uncompiled():
    compiled = check(lambda x: 1 / x, grid(9) - 1)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(grid(9) - 1)


def test_explain_runs_nothing_for_one_region_and_otherwise_copies():
    def bump(x):
        x += 1

    def bump_and_sort(x):
        x += 1
        x.sort()

    for function in (bump, bump_and_sort):
        plait.explain(function, x := grid(9))
        assert_same(x, grid(9))


def test_other_callables_and_bad_arguments():
    assert_same(plait.jit(functools.partial(with_a_sort))(grid(9)), with_a_sort(grid(9)))
    with pytest.raises(TypeError, match="needs a function"):
        plait.jit(3)
    with pytest.raises(ValueError, match="unknown device"):
        plait.jit(with_a_sort, device="abacus")


@plait.jit
def importable(x):
    return np.cos(x) * 1.25


def test_a_jitted_function_pickles_and_takes_its_first_call_from_many_threads():
    assert pickle.loads(pickle.dumps(importable)) is importable
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(importable, [grid(100_000)] * 16):
            assert_same(result, np.cos(grid(100_000)) * 1.25)
    assert importable.cache_info().compiles == 1


def test_a_huge_allocation_raises():
    compiled = check(lambda n: np.ones((n, n)), 20)
    with pytest.raises((MemoryError, ValueError)):
        compiled(2**32)


SCRIPT = """
import numpy as np, plait
f = plait.jit(lambda x, w: np.exp(x - x.max(axis=1, keepdims=True)) @ w, strict=True)
print(f(np.ones((9, 200)), np.ones((200, 200))).sum(), *f.cache_info())
"""


def test_a_second_process_compiles_nothing(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)

    def run(**settings):
        environment = {**os.environ, "PLAIT_CACHE_DIR": str(tmp_path / "cache"), **settings}
        return subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, check=True
        ).stdout

    assert [run(), run(), run(PLAIT_DISABLE="1")] == ["360000.0 1 0\n", "360000.0 0 1\n", "360000.0 0 0\n"]


@pytest.mark.parametrize("function", [importable.__wrapped__, with_a_sort])
def test_the_first_call_keeps_no_argument_alive(function):
    compiled, x = plait.jit(function), grid(30) + 0
    watcher = weakref.ref(x)
    gc.disable()
    try:
        compiled(x)
        del x
        assert watcher() is None
    finally:
        gc.enable()


def test_an_index_error_names_the_index_and_the_size():
    def gather(x, positions):
        return x[positions] * 2

    def gather_after_a_write(x, positions):
        x += 1
        return x[positions] * 2

    x, positions = np.zeros(9), np.array([1, 2, 3, -12, 5])
    with pytest.raises(IndexError, match="index -12 is out of bounds for axis 0 with size 9"):
        plait.jit(gather, strict=True)(x, positions)
    with pytest.raises(IndexError):
        plait.jit(gather_after_a_write, strict=True)(x, positions)
    assert (x == 1).all()


def test_an_index_error_in_a_branch_does_not_repeat_a_write():
    def beyond_the_end(x):
        x += 1
        return x[20] if x[0] > 0 else x[1]

    x = np.zeros(9)
    with pytest.raises(IndexError):
        plait.jit(beyond_the_end)(x)
    assert (x == 1).all()
