"""Definitions come from source that matches the live code, or else from bytecode."""

import ast
import functools
import gc
import linecache
import runpy
import sys
import weakref

import pytest
from source_support import load

from plait.source import SourceUnavailable, definition, definition_of


def body(function):
    return "; ".join(map(ast.unparse, definition_of(function).body))


def without_source(text):
    namespace = {}
    exec(text, namespace)
    return namespace["f"]


def test_a_function_in_a_module_that_pytest_rewrote_keeps_its_lines():
    @functools.cache
    def scale(x: int, /, factor=2, *rest, flag: bool = False, **options):
        return functools.reduce(max, rest, x * factor)

    definition = definition_of(scale.__wrapped__)
    assert ast.unparse(definition.args) == "x, /, factor, *rest, flag, **options"
    assert definition.body[0].lineno == scale.__wrapped__.__code__.co_firstlineno + 2


def test_a_wrapper_is_not_mistaken_for_what_it_wraps():
    @functools.wraps(body)
    def wrapper(x):
        return body(x) * 2

    assert body(wrapper) == "return body(x) * 2"


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda x: x + 1, lambda x: x + 1.0, lambda x: 1 if x else 2, (lambda y: lambda x: x or y)(1)]
    assert list(map(body, functions)) == ["return x + 1", "return x + 1.0", "return 1 if x else 2", "return x or y"]


def test_a_lambda_is_found_inside_a_longer_statement():
    table = load("f = {\n 'a': 1, 'b': lambda x: (x if x\n else 2),\n}")
    assert body(table["b"]) == "return x if x else 2"


def test_private_names_are_mangled_by_the_innermost_class():
    class _Model:
        def method(self, __a):
            class Inner:
                __b = 1

            return self.__x if __a else super().call(__key=self.__class__)

    assert [parameter.arg for parameter in definition_of(_Model.method).args.args] == ["self", "_Model__a"]
    assert "_Inner__b = 1" in body(_Model.method)
    assert "self._Model__x if _Model__a else super().call(__key=self.__class__)" in body(_Model.method)


@pytest.mark.parametrize("edit", ["x + 0.0", "x + 0", "x - -0.0", "y + -0.0", "x +"])
def test_an_edited_file_is_never_believed(tmp_path, edit):
    path = tmp_path / "edited.py"
    text = "def f(x):\n    return x + -0.0\ndef g(x):\n    if x:\n        return x + -0.0\n"
    path.write_text(text)
    module = runpy.run_path(str(path))
    path.write_text(text.replace("x + -0.0", edit))
    assert body(module["f"]) == "return x + -0.0"
    with pytest.raises(SourceUnavailable, match="edited since import"):
        definition_of(module["g"])


def test_a_reloaded_file_is_read_again(tmp_path):
    path = tmp_path / "reloaded.py"
    path.write_text("def f(x):\n    return 1 if x else 2\n")
    linecache.getlines(str(path))
    path.write_text("def f(x):\n    return 10 if x else 20\n")
    assert body(runpy.run_path(str(path))["f"]) == "return 10 if x else 20"


@pytest.mark.parametrize(
    "statement",
    [
        "c = np.sum(a * 2 - b @ a, axis=0, keepdims=True).T",
        "a[1:-1, ::2] += b[:, None] ** 2",
        "a[1:] = b[:3] + b[::-1] + b[a:]",
        "a[1:b] *= -b",
        "a.total -= ~b; a.count = +b; b //= 2",
        "a, b = (b, a)",
        "a, b, c = (b + 1, a, a * b)",
        "a[0], a[1] = (a[1], a[0])",
        "a, b, c, d = (b, a, 1, a)",
        "(a, b), *c, d = a.shape",
        "c = d = a.copy()",
        "c = [a < b, a is not None, a in b, not a, [1, 2, 3], (1, 2.0), {'x': a, 'y': b}]",
        "c = (*a, b)",
        "a.fill(0); del b",
        "global g; g = a",
    ],
)
def test_straight_line_code_is_recovered_from_bytecode(statement):
    lines = statement.replace("; ", "\n    ")
    function = without_source(f"import math as np\ndef f(a, b=1):\n    {lines}\n    return a")
    assert body(function) == f"{statement}; return a"


def test_a_closure_without_source_is_recovered():
    assert body(without_source("f = (lambda k: lambda x, *rest, y: x * k)(2)")) == "return x * k"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("def f(x):\n    while x: x -= 1", "branches, loops.*define it in a file"),
        ("def f(x): return lambda: x", "line 1 cannot be recovered"),
        ("def f(x): yield x", "generator"),
        ("async def f(x): return x", "coroutine"),
    ],
)
def test_refusals_say_why(text, reason):
    with pytest.raises(SourceUnavailable, match=reason):
        definition_of(without_source(text))


def test_the_cache_does_not_keep_code_alive():
    function = load("def f(x): return x")
    assert definition_of(function) is definition_of(function)
    code = weakref.ref(function.__code__)
    del function
    gc.collect()
    assert code() is None


def test_a_definition_is_forgotten_without_running_code_that_ctrl_c_could_cancel():
    function, calls = eval("lambda x: x + 1"), []
    definition.definition_of(function)
    key = id(function.__code__)
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    del function
    sys.setprofile(None)
    assert key not in definition._definitions and calls == []
