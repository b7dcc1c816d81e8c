"""How much each example counts for in the cost. A weight of 2 is the same as having the row twice."""

from collections.abc import Mapping
from typing import TypeAlias

import torch
from torch import Tensor

from bp_torch.errors import InputError, real_number, whole_number
from bp_torch.tensors import Array, as_tensor, labels_of, refuse_any

ClassWeight: TypeAlias = str | Mapping[int, float] | Array


def checked_weights(name: str, weights: Array, count: int, like: Tensor) -> Tensor:
    weights = as_tensor(name, weights).detach().to(like.device, like.dtype)
    if weights.shape != (count,):
        raise InputError(f"{name} has shape {tuple(weights.shape)}; expected ({count},)")
    refuse_any(name, weights, ~(weights.isfinite() & (weights >= 0)), "finite weights of 0 or more")
    if not 0 < (total := float(weights.sum())) < torch.inf:
        raise InputError(f"the weights in {name} sum to {total}; expected a finite sum above zero")
    return weights


def weights_of_classes(asked: ClassWeight, targets: Tensor, weights: Tensor | None) -> Tensor:
    """With "balanced", the classes that are present share the total weight equally."""
    labels, classes = _required_labels(targets), max(2, len(targets))
    if isinstance(asked, str):
        if asked != "balanced":
            raise InputError(f'class_weight is {asked!r}; expected "balanced", or a weight for each class')
        totals = labels.cpu().bincount(None if weights is None else weights.cpu(), classes).to(targets)
        return torch.where(totals > 0, totals.sum() / totals.count_nonzero() / totals, 1)
    if isinstance(asked, Mapping):
        given = {whole_number("a class in class_weight", k, 0, classes - 1): asked[k] for k in asked}
        asked = [real_number(f"class_weight[{k}]", given.get(k, 1)) for k in range(classes)]
    return checked_weights("class_weight", asked, classes, like=targets)


def with_classes(weights: Tensor | None, of_classes: Tensor, targets: Tensor) -> Tensor:
    own = of_classes[_required_labels(targets)]
    return checked_weights("class_weight", own if weights is None else own * weights, len(own), like=own)


def _required_labels(targets: Tensor) -> Tensor:
    if (labels := labels_of(targets)) is None:
        raise InputError("class_weight was given, but the targets are not one class for each example")
    return labels
