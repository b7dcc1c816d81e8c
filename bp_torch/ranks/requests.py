"""Rank 0 asks, and every rank answers."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor

from bp_torch.architecture import Architecture
from bp_torch.errors import RankError
from bp_torch.ranks.team import Team, describe, failure_of
from bp_torch.signals import HeldSignals

_BETWEEN_ASKING = 0.5  # seconds, for signals

Answer = Callable[..., Any]
"""It takes rank 0's parameters. Only rank 0 gives it any other argument, or uses its result."""


class Requests:
    """Rank 0 `ask`s, within `leading`, while the others `serve`. Every rank must `offer` the same answers in order.

    A request is one message: the parameters, in the dtype and on the device of `like`, and then the answer's number.
    """

    def __init__(self, team: Team, architecture: Architecture, like: Tensor) -> None:
        self.team, self.architecture = team, architecture
        self._nothing = like.new_zeros(architecture.parameter_count)
        self._answers: list[Answer] = [self._new_signals]
        self._signals, self._passed_on, self._asked_at = HeldSignals(), set[int](), time.monotonic()

    def offer(self, *answers: Answer) -> None:
        self._answers += answers

    def ask(self, answer: Answer, params: Tensor | None, *arguments: Any) -> Any:
        with self.team.in_step():
            self._request(self._answers.index(answer), params)
            return answer(params, *arguments)

    @contextmanager
    def leading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            with suppress(RankError):
                self._end(describe(error))
            raise
        self._end(None)

    def serve(self, holds_signals: bool) -> None:
        """Until rank 0 has done. If that saves before it heeds a signal, it needs the others to stay meanwhile."""
        with self.team.in_step(), self._signals if holds_signals else nullcontext():
            while (number := int((request := self._request(0, None))[-1])) >= 0:
                self._answers[number](request[:-1])
            self._answers.clear()
            failure = self.team.tell()
        if failure:
            raise failure_of(0, failure)

    def take_over_signals(self, _: object) -> None:
        """A watcher for rank 0: a signal to another rank, as when its machine is taken back, counts as its own."""
        if time.monotonic() - self._asked_at > _BETWEEN_ASKING:
            for number in self.ask(self._new_signals, None):
                signal.raise_signal(number)
            self._asked_at = time.monotonic()

    def _new_signals(self, _: Tensor) -> set[int]:
        new = self._signals.held.keys() - self._passed_on
        self._passed_on |= new
        return set().union(*self.team.poll(list(new)))

    def _request(self, number: int, params: Tensor | None) -> Tensor:
        params = self._nothing if params is None else params
        return self.team.spread(torch.cat([params, params.new_full((1,), number)]))

    def _end(self, failure: Any) -> None:
        self._answers.clear()  # they refer to this, and in a cycle the rows would outlive the fit
        self._request(-1, None)
        self.team.tell(failure)
