"""The table among the rows of a text file or a sheet: where it starts and ends, and what its columns hold."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from bp_torch.data import cells
from bp_torch.data.phrases import counted, listed
from bp_torch.data.readers.header import Row, Sample
from bp_torch.data.readers.request import Request
from bp_torch.data.table import Column, Part, Table, as_numpy, require_width, text_column
from bp_torch.errors import InputError

_TOTAL = re.compile(r"(?:(?:grand |sub)?totals?|sum|summe|gesamt\w*)(?: \(.*\))?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(?:average|mean|median|sd|std|min|max|count):?", re.IGNORECASE)  # also possible categories


class Layout:
    """Judged by the first rows that are not empty, with their cells stripped. `notes` grows as the rest is read."""

    def __init__(self, source: str, rows: Sequence[Row], request: Request, notes: list[str]) -> None:
        if not rows:
            raise InputError(f"{source} is empty; expected a row for each example")
        require_width(source, max(len(row.cells) for row in rows))
        self.source, self.request, self.notes = source, request, notes
        sample = Sample(source, rows, request)
        self.header = sample.header()
        data = sample.below(self.header)
        self.start = data[0].number
        self._above = [row for row in rows if row.number < self.start]
        if skipped := [row for row in self._above if row is not self.header]:
            notes.append(f"Skipped above the data: {listed(map(str, skipped), 3)}.")
        self.names = [""] * sample.width if self.header is None else _names(self.header, data, sample.width)
        self.form = f"names in row {self.header.number}" if self.header else "no header"

        columns = range(len(self.names))
        numbers = {j: _texts(data, j) - cells.MISSING_NUMBER for j in columns if j in sample.numeric}
        marks = {j: cells.decimal_mark(texts) for j, texts in numbers.items()}
        shown = request.decimal or cells.commonest(filter(None, marks.values()))
        if shown is None:
            self._require_no_thousands_points(data, numbers)
        self.decimal = shown or request.usual_decimal  # of the file as a whole
        self.decimals = {j: mark for j in columns if (mark := request.decimal or marks.get(j) or self.decimal)}
        # The columns that so far hold nothing but ordinary numbers.
        self.plain = {j for j in numbers if self.decimals.get(j) == self.decimal and self._are_plain(numbers[j])}

    def table(self, parts: Iterable[Part], form: str, size: float = 0) -> Table:
        parts = self._noting_empty_rows(parts)
        return Table(self.source, self.names, parts, form, self.notes, decimals=self.decimals, size=size)

    def part(self, rows: Sequence[Row], compact: bool = False) -> Part:
        """From rows of text to columns: the careful way, which names what is wrong."""
        least = width = len(self.names)
        if self.header:  # separators after the last named column may come and go
            least = max((j + 1 for j, name in enumerate(self.names) if name or j in self.plain), default=width)
        for row in rows:
            if len(row.cells) < least or any(row.cells[width:]):
                model = f"the header has {least}" if self.header else f"most rows have {width}"
                raise InputError(
                    f"{self.source}: {row} has {counted(len(row.cells), 'cell')}, but {model}; "
                    "mend the row, or name the separator with --separator"
                )
        padded = (row.cells if len(row.cells) == width else [*row.cells, *[""] * width][:width] for row in rows)
        columns = [
            self._numbers_if_plain(texts) if j in self.plain else text_column(texts)
            for j, texts in enumerate(zip(*padded, strict=True) if rows else [()] * width)
        ]
        return Part.of_columns(columns, np.array([row.number for row in rows], np.int64), compact)

    def without_footer(self, rows: list[Row]) -> list[Row]:
        """The last rows of a table, less up to eight that sum up the others or comment on them."""
        end = len(rows)
        while end > max(0, len(rows) - 8) and self._is_footer(rows[end - 1], rows[max(0, end - 200) : end - 1]):
            end -= 1
        if end < len(rows):
            self.notes.append(f"Skipped below the data: {listed(map(str, rows[end:]), 3)}.")
        return rows[:end]

    def _is_footer(self, row: Row, above: list[Row]) -> bool:
        if len(row.cells) < len(self.names) and row.is_comment:
            return True
        word, *rest = row.filled
        column = _texts(above, j := row.cells.index(word))
        if not cells.is_word(word) or word in column or cells.key(word) in self.request.values:
            return False
        if not rest:
            return len(self.names) > 1 and (":" in word or not any(map(str.isalnum, word)))
        is_category = 2 * len(column) <= len(above) + 1 and j not in self.plain and all(row.cells)
        is_summary = _TOTAL.fullmatch(word) or (_STATISTIC.fullmatch(word) and not is_category)
        return bool(is_summary) and not any(map(cells.is_word, rest))

    def _noting_empty_rows(self, parts: Iterable[Part]) -> Iterator[Part]:
        """An empty row among the data gets no answer, so those after it move up."""
        expected, count, first = self._above[-1].number + 1 if self._above else 1, 0, None
        for part in filter(len, parts):
            if lacking := int(part.rows[-1]) + 1 - expected - len(part):
                count += lacking
                first = first or next(row for row, seen in enumerate(part.rows, expected) if row != seen)
            expected = int(part.rows[-1]) + 1
            yield part
        if count:
            self.notes.append(f"Passed over: {counted(count, 'empty row')} among the data (the first is row {first}).")

    def _require_no_thousands_points(self, data: Sequence[Row], numbers: dict[int, set[str]]) -> None:
        """With nothing to show the decimal mark, 1.011 is in doubt beside 974, or for a model that learnt commas."""
        usual = self.request.usual_decimal
        for j, texts in numbers.items():
            doubtful = {text for text in texts if "." in text and cells.is_ambiguous(text)}
            has_hundreds = any(len(text) == 3 and text.isdigit() for text in texts)
            if doubtful and (usual == "," or (has_hundreds and usual is None)):
                row = next(row for row in data if doubtful.intersection(row.cells[j : j + 1]))
                raise InputError(f"{self.source}, row {row.number}: {cells.ambiguity(row.cells[j])}")

    def _are_plain(self, texts: set[str]) -> bool:
        """Whether they lose nothing as numbers. A few labels such as 1.1 and 1.10 would."""
        foreign = "." if self.decimal == "," else ","
        if not all(foreign not in text and cells.is_plain(text) for text in texts):
            return False
        return len(texts) > 12 or len({cells.key(text, self.decimal) for text in texts}) == len(texts)

    def _numbers_if_plain(self, texts: Sequence[str]) -> Column:
        known = [None if text in cells.MISSING_NUMBER else text for text in texts]
        if self.decimal == ",":
            known = [text and text.replace(".", "not plain").replace(",", ".") for text in known]
        try:
            return as_numpy(pa.array(known, pa.string()).cast(pa.float64()))
        except pa.ArrowInvalid:
            return text_column(texts)


def may_end_with_footer(tail: str) -> bool:
    return any(_TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word) for word in re.findall(r"[^\W\d]+", tail))


def _texts(rows: Sequence[Row], j: int) -> set[str]:
    return {row.cells[j] for row in rows if j < len(row.cells)}


def _names(header: Row, data: Sequence[Row], width: int) -> list[str]:
    names = [cells.tidy(cell) for cell in header.cells]
    if names[0].startswith("# ") or (names[0] == "#" and len(names) > width):  # as NumPy writes a header
        names = [*filter(None, [names[0][1:].strip()]), *names[1:]]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and any(row.cells[width - 1 :] not in ([], [""]) for row in data):
        # R names its rows and leaves their column out of the header.
        firsts = {text for text in _texts(data, 0) if text.isdigit() or not cells.amount(text)}
        is_counting = len(data) > 1 and [row.cells[0] for row in data] == [str(i + 1) for i in range(len(data))]
        are_row_names = len(firsts) == len(data) and (len(data) >= 10 or is_counting) and not cells.is_id_name(names[0])
        return ["", *names] if are_row_names else names
    return names + [""] * (len(names) == width - 1)
