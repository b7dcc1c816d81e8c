"""Each example runs, saves its pictures and shows what it says it does."""

import ast
import runpy
import sys
from itertools import pairwise, product
from pathlib import Path

import approximation
import boolean
import numpy as np
import plumbing
import pytest
import regularisation
import road
import steering
import symmetry
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import bp_torch as bp

SOURCES = sorted(Path(plumbing.__file__).parent.glob("*.py"))
FOLDER = Path("runs/examples")

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture(autouse=True)
def threads_restored():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def run(capsys):
    def run(script):
        figures = script.main([])
        picture = FOLDER / f"{script.__name__}.png"
        assert f"Saved {picture}" in capsys.readouterr().out
        with Image.open(picture) as image:
            assert np.asarray(image.convert("L")).std() > 10  # not blank
        return figures

    return run


def test_one_neuron_learns_and_and_or_but_xor_needs_a_hidden_layer(run):
    errors = run(boolean)
    assert errors.pop("XOR, one neuron") > 0.49
    assert len(errors) == 5
    assert max(errors.values()) < 0.1


@given(st.integers(1, 6).flatmap(lambda bits: st.lists(st.integers(0, 1), min_size=2**bits, max_size=2**bits)))
@example([0] * 8)
@example([1] * 8)
def test_any_truth_table_is_built_with_a_unit_for_each_true_row(table):
    net = boolean.build(table)
    rows = list(product([0.0, 1.0], repeat=round(np.log2(len(table)))))
    assert net.predict(rows).tolist() == table
    assert net(rows).flatten().tolist() == pytest.approx(table, abs=1e-4)
    assert sum(len(theta) for theta in net.thetas()[:-1]) == sum(table)


def test_equal_units_stay_equal_and_random_ones_part(run):
    # What L-BFGS makes of the tie depends on the processor's rounding, so nothing is asked of it.
    equal, random, _ = run(symmetry).values()
    assert len(equal.gaps) > 100
    assert max(equal.gaps) < 1e-6
    assert equal.weights.std() > 0.005  # they have moved, together
    assert torch.pdist(random.weights).min() > 0.5
    assert random.gaps[-1] > 2 * random.gaps[0]
    assert random.accuracy > equal.accuracy + 0.3


def test_more_units_and_a_second_layer_fit_better_but_linear_layers_do_not(run):
    errors = run(approximation)
    assert errors["1 sigmoid unit"] > errors["4 sigmoid units"] > 5 * errors["16 sigmoid units"]
    assert errors["16 sigmoid units"] < 0.03

    assert 2 * errors["Two layers of 8"] < errors["One layer of 32"]
    assert 2 * errors["One layer of 32, trained for longer"] < errors["One layer of 32"]

    x, y = approximation.X.flatten().numpy(), approximation.waves(approximation.X).flatten().numpy()
    best_line = np.std(np.polyval(np.polyfit(x, y, 1), x) - y)
    for name in ["The least-squares line", "No hidden layer", "Two linear layers of 8"]:
        assert errors[name] == pytest.approx(best_line, rel=1e-3)


def test_a_moderate_lambda_validates_best(run):
    trials = run(regularisation)
    none, moderate, large = trials[0], trials[1], trials[100]
    assert none.train_accuracy > 0.99
    assert moderate.validation_accuracy > max(0.9, none.validation_accuracy + 0.02)
    assert max(large.train_accuracy, large.validation_accuracy) < 0.8
    assert all(first.weights.norm() > second.weights.norm() for first, second in pairwise(trials.values()))


def test_digits_are_drawn_upright(digits):
    X, y = digits
    one = plumbing.upright_digits(X[y == 1]).mean(0) > 0.3
    assert one.any(1).sum() > 1.5 * one.any(0).sum()  # tall and narrow


def test_only_the_trained_network_stays_in_its_lane(run):
    scores = run(steering)
    trained = scores.pop("Trained network")
    assert trained.metres == steering.JOURNEY
    assert trained.largest_offset < 0.75 * road.LEEWAY
    assert len(scores) == 2
    for control in scores.values():
        assert control.largest_offset > road.LEEWAY
        assert control.metres < steering.JOURNEY / 2
    with Image.open(FOLDER / "steering.gif") as animation:
        assert animation.n_frames > 50


@pytest.mark.parametrize("script", [approximation, boolean, regularisation, steering, symmetry])
def test_each_runs_as_a_program(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script.__file__, "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(script.__file__, run_name="__main__")
    assert script.__doc__.splitlines()[0] in capsys.readouterr().out


def test_out_names_another_folder():
    assert plumbing.set_up("", ["--out", "a/b", "--seed", "3"]) == (Path("a/b"), 3)
    assert Path("a/b").is_dir()


@pytest.mark.parametrize("options", [["--seed", "-1"], ["--out", "taken"]])
def test_a_bad_option_is_named(options, capsys):
    Path("taken").touch()
    with pytest.raises(SystemExit, match="2"):
        plumbing.set_up("", options)
    assert options[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_examples_use_only_the_public_interface(source):
    allowed = {*sys.stdlib_module_names, "matplotlib", "numpy", "PIL", "torch", *(each.stem for each in SOURCES)}
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import) and ast.unparse(node) != "import bp_torch as bp":
            assert {alias.name.partition(".")[0] for alias in node.names} <= allowed
        elif isinstance(node, ast.ImportFrom):
            assert node.module.partition(".")[0] in allowed
        elif isinstance(node, ast.Attribute):
            assert node.attr == "__name__" or not node.attr.startswith("_")
            assert ast.unparse(node.value) != "bp" or node.attr in bp.__all__
