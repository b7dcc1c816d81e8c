"""From the arguments of `fit` and `sweep` to what the command finds in its file: a `Dataset`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch import Tensor

from bp_torch.data.dataset import Dataset, Examples
from bp_torch.errors import InputError, require_choice, whole_number
from bp_torch.images import ImageFormat
from bp_torch.ranks.shares import SharedRows
from bp_torch.training import Training


class Captions(NamedTuple):
    """What the tensors stand for, as `fit` takes it."""

    image_shape: tuple[int, int] | None = None
    image_order: str = "columns"
    feature_names: Iterable[object] | None = None
    class_names: Iterable[object] | None = None
    # From an estimator.
    is_regression: bool = False
    held_out: NDArray[Any] | None = None  # where the validation rows lay in its X


def dataset_of(training: Training, captions: Captions) -> Dataset:
    features, *_, outputs = training.net.architecture.sizes
    given = {"train": training.objective, "validation": training.validation}
    objectives = {name: each for name, each in given.items() if each is not None}
    has_classes = not captions.is_regression and all(each.labels is not None for each in objectives.values())
    sets, shared = {}, {name: each.X for name, each in objectives.items() if isinstance(each.X, SharedRows)}
    for name, each in objectives.items():
        X = each.targets.new_empty(each.X.shape, device="meta") if name in shared else each.X
        if isinstance(X, Tensor):  # scoring sparse rows would write them out
            sets[name] = Examples(X, each.labels if has_classes and each.labels is not None else each.targets.T)
    is_apart = training.validation is not None and captions.held_out is None
    classes = max(2, outputs) * has_classes
    return Dataset(
        sets,
        list(range(classes)),
        training.objective.m,
        _image_format(captions.image_shape, captions.image_order, features),
        shared=shared,
        feature_names=_names("feature_names", captions.feature_names, features),
        class_names=_names("class_names", captions.class_names, classes) if classes else [],
        places=captions.held_out,
        place_wording="validation " * is_apart + ("row {} of all the ranks' X, from 0" if shared else "X[{}]"),
    )


def _image_format(shape: tuple[int, int] | None, order: str, features: int) -> ImageFormat | None:
    require_choice("image_order", order, ("columns", "rows"))
    if shape is None:
        return None
    sides = [whole_number("a side of image_shape", side, 1) for side in shape] if isinstance(shape, Iterable) else []
    if len(sides) != 2 or sides[0] * sides[1] != features:
        raise InputError(f"image_shape is {shape!r}; expected (height, width) with {features} pixels in all")
    return ImageFormat(sides[0], sides[1], order="F" if order == "columns" else "C", white=0)


def _names(argument: str, given: Iterable[object] | None, count: int) -> list[str]:
    if given is None:
        return []
    if not isinstance(given, Iterable) or isinstance(given, (str, Mapping)):
        raise InputError(f"{argument} is a {type(given).__name__}; expected a list of {count} names")
    if len(names := [str(name) for name in given]) != count:
        raise InputError(f"{argument} has {len(names)} names; expected {count}")
    return names
