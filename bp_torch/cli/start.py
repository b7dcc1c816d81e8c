"""From the options of `train` and `sweep` to the data, a network for it, and the way to train that."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from bp_torch.architecture import Architecture
from bp_torch.choices import STOCHASTIC
from bp_torch.cli.options import device_of, flag_of, reading_of, recipe_of, say
from bp_torch.data.dataset import Dataset
from bp_torch.data.digits import digits_dataset
from bp_torch.errors import InputError
from bp_torch.network import Network
from bp_torch.training import Training, require_memory

if TYPE_CHECKING:  # what reads files is imported late, since the digits need none of it
    from bp_torch.data.known import Known
    from bp_torch.data.table import Values


def read(options: argparse.Namespace, known: "Known | None" = None, held: "Values | None" = None) -> Dataset:
    """An earlier model's encoding may be `known`, and a run that goes on keeps the rows that it `held` out."""
    if options.data is None:
        return _digits(options, held)
    from bp_torch.data.prepare import Choices, prepare

    chosen: dict[str, Any] = {name: getattr(options, name) or () for name in ("ignore", "numeric", "categorical")}
    chosen |= {name: getattr(options, name) for name in ("task", "validation", "seed", "sample_weight")}
    choices = Choices(reading_of(options, precise=options.dtype == "float64"), **chosen)
    return prepare(options.data, choices, options.test, known)


def _digits(options: argparse.Namespace, held: "Values | None") -> Dataset:
    for name in ("ignore", "numeric", "categorical", "task", "sample_weight", *["label"] * (options.test is None)):
        if getattr(options, name):
            flag = flag_of(name)
            raise InputError(f"{flag} is for your own data; name a file before it, as in: train my.csv {flag} …")
    data = digits_dataset(getattr(torch, options.dtype), options.validation, options.seed, held)
    if options.test is None:
        return data
    from bp_torch.data.prepare import with_test

    return with_test(data, options.test, reading_of(options, precise=options.dtype == "float64"))


def output_of(options: argparse.Namespace, data: Dataset, for_classes: str) -> str:
    asked = options.output
    if not data.classes and asked not in (None, "linear"):
        raise InputError(f"regression needs a linear output, not {asked}; drop --output, or give --task classification")
    return asked or (for_classes if data.classes else "linear")


def shape_of(options: argparse.Namespace, data: Dataset, hidden: Sequence[int]) -> Architecture:
    """Of a new network for this data, if there is room to train it."""
    X, classes = data.sets["train"].X, len(data.classes)
    output = output_of(options, data, "sigmoid" if classes == 2 or options.data is None else "softmax")
    outputs = 1 if classes == 0 or (classes == 2 and output != "softmax") else classes
    shape = Architecture([X.shape[1], *hidden, outputs], options.activation, output)
    require_room(options, data, shape)
    return shape


def require_room(options: argparse.Namespace, data: Dataset, shape: Architecture) -> None:
    X = data.sets["train"].X
    require_memory(shape, len(X), X.dtype, device_of(options), options.optimizer in STOCHASTIC)


def random_network(shape: Architecture, seed: int, data: Dataset) -> Network:
    X = data.sets["train"].X
    return Network(shape.sizes, shape.activation, shape.output, seed=seed, dtype=X.dtype, device=X.device)


def trainer(options: argparse.Namespace, data: Dataset, with_validation: bool) -> Callable[..., Training]:
    """A `Training` that lacks only its network, X and `lam`. X comes later, since ranks may share it out."""
    given: dict[str, Any] = {"y": data.sets["train"].y, "sample_weight": data.weights.get("train")}
    if options.class_weight is not None:
        from bp_torch.data.prepare import encoding_of
        from bp_torch.data.weights import of_classes

        given["class_weight"] = of_classes(options.class_weight, encoding_of(data).label)
    if with_validation and "validation" in data.sets:
        given["validation"] = data.validation_rows()
    elif options.patience is not None:
        say("No rows are held out, so --patience watches the training cost; --validation holds some out.")
    return partial(Training, recipe=recipe_of(options), kind=options.cost, **given)
