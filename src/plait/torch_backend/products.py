"""Rules for matrix products and attention."""

from __future__ import annotations

from collections.abc import Sequence

from plait.library.arguments import SMALL_EXTENT
from plait.torch_backend.rules import rule
from plait.torch_backend.terms import Operand, Term, Unsupported, cast

_NARROWEST_HEAD = 8  # shorter sums are unrolled instead of blocked, and the scores might then be stored whole


@rule("mm.default bmm.default")
def product(result: Term, left: Term, right: Term) -> str:
    if not left.dtype == right.dtype == result.dtype or not result.dtype.is_floating_point:
        raise Unsupported("it is not a product in one floating dtype")
    return f"{left} @ {right}"


@rule("addmm.default baddbmm.default")
def add_product(result: Term, bias: Term, left: Term, right: Term, *, beta: Operand, alpha: Operand) -> str:
    """A factor of zero drops its term, NaN and all."""
    if alpha == 0 or bias.dtype != result.dtype:
        raise Unsupported("it drops the product, or adds another dtype")
    parts = [(alpha, f"({product(result, left, right)})"), (beta, bias.text)]
    return " + ".join(
        text if factor == 1 else f"{cast(factor, result.dtype)} * {text}" for factor, text in parts if factor != 0
    )


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    results: Sequence[Term], query: Term, key: Term, value: Term, dropout: float, is_causal: bool, *,
    attn_mask: Term | None, scale: float | None,
) -> dict[str, str]:  # fmt: skip
    """The weighted values, and the logarithm of each row's total for the backward pass. A row all masked gives 0."""
    width, dtype = query.shape[-1], query.dtype
    if is_causal or dropout:
        raise Unsupported("PyTorch's kernel skips the blocks that a causal mask hides")
    if not isinstance(width, int) or width < _NARROWEST_HEAD or key.shape[:2] != query.shape[:2]:
        raise Unsupported("its heads are narrow, of symbolic width or grouped")
    if query.shape[:2] != (1, 1) and all(isinstance(each, int) and each <= SMALL_EXTENT for each in query.shape[:2]):
        raise Unsupported("plait would unroll so few heads and sequences, which is slower")
    mask = "" if attn_mask is None else f" + {attn_mask}"
    return {
        "scores": f"({query} @ {key}.mT) * {cast(width**-0.5 if scale is None else scale, dtype)}{mask}",
        "largest": "np.max($scores, axis=3, keepdims=True)",
        "shift": f"np.where($largest == -np.inf, {cast(0, dtype)}, $largest)",
        "weights": "np.exp($scores - $shift)",
        "sums": "np.sum($weights, axis=3, keepdims=True)",
        "total": f"np.where($sums == 0, {cast(1, dtype)}, $sums)",
        "weighted": f"($weights @ {value}) * (1 / $total)",
        "logarithm": "($shift + np.log($total))[..., 0]",
    }
