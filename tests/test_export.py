"""Exported weights answer as the run does, with nothing of ours."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from data_helpers import QUICK, command, predicted, refusal, shop_rows, trained, write
from export_helpers import code_in, course_predict, labels_from_mat, numeric_table
from helpers import assert_same, examples, twins
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

import bp_torch as bp
from bp_torch.choices import ACTIVATIONS
from bp_torch.data.encoding import Categories, Encoding
from bp_torch.data.labels import Label
from bp_torch.exchange import mat, raw
from bp_torch.exchange.reading import read_weights

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
NETWORKS = [
    *(([5, 6, 7], f"--activation {name} --hidden 6,5") for name in ACTIVATIONS),
    (["süß", "it's 日本 😀"], "--hidden 0"),
    (["no", "yes"], "--output linear"),
    ([], "--dtype float64"),
]


def answers(capsys, path):
    return [row[0] for row in predicted(capsys, path)[1:]]


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        ([2, 4], ""),
        ([-1, 1], "--output softmax"),
        ([0, 1], "--output linear"),
        (["=1+1", "süß", "007"], "--hidden 6,5"),
        ([1, 2, 10], "--output sigmoid --dtype float64"),
        (list(range(10)), "--hidden 0"),
    ],
)
def test_the_courses_formula_on_raw_rows_gives_the_labels_of_predict(classes, options, capsys):
    X, rows = numeric_table(classes)
    trained(write(rows), *QUICK, *options.split())
    assert command("export", "run", "w.mat") == 0
    expected = [label.removeprefix("'") for label in answers(capsys, "data.csv")]
    found = [label if isinstance(label, str) else f"{label:g}" for label in labels_from_mat("w.mat", X)]
    assert found == expected and len(set(found)) > 1


@pytest.mark.parametrize("name", ["ex2data1.txt", "iris.data", "kaggle_digits_250.csv", "winequality-red.csv"])
def test_so_it_does_for_public_samples(name, public_file, capsys):
    import pandas as pd

    table = pd.read_csv(public_file(name), sep=";" if "wine" in name else ",", header=0 if "csv" in name else None)
    X = table.drop(columns="label" if "kaggle" in name else table.columns[-1]).to_numpy(float)
    trained(public_file(name), "--lambda", 0.001, "--iterations", 60)
    bp.export("run", "w.mat")
    found = [label if isinstance(label, str) else f"{label:g}" for label in labels_from_mat("w.mat", X)]
    assert found == answers(capsys, public_file(name))


@pytest.mark.parametrize("hidden", [[], [6]])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1, 50), (1, -900), (40, 0), (5000, 0)])
def test_a_softmax_with_large_sums_keeps_its_labels_through_the_courses_sigmoid(hidden, gain, offset):
    thetas = bp.Network([4, *hidden, 5], seed=1, epsilon=0.7, dtype=torch.float64).thetas()
    thetas[-1] = gain * thetas[-1] + offset * (torch.arange(thetas[-1].shape[1]) == 0)
    net, (X, y) = bp.Network.from_thetas(thetas, output="softmax"), examples(300, classes=5)
    bp.fit(net, X, y, iterations=0, log_dir="run")
    bp.export("run", "w.mat")
    assert labels_from_mat("w.mat", X.numpy()) == net.predict(X).tolist()
    assert loadmat("w.mat").get("output_scale", 1) == 1 or gain > 1
    assert_same(read_weights(Path("w.mat")).thetas, thetas, 1e-9)


def test_the_digits_go_out_with_0_as_unit_10(digits):
    trained("--iterations", 5)
    assert "unit 10 is 0" in bp.export("run", "w.mat")
    variables, ours = loadmat("w.mat"), bp.load("run").predict(digits[0]).numpy()
    assert (variables["Theta1"].shape, variables["Theta2"].shape) == ((25, 401), (10, 26))
    assert variables["classes"][:, 0].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]
    assert (course_predict(variables, digits[0].numpy()) == np.where(ours == 0, 10, ours)).all()


def test_a_table_that_needed_more_than_scaling_says_what_its_inputs_are(capsys):
    rows = shop_rows()
    rows[1][1] = rows[2][3] = ""
    trained(write(rows), *QUICK)
    message, variables = bp.export("run", "w.mat"), loadmat("w.mat")
    names = [name[0] for name in variables["input_names"][:, 0]]
    assert names == ["size", "price", "town=", "town=bonn", "town=köln", "town=são paulo"]
    assert "3-6: 'town', as a 1 or 0 for each of missing, 'bonn', 'köln', 'são paulo'" in message
    assert f"1: 'size'; {variables['input_means'][0, 0]:.10g} where it is missing" in message
    X = [
        [float(size or variables["input_means"][0, 0]), float(price), *(f"town={town.lower()}" == n for n in names[2:])]
        for _, size, price, town, _ in rows[1:]
    ]
    assert labels_from_mat("w.mat", np.array(X)) == answers(capsys, "data.csv")


def exported_with_code(suffix):
    """For each of several networks: the lines that `export` prints, and what they should make of `X`."""
    for i, (classes, options) in enumerate(NETWORKS):
        X, rows = numeric_table(classes)
        trained(write(rows), *QUICK, *options.split(), out=f"run{i}")
        yield X, code_in(bp.export(f"run{i}", f"it's {i}{suffix}")), bp.load(f"run{i}").predict(X).tolist()


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_the_printed_lines_work_in_stock_pytorch(suffix):
    cases = list(exported_with_code(suffix))
    script = "import json, sys\nsys.modules['bp_torch'] = None\n"  # any import of it now fails
    for X, code, _ in cases:
        script += f"X = {X.tolist()}\n{code}\n"
        script += "print(json.dumps(prediction if isinstance(prediction, list) else prediction[:, 0].tolist()))\n"
    done = subprocess.run([sys.executable, write(script, "use.py")], capture_output=True, text=True, check=True)
    assert [*map(json.loads, done.stdout.splitlines())] == [pytest.approx(expected) for *_, expected in cases]


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_the_printed_lines_work_in_octave():
    for X, code, expected in exported_with_code(".mat"):
        savemat("rows.mat", {"X": X})
        write(f"load rows.mat\n{code}\nputs(jsonencode(prediction));\n", "use.m")
        done = subprocess.run(["octave-cli", "--quiet", "--norc", "use.m"], capture_output=True, check=True)
        assert json.loads(done.stdout) == pytest.approx(expected)


def test_a_state_dict_has_plain_keys_and_the_runs_own_order_and_precision(digits):
    trained("--iterations", 3)
    bp.export("run", "w.pth")
    state, nn = torch.load("w.pth", weights_only=True), torch.nn
    assert {name: each.dtype for name, each in state.items()} == dict.fromkeys(
        ["0.weight", "0.bias", "2.weight", "2.bias"], torch.float32
    )
    net = nn.Sequential(nn.Linear(400, 25), nn.Sigmoid(), nn.Linear(25, 10), nn.Sigmoid())
    net.load_state_dict(state)
    assert_same(net(digits[0]), bp.load("run").network(digits[0]), 1e-5)


def test_a_model_without_classes_goes_out_as_it_is():
    net, (X, _) = twins()[0], examples(20)
    bp.fit(net, X, X[:, :3].sigmoid(), iterations=2, log_dir="run")
    bp.export(bp.load("run"), Path("w.MAT"))
    variables = loadmat("w.MAT")
    assert "classes" not in variables
    assert_same([torch.from_numpy(variables[name]) for name in ("Theta1", "Theta2")], net.thetas(), 0)


def test_export_replaces_only_an_earlier_export(capsys):
    trained(write(shop_rows()), *QUICK)
    savemat("data.mat", {"X": np.eye(2)})
    Path("folder.pt").mkdir()
    bp.export("run", "added.mat"), bp.export("run", "edited.pt")
    write(Path("added.mat").read_bytes() + Path("data.mat").read_bytes()[128:], "added.mat")
    torch.save(torch.load("edited.pt"), "edited.pt")
    for file, cause in [
        ("added.mat", "will not be overwritten"),
        ("edited.pt", "will not be overwritten"),
        ("data.mat", "will not be overwritten"),
        ("run/model.safetensors", "will not be overwritten"),
        ("folder.pt", "will not be overwritten"),
        ("w.csv", "expected .mat"),
        ("nowhere/w.mat", "nowhere is not a folder"),
    ]:
        assert cause in refusal(capsys, "export", "run", file)
    assert "does not exist" in refusal(capsys, "export", "walk", "w.mat")
    assert [command("export", "run", file) for file in ["w.mat", "w.pt", "w.safetensors"] * 2] == [0] * 6
    assert "X" in loadmat("data.mat") and bp.load("run").classes and not list(Path().glob("*.partial"))


@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1), min_size=1), st.integers(1, 4))
def test_scipy_reads_our_mat_files(texts, rows):
    texts, matrix = [f"<{text}" for text in texts], np.arange(3.0 * rows).reshape(rows, 3)
    found = loadmat(
        write(b"".join([mat.header(""), *mat.elements({"A": matrix, "text": texts[0], "cells": texts})]), "file.mat")
    )
    assert (found["A"].tolist(), found["text"][0]) == (matrix.tolist(), texts[0])
    assert [each[0] for each in found["cells"][:, 0]] == texts


@given(st.permutations(range(6)), st.integers(1, 4), st.booleans(), st.sampled_from([(), (3,), (3, 2)]))
def test_folding_keeps_the_function_and_unfolding_undoes_it(columns, count, has_categories, hidden):
    numbers, idle, random = sorted(columns[:count]), sorted(columns[count:5]), np.random.default_rng(count)
    means, scales = random.normal(0, 50, count), random.uniform(0.1, 9, count)
    categories = [Categories(columns[5], ["a", "b"])] * has_categories
    facts = (numbers, means.tolist(), scales.tolist(), [""] * count, categories, None, idle, [7.0] * len(idle))
    encoding = Encoding([""] * 7, 6, False, Label(mean=30.0, scale=4.0), *facts)
    net = bp.Network([encoding.features, *hidden, 1], "tanh", "linear", seed=0, dtype=torch.float64)
    rows, flags = random.normal(0, 50, (8, 6)), random.integers(0, 2, (8, 2 * has_categories))
    thetas = raw.folded(net.thetas(), encoding)
    found = bp.Network.from_thetas(thetas, "tanh", "linear")(np.c_[rows[:, raw.columns(encoding)], flags])
    assert_same(found, 30 + 4 * net(np.c_[(rows[:, numbers] - means) / scales, flags]), 1e-9)
    assert_same(raw.unfolded(thetas, encoding), net.thetas(), 1e-9)
