"""An image file as a row of pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from bp_torch.errors import InputError
from bp_torch.images import WHITE, ImageFormat


def row_of(path: Path, form: ImageFormat) -> NDArray[Any]:
    """An image file, brought to this size and colour, from 0 to 255."""
    image = _as_seen(path, 4 * max(form.width, form.height))
    if image.mode != "F":
        image = image.convert("L" if form.channels == 1 else "RGB")
    pixels = np.atleast_3d(np.asarray(image.resize((form.width, form.height), Image.Resampling.BICUBIC)))
    return np.broadcast_to(pixels, (form.height, form.width, form.channels)).ravel(form.order)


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
