"""Scalars that the solvers decide with, so that their logic is written once and without branches.

On an accelerator a scalar stays a tensor, and no decision waits for the device. On the CPU it becomes a NumPy
number, which is some 15 times as quick to compute with, and choosing between two vectors copies neither.
Dividing by zero gives infinity or NaN in both.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Scalar: TypeAlias = Any  # a NumPy number or a tensor with no axes
Memory: TypeAlias = dict[str, Any]  # tensors, scalars and counts, by name


def scalar(value: Tensor) -> Scalar:
    return np.float64(value.item()) if is_on_host(value) else value


def is_on_host(value: Tensor) -> bool:
    return value.is_cpu


def where(condition: Scalar, yes: Any, no: Any) -> Any:
    if isinstance(condition, Tensor):
        return torch.where(condition, yes, no)
    return yes if condition else no


def clamp(value: Scalar, low: float, high: float) -> Scalar:
    """NaN gives `low`."""
    return where(value > high, high, where(value > low, value, low))


def read(*values: Scalar) -> list[float]:
    """The values as Python numbers, in one transfer from the device."""
    if isinstance(values[0], Tensor):
        return torch.stack(values).tolist()
    return [float(value) for value in values]


def packed(value: Any) -> Tensor:
    """A tensor, a scalar or a count as a tensor, with every bit kept."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def unpacked(value: Tensor, like: Tensor) -> Any:
    """What `packed` was given, for the device of `like`, which need not be the one that it came from."""
    if value.dtype == torch.int64:
        return int(value)
    if value.ndim > 1:
        return value  # large: its owner copies it into place
    if value.ndim == 0 and is_on_host(like):
        return scalar(value) if value.is_floating_point() else np.bool_(value.item())
    return value.to(like.device, like.dtype if value.is_floating_point() else value.dtype, copy=True)
