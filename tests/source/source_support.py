"""Functions made from text, and a site that interprets statements, for the tests of `plait.source`."""

import ast
import itertools
import linecache
import textwrap
import threading
from types import CellType, FunctionType

from plait.source import BREAK, CONTINUE, RETURN, UNBOUND, Sites, SplitFunction, definition_of

_serial = itertools.count()


def load(text, name="f", **namespace):
    """Run the text as a notebook runs a cell, and return one of its names."""
    text, filename = textwrap.dedent(text).lstrip("\n"), f"<cell {next(_serial)}>"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    exec(compile(text, filename, "exec"), namespace)
    return namespace[name]


def split(function, make_site, wrap_callee=lambda callee, on_trial: callee):
    return SplitFunction(Sites(function, definition_of(function), make_site), wrap_callee, threading.Lock())


def interpret(position, count, function, values):
    """Answer as a site that ran `count` statements, knowing only the values that it was given."""
    names = sorted(position.liveness.locals)
    module = ast.parse(
        textwrap.dedent("""
        def outer(name):
            def region():
                nonlocal name
                for _trip in (0, 1):
                    if _trip:
                        return _outcome("continue")
                    return _outcome("fell")
                return _outcome("break")
        """)
    )
    outer = module.body[0]
    outer.args.args = [ast.arg(name) for name in names]
    declaration, loop, _ = outer.body[0].body
    declaration.names = names
    loop.body[1:1] = position.statements[:count]
    code = compile(ast.fix_missing_locations(module), "<region>", "exec")
    for _ in range(2):
        code = next(constant for constant in code.co_consts if hasattr(constant, "co_code"))
    cells = {name: CellType() for name in names}
    for name, value in zip(position.names, values, strict=True):
        if value is not UNBOUND:
            cells[name].cell_contents = value
    function.__globals__["_outcome"] = _Outcome
    result = FunctionType(code, function.__globals__, closure=tuple(cells[name] for name in code.co_freevars))()
    if not isinstance(result, _Outcome):
        return RETURN, result
    action, live = {
        "fell": (count, position.names_at(count)),
        "break": (BREAK, position.names_on_break),
        "continue": (CONTINUE, position.names_on_continue),
    }[result]
    return action, tuple(UNBOUND if cells[name] == CellType() else cells[name].cell_contents for name in live)


class _Outcome(str):
    pass
