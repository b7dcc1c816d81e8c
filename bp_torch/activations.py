"""Activations, each with its derivative directly beneath it. Units are rows and examples are columns."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    """z ↦ a = g(z)"""
    backward: Callable[[Tensor, Tensor, Tensor], Tensor]
    """(∂J/∂a, z, a) ↦ ∂J/∂z"""


SIGMOID = Activation(
    lambda z: torch.sigmoid(z),
    lambda error, z, a: error * a * (1 - a),
)
TANH = Activation(
    lambda z: torch.tanh(z),
    lambda error, z, a: error * (1 - a * a),
)
RELU = Activation(
    lambda z: torch.relu(z),
    lambda error, z, a: error * torch.sign(a),  # 1 where z > 0, else 0
)
GAUSSIAN = Activation(
    lambda z: torch.exp(-z * z),
    lambda error, z, a: error * (-2 * z * a),
)
IDENTITY = Activation(
    lambda z: z.clone(),  # autograd needs z and a to be two tensors
    lambda error, z, a: error,
)
SOFTMAX = Activation(
    lambda z: torch.softmax(z, dim=-2),
    lambda error, z, a: a * (error - (error * a).sum(-2, keepdim=True)),
)

HIDDEN = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU, "gaussian": GAUSSIAN, "identity": IDENTITY}
OUTPUT = {"sigmoid": SIGMOID, "softmax": SOFTMAX, "linear": IDENTITY}


def for_layers(layers: int, activation: str, output: str) -> list[Activation]:
    """The activation of each layer in turn."""
    return [HIDDEN[activation]] * (layers - 1) + [OUTPUT[output]]
