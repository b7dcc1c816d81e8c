"""Weights to start from, and fitting them to the data in hand."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.data import cells
from bp_torch.data.dataset import Dataset
from bp_torch.data.encoding import Encoding
from bp_torch.data.known import Known
from bp_torch.data.labels import Class
from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.prepare import encoding_of
from bp_torch.errors import InputError
from bp_torch.exchange import raw
from bp_torch.exchange.export import course_order


@dataclass(frozen=True)
class Weights:
    """What the file does not say is None."""

    source: str
    thetas: list[Tensor]
    activation: str | None = None
    output: str | None = None
    classes: list[Class] | None = None  # of each output unit
    known: Known | None = None
    scaling: Encoding | None = None  # of the inputs that `thetas` take; None if they take raw ones
    counts_from_1: bool = False  # as Octave does
    options: dict[str, Any] = field(default_factory=dict)  # those of their run that a new one should keep

    def for_data(self, data: Dataset, output: str) -> list[Tensor]:
        """The same function of the raw rows, for this data's inputs and classes."""
        encoding = encoding_of(data)
        thetas, is_scaled_alike = list(self.thetas), self.scaling == encoding
        if not is_scaled_alike and self.scaling is not None:
            thetas = raw.folded(thetas, self.scaling)
        if (inputs := thetas[0].shape[1] - 1) not in (encoding.features, raw.width(encoding)):
            gives = "the digits have 400; name the data that they are for"
            if data.encoding is not None:
                gives = f"this data gives {raw.width(encoding):,}; --ignore and --numeric choose its columns"
            raise InputError(f"the weights in {self.source} take {counted(inputs, 'input')}, but {gives}")
        image = self.known.image if self.known else None
        if data.encoding is None and data.image and image and str(image) == str(data.image):
            # A file's pixels are put in the model's order as they are read; the digits' are not.
            order = image.as_images(np.arange(1, 1 + image.size)[None]).ravel(data.image.order)
            thetas[0] = thetas[0][:, [0, *order.tolist()]]
        thetas[-1] = self._last_layer(thetas[-1], data.classes, output)
        return thetas if is_scaled_alike else raw.unfolded(thetas, encoding)

    def _last_layer(self, last: Tensor, classes: list[Class], output: str) -> Tensor:
        if (max(2, len(last)) if classes else len(last)) != (len(classes) or 1):
            needs = f"has {counted(len(classes), 'class')}" if classes else "is for regression, with one"
            is_alone = len(self.thetas) == 1
            remedy = "if there are more layers, save them in one file" if is_alone else "check --label and --task"
            has = f"the weights in {self.source} have {counted(len(last), 'output')}"
            raise InputError(f"{has}, but the data {needs}; {remedy}")
        if not classes:
            return last
        units = self._units(classes)
        if len(last) == 1:
            return last if units == [0, 1] else raw.with_two_outputs(last, output)[:1]
        last = last[units]
        is_one_unit_twice = len(last) == 2 and output == "sigmoid" and torch.equal(last[0], -last[1])
        return last[1:] if is_one_unit_twice and self.scaling is None else last

    def _units(self, classes: list[Class]) -> list[int]:
        """The output unit of each class."""
        theirs = self.classes
        if theirs is None:
            theirs = [classes[k] for k in course_order(classes)] if self.counts_from_1 else classes
        for same in (str, lambda value: cells.key(str(value))):
            units = {same(each): unit for unit, each in enumerate(theirs)}
            if len(theirs) == len(units) == len(classes) and units.keys() == set(map(same, classes)):
                return [units[same(each)] for each in classes]
        sides = [dict.fromkeys(map(str, side)) for side in (classes, theirs)]
        ours, others = (
            listed(quoted(each) for each in a if each not in b) or "nothing" for a, b in (sides, sides[::-1])
        )
        raise InputError(f"the classes differ: the weights in {self.source} have {others} where the data has {ours}")
