"""Backpropagation: the forward pass, the deltas and the gradients.

Every backward sweep in the package is made of these functions.

Examples are columns. Layer l, counted from 0, has s inputs and n units, and there are m examples:

    W[l]      (n, s)   weights, a row for each unit          the course's Θ without its first column
    b[l]      (n,)     biases                                the first column of Θ
    g[l]               activation
    a[l]      (s, m)   what enters the layer; a[0] is Xᵀ and a[-1] is the hypothesis h(x)
    z[l]      (n, m)   weighted sums
    delta[l]  (n, m)   ∂J/∂z[l]

`product(A, B)` is A B, and `affine(W, a, b)` is W a + b. Any leading axes are carried along:
a stack of networks is one such axis, and its λ has one entry for each network.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bp_torch.activations import Activation
from bp_torch.products import affine, product


def forward(
    W: Sequence[Tensor], b: Sequence[Tensor], g: Sequence[Activation], inputs: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """z[l] = W[l] a[l] + b[l]  and  a[l+1] = g(z[l]), from the first layer to the last."""
    z, a = [], [inputs]
    for l in range(len(W)):
        z.append(affine(W[l], a[l], b[l]))
        a.append(g[l].forward(z[l]))
    return z, a


def deltas(
    W: Sequence[Tensor], g: Sequence[Activation], z: Sequence[Tensor], a: Sequence[Tensor], last_delta: Tensor
) -> list[Tensor]:
    """δ[l] = (W[l+1]ᵀ δ[l+1]) ⊙ g′(z[l]), from the last layer to the first.

    The last δ is the cost's to give: a − y for cross-entropy, (a − y) ⊙ g′(z) for squared error.
    It comes divided by m, so the sums below are already means.
    """
    delta = [last_delta]
    for l in reversed(range(len(W) - 1)):
        error = input_gradient(W[l + 1], delta[0])
        delta.insert(0, g[l].backward(error, z[l], a[l + 1]))
    return delta


def input_gradient(W: Tensor, delta: Tensor) -> Tensor:
    """∂J/∂a = Wᵀ δ, for one layer."""
    return product(W.mT, delta)


def gradients(delta: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """∂J/∂W = δ aᵀ  and  ∂J/∂b = δ, for one layer, each summed over the examples."""
    return product(delta, a.mT), delta.sum(-1)


def penalty(W: Sequence[Tensor], lam: float | Tensor, m: float) -> Tensor:
    """λ/2m Σ W², over every layer. Biases are left out."""
    squares = torch.stack([(weights * weights).sum((-2, -1)) for weights in W])
    return lam / (2 * m) * squares.sum(0)


def penalty_gradient(W: Tensor, lam: float | Tensor, m: float) -> Tensor:
    """λ/m W."""
    return lam / m * W
