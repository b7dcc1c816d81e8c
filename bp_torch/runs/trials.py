"""`trials.safetensors`: the checkpoint of the search for λ, which on large data is long enough to need one."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from bp_torch.runs import tensor_file
from bp_torch.runs.checkpoint import packed, unpacked
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.folder import TRIALS, DamagedError, Folder
from bp_torch.runs.saver import Saver
from bp_torch.training import Training


class KeptTrials:
    """Keeps each finished trial's error, and the state of the one in hand. Use it within `with trials.saver`."""

    def __init__(self, folder: Folder, fingerprint: Fingerprint, weights: list[float] | None) -> None:
        self._folder, self._data = folder, json.dumps(asdict(fingerprint) | ({"weights": weights} if weights else {}))
        self.saver = Saver(folder, self._save)
        self._errors: dict[str, float] = {}
        self._unfinished = {}
        if folder.has(TRIALS):
            # Trials that are lost can be made again, to the same end.
            with suppress(DamagedError), tensor_file.opened(folder.path / TRIALS, "checkpoint") as (tensors, metadata):
                if metadata["fingerprint"] == self._data:
                    self._errors = json.loads(metadata["errors"])
                    layers = {name: each for name, each in tensors.items() if name.startswith("layers.")}
                    self._unfinished = {metadata["trial"]: (layers, unpacked(tensors, metadata))}

    def conduct(self, name: str, training: Training, error: Callable[[], float]) -> float:
        if name not in self._errors:
            if name in self._unfinished:
                weights, state = self._unfinished.pop(name)
                training.net.load_state_dict(weights)
                training.go_on_from(state)
                del weights  # they are views of a file that is about to be replaced
            self._in_hand = name, training
            training.run([self.saver.watch])
            del self._in_hand
            self._errors[name] = error()
        return self._errors[name]

    def _save(self) -> None:
        name, training = self._in_hand
        state = training.state()
        assert state is not None
        tensors, metadata = packed(state)
        metadata |= {"trial": name, "errors": json.dumps(self._errors), "fingerprint": self._data}
        self._folder.write(TRIALS, tensor_file.chunks(training.net.state_dict() | tensors, metadata))
