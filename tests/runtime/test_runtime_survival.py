"""Jitted functions in hard surroundings, each in processes and folders that the test makes."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap
import traceback

import numpy as np
import pytest
from oracle import assert_same, grid

import plait
from plait.driver import regions

START = """
import os, sys, threading, numpy as np, plait
plait.set_num_threads(3)

def work(x):
    return np.exp(x * 0).sum()

x = np.ones(200_000)
jitted = plait.jit(work, strict=True)
"""
CALL = "print(jitted(x), *jitted.cache_info())"


@pytest.fixture
def start(tmp_path):
    """Starts a script that may use the names above."""
    numbers = itertools.count()

    def start(body):
        (script := tmp_path / f"script{next(numbers)}.py").write_text(START + textwrap.dedent(body))
        return subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def output(process, status=0):
    try:
        printed, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, "Traceback" in errors or "internal error" in errors) == (status, False), errors
    return printed.strip()


def test_children_by_fork_and_by_spawn_while_other_threads_compile_and_run(start):
    script = """
        import gc, multiprocessing
        def fresh(scale):
            return plait.jit(lambda x: (x[::scale] * 2).sum(), strict=True)(x) * scale + jitted(x), gc.isenabled()

        def compile_until(done):
            while not done.is_set():
                fresh(1)

        if __name__ == "__main__":
            thread = threading.Thread(target=compile_until, args=[done := threading.Event()])
            thread.start()
            for method in ("fork", "fork", "fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(*pool.apply(fresh, [2]))
            done.set()
    """
    assert output(start(script)).splitlines() == ["600000.0 True"] * 4


def test_processes_share_one_cache_and_rebuild_what_is_damaged(start, private_cache):
    assert {output(process).split()[0] for process in [start(CALL) for _ in range(3)]} == {"200000.0"}
    assert output(start(CALL)) == "200000.0 0 1"
    first, second, *others = sorted(private_cache.iterdir())
    first.write_bytes(second.read_bytes())  # a valid entry under a foreign name
    for entry in (second, *others):
        entry.write_bytes(entry.read_bytes()[:200])
    assert output(start(CALL)) == "200000.0 1 0"


FULL = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.{})
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
"""


def test_a_full_cache_costs_only_time(start, private_cache):
    assert output(start(FULL.format("SIG_IGN") + CALL)) == "200000.0 1 0"
    assert not list(private_cache.iterdir())


def test_a_process_that_is_killed_halfway_through_a_write_spoils_nothing(start, private_cache):
    killing = "os.replace = lambda *_: os.kill(os.getpid(), 9)\n"
    output(start(FULL.format("SIG_DFL") + CALL), -signal.SIGXFSZ)
    output(start(killing + CALL), -signal.SIGKILL)
    assert len(list(private_cache.iterdir())) == 2
    assert output(start(CALL)) == "200000.0 1 0"


def test_a_read_only_cache_is_still_read(private_cache, monkeypatch):
    def refuse(*_):  # permissions would not stop root
        raise PermissionError

    plait.jit(lambda x: x + 1)(grid(9))
    for name in ("open", "utime", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    known, new = plait.jit(lambda x: x + 1), plait.jit(lambda x: x + 2)
    assert_same((known(grid(9)), new(grid(9))), (grid(9) + 1, grid(9) + 2))
    assert (known.cache_info(), new.cache_info()) == ((0, 1), (1, 0))


def test_memory_runs_out_and_the_interpreter_exits_with_work_in_flight(start):
    script = """
        import atexit, resource
        @plait.jit(strict=True)
        def doubling(x, steps):
            for _ in range(steps):
                x = np.concatenate((x, x))
            return x

        doubling(x, 2), jitted(x)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28, resource.RLIM_INFINITY))
        try:
            doubling(x, 40)
        except MemoryError:
            print(plait.runtime.memory_statistics().live_blocks, doubling(x, 2).sum())

        def forever():
            while True:
                jitted(x)

        kept = doubling(x, 1)
        threading.Thread(target=forever, daemon=True).start()
        atexit.register(lambda: print(jitted(kept)))
    """
    assert output(start(script)).splitlines() == ["0 800000.0", "400000.0"]


def test_the_thread_count_follows_cpu_affinity(run_python):
    script = "import os, plait; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(plait.get_num_threads())"
    assert run_python(script, PLAIT_NUM_THREADS="") == "1"


def test_arrays_past_two_billion_elements():
    @plait.jit(strict=True)
    def far_end(x, tall):
        x[-2] = 7
        return x.argmax(), x[2**31 :] + 1, np.count_nonzero(tall), x[np.array([-2, 2**31])]

    count = 2**31 + 5
    x, tall = np.zeros(count, np.int8), np.broadcast_to(np.ones(2**16, bool), (2**15 + 1, 2**16))  # pages untouched
    expected = np.int64(count - 2), np.int8([1, 1, 1, 8, 1]), np.int64(tall.size), np.int8([7, 0])
    assert_same(far_end(x, tall), expected)


def test_an_internal_error_warns_once_or_raises_under_strict(monkeypatch):
    monkeypatch.setattr(regions, "build_variant", lambda *_: 1 / 0)
    compiled = plait.jit(lambda x: x + 1)
    with pytest.warns(RuntimeWarning, match="internal error in plait") as caught:
        assert_same([compiled(grid(9)), compiled(grid(3, 3))], [grid(9) + 1, grid(3, 3) + 1])
    assert len(caught) == 1
    with pytest.raises(plait.CompileError, match=r"survival.py:\d+: internal error"):
        plait.jit(lambda x: x + 1, strict=True)(grid(9))


def pick(x, positions, other):
    y = x[positions]
    return y + other


@pytest.mark.parametrize(("args", "line"), [((np.array([0, 99]), 1), 1), ((np.array([0, 1]), grid(3)), 2)])
def test_a_traceback_ends_at_the_users_line(args, line):
    with pytest.raises((IndexError, ValueError)) as caught:
        plait.jit(lambda x, *rest: pick(x + 1, *rest))(grid(9), *args)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.lineno) == (__file__, pick.__code__.co_firstlineno + line)


@pytest.mark.parametrize("mode", ["-", "-i"], ids=["stdin", "REPL"])
def test_a_straight_line_function_without_source_compiles(mode):
    ran = subprocess.run([sys.executable, mode], input=f"{START}{CALL}\n", capture_output=True, text=True, timeout=120)
    assert ran.stdout.strip() == "200000.0 1 0", ran.stderr
