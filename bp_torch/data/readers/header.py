"""Telling a header from a title, a row of units and an example, among a table's first rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from bp_torch.data import cells
from bp_torch.data.phrases import counted, quoted
from bp_torch.data.readers.request import Request
from bp_torch.errors import InputError

SAMPLE_ROWS = 120
_SAMPLE_VALUES = 4000
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)|%|//")  # but not #N/A
_ARFF = re.compile(r"@(?:relation|attribute|data)\b", re.IGNORECASE)


class Row(NamedTuple):
    number: int  # from 1, empty rows included
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.filled[0]) or _ARFF.match(self.filled[0]))

    def __str__(self) -> str:
        return f"row {self.number} ({quoted(' '.join(self.filled))})"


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


class Sample:
    def __init__(self, source: str, rows: Sequence[Row], request: Request) -> None:
        self.source, self.rows, self.request = source, rows, request
        later = rows[len(rows) // 2 :]
        self.width = max(Counter(len(row.cells) for row in later).items(), key=lambda pair: pair[::-1])[0]
        body = [row.cells for row in rows[1:] or rows if len(row.cells) >= self.width]
        self.counts = [Counter(row[j] for row in body) for j in range(self.width)]
        self.used = sum(any(counts) for counts in self.counts)
        self.numeric = {j for j, counts in enumerate(self.counts) if _is_mostly_numbers(counts)}

    def header(self) -> Row | None:
        if (asked := self.request.header) is not None:
            row = next((row for row in self.rows if row.number == asked), None)
            if row is None and asked != 0:
                raise InputError(f"{self.source} has no names in row {asked}; expected --header 0 for none")
            return row
        if self.request.names and (named := [row for row in self.rows if self._has_known_names(row)]):
            return named[0]
        candidates = []
        for row in self.rows:
            if self._is_full(row) and not _ARFF.match(row.filled[0]) and self._is_names(row):
                candidates.append(row)
                if not self.numeric and not row.is_comment:
                    break
            elif not self._is_title(row):
                break
        return max(candidates, key=self._claim_to_be_header, default=None)

    def below(self, header: Row | None) -> Sequence[Row]:
        """The rows of data: those after the titles, or after the header and any units."""
        if header is not None:
            rows = [row for row in self.rows if row.number > header.number]
            if not rows:
                raise InputError(f"{self.source} has a header and no rows of data; expected a row for each example")
            return rows[1:] if len(rows) > 2 and self._is_units(rows[0]) else rows
        start = next((i for i, row in enumerate(self.rows) if not self._is_title(row)), 0)
        last = self.rows[start - 1]
        could_be_header = len(last.cells) != self.width and len(last.filled) > 1 and not last.is_comment
        if start and self.request.header is None and could_be_header:
            raise InputError(
                f"{self.source}: {last} has {counted(len(last.cells), 'cell')} and the rows below have {self.width}; "
                "mend it, or give --header 0 if it is a title"
            )
        return self.rows[start:]

    def _claim_to_be_header(self, row: Row) -> tuple[int, ...]:
        """Titles and group names lie above a header and units below it. The last two repeat themselves."""
        is_set_apart = row is not self.rows[-1] and all(other.number != row.number + 1 for other in self.rows)
        return not row.is_comment, len(set(row.filled)), any(map(cells.is_label_name, row.cells)), not is_set_apart

    def _is_title(self, row: Row) -> bool:
        if _ARFF.match(row.filled[0]) or (row.is_comment and not self._is_full(row)):
            return True
        is_number = cells.amount(row.filled[0]) is not None
        if len(row.cells) != self.width and not self._is_full(row):
            return not is_number or self._has_header_below(row)
        j = row.cells.index(row.filled[0])
        is_known = self._is_usual(row, j) or (self.request.for_model and not self._has_header_below(row))
        return 2 * len(row.filled) <= self.used and not is_number and not is_known

    def _is_units(self, row: Row) -> bool:
        """Such as ",cm,kg," or "text,int,float". One word among numbers, with more beside it, is a slip in the data."""
        words = self._words_among_numbers(row)
        if not words or any(re.search(r"\d[.,]\d|\d\d|(?:^| )\d", row.cells[j]) for j in words):
            return False
        filled = [j for j, cell in enumerate(row.cells[: self.width]) if not cells.is_missing_number(cell)]
        if any(cells.amount(row.cells[j]) or self._recurs(row, j) for j in filled if j not in words):
            return False
        return filled == words or len(words) > 1

    def _has_header_below(self, row: Row) -> bool:
        return any(other.number > row.number and self._words_among_numbers(other) for other in self.rows[:10])

    def _is_full(self, row: Row) -> bool:
        return -1 <= len(row.cells) - self.width <= 1 and 2 * (len(row.filled) + self._is_over_index(row)) > self.used

    def _is_over_index(self, row: Row) -> bool:
        """pandas and R leave the first name empty, above a different value for each row."""
        values = [count for cell, count in self.counts[0].items() if cell]
        return not row.cells[0] and len(values) > 1 and max(values) == 1

    def _recurs(self, row: Row, j: int) -> bool:
        if j >= self.width:
            return False
        is_counted = row is not self.rows[0] or len(self.rows) == 1
        return self.counts[j][row.cells[j]] > is_counted or cells.key(row.cells[j]) in self.request.values

    def _is_usual(self, row: Row, j: int) -> bool:
        return row.cells[j] in cells.MISSING or self._recurs(row, j)

    def _words_among_numbers(self, row: Row) -> list[int]:
        return [j for j, cell in enumerate(row.cells) if j in self.numeric and cells.is_word(cell)]

    def _has_known_names(self, row: Row) -> bool:
        known = {cells.name_key(cell) for cell in row.filled} & self.request.names
        # Names that are numbers could be data, and are left to `_are_numbers_names`.
        if 2 * len(known) <= min(len(self.request.names), self.used) or all(map(cells.amount, known)):
            return False
        return not all(cells.key(cell) in self.request.values or cells.amount(cell) for cell in row.filled)

    def _is_names(self, row: Row) -> bool:
        numbers = [j for j, cell in enumerate(row.cells) if cells.amount(cell)]
        words = [j for j, cell in enumerate(row.cells) if cell and j not in numbers and not self._is_usual(row, j)]
        misplaced = self._words_among_numbers(row)
        if misplaced and (len(misplaced) >= len(numbers) or not any(re.search(r"\d", row.cells[j]) for j in misplaced)):
            # One word in a row of numbers that mean nothing as names is a slip in the data.
            return 2 * len(misplaced) >= len(numbers) or self._are_numbers_names(row, numbers, words)
        if numbers:
            return self._are_numbers_names(row, numbers, words)
        if self.numeric - ({0} if self._is_over_index(row) else set()) and len(self.rows) > 1:
            return False  # its numbers are missing
        if any(cells.is_label_name(cell) and len(cell) > 1 for cell in row.cells):
            return True
        if self.request.for_model:
            return len(words) == len(row.filled)
        repeating = [j for j, counts in enumerate(self.counts[: len(row.cells)]) if max(counts.values(), default=0) > 1]
        return 2 * len(set(repeating) & set(words)) >= len(repeating)

    def _are_numbers_names(self, row: Row, numbers: list[int], words: list[int]) -> bool:
        """Such as 0,1,2,… from a DataFrame, or years or wavelengths beside the label's name."""
        label_names = {*cells.LABEL_NAMES, cells.name_key(self.request.label or "label")}
        if any(cells.name_key(row.cells[j]) in label_names for j in words):
            return True
        texts = [j for j, cell in enumerate(row.cells) if cell and not cells.amount(cell)]
        if len(self.rows) == 1 or any(self._recurs(row, j) for j in texts):
            return False
        values = [found.value(None) for j in numbers if (found := cells.amount(row.cells[j]))]
        is_series = len(set(values)) == len(values) > 2 and len({a < b for a, b in pairwise(values)}) == 1
        if is_series and self._is_over_index(row) and not any("." in cell for cell in self.counts[0]):
            return True
        whole = [j for j in numbers if row.cells[j].isdigit()]
        unlike = [j for j in whole if j < self.width and not any(map(str.isdigit, self.counts[j]))]  # above fractions
        is_long = len(self.rows) > 10
        is_count = whole == numbers and len(values) > 1 and all(b == a + 1 for a, b in pairwise(values))
        if is_count and values[0] in (0, 1):
            if len(values) > 5 or any(j in self.numeric for j in words) or any(j not in self.numeric for j in unlike):
                return True
            if len(values) > 2 and unlike and (is_long or values[0] == 0):
                return True
            is_doubtful = len(values) > 2 or bool(unlike)
        else:
            stands_out = is_long and unlike == numbers
            is_series = is_series and not any(self._recurs(row, j) for j in numbers)
            if is_series and stands_out and words:
                return True
            is_odd_word = any(j < self.width and 3 * len(self.counts[j]) < len(self.rows) for j in words)
            are_years = stands_out and all(1900 <= value <= 2100 for value in values)
            is_doubtful = are_years or (is_series and (stands_out or is_odd_word or len(values) > 9))
        if is_doubtful:
            raise InputError(
                f"{self.source}: {row} could be the columns' names or an example; "
                f"give --header {row.number} if it is names, or --header 0 if it is not"
            )
        return False


def _is_mostly_numbers(counts: Counter[str]) -> bool:
    numbers = sum(count for text, count in counts.items() if cells.amount(text))
    return numbers > sum(count for text, count in counts.items() if cells.is_word(text))
