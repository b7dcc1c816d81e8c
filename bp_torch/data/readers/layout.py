"""Finding the table among the first rows of a text file or a sheet: titles, the header, and where the data starts."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from bp_torch.data import cells
from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.readers.request import Request
from bp_torch.data.table import require_width
from bp_torch.errors import InputError

LABEL_NAMES = ("label", "class", "target", "y")
SAMPLE_ROWS = 120
_SAMPLE_VALUES = 10_000
_COMMENT = ("#", "%", "@", "//")


class Row(NamedTuple):
    number: int  # from 1, empty rows included
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def __str__(self) -> str:
        return f"row {self.number} ({quoted(' '.join(self.filled))})"


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: int  # its row, or 0
    start: int  # the first row of data
    plain: frozenset[int]  # the columns that so far hold nothing but ordinary numbers
    decimal: str | None  # of the file as a whole
    decimals: dict[int, str]
    notes: list[str]

    @property
    def form(self) -> str:
        return f"names in row {self.header}" if self.header else "no header"


def first_rows(rows: Iterable[Row], after: int = 0, most: int = SAMPLE_ROWS) -> list[Row]:
    """Enough to judge a table by, counting from row `after`. Of a very wide table, fewer."""
    taken, count, values = [], 0, 0
    for row in rows:
        taken.append(row)
        if row.number > after:
            count, values = count + 1, values + len(row.cells)
            if count == most or (count > 10 and values > _SAMPLE_VALUES):
                break
    return taken


def find_layout(source: str, rows: Sequence[Row], request: Request) -> Layout:
    """`rows` are the first that are not empty, with their cells stripped."""
    if not rows:
        raise InputError(f"{source} is empty; expected a row for each example")
    require_width(source, max(len(row.cells) for row in rows))
    sample = _Sample(source, rows, request)
    header = sample.header()
    below = [row for row in rows if header is None or row.number > header.number]
    if header is None:
        data = below[next((i for i, row in enumerate(below) if not sample.is_title(row)), 0) :]
    else:
        data = below[1:] if len(below) > 2 and sample.is_units(below[0]) else below
    if not data:
        raise InputError(f"{source} has a header and no rows of data; expected a row for each example")
    skipped = [row for row in rows if row.number < data[0].number and row is not header]
    if header is None and skipped and request.header is None:
        _require_no_misfit_header(source, skipped[-1], sample.width)

    names = [""] * sample.width if header is None else _names(header, data, sample.width)
    columns = [[row.cells[j] for row in data if j < len(row.cells)] for j in range(len(names))]
    numbers = {j: set(columns[j]) - cells.MISSING_NUMBER for j in range(len(names)) if j in sample.numeric}
    marks = {j: cells.decimal_mark(texts) for j, texts in numbers.items()}
    votes = Counter(filter(None, marks.values()))
    decimal = request.decimal or max(votes, key=votes.__getitem__, default=None)
    decimals = {j: mark for j in range(len(names)) if (mark := request.decimal or marks.get(j) or decimal)}
    foreign = "." if decimal == "," else ","
    plain = frozenset(
        j
        for j, texts in numbers.items()
        if decimals.get(j) == decimal and all(foreign not in text and cells.is_plain(text) for text in texts)
    )
    notes = [f"Skipped above the data: {listed(map(str, skipped), 3)}."] if skipped else []
    return Layout(names, header.number if header else 0, data[0].number, plain, decimal, decimals, notes)


class _Sample:
    def __init__(self, source: str, rows: Sequence[Row], request: Request) -> None:
        self.source, self.rows, self.request = source, rows, request
        later = rows[len(rows) // 2 :]
        self.width = max(Counter(len(row.cells) for row in later).items(), key=lambda pair: pair[::-1])[0]
        body = [row.cells for row in rows[1:] or rows if len(row.cells) >= self.width]
        self.counts = [Counter(row[j] for row in body) for j in range(self.width)]
        self.used = sum(any(counts) for counts in self.counts)
        self.numeric = {j for j, counts in enumerate(self.counts) if _is_mostly_numbers(counts)}

    def header(self) -> Row | None:
        if self.request.header is not None:
            row = next((row for row in self.rows if row.number == self.request.header), None)
            if row is None and self.request.header != 0:
                raise InputError(
                    f"{self.source} has no names in row {self.request.header}; expected --header 0 for none"
                )
            return row
        if self.request.names and (named := [row for row in self.rows if self._has_known_names(row)]):
            return named[0]
        candidates = []
        for row in self.rows:
            if self._is_full(row) and self._is_names(row):
                candidates.append(row)
                if not self.numeric:
                    break
            elif not self.is_title(row):
                break
        # A row of group names lies above the header, and a row of units below it. Both repeat themselves more.
        return max(candidates, key=lambda row: len(set(row.filled)), default=None)

    def is_title(self, row: Row) -> bool:
        if not self._is_full(row) and row.filled[0].startswith(_COMMENT) and row.filled[0] not in cells.MISSING:
            return True
        if len(row.cells) != self.width and not self._is_full(row):
            return cells.amount(row.filled[0]) is None or len(row.filled) == 1 < self.width
        is_sparse = 2 * len(row.filled) <= self.used
        return (
            is_sparse
            and cells.amount(row.filled[0]) is None
            and not self._is_usual(row, row.cells.index(row.filled[0]))
        )

    def is_units(self, row: Row) -> bool:
        words = self._words_among_numbers(row)
        others = [j for j, cell in enumerate(row.cells[: self.width]) if cell and j not in words]
        return (
            len(words) > 0
            and not any(re.search(r"\d[.,]\d|\d\d|^\d", row.cells[j]) for j in words)
            and not any(cells.amount(row.cells[j]) or (j not in self.numeric and self._recurs(row, j)) for j in others)
        )

    def _is_full(self, row: Row) -> bool:
        return -1 <= len(row.cells) - self.width <= 1 and 2 * len(row.filled) > self.used

    def _recurs(self, row: Row, j: int) -> bool:
        if j >= self.width:
            return False
        is_counted = row is not self.rows[0] or len(self.rows) == 1
        return self.counts[j][row.cells[j]] > is_counted or cells.key(row.cells[j]) in self.request.values

    def _is_usual(self, row: Row, j: int) -> bool:
        return row.cells[j] in cells.MISSING or self._recurs(row, j)

    def _words_among_numbers(self, row: Row) -> list[int]:
        return [
            j
            for j, cell in enumerate(row.cells)
            if j in self.numeric and cells.amount(cell) is None and not cells.is_missing_number(cell)
        ]

    def _has_known_names(self, row: Row) -> bool:
        names = {cells.name_key(cell) for cell in row.filled}
        known = names & self.request.names
        is_enough = 2 * len(known) > min(len(self.request.names), self.used) and len(known) > 0
        # Names that are numbers could be data, unless they are all there and in the first row.
        return is_enough and (any(cells.amount(name) is None for name in known) and not self._is_known_data(row))

    def _is_known_data(self, row: Row) -> bool:
        return all(cells.key(cell) in self.request.values or cells.amount(cell) for cell in row.filled)

    def _is_names(self, row: Row) -> bool:
        numbers = [j for j, cell in enumerate(row.cells) if cells.amount(cell)]
        words = [j for j, cell in enumerate(row.cells) if cell and j not in numbers and not self._is_usual(row, j)]
        misplaced = self._words_among_numbers(row)
        if misplaced and (len(misplaced) >= len(numbers) or not any(re.search(r"\d", row.cells[j]) for j in misplaced)):
            # One word in a row of numbers that mean nothing as names is a slip in the data.
            return 2 * len(misplaced) >= len(numbers) or self._are_numbers_names(row, numbers, words)
        if numbers:
            return self._are_numbers_names(row, numbers, words)
        if self.numeric and len(self.rows) > 1:
            return False  # its numbers are missing
        if self.request.for_model:
            return len(words) == len(row.filled)
        repeating = [j for j, counts in enumerate(self.counts[: len(row.cells)]) if max(counts.values(), default=0) > 1]
        return 2 * len(set(repeating) & set(words)) >= len(repeating)

    def _are_numbers_names(self, row: Row, numbers: list[int], words: list[int]) -> bool:
        """Such as 0,1,2,… from a DataFrame, or years or wavelengths beside the label's name."""
        label_names = {*LABEL_NAMES, cells.name_key(self.request.label or "label")}
        if any(cells.name_key(row.cells[j]) in label_names for j in words):
            return True
        values = [found.value(None) for j in numbers if (found := cells.amount(row.cells[j]))]
        is_count = len(values) > 1 and values[0] in (0, 1) and all(row.cells[j].isdigit() for j in numbers)
        is_count = is_count and all(b == a + 1 for a, b in pairwise(values))
        if any(self._recurs(row, j) for j in range(len(row.cells)) if row.cells[j] and j not in numbers):
            return False
        if len(self.rows) == 1:
            return False
        are_all_new = not any(self._recurs(row, j) for j in numbers)
        if not is_count:
            is_rising = len(values) > 3 and all(a < b for a, b in pairwise(values))
            repeating = [j for j in words if j < self.width and 2 * len(self.counts[j]) < len(self.rows)]
            is_doubtful = is_rising and are_all_new and (bool(repeating) or len(values) > 9)
        else:
            # Whole numbers above columns of fractions or of words.
            unlike = [j for j in numbers if j < self.width and not any(map(str.isdigit, self.counts[j]))]
            if len(values) > 5 or any(j in self.numeric for j in words) or (len(values) > 2 and unlike):
                return True
            if any(j not in self.numeric for j in unlike):
                return True
            is_doubtful = len(values) > 2 or bool(unlike)
        if is_doubtful:
            raise InputError(
                f"{self.source}: {row} could be the columns' names or an example; "
                f"give --header {row.number} if it is names, or --header 0 if it is not"
            )
        return False


