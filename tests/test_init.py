"""`train --init`: a new run that starts as the same function of the raw rows."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from data_helpers import QUICK, refusal, shop_rows, trained, write
from export_helpers import course_predict, numeric_table
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import assert_same_run
from scipy.io import savemat
from torch import nn

import bp_torch as bp
from bp_torch.exchange import torch_file

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
UNTRAINED = ("--iterations", 0, "--lambda", 1)
ROWS = shop_rows()


def thetas(*sizes):
    return {f"Theta{l}": theta.numpy() for l, theta in enumerate(bp.Network(sizes, seed=0).thetas(), 1)}


def test_the_courses_weights_start_at_the_courses_figures(public_file, device, capsys):
    summary = trained("--init", public_file("ex4weights.mat"), "--iterations", 0, "--device", device)
    assert summary["train_accuracy"] == 0.9752 and summary["cost"] == pytest.approx(0.38376986, rel=1e-5)
    assert "training accuracy 97.52%" in capsys.readouterr().err


def test_so_they_do_on_the_courses_own_file(public_file, digits):
    X, y = digits
    savemat("ex4data1.mat", {"X": X.numpy(), "y": np.where(y == 0, 10, y)[:, None]})
    options = ["--init", public_file("ex4weights.mat"), "--validation", 0, *UNTRAINED]
    assert trained("ex4data1.mat", *options)["train_accuracy"] == 0.9752


@pytest.mark.parametrize("source", ["run", "run/model.safetensors", "w.mat", "w.pt", "w.safetensors"])
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (None, "--hidden 7 --output softmax"),
        (ROWS, "--activation relu --hidden 5,4"),
        (numeric_table([])[1], "--activation tanh"),
        (numeric_table(["c", "b", "ä"])[1], "--hidden 0"),
    ],
)
def test_a_run_and_each_of_its_exports_start_where_it_ended(source, rows, options):
    data = [] if rows is None else [write(rows)]
    first = trained(*data, "--iterations", 4, "--lambda", 1, *options.split())
    if source.startswith("w"):
        bp.export("run", source)
    second = trained(*data, "--init", source, *UNTRAINED, out="second")
    assert second["architecture"] == first["architecture"] and second["cost"] == pytest.approx(first["cost"], rel=1e-5)
    assert_same(bp.load("second").network.thetas(), bp.load("run").network.thetas(), 1e-5 * source.startswith("w"))


def test_new_data_is_taken_with_the_runs_columns_scaling_and_classes():
    trained(write(ROWS), *QUICK, "--ignore", "id")
    sweet = [row[::-1] for row in ROWS if row[4] != "sauer"]
    summary = trained(write(sweet, "new.csv"), "--init", "run", "--ignore", "id", *QUICK, out="second")
    assert bp.load("second").encoding == bp.load("run").encoding and summary["train_examples"] == 30
    trained("--resume", "--iterations", 25, out="second")


@pytest.mark.parametrize("source", ["run", "w.mat", "w.pt"])
def test_the_validation_rows_of_the_first_run_stay_unseen(source):
    first = trained(write(numeric_table([1, 2, 3])[1]), *QUICK, "--seed", 7, "--validation", 0.3, "--dtype", "float64")
    bp.export("run", "w.mat"), bp.export("run", "w.pt")
    second = trained("data.csv", "--init", source, "--iterations", 0, "--lambda", 0.1, out="second")
    assert (second["cost"], second["seed"]) == (pytest.approx(first["cost"], rel=1e-5), 7)
    third = trained("--resume", "--iterations", 2, out="second")
    assert (third["seed"], third["validation_examples"]) == (7, first["validation_examples"])
    assert trained("--resume", "--iterations", 3, "--seed", 7, out="second")["dtype"] == second["dtype"]
    assert second["dtype"] == ("float64" if source == "run" else "float32")


def test_a_model_of_images_by_rows_starts_the_digits_upright(digits):
    X, y = digits
    np.savez("images.npz", images=X.view(-1, 20, 20).mT.numpy(), labels=y.numpy())
    first = trained("images.npz", "--validation", 0, "--lambda", 1, "--iterations", 3)
    second = trained("--init", "run", "--iterations", 0, out="second")
    assert second["train_accuracy"] == pytest.approx(first["train_accuracy"], abs=1e-3)


def test_a_run_from_weights_goes_on_without_their_file():
    savemat("w.mat", thetas(400, 6, 10))
    trained("--init", "w.mat", "--iterations", 9, out="unbroken")
    trained("--init", "w.mat", "--iterations", 4)
    Path("w.mat").unlink()
    trained("--resume", "--hidden", 6, "--iterations", 9)
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize("form", ["mat", "struct", "npz", "text"])
@pytest.mark.parametrize("classes", [[3, 5], [1, 2, 3], list(range(10))])
def test_weights_from_octave_keep_their_answers(form, classes):
    X, rows = numeric_table(classes)
    variables = thetas(5, 8, len(classes))
    first = variables["Theta1"] = variables["Theta1"].astype(float) * [1, 0, 5e-6, 1, 5, 5]  # the constant has weight
    first[:, 0] -= first[:, 1:] @ X.mean(0)
    path = "w.npz" if form == "npz" else "w.mat"
    if form == "npz":
        np.savez(path, **variables)
    elif form == "text":
        with Path(path).open("w") as file:
            for name, theta in variables.items():
                header = f"name: {name}\ntype: matrix\nrows: {len(theta)}\ncolumns: {theta.shape[1]}"
                np.savetxt(file, theta, header=header)
    else:
        savemat(path, {"net": variables} if form == "struct" else variables | {"activation": [], "classes": 10})
    trained(write(rows), "--init", path, "--dtype", "float64", *UNTRAINED)
    units = course_predict(variables, X)
    expected = units % 10 if len(classes) == 10 else np.array(classes)[units - 1]
    assert bp.load("run").predict(X).tolist() == expected.tolist()


@pytest.mark.parametrize("form", ["state", "nested", "module", "sorted", "safetensors"])
def test_a_users_own_pytorch_network_keeps_its_answers(form, digits, seeded):
    inner = [each for _ in range(5) for each in (nn.Linear(9, 9), nn.Tanh())]
    net = nn.Sequential(nn.Linear(400, 9), nn.Tanh(), *inner, nn.Linear(9, 10, bias=False))
    if form == "safetensors":
        safetensors.torch.save_file(net.state_dict(), "w")
    else:
        by_name = dict(sorted(net.state_dict().items(), key=lambda pair: not pair[0].endswith("bias")))
        nested = {"epoch": 3, "model": net.state_dict(), "optimizer": {"exp_avg": torch.ones(9, 9)}}
        torch.save({"state": net.state_dict(), "nested": nested, "module": net, "sorted": by_name}[form], "w")
    trained("--init", "w", "--activation", "tanh", "--output", "softmax", *UNTRAINED)
    assert_same(bp.load("run").network.logits(digits[0]), net(digits[0]), 1e-5)


@given(
    st.lists(st.lists(st.integers(1, 300), max_size=2), min_size=1, max_size=20),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    st.integers(2, 5),
)
def test_tensors_are_found_as_torch_would_load_them(shapes, dtype, protocol):
    pool = torch.randn(200_000, generator=torch.Generator().manual_seed(0)).to(dtype)
    views = [pool[i : i + int(np.prod(shape))].view(shape) for i, shape in enumerate(shapes)]
    state = {f"t{i}": [view, view.t(), view.clone()][i % 3] for i, view in enumerate(views)}
    torch.save(state | {"note": "text"}, "w.pt", pickle_protocol=protocol)
    tensors, note = torch_file.contents(Path("w.pt"), "note")
    assert ([name for name, _ in tensors], note) == (list(state), "text")
    assert_same(dict(tensors), state, 0)


@pytest.mark.parametrize(
    ("variables", "options", "cause"),
    [
        (thetas(5, 4, 10), "", "take 5 inputs, but the digits have 400"),
        (thetas(400, 4, 3), "", "have 3 outputs, but the data has 10 classes"),
        (thetas(9, 4, 2), "data.csv", "take 9 inputs, but this data gives 5"),
        (thetas(400, 4, 10), "--hidden 5", "have --hidden 4, not 5"),
        (thetas(400, 4, 10) | {"activation": "relu"}, "--activation tanh", "have --activation relu, not tanh"),
        (thetas(400, 4, 10) | {"activation": "swish"}, "", "'swish'"),
        (thetas(400, 4, 10) | {"classes": np.arange(1, 11)}, "", "have '10' where the data has '0'"),
        (thetas(400, 4, 10) | {"Theta2": np.ones((10, 4))}, "", "4×401, 10×4"),
        (thetas(400, 4, 10) | {"Theta2": np.full((10, 5), np.nan)}, "", "not numbers"),
        (thetas(400, 4, 10) | {"Theta2": "text"}, "", "Theta2 in w.mat is not a matrix"),
        ({"Theta2": np.ones((10, 5))}, "", "holds 'Theta2'; expected Theta1"),
        ({"X": np.eye(3), "y": np.ones(3)}, "", "holds 'X', 'y'"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(variables, options, cause, capsys):
    savemat("w.mat", variables)
    write(ROWS)
    assert cause in refusal(capsys, "train", *options.split(), "--init", "w.mat")


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([row[:4] for row in ROWS], "", "lacks the model's label, 'kind'"),
        ([row[2:] for row in ROWS], "", "lacks 'size'"),
        ([*ROWS, [61, 1, 900, "Bonn", "bitter"]], "", "classes that the model lacks: 'bitter'"),
        (ROWS, "--ignore price", "--ignore would change how 'price' is taken"),
        (ROWS, "--numeric id", "--numeric would change how 'id' is taken"),
        (ROWS, "--task regression", "are for classification"),
    ],
)
def test_data_that_does_not_fit_a_run_is_refused_by_name(rows, options, cause, capsys):
    trained(write(ROWS), *UNTRAINED)
    assert cause in refusal(capsys, "train", write(rows), *options.split(), "--init", "run")


def test_a_file_that_is_not_weights_is_named_for_what_it_is(capsys):
    trained(*UNTRAINED)
    for name in ("w.mat", "w.pt", "w.safetensors"):
        bp.export("run", name)
        write(Path(name).read_bytes()[:9000], name)
        assert f"{name} is damaged or cut short" in refusal(capsys, "train", "--init", name)
    torch.save(nn.Sequential(nn.Linear(400, 10), nn.BatchNorm1d(10)).state_dict(), "normed.pt")
    torch.save({name: nn.Sequential(nn.Linear(400, 10)).state_dict() for name in ("last", "best")}, "two.pt")
    for name, cause in [
        ("two.pt", "more than one network"),
        ("normed.pt", "'1.weight' in normed.pt is not of a Linear layer"),
        (write(ROWS), "holds no named weights"),
        (write("", "empty.mat"), "is empty"),
        (write("<html>Not found", "page.mat"), "an HTML page"),
        ("absent.mat", "does not exist"),
    ]:
        assert cause in refusal(capsys, "train", "--init", name)
