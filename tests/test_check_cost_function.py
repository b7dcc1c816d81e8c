"""`check_cost_function`."""

import itertools

import numpy as np
import pytest
from check_helpers import summary
from student import cost_function

import bp_torch as bp

CONVENTIONS = pytest.mark.parametrize(("first_label", "order"), list(itertools.product((0, 1), "FC")))
ORDERS = {"F": "columns", "C": "rows"}


def both(kind):
    return [("Theta1", kind), ("Theta2", kind)]


@CONVENTIONS
@pytest.mark.parametrize("labels", ["vector", "column"])
def test_every_convention_passes_and_is_named(first_label, order, labels):
    report = bp.check_cost_function(cost_function(first_label=first_label, order=order, labels=labels))
    assert report.ok and [verdict.name for verdict in report.verdicts] == ["J", "Theta1", "Theta2"]
    assert report.convention == {"first_label": first_label, "labels": labels, "unrolled_by": ORDERS[order]}
    assert f"labels count from {first_label}" in str(report) and f"unrolled by {ORDERS[order]}" in str(report)


def test_other_habits():
    right = cost_function()

    def as_matrices(*arguments):
        J, grad = right(*arguments)
        return np.array([[J]]), grad[:, None]

    def in_float32(params, n_in, n_hidden, n_labels, X, y, lam):
        J, grad = right(params.astype(np.float32), n_in, n_hidden, n_labels, X.astype(np.float32), y, lam)
        return np.float32(J), grad.astype(np.float32)

    def ours(params, n_in, n_hidden, n_labels, X, y, lam):
        return bp.cost_and_gradient(params, [n_in, n_hidden, n_labels], X, y, lam)

    for f in (cost_function(labels="one-hot"), as_matrices, in_float32, ours):
        assert bp.check_cost_function(f).ok


@CONVENTIONS
@pytest.mark.parametrize(
    ("mistakes", "findings", "words"),
    [
        (["bias in gradient"], both("bias_penalised"), "bias is penalised"),
        (["no penalty"], both("penalty_missing"), "penalty is missing from the gradient"),
        (["halved"], both("penalty_scale"), "0.5 times"),
        (["no m in penalty"], both("penalty_scale"), "1/m is left out"),
        (["no slope"], [("Theta1", "no_derivative")], "derivative is left out"),
        (["slope of a"], [("Theta1", "derivative_of_a")], "a in place of z"),
        (["z(1 - z)"], [("Theta1", "derivative_of_z")], "z(1 − z)"),
        (["last column"], [("Theta1", "wrong_column")], "last column"),
        (["squared delta"], both("output_derivative"), "a₃ − y"),
        (["gradient summed"], both("batch_size"), "batch size"),
        (["gradient summed", "no m in penalty"], both("batch_size"), "batch size"),
        (["labels shifted"], both("labels"), "one more or less"),
        (["sign"], both("sign"), "wrong sign"),
        (["other order"], both("unrolled"), "unrolled differently"),
        (["view"], [("nn_params", "mutation")], "in place"),
        (
            ["no slope", "no penalty"],
            [("Theta1", "no_derivative"), ("Theta2", "penalty_missing")],
            "g′(z₂). The penalty",
        ),
        (["bias in cost"], [("J", "bias_penalised")], "only J needs mending"),
        (["no penalty in cost"], [("J", "other_cost")], "penalty is missing from it"),
        (["cost not halved"], [("J", "other_cost")], "2 times"),
        (["cost summed"], [("J", "other_cost")], "1/m is left out"),
        (["bias in cost", "bias in gradient"], [("J", "bias_penalised")], "agrees with its own gradient"),
        (["no penalty in cost", "no penalty"], [("J", "other_cost")], "agrees with its own gradient"),
        (["squared cost", "squared delta"], [("J", "other_cost")], "is squared error"),
    ],
)
def test_mistakes(mistakes, findings, words, first_label, order):
    report = bp.check_cost_function(cost_function(*mistakes, first_label=first_label, order=order))
    assert summary(report) == findings
    assert words in report.findings[0].diagnosis
    assert report.convention == {"first_label": first_label, "labels": "vector", "unrolled_by": ORDERS[order]}


def test_a_penalised_bias_is_located_in_the_first_column():
    for finding in bp.check_cost_function(cost_function("bias in gradient", order="C")).findings:
        assert finding.index[1] == 0 and finding.given != pytest.approx(finding.expected)


def test_an_unknown_cost_is_held_against_its_own_gradient():
    report = bp.check_cost_function(cost_function("cubic"))
    assert summary(report) == [("J", "other_cost")] and report.convention is None
    assert "agrees with its own gradient" in report.findings[0].diagnosis
    assert summary(bp.check_cost_function(cost_function("cubic", "sign"))) == [("J", "other_cost"), *both("sign")]


def test_a_fixed_lambda_is_not_called_a_missing_penalty():
    right = cost_function()
    report = bp.check_cost_function(lambda *arguments: right(*arguments[:-1], 1.0))
    assert "λ makes no difference" in report.findings[0].diagnosis and "missing" not in str(report)


NOISE = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda J, grad: J, "inconclusive", "expected (J, grad)"),
        (lambda J, grad: (J, [grad[:10], grad[10:]]), "inconclusive", "unrolled into one vector"),
        (lambda J, grad: (J, grad[1:]), "wrong", "one for each weight"),
        (lambda J, grad: (grad, J), "wrong", "returns (grad, J)"),
        (lambda J, grad: ([J, J], grad), "wrong", "expected one number"),
        (lambda J, grad: (J, np.roll(grad, 28)), "wrong", "Theta2 comes first"),
        (lambda J, grad: (np.nan, grad), "wrong", "nan"),
        (lambda J, grad: (J, grad * np.nan), "wrong", "NaN"),
        (lambda J, grad: (J, 0 * grad), "wrong", "zero everywhere"),
        (lambda J, grad: (0, 0 * grad), "wrong", "zero everywhere"),
        (lambda J, grad: (J + NOISE.normal(), grad), "inconclusive", "too noisy"),
        (lambda J, grad: (J, grad + NOISE.normal()), "wrong", "second time"),
        (lambda J, grad: {}["key"], "inconclusive", "KeyError: 'key' (test_check_cost_function.py, line"),
    ],
)
def test_unusable_results(change, status, words):
    right = cost_function()
    report = bp.check_cost_function(lambda *arguments: change(*right(*arguments)))
    assert report.status == status and words in " ".join(str(report).split())
