"""`bp.sweep`, and the stack beneath it."""

import copy
from statistics import fmean, stdev

import pytest
import torch
from helpers import PAIRINGS, accuracy, assert_same, examples
from hypothesis import given
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch import memory, stacking
from bp_torch.choices import FULL_BATCH
from bp_torch.objective import Objective
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.stack import Stack
from bp_torch.sweeps.results import Member, Sweep

ALONE = ("cost", "iterations", "evaluations")


def alone(member, X, y, **settings):
    shape = member.network.architecture
    net = bp.Network(shape.sizes, shape.activation, shape.output, seed=member.seed, dtype=X.dtype, device=X.device)
    return net, bp.fit(net, X, y, member.lam, **settings)


def assert_each_follows_its_own_fit(found, X, y, **settings):
    for member in found.members:
        net, result = alone(member, X, y, **settings)
        assert_same(member.network.thetas(), net.thetas(), 1e-8)
        assert_same([getattr(member, name) for name in ALONE], [getattr(result, name) for name in ALONE], 1e-8)
        assert member.stop_reason == result.stop_reason


@given(
    pairing=st.sampled_from(PAIRINGS),
    optimizer=st.sampled_from(FULL_BATCH),
    hidden=st.lists(st.integers(2, 6), max_size=2),
    iterations=st.integers(0, 10),
    seed=st.integers(0, 2**31),
    is_weighted=st.booleans(),
)
def test_a_member_follows_the_same_network_alone(pairing, optimizer, hidden, iterations, seed, is_weighted):
    (X, y), (activation, output, kind) = examples(60, seed=seed), pairing
    y = torch.nn.functional.one_hot(y, 3).double()
    settings = {"kind": kind, "optimizer": optimizer, "iterations": iterations}
    settings["sample_weight"] = X[:, 0].abs() if is_weighted else None
    found = bp.sweep(
        X, y, [0.01, 1], [hidden], [seed, 1], validation=0, activation=activation, output=output, **settings
    )
    for member in found.members:
        net, result = alone(member, X, y, **settings)
        if "no_progress" not in (member.stop_reason, result.stop_reason):  # the last steps before that are rounding
            assert_same(member.network.thetas(), net.thetas(), 1e-8)
        assert member.cost == pytest.approx(result.cost, abs=1e-8)


def test_on_the_digits_it_follows_through_rehearsals_kept_and_dropped(device):
    X, y = (each.to(device) for each in bp.load_digits(torch.float64))
    found = bp.sweep(X, y, [0.1, 1, 100], [[25], [12, 8]], 1, validation=0, iterations=10)
    assert_each_follows_its_own_fit(found, X, y, iterations=10)
    # A rehearsal that is kept is one of the ten iterations, and one that is dropped is not.
    firsts = [alone(member, X, y, iterations=1)[1].evaluations for member in found.members]
    assert min(firsts) == 1 + 5 + 1 < max(firsts)


def test_members_end_as_well_as_they_do_alone(digits, device, kernel):
    X, y = (each[::5].to(device) for each in digits)
    for member in bp.sweep(X, y, [1, 3], [[12]], 1, validation=0).members:
        net, result = alone(member, X, y)
        assert member.stop_reason == "no_progress" and member.cost == pytest.approx(result.cost, rel=0.01)
        assert member.train_score == pytest.approx(accuracy(net, X, y), abs=0.01)


@pytest.mark.parametrize("optimizer", FULL_BATCH)
def test_each_member_has_its_own_stop(optimizer):
    X, y = examples(40)
    settings = {"optimizer": optimizer, "iterations": 14, "target_cost": 1.75}
    found = bp.sweep(X, y, [0.01, 0.3, 3], [[5]], 3, validation=0, **settings)
    assert {member.stop_reason for member in found.members} == {"target_cost", "iterations"}
    assert len({member.evaluations for member in found.members}) > 3
    assert_each_follows_its_own_fit(found, X, y, **settings)


