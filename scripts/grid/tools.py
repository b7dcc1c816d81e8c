"""The grid's cells for the estimators and the checker."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from peers import Task
from sklearn.neural_network import MLPClassifier, MLPRegressor
from timing import by_blas_threads

import bp_torch as bp
from bp_torch.estimators import BackpropClassifier, BackpropRegressor
from grid.race import OURS, Outcome, race
from grid.steps import stock_module

Job = Callable[[Any, Any, Any], object]
"""Uses an estimator on X and y."""


def fit(model: Any, X: Any, y: Any) -> None:
    model.fit(X, y)


def fit_in_parts(model: Any, X: Any, y: Any) -> None:
    classes = np.unique(y)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(y)), len(y) // 100):
        model.partial_fit(X[rows], y[rows], classes=classes)


def predict_each_row(model: Any, X: Any, y: Any) -> None:
    for row in X[:, None]:
        model.predict(row)


def estimator(task: Task, job: Job, repeats: int, **settings: Any) -> Outcome:
    """With default arguments, but for `settings`."""
    assert task.held is not None
    X, y, held_X, held_y = (each.squeeze(-1).numpy() for each in (task.X, task.y, *task.held))

    def entry(make: Any) -> Callable[[int], Callable[[], float]]:
        fitted = make(random_state=0).fit(X, y) if job is predict_each_row else None

        def run(seed: int) -> Callable[[], float]:
            job(model := fitted or make(random_state=seed, **settings), X, y)
            return partial(model.score, held_X, held_y)

        return run

    ours, theirs = (BackpropRegressor, MLPRegressor) if y.dtype.kind == "f" else (BackpropClassifier, MLPClassifier)
    with warnings.catch_warnings(action="ignore"):
        return Outcome(race({(OURS, ""): entry(ours)} | by_blas_threads("scikit-learn", entry(theirs)), repeats))


def checker(task: Task, rows: int, repeats: int) -> Outcome:
    """Beside `gradcheck`, whose fast mode passes a wrong entry."""
    module, X = stock_module(task, task.start(2027)).double(), task.X[:rows].double()
    names = [name for name, _ in module.named_parameters()]

    def f(*weights: torch.Tensor) -> torch.Tensor:
        return torch.func.functional_call(module, dict(zip(names, weights, strict=True)), X).square().mean()

    weights = tuple(module.parameters())
    entries = {
        (OURS, ""): lambda _: partial(float, bp.check_gradients(f, *weights).ok),
        ("PyTorch", ""): lambda _: partial(float, torch.autograd.gradcheck(f, weights)),
    }
    return Outcome(race(entries, repeats))
