"""`fit`, as users call it."""

from statistics import median

import pytest
import torch
from helpers import PAIRINGS, accuracy, assert_same, examples, gradients, twins
from hypothesis import given, settings
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch.choices import FULL_BATCH
from bp_torch.objective import unroll

SOURCE_ACCURACY = 0.9922
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_the_defaults_learn_the_digits(digits, seed, device):
    net = bp.Network([400, 25, 10], seed=seed, device=device)
    records = []
    result = bp.fit(net, *digits, on_step=records.append)
    assert accuracy(net, *digits) >= SOURCE_ACCURACY
    assert result.cost == pytest.approx(net.double().cost(*digits).item(), rel=1e-6)
    # Without the preconditioner this takes about 200.
    assert next(record.evaluations for record in records if record.cost <= 0.32) < 90


def test_cg_learns_the_digits_as_the_course_does(digits, device):
    nets = [bp.Network([400, 25, 10], seed=seed, device=device) for seed in range(5)]
    assert [bp.fit(net, *digits, optimizer="cg", iterations=500).iterations for net in nets] == [500] * 5
    assert median(accuracy(net, *digits) for net in nets) >= SOURCE_ACCURACY


def test_one_seed_gives_one_result_and_no_global_state_changes(digits, kernel):
    first, second = (bp.Network([400, 25, 10], seed=7) for _ in range(2))
    X, state = digits[0].clone(), torch.get_rng_state()
    results = [bp.fit(net, X, digits[1], target_cost=0.34) for net in (first, second)]
    assert results[0].stop_reason == "target_cost" and results[0].cost == results[1].cost
    assert_same(first.thetas(), second.thetas(), 0)
    assert torch.equal(state, torch.get_rng_state()) and torch.equal(X, digits[0])
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
def test_lbfgs_ends_at_a_minimum_of_the_exact_cost(activation, output, kind, device):
    net, judge = twins((4, 6, 3), activation, output, device=device)
    X, y = examples(50, device=device)
    start = net.cost(X, y, 0.5, kind)
    result = bp.fit(net, X, y, 0.5, kind=kind, iterations=60 if activation == "relu" else 1000)
    judge.load_state_dict(net.state_dict())
    cost = judge.cost(X, y, 0.5, kind)
    assert result.cost == pytest.approx(cost.item(), rel=1e-12) and cost < 0.9 * start
    if activation != "relu":  # whose minima lie on kinks
        assert max(part.abs().max() for part in gradients(cost, judge)) < 1e-6


@pytest.mark.parametrize("optimizer", FULL_BATCH)
def test_ridge_regression_reaches_its_closed_form(optimizer, device):
    X, _ = examples(40, device=device)
    y = X @ X[0] + 3 + X[:, 0].sin()
    net, _ = twins((4, 1), output="linear", device=device)
    bp.fit(net, X, y, 2.0, optimizer)
    A = torch.column_stack([torch.ones_like(y), X])
    expected = torch.linalg.solve(A.T @ A + torch.diag(y.new_tensor([0, 2, 2, 2, 2])), A.T @ y)
    assert_same(net.thetas()[0][0], expected, 1e-6)


@pytest.mark.parametrize("optimizer", FULL_BATCH)
@pytest.mark.parametrize("seed", range(3))
def test_a_hidden_layer_learns_xor(optimizer, seed):
    net = bp.Network([2, 6, 1], seed=seed)
    bp.fit(net, *XOR, 0.001, optimizer)
    assert net.predict(XOR[0]).tolist() == XOR[1]


@settings(max_examples=60)
@given(
    sizes=st.lists(st.sampled_from([1, 2, 5, 70]), min_size=1, max_size=3),
    pairing=st.sampled_from([each for each in PAIRINGS if "poisson" not in each]),
    optimizer=st.sampled_from(FULL_BATCH),
    m=st.sampled_from([1, 3, 80]),
    scale=st.sampled_from([0, 1e-6, 1, 1e6]),
    lam=st.sampled_from([0, 1e-3, 1, 1e6]),
)
def test_the_cost_falls_at_every_iteration_on_any_problem(sizes, pairing, optimizer, m, scale, lam):
    activation, output, kind = pairing
    net = bp.Network([*sizes, 3], activation, output, seed=0)
    X, y = examples(m, sizes[0], dtype=torch.float32)
    records = []
    result = bp.fit(net, scale * X, y, lam, optimizer, 12, kind=kind, on_step=records.append)
    costs = list({record.iterations: record.cost for record in records}.values())
    assert len(costs) == result.iterations + 1 and costs == sorted(set(costs), reverse=True)
    assert [record.stop_reason is not None for record in records] == [False] * (len(records) - 1) + [True]
    assert all(theta.isfinite().all() for theta in net.thetas())


@pytest.mark.parametrize("optimizer", FULL_BATCH)
@pytest.mark.parametrize("iterations", [0, 1, 2])
@pytest.mark.parametrize("m", [30, 5000])
def test_iterations_are_counted_exactly(optimizer, iterations, m, device):
    net, _ = twins(device=device)
    X, y = examples(m, device=device)
    result = bp.fit(net, X, y, optimizer=optimizer, iterations=iterations)
    assert (result.iterations, result.stop_reason) == (iterations, "iterations")
    assert result.evaluations > iterations
    assert result.cost == pytest.approx(net.cost(X, y).item(), rel=1e-12)


def test_a_target_stops_at_the_first_iteration_that_meets_it():
    fifth = bp.fit(twins()[0], *examples(30), iterations=5).cost
    result = bp.fit(twins()[0], *examples(30), target_cost=fifth)
    assert (result.stop_reason, result.iterations, result.cost) == ("target_cost", 5, fifth)
    assert bp.fit(twins()[0], *examples(30), target_cost=100).iterations == 0


