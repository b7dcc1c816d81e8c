"""The course's `nnCostFunction`."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from bp_torch.architecture import Architecture
from bp_torch.errors import InputError
from bp_torch.objective import Objective
from bp_torch.tensors import Array, as_tensor
from bp_torch.threads import one_thread

# SciPy's BLAS threads spin for a while after each of its steps, and torch's threads would queue behind them. On the
# digits, that doubles the time of `minimize`. A larger evaluation outlasts the spinning.
_SMALL = 10**9  # examples × parameters


def cost_and_gradient(
    params: Array,
    sizes: Iterable[int],
    X: Array,
    y: Array,
    lam: float,
    *,
    activation: str = "sigmoid",
    output: str = "sigmoid",
    kind: str = "cross_entropy",
) -> tuple[Any, Any]:
    """J and its gradient at `params`: each Θ in turn, unrolled by columns. Labels count from 0.

    The precision is that of `params`. NumPy gives a float and an array, which is what
    `scipy.optimize.minimize(..., jac=True)` takes. A tensor gives two tensors.
    """
    architecture = Architecture(sizes, activation, output)
    vector = as_tensor("params", params).detach()
    count = architecture.parameter_count
    if vector.shape not in ((count,), (count, 1), (1, count)):
        raise InputError(
            f"params has shape {tuple(vector.shape)}; expected ({count},) for sizes {list(architecture.sizes)}"
        )
    if vector.dtype != torch.float32:
        vector = vector.double()
    is_numpy = not isinstance(params, Tensor)
    X = as_tensor("X", X)
    is_small = X.numel() // architecture.sizes[0] * count < _SMALL
    with one_thread() if is_numpy and is_small else nullcontext(), torch.autocast(vector.device.type, enabled=False):
        cost, gradient = Objective(architecture, X, y, lam, kind, like=vector)(vector.flatten().contiguous())
    gradient = gradient.view(vector.shape)
    return (cost.item(), gradient.numpy()) if is_numpy else (cost, gradient)
