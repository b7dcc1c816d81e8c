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
    # For the dashboard. An encoding has names of its own.
    feature_names: list[str] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    places: NDArray[Any] | None = None  # the row number or file of each validation row or, with none, each training row
    place_wording: str = "row {}"

    @property
    def label_scale(self) -> float:
        """From a standardised quantity back to its own units."""
        return 1.0 if self.encoding is None else self.encoding.label.scale

    @property
    def has_known_label(self) -> Tensor:
        """For each validation row. A file's own set may have classes that training lacks."""
        return self.sets["validation"].y >= (0 if self.classes else -torch.inf)

    def validation_rows(self) -> tuple[Tensor, ...]:
        """X, y and any weights, of those that have a cost."""
        rows = (*self.sets["validation"], *([self.weights["validation"]] if "validation" in self.weights else []))
        is_known = self.has_known_label
        return rows if is_known.all() else tuple(each[is_known.to(each.device)] for each in rows)

    def to(self, device: torch.device) -> Self:
        return replace(self, sets={name: Examples(X.to(device), y.to(device)) for name, (X, y) in self.sets.items()})
