"""From rows of text to columns: the careful way, which names what is wrong."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bp_torch.data import cells
from bp_torch.data.phrases import counted, listed
from bp_torch.data.readers.header import Row
from bp_torch.data.readers.layout import Layout
from bp_torch.data.readers.request import Request
from bp_torch.data.table import Column, Part, text_column
from bp_torch.errors import InputError

_TOTAL = re.compile(r"(?:(?:grand |sub)?totals?|sum|summe|gesamt\w*)(?: \(.*\))?:?", re.IGNORECASE)
# These can also be categories.
_STATISTIC = re.compile(r"(?:average|mean|median|sd|std|min|max|count):?", re.IGNORECASE)


def may_end_with_footer(tail: str) -> bool:
    return any(_TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word) for word in re.findall(r"[^\W\d]+", tail))


def part_of_rows(source: str, rows: Sequence[Row], layout: Layout, compact: bool) -> Part:
    width = len(layout.names)
    # Separators after the last named column may come and go.
    least = max((j + 1 for j, name in enumerate(layout.names) if name or j in layout.plain), default=width)
    least = least if layout.header else width
    for row in rows:
        if len(row.cells) < least or any(row.cells[width:]):
            model = f"the header has {least}" if layout.header else f"most rows have {width}"
            raise InputError(
                f"{source}: {row} has {counted(len(row.cells), 'cell')}, but {model}; "
                "mend the row, or name the separator with --separator"
            )
    padded = (row.cells if len(row.cells) == width else [*row.cells, *[""] * width][:width] for row in rows)
    columns = [
        _numbers_if_plain(texts, layout.decimal) if j in layout.plain else text_column(texts)
        for j, texts in enumerate(zip(*padded, strict=True) if rows else [()] * width)
    ]
    return Part.of_columns(columns, np.array([row.number for row in rows], np.int64), compact)


def without_footer(rows: list[Row], layout: Layout, request: Request) -> list[Row]:
    """The last rows of a table, less those that sum up the others or comment on them."""
    count = len(rows)
    while count > max(0, len(rows) - 8) and _is_footer(
        rows[count - 1], rows[max(0, count - 200) : count - 1], layout, request
    ):
        count -= 1
    if count < len(rows):
        layout.notes.append(f"Skipped below the data: {listed(map(str, rows[count:]), 3)}.")
    return rows[:count]


def _is_footer(row: Row, above: list[Row], layout: Layout, request: Request) -> bool:
    if len(row.cells) < len(layout.names) and row.is_comment:
        return True
    word, j = row.filled[0], row.cells.index(row.filled[0])
    column = [cell for other in above for cell in other.cells[j : j + 1]]
    if cells.amount(word) or cells.is_missing_number(word) or word in column or cells.key(word) in request.values:
        return False
    if len(row.filled) == 1:
        return len(layout.names) > 1 and (":" in word or not any(character.isalnum() for character in word))
    if not all(cells.amount(cell) or cells.is_missing_number(cell) for cell in row.filled[1:]):
        return False
    is_category = (
        2 * len(set(column)) <= len(column) + 1 and j not in layout.plain and len(row.filled) == len(row.cells)
    )
    return bool(_TOTAL.fullmatch(word) or (_STATISTIC.fullmatch(word) and not is_category))


def noting_empty_rows(parts: Iterable[Part], layout: Layout) -> Iterator[Part]:
    """An empty row among the data gets no answer, so those after it move up."""
    expected, count, first = layout.above + 1, 0, None
    for part in parts:
        if len(part):
            if lacking := int(part.rows[-1]) + 1 - expected - len(part):
                count += lacking
                first = first or next(row for row, seen in enumerate(part.rows, expected) if row != seen)
            expected = int(part.rows[-1]) + 1
        yield part
    if count:
        layout.notes.append(f"Passed over: {counted(count, 'empty row')} among the data (the first is row {first}).")


def _numbers_if_plain(texts: Sequence[str], decimal: str | None) -> Column:
    known = pa.array([None if text in cells.MISSING_NUMBER else text for text in texts], pa.string())
    if decimal == ",":
        known = pc.replace_substring(pc.replace_substring(known, ".", "not plain"), ",", ".")
    try:
        return known.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return text_column(texts)
