"""J and its gradient as functions of one vector: what the solvers and the course's interface see."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from bp_torch import activations, costs, equations
from bp_torch.architecture import Architecture
from bp_torch.errors import InputError, real_number
from bp_torch.pieces import Pieces
from bp_torch.tensors import Array, as_inputs, as_targets, as_tensor, require_finite

# Inputs and activations in one block of rows. It bounds memory, and on a CPU keeps the block in cache from the
# forward pass to the backward one.
_BLOCK_VALUES_ON_CPU = 2**22
_BLOCK_VALUES_ELSEWHERE = 2**27


def unroll(thetas: Iterable[Tensor]) -> Tensor:
    """One vector: each Θ in turn, column by column, as Octave's `Theta(:)` gives it."""
    return torch.cat([theta.mT.flatten(-2) for theta in thetas], dim=-1)


def split_layers(params: Tensor, architecture: Architecture) -> Sequence[Tensor]:
    """Each layer's part of an unrolled vector, as a view."""
    return params.split_with_sizes([units * columns for units, columns in architecture.theta_shapes])


def weights_and_biases(params: Tensor, architecture: Architecture) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's W and b, as views of a contiguous unrolled vector."""
    W, b, start = [], [], params.storage_offset()
    for units, columns in architecture.theta_shapes:
        b.append(params.as_strided((units,), (1,), start))
        W.append(params.as_strided((units, columns - 1), (1, units), start + units))
        start += units * columns
    return W, b


def block_rows(architecture: Architecture, like: Tensor) -> int:
    """How many rows go through the network at once."""
    values = _BLOCK_VALUES_ON_CPU if like.is_cpu else _BLOCK_VALUES_ELSEWHERE
    # Inputs are views, but a sweep makes some six new values for each unit.
    by_units = max(32, values // 8 // sum(architecture.sizes[1:]))
    return min(by_units, max(1024, values // sum(architecture.sizes)))


class Objective:
    """The cost of one architecture on one set of examples, in the dtype and on the device of `like`."""

    def __init__(self, architecture: Architecture, X: Array, y: Array, lam: float, kind: str, like: Tensor) -> None:
        sizes, output = architecture.sizes, architecture.output
        self.architecture = architecture
        self.g = activations.for_layers(len(sizes) - 1, architecture.activation, output)
        self.kind, self.cost = kind, costs.select(kind, output)
        self.lam = real_number("lam (λ)", lam)
        X = as_inputs(as_tensor("X", X).detach(), sizes[0], like)
        if X.ndim != 2:
            raise InputError(f"X has shape {tuple(X.shape)}; expected (examples, {sizes[0]})")
        require_finite("X", X)
        self.m = len(X)
        self.inputs = X.mT
        self.targets = as_targets(as_tensor("y", y).detach(), X, sizes[-1], output, kind)
        rows = block_rows(architecture, like)
        self._blocks = []
        for inputs, targets in zip(self.inputs.split(rows, -1), self.targets.split(rows, -1), strict=True):
            pieces = Pieces(inputs.mT, sizes)
            self._blocks.append((pieces.cut(inputs), pieces.cut(targets), pieces.shares(1 / self.m, like)))

    def sample(self, rows: int, lam: float) -> "Objective":
        """The same cost on so many of the rows, in a random order that is the same every time."""
        order = torch.randperm(self.m, generator=torch.Generator().manual_seed(0), device="cpu")
        chosen = order[:rows].to(self.inputs.device)
        X, y = self.inputs.T.index_select(0, chosen), self.targets.index_select(1, chosen).T
        return Objective(self.architecture, X, y, lam, self.kind, like=X)

    def __call__(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """J and its unrolled gradient."""
        W, b = weights_and_biases(params, self.architecture)
        # Start from the penalty, which leaves the biases out, and add each block of rows to it.
        cost = equations.penalty(W, self.lam, self.m)
        gradient = equations.penalty_gradient(params, self.lam, self.m)
        grad_W, grad_b = weights_and_biases(gradient, self.architecture)
        for biases in grad_b:
            biases.zero_()
        for inputs, y, shares in self._blocks:
            z, a = equations.forward(W, b, self.g, inputs)
            cost = cost + (shares * self.cost.value(z[-1], a[-1], y)).sum()
            delta = equations.deltas(W, self.g, z, a, shares * self.cost.delta(z[-1], a[-1], y))
            for l in range(len(W)):
                block_W, block_b = equations.gradients(delta[l], a[l])
                grad_W[l].add_(block_W.sum_to_size(W[l].shape))
                grad_b[l].add_(block_b.sum_to_size(b[l].shape))
        return cost, gradient
