"""How much each example counts for in the cost. A weight of 2 is the same as having the row twice."""

from collections.abc import Mapping

import torch
from torch import Tensor

from bp_torch.errors import InputError, real_number, whole_number
from bp_torch.tensors import Array, as_tensor, labels_of, refuse_any

type ClassWeight = str | Mapping[int, float] | Array


def of_examples(
    targets: Tensor, sample_weight: Array | None, class_weight: ClassWeight | None
) -> tuple[Tensor | None, Tensor | None]:
    """Each example's weight, and the part of it that each class gave. They are the same bits for any device."""
    weights = None if sample_weight is None else _checked("sample_weight", sample_weight, targets.shape[1])
    if class_weight is None:
        return weights, None
    if (labels := labels_of(targets)) is None:
        raise InputError("class_weight was given, but the targets are not one class for each example")
    labels = labels.cpu()
    of_classes = _of_classes(class_weight, labels, max(2, len(targets)), weights)
    return _checked("class_weight", of_classes[labels] * (1 if weights is None else weights), len(labels)), of_classes


def _of_classes(asked: ClassWeight, labels: Tensor, classes: int, weights: Tensor | None) -> Tensor:
    """With "balanced", the classes that are present share the total weight equally."""
    if isinstance(asked, str):
        if asked != "balanced":
            raise InputError(f'class_weight is {asked!r}; expected "balanced", or a weight for each class')
        totals = labels.bincount(weights, classes).double()
        return torch.where(totals > 0, totals.sum() / totals.count_nonzero() / totals, 1)
    if isinstance(asked, Mapping):
        given = {whole_number("a class in class_weight", k, 0, classes - 1): asked[k] for k in asked}
        asked = [real_number(f"class_weight[{k}]", given.get(k, 1)) for k in range(classes)]
    return _checked("class_weight", asked, classes)


def checked_weights(name: str, weights: Array, count: int) -> Tensor:
    """Of some of the rows, so they may all be 0."""
    weights = as_tensor(name, weights).detach().to("cpu", torch.float64)
    if weights.shape != (count,):
        raise InputError(f"{name} has shape {tuple(weights.shape)}; expected ({count},)")
    refuse_any(name, weights, ~(weights.isfinite() & (weights >= 0)), "finite weights of 0 or more")
    return weights


def _checked(name: str, weights: Array, count: int) -> Tensor:
    weights = checked_weights(name, weights, count)
    if not 0 < (total := float(weights.sum())) < torch.inf:
        raise InputError(f"the weights in {name} sum to {total}; expected a finite sum above zero")
    return weights
