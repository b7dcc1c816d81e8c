"""The grid's cells for each command from a cold start, beside the same job in `stock.py`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bp_torch as bp
from grid import tasks
from grid.race import OURS, Outcome, race

_ROOT = Path(bp.__file__).resolve().parents[1]
_STOCK = str(Path(__file__).with_name("stock.py"))
COMMANDS = {
    "train": ["train"],
    "sweep": ["sweep", "table.csv", "--lambda", "0.1", "1", "10", "--seeds", "3"],
    "predict": ["predict", "run", "table.csv"],
    "export": ["export", "run", "weights.pt"],
    "check": ["check"],
    "explain": ["explain"],
}


def command(name: str, repeats: int) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        task = tasks.generated(1000, 20, 3)
        table, header = np.column_stack([task.X, task.y]), ",".join("abcdefghijklmnopqrsty")
        np.savetxt(f"{folder}/table.csv", table, "%.5g", ",", header=header, comments="")
        np.savez(f"{folder}/digits.npz", *bp.load_digits())
        if "run" in COMMANDS[name]:
            _entry(folder, "-m", "bp_torch", "train", "table.csv", "--lambda", "1", "--out", "run")(0)
            _entry(folder, _STOCK, "save")(0)
        ours, stock = _entry(folder, "-m", "bp_torch", *COMMANDS[name]), _entry(folder, _STOCK, name)
        return Outcome(race({(OURS, ""): ours, ("PyTorch", ""): stock}, repeats))


def without_torch(option: str, status: int, repeats: int) -> Outcome:
    ours, stock = _entry(".", "-m", "bp_torch", "train", option, status=status), _entry(".", "-c", "import torch")
    return Outcome(race({(OURS, ""): ours, ("import torch", ""): stock}, repeats))


def _entry(folder: str, *arguments: str, status: int = 0) -> Callable[[int], Callable[[], float]]:
    def run(_: int) -> Callable[[], float]:
        environment = os.environ | {"PYTHONPATH": str(_ROOT), "PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode != status:
            raise SystemExit(done.stderr)
        return float  # there is nothing to score

    return run
