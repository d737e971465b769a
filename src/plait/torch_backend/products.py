"""Matrix products stay with PyTorch's libraries, and this picks the faster of them."""

from __future__ import annotations

import functools

import torch
from torch.fx import Node

_SMALLEST_WEIGHT = 2**17  # elements; below this, MKL's lower cost of a call wins
_FEWEST_PRODUCTS = 2**20


@functools.cache
def _prefers_onednn() -> bool:
    """MKL, which eager PyTorch uses, does not choose its best kernels on AMD's processors."""
    name = str(torch.cpu.get_capabilities().get("cpu_name", ""))
    return name.startswith("AMD") and bool(torch.backends.mkldnn.is_available())  # type: ignore[no-untyped-call]


def is_linear_layer(node: Node) -> bool:
    """Whether `linear` can stand for the node, with a gain: float32 rows times a large matrix of fixed size."""
    if node.target not in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default) or node.kwargs:
        return False
    tensors = [each.meta["val"] for each in node.args if isinstance(each, Node)]
    *bias, _, weight = tensors
    return (
        _prefers_onednn()
        and bool(torch.backends.mkldnn.enabled)
        and all(each.dtype == torch.float32 and each.is_cpu and each.layout == torch.strided for each in tensors)
        and all(isinstance(extent, int) for each in (weight, *bias) for extent in each.shape)
        and all(each.shape == weight.shape[1:] for each in bias)
        and weight.numel() >= _SMALLEST_WEIGHT
    )


def linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """rows @ weight + bias"""
    transposed = weight.t()
    is_dense = rows.is_contiguous() and (transposed.is_contiguous() or weight.is_contiguous())
    if is_dense and rows.shape[0] * weight.numel() >= _FEWEST_PRODUCTS and (bias is None or bias.is_contiguous()):
        result: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, transposed, bias, "none", [], "")
        return result
    return torch.mm(rows, weight) if bias is None else torch.addmm(bias, rows, weight)
