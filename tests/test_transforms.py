"""torch.func and torch.compile around the network."""

import shutil

import pytest
import torch
from helpers import assert_same, assert_twins_agree, examples, gradients, twins
from torch import func

import bp_torch as bp
from bp_torch import equations


def cost_of_parameters(net):
    return lambda parameters, X, y: func.functional_call(net, parameters, (X, y, 0.5))


def parameters(net):
    return {name: parameter.detach() for name, parameter in net.named_parameters()}


def ensemble(net):
    return {name: torch.stack([values, 2 * values]) for name, values in parameters(net).items()}


REVERSE = {
    "grad": lambda net, X, y: func.grad(cost_of_parameters(net))(parameters(net), X, y),
    "vmap(grad) over examples": lambda net, X, y: func.vmap(func.grad(cost_of_parameters(net)), (None, 0, 0))(
        parameters(net), X, y
    ),
    "vmap(grad) over networks": lambda net, X, y: func.vmap(func.grad(cost_of_parameters(net)), (0, None, None))(
        ensemble(net), X, y
    ),
    "grad(vmap)": lambda net, X, y: func.grad(lambda X: func.vmap(net)(X).square().sum())(X),
    "backward(vmap)": lambda net, X, y: gradients(func.vmap(net.cost)(X, y).sum(), net),
    "jacrev": lambda net, X, y: func.jacrev(net)(X),
    "jacrev(jacrev)": lambda net, X, y: func.jacrev(func.jacrev(net))(X[0]),
    "hessian": lambda net, X, y: func.hessian(cost_of_parameters(net))(parameters(net), X, y),
    "hessian in X": lambda net, X, y: func.hessian(net.cost)(X[0], y[0]),
    "jacrev(jacfwd)": lambda net, X, y: func.jacrev(func.jacfwd(net))(X[0]),
}
FORWARD = {
    "jvp": lambda net, X, y: func.jvp(net, (X,), (X.cos(),)),
    "jvp(vmap)": lambda net, X, y: func.jvp(func.vmap(net), (X,), (X.cos(),)),
    "jacfwd of the cost": lambda net, X, y: func.jacfwd(cost_of_parameters(net))(parameters(net), X, y),
    "jacfwd(jacfwd)": lambda net, X, y: func.jacfwd(func.jacfwd(net))(X[0]),
    "jacfwd(jacfwd) of the cost": lambda net, X, y: func.jacfwd(func.jacfwd(net.cost))(X, y),
    "jacfwd(hessian)": lambda net, X, y: func.jacfwd(func.hessian(net))(X[0]),
}


def double_the_deltas(monkeypatch):
    right = equations.deltas
    monkeypatch.setattr(equations, "deltas", lambda *arguments: [2 * delta for delta in right(*arguments)])


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


@pytest.mark.parametrize(("activation", "output"), [("sigmoid", "sigmoid"), ("gaussian", "softmax")])
@pytest.mark.parametrize("name", REVERSE | FORWARD)
def test_transforms_match_autograd(name, activation, output, device):
    X, y = examples(device=device)
    nets = twins((4, 3, 2, 3), activation, output, device=device)
    assert_twins_agree(lambda net: (REVERSE | FORWARD)[name](net, X, y), nets)


@pytest.mark.parametrize("name", REVERSE)
def test_transforms_run_the_handwritten_rule(name, monkeypatch):
    X, y = examples()
    double_the_deltas(monkeypatch)
    with pytest.raises(AssertionError, match="not close"):
        assert_twins_agree(lambda net: REVERSE[name](net, X, y), twins())


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_matches_autograd(backend, device):
    if backend == "inductor" and not shutil.which("g++"):
        pytest.skip("Inductor needs a C++ compiler")
    manual, autograd = twins(activation="gaussian", device=device)
    X, y = examples(device=device)
    both = lambda net: net(X, y, lam=2.0) + net(X).square().sum()  # noqa: E731
    value = torch.compile(both, fullgraph=True, backend=backend)(manual)
    assert_same((value, gradients(value, manual)), (both(autograd), gradients(both(autograd), autograd)))


def test_compile_with_changing_batches_and_lambdas():
    manual, autograd = twins()
    compiled = torch.compile(manual, fullgraph=True, backend="aot_eager")
    for m, lam in ((6, 1.0), (9, 0.5), (14, 0.25)):
        X, y = examples(m)
        assert_same(gradients(compiled(X, y, lam), manual), gradients(autograd(X, y, lam), autograd))


@pytest.mark.parametrize("loss", [lambda net, X, y: net(X).sum(), lambda net, X, y: net(X, y, 0.0)])
def test_compile_runs_the_handwritten_rule(loss, monkeypatch):
    manual, autograd = twins()
    X, y = examples()
    double_the_deltas(monkeypatch)
    compiled = torch.compile(manual, fullgraph=True, backend="aot_eager")
    doubled = tuple(2 * part for part in gradients(loss(autograd, X, y), autograd))
    assert_same(gradients(loss(compiled, X, y), manual), doubled)


@pytest.mark.parametrize("name", ["vmap(grad) over examples", "jacrev(jacrev)", "hessian in X"])
def test_compile_around_a_transform(name):
    manual, autograd = twins()
    X, y = examples()
    transform = REVERSE[name]
    assert_same(torch.compile(transform, fullgraph=True, backend="aot_eager")(manual, X, y), transform(autograd, X, y))


def test_compiled_forward_over_forward_is_right_or_an_error():
    manual, autograd = twins()
    transform = FORWARD["jacfwd(jacfwd)"]
    try:
        compiled = torch.compile(transform, fullgraph=True, backend="aot_eager")(manual, *examples())
    except RuntimeError as error:
        # PyTorch puts a zero tangent on the meta device, as it does for two stock `W @ x` layers.
        assert "meta" in str(error)
    else:
        assert_same(compiled, transform(autograd, *examples()))


def test_a_compiled_penalty_on_the_input_gradient():
    X, _ = examples()

    def penalty(net):
        return func.grad(lambda X: net(X).sum())(X).square().sum()

    manual, autograd = twins()
    compiled = torch.compile(penalty, fullgraph=True, backend="aot_eager")
    assert_same(gradients(compiled(manual), manual), gradients(penalty(autograd), autograd))


def test_a_second_backward_through_a_compiled_network():
    X = examples()[0].requires_grad_()

    def second(net):
        h = torch.compile(net, fullgraph=True, backend="eager")(X)
        return gradients(torch.autograd.grad(h.square().sum(), X, create_graph=True)[0].square().sum(), net)

    assert_twins_agree(second, twins())


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_an_error_under_vmap_too(outputs, label):
    X, y = examples(classes=outputs)
    y[2] = label
    with pytest.raises(RuntimeError, match="out of bounds"):
        func.vmap(bp.Network([4, outputs]).cost)(X, y)


def test_export():
    net, _ = twins()
    X, _ = examples()
    assert_same(torch.export.export(net, (X,)).module()(2 * X), net(2 * X))
