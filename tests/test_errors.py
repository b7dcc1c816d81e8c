"""A mistake gets an error that says what was given and what was expected."""

import math
import re

import numpy as np
import pytest
import torch
from helpers import examples
from torch.nn.utils import parametrizations

import bp_torch as bp

X, y = examples(dtype=torch.float32)


def changed(values, index, value):
    values = values.clone()
    values[index] = value
    return values


def network(**options):
    return bp.Network([4, 5, 3], seed=0, **options)


def refuses(given, expected):
    return pytest.raises(bp.InputError, match=f"{re.escape(given)}.*expect.*{re.escape(expected)}")


DOORS = {
    "cost": lambda X, y, lam, kind: network().cost(X, y, lam, kind),
    "autograd cost": lambda X, y, lam, kind: network(backward="autograd").cost(X, y, lam, kind),
    "fit": lambda X, y, lam, kind: bp.fit(network(), X, y, lam, kind=kind),
    "cost_and_gradient": lambda X, y, lam, kind: bp.cost_and_gradient(np.zeros(43), [4, 5, 3], X, y, lam, kind=kind),
}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize(
    ("mistake", "given", "expected"),
    [
        ({"X": X.T}, "(4, 6)", "(examples, 4)"),
        ({"X": X[:0], "y": y[:0]}, "(0, 4)", "at least one example"),
        ({"X": changed(X, (2, 1), math.nan)}, "X[2, 1] is NaN", "finite"),
        ({"X": changed(X, (5, 3), -math.inf)}, "X[5, 3] is -inf", "finite"),
        ({"X": [["a"] * 4] * 6}, "other than numbers", "array of numbers"),
        ({"X": X.to_sparse()}, "sparse", "dense"),
        ({"X": X * 1j}, "complex", "real"),
        ({"y": y[:5]}, "(5,)", "(6,) or targets of shape (6, 3)"),
        ({"y": torch.zeros(6, 2)}, "(6, 2)", "(6, 3)"),
        ({"y": changed(y, 0, 3)}, "to 3", "0 to 2"),
        ({"y": changed(y, 0, -1)}, "from -1", "0 to 2"),
        ({"y": changed(y.float(), 4, 0.5)}, "y[4] is 0.5", "whole class indices"),
        ({"y": changed(y.float(), 4, math.nan)}, "y[4] is NaN", "whole class indices"),
        ({"y": changed(torch.zeros(6, 3), (1, 2), math.nan)}, "y[1, 2] is NaN", "finite"),
        ({"y": changed(torch.zeros(6, 3), (1, 2), 2)}, "y[1, 2] is 2.0", "from 0 to 1"),
        ({"y": list("abcabc")}, "other than numbers", "numbers"),
        ({"lam": -1}, "is -1", "0 or more"),
        ({"lam": math.nan}, "is nan", "finite"),
        ({"lam": "1"}, "is '1'", "number"),
        ({"kind": "mse"}, "'mse'", "cross_entropy, squared_error"),
    ],
)
def test_bad_data_at_every_door(door, mistake, given, expected):
    with refuses(given, expected):
        DOORS[door](**{"X": X, "y": y, "lam": 1.0, "kind": "cross_entropy"} | mistake)


def tied():
    net = bp.Network([4, 3, 3])
    net.layers[1].bias = net.layers[0].bias
    return net


def normalised():
    net = network()
    parametrizations.weight_norm(net.layers[0])
    return net


@pytest.mark.parametrize(
    ("call", "given", "expected"),
    [
        (lambda: bp.Network([4]), "[4]", "two or more"),
        (lambda: bp.Network(4), "is 4", "two or more"),
        (lambda: bp.Network([4, 0, 3]), "is 0", "1 or more"),
        (lambda: bp.Network([4, 2.5]), "is 2.5", "whole number"),
        (lambda: bp.Network([10**6, 10**6]), "1,000,001,000,000", "200,000,000"),
        (lambda: bp.Network([4, 1], output="softmax"), "1 output", "2 or more"),
        (lambda: network(activation="swish"), "'swish'", "sigmoid, tanh, relu, gaussian, identity"),
        (lambda: network(output="relu"), "'relu'", "sigmoid, softmax, linear"),
        (lambda: network(backward="auto"), "'auto'", "manual, autograd"),
        (lambda: network(epsilon=-1), "is -1", "0 or more"),
        (lambda: network(dtype=torch.int64), "torch.int64", "floating-point"),
        (lambda: bp.Network([4, 3], seed=-1), "is -1", "from 0"),
        (lambda: network(output="linear").cost(X, y), "linear output", "squared_error"),
        (lambda: network().cost(X, y, m=0), "m is 0", "1 or more"),
        (lambda: network()(X[:, :3]), "(6, 3)", "(examples, 4)"),
        (lambda: network().predict(changed(X, (0, 0), math.nan)), "X[0, 0] is NaN", "finite"),
        (lambda: bp.Network([4, 10]).cost(X[[0] * 10], range(1, 11)), "1 to 10", "labels count from 0"),
        (lambda: bp.Network([4, 1]).cost(X, y), "to 2", "0 to 1"),
        (lambda: bp.Network.from_thetas([np.ones((5, 4)), np.ones((3, 5))]), "(3, 5)", "(3, 6)"),
        (lambda: bp.Network.from_thetas(np.ones((5, 4))), "(4,)", "list of matrices"),
        (lambda: bp.Network.from_thetas([[[0, math.nan]]]), "Theta1[0, 1] is NaN", "finite"),
        (lambda: bp.cost_and_gradient(np.zeros(42), [4, 5, 3], X, y, 1), "(42,)", "(43,)"),
        (lambda: bp.load_digits(labels="octave"), "'octave'", "digit, course"),
        (lambda: bp.load_digits(dtype=torch.uint8), "torch.uint8", "floating-point"),
        (lambda: bp.fit(network(), X, y, optimizer="newton"), "'newton'", "lbfgs, cg, gd"),
        (lambda: bp.fit(network(), X, y, iterations=-1), "is -1", "0 or more"),
        (lambda: bp.fit(network(), X, y, learning_rate=0.1), "lbfgs", "gd"),
        (lambda: bp.fit(network(), X, y, optimizer="gd", learning_rate=0), "is 0", "above 0"),
        (lambda: bp.fit(network(), X, y, target_cost=math.nan), "is nan", "finite"),
        (lambda: bp.fit(torch.nn.Linear(4, 3), X, y), "Linear", "Network"),
        (lambda: bp.fit(network().half(), X, y), "float16", "float32 or float64"),
        (lambda: bp.fit(network().requires_grad_(False), X, y), "frozen", "requires_grad"),
        (lambda: bp.fit(tied(), X, y), "tied", "plain Parameter"),
        (lambda: bp.fit(normalised(), X, y), "parametrised", "plain Parameter"),
        (lambda: bp.fit(network(activation="relu", output="linear"), 1e30 * X, y), "overflows", "smaller scale"),
    ],
)
def test_bad_arguments(call, given, expected):
    with refuses(given, expected):
        call()


def test_large_finite_values_whose_sum_overflows_are_not_refused():
    assert bp.Network([4, 3], backward="autograd", epsilon=0)(torch.full((6, 4), 3e38)).eq(0.5).all()
