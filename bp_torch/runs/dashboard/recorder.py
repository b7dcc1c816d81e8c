"""Drawing the dashboard from the training loop's records."""

from collections.abc import Mapping
from contextlib import nullcontext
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
        self._heading = [page.layout(self._views.unused_charts), *page.row(settings, self._views.score), about]
        self._unwritten: list[_Entry] = []
        self._latest: Progress | None = None
        self._shown: set[tuple[int, str]] = set()  # the step and tag of each picture or text that was last logged

    def record(self, progress: Progress) -> None:
        step = progress.iterations
        if self._latest is not None and self._latest.iterations == step:  # the last record may repeat an iteration
            return
        self._latest = progress
        if not self._heading and not schedule.has_cost(step):
            return
        # The number of threads settles how the objective cuts its rows, and so how the solver's sums round.
        with self._training.threads() if schedule.has_scores(step) else nullcontext():
            scalars = self._views.curves(progress, lambda is_on_schedule: is_on_schedule(step))
            others = self._views.pictures(progress.params, lambda is_on_schedule: is_on_schedule(step))
            if step == 0:
                check = self._views.check(progress.params)
                scalars, others = scalars | check.scalars, [*others, check.text]
        self._unwritten.append(_Entry(step, scalars, self._heading + others))
        self._heading, self._shown = [], {(step, value.tag) for value in others}
        if len(self._unwritten) >= steps_at_once(progress.params):
            self.flush()

    def conclude(self, result: Progress, summary: Mapping[str, Any]) -> None:
        """The curves end with the last iteration's own weights. All else is of those that the run kept."""
        assert self._latest is not None and result.stop_reason is not None
        step, views = result.iterations, self._views
        with plain_arithmetic(result.params), self._training.threads():
            scalars = views.curves(self._latest, lambda is_on_schedule: not is_on_schedule(step))
            pictures, check = views.pictures(result.params, lambda _: True), views.check(result.params)
            figures = views.scores(result.params)
        figures |= {name: value for name, value in summary.items() if value is not None}
        shown = self._shown if torch.equal(self._latest.params, result.params) else set()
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
