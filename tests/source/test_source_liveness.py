"""Liveness, as tables of programs and the names live before their `pass`."""

import ast
import textwrap

import pytest

from plait.source import Liveness, assigned_names, lambda_definition


def analyse(text):
    definition = ast.parse("def f(a, b, c):\n" + textwrap.indent(text, "    ")).body[0]
    return definition, Liveness(definition)


@pytest.mark.parametrize(
    ("text", "live"),
    [
        ("pass\na = b\nreturn a + outside", "b"),
        ("pass\na += 1\nb[0] = 1\nc: int", "ab"),
        ("pass\ndel a", "a"),
        ("pass\nif c: a = 1\nreturn a", "ac"),
        ("pass\nc and (a := 1)\nreturn a", "ac"),
        ("for a in c:\n    b += a\n    pass", "b"),
        ("pass\nfor a in c: b = 1\nreturn a", "ac"),
        ("while c:\n    pass\n    break\nelse: return b\nreturn a", "a"),
        ("while c:\n    pass\n    continue\n    a", "c"),
        ("pass\nwhile True:\n    a = 1\n    break\nreturn a", ""),
        ("try:\n    pass\n    a = 1\nexcept b: return a", "ab"),
        ("try: 1\nexcept E: return a\nelse:\n    pass\n    return b", "b"),
        ("try:\n    pass\n    return a\nfinally: b", "ab"),
        ("while 1:\n    try: break\n    finally: pass\nreturn a", "a"),
        ("try: 1\nexcept* E: pass\nexcept* F: a", "a"),
        ("pass\nwith c: a = g()\nreturn a", "ac"),
        ("pass\nwith c as a: g()\nreturn a", "c"),
        ("pass\nmatch c:\n    case [a] if b: return a", "bc"),
        ("pass\nmatch c:\n    case [a]: g()\nreturn a", "ac"),
        ("g = lambda b: a + b\npass", "a"),
        ("g = (a for _ in b)\npass", "a"),
        ("g = [a for _ in b]\npass", ""),
        ("pass\n[a + b for a in c]", "bc"),
        ("def g():\n    nonlocal a\n    a = b = 1\npass", "a"),
        ("class G: x = a\npass", "a"),
        ("locals()\npass", "abc"),
        ("vars(a)\npass", ""),
        ("pass\nsuper().g()", "a"),
    ],
)
def test_live_names(text, live):
    definition, liveness = analyse(text)
    (marker,) = (node for node in ast.walk(definition) if isinstance(node, ast.Pass))
    assert liveness.before(marker) == liveness.after(marker) == set(live)


def test_a_loop_head_excludes_the_target_and_the_iterable():
    definition, liveness = analyse("for a in c:\n    for i in a: b += i")
    assert liveness.loop_head(definition.body[0]) == {"b"}


def test_locals_exclude_declared_names_and_inner_scopes():
    definition, liveness = analyse("global g\nimport os.path\ng = [(w := i) for i in a]\ndef h(): z = 1")
    assert liveness.locals == {"a", "b", "c", "os", "w", "h"}
    assert assigned_names(definition.body) == {"g", "os", "w", "h"}


def test_a_lambda_is_analysed_on_its_own():
    definition = lambda_definition(ast.parse("lambda x, y: x + outer", mode="eval").body)
    assert Liveness(definition).before(definition.body[0]) == {"x"}


def test_deep_loops_take_no_exponential_time():
    definition, liveness = analyse("".join(" " * depth + "while a:\n" for depth in range(60)) + " " * 60 + "b")
    assert liveness.before(definition.body[0]) == {"a", "b"}
