"""Small tools for building and copying syntax trees."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)


def replaced(node: Node, **fields: Any) -> Node:
    """A shallow copy with some fields changed. Trees are cached and shared, so they are never edited."""
    copy = type(node).__new__(type(node))
    vars(copy).update(vars(node), **fields)
    return copy


def at_line(node: Node, line: int) -> Node:
    """Give a line to every part of a freshly built tree that has no location."""
    pending: list[ast.AST] = [node]
    while pending:
        part = pending.pop()
        if part._attributes:
            if hasattr(part, "lineno"):
                continue
            vars(part).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        pending.extend(ast.iter_child_nodes(part))
    return node


def positional_parameters(names: Sequence[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def parameters_of(arguments: ast.arguments) -> list[ast.arg]:
    candidates = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [parameter for parameter in candidates if parameter is not None]


def function_definition(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    return replaced(_EMPTY_FUNCTION, name=name, args=arguments, body=body)


def lambda_definition(node: ast.Lambda) -> ast.FunctionDef:
    """The lambda as a function named `<lambda>` whose body is one `return`."""
    body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    return ast.copy_location(function_definition("<lambda>", node.args, body), node)


def blocks_of(statement: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    """The owner and field of each block directly inside a statement and in its scope, in source order."""
    if isinstance(statement, ast.Match):
        yield from ((case, "body") for case in statement.cases)
    elif isinstance(statement, ast.Try | ast.TryStar):
        yield statement, "body"
        yield from ((handler, "body") for handler in statement.handlers)
        yield statement, "orelse"
        yield statement, "finalbody"
    elif isinstance(statement, ast.If | ast.For | ast.While):
        yield statement, "body"
        yield statement, "orelse"
    elif isinstance(statement, ast.With):
        yield statement, "body"


def with_blocks(statement: ast.stmt, blocks: Sequence[list[ast.stmt]]) -> ast.stmt:
    """A copy of the statement with other blocks, given in the order of `blocks_of`."""
    copy = replaced(statement)
    for field in ("cases", "handlers"):
        if hasattr(copy, field):
            setattr(copy, field, [replaced(part) for part in getattr(copy, field)])
    for (owner, field), block in zip(blocks_of(copy), blocks, strict=True):
        setattr(owner, field, block)
    return copy


def without_location(text: str) -> Any:
    """A parsed statement to use as a template, since the fields of a node vary with the Python version."""
    template = ast.parse(text).body[0]
    for attribute in template._attributes:
        delattr(template, attribute)
    return template


_EMPTY_FUNCTION: ast.FunctionDef = without_location("def function(): pass")
