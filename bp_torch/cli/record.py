"""`run.json`: the options that a run was started with, so that `--resume` need not be told them again."""

import argparse
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from bp_torch.choices import AUTO
from bp_torch.cli.options import flag_of
from bp_torch.errors import InputError
from bp_torch.runs.folder import FORMAT_VERSION, OPTIONS, DamagedError, Folder, require_known_version

# With the type of each. These settle the path of the fit.
FIXED: dict[str, type] = {
    **dict.fromkeys(("hidden", "ignore", "numeric", "categorical"), list),
    **dict.fromkeys(("activation", "output", "cost", "optimizer", "dtype", "task", "init"), str),
    **dict.fromkeys(("lam", "learning_rate", "momentum", "validation"), float),
    **dict.fromkeys(("sample_weight", "class_weight", "schedule"), str),
    **dict.fromkeys(("seed", "batch_size", "patience"), int),
    **dict.fromkeys(("nesterov", "shuffle"), bool),
}
# These may change, if the rows that they give stay the same.
READING: dict[str, type] = dict.fromkeys(("label", "separator", "decimal", "encoding", "sheet"), str) | {"header": int}
FREE: dict[str, type] = {
    **dict.fromkeys(("data", "test", "device"), str),
    **{"iterations": int, "target_cost": float, "until_correct": bool},  # epochs are kept as iterations
}
_SINCE_FORMAT_4 = (
    *("batch_size", "momentum", "nesterov", "schedule", "shuffle"),
    *("sample_weight", "class_weight", "patience", "until_correct"),
)
_PATHS = ("data", "test", "init")
_MARKED_BYTES = 2**20
_MARKED_FILES = 1000


@dataclass(frozen=True)
class Record:
    folder: Path
    options: dict[str, Any]  # as they were typed, with the defaults; None for what is to be found from the data
    data_mark: str | None  # it tells files apart at a glance; the checkpoint tells whether their rows are the same

    @classmethod
    def of(cls, folder: Path, options: argparse.Namespace) -> Self:
        return cls(folder, {name: getattr(options, name) for name in FIXED | READING | FREE}, _mark(options.data))

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / OPTIONS
        try:
            facts = json.loads(path.read_bytes())
            require_known_version(path, facts["format_version"])
            kept, options = facts["options"], {}
            if facts["format_version"] < 4:
                kept = dict.fromkeys(_SINCE_FORMAT_4) | kept
            for name, kind in (FIXED | READING | FREE).items():
                value = kept[name]
                if type(value) not in (kind, type(None), *[int] * (kind is float)) and (name, value) != ("lam", AUTO):
                    raise TypeError(f"{name} is {value!r}")
                options[name] = _found(value, folder) if name in _PATHS and value else value
            is_whole = all(options[name] is not None for name in ("hidden", "iterations", "device"))
            if not is_whole or options["dtype"] not in ("float32", "float64", *[None] * bool(options["init"])):
                raise ValueError("an option has no proper value")
            return cls(folder, options, facts["data_mark"])
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise DamagedError(
                f"{path} is damaged ({error!r}); delete it, and resume with the run's DATA and options"
            ) from error

    def write(self, folder: Folder) -> None:
        paths = {name: _kept(self.options[name], self.folder) for name in _PATHS if self.options[name]}
        facts = {"format_version": FORMAT_VERSION, "options": self.options | paths, "data_mark": self.data_mark}
        folder.write_json(OPTIONS, facts)

    def updated(self, options: argparse.Namespace) -> Self:
        free = {name: getattr(options, name) for name in READING | FREE}
        return replace(self, options=self.options | free, data_mark=_mark(options.data))


def as_typed(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag_of(name if value else f"no_{name}")]
    return [flag_of(name), ",".join(map(str, value or [0])) if isinstance(value, list) else str(value)]


def difference(name: str, theirs: Any, ours: Any) -> str | None:
    """Of one option, for a message."""
    if theirs == ours or (name in _PATHS and theirs and ours and theirs.resolve() == ours.resolve()):
        return None
    if theirs is None:
        return f"no {flag_of(name)}"
    return " ".join(as_typed(name, theirs)) + f", not {as_typed(name, ours)[-1]}" * (ours is not None)


def _mark(data: Path | None) -> str | None:
    if data is None:
        return None
    if not data.is_file():
        return f"{zlib.crc32(repr(list(islice(_files(data), _MARKED_FILES))).encode()):08x}"
    with data.open("rb") as file:
        return f"{data.stat().st_size}:{zlib.crc32(file.read(_MARKED_BYTES)):08x}"


def _files(folder: Path) -> Iterator[tuple[str, int]]:
    """Names and sizes, in a fixed order, apart from hidden files and any runs that lie among them."""
    for parent, inner, names in os.walk(folder, followlinks=True):
        inner[:] = sorted(name for name in inner if name[0] != "." and not Path(parent, name, OPTIONS).exists())
        for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
            if path.exists():
                yield path.relative_to(folder).as_posix(), path.stat().st_size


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
