"""The dashboard's numbers are true, and its size is bounded. test_tensorboard.py shows them through the server."""

import dataclasses
from itertools import pairwise

import numpy as np
import pytest
import torch
from data_helpers import QUICK, shop_rows, trained, write
from helpers import PAIRINGS, accuracy, examples, twins
from hypothesis import given
from hypothesis import strategies as st
from kill_helpers import ticking_clock
from run_helpers import cells, logged, summary, text, values_in

import bp_torch as bp
from bp_torch import activations
from bp_torch.choices import FULL_BATCH, STOCHASTIC
from bp_torch.data.dataset import Dataset
from bp_torch.images import ImageFormat
from bp_torch.objective import Objective, unroll
from bp_torch.runs import saver
from bp_torch.runs.checkpoint import Checkpoint, settings_of
from bp_torch.runs.dashboard import schedule, values
from bp_torch.runs.dashboard.backward import side_by_side
from bp_torch.runs.dashboard.events import Events, Position
from bp_torch.runs.dashboard.recorder import Recorder
from bp_torch.solvers.recipe import Recipe
from bp_torch.training import Training

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def last(folder):
    return {tag: points[-1][1] for tag, points in logged(folder).items()}


def by_autograd(net, X, y):
    """Each layer's z and δ, for one example's cost, in stock operations."""
    z, a = [], X
    for layer in net.layers:
        z.append(a @ layer.weight.T + layer.bias)
        a = z[-1].sigmoid()
    targets = torch.nn.functional.one_hot(y).to(X)
    return z, torch.autograd.grad(
        torch.nn.functional.binary_cross_entropy_with_logits(z[-1], targets, reduction="sum"), z
    )


@pytest.mark.parametrize(
    ("optimizer", "iterations"),
    [*((each, 19) for each in FULL_BATCH + STOCHASTIC), ("lbfgs", 0), ("lbfgs", 16), ("lbfgs", 500)],
)
def test_each_curve_has_each_step_once_and_ends_at_the_truth(optimizer, iterations, device):
    net, (X, y), held = twins(device=device)[0], examples(40, device=device), examples(20, seed=1, device=device)
    result = bp.fit(net, X := 4 * X, y, 0.5, optimizer, iterations, validation=held, log_dir="run")
    series = logged("run")
    assert [step for step, _ in series["cost/train"]] == list(range(result.iterations + 1))
    for tag, points in series.items():
        steps = [step for step, _ in points]
        assert steps == sorted(set(steps)) and steps[-1] == result.iterations
        assert steps[0] == 0 or tag.startswith(("Answers/", "result/", "mistakes/", "about/"))

    (z, _), deltas = by_autograd(net, X, y)
    expected = {
        "cost/data": net.cost(X, y, 0).item(),
        "cost/penalty": 0.5 / 80 * sum(W.square().sum().item() for W in net.weights),
        "cost/validation": net.cost(*held, 0).item(),
        "accuracy/train": accuracy(net, X, y),
        "accuracy/validation": accuracy(net, *held),
        "saturated/layer_1": (z.sigmoid() * (-z).sigmoid() < 0.025).double().mean().item(),
        **{f"delta/layer_{l}": delta.square().mean().sqrt().item() for l, delta in enumerate(deltas, 1)},
        "result/cost": result.cost,
        "result/validation_cost": result.validation_cost,
    }
    if optimizer in FULL_BATCH:
        net.cost(X, y, 0.5).backward()
        norms = [torch.column_stack([layer.bias.grad, layer.weight.grad]).norm().item() for layer in net.layers]
        expected |= {"cost/train": result.cost, "gradient_norm/layer_1": norms[0], "gradient_norm/layer_2": norms[1]}
    assert {tag: last("run")[tag] for tag in expected} == pytest.approx(expected, abs=1e-6)
    for tag, tensor in {"weights/layer_2": net.weights[1], "activations/layer_1": z.sigmoid()}.items():
        found = values_in("run")[f"histograms/{tag}"][-1][1].histo
        assert found.bucket == np.histogram(tensor.detach().cpu(), 30)[0].tolist()
        assert (found.min, found.max) == pytest.approx((tensor.min().item(), tensor.max().item()))


