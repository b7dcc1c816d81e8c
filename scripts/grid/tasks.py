"""The grid's data. The solver's constants were chosen on the real sets, and on other draws from the generator."""

from dataclasses import replace
from typing import Any

import torch
from peers import Task
from sklearn import datasets
from tables import fashion
from torch import Tensor

import bp_torch as bp


def digits(dtype: torch.dtype = torch.float32, **settings: Any) -> Task:
    return _split(*bp.load_digits(dtype=dtype), 10, **settings)


def fashion_mnist() -> Task:
    train, test = ([torch.tensor(each) for each in fashion(part, "float32")] for part in ("train", "t10k"))
    return Task(train[0], train[1].long(), 1.0, 0.35, [100], held=(test[0], test[1]))


def bundled(name: str, dtype: torch.dtype = torch.float32, **settings: Any) -> Task:
    """One of scikit-learn's tables, standardised."""
    X, y = map(torch.tensor, getattr(datasets, f"load_{name}")(return_X_y=True))
    return _split(_standard(X).to(dtype), _standard(y[:, None]) if y.is_floating_point() else y, 5, **settings)


def generated(rows: int, features: int, classes: int, **settings: Any) -> Task:
    """Correlated features, whose noisy labels come from a random network. With no classes, the labels are counts."""
    generator, causes, rows = torch.Generator().manual_seed(rows + features), min(features, 30), rows + rows // 10

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    hidden = normal(rows, causes)
    X = _standard(hidden @ normal(causes, features) / causes**0.5 + 0.5 * normal(rows, features))
    z = _standard(torch.tanh(2 * hidden @ normal(causes, 12) / causes**0.5) @ normal(12, classes or 1))
    y = (z + 0.2 * normal(*z.shape)).argmax(1) if classes else torch.poisson((1 + 0.6 * z).exp(), generator)
    return _split(X, y, 11, **settings)


def _standard(values: Tensor) -> Tensor:
    return ((values - values.mean(0)) / values.std(0).clamp(min=1e-9)).float()


def _split(X: Tensor, y: Tensor, one_in: int, **settings: Any) -> Task:
    is_held = torch.arange(len(X)) % one_in == one_in - 1
    return replace(Task(X[~is_held], y[~is_held], held=(X[is_held], y[is_held])), **settings)
