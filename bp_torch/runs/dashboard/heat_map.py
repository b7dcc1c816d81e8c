"""Heat maps, from blue at −1, through white, to red at 1."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bp_torch.runs.dashboard.canvas import (
    BLUE,
    GAP,
    HEIGHT,
    INK,
    LINE,
    RED,
    WHITE,
    WIDTH,
    Canvas,
    enlarged,
    faded,
    text_width,
)


class Axis(NamedTuple):
    title: str
    labels: Sequence[str]  # empty for a column that goes without


def with_scale(title: str, matrix: NDArray[Any], rows: Axis, columns: Axis) -> Image.Image:
    """One scale for all, centred at zero."""
    largest = float(np.abs(matrix).max())
    cell = WIDTH // matrix.shape[1], max(LINE, min(2 * LINE, HEIGHT // len(matrix)))
    canvas, left, end = _grid(title, matrix / (largest or 1), rows, columns, cell, room_below=2 * LINE)
    width = cell[0] * matrix.shape[1]
    canvas.frame(enlarged(_shades(np.linspace(-1, 1, 41)[None]), width, LINE - GAP), left, end + GAP)
    for place, number in ((0, -largest), (0.5, 0), (1, largest)):
        canvas.write(f"{number:.3g}", left + place * width, end + LINE + 2, (place, 0))
    return canvas.image


def with_counts(title: str, levels: NDArray[Any], counts: NDArray[Any], rows: Axis, columns: Axis) -> Image.Image:
    height = max(LINE, HEIGHT // len(levels))
    width = max(WIDTH // len(levels), text_width(str(counts.max())) + GAP)
    canvas, left, _ = _grid(title, levels, rows, columns, (width, height))
    for i, j in np.argwhere(counts):
        ink = WHITE if abs(levels[i, j]) > 0.6 else INK
        canvas.write(str(counts[i, j]), left + (j + 0.5) * width, (i + 0.5) * height, (0.5, 0.5), ink)
    return canvas.image


def _grid(
    title: str, levels: NDArray[Any], rows: Axis, columns: Axis, cell: tuple[int, int], room_below: int = 0
) -> tuple[Canvas, int, int]:
    """With where its cells begin on the left, and where its labels end below."""
    (width, height), widest = cell, max(map(text_width, columns.labels))
    left = LINE * bool(rows.title) + max(map(text_width, rows.labels)) + 2 * GAP
    right, bottom = left + width * levels.shape[1], height * len(levels)
    is_upward = all(columns.labels) and widest > width - 2
    end = bottom + GAP + (widest + GAP if is_upward else LINE) + LINE
    canvas = Canvas(right + 2 * GAP, end + GAP + room_below, title)
    canvas.frame(enlarged(_shades(levels), right - left, bottom), left, 0)
    canvas.write(rows.title, 2, bottom / 2, (0, 0.5), upward=True)
    canvas.write(columns.title, (left + right) / 2, end, (0.5, 1))
    for i, label in enumerate(rows.labels):
        canvas.write(label, left - GAP, (i + 0.5) * height, (1, 0.5))
    for j, label in enumerate(columns.labels):
        canvas.write(label, left + (j + 0.5) * width, bottom + GAP, (0.5, 0), upward=is_upward)
    return canvas, left, end


def _shades(levels: NDArray[Any]) -> NDArray[np.uint8]:
    return faded(np.where(levels[..., None] < 0, BLUE, RED), np.abs(levels))
