"""Which folder a run goes in, and with which options an earlier one goes on. It does not import torch."""

import argparse
import json
import re
import secrets
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch.cli.record import FIXED, READING, Record, difference
from bp_torch.errors import InputError
from bp_torch.runs.folder import CHECKPOINT, OPTIONS, SUMMARY, TRIALS, BusyError, Folder

if TYPE_CHECKING:
    from bp_torch.runs.checkpoint import Checkpoint

_RUNS = Path("runs")


def claim(options: argparse.Namespace) -> Folder:
    if options.out is not None:
        return Folder(options.out, options.resume)
    if options.resume and (folder := _claim_newest(Record.of(_RUNS, options))):
        return folder
    data = options.data
    name = "digits" if data is None else re.sub(r"\W+", "_", data.resolve().name.split(".")[0])[:40] or "data"
    return Folder(_RUNS / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def command_for(folder: Path) -> str:
    return f"bp-torch train --resume --out {shlex.quote(str(folder))}"


def adopt(record: Record, checkpoint: "Checkpoint | None", options: argparse.Namespace) -> None:
    """Fill in the options that were not given from the run's, and refuse those that would change it."""
    theirs, run = record.options | (_settled(checkpoint) if checkpoint else {}), record.folder
    found = [difference(name, theirs[name], getattr(options, name)) for name in FIXED if name in options.given]
    if differences := "; ".join(filter(None, found)):
        raise InputError(
            f"{run} has {differences}. A run goes on only as it began:\n"
            "leave those options out, or start a new run from its weights with --init"
        )
    if options.data is not None and theirs["data"] is None:
        raise InputError(f"{options.data} is other data than {run} was trained on, which is the digits")
    if options.data is not None and checkpoint is None and record.updated(options).data_mark != record.data_mark:
        raise InputError(f"{options.data} is other data than {run} began on; to start afresh, give another --out")
    for name in theirs.keys() - options.given:
        setattr(options, name, theirs[name])
    for name, option in (("data", "DATA"), ("test", "--test DATA")):
        if name not in options.given and theirs[name] and not theirs[name].exists():
            raise InputError(f"{theirs[name]} has gone; say where it is now, with: {command_for(run)} {option}")


def _settled(checkpoint: "Checkpoint") -> dict[str, Any]:
    """The options that may have been left to the data or to --init."""
    settings = checkpoint.settings
    shape = {"hidden": settings["sizes"][1:-1], "activation": settings["activation"], "output": settings["output"]}
    fit = {"cost": settings["cost_function"], "lam": settings["lambda"], "dtype": settings["dtype"]}
    return shape | fit | (checkpoint.model.split or {})


def _claim_newest(asked: Record) -> Folder | None:
    """The newest unfinished run like this one that nothing else is training or, failing that, the newest finished."""
    records = []
    for path in _RUNS.glob(f"*/{OPTIONS}"):
        with suppress(InputError, OSError):
            if record := Record.read(path.parent):
                records.append((_last_written(path.parent), _is_finished(record), record))
    records.sort(key=lambda each: (each[1], -each[0]))
    busy = None
    for _, is_finished, record in records:
        if not _differences(record, asked) and not (is_finished and busy):
            try:
                return Folder(record.folder, resume=True)
            except BusyError as error:
                busy = busy or error
    if busy:
        raise busy
    print(f"No run in {_RUNS} has this data and these options, so a new one starts.", file=sys.stderr)
    if nearest := next((record for _, is_finished, record in records if not is_finished), None):
        has = "; ".join(_differences(nearest, asked))
        print(f"The newest unfinished run has {has}. For that one: {command_for(nearest.folder)}", file=sys.stderr)
    return None


def _differences(record: Record, asked: Record) -> list[str]:
    if record.data_mark != asked.data_mark:
        return [f"other data, {record.options['data'] or 'the digits'}"]
    return [*filter(None, (difference(name, record.options[name], asked.options[name]) for name in FIXED | READING))]


def _last_written(folder: Path) -> float:
    return max(path.stat().st_mtime for name in (OPTIONS, TRIALS, CHECKPOINT) if (path := folder / name).exists())


def _is_finished(record: Record) -> bool:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        summary = json.loads((record.folder / SUMMARY).read_bytes())
        was_given_more = summary["stop_reason"] == "iterations" and summary["iterations"] < record.options["iterations"]
        return summary["stop_reason"] != "interrupted" and not was_given_more
    return False
