import subprocess
import sys

import numpy as np
import pytest
from library_tables import agrees, rows

import plait

einops = pytest.importorskip("einops")


@rows("""
    einops.rearrange(cube, "a b c -> c a b"), einops.rearrange(cube, "a (b p) c -> a b 1 (p c)", p=3), -v
    einops.rearrange(a, "h w -> h w"), einops.rearrange(turned, "... c -> (...) c"), -v
    einops.rearrange([v, w], "k n -> n k"), -v
    einops.rearrange(row, "() w -> w"), einops.rearrange(a, "(k h) w -> k h w", k=two)[0], -v
    einops.reduce(cube, "a (b 2) c -> c b", "mean"), einops.reduce(a, "h w -> ", "sum")
    einops.reduce(mask, "h w -> h ()", "any")
    einops.repeat(v, "n -> n k", k=nine), einops.repeat(fortran, "h w -> (2 h) (w 3)"), -v
    einops.repeat(cube, "a ... -> ... 2 a"), -v
""")
def test_result(row):
    agrees(row)


@rows("""
    einops.rearrange(a, "h w -> h"), -v
    einops.rearrange(a, "h w c -> c h w"), -v
    einops.rearrange(a, "h (w p) -> h w p", p=two), -v
    einops.rearrange(a, "h w -> w h", w=nine), -v
    einops.rearrange(a, "h (w -> w"), -v
    einops.repeat(v, "n -> n k"), -v
    einops.reduce(table, "h w -> h", "mean"), -v
""")
def test_error(row):
    agrees(row, raises=True)


def test_pooling_is_one_kernel_for_every_size():
    def pool(images):
        return einops.reduce(images * 2, "b (h 2) (w 2) -> b h w", "max")

    compiled = plait.jit(pool, strict=True)
    for size in (12, 16, 30):
        images = np.arange(5.0 * size * size).reshape(5, size, size)
        np.testing.assert_array_equal(compiled(images), pool(images))
    assert compiled.cache_info().compiles == 1
    assert len(plait.explain(pool, images).kernels) == 1


def test_the_library_imports_nothing_for_what_it_knows_by_name():
    script = "import sys, plait.library; assert not {'einops', 'scipy.special', 'scipy.stats'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
