"""The checker raises no false alarm, and does not pass what it cannot judge."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from check_helpers import altered, moved, normal, only_in
from helpers import PAIRINGS, examples
from stock_modules import STOCK
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import bp_torch as bp

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize("name", STOCK)
def test_stock_modules(name, device):
    for seed in range(20 if device == "cpu" else 2):
        for dtype in (torch.float32, torch.float64):
            torch.manual_seed(seed)
            module, inputs = STOCK[name]()
            bp.assert_gradients(module.to(device, dtype), *moved(inputs, device, dtype))


@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
def test_our_network_to_the_second_order(activation, output, kind, device):
    net = bp.Network([4, 5, 3], activation, output, seed=0, device=device)
    report = bp.assert_gradients(net, *examples(dtype=torch.float32, device=device), kind=kind, order=2)
    assert {verdict.order for verdict in report.verdicts} == {1, 2}


def test_the_double_backward_of_a_gradient_that_is_only_rounding():
    module, inputs = STOCK["Linear, BatchNorm1d"]()
    bp.assert_gradients(module, *inputs, order=2)


def relu_net(*sizes):
    layers = [nn.Linear(inputs, units) for inputs, units in pairwise(sizes)]
    for layer in layers:
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[module for layer in layers for module in (layer, nn.ReLU())][:-1])


def zeroed_residual_block():
    block = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6))
    nn.init.zeros_(block[1].weight)
    return lambda x: (x.relu() + block(x)).relu(), torch.randn(40, 6)


KINKS = {
    "a residual block that starts at zero": zeroed_residual_block,
    "relu": lambda: (nn.ReLU(), torch.tensor([-1.0, 0, 2], requires_grad=True)),
    "relu, all at zero, summed": lambda: (lambda x: (x.relu() * torch.arange(-3, 4)).sum(), torch.zeros(7)),
    "abs": lambda: (torch.abs, torch.tensor([0.0, 1, -2, 0])),
    "norm": lambda: (torch.norm, torch.zeros(4)),
    "ties in a sort": lambda: (lambda x: x.sort().values, torch.tensor([2.0, 1, 2, 3, 1])),
    "a median of three ties": lambda: (lambda x: x.median(-1).values, torch.ones(4, 3)),
    "a jump": lambda: (lambda x: x.floor() + x, torch.arange(5.0)),
    "zero inputs and zero biases": lambda: (relu_net(4, 5, 2), torch.zeros(3, 4)),
    "pooling a blank image": lambda: (nn.Sequential(nn.Conv2d(1, 3, 2), nn.MaxPool2d(2)), torch.zeros(2, 1, 5, 5)),
}


@pytest.mark.parametrize("name", KINKS)
def test_a_kink_is_reported_as_a_kink(name):
    for _ in range(3):
        report = bp.assert_gradients(*KINKS[name]())
        assert "kink" in str(report) and not report.findings


AWKWARD = {
    "huge": lambda: (torch.square, normal(9, scale=1e120)),
    "tiny": lambda: (torch.reciprocal, normal(9, scale=1e-100)),
    "tiny beside the curve": lambda: (torch.exp, normal(9, scale=1e-12)),
    "huge beside the wave": lambda: (lambda x: x.sin().sum(), normal(9, scale=1e6)),
    "sixteen decades": lambda: (torch.log, torch.logspace(-8, 8, 17)),
    "a large offset": lambda: (lambda x: 1e8 + x.sin().sum(), normal(9)),
    "a bias beside 1e30": lambda: (nn.Linear(4, 3), 1e30 * torch.randn(6, 4)),
    "layer norm at 1e6": lambda: (nn.LayerNorm(9), normal(4, 9, mean=1e6, dtype=torch.float32)),
    "saturated": lambda: (nn.Sigmoid(), normal(9, mean=22, dtype=torch.float32)),
    "wholly saturated": lambda: (nn.Tanh(), normal(9, mean=1e4)),
    "a saturated network": lambda: (bp.Network([4, 5, 3], epsilon=60), *examples(), 0.0),
    "a sharp softmax": lambda: (nn.Softmax(-1), normal(4, 5, scale=1e3)),
    "tails that are rounding": lambda: (lambda x: (1 - x.sigmoid(), x.log_softmax(-1)), normal(20, 3, scale=30)),
    "outputs of two scales": lambda: (lambda x, y: (1e12 * x.sin(), 1e-9 * y.cos()), normal(3), normal(4)),
    "confident and right": lambda: (nn.BCEWithLogitsLoss(), normal(9, mean=33), torch.ones(9)),
    "layer norm of constant rows": lambda: (nn.LayerNorm(8), torch.randn(4, 1).repeat(1, 8)),
    "a norm of one feature": lambda: (nn.RMSNorm(1), torch.randn(4, 1)),
    "counts as targets": lambda: (nn.PoissonNLLLoss(full=True), torch.randn(5, 4), torch.poisson(torch.ones(5, 4))),
    "a bag with a largest norm": lambda: (nn.EmbeddingBag(6, 3, max_norm=1), torch.randint(6, (4, 2))),
    "a constant": lambda: (lambda x: x.softmax(-1).sum(), normal(4, 5)),
    "dead": lambda: (torch.relu, normal(9, mean=-9)),
    "a minimum": lambda: (lambda x: (x - 1).square().mean(), torch.ones(5)),
    "near a kink": lambda: (torch.relu, torch.tensor([1e-9, 1, -2, -1e-13])),
    "thousands of kinks": lambda: (nn.Sequential(relu_net(20, 200, 200, 1), nn.Softplus()), torch.randn(50, 20)),
    "float32 inside": lambda: (lambda x: (x + x.float().tanh().double()).sum(), normal(5)),
    "float32 inside, and large": lambda: (lambda x: x.float().relu().square().double().mean(), normal(300, 300)),
    "float32 alone": lambda: (only_in(torch.float32, torch.relu), torch.randn(15, 16)),
    "bfloat16": lambda: (relu_net(8, 30, 2).bfloat16(), torch.randn(16, 8).bfloat16()),
    "the edge of a domain": lambda: (nn.BCELoss(), torch.tensor([1e-5, 0.5, 0.99999]), torch.tensor([1.0, 0, 0])),
    "masked": lambda: (lambda x: x.masked_fill(torch.eye(5) > 0, -math.inf).log_softmax(-1), normal(5, 5)),
    "a padding row": lambda: (nn.Embedding(5, 3, padding_idx=0, max_norm=1), torch.arange(5)),
    "NumPy's random numbers": lambda: (lambda x: x * torch.from_numpy(np.random.rand(4)), normal(4)),
    "a generator": lambda: (lambda x, source: x * torch.rand(4, generator=source), normal(4), torch.Generator()),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_right_but_awkward(name):
    for _ in range(3):
        bp.assert_gradients(*AWKWARD[name]())


def test_a_cast_to_float32_that_is_too_noisy_is_skipped_with_a_note():
    report = bp.assert_gradients(lambda x: x.float().exp().mean().double(), normal(1000, 1000, scale=0.01))
    assert "made casts to float64" in str(report)


def test_probabilities_are_not_stepped_out_of_range(device):
    """A GPU would not survive it, so the operation itself must never see such a value."""
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation is torch.ops.aten.binary_cross_entropy.default:
                seen.extend(args[0].tolist())
            return operation(*args, **(kwargs or {}))

    p = torch.tensor([1e-5, 0.5, 0.99999], device=device, requires_grad=True)
    with Watch():
        bp.assert_gradients(functional.binary_cross_entropy, p, torch.tensor([1.0, 0, 0], device=device))
    assert 0 <= min(seen) < max(seen) <= 1


class Noisy:
    """Its noise is drawn where the checker cannot repeat it."""

    def __init__(self, size):
        self.__class__.draws, self.size = iter(np.random.default_rng(0).normal(size=10_000)), size

    def __call__(self, x):
        return x.sin().sum() + self.size * next(Noisy.draws)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Noisy(0.01),
        lambda: Noisy(10),
        lambda: lambda x: x.bfloat16().tanh().double(),
        lambda: lambda x: x + x.bfloat16().tanh().double(),
        lambda: lambda x: 1e20 + x.sin(),
        lambda: lambda x: x * math.nan,
    ],
)
def test_too_noisy_to_judge(build):
    report = bp.check_gradients(build(), normal(9))
    assert (report.status, report.ok, report.findings) == ("inconclusive", False, [])
    with pytest.raises(AssertionError, match="Inconclusive"):
        bp.assert_gradients(build(), normal(9))


def test_noise_leaves_what_can_be_established():
    assert "as a whole agrees to" in str(bp.check_gradients(Noisy(3e-3), normal(9)))
    slightly = Noisy(1e-7)
    bp.assert_gradients(slightly, normal(9))
    assert bp.check_gradients(lambda x: slightly(altered(x, torch.neg)), normal(9)).findings[0].kind == "sign"
