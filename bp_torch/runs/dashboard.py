"""A run's TensorBoard event file."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from bp_torch.runs.pictures import png


class Dashboard:
    """Writes one event for each step, at once. `SummaryWriter` takes longer to queue them than this to write."""

    def __init__(self, folder: Path) -> None:
        # The name is fixed and the file must be new, so two runs cannot both take one folder.
        self._path = folder / "events.out.tfevents.0.bp_torch"
        self._file = self._path.open("xb")
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")

    def add(self, step: int, scalars: Mapping[str, float], pictures: Mapping[str, Image.Image]) -> None:
        summary = Summary()
        for tag, value in scalars.items():
            summary.value.add(tag=tag, simple_value=value)
        for tag, picture in pictures.items():
            image = Summary.Image(height=picture.height, width=picture.width, encoded_image_string=png(picture))
            summary.value.add(tag=tag, image=image)
        self._write(step=step, summary=summary)

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        self.close()
        self._path.unlink()

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()
