"""The operations that are known to work chunk by chunk. Each rule says so by labelling axes, or declines.

A rule takes the planner, how the operation is spelled, and the operation's own arguments. An option that a rule does
not name makes it decline.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from plait.chunked import trees
from plait.chunked.nodes import Node, Number
from plait.chunked.planner import Planner
from plait.chunked.recording import Declined, as_operand, literal, rank_of, record, spelled

Rule = Callable[..., Node]

BINARY_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
UNARY_OPERATORS = {"neg": "-{0}", "pos": "+{0}", "invert": "~{0}", "abs": "abs({0})"}
# `ndarray * X` arrives as a ufunc, which SciPy knows only as an operator.
_SPARSE_SIGNS: dict[np.ufunc, str] = {np.add: "+", np.subtract: "-", np.multiply: "*"}
_COMPILED_EXPONENTS = (-2, -1, 0.5, 2, 3, 4)  # other numbers are arguments, so that a new value compiles nothing


def _array(planner: Planner, value: Any) -> Node:
    node = as_operand(planner, value)
    if not isinstance(node, Node):
        raise Declined
    return node


def elementwise(planner: Planner, form: str, *values: Any) -> Node:
    operands = [as_operand(planner, value) for value in values]
    labels = [range(-rank_of(each), 0) for each in operands]
    return record(planner, form, operands, labels, max(labels, key=len))


def binary(planner: Planner, sign: str, left: Any, right: Any) -> Node:
    operands = [as_operand(planner, left), as_operand(planner, right)]
    has_matrix = any(isinstance(each, Node) and each.is_matrix for each in operands)
    if sign == "@" or (sign == "*" and has_matrix and all(map(rank_of, operands))):
        return _product(planner, f"{{0}} {sign} {{1}}", *operands)
    if sign == "**" and has_matrix:
        raise Declined
    if sign == "**" and type(right) in (int, float) and right in _COMPILED_EXPONENTS:
        return elementwise(planner, f"{{0}} ** {right!r}", operands[0])
    return elementwise(planner, f"{{0}} {sign} {{1}}", *operands)


def ufunc(planner: Planner, function: np.ufunc, *values: Any, dtype: Any = None) -> Node:
    operands = [as_operand(planner, value) for value in values]
    sparse = [each for each in operands if isinstance(each, Node) and each.is_sparse]
    if dtype is None and function is np.matmul:
        return binary(planner, "@", *operands)
    if dtype is None and sparse and function in _SPARSE_SIGNS:
        return binary(planner, _SPARSE_SIGNS[function], *operands)
    if function.signature is not None or function.nout != 1 or (sparse and len(operands) > 1):
        raise Declined
    for prefix, module in (("np", np), ("special", sys.modules.get("scipy.special"))):
        if getattr(module, function.__name__, None) is function:
            options = {} if dtype is None else {"dtype": dtype}
            return elementwise(planner, spelled(f"{prefix}.{function.__name__}", len(operands), **options), *operands)
    raise Declined


def _pointwise(count: int, *allowed: str) -> Rule:
    """For a function of `count` arrays, and then of options that may also be given by position."""

    def rule(planner: Planner, callee: str, *args: Any, **options: Any) -> Node:
        if not count <= len(args) <= count + len(allowed) or not options.keys() <= set(allowed[len(args) - count :]):
            raise Declined
        form = spelled(callee, count, **dict(zip(allowed, args[count:])), **options)
        return elementwise(planner, form, *args[:count])

    return rule


def _clip(planner: Planner, callee: str, x: Any, /, min: Any = None, max: Any = None) -> Node:
    given = [each for each in (x, min, max) if each is not None]
    bounds = f"{'None' if min is None else '{1}'}, {'None' if max is None else f'{{{len(given) - 1}}}'}"
    return elementwise(planner, f"np.clip({{0}}, {bounds})", *given)


def _astype(planner: Planner, callee: str, x: Any, /, dtype: Any, *, copy: bool = True) -> Node:
    return elementwise(planner, f"{{0}}.astype({literal(np.dtype(dtype))})", x)


def _sparse_power(planner: Planner, callee: str, x: Any, /, n: Any) -> Node:
    return elementwise(planner, f"{{0}}.power({literal(n)})", x)


def _reduce(
    planner: Planner, callee: str, x: Any, /, axis: Any = None, *, keepdims: bool = False, **options: Any
) -> Node:
    node, name = _array(planner, x), callee.rpartition(".")[2].replace("amin", "min").replace("amax", "max")
    if not options.keys() <= {"dtype", "ddof", "ord"}:
        raise Declined
    axes = range(node.rank) if axis is None else normalize_axis_tuple(axis, node.rank)
    labels = range(node.rank)
    kept = [None if each in axes else each for each in labels if each not in axes or keepdims or node.is_matrix]
    # SciPy's extremes are sparse, and Dask knows the rest best where the precision is unusual.
    precision = np.dtype(options.get("dtype") or np.result_type(node.dtype, 1.0))
    merges = name in ("sum", "mean") if node.is_sparse else name in trees.NAMES
    merges &= name not in trees.MOMENTS or precision.char in "fdFD"
    common = {"axis": axis, **({"keepdims": True} if keepdims else {})}
    form = spelled(callee, 1, **common, **options)
    result = record(planner, form, [node], [labels], kept, reorders=True, tree=name if merges else None)
    if result.tree is not None and name in ("var", "std"):
        per_row = math.prod(node.shape[each] for each in axes if each != node.axis)
        if not per_row:
            raise Declined
        result.tree = replace(result.tree, correction=options.pop("ddof", 0) / per_row)
        result.form = ", ".join(spelled(moment, 1, **common, **options) for moment in (".mean", ".var"))
    return result


def _norm(planner: Planner, callee: str, x: Any, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    return _reduce(planner, callee, x, axis, keepdims=keepdims, **({} if ord is None else {"ord": ord}))


def _along(planner: Planner, callee: str, x: Any, /, axis: Any = None) -> Node:
    """For a scan or a flip, which keeps the rank but mixes the positions along its axis."""
    node = _array(planner, x)
    mixed, labels = normalize_axis_index(axis, node.rank), range(node.rank)
    result = [None if each == mixed else each for each in labels]
    return record(planner, spelled(callee, 1, axis=axis), [node], [labels], result, reorders=True)


def _difference(planner: Planner, callee: str, x: Any, /, *, axis: Any = -1) -> Node:
    return _along(planner, callee, x, axis)


def subscript(planner: Planner, callee: str, x: Any, index: Any) -> Node:
    node, items = _array(planner, x), list(index) if type(index) is tuple else [index]
    missing = node.rank - sum(item is not None and item is not ... for item in items)
    dots = next((position for position, item in enumerate(items) if item is ...), len(items))
    items[dots : dots + 1] = [slice(None)] * missing
    texts, result, axes = list[str](), list[int | None](), iter(range(len(items)))
    for item in items:
        axis = None if item is None else next(axes)
        if isinstance(item, slice):
            ends = ["" if end is None else literal(end) for end in (item.start, item.stop, item.step)]
            texts.append(":".join(ends).removesuffix(":"))
            result.append(None if any(ends) else axis)
        elif item is None or type(item) is int or isinstance(item, np.integer):
            texts.append(literal(item))
            result += [None] * (item is None or node.is_matrix)
        else:
            raise Declined
    return record(planner, f"{{0}}[{', '.join(texts)}]", [node], [range(node.rank)], result)


def transpose(planner: Planner, callee: str, x: Any, /, *axes: Any) -> Node:
    node = _array(planner, x)
    labels, order = range(node.rank), axes[0] if len(axes) == 1 else axes or None
    if order is None:
        return record(planner, "{0}.T", [node], [labels], labels[::-1])
    order = normalize_axis_tuple(order, node.rank)
    return record(planner, f"{{0}}.transpose({literal(order)})", [node], [labels], order)


def _reshape(planner: Planner, callee: str, x: Any, /, *shape: Any) -> Node:
    """Only within rows."""
    node = _array(planner, x)
    first, *rest = np.broadcast_to(False, node.shape).reshape(*shape).shape
    if node.axis != 0 or node.is_sparse or first != node.shape[0]:
        raise Declined
    form = f"{{0}}.reshape(len({{0}}), {', '.join(map(literal, rest))})"
    return record(planner, form, [node], [range(node.rank)], [0, *[None] * len(rest)])


def _join(planner: Planner, callee: str, arrays: Sequence[Any], /, axis: int = 0) -> Node:
    nodes = [_array(planner, each) for each in arrays]
    stacks, rank = callee == "np.stack", nodes[0].rank
    position, result = normalize_axis_index(axis, rank + stacks), list[int | None](range(rank))
    result[position : position + (not stacks)] = [None]
    form = f"{callee}([{', '.join(f'{{{number}}}' for number in range(len(nodes)))}], axis={position})"
    return record(planner, form, nodes, [range(rank)] * len(nodes), result)


def _product(planner: Planner, form: str, left: Node | Number, right: Node | Number) -> Node:
    if not {rank_of(left), rank_of(right)} <= {1, 2}:
        raise Declined
    labels = "ij"[-rank_of(left) :], "jk"[: rank_of(right)]
    result = [each for each in "".join(labels) if each != "j"]
    return record(planner, form, [left, right], [*map(list, labels)], result, reorders=True, tree="sum")


def _dot(planner: Planner, callee: str, left: Any, right: Any, /) -> Node:
    return _product(planner, "{0} @ {1}", _array(planner, left), _array(planner, right))


def _einsum(planner: Planner, callee: str, subscripts: str, /, *values: Any) -> Node:
    if not (match := re.fullmatch(r"([a-zA-Z,]+)->([a-zA-Z]*)", subscripts.replace(" ", ""))):
        raise Declined
    nodes, labels = [_array(planner, each) for each in values], [*map(list, match[1].split(","))]
    if len(labels) != len(nodes):
        raise Declined
    form = spelled("np.einsum", len(nodes)).replace("(", f"({match[0]!r}, ", 1)
    return record(planner, form, nodes, labels, list(match[2]), reorders=True, tree="sum")


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


METHODS: dict[str, Rule] = {
    **_each("sum prod min max any all mean var std argmin argmax", _reduce),
    **_each("cumsum cumprod", _along),
    "astype": _astype, "clip": _clip, "conj": _pointwise(1), "round": _pointwise(1, "decimals"),
    "transpose": transpose, "reshape": _reshape, "dot": _dot,
}  # fmt: skip
SPARSE_METHODS: dict[str, Rule] = {
    **_each("tocsr tocsc tocoo toarray sqrt log1p expm1 sign floor ceil rint trunc", _pointwise(1)),
    **_each("sin tan sinh tanh arcsin arctan arcsinh arctanh", _pointwise(1)),
    **_each("multiply maximum minimum", _pointwise(2)),
    "power": _sparse_power,
}
_FUNCTIONS: dict[str, Rule] = {
    **METHODS,
    **_each("amin amax nansum nanmin nanmax nanmean nanvar nanstd count_nonzero ptp", _reduce),
    **_each("real imag nan_to_num", _pointwise(1)),
    **_each("stack concatenate", _join),
    "where": _pointwise(3), "isclose": _pointwise(2, "rtol", "atol"), "flip": _along, "diff": _difference,
    "einsum": _einsum,
}  # fmt: skip
FUNCTIONS: dict[Any, tuple[str, Rule]] = {getattr(np, name): (f"np.{name}", rule) for name, rule in _FUNCTIONS.items()}
FUNCTIONS[np.linalg.norm] = "np.linalg.norm", _norm
