"""Network as a PyTorch module."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from helpers import assert_same, assert_twins_agree, examples, gradients, twins
from torch import nn
from torch.nn.utils import prune

import bp_torch as bp
from bp_torch import choices


def test_starting_weights_fill_their_range():
    for theta, limit in zip(
        bp.Network([400, 25, 10], seed=0).thetas(), (math.sqrt(6 / 425), math.sqrt(6 / 35)), strict=True
    ):
        assert -limit <= theta.min() < -0.95 * limit and 0.95 * limit < theta.max() <= limit
    assert 0.11 < bp.Network([400, 25], epsilon=0.12).thetas()[0].abs().max() <= 0.12


def test_a_seed_fixes_the_weights_and_leaves_the_global_generator_alone(device):
    state = torch.get_rng_state()
    first, again, other = (bp.Network([4, 3], seed=seed, device=device).thetas()[0] for seed in (1, 1, 2))
    bp.Network.from_thetas([first])
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(first.cpu(), bp.Network([4, 3], seed=1, dtype=torch.float64).thetas()[0].float())


def test_without_a_seed_the_global_generator_decides():
    with torch.random.fork_rng([]):
        torch.manual_seed(3)
        first, second = bp.Network([4, 3]), bp.Network([4, 3])
        torch.manual_seed(3)
        assert_same(bp.Network([4, 3]).thetas(), first.thetas(), 0)
    assert not torch.equal(first.thetas()[0], second.thetas()[0])


def test_one_output_unit_predicts_two_classes():
    AND = bp.Network.from_thetas([[[-30, 20, 20]]])
    assert AND.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [0, 0, 0, 1]
    assert bp.Network.from_thetas([[[0.0, 1.0]]], output="linear").predict([[0.4], [0.6]]).tolist() == [0, 1]


def test_prediction_tells_saturated_outputs_apart():
    assert bp.Network.from_thetas([[[30.0, 0.0], [40.0, 0.0]]]).float().predict([[0.0]]).tolist() == [1]


@pytest.mark.parametrize("shape", [(4,), (0, 4), (6, 4), (2, 3, 4)])
def test_leading_axes_are_kept(shape):
    X = examples()[0].flatten()[: math.prod(shape)].view(shape)
    assert_twins_agree(lambda net: (net(X), net.predict(X), gradients(net(X).sum(), net)), twins())
    assert twins()[0](X).is_contiguous()


def test_forward_with_labels_is_the_cost():
    net, _ = twins()
    X, y = examples()
    assert torch.equal(net(X, y, lam=2.0), net.cost(X, y, lam=2.0))


def test_labels_and_their_one_hot_matrix_are_the_same():
    net, _ = twins()
    X, y = examples()
    one_hot = nn.functional.one_hot(y, 3)
    for targets in (one_hot, one_hot.bool(), one_hot.float(), y.int(), y.tolist(), y.numpy()[:, None]):
        assert torch.equal(net.cost(X, targets), net.cost(X, y))


def test_whole_numbers_are_values_to_one_linear_output():
    net = bp.Network.from_thetas([[[1.0, 0.0]]], output="linear")
    assert net.cost([[0], [0]], [5, -3], 0, "squared_error").item() == 8


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam, torch.optim.LBFGS])
def test_any_optimiser_and_loss_inside_a_larger_model(optimizer, device):
    X, y = examples(20, device=device)

    def train(net):
        before = twins((4, 4), seed=5, device=device)[1]
        model = nn.Sequential(before, net, nn.LogSoftmax(-1))
        steps = optimizer(model.parameters(), lr=0.01)

        def closure():
            steps.zero_grad()
            loss = nn.functional.nll_loss(model(X), y)
            loss.backward()
            return loss

        first, *_, last = [steps.step(closure) for _ in range(2)]
        assert last < first
        return list(model.parameters())

    assert_twins_agree(train, twins(device=device), 1e-9)


@pytest.mark.parametrize("activation", choices.ACTIVATIONS)
def test_a_penalty_on_the_input_gradient(activation, device):
    X, y = examples(device=device)
    X.requires_grad_()

    def penalised(net):
        results = []
        for value in (net(X).square().sum(), net.cost(X, y)):
            (slope,) = torch.autograd.grad(value, X, create_graph=True)
            results.append(gradients(slope.square().sum(), net, X))
            assert results[-1][0].abs().max() > 0
        return results

    assert_twins_agree(penalised, twins((4, 5, 4, 3), activation, device=device))


@pytest.mark.parametrize("activation", choices.ACTIVATIONS)
def test_second_and_third_derivatives_along_a_direction(activation, device):
    X, y = examples(device=device)

    def derivatives(net):
        value, results = net.cost(X, y, 2.0), []
        for _ in range(3):
            results.append(gradients(value, net, create_graph=True))
            value = sum((part * p.detach().cos()).sum() for part, p in zip(results[-1], net.parameters(), strict=True))
        return results

    assert_twins_agree(derivatives, twins((4, 5, 4, 3), activation, device=device))


def test_backward_twice_changes_nothing_that_it_reads(device):
    net, _ = twins(device=device)
    X, y = examples(device=device)
    watched = [X, y, *net.parameters()]
    with torch.autograd.graph.saved_tensors_hooks(lambda t: watched.append(t) or t, lambda t: t):
        cost = net.cost(X, y)
    before = [tensor.clone() for tensor in watched]
    once, thrice = (gradients(cost, net, grad_outputs=cost.new_tensor(k), retain_graph=True) for k in (1, 3))
    assert_same(thrice, tuple(3 * part for part in once))
    assert_same(watched, before, 0)


@pytest.mark.parametrize(
    "loss",
    [
        lambda h: h.sum(),
        lambda h: (h.sum(1) * torch.arange(len(h), device=h.device)).sum(),
        lambda h: torch.cat([h, h.exp()], dim=1)[::2].square().sum(),
        lambda h: h.T[1].prod(),
    ],
)
def test_uneven_and_strided_upstream_gradients(loss, device):
    X, _ = examples(device=device)
    assert_twins_agree(lambda net: gradients(loss(net(X)), net), twins(device=device))


def test_logits_may_be_changed_in_place():
    X, _ = examples()
    assert_twins_agree(lambda net: gradients(net.logits(X).mul_(2).relu_().sum(), net), twins((4, 5, 1)))


def test_changing_an_input_before_backward_is_an_error():
    net, _ = twins()
    X, y = examples()
    cost = net.cost(X, y)
    X.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        cost.backward()


def test_a_frozen_layer_gets_no_gradient_and_the_rest_are_unchanged(device):
    net, _ = twins(device=device)
    X, y = examples(device=device)
    expected = gradients(net.cost(X, y), net)
    net.layers[0].requires_grad_(False)
    net.cost(X, y).backward()
    grads = [parameter.grad for parameter in net.parameters()]
    assert grads[:2] == [None, None]
    assert_same(grads[2:], list(expected[2:]), 0)


@pytest.mark.parametrize("output", ["sigmoid", "softmax"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_forward_and_backward_outside_it(dtype, output, device):
    manual, autograd = twins(activation="gaussian", output=output, dtype=torch.float32, device=device)
    X, y = examples(dtype=torch.float32, device=device)
    with torch.autocast(device, dtype):
        h, cost = manual(X), manual.cost(X, y)
    assert (h.dtype, cost.dtype) == (dtype, torch.float32)
    for ours, exact in ((cost, autograd.cost(X, y)), (h[:, 0].float().mean(), autograd(X)[:, 0].mean())):
        assert_same(gradients(ours, manual), gradients(exact, autograd), 8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("lam", "scale"), [(0, 2**16), (0.01, 2**10)])
def test_loss_scaling_in_float16_keeps_the_penalty(lam, scale, device):
    manual, autograd = twins(dtype=torch.float32, device=device)
    X, y = examples(dtype=torch.float32, device=device)
    with torch.autocast(device, torch.float16):
        cost = manual.cost(0 * X, y, lam, m=100_000)
    ours = gradients(scale * cost, manual)
    assert all(part.isfinite().all() for part in ours)
    # With X at zero, the first layer's gradient is the penalty's alone.
    torch.testing.assert_close(ours[0], scale * lam / 100_000 * autograd.weights[0], rtol=0.01, atol=1e-7)


def test_a_pruned_layer_trains_with_torch_optim():
    X, y = examples()

    def train(net):
        prune.l1_unstructured(net.layers[0], "weight", 0.5)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            net.cost(X, y).backward()
            optimizer.step()
        assert (net.layers[0].weight == 0).sum() == 10
        return list(net.parameters())

    assert_twins_agree(train, twins())


def test_numbers_and_arrays_in_their_usual_disguises():
    X, y = examples()
    net = bp.Network([np.int64(4), 5, torch.tensor(3)], seed=np.array(0), dtype=torch.float64)
    expected = twins()[0].cost(X, y, 0.5, m=9)
    for rows in (X.numpy().astype(">f8"), X.numpy().astype(object), X.tolist()):
        assert torch.equal(net.cost(rows, y, torch.tensor(0.5), m=torch.tensor(9)), expected)


def test_another_modules_overflow_passes_through_for_loss_scaling_to_see():
    X = examples()[0].requires_grad_() * math.nan
    assert twins()[0](X).isnan().all()


def test_state_dict_copying_and_moving(device):
    net, X = bp.Network([4, 5, 3], "tanh", seed=0), examples(dtype=torch.float32)[0]
    assert list(net.state_dict()) == ["layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"]
    loaded = bp.Network([4, 5, 3], "tanh", seed=1)
    loaded.load_state_dict(net.state_dict())
    for other in (loaded, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert torch.equal(other(X), net(X))
    moved = loaded.to(device, torch.float64)(X)
    assert (moved.device.type, moved.dtype) == (device, torch.float64)
    assert_same(moved.float().cpu(), net(X), 1e-6)
