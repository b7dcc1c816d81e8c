"""The progress bars."""

import sys
from typing import Any, Self

from tqdm import tqdm

from bp_torch.training import Progress


class ProgressBar:
    """Appears with the first record, so that a refused option prints nothing but its error."""

    def __init__(self, title: str, iterations: int, unit: str) -> None:
        self._title, self._iterations, self._unit = title, iterations, unit
        self._bar: tqdm[Any] | None = None

    def show(self, progress: Progress) -> None:
        if self._bar is None:
            print(self._title, file=sys.stderr)
            self._bar = tqdm(
                total=self._iterations, initial=progress.iterations, mininterval=_interval(), unit=self._unit
            )
        if progress.stop_reason:
            self._bar.total = progress.iterations
        self._bar.set_postfix_str(f"cost {progress.cost:.4f}", refresh=False)
        self._bar.update(progress.iterations - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def bar_of_networks(count: int) -> "tqdm[Any]":
    """It shows no time left: the networks of a stack that stop early make it jump."""
    return tqdm(total=count, mininterval=_interval(), miniters=0, bar_format="{l_bar}{bar}| {elapsed}")


def _interval() -> float:
    return 0.1 if sys.stderr.isatty() else 5
