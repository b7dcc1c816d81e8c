"""Is it learning, or overfitting? A set of rows, and a network's answer to each."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch import equations
from bp_torch.data.dataset import Dataset
from bp_torch.errors import InputError
from bp_torch.objective import Objective, weights_and_biases
from bp_torch.runs.scores import probabilities_at
from bp_torch.tensors import class_indices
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
        objective, costs, classes, sums = self.objective, [], [], []
        for z, rows in objective.logits_by_block(params):
            h, y = objective.g[-1].forward(z.T), objective.targets[:, rows]
            costs.append(objective.cost.value(z.T, h, y).sum(0))
            if self.labels is not None:
                classes.append(class_indices(z, objective.architecture.output))
                sums.append((classes[-1] == self.labels[rows]).sum())
            elif self.score == "accuracy":
                sums.append(((h >= 0.5) == y).all(0).sum())
            elif self.score == "rmse":
                errors = (self.predictions(z) - y.T).double()
                sums.append(torch.stack([errors.square().sum(), errors.abs().sum()]))
        scores = {"cost": objective.mean(each_row := torch.cat(costs))}
        if self.score == "accuracy":
            scores["accuracy"] = torch.stack(sums).sum().double() / self.rows
        elif self.score == "rmse":
            square, size = torch.stack(sums).sum(0) / objective.targets.numel()
            scores |= {"rmse": self.scale * square.sqrt(), "mae": self.scale * size}
        return Marks(each_row, torch.cat(classes) if classes else None, scores)

    def logits(self, params: Tensor, X: Tensor) -> Tensor:
        """For any rows, which may be sparse."""
        W, b = weights_and_biases(params, self.objective.architecture)
        return equations.forward(W, b, self.objective.g, X.mT)[0][-1].mT

    def probabilities(self, params: Tensor, X: Tensor) -> Tensor:
        return probabilities_at(self.logits(params, X), self.objective.architecture.output)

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
            sets[name] = Marked(objective, objective.labels if data.classes else None, rows, data.label_scale)
    return sets
