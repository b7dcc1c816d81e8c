"""`MLPClassifier` for `GridSearchCV`, from our starting weights to a given cost. Its workers import this."""

from typing import Any, Self

import peers
import torch
from sklearn.base import BaseEstimator
from to_target import checked_accuracy, starting_weights


class GridMember(BaseEstimator):  # type: ignore[misc]
    def __init__(self, lam: float = 1.0, target_cost: float = 0.0, seed: int = 0) -> None:
        self.lam, self.target_cost, self.seed = lam, target_cost, seed

    def fit(self, X: Any, Y: Any) -> Self:
        start = starting_weights(self._task(X, Y), self.seed)
        self.weights_ = peers.fitted_mlp(X, Y, self.lam, self.target_cost, start)
        return self

    def score(self, X: Any, Y: Any) -> float:
        return checked_accuracy(self._task(X, Y), self.weights_, ("GridSearchCV", ""))

    def _task(self, X: Any, Y: Any) -> peers.Task:
        return peers.Task(torch.as_tensor(X), torch.as_tensor(Y).argmax(1), self.lam, self.target_cost)
