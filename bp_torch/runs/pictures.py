"""The first layer's units as pictures, and as PNG."""

import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from bp_torch.images import WHITE, ImageFormat

_MAX_UNITS = 400
_SIDE = 600  # pixels, roughly, that a small picture is enlarged to


def hidden_units(weights: Tensor, image: ImageFormat) -> Image.Image:
    """A tile for each unit: its weights laid out as the image.

    Zero is mid-grey, and a unit's largest weight is white if positive or black if negative.
    """
    units = weights.detach()[:_MAX_UNITS].cpu().numpy()
    largest = np.abs(units).max(axis=1, keepdims=True)
    tones = image.as_images(np.rint((units / np.where(largest > 0, largest, 1) + 1) / 2 * WHITE).astype(np.uint8))
    sheet = np.stack([_tiled(tones[..., channel]) for channel in range(image.channels)], axis=-1)
    zoom = max(1, _SIDE // max(sheet.shape))
    sheet = sheet.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return Image.fromarray(sheet if image.channels > 1 else sheet[..., 0])


def png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format="PNG")
    return buffer.getvalue()


def _tiled(tiles: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A near-square sheet, filled row by row, with a white line around each tile."""
    count, height, width = tiles.shape
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    framed = np.pad(tiles, ((0, rows * columns - count), (0, 1), (0, 1)), constant_values=WHITE)
    sheet = framed.reshape(rows, columns, height + 1, width + 1).transpose(0, 2, 1, 3)
    return np.pad(sheet.reshape(rows * (height + 1), -1), ((1, 0), (1, 0)), constant_values=WHITE)
