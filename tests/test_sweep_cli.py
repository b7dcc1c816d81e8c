"""`bp-torch sweep` and its folder, and `train --lambda auto`."""

import csv
import signal
from pathlib import Path

import numpy as np
import pytest
from data_helpers import command, predicted, refusal, shop_rows, trained, write
from helpers import examples
from PIL import Image
from run_helpers import eventually, files, hparams_rows, summary, tensorboard

import bp_torch as bp
from bp_torch.runs.dashboard.plot import colour
from bp_torch.solvers.stack import Stack
from bp_torch.sweeps.curve import validation_curve
from bp_torch.sweeps.results import Member, Sweep

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
GRID = ("--lambda", 0.1, 100, "--hidden", 3, "4,3", "--seeds", 2, "--iterations", 15)


def members(folder):
    with Path(folder, "members.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_its_folder_opens_as_the_run_of_its_best_network(device, capsys):
    options = [write(shop_rows()), "--dtype", "float64", "--device", device]
    assert command("sweep", *options, *GRID, "--out", "swept") == 0
    table, facts = capsys.readouterr().out.splitlines()[:5], summary("swept")
    assert [line.split()[:2] for line in table[1:]] == [["3", "0.1"], ["3", "100"], ["4,3", "0.1"], ["4,3", "100"]]
    assert (facts["lambda"], facts["validation_accuracy"], facts["sweep"]["networks"]) == (0.1, 1, 8)
    assert len(members("swept")) == 8 and Image.open("swept/validation_curve.png").width > 600

    alone = trained(*options, "--lambda", 0.1, "--hidden", "4,3", "--iterations", 15)
    assert float(members("swept")[4]["cost"]) == pytest.approx(alone["cost"], abs=1e-8)
    assert facts.keys() == alone.keys() | {"sweep"}
    assert [row[0] for row in predicted(capsys, "data.csv", run="swept")[1:]] == [row[-1] for row in shop_rows()[1:]]
    assert trained("data.csv", "--init", "swept", "--iterations", 0, out="more")["validation_accuracy"] == 1
    assert command("export", "swept", "w.mat") == 0
    assert "will not be overwritten" in refusal(capsys, "sweep", "--out", "swept")


def test_the_digits_get_validation_rows_and_a_picture_of_the_units(capsys):
    assert command("sweep", "--lambda", 1, "--hidden", 0, 4, "--seeds", 1, "--iterations", 3, "--out", "run") == 0
    assert summary("run")["validation_examples"] == 1000 and Path("run/hidden.png").exists()
    assert "±" not in capsys.readouterr().out


@pytest.mark.parametrize("lams", [[0], [0, 1e-300, 1, 1e300]])
@pytest.mark.parametrize("worse", [2, 1e300])
def test_the_curve_has_each_score_at_its_height(lams, worse):
    members = [
        Member(lam, hidden, seed, None, 0, 1, 1, bp.StopReason.ITERATIONS, score, score, 1)
        for hidden, score in {(3,): 1, (4,): worse}.items()
        for lam in lams
        for seed in range(2)
    ]
    picture = np.array(validation_curve(Sweep(members, "rmse", is_weighted=False, seconds=0)))[:450]
    first, second = (np.argwhere((picture == colour(k * (len(lams) > 1))).all(-1))[:, 0] for k in range(2))
    assert first.max() - second.min() > 300 and (len(lams) == 1 or first.min() - second.max() > 300)


def test_a_regression_is_scored_in_the_labels_units():
    assert command("sweep", write(shop_rows()), "--label", "price", *GRID, "--out", "run") == 0
    facts = summary("run")
    own = [float(row["validation_rmse"]) for row in members("run") if float(row["lambda"]) == facts["lambda"]]
    assert facts["validation_rmse"] > 100 and pytest.approx(facts["validation_rmse"], rel=1e-5) in own


@pytest.mark.parametrize("load_fast", [False, True])
def test_the_hparams_view_has_a_row_for_each_network(load_fast):
    found = bp.sweep(*examples(60), [0, 1, 1e308], [[3], [4, 3]], 1, iterations=5, log_dir="runs/one")
    assert bp.load("runs/one").network.architecture == found.best.network.architecture

    def shown():
        rows, tag = hparams_rows(get).values(), "result/validation_accuracy"
        scores = {(row["lambda"], row["hidden"]): row[tag] for row in rows if tag in row}
        return len(rows) == 6 and len(scores) == len(sound) and scores

    sound = [member for member in found.members if member.stop_reason != "diverged"]
    with tensorboard("runs", load_fast) as get:
        expected = {(each.lam, ",".join(map(str, each.hidden))): each.validation_score for each in sound}
        assert eventually(shown) == pytest.approx(expected)


def test_ctrl_c_keeps_every_network_as_it_stands(monkeypatch, capsys):
    steps, whole = [], Stack.advance

    def interrupt_the_second(stack):
        steps.append(stack)
        if stack is not steps[0] and steps.count(stack) == 4:
            signal.raise_signal(signal.SIGINT)
        whole(stack)

    monkeypatch.setattr(Stack, "advance", interrupt_the_second)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert command("sweep", write(shop_rows()), *GRID, "--out", "run") == 130
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert "4 of 8 networks had finished" in capsys.readouterr().err
    row = members("run")[4]
    assert [each["stop_reason"] for each in members("run")[4:]] == ["interrupted"] * 4
    alone = trained("data.csv", "--lambda", 0.1, "--hidden", "4,3", "--iterations", row["iterations"], out="alone")
    assert float(row["cost"]) == pytest.approx(alone["cost"], rel=1e-4) and bp.load("run").classes


def test_classes_are_scored_by_accuracy_whatever_the_output():
    assert command("sweep", write(shop_rows()), "--output", "linear", *GRID, "--out", "run") == 0
    assert summary("run")["sweep"]["score"] == "accuracy" and float(members("run")[0]["train_accuracy"]) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--lambda 0.1,1", "spaces between them"),
        ("--lambda 1 data.csv", "any DATA before them"),
        ("--lambda nan", "λ is nan"),
        ("--seeds 0", "number of seeds"),
        ("--hidden 5,0", "size is 0"),
        ("--batch-size 4", "no use for it"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_mistakes(options, cause, capsys):
    assert cause in refusal(capsys, "sweep", *options.split())


def test_lambda_auto_is_the_default_on_a_file_and_tries_the_values_as_a_stack(monkeypatch, capsys):
    sizes, whole = [], Stack.__init__
    monkeypatch.setattr(Stack, "__init__", lambda stack, *given: sizes.append(len(given[1])) or whole(stack, *given))
    options = [write(shop_rows()), "--iterations", 10]
    trained(*options, "--lambda", "AUTO")
    assert sizes == [11] * 5
    trained(*options, out="default")
    assert files("run")["model.safetensors"] == files("default")["model.safetensors"]
    for out in ("run", "default"):
        assert trained("--resume", "--lambda", "auto", "--iterations", 12, out=out)["iterations"] == 12
    trained(*options, "--lambda", 3, out="fixed")
    assert "--lambda 3.0, not auto" in refusal(capsys, "train", "--resume", "--out", "fixed", "--lambda", "auto")


def test_lambda_auto_on_the_digits(capsys):
    chosen = trained("--lambda", "auto", "--hidden", 8, "--iterations", 15)["lambda"]
    assert f"λ = {chosen:g}, the best of " in capsys.readouterr().err and 0.01 <= chosen <= 3
