"""The fitted attributes that tell how training went."""

import math
from typing import Any

from torch import Tensor

from bp_torch.objective import Objective, unroll
from bp_torch.solvers.stopping import Score
from bp_torch.training import Progress, Training


class History:
    """Of one call. The estimator gets it only if that call succeeds."""

    def __init__(self, training: Training, score: Score, verbose: bool) -> None:
        self._objective, self._score, self._verbose = training.objective, score, verbose
        self._is_stochastic = training.recipe.is_stochastic
        self._outputs = outputs_averaged(self._objective.kind, len(self._objective.targets))
        self._previous = unroll(training.net.thetas()) if self._outputs > 1 else None
        self.losses: list[float] = []
        self._scores: list[float] = []
        self._loss = math.nan

    def score(self, validation: Objective, params: Tensor) -> float:
        self._scores.append(self._score(validation, params))
        return self._scores[-1]

    def watch(self, progress: Progress) -> None:
        is_new = progress.iterations > len(self.losses)
        if is_new or not self._is_stochastic:
            self._loss = self._as_reported(progress)
        if is_new:
            self.losses.append(self._loss)
            if self._verbose:
                print(f"Iteration {progress.iterations}, loss = {self._loss:.8f}")
                if self._scores:
                    print(f"Validation score: {self._scores[-1]:f}")

    def add_to(self, estimator: Any) -> None:
        """The curves go on from those of earlier calls, and `n_iter_` does not, as in scikit-learn."""
        known = vars(estimator)
        estimator.n_iter_, estimator.loss_ = len(self.losses), self._loss
        estimator.t_ = known.get("t_", 0) + len(self.losses) * self._objective.m
        known.setdefault("loss_curve_", []).extend(self.losses)
        if self._scores:
            estimator.validation_scores_ = (known.get("validation_scores_") or []) + self._scores
            estimator.best_validation_score_, estimator.best_loss_ = max(self._scores), None
        else:
            estimator.validation_scores_ = estimator.best_validation_score_ = None
            estimator.best_loss_ = min([known.get("best_loss_") or math.inf, *self.losses])

    def _as_reported(self, progress: Progress) -> float:
        if self._previous is None:
            return progress.cost
        # An epoch's cost has the penalty of the weights that it began with.
        penalty = float(self._objective.penalty(self._previous if self._is_stochastic else progress.params))
        self._previous = progress.params
        return (progress.cost - penalty) / self._outputs + penalty


def outputs_averaged(kind: str, outputs: int) -> int:
    """scikit-learn reports squared error as a mean over the outputs, though it descends their sum, as we do."""
    return outputs if kind == "squared_error" else 1
