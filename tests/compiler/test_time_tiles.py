"""Several steps of a stencil in one pass give the same bits as one step after another."""

import random
import runpy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import check

import plait
from plait.schedule import time_tiles


@pytest.fixture(autouse=True)
def small_arrays_too(monkeypatch):
    for name, value in [("_CACHED_BYTES", 0), ("_BYTES_TIMES_STEPS", 1), ("_NARROWEST_ROW", 0), ("_OVERLAP", 1)]:
        monkeypatch.setattr(time_tiles, name, value)


def laplacian(z):
    return z[2:, 1:-1] + z[:-2, 1:-1] + z[1:-1, 2:] + z[1:-1, :-2] - 4 * z[1:-1, 1:-1]


def heat(u, source, steps):
    u = u.copy(order="K")
    inner = u[1:-1, 1:-1]
    for step in range(steps):
        inner += 0.2 * laplacian(u) + step * source[1:-1, 1:-1]
    return u, inner


def wave(u, old, steps):
    for _ in range(steps):
        new = 2 * u - old
        new[1:-1, 1:-1] += 0.1 * laplacian(u)
        old, u = u, new
    return u, old


def reaction(first, second, steps):
    u, v = first[1:-1, 1:-1], second[1:-1, 1:-1]
    for _ in range(steps):
        a, b, made = laplacian(first), laplacian(second), u * v * v
        u += 0.16 * a - made + 0.06 * (1 - u)
        v += 0.08 * b + made - 0.122 * v


def walls(u, source, steps):
    for _ in range(steps):
        u[2:-2] = 0.3 * (u[4:] + u[:-4] + u[1:-3])
        u[0] = u[1]
        u[-1] = u[-3] + source[0]
        u[:, 0] = u[:, -1]


def twice(u, source, steps):
    u = u + source
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * laplacian(u)
    for _ in range(steps):
        u[1:-1, 1:-1] -= 0.1 * laplacian(u)
    return u


def periodic(u, source, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * laplacian(u)
        u[0] = u[-2]


def fixed_first(u, source, steps):
    for _ in range(steps):
        u[0] = 1
        u = u + 0.1 * np.vstack([u[1:], u[-1:]])
    return u


def is_tiled(function, *args):
    return "most_steps" in plait.explain(function, *args).ir("scheduled")


@pytest.mark.parametrize("function", [heat, wave, reaction, walls, twice, periodic, fixed_first])
def test_the_same_bits(function):
    compiled, rng = plait.jit(function, strict=True), np.random.default_rng(0)
    for rows, steps in [(203, 0), (203, 1), (203, 7), (150, 53), (9, 4)]:
        args = *(rng.random((rows, 19)) for _ in range(2)), steps
        check(compiled, *args, exact=True)
    assert is_tiled(function, *args) == (function not in (periodic, fixed_first))


@pytest.mark.parametrize(("shape", "order"), [((23, 160), "F"), ((160, 9, 3), "C")])
def test_other_layouts(shape, order):
    args = *(np.random.default_rng(seed).random(shape, "f4").copy(order) for seed in (0, 1)), 11
    check(heat, *args, exact=True)
    assert is_tiled(heat, *args)


def random_stencil(rng):
    def term(names):
        row, column = rng.choice([0, 1, 2, 2, 3, 4]), rng.randrange(3)
        return f"{rng.choice(names)}[{row}:{row - 4 or ''}, {column}:{column - 2 or ''}]"

    lines, names, made = [], ["u", "v"], []
    for name in rng.sample(["a", "b"], rng.randint(1, 2)):
        lines.append(f"{name} = {rng.choice(names)} * 0.5 + {rng.choice(names)}[:, ::-1] * 0.25")
        lines.append(f"{name}[2:-2, 1:-1] += ({term(names)} - {term(names)}) * 0.25")
        names.append(name)
        made.append(name)
        edges = ["[0] = {}[1]", "[-1] = {}[-3] + step", "[1:-1, 0] = {}[2:, 1]", "[2:, -1] = {}[:-2, 0]"]
        lines += [name + edge.format(rng.choice(names)) for edge in rng.sample(edges, rng.randrange(3))]
    lines.append(rng.choice(["u, v = {}, {}".format(*made)] if made[1:] else [f"u, v = {name}, u", f"u = {name}"]))
    body = "".join(f"        {line}\n" for line in lines)
    return f"def run(u, v, steps):\n    for step in range(steps):\n{body}    return u, v\n"


@settings(max_examples=settings.default.max_examples // 6)
@given(st.integers(0, 2**32))
def test_random_stencils(tmp_path_factory, seed):
    path = tmp_path_factory.mktemp("stencil") / "program.py"
    path.write_text(random_stencil(random.Random(seed)))
    grids = np.random.default_rng(seed).random((2, 500, 11))
    check(runpy.run_path(path)["run"], grids[0].copy(), grids[1].copy(), 9, exact=True)
