"""Divides a functional graph into partitions, each of which becomes one kernel, and what stays with PyTorch.

A partition grows until the next matrix product, or until an operation that stays with PyTorch needs one of its results.
Repeated layers are therefore cut alike. A view belongs to no partition: each kernel that reads through it repeats it,
and PyTorch makes the views that anything else needs, so they alias as they did.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from plait.torch_backend.terms import Unsupported, size
from plait.torch_backend.translation import NAME, Translation, Translator, tensor_arguments

_MOST_OPERATIONS = 100  # in a partition, as some passes take time that grows faster than the program
_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)  # the second hides that it is a view
_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_PRODUCTS = (_ATTENTION, *(getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm")))
_FRESH = (*_PRODUCTS, torch.ops.aten.convolution.default)
_ELEMENTWISE = (operator.getitem, torch.ops.aten._native_batch_norm_legit_no_training.default)

Partition = list[Node]
Origin = tuple[Node, int | None]  # an integer input of the graph, or a tensor input and one of its axes


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and (node.target.is_view or node.target in _RESHAPES)


def layout_source(tensor: torch.Tensor) -> tuple[list[Any], list[Any]]:
    return [size(extent) for extent in tensor.shape], [size(stride) for stride in tensor.stride()]


def _fills_storage(tensor: torch.Tensor) -> bool:
    """Judged by the sizes that were traced. A functional write to a view keeps that view's whole storage."""
    numbers = (tensor.untyped_storage().nbytes(), tensor.storage_offset(), *tensor.shape)
    stored, offset, *extents = (each.node.hint if isinstance(each, torch.SymInt) else each for each in numbers)
    return None not in extents and stored == math.prod(extents) * tensor.element_size() and offset == 0


def _is_elementwise(node: Node) -> bool:
    return node.target in _ELEMENTWISE or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _is_reshaped(view: Node, base: Node) -> bool:
    return view is base or (view.target in _RESHAPES and _is_reshaped(view.all_input_nodes[0], base))


def _is_row_major(tensor: torch.Tensor) -> bool:
    steps = [(tensor.stride(axis), math.prod(tensor.shape[axis + 1 :])) for axis in range(tensor.dim())]
    return all(statically_known_true(stride == dense) for stride, dense in steps)


