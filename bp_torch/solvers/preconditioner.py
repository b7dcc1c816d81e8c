"""An inexpensive stand-in for the inverse Hessian, measured by the backward sweep itself.

A layer's block of the Hessian is close to A ⊗ G, where A is the second moment of what enters the layer and G is
the curvature of the cost in its z (K-FAC: Martens and Grosse, 2015). It changes the path, never the cost.

The constants were chosen on the digits and checked on some twenty other problems. None is delicate: on the digits,
halving or doubling a damping moves the time by 5% or less.
"""

from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch import equations
from bp_torch.objective import Objective, split_layers, weights_and_biases
from bp_torch.solvers.kronecker import KroneckerInverse, Spectrum, spectrum
from bp_torch.solvers.scalars import Memory
from bp_torch.sparse import SparseRows

_PENALTY_DAMPING = 2.0  # times λ/m
_GRADIENT_DAMPING = 0.01  # times the gradient's norm: early steps are short, and do not saturate the units
_RANK = 64
_MAX_RANK = 512
_LEAST_DAMPING = 1e-12
_SAMPLE_ROWS = 1024  # or a sixteenth of the rows, if that is more
_MOST_IN_A_SAMPLE = 2**27  # values
_MOST_WRITTEN_OUT = 2**22  # values, in a sample of sparse rows
_LEAST_VALUES = 2**20  # activations in the sample
_LONGEST_WAIT = 10  # steps between measurements
_MEASURED_AT = ("preconditioner.params", "preconditioner.gradient")


class Inputs(NamedTuple):
    """What enters a layer, with each input that spreads wider than 1 shrunk to that."""

    shrink: Tensor
    mean: Tensor
    covariance: Spectrum


def sample_rows(objective: Objective) -> int:
    most = _MOST_WRITTEN_OUT if isinstance(objective.X, SparseRows) else _MOST_IN_A_SAMPLE
    return min(objective.m, max(_SAMPLE_ROWS, objective.m // 16), max(32, most // objective.architecture.sizes[0]))


def measured_rows(objective: Objective) -> int:
    """Wide layers are measured on only some of the sample, so that memory follows the data and not the units."""
    values = max(_LEAST_VALUES, objective.m * objective.architecture.sizes[0] // 8)
    return min(sample_rows(objective), max(32, values // sum(objective.architecture.sizes[1:])))


class Preconditioner:
    """For `objective`, measured on `sample`. `trainable` is 1 for each parameter that may move, else 0."""

    def __init__(self, objective: Objective, sample: Objective, trainable: Tensor) -> None:
        self._objective, self._trainable = objective, trainable
        rows = measured_rows(objective)
        self._inputs, self._targets = sample.X[:rows].T, sample.targets[:, :rows]
        generator = torch.Generator().manual_seed(0)
        signs = 2 * torch.randint(2, self._targets.shape, generator=generator, device="cpu") - 1
        self._signs = signs.to(self._targets)
        self._first_inputs = self._describe(self._inputs, objective.architecture.sizes[1])
        self._steps = self._due = 0
        self._measured_at: Memory = {}
        self._layers: list[KroneckerInverse] = []

    def update(self, params: Tensor, gradient: Tensor) -> None:
        """Call before each step. It measures often at first, while the curvature is changing fast."""
        if self._steps == self._due:
            self._due += min(_LONGEST_WAIT, 1 + self._steps // 2)
            self._measure(params, gradient)
        self._steps += 1

    def measure_next(self) -> None:
        self._due, self._measured_at = self._steps, {}

    def __call__(self, vector: Tensor) -> Tensor:
        parts = split_layers(vector * self._shrink, self._objective.architecture)
        return torch.cat([layer(part) for layer, part in zip(self._layers, parts, strict=True)], -1).mul_(self._shrink)

    def memory(self) -> Memory:
        """Where it last measured, and not what it found: measuring there again gives the same bits."""
        return {"preconditioner.steps": self._steps, "preconditioner.due": self._due} | self._measured_at

    def recall(self, memory: Memory) -> None:
        self._steps, self._due = memory["preconditioner.steps"], memory["preconditioner.due"]
        self._measured_at = {name: memory[name] for name in _MEASURED_AT if name in memory}
        if self._steps < self._due:
            self._measure(*self._measured_at.values())

    def _measure(self, params: Tensor, gradient: Tensor) -> None:
        self._measured_at = dict(zip(_MEASURED_AT, (params, gradient), strict=True))
        objective = self._objective
        W, b = weights_and_biases(params, objective.architecture)
        z, a = equations.forward(W, b, objective.g, self._inputs)
        # Sweeping back random signs times the root of the curvature gives deltas whose second moment is G.
        root = objective.cost.curvature_root(z[-1], a[-1], self._signs)
        # Hidden units also curve where the error is large, which Gauss–Newton alone leaves out.
        error = objective.cost.delta(z[-1], a[-1], self._targets).clamp(-1, 1)
        delta = [*equations.deltas(W, objective.g, z, a, root + error)[:-1], root]

        inputs = [self._first_inputs, *(self._describe(a[l], W[l].shape[-2]) for l in range(1, len(W)))]
        shrink = self._trainable.expand_as(params).clone(memory_format=torch.contiguous_format)
        for part, layer in zip(weights_and_biases(shrink, objective.architecture)[0], inputs, strict=True):
            part.mul_(layer.shrink.mT)
        damping = _GRADIENT_DAMPING * torch.linalg.vector_norm(gradient * shrink, dim=-1, keepdim=True)
        damping += _PENALTY_DAMPING * objective.lam / objective.total + _LEAST_DAMPING
        curvatures = [spectrum(each, self._rank(each.shape[-2] // 2)) for each in delta]
        layers = [
            KroneckerInverse.of(layer.mean, layer.covariance, G, damping[..., None])
            for layer, G in zip(inputs, curvatures, strict=True)
        ]
        self._keep(shrink, layers)

    def _keep(self, shrink: Tensor, layers: list[KroneckerInverse]) -> None:
        """In the same memory each time, which is where a recorded step reads them."""
        if not self._layers:
            self._shrink, self._layers = shrink, layers
            return
        for old, new in zip(chain([self._shrink], *self._layers), chain([shrink], *layers), strict=True):
            if old is not None and new is not None:
                old.copy_(new)

    def _describe(self, a: Tensor, units: int) -> Inputs:
        mean = a.mean(-1, keepdim=True)
        centred = a - mean
        spread = torch.linalg.vector_norm(centred, dim=-1, keepdim=True) / a.shape[-1] ** 0.5
        shrink = spread.clamp(min=1).reciprocal()
        return Inputs(shrink, mean * shrink, spectrum(centred.mul_(shrink), self._rank(2 * units)))

    def _rank(self, wanted: int) -> int:
        """More eigenvectors pay only where an evaluation is dear: with many units and many rows."""
        return max(_RANK, min(wanted, self._objective.m // 16, _MAX_RANK))
