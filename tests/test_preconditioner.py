"""The preconditioner and the rehearsal, beside their formulas written out."""

import pytest
import torch
from helpers import accuracy, assert_same, examples, gradients, twins

import bp_torch as bp
from bp_torch.architecture import Architecture
from bp_torch.estimators import BackpropClassifier
from bp_torch.objective import Objective, unroll
from bp_torch.solvers import rehearsal
from bp_torch.solvers.preconditioner import Preconditioner
from bp_torch.training import store


@pytest.mark.parametrize(("output", "kind"), [("linear", "squared_error"), ("sigmoid", "cross_entropy")])
def test_for_one_unit_it_inverts_the_damped_hessian_wherever_it_last_measured(output, kind):
    X, y = examples(200, 3, classes=2)
    X = X / 2 + torch.tensor([3.0, 0, -1])
    objective = Objective(Architecture([3, 1], "sigmoid", output), X, y, 5.0, kind, like=X)
    preconditioner = Preconditioner(objective, objective.sample(200), X.new_ones(4))
    centring = torch.eye(4, dtype=X.dtype)
    centring[1:, 0] = X.mean(0)

    for bias in (0.0, 2.0):  # with no weights, the curvature in z is the same for every example
        params = X.new_tensor([bias, 0, 0, 0])
        hessian = torch.autograd.functional.hessian(lambda p: objective.with_lambda(0)(p)[0], params)
        gradient = objective(params)[1]
        preconditioner.update(params, gradient)
        damping = 2 * 5.0 / 200 + 0.01 * gradient.norm()
        assert_same((hessian + damping * centring @ centring.T) @ preconditioner(gradient), gradient, 1e-9)


class Doubling:
    def update(self, params, gradient):
        pass

    def __call__(self, vector):
        return 2 * vector


def test_the_rehearsal_takes_nesterovs_steps_with_a_falling_rate_and_decay():
    X = examples(4200)[0]
    y, net = X[:, :3].argmax(1), twins()[1]
    params = unroll(net.thetas())
    objective = Objective(net.architecture, X, y, 0.5, "cross_entropy", like=X)
    found = rehearsal.rehearsed(objective, Doubling(), params, gradient=params)

    batches, velocity = rehearsal._batches(4200), 0
    assert batches.shape == (45, 466) and len(batches[:9].unique()) == 9 * 466
    for i, rows in enumerate(batches):
        store(params, net)
        left = 1 - i / 45
        W1, b1, W2, b2 = gradients(net.cost(X[rows], y[rows], 0.5 + 8 * 0.5 * left, m=4200), net)
        gradient = unroll([torch.column_stack([b1, W1]), torch.column_stack([b2, W2])])
        promised = 2 * gradient @ gradient / net.cost(X[rows], y[rows], 0).item()
        step = -min(0.25, 0.3 / promised) * min(1, left / 0.7) * 2 * gradient
        velocity = 0.75 * velocity + step
        params = params + 0.75 * velocity + step
    assert_same(found, params, 1e-9)


def test_the_rehearsal_leaves_an_estimator_most_of_its_max_fun():
    X = examples(4200)[0]
    with pytest.warns(match="Maximum iterations"):
        model = BackpropClassifier((10,), solver="lbfgs", max_fun=30, tol=0).fit(X.numpy(), X[:, :3].argmax(1).numpy())
    assert model.n_iter_ > 12


def test_the_rehearsal_takes_weights_too_small_for_float32():
    X = examples(4200, dtype=torch.float32)[0]
    y, net = X[:, :3].argmax(1), twins(dtype=torch.float32)[0]
    bp.fit(net, X, y, 0, iterations=1, sample_weight=torch.full((4200,), 1e-45, dtype=torch.float64))
    assert accuracy(net, X, y) > 0.95
