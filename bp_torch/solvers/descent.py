"""The step that every full-batch solver takes."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from bp_torch.solvers.line_search import Search, Wolfe, begin, judge
from bp_torch.solvers.scalars import Memory, Scalar, scalar, where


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
    """Moves downhill from `params`, which is always the lowest point accepted so far.

    A step is one evaluation, in operations of a fixed shape. Accepting or rejecting it is a mask, not a branch,
    so a step reads nothing back from an accelerator.
    """

    def __init__(
        self, objective: Callable[[Tensor], tuple[Tensor, Tensor]], params: Tensor, direction: Direction
    ) -> None:
        self._objective, self.direction = objective, direction
        self._eps = torch.finfo(params.dtype).eps
        cost, self.gradient = objective(params)
        self.params, self.cost = params, scalar(cost)
        self._proposal = nothing = torch.zeros_like(params)
        zero = scalar(torch.zeros_like(cost))
        self._search = Search(*[zero] * len(Search._fields))
        self._last = Trial(nothing, nothing, zero, zero, accepted=zero != 0, gave_up=zero != 0, ended=zero == 0)

    def is_finite(self) -> bool:
        return math.isfinite(self.cost) and bool(self.gradient.isfinite().all())

    def memory(self) -> Memory:
        """Between two searches, this and `params` settle every later step."""
        return {f"last.{name}": value for name, value in self._last._asdict().items()} | self.direction.memory()

    def recall(self, memory: Memory) -> None:
        self._last = Trial(*(memory[f"last.{name}"] for name in Trial._fields))
        self.direction.recall(memory)

    @np.errstate(all="ignore")
    def step(self) -> Trial:
        """Try one point."""
        self.direction.prepare(self.params, self.gradient)
        ended = self._last.ended
        proposal = where(ended, self.direction.propose(self.gradient, self._last), self._proposal)
        fresh = begin(self.cost, scalar(self.gradient.dot(proposal)))
        search = Search(*(where(ended, new, old) for new, old in zip(fresh, self._search, strict=True)))

        step = proposal * search.length
        params = self.params + step
        new_cost, gradient = self._objective(params)
        cost, slope = scalar(new_cost), scalar(gradient.dot(proposal))
        self._search, accepted, gave_up = judge(search, cost, slope, self.direction.wolfe, self._eps)

        self._proposal = proposal
        slopes = search.length * search.start_slope, search.length * slope
        self._last = Trial(step, gradient - self.gradient, *slopes, accepted, gave_up, accepted | gave_up)
        self.params = where(accepted, params, self.params)
        self.cost = where(accepted, cost, self.cost)
        self.gradient = where(accepted, gradient, self.gradient)
        return self._last
