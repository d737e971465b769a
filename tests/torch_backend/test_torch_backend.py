"""Whole programs through `torch.compile`: memory, side effects, training, compiles and threads."""

import copy
import logging
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pytest
from torch_oracle import assert_same, backend, check, compiled, random, torch

from plait.runtime import memory_statistics
from plait.torch_backend import cache_info

nn, F = torch.nn, torch.nn.functional


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.widen = nn.Linear(width, 3 * width), nn.Linear(width, 2 * width)
        self.narrow = nn.Linear(2 * width, width)

    def forward(self, x):
        query, key, value = self.project(self.first_norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.narrow(F.gelu(self.widen(self.second_norm(x))))


def transformer(layers, width):
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(50, width), *(Block(width) for _ in range(layers)), nn.Linear(width, 50))


def test_the_back_end_is_registered_by_name():
    [entry] = entry_points(group="torch_dynamo_backends", name="plait")
    assert entry.load() is backend


@torch.no_grad()
def test_layers_compile_once_and_sizes_change_freely():
    model, before = transformer(3, 24), cache_info().compiles
    fast = compiled(model, dynamic=True)
    for size in [(5, 7), (2, 2), (3, 4), (4, 3), (9, 130)]:
        tokens = torch.randint(50, size)
        assert_same(fast(tokens), model(tokens))
        # The embedding, a block's attention residual and three products, and the last two products.
        assert cache_info().compiles - before == 7


def test_a_transformers_gradients_match_eager():
    models = [transformer(2, 16), transformer(2, 16)]

    def loss(model, tokens):
        return F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    tokens = torch.randint(50, (3, 9))
    losses = [compiled(loss, strict=False)(models[0], tokens), loss(models[1], tokens)]
    forward = sum(cache_info())
    for each in losses:
        each.backward()
    assert sum(cache_info()) > forward
    assert_same(*losses)
    for mine, theirs in zip(*(model.parameters() for model in models)):
        torch.testing.assert_close(mine.grad, theirs.grad, rtol=1e-4, atol=1e-6)


def test_gradients_that_are_lazily_zero_or_negated():
    x, fast = random(1).requires_grad_(), compiled(lambda x: x.sin() * 2)
    negated = torch.tensor([3j]).conj().imag
    assert negated.is_neg()
    assert_same(torch.autograd.grad(fast(x), x, negated)[0], -6 * x.detach().cos())
    assert torch.autograd.grad(fast(x).sgn(), x)[0] == 0


def test_batch_norm_trains_and_updates_its_statistics():
    theirs = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    mine, x = copy.deepcopy(theirs), random(3, 2, 7, 7)
    for model in (compiled(mine), theirs):
        model(x).square().mean().backward()
    assert_same(mine.state_dict(), theirs.state_dict())
    assert_same(*([each.grad for each in model.parameters()] for model in (mine, theirs)))


def test_results_have_eager_strides_and_views_alias():
    def views(x):
        y = x.exp()
        return y, y[1:], x[0], x.permute(0, 3, 1, 2) + 1, y.clone()

    x = random(3, 4, 5, 6).contiguous(memory_format=torch.channels_last)
    y, part, row, _, twin = got = compiled(views)(x)
    assert_same(got, views(x))
    assert part.data_ptr() == y[1].data_ptr() and row.data_ptr() == x.data_ptr() and twin.data_ptr() != y.data_ptr()


def test_tensors_can_still_be_resized():
    x = random(5)
    for tensor in (compiled(lambda x: x * 2)(x), x):
        assert tensor.resize_(1000).shape == (1000,)


def test_writes_to_arguments():
    def update(x, y):
        before = x * 2
        x[1:, 2] += y[1:]
        x.mul_(3)
        y[0] = 5
        return before + x

    check(update, random(4, 5), random(4))


def test_arguments_that_overlap():
    def update(x, y):
        x.add_(1)
        return x * y

    mine, theirs = random(9), random(9)
    assert_same(compiled(update, strict=False)(mine[1:], mine[:-1]), update(theirs[1:], theirs[:-1]))
    assert_same(mine, theirs)


def test_random_numbers_are_pytorchs():
    def noisy(x):
        return F.dropout(x.tanh(), 0.5) * 2 + torch.rand_like(x) * torch.randn(7)

    results = []
    for function in (compiled(noisy, strict=False), noisy):
        torch.manual_seed(3)
        results.append([function(random(6, 7)) for _ in range(2)])
    assert_same(*results)


