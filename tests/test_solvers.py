"""The solvers' parts, on problems whose answers are known."""

import math

import numpy as np
import pytest
import torch
from helpers import assert_same, examples
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.solvers import scalars
from bp_torch.solvers.descent import Descent
from bp_torch.solvers.first_order import ConjugateGradients, FixedRate, SteepestDescent
from bp_torch.solvers.kronecker import KroneckerInverse, spectrum
from bp_torch.solvers.lbfgs import LBFGS
from bp_torch.solvers.line_search import Wolfe, begin, judge

SEEDS = st.integers(0, 2**32 - 1)


class NoPreconditioner:
    def update(self, params, gradient):
        pass

    def __call__(self, vector):
        return vector


DIRECTIONS = {
    "lbfgs": lambda like: LBFGS(NoPreconditioner(), like),
    "cg": ConjugateGradients,
    "gd": lambda like: SteepestDescent(),
    "fixed rate": lambda like: FixedRate(0.4),
}


@pytest.fixture(params=["numbers", "tensors"], autouse=True)
def kind_of_scalar(request, monkeypatch):
    monkeypatch.setattr(scalars, "is_on_host", lambda value: request.param == "numbers")


def descent(function, start, name):
    params = torch.as_tensor(start, dtype=torch.float64)

    def objective(x):
        x = x.clone().requires_grad_()
        cost = function(x)
        return cost.detach(), torch.autograd.grad(cost, x)[0]

    return Descent(objective, params, DIRECTIONS[name](params))


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.parametrize(("name", "evaluations"), [("lbfgs", 80), ("cg", 250)])
def test_rosenbrocks_valley(name, evaluations):
    solver = descent(rosenbrock, [-1.2, 1], name)
    for _ in range(evaluations):
        solver.step()
    assert_same(solver.params, torch.ones_like(solver.params), 1e-6)


@pytest.mark.parametrize("beyond", [math.inf, math.nan])
@pytest.mark.parametrize("name", DIRECTIONS)
def test_a_trial_that_is_not_finite_is_backed_away_from(name, beyond):
    tried = []

    def cliff(x):
        tried.append(x.item())
        return (1 + 50 * (x - 0.2) ** 2).sum() * (beyond if x > 0.3 else 1)

    solver, costs = descent(cliff, [0.0], name), []
    for _ in range(60):
        solver.step()
        costs.append(float(solver.cost))
    assert max(tried) > 0.3
    assert all(map(math.isfinite, costs)) and costs == sorted(costs, reverse=True)
    assert solver.params.item() == pytest.approx(0.2, abs=1e-4)


@pytest.mark.parametrize("name", DIRECTIONS)
def test_a_lower_cost_with_a_nan_gradient_is_not_taken(name):
    solver = descent(lambda x: (2 - x + 0 * torch.relu(0.3 - x).sqrt() + 0 * (x * (x < 0.3)).sqrt()).sum(), [0.1], name)
    for _ in range(40):
        solver.step()
    assert solver.is_finite and 0.1 < solver.params.item() < 0.3


@pytest.mark.parametrize("name", DIRECTIONS)
def test_equal_gradients_in_a_row_divide_nothing_by_zero(name):
    solver, changes = descent(lambda x: 1 + (x - 5).abs().sum(), [0.0], name), []
    for _ in range(150):
        changes.append(solver.step().change.item())
    assert 0 in changes
    assert solver.is_finite and solver.params.item() == pytest.approx(5, abs=1e-3)


@given(seed=SEEDS)
def test_cg_is_polak_ribiere_with_strong_wolfe_steps(seed):
    solver = descent(rosenbrock, examples(1, 4, seed=seed)[0][0], "cg")
    direction = -solver.gradient
    for _ in range(12):
        cost, gradient = solver.cost, solver.gradient
        trial = solver.step()
        assert_same(trial.step / trial.step.norm(), direction / direction.norm(), 1e-8)
        if trial.accepted:
            assert solver.cost <= cost + 0.01 * gradient @ trial.step
            assert abs(solver.gradient @ trial.step) <= 0.5 * abs(gradient @ trial.step)
            beta = solver.gradient @ (solver.gradient - gradient) / (gradient @ gradient)
            direction = beta * direction - solver.gradient
            direction = direction if direction @ solver.gradient < 0 else -solver.gradient


@given(seed=SEEDS)
def test_lbfgs_proposes_what_the_bfgs_update_gives(seed):
    solver = descent(rosenbrock, examples(1, 8, seed=seed)[0][0], "lbfgs")
    trials, identity = [solver.step()], torch.eye(8, dtype=torch.float64)
    for _ in range(16):
        gradient = solver.gradient
        trial = solver.step()
        if trials[-1].accepted:
            H = solver.direction._scale * identity
            for s, y in ((past.step, past.change) for past in trials[-8:] if past.accepted):
                V = identity - torch.outer(y, s) / (s @ y)
                H = V.T @ H @ V + torch.outer(s, s) / (s @ y)
            assert_same(trial.step, -H @ gradient, 1e-8)
        trials.append(trial)


@pytest.mark.parametrize(("fall", "is_enough"), [(0.011, True), (0.009, False), (-0.001, False)])
def test_a_step_must_bring_its_share_of_the_fall_that_the_slope_promised(fall, is_enough):
    search = begin(np.float64(1), np.float64(-1))
    _, accepted, _ = judge(search, np.float64(1 - fall), np.float64(0), Wolfe(0.01, 0.5, 0.5), eps=1e-16)
    assert accepted == is_enough


def second_moment(factor):
    within = factor.basis * factor.variances @ factor.basis.T
    if factor.rest is None:
        return within
    return within + factor.rest * (torch.eye(len(within), dtype=within.dtype) - factor.basis @ factor.basis.T)


@given(inputs=st.integers(1, 7), units=st.integers(1, 7), rank=st.integers(1, 7), seed=SEEDS)
def test_the_kronecker_inverse_solves_its_system(inputs, units, rank, seed):
    a, delta = examples(inputs, 30, seed=seed)[0], examples(units, 30, seed=seed + 1)[0]
    A, G = spectrum(a, rank), spectrum(delta, rank)
    assert_same(second_moment(A).trace(), (a @ a.T).trace() / 30)
    if rank >= inputs:
        assert_same(second_moment(A), a @ a.T / 30)

    mean, vector = a[:, :1], examples(1, (1 + inputs) * units, seed=seed + 2)[0][0]
    solution = KroneckerInverse.of(mean, A, G, damping=a.new_tensor(0.1))(vector)
    uncentre = torch.eye(1 + inputs, dtype=a.dtype)
    uncentre[1:, :1] = mean
    uncentre = torch.kron(uncentre, torch.eye(units, dtype=a.dtype))
    centred = torch.kron(torch.block_diag(a.new_ones(1, 1), second_moment(A)), second_moment(G).contiguous())
    system = uncentre @ (centred + 0.1 * torch.eye(len(vector), dtype=a.dtype)) @ uncentre.T
    assert_same(system @ solution, vector, 1e-9)
