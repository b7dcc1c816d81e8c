"""A picture to write on. Matplotlib would take longer to import and draw than most runs take to train."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

WHITE, INK, GREY = (255, 255, 255), (32, 32, 32), (190, 190, 190)
BLUE, RED = (33, 102, 172), (190, 36, 43)
WIDTH, HEIGHT = 280, 160  # pixels, of a chart without its labels. TensorBoard's cards have room for 310 by 210
LINE = 18  # pixels from one line of text to the next
GAP = 6
_FONT_SIZE = 14


class Canvas:
    """Its title takes the first lines, down to `top`. Coordinates are from there."""

    def __init__(self, width: int, height: int, title: str) -> None:
        lines = title.split("\n")
        self.top = LINE * len(lines) + 2 * GAP
        width = max(width, *(text_width(line) + 2 * GAP for line in lines))
        self.image = Image.new("RGB", (width, self.top + height), WHITE)
        for i, line in enumerate(lines):
            self.write(line, GAP, GAP + LINE * i - self.top)

    def paste(self, picture: Image.Image, x: int, y: int) -> None:
        self.image.paste(picture, (x, self.top + y))

    def frame(self, picture: Image.Image, x: int, y: int) -> None:
        self.paste(picture, x, y)
        box = x - 2, self.top + y - 2, x + picture.width + 1, self.top + y + picture.height + 1
        ImageDraw.Draw(self.image).rectangle(box, outline=GREY, width=2)

    def write(
        self, words: str, x: float, y: float, at: tuple[float, float] = (0, 0), ink: Colour = INK, upward: bool = False
    ) -> None:
        """`at` is the point of the text's box that goes at (x, y), from (0, 0) at the top left to (1, 1)."""
        mask = _mask(words).transpose(Image.Transpose.ROTATE_90) if upward else _mask(words)
        self.image.paste(ink, (round(x - at[0] * mask.width), round(self.top + y - at[1] * mask.height)), mask)


def text_width(words: str) -> int:
    return _mask(words).width


def can_write(words: str) -> bool:
    """Whether the font has their script."""
    return words.isascii() or all(_mask(letter) != _mask("\U0010ffff") for letter in words)


def faded(colours: NDArray[Any], strengths: NDArray[Any]) -> NDArray[np.uint8]:
    return np.rint(255 + (colours - 255.0) * strengths[..., None]).astype(np.uint8)


def enlarged(colours: NDArray[np.uint8], width: int, height: int) -> Image.Image:
    return Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST)


@lru_cache(4096)
def _mask(words: str) -> Image.Image:
    mask = Image.new("L", (int(_font().getlength(words)) + 1, LINE))
    ImageDraw.Draw(mask).text((0, 0), words, 255, _font())
    return mask


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has accents, Greek and Cyrillic. Pillow's own has none.

    It is bold because TensorBoard shrinks a picture by dropping pixels, and a thin minus sign would go with them.
    """
    package = find_spec("matplotlib")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'matplotlib'")
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans-Bold.ttf", _FONT_SIZE)