@pytest.mark.parametrize("optimizer", ["lbfgs", "cg", "adam"])
@pytest.mark.parametrize("rows", [60, 5200])
def test_a_member_that_diverges_harms_no_other(optimizer, rows, device):
    X, y = examples(rows, 70, dtype=torch.float32, device=device)
    settings = {"hidden": [[70]], "seeds": 2, "optimizer": optimizer, "iterations": 3}
    found, clean = bp.sweep(X, y, [1, 1e300], **settings), bp.sweep(X, y, [1, 2], **settings)
    for member, other in zip(found.members[:2], clean.members, strict=False):
        assert all(map(torch.equal, member.network.thetas(), other.network.thetas())) or rows > 4096
        assert member.cost == pytest.approx(other.cost, rel=1e-3)
    assert [(each.stop_reason, each.validation_score) for each in found.members[2:]] == [("diverged", None)] * 2
    assert found.best.lam == 1 and "2 of 2 diverged" in str(found)
    with pytest.raises(bp.InputError, match="every network diverged"):
        bp.sweep(X, y, [1e300], **settings)


def test_one_that_goes_wrong_on_the_way_harms_no_other(monkeypatch):
    X, y = examples(60)
    calls, whole = [], Objective.__call__

    def spoilt(objective, params):
        cost, gradient = whole(objective, params)
        calls.append(None)
        if len(calls) > 4 and params.ndim == 2:
            gradient[objective.lam[:, 0] == 2] = torch.nan
        return cost, gradient

    monkeypatch.setattr(Objective, "__call__", spoilt)
    monkeypatch.setattr(Objective, "is_worth_recording", lambda *_: False)  # a replay would not call it
    sound, lost = bp.sweep(X, y, [0.1, 2], [[5]], 1, validation=0, iterations=10).members
    assert lost.stop_reason == "diverged" and 0 < lost.iterations < 4
    assert all(theta.isfinite().all() for theta in lost.network.thetas())
    assert_same(sound.network.thetas(), alone(sound, X, y, iterations=10)[0].thetas(), 1e-8)


def test_where_memory_is_short_it_goes_in_pieces(monkeypatch):
    X, y = examples(200, 100)
    sizes, whole = [], Stack.__init__
    monkeypatch.setattr(Stack, "__init__", lambda stack, *given: sizes.append(len(given[1])) or whole(stack, *given))
    monkeypatch.setattr(memory, "available", lambda device=None: 25_000_000)
    found = bp.sweep(X, y, [0.1, 1], [[40]], 5, validation=0, iterations=4)
    assert sorted(sizes) == [3, 3, 4]
    assert_each_follows_its_own_fit(found, X, y, iterations=4)


@pytest.mark.parametrize("settings", [{"optimizer": "adam", "epochs": 3, "batch_size": 8}, {"patience": 2}])
def test_what_cannot_be_stacked_is_trained_one_at_a_time(settings):
    X, y = examples(90)
    settings = settings | {"validation": (X[60:], y[60:])}
    assert_each_follows_its_own_fit(bp.sweep(X[:60], y[:60], [0.1, 1], [5], 2, **settings), X[:60], y[:60], **settings)


@given(optimizer=st.sampled_from(FULL_BATCH), after=st.integers(1, 30))
def test_a_stack_goes_on_from_its_memory_bit_for_bit(optimizer, after):
    X, y = examples(40, dtype=torch.float32)
    nets = [bp.Network([4, 5, 3], seed=seed) for seed in range(4)]
    objective = Objective(nets[0].architecture, X, y, 0, "cross_entropy", X)
    first, second = (stacking.stack_of(nets, [0.01, 0.1, 1, 100], objective, Recipe(optimizer, 30, 1.6)) for _ in "12")
    for _ in range(after):
        if not first.is_done:
            first.advance()
    second.recall(copy.deepcopy(first.memory()))
    for stack in (first, second):
        while not stack.is_done:
            stack.advance()
    assert_same(*([outcome[:-1] for outcome in stack.outcomes()] for stack in (first, second)), 0)


def test_the_table_has_the_mean_and_spread_and_the_best_is_of_the_best_mean(digits):
    X, y = digits
    rows, held = (X[::10], y[::10]), (X[1::10], y[1::10])
    found = bp.sweep(*rows, [30, 0.3, 0.3], [[], [8]], 3, validation=held, iterations=25)
    assert [(each.hidden, each.lam) for each in found.settings] == [((), 0.3), ((), 30), ((8,), 0.3), ((8,), 30)]
    for setting, line in zip(found.settings, str(found).splitlines()[1:], strict=True):
        for figure, (inputs, labels) in ((setting.train, rows), (setting.validation, held)):
            scores = [accuracy(member.network, inputs, labels) for member in setting.members]
            assert figure == pytest.approx((fmean(scores), stdev(scores)), abs=1e-9)
            assert f"{figure.mean:.2%} ± {figure.spread:6.2%}" in line
    best = max(found.settings, key=lambda each: each.validation.mean)
    assert found.best.validation_score == max(member.validation_score for member in best.members)
    assert (found.best.lam, found.best.hidden) == (best.lam, best.hidden) and str(found).count("best") == 1


