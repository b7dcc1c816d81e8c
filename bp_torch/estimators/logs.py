"""An estimator's `log_dir`, which holds a folder for each fit: searches and refits share the one argument."""

import itertools
import os
from contextlib import closing
from pathlib import Path

from bp_torch.errors import InputError


def new_folder(log_dir: str | os.PathLike[str]) -> Path:
    """`fit-1`, `fit-2` and so on. Making it is what claims it, so parallel fits get one each."""
    try:
        Path(log_dir).mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            try:
                (folder := Path(log_dir, f"fit-{number}")).mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise InputError(f"cannot write to {log_dir} ({error.strerror}); expected a writable folder") from error
    return folder


def add_cost(folder: Path, step: int, cost: float) -> None:
    """For `partial_fit`, whose calls are too many and too short to be a run each."""
    from bp_torch.runs.dashboard.events import Events
    from bp_torch.runs.dashboard.schedule import has_cost

    if has_cost(step):
        with closing(Events(folder, step, position=None)) as events:
            events.add(step, {"cost/train": cost})
