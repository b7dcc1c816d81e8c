"""One network on the digits, from random weights to a cost of 0.32."""

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import peers
import torch
from timing import PAUSE, report, timed

import bp_torch as bp

SIZES = [400, 25, 10]


def digits_task(device: str, repeats: int) -> peers.Task:
    """It also prints what the figures will be of."""
    X, y = bp.load_digits()
    task = peers.Task(X.to(device), y.to(device), lam=1.0, target_cost=0.32)
    hardware = torch.cuda.get_device_name() if device == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    print(f"{hardware}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads")
    print(f"torch {torch.__version__}, float32, lambda {task.lam}, median of {repeats}")
    return task


def starting_weights(task: peers.Task, seed: int) -> list[torch.Tensor]:
    return [values.detach() for values in bp.Network(SIZES, seed=seed, device=task.X.device).parameters()]


def training(task: peers.Task, repeats: int, rivals: peers.Contestants | None = None) -> None:
    contestants = {"bp_torch": peers.ours, **(rivals or (peers.ON_A_CPU if task.X.is_cpu else peers.ON_A_GPU))}
    trainers: dict[tuple[str, str], peers.Trainer] = {}
    for name, settings in contestants.items():
        try:
            trainers |= {(name, setting): train for setting, train in settings(task)}
        except ModuleNotFoundError as error:
            print(f"Skipping {name}: {error}", file=sys.stderr)

    times, accuracies = defaultdict(list), defaultdict(list)
    for seed in range(repeats + 1):
        start = starting_weights(task, seed)
        for key, train in trainers.items():
            time.sleep(PAUSE)
            seconds, weights = timed(partial(train, start))
            accuracy = checked_accuracy(task, weights, key)
            if seed > 0:  # the first round warms up and compiles
                times[key].append(seconds)
                accuracies[key].append(accuracy)

    rows = []
    for name in dict.fromkeys(name for name, _ in trainers):
        best = min((key for key in trainers if key[0] == name), key=lambda key: median(times[key]))
        rows.append((f"{name} ({best[1]}; accuracy {median(accuracies[best]):.2%})", median(times[best])))
    report(f"Random weights to J <= {task.target_cost}", rows, "bp_torch is faster by", lambda s: s / rows[0][1])


def checked_accuracy(task: peers.Task, weights: Sequence[Any], key: tuple[str, str]) -> float:
    """One judge for every contestant: the cost again, in float64."""
    net = peers.network(weights, backward="autograd").double()
    cost = net.cost(task.X, task.y, task.lam).item()
    if not cost <= task.target_cost + 1e-6:
        sys.exit(f"{key} stopped at a cost of {cost}, short of the target")
    return (net.predict(task.X) == task.y).double().mean().item()
