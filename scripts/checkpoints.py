"""The benchmark's section on checkpoints: what they cost, and how much work a kill can lose."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from functools import wraps
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import peers
from tables import FASHION

from bp_torch.cli import main
from bp_torch.runs import folder
from bp_torch.runs.checkpoint import Checkpoint
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.run import Run
from bp_torch.runs.saver import Saver
from bp_torch.runs.trials import KeptTrials
from bp_torch.solvers.full_batch import FullBatch

_CASES: dict[str, list[object]] = {
    "The digits, default options": [],
    "The digits, `gd` for 8000 iterations": ["--optimizer", "gd", "--iterations", 8000],
    "Fashion-MNIST, 784-100-10, choosing λ": [FASHION, "--hidden", 100, "--iterations", 150],
    "The digits, 400-1000-600-10": ["--hidden", "1000,600", "--iterations", 120, "--lambda", 0.1],
    "The digits, 400-2000-2000-10": ["--hidden", "2000,2000", "--iterations", 30, "--lambda", 0.1],
}


class Measured(NamedTuple):
    seconds: float  # of the whole command, after its imports
    paused: float  # for checkpoints
    saves: int
    megabytes: float
    exposed: float  # the most work, in seconds, that was at any moment not yet safe on the disk
    iteration: float  # the longest


def checkpoints(task: peers.Task, repeats: int) -> None:
    print("\n| `train` | Run | Checkpoints | Paused for them | Most work at risk | Longest iteration |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, options in _CASES.items():
        if FASHION in options and not FASHION.is_dir():
            print(f"Skipping Fashion-MNIST: {FASHION} does not exist", file=sys.stderr)
            continue
        runs = []
        for _ in range(max(1, repeats // 5) if options else repeats):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                runs.append(pool.submit(_measure, *options, "--device", task.X.device.type).result())
        seconds, share = median(run.seconds for run in runs), median(run.paused / run.seconds for run in runs)
        cells = [f"{seconds:.1f} s", f"{runs[0].saves}, the last {runs[0].megabytes:,.1f} MB"]
        cells += [
            f"{share:.2%}",
            f"{max(run.exposed for run in runs):.1f} s",
            f"{max(run.iteration for run in runs):.2f} s",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _measure(*options: object) -> Measured:
    """Times everything that a run would not do without checkpoints, and every wait for the disk."""
    paused, is_timing = 0.0, False
    taken: list[float] = []  # when each checkpoint's state was that of the run
    safe: list[float] = []  # and when it was on the disk
    iterations: list[float] = []

    def timing(owner: Any, name: str) -> Any:
        work: Callable[..., Any] = getattr(owner, name)

        @wraps(work)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            nonlocal paused, is_timing
            is_outermost, is_timing, began = not is_timing, True, time.perf_counter()
            taken.extend([began] * (owner in (Checkpoint, KeptTrials)))
            try:
                return work(*arguments, **keywords)
            finally:
                if is_outermost:
                    paused, is_timing = paused + time.perf_counter() - began, False

        return patch.object(owner, name, timed)

    def publish(partial: Path, path: Path, whole: Callable[[Path, Path], None] = folder.publish) -> None:
        whole(partial, path)
        safe.extend([time.perf_counter()] * (path.name in (folder.CHECKPOINT, folder.TRIALS)))

    def iterate(solver: FullBatch, whole: Callable[[FullBatch], Any] = FullBatch.iterate) -> Any:
        began, moved = time.perf_counter(), whole(solver)
        iterations.append(time.perf_counter() - began)
        return moved

    timed_parts = [(Checkpoint, "write"), (KeptTrials, "_save"), (Saver, "watch"), (Fingerprint, "of")]
    timed_parts += [(Run, "_checkpoint"), (folder.Folder, "wait"), (folder.Folder, "__init__")]
    watched: list[Any] = [patch.object(folder, "publish", publish), patch.object(FullBatch, "iterate", iterate)]
    for patched in [*(timing(*part) for part in timed_parts), *watched]:
        patched.start()
    # On the disk that runs are kept on: the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=".") as out, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        started = time.perf_counter()
        if main(["train", *map(str, options), "--out", out]) != 0:
            raise RuntimeError(f"train {options} failed")
        seconds = time.perf_counter() - started
        size = Path(out, folder.CHECKPOINT).stat().st_size
    exposed = max(end - start for start, end in zip([started, *taken], safe, strict=False))
    return Measured(seconds, paused, len(safe), size / 1e6, exposed, max(iterations))
