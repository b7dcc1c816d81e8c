"""sgd, adam, patience and weights on the command line, and resuming them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from data_helpers import command, load, predicted, raw_inputs, refusal, shop_rows, trained, write
from helpers import examples, twins
from hypothesis import given
from hypothesis import strategies as st
from kill_helpers import ticking_clock
from run_helpers import assert_same_run, logged, summary

import bp_torch as bp
from bp_torch.runs import saver
from bp_torch.runs.run import Run

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def noisy_rows(count=150):
    random = np.random.default_rng(0)
    X = random.normal(size=(count, 6)).round(2)
    return [[*"abcdef", "label"], *([*x, "yes" if x[0] + random.normal() > 1 else "no"] for x in X)]


def test_the_digits_in_batches(capsys, digits, device):
    options = ["--optimizer", "adam", "--epochs", 4, "--batch-size", 128, "--learning-rate", 0.02]
    result = trained(*options, "--device", device)
    assert (result["epochs"], result["evaluations"], result["batch_size"]) == (4, 160, 128)
    assert result["train_accuracy"] > 0.88 and "4 epochs, 160 batches" in capsys.readouterr().out
    assert result["cost"] == pytest.approx(bp.load("run").network.cost(*digits).item(), rel=1e-5)
    assert [step for step, _ in logged("run")["cost/train"]] == [0, 1, 2, 3, 4]


def test_the_classic_algorithm(capsys):
    data = write("0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    options = "--optimizer sgd --batch-size 1 --cost squared_error --learning-rate 3 --hidden 6 --epochs 3000"
    result = trained(data, *options.split(), "--lambda", 0)
    assert (result["stop_reason"], result["train_accuracy"]) == ("all_correct", 1)
    assert trained("--resume")["epochs"] == result["epochs"] and "--no-until-correct" in capsys.readouterr().err
    assert trained("--resume", "--no-until-correct", "--epochs", result["epochs"] + 5)["stop_reason"] == "iterations"


@pytest.mark.parametrize("solver", ["--optimizer lbfgs", "--optimizer adam --learning-rate 0.05"])
def test_patience_saves_the_best_model(solver, capsys):
    options = [write(noisy_rows()), *solver.split(), "--lambda", 0]
    result = trained(*options, "--patience", 2)
    best = min(logged("run")["cost/validation"], key=lambda each: each[1])[0]
    assert (result["stop_reason"], result["best_iteration"]) == ("early_stopping", best)
    assert logged("run")["result/validation_accuracy"][0][1] == pytest.approx(result["validation_accuracy"])
    assert f" {best}, which had the lowest validation cost" in capsys.readouterr().out
    assert trained(*options, "--iterations", best, out="short")["validation_accuracy"] == result["validation_accuracy"]
    torch.testing.assert_close(*(bp.load(name).network.thetas() for name in ("run", "short")), rtol=0, atol=0)
    assert trained("--resume", "--iterations", 999) | {"seconds": 0} == result | {"seconds": 0}


@given(
    solver=st.sampled_from(
        [
            {"optimizer": "sgd", "momentum": 0.9, "nesterov": True, "schedule": "invscaling"},
            {"optimizer": "sgd", "learning_rate": 2, "batch_size": 1, "schedule": "adaptive", "patience": 1},
            {"optimizer": "adam", "batch_size": 7, "learning_rate": 0.2, "patience": 6},
            {"optimizer": "lbfgs", "patience": 6},
        ]
    ),
    first=st.integers(0, 9),
    has_validation=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_a_fit_that_is_given_more_is_the_longer_fit(solver, first, has_validation, dtype, tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("runs"), examples(50)
    y = y.where(torch.arange(50) % 2 == 0, X[:, :3].argmax(1))
    settings = solver | {"class_weight": "balanced", "validation": (X[30:], y[30:]) if has_validation else None}
    for name, iterations in (("run", first), ("run", 9), ("unbroken", 9)):
        bp.fit(
            twins(dtype=dtype)[0],
            X[:30],
            y[:30],
            0,
            iterations=iterations,
            log_dir=folder / name,
            resume=True,
            **settings,
        )
    assert_same_run(folder / "run", folder / "unbroken")


def test_a_run_goes_on_only_as_it_began(capsys):
    data = write(shop_rows())
    trained(data, "--optimizer", "sgd", "--momentum", 0.5, "--epochs", 2, "--lambda", 1, "--sample-weight", "price")
    assert trained("--resume", "--epochs", 3, "--batch-size", 32, "--no-nesterov")["epochs"] == 3
    for options, message in [
        ("--batch-size 8", "has --batch-size 32, not 8"),
        ("--no-shuffle", "has --shuffle, not --no-shuffle"),
        ("--class-weight balanced", "has no --class-weight"),
        ("--epochs 1", "has taken 3 epochs"),
    ]:
        assert message in refusal(capsys, "train", "--resume", "--out", "run", *options.split())
    write([[*row[:2], row[2].replace("9", "8"), *row[3:]] for row in shop_rows()])
    assert "other weights for its rows" in refusal(capsys, "train", "--resume", "--out", "run")


def test_weights_stay_with_their_rows():
    rows = [["x", "label", "w"], *([i * i, "" if i % 7 == 3 else "ab"[i % 2], f"{i},5"] for i in range(80))]
    data = load(write("".join(";".join(map(str, row)) + "\n" for row in rows)), sample_weight="W", validation=0.3)
    expected = np.sqrt(raw_inputs(data)[:, 0].clip(0)).round() + 0.5
    assert data.weights["train"].tolist() == pytest.approx(expected / expected.mean())
    held = np.flatnonzero(data.held) + 0.5
    assert data.weights["validation"].tolist() == pytest.approx(held / expected.mean())
    assert data.encoding.features == 1


def test_weights_change_the_answers_and_are_not_needed_to_predict(capsys):
    rows = noisy_rows()
    data = write([[*rows[0], "w"], *([*row, 50 if row[-1] == "yes" else 10] for row in rows[1:])])
    chances = []
    for k, options in enumerate(["--ignore w", "--sample-weight w", "--ignore w --class-weight YES=5,no=1"]):
        trained(data, *options.split(), "--hidden", 0, "--lambda", 0, out=f"run{k}")
        chances.append(float(predicted(capsys, write("a,b,c,d,e,f\n0,0,0,0,0,0\n", "new.csv"), run=f"run{k}")[1][-1]))
    assert chances[1] == pytest.approx(chances[2], abs=2e-3) and chances[1] > 2 * chances[0]


def test_the_search_for_lambda_follows_the_weights_even_if_they_change_part_way(monkeypatch):
    """Half of the rows are clean, and the rest have the opposite label."""
    X = np.random.default_rng(0).normal(size=(120, 2)).round(2)
    rows = [[*x, int((x[0] > 0) ^ (i % 2))] for i, x in enumerate(X)]

    def data(of_the_rest):
        return write([["a", "b", "label", "w"], *([*row, of_the_rest if i % 2 else 1] for i, row in enumerate(rows))])

    def interrupt(*_):
        raise KeyboardInterrupt

    options = ["--sample-weight", "w", "--hidden", 0, "--iterations", 9]
    clean = trained(data(0.001), *options, out="clean")["lambda"]
    assert clean < 1 < trained(data(1), *options, out="mixed")["lambda"]
    with monkeypatch.context() as patch:
        patch.setattr(saver, "time", ticking_clock())
        patch.setattr(Run, "train", interrupt)
        assert command("train", "data.csv", *options, "--out", "run") == 130
    data(0.001)
    assert Path("run/trials.safetensors").exists() and trained("--resume")["lambda"] == clean


def test_a_file_s_own_validation_rows_are_weighted_too():
    X = np.c_[np.arange(40.0) % 7, np.arange(40) % 4]
    np.savez("data.npz", X_train=X, y_train=np.arange(40) % 2, X_val=X[:8], y_val=np.arange(8) % 2)
    data = load("data.npz", sample_weight="2", validation=None)
    assert data.weights["validation"].tolist() == pytest.approx(X[:8, 1] / 1.5)
    assert trained("data.npz", "--sample-weight", 2, "--patience", 2, "--lambda", 1)["best_iteration"] is not None


def test_a_run_that_only_ended_too_high_can_go_on():
    X, y = examples(64, dtype=torch.float32)

    def fit(name, epochs):
        net = twins(dtype=torch.float32)[0]
        with pytest.warns(RuntimeWarning, match="diverged"):
            return bp.fit(net, X, y, 0, "sgd", epochs, learning_rate=500, log_dir=name, resume=True)

    assert [fit("run", 6).iterations, fit("run", 9).iterations, fit("unbroken", 9).iterations] == [6, 9, 9]
    assert_same_run("run", "unbroken")


def test_divergence_exits_2_and_keeps_a_model(capsys):
    options = [write(shop_rows()), "--label", "size", "--lambda", 0, "--optimizer", "sgd", "--learning-rate", 50]
    assert "diverged" in refusal(capsys, "train", *options, "--out", "run")
    assert summary("run")["stop_reason"] == "diverged" and summary("run")["cost"] < 10
    assert bp.load("run").network.weights[0].isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epochs 3", "sgd or adam"),
        ("--optimizer adam --epochs 3 --iterations 3", "both --epochs and --iterations"),
        ("--optimizer adam --momentum 0.9", "expected sgd"),
        ("--class-weight sour=2", "which is not a class; the classes are"),
        ("--class-weight 1,2", "expected balanced, or pairs"),
        ("--class-weight sauer=2,Sauer=3", "a second time"),
        ("--label size --class-weight balanced", "needs classes"),
        ("--sample-weight town", "not a column of numbers"),
        ("--sample-weight size", "row 2, column 'size': the weight is -1.94"),
        ("--sample-weight weight", "no column 'weight' for --sample-weight"),
        ("--sample-weight price --label price", "two roles"),
    ],
)
def test_mistakes(options, message, capsys):
    assert message in refusal(capsys, "train", write(shop_rows()), *options.split()).replace('"', "'")
