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
    if table.image is not None:
        return np.ones(len(columns), bool), table.image
    is_named = np.array([_NAME.fullmatch(table.names[j]) is not None for j in columns], bool)
    is_named &= is_named.sum() >= 16
    count = int(is_named.sum()) or len(columns)
    side = math.isqrt(count)
    image = ImageFormat(side, side, order=table.order) if side * side == count else None
    if image and side >= _LEAST_SIDE and not is_named.any() and _looks_like_images(image, sample):
        return np.ones(len(columns), bool), image
    return is_named, image if is_named.any() else None


def with_tones(table: Table, image: ImageFormat, sample: Values, low: float, high: float) -> ImageFormat:
    """What an image file's black and white must become, to be like the training rows."""
    if table.are_files or sample.shape[1] != image.size or low == high:
        return image
    black = low if low < -high / 8 else 0.0
    white = 1.0 if 0.5 < high < 1.5 else WHITE if WHITE / 2 < high < WHITE else high
    is_dark = border(image.as_images(sample)) < black + (white - black) / 2
    is_black = np.median(border(image.as_images(sample))) < black + (white - black) / 4
    return replace(image, black=black, white=white, on_black=bool(is_black and is_dark.mean() > 0.99))


@np.errstate(all="ignore")
def _looks_like_images(image: ImageFormat, sample: Values) -> bool:
    """The values lie in a range that pixels have, and each is like its neighbours both across and down."""
    values = sample[:500].astype(np.float64)
    are_bytes = values.min() >= 0 and values.max() <= WHITE and (values == np.rint(values)).all()
    if not (are_bytes or abs(values).max() < 3):
        return False
    centred = image.as_images(values - values.mean(0))
    variance = (centred * centred).mean()
    across, down = (centred[:, :, 1:] * centred[:, :, :-1]).mean(), (centred[:, 1:] * centred[:, :-1]).mean()
    return bool(min(across, down) > 0.25 * variance)
