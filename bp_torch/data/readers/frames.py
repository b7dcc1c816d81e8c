"""Columns that already have types: Parquet files, DataFrames and lists of rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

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
        index = (described.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    # A DataFrame's index is stored last, where it would be taken for the label.
    fields = [field for field in fields if field.name not in index and not field.name.startswith("__index_level_")]
    odd = [field.name for field in fields if pa.types.is_nested(field.type) or "binary" in str(field.type)]
    notes = [f"Not read, as they hold lists or bytes: {listed(map(quoted, odd))}."] if odd else []
    if named := [name for name in index if isinstance(name, str) and not name.startswith("__")]:
        notes.append(f"Not read, as it is the index: {listed(map(quoted, named))}.")
    names = [field.name for field in fields if field.name not in odd]
    step = max(1024, 4 * PART_VALUES // max(1, len(names)))

    def parts() -> Iterator[Part]:
        first = 1
        with damage_named(path, "Parquet"), path.open("rb") as handle:
            for batch in ParquetFile(handle, pre_buffer=False, buffer_size=2**16).iter_batches(step, columns=names):
                columns = [_column(column) for column in batch.columns]
                yield Part.of_columns(columns, range(first, first + len(batch)), not request.precise and count > step)
                first += len(batch)

    has_label = any(map(cells.is_label_name, names))
    is_label_odd = any(cells.is_label_name(name) or (name == fields[-1].name and not has_label) for name in odd)
    no_label = f"{path} needs --label, or other columns. {notes[0]}" if odd and (is_label_odd or len(names) < 2) else ""
    return Table(str(path), names, parts(), "Parquet", notes, no_label=no_label, size=4 * count * len(names))


def of_columns(source: str, names: list[str], columns: list[Any]) -> Table:
    """Each column is a pandas Series, or anything else that NumPy takes."""
    count = len(columns[0]) if columns else 0
    return Table(source, names, [Part.of_columns([column_of(column) for column in columns], range(1, count + 1))])


def column_of(values: Any) -> Column:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iuf":
        return values
    try:
        return _column(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):  # numbers among text
        return text_column([cells.text_of(value) for value in values])


def _column(column: Any) -> Column:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_duration(column.type):  # in seconds, whatever its own unit
        ticks = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return np.asarray(column.cast(pa.int64()).to_numpy(zero_copy_only=False) / ticks)
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if pa.types.is_boolean(column.type):
        return text_column(pa.array(["False", "True"]).take(column.cast(pa.int8())))
    return text_column(column.cast(pa.string()))
