"""What the checker takes, and that it leaves it as it was."""

import copy
import random
import threading
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from check_helpers import altered, normal, only_in, summary
from helpers import examples
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.autograd.function import once_differentiable

import bp_torch as bp

pytestmark = pytest.mark.usefixtures("seeded")
GLOBAL_LAYER = nn.Linear(4, 2)


def names(report):
    return [verdict.name for verdict in report.verdicts]


def random_states(device):
    on_device = torch.cuda.get_rng_state().tolist() if device == "cuda" else None
    return torch.get_rng_state().tolist(), on_device, np.random.get_state()[1].tolist(), random.getstate()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: net,
        lambda net: net.forward,
        lambda net: lambda x: net(x).sum(),
        lambda net: lambda x, net=net: net(x),
        lambda net: Trainer(net).loss,
        lambda net: Trainer(lambda x: net(x)).loss,
        lambda net: partial(lambda x, scale: scale * net(x), scale=2),
        lambda net: partial(lambda steps, x: steps[0](x), (lambda x: net(x),)),
        lambda net: partial(lambda x, steps: steps["all"][0](x), steps={"all": [lambda x: net(x)]}),
    ],
)
def test_a_float32_module_is_checked_on_a_float64_copy_and_left_untouched(wrap, device):
    net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Dropout()).to(device)
    x = normal(8, 4, dtype=torch.float32, device=device)
    state, x_before, states = copy.deepcopy(net.state_dict()), x.detach().clone(), random_states(device)
    report = bp.assert_gradients(wrap(net), x)
    assert "float64 copy" in str(report) and len(report.verdicts) == 5
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    assert net.training and torch.equal(x, x_before) and all(t.grad is None for t in (x, *net.parameters()))
    assert random_states(device) == states and torch.get_default_dtype() == torch.float32


def test_one_report_for_one_problem():
    x = normal(5, 4)
    first, second = (str(bp.check_gradients(lambda x: altered(x, torch.sin).exp(), x)) for _ in range(2))
    assert first == second


@dataclass
class Pair:
    low: torch.Tensor
    high: torch.Tensor


def test_nested_arguments_and_outputs():
    def f(batch, pair, power, mode, *rest, shift):
        assert (power, mode) == (3, "fast")
        main = batch["x"] ** power * altered(pair.high, torch.neg) + rest[0][1] + shift
        return {"main": Pair(main, pair.low.exp()), "index": main.argmax(), "note": "text", "mean": main.detach()}

    arguments = {"x": normal(3), "id": 7}, Pair(normal(3), normal(3)), 3, "fast", [None, normal(3)]
    report = bp.check_gradients(f, *arguments, shift=normal())
    assert names(report) == ["batch['x']", "pair.low", "pair.high", "inputs[4][1]", "shift"]
    assert summary(report) == [("pair.high", "sign")]
    assert "output['mean']" in report.notes[0]


def test_what_a_function_holds_is_checked_under_its_own_name():
    scale, net = normal(2, dtype=torch.float32), bp.Network([4, 5, 3])
    report = bp.check_gradients(lambda x: GLOBAL_LAYER(x) * altered(scale, torch.neg), torch.randn(3, 4))
    assert names(report) == ["GLOBAL_LAYER.weight", "GLOBAL_LAYER.bias", "scale", "x"]
    assert summary(report) == [("scale", "sign")]
    X, y = examples()
    assert len(bp.assert_gradients(lambda: net.cost(X, y)).verdicts) == 4
    assert len(bp.assert_gradients(partial(net.cost, lam=3.0), X, y).verdicts) == 5
    assert names(bp.assert_gradients(lambda model, x: model(x), GLOBAL_LAYER, X))[0] == "model.weight"


def test_tensors_out_of_reach_are_not_passed():
    class Holder:
        weight = normal(3)

    report = bp.check_gradients(lambda x: x * Holder.weight, normal(3))
    assert [(verdict.name, verdict.status) for verdict in report.verdicts] == [
        ("x", "right"),
        ("other tensors", "inconclusive"),
    ]
    assert Holder.weight.grad is None


class Trainer:
    def __init__(self, net):
        self.net, self.lock = net, threading.Lock()

    def loss(self, x):
        with self.lock:
            return self.net(x).square().mean()


class Averaging(nn.Module):
    """It assigns its state, where batch norm changes its own in place."""

    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(3))
        self.steps = 0

    def forward(self, x):
        y = (x - self.average).sin() * (1 + self.steps)
        self.average, self.steps = x.detach().mean(0), self.steps + 1
        return y


def test_state_that_is_assigned():
    module = Averaging()
    bp.assert_gradients(module, normal(5, 3))
    assert module.steps == 0 and not module.average.any()


def test_weights_that_start_as_ones_and_zeros_are_checked():
    report = bp.check_gradients(
        lambda x, w, b: x * altered(w, torch.neg) + b, torch.randn(6, 5), torch.ones(5), torch.zeros(5)
    )
    assert names(report) == ["x", "w", "b"] and summary(report) == [("w", "sign")]


