"""Is the gradient vanishing? Each layer's δ, saturation, weights and activations, on a sample of the rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch import equations
from bp_torch.activations import Activation
from bp_torch.objective import Objective, split_layers, weights_and_biases
from bp_torch.runs.dashboard import values

_MOST_LAYERS = 12
_MOST_ROWS, _LEAST_ROWS = 500, 2
_MOST_SAMPLED = 2**20  # inputs and activations
_MOST_IN_A_HISTOGRAM = 20_000
_SATURATED = 0.1  # of the activation's steepest slope


class Forward(NamedTuple):
    W: list[Tensor]
    z: list[Tensor]
    a: list[Tensor]


class Layers:
    """Of a very deep network it shows the first, the last and some evenly between. Tags count them from 1."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._shape = objective, objective.architecture
        count = len(objective.g)
        self.shown: list[int] = np.linspace(0, count - 1, min(count, _MOST_LAYERS)).round().astype(int).tolist()
        # Cross-entropy cancels the output's slope, so that it does not slow learning.
        is_output_slowed = objective.kind == "squared_error" and self._shape.output == "sigmoid"
        self._steepest = {l: _steepest(objective.g[l]) for l in self.shown if l < count - 1 or is_output_slowed}
        self.can_saturate = bool(self._steepest)

    @cached_property
    def sample(self) -> Objective:
        return self._objective.sample(min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_SAMPLED // sum(self._shape.sizes))))

    def gradient_norms(self, gradient: Tensor) -> dict[str, Tensor]:
        parts = split_layers(gradient, self._shape)
        return {f"gradient_norm/layer_{l + 1}": torch.linalg.vector_norm(parts[l]) for l in self.shown}

    def forward(self, params: Tensor) -> Forward:
        W, b = weights_and_biases(params, self._shape)
        return Forward(W, *equations.forward(W, b, self._objective.g, self.sample.X[:].mT))

    def signals(self, forward: Forward) -> dict[str, Tensor]:
        """The root mean square of δ for one unit and one example, and the share of such pairs that is saturated."""
        sample, g, (W, z, a) = self.sample, self._objective.g, forward
        delta = equations.deltas(W, g, z, a, sample.cost.delta(z[-1], a[-1], sample.targets))
        # In float64, or the square of a δ that is vanishing would round to 0.
        found = {f"delta/layer_{l + 1}": delta[l].double().square().mean().sqrt() for l in self.shown}
        for l, steepest in self._steepest.items():
            slopes = g[l].backward(torch.ones_like(z[l]), z[l], a[l + 1]).abs()
            found[f"saturated/layer_{l + 1}"] = (slopes < _SATURATED * steepest).float().mean()
        return found

    def histograms(self, forward: Forward) -> list[values.Value]:
        tensors = {f"weights/layer_{l + 1}": _some_of(forward.W[l].mT) for l in self.shown}
        tensors |= {f"activations/layer_{l + 1}": _some_of(forward.a[l + 1]) for l in self.shown}
        on_host = torch.cat([*tensors.values()]).cpu().split([len(each) for each in tensors.values()])
        return [values.histogram(f"histograms/{tag}", part.numpy()) for tag, part in zip(tensors, on_host, strict=True)]


def _steepest(g: Activation) -> float:
    z = torch.linspace(-1, 1, 201, dtype=torch.float64, device="cpu")
    return float(g.backward(torch.ones_like(z), z, g.forward(z)).abs().max())


def _some_of(matrix: Tensor) -> Tensor:
    if matrix.numel() <= _MOST_IN_A_HISTOGRAM:
        return matrix.flatten()
    # At random: a stride could meet only some of the units.
    places = np.random.default_rng(0).integers(matrix.numel(), size=_MOST_IN_A_HISTOGRAM)
    return matrix.flatten()[torch.from_numpy(places).to(matrix.device)]
