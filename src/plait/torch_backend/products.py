"""Rules for matrix products."""

from __future__ import annotations

from plait.torch_backend.rules import rule
from plait.torch_backend.terms import Operand, Term, Unsupported, cast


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
