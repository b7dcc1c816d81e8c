"""Small pieces of arithmetic that hold at any scale."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor


def real(tensor: Tensor) -> Tensor:
    """A dense real tensor. A complex one gets a last axis of two, and its gradient then means what a real one does."""
    tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def wide(tensor: Tensor) -> Tensor:
    """The values in float64, which Apple's GPUs lack."""
    tensor = real(tensor.detach())
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def finite(tensor: Tensor) -> Tensor:
    return tensor.nan_to_num(0, 0, 0)


def norm(tensor: Tensor) -> float:
    """The Euclidean norm, even where the squares would overflow or vanish."""
    plain = float(torch.linalg.vector_norm(tensor))
    if 1e-140 < plain < 1e140 or tensor.numel() == 0:
        return plain
    peak = float(tensor.abs().max())
    return peak * float(torch.linalg.vector_norm(tensor / peak)) if 0 < peak < math.inf else peak


def typical(tensor: Tensor) -> float:
    """The root mean square of the entries that are finite and not zero."""
    tensor = finite(tensor)
    return norm(tensor) / math.sqrt(max(1, int(tensor.count_nonzero())))


def dot(first: Tensor, second: Tensor) -> float:
    return float(first.flatten().dot(second.flatten()))


def joined(tensors: list[Tensor]) -> Tensor:
    """One vector of all their entries, unless there is only one tensor."""
    return tensors[0] if len(tensors) == 1 else torch.cat([each.flatten().to(tensors[0].device) for each in tensors])


def peak_index(tensor: Tensor) -> tuple[int, ...]:
    """Where the largest magnitude is, or the first NaN."""
    return index_of(int(tensor.abs().flatten().argmax()), tensor.shape)


def index_of(position: int, shape: torch.Size) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape)))


def rounding(dtype: torch.dtype) -> float:
    """The relative error that right code may have in this dtype, after long sums and float32 constants."""
    return {torch.float64: 1e-7, torch.float32: 2e-5}.get(dtype, 4 * torch.finfo(dtype).eps)


def tolerance(expected: Tensor, relative: float) -> Tensor:
    """For each entry, relative to its size plus a typical entry's."""
    return relative * (expected.abs() + typical(expected))


def zeroed(where: Any, tensor: Tensor) -> Tensor:
    tensor = tensor.clone()
    tensor[where] = 0
    return tensor


def random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    """Close to ±1, so that every entry counts, but unequal, so that equal errors do not cancel."""
    draws = torch.empty(like.shape, dtype=torch.float64, device="cpu").uniform_(-0.4, 0.4, generator=generator)
    return draws.add_(draws.sign(), alpha=0.8).to(like.device)


def is_same(first: Tensor, second: Tensor) -> bool:
    """Equal, or NaN in the same places."""
    first, second = first.detach().to_dense(), second.detach().to_dense()
    return first.equal(second) or (first.shape == second.shape and first.allclose(second, 0, 0, equal_nan=True))
