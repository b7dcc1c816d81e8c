"""An inexpensive stand-in for the inverse Hessian, measured by the backward sweep itself.

A layer's block of the Hessian is close to A ⊗ G, where A is the second moment of what enters the layer and G is
the curvature of the cost in its z (K-FAC: Martens and Grosse, 2015). It changes the path, never the cost.

The constants were chosen on the digits and checked on some twenty other problems. None is delicate: on the digits,
halving or doubling a damping moves the time by 5% or less.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch import equations
from bp_torch.objective import Objective, split_layers, weights_and_biases
from bp_torch.solvers.kronecker import KroneckerInverse, Spectrum, spectrum
from bp_torch.solvers.scalars import Memory

_PENALTY_DAMPING = 2.0  # times λ/m
_GRADIENT_DAMPING = 0.01  # times the gradient's norm: early steps are short, and do not saturate the units
_RANK = 64
_MAX_RANK = 512
_LEAST_DAMPING = 1e-12
_LEAST_VALUES = 2**20  # activations in the sample
_LONGEST_WAIT = 10  # steps between measurements


class Inputs(NamedTuple):
    """What enters a layer, with each input that spreads wider than 1 shrunk to that."""

    shrink: Tensor
    mean: Tensor
    covariance: Spectrum


class Preconditioner:
    """For `objective`, measured on `sample`. `trainable` is 1 for each parameter that may move, else 0."""

    def __init__(self, objective: Objective, sample: Objective, trainable: Tensor) -> None:
        self._objective, self._trainable = objective, trainable
        # Wide layers are measured on fewer rows, so that memory follows the data and not the units.
        values = max(_LEAST_VALUES, objective.m * objective.architecture.sizes[0] // 8)
        rows = max(32, values // sum(objective.architecture.sizes[1:]))
        self._inputs, self._targets = sample.X[:rows].T, sample.targets[:, :rows]
        generator = torch.Generator().manual_seed(0)
        signs = 2 * torch.randint(2, self._targets.shape, generator=generator, device="cpu") - 1
        self._signs = signs.to(self._targets)
        self._first_inputs = self._describe(self._inputs, objective.architecture.sizes[1])
        self._steps = self._due = 0
        self._measured_at: Memory = {}

    def update(self, params: Tensor, gradient: Tensor) -> None:
        """Call before each step. It measures often at first, while the curvature is changing fast."""
        if self._steps == self._due:
            self._due += min(_LONGEST_WAIT, 1 + self._steps // 2)
            self._measure(params, gradient)
        self._steps += 1

    def __call__(self, vector: Tensor) -> Tensor:
        parts = split_layers(vector * self._shrink, self._objective.architecture)
        return torch.cat([layer(part) for layer, part in zip(self._layers, parts, strict=True)]).mul_(self._shrink)

    def memory(self) -> Memory:
        """Where it last measured, and not what it found: measuring there again gives the same bits."""
        return {"preconditioner.steps": self._steps, "preconditioner.due": self._due} | self._measured_at

    def recall(self, memory: Memory) -> None:
        self._steps, self._due = memory["preconditioner.steps"], memory["preconditioner.due"]
        if self._steps:
            self._measure(memory["preconditioner.params"], memory["preconditioner.gradient"])

    def _measure(self, params: Tensor, gradient: Tensor) -> None:
        self._measured_at = {"preconditioner.params": params, "preconditioner.gradient": gradient}
        objective = self._objective
        W, b = weights_and_biases(params, objective.architecture)
        z, a = equations.forward(W, b, objective.g, self._inputs)
        # Sweeping back random signs times the root of the curvature gives deltas whose second moment is G.
        root = objective.cost.curvature_root(z[-1], a[-1], self._signs)
        # Hidden units also curve where the error is large, which Gauss–Newton alone leaves out.
        error = objective.cost.delta(z[-1], a[-1], self._targets).clamp(-1, 1)
        delta = [*equations.deltas(W, objective.g, z, a, root + error)[:-1], root]

        inputs = [self._first_inputs, *(self._describe(a[l], len(W[l])) for l in range(1, len(W)))]
        self._shrink = self._trainable.clone()
        for part, layer in zip(weights_and_biases(self._shrink, objective.architecture)[0], inputs, strict=True):
            part.mul_(layer.shrink.T)
        damping = _GRADIENT_DAMPING * (gradient * self._shrink).norm()
        damping += _PENALTY_DAMPING * objective.lam / objective.total + _LEAST_DAMPING
        self._layers = [
            KroneckerInverse(layer.mean, layer.covariance, spectrum(deltas, self._rank(len(deltas) // 2)), damping)
            for layer, deltas in zip(inputs, delta, strict=True)
        ]

    def _describe(self, a: Tensor, units: int) -> Inputs:
        mean = a.mean(1, keepdim=True)
        centred = a - mean
        shrink = (centred * centred).mean(1, keepdim=True).clamp(min=1).rsqrt()
        return Inputs(shrink, mean * shrink, spectrum(centred.mul_(shrink), self._rank(2 * units)))

    def _rank(self, wanted: int) -> int:
        """More eigenvectors pay only where an evaluation is dear: with many units and many rows."""
        return max(_RANK, min(wanted, self._objective.m // 16, _MAX_RANK))
