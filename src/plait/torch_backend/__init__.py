"""`torch.compile(model, backend="plait")`.

AOTAutograd hands over functional graphs of ATen operations. Each operation is translated to NumPy source, by a rule or
through PyTorch's own decomposition. Neighbours are joined into kernels, which plait compiles like any other function,
and the rest of the graph stays with PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from plait.torch_backend.kernels import cache_info
from plait.torch_backend.lowering import lower

__all__ = ["backend", "cache_info"]


def backend(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The back end for `torch.compile`. Its modes are Inductor's, and change nothing here.

    With `options={"strict": True}`, an operation that would stay with PyTorch raises `CompileError`, unless it is a
    view, a matrix product, a convolution or attention.
    `{"products": False}` leaves products and attention to PyTorch.
    """
    settings = dict(options or {})
    if unknown := [name for name in settings if name not in ("strict", "products")]:
        raise ValueError(f"plait's options are 'strict' and 'products', not {unknown[0]!r}")

    def compile_graph(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return lower(graph, **settings)

    compiler = aot_autograd(fw_compiler=compile_graph, partition_fn=min_cut_rematerialization_partition)
    compiled: Callable[..., Any] = compiler(module, inputs)
    return compiled
