"""Keeping a softmax layer's answers through the course's `predict`, which puts a sigmoid on its sums.

In double precision a sigmoid is 1 from 37 up and 0 from −710 down, and `max` takes the first of equal values. A
softmax is the same if all its sums move by one amount, so training does nothing to keep them within that range.
"""

import math

from torch import Tensor

from bp_torch.network import Network

_HIGHEST, _LOWEST = 30, -700
_FARTHEST_INPUT = 10  # standard deviations; it stands in for a bound where there is no hidden layer


def shift_and_scale(net: Network) -> tuple[float, float]:
    """So that no two of (z − shift) / scale are too high, and not all are too low.

    A shift changes no probability, so the scale is 1 unless the sums can spread over the whole range.
    """
    shape = net.architecture
    has_hidden = len(shape.sizes) > 2
    if shape.output != "softmax" or (has_hidden and shape.activation != "sigmoid"):
        return 0.0, 1.0
    W, b = net.weights[-1].detach().double(), net.biases[-1].detach().double()
    middle, reach = (b + W.sum(1) / 2, W.abs().sum(1) / 2) if has_hidden else (b, _FARTHEST_INPUT * W.abs().sum(1))
    high, low = float((middle + reach).topk(2).values[1]), float((middle - reach).max())
    if high <= _HIGHEST and low >= _LOWEST:
        return 0.0, 1.0
    scale = 2.0 ** math.ceil(math.log2(max(1, (high - low) / (_HIGHEST - _LOWEST))))
    return high - _HIGHEST * scale, scale


def narrowed(last: Tensor, shift: float, scale: float) -> Tensor:
    last = last / scale
    last[:, 0] -= shift / scale
    return last


def widened(last: Tensor, shift: float, scale: float) -> Tensor:
    return narrowed(last, -shift / scale, 1 / scale)
