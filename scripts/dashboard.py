"""The benchmark's section on the dashboard: what logging adds to a long run."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import peers
import torch
from tables import FASHION
from timing import timed

import bp_torch as bp
from bp_torch.data.prepare import Choices, prepare


def dashboard(task: peers.Task, repeats: int) -> None:
    print("\n| `fit` | Steps | Without `log_dir` | With | Added | Event files |\n| --- |" + " ---: |" * 5)
    for name, (sizes, rows, options) in _cases(task).items():
        plain: list[float] = []
        logged: list[float] = []
        for turn in range(max(1, repeats // 3)):
            # On the disk that runs are kept on: the system's temporary folder may be in memory.
            with tempfile.TemporaryDirectory(dir=".") as folder:
                for log_dir in (None, folder) if turn % 2 else (folder, None):
                    net = bp.Network(sizes, seed=turn, device=task.X.device)
                    seconds, result = timed(partial(bp.fit, net, *rows, **options, log_dir=log_dir))
                    (logged if log_dir else plain).append(seconds)
                size = sum(path.stat().st_size for path in Path(folder).glob("events*"))
        added = median(ours / theirs for ours, theirs in zip(logged, plain, strict=True)) - 1
        cells = [f"{result.iterations:,}", f"{median(plain):.1f} s", f"{median(logged):.1f} s"]
        print(f"| {name} | {' | '.join(cells)} | {added:+.1%} | {size / 1e6:.1f} MB |", flush=True)


def _cases(task: peers.Task) -> dict[str, tuple[list[int], Any, dict[str, Any]]]:
    digits, images = (task.X, task.y), {"image_shape": (20, 20)}
    X = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
    table = X, (X.prod(1) > 0).long()
    slowly = {"optimizer": "gd", "learning_rate": 0.01, "lam": 0.01}
    cases: dict[str, tuple[list[int], Any, dict[str, Any]]] = {
        "The digits, `gd`": ([400, 25, 10], digits, {"optimizer": "gd", "iterations": 8000, **images}),
        "The digits, `adam`": ([400, 25, 10], digits, {"optimizer": "adam", "epochs": 1000, **images}),
        "300 rows, 2-25-1, `gd`": ([2, 25, 1], table, {"iterations": 50_000, **slowly}),
    }
    if FASHION.is_dir():
        rows = prepare(FASHION, Choices(validation=0)).sets["train"]
        options = {"lam": 3, "iterations": 200, "image_shape": (28, 28), "image_order": "rows"}
        cases["Fashion-MNIST, 784-100-10, `lbfgs`"] = [784, 100, 10], rows, options
    else:
        print(f"Skipping Fashion-MNIST: {FASHION} does not exist", file=sys.stderr)
    return cases
