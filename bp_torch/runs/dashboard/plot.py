"""Scatter plots and line charts."""

import colorsys
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from bp_torch.runs.dashboard.canvas import GAP, HEIGHT, INK, LINE, WHITE, WIDTH, Canvas, Colour, enlarged, text_width

_HUGE = 1e300  # so that the difference of any two numbers is finite


class Key(NamedTuple):
    label: str
    colour: Colour
    is_hollow: bool = False


class Plot:
    """The area between the corners `low` and `high`. An axis may hold logarithms, and is marked in plain numbers.

    It is drawn `smoothing` times as large as its `size`, and then shrunk.
    """

    def __init__(
        self,
        low: NDArray[Any],
        high: NDArray[Any],
        ground: NDArray[np.uint8] | None = None,
        are_logarithms: tuple[bool, bool] = (False, False),
        size: tuple[int, int] = (WIDTH, HEIGHT),
        smoothing: int = 1,
    ) -> None:
        self._low, self._high, self._are_logarithms, self._size, self._zoom = low, high, are_logarithms, size, smoothing
        drawn = smoothing * size[0], smoothing * size[1]
        self._area = Image.new("RGB", drawn, WHITE) if ground is None else enlarged(ground, *drawn)
        self._pen = ImageDraw.Draw(self._area)

    def line(self, points: ArrayLike, ink: Colour, width: int = 3) -> None:
        self._pen.line(self._pixels(points).ravel().tolist(), ink, self._zoom * width)

    def dots(self, points: ArrayLike, inks: Sequence[Colour], are_hollow: bool = False, radius: int = 2) -> None:
        for (x, y), ink in zip(self._pixels(points).tolist(), inks, strict=True):
            _dot(self._pen, x, y, ink, are_hollow, radius, self._zoom)

    def picture(
        self, title: str, names: Sequence[str], key: Sequence[Key] = (), marks: Mapping[float, str] | None = None
    ) -> Image.Image:
        """`names` are those of the axes. `marks` take the place of the round numbers along the first."""
        (width, height), area = self._size, self._area.reduce(self._zoom)
        across, up = map(_ticks, self._low, self._high, self._size, self._are_logarithms, (True, False))
        if marks is not None:
            across = _spaced({self._pixels([x, 0])[0] / self._zoom: label for x, label in marks.items()})
        left = LINE + 2 * GAP + max(map(text_width, up.values()), default=0)
        places = list(_flowed([text_width(each.label) + LINE + GAP for each in key], left + width + LINE))
        top_of_key = height + 2 * LINE + 2
        canvas = Canvas(left + width + LINE, top_of_key + (places[-1][1] + LINE if key else 0), title)
        for place, label in across.items():
            ImageDraw.Draw(area).line([(place, height - GAP), (place, height)], INK, 2)
            canvas.write(label, left + place, height + 2, (0.5, 0))
        for place, label in up.items():
            ImageDraw.Draw(area).line([(0, height - place), (GAP, height - place)], INK, 2)
            canvas.write(label, left - GAP, height - place, (1, 0.5))
        canvas.frame(area, left, 0)
        canvas.write(names[0], left + width / 2, height + LINE, (0.5, 0))
        canvas.write(names[1], 2, height / 2, (0, 0.5), upward=True)
        for (x, y), (label, ink, is_hollow) in zip(places, key, strict=True):
            _dot(ImageDraw.Draw(canvas.image), x + 2 * GAP, canvas.top + top_of_key + y + LINE // 2, ink, is_hollow, 4)
            canvas.write(label, x + LINE + 3, top_of_key + y)
        return canvas.image

    def _pixels(self, points: ArrayLike) -> NDArray[Any]:
        shares = (np.clip(points, self._low, self._high) - self._low) / (self._high - self._low)
        return np.rint(np.abs(shares - [0, 1]) * self._area.size)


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


def _ticks(low: float, high: float, length: int, are_logarithms: bool, lie_across: bool) -> dict[float, str]:
    """The finest round numbers whose labels have room, by their distance from `low` in pixels."""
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


def _spaced(ticks: Mapping[float, str]) -> dict[float, str]:
    """Those whose labels will not run into each other."""
    kept, end = {}, -math.inf
    for place, label in sorted(ticks.items()):
        if place - text_width(label) / 2 > end:
            kept[place], end = label, place + text_width(label) / 2 + GAP
    return kept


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


def _dot(
    pen: ImageDraw.ImageDraw, x: float, y: float, ink: Colour, is_hollow: bool, radius: int, zoom: int = 1
) -> None:
    radius = zoom * (radius + is_hollow)
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), WHITE if is_hollow else ink, ink, 2 * zoom)
