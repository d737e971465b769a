"""Rules for views, joins, gathers and new tensors. Sizes come from the result, where PyTorch has worked them out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from plait.torch_backend.rules import rule
from plait.torch_backend.terms import DTYPES, Operand, Size, Term, Unsupported, axis_of, cast, listed

_END = 2**62  # PyTorch spells an open slice with the largest integer


def _along(tensor: Term, dim: Size, key: object) -> str:
    return f"{tensor}[{':, ' * axis_of(tensor, dim)}{key}]"


@rule("alias detach prims::view_of")
def alias(result: Term, tensor: Term) -> str:
    return tensor.text


@rule("view.default _unsafe_view")
def reshape(result: Term, tensor: Term, shape: object) -> str:
    return f"{tensor}.reshape({listed(result.shape)})"


@rule("unsqueeze")
def unsqueeze(result: Term, tensor: Term, dim: Size) -> str:
    return f"np.expand_dims({tensor}, {axis_of(result, dim)})"


@rule("squeeze prims::squeeze")
def squeeze(result: Term, tensor: Term, dims: Sequence[Size] | Size | None = None) -> str:
    named = range(tensor.rank) if dims is None else [dims] if isinstance(dims, int | str) else dims
    axes = tuple(axis for axis in (axis_of(tensor, dim) for dim in named) if tensor.shape[axis] == 1)
    if tensor.rank - len(axes) != result.rank:
        raise Unsupported("it removes an axis of symbolic size")
    return f"np.squeeze({tensor}, {axes})"


@rule("permute prims::transpose")
def permute(result: Term, tensor: Term, dims: Sequence[Size]) -> str:
    return f"np.transpose({tensor}, {tuple(axis_of(tensor, dim) for dim in dims)})"


@rule("transpose.int t")
def transpose(result: Term, tensor: Term, first: Size = 0, second: Size = -1) -> str:
    return f"np.swapaxes({tensor}, {axis_of(tensor, first)}, {axis_of(tensor, second)})"


@rule("expand")
def expand(result: Term, tensor: Term, shape: object, *, implicit: bool) -> str:
    return f"np.broadcast_to({tensor}, {listed(result.shape)})"


@rule("prims::broadcast_in_dim")
def broadcast_in_axes(result: Term, tensor: Term, shape: object, axes: Sequence[int]) -> str:
    new = tuple(axis for axis in range(result.rank) if axis not in axes)
    return f"np.broadcast_to(np.expand_dims({tensor}, {new}), {listed(result.shape)})"


def _slice(start: Size | None, stop: Size | None, step: Size) -> str:
    is_open = stop is None or (isinstance(stop, int) and stop > _END)
    return f"{start or ''}:{'' if is_open else stop}{'' if step == 1 else f':{step}'}"


@rule("slice.Tensor")
def slice_along(result: Term, tensor: Term, dim: Size, start: Size | None, stop: Size | None, step: Size) -> str:
    return f"shaped({_along(tensor, dim, _slice(start, stop, step))}, {listed(result.shape)})"


@rule("select.int")
def select(result: Term, tensor: Term, dim: Size, position: Size) -> str:
    return _along(tensor, dim, position)


@rule("split.Tensor split_with_sizes unsafe_split.Tensor")
def split(results: Sequence[Term], tensor: Term, sizes: object, dim: Size) -> list[str]:
    pieces: list[str] = []
    start: Size = 0
    for piece in results:
        extent = piece.shape[axis_of(tensor, dim)]
        stop = start + extent if isinstance(start, int) and isinstance(extent, int) else f"({start} + {extent})"
        pieces.append(slice_along(piece, tensor, dim, start, stop, 1))
        start = stop
    return pieces


@rule("unbind.int")
def unbind(results: Sequence[Term], tensor: Term, dim: Size) -> list[str]:
    return [select(piece, tensor, dim, position) for position, piece in enumerate(results)]


@rule("flip")
def flip(result: Term, tensor: Term, dims: Sequence[Size]) -> str:
    return f"np.flip({tensor}, {tuple(axis_of(tensor, dim) for dim in dims)})"


@rule("repeat")
def repeat(result: Term, tensor: Term, counts: Sequence[Size]) -> str:
    return f"np.tile({tensor}, {listed(counts)})"


@rule("cat")
def concatenate(result: Term, tensors: Sequence[Term], dim: Size) -> str:
    """An empty vector joins tensors of any rank."""
    pieces = [cast(tensor, result.dtype) for tensor in tensors if tensor.shape != (0,)]
    return f"np.concatenate({listed(pieces)}, {axis_of(result, dim)})"


@rule("constant_pad_nd")
def pad(result: Term, tensor: Term, widths: Sequence[Size], value: Operand) -> str:
    if not widths or not all(isinstance(width, int) and width >= 0 for width in widths):
        raise Unsupported("it pads by a width that is negative or symbolic")
    pairs = [(0, 0)] * (tensor.rank - len(widths) // 2) + [*zip(widths[::2], widths[1::2])][::-1]
    return f"np.pad({tensor}, {tuple(pairs)}, constant_values={cast(value, result.dtype)})"


@rule("copy.default")
def copy(result: Term, target: Term, source: Operand, non_blocking: bool) -> str:
    return f"np.broadcast_to({cast(source, result.dtype)}, {listed(result.shape)}).copy()"


@rule("slice_scatter")
def replace_slice(
    result: Term, tensor: Term, source: Term, dim: Size, start: Size | None, stop: Size | None, step: Size
) -> str:
    if step != 1:
        raise Unsupported("it replaces a slice with a step")
    rest = _along(tensor, dim, _slice(start, None, 1))
    before = _along(tensor, dim, _slice(None, start or 0, 1))
    after = _along(Term(rest, tensor.dtype, tensor.shape), dim, f"{source.shape[axis_of(source, dim)]}:")
    return f"shaped(np.concatenate(({before}, {cast(source, result.dtype)}, {after}), {dim}), {listed(result.shape)})"


@rule("select_scatter")
def replace_position(result: Term, tensor: Term, source: Term, dim: Size, position: Size) -> str:
    piece = Term("", source.dtype, (*source.shape[: axis_of(tensor, dim)], 1, *source.shape[axis_of(tensor, dim) :]))
    widened = Term(unsqueeze(piece, source, dim), piece.dtype, piece.shape)
    return replace_slice(result, tensor, widened, dim, position, None, 1)


def _from_the_start(positions: Term) -> str:
    """Only a subscript may count from the end."""
    if positions.dtype not in (torch.int32, torch.int64):
        raise Unsupported(f"it has indices of {positions.dtype}")
    return f"provided({positions}, {positions} >= 0)"


@rule("embedding")
def embedding(result: Term, table: Term, positions: Term, *for_the_gradient: object) -> str:
    return f"np.take({table}, {_from_the_start(positions)}, 0)"


@rule("index_select")
def index_select(result: Term, tensor: Term, dim: Size, positions: Term) -> str:
    return f"np.take({tensor}, {_from_the_start(positions)}.reshape(-1), {axis_of(tensor, dim)})"


@rule("gather")
def gather(result: Term, tensor: Term, dim: Size, positions: Term, *, sparse_grad: bool) -> str:
    """Along the other axes the indices may be shorter than the tensor."""
    axis = axis_of(tensor, dim)
    if positions.rank != tensor.rank:
        raise Unsupported("its indices have another rank")
    corner = ", ".join(":" if number == axis else f":{extent}" for number, extent in enumerate(positions.shape))
    shape = [tensor.shape[axis] if number == axis else extent for number, extent in enumerate(positions.shape)]
    return f"np.take_along_axis(shaped({tensor}[{corner}], {listed(shape)}), {_from_the_start(positions)}, {axis})"


@rule("index.Tensor _unsafe_index.Tensor")
def subscript(result: Term, tensor: Term, keys: Sequence[Term | None]) -> str:
    if any(key is not None and key.dtype not in (torch.int32, torch.int64) for key in keys):
        raise Unsupported("it selects by a mask")
    return f"{tensor}[{', '.join(':' if key is None else key.text for key in keys)}]"


def _filled(result: Term, value: Operand) -> str:
    return f"np.full({listed(result.shape)}, {cast(value, result.dtype)})"


def _constant(value: int, result: Term, *shape: object, **placement: Any) -> str:
    return _filled(result, value)


rule("zeros zeros_like new_zeros zero")(functools.partial(_constant, 0))
rule("ones ones_like new_ones")(functools.partial(_constant, 1))


@rule("full full_like new_full scalar_tensor fill")
def full(result: Term, *shape_and_value: Any, **placement: Any) -> str:
    return _filled(result, shape_and_value[-1])


@rule("eye")
def identity(result: Term, *shape: Size, **placement: Any) -> str:
    rows, columns = result.shape
    return cast(Term(f"(np.arange({rows})[:, None] == np.arange({columns}))", torch.bool, result.shape), result.dtype)


@rule("arange")
def arange(result: Term, *ends: Size | float, **placement: Any) -> str:
    start, step = ends[0] if ends[1:] else 0, ends[2] if ends[2:] else 1
    wide = torch.float64 if result.dtype.is_floating_point else torch.int64
    if wide == torch.int64 and any(isinstance(end, float) for end in ends):
        raise Unsupported("it counts integers between floats")
    text = f"np.arange({result.shape[0]}, dtype={DTYPES[torch.int64]})"
    if (start, step) != (0, 1) or wide != torch.int64:
        text = f"({cast(start, wide)} + {cast(step, wide)} * {text})"
    return cast(Term(text, wide, result.shape), result.dtype)
