"""All that can be shown of a network on its data, each thing with its schedule."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch import Tensor

from bp_torch.data.dataset import Dataset
from bp_torch.runs.dashboard import schedule, values
from bp_torch.runs.dashboard.backward import Comparison, side_by_side
from bp_torch.runs.dashboard.boundary import boundary
from bp_torch.runs.dashboard.layers import Forward, Layers
from bp_torch.runs.dashboard.legend import Legend
from bp_torch.runs.dashboard.marks import marked_sets
from bp_torch.runs.dashboard.mistakes import mistakes
from bp_torch.runs.dashboard.units import first_layer
from bp_torch.training import Progress, Training

# Training rows times parameters. Past it, the passes that score them are a noticeable part of a full-batch run.
_DEAR_TO_SCORE = 2 * 10**8

IsDue = Callable[[schedule.Schedule], bool]


class Views:
    """They never look at the test set, so that nothing is tuned to it."""

    def __init__(self, training: Training, data: Dataset) -> None:
        self._objective, shape = training.objective, training.objective.architecture
        self.layers, self._legend, self._sets = Layers(self._objective), Legend(data), marked_sets(training, data)
        # The curves, the mistakes and the summary share a pass over the rows.
        self._marks = {name: lru_cache(1)(rows.marks) for name, rows in self._sets.items()}
        is_dear = self._objective.m * shape.parameter_count > _DEAR_TO_SCORE and not training.recipe.is_stochastic
        self._schedules = {"train": schedule.has_dear_scores if is_dear else schedule.has_scores}
        self._has_plane = bool(data.classes) and shape.sizes[0] == 2 and not self._legend.has_categories
        self.score = self._sets["train"].score

    def costs(self, progress: Progress) -> dict[str, Any]:
        """The curves that need no pass over any rows."""
        found = {"cost/train": progress.cost, **self.layers.gradient_norms(progress.gradient)}
        return found | ({} if progress.validation_cost is None else {"cost/validation": progress.validation_cost})

    def curves(self, progress: Progress, forward: Forward, is_due: IsDue) -> dict[str, Tensor]:
        found = {}
        if is_due(schedule.has_scores):
            found = self.layers.signals(forward) | {"cost/penalty": self._objective.penalty(progress.params)}
        for name, marks in self._marks.items():
            if is_due(self._schedules.get(name, schedule.has_scores)):
                scores = marks(progress.params).scores
                found |= {f"{score}/{name}": value for score, value in scores.items() if score != "cost"}
                if name == "train" or progress.validation_cost is None:
                    found["cost/data" if name == "train" else "cost/validation"] = scores["cost"]
        return found

    def pictures(self, params: Tensor, forward: Forward, is_due: IsDue) -> list[values.Value]:
        """With the histograms and the list of mistakes."""
        legend, found = self._legend, self.layers.histograms(forward) if is_due(schedule.has_histograms) else []
        if is_due(schedule.has_charts if legend.image is None else schedule.has_tiles):
            found.append(values.picture("hidden_units", first_layer(forward.W, legend)))
        if is_due(schedule.has_mistakes):
            *_, (name, rows) = self._sets.items()
            found += mistakes(params, rows, self._marks[name](params), legend, "training" if name == "train" else name)
        if self._has_plane and is_due(schedule.has_charts):
            found.append(values.picture("mistakes/decision_boundary", boundary(params, self._sets, legend)))
        return found

    def scores(self, params: Tensor) -> dict[str, Tensor]:
        """Named as in the summary."""
        return {f"{name}_{key}": x for name, marks in self._marks.items() for key, x in marks(params).scores.items()}

    def check(self, params: Tensor) -> Comparison:
        return side_by_side(self._objective, self.layers.sample, params, self.layers.shown)
