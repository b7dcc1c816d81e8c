"""`trials.safetensors`: the checkpoint of the search for λ, which on large data is long enough to need one."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from bp_torch.runs import tensor_file
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.folder import TRIALS, DamagedError, Folder
from bp_torch.runs.saver import Saver
from bp_torch.solvers.stack import Outcome, Stack


class KeptTrials:
    """Keeps each finished trial's error, and the state of the stack in hand. Use it within `with trials.saver`."""

    def __init__(self, folder: Folder, fingerprint: Fingerprint | None, weights: list[float] | None) -> None:
        facts = (asdict(fingerprint) if fingerprint else {}) | ({"weights": weights} if weights else {})
        self._folder, self._data = folder, json.dumps(facts)
        self.saver = Saver(folder, self._save)
        self._errors: dict[str, float] = {}
        self._unfinished = {}
        if folder.has(TRIALS):
            # Trials that are lost can be made again, to the same end.
            with suppress(DamagedError), tensor_file.opened(folder.path / TRIALS, "checkpoint") as (tensors, metadata):
                if metadata["fingerprint"] == self._data:
                    self._errors = json.loads(metadata["errors"])
                    self._unfinished = {metadata["trial"]: tensors}

    def conduct(self, names: list[str], make: Callable[[], Stack], error: Callable[[Outcome], float]) -> list[float]:
        """The error of each of the trials that have these names, which `make` gives as a stack."""
        if not self._errors.keys() >= set(names):
            name, stack = self._in_hand = "; ".join(names), make()
            if name in self._unfinished:
                stack.recall(self._unfinished.pop(name))
            while not stack.is_done:
                stack.advance()
                self.saver.watch(stack)
            del self._in_hand
            self._errors.update(zip(names, map(error, stack.outcomes()), strict=True))
        return [self._errors[name] for name in names]

    def _save(self) -> None:
        name, stack = self._in_hand
        metadata = {"trial": name, "errors": json.dumps(self._errors), "fingerprint": self._data}
        self._folder.write(TRIALS, tensor_file.chunks(stack.memory(), metadata))
