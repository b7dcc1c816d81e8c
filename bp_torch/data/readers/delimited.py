"""Text with a row on each line. Arrow parses the regular blocks, and the `csv` module those that need a closer look."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bp_torch.data import cells
from bp_torch.data.phrases import quoted
from bp_torch.data.readers import files
from bp_torch.data.readers.header import SAMPLE_ROWS, Row, first_rows
from bp_torch.data.readers.layout import Layout, may_end_with_footer
from bp_torch.data.readers.records import SEPARATORS, Records, find_separator, single_spaced
from bp_torch.data.readers.request import Request
from bp_torch.data.table import Column, Part, Table, Values, as_numpy, in_parallel
from bp_torch.errors import InputError

BLOCK_BYTES = 2**22
_HEAD_BYTES = 2**24  # the most that is searched for the layout
_NULLS = [padding + text for text in cells.MISSING_NUMBER for padding in ("", " ")]
_MARKED_NUMBER = re.compile(rb'(?<![^;|\s"])-?\d+[.,][\d.,]+(?![^;|\s"])')
_TEXT = pa.dictionary(pa.int32(), pa.string())


def read(path: Path, request: Request) -> Table:
    notes: list[str] = []
    source, blocks = str(path), files.blocks(path, request.encoding, BLOCK_BYTES, notes)
    head, wanted = b"", SAMPLE_ROWS + (request.header or 0)
    while head.count(b"\n") < wanted and len(head) < _HEAD_BYTES and (more := next(blocks, None)):
        head += more
    separator = request.separator or find_separator(head, request)
    records = Records(source, head, separator)
    rows = first_rows(records.rows(), after=request.header or 0)
    layout = Layout(source, rows, request, notes)
    blocks = chain([head[records.starts[layout.start] :]], blocks)
    if separator != "," and layout.decimal is None:
        blocks = _watching_marks(source, blocks, separator)

    parser = _Parser(layout, separator, compact=not request.precise and len(head) > BLOCK_BYTES // 2)
    form = f"separated by {SEPARATORS.get(separator) or quoted(separator)}, {layout.form}"
    # The first rows may be shorter than the rest, so this errs low. `Table.whole` keeps watch from there.
    values = len(layout.names) * len(rows) * path.stat().st_size / records.end / 2
    return layout.table(parser.parts(blocks), form + ", decimal commas" * (layout.decimal == ","), size=4 * values)


def _watching_marks(source: str, blocks: Iterator[bytes], separator: str) -> Iterator[bytes]:
    """For a file whose first rows did not show its decimal mark. Beside decimal commas, 1.234 is over a thousand."""
    for block in blocks:
        if b"." in block or b"," in block:
            texts = [found[0].decode() for found in islice(_MARKED_NUMBER.finditer(block), 5000)]
            mark = cells.decimal_mark(texts)
            doubtful = [text for text in texts if cells.is_ambiguous(text)]
            if mark == ".":
                yield from chain([block], blocks)
                return
            if doubtful and (mark == "," or separator == ";"):
                raise InputError(f"{source}: {cells.ambiguity(doubtful[0])}")
        yield block


class _Parser:
    def __init__(self, layout: Layout, separator: str, compact: bool) -> None:
        self.layout, self.separator, self.compact = layout, separator, compact
        self._names = [str(j) for j in range(len(layout.names))]
        types = {name: pa.float64() if j in layout.plain else _TEXT for j, name in enumerate(self._names)}
        self._conversion = pyarrow.csv.ConvertOptions(
            column_types=types, null_values=_NULLS, decimal_point=layout.decimal or "."
        )

    def parts(self, blocks: Iterator[bytes]) -> Iterator[Part]:
        number, spanning = self.layout.start, ""
        marked = ((block, after == b"") for block, after in pairwise(chain(blocks, [b""])))
        for block, is_last, regular in in_parallel(lambda pair: (*pair, self._regular(*pair)), marked):
            if regular is None:
                records = Records(self.layout.source, block, self.separator, number)
                rows = [self._without_doubled_tabs(row) for row in records.rows()]
                part = self.layout.part(self.layout.without_footer(rows) if is_last else rows, self.compact)
                number = records.number + 1
                spanning = spanning or records.spanning
            else:
                part, count = regular
                part.rows = range(number, number + count) if len(part) == count else np.add(part.rows, number)
                number += count
            yield part
        if spanning:
            self.layout.notes.append(f"Quoted cells run over several lines; the first is in {spanning}.")

    def _without_doubled_tabs(self, row: Row) -> Row:
        """Tabs that were typed to line a row up. Real empty cells would not make it too long."""
        is_lined_up = self.separator == "\t" and len(row.cells) > len(row.filled) == len(self.layout.names)
        return Row(row.number, row.filled) if is_lined_up else row

    def _regular(self, block: bytes, is_last: bool) -> tuple[Part, int] | None:
        """The block's part and its count of lines, if every row is whole and every cell is of the expected kind."""
        layout = self.layout
        if is_last:
            block = block.rstrip(b"\r\n")
            if may_end_with_footer(block[-100 * len(layout.names) :].decode(errors="ignore")):
                return None
        if self.separator == " " and any(gap in block for gap in (b"  ", b"\t", b"\n ", b" \n", b" \r", b"\r ")):
            block = single_spaced(block) + b"\n"
        has_quotes = b'"' in block
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, quote_char=has_quotes and '"', ignore_empty_lines=False
        )
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self._names)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, self._conversion)
        except pa.ArrowInvalid:
            return None
        (batch,) = table.combine_chunks().to_batches()
        columns = [as_numpy(column) if j in layout.plain else column for j, column in enumerate(batch.columns)]
        if has_quotes and any(map(_has_doubtful_quotes, columns)):
            return None
        rows: range | Values = range(len(table))
        if len(valueless := _rows_with_no_value(columns)):
            # A row of NA or ? is an example; one of bare separators is not.
            lines, nothing = block.splitlines(), b' \t"' + self.separator.encode()
            rows = np.delete(np.arange(len(table)), [i for i in valueless if not lines[i].strip(nothing)])
            columns = [column.take(rows) for column in columns]
        return Part.of_columns(columns, rows, self.compact), len(table)


def _rows_with_no_value(columns: Sequence[Column]) -> Values:
    is_empty = np.ones(len(columns[0]), bool)
    for column in sorted(columns, key=lambda each: len(getattr(each, "dictionary", ()))):  # the quickest first
        if isinstance(column, np.ndarray):
            is_empty &= np.isnan(column)
        else:
            is_empty &= np.array([not text.strip() for text in column.dictionary.to_pylist()])[as_numpy(column.indices)]
        if not is_empty.any():
            break
    return np.flatnonzero(is_empty)


def _has_doubtful_quotes(column: Column) -> bool:
    """A line break may be a row that a stray quote swallowed, and Arrow does not see a quote after a space."""
    if isinstance(column, np.ndarray):
        return False
    joined = column.dictionary.buffers()[2].to_pybytes()  # its texts end to end, which are quick to search
    if b"\n" in joined or b"\r" in joined:
        return True
    texts = column.dictionary.to_pylist() if b' "' in joined else []
    return any(text.lstrip(" ").startswith('"') for text in texts if text.startswith(" "))