def test_other_operations_and_dtypes_stay_with_pytorch(caplog):
    def mixed(x):
        return (x * 2).sort().values.tanh(), (x.bfloat16().softmax(-1) + 1).float() * 2, x[x > 0] * 2

    with caplog.at_level(logging.INFO, "plait"):
        check(mixed, random(4, 6), strict=False)
    assert "aten._softmax.default stays with PyTorch: it has a tensor of torch.bfloat16" in caplog.text
    with pytest.raises(Exception, match=r"aten\.sort\.\w+ would stay with PyTorch"):
        compiled(mixed)(random(4, 6))


def test_inference_mode_and_numpys_error_state():
    with torch.inference_mode(), np.errstate(all="raise"):
        check(lambda x: F.layer_norm(x, (6,)).log(), random(4, 6), strict=False)
    with torch.inference_mode():
        check(lambda x: F.layer_norm(x, (6,)).softmax(0), random(4, 6))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="options are 'strict' and 'products', not 'fast'"):
        torch.compile(lambda x: x + 1, backend=backend, options={"fast": True})(random(3))


@pytest.mark.parametrize(("products", "left_to_pytorch"), [(True, 1), (False, 4)])
def test_matrix_products(products, left_to_pytorch, caplog):
    def layers(x, weight, bias):
        batch = x.view(2, 5, 7)
        dropped = torch.addmm(bias / 0, x, weight.T, beta=0, alpha=2)
        return F.linear(x, weight, bias).relu(), dropped, (batch @ batch.mT).softmax(-1), x.T @ x

    args = random(10, 7), random(9, 7), random(9)
    torch.compiler.reset()
    with caplog.at_level(logging.INFO, "plait"):
        assert_same(torch.compile(layers, backend=backend, options={"products": products})(*args), layers(*args))
    assert caplog.text.count("stays with PyTorch") == left_to_pytorch


def test_masked_attention_and_its_gradients_never_store_the_scores(caplog):
    def attend(x, mask):
        return F.scaled_dot_product_attention(*x.permute(2, 0, 3, 1, 4), attn_mask=mask)

    x, mask = random(2, 300, 3, 12, 8).requires_grad_(), random(2, 1, 300, 300) > 0
    mask[0, 0, 7] = False
    held = memory_statistics(reset_peak=True).live_bytes
    with caplog.at_level(logging.INFO, "plait"):
        results = [each(x, mask) for each in (compiled(attend), attend)]
    assert "for_cpu.default stays" not in caplog.text
    if torch.get_num_threads() <= 4:  # each thread has a block of rows
        assert memory_statistics().peak_bytes - held < 2 * 12 * 300 * 300 * 4 / 2
    assert_same(*results)
    assert_same(*(torch.autograd.grad(each.sin().sum(), x) for each in results))


def test_only_a_temporary_with_no_other_reader_is_overwritten(caplog):
    def layers(x, weight):
        spent, kept, viewed = (F.conv2d(x, weight * scale) for scale in (1, 2, 3))
        return spent.relu().flatten(1).tanh(), kept.relu(), kept.sort().values, viewed.exp(), viewed[0], x.neg()

    with caplog.at_level(logging.DEBUG, "plait"):
        check(layers, random(2, 3, 6, 6), random(4, 3, 2, 2) / 9, strict=False)
    assert caplog.text.count("x0[...] =") == 1


THREADS = """
import os, numpy, plait, torch
from plait.runtime import memory_statistics
from plait.torch_backend import backend

def started(function, x):
    before = set(os.listdir("/proc/self/task"))
    result = function(x)
    return len(set(os.listdir("/proc/self/task")) - before), result

torch.set_num_threads(1)
plait.set_num_threads(5)
x, fast = torch.ones(2000, 2000), torch.compile(lambda x: (x.exp() * 2).sum(0), backend=backend, options={"strict": 1})
fast(x)
print(started(fast, x)[0])
torch.set_num_threads(3)
count, total = started(fast, x)
print(count, started(torch.exp, x)[0], started(plait.jit(lambda x: numpy.exp(x) * 2), x.numpy())[0])
torch.testing.assert_close(total, torch.full((2000,), 4000 * numpy.e))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_kernels_share_pytorchs_threads_and_jit_keeps_its_own():
    output = subprocess.run([sys.executable, "-c", THREADS], capture_output=True, text=True, check=True).stdout
    alone, by_the_kernel, by_pytorch, by_jit = map(int, output.split())
    assert (alone, by_the_kernel, by_pytorch, by_jit) == (0, 2, 0, 4)
