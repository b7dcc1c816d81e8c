"""The handwritten gradients beside autograd and central differences."""

import ast
import inspect

import pytest
import torch
from helpers import HEADS, PAIRINGS, assert_same, assert_twins_agree, examples, gradients, twins
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch import activations, choices, costs, equations, objective, reference
from bp_torch.objective import unroll

SEEDS = st.integers(0, 2**32 - 1)


def draw_problem(data, activation, output, depth, device):
    widths = [data.draw(st.integers(1, 5)) for _ in range(depth + 1)]
    sizes = [*widths, data.draw(st.integers(2 if output == "softmax" else 1, 4))]
    seed = data.draw(SEEDS)
    X, y = examples(data.draw(st.integers(1, 7)), sizes[0], sizes[-1], seed, device=device)
    if data.draw(st.booleans(), label="soft targets"):
        y = examples(len(X), sizes[-1], seed=seed + 1, device=device)[0].sigmoid()
    return twins(sizes, activation, output, seed, device=device), X, y, data.draw(st.sampled_from([0, 0.1, 3]))


def unrolled_gradient(net, cost):
    parts = gradients(cost, net)
    return unroll(torch.column_stack([b, W]) for W, b in zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
@settings(max_examples=8)
@given(data=st.data())
def test_manual_matches_autograd(activation, output, kind, depth, device, data):
    (manual, autograd), X, y, lam = draw_problem(data, activation, output, depth, device)
    inputs = [X.requires_grad_(), *([y.requires_grad_()] if y.is_floating_point() else [])]
    upstream = examples(len(X), manual.architecture.sizes[-1], device=device)[0]

    def everything(net):
        cost, h, z = net.cost(X, y, lam, kind), net(X), net.logits(X)
        through_layers = [gradients(values, net, X, grad_outputs=upstream) for values in (h, z)]
        return cost, h, z, gradients(cost, net, *inputs), through_layers

    assert_twins_agree(everything, (manual, autograd))

    options = {"activation": activation, "output": output, "kind": kind}
    flat = bp.cost_and_gradient(unroll(manual.thetas()), manual.architecture.sizes, X, y, lam, **options)
    cost = autograd.cost(X, y, lam, kind)
    assert_same(flat, (cost, unrolled_gradient(autograd, cost)))


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
@settings(max_examples=4)
@given(data=st.data())
def test_manual_matches_central_differences(activation, output, kind, depth, device, data):
    (net, _), X, y, lam = draw_problem(data, activation, output, depth, device)
    if activation == "relu":
        z, _ = equations.forward(net.weights, net.biases, activations.for_layers(depth + 1, "relu", output), X.T)
        assume(all(hidden.abs().min() > 1e-3 for hidden in z[:-1]))  # a difference across a kink means nothing
    analytic = torch.cat([part.flatten() for part in gradients(net.cost(X, y, lam, kind), net)])

    step, numeric = 1e-5, []
    with torch.no_grad():
        for values in (parameter.view(-1) for parameter in net.parameters()):
            for i, original in enumerate(values.tolist()):
                values[i] = original + step
                above = net.cost(X, y, lam, kind)
                values[i] = original - step
                numeric.append((above - net.cost(X, y, lam, kind)) / (2 * step))
                values[i] = original
    assert (analytic - torch.stack(numeric)).norm() <= 1e-7 * analytic.norm()


@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
def test_gradcheck_in_every_mode(activation, output, kind, device):
    net, _ = twins((2, 3, 2, 2), activation, output, seed=1, device=device)
    X = examples(3, 2, device=device)[0].requires_grad_()
    y = (0.1 + 0.8 * examples(3, 2, seed=1, device=device)[0].sigmoid()).requires_grad_()
    names = [name for name, _ in net.named_parameters()]

    def cost_and_outputs(X, y, *parameters):
        call = lambda *arguments: torch.func.functional_call(net, dict(zip(names, parameters, strict=True)), arguments)  # noqa: E731
        return call(X, y, 0.7, kind), call(X)

    inputs = (X, y, *net.parameters())
    assert torch.autograd.gradcheck(cost_and_outputs, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(cost_and_outputs, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("size", [100.0, 1e4])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_saturated_unit_with_the_wrong_label_has_a_finite_cost_and_a_whole_delta(size, sign, device):
    net = bp.Network.from_thetas([torch.tensor([[sign * size, 0.0]])]).to(device)
    cost = net.cost([[0.0]], [int(sign < 0)], lam=0)
    assert (cost.dtype, cost.item()) == (torch.float32, size)
    assert gradients(cost, net)[1].item() == sign


@pytest.mark.parametrize("size", [100.0, 1e4])
def test_a_saturated_softmax_has_a_finite_cost_and_whole_deltas(size, device):
    net = bp.Network.from_thetas([torch.tensor([[size, 0.0], [0.0, 0.0]])], output="softmax").to(device)
    cost = net.cost([[0.0]], [1], lam=0)
    assert cost.item() == size
    assert gradients(cost, net)[1].tolist() == [1, -1]


@pytest.mark.parametrize("activation", choices.ACTIVATIONS)
def test_saturated_hidden_units_give_finite_gradients(activation, device):
    net, _ = twins(activation=activation, dtype=torch.float32, device=device)
    X, y = examples(dtype=torch.float32, device=device)
    cost = net.cost(1e4 * X, y)
    assert all(values.isfinite().all() for values in (cost, *gradients(cost, net)))


@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
def test_all_zero_weights(activation, output, kind):
    X, y = examples()
    nets = [
        bp.Network([4, 5, 3], activation, output, backward, epsilon=0, dtype=torch.float64)
        for backward in ("manual", "autograd")
    ]
    assert_twins_agree(lambda net: gradients(net.cost(X, y, kind=kind), net), nets)


def test_the_penalty_leaves_biases_out(device):
    manual, autograd = twins(device=device)
    X, y = examples(device=device)
    by_lam = {lam: gradients(manual.cost(X, y, lam), manual) for lam in (0, 3)}
    for lam, parts in by_lam.items():
        assert_same(parts, gradients(autograd.cost(X, y, lam), autograd))
    for (name, parameter), without, with_penalty in zip(manual.named_parameters(), *by_lam.values(), strict=True):
        if name.endswith("bias"):
            assert torch.equal(with_penalty, without)
        else:
            assert_same(with_penalty - without, 3 / len(X) * parameter)


@given(batches=st.sampled_from([1, 2, 3, 4, 6, 12]), lam=st.floats(0, 10), seed=SEEDS)
def test_mini_batches_given_m_average_to_the_whole_cost(batches, lam, seed):
    X, y = examples(12, seed=seed)
    for net in twins(seed=seed):
        parts = [net.cost(*batch, lam, m=12) for batch in zip(X.chunk(batches), y.chunk(batches), strict=True)]
        assert_same(sum(parts) / batches, net.cost(X, y, lam))


def test_blocks_of_rows_add_up_to_the_whole(monkeypatch):
    net, _ = twins()
    X, y = examples(2500)
    cost = net.cost(X, y, 2.0)
    monkeypatch.setattr(objective, "_BLOCK_VALUES_ON_CPU", 1)
    in_blocks = objective.Objective(net.architecture, X, y, 2.0, "cross_entropy", like=X)
    assert objective.block_rows(net.architecture, X) < len(X) / 2
    assert_same(in_blocks(unroll(net.thetas())), (cost, unrolled_gradient(net, cost)))


def test_the_equations_take_a_stack_of_networks():
    nets = [twins(activation="gaussian", output="softmax", seed=seed)[1] for seed in range(3)]
    X, _ = examples()
    W, b = (
        [torch.stack(layer) for layer in zip(*part, strict=True)]
        for part in zip(*[(n.weights, n.biases) for n in nets], strict=True)
    )
    g = activations.for_layers(2, "gaussian", "softmax")
    z, a = equations.forward(W, b, g, X.T)
    delta = equations.deltas(W, g, z, a, torch.ones_like(z[-1]))
    grad_W, _ = equations.gradients(delta[0], a[0])
    assert_same(a[-1].mT, torch.stack([net(X) for net in nets]))
    assert_same(grad_W, torch.stack([gradients(net.logits(X).sum(), net)[0] for net in nets]))


@pytest.mark.parametrize(("output", "kind"), HEADS)
def test_the_curvature_root_squares_to_the_hessian_at_a_perfect_fit(output, kind):
    cost, g = costs.select(kind, output), activations.OUTPUT[output]
    z = examples(3, 1)[0]
    a = g.forward(z)
    hessian = torch.func.hessian(lambda z: cost.value(z, g.forward(z), a).sum())(z).view(3, 3)
    root = cost.curvature_root(z, a, torch.eye(3, dtype=z.dtype))
    assert_same(root @ root.T, hessian)


def test_the_reference_imports_nothing_from_the_package():
    nodes = list(ast.walk(ast.parse(inspect.getsource(reference))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {module.split(".")[0] for module in modules} == {"collections", "torch"}
