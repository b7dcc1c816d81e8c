"""Scatter plots and line charts."""

import colorsys
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from bp_torch.runs.dashboard.canvas import GAP, HEIGHT, INK, LINE, WHITE, WIDTH, Canvas, Colour, enlarged, text_width

_DOT = 2  # radius
_HUGE = 1e300  # so that the difference of any two numbers is finite


class Key(NamedTuple):
    label: str
    colour: Colour
    is_hollow: bool = False


class Plot:
    """The area between the corners `low` and `high`. An axis may hold logarithms, and is marked in plain numbers."""

    def __init__(
        self,
        low: NDArray[Any],
        high: NDArray[Any],
        ground: NDArray[np.uint8] | None = None,
        are_logarithms: tuple[bool, bool] = (False, False),
    ) -> None:
        self._low, self._high, self._are_logarithms = low, high, are_logarithms
        self._area = Image.new("RGB", (WIDTH, HEIGHT), WHITE) if ground is None else enlarged(ground, WIDTH, HEIGHT)
        self._pen = ImageDraw.Draw(self._area)

    def line(self, points: NDArray[Any], ink: Colour) -> None:
        self._pen.line(self._pixels(points).ravel().tolist(), ink, 3)
        self.dots(points[-1:], [ink])

    def rule(self, y: float) -> None:
        height = self._pixels(np.array([0, y]))[1]
        self._pen.line([(0, height), (WIDTH, height)], INK, 2)

    def dots(self, points: NDArray[Any], inks: Sequence[Colour], are_hollow: bool = False) -> None:
        for (x, y), ink in zip(self._pixels(points).tolist(), inks, strict=True):
            _dot(self._pen, x, y, ink, are_hollow)

    def picture(self, title: str, names: Sequence[str], key: Sequence[Key] = ()) -> Image.Image:
        """`names` are those of the axes."""
        across, up = map(_ticks, self._low, self._high, self._are_logarithms, (True, False))
        left = LINE + 2 * GAP + max(map(text_width, up.values()), default=0)
        places = list(_flowed([text_width(each.label) + LINE + GAP for each in key], left + WIDTH + LINE))
        top_of_key = HEIGHT + 2 * LINE + 2
        canvas = Canvas(left + WIDTH + LINE, top_of_key + (places[-1][1] + LINE if key else 0), title)
        for place, label in across.items():
            self._pen.line([(place, HEIGHT - GAP), (place, HEIGHT)], INK, 2)
            canvas.write(label, left + place, HEIGHT + 2, (0.5, 0))
        for place, label in up.items():
            self._pen.line([(0, HEIGHT - place), (GAP, HEIGHT - place)], INK, 2)
            canvas.write(label, left - GAP, HEIGHT - place, (1, 0.5))
        canvas.frame(self._area, left, 0)
        canvas.write(names[0], left + WIDTH / 2, HEIGHT + LINE, (0.5, 0))
        canvas.write(names[1], 2, HEIGHT / 2, (0, 0.5), upward=True)
        for (x, y), (label, ink, is_hollow) in zip(places, key, strict=True):
            _dot(ImageDraw.Draw(canvas.image), x + 2 * GAP, canvas.top + top_of_key + y + LINE // 2, ink, is_hollow, 4)
            canvas.write(label, x + LINE + 3, top_of_key + y)
        return canvas.image

    def _pixels(self, points: NDArray[Any]) -> NDArray[Any]:
        shares = (points.clip(self._low, self._high) - self._low) / (self._high - self._low)
        return np.rint(np.abs(shares - [0, 1]) * [WIDTH, HEIGHT])


def corners(points: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of a box around finite points, with room to spare. It has an area even if they have none, or there are none."""
    points = points.astype(np.float64).clip(-_HUGE, _HUGE) if len(points) else np.zeros((1, 2))
    low, high = points.min(0), points.max(0)
    least = np.maximum(1e-9 * abs(high), 1 / _HUGE)
    room = np.where(high > low, np.maximum((high - low) / 16, least), 1 + least)
    return low - room, high + room


def colour(k: int) -> Colour:
    """Blue, then orange, then each far from those before."""
    hue, brightness = (0.58 + 0.5 * (k % 2) + 0.809 * (k // 2)) % 1, 0.85 - 0.25 * (k // 2 % 2)
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.9, brightness)
    return round(255 * red), round(255 * green), round(255 * blue)


def _ticks(low: float, high: float, are_logarithms: bool, lie_across: bool) -> dict[float, str]:
    """The finest round numbers whose labels have room, by their distance from `low` in pixels."""
    length = WIDTH if lie_across else HEIGHT
    for numbers in _powers(low, high) if are_logarithms else _multiples(low, high):
        if are_logarithms and lie_across:  # steps
            numbers = [x for x in numbers if x >= 1 and x % 1 == 0]
        positions = np.log10(numbers) if are_logarithms else np.array(numbers)
        places = length * ((positions - low) / (high - low))
        ticks = {place: _spelt(x) for place, x in zip(places.tolist(), numbers, strict=True) if 0 <= place <= length}
        room = LINE + (max(map(text_width, ticks.values()), default=0) if lie_across else GAP)
        if len(ticks) < 2 or np.diff(list(ticks)).min() >= room:
            break
    return ticks


def _multiples(low: float, high: float) -> Iterator[list[float]]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 8))
    for step in (unit * times for times in (1, 2, 5, 10, 20, 50)):
        yield [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _powers(low: float, high: float) -> Iterator[list[float]]:
    if high - low < 0.7:  # too narrow to hold two of 1, 2, 5
        yield from _multiples(10**low, 10**high)
    decades = range(math.floor(low), math.ceil(high) + 1)
    yield [first * 10.0**k for k in decades for first in (1, 2, 5)]
    for apart in (1, 2, 5, 10, 20):
        yield [10.0**k for k in decades if k % apart == 0]


def _spelt(number: float) -> str:
    is_plain = 1e-3 <= abs(number) < 1e6 or not number
    return f"{number:.12g}" if is_plain else np.format_float_scientific(float(f"{number:.12g}"), trim="-", exp_digits=1)


def _flowed(widths: Sequence[int], limit: int) -> Iterator[tuple[int, int]]:
    """Where things go when they are set in lines."""
    x = y = 0
    for width in widths:
        if x and x + width > limit:
            x, y = 0, y + LINE
        yield x, y
        x += width


def _dot(pen: ImageDraw.ImageDraw, x: float, y: float, ink: Colour, is_hollow: bool, radius: int = _DOT) -> None:
    radius += is_hollow
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), WHITE if is_hollow else ink, ink, 2)
