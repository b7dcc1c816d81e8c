"""`bp-torch check` and `train --check`."""

import sys
from pathlib import Path

import pytest
import torch

import bp_torch as bp
from bp_torch import activations, objective
from bp_torch.check import network
from bp_torch.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def no_derivative(monkeypatch):
    monkeypatch.setitem(activations.HIDDEN, "sigmoid", activations.SIGMOID._replace(backward=lambda error, z, a: error))


@pytest.mark.parametrize("options", [[], ["--hidden", "9,7", "--activation", "relu", "--output", "linear"]])
def test_three_columns_for_each_layer(options, device, capsys):
    assert main(["check", "--device", device, *options]) == 0
    heading, *rows = capsys.readouterr().out.split("\n\n")[0].splitlines()
    assert heading.split()[2:] == ["manual", "autograd", "finite", "differences"]
    assert len({row.split()[0] for row in rows}) == (6 if options else 4)
    for row in rows:
        manual, *others = map(float, row.split()[-3:])
        assert others == pytest.approx([manual] * 2, rel=1e-6)


def test_a_wrong_equation_is_shown(no_derivative, capsys):
    assert main(["check"]) == 1
    assert "Wrong: layers.0.weight, layers.0.bias.\n" in capsys.readouterr().out


def test_the_gradient_that_the_solvers_get_is_checked_too(monkeypatch, capsys):
    right = objective.Objective.__call__
    monkeypatch.setattr(objective.Objective, "__call__", lambda self, params: (None, -right(self, params)[1]))
    assert main(["check"]) == 1
    assert "layers.0.weight, in fit. Its gradient has the wrong sign" in capsys.readouterr().out


def test_train_checks_once_and_trains_the_same(monkeypatch, capsys):
    calls, check = [], network.check_network
    monkeypatch.setattr(network, "check_network", lambda *arguments: calls.append(1) or check(*arguments))
    assert main(["train", "--iterations", "5", "--check", "--out", "checked"]) == 0
    messages = capsys.readouterr().err
    assert messages.index("Right") < messages.index("Training")
    assert main(["train", "--iterations", "5", "--out", "plain"]) == 0
    assert calls == [1]
    assert torch.equal(*(bp.load(run).network.weights[0] for run in ("checked", "plain")))


def test_train_stops_at_a_wrong_gradient(no_derivative, capsys):
    assert main(["train", "--check"]) == 1
    assert "Nothing was trained" in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("f = cost_function()\nif __name__ == '__main__': raise SystemExit", 0, "labels count from 1"),
        ("f = cost_function('no slope')", 1, "derivative is left out"),
        ("def f(*arguments): return 1 / 0", 2, "ZeroDivisionError: division by zero (ex 4.py, line 3)"),
        ("def g(): pass", 2, "has no function f; it defines: g"),
        ("open('ex4data1.mat')", 2, "(ex 4.py, line 3); mend it"),
        ("def f(:", 2, "SyntaxError"),
        ("raise SystemExit(0)", 2, "fails when run"),
    ],
)
def test_a_users_file(source, status, words, capsys):
    Path("work").mkdir()
    Path("work/neighbour.py").write_text("from student import cost_function")
    Path("work/ex 4.py").write_text(f"from neighbour import cost_function\nprint('chatter')\n{source}\n")
    assert main(["check", "work/ex 4.py:f"]) == status
    out, err = capsys.readouterr()
    assert words in " ".join((out + err).split()) and "chatter" not in out and "Traceback" not in err


@pytest.mark.parametrize(
    ("target", "words"),
    [("ex4.py", "such as ex4.py:"), ("absent.py:f", "not a file"), ("ex4.ipynb:f", "in a notebook")],
)
def test_a_mistaken_target(target, words, capsys):
    Path("ex4.ipynb").write_text("{}")
    assert main(["check", target]) == 2
    assert words in capsys.readouterr().err
