"""The one way in which an operation enters a trace: as an index expression, with a label for each axis.

If the label of the cut axis reaches the result, the operation works chunk by chunk. If it does not, the results for
the chunks go into a tree. NumPy or SciPy gives the result's type, dtype and other extents, from a tiny chunk.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import common_blockdim

from plait.chunked.nodes import DaskArray, Node, Number, is_chunk
from plait.chunked.planner import Planner
from plait.chunked.stage import namespace
from plait.chunked.trees import Tree

DEEPEST = 64  # a longer chain, as from a loop, is cut into stages, which then repeat and so compile once

Labels = Sequence[Hashable]


class Declined(Exception):
    """The operation is left to Dask."""


def literal(value: Any) -> str:
    """The source of an option or an index. Only plain data has one."""
    if value is None or type(value) is bool:
        return repr(value)
    if isinstance(value, int | np.integer):
        return repr(int(value))
    if type(value) is float and math.isfinite(value):
        return repr(value)
    if type(value) in (tuple, list):
        return f"({''.join(f'{literal(item)}, ' for item in value).removesuffix(' ')})"
    if isinstance(value, np.dtype) and value.kind in "biufc" and value.isnative:
        return f"np.{value.type.__name__}"
    raise Declined


def spelled(callee: str, count: int, **options: Any) -> str:
    """The form of a call with `count` operands. A method's name starts with a dot, and takes the first."""
    fields = [f"{{{number}}}" for number in range(count)]
    if options.get("dtype") is not None:
        options["dtype"] = np.dtype(options["dtype"])
    receiver = fields.pop(0) if callee.startswith(".") else ""
    return f"{receiver}{callee}({', '.join([*fields, *(f'{key}={literal(item)}' for key, item in options.items())])})"


def cut_axis(array: DaskArray) -> int | None:
    """The only axis with several chunks, if any."""
    cut = [axis for axis, count in enumerate(array.numblocks) if count > 1]
    if len(cut) > 1 or math.isnan(array.size) or not is_chunk(array._meta):
        raise Declined
    return cut[0] if cut else None


def as_operand(planner: Planner, value: Any) -> Node | Number:
    if isinstance(value, Node) or type(value) in (bool, int, float, complex) or isinstance(value, np.number | np.bool_):
        operand: Node | Number = value
        return operand
    if type(value) is list:
        value = np.array(value) if all(type(item) in (bool, int, float) for item in value) else None
    if is_chunk(value):  # Dask takes a copy, so later writes do not reach the lazy result
        value = da.from_array(value, chunks=-1, asarray=False, meta=value)
    if not isinstance(value, da.Array):
        raise Declined
    return planner.leaf(value, cut_axis(value))


def rank_of(operand: Node | Number) -> int:
    return operand.rank if isinstance(operand, Node) else 0


def leader(planner: Planner, operands: Sequence[Node | Number]) -> tuple[int, int, tuple[int, ...]]:
    """Which operand says how the work is cut, along which of its axes, and into what sizes."""
    nodes = [(position, each) for position, each in enumerate(operands) if isinstance(each, Node) and each.rank]
    # Work on small dense results is not worth compiling. For sparse ones, Dask lacks the operations.
    nodes = [(position, node) for position, node in nodes if node.axis is not None or node.is_sparse]
    if not nodes:
        raise Declined
    position, node = max(nodes, key=lambda pair: (len(pair[1].sizes), pair[1].rank))
    return position, node.axis or 0, node.chunks[node.axis or 0]


def record(
    planner: Planner,
    form: str,
    operands: Sequence[Node | Number],
    labels: Sequence[Labels],
    result: Labels,
    *,
    reorders: bool = False,
    tree: str | None = None,
) -> Node:
    """`form` must treat each position along the cut label on its own, or else be the reduction `tree` over it."""
    position, axis, sizes = leader(planner, operands)
    label = labels[position][axis]
    sizes = _shared_sizes(operands, labels, label, sizes)
    is_row_wise = label in result
    if not is_row_wise and (tree is None or not sum(sizes)):
        raise Declined
    cut = [_cut(planner, each, own, label, sizes) for each, own in zip(operands, labels)]
    nodes = [each for each in cut if isinstance(each, Node)]
    # With no rows the trial is free. A maximum needs some, and SciPy has special cases for fewer than two.
    rows = 0 if is_row_wise and not any(node.is_sparse for node in nodes) else 2
    example = _trial(form, [each.zeros(rows) if isinstance(each, Node) else each for each in cut])
    new_axis = result.index(label) if is_row_wise else None
    if new_axis is not None and (example.ndim != len(result) or example.shape[new_axis] != rows):
        raise Declined
    if max(node.depth for node in nodes) >= DEEPEST:
        planner.build(nodes)
    chunks = tuple(sizes if number == new_axis else (extent,) for number, extent in enumerate(example.shape))
    node = Node(type(example), example.dtype, chunks, new_axis, form=form, operands=tuple(cut), reorders=reorders)
    node.tree = None if is_row_wise or tree is None else Tree(tree, example.dtype)
    node.depth = 1 + max(each.depth for each in nodes)
    return node


def _shared_sizes(
    operands: Sequence[Node | Number], labels: Sequence[Labels], label: Hashable, sizes: tuple[int, ...]
) -> tuple[int, ...]:
    """Operands that are cut in different places are all cut in every one of them, as in Dask."""
    cuts = {
        each.sizes
        for each, own in zip(operands, labels)
        if isinstance(each, Node) and each.axis is not None and len(each.sizes) > 1 and own[each.axis] == label
    }
    if len(cuts) < 2:
        return sizes
    if any(0 in each or sum(each) != sum(sizes) for each in cuts):
        raise Declined
    return tuple(common_blockdim(cuts))


def _cut(planner: Planner, operand: Node | Number, labels: Labels, label: Hashable, sizes: tuple[int, ...]) -> Any:
    """The operand in those sizes along the label, or whole if it has no such axis or is broadcast along it."""
    if not isinstance(operand, Node):
        return operand
    if len(labels) != operand.rank or labels.count(label) > 1:
        raise Declined
    axis = labels.index(label) if label in labels else None
    if axis is not None and operand.shape[axis] != sum(sizes):
        if operand.shape[axis] != 1:
            raise Declined
        axis = None
    if operand.axis == axis and (axis is None or operand.sizes == sizes):
        return operand
    if len(operand.sizes) > 1 and (operand.axis != axis or operand.is_sparse):
        raise Declined
    array = planner.array(operand)
    return planner.leaf(array if axis is None else array.rechunk({axis: sizes}), axis)


def _trial(form: str, operands: list[Any]) -> Any:
    names = {f"a{number}": operand for number, operand in enumerate(operands)}
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            example = eval(form.format(*names), namespace(form) | names)
    except Exception:  # Dask raises its own error
        raise Declined from None
    example = np.asarray(example) if isinstance(example, np.generic) else example
    if not is_chunk(example) or getattr(example, "format", "csr") not in ("csr", "csc", "coo"):
        raise Declined
    return example
