"""Lifting, and the protocol between a split function and its sites."""

import ast
import gc
import math
import os
import traceback
import weakref

import pytest
from source_support import interpret, load, split

from plait.source import PYTHON, RETIRE, RETURN, UNBOUND, SourceUnavailable, definition_of
from plait.source.lifting import lift


def always(action, payload=1):
    return lambda position: lambda *arguments: (action, payload)


def visits(function, *arguments):
    """The position and values of each site asked, by the first line of its statement."""
    seen = {}

    def make_site(position):
        def site(original, *values):
            assert original is function
            seen[ast.unparse(position.statements[0]).partition("\n")[0]] = position, dict(zip(position.names, values))
            return PYTHON, 1

        return site

    split(function, make_site).bind(function)(*arguments)
    return seen


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("return os.path.join(x * 2 + 1)[::2] * 3", "$0 = x * 2 + 1; $1 = os.path.join($0); return $1[::2] * 3"),
        ("y = max(x, -1, key=math.sin)", "y = max(x, -1, key=math.sin)"),
        ("y = x[0] + x + abs(x)", "$0 = x[0] + x; $1 = abs(x); y = $0 + $1"),
        ("y = x + abs(x)", "$0 = abs(x); y = x + $0"),
        ("y = outer + abs(x)", "$0 = outer; $1 = abs(x); y = $0 + $1"),
        ("(x + 1).sum()", "$0 = x + 1; $0.sum()"),
        ("x.items.append(x.reset())", "$0 = x.items; $1 = x.reset(); $0.append($1)"),
        ("x.total = x.a * 2", "$0 = x.a * 2; x.total = $0"),
        ("x[0] += abs(y)", "$0 = x[0]; $1 = abs(y); $0 += $1; x[0] = $0"),
        ("for i in x: y[0] += abs(i)", "for i in x:;     y[0] += abs(i)"),
        ("if len(x) and abs(y): pass", "$0 = len(x); if $0 and abs(y):;     pass"),
    ],
)
def test_lifting(before, after):
    function = load(f"def f(x, y):\n    {before}", os=os, math=math)
    lifted = lift(definition_of(function), function).definition
    assert "; ".join(map(ast.unparse, lifted.body)).replace("\n", "; ") == after


def test_one_split_function_serves_every_closure():
    def make(step):
        def add(x, scale=step, *, shift=step):
            nonlocal step
            step += 1
            return x * scale + shift + step

        return add

    first, second = make(1), make(10)
    rewritten = split(first, always(PYTHON))
    assert [rewritten.bind(first)(2), rewritten.bind(second)(2), first(2)] == [5, 41, 6]


def test_methods_keep_super_private_names_and_inner_names():
    class Child(dict):
        __size = 2

        def get(self, key):
            class Inner:
                pass

            return super().get(key, 4) * self.__size, Inner.__qualname__, (lambda: 0).__qualname__

    assert split(Child.get, always(PYTHON)).bind(Child.get)(Child(), 1) == Child().get(1)


def test_the_frame_shows_no_plumbing():
    def function(z, a):
        b = eval("z + a") + abs(a)
        return list(locals().items()), dir(), sorted(vars())

    assert split(function, always(PYTHON)).bind(function)(1, 2) == function(1, 2)


def test_tracebacks_name_the_original_line():
    def function(x):
        return max(
            1,
            abs(x) / 0,
        )

    frames = []
    for version in (function, split(function, always(PYTHON)).bind(function)):
        with pytest.raises(ZeroDivisionError) as caught:
            version(1)
        frame = traceback.extract_tb(caught.tb)[-1]
        frames.append((frame.filename, frame.name, frame.lineno, frame.colno))
    assert frames[0] == frames[1]


def test_positions_describe_their_place():
    function = load("""
        def f(a, b):
            if a: c = 1
            k = 2
            g = lambda: k
            for i in b:
                try: a = i
                except KeyError: return c
            return a
    """)
    seen = visits(function, 0, [5])
    position, values = seen["k = 2"]
    assert values == {"a": 0, "b": [5], "c": UNBOUND, "k": UNBOUND}
    assert (position.exposed, position.in_loop, position.names_on_break) == (set(), False, None)
    assert position.names_at(3) == ("a", "k")
    position, _ = seen["a = i"]
    assert position.exposed == {"c", "k"}
    assert (position.names_on_break, position.names_on_continue) == (("a", "k"), ("a", "c", "k"))


def test_a_return_from_a_site_runs_the_cleanup():
    function = load("def f(log):\n    try: pass\n    finally: log.append(1)")

    def make_site(position):
        return lambda *_: (RETURN, "early") if isinstance(position.statements[0], ast.Pass) else (PYTHON, 1)

    log = []
    assert (split(function, make_site).bind(function)(log), log) == ("early", [1])


def test_retired_sites_are_never_asked_and_leave_the_code():
    function = load("def f(n):\n    total = 0\n    for i in range(n):\n        total += abs(i)\n    return total")
    asked = []

    def make_site(position):
        return lambda *_: asked.append(position) or (RETIRE, len(position.statements))

    rewritten = split(function, make_site)
    assert not rewritten.idle
    assert rewritten.bind(function)(4) == rewritten.bind(function)(4) == 6
    assert len(asked) == 2
    assert rewritten.idle
    assert not rewritten.bind(function).__code__.co_freevars


def test_only_python_callees_are_wrapped():
    class Holder:
        def method(self):
            return 1

    function = load("def f(holder, g, h): return holder.method() + g() + h(1)")
    rewritten = split(function, always(RETIRE), lambda callee, on_trial: lambda: 10 * callee())
    assert [rewritten.bind(function)(Holder(), lambda: 2, abs) for _ in range(2)] == [31, 31]
    assert not rewritten.idle


@pytest.mark.parametrize("in_site", [(), ("len($0)",), ("x = None",)])
@pytest.mark.parametrize(
    "statement",
    [
        "len(make())",
        "if make(): pass",
        "for _ in make(): break",
        "x = make()\n    x = None",
        "try: max(make(), 1 / 0)\n    except ZeroDivisionError: pass",
    ],
)
def test_nothing_outlives_its_statement(statement, in_site):
    class Big(list):
        pass

    made = []

    def make():
        made.append(weakref.ref(value := Big([1])))
        return value

    def make_site(position):
        if ast.unparse(position.statements[0]) in in_site:
            return lambda function, *values: interpret(position, 1, function, values)
        return lambda *_: (PYTHON, 1)

    function = load(f"def f(make, made):\n    {statement}\n    return made[0]()")
    assert split(function, make_site).bind(function)(make, made) is None


def test_exception_groups_run_in_python():
    function = load("def f():\n    try: raise KeyError(1)\n    except* KeyError: x = abs(-1) + 1\n    return x")
    assert split(function, always(PYTHON)).bind(function)() == 2


def test_a_split_function_does_not_keep_its_code_alive():
    function = load("def f(x): return x")
    rewritten, code = split(function, always(PYTHON)), weakref.ref(function.__code__)
    rewritten.bind(function)(1)
    del function
    gc.collect()
    assert code() is None


def test_a_huge_function_is_refused():
    with pytest.raises(SourceUnavailable, match="more than 2500 lines"):
        split(load("def f(x):\n" + "    x = 1\n" * 2501), always(PYTHON))
