"""The command line."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from data_helpers import command, shop_rows, write
from helpers import accuracy
from PIL import Image

import bp_torch as bp
from bp_torch import activations, choices

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = [sys.executable, ROOT / "scripts" / "train.py"]


pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
train = partial(command, "train")


def test_the_main_job(digits, device):
    done = subprocess.run([*SCRIPT, "--device", device], capture_output=True, text=True, check=True)
    (run,) = Path("runs").iterdir()
    names = {path.name.split(".")[0] for path in run.glob("[!.]*")}
    assert names == {"checkpoint", "events", "hidden", "model", "run", "summary"}
    summary = json.loads((run / "summary.json").read_text())
    assert summary["train_accuracy"] >= 0.9922
    assert summary["train_accuracy"] == pytest.approx(accuracy(bp.load(run).network, *digits))
    assert summary["cost"] == pytest.approx(bp.load(run).network.cost(*digits).item(), rel=1e-5)
    assert 0 < summary["iterations"] < summary["evaluations"] and summary["seconds"] > 0
    assert summary["stop_reason"] in ("iterations", "no_progress")
    facts = ["examples", "features", "classes", "device", "validation_accuracy", "test_accuracy", "lambda"]
    assert [summary[key] for key in facts] == [5000, 400, list(range(10)), device, None, None, 1]
    with Image.open(run / "hidden.png") as picture:
        assert picture.width == picture.height >= 5 * 20
    assert f"{summary['train_accuracy']:.2%}" in done.stdout and str(run) in done.stdout
    assert "100%" in done.stderr


def test_each_run_has_a_folder_of_its_own_and_one_seed_gives_one_model():
    assert [train("--iterations", "3", "--seed", seed) for seed in "112"] == [0, 0, 0]
    models = [bp.load(run).network.weights[0].sum().item() for run in Path("runs").iterdir()]
    assert (len(models), len(set(models))) == (3, 2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "--hidden 8,6 --activation ReLU --output softmax --lambda 0.5 --dtype float64 --seed 4",
            {
                "architecture": {"sizes": [400, 8, 6, 10], "activation": "relu", "output": "softmax"},
                "lambda": 0.5,
                "dtype": "float64",
                "seed": 4,
            },
        ),
        ("--hidden 0", {"architecture": {"sizes": [400, 10], "activation": "sigmoid", "output": "sigmoid"}}),
        ("--output linear --optimizer cg", {"cost_function": "squared_error", "optimizer": "cg"}),
        (
            "--cost squared-error --optimizer gd --learning-rate 2",
            {"cost_function": "squared_error", "learning_rate": 2},
        ),
        ("--target-cost 2", {"stop_reason": "target_cost"}),
    ],
)
def test_options_reach_the_run(arguments, expected):
    assert train("--iterations", "2", "--out", "my run", *arguments.split()) == 0
    summary = json.loads(Path("my run/summary.json").read_text())
    assert {key: summary[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--device cuda", "needs a GPU"),
        ("--lambda -1", "is -1.0"),
        ("--lambda nan", "is nan"),
        ("--hidden 5;5", "'5;5'"),
        ("--hidden 5,0", "is 0"),
        ("--hidden 99999999", "at most"),
        ("--activation swish", "swish"),
        ("--iterations -3", "is -3"),
        ("--output linear --cost cross_entropy", "linear output"),
        ("--learning-rate 1", "expected gd"),
        ("--colour red", "--colour"),
        ("--out .", "will not be overwritten"),
        ("--out notes.txt", "will not be overwritten"),
        ("--out notes.txt/run", "cannot write"),
    ],
)
def test_a_mistake_exits_2_in_a_line_or_two(arguments, cause, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("notes.txt").write_text("mine")
    assert train(*arguments.split()) == 2
    output = capsys.readouterr()
    assert output.out == "" and cause in output.err and len(output.err.splitlines()) <= 2
    assert [path.name for path in Path().iterdir()] == ["notes.txt"] and Path("notes.txt").read_text() == "mine"


def started(*arguments):
    """The command in a process of its own, with the names of the modules that it imported."""
    arguments = [sys.executable, "-X", "importtime", "-m", "bp_torch", *arguments]
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    return done, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_help_does_not_import_torch():
    done, imported = started("train", "--help")
    assert done.returncode == 0 and "--lambda" in done.stdout and "argparse" in imported and "torch" not in imported


@pytest.mark.parametrize("name", ["train", "sweep"])
@pytest.mark.parametrize(
    "mistake",
    ["--colour red", "--lambda -1", "--hidden 5,0", "--batch-size 4", "--validation 20", "--seed -1", "absent.csv"],
)
def test_a_mistyped_option_is_refused_without_torch(name, mistake):
    done, imported = started(name, *mistake.split())
    assert done.returncode == 2 and "bp-torch: " in done.stderr and not imported & {"torch", "numpy"}
    assert not any(Path().iterdir())


def test_a_process_of_its_own_leaves_out_the_slow_imports_and_loses_no_output(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    data = write(shop_rows())
    for arguments, last_line in {
        ("sweep", data, "--iterations", "2", "--out", "run"): "The validation curve is",
        ("predict", "run", data): shop_rows()[-1][-1][0],
    }.items():
        done, imported = started(*arguments)
        assert done.returncode == 0 and done.stdout.splitlines()[-1].startswith(last_line)
        assert "torch" in imported and not imported & {"pandas.core", "matplotlib", "scipy", "sklearn"}


def test_the_choices_are_the_activations_that_exist():
    assert (tuple(activations.HIDDEN), tuple(activations.OUTPUT)) == (choices.ACTIVATIONS, choices.OUTPUTS)