@pytest.mark.parametrize(
    ("score", "by_lambda", "best"),
    [
        ("accuracy", {1: [(0.99, 1), (0.5, 1)], 2: [(0.8, 1), (0.9, 1)]}, (2, 1)),
        ("accuracy", {1: [(0.9, 2), (0.9, 3)], 2: [(0.9, 2), (0.9, 1)]}, (2, 1)),
        ("rmse", {1: [(2, 1), (3, 1)], 2: [(1, 1), (9, 1)]}, (1, 0)),
    ],
)
def test_a_lucky_seed_does_not_choose_and_the_cost_breaks_a_tie(score, by_lambda, best):
    members = [
        Member(lam, (), seed, None, 0, 1, 1, bp.StopReason.ITERATIONS, 1, *validation)
        for lam, seeds in by_lambda.items()
        for seed, validation in enumerate(seeds)
    ]
    found = Sweep(members, score, is_weighted=False, seconds=0).best
    assert (found.lam, found.seed) == best


def test_the_default_split_holds_a_fifth_of_each_class_out_of_training():
    y = torch.arange(100) // 25
    found = bp.sweep(torch.eye(100), y, [0.001], [[]], 2, iterations=40)  # no row says anything of another
    assert (found.best.train_score, found.best.validation_score) == (1, 0.25)


def test_scores_follow_the_targets_and_the_weights():
    X, y = examples(80)
    quick = {"lams": [0.1], "seeds": 2, "iterations": 10, "validation": 0}
    best = (found := bp.sweep(X, quantity := 3 * X[:, 0] + X[:, 1].sin(), **quick)).best
    assert found.score == "rmse" and best.network.architecture.output == "linear"
    assert best.train_score == pytest.approx((best.network(X)[:, 0] - quantity).square().mean().sqrt().item())
    assert bp.sweep(X, (X > 0).double(), **quick).score == "accuracy"
    assert bp.sweep(X, y.numpy().astype("uint16"), **quick | {"validation": (X, X[:, :3].sigmoid())}).score == "cost"
    assert bp.sweep(X, y, kind="poisson", **quick).score == "cost"
    best = (found := bp.sweep(X, y, sample_weight=(weights := X[:, 0].abs()), **quick)).best
    assert best.train_score == pytest.approx(float(weights[best.network.predict(X) == y].sum() / weights.sum()))
    assert "weighted accuracy" in str(found)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"lams": []}, "lams is empty"),
        ({"lams": [1, -1]}, "λ is -1"),
        ({"hidden": [[5], [0]]}, "size is 0"),
        ({"hidden": "25"}, "size is '25'"),
        ({"seeds": 0}, "number of seeds is 0"),
        ({"seeds": 5000}, "35,000 networks"),
        ({"hidden": [[5], [10**5, 10**5]]}, "parameters; expected at most"),
        ({"validation": 1}, "validation is 1"),
        ({"validation": (torch.ones(3, 9), [0, 1, 2])}, "in validation, X has shape"),
        ({"y": torch.arange(60.0)}, "classes or a quantity"),
        ({"y": torch.arange(60) - 1}, "labels count from 0"),
        ({"y": torch.arange(59)}, "a row of each"),
        ({"X": torch.ones(60, 4).index_fill(0, torch.tensor(58), torch.nan)}, r"X\[58, 0\] is NaN"),
        ({"batch_size": 3}, "no use for it"),
    ],
)
def test_mistakes_are_named_before_any_training(given, cause, monkeypatch):
    monkeypatch.setattr(Objective, "__call__", lambda *_: pytest.fail("it trained"))
    with pytest.raises(bp.InputError, match=cause):
        bp.sweep(**dict(zip("Xy", examples(60), strict=True)) | given)
