"""The first layer's units as pictures, and as PNG."""

import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

_MAX_UNITS = 400
_SIDE = 600  # pixels, roughly, that a small picture is enlarged to
_WHITE = 255


def hidden_units(weights: Tensor, image_shape: tuple[int, int]) -> Image.Image:
    """A tile for each unit: its weights laid out as the image, which was unrolled by columns.

    Zero is mid-grey, and a unit's largest weight is white if positive or black if negative.
    """
    height, width = image_shape
    units = weights.detach()[:_MAX_UNITS].cpu().numpy()
    largest = np.abs(units).max(axis=1, keepdims=True)
    greys = np.rint((units / np.where(largest > 0, largest, 1) + 1) / 2 * _WHITE)
    sheet = _tiled(greys.astype(np.uint8).reshape(-1, width, height).transpose(0, 2, 1))
    zoom = max(1, _SIDE // max(sheet.shape))
    return Image.fromarray(sheet.repeat(zoom, axis=0).repeat(zoom, axis=1))


def png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format="PNG")
    return buffer.getvalue()


def _tiled(tiles: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A near-square sheet, filled row by row, with a white line around each tile."""
    count, height, width = tiles.shape
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    framed = np.pad(tiles, ((0, rows * columns - count), (0, 1), (0, 1)), constant_values=_WHITE)
    sheet = framed.reshape(rows, columns, height + 1, width + 1).transpose(0, 2, 1, 3)
    return np.pad(sheet.reshape(rows * (height + 1), -1), ((1, 0), (1, 0)), constant_values=_WHITE)