@pytest.mark.parametrize("optimizer", FULL_BATCH)
def test_float32_with_no_progress_left_says_so(optimizer, device):
    net, _ = twins((4, 3), dtype=torch.float32, device=device)
    X, y = examples(30)
    result = bp.fit(net, X, y, optimizer=optimizer, iterations=10_000)
    assert result.stop_reason == "no_progress" and result.evaluations < 300
    assert result.cost == pytest.approx(bp.fit(net.double(), X, y).cost, rel=1e-6)


@pytest.mark.parametrize("optimizer", FULL_BATCH)
@pytest.mark.filterwarnings("error")
def test_a_zero_gradient_says_so(optimizer, device):
    net = bp.Network([2, 3, 1], epsilon=0, device=device)
    result = bp.fit(net, *XOR, 0, optimizer)
    assert (result.stop_reason, result.iterations) == ("zero_gradient", 0)
    assert not any(theta.any() for theta in net.thetas())


def test_gd_with_a_rate_is_the_textbook_update(device):
    net, other = twins(device=device)
    X, y = examples(30, device=device)
    assert bp.fit(net, X, y, optimizer="gd", iterations=20, learning_rate=0.5).evaluations == 21
    with torch.no_grad():
        for _ in range(20):
            with torch.enable_grad():
                parts = gradients(other.cost(X, y), other)
            for parameter, part in zip(other.parameters(), parts, strict=True):
                parameter -= 0.5 * part
    assert_same(net.thetas(), other.thetas())


def test_a_rate_that_overflows_is_backed_away_from(device):
    net, _ = twins(activation="identity", output="linear", dtype=torch.float32, device=device)
    X, y = examples(30)
    start = net.cost(X, y, kind="squared_error")
    result = bp.fit(net, X, y, optimizer="gd", iterations=3, learning_rate=1e30)
    assert result.iterations == 3 and net.cost(X, y, kind="squared_error") < start


@pytest.mark.parametrize("optimizer", FULL_BATCH)
@pytest.mark.parametrize("frozen", [{"layers.0.weight", "layers.0.bias"}, {"layers.1.weight"}, {"layers.0.bias"}])
@pytest.mark.parametrize("m", [30, 5000])
def test_frozen_parameters_are_left_alone(optimizer, frozen, m, device):
    net, start = twins(device=device)
    for name in frozen:
        net.get_parameter(name).requires_grad_(False)
    bp.fit(net, *examples(m), optimizer=optimizer, iterations=10)
    assert {name for name, values in net.named_parameters() if torch.equal(values, start.get_parameter(name))} == frozen
    assert all(parameter.grad is None for parameter in net.parameters())


def test_the_rehearsal_never_undoes_earlier_training(digits):
    net = bp.Network([400, 25, 10], seed=0)
    trained = bp.fit(net, *digits, iterations=20).cost
    assert bp.fit(net, *digits, iterations=1).cost < trained


def test_the_rehearsal_does_not_flatten_a_deep_network():
    X = 4 * torch.rand(16_000, 2, generator=torch.Generator().manual_seed(0)) - 2
    y = X.prod(1) > 0
    net = bp.Network([2, 10, 10, 1], seed=0)
    bp.fit(net, X, y, lam=3, iterations=100)
    assert accuracy(net, X, y) > 0.95


def test_a_huge_column_and_a_constant_one_do_no_harm():
    X, _ = examples(200, dtype=torch.float32)
    y = X[:, 0] + X[:, 1] > 0
    X[:, 0] *= 1e3
    X[:, 3] = 2000
    net = bp.Network([4, 1], output="linear", seed=0)
    bp.fit(net, X, y, lam=0)
    assert accuracy(net, X, y) > 0.95


@pytest.mark.parametrize(("spread", "offset"), [(1, 1e5), (1e6, 1.7e9)])
@pytest.mark.parametrize("seed", range(10))
def test_a_column_of_dates_does_not_stop_logistic_regression(spread, offset, seed):
    X, _ = examples(5000, 6, seed=seed, dtype=torch.float32)
    X, y = X[:, :5].clone(), X.sum(1) > 0
    best = bp.fit(bp.Network([5, 1], seed=0), X, y).cost
    X[:, 0] = spread * X[:, 0] + offset
    assert bp.fit(bp.Network([5, 1], seed=seed), X, y).cost < 1.02 * best


def test_the_results_tensors_are_ordinary_ones():
    net, _ = twins()
    result = bp.fit(net, *examples(), iterations=2)
    assert torch.equal(result.params.requires_grad_(), unroll(net.thetas()))
    assert not result.gradient.is_inference()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_makes_no_difference(context):
    inside, outside = twins(dtype=torch.float32)
    X, y = examples(30)
    with context():
        bp.fit(inside, X, y, iterations=5)
    bp.fit(outside, X.requires_grad_(), y, iterations=5)
    assert_same(inside.thetas(), outside.thetas(), 0)


def test_a_watcher_can_use_the_network_and_its_error_loses_nothing():
    net, _ = twins()
    X, y = examples(30)
    seen = []

    def watch(progress):
        seen.append(progress.cost)
        cost = net.cost(X, y)
        cost.backward()
        assert cost.item() == pytest.approx(progress.cost, rel=1e-12)
        if progress.iterations == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bp.fit(net, X, y, on_step=watch)
    assert len(seen) == 4 and net.cost(X, y).item() == pytest.approx(seen[-1], rel=1e-12)
