"""The step that every full-batch solver takes."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from bp_torch.solvers.line_search import Search, Wolfe, begin, judge
from bp_torch.solvers.scalars import Memory, Scalar, dot, factor, may_hold, norm, scalar, where

_SEARCHES = 2  # that may fail in a row: one that gives up starts afresh, with no history

Evaluator = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From the parameters to the cost and its gradient."""


class Trial(NamedTuple):
    """What one evaluation found."""

    step: Tensor  # the change in the parameters
    change: Tensor  # the change in the gradient
    slope_before: Scalar  # gradient · step, at each end of the step
    slope_after: Scalar
    accepted: Scalar
    gave_up: Scalar  # the line search found nothing: forget the past
    ended: Scalar  # a new line search is due


class Direction(Protocol):
    wolfe: Wolfe
    may_be_spoilt: bool = False
    """By rounding, as a preconditioner is on inputs with a huge offset. The last resort is then straight downhill."""

    def prepare(self, params: Tensor, gradient: Tensor) -> None:
        """Called before each step, for occasional work that may make a GPU wait."""
        return

    def propose(self, gradient: Tensor, last: Trial) -> Tensor:
        """The step to try next. It is used only if the last trial ended its search."""

    def memory(self) -> Memory:
        """All that earlier steps have left in it, for `recall`."""
        return {}

    def recall(self, memory: Memory) -> None:
        return


class Descent:
    """Moves downhill from `params`, which is always the lowest point accepted so far: one vector, or a stack of them.

    A step is one evaluation, in operations of a fixed shape. Accepting or rejecting it is a mask, not a branch,
    so a step reads nothing back from an accelerator, and each network of a stack has a line search of its own.
    """

    def __init__(self, objective: Evaluator, start: Tensor | Memory, direction: Direction) -> None:
        """`start` is the parameters, or a `snapshot`."""
        self.objective, self.direction = objective, direction
        if not isinstance(start, Tensor):
            self.restore(start)
            return
        cost, self.gradient = objective(start)
        self.params, self.cost = start, scalar(cost)
        self._proposal = nothing = torch.zeros_like(start)
        self._failures = zero = scalar(torch.zeros_like(cost))
        self._search = Search(*[zero] * len(Search._fields))
        self._last = Trial(nothing, nothing, zero, zero, accepted=zero != 0, gave_up=zero != 0, ended=zero == 0)

    @property
    def is_finite(self) -> Scalar:
        return (abs(self.cost) < np.inf) & (scalar(self.gradient.abs().amax(-1)) < np.inf)

    @property
    def is_stuck(self) -> Scalar:
        return self._failures >= _SEARCHES + self.direction.may_be_spoilt

    def memory(self) -> Memory:
        """After an accepted step, this and `params` settle every later one."""
        return {f"last.{name}": value for name, value in self._last._asdict().items()} | self.direction.memory()

    def recall(self, memory: Memory) -> None:
        self._last = Trial(*(memory[f"last.{name}"] for name in Trial._fields))
        self.direction.recall(memory)

    def snapshot(self) -> Memory:
        """After any step, all that settles the later ones. They change some of it in place."""
        search = {f"search.{name}": value for name, value in self._search._asdict().items()}
        point = {"params": self.params, "cost": self.cost, "gradient": self.gradient}
        return self.memory() | search | point | {"proposal": self._proposal, "failures": self._failures}

    def restore(self, snapshot: Memory) -> None:
        self.params, self.cost, self.gradient = snapshot["params"], snapshot["cost"], snapshot["gradient"]
        self._proposal, self._failures = snapshot["proposal"], snapshot["failures"]
        self._search = Search(*(snapshot[f"search.{name}"] for name in Search._fields))
        self.recall(snapshot)

    @np.errstate(all="ignore")
    def step(self) -> Trial:
        """Try one point."""
        self.direction.prepare(self.params, self.gradient)
        proposal, search = self._line()
        step = proposal * factor(search.length, proposal)
        params = self.params + step
        new_cost, gradient = self.objective(params)
        cost, slope, eps = scalar(new_cost), dot(gradient, proposal), torch.finfo(params.dtype).eps
        self._search, accepted, gave_up = judge(search, cost, slope, self.direction.wolfe, eps)

        self._proposal, self._failures = proposal, (self._failures + gave_up) * ~accepted
        slopes = search.length * search.start_slope, search.length * slope
        self._last = Trial(step, gradient - self.gradient, *slopes, accepted, gave_up, accepted | gave_up)
        self.params = where(accepted, params, self.params)
        self.cost = where(accepted, cost, self.cost)
        self.gradient = where(accepted, gradient, self.gradient)
        return self._last

    def _line(self) -> tuple[Tensor, Search]:
        """The line to search along, and how far the search has come: a new one, if the last has ended."""
        ended, proposal = self._last.ended, self.direction.propose(self.gradient, self._last)
        if self.direction.may_be_spoilt and may_hold(is_last_resort := self._failures == _SEARCHES):
            proposal = where(is_last_resort, self.gradient / factor(-1 - norm(self.gradient), proposal), proposal)
        proposal = where(ended, proposal, self._proposal)
        fresh = begin(self.cost, dot(self.gradient, proposal))
        return proposal, Search(*(where(ended, new, old) for new, old in zip(fresh, self._search, strict=True)))