def test_the_command_shows_a_weighted_validation_cost_without_patience():
    options = [write(shop_rows()), *QUICK, "--sample-weight", "price", "--class-weight", "sauer=3"]
    trained(*options)
    trained(*options, "--patience", 99, out="patient")
    own, exact = (dict(logged(name)["cost/validation"]) for name in ("run", "patient"))
    assert len(own) > 10 and own == pytest.approx({step: exact[step] for step in own})


def test_a_regression_s_errors_are_in_the_label_s_units():
    result = trained(write(shop_rows()), *QUICK, "--label", "price")
    found = [last("run")[f"{score}/{name}"] for name in ("train", "validation") for score in ("rmse", "mae")]
    assert found == pytest.approx([result[f"{name}_{s}"] for name in ("train", "validation") for s in ("rmse", "mae")])
    assert result["train_rmse"] > 50 and not any(tag.startswith("accuracy") for tag in logged("run"))


@pytest.mark.parametrize("iterations", [16, 19])
def test_early_stopping_ends_its_curves_at_the_last_weights_and_all_else_at_the_kept_ones(iterations):
    net, rows, held, costs = twins()[0], examples(40), examples(20, seed=1), []

    def watch(_):
        costs.append(net.cost(*rows, 0).item())

    result = bp.fit(net, *rows, 0, iterations=iterations, validation=held, patience=19, log_dir="run", on_step=watch)
    assert result.best_iteration < result.iterations and costs[-2] < 0.9 * costs[-1]
    assert (last("run")["cost/data"], last("run")["result/cost"]) == pytest.approx(costs[-2:], abs=1e-6)
    assert last("run")["result/validation_cost"] == pytest.approx(result.validation_cost)
    assert unroll(net.thetas()).equal(result.params)
    assert values_in("run")["histograms/weights/layer_1"][-1][1].histo.max == net.weights[0].max().item()


def test_a_large_training_set_is_scored_less_often():
    net, (X, y) = bp.Network([400, 200, 3]), examples(2500, 400)
    bp.fit(net, X, y, 1, "gd", 4, validation=(X[:9], y[:9]), log_dir="run")
    assert [len(logged("run")[f"accuracy/{name}"]) for name in ("train", "validation")] == [3, 5]


def test_a_run_that_is_saved_between_two_pictures_has_the_weights_of_that_moment(monkeypatch):
    monkeypatch.setattr(saver, "time", ticking_clock())
    records, saved = [], {}

    def write(checkpoint, folder, whole=Checkpoint.write):
        saved[checkpoint.state.iterations] = unroll(checkpoint.model.network.thetas())
        whole(checkpoint, folder)

    monkeypatch.setattr(Checkpoint, "write", write)
    bp.fit(twins()[0], *examples(40), 1, "gd", 30, log_dir="run")
    bp.fit(twins()[0], *examples(40), 1, "gd", 30, on_step=records.append)
    assert len(saved) > 5 and all(params.equal(records[step].params) for step, params in saved.items())


def test_an_interrupted_run_still_has_its_answers():
    def interrupt(progress):
        if progress.iterations == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bp.fit(twins()[0], *examples(40), log_dir="run", on_step=interrupt)
    assert len([tag for tag in logged("run") if tag.startswith("Answers/")]) == 6
    assert "step 3 because it was interrupted" in text("run", "about/ending")
    assert last("run")["result/train_accuracy"] == pytest.approx(summary("run")["train_accuracy"])


def test_a_deep_sigmoid_network_shows_its_gradient_vanish():
    bp.fit(twins((4, *[5] * 39, 3), dtype=torch.float32)[0], *examples(40), iterations=0, log_dir="run")
    deltas = {tag: value for tag, value in last("run").items() if tag.startswith("delta/")}
    assert len(deltas) == 12 and 0 < deltas["delta/layer_1"] < 1e-23 and deltas["delta/layer_40"] > 0.1
    assert all(early < late for early, late in pairwise(deltas.values()))


