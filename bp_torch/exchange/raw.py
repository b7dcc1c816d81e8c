"""Moving a model's scaling into its weights, so that they take raw numbers and answer in the label's units."""

import torch
from torch import Tensor

from bp_torch.data.encoding import Encoding


def columns(encoding: Encoding) -> list[int]:
    """The columns of numbers that raw weights take, in order; any 0s and 1s for categories follow them.

    A table of numbers alone keeps its constants and ids, at no weight, so that its rows can be used as they are.
    """
    return encoding.numbers if encoding.categories else sorted([*encoding.numbers, *encoding.idle])


def width(encoding: Encoding) -> int:
    return len(columns(encoding)) + encoding.features - len(encoding.numbers)


def means(encoding: Encoding) -> list[float]:
    """For each of `columns`, what stands in for a missing value."""
    known = dict(zip([*encoding.numbers, *encoding.idle], [*encoding.means, *encoding.idle_means], strict=True))
    return [known[j] for j in columns(encoding)]


def folded(thetas: list[Tensor], encoding: Encoding) -> list[Tensor]:
    """w (x − mean) / scale = (w / scale) x − (w / scale) mean, in float64."""
    thetas = [theta.to("cpu", torch.float64, copy=True) for theta in thetas]
    first, count = thetas[0], len(encoding.numbers)
    first[:, 1 : 1 + count] /= first.new_tensor(encoding.scales)
    first[:, 0] -= first[:, 1 : 1 + count] @ first.new_tensor(encoding.means)
    thetas[0] = first.new_zeros(len(first), 1 + width(encoding))
    thetas[0][:, _is_used(encoding)] = first
    thetas[-1] *= encoding.label.scale
    thetas[-1][:, 0] += encoding.label.mean
    return thetas


def unfolded(thetas: list[Tensor], encoding: Encoding) -> list[Tensor]:
    """The inverse of `folded`. The weights may also take the inputs that are used, and no others."""
    thetas = [theta.to("cpu", torch.float64, copy=True) for theta in thetas]
    first, is_whole = thetas[0], thetas[0].shape[1] - 1 == width(encoding)
    centre = first.new_tensor(means(encoding) if is_whole else encoding.means)
    first[:, 0] += first[:, 1 : 1 + len(centre)] @ centre
    thetas[0] = first[:, _is_used(encoding)] if is_whole else first
    thetas[0][:, 1 : 1 + len(encoding.numbers)] *= first.new_tensor(encoding.scales)
    thetas[-1][:, 0] -= encoding.label.mean
    thetas[-1] /= encoding.label.scale
    return thetas


def with_two_outputs(last: Tensor, output: str) -> Tensor:
    """One unit that tells two classes apart, as a unit for each, so that the larger of the two names the class."""
    other = -last  # 1 − g(z) = g(−z)
    if output == "linear":
        other[:, 0] += 1
    return torch.cat([other, last])


def _is_used(encoding: Encoding) -> Tensor:
    """For each column of a raw Θ1."""
    idle = set(encoding.idle)
    levels = encoding.features - len(encoding.numbers)
    return torch.tensor([True, *(j not in idle for j in columns(encoding)), *[True] * levels])
