"""The course's `nnCostFunction`."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from bp_torch.architecture import Architecture
from bp_torch.errors import InputError
from bp_torch.objective import Objective
from bp_torch.tensors import Array, as_tensor, plain_arithmetic, require_finite
from bp_torch.threads import blas_has_threads, one_thread

_HINDERED = range(10**5, 10**9)  # examples × parameters; less uses no threads, and more outlasts the spinning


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
    # SciPy's BLAS threads spin for a while after each of its steps, and torch's threads would queue behind them.
    keeps_clear = is_numpy and X.numel() // architecture.sizes[0] * count in _HINDERED and blas_has_threads()
    arithmetic = plain_arithmetic(vector) if is_numpy else torch.autocast(vector.device.type, enabled=False)
    with one_thread() if keeps_clear else nullcontext(), arithmetic:
        objective = Objective(architecture, X, y, lam, kind, like=vector, checks_X=False)
        cost, gradient = objective(vector.flatten().contiguous())
        require_finite("X", objective.X, witness=gradient)  # type: ignore[arg-type]
    gradient = gradient.view(vector.shape)
    return (cost.item(), gradient.numpy()) if is_numpy else (cost, gradient)
