"""Each family of rules against eager PyTorch, where its meaning differs from NumPy's above all."""

import math

import pytest
from torch_oracle import check, compiled, random, torch

F = torch.nn.functional
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, 1.5, -2.5, 100.0, -100.0])


def test_promotion_follows_pytorch():
    def mixed(ints, floats, bytes_, scalar):
        return (
            ints + floats, ints * 2.5, ints / ints, floats * scalar, bytes_ + 200, bytes_ - ints.to(torch.int8),
            torch.sqrt(bytes_), (ints > 0) + (floats > 0), ints + 2**24 == floats * 0 + 2**24, bytes_.sum(),
            torch.where(ints > 0, ints, floats), torch.add(ints, bytes_, alpha=3), floats.to(torch.int32),
        )  # fmt: skip

    check(mixed, random(9, dtype=torch.int64), random(9), random(9, dtype=torch.uint8), torch.tensor(0.3).double())


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_divisions_round_as_in_pytorch(dtype):
    def divisions(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // -3, 7 % b

    check(divisions, torch.tensor([7, -7, 7, -7, 0, 6], dtype=dtype), torch.tensor([2, 2, -2, -2, 5, -3], dtype=dtype))


def test_special_values():
    def pointwise(x):
        y = x.flip(0)
        return (
            x.relu(), x.sign(), x.clamp(-1, 1), x.maximum(y), x.round(), x.sigmoid(), x**0.5, x**3, x**-0.5, x / y,
            x.nan_to_num(), F.softplus(x), x.isnan(), x.masked_fill(y > 0, -math.inf), x.max(), x.argmin(), x.bool(),
        )  # fmt: skip

    check(pointwise, SPECIAL)


def test_reductions():
    def reductions(x):
        return (
            x.sum((0, 2)), x.mean(-1, keepdim=True), x.var(1), x.amax(()), *x.min(1), (x > 0).any(0), x.cumsum(2),
            (x > 0).sum(-1), x.log_softmax(1), x.norm(dim=0),
        )  # fmt: skip

    check(reductions, random(5, 6, 7))


def test_views_joins_and_gathers_with_symbolic_sizes():
    def moved(x, positions):
        first, second = x.split([2, 4], 1)
        return (
            x.permute(2, 0, 1).reshape(-1, 6)[1::2] * 2, torch.cat([second, first], 1), x[:, -1, :-2].T + 1,
            x[positions - 3] + 1, x.gather(0, positions[:, None, None].expand(-1, 2, 3)), F.pad(x, (1, 2), value=7),
            F.embedding(positions, x[:, 0]), x.tril(), torch.arange(2, x.shape[0] * 3, 2) * x.shape[2],
        )  # fmt: skip

    check(moved, random(5, 6, 7), torch.tensor([4, 0, 2, 2]), dynamic=True)


def test_normalisations_and_activations():
    def layers(x, weight):
        return (
            F.gelu(F.layer_norm(x, (8,), weight, -weight)), F.silu(F.group_norm(x, 2)), F.rms_norm(x, (8,), weight),
            F.batch_norm(x, weight[:4], weight[4:] ** 2).softmax(-1),
        )  # fmt: skip

    check(layers, random(3, 4, 8), random(8))


def test_empty_and_scalar_tensors():
    check(lambda empty, scalar: (empty * scalar, empty.sum(0) + scalar, scalar * 2), random(0, 3), torch.tensor(2.0))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, i: F.embedding(i, x) * 2, -1),
        (lambda x, i: x[i] * 2, 5),
        (lambda x, i: x.gather(0, i[:, None]) * 2, -1),
        (lambda x, i: F.cross_entropy(x[:2], i), 7),
        (lambda x, i: 12 // i, 0),
    ],
)
def test_errors_are_pytorchs_own(function, bad):
    x, fast = random(5, 3), compiled(function)
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(x, torch.tensor([1, bad]))
    with pytest.raises(expected.type) as raised:
        fast(x, torch.tensor([1, bad]))
    assert str(raised.value) == str(expected.value)
    torch.testing.assert_close(fast(x, torch.tensor([1, 2])), function(x, torch.tensor([1, 2])))


def test_what_numpy_rejects_and_pytorch_accepts_runs_in_pytorch():
    def powers(base, exponent):
        return base**exponent + torch.ones_like(base.sort().values * 2) * base.shape[0]

    check(powers, torch.tensor([2, 1, -1]), torch.tensor([-1, -2, 3]), strict=False, dynamic=True)


def check_gradients(function, x, *others, **options):
    outcomes = []
    for each in (compiled(function, **options), function):
        leaf, rest = x.clone().requires_grad_(), [other.clone() for other in others]
        loss = each(leaf, *rest)
        outcomes.append((loss, torch.autograd.grad(loss, leaf), rest))
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)


def test_batch_normalisation_trains_with_a_symbolic_batch():
    def normalised(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True).sin().sum()

    check_gradients(normalised, random(5, 3, 4), torch.zeros(3), torch.ones(3), dynamic=True)


def test_gradients_of_classification_losses():
    def losses(x, target, weight):
        each = F.cross_entropy(x, target, weight, reduction="none", ignore_index=2)
        binary = F.binary_cross_entropy_with_logits(x, torch.eye(5, 4)) + F.logsigmoid(F.prelu(x, x[0])).sum()
        return each.sin().sum() + F.nll_loss(x, target, weight) + F.nll_loss(x, target - 100 * (target == 0)) + binary

    check_gradients(losses, random(5, 4), torch.tensor([3, 0, 2, 2, 1]), random(4).abs())


def test_a_recurrent_cell_is_compiled_whole():
    with torch.no_grad():
        check(torch.nn.GRUCell(6, 5), random(3, 6), random(3, 5))
