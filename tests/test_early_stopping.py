"""Patience and weights, which every solver takes."""

import pytest
import torch
from helpers import accuracy, assert_same, examples, twins
from hypothesis import given
from hypothesis import strategies as st

import bp_torch as bp

SOLVERS = [{"optimizer": "lbfgs"}, {"optimizer": "gd"}, {"optimizer": "adam", "learning_rate": 0.03}]


def noisy(m, seed, device="cpu"):
    """The label follows the first input, loosely."""
    X, _ = examples(m, 9, seed=seed, device=device)
    return X[:, 1:], (X[:, 0] + X[:, 1] > 0).long()


@pytest.mark.parametrize("settings", SOLVERS)
def test_it_stops_early_and_keeps_the_best_weights(settings, device):
    (net, judge), seen = twins((8, 20, 1), "tanh", device=device), []
    held = noisy(200, 1, device)

    def watch(progress):
        judge.load_state_dict(net.state_dict())
        assert progress.validation_cost == pytest.approx(judge.cost(*held, 0).item())
        seen.append((progress.validation_cost, progress.iterations, net.thetas()))

    result = bp.fit(net, *noisy(60, 0), 0, validation=held, patience=4, on_step=watch, **settings)
    lowest, at, thetas = min(seen[:-1], key=lambda each: each[0])
    assert (result.stop_reason, result.best_iteration, result.iterations) == ("early_stopping", at, at + 4)
    assert at > 0 and result.validation_cost == lowest
    assert result.cost == pytest.approx(net.cost(*noisy(60, 0), 0).item())
    assert_same(net.thetas(), thetas, 0)

    again = twins((8, 20, 1), "tanh", device=device)[0]
    result = bp.fit(again, *noisy(60, 0), 0, iterations=at + 2, validation=held, patience=4, **settings)
    assert result.stop_reason == "iterations"
    assert_same(again.thetas(), thetas, 0)


def test_validation_alone_changes_nothing():
    watched, plain = twins((8, 20, 1))
    assert bp.fit(watched, *noisy(60, 0), 0, iterations=30, validation=noisy(200, 1)).best_iteration is None
    assert bp.fit(plain, *noisy(60, 0), 0, iterations=30).validation_cost is None
    assert_same(watched.thetas(), plain.thetas(), 0)


def test_with_no_validation_rows_it_watches_the_training_cost():
    def ends(**settings):
        settings |= {"learning_rate": 1, "batch_size": 10, "patience": 3, "tolerance": 1e-4}
        return bp.fit(twins((8, 1))[0], *noisy(60, 0), 1, "sgd", 999, **settings)

    constant, adaptive, least = ends(), ends(schedule="adaptive"), bp.fit(twins((8, 1))[0], *noisy(60, 0), 1).cost
    assert constant.stop_reason == adaptive.stop_reason == "plateau"
    assert adaptive.iterations >= constant.iterations + 9 * 3  # 1 / 5⁹ is the first rate under 1e-6
    assert adaptive.cost - least < (constant.cost - least) / 10


def test_it_outlasts_the_first_plateau():
    net, costs = bp.Network([2, 4, 1], epsilon=0.3, seed=0), []
    xor = [[0, 0], [0, 1], [1, 0], [1, 1]], torch.tensor([0, 1, 1, 0])
    settings = {"learning_rate": 1, "momentum": 0.9, "patience": 5, "tolerance": 1e-3}
    result = bp.fit(net, *xor, 0, "sgd", 3000, on_step=lambda at: costs.append(at.cost), **settings)
    assert max(costs[60:100]) - min(costs[60:100]) < 1e-3
    assert result.stop_reason == "plateau" and accuracy(net, *xor) == 1


@pytest.mark.parametrize("settings", SOLVERS[::2])
def test_it_stops_where_one_class_is_the_best_answer(settings):
    X, _ = examples(600, 9)
    X, y = X[:, 1:], (X[:, 0] > 1.5).long()
    net = twins((8, 20, 1), "tanh")[0]
    result = bp.fit(net, X[:300], y[:300], 0, validation=(X[300:], y[300:]), patience=3, **settings)
    assert result.stop_reason == "early_stopping" and result.iterations <= result.best_iteration + 30
    assert not net.predict(X).any()


