"""How a row of numbers is an image."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Order = Literal["C", "F"]  # by rows, as in NumPy's files and IDX; or by columns, as in MATLAB's and Octave's

WHITE = 255


@dataclass(frozen=True)
class ImageFormat:
    height: int
    width: int
    channels: int = 1  # or 3: red, green and blue
    order: Order = "C"  # of the axes (height, width, channels)
    black: float = 0  # the values of a black pixel and a white one
    white: float = WHITE  # equal to black where they are not known
    on_black: bool = False  # whether the subjects are light on a dark ground, as MNIST's are

    def __str__(self) -> str:
        return f"{self.width}×{self.height} {'grey' if self.channels == 1 else 'colour'}"

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def lines(self) -> str:
        """The order, in a word."""
        return "rows" if self.order == "C" else "columns"

    def as_images(self, rows: NDArray[Any]) -> NDArray[Any]:
        """(count, size) → (count, height, width, channels)"""
        return rows.reshape(len(rows), self.height, self.width, self.channels, order=self.order)


def border(images: NDArray[Any]) -> NDArray[np.float64]:
    """The mean of each image's outermost pixels."""
    edges = [images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]]
    return np.concatenate(edges, axis=1).mean(axis=(1, 2), dtype=np.float64)
