"""Splitting lines into cells, and finding what separates them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator

from bp_torch.data import cells
from bp_torch.data.readers.files import LONGEST_ROW
from bp_torch.data.readers.header import Row, first_rows
from bp_torch.data.readers.request import Request
from bp_torch.errors import InputError

# Where two fit equally well, the earlier is the likelier: commas also occur within cells.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
csv.field_size_limit(LONGEST_ROW)


class Records:
    """The rows of a block that are not empty. `number` and `end` say how far it has been read, in rows and bytes."""

    def __init__(self, source: str, block: bytes, separator: str, first: int = 1) -> None:
        self._source, self._block, self._separator = source, block, separator
        self.number, self.end = first - 1, 0
        self.starts: dict[int, int] = {}  # each row's first byte
        self.spanning = ""  # the first row that takes several lines

    def rows(self, checked: bool = True) -> Iterator[Row]:
        lines: list[str] = []
        start = 0
        try:
            for record in self._split(self._lines(lines)):
                self.number += 1
                if checked and len(lines) > 1:
                    self._require_one_row(lines, len(record))
                row = Row(self.number, [cell.strip() for cell in record])
                if any(row.cells):
                    self.starts[row.number] = start
                    yield row
                start = self.end
                lines.clear()
        except csv.Error as error:
            if checked:
                raise InputError(
                    f"{self._source}, row {self.number + 1}: a quote is never closed, or a cell is too long ({error})"
                ) from error

    def _lines(self, taken: list[str]) -> Iterator[str]:
        for found in _LINE.finditer(self._block):
            self.end = found.end()
            taken.append((single_spaced(found[0]) if self._separator == " " else found[0]).decode())
            yield taken[-1]

    def _split(self, lines: Iterator[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=strict)

    def _require_one_row(self, lines: list[str], width: int) -> None:
        """A stray quote swallows the rows below it, up to the next quote."""
        try:
            list(self._split(iter(lines), strict=True))
            # A comma or two on each line of a text can be chance.
            are_rows = all(line.count(self._separator) == width - 1 for line in lines)
            is_sound = not are_rows or (self._separator == "," and width < 4) or width < 2
        except csv.Error:
            is_sound = False
        self.spanning = self.spanning or f"row {self.number}, of {len(lines)} lines"
        if not is_sound:
            raise InputError(
                f"{self._source}, row {self.number}: a quote is not closed, and takes in the "
                f"{len(lines) - 1:,} lines below; close it or remove it"
            )


def single_spaced(block: bytes) -> bytes:
    return b"\n".join(b" ".join(line.split()) for line in block.splitlines())


def find_separator(head: bytes, request: Request) -> str:
    """The one that gives most rows the same number of cells, and makes most cells numbers."""
    if told := re.match(rb'"?sep=([\t -~])"?[\r\n]', head):  # as Excel is told
        return told[1].decode()
    if 1 in request.widths and cells.name_key(head.partition(b"\n")[0].decode().strip('"\r')) in request.names:
        return "\t"  # one column, whose numbers may hold commas and spaces
    best, best_fit = "\t" if request.decimal == "," else ",", (0.0, 0.0)
    for separator in SEPARATORS:
        is_absent = separator != " " and separator.encode() not in head[: 2**20]
        if is_absent or (separator == request.decimal and b'"' not in head):
            continue
        rows = first_rows(Records("", head, separator).rows(checked=False), most=40)
        rows = [row for row in rows if not row.is_comment] or rows
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        if not widths:
            continue
        evenness = max(widths.values()) / len(rows)
        numbers = sum(cells.amount(cell) is not None for row in rows[-5:] for cell in row.cells[:200])
        if separator != " ":
            is_better = (evenness > 0.5, numbers, evenness) > (best_fit[0] > 0.5, best_fit[1], best_fit[0])
        elif best == "\t":  # a doubled tab is an empty cell only if the rows come out even that way
            is_better = evenness > best_fit[0] and numbers >= best_fit[1]
            is_better |= evenness == best_fit[0] and best_fit[1] == 0 and numbers >= 4 * len(rows[-5:])
        else:
            is_better = evenness >= best_fit[0] and ((best == "," and numbers > best_fit[1]) or best_fit[0] < 0.3)
        if is_better:
            best, best_fit = separator, (evenness, numbers)
    return best
