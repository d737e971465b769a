"""Users' loops: their results, and which of them get threads and vectors."""

import math
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from oracle import check, grid

import plait
from plait import runtime

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from loop_programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_classic_programs(name):
    function, make_inputs = PROGRAMS[name]
    check(function, *make_inputs(np.random.default_rng(0), 1))


def is_threaded(function, *args):
    return any("[threads]" in line for line in plait.explain(function, *args).ir().splitlines())


def independent(x, out):
    for i in range(len(x)):
        out[i] = math.fabs(x[i]) if x[i] > 50 else -x[i]


def recurrence(x, out):
    for i in range(1, len(x)):
        out[i] = (out[i - 1] + x[i]) % 7


def plain_sum(x, out):
    total = 0.0
    for value in x:
        total += value * 0.1
    return total


def promised_sum(x, out):
    total, highest = 0, -math.inf
    for i in plait.parallel(len(x)):
        total += x[i]
        highest = max(highest, x[i])
        out[int(x[i]) % 5] += x[i]
    return total, highest


def never_beaten(x, out):
    lowest = 0.5
    for value in x:
        if value < lowest:
            lowest = value
    return lowest


def counting(x, out):
    count, found = 0, False
    for value in x:
        if value > 90:
            count += 1
            found = True
    return count, found


def failing_late(x, out):
    for i in range(len(x)):
        out[i] = math.sqrt(x[i] - 2 * (i == 150_000) * x[i])


@pytest.mark.parametrize(
    ("function", "threaded"),
    [
        (independent, True),
        (recurrence, False),
        (plain_sum, False),
        (promised_sum, True),
        (counting, True),
        (never_beaten, True),
        (failing_late, False),
    ],
)
def test_only_independent_loops_are_threaded(function, threaded):
    args = grid(200_003), np.zeros(200_003)
    check(function, *args, exact=True)
    assert is_threaded(function, *args) == threaded


def test_small_arrays_carried_by_a_loop_live_in_registers():
    def orbits(positions, steps):
        out = np.empty_like(positions)
        for i in range(len(positions)):
            p, v = positions[i], np.zeros(3)
            for _ in range(steps):
                v = v - 0.01 * p / np.linalg.norm(p)
                p = p + v
            out[i] = p
        return out

    check(orbits, grid(37, 3), 9)
    [kernel] = plait.explain(orbits, grid(37, 3), 9).kernels
    assert kernel.vector_width > 1
    assert not kernel.row_buffers


def stencil_steps(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1] = u[:-2] - u[2:]
    return u


def rebinding_steps(x, steps):
    for _ in range(steps):
        x = x[::-1] - x.mean()
    return x


def swapping_steps(start, steps):
    u, v = start.copy(), np.zeros_like(start)
    for _ in range(steps):
        v[1:-1] = (u[:-2] + u[2:]) / 2
        u, v = v, u
    return u, v


@pytest.mark.parametrize("function", [stencil_steps, rebinding_steps, swapping_steps])
def test_time_steps_keep_their_buffers(function):
    compiled = check(check(function, grid(1000), 0), grid(1000), 7)
    before = runtime.memory_statistics()
    compiled(grid(1000), 200)
    after = runtime.memory_statistics()
    assert after.allocations - before.allocations <= 4
    assert after.live_blocks == before.live_blocks
    assert compiled.cache_info().compiles == 1


def test_a_stencil_step_is_one_pass_with_no_copy_back():
    def in_place(u, steps):
        for _ in range(steps):
            u[1:-1] = u[:-2] - u[2:]

    for steps in (0, 1, 4):
        check(in_place, grid(1000), steps)
    in_loop = plait.explain(in_place, grid(1000), 7).ir("fused").partition("for _ in")[2]
    assert [line.split()[0] for line in in_loop.splitlines() if line.startswith("    ")][::2] == ["declare", "bind"]


def test_print_inside_a_loop(capsys):
    def report(x):
        total = 0
        for i, row in enumerate(x):
            print(i, total, row, row[0] > 30, (i, 0.5), f"{row.sum():8.2f}!", sep=" | ")
            total += row[1]

    x = grid(6, 3, dtype="f4")
    report(x)
    expected = capsys.readouterr().out
    plait.jit(report, strict=True)(x)
    assert capsys.readouterr().out == expected


def test_an_index_out_of_range_raises_at_the_users_line():
    def chase(links):
        at = 0
        for _ in range(len(links)):
            at = links[at]
        return at

    with pytest.raises(IndexError) as caught:
        plait.jit(chase, strict=True)(np.array([1, 2, 9, 0, 0, 0]))
    assert "links[at]" in str(caught.traceback[-1].statement)


def test_python_ints_never_wrap():
    def grow(x):
        power = 1
        for i in range(len(x)):
            power *= 1000
            x[i] = 0
        return power

    assert plait.jit(lambda n: grow(np.ones(n)), strict=True)(30) == 1000**30
    with pytest.raises(OverflowError, match=r"test_loops.py:\d+"):
        plait.jit(grow, strict=True)(np.ones(30))


ENDLESS = """
import numpy as np, plait

@plait.jit(strict=True)
def spin(x, limit):
    while x[0] < limit:
        x[1] += 1
spin(np.zeros(2), 0.0)
try:
    print("ready", flush=True)
    spin(np.zeros(2), 1.0)
except KeyboardInterrupt:
    print("stopped")
"""


def test_ctrl_c_stops_an_endless_loop(tmp_path):
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    start = {
        "stdout": subprocess.PIPE,
        "text": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen([sys.executable, script], **start) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=20)[0] == "stopped\n"
        finally:
            child.kill()


def assembly_by_index_mesh(blocks, nodes):
    stiffness = np.zeros((9, 9))
    for e in range(len(nodes)):
        stiffness[np.ix_(nodes[e], nodes[e])] += blocks[e]
    return stiffness


def neighbours_by_ndindex(blocks, nodes):
    out = np.zeros(nodes.shape)
    for i, j in np.ndindex(nodes.shape):
        out[i, j] = nodes[(i + 1) % len(nodes), j]
        out[i, j] += math.hypot(i, j, nodes[i - 1, j])
    return out


def sums_of_generators(blocks, nodes):
    return sum(blocks[e, k, k] * step for e in range(len(blocks)) for k in range(3) for step in (-1, 0, 1, 2) if e % 3)


def first_position(row, wanted):
    for position, value in enumerate(row):
        if value == wanted:
            return position
    return None


def optional_results(blocks, nodes):
    total = 0
    for row in nodes:
        position = first_position(row, 2)
        if position is not None:
            total += position
    return total


@pytest.mark.parametrize(
    "function", [assembly_by_index_mesh, neighbours_by_ndindex, sums_of_generators, optional_results]
)
def test_idioms_of_simulation_code(function):
    check(function, grid(21, 3, 3), grid(21, 3, dtype=int) % 9)
