"""Spell out private names (`__x` in class `C` is `_C__x`), so that a method means the same outside its class."""

import ast
from itertools import pairwise
from typing import Any

from plait.source.trees import Node, replaced

# Keywords of calls and of class patterns are absent: Python does not mangle them.
_NAME_FIELDS: dict[type, tuple[str, ...]] = {
    ast.Name: ("id",),
    ast.Attribute: ("attr",),
    ast.arg: ("arg",),
    ast.alias: ("name", "asname"),
    ast.Global: ("names",),
    ast.Nonlocal: ("names",),
    ast.FunctionDef: ("name",),
    ast.AsyncFunctionDef: ("name",),
    ast.ClassDef: ("name",),
    ast.ExceptHandler: ("name",),
    ast.MatchAs: ("name",),
    ast.MatchStar: ("name",),
    ast.MatchMapping: ("rest",),
}


def enclosing_class(qualified_name: str) -> str | None:
    """The innermost class around a function: in a qualified name, only functions are followed by `<locals>`."""
    parts = qualified_name.split(".")
    classes = [part for part, inner in pairwise(parts) if inner != "<locals>" and part.isidentifier()]
    return classes[-1] if classes else None


def mangled(node: Node, class_name: str | None) -> Node:
    """A copy of the tree as the compiler reads it inside that class."""
    fields = {}
    for field, value in ast.iter_fields(node):
        owner = node.name if isinstance(node, ast.ClassDef) and field == "body" else class_name
        fields[field] = _mangled_value(value, owner, field in _NAME_FIELDS.get(type(node), ()))
    return replaced(node, **fields)


def _mangled_value(value: Any, class_name: str | None, is_name: bool) -> Any:
    if isinstance(value, ast.AST):
        return mangled(value, class_name)
    if isinstance(value, list):
        return [_mangled_value(item, class_name, is_name) for item in value]
    prefix = (class_name or "").lstrip("_")
    if is_name and prefix and value and value.startswith("__") and not value.endswith("__") and "." not in value:
        return f"_{prefix}{value}"
    return value
