"""Code that stays in Python sheds plait's plumbing, and long functions compile in parts. Nothing here is timed."""

import linecache
import sys

import numpy as np
import pytest
from oracle import assert_same, check, grid

import plait
from plait.capture import region


def calls_into_plait(function, *args):
    """How many calls of plait's Python code one call makes."""
    files = []
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return sum(file == "<plait>" or file.startswith(plait.__path__[0]) for file in files)


def doubled(value):
    return sorted([value, 1])[0] * 2


def tally(x, trips):
    counts, found = {}, []
    for i in range(trips):
        counts[i % 7] = counts.get(i % 7, 0) + doubled(i)
    while len(found) < trips:
        found.append(np.sort(x + x))
    return counts, found[-1]


def test_a_python_loop_sheds_its_plumbing_during_the_first_call_and_keeps_none():
    check(tally, grid(8), 300, strict=False)
    short, long = (calls_into_plait(plait.jit(tally), grid(8), trips) for trips in (300, 30_000))
    assert long < short + 3000
    compiled = plait.jit(tally)
    assert [calls_into_plait(compiled, grid(8), 50) for _ in range(40)][-1] < 8


def test_work_that_was_too_small_to_compile_is_compiled_once_it_is_large():
    compiled = check(tally, grid(8), 3, strict=False)
    assert compiled.cache_info() == (0, 0)
    assert check(compiled, grid(10_000), 3).cache_info() == (1, 0)


def test_a_call_that_falls_back_does_not_spoil_later_ones():
    compiled = plait.jit(lambda x: np.sort(x * 2 + 1) * 3)
    for _ in range(40):
        compiled(grid(9).astype(object))
    assert check(compiled, grid(9)).cache_info() == (2, 0)


def test_a_call_with_no_work_does_not_spoil_later_ones():
    compiled = plait.jit(lambda x: 0.0 if x.size == 1 else x * 2)
    for x in (np.array(1.0), grid(1), grid(9)):
        check(compiled, x)
    assert compiled.cache_info() == (1, 0)


@pytest.mark.parametrize("function", [lambda x, name: name.upper(), lambda x, name: {"name": name, "y": x * 2}])
def test_a_string_that_keeps_changing_makes_few_variants(function):
    compiled = plait.jit(function)
    for number in range(100):
        assert_same(compiled(grid(9), f"run {number}"), function(grid(9), f"run {number}"))
    assert calls_into_plait(compiled, grid(9), "another") < 25


class Restarting:
    """An iterator that starts again once it has ended, as some data loaders do."""

    def __init__(self, count):
        self.count, self.position = count, 0

    def __iter__(self):
        return self

    def __next__(self):
        self.position = (self.position + 1) % (self.count + 1)
        if not self.position:
            raise StopIteration
        return self.position


@pytest.mark.parametrize("count", [0, 5, 128, 300])
def test_a_loop_that_changes_form_takes_each_item_once(count):
    def consume(count):
        seen = []

        def closing():
            try:
                yield from range(1000)
            finally:
                seen.append("closed")

        for item in Restarting(count):
            seen.append(item)
        for item in closing():
            if item == count:
                break
        return [*seen, item]

    check(consume, count, strict=False)


def repeating(line, count, first="pass", last="pass"):
    lines = ["y, t = x + 1, 0.0", first, *map(line.format, range(count)), last, "return y, t"]
    name, text = f"<{count} times {line}>", "def f(x):\n" + "".join(f"    {each}\n" for each in lines)
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names := {"__name__": "long", "np": np})
    return names["f"]


def test_a_long_function_is_compiled_in_parts_of_bounded_size():
    function = repeating("t += (x * {}).sum()", 200)
    assert check(function, grid(9), exact=True).cache_info().compiles == 3


def test_a_value_that_python_must_make_is_found_in_one_step(monkeypatch):
    function = repeating("y = y + {}", 40, first="g = lambda: 1", last="y = np.sort(y) + g()")
    captures, evaluate = [], region._evaluate
    monkeypatch.setattr(region, "_evaluate", lambda *args: captures.append(1) or evaluate(*args))
    assert check(function, grid(9), strict=False).cache_info().compiles == 3
    assert len(captures) < 15


def test_a_function_past_the_size_limit_runs_in_python_at_once():
    function = repeating("y = y + {}", 3000)
    compiled = plait.jit(function)
    with pytest.warns(RuntimeWarning, match="more than 2500 lines"):
        assert calls_into_plait(compiled, grid(9)) < 10_000
    assert_same(compiled(grid(9)), function(grid(9)))


def test_making_a_sparse_matrix_is_worth_compiling_by_itself():
    sparse = pytest.importorskip("scipy.sparse")
    matrix, transposed = sparse.csr_array(np.tri(7, 9)), plait.jit(lambda a: a.T)
    result = transposed(matrix)
    assert type(result) is sparse.csc_array and np.shares_memory(result.data, matrix.data)
    assert (result.toarray() == np.tri(7, 9).T).all() and sum(transposed.cache_info()) == 1
