"""A run's folder: one writer at a time, and each file whole or absent. It does not import torch."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from bp_torch.errors import InputError

FORMAT_VERSION = 5  # of everything in the folder

OPTIONS = "run.json"
TRIALS = "trials.safetensors"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
PICTURE = "hidden.png"
SUMMARY = "summary.json"
CURVE, MEMBERS_TABLE, MEMBERS = "validation_curve.png", "members.csv", "members"  # of a sweep
EVENTS = re.compile(r"events\.out\.tfevents\.(\d{6})\.bp_torch")
_LOCK = ".lock"
_PARTIAL = {
    name: f"{name}.partial" for name in (OPTIONS, TRIALS, CHECKPOINT, MODEL, PICTURE, SUMMARY, CURVE, MEMBERS_TABLE)
}
_HOLDING_NO_WORK = {_LOCK, OPTIONS, *_PARTIAL.values()}


class BusyError(InputError):
    """Another process has the folder."""


class DamagedError(InputError):
    """One of a run's files is not as it was written."""


class WriteError(OSError):
    """Its text names the file, the cause and the remedy."""


class Folder:
    """Claims `path` when made, until its `with` block ends. The system drops the claim of a process that is killed.

    Without `resume` it must be new or empty. If an error comes before any work is saved, it is left as it was found.
    """

    def __init__(self, path: Path, resume: bool = False) -> None:
        from filelock import FileLock, Timeout

        self.path, self._resume = path, resume
        self._lock = FileLock(path / _LOCK, blocking=False)
        try:
            self._require_usable()  # before a lock file is left among someone's own
            self._made = list(takewhile(lambda each: not each.exists(), [path, *path.parents]))
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            try:
                self._require_usable()
                (path / _PARTIAL[OPTIONS]).touch()  # an old lock file opens even in a read-only folder
                for name in [*_PARTIAL.values(), *[OPTIONS] * (not resume)]:
                    (path / name).unlink(missing_ok=True)
            except BaseException:
                self._lock.release()
                raise
        except Timeout:
            raise BusyError(f"{path} is in use by another process; let that finish, or stop it first") from None
        except OSError as error:
            raise InputError(f"cannot write to {path} ({error.strerror}); expected a writable folder") from error
        self._had_a_run = self.has(OPTIONS)
        # Training waits for the bytes to be copied, but not for the disk.
        self._publisher = ThreadPoolExecutor(1)
        self._pending: dict[str, Future[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self._publisher.shutdown()
            if error is None:
                self.wait()
            if error is None or isinstance(error, Exception):
                self._clear_if_unused()
        finally:
            self._lock.release()

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def write(self, name: str, chunks: Iterable[Any]) -> None:
        """Files take their names in the order of the calls, each once it is on the disk."""
        if name in self._pending:
            self.wait()
        partial = self.path / _PARTIAL[name]
        write_partial(partial, self.path / name, chunks)
        self._pending[name] = self._publisher.submit(publish, partial, self.path / name)

    def write_json(self, name: str, facts: dict[str, Any]) -> None:
        self.write(name, [json.dumps(facts, indent=2).encode(), b"\n"])

    def remove(self, name: str) -> None:
        if self.has(name):
            self.wait()
            with writing(self.path / name):
                (self.path / name).unlink()

    def wait(self) -> None:
        """Until all that was written is on the disk."""
        while self._pending:
            self._pending.pop(next(iter(self._pending))).result()

    def _names(self) -> set[str]:
        return {each.name for each in self.path.iterdir()} if self.path.is_dir() else set()

    def _require_usable(self) -> None:
        path, work = self.path, self._names() - _HOLDING_NO_WORK
        has_record = self.has(OPTIONS) and b'"data_mark"' in (path / OPTIONS).read_bytes()
        is_foreign = path.is_file() or (self.has(OPTIONS) and not has_record)
        if not work and not is_foreign:
            return
        is_early = not is_foreign and not self.has(MODEL) and (has_record or all(map(EVENTS.fullmatch, work)))
        if self.has(CHECKPOINT) or is_early:
            if self._resume:
                return
            raise InputError(f"{path} holds a run, which will not be overwritten; resume it, or name a new folder")
        if self._resume and self.has(MODEL):
            raise InputError(
                f"{path} has a model but no {CHECKPOINT} to go on from; "
                f"a new run can start from its weights, with --init {shlex.quote(str(path))}"
            )
        raise InputError(f"{path} is in use and will not be overwritten; expected a new or empty folder")

    def _clear_if_unused(self) -> None:
        with suppress(OSError):
            if not self._had_a_run and (names := self._names()) <= _HOLDING_NO_WORK:
                for name in sorted(names, reverse=True):  # the lock last
                    (self.path / name).unlink()
                for each in self._made:
                    each.rmdir()


@contextmanager
def writing(path: Path, partial: Path | None = None) -> Iterator[None]:
    """Names the file and the cause of a failed write, and frees the space that it took."""
    try:
        yield
    except BaseException as error:
        if partial is not None:
            with suppress(OSError):
                partial.unlink()
        if not isinstance(error, OSError):
            raise
        named = WriteError(f"cannot write {path} ({error.strerror}); free some space, or allow writing there")
        named.errno = error.errno
        raise named from error


def write_partial(partial: Path, path: Path, chunks: Iterable[Any]) -> None:
    if hasattr(os, "posix_fadvise"):
        # The new file then takes over the old one's place in the cache, which on a virtual machine is 3 times as quick.
        with suppress(OSError), path.open("rb") as old:
            os.posix_fadvise(old.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with writing(path, partial), partial.open("wb") as file:
        file.writelines(chunks)


def publish(partial: Path, path: Path) -> None:
    """Neither a kill nor a power cut can then leave `path` half written."""
    with writing(path, partial):
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    with suppress(OSError):  # Windows and some network drives cannot sync a folder
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def require_known_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, which is newer than this release's {FORMAT_VERSION}; "
            "upgrade bp_torch"
        )
