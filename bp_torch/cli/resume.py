"""Which folder a run goes in, and with which options an earlier one goes on. It does not import torch."""

import argparse
import json
import re
import secrets
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch.choices import AUTO
from bp_torch.cli.options import is_lambda_auto, say
from bp_torch.cli.record import FIXED, FREE, READING, Record, as_typed, difference
from bp_torch.errors import InputError
from bp_torch.runs.folder import CHECKPOINT, MODEL, OPTIONS, SUMMARY, TRIALS, BusyError, Folder, WriteError

if TYPE_CHECKING:
    from bp_torch.runs.checkpoint import Checkpoint

_RUNS = Path("runs")


@contextmanager
def claimed(options: argparse.Namespace) -> Iterator[Folder]:
    """The run's folder. If the block is cut short, its error says how to go on."""
    folder = _claim(options)
    try:
        with folder:
            yield folder
    except (KeyboardInterrupt, WriteError, RuntimeError) as error:
        if folder.has(OPTIONS):
            error.add_note(f"{_what_is_kept(folder, error)}. Go on with: {_command_for(folder.path, options)}")
        raise


def _what_is_kept(folder: Folder, error: BaseException) -> str:
    if not folder.has(CHECKPOINT) and not folder.has(TRIALS):
        return "Training had not begun"
    return "The last checkpoint is whole" if isinstance(error, Exception) else f"The run is saved in {folder.path}"


def _claim(options: argparse.Namespace) -> Folder:
    if options.out is not None:
        is_bare = not options.given & ({*FIXED, *READING, *FREE} - {"device"})
        if options.resume and is_bare and not options.out.exists():
            raise InputError(
                f"{options.out} does not exist; to start a run there, give its data or options, or drop --resume"
            )
        return Folder(options.out, options.resume)
    if options.resume and (folder := _claim_newest(Record.of(_RUNS, options), "iterations" in options.given)):
        return folder
    return Folder(new_name(options.data))


def new_name(data: Path | None, kind: str = "") -> Path:
    name = "digits" if data is None else re.sub(r"\W+", "_", data.resolve().name.split(".")[0])[:40] or "data"
    return _RUNS / f"{name}{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _command_for(folder: Path, options: argparse.Namespace | None = None) -> str:
    """With any of `options` that may be new to the run: it may have been stopped before it recorded them."""
    words = ["--resume", "--out", str(folder)]
    if options is not None and options.resume:
        for name in filter(options.given.__contains__, READING | FREE):
            typed = as_typed(name, getattr(options, name))
            words = [typed[-1], *words] if name == "data" else [*words, *typed]
    return f"bp-torch train {shlex.join(words)}"


def earlier_record(folder: Folder, options: argparse.Namespace) -> Record | None:
    """That of the run to go on with. A new run has none, and its own is written at once."""
    if folder.has(OPTIONS):
        return Record.read(folder.path)
    if folder.has(CHECKPOINT):  # the options as typed must do, and the checkpoint will judge them
        return Record.of(folder.path, options)
    Record.of(folder.path, options).write(folder)
    if options.resume and options.out is not None:
        say(f"{folder.path} holds no run yet, so one starts, on {options.data or 'the digits'}.")
    return None


def go_on(
    folder: Folder, record: Record, checkpoint: "Checkpoint | None", options: argparse.Namespace
) -> "Checkpoint | None":
    """The checkpoint, if it is of use. The options become the run's."""
    if checkpoint is not None and checkpoint.model.split is None:
        raise InputError(f"{folder.path} was made by `fit`; go on with `fit(..., resume=True)`")
    if checkpoint is not None and checkpoint.state.iterations == record.options["iterations"] == 0:
        checkpoint = None  # it has nothing to keep, and its λ has yet to be chosen
    _adopt(record, checkpoint, options)
    if checkpoint is None:
        how = "goes on choosing λ" if folder.has(TRIALS) else "has no checkpoint yet, so it starts again"
        say(f"{folder.path} {how}.")
    return checkpoint