@pytest.mark.parametrize(("activation", "share"), [("relu", 0.5), ("tanh", 1), ("gaussian", 1), ("identity", 0)])
def test_saturation_is_where_the_slope_has_gone(activation, share):
    net = bp.Network.from_thetas([[[5.0, 0], [-5, 0]], [[0.0, 1, 1]]], activation)
    bp.fit(net, [[0.0], [1]], [0, 1], iterations=0, kind="squared_error", log_dir="run")
    assert last("run")["saturated/layer_1"] == share and "saturated/layer_2" in last("run")


@given(
    st.sampled_from(PAIRINGS),
    st.sampled_from([(4, 3), (4, 5, 3), (4, 5, 2, 3)]),
    st.integers(0, 99),
    st.integers(1, 40),
    st.sampled_from([0, 30]),
    st.sampled_from([1e-3, 1, 10]),
)
def test_the_check_raises_no_false_alarm(pairing, sizes, seed, rows, iterations, scale):
    (activation, output, kind), (X, y) = pairing, examples(rows, seed=seed)
    net, lam = twins(sizes, activation, output, seed)[0], seed % 2
    bp.fit(net, X := scale * X, y, lam, iterations=iterations, kind=kind)
    objective = Objective(net.architecture, X, y, lam, kind, like=X)
    verdict = side_by_side(objective, objective, unroll(net.thetas()), range(len(sizes) - 1)).verdict
    assert verdict.startswith(("Right", "It agrees with autograd") if activation == "relu" else "Right")


def test_the_check_is_at_the_start_and_the_end_and_finds_a_slip(monkeypatch):
    with torch.inference_mode():
        bp.fit(twins()[0], *examples(40), iterations=7, log_dir="right")
    assert [step for step, _ in logged("right")["gradient_check"]] == [0, 7]
    assert all(text("right", "gradient_check", i).startswith("<p>Right") for i in (0, 1))
    for _, manual, *others in cells(text("right", "gradient_check")):
        assert [*map(float, others)] == pytest.approx([float(manual)] * 2, rel=1e-6)
    assert last("right")["gradient_check/autograd"] < 1e-14 < last("right")["gradient_check/finite_differences"] < 1e-7

    slip = activations.SIGMOID._replace(backward=lambda error, z, a: error * a * (1.001 - a))
    monkeypatch.setitem(activations.HIDDEN, "sigmoid", slip)
    bp.fit(twins()[0], *examples(40), iterations=7, log_dir="wrong")
    assert text("wrong", "gradient_check").startswith("<p>Wrong")
    assert min(last("wrong")[f"gradient_check/{name}"] for name in ("autograd", "finite_differences")) > 1e-4


@pytest.mark.parametrize("activation", ["relu", "identity"])
def test_an_exact_fit_is_still_checked(activation):
    celsius = np.linspace(0, 100, 21)[:, None]
    result = bp.fit(twins((1, 4, 1), activation, "linear")[0], celsius, 1.8 * celsius + 32, lam=0, log_dir="run")
    assert result.cost < 1e-15 and text("run", "gradient_check").startswith("<p>Right")
    assert last("run")["gradient_check/autograd"] < 1e-12


def test_a_gradient_that_is_all_rounding_is_not_judged():
    bp.fit(
        bp.Network.from_thetas([[[0.0, 9]]]),
        [[5.0], [-5]],
        [0, 1],
        0,
        iterations=0,
        kind="squared_error",
        log_dir="run",
    )
    assert text("run", "gradient_check").startswith("<p>Not checked: the gradient has vanished")


def test_of_a_large_network_a_corner_is_checked():
    bp.fit(bp.Network([900, 700, 3], seed=0), *examples(9, 900), 1, "sgd", 0, log_dir="run")
    assert text("run", "gradient_check").startswith("<p>Right") and "checked: 512-512-3" in text(
        "run", "gradient_check"
    )


