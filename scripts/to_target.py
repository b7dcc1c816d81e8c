"""One network on the digits, from random weights to a cost of 0.32."""

import sys
from collections.abc import Callable
from functools import partial

import peers
import torch
from timing import Entry, contest, report

import bp_torch as bp


def digits_task(device: str, repeats: int) -> peers.Task:
    """It also prints what the figures will be of."""
    X, y = bp.load_digits()
    task = peers.Task(X.to(device), y.to(device), lam=1.0, target_cost=0.32)
    hardware = torch.cuda.get_device_name() if device == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    print(f"{hardware}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads")
    print(f"torch {torch.__version__}, float32, lambda {task.lam}, median of {repeats}")
    return task


def training(task: peers.Task, repeats: int, rivals: peers.Contestants | None = None) -> None:
    contestants = {"bp_torch": peers.ours, **(rivals or (peers.ON_A_CPU if task.X.is_cpu else peers.ON_A_GPU))}
    starts = [task.start(seed) for seed in range(repeats + 1)]

    def entry(train: peers.Trainer, seed: int) -> Callable[[], float]:
        return partial(task.checked_score, train(starts[seed]))

    entries: dict[tuple[str, str], Entry] = {}
    for name, settings in contestants.items():
        try:
            entries |= {(name, setting): partial(entry, train) for setting, train in settings(task)}
        except ModuleNotFoundError as error:
            print(f"Skipping {name}: {error}", file=sys.stderr)
    found = contest(entries, repeats)
    rows = [(f"{name} ({best.setting}; accuracy {best.score:.2%})", best.seconds) for name, best in found.items()]
    report(f"Random weights to J <= {task.target_cost}", rows, "bp_torch is faster by", lambda s: s / rows[0][1])
