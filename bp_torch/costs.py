"""Costs, each with its derivatives. z, a = g(z) and the targets y are (outputs, examples).

Logarithms are taken from z, never from a, so a saturated unit has a finite cost.
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bp_torch.activations import OUTPUT, Activation
from bp_torch.choices import KINDS
from bp_torch.errors import InputError, require_choice


class Cost(Protocol):
    def value(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        """E, for each output of each example."""

    def delta(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        """∂E/∂z, where the backward sweep starts."""

    def target_gradient(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        """∂E/∂y, for targets that are themselves being learnt."""

    def curvature_root(self, z: Tensor, a: Tensor, v: Tensor) -> Tensor:
        """R v, where R Rᵀ is the Gauss–Newton curvature of E in z. Only the preconditioner uses it."""


class SigmoidCrossEntropy:
    """E = −y log a − (1 − y) log(1 − a), with each output a yes-or-no question of its own."""

    def value(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return softplus(z, threshold=40) - y * z  # log(1 + eᶻ) − y z; past 40, log(1 + eᶻ) is z to 17 digits

    def delta(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return a - y

    def target_gradient(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return -z

    def curvature_root(self, z: Tensor, a: Tensor, v: Tensor) -> Tensor:
        return torch.sqrt(a * (1 - a)) * v


class SoftmaxCrossEntropy:
    """E = −Σ y log a."""

    def value(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return -y * torch.log_softmax(z, dim=-2)

    def delta(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return a * y.sum(-2, keepdim=True) - y  # a − y, where the targets sum to 1

    def target_gradient(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return -torch.log_softmax(z, dim=-2)

    def curvature_root(self, z: Tensor, a: Tensor, v: Tensor) -> Tensor:
        weighted = torch.sqrt(a) * v
        return weighted - a * weighted.sum(-2, keepdim=True)


class SquaredError:
    """E = ½ (a − y)², on any output activation g."""

    def __init__(self, g: Activation) -> None:
        self.g = g

    def value(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return (a - y) ** 2 / 2

    def delta(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return self.g.backward(a - y, z, a)  # (a − y) a (1 − a) for the sigmoid

    def target_gradient(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return y - a

    def curvature_root(self, z: Tensor, a: Tensor, v: Tensor) -> Tensor:
        return self.g.backward(v, z, a)


class Poisson:
    """E = eᶻ − y − y (z − log y), half the deviance of a count y whose mean is eᶻ. The output is linear."""

    def value(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return torch.exp(z) - y - y * z + torch.xlogy(y, y)

    def delta(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return torch.exp(z) - y

    def target_gradient(self, z: Tensor, a: Tensor, y: Tensor) -> Tensor:
        return torch.log(y) - z

    def curvature_root(self, z: Tensor, a: Tensor, v: Tensor) -> Tensor:
        return torch.exp(z / 2) * v


def select(kind: str, output: str) -> Cost:
    require_choice("cost", kind, KINDS)
    if kind == "squared_error":
        return SquaredError(OUTPUT[output])
    if kind == "poisson":
        if output != "linear":
            raise InputError(f"poisson was given a {output} output; expected a linear one, for the log of the mean")
        return Poisson()
    if output == "linear":
        raise InputError(
            "cross_entropy was given a linear output; it expects probabilities, "
            "so use a sigmoid or softmax output, or the squared_error cost"
        )
    return SigmoidCrossEntropy() if output == "sigmoid" else SoftmaxCrossEntropy()


def default_kind(output: str) -> str:
    return "squared_error" if output == "linear" else "cross_entropy"
