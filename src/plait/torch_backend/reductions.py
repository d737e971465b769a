"""Rules for reductions and scans."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from plait.torch_backend.rules import rule
from plait.torch_backend.terms import DTYPES, Size, Term, Unsupported, axis_of, cast

Dims = Sequence[Size] | Size | None


def _over(tensor: Term, dims: Dims, keepdim: bool) -> str:
    """NumPy's options for a reduction. In PyTorch an empty list of axes means all of them."""
    named = [dims] if isinstance(dims, int | str) else dims or range(tensor.rank)
    return f"axis={tuple(sorted(axis_of(tensor, dim) for dim in named))}, keepdims={keepdim}"


def _accumulate(
    name: str, result: Term, tensor: Term, dims: Dims = None, keepdim: bool = False, *, dtype: object = None
) -> str:
    return f"np.{name}({cast(tensor, result.dtype)}, {_over(tensor, dims, keepdim)}, dtype={DTYPES[result.dtype]})"


def _extreme(name: str, result: Term, tensor: Term, dims: Dims = None, keepdim: bool = False) -> str:
    return f"np.{name}({tensor}, {_over(tensor, dims, keepdim)})"


def _position(name: str, result: Term, tensor: Term, dim: Size | None, keepdim: bool) -> str:
    return f"np.arg{name}({tensor}, axis={None if dim is None else axis_of(tensor, dim)}, keepdims={keepdim})"


def _extreme_and_position(name: str, results: Sequence[Term], tensor: Term, dim: Size, keepdim: bool) -> list[str]:
    return [write(name, results[0], tensor, dim, keepdim) for write in (_extreme, _position)]


def _quantifier(name: str, result: Term, tensor: Term, dims: Dims = None, keepdim: bool = False) -> str:
    if dims == []:
        raise Unsupported("it reduces over no axes")
    return cast(Term(_extreme(name, result, tensor, dims, keepdim), torch.bool, result.shape), result.dtype)


def _scan(name: str, result: Term, tensor: Term, dim: Size, *, dtype: object = None) -> str:
    """PyTorch carries the running value in 64 bits."""
    wide = torch.float64 if result.dtype.is_floating_point else torch.int64
    scan = f"np.{name}({cast(tensor, result.dtype)}, axis={axis_of(tensor, dim)}, dtype={DTYPES[wide]})"
    return cast(Term(scan, wide, result.shape), result.dtype)


for _name in ("sum", "prod", "mean"):
    rule(_name)(functools.partial(_accumulate, _name))
for _name in ("max", "min"):
    rule(f"a{_name} {_name}.default")(functools.partial(_extreme, _name))
    rule(f"arg{_name}")(functools.partial(_position, _name))
    rule(f"{_name}.dim")(functools.partial(_extreme_and_position, _name))
for _name in ("any", "all"):
    rule(_name)(functools.partial(_quantifier, _name))
for _name in ("cumsum", "cumprod"):
    rule(_name)(functools.partial(_scan, _name))


@rule("var.correction")
def variance(result: Term, tensor: Term, dims: Dims, *, correction: float | None, keepdim: bool) -> str:
    spent = cast(1 if correction is None else correction, torch.float64)
    return f"np.var({tensor}, {_over(tensor, dims, keepdim)}, ddof={spent})"


@rule("var_mean.correction")
def variance_and_mean(
    results: Sequence[Term], tensor: Term, dims: Dims, *, correction: float | None, keepdim: bool
) -> list[str]:
    spread = variance(results[0], tensor, dims, correction=correction, keepdim=keepdim)
    return [spread, _accumulate("mean", results[1], tensor, dims, keepdim)]
