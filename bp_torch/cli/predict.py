"""`bp-torch predict`."""

import argparse
import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch.cli.options import Command, reading_of

if TYPE_CHECKING:
    from bp_torch.data.table import Values
    from bp_torch.runs.answers import Answerer, Answers

_NUMBER = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def add_command(commands: Any) -> None:
    purpose = "Answer for each row of a file, as CSV on standard output: the label, then each class's probability."
    command = Command(commands, "predict", purpose, predict)
    command.option("folder", "a saved run, or its model file", type=Path, metavar="RUN")
    command.option("data", "rows with or without the label, an image, or a folder of images", type=Path, metavar="DATA")
    command.option("--label", "a column to pass over, in a file with no header", metavar="COLUMN")
    command.reading_options()


def predict(options: argparse.Namespace) -> int:
    from bp_torch.data.phrases import counted
    from bp_torch.runs.answers import Answerer
    from bp_torch.runs.model import load

    answerer = Answerer(load(options.folder))
    table = answerer.read(options.data, reading_of(options, precise=True))
    count = 0
    for answers in answerer.answers(table, options.label):
        if count == 0:
            print(",".join(map(as_cell, _header(answerer, answers))))
        print(_lines(answerer, answers))
        count += len(answers.part)
    sys.stdout.flush()
    notes = [f"Answered for {counted(count, 'row')} of {table.source} ({table.form}).", *table.notes]
    print(*notes, *answerer.tally.notes(table), sep="\n", file=sys.stderr)
    return 0


def as_cell(text: str) -> str:
    """For CSV. A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if len(text) > 1 and text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def _header(answerer: "Answerer", answers: "Answers") -> list[str]:
    if answers.classes is None:
        others = [f"prediction_{k + 1}" for k in range(1, answers.values.shape[1])]
    else:
        others = [f"p({spelling})" for spelling in answerer.encoding.label.spellings]
    return ["prediction", *others, *["file"] * bool(answers.part.files)]


def _lines(answerer: "Answerer", answers: "Answers") -> str:
    label = answerer.encoding.label
    if answers.classes is None:
        # Float32 gives about seven digits, counted from the spread of the label and not from its size.
        columns = [_as_text(answers.values.round(6 - math.floor(math.log10(label.scale))))]
    else:
        names = [as_cell(spelling) for spelling in label.spellings]
        columns = [[names[k] for k in answers.classes.tolist()], _as_text(answers.values.round(7))]
    if answers.part.files:
        columns.append([as_cell(name.encode(errors="replace").decode()) for name in answers.part.files])
    return "\n".join(map(",".join, zip(*columns, strict=True)))


def _as_text(values: "Values") -> list[str]:
    """A line for each row. `pa.array` would import pandas, which takes longer than answering most files."""
    import pyarrow as pa
    from pyarrow import csv

    kind, text = pa.from_numpy_dtype(values.dtype), pa.BufferOutputStream()
    columns = [pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(column)]) for column in values.T.copy()]
    csv.write_csv(pa.Table.from_arrays(columns, [""] * len(columns)), text, csv.WriteOptions(include_header=False))
    return text.getvalue().to_pybytes().decode().splitlines()