def _same_memory_layout(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.dtype != second.dtype or not (_fills_storage(first) and _fills_storage(second)):
        return False
    if layout_source(first) == layout_source(second):
        return True
    return statically_known_true(first.numel() == second.numel()) and all(map(_is_row_major, (first, second)))


def _origins(graph: Graph) -> dict[str, Origin]:
    origins: dict[str, Origin] = {}
    for node in graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        is_dense = isinstance(value, torch.Tensor) and not value.is_nested
        for axis, number in enumerate(value.shape) if is_dense else [(None, value)]:
            if isinstance(number, torch.SymInt) and number.node.expr.is_Symbol:
                origins.setdefault(number.node.expr.name, (node, axis))
    return origins


class Division:
    def __init__(self, graph: Graph, *, products: bool) -> None:
        self.graph, self.origins = graph, _origins(graph)
        self.translations: dict[Node, Translation | None] = {}  # None picks one result of a translated operation
        self.refusals: dict[Node, str] = {}
        translator = Translator()
        for node in graph.nodes:
            if node.target is operator.getitem and node.all_input_nodes[0] in self.translations:
                self.translations[node] = None
            elif node.target in _PRODUCTS and not products:
                self.refusals[node] = "the option `products` is off"
            elif node.op == "call_function":
                try:
                    self.translations[node] = self._checked(node, translator.translate(node))
                except Unsupported as refusal:
                    self.refusals[node] = str(refusal)
        self._leave_shared_storage()

    def _checked(self, node: Node, translation: Translation) -> Translation:
        results = [each for each in tree_leaves(node.meta["val"]) if each is not None]
        if not isinstance(node.meta["val"], torch.Tensor) and any(
            user.target is not operator.getitem for user in node.users
        ):
            raise Unsupported("its results are used as a list")
        factors = {self.base(each) for each in node.args[-2:] if isinstance(each, Node)}
        if node.target in _PRODUCTS and results[0].dim() == 2 and len(factors) == 1:
            raise Unsupported("plait would give x.T @ x to NumPy's BLAS, whose threads spin against PyTorch's")
        arguments = tensor_arguments(node)
        shapes = [[size(extent) for extent in each.meta["val"].shape] for each in arguments.values()]
        numbers = [value for each in node.all_input_nodes if isinstance(value := each.meta["val"], torch.SymInt)]
        mentioned = NAME.findall(str([shapes, [*map(size, numbers)], [*map(layout_source, results)]]))
        if not {*mentioned, *translation.free_names} <= {*self.origins, *arguments, ""}:
            raise Unsupported("it depends on a size that is not among the graph's inputs")
        return translation

    def _leave_shared_storage(self) -> None:
        """A kernel stores only a result's elements, while PyTorch's `as_strided` may read the storage around them."""
        for node in reversed(list(self.translations)):
            value = node.meta["val"]
            if not isinstance(value, torch.Tensor) or self.translations[node] is None or is_view(node):
                continue
            if not _fills_storage(value) and not all(user in self.translations for user in self.users(node)):
                del self.translations[node]
                self.refusals[node] = "PyTorch may read the storage around its result"

    def users(self, node: Node) -> Iterator[Node]:
        """Those that read the node's elements, directly or through translated views."""
        for user in node.users:
            if user not in self.translations:
                yield user
            elif is_view(user):
                yield from self.users(user)
            elif node in self.reads(user):
                yield user

    def reads(self, node: Node) -> list[Node]:
        """The tensors whose elements a translated node reads. `ones_like` reads none."""
        translation = self.translations[node]
        if translation is None:
            return node.all_input_nodes
        return [each for name, each in tensor_arguments(node).items() if name in translation.free_names]

    def base(self, node: Node) -> Node:
        while node in self.translations and is_view(node):
            node = node.all_input_nodes[0]
        return node

    def spent_input(self, partition: Partition, output: Node) -> Node | None:
        """A temporary that an elementwise partition can overwrite with its only output.

        The activation after a convolution then needs no fresh pages, which cost more than its arithmetic.
        """
        if not all(map(_is_elementwise, partition)):
            return None
        read = [each for node in partition for each in self.reads(node)]
        for base in dict.fromkeys(map(self.base, read)):
            is_fresh = base.target in _FRESH or self.translations.get(base) is not None
            if base in partition or not is_fresh or any(user not in partition for user in self.users(base)):
                continue
            in_order = all(_is_reshaped(each, base) for each in read if self.base(each) is base)
            if in_order and _same_memory_layout(base.meta["val"], output.meta["val"]):
                return base
        return None

    def steps(self) -> Iterator[Node | Partition]:
        """Partitions and the other nodes, in an order in which they can run. Translated views are left out."""
        waiting: dict[Node, None] = {}
        for node in self.graph.nodes:
            if node not in self.translations:
                may_write = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
                if may_write or any(self.base(each) in waiting for each in node.all_input_nodes):
                    yield from self._connected(waiting)
                    waiting = {}
                yield node
            elif not is_view(node) and self.translations[node] is not None:
                # Attention stands alone, so that nothing can stop its scores from staying in a block of rows.
                has_attention = any(each.target is _ATTENTION for each in waiting)
                if len(waiting) >= _MOST_OPERATIONS or node.target in _PRODUCTS or has_attention:
                    yield from self._connected(waiting)
                    waiting = {}
                waiting[node] = None
                if not isinstance(node.meta["val"], torch.Tensor):
                    waiting.update(dict.fromkeys(node.users))

    def _connected(self, nodes: dict[Node, None]) -> Iterator[Node | Partition]:
        """Work that shares no intermediate result is kept apart, so that equal pieces of it compile once."""
        leaders = {node: node for node in nodes}

        def leader(node: Node) -> Node:
            while leaders[node] is not node:
                node = leaders[node]
            return node

        for node in nodes:
            for base in map(self.base, self.reads(node)):
                if base in nodes:
                    leaders[leader(base)] = leader(node)
        partitions: dict[Node, Partition] = {}
        for node in nodes:
            partitions.setdefault(leader(node), []).append(node)
        yield from partitions.values()
