"""A run's TensorBoard event files: one more each time that it goes on."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from bp_torch.runs.folder import EVENTS, writing
from bp_torch.runs.pictures import png


class Position(NamedTuple):
    file: int = 0
    offset: int = 0


class Dashboard:
    """Writes one event for each step, at once. `SummaryWriter` takes longer to queue them than this to write.

    It begins at `step`, and drops what earlier files hold from `position` on. With no position it adds to the last.
    """

    def __init__(self, folder: Path, step: int, position: Position | None) -> None:
        earlier = {int(found[1]): path for path in folder.iterdir() if (found := EVENTS.fullmatch(path.name))}
        is_adding = position is None and bool(earlier)
        self._number = max(earlier, default=-1) + (not is_adding)
        self._path = folder / f"events.out.tfevents.{self._number:06}.bp_torch"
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

    @property
    def position(self) -> Position:
        return Position(self._number, self._file.tell())

    def add(self, step: int, scalars: Mapping[str, float], pictures: Mapping[str, Image.Image]) -> None:
        summary = Summary()
        for tag, value in scalars.items():
            summary.value.add(tag=tag, simple_value=value)
        for tag, picture in pictures.items():
            image = Summary.Image(height=picture.height, width=picture.width, encoded_image_string=png(picture))
            summary.value.add(tag=tag, image=image)
        self._write(step=step, summary=summary)

    def add_settings(self, settings: Mapping[str, float | str], name: str) -> None:
        """They make the run a row of the HParams view, with its scalars as the metrics."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._write(summary=hparams_pb(settings, trial_id=name))

    def close(self) -> None:
        with writing(self._path):
            self._file.close()

    def _write(self, **fields: Any) -> None:
        with writing(self._path):
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._file.flush()
