"""Gradient descent and conjugate gradients (Nocedal and Wright, Numerical Optimization, ch. 3 and 5)."""

import math

import torch
from torch import Tensor

from bp_torch.solvers.descent import Direction, Trial
from bp_torch.solvers.line_search import Wolfe
from bp_torch.solvers.scalars import Memory, dot, factor, norm, where


class FixedRate(Direction):
    """Δw = −α ∂J/∂w. A step is shortened only if it would not lower the cost."""

    wolfe = Wolfe(decrease=0, falling=math.inf, rising=math.inf)

    def __init__(self, learning_rate: float) -> None:
        self._learning_rate = learning_rate

    def propose(self, gradient: Tensor, last: Trial) -> Tensor:
        return -self._learning_rate * gradient


class SteepestDescent(Direction):
    """Straight downhill, as far as the line search finds best."""

    wolfe = Wolfe(decrease=1e-4, falling=0.9, rising=math.inf)

    def propose(self, gradient: Tensor, last: Trial) -> Tensor:
        return _like_last_step(-gradient, gradient, last)


class ConjugateGradients(Direction):
    """Polak–Ribière, with the strong Wolfe constants that the course's `fmincg` uses."""

    wolfe = Wolfe(decrease=0.01, falling=0.5, rising=0.5)

    def __init__(self, like: Tensor) -> None:
        self._direction = torch.zeros_like(like)

    def propose(self, gradient: Tensor, last: Trial) -> Tensor:
        previous = gradient - last.change
        beta = dot(gradient, last.change) / dot(previous, previous)
        direction = self._direction * factor(beta, gradient) - gradient
        direction = where(last.accepted & (dot(direction, gradient) < 0), direction, -gradient)
        self._direction = where(last.ended, direction, self._direction)
        return _like_last_step(direction, gradient, last)

    def memory(self) -> Memory:
        return {"cg.direction": self._direction}

    def recall(self, memory: Memory) -> None:
        self._direction = memory["cg.direction"]


def _like_last_step(direction: Tensor, gradient: Tensor, last: Trial) -> Tensor:
    """Scale `direction` to promise the same fall in cost as the last step did, but at most 10 times its length."""
    size = norm(direction)
    scale, most = last.slope_before / dot(gradient, direction), 10 * norm(last.step) / size
    return direction * factor(where(last.accepted, where(most < scale, most, scale), 1 / (1 + size)), direction)
