"""When to save: every few seconds, and before Ctrl-C or SIGTERM takes effect."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

from bp_torch.runs.folder import Folder

INTERVAL = 7.0  # seconds; the rest of 10 is left for a slow iteration and for the disk
_WORK_FOR_EACH_SAVE = 4  # times the save, at least, so that a huge network on a slow disk still trains
_ECHO = 1.0  # seconds; `timeout` and other launchers pass one signal on twice
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Saver:
    """Within its `with` block a signal waits for `watch`, since only between iterations can a solver be saved.

    It then does what it would have done, except that one which kills raises `SystemExit`. A second Ctrl-C does not
    wait.
    """

    def __init__(self, folder: Folder, save: Callable[[], None]) -> None:
        self._folder, self._save = folder, save
        self._saved_at = self._watched_at = time.monotonic()
        self._least_wait = 0.0
        self._handlers: dict[int, Any] = {}
        self._held: dict[int, float] = {}  # with the time that each came

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    self._handlers[number] = handler
                    signal.signal(number, self._hold)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if error is None:
            self._release()

    def watch(self, _: object) -> None:
        now = time.monotonic()
        waited, iteration = now - self._saved_at, now - self._watched_at
        is_signalled = bool(self._held)
        if is_signalled or (waited + iteration >= INTERVAL and waited >= self._least_wait):
            self._save()
            self._saved_at = time.monotonic()
            self._least_wait = _WORK_FOR_EACH_SAVE * (self._saved_at - now)
        self._watched_at = time.monotonic()
        if is_signalled:
            self._folder.wait()
            self._release()

    def _hold(self, number: int, _: FrameType | None) -> None:
        if time.monotonic() - self._held.setdefault(number, time.monotonic()) > _ECHO and number == signal.SIGINT:
            self._release()

    def _release(self) -> None:
        while self._held:
            number, _ = self._held.popitem()
            if not callable(handler := self._handlers[number]):
                raise SystemExit(128 + number)
            handler(number, None)
