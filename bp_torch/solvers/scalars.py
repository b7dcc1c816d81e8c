"""Scalars that the solvers decide with, so that their logic is written once and without branches.

On an accelerator a scalar stays a tensor, and no decision waits for the device. On the CPU it becomes a NumPy
number, which is some 15 times as quick to compute with, and choosing between two vectors copies neither. For a stack
of networks it is a column of either kind, with a row for each. Dividing by zero gives infinity or NaN in them all.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

type Scalar = Any  # a NumPy number, a tensor with no axes, or a column
type Memory = dict[str, Any]  # tensors, scalars and counts, by name


def scalar(value: Tensor) -> Scalar:
    if value.ndim:
        return value.double().numpy()[:, None] if is_on_host(value) else value[:, None]
    return np.float64(value.item()) if is_on_host(value) else value


def factor(value: Scalar, like: Tensor) -> Any:
    """A scalar as an operand beside `like`."""
    return torch.from_numpy(value).to(like.dtype) if isinstance(value, np.ndarray) else value


def is_on_host(value: Tensor) -> bool:
    return value.is_cpu


def dot(a: Tensor, b: Tensor) -> Scalar:
    return scalar(a.dot(b) if a.ndim == 1 else torch.linalg.vecdot(a, b))


def norm(vector: Tensor) -> Scalar:
    return scalar(torch.linalg.vector_norm(vector, dim=-1))


def may_hold(condition: Scalar) -> bool:
    """False only where that is known without waiting for a device."""
    return isinstance(condition, Tensor) or bool(np.count_nonzero(condition))


def where(condition: Scalar, yes: Any, no: Any) -> Any:
    if isinstance(condition, np.ndarray):
        if not isinstance(yes, Tensor):
            return np.where(condition, yes, no)
        return yes if condition.all() else torch.where(torch.from_numpy(condition), yes, no)
    if isinstance(condition, Tensor):
        return torch.where(condition, yes, no)
    return yes if condition else no


def clamp(value: Scalar, low: float, high: float) -> Scalar:
    """NaN gives `low`."""
    return where(value > high, high, where(value > low, value, low))


def read(*values: Scalar) -> NDArray[np.float64]:
    """In one transfer from the device: an entry for each value or, from a stack, a row."""
    found = np.array(torch.stack(values).tolist() if isinstance(values[0], Tensor) else values, np.float64)
    return found if found.ndim == 1 else found[..., 0]


def packed(value: Any) -> Tensor:
    """A tensor, a scalar or a count as a tensor, with every bit kept."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def unpacked(value: Tensor, like: Tensor) -> Any:
    """What `packed` was given, for the device of `like`, which need not be the one that it came from."""
    if value.dtype == torch.int64 and not value.ndim:
        return int(value)
    if value.ndim > like.ndim:
        return value  # large: its owner copies it into place
    if value.shape[-1:] in ((), (1,)) and is_on_host(like):
        return np.array(value.numpy(), np.float64 if value.is_floating_point() else np.bool_)[()]
    return value.to(like.device, like.dtype if value.is_floating_point() else value.dtype, copy=True)
