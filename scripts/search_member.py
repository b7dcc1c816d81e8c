"""`MLPClassifier` for `GridSearchCV`, from our starting weights to a given cost. Its workers import this."""

from typing import Any, Self

import peers
import torch
from sklearn.base import BaseEstimator


class GridMember(BaseEstimator):  # type: ignore[misc]
    def __init__(self, lam: float = 1.0, target_cost: float = 0.0, seed: int = 0) -> None:
        self.lam, self.target_cost, self.seed = lam, target_cost, seed

    def fit(self, X: Any, y: Any) -> Self:
        task = self._task(X, y)
        self.weights_ = peers.fitted_mlp(task, task.start(self.seed))
        return self

    def score(self, X: Any, y: Any) -> float:
        return self._task(X, y).checked_score(self.weights_)

    def _task(self, X: Any, y: Any) -> peers.Task:
        return peers.Task(torch.as_tensor(X), torch.as_tensor(y), self.lam, self.target_cost)