def _is_mostly_numbers(counts: Counter[str]) -> bool:
    numbers = words = 0
    for text, count in counts.items():
        if cells.amount(text):
            numbers += count
        elif not cells.is_missing_number(text):
            words += count
    return numbers > words


def _names(header: Row, data: Sequence[Row], width: int) -> list[str]:
    names = [cells.tidy(cell) for cell in header.cells]
    if names[0].startswith("# ") or (names[0] == "#" and len(names) > width):  # as NumPy writes a header
        names = [*filter(None, [names[0][1:].strip()]), *names[1:]]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and any(row.cells[width - 1 :] not in ([], [""]) for row in data):
        # R names its rows and leaves their column out of the header.
        is_numbered = all(row.cells[0] == str(i) for i, row in enumerate(data, 1))
        are_names = len({row.cells[0] for row in data if not cells.amount(row.cells[0])}) == len(data)
        return ["", *names] if is_numbered or are_names else names
    return names + [""] * (len(names) == width - 1)


def _require_no_misfit_header(source: str, row: Row, width: int) -> None:
    if len(row.cells) != width and len(row.filled) > 1 and not row.filled[0].startswith(_COMMENT):
        raise InputError(
            f"{source}: {row} has {counted(len(row.cells), 'cell')} and the rows below have {width}; "
            "mend it, or give --header 0 if it is a title"
        )
