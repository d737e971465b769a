"""Compares every callable in the library's tables with its original, across dtypes.

Each row must compile in float64, or in int64 if NumPy wants integers. In any other dtype it must agree or be refused.
The quick profile takes one other dtype for each group of rows, and the long one takes them all.
"""

import os
import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from library_tables import INPUTS, build, inputs_of, signed
from oracle import check, grid

import plait

tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "list_operations.py"))
OTHER_DTYPES = [*map(np.dtype, "DfeiFB?lhLbHI")]
IS_LONG = os.environ.get("PLAIT_TEST_PROFILE") == "long"
GROUP = 8


def ufunc_row(name, ufunc):
    operands = {1: ["x"], 2: ["y", "x"]}.get(ufunc.nin, ["y", "u", "y[::-1]", "w / 16"][-ufunc.nin :])
    if name.startswith("scipy.special.eval_") or name == "numpy.ldexp":
        operands[-1 if name == "numpy.ldexp" else 0] = "labels.astype(int)"
    return f"{name.replace('numpy', 'np')}({', '.join(operands)})"


NAMES = tool["callables"]()
LINES = Path(__file__).with_name("catalogue.txt").read_text().splitlines()
ROWS = [line for line in LINES if not line.startswith("#")]
for _name in NAMES:
    _ufunc = tool["resolve"](_name) if _name.startswith("scipy.special") or _name.count(".") == 1 else None
    if isinstance(_ufunc, np.ufunc) and not _ufunc.signature:
        ROWS.append(ufunc_row(_name, _ufunc))


def samples(dtype):
    def made(values, positive=False):
        values = values % 7 + 1 if positive else values % 9 - 4 * (dtype.kind != "u")
        if dtype.kind in "fc":
            values = values * 0.75 + 0.3125 * positive + (0.5j * np.flip(values) if dtype.kind == "c" else 0)
        return values.astype(dtype)

    x, y, m = made(signed(19)), made(grid(19), True), made(signed(6, 7))
    holes = np.where(grid(6, 7) % 4 == 0, np.nan, m).astype(dtype) if dtype.kind in "fc" else m
    q = np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]], dtype)
    return {
        "x": x, "y": y, "m": m, "n": made(grid(6, 7), True), "t": made(signed(2, 6, 7)), "q": q, "holes": holes,
        "s": x[3], "u": y[0], "w": INPUTS["w"],
    }  # fmt: skip


def function_of(rows, inputs):
    """All the rows at once. It also computes with an array, as code with none is left to Python."""
    *statements, result = rows[0].split("; ")
    text = "; ".join([*statements, ", ".join(f"({row})" for row in (result, *rows[1:], "-w"))])
    given = inputs_of(text, inputs)
    return build(text, given), list(given.values())


def raises(row, inputs):
    function, args = function_of([row], inputs)
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*(np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args))
    except Exception:
        return True
    return False


def refused_among(rows, inputs):
    """Checks the rows, together if that works."""
    function, args = function_of(rows, inputs)
    try:
        check(function, *args)
    except (plait.CompileError, AssertionError) as error:
        if rows[1:]:
            return refused_among(rows[::2], inputs) + refused_among(rows[1::2], inputs)
        assert isinstance(error, plait.CompileError) and "internal error" not in str(error), f"{rows[0]}: {error}"
        return [f"{rows[0]}: {error}"]
    return []


def refused_in(dtype, rows):
    inputs = samples(dtype)
    alone = [row for row in rows if "; " in row or raises(row, inputs)]
    batches = [[row for row in rows if row not in alone], *([row] for row in alone)]
    return [reason for batch in batches if batch for reason in refused_among(batch, inputs)]


@pytest.mark.parametrize("first", range(0, len(ROWS), GROUP), ids=lambda first: ROWS[first].partition("(")[0])
def test_agrees_with_the_original(first):
    rows = ROWS[first : first + GROUP]
    if any(row.startswith("einops") for row in rows):
        pytest.importorskip("einops")
    floats, integers = np.dtype(float), np.dtype(int)
    of_integers = [row for row in rows if raises(row, samples(floats))]
    assert not [row for row in of_integers if raises(row, samples(integers))]
    assert not refused_in(floats, [row for row in rows if row not in of_integers]) + refused_in(integers, of_integers)
    for dtype in OTHER_DTYPES if IS_LONG else [OTHER_DTYPES[first // GROUP % 6]]:
        refused_in(dtype, rows)


def test_every_callable_has_a_row():
    text = "\n".join(ROWS).replace("np.", "numpy.").replace("stats.norm", "stats.rv_continuous")
    spellings = {name: re.sub(r"^numpy\.(ndarray|ufunc)", "", name) for name in NAMES}
    assert not [name for name, spelling in spellings.items() if not re.search(rf"{re.escape(spelling)}\b", text)]
    assert tool["count"]() >= 250


def test_every_ufunc_of_numpy_compiles():
    listed = {tool["resolve"](name) for name in NAMES if name.count(".") == 1 and name.startswith("numpy")}
    assert {value for value in vars(np).values() if isinstance(value, np.ufunc)} - listed == {np.isnat}  # for dates


def test_the_page_of_operations_is_current():
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/list_operations.py"