def test_several_labels_or_quantities_for_each_row_are_scored():
    (X, _), held = examples(40), examples(20, seed=1)[0]
    net = twins()[0]
    bp.fit(net, X, (X[:, :3] > 0).double(), iterations=3, log_dir="labels")
    right = ((net(X) > 0.5) == (X[:, :3] > 0)).all(1).double().mean().item()
    assert 0 < right < 1 and last("labels")["result/train_accuracy"] == pytest.approx(right)

    net = twins(output="linear")[0]
    bp.fit(net, X, X[:, :3], iterations=3, validation=(held, held[:, :3]), log_dir="quantities")
    for name, rows in {"train": X, "validation": held}.items():
        rmse = (net(rows) - rows[:, :3]).square().mean().sqrt().item()
        assert last("quantities")[f"result/{name}_rmse"] == last("quantities")[f"rmse/{name}"] == pytest.approx(rmse)
    assert cells(text("quantities", "mistakes/list"))[0][0].startswith("validation X[")


def test_a_kink_is_not_called_wrong():
    net = bp.Network.from_thetas([[[0.0, 0.0]], [[0.0, 1.0]]], "relu")
    bp.fit(net, [[1.0], [2.0]], [1, 1], iterations=0, log_dir="run")
    assert text("run", "gradient_check").startswith("<p>It agrees with autograd. Finite differences cannot")


def test_logging_leaves_the_random_state_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    bp.fit(twins((2, 5, 3))[0], *examples(40, 2), iterations=2, log_dir="run")
    assert torch.get_rng_state().equal(before[0]) and (np.random.get_state()[1] == before[1]).all()


@given(st.lists(st.floats()), st.sampled_from([np.float32, np.float64]))
def test_a_histogram_counts_every_finite_value(numbers, dtype):
    with np.errstate(over="ignore"):
        numbers = np.array(numbers).astype(dtype)
    found = values.histogram("tag", numbers).histo
    assert sum(found.bucket) == found.num == np.isfinite(numbers).sum()
    assert (
        np.isfinite([found.min, found.max, *found.bucket_limit]).all()
        and sorted(found.bucket_limit) == found.bucket_limit
    )


def steps_with_a_cost():
    """All of them, however long the run."""
    candidates = sorted({leading << shift for leading in range(1024) for shift in range(40)} | set(range(5000)))
    return [step for step in candidates if schedule.has_cost(step)]


@given(st.integers(0, 600), st.integers(0, 40))
def test_each_schedule_lies_within_the_one_before(leading, shift):
    names = ("cost", "scores", "histograms", "tiles", "dear_scores", "charts", "mistakes")
    verdicts = [getattr(schedule, f"has_{name}")(leading << shift) for name in names]
    assert verdicts == sorted(verdicts, reverse=True)


def test_the_longest_run_of_the_most_awkward_network_stays_under_20_megabytes(tmp_path):
    """Colour pictures of noise, long names, and more layers and classes than are shown."""
    image, generator = ImageFormat(64, 64, 3, white=1), torch.Generator().manual_seed(0)
    X, y = torch.rand(120, image.size, generator=generator), torch.arange(120) % 40
    net = bp.Network([image.size, 17, *[4] * 12, 40], "tanh", seed=0)
    training = Training(net, X, y, 1, Recipe("gd", 0), validation=(X[:80], y[:80]))
    names = [str(torch.randint(2**62, [9], generator=generator).tolist()) for _ in range(40)]
    data, start = Dataset({}, list(range(40)), 120, image, class_names=names), training.run()
    recorder, steps = (
        Recorder(Events(tmp_path, 0, Position()), training, data, settings_of(training) | {"seed": 0}, ""),
        steps_with_a_cost(),
    )
    for step in [*steps, 10**15]:
        recorder.record(progress := dataclasses.replace(start, iterations=step))
    recorder.conclude(progress, {})
    recorder.close()
    assert steps[-1] == 2**32 and len(logged(tmp_path)["cost/train"]) == len(steps) + 1
    assert 8e6 < sum(path.stat().st_size for path in tmp_path.iterdir()) < 20e6


def test_a_long_run_resumed_between_two_logged_steps_is_the_unbroken_one(monkeypatch):
    monkeypatch.setattr(schedule, "has_cost", schedule.has_scores)
    for name, stages in {"staged": (17, 37, 39, 45), "whole": (45,)}.items():
        for iterations in stages:
            bp.fit(twins()[0], *examples(40), 1, "gd", iterations, log_dir=name, resume=True)
    assert logged("staged") == logged("whole")
    assert [step for step, _ in logged("whole")["cost/train"]][-4:] == [36, 40, 44, 45]
