"""From what callers pass to checked tensors: inputs, and labels or targets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bp_torch.errors import InputError

type Array = Tensor | ArrayLike


class Rows(ABC):
    """Inputs that are not one dense tensor, and are checked already."""

    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def __getitem__(self, rows: slice | Tensor) -> Tensor: ...


def is_concrete(tensor: Tensor) -> bool:
    """Whether Python can read the values: not while compiling or tracing, under `torch.func`, or on meta."""
    return (
        not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and torch.func.debug_unwrap(tensor, recurse=False) is tensor
        and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


@contextmanager
def plain_arithmetic(like: Tensor) -> Iterator[None]:
    """Nothing is recorded for autograd, and a caller's autocast does not lower the precision."""
    with torch.inference_mode(), torch.autocast(like.device.type, enabled=False):
        yield


def as_tensor(name: str, values: Any) -> Tensor:
    """Real numbers as a dense tensor, in the dtype and on the device that they came with."""
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            dtype = np.float64 if array.dtype == object else array.dtype.newbyteorder("=")
            values = torch.from_numpy(np.require(array, dtype, requirements=["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} is a {type(values).__name__} that holds something other than numbers, or rows of "
                "unequal length; expected a tensor or an array of numbers"
            ) from error
    if values.is_complex() or values.layout != torch.strided:
        raise InputError(f"{name} is {values.dtype}, {values.layout}; expected a dense array of real numbers")
    return values


def require_float_dtype(dtype: object) -> None:
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise InputError(f"dtype is {dtype!r}; expected a floating-point dtype such as torch.float32")


def require_finite(name: str, values: Tensor, witness: Tensor | None = None) -> None:
    """Refuse NaN and infinity in data. `witness` is something smaller that every value went into."""
    # Another module's output is not data: it may overflow for a step, which loss scaling has to see.
    if values.grad_fn is not None:
        return
    witness = values if witness is None else witness
    # A sum is some 25 times as quick as `isfinite`, and is finite only if every term is.
    if is_concrete(values) and is_concrete(witness) and not math.isfinite(witness.detach().sum()):
        refuse_any(name, values, ~values.isfinite(), f"finite numbers that fit in {values.dtype}")


def as_inputs(X: Array, features: int, like: Tensor) -> Tensor:
    """X, of shape (..., features), in the dtype and on the device of `like`."""
    X = as_tensor("X", X).to(like.device, like.dtype)
    if X.ndim == 0 or X.shape[-1] != features:
        raise InputError(f"X has shape {tuple(X.shape)}; expected (examples, {features}), a column for each input unit")
    return X


def as_targets(y: Array, X: Tensor, outputs: int, output: str, kind: str) -> Tensor:
    """Class indices or a matrix of targets for the inputs X, as (outputs, examples)."""
    y = as_tensor("y", y).to(X.device)
    examples = tuple(X.shape[:-1])
    if X.numel() == 0:
        raise InputError(f"X has shape {tuple(X.shape)}; expected at least one example")
    if y.shape not in (examples, (*examples, 1), (*examples, outputs)):
        raise InputError(
            f"y has shape {tuple(y.shape)} and X has shape {tuple(X.shape)}; expected class indices of shape "
            f"{examples} or targets of shape {(*examples, outputs)}"
        )
    # A sum over every example would overflow half precision.
    dtype = torch.float64 if X.dtype == torch.float64 else torch.float32
    if outputs > 1 and y.shape != (*examples, outputs):
        return _one_hot(y.reshape(1, -1), outputs, dtype)
    if outputs == 1 and output == "sigmoid" and not y.is_floating_point():
        return _one_hot(y.reshape(1, -1), 2, dtype)[1:]
    y = y.to(dtype)
    if y.grad_fn is None and is_concrete(y):
        require_finite("y", y)
        if kind == "cross_entropy" and not all(0 <= float(end) <= 1 for end in y.detach().aminmax()):
            refuse_any("y", y, (y < 0) | (y > 1), "targets from 0 to 1 for cross_entropy; labels count from 0")
        if kind == "poisson":
            refuse_any("y", y, y < 0, "counts or rates of 0 or more for poisson")
    return y.reshape(-1, outputs).mT.contiguous()


def class_indices(z: Tensor, output: str) -> Tensor:
    """From the last layer's z, with examples in rows."""
    if z.shape[-1] > 1:
        return z.argmax(-1)
    return (z[..., 0] >= (0.5 if output == "linear" else 0)).long()


def labels_of(targets: Tensor) -> Tensor | None:
    """Each example's class, if the targets give it exactly one."""
    if len(targets) == 1:
        targets = torch.cat([1 - targets, targets])
    is_one_hot = ((targets == 0) | (targets == 1)).all() and (targets.sum(0) == 1).all()
    return targets.max(0).indices if is_one_hot else None


def _one_hot(y: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    labels = y.long()
    if is_concrete(y):
        if y.is_floating_point():
            refuse_any("y", y[0], y[0] != labels[0], f"whole class indices, or targets with {classes} columns")
        low, high = map(int, labels.aminmax())
        if low < 0 or high >= classes:
            raise InputError(
                f"y has labels from {low} to {high}; expected 0 to {classes - 1}, because labels count from 0"
            )
    return torch.zeros((), dtype=dtype, device=y.device).expand(classes, y.shape[1]).scatter(0, labels, 1)


def refuse_any(name: str, values: Tensor, wrong: Tensor, expected: str) -> None:
    if wrong.any():
        first = tuple(map(int, torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape)))
        value = values[first].item()
        raise InputError(f"{name}{list(first)} is {'NaN' if value != value else value}; expected {expected}")
