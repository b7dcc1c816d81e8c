"""The fitted attributes that tell how training went."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from bp_torch.objective import Objective
from bp_torch.training import Progress


class History:
    """Of one call. The estimator gets it only if that call succeeds."""

    def __init__(self, score: Callable[[Objective, Tensor], float], verbose: bool) -> None:
        self._score, self._verbose = score, verbose
        self.losses: list[float] = []
        self._scores: list[float] = []

    def score(self, validation: Objective, params: Tensor) -> float:
        self._scores.append(self._score(validation, params))
        return self._scores[-1]

    def watch(self, objective: Objective, progress: Progress) -> None:
        if progress.iterations > len(self.losses):
            self.losses.append(loss_of(objective, progress))
            if self._verbose:
                print(f"Iteration {progress.iterations}, loss = {self.losses[-1]:.8f}")
                if self._scores:
                    print(f"Validation score: {self._scores[-1]:f}")

    def add_to(self, estimator: Any, objective: Objective) -> None:
        """The curves go on from those of earlier calls, and `n_iter_` does not, as in scikit-learn."""
        known = vars(estimator)
        estimator.n_iter_ = len(self.losses)
        estimator.t_ = known.get("t_", 0) + len(self.losses) * objective.m
        known.setdefault("loss_curve_", []).extend(self.losses)
        if self.losses:
            estimator.loss_ = self.losses[-1]
        if self._scores:
            estimator.validation_scores_ = (known.get("validation_scores_") or []) + self._scores
            estimator.best_validation_score_, estimator.best_loss_ = max(self._scores), None
        else:
            estimator.validation_scores_ = estimator.best_validation_score_ = None
            estimator.best_loss_ = min([known.get("best_loss_") or math.inf, *self.losses])


def loss_of(objective: Objective, progress: Progress) -> float:
    outputs = outputs_averaged(objective.kind, len(objective.targets))
    if outputs == 1:
        return progress.cost
    penalty = float(objective.penalty(progress.params))
    return max(0, progress.cost - penalty) / outputs + penalty


def outputs_averaged(kind: str, outputs: int) -> int:
    """scikit-learn reports squared error as a mean over the outputs, though it descends their sum, as we do."""
    return outputs if kind == "squared_error" else 1
