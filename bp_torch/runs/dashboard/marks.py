"""Is it learning, or overfitting? A set of rows, and a network's answer to each."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.data.dataset import Dataset
from bp_torch.errors import InputError
from bp_torch.objective import Objective
from bp_torch.runs.scores import logits_at, probabilities_at, scores_of, tally
from bp_torch.tensors import class_indices, labels_of
from bp_torch.training import Training


class Marks(NamedTuple):
    costs: Tensor  # of each row
    classes: Tensor | None  # given to each row
    scores: dict[str, Tensor]  # the cost is without the penalty, and weighted. The others count every row alike


class Marked(NamedTuple):
    objective: Objective
    labels: Tensor | None  # None where the targets are not one class for each row
    rows: int  # with those of a class that training lacks, which count as wrong
    scale: float  # of a quantity, back to its own units

    @property
    def score(self) -> str | None:
        """Where a row may have several labels, it is right only if they all are."""
        output = self.objective.architecture.output
        if self.labels is not None or (output == "sigmoid" and self.objective.has_classes):
            return "accuracy"
        return "rmse" if output == "linear" else None

    def marks(self, params: Tensor) -> Marks:
        objective, costs, classes, tallies = self.objective, [], [], []
        for z, rows in objective.logits_by_block(params):
            h, y = objective.g[-1].forward(z.T), objective.targets[:, rows]
            costs.append(objective.cost.value(z.T, h, y).sum(0))
            if self.labels is not None:
                classes.append(class_indices(z, objective.architecture.output))
                tallies.append(tally(classes[-1], self.labels[rows]))
            elif self.score == "accuracy":
                tallies.append(tally(h.T >= 0.5, y.T.bool()))
            elif self.score == "rmse":
                tallies.append(tally(self.predictions(z), y.T))
        scores = {"cost": objective.mean(each_row := torch.cat(costs))}
        scores |= scores_of(torch.stack(tallies).sum(0), self.rows, self.scale) if tallies else {}
        return Marks(each_row, torch.cat(classes) if classes else None, scores)

    def probabilities(self, params: Tensor, X: Tensor) -> Tensor:
        return probabilities_at(logits_at(params, self.objective, X), self.objective.architecture.output)

    def predictions(self, z: Tensor) -> Tensor:
        return z.exp() if self.objective.kind == "poisson" else self.objective.g[-1].forward(z.T).T


def marked_sets(training: Training, data: Dataset) -> dict[str, Marked]:
    """The training rows, and then any validation rows."""
    objectives = {"train": training.objective, "validation": training.validation}
    if training.validation is None and "validation" in data.sets:
        with suppress(InputError):  # rows that all weigh nothing have no cost, and training does not need them
            objectives["validation"] = training.objective_on(data.validation_rows())
    sets = {}
    for name, objective in objectives.items():
        if objective is not None:
            rows = len(data.sets[name].y) if name in data.sets else objective.m
            sets[name] = Marked(
                objective, labels_of(objective.targets) if data.classes else None, rows, data.label_scale
            )
    return sets
