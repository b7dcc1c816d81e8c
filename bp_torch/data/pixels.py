"""Telling pixels from other numbers. They share one scale, or the rarely lit ones would be blown up into noise."""

import math
import re
from dataclasses import replace

import numpy as np

from bp_torch.data.table import Table, Values
from bp_torch.images import WHITE, ImageFormat, border

_NAME = re.compile(r"(?:pixel|pix|px)[ _.]?\d+(?:_\d+)?|\d+x\d+", re.IGNORECASE)
_LEAST_SIDE = 8


def find(table: Table, columns: Values, sample: Values) -> tuple[Values, ImageFormat | None]:
    """Which of these columns of numbers are pixels, and how they lie, if that can be told."""
    if (shape := table.image) is not None:
        # An array of three axes may also be a few sensors over time, each on a scale of its own.
        is_image = table.are_files or sample.dtype.kind == "u" or len(columns) != shape.size
        is_image = is_image or (
            min(shape.height, shape.width) > 3 and (_is_in_range(sample) or _is_smooth(shape, sample))
        )
        return np.full(len(columns), is_image), shape if is_image else None
    is_named = np.array([_NAME.fullmatch(table.names[j]) is not None for j in columns], bool)
    is_named &= is_named.sum() >= 16
    count = int(is_named.sum()) or len(columns)
    side = math.isqrt(count)
    image = ImageFormat(side, side, order=table.order) if side * side == count else None
    if image and side >= _LEAST_SIDE and not is_named.any() and _is_in_range(sample) and _is_smooth(image, sample):
        return np.ones(len(columns), bool), image
    return is_named, image if is_named.any() else None


def with_tones(table: Table, image: ImageFormat, sample: Values, low: float, high: float) -> ImageFormat:
    """What an image file's black and white must become, to be like the training rows."""
    if table.are_files or sample.shape[1] != image.size or low == high:
        return image
    black = low if low < -high / 8 else 0.0
    white = 1.0 if 0.5 < high < 1.5 else WHITE if WHITE / 2 < high < WHITE else high
    borders = border(image.as_images(sample))
    is_dark = borders < black + (white - black) / 2
    is_black = np.median(borders) < black + (white - black) / 4
    return replace(image, black=black, white=white, on_black=bool(is_black and is_dark.mean() > 0.99))


def _is_in_range(sample: Values) -> bool:
    """Bytes, or values scaled to about 1."""
    low, high = float(sample.min()), float(sample.max())
    return max(-low, high) < 3 or (low >= 0 and high <= WHITE and bool((sample == np.rint(sample)).all()))


@np.errstate(all="ignore")
def _is_smooth(image: ImageFormat, sample: Values) -> bool:
    """Whether each value is like its neighbours, both across and down."""
    values = sample[:500].astype(np.float64)
    centred = image.as_images(values - values.mean(0))
    variance = (centred * centred).mean()
    across, down = (centred[:, :, 1:] * centred[:, :, :-1]).mean(), (centred[:, 1:] * centred[:, :-1]).mean()
    return bool(min(across, down) > 0.25 * variance)
