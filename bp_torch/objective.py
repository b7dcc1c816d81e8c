"""J and its gradient as functions of one vector: what the solvers and the course's interface see."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from bp_torch import activations, costs, equations
from bp_torch.architecture import Architecture
from bp_torch.errors import InputError, real_number
from bp_torch.tensors import Array, as_inputs, as_targets

# Inputs and activations in one block of rows. It bounds memory, and on a CPU keeps the block in cache from the
# forward pass to the backward one.
_BLOCK_VALUES_ON_CPU = 2**22
_BLOCK_VALUES_ELSEWHERE = 2**27


def unroll(thetas: Iterable[Tensor]) -> Tensor:
    """One vector: each Θ in turn, column by column, as Octave's `Theta(:)` gives it."""
    return torch.cat([theta.mT.flatten(-2) for theta in thetas], dim=-1)


def roll(params: Tensor, architecture: Architecture) -> list[Tensor]:
    """The inverse of `unroll`, as views of `params`."""
    shapes = architecture.theta_shapes
    parts = params.split_with_sizes([rows * columns for rows, columns in shapes], dim=-1)
    return [
        part.view(*part.shape[:-1], columns, rows).mT for part, (rows, columns) in zip(parts, shapes, strict=True)
    ]


class Objective:
    """The cost of one architecture on one set of examples, in the dtype and on the device of `like`."""

    def __init__(self, architecture: Architecture, X: Array, y: Array, lam: float, kind: str, like: Tensor) -> None:
        sizes, output = architecture.sizes, architecture.output
        self.architecture = architecture
        self.g = activations.for_layers(len(sizes) - 1, architecture.activation, output)
        self.cost = costs.select(kind, output)
        self.lam = real_number("lam (λ)", lam)
        X = as_inputs(_detached(X), sizes[0], like)
        if X.ndim != 2:
            raise InputError(f"X has shape {tuple(X.shape)}; expected (examples, {sizes[0]})")
        self.m = len(X)
        self.inputs = X.mT
        self.targets = as_targets(_detached(y), X, sizes[-1], output, kind)
        values = _BLOCK_VALUES_ON_CPU if X.is_cpu else _BLOCK_VALUES_ELSEWHERE
        rows = max(1024, values // sum(sizes))
        self._blocks = list(zip(self.inputs.split(rows, -1), self.targets.split(rows, -1), strict=True))

    def layers(self, params: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """W and b, as views of `params`."""
        thetas = roll(params, self.architecture)
        return [theta[:, 1:] for theta in thetas], [theta[:, 0] for theta in thetas]

    def __call__(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """J and its unrolled gradient."""
        W, b = self.layers(params)
        total, gradient = self._sum_over_block(W, b, *self._blocks[0])
        for block in self._blocks[1:]:
            block_total, block_gradient = self._sum_over_block(W, b, *block)
            total, gradient = total + block_total, gradient + block_gradient
        gradient /= self.m
        for grad_W, weights in zip(self.layers(gradient)[0], W, strict=True):
            grad_W += equations.penalty_gradient(weights, self.lam, self.m)
        return total / self.m + equations.penalty(W, self.lam, self.m), gradient

    def _sum_over_block(
        self, W: Sequence[Tensor], b: Sequence[Tensor], inputs: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        z, a = equations.forward(W, b, self.g, inputs)
        delta = equations.deltas(W, self.g, z, a, self.cost.delta(z[-1], a[-1], y))
        layers = map(equations.gradients, delta, a)
        # Θ unrolled is its bias column followed by its weights unrolled.
        gradient = unroll(part for grad_W, grad_b in layers for part in (grad_b[:, None], grad_W))
        return self.cost.value(z[-1], a[-1], y), gradient


def _detached(values: Array) -> Array:
    return values.detach() if isinstance(values, Tensor) else values
