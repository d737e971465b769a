"""Rules for the gradients of losses that PyTorch decomposes into a scatter."""

from __future__ import annotations

from plait.torch_backend.rules import rule
from plait.torch_backend.terms import Size, Term, Unsupported, cast

_MEAN = 1  # ATen's code for the reduction


@rule("nll_loss_backward")
def class_gradient(
    result: Term,
    grad: Term,
    scores: Term,
    target: Term,
    weight: Term | None,
    reduction: int,
    ignored: Size,
    total: Term,
) -> str:
    """A comparison with each class fuses with the gradient of the softmax. The forward pass has checked the targets."""
    if scores.rank != 2:
        raise Unsupported("it has no batch axis")
    scale = f"{grad} / {total}" if reduction == _MEAN else f"{grad}[:, None]" if grad.rank else grad.text
    scale += "" if weight is None else f" * {weight}"
    classes = f"np.arange({scores.shape[1]})"
    is_chosen = f"({target}[:, None] == {classes}) & ({classes} != {ignored})"
    return f"np.where({is_chosen}, -({scale}), {cast(0, result.dtype)})"
