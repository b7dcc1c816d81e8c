"""Columns as numbers, with any cell that is not one named by its row and column."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from bp_torch.data import cells
from bp_torch.data.phrases import quoted
from bp_torch.data.table import Part, Table, Values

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
        values[:, place] = column(table, part, j, units.get(j, ""))
    return values


def column(table: Table, part: Part, j: int, unit: str) -> Values:
    values = part.column(j)
    if unit != "%":  # 45 could be 45% or 4500%
        if isinstance(values, np.ndarray):
            return values
        if table.decimals.get(j) == ".":
            try:
                return np.asarray(values.dictionary.cast(pa.float64()).to_numpy()[values.indices.to_numpy()])
            except pa.ArrowInvalid:
                pass
    codes, texts = part.words(j)
    decimal = table.decimals.get(j) or cells.decimal_mark(texts)
    numbers = np.full(len(texts), np.nan)
    for code, text in enumerate(texts):
        found, mistake = cells.amount(text), ""
        if found is None and cells.is_missing_number(text):
            continue
        if found is None or found.unit not in ("", unit):
            mistake = f"{quoted(text)} is not a number{f' in {unit}' * bool(unit)}; {table.remedy(j)}"
        elif unit == "%" and not found.unit and found.value(decimal):
            mistake = f"{quoted(text)} has no % sign, unlike the training rows; add it"
        elif decimal is None and found.is_ambiguous and "," in text:
            mistake = cells.ambiguity(text)
        else:
            numbers[code] = found.value(decimal)
        # A slice of a longer column keeps texts that none of its own rows have.
        if mistake and (codes == code).any():
            raise table.mistake(part, int((codes == code).argmax()), j, mistake)
    return np.asarray(numbers[codes])


def require_in_range(table: Table, part: Part, columns: Values, values: Values, is_wrong: Values) -> None:
    if is_wrong.any():
        i, place = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
        what = f"{values[i, place]:g} is too large to compute with; mend it, or empty the cell"
        raise table.mistake(part, int(i), int(columns[place]), what)
