"""The `Dataset` of a run whose tensors a caller has prepared."""

from collections.abc import Iterable

import torch
from torch import Tensor

from bp_torch.data.dataset import Dataset, Examples
from bp_torch.errors import InputError, whole_number
from bp_torch.images import ImageFormat
from bp_torch.training import Training


def dataset_of(training: Training, image_shape: tuple[int, int] | None) -> Dataset:
    objective, (features, *_, outputs) = training.objective, training.net.architecture.sizes
    is_regression = training.net.architecture.output == "linear" and outputs == 1
    labels = None if is_regression else _labels(objective.targets)
    examples = Examples(objective.inputs.T, objective.targets.T if labels is None else labels)
    image = None if image_shape is None else _image_format(image_shape, features)
    return Dataset({"train": examples}, [] if labels is None else list(range(max(2, outputs))), objective.m, image)


def _labels(targets: Tensor) -> Tensor | None:
    """Each example's class, if the targets give it exactly one."""
    if len(targets) == 1:
        targets = torch.cat([1 - targets, targets])
    is_one_hot = ((targets == 0) | (targets == 1)).all() and (targets.sum(0) == 1).all()
    return targets.argmax(0) if is_one_hot else None


def _image_format(shape: tuple[int, int], features: int) -> ImageFormat:
    sides = [whole_number("a side of image_shape", side, 1) for side in shape] if isinstance(shape, Iterable) else []
    if len(sides) != 2 or sides[0] * sides[1] != features:
        raise InputError(f"image_shape is {shape!r}; expected (height, width) with {features} pixels in all")
    return ImageFormat(sides[0], sides[1], order="F", white=0)
