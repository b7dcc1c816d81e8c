"""Is it learning, or overfitting? A set of rows, and a network's answer to each."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.data.dataset import Dataset
from bp_torch.errors import InputError
from bp_torch.objective import Objective
from bp_torch.runs.scores import error_sizes
from bp_torch.tensors import class_indices
from bp_torch.training import Training


class Marks(NamedTuple):
    costs: Tensor  # of each row
    given: Tensor  # each row's class or, with no classes, its outputs


class Marked(NamedTuple):
    objective: Objective
    labels: Tensor | None  # None where the targets are not classes
    rows: int  # with those of a class that training lacks, which count as wrong
    scale: float  # of a quantity, back to its own units

    def marks(self, params: Tensor) -> Marks:
        objective, costs, given = self.objective, [], []
        for z, rows in objective.logits_by_block(params):
            h = objective.g[-1].forward(z.T)
            costs.append(objective.cost.value(z.T, h, objective.targets[:, rows]).sum(0))
            if self.labels is not None:
                given.append(class_indices(z, objective.architecture.output))
            else:
                given.append(z.exp() if objective.kind == "poisson" else h.T)
        return Marks(torch.cat(costs), torch.cat(given))

    def scores(self, marks: Marks) -> dict[str, Tensor]:
        """The cost without the penalty, weighted as in training. The others count every row alike."""
        found = {"cost": self.objective.mean(marks.costs)}
        if self.labels is not None:
            return found | {"accuracy": (marks.given == self.labels).sum().double() / self.rows}
        if self.objective.architecture.output == "linear":
            return found | error_sizes(marks.given - self.objective.targets.T, self.scale)
        return found


def marked_sets(training: Training, data: Dataset) -> dict[str, Marked]:
    """The training rows, and then any validation rows."""
    objectives = {"train": training.objective, "validation": training.validation}
    if training.validation is None and "validation" in data.sets:
        with suppress(InputError):  # rows that all weigh nothing have no cost, and training does not need them
            objectives["validation"] = training.objective_on(data.validation_rows())
    sets, scale = {}, 1.0 if data.encoding is None else data.encoding.label.scale
    for name, objective in objectives.items():
        if objective is not None:
            rows = len(data.sets[name].y) if name in data.sets else objective.m
            sets[name] = Marked(objective, objective.labels if data.classes else None, rows, scale)
    return sets
