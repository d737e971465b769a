"""Turns tables of expressions into differential tests. A row is the text of a function's result over named inputs."""

import ast
import cmath
import itertools
import linecache
import math
import sys
import warnings

import numpy as np
import pytest
import scipy.special
from oracle import check, grid

import plait


def signed(*shape, dtype=np.float64):
    return (grid(*shape, dtype=np.int64) - 50).astype(dtype)


def with_gaps(array):
    result = array.copy()
    result.flat[::3] = np.nan
    return result


INPUTS = {
    "v": signed(19) / 4,
    "w": grid(19) / 8,
    "a": signed(6, 7) / 4,
    "b": grid(6, 7),
    "square": signed(6, 6),
    "cube": signed(5, 6, 7),
    "fortran": np.asfortranarray(signed(6, 7)),
    "strided": signed(12, 21)[::2, ::-3],
    "turned": signed(7, 5, 6).transpose(1, 2, 0),
    "row": signed(1, 7),
    "column": signed(6, 1),
    "single": np.array([2.5]),
    "point": np.array(1.5),
    "empty": np.zeros(0),
    "hollow": np.zeros((0, 7)),
    "v32": signed(19, dtype=np.float32) / 4,
    "a32": signed(6, 7, dtype=np.float32) / 4,
    "ints": signed(19, dtype=np.int64),
    "table": signed(6, 7, dtype=np.int32),
    "small": signed(19, dtype=np.int8),
    "octets": grid(19, dtype=np.uint8),
    "flags": grid(19) % 3 == 0,
    "mask": grid(6, 7) % 3 == 0,
    "picks": grid(19, dtype=np.int64) % 11 - 5,
    "labels": grid(19, dtype=np.int32) % 6,
    "nothing": np.zeros(0, np.int64),
    "knots": np.array([-9.0, -4.0, -4.0, 0.0, 0.25, 3.0, 7.0, 11.0]),
    "special": np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 5e-324, 1e308, -2.5, 0.3]),
    "gaps": with_gaps(signed(6, 9)),
    "zero": 0,
    "one": 1,
    "two": 2,
    "nine": 9,
    "minus": -3,
    "half": 0.5,
}
_numbers = itertools.count()


def build(row, names):
    """The function for a row. Statements may come before the result, separated by semicolons."""
    *statements, result = row.split("; ")
    lines = [f"def row({', '.join(names)}):\n", *(f"    {line}\n" for line in (*statements, f"return {result}"))]
    file, scope = f"<row {next(_numbers)}>", {"np": np, "scipy": scipy, "math": math, "cmath": cmath}
    scope["einops"] = sys.modules.get("einops")
    linecache.cache[file] = (0, None, lines, file)
    exec(compile("".join(lines), file, "exec"), scope)
    return scope["row"]


def inputs_of(row, given):
    used = {node.id for node in ast.walk(ast.parse(row)) if isinstance(node, ast.Name)}
    return {name: value for name, value in (INPUTS | given).items() if name in used}


def agrees(row, *, raises=False, exact=False, **given):
    """`raises` says what the row is for, so that a slip in it cannot pass as two equal exceptions."""
    inputs = inputs_of(row, given)
    function = build(row, inputs)
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*(np.copy(value) if isinstance(value, np.ndarray) else value for value in inputs.values()))
    except Exception:
        if not raises:
            raise
    else:
        assert not raises, "NumPy does not raise"
    return check(function, *inputs.values(), exact=exact)


def refuses(row):
    inputs = inputs_of(row, {})
    function = build(row, inputs)
    with pytest.raises(plait.CompileError) as refusal:
        check(function, *inputs.values())
    assert "internal error" not in str(refusal.value)
    check(function, *inputs.values(), strict=False)


def rows(text):
    """Runs a test once for each line."""
    return pytest.mark.parametrize("row", [line.strip() for line in text.strip().splitlines()])
