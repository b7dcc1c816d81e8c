"""Spreadsheets."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bp_torch.data import cells
from bp_torch.data.phrases import listed, quoted
from bp_torch.data.readers.files import damage_named
from bp_torch.data.readers.header import Row, first_rows
from bp_torch.data.readers.layout import Layout
from bp_torch.data.readers.request import Request
from bp_torch.data.table import PART_VALUES, Part, Table
from bp_torch.errors import InputError

_COVER_ROWS = 10  # a sheet this short, or of one column, before a much longer one is a cover


def read(path: Path, request: Request) -> Table:
    with damage_named(path, "a spreadsheet"), path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
        open_sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if request.sheet is None:
            sheet = open_sheet(names[0])
            for name in names[1:]:
                if sheet.width > 1 and sheet.height > _COVER_ROWS:
                    break
                other = open_sheet(name)
                if other.width > 1 and (sheet.width < 2 or other.height > 3 * sheet.height):
                    sheet = other
        elif asked := [each.name for each in sheets if cells.name_key(each.name) == cells.name_key(request.sheet)]:
            sheet = open_sheet(asked[0])
        else:
            raise InputError(f"{path} has no sheet {quoted(request.sheet)}; expected: {listed(map(quoted, names))}")

    rows = _rows(sheet)
    head = first_rows(rows, after=request.header or 0)
    layout = Layout(str(path), head, request, [])
    if request.sheet is None and len(names) > 1:
        others = listed(quoted(name) for name in names if name != sheet.name)
        layout.notes.append(f"The other sheets are not read: {others}. --sheet picks one.")
    data = chain((row for row in head if row.number >= layout.start), rows)
    return layout.table(_parts(data, layout), f"sheet {quoted(sheet.name)}, {layout.form}")


def _rows(sheet: Any) -> Iterator[Row]:
    for number, values in enumerate(sheet.iter_rows() if sheet.height else [], 1):
        if any(texts := [cells.text_of(value) for value in values]):
            yield Row(number, texts)


def _parts(rows: Iterator[Row], layout: Layout) -> Iterator[Part]:
    step = max(16, PART_VALUES // 4 // len(layout.names))
    batch = list(islice(rows, step))
    while following := list(islice(rows, step)):
        yield layout.part(batch)
        batch = following
    yield layout.part(layout.without_footer(batch))
