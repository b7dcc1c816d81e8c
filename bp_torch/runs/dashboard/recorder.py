"""Drawing the dashboard from the training loop's records."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bp_torch.data.dataset import Dataset
from bp_torch.runs.dashboard import page, schedule, values
from bp_torch.runs.dashboard.answers import answers
from bp_torch.runs.dashboard.events import Events, Position
from bp_torch.runs.dashboard.views import Views
from bp_torch.solvers.reports import steps_at_once
from bp_torch.tensors import plain_arithmetic
from bp_torch.training import Progress, Training


class _Entry(NamedTuple):
    step: int
    scalars: dict[str, Any]  # numbers, or tensors that have yet to be read from the device
    others: list[values.Value]


class Recorder:
    """The settings, and the `origin` that says how the run was started, are logged with the first record."""

    def __init__(
        self, events: Events, training: Training, data: Dataset, settings: Mapping[str, Any], origin: str
    ) -> None:
        self._events, self._training, self._views = events, training, Views(training, data)
        about = page.about(origin, settings, data.notes, training.objective.targets.device)
        score, can_saturate = self._views.score, self._views.layers.can_saturate
        self._heading = [page.layout(score, can_saturate), *page.row(settings, score), about]
        self._unwritten: list[_Entry] = []
        self._latest: Progress | None = None
        self._shown: set[tuple[int, str]] = set()  # the step and tag of each picture or text that was last logged

    def record(self, progress: Progress) -> None:
        step, params, views = progress.iterations, progress.params, self._views
        if self._latest is not None and self._latest.iterations == step:  # the last record may repeat an iteration
            return
        self._latest = progress
        if not self._heading and not schedule.has_cost(step):
            return
        scalars, others = views.costs(progress) if schedule.has_cost(step) else {}, []
        if schedule.has_scores(step):
            # The number of threads settles how the objective cuts its rows, and so how the solver's sums round.
            with self._training.threads():
                forward = views.layers.forward(params)
                scalars |= views.curves(progress, forward, lambda is_on_schedule: is_on_schedule(step))
                others = views.pictures(params, forward, lambda is_on_schedule: is_on_schedule(step))
                if step == 0:
                    check = views.check(params)
                    scalars, others = scalars | check.scalars, [*others, check.text]
        self._unwritten.append(_Entry(step, scalars, self._heading + others))
        self._heading, self._shown = [], {(step, value.tag) for value in others}
        if len(self._unwritten) >= steps_at_once(params):
            self.flush()

    def scores(self, params: Tensor) -> dict[str, Tensor]:
        """Of the training and validation rows, named as in the summary."""
        with plain_arithmetic(params), self._training.threads():
            return self._views.scores(params)

    def conclude(self, result: Progress, figures: Mapping[str, Any]) -> None:
        """The curves end with the last iteration's own weights. All else is of those that the run kept."""
        assert self._latest is not None and result.stop_reason is not None
        step, latest, views = result.iterations, self._latest, self._views
        is_kept = torch.equal(latest.params, result.params)
        with plain_arithmetic(result.params), self._training.threads():
            forward = views.layers.forward(result.params)
            pictures, check = views.pictures(result.params, forward, lambda _: True), views.check(result.params)
            forward = forward if is_kept else views.layers.forward(latest.params)
            scalars = {} if schedule.has_cost(step) else views.costs(latest)
            scalars |= views.curves(latest, forward, lambda is_on_schedule: not is_on_schedule(step))
        shown = self._shown if is_kept else set()
        ending = values.paragraph(f"Stopped at step {step} because {result.stop_reason.explanation}.")
        others = [value for value in [*pictures, check.text] if (step, value.tag) not in shown]
        scalars |= page.results(figures) | (check.scalars if step else {})
        self._unwritten.append(_Entry(step, scalars, [*others, values.text("about/ending", ending)]))
        self.flush()
        self._events.add(step, {}, answers(self._events.curves(), check, pictures))

    def flush(self) -> None:
        """With one transfer from the device for all that is waiting."""
        entries, self._unwritten = self._unwritten, []
        waiting = [value for entry in entries for value in entry.scalars.values() if isinstance(value, Tensor)]
        read = iter(torch.stack(waiting).tolist() if waiting else ())
        for step, scalars, others in entries:
            numbers = {tag: next(read) if isinstance(value, Tensor) else value for tag, value in scalars.items()}
            self._events.add(step, numbers, others)

    def start_of(self, step: int) -> Position:
        """For a checkpoint of this iteration, after `flush`. Resuming logs it again."""
        return self._events.start_of(step)

    def close(self) -> None:
        self._events.close()
