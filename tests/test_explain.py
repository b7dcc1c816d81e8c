"""`explain`, from Python and on the command line."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import PAIRINGS, assert_same, examples, gradients, twins

import bp_torch as bp
from bp_torch import activations
from bp_torch.cli import main


def test_a_calculation_by_hand():
    net = bp.Network.from_thetas([[[0.5, -1.0, 2.0]], [[-0.5, 3.0]]]).double()
    hidden, output = (explanation := bp.explain(net, [1.0, 0.25], 1)).layers
    h = 1 / (1 + math.exp(-1))
    assert (hidden.z.item(), hidden.a.item(), output.z.item()) == (0, 0.5, 1)
    assert explanation.cost == pytest.approx(-math.log(h))
    assert output.delta.item() == pytest.approx(h - 1)
    assert hidden.delta.item() == pytest.approx(3 * (h - 1) / 4)
    assert hidden.weight_gradient[0].tolist() == pytest.approx([3 * (h - 1) / 4, 3 * (h - 1) / 16])
    text = " ".join(str(explanation).split())
    assert "δ₃ = ∂J/∂z₃ = a₃ − y = [ -0.268941]" in text
    assert "δ₂ = ∂J/∂z₂ = (W₂ᵀ δ₃) ⊙ a₂ ⊙ (1 − a₂) = [ -0.201706]" in text
    assert "∂J/∂W₁ = δ₂ a₁ᵀ = [[ -0.201706 -0.0504265]]" in text


@pytest.mark.parametrize(("activation", "output", "kind"), PAIRINGS)
def test_the_values_are_autograds(activation, output, kind, device):
    manual, autograd = twins((4, 5, 6, 3), activation, output, device=device)
    X, y = examples(1, device=device)
    explanation = bp.explain(manual, X[0], y[0], lam=2.0, kind=kind, m=7)
    cost = autograd.cost(X, y, 2.0, kind, m=7)
    assert explanation.cost == pytest.approx(cost.item(), rel=1e-12)
    given = [gradient for layer in explanation.layers for gradient in (layer.weight_gradient, layer.bias_gradient)]
    assert_same(given, list(gradients(cost, autograd)))
    assert_same(explanation.layers[-1].a, autograd(X)[0])
    assert "#" not in str(explanation) and "λ/m W₃" in str(explanation)


def test_it_runs_the_code_that_trains(monkeypatch):
    net, (X, y) = twins()[0], examples(1)
    before = bp.explain(net, X, y).layers[0].delta
    monkeypatch.setitem(activations.HIDDEN, "sigmoid", activations.SIGMOID._replace(backward=lambda error, z, a: error))
    after = bp.explain(net, X, y).layers[0].delta
    assert not torch.allclose(before, after)
    assert_same(after, gradients(net.cost(X, y), net)[1])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.ones(2, 4), 0, "one example"),
        (torch.ones(2, 2), 0, "one example"),
        (torch.ones(4), 3, "count from 0"),
        (torch.ones(4), [0.0, 1.0], "class index, or 3 targets"),
        ([1, 2, math.nan, 4], 0, r"x\[2\] is NaN"),
    ],
)
def test_mistakes(x, y, message):
    with pytest.raises(bp.InputError, match=message):
        bp.explain(twins()[0], x, y)


def test_the_command_with_weights_of_ones_own(capsys):
    assert main(["explain"]) == 0
    assert "2-2-2" in capsys.readouterr().out
    assert main(["explain", "--theta", "[0.5, -1, 2]", "--theta", "-0.5 3", "--x", "1,0.25", "--y", "1"]) == 0
    assert "-0.0504265" in capsys.readouterr().out


def test_the_command_on_a_run(tmp_path, digits, capsys):
    run = str(tmp_path / "run")
    assert main(["train", "--iterations", "2", "--cost", "squared_error", "--out", run]) == 0
    capsys.readouterr()
    assert main(["explain", run, "--example", "1600", "--lambda", "1"]) == 0
    text = capsys.readouterr().out
    X, y = digits
    assert text.endswith(f"{bp.explain(bp.load(run).network, X[1600], y[1600], 1, 'squared_error', 5000)}\n")
    assert "which is a 3" in text and len(text.splitlines()) < 150
    assert main(["explain", run, "--full"]) == 0
    assert "..." not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "does not exist"),
        (["--example", "3"], "trained on them"),
        (["--theta", "1 2 3"], "give --x with its 2 inputs"),
        (["--x", "1,2,3"], "2 inputs"),
        (["--y", "2"], "count from 0"),
        (["run", "--activation", "tanh"], "its own weights"),
    ],
)
def test_mistakes_on_the_command_line(arguments, message, capsys):
    assert main(["explain", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_output_to_a_narrow_code_page():
    command, environment = [sys.executable, "-m", "bp_torch", "explain"], os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, check=True)
    assert "δ₂" in done.stdout.decode()
