"""Find the syntax tree of a live function.

A tree is returned only if it compiles to the code that the function really runs, so a file edited after
import is never believed. Trees are cached and shared: treat them as read-only.
"""

import ast
import functools
import inspect
import linecache
import re
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType

from plait.source.errors import SourceUnavailable
from plait.source.identity import ByCode, keep_while_alive
from plait.source.mangling import enclosing_class, mangled
from plait.source.recompile import compile_like, fingerprint, imported_names
from plait.source.trees import function_definition, lambda_definition, replaced

MOST_LINES = 2500
"""Compiling takes milliseconds a line, which a longer function is unlikely to earn back."""

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PRIVATE_NAME = re.compile(r"\b__\w*\b(?<!__)")

# A failure is kept as its reason, because an exception's traceback would keep the code alive.
_definitions: ByCode[ast.FunctionDef | str] = {}


def definition_of(function: FunctionType) -> ast.FunctionDef:
    """The function's tree, with real line numbers and mangled names, and no decorators, defaults or annotations."""
    code = function.__code__
    found, _ = _definitions.get(id(code), (None, None))
    if found is None:
        try:
            found = _find(function)
        except SourceUnavailable as error:
            found = error.reason
        except RecursionError:
            raise SourceUnavailable(f"{code.co_qualname} is nested too deeply to analyse") from None
        remember_definition(code, found)
    if isinstance(found, str):
        raise SourceUnavailable(found)
    return found


def remember_definition(code: CodeType, found: ast.FunctionDef | str) -> None:
    """Also for a tree that was verified in the process from which the code came."""
    keep_while_alive(_definitions, code, found)


def _find(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    if code.co_flags & _SUSPENDS:
        raise SourceUnavailable(f"{code.co_qualname} is a generator or a coroutine; compile the functions it calls")
    if len({line for _, _, line in code.co_lines()}) > MOST_LINES:
        raise SourceUnavailable(
            f"{code.co_qualname} has more than {MOST_LINES} lines of code; divide it into functions"
        )
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if definition := _from_lines(lines, code):
        return definition
    # After a reload it is the cached text that is stale.
    linecache.checkcache(code.co_filename)
    fresh_lines = linecache.getlines(code.co_filename, function.__globals__)
    if fresh_lines is not lines and (definition := _from_lines(fresh_lines, code)):
        return definition

    from plait.source.decompile import decompile  # rarely needed, and import time counts

    try:
        return decompile(code)
    except SourceUnavailable as error:
        if fresh_lines and not code.co_filename.startswith("<"):
            problem = f"no longer matches {code.co_filename} (edited since import, or rewritten by an import hook)"
            advice = "reload its module"
        else:
            problem, advice = f"is not available from {code.co_filename}", "define it in a file or a notebook"
        raise SourceUnavailable(f"the source of {code.co_qualname} {problem} and {error.reason}; {advice}") from None


def _from_lines(lines: list[str], code: CodeType) -> ast.FunctionDef | None:
    if not 0 < code.co_firstlineno <= len(lines):
        return None
    class_name = enclosing_class(code.co_qualname)
    imported = imported_names(code)
    expected = fingerprint(code)
    for text, tree in _trees(lines, code):
        for candidate in _candidates(tree, code):
            node = _bare(candidate)
            try:
                recompiled = compile_like(node, code, class_name=class_name, imported=imported)
            except SyntaxError:
                continue
            if fingerprint(recompiled) == expected:
                definition = lambda_definition(node) if isinstance(node, ast.Lambda) else node
                if _PRIVATE_NAME.search(text):
                    return replaced(mangled(definition, class_name), name=definition.name)
                return definition
    return None


def _trees(lines: list[str], code: CodeType) -> Iterator[tuple[str, ast.Module]]:
    """The function's own lines first, since parsing a whole file costs about 10 ms per thousand lines."""
    first = code.co_firstlineno
    last = max(first, *(line or 0 for _, _, line in code.co_lines()))
    indent = _indent(lines[first - 1])
    while last < len(lines) and (lines[last].lstrip()[:1] in "#" or _indent(lines[last]) > indent):
        last += 1
    padding = "\n" * (first - 2) + "if 1:\n" if indent else "\n" * (first - 1)
    excerpt = padding + "".join(lines[first - 1 : last])
    if tree := _parse(excerpt):
        yield excerpt, tree
    text = "".join(lines)
    if tree := _parse_file(text):
        yield text, tree


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the user saw them when the file was first compiled
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


_parse_file = functools.lru_cache(maxsize=4)(_parse)


def _candidates(tree: ast.Module, code: CodeType) -> list[ast.FunctionDef | ast.Lambda]:
    """The definitions that start where the code does, the likeliest first."""
    line = code.co_firstlineno
    lambdas: list[ast.Lambda] = []
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            start = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            if not start <= line <= (node.end_lineno or line):
                continue
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name and line <= node.lineno:
                return [node]
        elif isinstance(node, ast.Lambda) and node.lineno == line and code.co_name == "<lambda>":
            lambdas.append(node)
        pending.extend(ast.iter_child_nodes(node))
    ends = {(end_line, end_column) for _, end_line, _, end_column in code.co_positions()}
    lambdas.sort(key=lambda node: (node.body.end_lineno, node.body.end_col_offset) not in ends)
    return [*lambdas]


def _bare(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef | ast.Lambda:
    """The definition without the parts that run in the enclosing scope."""

    def bare(parameter: ast.arg) -> ast.arg:
        return replaced(parameter, annotation=None)

    given = node.args
    arguments = ast.arguments(
        posonlyargs=list(map(bare, given.posonlyargs)),
        args=list(map(bare, given.args)),
        vararg=given.vararg and bare(given.vararg),
        kwonlyargs=list(map(bare, given.kwonlyargs)),
        kw_defaults=[None] * len(given.kwonlyargs),
        kwarg=given.kwarg and bare(given.kwarg),
        defaults=[],
    )
    if isinstance(node, ast.Lambda):
        return replaced(node, args=arguments)
    return ast.copy_location(function_definition(node.name, arguments, node.body), node)
