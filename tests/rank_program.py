"""What each of three ranks runs for test_ranks.py. It writes what it found to a file of its own."""

import signal
from itertools import pairwise
from pathlib import Path

import torch
from helpers import examples, twins
from torch import distributed

import bp_torch as bp

X = examples(4400)[0]
y = X[:, :3].argmax(1)  # on labels that are pure noise, a rehearsal magnifies rounding a million times
WEIGHTS = X[:, 0].abs() * (torch.arange(len(X)) >= 7)  # those of a small first share are all 0
HELD = examples(30, seed=1)
# The settings of each fit, and where the ranks' shares begin and end.
FITS = {
    "lbfgs": ({}, (0, 7, 250, 300)),
    "lbfgs with a rehearsal": ({"sample_weight": WEIGHTS}, (0, 7, 3000, 4400)),
    "lbfgs with an unweighted rehearsal": ({}, (0, 2, 3000, 4400)),
    "cg with an empty share": ({"optimizer": "cg", "class_weight": "balanced"}, (0, 100, 100, 300)),
    "gd with no rows on rank 0": ({"optimizer": "gd", "kind": "squared_error"}, (0, 0, 100, 300)),
    "sgd": ({"optimizer": "sgd", "momentum": 0.9, "batch_size": 16, "sample_weight": WEIGHTS[:60]}, (0, 7, 20, 60)),
    "adam with patience": ({"optimizer": "adam", "validation": HELD, "patience": 2}, (0, 7, 50, 100)),
}


def fit(name, rank=None, group=None, **more):
    """The whole of it in one process or, given a rank, that one's part."""
    settings, edges = FITS[name]
    settings = {"iterations": 10} | settings | more
    rows = slice(edges[-1]) if rank is None else slice(*list(pairwise(edges))[rank])
    if "sample_weight" in settings:
        settings["sample_weight"] = settings["sample_weight"][rows]
    if "validation" in settings and rank is not None:
        settings["validation"] = [(HELD[0][:9], HELD[1][:9]), None, (HELD[0][9:], HELD[1][9:])][rank]
    net, records = twins(seed=rank or 0)[0], []
    result = bp.fit(net, X[rows], y[rows], 0.1, group=group, on_step=records.append, **settings)
    path = [[each.iterations, each.evaluations, each.cost, each.validation_cost, each.params] for each in records]
    return {"path": path, "end": [result.cost, result.gradient, net.thetas()], "reason": str(result.stop_reason)}


def failure(rank, **changes):
    """The error of a fit in which one argument differs on each rank that is named."""
    arguments = {"net": twins()[0], "X": X[:9], "y": y[:9], "iterations": 5, "group": distributed.group.WORLD}
    try:
        bp.fit(**arguments | {name: by_rank[rank] for name, by_rank in changes.items() if rank in by_rank})
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def stop_at_2(progress):
    return 1 / (progress.iterations - 2)


def signalled(rank):
    """Only rank 2 gets the signal. Each gives its exit status, and the last iteration that it saw."""
    seen = []

    def watch(progress):
        seen.append(progress.iterations)
        if (rank, progress.iterations) == (2, 3):
            signal.raise_signal(signal.SIGTERM)

    try:
        bp.fit(
            twins()[0], X[:9], y[:9], 1, "sgd", 10**6, group=distributed.group.WORLD, log_dir="stopped", on_step=watch
        )
    except (SystemExit, bp.RankError) as error:
        return str(error), seen[-1]


def in_ddp(rank):
    net = torch.nn.parallel.DistributedDataParallel(twins(seed=rank)[0])
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        net(X[rank:90:3], y[rank:90:3], lam=2.0, m=90).backward()
        optimizer.step()
    return [[parameter.grad, parameter.detach()] for parameter in net.parameters()]


def main():
    distributed.init_process_group("gloo")
    rank, world = distributed.get_rank(), distributed.group.WORLD
    found = {name: fit(name, rank, world) for name in FITS}
    found["to the end"] = fit("lbfgs", rank, world, iterations=500)["end"]
    fit("lbfgs with a rehearsal", rank, world, iterations=4, log_dir=f"from_rank_{rank}")
    fit("adam with patience", rank, world, log_dir="watched")
    if rank == 0:
        fit("lbfgs", iterations=4, log_dir="begun_alone")
    found["resumed"] = fit("lbfgs", rank, world, log_dir="begun_alone", resume=True)["end"]
    found["failures"] = {
        "NaN": failure(rank, X={2: X[:9] / 0}),
        "lam": failure(rank, lam={1: 3.0}),
        "rate": failure(rank, optimizer={2: "sdg"}),
        "shape": failure(rank, net={2: twins((4, 6, 3))[0]}),
        "folder": failure(rank, log_dir={0: "watched"}),
        "watcher": failure(rank, on_step={1: stop_at_2}),
    }
    found["signalled"] = signalled(rank)
    pair = distributed.new_group([1, 2])
    if rank:
        net, rows = twins()[0], slice(150 * (rank - 1), 150 * rank)
        bp.fit(net, X[rows], y[rows], 0.1, iterations=10, group=pair)
        found["pair"] = net.thetas()
    found["ddp"] = in_ddp(rank)
    torch.save(found, Path(f"rank_{rank}.pt"))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
