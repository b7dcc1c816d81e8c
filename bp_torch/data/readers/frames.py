"""Columns that already have types: Parquet files, DataFrames and lists of rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bp_torch.data import cells
from bp_torch.data.phrases import listed, quoted
from bp_torch.data.readers.files import damage_named
from bp_torch.data.readers.request import Request
from bp_torch.data.table import PART_VALUES, Column, Part, Table, text_column


def read_parquet(path: Path, request: Request) -> Table:
    from pyarrow.parquet import ParquetFile

    with damage_named(path, "Parquet"), path.open("rb") as handle:
        described = ParquetFile(handle)
        fields, count = list(described.schema_arrow), described.metadata.num_rows
    fields = [field for field in fields if not field.name.startswith("__index_level_")]  # a DataFrame's row names
    odd = [field.name for field in fields if pa.types.is_nested(field.type) or "binary" in str(field.type)]
    names = [field.name for field in fields if field.name not in odd]
    step = max(1024, 4 * PART_VALUES // max(1, len(names)))

    def parts() -> Iterator[Part]:
        first = 1
        with damage_named(path, "Parquet"), path.open("rb") as handle:
            for batch in ParquetFile(handle, pre_buffer=False, buffer_size=2**16).iter_batches(step, columns=names):
                columns = [_column(column) for column in batch.columns]
                yield Part.of_columns(columns, range(first, first + len(batch)), not request.precise and count > step)
                first += len(batch)

    notes = [f"Not read, as they hold lists or bytes: {listed(map(quoted, odd))}."] if odd else []
    return Table(str(path), names, parts(), "Parquet", notes, size=4 * count * len(names))


def of_columns(source: str, names: list[str], columns: list[Any]) -> Table:
    """Each column is a pandas Series, or anything else that NumPy takes."""
    count = len(columns[0]) if columns else 0
    return Table(source, names, [Part.of_columns([column_of(column) for column in columns], range(1, count + 1))])


def column_of(values: Any) -> Column:
    try:
        return _column(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):  # numbers among text
        return text_column([cells.text_of(value) for value in values])


def _column(column: Any) -> Column:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if pa.types.is_boolean(column.type):
        return text_column(pc.if_else(column, "True", "False"))
    return text_column(column.cast(pa.string()))
