"""The user's own names and units, for a network's inputs, classes and rows."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bp_torch.data.dataset import Dataset
from bp_torch.runs.dashboard.canvas import can_write

_LONGEST, _LONGEST_DRAWN = 80, 22  # characters of a name


class Legend:
    def __init__(self, data: Dataset) -> None:
        self._data, self._encoding = data, data.encoding
        self.image, self.class_count = data.image, len(data.classes)
        self.has_categories = bool(data.encoding and data.encoding.categories)
        label = data.encoding and data.encoding.label
        self.label_mean = label.mean if label else 0.0
        self._classes = (label and label.spellings) or data.class_names or data.classes

    def feature_label(self, j: int) -> str:
        return _label(self._features[j], f"input {j + 1}") if self._features else f"X[:, {j}]"

    def class_label(self, k: int) -> str:
        return _label(str(self._classes[k]), f"class {k + 1}")

    def class_name(self, k: int) -> str:
        return _shortened(str(self._classes[k]), _LONGEST)

    def row(self, i: int) -> str:
        """Of the validation rows whose class is known or, with none, of the training rows."""
        place = i if self._places is None else self._places[i]
        return _shortened(place, _LONGEST) if isinstance(place, str) else self._data.place_wording.format(place)

    def raw(self, X: NDArray[Any]) -> NDArray[Any]:
        """Inputs that are all numbers, in the file's units."""
        return X if self._encoding is None else X * self._encoding.scales + self._encoding.means

    @cached_property
    def _features(self) -> list[str]:
        if self._encoding is None:
            return self._data.feature_names
        return [name + "(missing)" * name.endswith("=") for name in self._encoding.input_names(self._encoding.numbers)]

    @cached_property
    def _places(self) -> NDArray[Any] | None:
        places = self._data.places
        if places is None or "validation" not in self._data.sets or not self._data.classes:
            return places
        return places[np.asarray(self._data.has_known_label.cpu())]


def _label(name: str, otherwise: str) -> str:
    """For a picture."""
    return label if (label := _shortened(name, _LONGEST_DRAWN)) and can_write(label) else otherwise


def _shortened(name: str, longest: int) -> str:
    """On one line, and cut in the middle, since names that begin alike differ at the end."""
    name = " ".join(name.split())
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[-((longest - 1) // 2) :]}"