@pytest.mark.parametrize("size", [1e-42, 1e40])
@pytest.mark.parametrize("settings", SOLVERS[::2])
def test_only_lambda_feels_the_size_of_the_weights(size, settings):
    (ours, theirs), weights = twins(dtype=torch.float32), torch.arange(6, dtype=torch.float64)
    bp.fit(ours, *examples(), 0, iterations=3, sample_weight=size * weights, **settings)
    bp.fit(theirs, *examples(), 0, iterations=3, sample_weight=weights, **settings)
    assert_same(ours.thetas(), theirs.thetas(), 1e-5)


@given(weights=st.lists(st.integers(0, 3), min_size=9, max_size=9).filter(any), lam=st.sampled_from([0, 2]))
def test_a_weight_is_a_number_of_copies(weights, lam):
    (weighted, repeated), (X, y), counts = twins(), examples(9), torch.tensor(weights)
    for settings in ({"optimizer": "cg"}, {"optimizer": "adam", "batch_size": 99}):
        ours = bp.fit(weighted, X, y, lam, iterations=3, sample_weight=weights, **settings)
        theirs = bp.fit(
            repeated, X.repeat_interleave(counts, 0), y.repeat_interleave(counts), lam, iterations=3, **settings
        )
        assert ours.cost == pytest.approx(theirs.cost, rel=1e-9)
        assert_same(weighted.thetas(), repeated.thetas(), 1e-8)


def test_lbfgs_ignores_rows_of_no_weight_on_each_kernel(kernel, digits):
    X, y = digits
    kept = torch.arange(len(y)) % 3 == 0
    net = bp.Network([400, 25, 10], seed=0)
    result = bp.fit(net, X.where(kept[:, None], 50), y.where(kept, 0), iterations=30, sample_weight=kept)
    assert result.cost == pytest.approx(net.cost(X[kept], y[kept]).item(), rel=1e-5)
    assert accuracy(net, X[kept], y[kept]) > 0.99


@pytest.mark.parametrize(
    ("class_weight", "each"), [("balanced", [1 / 2, 4 / 3, 4]), ([1, 0, 5], [1, 0, 5]), ({2: 5}, [1, 1, 5])]
)
def test_class_weights_are_weights_of_rows(class_weight, each, device):
    (by_class, by_row), X, y = twins(device=device), examples(12)[0], torch.tensor([0] * 8 + [1] * 3 + [2])
    own = torch.tensor(each, dtype=torch.float64)[y]
    ours = bp.fit(by_class, X, y, 1, "adam", 2, batch_size=1, class_weight=class_weight, validation=(X[7:], y[7:]))
    theirs = bp.fit(by_row, X, y, 1, "adam", 2, batch_size=1, sample_weight=own, validation=(X[7:], y[7:], own[7:]))
    assert ours.validation_cost == pytest.approx(theirs.validation_cost, rel=1e-12)
    assert_same(by_class.thetas(), by_row.thetas())


def test_balanced_classes_share_the_total_of_the_rows_weights():
    net = bp.Network([1, 1], dtype=torch.float64)
    bp.fit(net, torch.zeros(5, 1), [0, 0, 0, 0, 1], sample_weight=[1, 2, 3, 4, 0.5], class_weight="balanced")
    assert net([0]).item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_weight": [1, 2]}, r"sample_weight has shape \(2,\); expected \(6,\)"),
        ({"sample_weight": [1, 1, -1, 1, 1, 1]}, r"sample_weight\[2\] is -1"),
        ({"sample_weight": [1, 1, 1, 1, 1, float("nan")]}, r"sample_weight\[5\] is NaN"),
        ({"sample_weight": [0] * 6}, "above zero"),
        ({"class_weight": "even"}, "balanced"),
        ({"class_weight": {3: 1}}, "from 0 to 2"),
        ({"class_weight": [1, 2]}, r"expected \(3,\)"),
        ({"class_weight": "balanced", "y": torch.ones(6, 3)}, "not one class for each"),
        ({"validation": torch.ones(2, 4)}, r"expected \(X, y\)"),
        ({"validation": (torch.ones(2, 5), [0, 1])}, "in validation, X has shape"),
        ({"patience": 0}, "patience is 0"),
        ({"tolerance": 0.1}, "without patience"),
    ],
)
def test_mistakes(settings, message):
    X, y = examples()
    with pytest.raises(bp.InputError, match=message):
        bp.fit(twins()[0], **{"X": X, "y": y} | settings)
