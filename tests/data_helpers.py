"""Small files, and the commands run on them."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import torch

from bp_torch.cli import main
from bp_torch.data.prepare import Choices, prepare
from bp_torch.data.readers import Request

QUICK = ("--iterations", "20", "--lambda", "0.1")


def shop_rows(count=60):
    """A header, then rows with an id, two numbers, a category and a label that follows the first number."""
    random = np.random.default_rng(0)
    rows = [["id", "size", "price", "town", "kind"]]
    for i in range(count):
        size, price = round(random.normal(4 * (i % 2) - 2, 0.5), 2), round(random.uniform(900, 2000), 1)
        rows.append([str(i + 1), str(size), str(price), ["Köln", "Bonn", "São Paulo"][i % 3], ["süß", "sauer"][i % 2]])
    return rows


def as_text(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def write(content, name="data.csv"):
    content = content if isinstance(content, (str, bytes)) else as_text(content)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def load(path, test=None, **options):
    """With no rows held out, unless asked."""
    reading = {name: options.pop(name) for name in list(options) if name in Request.__dataclass_fields__}
    return prepare(path, Choices(Request(**reading), **{"validation": 0} | options), test)


def raw_inputs(data):
    """The training rows' numbers, with the scaling undone."""
    encoding = data.encoding
    return data.sets["train"].X[:, : len(encoding.numbers)].double().numpy() * encoding.scales + encoding.means


def labels_of(data):
    return [data.classes[index] for index in data.sets["train"].y]


def said(data):
    return "\n".join(data.notes)


def assert_same_data(actual, expected):
    assert (actual.rows_read, actual.classes) == (expected.rows_read, expected.classes)
    torch.testing.assert_close(actual.sets, expected.sets, rtol=1e-6, atol=1e-6)


def command(*arguments):
    try:
        return main(list(map(str, arguments)))
    except SystemExit as stop:
        return stop.code


def trained(*arguments, out="run"):
    assert command("train", *arguments, "--out", out) == 0
    return json.loads(Path(out, "summary.json").read_text())


def predicted(capsys, *arguments, run="run"):
    """The header, then the rows."""
    capsys.readouterr()
    assert command("predict", run, *arguments) == 0
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


def refusal(capsys, *arguments):
    capsys.readouterr()
    assert command(*arguments) == 2
    output = capsys.readouterr()
    message = output.err[output.err.index("bp-torch: ") :]
    assert output.out == "" and len(message.splitlines()) <= 2 and not Path("runs").exists()
    return message
