"""sgd and adam: the steps, their order, the schedules and divergence."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import PAIRINGS, accuracy, assert_same, examples, twins
from hypothesis import given
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch import objective

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
RULES = [
    ("sgd", {}),
    ("sgd", {"momentum": 0.8}),
    ("sgd", {"momentum": 0.8, "nesterov": True}),
    ("adam", {}),
    ("adam", {"betas": (0.7, 0.9), "epsilon": 1e-3}),
]


def with_torch_optim(net, X, y, lam, optimizer, settings, size, rates, kind="cross_entropy", weights=None):
    """`rates` gives the rate from the epochs done, which may be a fraction."""
    settings = {{"epsilon": "eps"}.get(name, name): value for name, value in settings.items()}
    stock = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer](net.parameters(), **settings)
    batches = torch.arange(len(X)).split(size)
    for epoch in range(3):
        for k, rows in enumerate(batches):
            stock.param_groups[0]["lr"] = rates(epoch + k / len(batches))
            stock.zero_grad()
            if weights is None:
                cost = net.cost(X[rows], y[rows], lam, kind, m=len(X))
            else:
                each = [weights[i] * net.cost(X[i : i + 1], y[i : i + 1], 0, kind) for i in rows]
                cost = sum(each) / len(rows) / weights.mean()
                cost = cost + lam / 2 / weights.sum() * sum(W.square().sum() for W in net.weights)
            cost.backward()
            stock.step()


@pytest.mark.parametrize(("optimizer", "settings"), RULES)
@pytest.mark.parametrize("size", [1, 4, 23, 100])
def test_the_steps_are_those_of_torch_optim(optimizer, settings, size, device):
    (ours, theirs), (X, y) = twins(device=device), examples(23, device=device)
    result = bp.fit(ours, X, y, 2, optimizer, epochs=3, batch_size=size, learning_rate=0.1, shuffle=False, **settings)
    with_torch_optim(theirs, X, y, 2, optimizer, settings, size, lambda _: 0.1)
    assert_same(ours.thetas(), theirs.thetas(), 1e-10)
    assert (result.iterations, result.evaluations, result.stop_reason) == (3, 3 * math.ceil(23 / size), "iterations")
    assert result.cost == pytest.approx(theirs.cost(X, y, 2).item(), rel=1e-10)


@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
def test_so_they_are_for_every_network_with_weighted_rows(activation, output, kind, device):
    (ours, theirs), (X, y) = twins((4, 5, 2, 3), activation, output, device=device), examples(11, device=device)
    weights = X[:, 0].abs().round()
    settings = {"epochs": 3, "batch_size": 2, "learning_rate": 0.02, "shuffle": False}
    bp.fit(ours, X, y, 2, "sgd", kind=kind, sample_weight=weights, **settings)
    with_torch_optim(theirs, X, y, 2, "sgd", {}, 2, lambda _: 0.02, kind, weights)
    assert_same(ours.thetas(), theirs.thetas(), 1e-10)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("cosine", lambda done: 0.2 * math.cos(math.pi * done / 6) ** 2),
        ("inverse", lambda done: 0.2 / math.sqrt(int(done) + 1)),
        ("invscaling", lambda done: 0.2 / math.sqrt(23 * int(done) + 1)),
    ],
)
@pytest.mark.parametrize(("optimizer", "settings"), RULES[2:4])
def test_schedules(schedule, rates, optimizer, settings):
    (ours, theirs), (X, y) = twins(), examples(23)
    bp.fit(ours, X, y, 1, optimizer, 3, batch_size=4, learning_rate=0.2, shuffle=False, schedule=schedule, **settings)
    with_torch_optim(theirs, X, y, 1, optimizer, settings, 4, rates)
    assert_same(ours.thetas(), theirs.thetas(), 1e-10)


def test_a_batch_of_several_blocks_is_one_batch(monkeypatch):
    monkeypatch.setattr(objective, "block_rows", lambda *_: 3)
    (ours, theirs), (X, y) = twins(), examples(23)
    bp.fit(ours, X, y, 2, "adam", epochs=3, batch_size=10, learning_rate=0.1, shuffle=False)
    with_torch_optim(theirs, X, y, 2, "adam", {}, 10, lambda _: 0.1)
    assert_same(ours.thetas(), theirs.thetas(), 1e-10)


def test_large_batches_on_each_kernel(kernel, digits):
    ours, theirs = twins((400, 50, 10), dtype=torch.float32)
    X, y = (values[::2] for values in digits)
    bp.fit(ours, X, y, 1, "sgd", epochs=3, batch_size=600, learning_rate=0.5, shuffle=False)
    with_torch_optim(theirs, X, y, 1, "sgd", {}, 600, lambda _: 0.5)
    assert_same(ours.thetas(), theirs.thetas(), 1e-5)


@pytest.mark.parametrize("size", [1, 8, 40])
def test_every_batch_size_reaches_the_same_minimum(size):
    X, y = examples(40)
    exact, net = twins((4, 3))[0], twins((4, 3))[0]
    best = bp.fit(exact, X, y, 20)
    result = bp.fit(net, X, y, 20, "sgd", epochs=150, batch_size=size, learning_rate=size / 40, schedule="cosine")
    assert result.cost == pytest.approx(best.cost, rel=1e-5)
    assert_same(net.thetas(), exact.thetas(), 3e-3)


@given(m=st.integers(1, 60), size=st.integers(1, 70), seed=st.integers(0, 99))
def test_an_epoch_takes_each_row_once(m, size, seed):
    """With a column for each row and a tiny rate, a weight moves in step with how often its row was taken."""
    net, records = bp.Network([m, 1], output="linear", epsilon=0, dtype=torch.float64), []
    settings = {"batch_size": size, "learning_rate": 1e-9, "seed": seed, "on_step": records.append}
    bp.fit(net, torch.eye(m), torch.ones(m), 0, "sgd", 1, **settings)
    sizes = [len(rows) for rows in torch.arange(m).split(size) for _ in rows]
    assert sorted((1e-9 / net.weights[0][0]).tolist()) == pytest.approx(sorted(sizes))
    assert [record.cost for record in records] == pytest.approx([0.5] * 3)


def test_each_epoch_has_a_new_order():
    """At a rate of 1, a bias alone ends each epoch on the target of its last row."""
    net, last = bp.Network([1, 1], output="linear"), set()
    settings = {
        "batch_size": 1,
        "learning_rate": 1,
        "seed": 0,
        "on_step": lambda at: last.add(round(at.params[0].item())),
    }
    bp.fit(net, torch.zeros(50, 1), torch.arange(50.0), 0, "sgd", 6, **settings)
    assert len(last) > 4


def test_the_order_follows_the_seed_and_no_global_state():
    def weights(**settings):
        net = twins()[0]
        bp.fit(net, *examples(40), 1, "sgd", 2, batch_size=4, **settings)
        return net.weights[0]

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    assert torch.equal(weights(), weights()) and torch.equal(weights(seed=1), weights(seed=1))
    assert not torch.equal(weights(seed=1), weights(seed=2)) and not torch.equal(weights(), weights(shuffle=False))
    weights(on_step=lambda _: torch.get_num_threads() == threads or pytest.fail("a watcher lost its threads"))
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_a_thread_that_starts_during_a_step_has_all_its_threads(monkeypatch):
    def count():
        with ThreadPoolExecutor() as pool:
            return pool.submit(torch.get_num_threads).result()

    counts = [count()]
    monkeypatch.setattr(torch, "_fused_adam_", lambda *_, **__: counts.append(count()))
    bp.fit(twins()[0], *examples(), 1, "adam", 1)
    assert counts == [counts[0]] * 2


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_it_learns_the_digits_though_they_are_sorted(optimizer, digits, device):
    net = bp.Network([400, 25, 10], seed=0, device=device)
    bp.fit(net, *digits, optimizer=optimizer, epochs=20)
    assert accuracy(net, *digits) > 0.9


@pytest.mark.parametrize(("optimizer", "settings"), RULES[2:4])
def test_a_frozen_layer_stays(optimizer, settings, device):
    net, before = twins(device=device)
    net.layers[0].weight.requires_grad_(False)
    bp.fit(net, *examples(40), 1, optimizer, 3, batch_size=4, **settings)
    moved = [not torch.equal(*pair) for pair in zip(net.parameters(), before.parameters(), strict=True)]
    assert moved == [False, True, True, True]


def test_an_interruption_leaves_the_last_whole_epoch(monkeypatch):
    def interrupt(progress):
        if progress.iterations == 2:
            monkeypatch.setattr(torch, "_fused_adam_", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))

    (net, expected), threads = twins(), torch.get_num_threads()
    bp.fit(expected, *examples(40), 1, "adam", 2)
    with pytest.raises(KeyboardInterrupt):
        bp.fit(net, *examples(40), 1, "adam", 5, on_step=interrupt)
    assert_same(net.thetas(), expected.thetas(), 0)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("seed", range(3))
def test_the_classic_algorithm_stops_once_all_are_correct(seed):
    net, scores = bp.Network([2, 4, 1], seed=seed), []
    settings = {"kind": "squared_error", "batch_size": 1, "learning_rate": 2}
    watch = lambda _: scores.append(net.predict(XOR[0]).tolist() == XOR[1])  # noqa: E731
    result = bp.fit(net, *XOR, 0, "sgd", 5000, on_step=watch, **settings)
    assert result.stop_reason == "all_correct" and scores.index(True) == result.iterations
    assert bp.fit(net, *XOR, 0, "sgd", 5, until_correct=False, **settings).iterations == 5
    assert bp.fit(net, *XOR, 0, "sgd", 5, target_cost=1e-9, **settings).iterations == 5


def test_any_solver_can_stop_when_several_labels_are_all_correct():
    net, targets = bp.Network([2, 4, 2], seed=0), [[0.0, 0], [1, 0], [1, 0], [0, 1]]
    assert bp.fit(net, XOR[0], targets, 0, until_correct=True).stop_reason == "all_correct"
    assert net(XOR[0]).round().tolist() == targets and (net(XOR[0]) - torch.tensor(targets)).abs().max() > 0.01


def test_the_target_is_for_the_exact_cost():
    net, costs = twins()[0], []
    X, y = examples(40)
    watch = lambda _: costs.append(net.cost(X, y, 0).item())  # noqa: E731
    result = bp.fit(net, X, y, 0, "adam", 999, 1.7, learning_rate=0.05, on_step=watch)
    assert result.stop_reason == "target_cost" and costs[-1] <= 1.7 < min(costs[: result.iterations])


@pytest.mark.parametrize(
    ("optimizer", "activation", "output", "rate"),
    [
        ("sgd", "relu", "linear", 3),  # it overflows
        ("sgd", "identity", "linear", 0.45),  # it grows slowly
        ("sgd", "sigmoid", "sigmoid", 300),  # it saturates, and stays finite
        ("sgd", "tanh", "sigmoid", 1e39),
        ("adam", "relu", "linear", 1e4),
        ("adam", "relu", "softmax", 1e38),
    ],
)
def test_divergence_is_named_and_undone(optimizer, activation, output, rate, device):
    net = twins(activation=activation, output=output, dtype=torch.float32, device=device)[0]
    X, y = examples(64)
    start = bp.fit(net, 2 * X, y, 0, iterations=0).cost
    with pytest.warns(RuntimeWarning, match="diverged.*lower learning rate"):
        result = bp.fit(net, 2 * X, y, 0, optimizer, 20, learning_rate=rate)
    assert result.stop_reason == "diverged"
    assert result.cost == pytest.approx(bp.fit(net, 2 * X, y, 0, iterations=0).cost) and result.cost <= start


def test_a_last_step_that_overflows_is_caught():
    net, before = twins(activation="relu", output="linear", dtype=torch.float32)
    with pytest.warns(RuntimeWarning, match="diverged") as caught:
        bp.fit(net, *examples(), 0, "sgd", 1, learning_rate=1e20)
    assert caught[0].filename == __file__
    assert_same(net.thetas(), before.thetas(), 0)


def test_noise_around_a_perfect_fit_is_not_divergence():
    net = bp.Network.from_thetas([[[-10, 20, 20], [-30, 20, 20]], [[-10, 20, -20]]])
    start = net.cost(*XOR, 0).item()
    result = bp.fit(net, *XOR, 0, "adam", 6, batch_size=1, learning_rate=4, seed=0)
    assert result.stop_reason == "iterations" and result.cost > 100 * start


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 3}, "epochs were given to lbfgs.*sgd or adam"),
        ({"batch_size": 3}, "batch size was given to lbfgs.*sgd or adam"),
        ({"optimizer": "adam", "momentum": 0.9}, "momentum was given to adam.*expected sgd"),
        ({"optimizer": "adam", "epochs": 1, "iterations": 1}, "both epochs and iterations"),
        ({"optimizer": "adam", "epochs": -1}, "epochs is -1"),
        ({"optimizer": "adam", "batch_size": 0}, "batch_size is 0"),
        ({"optimizer": "adam", "betas": (0.9, 1)}, "betas is"),
        ({"optimizer": "sgd", "learning_rate": math.nan}, "learning_rate is nan"),
        ({"optimizer": "sgd", "momentum": 9}, "momentum is 9"),
        ({"optimizer": "sgd", "nesterov": True}, "without momentum"),
        ({"optimizer": "sgd", "shuffle": "no"}, "expected True or False"),
        ({"optimizer": "sgd", "schedule": "step"}, "unknown schedule"),
        ({"optimizer": "sgd", "schedule": "adaptive"}, "without patience"),
        ({"until_correct": True, "y": torch.full((6, 3), 0.3)}, "needs classes"),
        ({"optimizer": "sgd", "X": torch.full((6, 4), 1e200, dtype=torch.float64)}, "starting cost.*overflows"),
        ({"kind": "poisson", "y": -torch.ones(6, 3)}, "0 or more for poisson"),
    ],
)
def test_mistakes(settings, message):
    X, y = examples()
    with pytest.raises(bp.InputError, match=message):
        bp.fit(twins(activation="relu", output="linear")[0], **{"X": X, "y": y} | settings)
