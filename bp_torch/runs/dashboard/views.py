"""All that can be shown of a network on its data, each thing with its schedule."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from bp_torch.data.dataset import Dataset
from bp_torch.runs.dashboard import schedule, units, values
from bp_torch.runs.dashboard.backward import Comparison, side_by_side
from bp_torch.runs.dashboard.boundary import boundary
from bp_torch.runs.dashboard.layers import Layers
from bp_torch.runs.dashboard.legend import Legend
from bp_torch.runs.dashboard.marks import Marks, marked_sets
from bp_torch.runs.dashboard.mistakes import mistakes
from bp_torch.training import Progress, Training

# Training rows times parameters. Past it, the passes that score them are a noticeable part of a full-batch run.
_DEAR_TO_SCORE = 2 * 10**8

IsDue = Callable[[schedule.Schedule], bool]


class Views:
    """They never look at the test set, so that nothing is tuned to it."""

    def __init__(self, training: Training, data: Dataset) -> None:
        self._objective, shape = training.objective, training.objective.architecture
        self._layers, self._legend, self._sets = Layers(self._objective), Legend(data), marked_sets(training, data)
        is_dear = self._objective.m * shape.parameter_count > _DEAR_TO_SCORE and not training.recipe.is_stochastic
        self._schedules = {"train": schedule.has_dear_scores if is_dear else schedule.has_scores}
        self._has_plane = bool(data.classes) and shape.sizes[0] == 2 and not self._legend.has_categories
        self.score = self._sets["train"].score
        charts = {"accuracy/": self.score == "accuracy", "rmse/": self.score == "rmse"}
        charts["saturated/"] = self._layers.can_saturate
        self.unused_charts = {pattern for pattern, is_used in charts.items() if not is_used}
        self._marked: dict[str, tuple[Tensor, Marks]] = {}

    def curves(self, progress: Progress, is_due: IsDue) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if is_due(schedule.has_cost):
            found = {"cost/train": progress.cost, **self._layers.gradient_norms(progress.gradient)}
            if progress.validation_cost is not None:
                found["cost/validation"] = progress.validation_cost
        if is_due(schedule.has_scores):
            found |= self._layers.signals(progress.params) | {"cost/penalty": self._objective.penalty(progress.params)}
        for name in self._sets:
            if is_due(self._schedules.get(name, schedule.has_scores)):
                scores = self._marks(name, progress.params).scores.copy()
                cost = scores.pop("cost")
                found |= {f"{score}/{name}": value for score, value in scores.items()}
                if name == "train" or progress.validation_cost is None:
                    found["cost/data" if name == "train" else "cost/validation"] = cost
        return found

    def pictures(self, params: Tensor, is_due: IsDue) -> list[values.Value]:
        """With the histograms and the list of mistakes."""
        if not is_due(schedule.has_histograms):
            return []
        legend, found = self._legend, self._layers.histograms(params)
        if is_due(schedule.has_charts if legend.image is None else schedule.has_tiles):
            found.append(
                values.picture("hidden_units", units.first_layer(params, self._objective.architecture, legend))
            )
        if is_due(schedule.has_mistakes):
            *_, (name, rows) = self._sets.items()
            found += mistakes(params, rows, self._marks(name, params), legend, "training" if name == "train" else name)
        if self._has_plane and is_due(schedule.has_charts):
            found.append(values.picture("mistakes/decision_boundary", boundary(params, self._sets, legend)))
        return found

    def scores(self, params: Tensor) -> dict[str, Tensor]:
        """Named as in the summary."""
        return {
            f"{name}_{key}": value for name in self._sets for key, value in self._marks(name, params).scores.items()
        }

    def check(self, params: Tensor) -> Comparison:
        return side_by_side(self._objective, self._layers.sample, params, self._layers.shown)

    def _marks(self, name: str, params: Tensor) -> Marks:
        """The curves and the mistakes share a pass over the rows."""
        if name not in self._marked or self._marked[name][0] is not params:
            self._marked[name] = params, self._sets[name].marks(params)
        return self._marked[name][1]
