"""`train` on users' data: what it learns with no option, what it reports and what it refuses."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from data_helpers import QUICK, load, predicted, raw_inputs, refusal, said, shop_rows, trained, write
from sklearn.datasets import make_classification, make_moons

import bp_torch as bp
from bp_torch import memory
from bp_torch.data.readers import octave

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.mark.parametrize("bits", [2, 4, 5])
def test_a_truth_table_is_learnt_with_no_option(bits, device, capsys):
    rows = [[*f"{i:0{bits}b}", i.bit_count() % 2] for i in range(2**bits)]
    summary = trained(write(rows), "--device", device)
    assert (summary["train_accuracy"], summary["validation_accuracy"]) == (1, None)
    assert "No rows were held out" in capsys.readouterr().out


def test_lambda_follows_the_data(device):
    moons = trained(write(np.column_stack(make_moons(200, noise=0.2, random_state=0))), "--device", device)
    assert moons["validation_accuracy"] >= 0.95 and moons["train_accuracy"] >= 0.95 and moons["lambda"] <= 0.1
    noisy = np.column_stack(make_classification(300, flip_y=0.3, random_state=0))
    assert trained(write(noisy), "--device", device, out="noisy")["lambda"] >= 1


def test_the_figures_are_those_of_the_saved_model(device, capsys):
    X, y = make_classification(200, n_informative=4, n_classes=3, weights=[0.6, 0.3], flip_y=0.1, random_state=0)
    write(np.c_[X, y][:150])
    write(np.c_[X, np.where(np.arange(200) == 199, 7, y)][150:], "test.csv")
    summary = trained("data.csv", "--test", "test.csv", "--device", device, *QUICK)
    output = capsys.readouterr()
    assert [summary[f"{name}_examples"] for name in ("train", "validation", "test")] == [120, 30, 50]
    assert (summary["examples"], summary["features"], summary["classes"]) == (150, 20, [0, 1, 2])
    is_right = bp.load("run").predict(X) == y
    assert summary["test_accuracy"] == is_right[150:199].sum() / 50
    assert 120 * summary["train_accuracy"] + 30 * summary["validation_accuracy"] == pytest.approx(is_right[:150].sum())
    assert summary["test_baseline_accuracy"] == (y[150:199] == 0).sum() / 50
    line = next(line for line in output.out.splitlines() if line.startswith("Validation"))
    assert f"{summary['validation_accuracy']:.2%}" in line and f"{summary['validation_baseline_accuracy']:.2%}" in line
    assert output.err.index("Standardised") < output.err.index("never saw") < output.err.index("Training 20-25-3")


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ("--output softmax --hidden 0", [5, 2]),
        ("--output linear --optimizer cg", [5, 25, 1]),
        ("--label town --output sigmoid --dtype float64 --check", [4, 25, 3]),
        ("--label size --activation tanh --check --validation 0", [6, 25, 1]),
    ],
)
def test_options_combine_with_users_data(arguments, sizes, device, capsys):
    summary = trained(write(shop_rows()), "--iterations", "5", "--device", device, *arguments.split())
    assert summary["architecture"]["sizes"] == sizes
    values = np.array([row[1:] for row in predicted(capsys, "data.csv")[1:]], float)
    assert len(values) == 60 and (not summary["classes"] or np.allclose(values.sum(1), 1))


def test_the_digits_can_spare_a_validation_set():
    summary = trained("--validation", "0.1", "--iterations", "10")
    assert (summary["examples"], summary["validation_examples"], summary["lambda"]) == (5000, 500, 1)
    assert 0.85 < summary["validation_accuracy"] < summary["train_accuracy"]


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        ("", "", "is empty"),
        ("x,label\n1,a\n2,a\n", "", "only one class, 'a'"),
        ("x,z,label\n1,2,a\n2,b\n3,4,b\n", "", "row 3"),
        ("x,kind\n1,a\n2,b\n", "--label sort", "no column 'sort'"),
        ("x,kind\n1,a\n2,b\n", "--label kind --ignore x", "no column to learn from"),
        ("x,kind\n1,a\n2,b\n", "--label kind --ignore kind", "two roles"),
        ("x,kind\n1,a\n2,b\n", "--task regression", "needs numbers"),
        ("x,kind\n1,1\n2,5\n", "--task regression --output softmax", "linear output"),
        ("x,kind\n1,a\n2,b\n", "--validation 20", "a fraction"),
        ("x,kind\n1,a\n2,b\n", "--test nowhere.csv", "does not exist"),
        ("x,kind\n1,a\n2,b\n", "--hidden 30000000", "GB of memory"),
        ("1 1:1\n" * 3000 + "0 999000:1\n", "", "GB of memory"),
        ("1 1:1\n0 2000000000:1\n", "", "at most 1,000,000"),
        (struct.pack(">4B3I", 0, 0, 8, 3, 2**31, 28, 28), "", "GB of memory"),
    ],
    ids=range(14),
)
def test_a_mistake_exits_2_with_its_cause(content, arguments, cause, capsys, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda _: 10**9)
    assert cause in refusal(capsys, "train", write(content), "--device", "cpu", *arguments.split())


def test_a_regular_csv_file_is_read_without_the_slow_imports():
    write("x,town,label\n" + '1.5,"Ulm, Donau",0\n,Bonn,1\n2.5,Bonn,1\n' * 20)
    script = "import sys; from bp_torch.data.prepare import *; prepare('data.csv', Choices()); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "pyarrow.compute", "PIL", "scipy"} & set(imported.split())


def test_an_option_for_a_file_is_refused_without_one(capsys):
    assert "name a file" in refusal(capsys, "train", "--ignore", "id", "data.csv")


SAMPLES = {
    "ex2data1.txt": (100, 2, [0, 1]),
    "ex2data2.txt": (118, 2, [0, 1]),
    "iris.data": (150, 4, ["Iris-setosa", "Iris-versicolor", "Iris-virginica"]),
    "breast-cancer-wisconsin.data": (699, 9, [2, 4]),
    "winequality-red.csv": (1599, 11, [3, 4, 5, 6, 7, 8]),
    "seeds_dataset.txt": (210, 7, [1, 2, 3]),
    "titanic.csv": (891, 11, [0, 1]),
    "kaggle_digits_250.csv": (250, 784, list(range(10))),
    "heart_scale": (270, 13, [-1, 1]),
    "v5_ex6data2.mat": (863, 2, [0, 1]),
    "v5_ex6data3.mat": (211, 2, [0, 1]),
    "iris_octave_text.mat": (150, 4, [1, 2, 3]),
}
OPTIONS = {"titanic.csv": ["--label", "Survived"], "breast-cancer-wisconsin.data": ["--ignore", "1"]}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_public_sample_is_read_learnt_and_answered(name, public_file, capsys):
    summary = trained(public_file(name), *OPTIONS.get(name, []), "--iterations", "50")
    assert (summary["examples"], summary["features"], summary["classes"]) == SAMPLES[name]
    assert summary["validation_accuracy"] > summary["validation_baseline_accuracy"] + 0.1
    assert len(predicted(capsys, public_file(name))) == 1 + summary["examples"]


def test_the_public_samples_particulars(public_file, capsys):
    assert "16 in column 7" in said(load(public_file("breast-cancer-wisconsin.data")))
    assert "Likely columns: Survived" in refusal(capsys, "train", public_file("titanic.csv"))
    titanic = said(load(public_file("titanic.csv"), label="Survived"))
    assert "'Name', 'Ticket', 'Cabin' (free text); 'PassengerId' (an id)" in titanic and "177 in 'Age'" in titanic
    seeds = public_file("seeds_dataset.txt")
    np.testing.assert_allclose(raw_inputs(load(seeds)), np.loadtxt(seeds)[:, :7], atol=1e-5)
    assert len(load(public_file("v5_ex6data3.mat"), validation=None).sets["validation"].y) == 200
    for name, shape in (("Theta1", (25, 785)), ("Theta2", (25, 26))):
        path = public_file(f"octave_text_{name}.mat")
        np.testing.assert_array_equal(octave.variables(path, None)[name], np.loadtxt(path).reshape(shape))
        assert "no labels" in refusal(capsys, "train", path)
    assert "(1×9); expected a matrix of features" in refusal(capsys, "train", public_file("v73_hdf5.mat"))
    assert not Path("runs").exists()
