"""Rebuilds a graph with one call for each partition."""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen
from torch.utils._pytree import tree_leaves

from plait.driver.state import CompileError
from plait.torch_backend.kernels import launcher
from plait.torch_backend.partitions import Division, Partition, is_view
from plait.torch_backend.sources import write_source

_log = logging.getLogger(__package__)

# These count as compiled, as BLAS does under `jit`.
_LIBRARY_CALLS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "convolution", "_scaled_dot_product")


def lower(module: GraphModule, *, strict: bool = False, products: bool = True) -> Callable[[list[Any]], Any]:
    """The result empties the list of its arguments, so that saved activations are freed as they are used."""
    division = Division(module.graph, products=products)
    for node, reason in division.refusals.items():
        _report(node, reason, strict=strict)
    builder = _Builder(division, strict)
    for step in division.steps():
        if isinstance(step, Node):
            builder.value(step)
        else:
            builder.add_partition(step)
    builder.graph.set_codegen(_BoxedCodeGen())
    forward = GraphModule(module, builder.graph).forward

    def run(args: list[Any]) -> Any:
        torch.get_num_threads()  # the first call on a thread passes the setting on to OpenMP
        return forward(args)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _report(node: Node, reason: str, *, strict: bool) -> None:
    computes = any(isinstance(each, torch.Tensor) for each in tree_leaves(node.meta.get("val")))
    if computes and node.target is not operator.getitem and not is_view(node):
        is_library_call = isinstance(node.target, OpOverload) and node.target.__name__.startswith(_LIBRARY_CALLS)
        if strict and not is_library_call:
            raise CompileError(f"{node.target} would stay with PyTorch: {reason}\n{node.stack_trace or ''}".rstrip())
        _log.info("%s stays with PyTorch: %s", node.target, reason)


def _has_axes(partition: Partition, division: Division) -> bool:
    tensors = tree_leaves([each.meta["val"] for node in partition for each in (node, *division.reads(node))])
    return any(tensor is not None and tensor.dim() for tensor in tensors)


class _Builder:
    def __init__(self, division: Division, strict: bool) -> None:
        self.division, self.strict, self.graph = division, strict, Graph()
        self.values: dict[Node, Node] = {}
        self.sizes: dict[str, Node] = {}

    def value(self, node: Node) -> Node:
        """The node in the new graph. A view is made when it is first needed."""
        if node not in self.values:
            self.values[node] = self.graph.node_copy(node, self.value)
        return self.values[node]

    def size(self, symbol: str) -> Node:
        if symbol not in self.sizes:
            node, axis = self.division.origins[symbol]
            origin = self.value(node)
            self.sizes[symbol] = origin if axis is None else self.graph.call_method("size", (origin, axis))
        return self.sizes[symbol]

    def add_partition(self, partition: Partition) -> None:
        if not _has_axes(partition, self.division):  # PyTorch is quicker over a scalar than a launch is
            for node in partition:
                self.value(node)
            return
        outputs = [node for node in partition if any(user not in partition for user in self.division.users(node))]
        if outputs:
            source = write_source(self.division, partition, outputs)
            args = (*map(self.size, source.symbols), *map(self.value, source.inputs))
            call = self.graph.call_function(launcher(source, strict=self.strict), args)
            for position, node in enumerate(outputs):
                self.values[node] = self.graph.call_function(operator.getitem, (call, position))
