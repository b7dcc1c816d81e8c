"""When to save: every few seconds, and before a signal takes effect."""

import time
from collections.abc import Callable

from bp_torch.runs.folder import Folder
from bp_torch.signals import HeldSignals

_INTERVAL = 7.0  # seconds; the rest of 10 is left for a slow iteration and for the disk
_WORK_FOR_EACH_SAVE = 4  # times the save, at least, so that a huge network on a slow disk still trains


class Saver(HeldSignals):
    """Call `watch` between iterations, which is the only time that a solver can be saved."""

    def __init__(self, folder: Folder, save: Callable[[], None]) -> None:
        super().__init__()
        self._folder, self._save = folder, save
        self._saved_at = self._watched_at = time.monotonic()
        self._least_wait = 0.0

    def watch(self, _: object) -> None:
        now = time.monotonic()
        waited, iteration = now - self._saved_at, now - self._watched_at
        is_signalled = bool(self.held)
        if is_signalled or (waited + iteration >= _INTERVAL and waited >= self._least_wait):
            self._save()
            self._saved_at = time.monotonic()
            self._least_wait = _WORK_FOR_EACH_SAVE * (self._saved_at - now)
        self._watched_at = time.monotonic()
        if is_signalled:
            self._folder.wait()
            self.release()
