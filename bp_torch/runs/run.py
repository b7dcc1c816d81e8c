"""One run: a folder that fills from the training loop's records."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from bp_torch.data.dataset import Dataset
from bp_torch.errors import InputError
from bp_torch.objective import split_layers
from bp_torch.runs.checkpoint import Checkpoint, settings_of
from bp_torch.runs.dashboard import Dashboard, Position
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.folder import MODEL, PICTURE, SUMMARY, TRIALS, Folder
from bp_torch.runs.model import Model
from bp_torch.runs.pictures import hidden_units, png
from bp_torch.runs.saver import Saver
from bp_torch.runs.scores import scores
from bp_torch.runs.summary import summary_of, write_summary
from bp_torch.solvers.reports import steps_at_once
from bp_torch.solvers.stops import StopReason
from bp_torch.training import Progress, State, Training, Watcher


class _Entry(NamedTuple):
    """Of the dashboard."""

    step: int
    scalars: dict[str, float]
    pictures: dict[str, Image.Image]
    gradient_norms: Tensor | None  # None for an iteration that has an entry already


class Run:
    """Given a checkpoint, it checks that this is the same run, and sets the network and the solver to go on."""

    def __init__(
        self,
        folder: Folder,
        training: Training,
        data: Dataset,
        fingerprint: Fingerprint | None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._folder, self._training, self._net, self._data = folder, training, training.net, data
        self._fingerprint = fingerprint
        self._model = Model(self._net, data.classes, data.encoding, data.image, data.split)
        self._seed, self._position = self._net.seed, Position()
        self._dashboard: Dashboard | None = None
        self._unwritten: list[_Entry] = []
        self._last: Progress | None = None
        self._entered: int | None = None  # the last iteration to have an entry
        self._saved: tuple[int, StopReason | None] | None = None  # the checkpoint's iteration, and why it ended there
        if checkpoint is not None:
            checkpoint.require_same_settings(training)
            if fingerprint and (difference := fingerprint.difference(checkpoint.fingerprint or fingerprint, data)):
                raise InputError(f"this is other data than {folder.path} was trained on: {difference}")
            training.go_on_from(checkpoint.state)
            self._net.layers.load_state_dict(checkpoint.model.network.layers.state_dict())
            self._seed, self._position = checkpoint.seed, checkpoint.dashboard
            self._saved = checkpoint.state.iterations, checkpoint.state.stop_reason
            self._data = replace(data, notes=list(dict.fromkeys(checkpoint.notes + data.notes)))

    def train(self, watchers: Sequence[Watcher] = ()) -> Progress:
        """However it ends, it saves all that it can."""
        with Saver(self._folder, self._save_meanwhile) as saver:
            try:
                result = self._training.run([self._record, *watchers, saver.watch])
            except Exception:
                with suppress(OSError, RuntimeError):  # the first error says more
                    self._finish()
                raise
            except BaseException:
                self._finish()
                raise
            self._finish()
            return result

    def _record(self, progress: Progress) -> None:
        step = progress.iterations
        # Earlier weights that patience went back to do not belong at the end of a curve.
        is_last = progress.stop_reason is not None and progress.best_iteration in (None, step)
        if self._dashboard is None:
            if self._saved is None:
                self._write_checkpoint(State())
                self._folder.remove(TRIALS)
            self._dashboard = Dashboard(self._folder.path, step, self._position)
        # The last record may have the last iteration's number again.
        is_new = self._last is None or self._last.iterations != step
        self._last = progress
        scalars, pictures, norms = {}, {}, None
        if is_new:
            scalars["cost/train"] = progress.cost
            if progress.validation_cost is not None:
                scalars["cost/validation"] = progress.validation_cost
            norms = torch.stack([part.norm() for part in split_layers(progress.gradient, self._net.architecture)])
        # These two cost about as much as an iteration, so they thin out.
        if _is_due(step < 10 or step % 10 == 0, is_new, is_last):
            # The test set is scored once, at the end, so that nothing is tuned to it.
            for name in self._data.sets.keys() - {"test"}:
                scalars |= {f"{score}/{name}": value for score, value in scores(self._net, self._data, name).items()}
        if self._data.image is not None and _is_due(step.bit_count() <= 1, is_new, is_last):
            pictures["hidden_units"] = hidden_units(self._net.weights[0], self._data.image)
        self._unwritten.append(_Entry(step, scalars, pictures, norms))
        self._entered = step
        if len(self._unwritten) >= steps_at_once(progress.params):
            self._write_entries()

    def _write_entries(self) -> None:
        """With one transfer from the device for them all."""
        assert self._dashboard is not None
        entries, self._unwritten = self._unwritten, []
        waiting = [entry.gradient_norms for entry in entries if entry.gradient_norms is not None]
        norms = iter(torch.stack(waiting).tolist() if waiting else ())
        for step, scalars, pictures, gradient_norms in entries:
            if gradient_norms is not None:
                self._position = self._dashboard.position
                scalars |= {f"gradient_norm/layer_{l}": norm for l, norm in enumerate(next(norms), 1)}
            self._dashboard.add(step, scalars, pictures)

    def _save_meanwhile(self) -> None:
        """So that a run that is killed has a model to use, and no summary of other weights."""
        self._checkpoint()
        self._folder.remove(SUMMARY)
        self._folder.write(MODEL, self._model.chunks())

    def _finish(self) -> None:
        if self._dashboard is None:
            return
        # Each is tried though another has failed: a disk that has no room for the checkpoint may hold the model.
        with ExitStack() as in_reverse:
            for step in (self._dashboard.close, self._folder.wait, self._write_result, self._checkpoint):
                in_reverse.callback(step)

    def _checkpoint(self) -> None:
        self._write_entries()
        if (state := self._training.state()) is not None and (state.iterations, state.stop_reason) != self._saved:
            if self._dashboard and self._entered != state.iterations:  # an error came while it was being measured
                self._position = self._dashboard.position
            self._write_checkpoint(state)

    def _write_checkpoint(self, state: State) -> None:
        data, settings = self._data, settings_of(self._training)
        facts = (self._seed, self._fingerprint, data.held, data.notes, self._position)
        Checkpoint(self._model, state, settings, *facts).write(self._folder)
        self._saved = state.iterations, state.stop_reason

    def _write_result(self) -> None:
        if self._last is None:
            return
        result = self._last
        if result.stop_reason is None:
            is_mean = self._training.recipe.is_stochastic
            cost = self._training.objective.value(result.params) if is_mean else result.cost
            result = replace(result, cost=cost, stop_reason=StopReason.INTERRUPTED)
        write_model(self._folder, self._model)
        write_summary(self._folder, summary_of(self._training, self._data, result, self._seed))


def write_model(folder: Folder, model: Model) -> None:
    """With its picture, and with no summary of other weights."""
    folder.remove(SUMMARY)
    folder.write(MODEL, model.chunks())
    if model.image is not None:
        folder.write(PICTURE, [png(hidden_units(model.network.weights[0], model.image))])


def _is_due(on_schedule: bool, is_new: bool, is_last: bool) -> bool:
    """Once for each step on the schedule, and once for the last."""
    return is_new if on_schedule else is_last
