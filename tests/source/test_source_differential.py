"""Random programs behave the same whichever of their statements the sites take over."""

import ast
import random
import textwrap

from hypothesis import given, settings
from hypothesis import strategies as st
from source_support import interpret, load, split

from plait.source import PYTHON, RETIRE, assigned_names, definition_of

PRELUDE = """
class Value:
    def __init__(self, number): self.number = number % 97
    def __repr__(self): return f"v{self.number}"
    def combine(self, how, other):
        log.append((how, repr(self), repr(other)))
        return Value(3 * self.number + sum(map(ord, repr(other))))
    def __add__(self, other): return self.combine("add", other)
    def __iadd__(self, other): return self.combine("iadd", other)
    def __lt__(self, other): return self.combine("less", other)
    def __getitem__(self, key): return self.combine("get", key)
    def __setitem__(self, key, value): self.combine("set", (key, value))
    def __format__(self, style): return repr(self.combine("format", style))
    def __iter__(self): return iter([self.combine("iterate", 0), self])
    def __bool__(self): return self.number % 2 == 0
    def __enter__(self): return self.combine("enter", 0)
    def __exit__(self, kind, *rest): return self.combine("exit", kind is None)
    field = property(lambda self: self.combine("field", 0), lambda self, value: self.combine("store", value))

def call(*arguments, **keywords):
    global shared
    shared = shared.combine("call", (arguments, keywords))
    if shared.number % 13 == 0:
        raise KeyError(shared.number)
    return shared

def fuel():
    log.append("fuel")
    return log.count("fuel") % 3
"""

EXPRESSIONS = [
    *("({e} + {e})", "call({e}, {e})", "call({e}, key={e})", "call(*{e}, {e})", "call({e}, *{e}, key={e})"),
    *("{e}[{e}]", "{e}[{e}:{e}, {e}]", "{e}.field", "{e}.combine('method', {e})", "({e} < {e} < {e})"),
    *("({e} and {e})", "({e} if {e} else {e})", "({n} := {e})", "call([{e}, {e}], {{'key': {e}, 'other': {e}}})"),
    *("call([item + {n} for item in {n}])", "call(f'{{{n}}} {{call({n})}}')", "closure()", "closure()"),
]
SIMPLE = [
    *("{n} = {e}", "{n} = {e}", "{n} = {e}", "{n} += {e}", "{n}, {n} = {e}", "{n}: int = {e}", "call({e})"),
    *("{n}[{e}] = {e}", "{n}[{e}] += {e}", "{n}[{e}:, {n}] += {e}", "{n}.field += {e}", "{e}.field = {e}"),
    *("{n}[{e}], {n}.field = {e}, {e}", "shared += {e}", "del {n}", "return {e}", "raise KeyError({e})"),
    *("closure = lambda: {n}", "def closure():\n    nonlocal b\n    b = b + a\n    return b"),
]
COMPOUND = [
    *("if {e}:{b}", "if {e}:{b}\nelse:{b}", "for {n} in {e}:{l}", "for {n} in {e}:{l}\nelse:{b}"),
    *("while fuel():{l}\nelse:{b}", "with {e} as {n}:{b}", "with {e}, {e} as {n}:{b}", "try:{b}\nfinally:{b}"),
    *("try:{b}\nexcept (KeyError, NameError):{b}", "try:{b}\nexcept KeyError as error:{b}\nelse:{b}\nfinally:{b}"),
    "match {e}:\n  case Value(number=1 | 2 | 3):{c}\n  case Value() as {n} if {e}:{c}",
]


class Program:
    """Fills the templates above: `n` is a name, `e` an expression, and `b`, `c` and `l` are blocks."""

    def __init__(self, choices, depth=2, in_loop=False):
        self.choices, self.depth, self.in_loop = choices, depth, in_loop

    def __getitem__(self, hole):
        if hole == "n":
            return self.choices.choice("aabbcd")
        if hole == "e":
            if self.choices.random() < 0.62:
                return self.choices.choice(["a", "b", "a", "b", "c", "shared"])
            return self.choices.choice(EXPRESSIONS).format_map(self) if self.choices.random() < 0.9 else "call()"
        inner = Program(self.choices, self.depth - 1, self.in_loop or hole == "l")
        return "\n" + textwrap.indent(inner.block(self.choices.randint(1, 3)), "    ")

    def block(self, length):
        templates = SIMPLE + COMPOUND * (self.depth > 0) + ["break", "continue"] * 2 * self.in_loop
        return "\n".join(self.choices.choice(templates).format_map(self) for _ in range(length))


def toy_site(position, choices):
    def can_run(statement):
        # Like a real region, it makes no closure, and leaves alone whatever others may look at.
        touched = assigned_names([statement])
        nodes = list(ast.walk(statement))
        calls_closure = any(isinstance(node, ast.Name) and node.id == "closure" for node in nodes)
        makes_closure = any(isinstance(node, ast.FunctionDef | ast.Global) for node in nodes)
        return not (touched & position.exposed or touched - position.liveness.locals or calls_closure or makes_closure)

    def site(function, *values):
        count = choices.randint(1, len(position.statements))
        runnable = next((i for i in range(count) if not can_run(position.statements[i])), count)
        if runnable and choices.random() < 0.5:
            return interpret(position, runnable, function, values)
        return choices.choice([PYTHON, PYTHON, RETIRE]), choices.choice([1, 1, 1, count])

    return site


def behaviour(function, seed):
    namespace = function.__globals__
    value = namespace["Value"]
    namespace.update(log=[], shared=value(seed))
    try:
        result = repr(function(value(seed + 1), value(seed * 5)))
    except KeyError as error:
        result = repr(error)
    except NameError:
        result = "unbound"
    return result, namespace["log"], repr(namespace["shared"])


def check(seed):
    choices = random.Random(seed)
    start = "global shared\nc = a\nclosure = call\nif a: d = b\n"
    text = "def f(a, b):\n" + textwrap.indent(start + Program(choices).block(4) + "\nreturn a, b, c", "    ")
    function = load(PRELUDE + text + "\n")
    definition = ast.dump(definition_of(function))
    rewritten = split(function, lambda position: toy_site(position, choices))
    for run in range(5):
        assert behaviour(rewritten.bind(function), run) == behaviour(function, run), text
    assert ast.dump(definition_of(function)) == definition


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_a_split_function_does_what_the_original_does(seed):
    check(seed)
