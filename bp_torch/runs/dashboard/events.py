"""A run's TensorBoard event files: one more each time that it goes on."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from bp_torch.runs.folder import EVENTS, writing

Curves = dict[str, list[tuple[int, float]]]


class Position(NamedTuple):
    file: int = 0
    offset: int = 0


class Events:
    """Writes each event at once. `SummaryWriter` takes longer to queue them than this to write.

    It begins at `step`, and drops what earlier files hold from `position` on. With no position it adds to the last.
    """

    def __init__(self, folder: Path, step: int, position: Position | None) -> None:
        earlier = _files_in(folder)
        is_adding = position is None and bool(earlier)
        self._number = max(earlier, default=-1) + (not is_adding)
        self._path = folder / f"events.out.tfevents.{self._number:06}.bp_torch"
        self._step, self._offset_of_step = -1, 0
        # Cut and not deleted: a running server would wait for ever on a file that has gone.
        for number, path in earlier.items():
            if position is not None and number >= position.file:
                with writing(path):
                    os.truncate(path, min(path.stat().st_size, position.offset * (number == position.file)))
        with writing(self._path):
            self._file = self._path.open("ab" if is_adding else "xb")
        self._records = RecordWriter(self._file)
        if is_adding:
            return
        self._write(file_version="brain.Event:2")
        # A server that has read later steps forgets them at this event, but only if it is not the first of its kind.
        self._write(step=step, session_log=SessionLog(status=SessionLog.START))

    def start_of(self, step: int) -> Position:
        """Where the events of the latest step begin or, for a later one, will begin."""
        return Position(self._number, self._offset_of_step if step == self._step else self._file.tell())

    def add(self, step: int, scalars: Mapping[str, float], others: Iterable[Summary.Value] = ()) -> None:
        summary = Summary(value=others)
        for tag, value in scalars.items():
            summary.value.add(tag=tag, simple_value=value)
        self._step, self._offset_of_step = step, self.start_of(step).offset
        self._write(step=step, summary=summary)

    def curves(self) -> Curves:
        """The whole run's scalars. TensorBoard's reader would check every picture's bytes, in pure Python."""
        found: Curves = {}
        for path in _files_in(self._path.parent).values():
            content, start = path.read_bytes(), 0
            with suppress(DecodeError):  # TensorBoard, too, stops reading a file where it is damaged
                while start < len(content):
                    # A record is its length, a checksum, the event and a checksum.
                    end = start + 12 + int.from_bytes(content[start : start + 8], "little")
                    event, start = Event.FromString(content[start + 12 : end]), end + 4
                    for value in event.summary.value:
                        if value.HasField("simple_value"):
                            found.setdefault(value.tag, []).append((event.step, value.simple_value))
        return found

    def close(self) -> None:
        with writing(self._path):
            self._file.close()

    def _write(self, **fields: Any) -> None:
        with writing(self._path):
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._file.flush()


def _files_in(folder: Path) -> dict[int, Path]:
    """By their numbers, in order."""
    return {int(found[1]): path for path in sorted(folder.iterdir()) if (found := EVENTS.fullmatch(path.name))}
