"""Finding the table among the first rows of a text file or a sheet: titles, the header, and where the data starts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bp_torch.data import cells
from bp_torch.data.phrases import counted, listed
from bp_torch.data.readers.header import Row, Sample
from bp_torch.data.readers.request import Request
from bp_torch.data.table import require_width
from bp_torch.errors import InputError

SAMPLE_ROWS = 120
_SAMPLE_VALUES = 4000


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: int  # its row, or 0
    above: int  # the last row that is not empty and not data, or 0
    start: int  # the first row of data
    plain: frozenset[int]  # the columns that so far hold nothing but ordinary numbers
    decimal: str | None  # of the file as a whole
    decimals: dict[int, str]
    notes: list[str]  # it grows as the rest is read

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


def find_layout(source: str, rows: Sequence[Row], request: Request, notes: list[str]) -> Layout:
    """`rows` are the first that are not empty, with their cells stripped."""
    if not rows:
        raise InputError(f"{source} is empty; expected a row for each example")
    require_width(source, max(len(row.cells) for row in rows))
    sample = Sample(source, rows, request)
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
    if decimal is None:
        _require_no_thousands_points(source, data, numbers, request)
        decimal = request.usual_decimal
    decimals = {j: mark for j in range(len(names)) if (mark := request.decimal or marks.get(j) or decimal)}
    plain = frozenset(j for j, texts in numbers.items() if decimals.get(j) == decimal and _are_plain(texts, decimal))
    above = max((row.number for row in rows if row.number < data[0].number), default=0)
    notes += [f"Skipped above the data: {listed(map(str, skipped), 3)}."] if skipped else []
    return Layout(names, header.number if header else 0, above, data[0].number, plain, decimal, decimals, notes)


def _require_no_thousands_points(
    source: str, data: Sequence[Row], numbers: dict[int, set[str]], request: Request
) -> None:
    """With nothing to show the decimal mark, 1.011 is in doubt beside 974, or for a model that learnt commas."""
    for j, texts in numbers.items():
        doubtful = {text for text in texts if "." in text and cells.is_ambiguous(text)}
        has_hundreds = any(len(text) == 3 and text.isdigit() for text in texts)
        if doubtful and (request.usual_decimal == "," or (has_hundreds and request.usual_decimal is None)):
            row = next(row for row in data if doubtful.intersection(row.cells[j : j + 1]))
            raise InputError(f"{source}, row {row.number}: {cells.ambiguity(row.cells[j])}")


def _are_plain(texts: set[str], decimal: str | None) -> bool:
    """Whether they lose nothing as numbers. A few labels such as 1.1 and 1.10 would."""
    foreign = "." if decimal == "," else ","
    if not all(foreign not in text and cells.is_plain(text) for text in texts):
        return False
    return len(texts) > 12 or len({cells.key(text, decimal) for text in texts}) == len(texts)


def _names(header: Row, data: Sequence[Row], width: int) -> list[str]:
    names = [cells.tidy(cell) for cell in header.cells]
    if names[0].startswith("# ") or (names[0] == "#" and len(names) > width):  # as NumPy writes a header
        names = [*filter(None, [names[0][1:].strip()]), *names[1:]]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and any(row.cells[width - 1 :] not in ([], [""]) for row in data):
        # R names its rows and leaves their column out of the header.
        firsts = {row.cells[0] for row in data if row.cells[0].isdigit() or not cells.amount(row.cells[0])}
        is_counting = len(data) > 1 and [row.cells[0] for row in data] == [str(i + 1) for i in range(len(data))]
        are_row_names = len(firsts) == len(data) and (len(data) >= 10 or is_counting) and not cells.is_id_name(names[0])
        return ["", *names] if are_row_names else names
    return names + [""] * (len(names) == width - 1)


def _require_no_misfit_header(source: str, row: Row, width: int) -> None:
    if len(row.cells) != width and len(row.filled) > 1 and not row.is_comment:
        raise InputError(
            f"{source}: {row} has {counted(len(row.cells), 'cell')} and the rows below have {width}; "
            "mend it, or give --header 0 if it is a title"
        )
