"""One run: a folder that fills from the training loop's records."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from bp_torch.data.dataset import Dataset
from bp_torch.errors import InputError
from bp_torch.runs.checkpoint import Checkpoint, settings_of
from bp_torch.runs.dashboard.events import Events, Position
from bp_torch.runs.dashboard.recorder import Recorder
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.folder import MODEL, SUMMARY, TRIALS, Folder
from bp_torch.runs.model import Model
from bp_torch.runs.saver import Saver
from bp_torch.runs.summary import summary_of, write_model
from bp_torch.solvers.stops import StopReason
from bp_torch.training import Progress, State, Training, Watcher, store


class Run:
    """Given a checkpoint, it checks that this is the same run, and sets the network and the solver to go on.

    `origin` says how it was started, such as by which command.
    """

    def __init__(
        self,
        folder: Folder,
        training: Training,
        data: Dataset,
        fingerprint: Fingerprint | None,
        checkpoint: Checkpoint | None,
        origin: str,
    ) -> None:
        self._folder, self._training, self._net, self._data = folder, training, training.net, data
        self._fingerprint, self._origin = fingerprint, origin
        self._model = Model(self._net, data.classes, data.encoding, data.image, data.split)
        self._seed, self._position = self._net.seed, Position()
        self._recorder: Recorder | None = None
        self._last: Progress | None = None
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
        if self._recorder is None:
            if self._saved is None:
                self._write_checkpoint(State(), Position())
                self._folder.remove(TRIALS)
            settings = settings_of(self._training) | {"seed": self._seed}
            events = Events(self._folder.path, progress.iterations, self._position)
            self._recorder = Recorder(events, self._training, self._data, settings, self._origin)
        self._last = progress
        self._recorder.record(progress)

    def _save_meanwhile(self) -> None:
        """So that a run that is killed has a model to use, and no summary of other weights."""
        assert self._last is not None
        store(self._last.params, self._net)
        self._checkpoint()
        self._folder.remove(SUMMARY)
        self._folder.write(MODEL, self._model.chunks())

    def _finish(self) -> None:
        if self._recorder is None:
            return
        # Each is tried though another has failed: a disk that has no room for the checkpoint may hold the model.
        with ExitStack() as in_reverse:
            for step in (self._recorder.close, self._folder.wait, self._write_result, self._checkpoint):
                in_reverse.callback(step)

    def _checkpoint(self) -> None:
        assert self._recorder is not None
        state = self._training.state()
        self._recorder.flush()
        if state is not None and (state.iterations, state.stop_reason) != self._saved:
            self._write_checkpoint(state, self._recorder.start_of(state.iterations))

    def _write_checkpoint(self, state: State, position: Position) -> None:
        data, settings = self._data, settings_of(self._training)
        facts = (self._seed, self._fingerprint, data.held, data.notes, position)
        Checkpoint(self._model, state, settings, *facts).write(self._folder)
        self._saved = state.iterations, state.stop_reason

    def _write_result(self) -> None:
        if self._last is None or self._recorder is None:
            return
        result = self._last
        if result.stop_reason is None:
            is_mean = self._training.recipe.is_stochastic
            cost = self._training.objective.value(result.params) if is_mean else result.cost
            result = replace(result, cost=cost, stop_reason=StopReason.INTERRUPTED)
        write_model(self._folder, self._model)
        figures = vars(result) | {"seed": self._seed} | self._recorder.scores(result.params)
        self._folder.write_json(SUMMARY, summary := summary_of(self._training, self._data, figures))
        self._recorder.conclude(result, figures | {name: each for name, each in summary.items() if each is not None})
