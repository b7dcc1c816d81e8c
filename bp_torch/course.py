"""The course's `nnCostFunction`."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from bp_torch.architecture import Architecture
from bp_torch.errors import InputError
from bp_torch.objective import Objective
from bp_torch.tensors import Array, as_tensor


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
    with torch.autocast("cuda" if vector.is_cuda else "cpu", enabled=False):
        cost, gradient = Objective(architecture, X, y, lam, kind, like=vector)(vector.flatten().contiguous())
    gradient = gradient.view(vector.shape)
    return (cost, gradient) if isinstance(params, Tensor) else (cost.item(), gradient.numpy())
