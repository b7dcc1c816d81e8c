"""Examples that are ready for a network."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bp_torch.images import ImageFormat

if TYPE_CHECKING:
    from bp_torch.data.encoding import Encoding
    from bp_torch.data.labels import Class
    from bp_torch.ranks.shares import SharedRows


class Examples(NamedTuple):
    X: Tensor
    y: Tensor  # class indices, negative for a class that training never saw; or a standardised quantity


@dataclass(frozen=True)
class Dataset:
    sets: dict[str, Examples]  # "train", and perhaps "validation" and "test"
    classes: "list[Class]"  # empty where the targets are not classes
    rows_read: int
    image: ImageFormat | None = None
    encoding: "Encoding | None" = None  # None where the rows are taken as they are
    notes: list[str] = field(default_factory=list)
    held: NDArray[np.bool_] | None = None  # for each row read, whether it was set aside for validation
    split: dict[str, Any] | None = None  # the --seed and --validation that chose those rows
    weights: dict[str, Tensor] = field(default_factory=dict)  # of the rows of "train" and "validation"
    shared: "dict[str, SharedRows]" = field(default_factory=dict)  # inputs that ranks hold; their X is on meta

    def to(self, device: torch.device) -> Self:
        return replace(self, sets={name: Examples(X.to(device), y.to(device)) for name, (X, y) in self.sets.items()})
