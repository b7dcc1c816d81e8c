"""Columns as numbers, with any cell that is not one named by its row and column."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from bp_torch.data import cells
from bp_torch.data.phrases import quoted
from bp_torch.data.table import Part, Table, Values, as_numpy

LARGEST = 1e150  # its square still fits in float64


def matrix(table: Table, part: Part, columns: Values, units: Mapping[int, str]) -> Values:
    """These columns of a part, with NaN where a value is missing. It may be a view."""
    is_apart = np.isin(columns, [*part.apart, *units])
    slots = part.slots(columns[~is_apart])
    is_run = len(slots) > 0 and (np.diff(slots) == 1).all()
    together = part.matrix[:, slots[0] : slots[-1] + 1] if is_run else part.matrix[:, slots]
    if not is_apart.any():
        return together
    values = np.empty((len(part), len(columns)), order="F")
    values[:, ~is_apart] = together
    for place in np.flatnonzero(is_apart):
        j = int(columns[place])
        values[:, place] = _column(table, part, j, units.get(j, ""), may_be_ignored=not table.is_for_model)
    return values


def quantities(table: Table, j: int, unit: str) -> Values:
    """All of a column of labels or weights, in float64."""
    parts = []
    for part in table.parts:
        parts.append(_column(table, part, j, unit, may_be_ignored=False).astype(np.float64))
        require_in_range(table, part, [j], parts[-1][:, None])
    return np.concatenate(parts)


def require_in_range(table: Table, part: Part, columns: Any, values: Values, is_wrong: Values | None = None) -> None:
    is_wrong = abs(values) > np.float64(LARGEST) if is_wrong is None else is_wrong
    if is_wrong.any():
        i, place = np.argwhere(is_wrong)[0]
        what = f"{values[i, place]:g} is too large to compute with; mend it, or empty the cell"
        raise table.mistake(part.rows[i], columns[place], what)


def _column(table: Table, part: Part, j: int, unit: str, may_be_ignored: bool) -> Values:
    values = part.column(j)
    if unit != "%":  # 45 could be 45% or 4500%
        if isinstance(values, np.ndarray):
            return values
        if table.decimals.get(j) == ".":
            with suppress(pa.ArrowInvalid):
                return as_numpy(values.dictionary.cast(pa.float64()))[as_numpy(values.indices)]
    codes, texts = part.words(j)
    decimal = table.decimals.get(j) or cells.decimal_mark(texts)
    numbers, mistakes = np.full(len(texts), np.nan), {}
    options = f"give --ignore {table.option(j)} or --categorical {table.option(j)}"
    remedy = f"mend it, or {options if may_be_ignored else 'empty the cell'}"
    for code, text in enumerate(texts):
        found = cells.amount(text)
        if found is None and cells.is_missing_number(text):
            continue
        if found is None or found.unit not in ("", unit):
            mistakes[code] = f"{quoted(text)} is not a number{f' in {unit}' * bool(unit)}; {remedy}"
        elif unit == "%" and not found.unit and found.value(decimal):
            mistakes[code] = f"{quoted(text)} has no % sign, unlike the training rows; add it"
        elif decimal is None and "," in text and cells.is_ambiguous(text):
            mistakes[code] = cells.ambiguity(text)
        else:
            numbers[code] = found.value(decimal)
    if len(wrong := np.flatnonzero(np.isin(codes, list(mistakes)))):
        raise table.mistake(part.rows[wrong[0]], j, mistakes[codes[wrong[0]]])
    return numbers[codes]
