"""Holding Ctrl-C, SIGTERM and SIGHUP back until a moment that suits."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

_ECHO = 1.0  # seconds; `timeout` and other launchers pass one signal on twice
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class HeldSignals:
    """Within its `with` block a signal waits for `release`, or for the block's end. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self.held: dict[int, float] = {}  # with the time that each came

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
            self.release()

    def release(self) -> None:
        """Each does what it would have done, except that one which would kill raises `SystemExit`."""
        while self.held:
            number, _ = self.held.popitem()
            if not callable(handler := self._handlers[number]):
                raise SystemExit(128 + number)
            handler(number, None)

    def _hold(self, number: int, _: FrameType | None) -> None:
        now = time.monotonic()
        if now - self.held.setdefault(number, now) > _ECHO and number == signal.SIGINT:
            self.release()
