"""Eager PyTorch is the oracle for values, dtypes, strides and writes to arguments."""

import pytest

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402

from plait.torch_backend import backend  # noqa: E402


def compiled(function, *, strict=True, **options):
    """Under `strict`, neither an operation nor a kernel can fall back to PyTorch unnoticed."""
    torch.compiler.reset()
    return torch.compile(function, backend=backend, options={"strict": strict}, **{"fullgraph": True, **options})


def assert_same(got, want):
    torch.testing.assert_close(got, want, equal_nan=True, rtol=2e-5, atol=2e-5)
    for mine, theirs in zip(tree_leaves(got), tree_leaves(want)):
        if isinstance(mine, torch.Tensor) and mine.numel():
            assert [s for s, n in zip(mine.stride(), mine.shape) if n > 1] == [
                s for s, n in zip(theirs.stride(), theirs.shape) if n > 1
            ]


def check(function, *args, **options):
    mine, theirs = (tree_map_only(torch.Tensor, torch.clone, args) for _ in range(2))
    assert_same(compiled(function, **options)(*mine), function(*theirs))
    assert_same(mine, theirs)


def random(*shape, dtype=torch.float32):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values.to(dtype) if dtype.is_floating_point else (values * 20).long().to(dtype)