def _adopt(record: Record, checkpoint: "Checkpoint | None", options: argparse.Namespace) -> None:
    """Fill in the options that were not given from the run's, and refuse those that would change it."""
    theirs, run = record.options | (_settled(checkpoint) if checkpoint else {}), record.folder
    if options.lam == AUTO and is_lambda_auto(record.options["lam"], record.options["data"]):
        options.given.remove("lam")
    found = [difference(name, theirs[name], getattr(options, name)) for name in FIXED if name in options.given]
    if differences := "; ".join(filter(None, found)):
        other = "from its weights with --init" if (run / MODEL).exists() else "in another folder"
        raise InputError(
            f"{run} has {differences}. A run goes on only as it began:\n"
            f"leave those options out, or start a new run {other}"
        )
    is_on_digits = checkpoint.fingerprint is None if checkpoint else theirs["data"] is None
    if options.data is not None and is_on_digits:
        raise InputError(f"{options.data} is other data than {run} was trained on, which is the digits")
    if options.data is not None and checkpoint is None and record.updated(options).data_mark != record.data_mark:
        raise InputError(f"{options.data} is other data than {run} began on; to start afresh, give another --out")
    for name in theirs.keys() - options.given:
        setattr(options, name, theirs[name])
    if "data" not in options.given and not is_on_digits and not (options.data and options.data.exists()):
        gone = f"{options.data} has gone" if options.data else "the run's data is not recorded"
        raise InputError(f"{gone}; say where it is, with: {_command_for(run)} DATA")
    if "test" not in options.given and options.test and not options.test.exists():
        say(f"{options.test} has gone, so there will be no test score; --test names another.")
        options.test = None


def _settled(checkpoint: "Checkpoint") -> dict[str, Any]:
    """The options that may have been left to the data or to --init."""
    settings = checkpoint.settings
    # The solver's seed, which a full-batch one lacks, is not the option.
    fit = {name: settings[name] for name in FIXED if name in settings and name != "seed"}
    fit |= {"hidden": settings["sizes"][1:-1], "cost": settings["cost_function"], "lam": settings["lambda"]}
    if checkpoint.fingerprint is not None:
        fit["task"] = "classification" if checkpoint.model.classes else "regression"
    return fit | (checkpoint.model.split or {})


def _claim_newest(asked: Record, has_iterations: bool) -> Folder | None:
    """The newest unfinished run like this one that nothing else is training or, failing that, the newest finished."""
    records = []
    for path in _RUNS.glob(f"*/{OPTIONS}"):
        with suppress(InputError, OSError):
            has_lost_its_checkpoint = (path.parent / MODEL).exists() and not (path.parent / CHECKPOINT).exists()
            if not has_lost_its_checkpoint:
                record = Record.read(path.parent)
                records.append((_last_written(path.parent), _is_finished(record), record))
    records.sort(key=lambda each: (each[1], -each[0]))
    busy = None
    for _, is_finished, record in records:
        is_longer = has_iterations and record.options["iterations"] > asked.options["iterations"]
        if not _differences(record, asked) and not (is_finished and (busy or is_longer)):
            try:
                return Folder(record.folder, resume=True)
            except BusyError as error:
                busy = busy or error
    if busy:
        raise busy
    say(f"No run in {_RUNS} has this data and these options, so a new one starts.")
    if nearest := next((record for _, is_finished, record in records if not is_finished), None):
        has = "; ".join(_differences(nearest, asked))
        say(f"The newest unfinished run has {has}. For that one: {_command_for(nearest.folder)}")
    return None


def _differences(record: Record, asked: Record) -> list[str]:
    if record.data_mark != asked.data_mark:
        return [f"other data, {record.options['data'] or 'the digits'}"]
    names = [*FIXED, *READING, *(name for name in ("target_cost", "until_correct") if asked.options[name] is None)]
    return [*filter(None, (difference(name, record.options[name], asked.options[name]) for name in names))]


def _last_written(folder: Path) -> float:
    return max(path.stat().st_mtime for name in (OPTIONS, TRIALS, CHECKPOINT) if (path := folder / name).exists())


def _is_finished(record: Record) -> bool:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        summary = json.loads((record.folder / SUMMARY).read_bytes())
        was_given_more = summary["stop_reason"] == "iterations" and summary["iterations"] < record.options["iterations"]
        return summary["stop_reason"] != "interrupted" and not was_given_more
    return False
