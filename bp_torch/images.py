"""How a row of numbers is an image, and the way from an image file to such a row."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from bp_torch.errors import InputError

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

    def row(self, path: Path) -> NDArray[Any]:
        """An image file, brought to this size and colour, from 0 to 255."""
        image = _as_seen(path, 4 * max(self.width, self.height))
        if image.mode != "F":
            image = image.convert("L" if self.channels == 1 else "RGB")
        pixels = np.atleast_3d(np.asarray(image.resize((self.width, self.height), Image.Resampling.BICUBIC)))
        return np.broadcast_to(pixels, (self.height, self.width, self.channels)).ravel(self.order)


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as file:
            yield file
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}); mend it or remove it") from error


def _as_seen(path: Path, side: int) -> Image.Image:
    """Upright, and laid on white unless it is white ink. A JPEG is decoded no larger than needed."""
    with opened_image(path) as file:
        file.draft(None, (side, side))
        image = ImageOps.exif_transpose(file)
    if image.mode == "F":
        raise InputError(f"{path} has floating-point pixels, with no fixed white; save such images in an npz file")
    if image.mode.startswith("I"):
        # 16 bits, of which a scanner may use only the low ones.
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        pixels = np.asarray(image)
        is_white_ink = (pixels[pixels[..., 3] > 0] >= WHITE - 15)[:, :3].all()
        return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_white_ink else "white"), image)
    return image


def border(images: NDArray[Any]) -> NDArray[np.float64]:
    """The mean of each image's outermost pixels."""
    edges = [images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]]
    return np.concatenate(edges, axis=1).mean(axis=(1, 2), dtype=np.float64)
