"""The same network in stock PyTorch operations, for autograd to differentiate.

It imports nothing from the package and keeps examples in rows, so that agreement with it means something.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "gaussian": lambda z: z.square().neg().exp(),
    "identity": lambda z: z,
    "softmax": lambda z: z.softmax(-1),
    "linear": lambda z: z,
}


def hypothesis(X: Tensor, W: Sequence[Tensor], b: Sequence[Tensor], activation: str, output: str) -> Tensor:
    for weight, bias in zip(W[:-1], b[:-1], strict=True):
        X = _ACTIVATIONS[activation](functional.linear(X, weight, bias))
    return _ACTIVATIONS[output](functional.linear(X, W[-1], b[-1]))


def cost(logits: Tensor, Y: Tensor, W: Sequence[Tensor], output: str, kind: str, lam: float, m: int) -> Tensor:
    if kind == "squared_error":
        total = functional.mse_loss(_ACTIVATIONS[output](logits), Y, reduction="sum") / 2
    elif kind == "poisson":
        total = functional.poisson_nll_loss(logits, Y, reduction="sum") + (Y.xlogy(Y) - Y).sum()
    elif output == "softmax":
        total = functional.cross_entropy(logits, Y, reduction="sum")
    else:
        total = functional.binary_cross_entropy_with_logits(logits, Y, reduction="sum")
    return total / logits.shape[0] + lam / (2 * m) * sum(weight.square().sum() for weight in W)
