"""`run.json`: the options that a run was started with, so that `--resume` need not be told them again."""

import argparse
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from bp_torch.errors import InputError
from bp_torch.runs.folder import FORMAT_VERSION, OPTIONS, Folder, require_known_version

# With the type of each. These settle the path of the fit.
FIXED: dict[str, type] = {
    **dict.fromkeys(("hidden", "ignore", "numeric", "categorical"), list),
    **dict.fromkeys(("activation", "output", "cost", "optimizer", "dtype", "task", "init"), str),
    **dict.fromkeys(("lam", "learning_rate", "validation"), float),
    "seed": int,
}
# These may change, if the rows that they give stay the same.
READING: dict[str, type] = dict.fromkeys(("label", "separator", "decimal", "encoding", "sheet"), str) | {"header": int}
_FREE: dict[str, type] = dict.fromkeys(("data", "test", "device"), str) | {"iterations": int, "target_cost": float}
_PATHS = ("data", "test", "init")
_MARKED_BYTES = 2**20


@dataclass(frozen=True)
class Record:
    folder: Path
    options: dict[str, Any]  # as they were typed, with the defaults; None for what is to be found from the data
    data_mark: str | None  # it tells files apart at a glance; the checkpoint tells whether their rows are the same

    @classmethod
    def of(cls, folder: Path, options: argparse.Namespace) -> Self:
        return cls(folder, {name: getattr(options, name) for name in FIXED | READING | _FREE}, _mark(options.data))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (path := folder / OPTIONS).is_file():
            return None
        try:
            facts = json.loads(path.read_bytes())
            require_known_version(path, facts["format_version"])
            options = {}
            for name, kind in (FIXED | READING | _FREE).items():
                value = facts["options"][name]
                if type(value) not in (kind, type(None), *[int] * (kind is float)):
                    raise TypeError(f"{name} is {value!r}")
                options[name] = _found(value, folder) if name in _PATHS and value else value
            return cls(folder, options, facts["data_mark"])
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is not a run's ({error!r}); a new run can start from its weights, with --init"
            ) from error

    def write(self, folder: Folder) -> None:
        paths = {name: _kept(self.options[name], self.folder) for name in _PATHS if self.options[name]}
        facts = {"format_version": FORMAT_VERSION, "options": self.options | paths, "data_mark": self.data_mark}
        folder.write(OPTIONS, [json.dumps(facts, indent=2).encode(), b"\n"])

    def updated(self, options: argparse.Namespace) -> Self:
        free = {name: getattr(options, name) for name in READING | _FREE}
        return replace(self, options=self.options | free, data_mark=_mark(options.data))


def difference(name: str, theirs: Any, ours: Any) -> str | None:
    """Of one option, for a message."""
    if theirs == ours or (name in _PATHS and theirs and ours and theirs.resolve() == ours.resolve()):
        return None
    flag = "--lambda" if name == "lam" else f"--{name.replace('_', '-')}"
    shown = [",".join(map(str, value or [0])) if isinstance(value, list) else value for value in (theirs, ours)]
    return f"{flag} {shown[0]}" + f", not {shown[1]}" * (ours is not None) if theirs is not None else f"no {flag}"


def _mark(data: Path | None) -> str | None:
    if data is None:
        return None
    if not data.is_file():
        return data.resolve().name
    with data.open("rb") as file:
        return f"{data.stat().st_size}:{zlib.crc32(file.read(_MARKED_BYTES)):08x}"


def _kept(path: Path, folder: Path) -> str:
    """A relative path is kept relative to the run, so that the two can be moved together."""
    whole = path.parent.resolve() / path.name
    with suppress(ValueError):  # on Windows, the two may be on different drives
        if not path.is_absolute():
            return Path(os.path.relpath(whole, folder.resolve())).as_posix()
    return str(whole)


def _found(kept: str, folder: Path) -> Path:
    whole = folder.resolve() / kept
    with suppress(ValueError):
        if not Path(kept).is_absolute():
            return Path(os.path.relpath(whole))
    return whole
