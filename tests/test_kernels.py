"""Every kernel gives what plain products give, on inputs large enough to use it."""

import pytest
import torch
from helpers import assert_same, assert_twins_agree, examples, gradients, twins
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

import bp_torch as bp
from bp_torch import products
from bp_torch.objective import unroll
from bp_torch.pieces import Pieces, join

SIZES = (300, 20, 4)


def large_problem(m=2051, dtype=torch.float32):
    X, y = examples(m, 300, 4, dtype=dtype)
    return twins(SIZES, dtype=dtype), X, y


def test_the_large_problem_reaches_the_kernel(kernel):
    (net, _), X, y = large_problem()
    with torch.profiler.profile() as profile:
        net.cost(X, y).backward()
    names = {event.key for event in profile.key_averages()}
    assert ("mkldnn::_linear_pointwise" in names) == (kernel == "onednn")
    assert ("aten::bmm" in names) == (kernel == "pieces")


@pytest.mark.parametrize("m", [2048, 2051, 2055])
def test_float64_is_exact(kernel, m):
    nets, X, y = large_problem(m, torch.float64)
    X.requires_grad_()
    Y = X[:, :4].detach().sigmoid().requires_grad_()

    def everything(net):
        cost, soft_cost, h = net.cost(X, y), net.cost(X, Y), net(X)
        (slope,) = torch.autograd.grad(h.square().sum(), X, create_graph=True)
        second = gradients(slope.square().sum(), net)
        return cost, h, gradients(cost, net, X), gradients(soft_cost, net, Y), second

    assert_twins_agree(everything, nets)


@pytest.mark.parametrize("layout", [lambda X: X, lambda X: X.T.contiguous().T, lambda X: X.repeat(1, 2)[:, 300:]])
def test_float32_is_as_exact_as_its_precision(kernel, layout):
    (net, exact), X, y = large_problem()
    X, exact = layout(X), exact.double()
    expected = gradients(exact.cost(X, y), exact)
    for ours, right in zip(gradients(net.cost(X, y), net), expected, strict=True):
        assert (ours - right).norm() <= 8 * torch.finfo(torch.float32).eps * right.norm()
    _, flat = bp.cost_and_gradient(unroll(net.thetas()), SIZES, X, y, 1.0)
    _, right = bp.cost_and_gradient(unroll(exact.thetas()), SIZES, X, y, 1.0)
    assert (flat - right).norm() <= 8 * torch.finfo(torch.float32).eps * right.norm()


def second_derivative(net, X, y):
    first = gradients(net.cost(X, y), net, create_graph=True)
    return gradients(sum(part.square().sum() for part in first), net)


def batched_upstream(net, X, y):
    return gradients(net.cost(X, y), net, grad_outputs=torch.tensor([1.0, 3.0]), is_grads_batched=True)


def stacked_networks(net, X, y):
    stacked = {name: torch.stack([values, -values]) for name, values in net.named_parameters()}
    return torch.func.vmap(lambda parameters: torch.func.functional_call(net, parameters, (X, y)))(stacked)


def forward_over_reverse(net, X, y):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(gradients(net.cost(forward_ad.make_dual(X, X.cos()), y), net)[0]).tangent


def backward_inside_autocast(net, X, y):
    cost = net.cost(X, y)
    with torch.autocast("cpu"):
        return [part.isfinite().all() for part in gradients(cost, net)]


@pytest.mark.parametrize(
    "work", [second_derivative, batched_upstream, stacked_networks, forward_over_reverse, backward_inside_autocast]
)
def test_no_kernel_upsets_a_transform(kernel, work):
    nets, X, y = large_problem()
    assert_twins_agree(lambda net: work(net, X, y), nets, 1e-5)


def test_a_change_to_X_through_numpy_is_seen(kernel):
    (net, _), X, y = large_problem()
    before = net.cost(X, y)
    X.numpy()[:] *= 2
    after, fresh = net.cost(X, y), net.cost(X.clone(), y)
    assert after != before
    assert_same((after, gradients(after, net)), (fresh, gradients(fresh, net)), 0)


def test_nan_in_the_last_row_is_found(kernel):
    (net, _), X, y = large_problem()
    X[-1, 7] = torch.nan
    with pytest.raises(bp.InputError, match=r"X\[2050, 7\] is NaN"):
        net.cost(X, y)


@given(count=st.integers(1, 9), m=st.integers(9, 100))
def test_pieces_count_every_example_once(count, m):
    X = examples(m, 3)[0]
    pieces = Pieces(X, [3, 2])
    pieces.count = count
    stack = pieces.cut(X.T)
    assert torch.equal(join(stack, m), X)
    assert_same((stack * pieces.shares(0.5, like=X)).sum(-1).sum_to_size(3), 0.5 * X.sum(0))


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="the other kernels stand in for MKL")
@pytest.mark.parametrize(
    ("name", "avx512", "expected"),
    [("AMD EPYC", True, "onednn"), ("AMD EPYC", False, "pieces"), ("Intel Xeon", True, "mm")],
)
def test_the_processor_chooses_the_kernel(name, avx512, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name, "avx512_f": avx512})
    assert products._default_kernel() == expected