def test_which_tensors_are_checked():
    assert names(bp.assert_gradients(torch.mul, normal(3), torch.randn(3))) == ["inputs[0]"]
    assert names(bp.assert_gradients(torch.mul, torch.randn(3), torch.randn(3))) == ["inputs[0]", "inputs[1]"]
    layer = nn.Linear(3, 2)
    layer.bias.requires_grad_(False)
    assert names(bp.assert_gradients(layer, torch.randn(4, 3))) == ["weight", "input"]
    # Nobody asked for the gradient of these inputs, so a module need not have one.
    for read in (lambda x: x.detach(), lambda x: torch.from_numpy(x.numpy())):
        assert names(bp.assert_gradients(lambda x, read=read: layer(read(x)), torch.randn(4, 3))) == ["layer.weight"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda: (lambda z, w: (z * w.conj()).exp(), *torch.randn(2, 4, dtype=torch.cfloat)),
        lambda: (nn.ReLU(inplace=True), normal(4, 3)),
        lambda: (torch.mm, *[normal(3, 3)] * 2),
        lambda: (torch.sin, normal(4, 6)[:, ::2].T * 2),
        lambda: (lambda x, empty: torch.cat([x, empty]), normal(3), normal(0)),
        lambda: (lambda x: x @ torch.eye(3), torch.randn(2, 3)),
        lambda: (lambda x: torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0], normal(3)),
        lambda: (nn.utils.weight_norm(nn.Linear(4, 3)), torch.randn(5, 4)),
        lambda: (nn.utils.spectral_norm(nn.Linear(4, 3)), torch.randn(5, 4)),
        lambda: (nn.utils.parametrizations.spectral_norm(nn.Linear(9, 8)), torch.randn(5, 9)),
        lambda: (nn.functional.cross_entropy, torch.randn(4, 3), torch.tensor([0, 2, 1, 1]), torch.rand(3)),
        lambda: (torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 3))), torch.randn(5, 4)),
        lambda: (nn.LSTM(3, 4), nn.utils.rnn.pack_sequence([torch.randn(4, 3), torch.randn(2, 3)])),
    ],
)
def test_unusual_functions(build):
    bp.assert_gradients(*build())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_with_gradients_switched_off(mode):
    with mode():
        assert summary(bp.check_gradients(lambda x: altered(x, torch.neg), torch.randn(3))) == [("x", "sign")]


class Cube(torch.autograd.Function):
    """Its first derivative is right. It keeps x² where autograd cannot see how that depends on x."""

    @staticmethod
    def forward(ctx, x):
        ctx.square = x * x
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.square * grad


class CubeOnce(Cube):
    backward = staticmethod(once_differentiable(Cube.backward))


@pytest.mark.parametrize("reference", [None, lambda x: x**3])
@pytest.mark.parametrize(("function", "wrong"), [(Cube, ["x"]), (CubeOnce, ["x", "grad_output"])])
def test_the_double_backward(function, wrong, reference, device):
    x = normal(4, 3, device=device)
    bp.assert_gradients(function, x, reference=reference)
    report = bp.check_gradients(function.apply, x, reference=reference, order=2)
    assert [(finding.name, finding.order, finding.kind) for finding in report.findings] == [
        (name, 2, "missing") for name in wrong
    ]
    assert "in the double backward" in str(report)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((3, normal(2)), {}, "f is a int"),
        ((torch.sin, torch.arange(3)), {}, "nothing to check"),
        ((np.sin, np.ones(3)), {}, "nothing to check"),
        ((torch.argmax, normal(3)), {}, "one or more floating-point tensors"),
        ((lambda x: x.sum().item(), normal(3)), {}, "returned a float"),
        ((torch.sin, normal(3)), {"order": 3}, "order is 3"),
        ((torch.sin, normal(3)), {"reference": torch.sum}, "the reference has the outputs"),
        ((torch.sin, torch.randn(3)), {"reference": only_in(torch.float32, torch.sin)}, "runs in float64"),
        ((nn.LazyLinear(3), normal(3)), {}, "lazy module"),
        ((torch.mul, (normal(3), normal(3))), {}, "one by one"),
    ],
)
def test_mistakes(arguments, options, message):
    with pytest.raises(bp.InputError, match=message):
        bp.check_gradients(*arguments, **options)


def test_the_functions_own_error_comes_through():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        bp.check_gradients(nn.Linear(4, 3), torch.randn(2, 5))
    assert torch.get_default_dtype() == torch.float32


@given(st.permutations(range(3)), st.lists(st.integers(1, 3), min_size=3, max_size=3))
def test_the_function_sees_the_strides_that_it_was_given(axes, steps):
    x, seen = torch.randn(4, 5, 6)[:: steps[0], :: steps[1], :: steps[2]].permute(axes), set()
    bp.assert_gradients(lambda x: seen.add(x.stride()) or x.sin(), x)
    assert seen == {x.stride()}
