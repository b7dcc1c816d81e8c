"""From a batch's gradient to a change in the weights, in place. Both follow `torch.optim`."""

from typing import Any, Protocol

import torch
from torch import Tensor


class Update(Protocol):
    averages: dict[str, Tensor]
    """What it keeps from step to step."""

    def __call__(self, params: Tensor, gradient: Tensor, rate: float, step: int) -> None:
        """Steps count from 1."""


class Momentum:
    """v = μ v + g, and then Δw = −α v; or Nesterov's Δw = −α (g + μ v). With no μ it is Δw = −α g."""

    def __init__(self, momentum: float, nesterov: bool, like: Tensor) -> None:
        self._momentum, self._nesterov = momentum, nesterov
        self.averages = {"velocity": torch.zeros_like(like)} if momentum else {}

    def __call__(self, params: Tensor, gradient: Tensor, rate: float, step: int) -> None:
        if self._momentum:
            velocity = self.averages["velocity"]
            torch.add(gradient, velocity, alpha=self._momentum, out=velocity)
            params.add_(velocity, alpha=-rate * (self._momentum if self._nesterov else 1))
        if self._nesterov or not self._momentum:
            params.add_(gradient, alpha=-rate)


class Adam:
    """Δw = −α m / (√v + ε), where m and v are unbiased running means of g and g² (Kingma and Ba, 2015)."""

    def __init__(self, betas: tuple[float, float], epsilon: float, like: Tensor) -> None:
        self.averages = {"mean": torch.zeros_like(like), "square": torch.zeros_like(like)}
        self._step = like.new_zeros((), dtype=torch.float32)
        self._settings: dict[str, Any] = {"beta1": betas[0], "beta2": betas[1], "eps": epsilon, "weight_decay": 0.0}
        self._settings |= {"amsgrad": False, "maximize": False}

    def __call__(self, params: Tensor, gradient: Tensor, rate: float, step: int) -> None:
        # The kernel of `torch.optim.Adam(fused=True)`: one pass for six. That class takes a second to import.
        m, v, steps = self.averages["mean"], self.averages["square"], self._step.fill_(step)
        torch._fused_adam_([params], [gradient], [m], [v], [], [steps], lr=rate, **self._settings)
