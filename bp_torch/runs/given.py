"""The `Dataset` of a run whose tensors a caller has prepared."""

from collections.abc import Iterable

from torch import Tensor

from bp_torch.data.dataset import Dataset, Examples
from bp_torch.errors import InputError, whole_number
from bp_torch.images import ImageFormat
from bp_torch.ranks.shares import SharedRows
from bp_torch.training import Training


def dataset_of(training: Training, image_shape: tuple[int, int] | None) -> Dataset:
    features, *_, outputs = training.net.architecture.sizes
    given = {"train": training.objective, "validation": training.validation}
    objectives = {name: each for name, each in given.items() if each is not None}
    has_classes = all(each.labels is not None for each in objectives.values())
    sets, shared = {}, {name: each.X for name, each in objectives.items() if isinstance(each.X, SharedRows)}
    for name, each in objectives.items():
        X = each.targets.new_empty(each.X.shape, device="meta") if name in shared else each.X
        if isinstance(X, Tensor):  # scoring sparse rows would write them out
            sets[name] = Examples(X, each.labels if has_classes and each.labels is not None else each.targets.T)
    image = None if image_shape is None else _image_format(image_shape, features)
    return Dataset(sets, list(range(max(2, outputs) * has_classes)), training.objective.m, image, shared=shared)


def _image_format(shape: tuple[int, int], features: int) -> ImageFormat:
    sides = [whole_number("a side of image_shape", side, 1) for side in shape] if isinstance(shape, Iterable) else []
    if len(sides) != 2 or sides[0] * sides[1] != features:
        raise InputError(f"image_shape is {shape!r}; expected (height, width) with {features} pixels in all")
    return ImageFormat(sides[0], sides[1], order="F", white=0)
