"""From rows of text to columns: the careful way, which names what is wrong."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bp_torch.data import cells
from bp_torch.data.phrases import counted
from bp_torch.data.readers.layout import Layout, Row
from bp_torch.data.readers.request import Request
from bp_torch.data.table import Column, Part, text_column
from bp_torch.errors import InputError

TOTAL = re.compile(r"\b(?:(?:grand )?totals?|sum|summe|gesamt|average|mean)\b:?", re.IGNORECASE)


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


def without_total(rows: list[Row], request: Request, notes: list[str]) -> list[Row]:
    """The last rows of a table, less those that sum up the others."""
    for _ in range(3):
        if not rows or not TOTAL.fullmatch(word := rows[-1].filled[0]) or cells.key(word) in request.values:
            break
        j = rows[-1].cells.index(word)
        if j == len(rows[-1].cells) - 1 or any(row.cells[j : j + 1] == [word] for row in rows[:-1]):
            break
        notes.append(f"Skipped as a total: {rows[-1]}.")
        rows = rows[:-1]
    return rows


def _numbers_if_plain(texts: Sequence[str], decimal: str | None) -> Column:
    known = pa.array([None if text in cells.MISSING_NUMBER else text for text in texts], pa.string())
    if decimal == ",":
        known = pc.replace_substring(pc.replace_substring(known, ".", "not plain"), ",", ".")
    try:
        return known.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return text_column(texts)
